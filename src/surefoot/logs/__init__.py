"""Reading of robot logs and offline datasets. The format is detected from the file's content."""

from surefoot.logs.column_map import ColumnMapLike
from surefoot.logs.directories import load_log, load_logs
from surefoot.logs.log import Log

__all__ = ["ColumnMapLike", "Log", "load_log", "load_logs"]
