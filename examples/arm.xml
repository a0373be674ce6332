<!-- A two-link arm on position servos, for the guide "Your own robot". -->
<mujoco model="arm">
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" damping="0.05" armature="0.01"/>
    <geom type="capsule" size="0.02" contype="0" conaffinity="0" rgba="0.85 0.55 0.25 1"/>
    <position kp="6" kv="0.4" forcerange="-5 5" inheritrange="1"/>
  </default>
  <worldbody>
    <light pos="0 -2 2" dir="0 1 -1"/>
    <body name="upper" pos="0 0 0.7">
      <joint name="shoulder" range="-150 90"/>
      <geom fromto="0 0 0 0.3 0 0" mass="0.4"/>
      <body name="lower" pos="0.3 0 0">
        <joint name="elbow" range="-140 30"/>
        <geom fromto="0 0 0 0.25 0 0" mass="0.25"/>
        <site name="hand" pos="0.25 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
  </actuator>
</mujoco>
