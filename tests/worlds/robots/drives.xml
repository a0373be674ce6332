<!-- One pendulum for each kind of actuator. -->
<mujoco>
  <option gravity="0 0 0" integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" range="-170 170" damping="0.3"/>
    <geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0" contype="0" conaffinity="0"/>
    <general ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body><joint name="servo"/><geom/></body>
    <body><joint name="lagged"/><geom/></body>
    <body><joint name="filtered"/><geom/></body>
    <body><joint name="wheel" limited="false"/><geom/></body>
    <body><joint name="muscle"/><geom/></body>
  </worldbody>
  <actuator>
    <position joint="servo" kp="5" kv="0.1" gear="2" forcerange="-3 3"/>
    <position joint="lagged" kp="5" timeconst="0.05"/>
    <general joint="filtered" dyntype="filter" dynprm="0.03" gainprm="0.2" gear="2"/>
    <velocity joint="wheel" kv="0.5"/>
    <muscle joint="muscle" scale="20" ctrlrange="0 1"/>
  </actuator>
</mujoco>
