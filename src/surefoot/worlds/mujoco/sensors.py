"""The signals of a MuJoCo model: their names and units, and their computation from a batch's fields."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import mujoco
import numpy as np
from mujoco.batch import Batch

from surefoot.common.expression import SQUASH_FUNCTIONS
from surefoot.worlds.mujoco.introspection import (
    BALL,
    FREE,
    HINGE,
    SLIDE,
    MobileBase,
    list_names,
    make_data_at_qpos,
    make_unique_name,
)

_QUATERNION_COMPONENTS = ["qw", "qx", "qy", "qz"]
_ANGULAR_COMPONENTS = ["wx", "wy", "wz"]
_QPOS_COMPONENTS = {FREE: [*"xyz", *_QUATERNION_COMPONENTS], BALL: _QUATERNION_COMPONENTS}
_QVEL_COMPONENTS = {FREE: [*"xyz", *_ANGULAR_COMPONENTS], BALL: _ANGULAR_COMPONENTS}
_MATRIX_COMPONENTS = [row + column for row in "xyz" for column in "xyz"]
_BASE_POSE_UNITS = {"height": "m", "tilt_x": "", "tilt_y": "", "upright": ""}
_BASE_MOTION_UNITS = {"speed": "m/s", "spin": "rad/s", "momentum": "kg m^2/s"}
BASE_UNITS = _BASE_POSE_UNITS | {
    f"{name}_{axis}": unit for name, unit in _BASE_MOTION_UNITS.items() for axis in "xyz"
}
IMU_UNITS = {
    f"imu.{name}_{axis}": unit for name, unit in (("gyro", "rad/s"), ("gravity", "")) for axis in "xyz"
}


def get_sensor_value(values_by_affix: Mapping[str, float], name: str, default: float) -> float:
    """Return the first value whose key starts or ends the signal's `name`."""
    matches = (value for key, value in values_by_affix.items() if name.startswith(key) or name.endswith(key))
    return next(matches, default)


def get_state_units(model: mujoco.MjModel) -> dict[str, str]:
    """Return the unit of each entry of qpos, qvel and act, in that order, by signal name."""
    units = {}
    for suffix, components, per_time in (("pos", _QPOS_COMPONENTS, ""), ("vel", _QVEL_COMPONENTS, "/s")):
        for joint_name, joint_type in zip(list_names(model, "joint"), model.jnt_type, strict=True):
            for component in components.get(joint_type, [""]):
                is_linear = joint_type == SLIDE or component in ("x", "y", "z")
                unit = ("m" if is_linear else "rad") + per_time
                name = f"{joint_name}.{suffix}_{component}".removesuffix("_")
                units[name] = "" if component in _QUATERNION_COMPONENTS else unit
    for actuator_name, count in zip(list_names(model, "actuator"), model.actuator_actnum, strict=True):
        units |= dict.fromkeys(_list_indexed_names(f"{actuator_name}.act", count), "")
    return units


class SignalReader:
    """Computes every signal of a batch whose position and velocity stages are up to date.

    Attributes:
        units: The unit of each signal by name, in column order; "" if dimensionless or unknown.
        non_state_signals: The signals that a state does not determine: accelerations, forces, and delayed
            or sampled sensors.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        base: MobileBase | None,
        home_qpos: np.ndarray,
        num_user_sensors: int,
        imu_site: str | None = None,
    ) -> None:
        """`num_user_sensors` counts the MJCF's sensors, which precede those that Surefoot adds.

        A floating base has IMU signals, in the frame of `imu_site` or by default in its own.
        """
        self._base = base
        sensor_dims = model.sensor_dim[:num_user_sensors]
        self._sensor_dim = int(sensor_dims.sum())
        self._hinge_qpos_indices = model.jnt_qposadr[model.jnt_type == HINGE]
        if base is not None:
            home_rotation = make_data_at_qpos(model, home_qpos).xmat[base.body_id].reshape(3, 3)
            self._inverse_home_rotation = home_rotation.T.copy()
        self._squashed_columns: list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]] = []
        self.units: dict[str, str] = {}
        for name, unit in self._iter_signal_units(model, num_user_sensors):
            self.units[make_unique_name(name, self.units)] = unit  # a site or sensor may have a body's name

        is_non_state = model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC
        is_non_state |= (model.sensor_delay > 0) | (model.sensor_interval[:, 0] > 0)
        sensor_signals = list(self.units)[len(self.units) - self._sensor_dim :]
        self.non_state_signals = set(
            itertools.compress(sensor_signals, np.repeat(is_non_state[:num_user_sensors], sensor_dims))
        )

        self._imu_mount = None
        if base is not None and base.is_free:
            self._imu_mount = _find_imu_mount(model, base, imu_site)
            for name, unit in IMU_UNITS.items():
                self.units[make_unique_name(name, self.units)] = unit

    def add_squashed_signals(self, requests: Iterable[tuple[str, str]]) -> None:
        """Add a signal such as `asinh(force)` for each (function name, signal name) in `requests`."""
        column_names = list(self.units)
        unique_requests = dict.fromkeys(requests)
        for function_name, function in SQUASH_FUNCTIONS.items():
            signals = [
                signal for requested_name, signal in unique_requests if requested_name == function_name
            ]
            if signals:
                columns = np.array([column_names.index(signal) for signal in signals])
                self._squashed_columns.append((function, columns))
            for signal in signals:
                squashed_name = f"{function_name}({signal})"
                self.units[squashed_name] = ""
                if signal in self.non_state_signals:
                    self.non_state_signals.add(squashed_name)

    def _iter_signal_units(self, model: mujoco.MjModel, num_user_sensors: int) -> Iterator[tuple[str, str]]:
        """Yield (name, unit) for each signal before the IMU's, in the order of `compute_signals`."""
        if self._base is not None:
            yield from BASE_UNITS.items()
        yield from get_state_units(model).items()
        yield from ((f"{actuator}.ctrl", "") for actuator in list_names(model, "actuator"))
        hinges = np.array(list_names(model, "joint"))[model.jnt_type == HINGE]
        yield from ((f"{hinge}.{function}", "") for function in ("cos", "sin") for hinge in hinges)
        bodies = list_names(model, "body")[1:]
        yield from ((f"{name}.{axis}", "m") for name in bodies + list_names(model, "site") for axis in "xyz")
        yield from ((f"{body}.{component}", "") for body in bodies for component in _MATRIX_COMPONENTS)
        user_sensors = list_names(model, "sensor")[:num_user_sensors]
        for sensor, sensor_dim in zip(user_sensors, model.sensor_dim, strict=False):
            yield from ((name, "") for name in _list_indexed_names(sensor, sensor_dim))

    def bind_fields(self, batch: Batch) -> None:
        """Bind the derived fields that the signals need. A batch fills a field only after it is bound."""
        self.compute_signals(batch)

    def compute_signals(self, batch: Batch, gravity_directions: np.ndarray | None = None) -> np.ndarray:
        """Return the signals (num_envs, num_signals) as float32.

        `gravity_directions` (num_envs or 1, 3) are unit vectors in the world frame. The default is -z.
        """
        num_envs = batch.nsim
        hinge_angles = batch.bind("qpos")[:, self._hinge_qpos_indices]
        imu_mount = self._imu_mount
        blocks = [
            *(() if self._base is None else self._compute_base_signals(batch, self._base)),
            *map(batch.bind, ("qpos", "qvel", "act", "ctrl")),
            np.cos(hinge_angles),
            np.sin(hinge_angles),
            batch.bind("xpos")[:, 1:].reshape(num_envs, -1),
            batch.bind("site_xpos").reshape(num_envs, -1),
            batch.bind("xmat")[:, 1:].reshape(num_envs, -1),
            batch.bind("sensordata")[:, : self._sensor_dim],
            *(() if imu_mount is None else _compute_imu_signals(batch, *imu_mount, gravity_directions)),
        ]
        values = np.concatenate(blocks, axis=1, dtype=np.float32)
        squashed = [function(values[:, columns]) for function, columns in self._squashed_columns]
        return np.hstack([values, *squashed]) if squashed else values

    def _compute_base_signals(self, batch: Batch, base: MobileBase) -> list[np.ndarray]:
        """Return the base's height (num_envs, 1), tilt (num_envs, 3) and motion (num_envs, 9).

        Tilt is the world's z axis in the base frame, which is aligned with the world in the home pose. Motion
        is linear velocity, angular velocity and angular momentum, in the heading frame if the base can yaw.
        """
        body_id = base.body_id
        rotation = batch.bind("xmat")[:, body_id].reshape(-1, 3, 3) @ self._inverse_home_rotation
        linear_velocity = batch.bind("subtree_linvel")[:, body_id]
        angular_momentum = batch.bind("subtree_angmom")[:, body_id]
        angular_velocity = batch.bind("cvel")[:, body_id, :3]
        motion = np.stack([linear_velocity, angular_velocity, angular_momentum], axis=1)
        if base.can_yaw:
            # This runs at every control step, where a complex product is faster than SciPy's `Rotation`.
            yaw = np.arctan2(rotation[:, 1, 0] - rotation[:, 0, 1], rotation[:, 0, 0] + rotation[:, 1, 1])
            horizontal = (motion[..., 0] + 1j * motion[..., 1]) * np.exp(-1j * yaw)[:, None]
            motion[..., 0] = horizontal.real
            motion[..., 1] = horizontal.imag
        return [batch.bind("xpos")[:, body_id, 2:], rotation[:, 2], motion.reshape(-1, 9)]


def _find_imu_mount(model: mujoco.MjModel, base: MobileBase, imu_site: str | None) -> tuple[int, np.ndarray]:
    """Return the id of the body that carries the IMU, and the IMU's rotation matrix (3, 3) in its frame."""
    if imu_site is None:
        return base.body_id, np.eye(3)
    site_id = list_names(model, "site").index(imu_site)
    rotation = np.empty(9)
    mujoco.mju_quat2Mat(rotation, model.site_quat[site_id])
    return int(model.site_bodyid[site_id]), rotation.reshape(3, 3)


def _compute_imu_signals(
    batch: Batch, body_id: int, mount_rotation: np.ndarray, gravity_directions: np.ndarray | None
) -> list[np.ndarray]:
    """Return the angular velocity and the unit gravity direction in the IMU's frame, each (num_envs, 3)."""
    body_rotation = batch.bind("xmat")[:, body_id].reshape(-1, 3, 3)
    angular_velocity = np.einsum("ni,nij->nj", batch.bind("cvel")[:, body_id, :3], body_rotation)
    if gravity_directions is None:
        gravity = -body_rotation[:, 2]
    else:
        gravity = (gravity_directions[:, None] @ body_rotation)[:, 0]
    return [angular_velocity @ mount_rotation, gravity @ mount_rotation]


def _list_indexed_names(name: str, count: int) -> list[str]:
    """Return `name` alone for a scalar, or `name[0]`, `name[1]`, ... for `count` components."""
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]
