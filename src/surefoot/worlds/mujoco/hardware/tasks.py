"""The task ranges of a hardware world, and its built-in task: `joystick` or `reach`."""

from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.worlds.mujoco import ground
from surefoot.worlds.mujoco.feet import Feet
from surefoot.worlds.mujoco.hardware import legs
from surefoot.worlds.mujoco.hardware.gains import round_significant
from surefoot.worlds.mujoco.introspection import MobileBase
from surefoot.worlds.mujoco.robot_defaults import Ranges

JOYSTICK_SIGNALS = {"vx": "speed_x", "vy": "speed_y", "yaw_rate": "spin_z"}
JOYSTICK_VARIANCE = 0.25  # (m/s)^2 and (rad/s)^2
REACH_TOLERANCE = 0.05  # of the workspace's diagonal: the distance at which the reward is 0.71
MIN_HEIGHT_CHANGE = 0.01  # of the standing height


class LocomotionLimits(NamedTuple):
    """The ranges of a robot whose standing height is `height`."""

    height: float  # m
    height_changes: tuple[float, float]  # as fractions of the standing height
    max_tilt: float
    speed_x: tuple[float, float]  # m/s
    max_speed_y: float  # m/s
    max_yaw_rate: float  # rad/s
    max_speed_scale: float  # the largest factor by which a taller robot's speeds exceed these


BIPED_LIMITS = LocomotionLimits(0.75, (-0.12, 0.02), 0.15, (-1.0, 1.0), 0.5, 1.0, 1.0)
MULTIPED_LIMITS = LocomotionLimits(0.29, (-0.3, 0.24), 0.3, (-1.0, 1.5), 0.5, 1.2, 1.4)


class TaskDefaults(NamedTuple):
    """Values for a robot file's `[ranges]`, `[posture]` and `[commands]`, and one entry of `[tasks]`."""

    ranges: Ranges
    posture: dict[str, float]
    commands: Ranges
    task_name: str
    reward: str


def compute_joystick_defaults(
    model: mujoco.MjModel, base: MobileBase, feet: Feet, home_qpos: np.ndarray, ranges: Ranges | None
) -> TaskDefaults:
    """Return a legged robot's defaults, with speeds scaled by Froude number. `ranges` takes precedence."""
    limits = BIPED_LIMITS if legs.is_biped(feet) else MULTIPED_LIMITS
    qpos = legs.place_on_ground(model, base, home_qpos)
    home_height = float(qpos[base.vertical_qpos_index])
    standing_height = home_height - ground.compute_ground_height(model, base)
    scale = float(
        np.clip(round(np.sqrt(max(standing_height, 0) / limits.height), 1), 0.1, limits.max_speed_scale)
    )

    def compute_height_bound(height_change: float) -> float:
        """Return the height after `height_change`, halved until the legs can do it."""
        while abs(height_change) >= 2 * MIN_HEIGHT_CHANGE:
            if legs.solve_base_height(model, base, feet, qpos, height_change) is not None:
                break
            height_change /= 2
        return round(home_height + height_change * max(standing_height, 0.1), 3)

    def make_symmetric_range(bound: float) -> tuple[float, float]:
        return -round_significant(bound), round_significant(bound)

    speed_ranges = {
        "speed_x": (
            round_significant(scale * limits.speed_x[0]),
            round_significant(scale * limits.speed_x[1]),
        ),
        "speed_y": make_symmetric_range(scale * limits.max_speed_y),
        "spin_z": make_symmetric_range(limits.max_yaw_rate / max(scale, 1)),
    }
    ranges = ranges or {
        "height": (
            compute_height_bound(limits.height_changes[0]),
            compute_height_bound(limits.height_changes[1]),
        ),
        **dict.fromkeys(["tilt_x", "tilt_y"], make_symmetric_range(limits.max_tilt)),
        **speed_ranges,
    }
    posture = {"height": round(home_height, 3), "tilt_x": 0.0, "tilt_y": 0.0, "upright": 1.0}
    speed_variance = round_significant(JOYSTICK_VARIANCE * min(scale, 1) ** 2)
    return TaskDefaults(
        ranges=ranges,
        posture={
            name: float(np.clip(value, *ranges[name])) for name, value in posture.items() if name in ranges
        },
        commands={command: (speed_ranges | ranges)[signal] for command, signal in JOYSTICK_SIGNALS.items()},
        task_name="joystick",
        reward=f"(2 * exp(-((speed_x - vx)**2 + (speed_y - vy)**2) / {speed_variance}) "
        f"+ exp(-(spin_z - yaw_rate)**2 / {JOYSTICK_VARIANCE})) / 3",
    )


def compute_reach_defaults(workspace: Ranges, ranges: Ranges | None) -> TaskDefaults:
    """Return an arm's defaults, for a `workspace` of `SITE.x`, `.y` and `.z`, and the file's `ranges`."""
    diagonal = float(np.linalg.norm([high - low for low, high in workspace.values()]))
    tolerance = round_significant(REACH_TOLERANCE * diagonal)
    is_identifier = all(part.isidentifier() for name in workspace for part in name.split("."))
    errors = ", ".join(f"{name if is_identifier else repr(name)} - {name[-1]}" for name in workspace)
    return TaskDefaults(
        ranges=ranges or workspace,
        posture={},
        commands={name[-1]: bounds for name, bounds in workspace.items()},
        task_name="reach",
        reward=f"{tolerance} / hypot({errors}, {tolerance})",
    )
