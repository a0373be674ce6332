"""Reader for ROS 1 and ROS 2 bags. Channels are named as in PlotJuggler: `/topic/joint/position`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError, format_names
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats.ros import storage
from surefoot.logs.formats.ros.samples import TopicSamples
from surefoot.logs.log import Log

MAX_ARRAY_LENGTH = 256  # a longer array is a scan or an image
_IGNORED_TYPES = (
    "Image",
    "PointCloud",
    "LaserScan",
    "OccupancyGrid",
    "rcl_interfaces/",
    "tf2_msgs/",
    "rosgraph_msgs/",
)


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `path` is a ROS 2 bag's directory, or an MCAP, SQLite or ROS 1 bag file."""
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and bool(storage.list_storage_files(path))
    suffixes = [suffix for suffix, magic in storage.MAGIC_NUMBERS.items() if head.startswith(magic)]
    return bool(suffixes) and (suffixes != [".db3"] or path.suffix == ".db3")  # SQLite has other uses


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return a channel for each numeric field of each topic, other than those of `_IGNORED_TYPES`."""
    samples = TopicSamples(str(path))
    topics: set[str] = set()
    notes: list[str] = []
    for file in storage.select_storage_files(path, notes):
        with storage.open_storage_file(file, notes) as bag:
            _check_message_definitions(path, bag)
            topics |= {connection.topic for connection in bag.connections}
            connections = [
                connection
                for connection in bag.connections
                if connection.msgtype in bag.typestore.types
                and not any(pattern in connection.msgtype for pattern in _IGNORED_TYPES)
            ]
            for topic, received_ns, message in storage.read_messages(file, bag, connections):
                stamp = getattr(getattr(message, "header", None), "stamp", None)
                stamp_ns = stamp.sec * 10**9 + stamp.nanosec if stamp else 0
                samples.add_message(
                    "/" + topic.lstrip("/"), stamp_ns, received_ns, _flatten_fields(message, "", [])
                )
    if not samples.get_topics():
        causes = [f"{path} has no topic with numbers in it", f"it has {format_names(sorted(topics))}", *notes]
        raise SurefootError("; ".join(causes))
    used_topics = {topic.lstrip("/") for topic in samples.get_topics()}
    if unused_topics := sorted(topic for topic in topics if topic.lstrip("/") not in used_topics):
        notes.append(
            f"dropped topics of an ignored or unknown type, or with no numbers: {format_names(unused_topics)}"
        )
    return samples.to_log("rosbag", "/position", notes)


def _check_message_definitions(path: Path, bag: Any) -> None:
    """Limit fixed-length arrays of strings or messages, since rosbags generates code for each element."""
    field_types = [field_type for _, fields in bag.typestore.fielddefs.values() for _, field_type in fields]
    arrays = [description for node, description in field_types if node.name == "ARRAY"]
    element_count = sum(
        length for (node, base), length in arrays if node.name == "NAME" or "string" in base[0]
    )
    if element_count > limits.MAX_CHANNELS:
        raise SurefootError(
            f"{path} defines messages with {element_count:,} array elements, "
            f"over the limit of {limits.MAX_CHANNELS:,}"
        )


def _is_unmeasured(message: Any, field_name: str) -> bool:
    """Return whether sensor_msgs/Imu marks a field as absent, by a covariance of -1 or a zero quaternion."""
    covariance = getattr(message, f"{field_name}_covariance", None)
    if not isinstance(covariance, np.ndarray) or not len(covariance):
        return False
    value = getattr(message, field_name)
    return covariance[0] == -1 or all(getattr(value, axis, None) == 0 for axis in "wxyz")


def _flatten_fields(value: Any, name: str, joint_names: list[str]) -> Iterator[tuple[str, float]]:
    """Yield the path and value of every number in a message, whose path is `name`.

    An array with one element for each of the joint names in its message, or in a parent, uses those names.
    """
    if isinstance(value, int | float | np.number | np.bool_):
        yield name, float(value)
    elif isinstance(value, list | np.ndarray) and len(value) <= MAX_ARRAY_LENGTH:
        for index, item in enumerate(value):
            yield from _flatten_fields(item, f"{name}[{index}]", joint_names)
    elif dataclasses.is_dataclass(value):
        name_lists = (getattr(value, key, None) for key in ("name", "joint_names"))
        joint_names = next((names for names in name_lists if isinstance(names, list)), joint_names)
        for field in dataclasses.fields(value):
            is_constant = field.default is not dataclasses.MISSING
            if is_constant or field.name in ("header", "layout") or field.name.endswith("covariance"):
                continue
            if _is_unmeasured(value, field.name):
                continue
            field_value = getattr(value, field.name)
            if isinstance(field_value, np.ndarray) and len(field_value) == len(joint_names):
                for joint, number in zip(joint_names, field_value.tolist(), strict=True):
                    yield f"{name}/{joint}/{field.name}", number
            else:
                yield from _flatten_fields(field_value, f"{name}/{field.name}", joint_names)
