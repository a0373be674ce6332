"""Stitching PyTorch modules and Stable-Baselines3 policies."""

import json

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

import surefoot as sf


def test_module_is_cut_by_submodule_name_and_not_modified(agent_pair, run_modules, residual_network):
    encoder, head = agent_pair.target
    obs = agent_pair.anchors[1]
    agent = nn.Sequential(encoder, nn.BatchNorm1d(16), nn.Dropout(), head)
    encoder.eval()
    policy = sf.stitch((agent, "2"), (agent, "0.1"), (torch.tensor(obs), obs.astype(float)))
    assert agent.training
    assert not encoder.training
    assert agent[1].num_batches_tracked == 0
    np.testing.assert_allclose(policy.predict(obs[0])[0], run_modules([agent.eval()], obs)[0], atol=1e-3)
    with pytest.raises(sf.SurefootError, match="unknown submodule 'encoder'"):
        sf.stitch((agent, "encoder"), agent, (obs, obs))
    with pytest.raises(sf.SurefootError, match="skip connection"):
        sf.stitch((residual_network, "inner"), agent, (obs, obs))


@pytest.mark.parametrize(
    ("preprocess", "uses_torchscript"),
    [
        (lambda obs: obs / 255 if obs.dtype == torch.uint8 else obs, False),
        (lambda obs: obs.view(len(obs), -1) / 255, False),
        (lambda obs: obs / 255, True),
    ],
    ids=["branch on dtype", "hard-coded batch size", "TorchScript"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_traced_module_matches_pytorch(
    agent_pair, run_modules, make_lambda_module, preprocess, uses_torchscript
):
    agent = nn.Sequential(make_lambda_module(preprocess), nn.Sequential(*agent_pair.target))
    if uses_torchscript:
        agent = torch.jit.trace(agent, torch.zeros(2, 6))
    obs = np.random.default_rng(0).integers(256, size=(60, 6), dtype=np.uint8)
    policy = sf.stitch(agent, agent, (obs, obs))
    expected = run_modules(agent_pair.target, np.float32(obs / 255))
    np.testing.assert_allclose(policy.step(obs)[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("postprocess", "expected_message"),
    [
        (lambda action: action + torch.randn_like(action), "actions differ from the module's"),
        (lambda action: {"action": action}, "it returns a dict"),
        (lambda action: (-1 - action * action).sqrt(), "actions that are not finite"),
    ],
)
def test_unsupported_module_is_rejected(agent_pair, make_lambda_module, postprocess, expected_message):
    encoder, head = agent_pair.target
    target = encoder, nn.Sequential(head, make_lambda_module(postprocess))
    with pytest.raises(sf.SurefootError, match=expected_message):
        sf.stitch(agent_pair.source, target, agent_pair.anchors)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "is_normalized"),
    [
        (sb3.PPO, "CartPole-v1", True),
        (sb3.PPO, "Pendulum-v1", False),
        (sb3.DQN, "CartPole-v1", False),
        (sb3.SAC, "Pendulum-v1", False),
        (sb3.TD3, "Pendulum-v1", True),
    ],
)
def test_sb3_policy_matches_its_predict(run_cli, algorithm, env_id, is_normalized):
    env = make_vec_env(env_id)
    obs = np.random.default_rng(0).uniform(-1, 1, (600, *env.observation_space.shape)).astype(np.float32)
    policy_inputs = obs
    if is_normalized:
        env = VecNormalize(env)
        env.obs_rms.update(0.2 + 0.5 * obs)
        policy_inputs = env.normalize_obs(obs)
    options = {} if algorithm is sb3.PPO else {"buffer_size": 10}
    source, target = (
        algorithm("MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": [64, 32]}, **options)
        for seed in (0, 1)
    )
    expected = target.predict(policy_inputs, deterministic=True)[0]
    identity_stitch = sf.stitch(target, target, (obs, obs), map="naive")
    np.testing.assert_allclose(identity_stitch.predict(obs)[0], expected, atol=1e-5)
    policy = sf.stitch(source, target, (obs[:400], obs[:400]))
    assert np.square(policy.predict(obs[400:])[0] - expected[400:]).mean() <= 0.15 * expected.var()

    policy.save("saved")
    policy.export("exported.onnx")
    assert "name one with --world" in run_cli("evaluate", "saved")[2]
    status, stdout, stderr = run_cli(
        "evaluate", "saved", "exported.onnx", "--world", env_id, "--episodes", 2, "--json"
    )
    assert status == 0, stderr
    expected_returns = sf.evaluate(env_id, "reward", policy, episodes=2).returns["policy"].tolist()
    assert [entry["returns"] for entry in json.loads(stdout)["policies"].values()] == [expected_returns] * 2
    assert "Acrobot-v1's observations are (6,)" in run_cli("evaluate", "saved", "--world", "Acrobot-v1")[2]


def test_sb3_cnn_accepts_channels_last_images():
    model = sb3.PPO("CnnPolicy", gymnasium.make("CarRacing-v3"), n_steps=64, seed=0)
    images = np.random.default_rng(0).integers(256, size=(10, 96, 96, 3), dtype=np.uint8)
    policy = sf.stitch(model, (model, "features_extractor"), (images, images), map="naive")
    assert policy.evidence["widths"] == [512, 512]
    expected = model.predict(images, deterministic=True)[0]
    np.testing.assert_allclose(policy.predict(images)[0], expected, atol=1e-5)
