"""The logs of the target robot, with a record of whether an adapter has read them."""

from collections.abc import Iterable

from surefoot.common.episodes import Episodes
from surefoot.logs import Log
from surefoot.logs.preprocessing import bind_logs
from surefoot.logs.preprocessing.stateless_logs import bind_logs_without_states, is_observation_only
from surefoot.worlds.base import World


class TargetLogs:
    """Logs bound to `world`. The constructor raises `SurefootError` if they do not match it."""

    def __init__(self, raw_logs: Iterable[Log], world: World) -> None:
        self.raw_logs = list(raw_logs)
        self.was_read = False
        self._world = world
        self._episodes_by_rate: dict[bool, Episodes] = {}
        lacks_state = any(is_observation_only(log, world) for log in self.raw_logs)
        self._observations = (
            bind_logs_without_states(self.raw_logs, world) if lacks_state else self._get_bound_episodes(False)
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings about the channels and rows that preprocessing estimated or dropped."""
        return self._observations.notes

    @property
    def num_transitions(self) -> int:
        return len(self._observations.transition_indices)

    def read_episodes(self, native_rate: bool) -> Episodes:
        """Return episodes with states, at the control period or, with `native_rate`, at the logs' period."""
        self.was_read = True
        return self._get_bound_episodes(native_rate)

    def read_observations(self) -> Episodes:
        """Return episodes at the control period. They have no states if any log has only observations."""
        self.was_read = True
        return self._observations

    def _get_bound_episodes(self, native_rate: bool) -> Episodes:
        if native_rate not in self._episodes_by_rate:
            self._episodes_by_rate[native_rate] = bind_logs(self.raw_logs, self._world, native_rate)
        return self._episodes_by_rate[native_rate]
