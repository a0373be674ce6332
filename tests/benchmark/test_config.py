import pytest

import surefoot as sf
from surefoot.benchmark import config
from surefoot.benchmark.config import read_grid


def test_shorthand_expands_to_tables(tmp_path):
    path = tmp_path / "grid.toml"
    path.write_text('models = "walker"\nmethods = "found"\ntasks = "run"\nshifts = ["gravity=15 mass=2x"]')
    grid = read_grid(path)
    assert grid.methods["found"].adapter == "found"
    assert grid.tasks == {"run": "run"}
    assert grid.all_shifts == {"gravity=15 mass=2x": {"gravity": "15", "mass": "2x"}}


@pytest.mark.parametrize(
    "grid_axis",
    ['shifts = ["gravity=15", "gravity=20"]', "sweep.gravity = [15.0, 20.0]", "tasks = ['walk', 'run']"],
)
def test_cell_limit_is_inclusive(tmp_path, monkeypatch, grid_axis):
    path = tmp_path / "grid.toml"
    path.write_text(f'models = "walker"\nmethods = "found"\nseeds = [0, 1]\n{grid_axis}')
    monkeypatch.setattr(config, "MAX_CELLS", 4)
    assert read_grid(path).seeds == (0, 1)
    monkeypatch.setattr(config, "MAX_CELLS", 3)
    with pytest.raises(sf.SurefootError, match="has over 3 cells"):
        read_grid(path)
