"""A legged robot in stock MuJoCo, with noisy onboard sensors, driven by an exported policy."""

from typing import NamedTuple

import mujoco
import numpy as np

# Standard deviations: rad, rad/s, rad/s and rad.
NOISE = {"pos": 0.005, "vel": 0.2, "gyro": 0.05, "orientation": 0.01}
JOINT_DAMPING = {"go2": 0.1}  # N m s/rad; Menagerie's value of 2 is far above the real robot's
MAX_FALLEN_HEIGHT = 0.4  # as a fraction of the keyframe's
MAX_FALLEN_UPRIGHT = 0.5  # the cosine of the base's tilt


class Shift(NamedTuple):
    """A change of the robot. The defaults change nothing."""

    payload: float = 0.0  # kg, on the base
    delay: float = 0.0  # s
    friction: float | None = None
    strength: float = 1.0  # scales kp, kd and the torque limit
    gains: float = 1.0  # scales kp and kd


class Episode(NamedTuple):
    """The control steps before the first fall."""

    signals: dict[str, np.ndarray]  # the base's true motion after each step, by Surefoot's signal names
    targets: np.ndarray  # (num_steps, action_dim)
    log_rows: list[dict[str, float]]  # the noisy readings and the targets
    fell: bool


class StockLeggedRobot:
    """The MJCF at `path`, with each actuator replaced by PD control at the exported gains."""

    def __init__(self, path, controller, shift, noise_scale=1.0):
        self.controller = controller
        self._noise = {name: noise_scale * std for name, std in NOISE.items()}
        metadata = controller.metadata
        self._joint_names = [name.removesuffix(".pos") for name in metadata["action_position_names"]]
        spec = mujoco.MjSpec.from_file(str(path))
        base = next(joint.parent for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE)
        base.inertia *= 1 + shift.payload / base.mass
        base.mass += shift.payload
        model = self._model = spec.compile()
        joint_ids = [model.joint(name).id for name in self._joint_names]
        self._qpos_indices = model.jnt_qposadr[joint_ids]
        self._qvel_indices = model.jnt_dofadr[joint_ids]
        self._actuator_ids = [model.actuator_trnid[:, 0].tolist().index(joint) for joint in joint_ids]
        if path.stem in JOINT_DAMPING:
            model.dof_damping[self._qvel_indices] = JOINT_DAMPING[path.stem]
        if shift.friction is not None:
            model.geom_friction[:, 0] = shift.friction
        self._set_servos(np.array(metadata["action_kp"]), np.array(metadata["action_kd"]), shift)
        self._substeps = round(controller.period / model.opt.timestep)
        self._delay_steps, self._delay_substeps = divmod(
            round(shift.delay / model.opt.timestep), self._substeps
        )

    def _set_servos(self, kp, kd, shift):
        """Make MuJoCo apply kp (target - position) - kd velocity at every physics step."""
        model = self._model
        is_motor = model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE
        model.actuator_forcerange[is_motor] = model.actuator_ctrlrange[is_motor]
        model.actuator_forcelimited[is_motor] = True
        model.actuator_ctrllimited[is_motor] = False
        model.actuator_forcerange *= shift.strength
        model.actuator_biastype = mujoco.mjtBias.mjBIAS_AFFINE
        scale = shift.strength * shift.gains
        model.actuator_gainprm[self._actuator_ids, 0] = scale * kp
        model.actuator_biasprm[self._actuator_ids, 1:3] = -scale * np.column_stack([kp, kd])

    def run_episode(self, commands, rng):
        """Run from the first keyframe, with one mapping of `commands` for each control step."""
        model = self._model
        data = mujoco.MjData(model)
        mujoco.mj_resetDataKeyframe(model, data, 0)
        min_height = MAX_FALLEN_HEIGHT * data.qpos[2]
        self.controller.reset()
        queue = [data.qpos[self._qpos_indices]] * (self._delay_steps + 1)
        frames = []
        log_rows = []
        for command in commands:
            readings = self._read_sensors(data, rng)
            queue.append(self.controller.compute_targets(readings, command))
            log_rows.append(
                readings
                | dict(zip(self.controller.metadata["action_names"], queue[-1].tolist(), strict=True))
            )
            older_targets, newer_targets = queue[-2 - self._delay_steps :][:2]
            data.ctrl[self._actuator_ids] = older_targets
            mujoco.mj_step(model, data, self._delay_substeps)
            data.ctrl[self._actuator_ids] = newer_targets
            mujoco.mj_step(model, data, self._substeps - self._delay_substeps)
            frames.append(measure_base(data))
            fell = frames[-1]["height"] < min_height or frames[-1]["upright"] < MAX_FALLEN_UPRIGHT
            if fell:
                break
        signals = {name: np.array([frame[name] for frame in frames]) for name in frames[0]}
        return Episode(signals, np.array(queue[self._delay_steps + 1 :]), log_rows, bool(fell))

    def _read_sensors(self, data, rng):
        """Return the noisy joint encoders and the readings of an IMU that is aligned with the base."""
        quaternion = data.qpos[3:7].copy()
        mujoco.mju_quatIntegrate(quaternion, rng.normal(size=3), self._noise["orientation"])
        gyro = rng.normal(data.qvel[3:6], self._noise["gyro"])
        positions = rng.normal(data.qpos[self._qpos_indices], self._noise["pos"])
        velocities = rng.normal(data.qvel[self._qvel_indices], self._noise["vel"])
        channels = [
            ("imu.quat_{}", "wxyz", quaternion),
            ("imu.gyro_{}", "xyz", gyro),
            ("imu.gravity_{}", "xyz", -to_rotation_matrix(quaternion)[2]),
            ("{}.pos", self._joint_names, positions),
            ("{}.vel", self._joint_names, velocities),
        ]
        return {
            pattern.format(name): value
            for pattern, names, values in channels
            for name, value in zip(names, values.tolist(), strict=True)
        }


def to_rotation_matrix(quaternion):
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)


def measure_base(data):
    """Return the base's height, tilt, yaw rate, and own velocity in its heading frame."""
    rotation = to_rotation_matrix(data.qpos[3:7])
    heading_x, heading_y = rotation[:2, 0] / np.linalg.norm(rotation[:2, 0])
    return {
        "height": data.qpos[2],
        "tilt_x": rotation[2, 0],
        "tilt_y": rotation[2, 1],
        "upright": rotation[2, 2],
        "speed_x": heading_x * data.qvel[0] + heading_y * data.qvel[1],
        "speed_y": heading_x * data.qvel[1] - heading_y * data.qvel[0],
        "spin_z": rotation[2] @ data.qvel[3:6],
    }
