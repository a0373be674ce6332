"""Robot channel names for the fields of ROS messages, which are named `/topic/field` as in PlotJuggler."""

import re
from collections.abc import Iterable, Mapping

from surefoot.common.errors import format_names

_JOINT_STATES_FIELD = re.compile(
    r"(?P<topic>(?>.*joint_states/))(?P<joint>.+)[/.](?P<quantity>pos|vel)(?:ition|ocity)"
)
_OTHER_JOINT_FIELD = re.compile(r"(?P<topic>/.+/)(?P<joint>[^/]+)/(?P<quantity>pos|vel)(?:ition|ocity)")
_COMMAND_TOPIC = re.compile(r"cmd|command|target|goal|desired|setpoint|reference", re.IGNORECASE)
_IMU_FIELD = re.compile(r"(.+)[/.](orientation|angular_velocity|linear_acceleration)[/.]([wxyz])")
_IMU_QUANTITIES = {"orientation": "quat", "angular_velocity": "gyro", "linear_acceleration": "accel"}


def is_joint_states_field(header: str) -> bool:
    """Return whether `header` is a position or a velocity on a topic named `joint_states`."""
    return bool(_JOINT_STATES_FIELD.fullmatch(header))


def select_channels(headers: Iterable[str], mapped: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the channel name for each header that has an unambiguous one, and notes on the others.

    Args:
        headers: The columns that the column map does not use.
        mapped: The column of each channel that the column map defines.
    """
    headers = list(headers)
    joint_channels, joint_notes = _select_joint_channels(headers, mapped)
    imu_channels, imu_notes = _select_imu_channels(headers, mapped)
    return joint_channels | imu_channels, [*joint_notes, *imu_notes]


def _match_joint_field(header: str) -> re.Match[str] | None:
    return _JOINT_STATES_FIELD.fullmatch(header) or _OTHER_JOINT_FIELD.fullmatch(header)


def _select_joint_channels(headers: list[str], mapped: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Select one topic for each joint: the map's, else the only `joint_states` topic, else the only other."""
    fields: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(_match_joint_field, headers)):
        fields.setdefault(match["joint"], []).append(match)
    state_topics = {}
    command_topics = set()
    for name, column in mapped.items():
        if mapped_field := _match_joint_field(column):
            if name.lower().endswith((".pos", ".vel")):
                state_topics[mapped_field["joint"]] = mapped_field["topic"]
            else:
                command_topics.add(mapped_field["topic"])
    channels: dict[str, str] = {}
    conflicts: dict[tuple[str, ...], list[str]] = {}
    for joint, matches in fields.items():
        candidates = [match for match in matches if match["quantity"] == "pos"] or matches
        candidates = [match for match in candidates if match["topic"] not in command_topics]
        topics = {match["topic"] for match in candidates if match.re is _JOINT_STATES_FIELD}
        topics = topics or {
            match["topic"] for match in candidates if not _COMMAND_TOPIC.search(match["topic"])
        }
        topics = {state_topics[joint]} if joint in state_topics else topics
        if len(topics) == 1:
            channels |= {
                match[0]: f"{joint}.{match['quantity']}" for match in matches if match["topic"] in topics
            }
        elif topics:
            conflicts.setdefault(tuple(sorted(topics)), []).append(f"{joint}.pos")
    notes = [
        f"{format_names(names)} could come from {' or '.join(topic.rstrip('/') for topic in topics)}; "
        f'select one topic in the column map, as in "*.pos" = "{topics[0]}*/position"'
        for topics, names in conflicts.items()
    ]
    return channels, notes


def _select_imu_channels(headers: list[str], mapped: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Select the map's IMU topic, else the only one, else the only one with an orientation."""
    matches = list(filter(None, map(_IMU_FIELD.fullmatch, headers)))
    topics = {match[1] for match in matches if match[2] == "angular_velocity"}
    oriented_topics = topics & {match[1] for match in matches if match[2] == "orientation"}
    mapped_fields = [
        _IMU_FIELD.fullmatch(column) for name, column in mapped.items() if name.startswith("imu.")
    ]
    topics = {match[1] for match in mapped_fields if match} or oriented_topics or topics
    if len(topics) > 1:
        return {}, [
            f"imu.quat_w, imu.gyro_x and the rest could come from {' or '.join(sorted(topics))}; "
            f'select one topic in the column map, as in "imu.gyro_*" = "{min(topics)}/angular_velocity/*"'
        ]
    return {
        match[0]: f"imu.{_IMU_QUANTITIES[match[2]]}_{match[3]}" for match in matches if match[1] in topics
    }, []
