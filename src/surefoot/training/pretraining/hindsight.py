"""The sampling of hindsight goals: later states of a transition's own episode."""

import numpy as np

from surefoot.training.belief.maze.patchwork_sampler import get_positions
from surefoot.training.off_policy.replay_buffer import ReplayBuffer

MIN_LOOP_STEPS = 5  # a quicker return to a cell is noise at its boundary


def count_loop_free_steps(cells: np.ndarray, remaining_steps: np.ndarray) -> np.ndarray:
    """Return how many steps follow each row before its episode ends, or returns to a cell that it has left.

    `cells` (num_rows, num_axes) are integer coordinates, and `remaining_steps` is (num_rows,).
    """
    rows = np.arange(len(cells))
    order = np.lexsort(cells.T)
    is_loop = (cells[order[1:]] == cells[order[:-1]]).all(axis=1) & (np.diff(order) > MIN_LOOP_STEPS)
    last_rows = rows + remaining_steps
    last_rows[order[:-1][is_loop]] = np.minimum(last_rows[order[:-1]], order[1:] - 1)[is_loop]
    return np.minimum.accumulate(last_rows[::-1])[::-1] - rows


class HindsightSampler:
    """Samples goals at a geometric offset or, in a maze, from the path that follows without a loop.

    Imitating a path with a loop would teach a policy to walk away from its goal. Nothing may be added to
    `replay_buffer` afterwards.
    """

    def __init__(self, replay_buffer: ReplayBuffer, mean_steps: float) -> None:
        self._replay_buffer = replay_buffer
        self._mean_steps = mean_steps
        self._loop_free_steps = None
        if replay_buffer.world.position_signals:
            cells = np.rint(get_positions(replay_buffer)).astype(int)
            self._loop_free_steps = count_loop_free_steps(cells, replay_buffer.remaining_steps[: len(cells)])

    def sample_goal_indices(self, rng: np.random.Generator, indices: np.ndarray) -> np.ndarray:
        """Return a later row of the episode for each of `indices`."""
        if self._loop_free_steps is None:
            return self._replay_buffer.sample_future_indices(rng, indices, self._mean_steps)
        fractions = np.sqrt(rng.random(len(indices)))  # distant goals are likelier, since they are harder
        return indices + np.ceil(fractions * self._loop_free_steps[indices]).astype(int)
