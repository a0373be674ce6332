from pathlib import Path

import surefoot as sf


def test_grid_trains_user_representation_on_cached_rnd_data(
    grid_directory, in_process_workers, replace_in_file
):
    grid_path = grid_directory / "rnd_grid.toml"
    results = sf.bench(grid_path, progress=False)
    assert not results.failed
    _, specialist = results.rows
    assert specialist["target_steps"] > 1000
    (model_directory,) = Path("bench/models").iterdir()
    training = sf.load(model_directory).training
    assert training["method"] == "user_features:UntrainedFeatures"
    assert training["transitions"] == 1000
    assert sf.bench(grid_path, progress=False).ran == 0

    (data_path,) = Path("bench/data").iterdir()
    modification_time = data_path.stat().st_mtime_ns
    replace_in_file(grid_path, "steps = 4", "steps = 8")
    replace_in_file(grid_path, 'specialist = { reference = "specialist", steps = 1 }', "")
    assert not sf.bench(grid_path, progress=False).failed
    assert len(list(Path("bench/models").iterdir())) == 2
    assert data_path.stat().st_mtime_ns == modification_time


def test_failed_data_collection_fails_dependent_cells(grid_directory, in_process_workers, replace_in_file):
    grid_path = grid_directory / "rnd_grid.toml"
    replace_in_file(grid_path, "rnd = 1000", f"rnd = {10**12}")
    results = sf.bench(grid_path, progress=False)
    assert len(results.failed) == len(results.cells) == 2
    assert all(
        cell["error"].startswith("data collection failed: RND exploration runs") for cell in results.failed
    )
