"""Resolves the models and worlds that a grid file names. Paths are relative to that file."""

import functools
from pathlib import Path

from surefoot import api
from surefoot.benchmark.cache_keys import check_model_hash
from surefoot.common import storage
from surefoot.policies.foundation.model import Model


def resolve_world_name(name: str, directory: Path) -> str:
    """Return the path of `name` under `directory` if it exists, and otherwise `name`."""
    path = directory / Path(name).expanduser()
    return str(path) if path.exists() else name


def resolve_model_name(name: str, directory: Path) -> str:
    """Return the path of `name` under `directory` if a model is saved there, and otherwise `name`."""
    path = directory / Path(name).expanduser()
    return str(path) if (path / storage.MANIFEST_NAME).exists() else name


@functools.lru_cache(4)
def load_memoized_model(model_path: str, expected_hash: str) -> Model:
    """Return the model, which all callers in this process share and none may modify."""
    check_model_hash(model_path, expected_hash)
    return api.load(model_path)
