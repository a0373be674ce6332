"""Conversion of arrays with the standard keys of offline RL datasets, such as `observations`, to a log."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from surefoot.common import limits
from surefoot.common.episodes import COMMAND_PREFIX, Episodes
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.storage import Arrays
from surefoot.logs.log import Channels, Log

STATE_KEYS = ("qpos", "qvel", "act", "physics")
_CHANNEL_PREFIXES = {"observations": "obs", "actions": "action", **{key: key for key in STATE_KEYS}}
_FLAG_KEYS = ("terminals", "absorbing")
STANDARD_KEYS = (
    *_CHANNEL_PREFIXES,
    *_FLAG_KEYS,
    "reward",
    "rewards",
    "period",
    "timeouts",
    "next_observations",
)


def split_into_channels(name: str, values: np.ndarray) -> Channels:
    """Return a (rows, ...) array as the float channels `name[0]`, `name[1]`, ..."""
    values = values.reshape(len(values), -1)
    limits.check_table_size(name, *values.shape)
    values = values if values.dtype.kind == "f" else values.astype(float)
    return {f"{name}[{index}]": column for index, column in enumerate(values.T)}


def has_required_keys(keys: Collection[str]) -> bool:
    """Return whether `keys` include actions, and observations or a state array."""
    return "actions" in keys and not {"observations", *STATE_KEYS}.isdisjoint(keys)


def check_required_keys(name: str, keys: Collection[str]) -> None:
    """Raise `SurefootError` unless `has_required_keys(keys)`."""
    if not has_required_keys(keys):
        raise SurefootError(
            f"{name} needs actions, and observations or qpos and qvel; it has {format_names(keys)}"
        )


def convert_arrays(
    name: str, format: str, arrays: Mapping[str, np.ndarray], notes: Sequence[str] = ()
) -> Log:
    """Return the log for `arrays` in the layout of `Episodes.save`.

    `rewards[t]` is for the transition from row t, and `reward[t]` for the transition to row t.
    """
    if "observation" in arrays:  # a Gymnasium world's state: the observations at full precision
        arrays = {**arrays, "observations": arrays["observation"]}
    check_required_keys(name, arrays)
    row_count = _count_rows(
        name, {key: arrays[key] for key in STANDARD_KEYS if key in arrays and key != "period"}
    )
    terminals, absorbing = (
        np.array(arrays.get(key, np.zeros(row_count)), bool).reshape(row_count) for key in _FLAG_KEYS
    )
    terminals[-1] = True
    if "terminals" not in arrays:
        notes = [*notes, "there are no terminals, so the rows were read as one episode"]
    channels: Channels = {}
    for key, prefix in _CHANNEL_PREFIXES.items():
        if key not in arrays:
            continue
        is_invalid = ~np.isfinite(arrays[key].reshape(row_count, -1)).all(axis=1)
        if key == "actions":  # an episode's last action is unused
            is_invalid &= ~terminals
        if is_invalid.any():
            raise SurefootError(
                f"{name}: {key} has NaN or infinite values, first in row {is_invalid.argmax()}; "
                "remove those episodes"
            )
        channels |= split_into_channels(prefix, arrays[key])
    if not channels:
        raise SurefootError(f"{name} has only arrays with zero columns")
    for key, values in arrays.items():
        if key.startswith(COMMAND_PREFIX) and values.shape == (row_count,) and values.dtype.kind in "biuf":
            channels[key] = values.astype(float)
    if "reward" in arrays:
        channels["reward"] = arrays["reward"].reshape(row_count).astype(float)
    elif "rewards" in arrays:
        rewards = arrays["rewards"].reshape(row_count).astype(float)
        channels["reward"] = np.roll(np.where(terminals, 0.0, rewards), 1)
    period = float(np.asarray(arrays["period"]).item()) if "period" in arrays else None
    if period is not None and not 0 < period < np.inf:
        raise SurefootError(f"{name}: period must be a positive number of seconds, not {period:g}")
    return Log(name, format, channels, terminals, absorbing & terminals, period=period, notes=tuple(notes))


def convert_episodes(episodes: Episodes) -> Log:
    """Return in-memory `episodes` as a log, so that they pass the same validation as a file."""
    if episodes.states.shape[1:] != (sum(episodes.state_layout.values()),):
        raise SurefootError(
            f"states of shape {episodes.states.shape} do not fit the layout {dict(episodes.state_layout)}"
        )
    arrays = {
        "observations": np.asarray(episodes.observations),
        "actions": np.asarray(episodes.actions),
        "period": np.asarray(episodes.period),
        "terminals": np.asarray(episodes.terminals),
        "absorbing": np.asarray(episodes.absorbing),
        **episodes.command_channels,
    }
    return convert_arrays("the recording", "episodes", arrays | episodes.state_components, episodes.notes)


def concatenate_episodes(name: str, episodes: Sequence[Arrays]) -> Arrays:
    """Return the arrays that all `episodes` have, concatenated, with (rows,) `terminals` and `absorbing`.

    Each episode has a row for each state, and a scalar `absorbing`.
    """
    if not episodes:
        raise SurefootError(f"{name} has no episodes")
    keys = [key for key in episodes[0] if key != "absorbing" and all(key in episode for episode in episodes)]
    row_counts = [_count_rows(name, {key: episode[key] for key in keys}) for episode in episodes]
    last_rows = np.cumsum(row_counts) - 1
    arrays = {key: np.concatenate([episode[key] for episode in episodes]) for key in keys}
    terminals, absorbing = np.zeros((2, sum(row_counts)), dtype=bool)
    terminals[last_rows] = True
    absorbing[last_rows] = [bool(episode["absorbing"]) for episode in episodes]
    return arrays | {"terminals": terminals, "absorbing": absorbing}


def _count_rows(name: str, arrays: Arrays) -> int:
    """Return the common length of `arrays`, which must be numeric and nonempty."""
    for key, array in arrays.items():
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise SurefootError(
                f"{name}: {key} must be rows of numbers, not {array.dtype} of shape {array.shape}"
            )
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1 or 0 in lengths:
        details = format_names(f"{key} {len(array):,}" for key, array in arrays.items())
        raise SurefootError(
            f"{name}: every array needs one row for each state, but the lengths are {details}"
        )
    return lengths.pop()
