"""Selection of the log channels that hold a world's state, actions and sensor readings."""

from collections.abc import Sequence

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.logs.column_map import IMU_CHANNELS
from surefoot.logs.log import Channels, Log
from surefoot.logs.preprocessing import imu, leg_odometry
from surefoot.worlds.mujoco import introspection
from surefoot.worlds.mujoco.sensors import get_state_units
from surefoot.worlds.mujoco.simulator import Simulator

MAX_MAGNITUDE = 1e10  # MuJoCo treats a larger value as divergence
COLUMN_MAP_HINT = "rename the columns, or give a column map"


def match_channels(log: Log, array_name: str, names: Sequence[str], world_name: str) -> Channels:
    """Return those of `names` that `log` has: by name, or else by index in the channels `array_name[i]`.

    Raises `SurefootError` if matching is by index and the array's length is not `len(names)`.
    """
    channels = _match_names(log, names)
    array_dim = log.get_array_dim(array_name)
    has_named_channels = channels and f"{array_name}[0]" not in names
    if not array_dim or array_dim == len(names) == len(channels) or has_named_channels:
        return channels
    if array_dim != len(names):
        raise SurefootError(
            f"{log.name} has {array_dim} values per row in {array_name}, but {world_name} has {len(names)}; "
            "give a log of this robot, or bind its channels by name in a column map"
        )
    columns = {name: f"{array_name}[{index}]" for index, name in enumerate(names)}
    return {name: log.channels[column] for name, column in columns.items() if column in log.channels}


def match_state_channels(log: Log, world: Simulator) -> Channels:
    """Return the measured state and command channels, named as in `world`.

    Raises `SurefootError` if a channel is missing that cannot be estimated from the others.
    """
    state_names = list(get_state_units(world.model))
    channels = match_channels(log, "physics", state_names, world.name)
    name_groups = np.split(state_names, np.cumsum([*world.state_layout.values()]))
    names_by_array = {
        key: names.tolist() for key, names in zip(world.state_layout, name_groups, strict=False)
    }
    for array_name, names in names_by_array.items():
        channels |= match_channels(log, array_name, names, world.name)
    channels |= match_channels(log, "action", world.actions, world.name)
    base_channels = imu.compute_base_channels(log, world, _match_names(log, IMU_CHANNELS), channels)
    channels = _drop_blank_channels(base_channels) | _drop_blank_channels(channels)
    check_magnitudes(log, channels, world.actions)

    horizontal_names = (
        [state_names[index] for index in world.base.horizontal_qpos_indices] if world.base else []
    )
    integrable_names = [name for name in horizontal_names if _get_velocity_name(name) in channels]
    required_names = (*names_by_array["qpos"], *names_by_array["act"], *world.actions)
    missing_names = [name for name in required_names if name not in (*channels, *integrable_names)]
    if missing_names:
        estimable_names = [state_names[index] for index in leg_odometry.get_translation_indices(world)]
        missing_names = [name for name in missing_names if name not in estimable_names]
    if missing_names:
        raise log.make_missing_channels_error(
            missing_names, _get_missing_state_hint(log, world, missing_names)
        )
    return channels


def match_sensor_channels(log: Log, world: Simulator) -> Channels:
    """Return a free base's accelerometer, if all its axes are logged, then the joints' logged torques."""
    accelerometer = _drop_blank_channels(_match_names(log, imu.ACCELEROMETER))
    if len(accelerometer) < len(imu.ACCELEROMETER) or not (world.base and world.base.is_free):
        accelerometer = {}
    actuator_names = np.array(introspection.list_names(world.model, "actuator"))
    drives_joint = introspection.find_actuator_joints(world.model) >= 0
    torque_names = [f"{actuator}.torque" for actuator in actuator_names[drives_joint]]
    sensors = accelerometer | _drop_blank_channels(_match_names(log, torque_names))
    check_magnitudes(log, sensors, ())
    gravity = float(np.linalg.norm(world.model.opt.gravity))
    mean_magnitudes = [np.nanmean(np.abs(values)) for values in accelerometer.values()]
    if accelerometer and np.linalg.norm(mean_magnitudes) < gravity / 3:
        raise SurefootError(
            f"{log.name}: imu.accel_x to imu.accel_z are far below gravity, {gravity:.3g} m/s^2; "
            'give them unit = "g" in the column map, or leave them out if gravity was subtracted'
        )
    return sensors


def check_magnitudes(log: Log, channels: Channels, action_names: Sequence[str]) -> None:
    """Raise `SurefootError` for a value above `MAX_MAGNITUDE`, other than an episode's unused last action."""
    for name, values in channels.items():
        is_too_large = np.abs(values) > np.float64(MAX_MAGNITUDE)
        if name in action_names:
            is_too_large &= ~log.terminals
        if len(rows := np.flatnonzero(is_too_large)[:1]):
            raise SurefootError(
                f"{log.name}: {name} is {values[rows[0]]:.3g} in {log.format_rows(rows)}, over the limit "
                f"of {MAX_MAGNITUDE:g}; correct or blank that value"
            )


def _match_names(log: Log, names: Sequence[str]) -> Channels:
    """Return those of `names` that the log has, ignoring case."""
    folded_names = {name.casefold(): name for name in log.channels}
    columns = {name: name if name in log.channels else folded_names.get(name.casefold()) for name in names}
    return {name: log.channels[column] for name, column in columns.items() if column}


def _drop_blank_channels(channels: Channels) -> Channels:
    return {name: values for name, values in channels.items() if not np.isnan(values).all()}


def _get_velocity_name(position_name: str) -> str:
    return ".vel".join(position_name.rsplit(".pos", 1))


def _get_missing_state_hint(log: Log, world: Simulator, missing_names: list[str]) -> str:
    hint = COLUMN_MAP_HINT
    if log.get_array_dim("obs"):
        hint = "a simulator needs qpos and qvel, not observations alone"
    joint_names = {name.rpartition(".")[0] for name in missing_names}
    if world.base and joint_names & {world.model.joint(joint_id).name for joint_id in world.base.joint_ids}:
        hint += (
            "; a moving base needs its orientation, as imu.quat_w to imu.quat_z, "
            "and its position too unless it stands on the ground"
        )
    return hint
