"""A robot file's edits to its MJCF: deleted elements, maze walls, PD control, integrator and timestep."""

import fnmatch
from collections.abc import Sequence
from dataclasses import replace

import mujoco

from surefoot.common.errors import make_unknown_name_error
from surefoot.worlds.mujoco.mjcf.maze_walls import WALL_NAME_PREFIX, add_maze_walls
from surefoot.worlds.mujoco.mjcf.pd_control import apply_pd_control
from surefoot.worlds.mujoco.mjcf.source import MjcfSource, compile_spec
from surefoot.worlds.mujoco.mjcf.timestep import fit_timestep_to_period
from surefoot.worlds.mujoco.robot_file import RobotConfig

_DELETABLE_LISTS = ("sensors", "actuators", "sites", "geoms", "bodies", "hfields")  # attributes of `MjSpec`


def apply_scene_edits(source: MjcfSource, robot: RobotConfig, strict: bool = False) -> MjcfSource:
    """Return `source` with the robot file's edits. The operation is idempotent.

    With `strict`, a pattern in `robot.without` that matches nothing is an error.
    """
    has_edits = robot.without or robot.maze or robot.integrator or robot.pd
    if not (has_edits or robot.period):
        return source
    spec = source.parse_spec()
    if not has_edits and not fit_timestep_to_period(spec, robot.period):
        return source
    if strict:
        _check_patterns_match(spec, robot.without)
    if robot.without and spec.keys:
        compile_spec(spec)  # MuJoCo resizes keyframes on deletion only in a spec that has been compiled
    _delete_elements(spec, (*robot.without, f"{WALL_NAME_PREFIX}*"))
    if robot.maze:
        add_maze_walls(spec, robot.maze)
    if robot.integrator:
        spec.option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{robot.integrator.upper()}")
    if robot.pd:
        apply_pd_control(spec, robot.pd, keep_integrator=robot.integrator is not None)
    fit_timestep_to_period(spec, robot.period)
    # Loading reapplies these edits, so a built-in robot can still be saved by name.
    return replace(source.with_spec(spec), is_custom=source.is_custom)


def _check_patterns_match(spec: mujoco.MjSpec, patterns: Sequence[str]) -> None:
    names = [
        element.name for list_name in _DELETABLE_LISTS for element in getattr(spec, list_name) if element.name
    ]
    for pattern in patterns:
        if not any(fnmatch.fnmatchcase(name, pattern) for name in names):
            raise make_unknown_name_error("`without` element", pattern, names)


def _delete_elements(spec: mujoco.MjSpec, patterns: Sequence[str]) -> None:
    """Delete each element whose name matches one of `patterns`, except the world body."""
    for list_name in _DELETABLE_LISTS:
        elements = spec.bodies[1:] if list_name == "bodies" else getattr(spec, list_name)
        for element in reversed(elements):  # children before their parents
            if any(fnmatch.fnmatchcase(element.name, pattern) for pattern in patterns):
                spec.delete(element)
