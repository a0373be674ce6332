"""Content hashes that identify cached cells, models and datasets."""

import hashlib
import json

from surefoot import registry
from surefoot.common import storage
from surefoot.common.errors import SurefootError
from surefoot.worlds.base import World


def hash_json(value: object) -> str:
    """Return a hash of a JSON value that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def hash_world(world: World) -> str:
    record, files = world.serialize()
    file_hashes = [hashlib.sha256(content.tobytes()).hexdigest() for content in files.values()]
    return hash_json([record, file_hashes])


def hash_model(model_path: str) -> str:
    """Return a hash of a saved model's arrays and world. Its training time and metrics are left out."""
    manifest = storage.read_manifest(registry.resolve_model_path(model_path))
    return hash_json([manifest.get(key) for key in ("arrays", "world", "reward_features")])


def check_model_hash(model_path: str, expected_hash: str) -> None:
    """Raise SurefootError if this worker's copy of the model differs from the client's."""
    if hash_model(model_path) != expected_hash:
        raise SurefootError(f"this worker's copy of {model_path} is not the one that the grid started with")
