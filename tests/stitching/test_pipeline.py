"""End-to-end stitching, mostly of the bundled agents."""

import itertools
import json

import gymnasium
import numpy as np
import torch
from PIL import Image
from torch import nn

import surefoot as sf
from surefoot import registry
from tests.format_fixtures import find_missing_key_paths


def test_bundled_agents_have_independent_seeds_and_teachers():
    evidence = {name: sf.load_policy(name).evidence for name in registry.BUNDLED_AGENTS}
    for first, second in itertools.combinations(evidence, 2):
        assert evidence[first]["seed"] != evidence[second]["seed"]
        if first[-2:] != second[-2:]:  # agents with the same suffix, -a or -b, share a teacher
            assert evidence[first]["teacher"]["seed"] != evidence[second]["teacher"]["seed"]


def test_demo_stitch_outperforms_both_source_agents(run_cli):
    status, stdout, stderr = run_cli("demo", "stitch", "--json")
    assert status == 0, stderr
    policies = json.loads(stdout)["evaluation"]["policies"]
    *source_returns, stitched_return = (policy["mean"] for policy in policies.values())
    assert stitched_return > 900
    assert max(source_returns) < 700
    assert not find_missing_key_paths("demo stitch", json.loads(stdout))
    with Image.open("demo.gif") as video:
        assert video.n_frames > 100
        assert video.width == 3 * video.height


def test_stitched_lander_uses_encoder_look_and_controller_gravity(run_cli):
    command = "stitch --encoder lander-red-b --controller lander-light --count 300 -o stitched"
    status, _, stderr = run_cli(*command.split())
    assert status == 0, stderr
    policy = sf.load_policy("stitched")
    assert policy.world.settings == {"look": "red", "gravity": -3}
    assert np.median(sf.evaluate(policy.world, "reward", policy, episodes=5).returns["policy"]) > 150


def test_bundled_car_agent_drives_in_gymnasium_env():
    policy = sf.load_policy("car-green-a")
    env = gymnasium.make("CarRacing-v3", continuous=False)
    obs, _ = env.reset(seed=0)
    episode_return = 0.0
    for _ in range(350):
        obs, reward, *_ = env.step(policy.predict(obs)[0])
        episode_return += reward
    assert episode_return > 250


def test_export_clips_actions_to_bounds_of_given_world(tmp_path):
    torch.manual_seed(0)
    agent = nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 1))
    obs = np.random.default_rng(0).normal(0, 50, (60, 3))
    sf.stitch(agent, agent, (obs, obs), world="Pendulum-v1").export(tmp_path / "policy.onnx")
    actions = sf.load_policy(tmp_path / "policy.onnx").step(obs)[0]
    assert (actions.min(), actions.max()) == (-2, 2)
