"""Conversion of logs to a world's `Episodes`: channel matching, validation, segmentation and resampling.

Throughout this package, a transition is a pair of consecutive rows. `is_continuous` is a (rows - 1,) mask of
the transitions with no gap, reset or corrupted sample, and a segment is a maximal run of such transitions.
"""

from surefoot.logs.preprocessing.pipeline import LogSources, bind_logs, iterate_logs, read_log

__all__ = ["LogSources", "bind_logs", "iterate_logs", "read_log"]
