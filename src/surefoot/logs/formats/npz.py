"""Reader for NumPy archives: Surefoot's, OGBench's, D4RL's, ExORL's, and those with arbitrary array names."""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from surefoot.common import limits
from surefoot.common.episodes import COMMAND_PREFIX
from surefoot.common.errors import SurefootError
from surefoot.common.storage import Arrays
from surefoot.logs.column_map import ColumnMap
from surefoot.logs.formats import d4rl
from surefoot.logs.formats.named_arrays import convert_named_arrays, has_standard_layout
from surefoot.logs.formats.standard_arrays import STANDARD_KEYS, concatenate_episodes, convert_arrays
from surefoot.logs.log import Log

MAX_HEADER_BYTES = 1 << 14  # above NumPy's limit for an .npy header
_EXORL_KEYS = {"observation", "action", "reward", "discount"}
_KNOWN_KEYS = (*STANDARD_KEYS, *_EXORL_KEYS)


def can_read(path: Path, head: bytes) -> bool:
    """Return whether `path` is an .npz file or a directory of ExORL episodes."""
    if path.is_dir():
        return bool(_list_exorl_files(path))
    return head.startswith(b"PK") and (b".npy" in head or path.suffix == ".npz")


def read_log(path: Path, column_map: ColumnMap) -> Log:
    """Return the log in an .npz file or an ExORL directory. The layout is detected from the array names."""
    name = str(path)
    if path.is_dir():
        return _read_exorl_files(path, _list_exorl_files(path))
    with zipfile.ZipFile(path) as archive:
        keys = [filename.removesuffix(".npy") for filename in archive.namelist()]
    if _EXORL_KEYS.issubset(keys):
        return _read_exorl_files(path, [path])
    if not has_standard_layout(keys, column_map):
        return _read_named_arrays(path, keys, column_map)
    is_d4rl = not {"timeouts", "next_observations"}.isdisjoint(keys)
    selected_keys = {*_KNOWN_KEYS, *(key for key in keys if key.startswith(COMMAND_PREFIX) and not is_d4rl)}
    limits.check_declared_values(path, _count_declared_values(path, selected_keys), [path])
    arrays = _load_arrays(path, selected_keys)
    if is_d4rl:
        return convert_arrays(name, "d4rl", d4rl.convert_transitions(name, arrays))
    return convert_arrays(name, "npz", arrays)


def _read_named_arrays(path: Path, keys: list[str], column_map: ColumnMap) -> Log:
    def load_selected_arrays(selected_keys: list[str]) -> Arrays:
        limits.check_declared_values(path, _count_declared_values(path, selected_keys), [path])
        arrays = _load_arrays(path, selected_keys)
        return {key: arrays[key] for key in selected_keys}

    headers = {key: _read_header(member) for key, member in _open_members(path, keys) if member}
    standard_value_count = sum(
        limits.count_array_values(shape, dtype.itemsize)
        for key, (shape, dtype) in headers.items()
        if key in STANDARD_KEYS
    )
    limits.check_declared_values(path, standard_value_count, [path])
    shapes = {key: shape if dtype.kind in "biuf" else None for key, (shape, dtype) in headers.items()}
    return convert_named_arrays(str(path), "npz", shapes, load_selected_arrays, column_map)


def _read_header(member: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and the data type that an .npy file declares."""
    header = io.BytesIO(member.read(MAX_HEADER_BYTES))
    is_first_version = npy.read_magic(header) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(header)
    return shape, dtype


def _open_members(path: Path, keys: Collection[str]) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield the key of each array in the archive, with its open file if the key is in `keys`, else None."""
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if (key := entry.filename.removesuffix(".npy")) not in keys:
                yield key, None
                continue
            # `zipfile` does not bound the output of a read for the other compression methods.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise SurefootError(
                    f"{path} uses a compression other than deflate; write it with numpy.savez"
                )
            with archive.open(entry) as member:
                yield key, member


def _count_declared_values(path: Path, keys: Collection[str] = _KNOWN_KEYS) -> int:
    """Return the number of values that the headers of the arrays `keys` declare."""
    value_count = 0
    for key, member in _open_members(path, keys):
        if member:
            shape, dtype = _read_header(member)
            if dtype.hasobject:
                raise SurefootError(f"{path}: {key} is a pickle, which is never loaded; save it as numbers")
            value_count += limits.count_array_values(shape, dtype.itemsize)
    return value_count


def _load_arrays(path: Path, keys: Collection[str] = _KNOWN_KEYS) -> Arrays:
    """Return the arrays `keys`, and an empty array for every other key so that messages can list it."""
    return {
        key: npy.read_array(member, allow_pickle=False) if member else np.empty(0)
        for key, member in _open_members(path, keys)
    }


def _list_exorl_files(directory: Path) -> list[Path]:
    """Return the episode files in `directory` or in its `buffer` subdirectory, in recording order."""
    files = [*directory.glob("*.npz"), *directory.glob("buffer/*.npz")]
    matches = [(re.fullmatch(r"(?:episode|\d+T\d+)_(\d+)_\d+", file.stem), file) for file in files]
    return [file for _, file in sorted((int(match[1]), file) for match, file in matches if match)]


def _read_exorl_files(path: Path, files: list[Path]) -> Log:
    limits.check_declared_values(path, sum(map(_count_declared_values, files)), files)
    episodes = [_load_exorl_episode(file) for file in files]
    return convert_arrays(str(path), "exorl", concatenate_episodes(str(path), episodes))


def _load_exorl_episode(path: Path) -> Arrays:
    """Return one episode with action t taken at observation t. In the file, action t leads to it."""
    arrays = _load_arrays(path)
    if missing_keys := sorted(_EXORL_KEYS - arrays.keys()):
        raise SurefootError(f"{path} is named like an ExORL episode, but lacks {', '.join(missing_keys)}")
    return {
        "observations": arrays["observation"],
        "actions": np.roll(arrays["action"], -1, axis=0),
        "rewards": np.roll(arrays["reward"], -1, axis=0),
        "absorbing": (arrays["discount"][-1] == 0).all(),
        **({"physics": arrays["physics"]} if "physics" in arrays else {}),
    }
