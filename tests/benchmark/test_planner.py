"""Which edits change the cache keys of cells and models."""

import shutil
from dataclasses import replace

import pytest

import surefoot as sf
from surefoot.benchmark import code_version
from surefoot.benchmark.config import ModelTrainingConfig, read_grid
from surefoot.benchmark.coordinates import ModelReference
from surefoot.benchmark.model_cache import TrainingSpec
from surefoot.benchmark.planner import plan_cells
from surefoot.common import plugins

NUM_CELLS = 8
NUM_PLUGIN_CELLS = 6  # all but those of `direct` in the shift that names no module


@pytest.fixture(autouse=True)
def add_grid_directory_to_path(grid_directory, monkeypatch):
    monkeypatch.syspath_prepend(grid_directory)


def compute_cache_keys(grid_path):
    directory = grid_path.parent
    model_paths = {ModelReference("model", None): str(directory / "model")}
    return [
        cell.job.cache_key for cell in plan_cells(read_grid(grid_path), directory, directory, model_paths)
    ]


def count_new_keys(grid_path, original_keys):
    return len(set(compute_cache_keys(grid_path)) - set(original_keys))


def test_cache_key_depends_on_settings_and_not_on_labels(grid_path):
    original_text = grid_path.read_text()
    original_keys = compute_cache_keys(grid_path)
    assert len(set(original_keys)) == NUM_CELLS
    for old, new, expected_count in (
        ("negated =", "renamed =", 0),
        ("high =", "renamed =", 0),
        ("= 0.9", "= 0.8", 4),
        ("episodes = 3", "episodes = 4", NUM_CELLS),
        ("direct = {}", "direct = { settings.effort = 2 }", 4),
    ):
        assert old in original_text
        grid_path.write_text(original_text.replace(old, new))
        assert count_new_keys(grid_path, original_keys) == expected_count


def test_cache_key_depends_on_model_and_on_used_modules_only(grid_directory, grid_path, tiny_model):
    original_keys = compute_cache_keys(grid_path)
    (grid_directory / "unrelated.py").write_text("value = 1")
    assert compute_cache_keys(grid_path) == original_keys
    with (grid_directory / "user_adapters.py").open("a") as file:
        file.write("# edited")
    assert count_new_keys(grid_path, original_keys) == NUM_PLUGIN_CELLS
    replace(tiny_model, components={}).save(grid_directory / "model", force=True)
    assert count_new_keys(grid_path, original_keys) == NUM_CELLS


@pytest.mark.parametrize(
    "statement",
    ["import helper", "from helper import value", "import importlib; importlib.import_module('help' + 'er')"],
)
def test_cache_key_depends_on_indirectly_imported_module(grid_directory, grid_path, statement):
    with (grid_directory / "user_adapters.py").open("a") as file:
        file.write(f"\ndef load_helper():\n    {statement}")
    (grid_directory / "helper.py").write_text("from constants import value")
    (grid_directory / "constants.py").write_text("value = 1")
    original_keys = compute_cache_keys(grid_path)
    assert plugins.resolve_plugin("helper:value") == 1
    (grid_directory / "constants.py").write_text("value = 22")
    assert count_new_keys(grid_path, original_keys) == NUM_PLUGIN_CELLS
    assert plugins.resolve_plugin("helper:value") == 22


def test_edited_package_is_rehashed_and_reimported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    package = tmp_path / "edited"
    package.mkdir()
    (package / "__init__.py").write_text("from edited.inner import value")
    hashes = set()
    for value in (1, 22):
        (package / "inner.py").write_text(f"value = {value}")
        hashes.add(plugins.hash_module("edited"))
        assert plugins.resolve_plugin("edited:value") == value
    assert len(hashes) == 2


def test_cell_and_model_keys_depend_on_surefoot_source_and_libraries(grid_path, tmp_path, monkeypatch):
    source_directory = tmp_path / "source"
    shutil.copytree(
        code_version.SOURCE_DIRECTORY, source_directory, ignore=shutil.ignore_patterns("models", "*.pyc")
    )

    def compute_keys():
        spec = TrainingSpec(ModelTrainingConfig(world="walker", steps=1), 0, tmp_path)
        return {"cell": compute_cache_keys(grid_path)[0], "model": spec.get_model_directory(tmp_path)}

    def list_changed_keys(previous_keys):
        return [name for name, key in compute_keys().items() if key != previous_keys[name]]

    original_keys = compute_keys()
    monkeypatch.setattr(code_version, "SOURCE_DIRECTORY", source_directory)
    for new_file, expected in (
        ("cli/edit.py", []),
        ("adaptation/edit.py", ["cell"]),
        ("worlds/edit.py", ["cell", "model"]),
    ):
        (source_directory / new_file).touch()
        assert list_changed_keys(original_keys) == expected
    with pytest.raises(sf.SurefootError, match="imported different Surefoot source"):
        code_version.check_worker_code(code_version.compute_code_fingerprint([]))

    edited_keys = compute_keys()
    monkeypatch.setattr(code_version, "_get_versions", lambda module: ["0.0"])
    assert list_changed_keys(edited_keys) == ["cell", "model"]


@pytest.mark.parametrize("path", [*code_version.IGNORED_SOURCES, *code_version.ADAPTATION_PACKAGES])
def test_paths_excluded_from_source_hash_exist(path):
    assert (code_version.SOURCE_DIRECTORY / path).exists()
