<mujoco model="puck">
  <option timestep="0.025"/>
  <worldbody>
    <light pos="0 0 20" directional="true"/>
    <geom name="floor" type="plane" size="8 8 0.1" rgba="0.25 0.3 0.35 1" contype="0" conaffinity="0"/>
    <body name="puck" pos="0 0 0.2">
      <joint name="x" type="slide" axis="1 0 0" damping="3"/>
      <joint name="y" type="slide" axis="0 1 0" damping="3"/>
      <geom type="sphere" size="0.15" mass="1" condim="1" rgba="0.9 0.5 0.2 1"/>
      <site name="thrusters"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="east" site="thrusters" gear="4 0 0 0 0 0" ctrlrange="-1 1"/>
    <motor name="north" site="thrusters" gear="0 4 0 0 0 0" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
