<!--
  The Unitree Go2, in primitive shapes. Dimensions, inertias, limits, foot contact parameters and names are those that
  Unitree Robotics and MuJoCo Menagerie (unitree_go2) publish. Joint damping, armature and friction are typical values
  from logs of a real Go2.
-->
<mujoco model="go2">
  <compiler angle="radian"/>
  <option timestep="0.002" cone="elliptic" impratio="100"/>
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
  </visual>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.8 0.87 0.95" rgb2="1 1 1" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.36 0.45 0.55" rgb2="0.42 0.51 0.61" width="128" height="128"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>

  <default>
    <default class="robot">
      <joint axis="0 1 0" damping="0.1" armature="0.02" frictionloss="0.3"/>
      <geom condim="1" friction="0.6" margin="0.001" rgba="0.8 0.82 0.85 1"/>
      <default class="thigh_motor">
        <geom type="cylinder" size="0.046 0.02" zaxis="0 1 0"/>
      </default>
      <default class="thigh">
        <geom type="box" size="0.017 0.01225 0.1065" pos="0 0 -0.1065"/>
      </default>
      <default class="upper_calf">
        <geom type="cylinder" size="0.013" fromto="-0.002 0 -0.001 0.022 0 -0.119"/>
      </default>
      <default class="lower_calf">
        <geom type="cylinder" size="0.011" fromto="0.0216 0 -0.1155 0.0184 0 -0.1805"/>
      </default>
      <default class="foot">
        <geom size="0.022" pos="-0.002 0 -0.213" priority="1" condim="6" friction="0.8 0.02 0.01" solimp="0.015 1 0.022"
          rgba="0.1 0.1 0.11 1"/>
      </default>
      <default class="visual">
        <geom contype="0" conaffinity="0" group="2"/>
        <default class="hip_motor">
          <geom type="cylinder" size="0.044 0.036" zaxis="1 0 0" rgba="0.25 0.26 0.29 1"/>
        </default>
        <default class="thigh_cover">
          <geom type="ellipsoid" size="0.036 0.021 0.11" pos="0 0 -0.06"/>
        </default>
        <default class="knee">
          <geom type="cylinder" size="0.02 0.015" zaxis="0 1 0" rgba="0.25 0.26 0.29 1"/>
        </default>
        <default class="ankle">
          <geom type="capsule" size="0.01" fromto="0.018 0 -0.17 0 0 -0.208"/>
        </default>
      </default>
    </default>
  </default>

  <worldbody>
    <light directional="true" castshadow="false" pos="0 0 3" dir="-0.3 0.4 -1" diffuse="0.5 0.5 0.5"/>
    <geom name="floor" type="plane" size="0 0 0.05" material="tiles"/>

    <body name="base" pos="0 0 0.445" childclass="robot">
      <inertial mass="6.921" pos="0.021112 0 -0.005366"
        fullinertia="0.02448 0.098077 0.107 0.00012166 0.00148481 -3.12005e-05"/>
      <freejoint/>
      <site name="imu" pos="-0.02557 0 0.04232" group="3"/>
      <geom name="trunk" type="box" size="0.1881 0.04675 0.057"/>
      <geom name="head" size="0.05" pos="0.285 0 0.008"/>
      <geom name="lidar" size="0.047" pos="0.293 0 -0.06" group="3"/>
      <geom class="visual" type="capsule" size="0.056" fromto="-0.1 0.04 0.002 0.1 0.04 0.002"/>
      <geom class="visual" type="capsule" size="0.056" fromto="-0.1 -0.04 0.002 0.1 -0.04 0.002"/>
      <geom class="visual" type="capsule" size="0.05" fromto="-0.2 0 0.008 0.285 0 0.008"/>
      <geom class="visual" type="ellipsoid" size="0.012 0.024 0.028" pos="0.326 0 0.012" rgba="0.1 0.1 0.11 1"/>
      <geom class="visual" size="0.036" pos="0.29 0 -0.055" rgba="0.1 0.1 0.11 1"/>

      <body name="FL_hip" pos="0.1934 0.0465 0">
        <inertial mass="0.678" pos="-0.0054 0.00194 -0.000105"
          fullinertia="0.00048 0.000884 0.000596 -3.01008e-06 1.10995e-06 -1.42003e-06"/>
        <joint name="FL_hip_joint" axis="1 0 0" range="-1.0472 1.0472"/>
        <geom class="hip_motor"/>
        <geom class="thigh_motor" pos="0 0.08 0"/>
        <body name="FL_thigh" pos="0 0.0955 0">
          <inertial mass="1.152" pos="-0.00374 -0.0223 -0.0327"
            fullinertia="0.00584 0.0058 0.00103 8.72e-05 -0.000289001 0.000808"/>
          <joint name="FL_thigh_joint" range="-1.5708 3.4907"/>
          <geom class="thigh"/>
          <geom class="thigh_cover"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <inertial mass="0.241352" pos="0.00629595 -0.000622121 -0.141417"
              fullinertia="0.00146354 0.00148999 5.32693e-05 2.17545e-07 5.96681e-06 1.22479e-05"/>
            <joint name="FL_calf_joint" range="-2.7227 -0.83776"/>
            <geom class="knee"/>
            <geom class="upper_calf"/>
            <geom class="lower_calf"/>
            <geom class="ankle"/>
            <geom name="FL" class="foot"/>
          </body>
        </body>
      </body>

      <body name="FR_hip" pos="0.1934 -0.0465 0">
        <inertial mass="0.678" pos="-0.0054 -0.00194 -0.000105"
          fullinertia="0.00048 0.000884 0.000596 3.01008e-06 1.10995e-06 1.42003e-06"/>
        <joint name="FR_hip_joint" axis="1 0 0" range="-1.0472 1.0472"/>
        <geom class="hip_motor"/>
        <geom class="thigh_motor" pos="0 -0.08 0"/>
        <body name="FR_thigh" pos="0 -0.0955 0">
          <inertial mass="1.152" pos="-0.00374 0.0223 -0.0327"
            fullinertia="0.00584 0.0058 0.00103 -8.72e-05 -0.000289001 -0.000808"/>
          <joint name="FR_thigh_joint" range="-1.5708 3.4907"/>
          <geom class="thigh"/>
          <geom class="thigh_cover"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <inertial mass="0.241352" pos="0.00629595 0.000622121 -0.141417"
              fullinertia="0.00146354 0.00148999 5.32693e-05 -2.17545e-07 5.96681e-06 -1.22479e-05"/>
            <joint name="FR_calf_joint" range="-2.7227 -0.83776"/>
            <geom class="knee"/>
            <geom class="upper_calf"/>
            <geom class="lower_calf"/>
            <geom class="ankle"/>
            <geom name="FR" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RL_hip" pos="-0.1934 0.0465 0">
        <inertial mass="0.678" pos="0.0054 0.00194 -0.000105"
          fullinertia="0.00048 0.000884 0.000596 3.01008e-06 -1.10995e-06 -1.42003e-06"/>
        <joint name="RL_hip_joint" axis="1 0 0" range="-1.0472 1.0472"/>
        <geom class="hip_motor"/>
        <geom class="thigh_motor" pos="0 0.08 0"/>
        <body name="RL_thigh" pos="0 0.0955 0">
          <inertial mass="1.152" pos="-0.00374 -0.0223 -0.0327"
            fullinertia="0.00584 0.0058 0.00103 8.72e-05 -0.000289001 0.000808"/>
          <joint name="RL_thigh_joint" range="-0.5236 4.5379"/>
          <geom class="thigh"/>
          <geom class="thigh_cover"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <inertial mass="0.241352" pos="0.00629595 -0.000622121 -0.141417"
              fullinertia="0.00146354 0.00148999 5.32693e-05 2.17545e-07 5.96681e-06 1.22479e-05"/>
            <joint name="RL_calf_joint" range="-2.7227 -0.83776"/>
            <geom class="knee"/>
            <geom class="upper_calf"/>
            <geom class="lower_calf"/>
            <geom class="ankle"/>
            <geom name="RL" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RR_hip" pos="-0.1934 -0.0465 0">
        <inertial mass="0.678" pos="0.0054 -0.00194 -0.000105"
          fullinertia="0.00048 0.000884 0.000596 -3.01008e-06 -1.10995e-06 1.42003e-06"/>
        <joint name="RR_hip_joint" axis="1 0 0" range="-1.0472 1.0472"/>
        <geom class="hip_motor"/>
        <geom class="thigh_motor" pos="0 -0.08 0"/>
        <body name="RR_thigh" pos="0 -0.0955 0">
          <inertial mass="1.152" pos="-0.00374 0.0223 -0.0327"
            fullinertia="0.00584 0.0058 0.00103 -8.72e-05 -0.000289001 -0.000808"/>
          <joint name="RR_thigh_joint" range="-0.5236 4.5379"/>
          <geom class="thigh"/>
          <geom class="thigh_cover"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <inertial mass="0.241352" pos="0.00629595 0.000622121 -0.141417"
              fullinertia="0.00146354 0.00148999 5.32693e-05 -2.17545e-07 5.96681e-06 -1.22479e-05"/>
            <joint name="RR_calf_joint" range="-2.7227 -0.83776"/>
            <geom class="knee"/>
            <geom class="upper_calf"/>
            <geom class="lower_calf"/>
            <geom class="ankle"/>
            <geom name="RR" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="FL_hip" joint="FL_hip_joint" ctrlrange="-23.7 23.7"/>
    <motor name="FL_thigh" joint="FL_thigh_joint" ctrlrange="-23.7 23.7"/>
    <motor name="FL_calf" joint="FL_calf_joint" ctrlrange="-45.43 45.43"/>
    <motor name="FR_hip" joint="FR_hip_joint" ctrlrange="-23.7 23.7"/>
    <motor name="FR_thigh" joint="FR_thigh_joint" ctrlrange="-23.7 23.7"/>
    <motor name="FR_calf" joint="FR_calf_joint" ctrlrange="-45.43 45.43"/>
    <motor name="RL_hip" joint="RL_hip_joint" ctrlrange="-23.7 23.7"/>
    <motor name="RL_thigh" joint="RL_thigh_joint" ctrlrange="-23.7 23.7"/>
    <motor name="RL_calf" joint="RL_calf_joint" ctrlrange="-45.43 45.43"/>
    <motor name="RR_hip" joint="RR_hip_joint" ctrlrange="-23.7 23.7"/>
    <motor name="RR_thigh" joint="RR_thigh_joint" ctrlrange="-23.7 23.7"/>
    <motor name="RR_calf" joint="RR_calf_joint" ctrlrange="-45.43 45.43"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.27  1 0 0 0  0 0.9 -1.8  0 0.9 -1.8  0 0.9 -1.8  0 0.9 -1.8"/>
  </keyframe>
</mujoco>
