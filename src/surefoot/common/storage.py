"""Reading and writing of artifacts: the directories that store a model, policy or checkpoint.

An artifact is a manifest, `surefoot.json`, and one `arrays-HASH.safetensors`. The arrays are written first,
under a new name. The manifest, which holds their hash, is replaced last, so a reader gets the old contents or
the new ones, never a mixture. `surefoot.common.locks` serializes the writers of one output.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from surefoot.common import locks
from surefoot.common.atomic_writes import explain_write_errors, sync_file
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike, check_output_path

# An artifact declares the oldest version that can represent it, so that older readers open all that they can.
BASE_FORMAT_VERSION = 1
COMMANDS_FORMAT_VERSION = 2  # a policy with run-time commands
STAGES_FORMAT_VERSION = 2  # a model or policy with stages
TRANSFORMER_FORMAT_VERSION = 2  # one whose belief encoder has a transformer
MAX_FORMAT_VERSION = COMMANDS_FORMAT_VERSION
MANIFEST_NAME = "surefoot.json"
MAX_READ_ATTEMPTS = 20
Arrays = dict[str, np.ndarray]
Record = dict[str, Any]  # JSON-serializable


def check_artifact_directory(path: PathLike, force: bool, kind: str = "model") -> Path:
    """Return `path`, expanded, if an artifact of this `kind` can be written there.

    Even with `force`, an artifact cannot replace one of another kind.
    """
    directory = check_output_path(path, force)
    if os.path.lexists(directory) and not directory.is_dir():
        raise SurefootError(f"{path} is a file, and a {kind} is saved as a directory; choose another name")
    existing_kind = kind
    with suppress(SurefootError):  # a missing or corrupted artifact may be replaced
        existing_kind = read_manifest(directory)["kind"]
    if existing_kind != kind:
        raise SurefootError(
            f"{path} holds a {existing_kind}, so a {kind} cannot replace it; choose another name"
        )
    return directory


def save_artifact(
    path: PathLike,
    kind: str,
    record: Record,
    arrays: Arrays,
    force: bool = False,
    format_version: int = BASE_FORMAT_VERSION,
) -> None:
    """Write `record` and `arrays` atomically to the directory `path`, as an artifact of this `kind`."""
    directory = check_artifact_directory(path, force, kind)
    with locks.lock_directory(directory) as staging_directory:
        check_artifact_directory(path, force, kind)  # another writer may have finished first
        staged_arrays = staging_directory / "arrays.safetensors"
        staged_manifest = staging_directory / MANIFEST_NAME
        with explain_write_errors(directory):
            _write_arrays(arrays, staged_arrays)
            digest = _hash_file(staged_arrays)
            content = {"format": format_version, "kind": kind, "arrays": digest, **record}
            staged_manifest.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
            sync_file(staged_arrays)
            sync_file(staged_manifest)
        stale_files = _find_saved_arrays(directory) - {_get_arrays_path(directory, digest)}
        staged_arrays.replace(_get_arrays_path(directory, digest))
        staged_manifest.replace(directory / MANIFEST_NAME)
        for file in stale_files:
            file.unlink()


def is_artifact_file_name(name: str) -> bool:
    """Return whether `save_artifact` may write a file called `name` in its directory."""
    return name == MANIFEST_NAME or bool(re.fullmatch(r"arrays-[0-9a-f]{16}\.safetensors", name))


def _find_saved_arrays(directory: Path) -> set[Path]:
    """Return the array files of an artifact: the manifest's, and any named by the hash of its content."""
    current_file = None
    with suppress(SurefootError):
        current_file = _get_arrays_path(directory, read_manifest(directory)["arrays"])
    return {
        file
        for file in directory.glob("arrays-*")
        if is_artifact_file_name(file.name)
        and file.is_file()
        and (file == current_file or file == _get_arrays_path(directory, _hash_file(file)))
    }


def _write_arrays(arrays: Arrays, file: Path) -> None:
    safetensors.numpy.save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, file)
    file.chmod(file.parent.stat().st_mode & 0o666)  # safetensors makes its files private


def read_manifest(path: PathLike) -> Record:
    """Return the manifest of the artifact in the directory `path`, with its format version checked."""
    file = Path(path).expanduser() / MANIFEST_NAME
    if not file.is_file():
        raise SurefootError(f"{path} is not a saved model or policy: it has no {MANIFEST_NAME}")
    try:
        record: Record = json.loads(file.read_bytes())
        version = int(record["format"])
        for key in ("kind", "arrays"):
            if key not in record:
                raise KeyError(key)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise SurefootError(f"{file} is truncated or corrupted ({error}); copy it again") from error
    if version > MAX_FORMAT_VERSION:
        raise SurefootError(
            f"{path} has format {version}, and this version reads up to {MAX_FORMAT_VERSION}; "
            "upgrade Surefoot"
        )
    return record


def remove_artifact(directory: Path) -> None:
    """Delete the manifest and the arrays in `directory`, and leave any other file."""
    arrays_path = _get_arrays_path(directory, read_manifest(directory)["arrays"])
    (directory / MANIFEST_NAME).unlink()
    arrays_path.unlink()


@contextmanager
def open_artifact(path: PathLike, kind: str) -> Iterator[tuple[Record, Arrays]]:
    """Yield an artifact's manifest and arrays. A KeyError or TypeError in the block counts as corruption."""
    record, arrays = _read_artifact(path, kind)
    try:
        yield record, arrays
    except (KeyError, TypeError) as error:
        raise SurefootError(f"{path} is corrupted ({error!r}); copy the {kind} again") from error


def _read_artifact(path: PathLike, kind: str) -> tuple[Record, Arrays]:
    """Return the manifest and its arrays. A reader takes no lock, so it retries if a writer replaces them."""
    for _ in range(MAX_READ_ATTEMPTS):
        record = read_manifest(path)
        if record["kind"] != kind:
            raise SurefootError(f"{path} is a {record['kind']}, but a {kind} is expected")
        file = _get_arrays_path(Path(path).expanduser(), record["arrays"])
        with suppress(FileNotFoundError):
            if file.is_file():
                if _hash_file(file) != record["arrays"]:
                    break
                return record, safetensors.numpy.load_file(file)
    raise SurefootError(f"{file} is missing, truncated or corrupted; copy the {kind} again")


def get_required_format_version(arrays: Mapping[str, np.ndarray]) -> int:
    """Return the oldest format version whose readers know every component in `arrays`."""
    versions = {"stages": STAGES_FORMAT_VERSION, "belief/transformer": TRANSFORMER_FORMAT_VERSION}
    present_versions = (version for prefix, version in versions.items() if select_by_prefix(prefix, arrays))
    return max(present_versions, default=BASE_FORMAT_VERSION)


def add_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return `arrays` with each name changed to `prefix/name`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def select_by_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return the arrays named `prefix/...`, without that prefix: the inverse of `add_prefix`."""
    group_prefix = f"{prefix}/"
    return {
        name.removeprefix(group_prefix): array
        for name, array in arrays.items()
        if name.startswith(group_prefix)
    }


def round_trip_json(record: Record) -> Record:
    """Return `record` encoded as JSON and decoded, for comparison with a loaded record."""
    return json.loads(json.dumps(record))


def _hash_file(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]


def _get_arrays_path(directory: Path, digest: str) -> Path:
    return directory / f"arrays-{digest}.safetensors"
