"""Selection of the world that reports every signal that a reward reads."""

from typing import TypeVar, cast

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasPhysicalSignals
from surefoot.worlds.tasks import Reward

WorldT = TypeVar("WorldT", bound=World)


def enable_reward_signals(world: WorldT, reward: Reward) -> WorldT:
    """Return `world` with its contact, torque and power signals if `reward` reads any, or else `world`."""
    if not isinstance(world, HasPhysicalSignals):
        return world
    try:
        with np.errstate(all="ignore"):
            reward(world.home_signals.with_commands(reward.commands.center))
    except SurefootError:  # for any cause but a missing signal, the next evaluation raises again
        return cast(WorldT, world.with_physical_signals())
    return world
