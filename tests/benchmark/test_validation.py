import functools
import json
from pathlib import Path

import pytest

from surefoot import api
from surefoot.benchmark.config import BUILTIN_GRIDS, read_grid
from surefoot.benchmark.validation import check_grid

load_model_once = functools.cache(api.load)  # most built-in grids use the same few models


def assert_rejected_before_any_output(run_cli, grid_path, expected_message):
    status, _, stderr = run_cli("bench", grid_path)
    assert (status, stderr.count("\n")) == (2, 1)
    assert expected_message in stderr
    assert not Path("bench").exists()


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("direct = {}", "dirct = {}", "did you mean 'direct'"),
        ("direct = {}", "direct = { settings.efort = 1 }", "unknown key 'methods.direct.settings.efort'"),
        ("direct = {}", "direct = { settings.effort = -1 }", "effort = -1: input should be greater than 0"),
        ("negate_latent", "missing_function", "cannot load user_adapters:missing_function"),
        ("mass.lower", "mass.leg", "unknown dynamics parameter 'mass.leg'"),
        ("mass.lower = 0.9", 'log = "drop=50"', "a number between 0 and 1,"),
        ("hand.z", "hand.q", "unknown task or signal 'hand.q'"),
        ("[0, 1]", "[0, 0]", "listed twice"),
        ("[0, 1]", "5", "seeds = 5: expected a list"),
        ("direct = {}", "direct = { refine = 5 }", 'must be "search"'),
        ('models = "model"', "", "models is missing"),
        ('"model"', '"modle"', "unknown model 'modle'"),
    ],
)
def test_invalid_adaptation_grid_is_rejected(run_cli, grid_path, replace_in_file, old, new, expected_message):
    replace_in_file(grid_path, old, new)
    assert_rejected_before_any_output(run_cli, grid_path, expected_message)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("offset = 1000", "ofset = 1000", "unexpected keyword argument 'ofset'"),
        ('tasks = "any"', "", "must list its tasks"),
        ("options.scale = 2", "refine = 2", "sets refine"),
        ('like = "per_seed"', 'like = "missing"', "does not name an earlier [train] table"),
        ("steps = 8", "steps = 8\nrnd = 1000", "sets both collect and rnd"),
        ('protocol = "user_protocol:run_trial"', "", "unknown adaptation method 'per_seed'"),
        ("user_protocol:run_trial", "user_protocol", "as module:function"),
        ("offset = 1000", 'partner = "missing"', "missing is not a saved model"),
    ],
)
def test_invalid_protocol_grid_is_rejected(
    run_cli, grid_directory, replace_in_file, old, new, expected_message
):
    grid_path = grid_directory / "protocol_grid.toml"
    replace_in_file(grid_path, old, new)
    assert_rejected_before_any_output(run_cli, grid_path, expected_message)


@pytest.mark.parametrize("name", BUILTIN_GRIDS)
def test_builtin_grid_is_valid(name, monkeypatch):
    monkeypatch.setattr(api, "load", load_model_once)
    grid = read_grid(BUILTIN_GRIDS[name])
    check_grid(grid, BUILTIN_GRIDS[name].parent)
    assert grid.title


def test_list_shows_title_of_every_builtin_grid(run_cli):
    expected = {name: read_grid(path).title for name, path in BUILTIN_GRIDS.items()}
    assert json.loads(run_cli("list", "--json")[1])["grids"] == expected
