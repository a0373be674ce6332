"""Column maps that bind whole arrays, files of one run, ranges and sensors, and invalid keys."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars import col

from surefoot.common.errors import SurefootError
from surefoot.logs.preprocessing import bind_logs, read_log

EXAMPLES = Path(__file__).parents[2] / "examples"


def format_lists(table, pattern):
    return pl.Series([str(list(row)) for row in table.select(pattern).rows()])


@pytest.fixture
def run_directory(arm_table, tmp_path):
    """A run laid out as `examples/so101-columns.toml` expects."""
    directory = tmp_path / "runs" / "first"
    directory.mkdir(parents=True)
    common = {"type": "STATE", "timestamp": arm_table["time"] * 1e6 + 5}
    positions = format_lists(arm_table, "^.*pos$")
    velocities = format_lists(arm_table, "^.*vel$")
    commands = format_lists(arm_table, "^.*ctrl$")
    state = {"positions": positions, "velocities": velocities, "torques": commands}
    pl.DataFrame(common | state).write_csv(directory / "state_motor.csv")
    pl.DataFrame(common | {"positions": commands}).write_csv(directory / "control.csv")
    (directory / "joint_list.txt").write_text("Upper\nLower\n")
    return directory


@pytest.fixture
def named_arrays(arm_table):
    """Arrays named as `examples/go2-columns.toml` expects."""
    values = arm_table.to_numpy()
    series = {"dof_pos": values[:, 1:3], "dof_vel": values[:, 3:5], "des_dof_pos": values[:, 5:]}
    return {"time": values[:, 0], **series, "kp": np.ones(2), "seed": np.array(3)}


def test_so101_example_map_reads_run_and_parent_directory(run_directory, arm_table, arm, assert_arm_motion):
    columns = EXAMPLES / "so101-columns.toml"
    assert_arm_motion(bind_logs(run_directory, arm, columns=columns))
    assert_arm_motion(bind_logs(sorted(run_directory.glob("*.csv")), arm, columns=columns))
    log = read_log(run_directory, arm, columns)
    np.testing.assert_array_equal(log.channels["elbow.torque"], arm_table["elbow.ctrl"])
    assert "joint_list.txt" in " ".join(log.notes)
    shutil.copytree(run_directory, run_directory.with_name("second"))
    episodes = bind_logs(run_directory.parent, arm, columns=columns)
    assert np.flatnonzero(episodes.terminals).tolist() == [200, 401]


@pytest.mark.parametrize(
    "entries",
    [
        {"qpos": "state_motor.positions", "qvel": "velocities", "action": "control.csv:positions"},
        {"*.pos": "state_motor.csv/positions[*]", "*.vel": "velocities[0:2]", "ctrl": "/control/positions"},
        {
            "shoulder.pos": "state_motor/positions[0]",
            "elbow.pos": {"file": "state_motor.csv", "column": "positions", "index": 1},
            "*.vel": ["velocities[0]", "velocities[1]"],
            "*.ctrl": {"file": "control", "column": "positions"},
        },
    ],
)
def test_file_and_array_syntaxes_are_equivalent(entries, run_directory, arm, assert_arm_motion):
    time = {"column": "state_motor/timestamp", "unit": "\N{MICRO SIGN}s"}
    assert_arm_motion(bind_logs(run_directory, arm, columns={"time": time, **entries}))


def test_column_in_two_files_is_ambiguous(run_directory, arm):
    columns = {"time": {"unit": "us"}, "elbow.pos": "positions[1]", "elbow.ctrl": "positions[1]"}
    with pytest.raises(SurefootError, match=r"ambiguous.*'control/positions\[1\]' and 'state_motor/"):
        bind_logs(run_directory, arm, columns=columns)


def test_files_of_one_run_are_aligned_by_timestamp(
    arm_table_500hz, arm, write_csv, assert_arm_motion, tmp_path
):
    time_ns = (col("time") * 1e9).round().cast(pl.Int64) + 1_712_345_678 * 10**9
    write_csv(arm_table_500hz.gather_every(2).select(time_ns, "^.*(pos|vel)$"), "a.csv")
    commands = arm_table_500hz.gather_every(10).select((time_ns // 10**6).alias("stamp_ms"), "^.*ctrl$")
    write_csv(pl.concat([commands[0].with_columns(col("stamp_ms") - 20), commands]), "b.csv")
    assert_arm_motion(bind_logs(tmp_path, arm))
    write_csv(commands.with_columns(col("stamp_ms") + 60_000), "b.csv")
    with pytest.raises(SurefootError, match="not on one clock"):
        bind_logs(tmp_path, arm)


def test_independent_runs_with_different_columns_are_concatenated(arm_table, arm, write_csv, tmp_path):
    write_csv(arm_table, "state_feedback.csv")
    (tmp_path / "control_test.csv.gz").write_bytes(
        gzip.compress(arm_table.drop("^.*vel$").write_csv().encode())
    )
    (tmp_path / "third.xlsx").write_bytes(b"PK\x03\x04\0")
    episodes = bind_logs(tmp_path, arm)
    assert np.flatnonzero(episodes.terminals).tolist() == [200, 401]
    assert "third.xlsx" in " ".join(episodes.notes)


def test_incomplete_run_in_directory_raises(arm_table, arm, write_csv, tmp_path):
    write_csv(arm_table, "a.csv")
    write_csv(arm_table.rename(lambda header: header.replace(".", "_")), "b.csv")
    with pytest.raises(SurefootError, match=r"b\.csv lacks"):
        bind_logs(tmp_path, arm)


def test_go2_example_reads_named_arrays(named_arrays, arm, write_hdf5, assert_arm_motion, tmp_path):
    np.savez(tmp_path / "run.npz", **named_arrays, config=np.array({}))
    for path in (tmp_path / "run.npz", write_hdf5(tmp_path / "run.h5", **named_arrays)):
        episodes = bind_logs(path, arm, columns=EXAMPLES / "go2-columns.toml")
        assert_arm_motion(episodes)
        assert "kp (2,)" in episodes.notes[0]


def test_time_array_with_standard_arrays_is_used(arm_table_500hz, arm, assert_arm_motion, tmp_path):
    values = arm_table_500hz.to_numpy()
    np.savez(
        tmp_path / "run.npz", t=values[:, 0], qpos=values[:, 1:3], qvel=values[:, 3:5], actions=values[:, 5:]
    )
    assert_arm_motion(bind_logs(tmp_path / "run.npz", arm))


@pytest.mark.parametrize("key", ["*.pos", "qpos"])
def test_entry_for_one_channel_overrides_an_array(key, named_arrays, arm, assert_arm_motion, tmp_path):
    np.savez(tmp_path / "run.npz", **named_arrays | {"dof_pos": named_arrays["dof_pos"] * [1, -1]})
    columns = {key: "dof_pos", "Elbow.pos": {"column": "dof_pos[1]", "sign": -1}}
    assert_arm_motion(
        bind_logs(tmp_path / "run.npz", arm, columns=columns | {"qvel": "dof_vel", "action": "des_dof_pos"})
    )


def test_array_of_wrong_length_raises(named_arrays, arm, tmp_path):
    np.savez(tmp_path / "run.npz", **named_arrays | {"dof_pos": np.ones((201, 3))})
    with pytest.raises(SurefootError, match=r"\*\.pos to an array of 3 .* has 2: shoulder.pos, elbow.pos"):
        bind_logs(tmp_path / "run.npz", arm, columns=EXAMPLES / "go2-columns.toml")


def test_imu_arrays_are_converted_to_si_units(arm_table, arm, write_csv):
    path = write_csv(
        arm_table.with_columns(
            gyro=pl.lit("[180, 0, 0]"), accel=pl.lit("[0, 0, 1]"), q=pl.lit("[0, 0, 0, 1]")
        )
    )
    columns = {
        "imu.gyro_*": {"column": "gyro", "unit": "deg/s"},
        "imu.accel": {"column": "accel", "unit": "g"},
        "imu.quat_*": ["q[3]", "q[0]", "q[1]", "q[2]"],
    }
    channels = read_log(path, arm, columns).channels
    values = [channels[name][0] for name in ("imu.gyro_x", "imu.accel_z", "imu.quat_w", "imu.quat_z")]
    assert values == pytest.approx([np.pi, 9.80665, 1, 0])


@pytest.mark.parametrize("key", ["elbow.crtl", "elbw.ctrl", "*.crtl", "tme", "imu.gyro_q"])
def test_misspelled_key_raises(key, arm_table, arm, write_csv):
    path = write_csv(arm_table.with_columns(elbow_target="elbow.ctrl"))
    with pytest.raises(SurefootError, match="is not a channel") as error_info:
        bind_logs(path, arm, columns={key: "*_target" if "*" in key else "elbow_target"})
    assert key in str(error_info.value)


@pytest.mark.parametrize(("unit", "center", "half_width"), [("-100..100", 0, 100), ("0..100", 50, 50)])
def test_percent_units_scale_to_joint_range(
    unit, center, half_width, arm_table, arm, write_csv, assert_arm_motion
):
    percentages = [center + col("elbow.pos") / 2 * half_width, center + col("elbow.ctrl") * half_width]
    path = write_csv(arm_table.with_columns(expression.name.keep() for expression in percentages))
    with pytest.raises(SurefootError, match=r"LeRobot's scale of -100\.\.100"):
        bind_logs(path, arm)
    assert_arm_motion(
        bind_logs(path, arm, columns={"elbow.pos": {"unit": unit}, "elbow.ctrl": {"unit": unit}})
    )
    with pytest.raises(SurefootError, match="has no range for it"):
        bind_logs(path, arm, columns={"shoulder.pos": {"unit": unit}})
