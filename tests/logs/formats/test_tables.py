"""CSV dialects, Parquet files, timestamps and basic column maps."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars import col

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs import load_log
from surefoot.logs.formats.detection import is_log
from surefoot.logs.preprocessing import bind_logs, read_log

DIALECTS = {
    "plain": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: "# " + text.replace(",", " "),
    "decimal commas": lambda text: (
        text[:80].partition("\n")[0].replace(",", ";")
        + "\n"
        + text.partition("\n")[2].replace(",", ";").replace(".", ",")
    ),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "title and empty lines": lambda text: "Arm log, 3 March\n\n" + text + "\n\n",
    "padded": lambda text: text.replace(",", ", "),
    "capitals": lambda text: text.upper(),
    "truncated": lambda text: text + "4.02,0.1",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_csv_dialect_is_detected(dialect, arm_table, arm, assert_arm_motion, tmp_path):
    path = tmp_path / "log.txt"
    path.write_bytes(DIALECTS[dialect](arm_table.write_csv()).encode())
    assert_arm_motion(bind_logs(path, arm))


def test_decimal_commas_are_detected_in_time_column(tmp_path):
    rows = [f"{index / 50};{0 if index < 250 else 0.5}".replace(".", ",") for index in range(300)]
    (tmp_path / "log.csv").write_text("\n".join(["[Arm at rest]", "time;a", *rows]))
    log = load_log(tmp_path / "log.csv")
    assert (log.time[-1], log.channels["a"][-1]) == (5.98, 0.5)


@pytest.mark.parametrize(
    ("false_cell", "true_cell"), [(" false", " true"), ("No", "Yes"), ("", "1"), ("0.000", "1.000")]
)
def test_done_flag_spellings(false_cell, true_cell, tmp_path):
    (tmp_path / "log.csv").write_text(
        f"time,a,done\n0,1,{false_cell}\n0.1,2,{true_cell}\n0.2,3,{false_cell}\n0.3,4,{false_cell}\n"
    )
    assert load_log(tmp_path / "log.csv").terminals.tolist() == [False, True, False, True]


def test_column_map_ignores_case(arm_table, arm, write_csv, assert_arm_motion):
    table = arm_table.with_columns(col("shoulder.pos").degrees(), Q2="elbow.pos", RUN=1, **{"elbow.pos": 9.0})
    table = table.rename({"time": "TICK", "shoulder.pos": "SHOULDER.POS (DEG)"})
    assert_arm_motion(
        bind_logs(write_csv(table), arm, columns={"time": "tick", "Elbow.pos": "q2", "episode": "run"})
    )


def test_parquet_null_list_is_nan(tmp_path):
    pl.DataFrame({"q": [[1, 2], None, [5, 6]]}).write_parquet(tmp_path / "log.parquet")
    np.testing.assert_array_equal(load_log(tmp_path / "log.parquet").channels["q[1]"], [2, np.nan, 6])


def test_toml_error_quotes_its_line(arm_table, write_csv, tmp_path):
    (tmp_path / "map.toml").write_text("gap = 1\nperiod =\N{NO-BREAK SPACE}0.02", encoding="utf-8")
    with pytest.raises(SurefootError, match=r"line 2.*'period =\\xa00.02'"):
        load_log(write_csv(arm_table), tmp_path / "map.toml")


def test_columns_bind_by_name_and_others_are_reported(arm_table, arm, write_csv, assert_arm_motion):
    path = write_csv(
        arm_table.select(arm_table.columns[::-1]).with_columns(mode=pl.lit("walk"), volts=float("nan"))
    )
    assert_arm_motion(bind_logs(path, arm))
    summary = json.loads(json.dumps(load_log(path).summary()))
    assert [summary[key] for key in ("format", "rows", "episodes", "rate")] == ["csv", 201, 1, 50.0]
    assert summary["channels"] == arm_table.columns[:0:-1]
    assert [note.rpartition(" ")[2] for note in summary["notes"]] == ["mode", "volts"]


def test_parquet_is_detected_by_content(arm_table, arm, assert_arm_motion, tmp_path):
    arm_table.write_parquet(tmp_path / "log.csv")
    assert load_log(tmp_path / "log.csv").format == "parquet"
    assert_arm_motion(bind_logs(tmp_path / "log.csv", arm))


def test_column_map_applies_names_units_signs_and_offsets(
    arm_table, arm, write_csv, assert_arm_motion, tmp_path
):
    table = arm_table.select(
        tick=col("time") * 1000,
        q1=(0.25 - col("shoulder.pos")).degrees(),
        q2="elbow.pos",
        shoulder_rpm=col("shoulder.vel") * 30 / np.pi,
        elbow_rpm=col("elbow.vel") * 30 / np.pi,
        amps=col("shoulder.ctrl") / 0.5,
        **{"elbow.ctrl": "elbow.ctrl"},
    )
    (tmp_path / "map.toml").write_text("""
        time = { column = "tick", unit = "ms" }
        shoulder.pos = { column = "q1", unit = "deg", sign = -1, offset = 0.25 }
        "elbow.pos" = "q2"
        "*.vel" = { column = "*_rpm", unit = "rpm" }
        "shoulder.ctrl" = { column = "amps", scale = 0.5 }
    """)
    assert_arm_motion(bind_logs(write_csv(table), arm, columns=tmp_path / "map.toml"))


def test_header_units_are_applied(arm_table, arm, write_csv, assert_arm_motion):
    table = arm_table.with_columns(col("time") * 1000, col("elbow.pos").degrees())
    assert_arm_motion(
        bind_logs(write_csv(table.rename({"time": "time_ms", "elbow.pos": "elbow.pos (deg)"})), arm)
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"elbow.pos": "q9"}, "'q9'.*it has shoulder.pos"),
        ({"elbow.pos": {"unit": "grad"}}, "unknown unit.*rad, deg"),
        ({"elbow.pos": {"sing": -1}}, "did you mean 'sign'"),
        ({"elbow.pos": {"sign": 2}}, "sign"),
        ({"elbow.ctrl": {"clip": [1, -1]}}, "min < max"),
        ({"elbow.ctrl": {"clip": 1}}, r"clip takes \[min, max\]"),
        ({"*.pos": "elbow.pos"}, r"one \*"),
        ({"time": "clock"}, "unknown time column"),
        ({"period": -1}, "positive"),
        ({"period": True}, "positive"),
        ("no-such-map.toml", "cannot be read"),
    ],
)
def test_invalid_column_map_raises(columns, message, arm_table, write_csv):
    with pytest.raises(SurefootError, match=message):
        load_log(write_csv(arm_table), columns)


@pytest.mark.parametrize("ticks_per_second", [1, 10**3, 10**6, 10**9])
def test_unix_time_unit_is_detected(ticks_per_second, arm_table, arm, write_csv, assert_arm_motion):
    ticks = col("time") if ticks_per_second == 1 else (col("time") * ticks_per_second).round().cast(pl.Int64)
    assert_arm_motion(
        bind_logs(write_csv(arm_table.with_columns(ticks + 1_712_345_678 * ticks_per_second)), arm)
    )


def test_iso_8601_timestamps_are_parsed(arm_table, arm, write_csv, assert_arm_motion):
    stamps = ((col("time") * 1e6).round().cast(pl.Int64) + 1_712_345_678 * 10**6).cast(pl.Datetime("us"))
    assert_arm_motion(bind_logs(write_csv(arm_table.with_columns(stamps)), arm))


def test_plotjuggler_channels_keep_separate_timestamps(arm_table_500hz, arm, write_csv, assert_arm_motion):
    names = {
        f"{joint}.{suffix}": f"/joint_states/{joint}/{ros_field}"
        for joint in ("shoulder", "elbow")
        for suffix, ros_field in [("pos", "position"), ("vel", "velocity")]
    }
    states = arm_table_500hz.gather_every(2).select("time", *names).rename(names)
    commands = arm_table_500hz.gather_every(10).select(col("time") - 1e-7, a="shoulder.ctrl", b="elbow.ctrl")
    path = write_csv(pl.concat([states, commands], how="diagonal").sort("time").rename({"time": "__time"}))
    assert load_log(path).format == "plotjuggler"
    assert_arm_motion(bind_logs(path, arm, columns={"shoulder.ctrl": "a", "elbow.ctrl": "b"}), atol=1e-4)


@pytest.mark.parametrize("has_episode_column", [True, False])
def test_episode_ends_at_id_change_or_time_reset(has_episode_column, arm_table, arm, write_csv):
    runs = [
        arm_table.with_columns(**{"episode": pl.lit(name)} if has_episode_column else {}) for name in "ab"
    ]
    assert np.flatnonzero(bind_logs(write_csv(pl.concat(runs)), arm).terminals).tolist() == [200, 401]


def test_duplicate_rows_are_merged(arm_table, arm, write_csv, assert_arm_motion):
    assert_arm_motion(bind_logs(write_csv(pl.concat([arm_table, arm_table[50:60]]).sort("time")), arm))


def test_directory_logs_are_concatenated(arm_table, arm_episodes, arm, write_csv, tmp_path):
    write_csv(arm_table, "a.csv")
    arm_episodes.save(tmp_path / "b.npz")
    (tmp_path / "map.toml").write_text("period = 0.02")
    (tmp_path / "notes.txt").write_text("Second try, with the heavier hand.")
    assert not is_log(tmp_path / "map.toml")
    np.testing.assert_array_equal(
        bind_logs(tmp_path, arm).states, np.vstack([arm_table.to_numpy()[:, 1:5], arm_episodes.states])
    )


def test_corrupted_log_in_directory_raises(arm_table, arm, write_csv, tmp_path):
    write_csv(arm_table, "a.csv")
    (tmp_path / "b.csv").write_text(arm_table.write_csv(), encoding="utf-16")
    with pytest.raises(SurefootError, match=r"b\.csv contains NUL bytes.* UTF-8"):
        bind_logs(tmp_path, arm)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('time,a\n0,"1,200"\n0.1,"1,900"\n', "'1,200', in column a, may mark thousands or decimals"),
        ('time,a\n0,"1,200.5"\n0.1,"1,900.5"\n', "may mark thousands"),
        ("time;a\n" + "0,5;1\n" * 300 + "0,6;1.200\n", "decimal commas, but a is '1.200' in row 300"),
        ("time,a,done\n0,1,FALSCH\n0.1,2,WAHR\n", "done is 'FALSCH' in row 0"),
        ("time,a\n", "rows of numbers"),
        ("0,1\n0.1,2\n", "header line"),
        ("time,a,a\n0,1,2\n", "more than one column named a"),
        ("time,a\n0,1\n0.1,oops\n", "oops"),
        ("time,a,b\n0,1,2\n0.1,1\n0.2,1,2\n0.3,1,2\n", "line 3 has fewer cells"),
        ("time,a\n0,1\n0.1,1\n0.2,1,2\n", "each header"),
        ("time,a\n0.3,1\n0.2,2\n0.1,3\n", "sort them"),
        ("time,a\n0,1\n0,2\n0.1,3\n0.1,4\n", "more digits"),
        ("time,a\n0,1\n20,2\n40,3\n", 'unit = "ms"'),
    ],
)
def test_malformed_csv_raises(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(SurefootError, match=message):
        load_log(tmp_path / "log.csv")


def test_missing_channel_error_lists_expected_and_actual(arm_table, arm, write_csv):
    path = write_csv(arm_table.rename({"elbow.pos": "q2"}).with_columns(col("elbow.ctrl") * np.nan))
    with pytest.raises(
        SurefootError,
        match=r"lacks elbow.pos, elbow.ctrl; it has shoulder.pos, q2,.*NaN throughout: elbow.ctrl",
    ):
        read_log(path, arm)


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_VALUES", "MAX_CHANNELS"])
def test_csv_over_size_limit_raises(limit, arm_table, write_csv, monkeypatch):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(SurefootError, match="over the limit"):
        load_log(write_csv(arm_table))


def test_import_loads_no_heavy_library():
    heavy_modules = {"polars", "pyarrow", "h5py", "rosbags", "minari", "torch", "scipy", "mujoco"}
    code = f"import sys, surefoot.logs; print(*{heavy_modules} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
