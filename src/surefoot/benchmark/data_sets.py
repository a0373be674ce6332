"""The `collect` and `world` functions that the built-in grids name."""

import os
from pathlib import Path

import numpy as np

from surefoot import api
from surefoot.benchmark.protocols.variants import EXPERT_ACTION_STD, EXPERTS_DIRECTORY, load_nearest_expert
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.settings import AgentSettings, PretrainSettings
from surefoot.evaluation.rollout import collect_rollout
from surefoot.logs.preprocessing import bind_logs
from surefoot.nn import limit_training_threads
from surefoot.policies.exploration import CorrelatedRandomPolicy, NoisyPolicy
from surefoot.training.off_policy.dynamics_sampler import CategoricalDynamicsSampler
from surefoot.training.off_policy.single_task import SingleTaskObjective, SingleTaskTrainer
from surefoot.worlds.base import World
from surefoot.worlds.tasks import resolve_reward
from surefoot.worlds.variants.base import VariantWorld

EXPERT_UPDATES = 57_600
EXPERT_REPLAY_CAPACITY = 300_000
ANT_WIND_EPISODES_PER_VARIANT = 48
SCENE_EPISODES_PER_VARIANT = 16
SCENE_EPISODE_STEPS = 750


def ant_wind(world: VariantWorld, seed: int, output_directory: Path) -> Episodes:
    """Train one expert that is conditioned on the wind's index, and return its episodes, with action noise.

    The expert is saved under `output_directory`, for the protocol's "expert" control and its histories.
    """
    agent = AgentSettings(actor=(128, 128), critic=(192, 192), noise=EXPERT_ACTION_STD)
    settings = PretrainSettings(
        agent=agent, episodes=16, episode_steps=256, updates=384, capacity=EXPERT_REPLAY_CAPACITY
    )
    objective = SingleTaskObjective(world, resolve_reward("forward", world), 0, 1, agent.steps)
    sampler = CategoricalDynamicsSampler(np.arange(world.num_training_variants)[:, None])
    trainer = SingleTaskTrainer.from_scratch(world, objective, sampler, settings, seed=seed)
    with limit_training_threads():
        while trainer.num_updates < EXPERT_UPDATES:
            trainer.run_iteration()
    expert = trainer.get_policy(np.zeros(world.num_training_variants, np.float32))
    expert.save(output_directory / EXPERTS_DIRECTORY, force=True)
    rng = np.random.default_rng(seed)
    variant_indices = np.tile(range(world.num_training_variants), ANT_WIND_EPISODES_PER_VARIANT)
    policy = NoisyPolicy(load_nearest_expert(output_directory, variant_indices), EXPERT_ACTION_STD, rng)
    initial_states = world.sample_initial_states(rng, len(variant_indices))
    training_world = world.with_dynamics(variant_indices[:, None])
    return collect_rollout(training_world, policy, initial_states, world.episode_steps).to_episodes()


def scene(world: VariantWorld, seed: int, output_directory: Path) -> Episodes:
    """Return episodes of OGBench's scripted policy at each training friction."""
    rng = np.random.default_rng(seed)
    num_variants = world.num_training_variants
    training_world = world.with_dynamics(np.arange(num_variants)[:, None])
    episodes = []
    for _ in range(SCENE_EPISODES_PER_VARIANT):
        scripted_world = training_world.with_scripted_policy(rng)
        policy = CorrelatedRandomPolicy(world, rng)
        initial_states = world.sample_initial_states(rng, num_variants, explore=True)
        rollout = collect_rollout(scripted_world, policy, initial_states, SCENE_EPISODE_STEPS)
        episodes.append(rollout.to_episodes())
    return Episodes.concatenate(episodes)


def read_kitchen(world: World, seed: int, output_directory: Path) -> Episodes:
    """Return D4RL's data set from the file that the environment variable `KITCHEN_DATA` names."""
    if not (path := os.environ.get("KITCHEN_DATA")):
        raise SurefootError("set the environment variable KITCHEN_DATA to D4RL's kitchen-partial file")
    return bind_logs(path, world)


def five_layouts() -> World:
    """Return FourRooms with only five training layouts."""
    return api.make_world("four-rooms").vary(trained=5)
