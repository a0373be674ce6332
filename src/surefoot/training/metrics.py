"""Training metrics, as TensorBoard event files.

They are written synchronously. `SummaryWriter` writes from a thread, and hangs if a full disk ends it.
"""

import re
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary


def is_metrics_file(path: Path) -> bool:
    """Return whether `MetricsWriter` wrote `path`. Other writers' event files do not end in a time in ns."""
    return path.is_file() and bool(re.fullmatch(r"events\.out\.tfevents\.\d+\..*\.\d{19}", path.name))


class MetricsWriter:
    """Writes scalars to a new event file in `directory`.

    Its start event makes TensorBoard discard earlier events from `first_step` on, which no checkpoint has.
    """

    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(directory / "events"), f".{time.time_ns()}")
        self._writer.write_event(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def write(self, metrics: Mapping[str, float], step: int) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._writer.write_event(Event(step=step, wall_time=time.time(), summary=Summary(value=values)))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
