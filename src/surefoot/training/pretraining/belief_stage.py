"""The last stage of pretraining with known dynamics: the data and the training of its belief encoder.

An online run's replay buffer is unsuitable, since the policy there had the true context, and its actions
reveal it. In the episodes collected here the context is mostly wrong, as it is in a log of a changed robot.
"""

from dataclasses import replace

import numpy as np
import torch

from surefoot.common import storage
from surefoot.common.settings import PretrainSettings
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import Rollout, collect_rollout
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.nn import IGNORED_INPUT_SCALE
from surefoot.policies.base import Policy
from surefoot.policies.exploration import NoisyPolicy
from surefoot.policies.foundation.model import Model
from surefoot.training.belief.factory import create_history_sampler, create_supervised_trainer
from surefoot.training.belief.switching_policy import SwitchingPolicy
from surefoot.training.off_policy.dynamics_sampler import DynamicsSampler
from surefoot.training.off_policy.replay_buffer import Experience, ReplayBuffer
from surefoot.worlds.base import World

# The other episodes have the context of another episode's dynamics.
NOMINAL_CONTEXT_PROBABILITY = 0.4
TRUE_CONTEXT_PROBABILITY = 0.3
MAX_SENSOR_NOISE = 0.06  # as a fraction of each signal's standard deviation
ONBOARD_NOISE_LEVELS = (0.0, 0.25, 0.5, 1.0, 1.5)  # factors of `ObservationSpec.noise`, which is an estimate
ONBOARD_EPISODE_WINDOWS = 2  # a log is mostly steady motion, which an episode's first window lacks
SWITCH_PROBABILITY = 0.7  # that an onboard episode changes its task
MAX_NUM_ENVS = 128
MAX_NUM_LATENTS = 2048
MIN_AGENT_UPDATES_PER_UPDATE = 4  # limits this stage's updates in a short run


def train_belief(
    model: Model,
    settings: PretrainSettings,
    dynamics_sampler: DynamicsSampler,
    seed: int,
    num_updates: int,
    signal_scale: np.ndarray | None = None,
    dataset: ReplayBuffer | None = None,
) -> tuple[storage.Arrays, storage.Record]:
    """Return the arrays of a supervised belief encoder for `model`, and its metrics.

    Args:
        model: Its policy collects about `num_updates` windows of transitions, in `model.world`.
        settings: The hyperparameters.
        dynamics_sampler: The episodes' dynamics, and the contexts that the belief learns to infer.
        seed: The random seed.
        num_updates: The number of gradient updates.
        signal_scale: The normalizer's scale (critic_obs_dim,), which sets the sensor noise of a model without
            stages. A model with stages has the noise of its `ObservationSpec`.
        dataset: Episodes with contexts to train on, instead of collecting any.
    """
    rng = np.random.default_rng([seed, 0, 3])
    if dataset is None:
        dataset = _collect_belief_data(model, settings, dynamics_sampler, num_updates + 1, signal_scale, rng)
    generator = torch.Generator().manual_seed(seed)
    trainer = create_supervised_trainer(
        model.world, dynamics_sampler.context_bounds, settings.belief, generator
    )
    metrics = trainer.fit(create_history_sampler(dataset, settings.belief), rng, num_updates)
    return trainer.export_encoder().to_arrays(), {"belief_loss": metrics["belief/loss"]}


def count_belief_updates(settings: PretrainSettings, num_agent_updates: int) -> int:
    """Return the belief's number of updates, which is lower than the setting after a short run."""
    return max(1, min(settings.belief.updates, num_agent_updates // MIN_AGENT_UPDATES_PER_UPDATE))


def _collect_belief_data(
    model: Model,
    settings: PretrainSettings,
    dynamics_sampler: DynamicsSampler,
    num_windows: int,
    signal_scale: np.ndarray | None,
    rng: np.random.Generator,
) -> ReplayBuffer:
    """Return episodes that total `num_windows` windows, labeled with their true contexts."""
    windows_per_episode = ONBOARD_EPISODE_WINDOWS if model.stages else 1
    num_episodes = -(-num_windows // windows_per_episode)
    num_steps = windows_per_episode * settings.belief.window
    replay_buffer = ReplayBuffer(model.world, num_episodes * (num_steps + 1), 0, len(model.nominal_context))
    latents = model.sample_prior_latents(rng, min(num_episodes, MAX_NUM_LATENTS))
    for num_collected in range(0, num_episodes, MAX_NUM_ENVS):
        num_envs = min(MAX_NUM_ENVS, num_episodes - num_collected)
        dynamics = dynamics_sampler.sample_dynamics(rng, num_envs)
        world = model.world.with_dynamics(dynamics)
        true_contexts = dynamics_sampler.context(dynamics)
        contexts = _sample_policy_contexts(true_contexts, rng)
        action_noise = 2 * settings.agent.noise * _sample_noise_levels(rng, num_envs)
        policy = model.policy(rng.choice(latents, num_envs), contexts)
        if model.stages:
            switch_steps = rng.uniform(0, num_steps / SWITCH_PROBABILITY, num_envs)
            second_policy = model.policy(rng.choice(latents, num_envs), contexts)
            switching_policy = SwitchingPolicy(policy, second_policy, switch_steps)
            experience = _collect_onboard_episodes(world, switching_policy, true_contexts, num_steps, rng)
        else:
            noisy_policy = NoisyPolicy(policy, action_noise.astype(np.float32), rng)
            experience = _collect_exploration_episodes(world, noisy_policy, true_contexts, num_steps, rng)
            if signal_scale is not None:
                signal_std = signal_scale * (signal_scale < IGNORED_INPUT_SCALE)
                experience = _add_sensor_noise(experience, signal_std, rng)
        replay_buffer.add(experience)
    return replay_buffer


def _collect_onboard_episodes(
    world: World, policy: Policy, contexts: np.ndarray, num_steps: int, rng: np.random.Generator
) -> Experience:
    """Return episodes like a robot's log: the noisy readings that `policy` acted on, and its own targets."""
    num_envs = len(contexts)
    initial_states = world.sample_initial_states(rng, num_envs)
    noise = SensorNoise.sample(rng, num_envs)._replace(levels=rng.choice(ONBOARD_NOISE_LEVELS, num_envs))
    rollout = collect_rollout(world, policy, initial_states, num_steps, sensor_noise=noise)
    obs_columns = [world.signal_columns[name] for name in world.observation]
    rollout.signals[..., obs_columns] += noise.generate_frames(policy, num_steps)
    return _label_episodes(rollout, contexts)


def _collect_exploration_episodes(
    world: World, policy: Policy, contexts: np.ndarray, num_steps: int, rng: np.random.Generator
) -> Experience:
    """Return episodes of which half start from the world's wider distribution of initial states."""
    num_envs = len(contexts)
    initial_states = np.where(
        rng.random((num_envs, 1)) < 0.5,
        world.sample_initial_states(rng, num_envs),
        world.sample_initial_states(rng, num_envs, explore=True),
    )
    return _label_episodes(collect_rollout(world, policy, initial_states, num_steps), contexts)


def _label_episodes(rollout: Rollout, contexts: np.ndarray) -> Experience:
    """Return the episodes, ended where a joint exceeds its speed limit, with one of `contexts` each."""
    world = rollout.world
    rollout = rollout.with_terminations(world.detect_overspeed(rollout.states))
    signals = Signals(world.signal_columns, rollout.flatten_frames(rollout.signals))
    return Experience(
        episodes=rollout.to_episodes(),
        critic_observations=signals.stack(world.critic_observation),
        contexts=contexts.repeat(rollout.lengths + 1, axis=0),
    )


def _sample_policy_contexts(true_contexts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return for each episode its true context, the previous episode's, or the nominal one, which is zero."""
    uniform = rng.random((len(true_contexts), 1))
    contexts = np.where(uniform < TRUE_CONTEXT_PROBABILITY, true_contexts, np.roll(true_contexts, 1, axis=0))
    return contexts * (uniform < 1 - NOMINAL_CONTEXT_PROBABILITY)


def _sample_noise_levels(rng: np.random.Generator, num_rows: int) -> np.ndarray:
    """Return (num_rows, 1) values, of which half are 0 and the rest are uniform in [0, 1]."""
    return np.maximum(0, rng.uniform(-1, 1, (num_rows, 1)))


def _add_sensor_noise(experience: Experience, signal_std: np.ndarray, rng: np.random.Generator) -> Experience:
    """Return `experience` with Gaussian noise on its observations, at one level for each episode."""
    critic_obs = experience.critic_observations
    episode_end_indices = experience.episodes.episode_end_indices
    levels = MAX_SENSOR_NOISE * _sample_noise_levels(rng, len(critic_obs))[episode_end_indices]
    noise = levels * signal_std * rng.normal(size=critic_obs.shape)
    return replace(experience, critic_observations=critic_obs + noise)
