<!-- A robot-only file: no floor and no names, with a free base, a ball joint and a tendon. -->
<mujoco>
  <default>
    <joint damping="0.05" armature="0.002"/>
    <geom type="capsule" size="0.015" friction="0.6"/>
  </default>
  <worldbody>
    <body>
      <freejoint/>
      <geom type="box" size="0.1 0.05 0.02"/>
      <body pos="0.1 0 0">
        <joint axis="0 1 0" range="-80 80"/>
        <geom fromto="0 0 0 0.05 0 -0.1"/>
      </body>
      <body pos="-0.1 0.04 0">
        <joint name="joint1" axis="0 1 0" range="-80 80"/>
        <geom fromto="0 0 0 -0.05 0 -0.1"/>
      </body>
      <body pos="-0.1 -0.04 0">
        <joint type="ball" range="0 30" stiffness="1"/>
        <geom fromto="0 0 0 -0.05 0 -0.1"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed name="cable"><joint joint="joint1" coef="1"/></fixed></tendon>
  <actuator><position tendon="cable" kp="2" kv="0.02"/></actuator>
</mujoco>
