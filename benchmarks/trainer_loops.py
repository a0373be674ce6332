"""Three published policies, deployed as their trainers do it, in stock MuJoCo. This does not use Surefoot.

DIRECTORY holds `go1/` (go1.xml, go1_policy.onnx and policy.toml, from MuJoCo Playground), `go2/` (go2.xml,
policy.onnx and deploy.yaml, from unitree_rl_mjlab) and `g1/` (g1.xml, policy.onnx and deploy.yaml, from
unitree_rl_lab).
"""

import mujoco
import numpy as np
import onnxruntime
from ruamel.yaml import YAML
from stock_legged_robot import to_rotation_matrix

PERIOD = 0.02
FILES = {
    "go1": ("go1_policy.onnx", "policy.toml"),
    "go2": ("policy.onnx", "deploy.yaml"),
    "g1": ("policy.onnx", "deploy.yaml"),
}
COMMAND_NAMES = ("vx", "vy", "yaw_rate")
COMMAND_RANGES = {
    "go1": [(-1, 1), (-0.5, 0.5), (-1, 1)],
    "go2": [(-0.5, 1), (-0.5, 0.5), (-1, 1)],
    "g1": [(-0.5, 1), (-0.3, 0.3), (-0.2, 0.2)],
}
GO2_SDK_TO_MODEL = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]


class TrainerLoop:
    """One robot and its policy. A subclass plants a wiring error by overriding a method or an attribute.

    Arrays by joint are in the model's order, and `order` has the model's index of each policy joint.
    """

    def __init__(self, directory, name, onnx_path=None):
        self.name = name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(onnx_path or directory / name / FILES[name][0], options)
        self.model = mujoco.MjModel.from_xml_path(str(directory / name / f"{name}.xml"))
        self.joint_names = [self.model.joint(index).name for index in range(1, self.model.njnt)]
        self.order = np.arange(self.model.nu)
        self.default_pose = self.model.key_qpos[0, 7:].copy()
        self.action_scale = 0.5
        if name != "go1":
            self._apply_config(YAML(typ="safe").load(directory / name / "deploy.yaml"))
        self._start_pose = np.empty(self.model.nu)
        self._start_pose[self.order] = self.default_pose
        self.reset()

    def _apply_config(self, config):
        """Take the joint order, the pose and the PD gains from Unitree's deploy.yaml."""
        model = self.model
        sdk_to_model = np.array(GO2_SDK_TO_MODEL if self.name == "go2" else range(model.nu))
        self.order = sdk_to_model[config["joint_ids_map"]]
        self.default_pose = np.array(config["default_joint_pos"])
        self.action_scale = 0.25
        if self.name == "go2":  # its actuators are motors
            model.actuator_forcerange = model.actuator_ctrlrange
            model.actuator_forcelimited = True
            model.actuator_biastype = mujoco.mjtBias.mjBIAS_AFFINE
        model.actuator_ctrllimited = False
        model.actuator_gainprm[sdk_to_model, 0] = config["stiffness"]
        model.actuator_biasprm[sdk_to_model, 1:3] = -np.transpose([config["stiffness"], config["damping"]])

    def reset(self):
        self.step_count = 0
        self.last_action = np.zeros(self.model.nu)
        self.frames = []

    def compute_gravity(self, quaternion):
        return -to_rotation_matrix(quaternion)[2]

    def compute_terms(self, readings, command):
        """Return the trainer's observation terms, in order."""
        gyro = readings["gyro"]
        gravity = self.compute_gravity(readings["quat"])
        positions = readings["pos"][self.order] - self.default_pose
        velocities = readings["vel"][self.order]
        if self.name == "go1":
            return [readings["lin_vel"], gyro, gravity, positions, velocities, self.last_action, command]
        if self.name == "g1":
            return [0.2 * gyro, gravity, command, positions, 0.05 * velocities, self.last_action]
        phase = 2 * np.pi * self.step_count * PERIOD / 0.6
        clock = np.array([np.sin(phase), np.cos(phase)]) * (np.linalg.norm(command) >= 0.1)
        return [gyro, gravity, command, clock, positions, velocities, self.last_action]

    def stack_history(self, frames):
        return np.concatenate([np.ravel(term) for term in zip(*frames, strict=True)])

    def compute_targets(self, readings, command):
        terms = self.compute_terms(readings, command)
        self.frames = [*(self.frames or [terms] * (5 if self.name == "g1" else 1))[1:], terms]
        obs = self.stack_history(self.frames).astype(np.float32)
        self.last_action = self._session.run(None, {"obs": obs[None]})[0][0]
        self.step_count += 1
        targets = np.empty(self.model.nu)
        targets[self.order] = self.default_pose + self.action_scale * self.last_action
        return targets

    def create_data(self):
        """Return the robot in the policy's default pose, at the keyframe's height."""
        data = mujoco.MjData(self.model)
        mujoco.mj_resetDataKeyframe(self.model, data, 0)
        data.qpos[7:] = self._start_pose
        mujoco.mj_forward(self.model, data)
        return data

    def read_sensors(self, data):
        readings = {
            "pos": data.qpos[7:],
            "vel": data.qvel[6:],
            "gyro": data.qvel[3:6],
            "quat": data.qpos[3:7],
        }
        if self.name == "go1":
            readings["lin_vel"] = data.sensor("local_linvel").data
        return {name: values.copy() for name, values in readings.items()}

    def name_readings(self, readings):
        """Return `readings` by Surefoot's channel names."""
        names = {
            "pos": [f"{joint}.pos" for joint in self.joint_names],
            "vel": [f"{joint}.vel" for joint in self.joint_names],
            "gyro": [f"imu.gyro_{axis}" for axis in "xyz"],
            "quat": [f"imu.quat_{axis}" for axis in "wxyz"],
            "gravity": [f"imu.gravity_{axis}" for axis in "xyz"],
            "lin_vel": [f"local_linvel[{axis}]" for axis in range(3)],
        }
        return {
            name: value for key in readings for name, value in zip(names[key], readings[key], strict=True)
        }

    def step_physics(self, data, targets, seconds=PERIOD):
        data.ctrl = targets
        mujoco.mj_step(self.model, data, round(seconds / self.model.opt.timestep))
        mujoco.mj_forward(self.model, data)

    def sample_commands(self, rng, num_steps):
        """Return commands (num_steps, 3) that change every 3 s. Each is 0 with a probability of 0.3."""
        shape = (num_steps // 150 + 1, 3)
        commands = rng.uniform(*np.transpose(COMMAND_RANGES[self.name]), shape) * (rng.random(shape) > 0.3)
        return commands.repeat(150, axis=0)[:num_steps].astype(np.float32)


def has_fallen(data):
    return data.qpos[2] < 0.4 * data.model.key_qpos[0, 2] or to_rotation_matrix(data.qpos[3:7])[2, 2] < 0.5
