"""The observation and action specs of a new policy for hardware."""

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.policies.specs import ActionSpec, ObservationSpec
from surefoot.training.control.recipes import get_recipe
from surefoot.worlds.mujoco.actuators import find_position_inputs
from surefoot.worlds.mujoco.hardware.legs import find_leg_actuators
from surefoot.worlds.mujoco.introspection import find_actuator_joints, list_names
from surefoot.worlds.mujoco.sensors import BASE_UNITS, get_sensor_value
from surefoot.worlds.mujoco.simulator import Simulator

# By the end or the start of a signal's name: the scale of its readings, and its noise in its own unit.
SENSOR_SCALES = {".pos": 2.0, ".vel": 0.15, "imu.gyro": 0.5, "imu.gravity": 4.0}
LEGGED_SENSOR_NOISE = {".pos": 0.01, ".vel": 0.5, "imu.gyro": 0.1, "imu.gravity": 0.02}
ARM_SENSOR_NOISE = {".pos": 0.001, ".vel": 0.05}
LEGGED_HISTORY = 3
MAX_LEGGED_TARGET_SPEED = 20.0  # rad/s
MAX_ARM_TARGET_SPEED = 2.9  # rad/s


def create_observation_spec(world: Simulator) -> ObservationSpec:
    """Return the spec of `world.observation`, centered on the home pose."""
    terms = world.observation
    noise = LEGGED_SENSOR_NOISE if world.stance else ARM_SENSOR_NOISE
    gait_seconds = get_recipe(world).gait_period * world.stance.standing_height**0.5 if world.stance else 0
    return ObservationSpec(
        terms=terms,
        offset=world.home_signals.stack(terms)[0],
        scale=np.array([get_sensor_value(SENSOR_SCALES, name, 1.0) for name in terms], dtype=np.float32),
        noise=np.array([get_sensor_value(noise, name, 0.0) for name in terms], dtype=np.float32),
        history=LEGGED_HISTORY if world.stance else 1,
        clock_period=2 * round(gait_seconds / world.period / 2),
    )


def create_action_spec(world: Simulator) -> ActionSpec:
    """Return absolute targets for a legged robot, and slow target increments for an arm."""
    model = world.model
    joint_ids = find_actuator_joints(model)
    if (is_unsupported := ~find_position_inputs(model) | (joint_ids < 0)).any():
        raise SurefootError(
            "the method ppo needs a position servo on a joint for every actuator, and "
            f"{format_names(np.array(world.actions)[is_unsupported])} are not; add [pd] to the robot file"
        )
    joint_names = list_names(model, "joint")
    position_terms = tuple(f"{joint_names[joint_id]}.pos" for joint_id in joint_ids)
    if missing_terms := [term for term in position_terms if term not in world.observation]:
        raise SurefootError(
            f"the method ppo starts from the measured pose, so observation must include {missing_terms[0]}"
        )
    max_speed = MAX_LEGGED_TARGET_SPEED if world.stance else MAX_ARM_TARGET_SPEED
    parameters = world.dynamics_parameters
    kp, kd = (world.dynamics[parameters.slices[name]].astype(np.float32) for name in ("kp", "kd"))
    low, high = _compute_target_bounds(world, position_terms)
    return ActionSpec(
        names=world.actions,
        position_terms=position_terms,
        offset=(high + low) / 2,
        scale=(high - low) / 2,
        rate_limit=np.full(model.nu, max_speed * world.period, dtype=np.float32),
        is_incremental=world.stance is None,
        kp=kp,
        kd=kd,
    )


def _compute_target_bounds(
    world: Simulator, position_terms: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the world's action range. If the tasks read only the base, the recipe bounds the upper body."""
    low, high = world.action_low, world.action_high
    if not (world.stance and world.ranges.keys() <= BASE_UNITS.keys()):
        return low, high
    home_targets = world.home_signals.stack(position_terms)[0]
    is_leg = find_leg_actuators(world.model, world.feet).any(axis=0)
    max_offsets = np.where(is_leg, np.inf, get_recipe(world).max_upper_body_offset).astype(low.dtype)
    return np.maximum(low, home_targets - max_offsets), np.minimum(high, home_targets + max_offsets)
