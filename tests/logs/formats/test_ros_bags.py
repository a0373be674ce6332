"""ROS bags as recorders leave them: compressed, truncated, or with several publishers."""

import re

import numpy as np
import pytest

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs import load_log
from surefoot.logs.preprocessing import bind_logs

rosbag1 = pytest.importorskip("rosbags.rosbag1")
rosbag2 = pytest.importorskip("rosbags.rosbag2")
typesys = pytest.importorskip("rosbags.typesys")

START_NS = 1_712_345_678 * 10**9
COLUMNS = {"*.ctrl": "/commands/*/effort"}
ROS2_TYPES = typesys.get_typestore(typesys.Stores.LATEST)


def make_header(typestore, time):
    stamp = typestore.types["builtin_interfaces/msg/Time"](*divmod(START_NS + round(time * 1e9), 10**9))
    sequence = [] if typestore is ROS2_TYPES else [0]
    return typestore.types["std_msgs/msg/Header"](*sequence, stamp, "")


def make_joint_state(time, positions=(), velocities=(), efforts=(), typestore=ROS2_TYPES):
    arrays = [np.array(values, float) for values in (positions, velocities, efforts)]
    return typestore.types["sensor_msgs/msg/JointState"](
        make_header(typestore, time), ["shoulder", "elbow"], *arrays
    )


def make_messages(table, topic="/joint_states", typestore=ROS2_TYPES):
    """Return (topic, message) pairs for the states and commands in `table`."""
    rows = table.to_numpy()
    states = [(topic, make_joint_state(row[0], row[1:3], row[3:5], (), typestore)) for row in rows]
    return states + [("/commands", make_joint_state(row[0], (), (), row[5:], typestore)) for row in rows]


def write_messages(writer, messages, typestore=ROS2_TYPES):
    def get_stamp_ns(message):
        return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec

    serialize = typestore.serialize_cdr if typestore is ROS2_TYPES else typestore.serialize_ros1
    with writer:
        types = {topic: message.__msgtype__ for topic, message in messages}
        connections = {
            topic: writer.add_connection(topic, name, typestore=typestore) for topic, name in types.items()
        }
        for topic, message in sorted(messages, key=lambda pair: get_stamp_ns(pair[1])):
            writer.write(connections[topic], get_stamp_ns(message), serialize(message, types[topic]))


@pytest.fixture
def write_bag(tmp_path):
    def write_file(messages, storage="MCAP", compression_mode=None):
        writer = rosbag2.Writer(tmp_path / "bag", version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        if compression_mode:
            writer.set_compression(rosbag2.CompressionMode[compression_mode], rosbag2.CompressionFormat.ZSTD)
        write_messages(writer, messages)
        return tmp_path / "bag"

    return write_file


def lower_decompression_limit(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_FILE_BYTES", 100)
    monkeypatch.setattr(limits, "MAX_COMPRESSION_RATIO", 0)


def test_ros1_bag_is_read_and_requires_index_and_size_limit(
    arm_table, arm, assert_arm_motion, tmp_path, monkeypatch
):
    typestore = typesys.get_typestore(typesys.Stores.ROS1_NOETIC)
    writer = rosbag1.Writer(tmp_path / "run.bag")
    writer.set_compression(writer.CompressionFormat.BZ2)
    write_messages(writer, make_messages(arm_table, typestore=typestore), typestore)
    assert_arm_motion(bind_logs(tmp_path / "run.bag", arm, columns=COLUMNS))
    unindexed = re.sub(rb"(?s)index_pos=.{8}", b"index_pos=" + bytes(8), (tmp_path / "run.bag").read_bytes())
    (tmp_path / "run.bag.active").write_bytes(unindexed)
    with pytest.raises(SurefootError, match="rosbag reindex"):
        load_log(tmp_path / "run.bag.active")
    lower_decompression_limit(monkeypatch)
    with pytest.raises(SurefootError, match="decompresses to over the limit"):
        load_log(tmp_path / "run.bag")


@pytest.mark.parametrize(
    ("storage", "mode"), [("SQLITE3", "FILE"), ("SQLITE3", "MESSAGE"), ("MCAP", "STORAGE")]
)
def test_zstd_bag_is_read_within_a_limit(
    storage, mode, arm_table, arm, assert_arm_motion, write_bag, monkeypatch
):
    path = write_bag(make_messages(arm_table), storage, mode)
    assert_arm_motion(bind_logs(path, arm, columns=COLUMNS))
    lower_decompression_limit(monkeypatch)
    with pytest.raises(SurefootError, match="decompresses to over the limit"):
        load_log(path)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_bag_with_blank_storage_identifier_is_read(storage, arm_table, arm, assert_arm_motion, write_bag):
    metadata_path = write_bag(make_messages(arm_table), storage) / "metadata.yaml"
    metadata_path.write_text(
        re.sub(r"storage_identifier: \w+", "storage_identifier: ''", metadata_path.read_text())
    )
    assert_arm_motion(bind_logs(metadata_path.parent, arm, columns=COLUMNS))


@pytest.mark.parametrize(
    ("mode", "fraction", "min_row_count"), [(None, 0.5, 90), (None, 0.999, 201), ("STORAGE", 0.999, 201)]
)
def test_truncated_mcap_is_read_to_last_complete_message(mode, fraction, min_row_count, arm_table, write_bag):
    directory = write_bag(make_messages(arm_table), compression_mode=mode)
    (directory / "metadata.yaml").unlink()
    [path] = directory.iterdir()
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    log = load_log(directory)
    assert len(log) >= min_row_count and "no footer" in log.notes[0]
    np.testing.assert_array_equal(log.channels["elbow.pos"], arm_table["elbow.pos"][: len(log)])


@pytest.mark.parametrize(
    ("interval", "delay", "positions"), [(0.1, 0, [0, 0]), (0.1, 0.007, [0, 0.4]), (0.01, 0.003, [0, 0])]
)
def test_second_publisher_of_constant_positions_is_dropped(
    interval, delay, positions, arm_table, arm, assert_arm_motion, write_bag
):
    extra_messages = [
        ("/joint_states", make_joint_state(time + delay, positions)) for time in np.arange(0, 4, interval)
    ]
    episodes = bind_logs(write_bag(make_messages(arm_table) + extra_messages), arm, columns=COLUMNS)
    assert_arm_motion(episodes)
    assert f"dropped {len(extra_messages)} messages on /joint_states" in episodes.notes[0]


def test_two_moving_publishers_raise(arm_table, write_bag):
    extra_messages = [
        ("/joint_states", make_joint_state(row[0], row[1:3] + 0.3)) for row in arm_table.to_numpy()
    ]
    with pytest.raises(SurefootError, match="second publisher"):
        load_log(write_bag(make_messages(arm_table) + extra_messages))


@pytest.mark.parametrize("name", ["joint_states", "state"])
def test_one_of_two_joint_state_topics_must_be_selected(name, arm_table, arm, assert_arm_motion, write_bag):
    leader_messages = [
        (f"/leader/{name}", make_joint_state(row[0], row[5:], [9, 9])) for row in arm_table.to_numpy()
    ]
    path = write_bag(leader_messages + make_messages(arm_table, f"/follower/{name}"))
    with pytest.raises(SurefootError, match=f"from /follower/{name} or /leader/{name}; select one"):
        bind_logs(path, arm, columns=COLUMNS)
    assert_arm_motion(bind_logs(path, arm, columns=COLUMNS | {"*.pos": f"/follower/{name}/*/position"}))
    assert_arm_motion(bind_logs(path, arm, columns={"*.ctrl": f"/leader/{name}/*/position"}))


@pytest.mark.parametrize("has_orientation", [True, False])
def test_imu_message_binds_to_imu_channels(has_orientation, write_bag):
    vector_class = ROS2_TYPES.types["geometry_msgs/msg/Vector3"]
    orientation = ROS2_TYPES.types["geometry_msgs/msg/Quaternion"](x=0.6, y=0.0, z=0.0, w=0.8)
    covariance = np.zeros(9) if has_orientation else -np.ones(9)
    fields = (
        orientation,
        covariance,
        vector_class(1.0, 2.0, 3.0),
        np.zeros(9),
        vector_class(4.0, 5.0, 6.0),
        np.zeros(9),
    )
    imu_class = ROS2_TYPES.types["sensor_msgs/msg/Imu"]
    channels = load_log(
        write_bag([("/imu/data", imu_class(make_header(ROS2_TYPES, time), *fields)) for time in (0, 0.01)])
    ).channels
    assert (channels["imu.gyro_y"][0], channels["imu.accel_z"][0]) == (2, 6)
    assert channels.get("imu.quat_w", [None])[0] == (0.8 if has_orientation else None)
