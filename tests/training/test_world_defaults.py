"""A world's own pretraining defaults fill exactly the settings that the user did not give."""

import pytest

import surefoot as sf
from surefoot.benchmark.config import read_grid
from surefoot.benchmark.model_cache import TrainingSpec
from surefoot.cli.main import main

SMALL_RUN = "pretrain four-rooms --method fb --updates 1 --capacity 8000 --sample 64"


def run_pretrain(output_directory, flags):
    main([*SMALL_RUN.split(), *flags.split(), "-o", str(output_directory)])
    return sf.load(output_directory).training


def test_flag_overrides_world_default_even_with_general_default_value(tmp_path):
    training = run_pretrain(tmp_path / "model", "--steps 1 --fb.latents 0 --agent.batch 32")
    assert training["settings"]["fb"]["latents"] == sf.FbSettings().latents == 0
    assert training["settings"]["agent"]["batch"] == 32
    assert training["settings"]["agent"]["horizon"] == 10 != sf.AgentSettings().horizon
    assert "--fb.latents 0" in training["command"]
    assert "--agent.horizon" not in training["command"]


def test_resumed_run_keeps_saved_settings_and_rejects_others(tmp_path):
    first = run_pretrain(tmp_path / "model", "--steps 1 --fb.latents 0")
    resumed = run_pretrain(tmp_path / "model", "--steps 2 --resume")
    assert (resumed["updates"], resumed["settings"]) == (2, first["settings"])
    settings = sf.PretrainSettings(agent=sf.AgentSettings(horizon=sf.AgentSettings().horizon))
    with pytest.raises(sf.SurefootError, match=r"another value of .*settings"):
        sf.pretrain("four-rooms", tmp_path / "model", steps=3, settings=settings, resume=True)


def test_grid_key_with_general_default_value_selects_another_model(tmp_path):
    path = tmp_path / "grid.toml"
    path.write_text("""
        models = ["first"]
        methods = ["direct"]
        train.first = { world = "four-rooms", steps = 1, settings.fb.goals = 0.5 }
        train.second = { like = "first", settings.fb.latents = 0 }
    """)
    configs = read_grid(path).train.values()
    defaults = sf.make_world("four-rooms").pretrain_defaults["fb"]
    assert [config.settings.with_defaults(defaults).fb.latents for config in configs] == [64, 0]
    assert len({TrainingSpec(config, 0, tmp_path).get_model_directory(tmp_path) for config in configs}) == 2


def test_world_defaults_apply_only_to_their_methods(tmp_path):
    def get_cloning_weight(method):
        settings = sf.PretrainSettings(
            features=sf.HilpSettings(updates=1),
            episodes=2,
            episode_steps=20,
            updates=1,
            capacity=200,
            sample=64,
        )
        model = sf.pretrain("ant-wind", tmp_path / method, method=method, steps=1, settings=settings)
        return model.training["settings"]["agent"]["cloning"]

    assert get_cloning_weight("lap") == sf.AgentSettings().cloning < get_cloning_weight("fb")
