"""Reader for HDF5 files: D4RL's, d3rlpy's, and those with arbitrary array names."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.common.optional_imports import import_optional
from surefoot.common.storage import Arrays
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats import d4rl
from surefoot.logs.formats.named_arrays import convert_named_arrays, has_standard_layout
from surefoot.logs.formats.standard_arrays import (
    STANDARD_KEYS,
    STATE_KEYS,
    check_required_keys,
    concatenate_episodes,
    convert_arrays,
)
from surefoot.logs.formats.time_column import is_time_header
from surefoot.logs.log import Log

# From a dataset's path in the file to its array key.
_FLAT_KEYS = {key: key for key in (*STANDARD_KEYS, "episode_terminals")}
_FLAT_KEYS |= {f"infos/{key}": key for key in STATE_KEYS}
_D3RLPY_EPISODE_KEYS = {
    "observations": "observations",
    "actions": "actions",
    "rewards": "rewards",
    "terminated": "absorbing",
}


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `head` starts with the HDF5 signature."""
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return the log in an HDF5 file. The layout is detected from the dataset names."""
    name = str(path)
    with import_optional("h5py", "hdf5").File(path, "r") as file:
        if "num_episodes" in file:
            return convert_arrays(
                name, "d3rlpy", concatenate_episodes(name, _load_d3rlpy_episodes(path, file))
            )
        keys = {dataset_path: key for dataset_path, key in _FLAT_KEYS.items() if dataset_path in file}
        is_named = column_map.channels or any(map(is_time_header, set(file) - set(STANDARD_KEYS)))
        if is_named and not has_standard_layout([*file, *keys.values()], column_map):
            return _read_named_arrays(path, file, column_map)
        check_required_keys(name, dict.fromkeys([*file, *keys.values()]))
        [arrays] = _load_datasets(path, file, [keys])
        if "episode_terminals" not in arrays:
            return convert_arrays(name, "d4rl", d4rl.convert_transitions(name, arrays))
        if "version" not in file and "rewards" in arrays:  # before 1.0, a reward was on the next state's row
            arrays["reward"] = arrays.pop("rewards")
        return convert_arrays(name, "d3rlpy", d4rl.convert_transitions(name, arrays, "episode_terminals"))


def check_dataset_sizes(path: Path, datasets: Iterable[Any]) -> None:
    """Raise `SurefootError` if the h5py `datasets` of the file at `path` exceed the size limits."""
    value_count = 0
    for dataset in datasets:
        # A chunk is decompressed whole, and may be larger than its dataset.
        shape = max(dataset.shape or (), dataset.chunks or (), key=math.prod)
        value_count += limits.count_array_values(shape, dataset.dtype.itemsize)
    limits.check_declared_values(path, value_count, [path])


def _read_named_arrays(path: Path, file: Any, column_map: ColumnMap) -> Log:
    def load_arrays(keys: list[str]) -> Arrays:
        return _load_datasets(path, file, [{key: key for key in keys}])[0]

    keys: list[str] = []
    file.visit(keys.append)
    datasets = {key: file[key] for key in keys if hasattr(file[key], "dtype")}
    shapes = {
        key: dataset.shape if dataset.dtype.kind in "biuf" else None for key, dataset in datasets.items()
    }
    return convert_named_arrays(str(path), "hdf5", shapes, load_arrays, column_map)


def _load_datasets(path: Path, file: Any, key_maps: list[dict[str, str]]) -> list[Arrays]:
    """Return the arrays for each map from dataset path to array key, after checking their total size."""
    dataset_paths = [dataset_path for keys in key_maps for dataset_path in keys]
    for dataset_path in dataset_paths:
        if not hasattr(file[dataset_path], "dtype") or file[dataset_path].dtype.kind not in "biuf":
            raise SurefootError(f"{path}: {dataset_path} must be one numeric array")
    check_dataset_sizes(path, (file[dataset_path] for dataset_path in dataset_paths))
    return [
        {key: np.asarray(file[dataset_path][()]) for dataset_path, key in keys.items()} for keys in key_maps
    ]


def _load_d3rlpy_episodes(path: Path, file: Any) -> list[Arrays]:
    """Return the arrays of each episode in d3rlpy 2's layout, which has no state after the last action."""
    episode_count = int(_load_datasets(path, file, [{"num_episodes": "count"}])[0]["count"])
    if episode_count > len(file):
        raise SurefootError(f"{path} declares {episode_count:,} episodes, but has fewer; write it again")
    key_maps = [
        {f"{prefix}_{index}": key for prefix, key in _D3RLPY_EPISODE_KEYS.items()}
        for index in range(episode_count)
    ]
    return _load_datasets(path, file, key_maps)
