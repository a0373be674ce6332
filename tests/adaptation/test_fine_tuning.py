import numpy as np

import surefoot as sf
from surefoot.training.off_policy.dynamics_sampler import (
    CategoricalDynamicsSampler,
    UnconditionedDynamicsSampler,
    create_constant_sampler,
)
from surefoot.training.off_policy.single_task import SingleTaskTrainer
from surefoot.worlds.tasks import resolve_reward


def test_trainer_starts_from_pretrained_actor_and_critics():
    model = sf.load("walker")
    world = model.world.vary(gravity=20)
    policy = model.policy(model.prompt("run").latent, model.told.context(world.dynamics))
    dynamics_sampler = UnconditionedDynamicsSampler(CategoricalDynamicsSampler(world.dynamics[None]))
    trainer = SingleTaskTrainer.from_pretrained(
        model, policy, resolve_reward("run", world), dynamics_sampler, 0
    )
    obs = trainer.replay_buffer.critic_observations[:200, : len(world.observation)]
    np.testing.assert_allclose(trainer.get_policy().step(obs)[0], policy.step(obs)[0], atol=1e-3)
    assert trainer.run_iteration()["agent/value"] > 5  # newly initialized critics give about 0
    assert list(trainer.train_for_seconds(1e-3))[-1] >= 1


def test_trainer_with_commands_starts_from_prompted_policy():
    model = sf.load("walker")
    reward = resolve_reward(sf.Reward("stand * near(speed_x, v, 1)", commands={"v": (-2, 2)}), model.world)
    policy = model.prompt(reward)
    trainer = SingleTaskTrainer.from_pretrained(
        model, policy, reward, create_constant_sampler(model.world), 0
    )
    obs = trainer.replay_buffer.critic_observations[:200, : len(model.world.observation)]
    commands = np.linspace(-2, 2, 200)[:, None]
    expected_actions, _ = policy.step(obs, command=commands)
    np.testing.assert_allclose(
        trainer.get_policy().step(obs, command=commands)[0], expected_actions, atol=1e-3
    )
