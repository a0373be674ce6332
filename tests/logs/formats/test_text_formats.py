"""Time headers, missing values, list cells and compression in text logs."""

import bz2
import gzip
import lzma

import numpy as np
import polars as pl
import pytest
from polars import col

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs import load_log


@pytest.mark.parametrize(
    ("header", "ticks_per_second"),
    [
        ("time_sec", 1),
        ("Elapsed Time [s]", 1),
        ("ts", 1),
        ("Zeit", 1),
        ("simTimeMs", 1e3),
        ("millis", 1e3),
        ("timestamp_usec", 1e6),
        ("%time", 1e9),
    ],
)
def test_time_header_spellings(header, ticks_per_second, arm_table, write_csv):
    log = load_log(write_csv(arm_table.with_columns(col("time") * ticks_per_second).rename({"time": header})))
    np.testing.assert_allclose(log.time, arm_table["time"], atol=1e-9)


def test_seconds_and_nanoseconds_columns_are_combined(arm_table, write_csv):
    time_ns = (col("time") * 1e9).round().cast(pl.Int64)
    table = arm_table.with_columns(sec=time_ns // 10**9 + 1_712_345_678, nanosec=time_ns % 10**9).drop("time")
    np.testing.assert_allclose(load_log(write_csv(table)).time, arm_table["time"], atol=1e-9)


def test_counters_and_durations_are_not_time_columns(arm_table, write_csv):
    durations = np.random.default_rng(0).uniform(0.001, 0.002, len(arm_table))
    table = arm_table.select(pl.int_range(pl.len()).alias("n"), pl.exclude("time"), solve_time=durations)
    assert load_log(write_csv(table)).time is None


@pytest.mark.parametrize("cell", ["#N/A", "#DIV/0!", "#VALUE!", "######", "<NA>", "none", "#5.0"])
def test_missing_first_cell_keeps_its_row(cell, tmp_path):
    (tmp_path / "log.csv").write_text(f"a,b\n1,2\n# a comment, with a comma\n{cell},4\n5,6\n")
    np.testing.assert_array_equal(load_log(tmp_path / "log.csv").channels["a"], [1, np.nan, 5])


@pytest.mark.parametrize(
    "template",
    [
        '"[{}, {}]"',
        "[{}, {}]",
        '"({}, {})"',
        "[{} {} ]",
        '"[{}\n {}]"',
        "{};{}",
        '"{},{}"',
        '"array([{}, {}], dtype=float32)"',
        "\"tensor([[{}, {}]], device='cuda:0')\"",
        '"[np.float64({}), np.float64({})]"',
    ],
)
def test_list_cell_syntaxes(template, tmp_path):
    rows = [f"{index / 50},{template.format(index + 0.5, -1e-7)}" for index in range(5)]
    (tmp_path / "log.csv").write_text("\n".join(["time,q", *rows]))
    channels = load_log(tmp_path / "log.csv").channels
    assert {name: values[-1] for name, values in channels.items()} == {"q[0]": 4.5, "q[1]": -1e-7}


def test_short_and_truncated_lists_are_not_measurements(tmp_path):
    rows = [f'{index / 50},"[1.5, 2.5]"' for index in range(10)]
    (tmp_path / "log.csv").write_text("\n".join(["time,q", *rows, '0.2,"[2.5]"', '0.22,"[1.5, 2']))
    log = load_log(tmp_path / "log.csv")
    np.testing.assert_array_equal(log.channels["q[0]"], [1.5] * 10 + [np.nan])
    assert "q in row 10" in " ".join(log.notes)


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files_are_read_within_a_limit(suffix, codec, arm_table, tmp_path, monkeypatch):
    path = tmp_path / f"log.csv{suffix}"
    path.write_bytes(codec.compress(arm_table.write_csv().encode()))
    np.testing.assert_array_equal(load_log(path).channels["elbow.pos"], arm_table["elbow.pos"])
    monkeypatch.setattr(limits, "SMALL_FILE_BYTES", 100)
    monkeypatch.setattr(limits, "MAX_COMPRESSION_RATIO", 1)
    with pytest.raises(SurefootError, match=f"log.csv{suffix} decompresses to over the limit"):
        load_log(path)


def test_rostopic_csv_binds_by_the_names_in_each_row(tmp_path):
    fields = ["header.seq", "header.stamp", "header.frame_id", "name0", "name1", "position0", "position1"]
    lines = [
        ",".join(["%time", *(f"field.{field}" for field in fields)]),
        "5000400000,1,5000000000,,hip,knee,0.1,0.2",
        "5020900000,2,5020000000,,knee,hip,0.4,0.3",
    ]
    (tmp_path / "states.txt").write_text("\n".join(lines))
    log = load_log(tmp_path / "states.txt")
    assert {name: values.tolist() for name, values in log.channels.items()} == {
        "hip.pos": [0.1, 0.3],
        "knee.pos": [0.2, 0.4],
    }
    assert log.time.tolist() == [0, 0.02]


def test_ros2_echo_csv_with_an_empty_array(tmp_path):
    lines = [
        "7,990000000,base,hip,knee,0.1,0.2,,5.0,6.0",
        "A message was lost!!!",
        "8,10000000,base,hip,knee,0.3,0.4,,7.0,8.0",
    ]
    (tmp_path / "states.csv").write_text("\n".join([*lines, "8,30000000,base,hip,knee,0.5"]))
    log = load_log(tmp_path / "states.csv")
    assert {name: values[-1] for name, values in log.channels.items()} == {
        "hip.pos": 0.3,
        "knee.pos": 0.4,
        "hip.effort": 7,
        "knee.effort": 8,
    }
    assert log.time.tolist() == [0, 0.02]
