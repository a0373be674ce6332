"""Anchors: paired observations of the same states, from the encoder's and the controller's sensors."""

import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.common import limits
from surefoot.common.atomic_writes import write_atomically
from surefoot.common.errors import SurefootError, format_names
from surefoot.common.paths import PathLike

ARRAY_KEYS = ("encoder_obs", "controller_obs")
MIN_ANCHOR_COUNT = 5
MAX_ANCHOR_COUNT = 1_000_000


@dataclass(frozen=True, eq=False)
class Anchors:
    """Paired observations. Row i of both arrays shows the same state.

    Attributes:
        encoder_obs: (num_anchors, ...) observations for the agent that supplies the encoder.
        controller_obs: (num_anchors, ...) observations for the agent that supplies the controller.
        notes: Warnings from collecting the anchors, which the stitching report repeats.
    """

    encoder_obs: np.ndarray
    controller_obs: np.ndarray
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_observations("encoder_obs", self.encoder_obs)
        _check_observations("controller_obs", self.controller_obs)
        if len(self.encoder_obs) != len(self.controller_obs):
            raise SurefootError(
                f"the anchors are not paired: encoder_obs has {len(self.encoder_obs):,} rows, "
                f"and controller_obs has {len(self.controller_obs):,}"
            )
        check_anchor_count(len(self))

    def __len__(self) -> int:
        return len(self.encoder_obs)

    def __getitem__(self, rows: Any) -> "Anchors":
        return Anchors(self.encoder_obs[rows], self.controller_obs[rows], self.notes)

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write both arrays to an .npz file.

        Args:
            path: The file to write.
            force: Overwrite the file if it exists.
        """
        with write_atomically(path, force) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, encoder_obs=self.encoder_obs, controller_obs=self.controller_obs)

    @staticmethod
    def from_source(source: Any) -> "Anchors":
        """Return anchors from an .npz file, a mapping with ARRAY_KEYS, or the two arrays in that order."""
        if isinstance(source, Anchors):
            return source
        if isinstance(source, str | os.PathLike):
            return _read_npz(Path(source).expanduser())
        if isinstance(source, Mapping):
            if not source.keys() >= set(ARRAY_KEYS):
                raise SurefootError(
                    f"anchors need the keys {' and '.join(ARRAY_KEYS)}, "
                    f"and these have: {format_names(map(str, source))}"
                )
            source = map(source.__getitem__, ARRAY_KEYS)  # lazy: reading an .npz entry may raise ValueError
        elif not (isinstance(source, tuple | list) and len(source) == 2):
            raise SurefootError(
                "anchors must be an .npz file or two arrays, (encoder_obs, controller_obs), "
                f"not this {type(source).__name__}"
            )
        try:
            encoder_obs, controller_obs = map(_to_numpy, source)
        except ValueError as error:
            raise SurefootError(f"the anchors cannot be read as arrays: {error}") from error
        return Anchors(encoder_obs, controller_obs)


def check_anchor_count(count: int) -> None:
    if not MIN_ANCHOR_COUNT <= count <= MAX_ANCHOR_COUNT:
        raise SurefootError(
            f"stitching needs between {MIN_ANCHOR_COUNT} and {MAX_ANCHOR_COUNT:,} anchors, not {count:,}"
        )


def _check_observations(name: str, observations: np.ndarray) -> None:
    if observations.dtype.kind not in "biuf" or observations.ndim == 0:
        raise SurefootError(
            f"{name} has dtype {observations.dtype} and shape {observations.shape}; "
            "expected a numeric array with one row for each anchor"
        )
    if observations.dtype.kind == "f":
        is_finite = np.isfinite(observations).all(axis=tuple(range(1, observations.ndim)))
        if not is_finite.all():
            raise SurefootError(
                f"row {is_finite.argmin()} of {name} is not finite; remove it from both arrays"
            )


def _to_numpy(values: Any) -> np.ndarray:
    """Convert an array-like or a PyTorch tensor, without importing PyTorch."""
    return values.numpy(force=True) if hasattr(values, "detach") else np.asarray(values)


def _read_npz(path: Path) -> Anchors:
    if not path.is_file():
        raise SurefootError(
            f"there is no file at {path}; anchors are an .npz file, or render, recolour or replay"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            uncompressed_bytes = sum(entry.file_size for entry in archive.infolist())
        limits.check_declared_values(path, uncompressed_bytes // 8, [path])
        with np.load(path, allow_pickle=False) as file:
            return Anchors.from_source(file)
    except zipfile.BadZipFile as error:
        raise SurefootError(
            f"{path} is not a valid .npz file ({error}); write it with numpy.savez"
        ) from error
