"""Reader for Minari datasets, in any of Minari's storage formats."""

from pathlib import Path
from typing import Any

import numpy as np

from surefoot.common import limits
from surefoot.common.errors import SurefootError
from surefoot.common.optional_imports import import_optional, make_missing_library_error
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats import hdf5, parquet
from surefoot.logs.formats.minari_writer import HDF5_NAME, METADATA_NAME, STORAGE_MODULE
from surefoot.logs.formats.standard_arrays import STATE_KEYS, concatenate_episodes, convert_arrays
from surefoot.logs.log import Log


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `path` is a Minari dataset's directory, its `data` directory, or its HDF5 file."""
    return _find_data_directory(path) is not None


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return a dataset's observations, actions and rewards, and the simulator state in its `infos`."""
    storage_class = import_optional(STORAGE_MODULE, "minari").MinariStorage
    data_directory = _find_data_directory(path)
    assert data_directory is not None
    limits.check_metadata_size(data_directory / METADATA_NAME)
    metadata = storage_class.read_raw_metadata(data_directory)
    if not metadata.keys() >= {"observation_space", "action_space"}:
        # To get the spaces, Minari would import and run the environment that the file names.
        raise SurefootError(f"{path} does not record its spaces; save it again with Minari 0.5 or newer")
    try:
        storage = storage_class.read(data_directory)
    except ImportError as error:
        raise make_missing_library_error(f"Minari's {metadata['data_format']} storage", "minari") from error
    spaces = {"observations": storage.observation_space, "actions": storage.action_space}
    for key, space in spaces.items():
        if not _is_numeric_space(space):
            raise SurefootError(f"{path} has images or text in its {key}; only numbers can be read")
    _check_storage_size(path, data_directory, metadata["data_format"])
    episodes = []
    notes = set()
    for stored_episode in storage.get_episodes(range(storage.total_episodes)):
        episode = {key: _flatten_samples(space, stored_episode[key]) for key, space in spaces.items()}
        episode["actions"] = np.pad(episode["actions"], ((0, 1), (0, 0)))
        episode["absorbing"] = np.asarray(np.any(stored_episode["terminations"][-1:]))
        if not metadata.get("reward_free"):
            episode["rewards"] = np.append(stored_episode["rewards"], 0)
        for key in set(STATE_KEYS) & set(stored_episode["infos"] or ()):
            if len(stored_episode["infos"][key]) == len(episode["observations"]):
                episode[key] = np.asarray(stored_episode["infos"][key])
            else:
                notes.add(f"dropped infos/{key}, which does not have a row for each observation")
        episodes.append(episode)
    arrays = concatenate_episodes(str(path), episodes)
    if "period" in metadata:
        arrays["period"] = np.asarray(metadata["period"])
    return convert_arrays(str(path), "minari", arrays, sorted(notes))


def _find_data_directory(path: Path) -> Path | None:
    """Return the directory with the dataset's metadata file, or None."""
    for directory in (path.parent,) if path.name == HDF5_NAME else (path / "data", path):
        has_episodes = (directory / HDF5_NAME).is_file() or (directory / "0" / METADATA_NAME).is_file()
        if has_episodes and (directory / METADATA_NAME).is_file():
            return directory
    return None


def _is_numeric_space(space: Any) -> bool:
    """Return whether a Gymnasium space has no text and no images, whose decoded size has no bound."""
    if (subspaces := getattr(space, "spaces", None)) is not None:
        return all(map(_is_numeric_space, subspaces.values() if isinstance(subspaces, dict) else subspaces))
    shape = space.shape
    return shape is not None and not (space.dtype == np.uint8 and len(shape) > 1 and min(shape[:2]) >= 32)


def _check_storage_size(path: Path, data_directory: Path, data_format: str) -> None:
    """Check every stored array, since Minari loads whole episodes regardless of the metadata's sizes."""
    if data_format == "hdf5":
        h5py = import_optional("h5py", "minari")
        hdf5_path = data_directory / HDF5_NAME
        object_paths: list[str] = []
        link_paths: list[str] = []
        with h5py.File(hdf5_path, "r") as file:
            file.visit(object_paths.append)
            file.visit_links(link_paths.append)
            if len(link_paths) != len(object_paths):  # a link can repeat an array, or refer to another file
                raise SurefootError(f"{hdf5_path} has HDF5 links, which Minari does not write; save it again")
            nodes = map(file.get, object_paths)
            hdf5.check_dataset_sizes(hdf5_path, (node for node in nodes if isinstance(node, h5py.Dataset)))
        return
    files = [file for file in data_directory.glob("*/**/*") if file.is_file() and file.name != METADATA_NAME]
    if data_format == "parquet":
        parquet.check_declared_size(path, [file for file in files if not file.name.startswith((".", "_"))])
    else:
        limits.check_file_size(path, sum(file.stat().st_size for file in files))


def _flatten_samples(space: Any, values: Any) -> np.ndarray:
    """Return `values` as (rows, dim), with the subspaces of a Dict or a Tuple in Gymnasium's order."""
    if isinstance(values, dict | tuple):
        keys = space.keys() if isinstance(values, dict) else range(len(values))
        return np.concatenate([_flatten_samples(space[key], values[key]) for key in keys], axis=1)
    return np.reshape(values, (len(values), -1))
