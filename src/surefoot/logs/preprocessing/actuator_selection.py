"""Detection of the actuators that produced a log: an MJCF's own, or PD servos with derived gains.

On a motor, `ctrl` is a torque, and under derived gains it is a position target. A log does not say which it
holds, so both are tested by how well they predict its joint motion over one control step.
"""

from collections.abc import Sequence

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.logs.log import Log
from surefoot.logs.preprocessing.resampling import resample_trajectory
from surefoot.logs.preprocessing.state_trajectory import build_trajectory
from surefoot.worlds.mujoco.actuators import find_motors
from surefoot.worlds.mujoco.introspection import find_actuator_joints
from surefoot.worlds.mujoco.simulator import Simulator

MAX_TRANSITIONS = 128
MAX_DELAY_STEPS = 2
MAX_TRACKING_ERROR = 1.0  # rad; commands that are typically farther from their joints are not targets
# Factors on the motors' predicted effect, so that a wrong strength, gain or mass does not decide the test.
EFFECT_SCALES = np.geomspace(0.25, 4, 9)


def check_commands_are_targets(logs: Sequence[Log], world: Simulator) -> None:
    """Raise `SurefootError` if `world` has derived gains on motors, and a log holds those motors' torques."""
    original = world.make_original_world()
    if original is None or not original.motor_actions:
        return
    for log in logs:
        if matches_original_actuators(log, world, original):
            raise SurefootError(
                f"{log.name}: the commands are motor torques, but {world.name} takes joint position targets; "
                "log the targets, or use a robot file with hardware = false to keep the MJCF's motors"
            )


def matches_original_actuators(log: Log, world: Simulator, original: Simulator) -> bool:
    """Return whether `original`, from `world.make_original_world()`, predicts `log` better than `world`."""
    return _measure_error(log, original, original) < _measure_error(log, world, original)


def _measure_error(log: Log, world: Simulator, original: Simulator) -> float:
    """Return the mean error of `world`'s joint positions after a step; infinite if `log` is invalid in it.

    The error is the smallest over the actuators' strength and delay and the joints' damping.
    """
    try:
        episodes = resample_trajectory(build_trajectory(log, world), world, world.period)
    except SurefootError:
        return np.inf
    rows = np.flatnonzero(~episodes.terminals)
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, MAX_TRANSITIONS).astype(int))]
    joint_ids = find_actuator_joints(world.model)
    columns = world.model.jnt_qposadr[joint_ids]
    states = episodes.states[rows]
    is_motor = find_motors(original.model)
    tracking_errors = np.median(np.abs(episodes.actions[rows] - states[:, columns]), axis=0)
    if world is not original and is_motor.any() and tracking_errors[is_motor].mean() > MAX_TRACKING_ERROR:
        return np.inf

    def predict_positions(simulator: Simulator, actions: np.ndarray) -> np.ndarray:
        env = simulator.create_env(len(rows))
        env.reset(states, actions)
        return env.step(actions).states[:, columns].ravel()

    unpowered = predict_positions(original, np.where(is_motor, 0, episodes.actions[rows]))
    measured_effects = episodes.states[rows + 1][:, columns].ravel() - unpowered
    scales = EFFECT_SCALES if is_motor.any() else np.ones(1)
    predicted_effects = [
        scales[:, None] * (predict_positions(world, episodes.actions[np.maximum(rows - lag, 0)]) - unpowered)
        for lag in range(MAX_DELAY_STEPS + 1)
    ]
    residuals = measured_effects - np.vstack(predicted_effects)
    velocities = states[:, world.model.nq + world.model.jnt_dofadr[joint_ids]].reshape(-1, 1)
    residuals -= (velocities @ np.linalg.lstsq(velocities, residuals.T)[0]).T  # an error in the damping
    return float(np.abs(residuals).mean(axis=1).min())
