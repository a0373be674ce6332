"""The task prior of a Gymnasium world: which entries of its unnamed observation to use, over what ranges."""

import gymnasium
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.worlds.base import World
from surefoot.worlds.signal_selection import MAX_SIGNAL_CORRELATION, select_uncorrelated_signals

MAX_TASK_SIGNALS = 8
MIN_TRANSITIONS = 600  # of the random rollouts from which the ranges are estimated
RANDOM_EPISODE_STEPS = 100
MAX_CANDIDATES = 1024  # observation entries; the correlation test is quadratic in their number
MAX_FINITE_BOUND = 1e6  # a larger bound of a space means unbounded
MIN_DERIVATIVE_CORRELATION = 0.7  # above it, one entry counts as the time derivative of another


def estimate_task_ranges(world: World, space: gymnasium.Space) -> dict[str, tuple[float, float]]:
    """Return (low, high) for up to MAX_TASK_SIGNALS entries of the flattened observation `space`.

    A bound is the space's own if it is finite. Otherwise it comes from the range under random actions,
    doubled because a trained policy reaches further.
    """
    assert isinstance(space, gymnasium.spaces.Box)
    signals, next_signals = _collect_random_transitions(world)
    candidates = select_uncorrelated_signals(
        world.observation[:MAX_CANDIDATES], next_signals, MAX_SIGNAL_CORRELATION
    )
    if not candidates:
        raise SurefootError(
            f"the observation of {world.name} never changes under random actions; check its step method"
        )
    selected_indices = _select_task_signals(signals.stack(candidates), next_signals.stack(candidates))
    ranges = {}
    for column in sorted(world.signal_columns[candidates[index]] for index in selected_indices):
        values = next_signals.values[:, column]
        space_bounds = np.array([space.low[column], space.high[column]], dtype=float)
        sample_bounds = [values.min(), values.max()] + np.ptp(values) * np.array([-0.5, 0.5])
        low, high = np.where(np.abs(space_bounds) < MAX_FINITE_BOUND, space_bounds, sample_bounds).tolist()
        ranges[world.observation[column]] = (low, high) if low < high else tuple(sample_bounds.tolist())
    return ranges


def _select_task_signals(values: np.ndarray, next_values: np.ndarray) -> list[int]:
    """Return the indices of the slowest-changing columns of `values`, which a policy can hold constant.

    Joint positions and velocities would fill the selection, so priority goes to entries that are in no
    (value, derivative) pair, such as the forward speed.
    """
    differences = next_values - values
    num_signals = values.shape[1]
    slowest_first = np.argsort(differences.std(axis=0) / next_values.std(axis=0))
    with np.errstate(all="ignore"):  # the differences of a clock have zero variance
        correlations = np.corrcoef(differences.T, (next_values + values).T)[:num_signals, num_signals:]
        is_derivative = np.abs(correlations) > MIN_DERIVATIVE_CORRELATION
    is_paired = is_derivative.any(axis=0) | is_derivative.any(axis=1)
    unpaired_indices = slowest_first[~is_paired[slowest_first]]
    return [*dict.fromkeys([*unpaired_indices[: MAX_TASK_SIGNALS - 2], *slowest_first])][:MAX_TASK_SIGNALS]


def _collect_random_transitions(world: World) -> tuple[Signals, Signals]:
    """Return the signals before and after each step of seeded episodes with uniform random actions."""
    rng = np.random.default_rng(0)
    env = world.create_env(1)
    transitions: list[list[np.ndarray]] = []
    while len(transitions) < MIN_TRANSITIONS:
        result = env.reset(world.sample_initial_states(rng, 1))
        for actions in rng.uniform(-1, 1, (RANDOM_EPISODE_STEPS, 1, len(world.actions))):
            previous_signals = result.signals[0]
            result = env.step(world.denormalize_actions(actions))
            transitions.append([previous_signals, result.signals[0]])
            if (result.terminated | result.truncated | result.diverged)[0]:
                break
    values, next_values = np.swapaxes(transitions, 0, 1)
    return Signals(world.signal_columns, values), Signals(world.signal_columns, next_values)
