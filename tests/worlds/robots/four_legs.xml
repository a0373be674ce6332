<!-- A quadruped with one hinge in each leg. A foot is a sphere on a capsule; "hind_left" has two spheres. -->
<mujoco>
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" range="-100 100" damping="0.1" armature="0.01" actuatorfrcrange="-6 6"/>
    <geom size="0.025"/>
    <position kp="20" inheritrange="1"/>
    <default class="leg"><geom type="capsule" size="0.01" fromto="0 0 0 0 0 -0.2"/></default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="trunk" pos="0 0 0.225">
      <freejoint/>
      <geom type="box" size="0.2 0.08 0.02"/>
      <body name="front_left" pos="0.2 0.12 0">
        <joint name="fl"/><geom class="leg"/><geom name="fl_foot" pos="0 0 -0.2"/>
      </body>
      <body name="front_right" pos="0.2 -0.12 0">
        <joint name="fr"/><geom class="leg"/><geom name="fr_foot" pos="0 0 -0.2"/>
      </body>
      <body name="hind_left" pos="-0.2 0.12 0">
        <joint name="hl"/><geom class="leg"/><geom pos="0 0.01 -0.2"/><geom pos="0 -0.01 -0.2"/>
      </body>
      <body name="hind_right" pos="-0.2 -0.12 0">
        <joint name="hr"/><geom class="leg"/><geom name="hr_foot" pos="0 0 -0.2"/>
      </body>
    </body>
  </worldbody>
  <actuator><position joint="fl"/><position joint="fr"/><position joint="hl"/><position joint="hr"/></actuator>
</mujoco>
