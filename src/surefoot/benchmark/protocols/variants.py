"""The Belief-FB paper's evaluation: a reward-free history in a world variant, and then an episode in it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from surefoot import api
from surefoot.benchmark.protocol_job import Trial
from surefoot.common.commands import CommandLike
from surefoot.common.errors import SurefootError, check_choice
from surefoot.common.storage import Record
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.base import Policy
from surefoot.policies.belief_encoder import BeliefEncoder, extract_transition_features, resize_contexts
from surefoot.policies.exploration import CorrelatedRandomPolicy, NoisyPolicy
from surefoot.policies.foundation.model import Model
from surefoot.policies.foundation.reward_regression import project_to_sphere
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasVariants
from surefoot.worlds.tasks import resolve_reward
from surefoot.worlds.variants.ant_wind import WIND_ANGLES

TUNING_VARIANTS = range(100, 220)  # a validation split: no reported result uses them
EXPERTS_DIRECTORY = "experts"  # under the trial's `data`
EXPERT_ACTION_STD = 0.2


def protocol(
    trial: Trial,
    variants: str = "held out",
    belief: str = "once",
    history: float = 100,
    jitter: float = 0.0,
    control: str = "none",
    alignment: float = 0.0,
) -> tuple[np.ndarray, Record]:
    """Run each of the trial's episodes in every variant, each after its own history.

    Args:
        trial: The cell's model, task, seed and number of episodes.
        variants: The split: "training", "held out" or "tuning".
        belief: "once" infers the context from the history alone, and "online" also updates it at each step.
        history: The length of the reward-free history, in steps.
        jitter: The standard deviation of the noise that is added to the latent at each step.
        control: "none", or a control condition: "random" actions, the nearest wind's "expert", the
            "oracle" variant index, or a belief "shuffled" across variants.
        alignment: The weight of the history's belief direction, which is added to the prompt's latent.

    Returns:
        The rewards (steps, episodes, variants), and the evidence.
    """
    model = api.load(trial.model)
    if not isinstance(model.world, HasVariants):
        raise SurefootError(f"{model.world.name} has no numbered variants to evaluate on")
    if history < 1:
        raise SurefootError(f"history must be at least 1 step, not {history:g}")
    splits = {
        "training": range(model.world.num_training_variants),
        "held out": model.world.held_out_variants,
        "tuning": TUNING_VARIANTS,
    }
    variant_indices = np.tile(splits[check_choice("variants", variants, splits)], trial.episodes)
    is_online = check_choice("belief", belief, ["once", "online"]) == "online"
    check_choice("control", control, ["none", "random", "expert", "oracle", "shuffled"])
    world = model.world.with_dynamics(variant_indices[:, None])
    history_rng = np.random.default_rng([trial.seed, 1])
    episode_rng = np.random.default_rng([trial.seed, 2])
    initial_states = world.sample_initial_states(episode_rng, len(variant_indices))

    policy: Policy
    evidence: Record = {}
    if control == "random":
        policy = _UniformRandomPolicy(world, episode_rng)
    elif control == "expert":
        policy = load_nearest_expert(trial.data, variant_indices)
        evidence = {"given": ["the task's reward", "the variant"]}
    else:
        latent_policy = model.prompt(trial.task)
        latent_policy = replace(
            latent_policy, latent=np.tile(latent_policy.latent, (len(variant_indices), 1))
        )
        if control == "oracle":
            # A held-out variant has no one-hot index, so it gets that of a training variant.
            context_dim = len(model.nominal_context)
            latent_policy = replace(latent_policy, context=np.eye(context_dim)[variant_indices % context_dim])
            evidence = {"given": ["the variant"]}
        elif "belief" in model.components:
            explorer = None
            if not world.scripted_dataset_size:
                expert = load_nearest_expert(trial.data, variant_indices)
                explorer = NoisyPolicy(expert, EXPERT_ACTION_STD, history_rng)
            belief_evidence = collect_belief_evidence(model, world, int(history), history_rng, explorer)
            encoder = _ShuffledBeliefEncoder(**vars(model.belief)) if control == "shuffled" else model.belief
            if alignment:
                directions = resize_contexts(encoder.infer_context(belief_evidence), model.encoder.output_dim)
                latent = project_to_sphere(latent_policy.latent + alignment * project_to_sphere(directions))
                latent_policy = replace(latent_policy, latent=latent)
            if is_online:
                latent_policy = latent_policy.with_online_belief(encoder, belief_evidence)
            else:
                latent_policy = replace(latent_policy, context=encoder.infer_context(belief_evidence))
            live_steps = world.episode_steps if is_online else 0
            evidence = {"given": ["log"], "target_steps": history, "live_steps": live_steps}
        policy = _LatentNoisePolicy(latent_policy, jitter, episode_rng) if jitter else latent_policy
    rollout = collect_rollout(world, policy, initial_states, world.episode_steps)
    rewards = rollout.compute_rewards(resolve_reward(trial.task, world))
    return rewards.reshape(len(rewards), trial.episodes, -1), evidence


def collect_belief_evidence(
    model: Model, world: World, num_steps: int, rng: np.random.Generator, explorer: Policy | None = None
) -> np.ndarray:
    """Return the belief encoder's summed evidence from one episode for each row of `world.dynamics`.

    The world's scripted policy acts if it has one, and otherwise `explorer` or random actions.
    """
    num_envs = len(world.dynamics)
    scripted_world = world.with_scripted_policy(rng)
    policy = explorer or CorrelatedRandomPolicy(world, rng)
    rollout = collect_rollout(scripted_world, policy, world.sample_initial_states(rng, num_envs), num_steps)
    features = extract_transition_features(rollout.to_episodes()).reshape(num_envs, num_steps, -1)
    return model.belief.sum_evidence(model.belief.compute_evidence(features.swapaxes(0, 1)))


def load_nearest_expert(data_directory: Path | None, variant_indices: np.ndarray) -> LatentPolicy:
    """Return the AntWind expert, conditioned on the nearest training wind to each of `variant_indices`."""
    if data_directory is None:
        raise SurefootError(
            'this protocol needs the experts of collect = "surefoot.benchmark.data_sets:ant_wind"'
        )
    expert = LatentPolicy.load(data_directory / EXPERTS_DIRECTORY)
    num_winds = len(expert.context)
    angle_differences = np.radians(WIND_ANGLES[variant_indices, None] - WIND_ANGLES[:num_winds])
    return replace(expert, context=np.eye(num_winds)[np.cos(angle_differences).argmax(axis=1)])


class _LatentNoisePolicy(Policy):
    """Adds independent Gaussian noise to a policy's latent at each step, to break deterministic cycles."""

    world: World

    def __init__(self, policy: LatentPolicy, noise_std: float, rng: np.random.Generator) -> None:
        self.world = policy.world
        self._policy = policy
        self._noise_std = noise_std
        self._rng = rng

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        latent = self._policy.latent
        noise = self._noise_std * self._rng.standard_normal(latent.shape, np.float32)
        return replace(self._policy, latent=project_to_sphere(latent + noise)).step(obs, memory, reset)


class _UniformRandomPolicy(Policy):
    """Samples each action independently and uniformly from the action space."""

    world: World

    def __init__(self, world: World, rng: np.random.Generator) -> None:
        self.world = world
        self._rng = rng

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        world = self.world
        actions = self._rng.uniform(world.action_low, world.action_high, (len(obs), len(world.actions)))
        return world.project_actions(actions), None


@dataclass(frozen=True)
class _ShuffledBeliefEncoder(BeliefEncoder):
    """Gives each environment the context of the previous one, which is in another variant."""

    def infer_context(self, total_evidence: np.ndarray) -> np.ndarray:
        return np.roll(super().infer_context(total_evidence), 1, axis=0)
