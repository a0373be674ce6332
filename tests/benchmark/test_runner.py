from pathlib import Path

import numpy as np
import pytest

import surefoot as sf
from surefoot.benchmark.cell_evaluation import sample_evaluation_states
from surefoot.evaluation.rollout import collect_rollout
from surefoot.worlds.tasks import resolve_reward

pytestmark = pytest.mark.usefixtures("in_process_workers")


def test_resumed_grid_runs_only_uncached_cells_and_matches_direct_evaluation(grid_path, tiny_model):
    assert sf.bench(grid_path, seeds=1, progress=False).ran == 4
    with Path("bench/cells.jsonl").open("a") as file:
        file.write('\n["a truncated li')
    results = sf.bench(grid_path, progress=False)
    assert (results.ran, results.failed) == (4, [])
    assert sf.bench(grid_path, progress=False).ran == 0

    direct, negated = results.rows
    target_world = tiny_model.world.vary({"mass.lower": 0.9})
    latent = tiny_model.prompt("hand.z").latent
    for row, policy in ((direct, tiny_model.policy(latent)), (negated, tiny_model.policy(-latent))):
        returns = [
            sf.evaluate(target_world, "hand.z", policy, episodes=3, seed=1000 + seed)["policy"].mean
            for seed in (0, 1)
        ]
        assert row["mean"] == pytest.approx(np.mean(returns), abs=0.01)
    assert abs(negated["mean"] - direct["mean"]) > 0.1
    assert direct["shifts"]["plugin"] == direct["shifts"]["a | <b>"]
    assert direct["target_steps"] == 0
    assert negated["target_steps"] == 100
    assert negated["given"] == ["task prior", "log"]


def test_adapter_that_modifies_its_model_does_not_affect_other_cells(grid_path, replace_in_file):
    replace_in_file(grid_path, 'negated = { adapter = "user_adapters:negate_latent" }', "")
    replace_in_file(grid_path, "[methods]", '[methods]\ncorrupting = "user_adapters:corrupt_actor"')
    results = sf.bench(grid_path, seeds=1, progress=False)
    assert {cell["method"] for cell in results.failed} == {"corrupting"}


def test_user_file_in_output_directory_is_not_overwritten(run_cli, grid_path):
    Path("grid.md").write_text("notes")
    assert "was not written by bench" in run_cli("bench", grid_path, "-o", ".")[2]
    assert Path("grid.md").read_text() == "notes"


def test_peak_score_and_varied_log_match_direct_calls(grid_path, tiny_model):
    grid_path.write_text("""
        models = ["model"]
        tasks = ["hand.z"]
        methods = { narrow = "refit", varied = { adapter = "refit", log = "varied" } }
        score = "peak"
        episodes = 2
        log_steps = 200
    """)
    world = tiny_model.world
    logs = [sf.record(world, tiny_model.prompt("hand.z"), 200), sf.collect(world, 200, model=tiny_model)]
    initial_states = sample_evaluation_states(world, 0, 2)
    expected = []
    for log in logs:
        policy = sf.adapt(tiny_model, log, "hand.z", method="refit")
        rollout = collect_rollout(world, policy, initial_states, world.episode_steps)
        expected.append(rollout.compute_rewards(resolve_reward("hand.z", world)).max(axis=0).mean())
    assert expected[0] != pytest.approx(expected[1])
    assert [row["mean"] for row in sf.bench(grid_path, progress=False).rows] == pytest.approx(expected)
