"""Collection of reward-free exploration data. Only random network distillation (RND) imports PyTorch."""

import numpy as np

from surefoot.common.arguments import format_argument
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.settings import PretrainSettings
from surefoot.evaluation.rollout import MAX_TRANSITIONS, collect_transitions
from surefoot.policies.exploration import CorrelatedRandomPolicy, NoisyPolicy
from surefoot.policies.foundation.model import Model
from surefoot.policies.foundation.random_latent_policy import RandomLatentPolicy
from surefoot.worlds.base import World


def check_vector_observation(world: World) -> None:
    """Raise `SurefootError` if the observation of `world` is an image, not a vector of signals."""
    if not world.observation:
        raise SurefootError(f"the observation of {world.name} is an image; only train and stitch read images")


def collect_exploration_data(
    world: World, num_steps: int, model: Model | None, use_rnd: bool, seed: int
) -> Episodes:
    """Return `num_steps` transitions of an RND agent, of `model` at random latents, or of random actions."""
    check_vector_observation(world)
    if use_rnd:
        return _collect_with_rnd(world, num_steps, model, seed)
    rng = np.random.default_rng(seed)
    defaults = PretrainSettings()
    if model is not None:
        policy = NoisyPolicy(RandomLatentPolicy(model, rng), defaults.agent.noise, rng)
        return collect_transitions(world, policy, num_steps, rng, defaults.episode_steps, explore=True)
    episode_steps = (world.scripted_dataset_size or defaults).episode_steps
    scripted_world = world.with_scripted_policy(rng)
    random_policy = CorrelatedRandomPolicy(world, rng)
    return collect_transitions(scripted_world, random_policy, num_steps, rng, episode_steps, explore=True)


def _collect_with_rnd(world: World, num_steps: int, model: Model | None, seed: int) -> Episodes:
    if model is not None:
        raise SurefootError(
            f"{format_argument('rnd', True)} trains its own agent; leave out {format_argument('model')}"
        )
    if not 0 < num_steps <= MAX_TRANSITIONS:
        raise SurefootError(
            f"RND exploration runs for between 1 and {MAX_TRANSITIONS:,} steps, not {num_steps:,}"
        )
    from surefoot.training.off_policy.rnd import collect_rnd_episodes

    return collect_rnd_episodes(world, num_steps, seed)
