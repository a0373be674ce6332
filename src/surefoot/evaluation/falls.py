"""Detection of falls, for a robot with a floating base and feet."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import Rollout
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasPhysicalSignals
from surefoot.worlds.tasks import Reward

# Heights are fractions of the standing height, and `upright` is the cosine of the base's tilt.
MAX_FALLEN_HEIGHT = 0.4
MAX_FALLEN_UPRIGHT = 0.5  # 60 degrees. It needs a non-foot contact too, so that a flip is not a fall.
MIN_STANDING_HEIGHT = 0.6
MIN_STANDING_UPRIGHT = 0.7
MIN_STANDING_SECONDS = 0.5  # so that the drop from a random initial pose is not a fall


class FallMasks(NamedTuple):
    """Masks (num_envs,) of a rollout's episodes."""

    fell: np.ndarray  # the robot was standing, and was later fallen
    never_stood: np.ndarray


def detect_falls(rollout: Rollout) -> FallMasks | None:
    """Return the falls of a rollout that has physical signals, or None if its robot cannot fall."""
    world = rollout.world
    if not isinstance(world, HasPhysicalSignals) or (stance := world.stance) is None:
        return None
    signals = Signals(rollout.world.signal_columns, rollout.signals)
    heights = (signals["height"] - stance.ground_height) / stance.standing_height
    is_toppled = signals["upright"] < MAX_FALLEN_UPRIGHT
    if (contact_signal := world.physical_signal_names.non_foot_contacts) is not None:
        is_toppled &= signals[contact_signal] > 0
    is_fallen = (is_toppled | (heights < MAX_FALLEN_HEIGHT)) & rollout.valid_mask

    is_standing = (heights > MIN_STANDING_HEIGHT) & (signals["upright"] > MIN_STANDING_UPRIGHT)
    frame_indices = np.arange(len(heights))[:, None]
    last_not_standing = np.maximum.accumulate(np.where(is_standing & rollout.valid_mask, -1, frame_indices))
    standing_seconds = (frame_indices - last_not_standing) * rollout.world.period
    has_stood = np.logical_or.accumulate(standing_seconds >= MIN_STANDING_SECONDS) | stance.starts_standing
    return FallMasks(fell=(is_fallen & has_stood).any(axis=0), never_stood=~has_stood[-1])


def make_fall_detector(world: World) -> Callable[[Signals], np.ndarray] | None:
    """Return the function from signals to the mask of fallen frames, or None unless episodes start standing.

    It is for a policy that never gets up: any large tilt is a fall, so it needs no contact signals.
    """
    stance = world.stance if isinstance(world, HasPhysicalSignals) else None
    if stance is None or not stance.starts_standing:
        return None
    min_height = stance.ground_height + MAX_FALLEN_HEIGHT * stance.standing_height
    return lambda signals: (signals["height"] < min_height) | (signals["upright"] < MAX_FALLEN_UPRIGHT)


def compute_rewards_until_failure(rollout: Rollout, reward: Reward, failure_reward: float) -> np.ndarray:
    """Return the rewards (num_steps, num_envs), with `failure_reward` from a fall or a divergence onwards."""
    has_failed = find_frames_after_fall(rollout) | ~rollout.valid_mask
    return np.where(has_failed[1:], failure_reward, rollout.compute_rewards(reward))


def find_frames_after_fall(rollout: Rollout) -> np.ndarray:
    """Return the mask (num_steps + 1, num_envs) of the frames from `make_fall_detector`'s first onwards."""
    detect_fallen = make_fall_detector(rollout.world)
    if detect_fallen is None:
        return np.zeros(rollout.valid_mask.shape, dtype=bool)
    return np.logical_or.accumulate(detect_fallen(Signals(rollout.world.signal_columns, rollout.signals)))
