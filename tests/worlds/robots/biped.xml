<!-- A biped with straight legs, flat feet and very stiff servos, and no keyframe. -->
<mujoco>
  <compiler angle="radian"/>
  <option integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" range="-1 1" armature="0.01"/>
    <geom type="capsule" size="0.03"/>
    <position kp="2000" dampratio="1" forcerange="-60 60" inheritrange="1"/>
  </default>
  <worldbody>
    <body name="pelvis" pos="0 0 1">
      <freejoint/>
      <geom type="box" size="0.06 0.12 0.06"/>
      <replicate count="2" offset="0 0.2 0">
        <body name="thigh" pos="0 -0.1 0">
          <joint name="hip"/>
          <geom fromto="0 0 0 0 0 -0.3"/>
          <body name="shin" pos="0 0 -0.3">
            <joint name="knee" range="-0.05 2.5"/>
            <geom fromto="0 0 0 0 0 -0.28"/>
            <body name="foot" pos="0 0 -0.3">
              <joint name="ankle"/>
              <geom type="box" size="0.1 0.04 0.01" pos="0.02 0 -0.03"/>
            </body>
          </body>
        </body>
      </replicate>
    </body>
  </worldbody>
  <actuator>
    <position name="hip" joint="hip"/>
    <position name="knee" joint="knee"/>
    <position name="ankle" joint="ankle"/>
  </actuator>
</mujoco>
