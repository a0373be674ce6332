"""The signals and control period that a policy requires of a world. A policy binds to them by name."""

import copy
from dataclasses import dataclass

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.worlds.base import World


@dataclass(frozen=True)
class PolicyInterface:
    """What a policy requires of a world. A field that is empty or None is not checked."""

    observation: tuple[str, ...] = ()  # signal names, in the order of the policy's input
    actions: tuple[str, ...] = ()  # signal names, in the order of the policy's output
    period: float | None = None  # seconds
    world_name: str = "another world"  # the world that the policy was trained in, for error messages
    motor_actions: frozenset[str] | None = None  # those of `actions` that are forces or torques

    def check_world(self, world: World) -> None:
        """Raise `SurefootError` unless `world` has these signals, in any order, and this period."""
        if missing := [name for name in self.observation if name not in world.signal_columns]:
            raise SurefootError(
                f"this policy is for {self.world_name}, and reads {format_names(missing)}, "
                f"which {world.name} lacks"
            )
        is_positional = "obs[0]" in self.observation  # these names are only indices, so all must be present
        if is_positional and len(self.observation) != len(world.observation):
            raise SurefootError(
                f"this policy reads {len(self.observation)} unnamed values, and {world.name}'s "
                f"observations are ({len(world.observation)},)"
            )
        if self.actions and sorted(self.actions) != sorted(world.actions):
            raise SurefootError(
                f"this policy commands {format_names(self.actions)}; "
                f"{world.name} has {format_names(world.actions)}"
            )
        if self.motor_actions is not None and self.motor_actions != world.motor_actions:
            raise SurefootError(
                f"{format_names(sorted(self.motor_actions ^ world.motor_actions))} are torques for only one "
                f"of this policy and {world.name}; create the world with make_world(path, like=policy.world)"
            )
        if self.period is not None and not np.isclose(self.period, world.period):
            raise SurefootError(
                f"this policy acts every {self.period:g} s, and {world.name} every {world.period:g} s; "
                "give the world the policy's control period"
            )


def override_observation(world: World, names: tuple[str, ...]) -> World:
    """Return `world` with the signals `names` as its observation, or unchanged if `names` is empty."""
    if not names or names == world.observation:
        return world
    world_copy = copy.copy(world)
    world_copy.observation = names
    world_copy.critic_observation = tuple(dict.fromkeys([*names, *world.critic_observation]))
    return world_copy
