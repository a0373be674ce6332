<!-- A fixed-base arm with position servos and a mimic joint, and two scene objects. -->
<mujoco model="arm">
  <option integrator="implicitfast"/>
  <default>
    <joint damping="0.2" armature="0.01" frictionloss="0.02"/>
    <geom type="capsule" size="0.02"/>
    <position kp="30" dampratio="0.5" inheritrange="1"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1"/>
    <body name="cube" pos="0.3 0.2 0.03">
      <freejoint name="cube"/>
      <geom type="box" size="0.03 0.03 0.03"/>
    </body>
    <body name="marker" pos="0 0.4 0.4" gravcomp="1">
      <joint name="marker" type="slide" axis="1 0 0" range="-1 1"/>
      <geom type="sphere" contype="0" conaffinity="0"/>
    </body>
    <body name="pedestal">
      <geom type="box" size="0.03 0.03 0.03"/>
      <body name="upper" pos="0 0 0.2">
        <joint name="yaw" range="-170 170"/>
        <joint name="shoulder" axis="0 1 0" range="-120 120" actuatorfrcrange="-6 6"/>
        <geom fromto="0 0 0 0.3 0 0"/>
        <body name="fore" pos="0.3 0 0">
          <joint name="elbow" axis="0 1 0" range="-120 120"/>
          <joint name="twist" axis="1 0 0"/>
          <geom fromto="0 0 0 0.25 0 0"/>
          <site name="imu"/>
        </body>
      </body>
    </body>
  </worldbody>
  <equality><joint joint1="twist" joint2="elbow" polycoef="0 0.5 0 0 0"/></equality>
  <actuator>
    <position name="yaw" joint="yaw" forcerange="-2 4"/>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
  </actuator>
  <sensor>
    <jointpos name="encoder" joint="elbow"/>
    <gyro name="gyro" site="imu"/>
    <accelerometer name="accelerometer" site="imu"/>
  </sensor>
  <keyframe>
    <key name="folded" qpos="0.3 0.2 0.03 1 0 0 0  0  0 -1.5 2 1"/>
    <key name="home" qpos="0.3 0.2 0.03 1 0 0 0  0  0 -0.6 1 0.5"/>
  </keyframe>
</mujoco>
