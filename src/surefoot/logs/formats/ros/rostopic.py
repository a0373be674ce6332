"""Reader for JointState messages printed by `rostopic echo -p` or `ros2 topic echo --csv`."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from surefoot.common import limits
from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats.csv_layout import NULL_VALUES
from surefoot.logs.formats.ros.samples import TopicSamples
from surefoot.logs.log import Log

_SUFFIXES = {"position": ".pos", "velocity": ".vel", "effort": ".effort"}
_ROS1_HEADER = re.compile(
    r'^"?%time"? *([,;\t|]).*field\.name0.*field\.position0.*$', re.MULTILINE | re.IGNORECASE
)
# Seconds, nanoseconds, the frame, and the first joint's name.
_ROS2_ROW = re.compile(r'"?\d++"? *([,;\t|]) *"?\d{1,9}"? *\1 *"?(?:[A-Za-z_/][\w/-]*+)?"? *\1 *"?[A-Za-z_]')


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `head` is the start of a ROS 1 or ROS 2 dump of JointState messages."""
    return _detect_layout(head.decode("utf-8-sig", errors="replace")) is not None


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return the channels `JOINT.pos`, `JOINT.vel` and `JOINT.effort`, by the names in each row."""
    limits.check_file_size(path, path.stat().st_size)
    samples = TopicSamples(str(path))
    skipped_lines = []
    message_count = 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        separator, headers = _detect_layout(file.read(1 << 16)) or (",", None)
        file.seek(0)
        for line_number, line in enumerate(file, 1):
            cells = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            if not any(cells) or cells[0].lower() == "%time":
                continue
            if not cells[0][:1].isdigit():  # a warning from the same terminal
                skipped_lines.append(str(line_number))
                continue
            try:
                stamp_ns, received_ns, fields = _parse_row(cells, headers)
            except (ValueError, IndexError) as error:
                if not line.endswith("\n"):  # the command was interrupted
                    skipped_lines.append(str(line_number))
                    continue
                raise SurefootError(
                    f"{path}: line {line_number} is not a JointState message ({error}); correct or remove it"
                ) from error
            samples.add_message("", stamp_ns, received_ns, fields)
            message_count += 1
    if not samples.get_topics():
        raise SurefootError(f"{path} has no JointState message with numbers in it; record it again")
    notes = (
        [f"skipped lines that are not complete messages: {format_names(skipped_lines)}"]
        if skipped_lines
        else []
    )
    log = samples.to_log("rostopic", ".pos", notes)
    if len(log) == 1 and message_count > 1:
        raise SurefootError(
            f"{path}: every message has the same stamp; record a bag, which keeps arrival times"
        )
    return log


def _detect_layout(text: str) -> tuple[str, list[str] | None] | None:
    """Return the separator and, for ROS 1, the headers. Return None for any other kind of text."""
    lines = text.splitlines()[:200]
    if match := next(filter(None, map(_ROS1_HEADER.match, lines)), None):
        return match[1], [header.strip(' "').lower() for header in match[0].split(match[1])]
    matches = [_ROS2_ROW.match(line) for line in lines]
    first_index = next((index for index, match in enumerate(matches) if match), None)
    if first_index is None or 2 * sum(map(bool, matches)) < sum(line[:1].isdigit() for line in lines):
        return None
    separator = next(filter(None, matches))[1]
    separator_count = lines[first_index].count(separator)
    has_header = any(
        line.count(separator) == separator_count and line.split(separator)[-1].strip()
        for line in lines[:first_index]
    )
    return None if has_header else (separator, None)


def _parse_row(cells: list[str], headers: list[str] | None) -> tuple[int, int, list[tuple[str, float]]]:
    """Return a message's stamp and the recorder's time in ns, and its values by channel."""
    if headers is None:
        stamp_ns = int(cells[0]) * 10**9 + int(cells[1])
        received_ns = stamp_ns
        names_index = 3
        arrays = list(_SUFFIXES)
    else:
        received_ns = int(cells[0])
        stamp_ns = int(cells[headers.index("field.header.stamp")]) if "field.header.stamp" in headers else 0
        names_index = headers.index("field.name0")
        arrays = [array for array in _SUFFIXES if f"field.{array}0" in headers]
    return stamp_ns, received_ns, list(_parse_arrays(cells[names_index:], arrays, headers is None))


def _parse_arrays(
    cells: list[str], arrays: list[str], marks_empty_arrays: bool
) -> Iterator[tuple[str, float]]:
    """Yield each channel and value in `cells`: the joint names, then a value for each joint in each array.

    With `marks_empty_arrays`, one blank cell stands for an array with no values.
    """
    joint_count = next((index for index, cell in enumerate(cells) if _is_value(cell)), 0)
    if not joint_count:
        raise ValueError("it needs joint names, then their values")
    offset = joint_count
    for array in arrays:
        if marks_empty_arrays and not any(cells[offset : offset + 1]):
            offset += 1
            continue
        values = cells[offset : offset + joint_count]
        if not values and array != "position":  # a publisher that leaves out the last arrays
            continue
        if marks_empty_arrays:  # a blank cell here means that the values have shifted
            values = list(filter(None, values))
        if len(values) < joint_count:
            raise ValueError(f"it has {joint_count} joint names, but {len(values)} values of {array}")
        for joint, value in zip(cells[:joint_count], values, strict=True):
            yield joint + _SUFFIXES[array], _parse_value(value)
        offset += joint_count
    if any(cells[offset:]):
        raise ValueError(f"it has more values than its {joint_count} joint names account for")


def _parse_value(cell: str) -> float:
    return float("nan" if cell in NULL_VALUES else cell.replace(",", "."))


def _is_value(cell: str) -> bool:
    try:
        _parse_value(cell)
    except ValueError:
        return False
    return True
