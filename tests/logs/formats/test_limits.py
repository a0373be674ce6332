"""Decompression bombs are rejected before they are read, and no log file executes code."""

import json
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.logs import load_log
from surefoot.logs.formats import parquet
from surefoot.logs.formats.minari_writer import write_minari

# VmHWM is the peak memory of this process alone; `getrusage` would include its parent's.
READ_FILES_SCRIPT = """
import re, sys
from pathlib import Path
from surefoot.common.errors import SurefootError
from surefoot.logs import load_log
from surefoot.common.config_parsing import read_toml

for path in map(Path, sys.argv[1:]):
    try:
        (read_toml if path.suffix == ".toml" else load_log)(path)
        print(path, "was read")
    except SurefootError as error:
        print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def write_npz_header(path, shape, dtype="<f8", zero_byte_count=0):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("actions.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
        file.write(bytes(zero_byte_count))


@pytest.fixture
def write_minari_dataset(arm_episodes, arm, tmp_path):
    pytest.importorskip("minari")

    def write_dataset(name, dropped_keys=(), **changes):
        write_minari(arm_episodes, tmp_path / name, arm.action_low, arm.action_high)
        file = tmp_path / name / "data/metadata.json"
        metadata = json.loads(file.read_text()) | changes
        file.write_text(
            json.dumps({key: value for key, value in metadata.items() if key not in dropped_keys})
        )
        return tmp_path / name

    return write_dataset


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_decompression_bombs_raise_within_memory_limit(write_minari_dataset, write_custom_bag, tmp_path):
    h5py = pytest.importorskip("h5py")
    write_npz_header(tmp_path / "header.npz", (10**12, 8))
    write_npz_header(tmp_path / "rows.npz", (10**12, 0))
    write_npz_header(tmp_path / "text.npz", (100,), "S100000000")
    write_npz_header(tmp_path / "zeros.npz", (25 * 10**6,), "i1", zero_byte_count=25 * 10**6)
    with h5py.File(tmp_path / "unwritten.h5", "w") as file:
        for key in ("observations", "actions"):
            file.create_dataset(key, (10**8, 2), float, chunks=True)
    with h5py.File(tmp_path / "chunk.h5", "w") as file:
        for key in ("observations", "actions"):
            file.create_dataset(key, (2,), float, maxshape=(None,), chunks=(10**8,), compression="gzip")
    with h5py.File(write_minari_dataset("infos") / "data/main_data.hdf5", "a") as file:
        file.create_dataset("episode_0/infos/extra", (3 * 10**8,), float, chunks=True)
    write_minari_dataset("metadata", description="x" * 10**7)
    lists = pl.Series("q", np.zeros((3000, 8000), np.int8)).arr.to_list()
    lists.to_frame().write_parquet(tmp_path / "lists.parquet")
    wide_csv = ",".join(f"c{index}" for index in range(3000)) + "\n" + (",".join("1" * 3000) + "\n") * 200
    (tmp_path / "blank.csv").write_text(wide_csv + "\n" * 100_000)
    directory = write_custom_bag(
        {"my/msg/A": "int8 a"},
        lambda message_class: [message_class(1)],
        stored_definition="string[100000000] a",
    )
    next(directory.glob("*.mcap")).rename(tmp_path / "definition.mcap")
    (directory / "empty.mcap").touch()
    (directory / "metadata.yaml").write_text("- a\n" * 3_000_000)
    for name, size in [("long.toml", 2 * 10**9), ("long.csv", 20 * 10**9)]:
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)  # sparse
    (tmp_path / "key.toml").write_text("a." * 20_000 + "a = 1")
    (tmp_path / "tables.toml").write_text("a = " + "{ a = " * 100 + "1" + "}" * 100)
    (tmp_path / "lists.toml").write_text("a = " + "[" * 100_000)
    (tmp_path / "number.toml").write_text("a = 0x" + "f" * 100_000)

    paths = sorted(tmp_path.iterdir())
    output = subprocess.check_output([sys.executable, "-c", READ_FILES_SCRIPT, *paths], text=True, timeout=60)
    *messages, kilobytes = output.splitlines()
    assert len(messages) == len(paths) == 18
    assert [message for message in messages if "over the limit" not in message] == []
    assert int(kilobytes) < 400_000


def test_parquet_metadata_counts_list_elements(tmp_path):
    table = pl.DataFrame({"a": [1] * 40, "q": [[0] * 500] * 40})
    table.write_parquet(tmp_path / "a.parquet", row_group_size=20)
    counts = {name: parquet.count_declared_values(tmp_path / "a.parquet", [name]) for name in table.columns}
    assert counts == pytest.approx({"a": 40, "q": 20_000}, rel=0.01)
    assert parquet.count_declared_values(tmp_path / "a.parquet") == sum(counts.values())


def test_parquet_column_selection_handles_dotted_names(tmp_path):
    path = tmp_path / "a.parquet"
    pl.DataFrame(
        {"observation.state": [[0] * 500] * 40, "observation.images": [[0] * 900] * 40}
    ).write_parquet(path)
    assert parquet.list_columns(path) == ["observation.state", "observation.images"]
    assert parquet.count_declared_values(path, ["observation.state"]) == pytest.approx(20_000, rel=0.01)


def test_bag_with_oversized_chunk_raises(write_custom_bag, monkeypatch):
    path = write_custom_bag(
        {"my/msg/A": "int8 a"}, lambda message_class: [message_class(1), message_class(2)]
    )
    monkeypatch.setattr(limits, "MAX_CHUNK_BYTES", 10)
    for log_path in (path, *path.glob("*.mcap")):
        with pytest.raises(SurefootError, match="chunk over the limit"):
            load_log(log_path)


def test_minari_links_and_images_raise(write_minari_dataset):
    import h5py

    path = write_minari_dataset("linked")
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        file["episode_0/infos/again"] = file["episode_1/observations"]
    with pytest.raises(SurefootError, match="HDF5 links"):
        load_log(path)
    bounds = {"low": [[0] * 32] * 32, "high": [[255] * 32] * 32}
    space = json.dumps({"type": "Box", "dtype": "uint8", "shape": [32, 32], **bounds})
    with pytest.raises(SurefootError, match="images or text in its observations"):
        load_log(write_minari_dataset("images", observation_space=space))


def test_pickle_is_never_loaded(arm_episodes, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    pickled = np.array([Marker()] * len(arm_episodes))
    np.savez(tmp_path / "a.npz", observations=arm_episodes.observations, actions=pickled)
    with pytest.raises(SurefootError, match="pickle"):
        load_log(tmp_path / "a.npz")
    np.savez(
        tmp_path / "b.npz",
        observations=arm_episodes.observations,
        actions=arm_episodes.actions,
        infos=pickled,
    )
    assert len(load_log(tmp_path / "b.npz")) == len(arm_episodes)
    assert not (tmp_path / "ran").exists()


def test_minari_env_spec_is_never_imported(write_minari_dataset, arm_episodes, tmp_path, monkeypatch):
    from gymnasium.envs.registration import EnvSpec

    (tmp_path / "marker.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    spec = EnvSpec("Marker-v0", "marker:Env").to_json()
    assert len(load_log(write_minari_dataset("complete", env_spec=spec))) == len(arm_episodes)
    with pytest.raises(SurefootError, match="does not record its spaces"):
        load_log(write_minari_dataset("no_action_space", ["action_space"], env_spec=spec))
    with pytest.raises(SurefootError):
        load_log(write_minari_dataset("null", env_spec=spec, action_space=None))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "line", ["int8 a\nint8 B={}", "int8 a\nstring B='+{}+'", 'int8 a\nstring B="""+{}+"""']
)
def test_bag_message_definition_is_never_executed(line, write_custom_bag, tmp_path):
    """rosbags generates Python source from message definitions."""
    stored_definition = line.format(f"open({str(tmp_path / 'ran')!r}, 'w')")
    path = write_custom_bag(
        {"my/msg/A": "int8 a"},
        lambda message_class: [message_class(1), message_class(2)],
        stored_definition=stored_definition,
    )
    with suppress(SurefootError):
        load_log(next(path.glob("*.mcap")))
    assert not (tmp_path / "ran").exists()
