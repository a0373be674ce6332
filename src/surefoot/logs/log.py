"""The `Log` class: named channels as they were recorded, before any resampling."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.common.storage import Record

MAX_GAP_INTERVALS = 1.75  # sample intervals: more than clock jitter, and less than one dropped frame
DEFAULT_MAX_GAP = 0.01  # seconds; a robot moves little enough in this time to interpolate
MAX_ROWS_LISTED = 5

Channels = dict[str, np.ndarray]


@dataclass(frozen=True)
class Log:
    """Recorded channels, with one row for each timestamp at which any channel was sampled.

    A command applies from its row until the next command (zero-order hold). Arrays without column names
    become the channels `obs[i]`, `action[i]`, `qpos[i]`, `qvel[i]`, `act[i]` and `physics[i]`. The channel
    `reward` is the reward of the transition that ends at its row.

    Attributes:
        name: The source's path, for messages.
        format: The detected format, such as "csv" or "rosbag".
        channels: A (rows,) array for each channel name, NaN where the channel was not sampled.
        terminals: (rows,) true on the last row of each episode.
        absorbing: (rows,) true on the last row of an episode that terminated and was not truncated.
        time: (rows,) seconds, increasing within an episode, or None if the file has no timestamps.
        period: Seconds between rows, if `time` is None and the period is known.
        notes: What was dropped or assumed while reading, and why.
    """

    name: str
    format: str
    channels: Mapping[str, np.ndarray]
    terminals: np.ndarray
    absorbing: np.ndarray
    time: np.ndarray | None = None
    period: float | None = None
    notes: tuple[str, ...] = ()
    max_gap: float | None = None  # seconds; the column map's `gap`
    channels_with_units: frozenset[str] = frozenset()  # case-folded names whose unit the user specified
    map_keys: Mapping[str, str] = field(default_factory=dict)  # the column map's key for each of its channels
    # Channels in -1..1 of a range that only the robot's model gives, and the offset to add after scaling.
    range_offsets: Mapping[str, float] = field(default_factory=dict)
    time_origin_ns: int = 0  # the file's timestamp at which `time` is 0
    file_stems: tuple[str, ...] = ()  # for a run in several files, the STEM of each channel `STEM/column`

    def __len__(self) -> int:
        return len(self.terminals)

    @property
    def episode_indices(self) -> np.ndarray:
        """The (rows,) zero-based episode index of each row."""
        return np.cumsum(self.terminals) - self.terminals

    def compute_sample_interval(self, rows: np.ndarray | slice = slice(None)) -> float | None:
        """Return the median seconds between the selected `rows`, or None if that is unknown."""
        if self.time is None:
            return self.period
        intervals = np.diff(self.time[rows])[np.diff(self.episode_indices[rows]) == 0]
        return float(np.median(intervals)) if len(intervals) else None

    def get_max_gap(self, sample_interval: float) -> float:
        """Return the maximum seconds to interpolate across, in a channel with this `sample_interval`."""
        return max(MAX_GAP_INTERVALS * sample_interval, self.max_gap or DEFAULT_MAX_GAP)

    def get_array_dim(self, array_name: str) -> int:
        """Return the number of channels named `array_name[i]`."""
        return sum(name.startswith(f"{array_name}[") for name in self.channels)

    def format_rows(self, rows: np.ndarray) -> str:
        """Return the first few zero-based row indices as text for a message, with their times if known."""
        labels = [
            f"row {row}" + ("" if self.time is None else f" ({self.time[row]:.3f} s)")
            for row in rows[:MAX_ROWS_LISTED]
        ]
        omitted_count = len(rows) - len(labels)
        return ", ".join(labels) + (f" and {omitted_count} more" if omitted_count else "")

    def make_missing_channels_error(self, missing_names: list[str], hint: str) -> SurefootError:
        """Return the error for `missing_names`, with the notes that mention them and then `hint`."""
        causes = [
            note for note in self.notes if any(name.casefold() in note.casefold() for name in missing_names)
        ]
        problem = f"{self.name} lacks {format_names(missing_names)}; it has {format_names(self.channels)}"
        return SurefootError("; ".join([problem, *causes, hint]))

    def summary(self) -> Record:
        """Return a JSON-serializable description of the log.

        Returns:
            A dictionary with `format`, `rows`, `episodes`, `rate`, `channels` and `notes`. `rate` is in Hz,
            for the channel with the most samples, and is None if the log has no timestamps or period.
        """
        blank_counts = {name: int(np.isnan(values).sum()) for name, values in self.channels.items()}
        is_measured = ~np.isnan(self.channels[min(blank_counts, key=blank_counts.__getitem__)])
        interval = self.compute_sample_interval(is_measured)
        notes = list(self.notes)
        if self.time is not None and interval:
            is_gap = np.diff(self.time[is_measured]) > self.get_max_gap(interval)
            is_gap &= np.diff(self.episode_indices[is_measured]) == 0
            if is_gap.any():
                gap_rows = np.flatnonzero(is_measured)[:-1][is_gap]
                notes.append(f"there are gaps after {self.format_rows(gap_rows)}")
        if incomplete_channels := [f"{name} ({count:,})" for name, count in blank_counts.items() if count]:
            notes.append(
                f"blank cells, which are not read as measurements: {format_names(incomplete_channels)}"
            )
        return {
            "format": self.format,
            "rows": len(self),
            "episodes": int(self.terminals.sum()),
            "rate": float(f"{1 / interval:.6g}") if interval else None,
            "channels": list(self.channels),
            "notes": notes,
        }
