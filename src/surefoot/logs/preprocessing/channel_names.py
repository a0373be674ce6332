"""Resolution of a column map against a robot: names for array elements, ranges, and valid keys."""

import re
from dataclasses import replace

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError, format_names, make_unknown_name_error
from surefoot.logs.column_map import IMU_CHANNELS, matches_wildcard
from surefoot.logs.log import Log
from surefoot.logs.preprocessing.joint_geometry import JointLayout
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasMujocoModel
from surefoot.worlds.mujoco.introspection import find_actuator_joints, find_position_servos, list_names
from surefoot.worlds.mujoco.sensors import get_state_units

# Channels that are valid for every robot, or whose count `match_channels` checks.
_GENERIC_CHANNEL = re.compile(r"(obs|action|qpos|qvel|act|physics)\[\d+\]|reward|command\..+", re.IGNORECASE)


def resolve_channel_names(log: Log, world: World) -> Log:
    """Return `log` with the channels that its column map defines named as in `world`, in SI units.

    A key of the column map that defines no channel of `world` raises `SurefootError`.
    """
    if not log.map_keys:
        return log
    channel_names = [*world.actions]
    renames: dict[str, str] = {}
    if isinstance(world, HasMujocoModel):
        torque_names = [f"{actuator}.torque" for actuator in list_names(world.model, "actuator")]
        channel_names += [*get_state_units(world.model), *torque_names, *IMU_CHANNELS]
        renames = _name_joint_torques(log, world.model)
        for array in dict.fromkeys(name.rpartition("[")[0] for name in log.map_keys if name.endswith("]")):
            renames |= _name_array_elements(log, array, channel_names, world, world.model)
    _check_map_keys(log, renames, channel_names, world.name)

    # An entry that names one channel takes precedence over an array's, and an array's over a header.
    explicit_names = {name.casefold() for name in log.map_keys}
    dropped_names = {
        old_name.casefold() for old_name, new_name in renames.items() if new_name.casefold() in explicit_names
    }
    renames = {
        old_name: new_name
        for old_name, new_name in renames.items()
        if old_name.casefold() not in dropped_names
    }
    dropped_names |= {new_name.casefold() for new_name in renames.values()}
    channels = {}
    for name, values in log.channels.items():
        new_name = renames.get(name, name)
        if name in log.range_offsets and new_name.casefold() in map(str.casefold, channel_names):
            lower_bound, upper_bound = _get_channel_range(log, new_name, world)
            values = lower_bound + (values + 1) / 2 * (upper_bound - lower_bound) + log.range_offsets[name]
        if name.casefold() not in dropped_names:
            channels[new_name] = values
    names_with_units = log.channels_with_units - dropped_names
    names_with_units |= {
        new_name.casefold()
        for old_name, new_name in renames.items()
        if old_name.casefold() in log.channels_with_units
    }
    return replace(
        log, channels=channels, channels_with_units=names_with_units, map_keys={}, range_offsets={}
    )


def _name_array_elements(
    log: Log, array: str, channel_names: list[str], world: World, model: mujoco.MjModel
) -> dict[str, str]:
    """Return the channel name for each `array[i]`, or nothing if the map does not bind `array` as a whole."""
    key = log.map_keys.get(f"{array}[0]", "]")
    if key.endswith("]"):
        return {}

    def select_names(pattern: str) -> list[str]:
        return [name for name in channel_names if matches_wildcard(pattern, name)]

    state_names = list(get_state_units(model))
    position_names = state_names[: model.nq]
    velocity_names = state_names[model.nq : model.nq + model.nv]
    orders = {
        "qpos": [position_names, select_names("*.pos")],
        "*.pos": [select_names("*.pos"), position_names],
        "qvel": [velocity_names, select_names("*.vel")],
        "*.vel": [select_names("*.vel"), velocity_names],
        "action": [list(world.actions)],
    }.get(array, [select_names(array if "*" in array else f"{array}_*") or select_names(array)])
    if not any(orders):
        return {}
    element_count = log.get_array_dim(array)
    for order in orders:
        if len(order) == element_count:
            return {f"{array}[{index}]": name for index, name in enumerate(order)}
    raise SurefootError(
        f"the column map binds {key} to an array of {element_count} values per row in {log.name}, but "
        f"{world.name} has {len(orders[0])}: {format_names(orders[0])}; bind each channel to one element, "
        'as in "JOINT.pos" = "ARRAY[0]"'
    )


def _name_joint_torques(log: Log, model: mujoco.MjModel) -> dict[str, str]:
    """Return `ACTUATOR.torque` for each mapped `JOINT.torque` whose joint has exactly one actuator."""
    joint_indices = list(find_actuator_joints(model))
    joint_names = list_names(model, "joint")
    actuator_names = list_names(model, "actuator")
    torque_names = {
        f"{joint_names[joint_index]}.torque".casefold(): f"{actuator}.torque"
        for actuator, joint_index in zip(actuator_names, joint_indices, strict=True)
        if joint_index >= 0
        and joint_indices.count(joint_index) == 1
        and joint_names[joint_index] not in actuator_names
    }
    return {name: torque_names[name.casefold()] for name in log.map_keys if name.casefold() in torque_names}


def _check_map_keys(log: Log, renames: dict[str, str], channel_names: list[str], world_name: str) -> None:
    """Raise `SurefootError` for a key that defines no channel. A wildcard needs only one valid match."""
    valid_names = {name.casefold() for name in channel_names}
    valid_keys = {
        key
        for name, key in log.map_keys.items()
        if renames.get(name, name).casefold() in valid_names or _GENERIC_CHANNEL.fullmatch(name)
    }
    for name, key in log.map_keys.items():
        if key not in valid_keys:
            example = f" (which defines {name})" if "*" in key and "*" not in name else ""
            cause = make_unknown_name_error(
                "key", key, [*channel_names, "time", "episode", "qpos", "qvel", "action"]
            )
            raise SurefootError(f"the column map's {key}{example} is not a channel of {world_name}: {cause}")


def _get_channel_range(log: Log, channel_name: str, world: World) -> np.ndarray:
    """Return the (2,) range that a percentage refers to: the joint's, or else the actuator's ctrlrange."""
    if isinstance(world, HasMujocoModel):
        model = world.model
        joint_names = [f"{joint}.pos".casefold() for joint in list_names(model, "joint")]
        action_names = [name.casefold() for name in world.actions]
        name = channel_name.casefold()
        if name in action_names:
            actuator_index = action_names.index(name)
            joint_index = find_actuator_joints(model)[actuator_index]
            if (
                joint_index >= 0
                and find_position_servos(model)[actuator_index]
                and model.jnt_limited[joint_index]
            ):
                _, target_scale = JointLayout.from_model(model).servos[int(model.jnt_qposadr[joint_index])]
                return model.jnt_range[joint_index] / target_scale
            if model.actuator_ctrllimited[actuator_index]:
                return model.actuator_ctrlrange[actuator_index]
        elif name in joint_names and model.jnt_limited[joint_names.index(name)]:
            return model.jnt_range[joint_names.index(name)]
    raise SurefootError(
        f"the column map gives {channel_name} in {log.name} as a percentage of its range, but {world.name} "
        "has no range for it; give scale and offset instead of that unit"
    )
