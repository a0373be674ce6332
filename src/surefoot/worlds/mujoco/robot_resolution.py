"""Resolution of a `RobotConfig` against its model: names and bounds are checked, and defaults filled in."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterator, Sequence

import mujoco
import numpy as np

from surefoot.common.commands import CommandSpec, check_command_names
from surefoot.common.errors import SurefootError, check_choice, make_unknown_name_error
from surefoot.common.expression import SQUASH_FUNCTIONS, evaluate_expression
from surefoot.common.signals import Signals
from surefoot.worlds.mujoco import robot_defaults
from surefoot.worlds.mujoco.actuators import compute_action_range
from surefoot.worlds.mujoco.introspection import find_robot_bodies, list_names
from surefoot.worlds.mujoco.mjcf.assembly import ModelAssembly
from surefoot.worlds.mujoco.mjcf.timestep import is_timestep_multiple
from surefoot.worlds.mujoco.robot_defaults import Ranges
from surefoot.worlds.mujoco.robot_file import RobotConfig


def resolve_control_period(robot: RobotConfig, model: mujoco.MjModel) -> tuple[float, int]:
    """Return the control period in seconds, and the number of physics steps in it."""
    period = robot.period or robot_defaults.choose_control_period(model)
    timestep = model.opt.timestep
    # `apply_scene_edits` adjusts the timestep, so this fails only for a saved world that was modified.
    if not is_timestep_multiple(period, timestep):
        raise SurefootError(f"period {period:g} is not a multiple of the timestep, {timestep:g}")
    return period, round(period / timestep)


def check_imu_site(robot: RobotConfig, assembly: ModelAssembly) -> None:
    """Raise `SurefootError` if `robot.imu` names no site, or one that does not move with a mobile robot."""
    if robot.imu is None:
        return
    model = assembly.model
    site_names = list_names(model, "site")
    check_choice("imu site", robot.imu, site_names)
    body_id = model.site_bodyid[site_names.index(robot.imu)]
    if assembly.base is not None and not find_robot_bodies(model)[body_id]:
        body_name = list_names(model, "body")[body_id]
        raise SurefootError(f"imu = {robot.imu!r} is a site of {body_name!r}, which is not part of the robot")


def resolve_action_ranges(robot: RobotConfig, assembly: ModelAssembly, home_qpos: np.ndarray) -> Ranges:
    """Return each action's bounds by signal name. `[actions]` may say `knee`, `knee.ctrl` or `knee_*`."""
    model = assembly.model
    actuator_names = list_names(model, "actuator")
    overrides: Ranges = {}
    for key, bounds in robot.actions.items():
        pattern = key if key in actuator_names else key.removesuffix(".ctrl")
        matches = fnmatch.filter(actuator_names, pattern) if "*" in pattern else []
        overrides |= dict.fromkeys(matches or [pattern], bounds)
    for name, (low, high) in overrides.items():
        check_choice("actuator", name, actuator_names)
        actuator_id = actuator_names.index(name)
        ctrl_low, ctrl_high = model.actuator_ctrlrange[actuator_id]
        tolerance = 1e-6 * max(abs(ctrl_low), abs(ctrl_high))  # saved bounds were rounded to float32
        exceeds_ctrlrange = low < ctrl_low - tolerance or high > ctrl_high + tolerance
        if model.actuator_ctrllimited[actuator_id] and exceeds_ctrlrange:
            raise SurefootError(
                f"actions.{name} = [{low:g}, {high:g}] must stay inside its ctrlrange, "
                f"[{ctrl_low:g}, {ctrl_high:g}]"
            )
    is_mobile = assembly.base is not None
    return {
        f"{name}.ctrl": overrides.get(name) or compute_action_range(model, actuator_id, home_qpos, is_mobile)
        for actuator_id, name in enumerate(actuator_names)
    }


def resolve_task_ranges(
    robot: RobotConfig, assembly: ModelAssembly, home_signals: Signals, get_sample: Callable[[], Signals]
) -> Ranges:
    """Return the signal ranges that training tasks are sampled from. Only defaults call `get_sample`."""
    if robot.ranges:
        for name in robot.ranges:
            check_choice("[ranges] signal", name, home_signals.columns)
        return robot.ranges
    if assembly.base is None:
        return robot_defaults.compute_reaching_ranges(assembly.model, assembly.end_effectors, get_sample())
    home_height = float(home_signals["height"][0])
    return robot_defaults.compute_locomotion_ranges(
        assembly.model, assembly.base, assembly.link_radius, home_height, get_sample()
    )


def resolve_posture(robot: RobotConfig, task_ranges: Ranges, home_signals: Signals) -> dict[str, float]:
    """Return the signal values that define standing; by default `height` and `upright` in the home pose."""
    if robot.posture is None:
        return {name: float(home_signals[name][0]) for name in ("height", "upright") if name in task_ranges}
    for name, value in robot.posture.items():
        check_choice("[posture] signal (it must have a range)", name, task_ranges)
        low, high = task_ranges[name]
        if not low - 1e-6 <= value <= high + 1e-6:
            raise SurefootError(f"posture.{name} is {value:g}, outside its range, [{low:g}, {high:g}]")
    return robot.posture


def check_tasks(robot: RobotConfig, home_signals: Signals, physical_signals: Collection[str]) -> None:
    """Evaluate each reward expression once, so that an invalid one is reported before training."""
    # Only the names are checked, so any column substitutes for a physical signal.
    columns = {**home_signals.columns, **dict.fromkeys(physical_signals, 0)}
    commands = CommandSpec(robot.commands)
    check_command_names(commands, columns, robot.tasks)
    home_signals = Signals(columns, home_signals.values, commands.center)
    for name, expression in robot.tasks.items():
        if name in home_signals.columns:
            raise SurefootError(f"the task {name!r} has the name of a signal; rename it")
        try:
            evaluate_expression(expression, home_signals, robot.tasks)
        except SurefootError as error:
            raise SurefootError(f"tasks.{name}: {error}") from error


def iter_squash_requests(
    robot: RobotConfig, signal_names: Collection[str], has_sensors: bool
) -> Iterator[tuple[str, str]]:
    """Yield (function name, signal name) for each match of an observation such as `asinh(force_*)`."""
    for entry in (*(robot.observation or ()), *(robot.privileged or ())):
        if (call := re.fullmatch(r"(\w+)\((.+)\)", entry)) and entry not in signal_names:
            function_name, pattern = call.groups()
            check_choice("observation function", function_name, SQUASH_FUNCTIONS)
            for signal in match_signal_patterns([pattern], signal_names, has_sensors):
                yield function_name, signal


def match_signal_patterns(
    patterns: Sequence[str], signal_names: Collection[str], has_sensors: bool
) -> tuple[str, ...]:
    """Return the signals that `patterns` match, without duplicates, in pattern order and then model order.

    `*` is the only wildcard, and the name of a vector sensor, such as `gyro`, matches every `gyro[i]`.
    """
    selected_names: list[str] = []
    unindexed_names = {name: re.sub(r"\[\d+\](?=\)?$)", "", name) for name in signal_names}
    for pattern in patterns:
        if pattern in signal_names:
            selected_names.append(pattern)
            continue
        regex = re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))
        matches = [name for name in signal_names if regex.match(name) or regex.match(unindexed_names[name])]
        if not matches:
            kind = "signal" if has_sensors else "signal (the MJCF has no sensors)"
            raise make_unknown_name_error(kind, pattern, signal_names)
        selected_names += matches
    return tuple(dict.fromkeys(selected_names))
