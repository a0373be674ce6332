"""Round trips of each dataset format, written with that format's library."""

import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from surefoot.common.errors import SurefootError
from surefoot.logs import load_log
from surefoot.logs.formats.minari_writer import write_minari
from surefoot.logs.preprocessing import bind_logs

# Two episodes of three steps: observation 10 * episode + step, plus 100 for actions and 200 for rewards.
OBSERVATIONS = np.array([[0.0], [1], [2], [10], [11], [12]])
TRANSITIONS = {
    "observations": OBSERVATIONS,
    "actions": OBSERVATIONS + 100,
    "rewards": OBSERVATIONS[:, 0] + 200,
}
EXPECTED_STATES = [[0, 0], [1, 200], [2, 201], [3, 202], [10, 0], [11, 210], [12, 211], [13, 212]]


def assert_episodes_equal(actual, expected):
    for field in ("observations", "actions", "states", "terminals", "absorbing"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


def test_d4rl_distinguishes_termination_from_truncation(scalar_world, write_hdf5, tmp_path):
    flags = {"terminals": [0, 0, 1, 0, 0, 0], "timeouts": [0] * 6}
    episodes = bind_logs(
        write_hdf5(tmp_path / "a", **TRANSITIONS, **flags, next_observations=OBSERVATIONS + 1), scalar_world
    )
    assert episodes.states.tolist() == EXPECTED_STATES
    assert episodes.actions[:, 0].tolist() == [100, 101, 102, 0, 110, 111, 112, 0]
    assert np.flatnonzero(episodes.terminals).tolist() == [3, 7]
    assert np.flatnonzero(episodes.absorbing).tolist() == [3]


@pytest.mark.parametrize("layout", ["d4rl", "d3rlpy 1", "d3rlpy 2"])
def test_flat_hdf5_episode_boundaries(layout, scalar_world, write_hdf5, tmp_path):
    episode_ends = [0, 0, 1, 0, 0, 0]
    episode_arrays = {
        f"{key}_{index}": array[3 * index : 3 * index + 3]
        for key, array in TRANSITIONS.items()
        for index in (0, 1)
    }
    arrays = {
        "d4rl": {**TRANSITIONS, "terminals": [0] * 6, "timeouts": episode_ends},
        "d3rlpy 1": {
            **TRANSITIONS,
            "terminals": [0] * 6,
            "episode_terminals": episode_ends,
            "version": "1.0",
        },
        "d3rlpy 2": {**episode_arrays, "terminated_0": False, "terminated_1": False, "num_episodes": 2},
    }[layout]
    episodes = bind_logs(write_hdf5(tmp_path / "a.h5", **arrays), scalar_world)
    assert episodes.states.tolist() == EXPECTED_STATES[:3] + EXPECTED_STATES[4:7]
    assert np.flatnonzero(episodes.terminals).tolist() == [2, 5] and not episodes.absorbing.any()


def test_d4rl_state_is_read_from_infos(arm_episodes, arm, write_hdf5, tmp_path):
    arrays = {
        "observations": arm_episodes.observations,
        "actions": arm_episodes.actions,
        "timeouts": arm_episodes.terminals,
    }
    arrays["terminals"] = arm_episodes.absorbing
    infos = {f"infos/{key}": arm_episodes.state_components[key] for key in ("qpos", "qvel")}
    assert_episodes_equal(bind_logs(write_hdf5(tmp_path / "a.h5", **arrays, **infos), arm), arm_episodes)
    with pytest.raises(SurefootError, match="needs qpos and qvel"):
        bind_logs(write_hdf5(tmp_path / "b.h5", **arrays), arm)


def test_ogbench_terminals_are_truncations_and_missing_rewards_are_nan(scalar_world, tmp_path):
    np.savez(
        tmp_path / "a.npz", observations=OBSERVATIONS / 7, actions=OBSERVATIONS, terminals=[0, 0, 1, 0, 0, 1]
    )
    episodes = bind_logs(tmp_path / "a.npz", scalar_world)
    assert not episodes.absorbing.any()
    np.testing.assert_array_equal(episodes.states[:, 1], [0, np.nan, np.nan] * 2)
    episodes.save(tmp_path / "b.npz")
    assert_episodes_equal(bind_logs(tmp_path / "b.npz", scalar_world), episodes)


def test_reset_is_detected_in_observations_without_done_flags(scalar_world, tmp_path):
    ramp = (np.arange(300) % 100 / 10)[:, None]
    np.savez(tmp_path / "a.npz", observations=ramp, actions=ramp)
    assert np.flatnonzero(bind_logs(tmp_path / "a.npz", scalar_world).terminals).tolist() == [99, 199, 299]


def test_exorl_actions_are_shifted_by_one_row(arm_episodes, arm, tmp_path):
    for number, rows in enumerate(np.split(np.arange(len(arm_episodes)), 12)):
        np.savez(
            tmp_path / f"episode_{number}_30.npz",
            observation=arm_episodes.observations[rows],
            action=np.vstack([np.zeros((1, 2), np.float32), arm_episodes.actions[rows[:-1]]]),
            reward=np.zeros((31, 1)),
            discount=np.ones((31, 1)),
            physics=arm_episodes.states[rows],
        )
    assert_episodes_equal(bind_logs(tmp_path, arm), arm_episodes)


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_minari_has_one_more_observation_than_actions(storage, scalar_world, tmp_path):
    minari = pytest.importorskip("minari")
    from gymnasium.spaces import Box, Dict

    box = Box(-1000, 1000, (1,), float)
    dataset = minari.dataset.minari_storage.MinariStorage.new(
        tmp_path / "data", Dict(x=box), box, data_format=storage
    )
    dataset.update_episodes(
        minari.data_collector.EpisodeBuffer(
            observations={"x": start + np.arange(4.0)[:, None]},
            actions=start + 100 + np.arange(3.0)[:, None],
            rewards=start + 200 + np.arange(3.0),
            terminations=[False, False, start == 0],
            truncations=[False, False, start > 0],
        )
        for start in (0, 10)
    )
    episodes = bind_logs(tmp_path, scalar_world)
    assert episodes.states.tolist() == EXPECTED_STATES and np.flatnonzero(episodes.absorbing).tolist() == [3]
    assert episodes.actions[:, 0].tolist() == [100, 101, 102, 0, 110, 111, 112, 0]
    write_minari(episodes, tmp_path / "copy", [-1000], [1000])
    assert_episodes_equal(bind_logs(tmp_path / "copy", scalar_world), episodes)


def test_written_minari_dataset_loads_in_minari(arm_episodes, arm, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    path = tmp_path / "arm-v0"
    bounds = (arm.action_low, arm.action_high)
    write_minari(replace(arm_episodes, actions=-arm_episodes.actions), path, *bounds)
    with pytest.raises(SurefootError, match="already exists"):
        write_minari(arm_episodes, path, *bounds)
    with pytest.raises(SurefootError, match="not a Minari dataset"):
        write_minari(arm_episodes, tmp_path, *bounds, force=True)
    write_minari(arm_episodes, path, *bounds, force=True)
    dataset = minari.load_dataset("arm-v0")
    assert (dataset.total_episodes, dataset.total_steps, list(tmp_path.iterdir())) == (12, 360, [path])
    np.testing.assert_array_equal(dataset[1].actions, arm_episodes.actions[31:61])
    np.testing.assert_array_equal(dataset[1].infos["qvel"], arm_episodes.state_components["qvel"][31:62])
    assert_episodes_equal(bind_logs(path, arm), arm_episodes)
    assert "reward" not in load_log(path).channels


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_features_bind_by_motor_name(version, arm_table, arm, write_lerobot):
    names = [["elbow", "shoulder"]] if version == 2 else ["elbow.pos", "shoulder.pos"]
    feature = {"dtype": "float32", "shape": [2], "names": names}
    features = {"observation.state": feature, "action": feature, "observation.images.top": {"dtype": "video"}}
    table = arm_table[:200].select(
        pl.concat_list("elbow.pos", "shoulder.pos").alias("observation.state"),
        action=pl.concat_list("elbow.ctrl", "shoulder.ctrl"),
        episode_index=pl.int_range(200) // 100,
        frame_index=pl.int_range(200) % 100,
    )
    tables = table.partition_by("episode_index") if version == 2 else [table]
    episodes = bind_logs(write_lerobot(features, *tables, total_episodes=3), arm)
    np.testing.assert_array_equal(episodes.state_components["qpos"], arm_table.to_numpy()[:200, 1:3])
    np.testing.assert_array_equal(episodes.actions[:99], arm_table.to_numpy()[:99, 5:])
    assert np.flatnonzero(episodes.terminals).tolist() == [99, 199]
    assert "only 2 of its 3 episodes" in " ".join(episodes.notes)


@pytest.mark.parametrize(
    ("key", "dtype", "names", "row", "channels"),
    [
        ("observation.state", "float32", ["a.pos"], 7.0, {"a.pos": 7}),
        ("observation.state", "uint16", {"motors": ["a", "b"]}, [7, 8], {"a.pos": 7, "b.pos": 8}),
        ("observation.state", "float32", ["a.vel", "a.torque"], [7, 8], {"a.vel": 7, "a.torque": 8}),
        ("action", "float32", {"b": 1, "a": 0}, [7, 8], {"a.ctrl": 7, "b.ctrl": 8}),
        ("action", "float32", ["a.pos", "a.vel"], [7, 8], {"a.ctrl": 7, "action.a.vel": 8}),
        ("action", "float32", ["actions"], [7, 8], {"action[0]": 7, "action[1]": 8}),
        ("action", "float32", None, [7, 8], {"action[0]": 7, "action[1]": 8}),
    ],
)
def test_lerobot_name_layouts_give_channel_names(key, dtype, names, row, channels, write_lerobot):
    features = {key: {"dtype": dtype, "shape": [np.size(row)], "names": names}}
    features["depth"] = {"dtype": "float32", "shape": [1, 1], "names": ["height", "width"]}
    table = pl.DataFrame({key: [row] * 2, "depth": [[[1.0]]] * 2, "episode_index": 0, "frame_index": [0, 1]})
    log = load_log(write_lerobot(features, table, fps=1))
    assert {name: values[0] for name, values in log.channels.items()} == channels
    assert log.time.tolist() == [0, 1]


def test_ros_arrays_use_parent_joint_names_and_constants_are_skipped(write_custom_bag):
    definitions = {
        "my/msg/State": "int32 Idle=3\nstring[] joint_names\nPoint reference\nfloat64 K",
        "my/msg/Point": "float64[] positions",
    }
    messages = [(["a", "b"], [1.0, 2.0]), (["b", "a"], [4.0, 3.0])]
    path = write_custom_bag(
        definitions,
        lambda state, point: [state(names, point(np.array(positions)), 5) for names, positions in messages],
    )
    assert {name: values.tolist() for name, values in load_log(path).channels.items()} == {
        "/joint_states/reference/a/positions": [1, 3],
        "/joint_states/reference/b/positions": [2, 4],
        "/joint_states/K": [5, 5],
    }


@pytest.mark.parametrize(
    ("storage", "first_stamp_seconds", "lag_ms"), [("MCAP", 1_712_345_678, 3), ("SQLITE3", 5, 0)]
)
def test_ros_bag_uses_joint_names_and_header_stamps(
    storage, first_stamp_seconds, lag_ms, arm_table, arm, assert_arm_motion, tmp_path
):
    pytest.importorskip("rosbags")
    from rosbags import rosbag2, typesys

    typestore = typesys.get_typestore(typesys.Stores.LATEST)
    message_types = {
        "/joint_states": "sensor_msgs/msg/JointState",
        "/torques": "std_msgs/msg/Float64MultiArray",
    }
    state, command = (typestore.types[message_type] for message_type in message_types.values())
    with rosbag2.Writer(tmp_path / "bag", version=9, storage_plugin=rosbag2.StoragePlugin[storage]) as writer:
        topics = [
            writer.add_connection(topic, message_type, typestore=typestore)
            for topic, message_type in message_types.items()
        ]
        for step, row in enumerate(arm_table.to_numpy()):
            order = slice(None, None, 1 if step % 2 else -1)
            elapsed_ns = step * 20_000_000
            stamp = typestore.types["builtin_interfaces/msg/Time"](
                *divmod(first_stamp_seconds * 10**9 + elapsed_ns, 10**9)
            )
            header = typestore.types["std_msgs/msg/Header"](stamp, "")
            lists = (row[1:3][order].copy(), row[3:5][order].copy(), np.empty(0))
            messages = [
                (state(header, ["shoulder", "elbow"][order], *lists), lag_ms * (step % 3) * 10**6),
                (command(typestore.types["std_msgs/msg/MultiArrayLayout"]([], 0), row[5:].copy()), 0),
            ]
            for topic, (message, delay) in zip(topics, messages, strict=True):
                writer.write(
                    topic,
                    1_712_345_678 * 10**9 + elapsed_ns + delay,
                    typestore.serialize_cdr(message, topic.msgtype),
                )
    columns = {"shoulder.ctrl": "/torques/data[0]", "elbow.ctrl": "/torques/data[1]"}
    for path in (tmp_path / "bag", *(tmp_path / "bag").glob("*.mcap")):
        assert_arm_motion(bind_logs(path, arm, columns=columns))


def test_invalid_npz_raises(arm_episodes, arm, tmp_path):
    path = tmp_path / "log.npz"
    arm_episodes.save(path)
    content = path.read_bytes()
    arrays = dict(np.load(path))
    for changes, message in [
        ({"qpos": arrays["qpos"] * np.nan}, "qpos has NaN"),
        ({"qvel": arrays["qvel"][:, :1]}, "1 values per row in qvel, but robot has 2"),
        ({"actions": np.array([{}] * len(arm_episodes))}, "actions is a pickle"),
    ]:
        np.savez(path, **arrays | changes)
        with pytest.raises(SurefootError, match=message):
            bind_logs(path, arm)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(SurefootError, match="truncated"):
        load_log(path)


def test_hdf5_requires_actions_but_not_observations(arm_episodes, arm, write_hdf5, tmp_path):
    state_arrays = {key: arm_episodes.state_components[key] for key in ("qpos", "qvel")}
    flags = {"terminals": arm_episodes.absorbing, "timeouts": arm_episodes.terminals}
    assert_episodes_equal(
        bind_logs(write_hdf5(tmp_path / "a.h5", actions=arm_episodes.actions, **state_arrays, **flags), arm),
        arm_episodes,
    )
    with pytest.raises(SurefootError, match=r"needs actions.*it has qpos, qvel, torques$"):
        load_log(write_hdf5(tmp_path / "b.h5", torques=arm_episodes.actions, **state_arrays))


@pytest.mark.parametrize(
    ("name", "head", "module", "command"),
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n", "h5py", "h5py"),
        ("main_data.hdf5", b"", "minari.dataset.minari_storage", '"minari[hdf5,arrow]"'),
        ("a.mcap", b"\x89MCAP", "rosbags.highlevel", "rosbags"),
    ],
)
def test_missing_extra_error_gives_install_command(name, head, module, command, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(head)
    (tmp_path / "metadata.json").write_text("{}")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SurefootError) as error_info:
        load_log(tmp_path / name)
    assert str(error_info.value).endswith(f"run: pip install {command}")
