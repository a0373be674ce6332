from pathlib import Path

import surefoot as sf


def test_user_protocol_receives_options_data_and_per_seed_models(grid_directory):
    """A real worker process collects the data, trains the models and runs the cells."""
    results = sf.bench(grid_directory / "protocol_grid.toml", workers=1, progress=False)
    scores = {
        (cell["method"], cell["seed"]): cell.get("score")
        for cell in results.cells
        if cell["shift"] == "raised"
    }
    assert scores == {
        ("per_seed", 1): 1015,
        ("per_seed", 2): 1026,
        ("shared", 1): 1060,
        ("shared", 2): 1060,
        ("wrong_shape", 1): None,
    }
    assert "(steps, 2, ...)" in results.failed[0]["error"]
    assert results.rows[0]["target_steps"] == 7
    assert str(results).count("2, each with its own model") == 1
    latent_dims = [sf.load(directory).encoder.output_dim for directory in Path("bench/models").iterdir()]
    assert sorted(latent_dims) == [8, 48, 48]
    assert len(list(Path("bench/data").glob("*.npz"))) == 2
    assert not list(Path("bench").glob("*/*/training/arrays*"))  # finished models have no checkpoint
