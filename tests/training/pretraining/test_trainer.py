from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import surefoot as sf
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.training.off_policy.collection import ExperienceCollector
from surefoot.training.pretraining.hilp import HILP
from surefoot.training.pretraining.trainer import Pretrainer
from surefoot.worlds.tasks import resolve_reward


def compute_mean_rewards(model, task, latents):
    """Return each latent's mean reward over the second half of an episode."""
    world = model.world
    initial_states = world.sample_initial_states(np.random.default_rng(0), len(latents))
    rollout = collect_rollout(world, model.policy(latents), initial_states, 80)
    return rollout.compute_rewards(resolve_reward(task, world))[40:].mean(axis=0)


def assert_prompts_beat_random_latents(model, margin):
    random_latents = project_to_sphere(np.random.default_rng(0).normal(size=(32, model.encoder.output_dim)))
    for task in ("hand.z", "-hand.z", "hand.x", "-hand.x"):
        latents = np.vstack([model.prompt(task).latent, random_latents])
        prompted_reward, *random_rewards = compute_mean_rewards(model, task, latents)
        assert prompted_reward > np.mean(random_rewards) + margin, task


def test_online_training_beats_random_latents(arm_model):
    assert_prompts_beat_random_latents(arm_model, 0.15)


def test_offline_training_learns_without_collecting(arm, small_settings, tmp_path, monkeypatch):
    data_path = tmp_path / "data.npz"
    sf.collect(arm, 20_000).save(data_path)
    monkeypatch.delattr(ExperienceCollector, "collect_episodes")
    model = sf.pretrain(
        arm, tmp_path / "model", data=data_path, steps=1000, settings=small_settings, progress=False
    )
    assert model.training["transitions"] == 20_000
    assert_prompts_beat_random_latents(model, 0.1)


@pytest.mark.parametrize(("max_fits", "expected"), [(1, [0]), (2, [0, 16]), (10**12, [0, 16, 32, 64])])
def test_features_are_refitted_at_each_doubling_up_to_limit(arm, tiny_settings, max_fits, expected):
    settings = replace(tiny_settings, features=replace(tiny_settings.features, fits=max_fits), updates=1)
    data = sf.collect(arm, 1000)
    trainer = Pretrainer(arm, HILP, settings, 0, len(data))
    trainer.fill_replay_buffer(data)
    fit_iterations = [index for index in range(70) if "features/distance_loss" in trainer.run_iteration()]
    assert fit_iterations == expected


def test_difference_features_are_saved_and_whitened(arm, tiny_settings, tmp_path):
    settings = replace(tiny_settings, features=replace(tiny_settings.features, reward_features="difference"))
    sf.pretrain(arm, tmp_path, method="belief-hilp", steps=4, settings=settings, progress=False)
    model = sf.load(tmp_path)

    def embed(states):
        return model.encoder(arm.compute_signals(states, model.sample.actions).stack(arm.critic_observation))

    features = model.embedded_sample.features
    np.testing.assert_allclose(
        features, embed(model.sample.next_states) - embed(model.sample.states), atol=1e-4
    )
    assert np.mean(features**2) == pytest.approx(1, abs=0.3)


def test_repeated_action_is_one_replay_transition(arm, tiny_settings):
    trainer = Pretrainer(arm, HILP, replace(tiny_settings, hold=3, capacity=20_000), seed=0)
    trainer.fill_replay_buffer(None)
    transitions = trainer.replay_buffer.get_transitions(np.arange(8))
    env = arm.create_env(8)
    env.reset(transitions.states)
    for _ in range(3):
        result = env.step(transitions.actions)
    np.testing.assert_allclose(result.states, transitions.next_states, atol=1e-3)
    assert trainer.num_transitions == 3 * (trainer.replay_buffer.remaining_steps > 0).sum()


def test_joint_overspeed_terminates_episode(tiny_settings, tmp_path):
    """Otherwise those velocities dominate the normalizer, and the policy cannot resolve normal ones."""
    (tmp_path / "rotor.xml").write_text(
        """<mujoco><worldbody><body><joint name="j" axis="0 1 0"/><geom size="0.02" pos="0 0 -0.2"/></body>
        </worldbody><actuator><motor joint="j" ctrlrange="-0.5 0.5"/></actuator></mujoco>"""
    )
    world = sf.make_world(tmp_path / "rotor.xml")
    trainer = Pretrainer(world, HILP, replace(tiny_settings, capacity=5000), seed=0)
    trainer.fill_replay_buffer(None)
    buffer = trainer.replay_buffer
    is_overspeed = np.abs(buffer.states[: len(buffer), 1]) * world.period > 0.8
    assert is_overspeed.sum() > 10
    np.testing.assert_array_equal(is_overspeed, buffer.absorbing[: len(buffer)])


def test_pretraining_ignores_environment_reward(tiny_settings, tmp_path):
    def pretrain_pendulum(reward_scale):
        def create_env():
            env = gymnasium.make("Pendulum-v1")
            return gymnasium.wrappers.TransformReward(env, lambda reward: reward_scale * reward)

        return sf.pretrain(
            create_env, tmp_path / str(reward_scale), steps=4, settings=tiny_settings, progress=False
        )

    model = pretrain_pendulum(1)
    negated_model = pretrain_pendulum(-1)
    np.testing.assert_array_equal(model.actor.layers[0][0], negated_model.actor.layers[0][0])
    np.testing.assert_allclose(
        model.prompt("reward").latent, -negated_model.prompt("reward").latent, atol=1e-4
    )
    log = sf.record(model.world, model.prompt("reward"), 300)
    assert sf.adapt(model, log, "reward", method="found").latent.shape == (16,)
    with pytest.raises(sf.SurefootError, match=r"MJCF.*method.* found"):
        sf.adapt(model, log, "reward")
