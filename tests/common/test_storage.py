"""Saving and loading artifacts."""

import json

import numpy as np
import pytest

import surefoot as sf
from surefoot import registry
from surefoot.common import locks, storage


@pytest.fixture
def model_directory(walker_model, tmp_path):
    walker_model.save(tmp_path / "model")
    return tmp_path / "model"


def test_model_and_policy_round_trip(walker_model, model_directory, tmp_path):
    policy = sf.load(model_directory).prompt("run")
    np.testing.assert_array_equal(policy.latent, walker_model.prompt("run").latent)
    policy.save(tmp_path / "policy")
    loaded_policy = sf.load_policy(tmp_path / "policy")
    obs = np.random.default_rng(0).normal(size=(5, 24))
    np.testing.assert_array_equal(loaded_policy.step(obs)[0], policy.step(obs)[0])
    assert (loaded_policy.task, loaded_policy.evidence) == ("run", policy.evidence)
    assert {file.suffix for file in model_directory.iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_truncated_file_error_names_the_file(model_directory, pattern):
    (file,) = model_directory.glob(pattern)
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(sf.SurefootError, match=f"{file.name} is .*truncated"):
        sf.load(model_directory)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": storage.MAX_FORMAT_VERSION + 1}, "upgrade"),
        ({"format": float("inf")}, "corrupted"),
        ({"kind": "policy"}, "is a policy"),
        ({"world": {}}, "corrupted"),
        ({"world": 3}, "corrupted"),
    ],
)
def test_invalid_manifest_raises(model_directory, change, message):
    file = model_directory / storage.MANIFEST_NAME
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(sf.SurefootError, match=message):
        sf.load(model_directory)


def test_overwrite_requires_force_and_same_kind(walker_model, model_directory):
    with pytest.raises(sf.SurefootError, match="force=True"):
        walker_model.save(model_directory)
    with pytest.raises(sf.SurefootError, match="holds a model"):
        walker_model.prompt("walk").save(model_directory, force=True)
    assert sf.load(model_directory).training == walker_model.training


def test_failed_save_preserves_previous_contents(tmp_path):
    storage.save_artifact(tmp_path, "example", {"value": 1}, {"a": np.zeros(3)})
    with pytest.raises(TypeError):
        storage.save_artifact(tmp_path, "example", {"value": object()}, {"a": np.ones(3)}, force=True)
    with storage.open_artifact(tmp_path, "example") as (record, arrays):
        assert (record["value"], arrays["a"].tolist()) == (1, [0, 0, 0])
    storage.save_artifact(tmp_path, "example", {"value": 2}, {"a": np.full(3, 2)}, force=True)
    assert len(list(tmp_path.iterdir())) == 2


def test_save_removes_only_stale_staged_files(tmp_path):
    (tmp_path / locks.WORK_DIRECTORY_PREFIX).mkdir()
    (tmp_path / locks.WORK_DIRECTORY_PREFIX / ".tmpAb3dEf").touch()
    storage.save_artifact(tmp_path, "example", {}, {"a": np.zeros(3)})
    unrelated_names = {
        ".tmpnotes1",
        ".surefoot-incoming-notes",
        "arrays-backup.safetensors",
        "arrays-0123456789abcdef.safetensors",
        "my-arrays-0123456789abcdef.safetensors",
    }
    for name in unrelated_names:
        (tmp_path / name).touch()
    storage.save_artifact(tmp_path, "example", {}, {"a": np.ones(3)}, force=True)
    arrays_name = f"arrays-{storage.read_manifest(tmp_path)['arrays']}.safetensors"
    assert {path.name for path in tmp_path.iterdir()} == {
        *unrelated_names,
        arrays_name,
        storage.MANIFEST_NAME,
    }


@pytest.mark.parametrize("name", registry.BUNDLED_MODELS)
def test_bundled_model_is_under_4_mb(name):
    directory = registry.resolve_model_path(name)
    assert sum(file.stat().st_size for file in directory.iterdir()) < 4e6


def test_policy_without_context_array_loads(walker_model, tmp_path):
    policy = walker_model.prompt("walk")
    obs = np.random.default_rng(0).normal(size=(5, 24))
    record = {"task": "walk", "evidence": {}, "world": policy.world.serialize()[0]}
    storage.save_artifact(
        tmp_path,
        "policy",
        record,
        {"latent": policy.latent, **storage.add_prefix("actor", policy.actor.to_arrays())},
    )
    np.testing.assert_array_equal(sf.load_policy(tmp_path).step(obs)[0], policy.step(obs)[0])
