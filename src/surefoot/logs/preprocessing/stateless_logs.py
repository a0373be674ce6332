"""Logs for adapters that read only observations and actions, and so need no simulator state."""

from collections.abc import Sequence
from dataclasses import replace

from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.logs.log import Log
from surefoot.logs.preprocessing.channel_matching import match_channels, match_state_channels
from surefoot.logs.preprocessing.observation_binding import bind_observation_log
from surefoot.logs.preprocessing.pipeline import bind_logs, merge_notes
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator


def is_observation_only(log: Log, world: World) -> bool:
    """Return whether `world` has a physics state, and `log` has its observations but not that state."""
    if not world.has_physics_state:
        return False
    simulator = require_simulator(world, "a log of states")
    try:
        match_state_channels(log, simulator)
    except SurefootError:
        return len(match_channels(log, "obs", world.observation, world.name)) == len(world.observation)
    return False


def bind_logs_without_states(logs: Sequence[Log], world: World) -> Episodes:
    """Return `logs` as episodes of `world` with no states. Logged states are still validated."""
    batches = []
    for log in logs:
        episodes = (
            bind_observation_log(log, world) if is_observation_only(log, world) else bind_logs(log, world)
        )
        batches.append(replace(episodes, states=episodes.states[:, :0], state_layout={}))
    notes = merge_notes(logs, [episodes.notes for episodes in batches])
    return replace(Episodes.concatenate(batches), notes=notes)
