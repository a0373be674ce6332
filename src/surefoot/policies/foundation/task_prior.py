"""The prior over training tasks: random rewards for holding a posture while moving at some velocity.

Uniformly sampled latents mostly encode poses that no user prompts, and waste a small network's capacity.
A task's reward here is a product, over the signals in `world.ranges`, of

    floor + (1 - floor) * exp(-d^2 / (1 + tail * d)),   d = distance from an interval / width

where the interval is a point, a lower bound or an upper bound. The prior is symmetric in the sign of each
velocity, and reads no named task.
"""

from typing import NamedTuple

import numpy as np

from surefoot.worlds.base import World

TASK_CHUNK_SIZE = 64  # tasks evaluated together; more would not fit in the CPU cache
POINT_GOAL_FRACTION = 0.6  # of the tasks of a robot with no posture signals


class _RewardTerms(NamedTuple):
    """Arrays (num_tasks, num_signals), over signals normalized to [-1, 1]."""

    is_active: np.ndarray
    target: np.ndarray
    bound_sign: np.ndarray  # 0: the target is a point; +1: it is a lower bound; -1: it is an upper bound
    width: np.ndarray
    floor: np.ndarray


class PriorTasks(NamedTuple):
    """The reward parameters of a batch of tasks, each (num_tasks, num_signals)."""

    low: np.ndarray
    high: np.ndarray
    width: np.ndarray
    tail: np.ndarray
    floor: np.ndarray  # 1 where a task ignores a signal

    def compute_rewards(self, normalized_signals: np.ndarray) -> np.ndarray:
        """Return the rewards (num_tasks, num_states) for `normalized_signals` (num_states, num_signals)."""
        rewards = np.ones((len(self.low), len(normalized_signals)), dtype=np.float32)
        for signal_index, values in enumerate(np.ascontiguousarray(normalized_signals.T, dtype=np.float32)):
            active_tasks = np.flatnonzero(self.floor[:, signal_index] < 1)
            for start in range(0, len(active_tasks), TASK_CHUNK_SIZE):
                chunk = active_tasks[start : start + TASK_CHUNK_SIZE]
                low, high, width, tail, floor = (array[chunk, signal_index, None] for array in self)
                distance = np.abs(values - np.clip(values, low, high)) / width
                exponent = np.minimum(distance * distance / (1 + tail * distance), 20)
                rewards[chunk] *= floor + (1 - floor) * np.exp(-exponent)
        return rewards


def normalize_signals(world: World, values: np.ndarray) -> np.ndarray:
    """Map `values` (..., num_signals) of the signals in `world.ranges` from those ranges to [-1, 1]."""
    low, high = np.array([*world.ranges.values()], dtype=np.float32).T
    return (2 * values - high - low) / (high - low)


def sample_tasks(world: World, rng: np.random.Generator, count: int) -> PriorTasks:
    """Sample `count` tasks: locomotion if `world` has posture signals, and reaching otherwise."""
    shape = (count, len(world.ranges))
    is_posture = np.array([name in world.posture for name in world.ranges])
    home_values = np.array([world.posture.get(name, bounds[0]) for name, bounds in world.ranges.items()])
    if is_posture.any():
        motion_terms = _sample_locomotion_terms(rng, shape, is_posture)
    else:
        motion_terms = _sample_reaching_terms(rng, shape)
    posture_terms = _sample_posture_terms(rng, shape, is_posture, normalize_signals(world, home_values))
    is_active, target, bound_sign, width, floor = (
        np.where(is_posture, posture, motion)
        for posture, motion in zip(posture_terms, motion_terms, strict=True)
    )
    is_active[~is_active.any(axis=1), (~is_posture).argmax()] = True  # no reward may be constant
    tasks = PriorTasks(
        low=np.where(bound_sign < 0, -np.inf, target),
        high=np.where(bound_sign > 0, np.inf, target),
        width=width * np.where(rng.random(shape) < 0.4, np.exp(rng.uniform(-0.8, 0.7, shape)), 1),
        tail=rng.choice([0, 0, 2], shape),
        floor=np.where(is_active, floor, 1),
    )
    return PriorTasks(*(array.astype(np.float32) for array in tasks))


def _sample_locomotion_terms(
    rng: np.random.Generator, shape: tuple[int, int], is_posture: np.ndarray
) -> _RewardTerms:
    """Sample velocity targets: usually for one signal, most often the first.

    The width grows with the target, so that the reward has a gradient at zero velocity.
    """
    rank_bias = np.where(np.arange(shape[1]) == is_posture.argmin(), 0.65, 1.0)
    rank = np.where(is_posture, np.inf, rank_bias * rng.random(shape)).argsort(axis=1).argsort(axis=1)
    is_active = rank < rng.choice(4, (shape[0], 1), p=[0.08, 0.74, 0.14, 0.04])
    # Targets are concentrated near zero, where precision matters.
    target = rng.uniform(-1, 1, shape) * np.where(rank > 0, 0.5, 1.0) * rng.choice([1.0, 0.5, 0.35], shape)
    width = np.abs(target) * rng.uniform(0.4, 0.9, shape) + rng.uniform(0.03, 0.1, shape)
    bound_sign = np.sign(target) * (rng.random(shape) < 0.4)
    return _RewardTerms(is_active, target, bound_sign, width, _sample_reward_floors(rng, shape))


def _sample_reaching_terms(rng: np.random.Generator, shape: tuple[int, int]) -> _RewardTerms:
    """Sample targets for one to three signals, anywhere in their ranges.

    Most tasks are point goals: three signals with one narrow width. Without them, an end effector
    approaches a small target but does not stay on it.
    """
    task_shape = (shape[0], 1)
    rank = rng.random(shape).argsort(axis=1)
    num_active = rng.choice([1, 2, 3], task_shape, p=[0.45, 0.35, 0.2])
    target = rng.uniform(-1, 1, shape)
    broad_width = np.abs(target) * rng.uniform(0.2, 0.9, shape) + rng.uniform(0.15, 0.6, shape)
    is_point_goal = rng.random(task_shape) < POINT_GOAL_FRACTION
    narrow_width = np.exp(rng.uniform(np.log(0.25), np.log(0.8), task_shape))
    return _RewardTerms(
        is_active=rank < np.where(is_point_goal, 3, num_active),
        target=target,
        bound_sign=np.sign(target) * (rng.random(shape) < 0.4) * ~is_point_goal,
        width=np.where(is_point_goal, narrow_width, broad_width),
        floor=_sample_reward_floors(rng, shape) * ~is_point_goal,
    )


def _sample_posture_terms(
    rng: np.random.Generator, shape: tuple[int, int], is_posture: np.ndarray, home: np.ndarray
) -> _RewardTerms:
    """Sample the `home` posture for 60% of the tasks, another posture for 28%, and none for the rest.

    The first posture signal, the height, is constrained most often and most tightly.
    """
    is_height = np.arange(shape[1]) == is_posture.argmax()
    quantile = rng.random((shape[0], 1))
    is_off_home = (quantile > 0.6) & (rng.random(shape) < np.where(is_height, 0.9, 0.2))
    return _RewardTerms(
        is_active=(quantile < 0.88) & (is_off_home | (rng.random(shape) < np.where(is_height, 0.85, 0.8))),
        target=np.where(
            is_off_home, rng.uniform(-0.6, 0.9, shape), home - rng.uniform(0, 0.2, shape) * is_height
        ),
        bound_sign=np.where(is_off_home, rng.choice([0, 0, 0, -1], shape), rng.choice([0, 1, 1], shape)),
        width=rng.uniform(0.2, 0.7, shape) * np.where(is_height, 1, 2.5),
        floor=np.where(
            is_height | is_off_home, _sample_reward_floors(rng, shape) / 2, rng.uniform(-0.4, 0.8, shape)
        ),
    )


def _sample_reward_floors(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Sample each term's minimum reward: 0 for half of the terms, and otherwise up to 0.3."""
    return rng.uniform(0, 0.3, shape) * rng.choice([0, 1], shape)
