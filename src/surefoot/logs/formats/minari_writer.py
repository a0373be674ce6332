"""Writer for Minari datasets in the HDF5 storage format."""

import io
import json
import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from surefoot.common import locks
from surefoot.common.atomic_writes import explain_write_errors, sync_file
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.optional_imports import import_optional
from surefoot.common.paths import PathLike, check_output_path, is_empty_directory
from surefoot.logs.formats.standard_arrays import STATE_KEYS

STORAGE_MODULE = "minari.dataset.minari_storage"
HDF5_NAME = "main_data.hdf5"
METADATA_NAME = "metadata.json"


def write_minari(
    episodes: Episodes,
    path: PathLike,
    action_low: np.ndarray,
    action_high: np.ndarray,
    force: bool = False,
) -> None:
    """Write the directory that `minari.MinariDataset(path / "data")` loads, with qpos and qvel in `infos`.

    With `force`, the two files of an existing dataset are replaced, and any others are preserved.
    """
    path = check_minari_output(path, force)
    with locks.lock_directory(path) as staging_directory:
        check_minari_output(path, force)  # another writer may have finished first
        with explain_write_errors(path):
            _write_data(episodes, staging_directory, path.resolve().name, action_low, action_high)
        data_directory = path / "data"
        if data_directory.exists():
            for name in (HDF5_NAME, METADATA_NAME):
                (staging_directory / name).replace(data_directory / name)
        else:
            staging_directory.rename(data_directory)


def check_minari_output(path: PathLike, force: bool) -> Path:
    """Return `path`, expanded, if `write_minari` can write there."""
    path = check_output_path(path, force)
    if path.exists() and not (is_empty_directory(path) or _is_written_by_surefoot(path / "data")):
        raise SurefootError(
            f"{path} is not a Minari dataset that Surefoot wrote, so it is not overwritten; "
            "choose another name"
        )
    for module in ("minari", "h5py"):
        import_optional(module, "minari")
    return path


def _is_written_by_surefoot(data_directory: Path) -> bool:
    try:
        return {"period", "reward_free"} <= set(json.loads((data_directory / METADATA_NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _write_data(
    episodes: Episodes, directory: Path, name: str, action_low: np.ndarray, action_high: np.ndarray
) -> None:
    from gymnasium.spaces import Box

    minari_storage = import_optional(STORAGE_MODULE, "minari").MinariStorage.new(
        directory,
        observation_space=Box(-np.inf, np.inf, episodes.observations.shape[1:], np.float32),
        action_space=Box(np.asarray(action_low, np.float32), np.asarray(action_high, np.float32)),
    )
    components = episodes.state_components
    has_rewards = "reward" in components and not np.isnan(components["reward"]).any()
    rewards = components["reward"][:, 0] if has_rewards else np.zeros(len(episodes))
    boundaries = [0, *(np.flatnonzero(episodes.terminals) + 1).tolist()]
    row_ranges = [(start, stop) for start, stop in pairwise(boundaries) if stop - start > 1]
    (directory / HDF5_NAME).write_bytes(_encode_hdf5(episodes, rewards, row_ranges))
    name = re.sub(r"[^\w-]", "-", name)
    minari_storage.update_metadata(
        {
            "dataset_id": name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0",
            "minari_version": import_optional("minari", "minari").__version__,
            "total_episodes": len(row_ranges),
            "total_steps": sum(stop - start - 1 for start, stop in row_ranges),
            "dataset_size": minari_storage.get_size(),
            "period": episodes.period,
            "reward_free": not has_rewards,
        }
    )
    for file in directory.iterdir():
        sync_file(file)


def _encode_hdf5(episodes: Episodes, rewards: np.ndarray, row_ranges: list[tuple[int, int]]) -> memoryview:
    """Return Minari's HDF5 file, with an episode for each (start, stop) in `row_ranges`.

    It is built in memory. Minari writes to disk, where HDF5 crashes the process after a failed write.
    """
    buffer = io.BytesIO()
    states = {
        key: array for key, array in episodes.state_components.items() if key in STATE_KEYS and array.shape[1]
    }
    with import_optional("h5py", "minari").File(buffer, "w", track_order=True) as file:
        for index, (start, stop) in enumerate(row_ranges):
            terminations = episodes.absorbing[start + 1 : stop]
            arrays = {
                "observations": episodes.observations[start:stop].astype(np.float32),
                "actions": episodes.actions[start : stop - 1].astype(np.float32),
                "rewards": rewards[start + 1 : stop],
                "terminations": terminations,
                "truncations": episodes.terminals[start + 1 : stop] & ~terminations,
                **{f"infos/{key}": array[start:stop] for key, array in states.items()},
            }
            group = file.create_group(f"episode_{index}")
            group.attrs.update(id=index, total_steps=stop - start - 1)
            group.create_group("infos")
            for key, array in arrays.items():
                group.create_dataset(key, data=array)
    return buffer.getbuffer()
