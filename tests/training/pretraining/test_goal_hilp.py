from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import surefoot as sf
from surefoot.policies.goal_planner import GoalPlanner
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.off_policy.replay_buffer import ReplayBuffer
from surefoot.training.pretraining.goal_hilp import GoalHilpObjective


@pytest.fixture(scope="module")
def model():
    return sf.load("point-maze")


def remove_waypoints(planner):
    return replace(planner, waypoints=planner.waypoints[:0])


def test_feature_distance_follows_path_around_walls(model):
    path = np.float32(
        [(x, 0) for x in range(5)] + [(4, 1)] + [(x, 2) for x in range(4, -1, -1)] + [(0, 3), (0, 4)]
    )

    def correlate_with_path_length(points):
        return spearmanr(np.linalg.norm(points - points[0], axis=1), range(len(path))).statistic

    assert correlate_with_path_length(model.encoder(np.pad(path, ((0, 0), (0, 2))))) > 0.95
    assert correlate_with_path_length(path) < 0.5


def test_subgoals_follow_an_arc():
    angles = np.linspace(0, 1.5 * np.pi, 200)
    arc = 100 * np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    identity = NumpyMLP(((np.eye(2, dtype=np.float32), np.zeros(2, np.float32)),))
    latent = np.zeros(2)
    planner = GoalPlanner(identity, arc[120], arc[:121], latent)
    direct_planner = remove_waypoints(planner)
    tangent = np.array([0, 1]) / 2**0.5  # divided by a latent's norm
    assert planner(arc[:1], latent)[0] @ tangent > 0.98
    assert direct_planner(arc[:1], latent)[0] @ tangent < 0.2
    np.testing.assert_allclose(planner(arc[115:116], latent), direct_planner(arc[115:116], latent))


def test_distant_goal_needs_subgoals(model):
    policy = model.prompt(sf.Goal({"puck.x": 4, "puck.y": 4}, within=0.5))
    direct_policy = replace(policy, goal_planner=remove_waypoints(policy.goal_planner))
    scores = sf.evaluate(model.world, "end", planned=policy, direct=direct_policy, episodes=2)
    assert scores["planned"].mean > 150 > scores["direct"].mean


@pytest.mark.parametrize("method", ["found", "search"])
def test_adapters_use_log_of_another_goal(model, method, tmp_path):
    target_world = model.world.vary(mass="1.8x")
    log = sf.record(target_world, model.prompt("end"), 1000)
    policy = sf.adapt(model, log, "middle", method=method, settings=sf.AdaptSettings(effort=0.1))
    policy.export(tmp_path / "middle.onnx")
    exported_policy = sf.load_policy(tmp_path / "middle.onnx")
    scores = sf.evaluate(target_world, "middle", adapted=policy, exported=exported_policy, episodes=2)
    np.testing.assert_allclose(*scores.returns.values(), atol=5)
    assert method == "found" or scores["adapted"].mean > 250
    assert (policy.latent != policy.goal_planner.base_latent).any() or not policy.evidence["adapted"]


def test_unsupported_adapters_and_unobserved_goals_are_rejected(model, arm, tmp_path):
    log = sf.record(model.world, model.prompt("near"), 200)
    for options in ({"method": "pad"}, {"method": "online"}, {"refine": 1}):
        with pytest.raises(sf.SurefootError, match=r"reward-conditioned model|a goal-conditioned policy"):
            sf.adapt(model, log, "near", **options)
    with pytest.raises(sf.SurefootError, match=r"must observe hand\.x"):
        sf.pretrain(arm, tmp_path, method="goal-hilp", steps=1)


def test_reward_with_two_goals_reaches_one(model):
    policy = model.prompt("near + far")
    assert sf.evaluate(model.world, "near + far", policy, episodes=2)["policy"].mean > 250
    assert not policy.evidence["notes"]


def test_reward_without_goal_adds_note(model):
    assert "only reach goals" in str(model.prompt("x.vel"))


def test_reward_without_progress_is_tilt_penalty():
    world = sf.load("ant-maze").world
    objective = GoalHilpObjective(world, sf.PretrainSettings(skills=4), 0, torch.Generator())
    buffer = ReplayBuffer(world, 4, objective.embedding_dim)
    buffer.num_added = 4
    buffer.remaining_steps[:] = [3, 2, 1, 0]
    windows = buffer.get_windows(np.arange(3), 2)
    for upright, expected_reward in [(1, 0), (0, -1), (-1, -2)]:
        buffer.critic_observations[:, world.critic_observation.index("upright")] = upright
        _, rewards = objective.label_windows(buffer, windows, None, np.random.default_rng(0))
        np.testing.assert_array_equal(rewards, np.full((3, 2, 1), expected_reward))
