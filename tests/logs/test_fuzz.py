"""Fuzzing: a corrupted log gives valid episodes or a `SurefootError`, and never a warning."""

import json
import random
import warnings

import numpy as np
import polars as pl
import pytest

from surefoot.common.errors import SurefootError
from surefoot.logs import load_log
from surefoot.logs.formats.minari_writer import write_minari
from surefoot.logs.preprocessing import bind_logs

NUM_ITERATIONS = 40
EXTREME_VALUES = [0.0, -1.0, 1e-300, 1e-9, 1e9, 1e18, 1e39, 1e308, -1e308, np.nan, np.inf]


def try_bind_log(path, world, columns=None):
    """Return whether the log binds, and assert that the result is valid and nothing warned."""
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            log = load_log(path, columns)
            json.dumps(log.summary(), allow_nan=False)
            episodes = bind_logs(log, world)
        except SurefootError:
            episodes = None
    assert not [
        str(warning.message) for warning in caught_warnings if warning.category is not ResourceWarning
    ]
    if episodes is not None:
        assert episodes.terminals[-1] and len(episodes.transition_indices)
        assert np.isfinite(episodes.observations).all() and np.isfinite(episodes.actions).all()
    return episodes is not None


def mutate_bytes(original, rng):
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 5])):
        offset = rng.randrange(len(data))
        length = rng.choice([1, 1, 4, 40])
        data[offset : offset + length] = rng.choice(
            [rng.randbytes(length), bytes([rng.choice(b'\0\xff9e-,\n"')]) * length] * 3
            + [data[offset : offset + length] * 2, data[offset : offset + 1]]
        )
    return data if rng.random() < 0.9 else data[: rng.randrange(len(data))]


@pytest.fixture
def sample_writers(arm_table, arm_episodes, arm, write_csv, tmp_path, request):
    """For each format, a function that writes a valid log and returns its path and column map."""
    table = arm_table[:30]
    get_fixture = request.getfixturevalue
    arrays = {key: getattr(arm_episodes, key)[:31] for key in ("observations", "actions", "terminals")}
    arrays |= {key: arm_episodes.state_components[key][:31] for key in ("qpos", "qvel")}

    def save_file(name, write):
        write(tmp_path / name)
        return tmp_path / name

    def write_lerobot_sample():
        feature = {"dtype": "float32", "shape": [2], "names": ["shoulder", "elbow"]}
        lists = {"observation.state": pl.concat_list("^.*pos$"), "action": pl.concat_list("^.*ctrl$")}
        frames = table.select(**lists, episode_index=0, frame_index=pl.int_range(30))
        return get_fixture("write_lerobot")(dict.fromkeys(lists, feature), frames), None

    def write_minari_sample():
        pytest.importorskip("minari")
        episodes = bind_logs(write_csv(table), arm)
        return save_file(
            "minari", lambda path: write_minari(episodes, path, arm.action_low, arm.action_high)
        ), None

    def write_bag_sample(storage):
        fields = {"my/msg/Joints": "string[] name\nfloat64[] position\nfloat64[] effort"}
        rows = [(["shoulder", "elbow"], row[1:3].copy(), row[5:].copy()) for row in table.to_numpy()]
        path = get_fixture("write_custom_bag")(fields, lambda joints: [joints(*row) for row in rows], storage)
        return path, {"*.ctrl": "/joint_states/*/effort"}

    def write_column_map_sample():
        entries = (
            'gap = 0.05\ntime = { column = "time", unit = "s" }\n"*.ctrl" = { scale = 1.5, clip = [-1, 1] }'
        )
        return write_csv(table), save_file("map.toml", lambda path: path.write_text(entries))

    def write_exorl(path):
        ones = np.ones((31, 1))
        episode = {"observation": arrays["observations"], "action": arrays["actions"], "reward": ones}
        np.savez_compressed(path, **episode, discount=ones, physics=arm_episodes.states[:31])

    return {
        "csv": lambda: (write_csv(table, float_precision=4), None),
        "column map": write_column_map_sample,
        "parquet": lambda: (save_file("log.parquet", table.write_parquet), None),
        "npz": lambda: (save_file("log.npz", lambda path: np.savez(path, **arrays)), None),
        "exorl": lambda: (save_file("episode_0_30.npz", write_exorl).parent, None),
        "hdf5": lambda: (get_fixture("write_hdf5")(tmp_path / "log.h5", **arrays), None),
        "minari": write_minari_sample,
        "lerobot": write_lerobot_sample,
        "mcap": lambda: write_bag_sample("MCAP"),
        "sqlite": lambda: write_bag_sample("SQLITE3"),
    }


@pytest.mark.parametrize(
    "format", ["csv", "column map", "parquet", "npz", "exorl", "hdf5", "minari", "lerobot", "mcap", "sqlite"]
)
def test_corrupted_bytes_bind_or_raise(format, sample_writers, arm):
    path, columns = sample_writers[format]()
    rng = random.Random(0)
    assert try_bind_log(path, arm, columns)
    target = columns if format == "column map" else path
    files = sorted(file for file in (target, *target.rglob("*")) if file.is_file())
    for _ in range(NUM_ITERATIONS):
        file = rng.choice(files)
        original = file.read_bytes()
        file.write_bytes(mutate_bytes(original, rng))
        try_bind_log(path, arm, columns)
        file.write_bytes(original)


def corrupt_values(values, rng):
    """Return `values` with one, a range or all of them replaced or scaled by an extreme value."""
    values = np.array(values, float)
    start = rng.randrange(len(values))
    rows = rng.choice([slice(start, start + 1), slice(start, None), slice(start), slice(None)])
    with np.errstate(all="ignore"):
        values[rows] = rng.choice([1, values[rows]]) * rng.choice(EXTREME_VALUES)
    return values


@pytest.mark.parametrize(
    ("world_fixture", "table_fixture"), [("arm", "arm_table"), ("free_body", "free_body_table")]
)
def test_extreme_values_in_table_bind_or_raise(world_fixture, table_fixture, write_csv, request):
    world = request.getfixturevalue(world_fixture)
    original = request.getfixturevalue(table_fixture)
    rng = random.Random(0)
    outcomes = set()
    for _ in range(2 * NUM_ITERATIONS):
        table = original[: rng.choice([1, 2, 3, 40, 40, 40])]
        for name in rng.choices(["time", "time", *table.columns], k=rng.choice([1, 2])):
            table = table.with_columns(**{name: corrupt_values(table[name], rng)})
        table = table.drop(rng.choice([[], [], "time", "^.*vel.*$"]))
        outcomes.add(
            try_bind_log(
                write_csv(table), world, rng.choice([None, None, {"period": abs(rng.choice(EXTREME_VALUES))}])
            )
        )
    assert outcomes == {True, False}


@pytest.mark.parametrize("world", ["arm", "scalar_world"])
def test_malformed_arrays_bind_or_raise(world, arm_episodes, tmp_path, request):
    action_dim = 2 if world == "arm" else 1
    rng = random.Random(0)
    outcomes = set()
    original = {key: arm_episodes.state_components[key][:40] for key in ("qpos", "qvel")}
    original |= {"observations": original["qpos"][:, :1], "actions": arm_episodes.actions[:40, :action_dim]}
    original |= {"terminals": arm_episodes.terminals[:40], "rewards": np.ones(40)}
    mutations = [
        *[lambda array: corrupt_values(array, rng)] * 4,
        lambda array: array.astype(rng.choice(["f2", ">f8", "g", "i1", "u8", "?", "c8", "U3"])),
        lambda array: rng.choice([array[:0], array[:1], array[..., :0], array[..., None], array.flat[0]]),
    ]
    for _ in range(2 * NUM_ITERATIONS):
        arrays = original | rng.choice(
            [{}, {}, {"period": rng.choice(EXTREME_VALUES)}, {"timeouts": original["terminals"]}]
        )
        key = rng.choice([*original])
        with np.errstate(all="ignore"):
            np.savez(tmp_path / "log.npz", **arrays | {key: rng.choice(mutations)(original[key])})
        outcomes.add(try_bind_log(tmp_path / "log.npz", request.getfixturevalue(world)))
    assert outcomes == {True, False}
