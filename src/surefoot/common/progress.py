"""Progress on stderr: a bar on a terminal, and a line every few seconds in a file or a pipe."""

import datetime
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

LINE_INTERVAL = 5.0  # seconds
HEARTBEAT_INTERVAL = 30.0  # seconds

UpdateProgress = Callable[[float, str], None]  # takes the completed fraction and a description


@contextmanager
def show_progress(enabled: bool) -> Iterator[UpdateProgress]:
    """Yield the function that reports progress. It prints nothing unless `enabled`."""
    console = Console(stderr=True)
    if not enabled:
        yield lambda fraction, description: None
    elif not console.is_interactive:
        with closing(_LinePrinter()) as printer:
            yield printer.update_progress
    else:
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.percentage:3.0f}%"),
            TimeRemainingColumn(),
        )
        with Progress(*columns, console=console, refresh_per_second=2) as bar:
            task = bar.add_task("starting", total=1.0)
            yield lambda fraction, description: bar.update(task, completed=fraction, description=description)


class _LinePrinter:
    """Prints the first update, the last, and at most one every LINE_INTERVAL between them.

    While a long job gives no update, a thread repeats the latest one every HEARTBEAT_INTERVAL.
    """

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._last_line_time = -math.inf
        self._status = "  0% starting"
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._print_heartbeats, daemon=True)
        self._thread.start()

    def update_progress(self, fraction: float, description: str) -> None:
        self._status = f"{min(fraction, 1):4.0%} {description}"
        self._print_status(min_interval=0 if fraction >= 1 else LINE_INTERVAL)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _print_heartbeats(self) -> None:
        while not self._closed.wait(HEARTBEAT_INTERVAL):
            self._print_status(min_interval=LINE_INTERVAL)

    def _print_status(self, min_interval: float) -> None:
        now = time.monotonic()
        if now - self._last_line_time >= min_interval:
            self._last_line_time = now
            elapsed = datetime.timedelta(seconds=round(now - self._start_time))
            print(f"[{elapsed}] {self._status}", file=sys.stderr, flush=True)
