<!--
  The SO-101 arm on a table, in primitive shapes. Dimensions, inertias, limits and names are those that TheRobotStudio
  and MuJoCo Menagerie (robotstudio_so101) publish. The servo gain and the joints' damping, armature and friction are
  typical values from logs of a real SO-101.
-->
<mujoco model="so101">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic center="0.18 0 0.12" extent="0.55"/>
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
  </visual>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.8 0.87 0.95" rgb2="1 1 1" width="32" height="192"/>
    <texture name="mat" type="2d" builtin="checker" rgb1="0.36 0.45 0.55" rgb2="0.42 0.51 0.61" width="128" height="128"/>
    <material name="mat" texture="mat" texuniform="true" texrepeat="10 10"/>
  </asset>

  <default>
    <joint axis="0 0 1" damping="0.5" armature="0.045" frictionloss="0.35"/>
    <geom type="box" rgba="0.95 0.72 0.15 1"/>
    <site group="3"/>
    <position kp="13" kv="0" forcerange="-2.94 2.94" inheritrange="1"/>
    <default class="distal">
      <joint frictionloss="0.15"/>
    </default>
    <default class="servo">
      <geom rgba="0.1 0.1 0.11 1"/>
    </default>
    <default class="visual">
      <geom contype="0" conaffinity="0" group="2"/>
    </default>
  </default>

  <worldbody>
    <light directional="true" castshadow="false" pos="0 0 1.5" dir="-0.3 0.4 -1" diffuse="0.5 0.5 0.5"/>
    <geom name="table" type="plane" size="0.7 0.7 0.05" material="mat" rgba="1 1 1 1"/>

    <body name="base">
      <inertial mass="0.147" pos="0.0137179 -5.19711e-05 0.0334843"
        fullinertia="0.000114686 0.000136117 0.000130364 -4.59787e-07 4.97151e-06 9.75275e-08"/>
      <site name="baseframe"/>
      <geom class="visual" size="0.042 0.05 0.006" pos="0.015 0 0.006"/>
      <geom class="visual" size="0.018 0.026 0.03" pos="-0.004 0 0.04"/>
      <geom class="visual" size="0.023 0.0125 0.018" pos="0.027 0 0.044" rgba="0.1 0.1 0.11 1"/>

      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 -1 0">
        <inertial mass="0.100006" pos="-0.0307604 -1.7e-05 -0.0252713"
          fullinertia="8.3759e-05 8.10403e-05 2.39783e-05 7.55525e-08 -1.16342e-06 1.54663e-07"/>
        <joint name="shoulder_pan" range="-1.91986 1.91986"/>
        <geom size="0.025 0.02 0.038" pos="-0.025 0 0" group="3"/>
        <geom class="visual" size="0.028 0.022 0.012" pos="-0.018 0 -0.012"/>
        <geom class="visual" size="0.012 0.022 0.026" pos="-0.034 0 0.012"/>
        <geom class="servo" size="0.0125 0.016 0.023" pos="-0.0304 0 -0.042"/>

        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="1 -1 -1 -1">
          <inertial mass="0.103" pos="-0.089847 -0.008382 0.018409"
            fullinertia="4.08002e-05 0.000147318 0.000142487 -1.97819e-05 -4.03016e-08 8.97326e-09"/>
          <joint name="shoulder_lift" range="-1.7453293 1.7453293"/>
          <geom size="0.07 0.01 0.028" pos="-0.06 0 0.019"/>
          <geom class="servo" size="0.0125 0.022 0.016" pos="-0.1126 -0.016 0.0182"/>

          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="1 0 0 1">
            <inertial mass="0.104" pos="-0.09807 0.0032438 0.018283"
              fullinertia="2.87438e-05 0.000159844 0.00014529 7.41152e-06 1.26409e-06 -4.90188e-08"/>
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <geom size="0.058 0.01 0.027" pos="-0.046 0 0.0182"/>
            <geom class="servo" size="0.023 0.0125 0.018" pos="-0.124 0.0052 0.0182"/>

            <body name="wrist" pos="-0.1349 0.0052 0" quat="1 0 0 -1">
              <inertial mass="0.079" pos="-0.000103312 -0.0386143 0.0281156"
                fullinertia="3.68263e-05 2.5391e-05 2.1e-05 1.7893e-08 -5.28128e-08 3.6412e-06"/>
              <joint name="wrist_flex" class="distal" range="-1.658063 1.658063"/>
              <geom size="0.01 0.02 0.027" pos="0 -0.011 0.0185"/>
              <geom class="servo" size="0.0135 0.016 0.025" pos="0 -0.044 0.0256"/>

              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.0172091 -0.0172091 0.706897 0.706897">
                <inertial mass="0.087" pos="0.000214 0.000245 -0.025187"
                  fullinertia="2.75087e-05 4.33657e-05 3.45059e-05 -3.35241e-07 -5.7352e-06 -5.17847e-08"/>
                <joint name="wrist_roll" class="distal" range="-2.7438473 2.8412063"/>
                <site name="gripperframe" pos="0.012 -0.000218 -0.098127" quat="1 0 1 0"/>
                <geom class="visual" type="cylinder" size="0.02 0.005" pos="0 0 -0.004"/>
                <geom class="servo" size="0.03 0.015 0.014" pos="-0.001 0 -0.023"/>
                <geom name="fixed_jaw" size="0.007 0.011 0.018" pos="-0.02 0 -0.055"/>
                <geom name="fixed_jaw_tip" size="0.0035 0.006 0.016" pos="-0.0135 0 -0.088"/>

                <body name="camera_mount">
                  <inertial mass="0.001444" pos="-0.00101 0.05958 -0.04515"
                    fullinertia="1.73887e-07 2.25974e-07 2.95425e-07 -5.30808e-10 -8.10804e-10 7.95706e-08"/>
                  <geom size="0.012 0.015 0.003" pos="-0.002 0.03 -0.03"/>
                  <geom size="0.02 0.02 0.003" pos="-0.001 0.06 -0.04" euler="-0.55 0 0"/>
                </body>

                <body name="moving_jaw_so101_v1" pos="0.0202 0.0188 -0.0234" quat="1 1 0 0">
                  <inertial mass="0.012" pos="-0.001575 -0.0300244 0.0192755"
                    fullinertia="6.61427e-06 1.89032e-06 5.28738e-06 -3.19807e-07 -5.90717e-09 -1.09945e-07"/>
                  <joint name="gripper" class="distal" range="-0.174533 1.7453292"/>
                  <geom name="moving_jaw" size="0.007 0.022 0.012" pos="-0.001 -0.028 0.019"/>
                  <geom name="moving_jaw_tip" size="0.003 0.016 0.006" pos="-0.008 -0.064 0.019"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="shoulder_pan" joint="shoulder_pan"/>
    <position name="shoulder_lift" joint="shoulder_lift"/>
    <position name="elbow_flex" joint="elbow_flex"/>
    <position name="wrist_flex" joint="wrist_flex"/>
    <position name="wrist_roll" joint="wrist_roll"/>
    <position name="gripper" joint="gripper"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0 0 0 0"/>
  </keyframe>
</mujoco>
