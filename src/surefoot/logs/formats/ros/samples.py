"""Conversion of the numeric fields of ROS messages to a log, on the union of the topics' timestamps."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats.ros import publishers
from surefoot.logs.formats.table import convert_table
from surefoot.logs.log import Log

MAX_CLOCK_OFFSET_NS = 1_000_000_000  # stamps further than this from the receive times use another clock


class TopicSamples:
    """Accumulates the messages of each topic. A channel is named by its topic followed by its field."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._stamps: dict[str, array] = defaultdict(lambda: array("q"))  # header stamp, receive time
        self._samples: dict[tuple[str, str], array] = defaultdict(lambda: array("d"))  # message index, value

    def add_message(
        self, topic: str, stamp_ns: int, received_ns: int, fields: Iterable[tuple[str, float]]
    ) -> None:
        """Add one message. `stamp_ns` is 0 if it has no stamp."""
        message_index = len(self._stamps[topic]) // 2
        for field, value in fields:
            self._samples[topic, field].extend((message_index, value))
        self._stamps[topic].extend((stamp_ns, received_ns))
        limits.check_table_size(self.name, message_index + 1, len(self._samples))

    def get_topics(self) -> list[str]:
        """Return the sorted topics that have numbers."""
        return sorted({topic for topic, _ in self._samples})

    def to_log(self, format: str, position_suffix: str, notes: Iterable[str]) -> Log:
        """Return the log, with `notes` first. Fields that end in `position_suffix` are joint positions."""
        import polars as pl

        notes = list(notes)
        stamps = {}
        values = {}
        for topic in self.get_topics():
            stamps[topic], values[topic] = self._drop_second_publisher(topic, position_suffix, notes)
        times, clock_notes = _align_topic_times(stamps)
        merged_times = np.unique(np.concatenate([*times.values()]))
        limits.check_table_size(self.name, len(merged_times), len(self._samples))
        table = {"time_s": (merged_times - merged_times[0]) / 1e9}
        for topic, field in self._samples:
            is_measured = ~np.isnan(values[topic][field])
            rows = np.searchsorted(merged_times, times[topic][is_measured])
            table[topic + field] = np.full(len(merged_times), np.nan)
            table[topic + field][rows] = values[topic][field][is_measured]
        log = convert_table(self.name, format, pl.DataFrame(table), ColumnMap())
        return replace(log, notes=(*notes, *clock_notes, *log.notes), time_origin_ns=int(merged_times[0]))

    def _drop_second_publisher(
        self, topic: str, position_suffix: str, notes: list[str]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the (messages, 2) stamps and (messages,) values by field, of the first publisher only."""
        stamps = np.reshape(self._stamps[topic], (-1, 2))
        values = {}
        for (field_topic, field), pairs in self._samples.items():
            if field_topic == topic:
                message_indices, field_values = np.reshape(pairs, (-1, 2)).T
                values[field] = np.full(len(stamps), np.nan)
                values[field][message_indices.astype(int)] = field_values
        position_fields = [field for field in values if field.endswith(position_suffix)]
        if not position_fields:
            return stamps, values
        positions = np.stack([values[field] for field in position_fields], axis=1)
        is_constant = publishers.find_constant_publisher(positions, stamps[:, 1] / 1e9)
        is_conflict = publishers.find_stamp_conflicts(positions, np.where(is_constant, 0, stamps[:, 0]))
        label = f" on {topic}" if topic else ""
        if is_conflict.mean() > publishers.MAX_CONFLICT_FRACTION:
            raise SurefootError(
                f"{self.name}: {is_conflict.mean():.0%} of the messages{label} share their stamp with one "
                "that has other joint positions, as from a second publisher; give each its own topic"
            )
        if is_constant.any():
            notes.append(
                f"dropped {is_constant.sum():,} messages{label} from a second publisher of constant positions"
            )
        if is_conflict.any():
            notes.append(
                f"dropped {is_conflict.sum():,} messages{label} with equal stamps and different positions"
            )
        is_selected = ~(is_constant | is_conflict)
        return stamps[is_selected], {field: column[is_selected] for field, column in values.items()}


def _align_topic_times(stamps: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return each topic's (messages,) times in ns on the recorder's clock, and notes.

    `stamps` has (messages, 2) header stamps and receive times. Valid header stamps are preferred, since they
    give the time of measurement.
    """
    times = {}
    notes = []
    offsets = [0]
    for topic, pairs in stamps.items():
        header_ns, received_ns = pairs.T
        has_clock_reset = (np.diff(header_ns) < -MAX_CLOCK_OFFSET_NS).any()
        if not header_ns[1:].all() or header_ns[0] == header_ns[-1] or has_clock_reset:
            times[topic] = received_ns
            continue
        lag = int(np.quantile(received_ns - header_ns, 0.5, method="lower"))
        offset = next(
            (candidate for candidate in offsets if abs(lag - candidate) <= MAX_CLOCK_OFFSET_NS), lag
        )
        offsets.append(offset)  # topics that share a clock get the same offset
        times[topic] = header_ns + offset
        if offset:
            notes.append(
                f"the stamps of {topic} were shifted by {offset / 1e9:.3f} s, to the recorder's clock"
            )
    return times, notes
