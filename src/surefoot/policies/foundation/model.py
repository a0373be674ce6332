"""A trained foundation model: an encoder, a latent-conditioned actor, and transitions to prompt on."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.policies.base import check_vector
from surefoot.policies.belief_encoder import BeliefEncoder
from surefoot.policies.foundation.command_fitting import infer_commanded_task
from surefoot.policies.foundation.dynamics_ranges import DynamicsRanges
from surefoot.policies.foundation.task_inference import (
    KEY_BY_TASK_INFERENCE,
    TASK_INFERENCE_BY_KEY,
    TaskInference,
    compute_sample_rewards,
)
from surefoot.policies.foundation.transitions import EmbeddedTransitions, Transitions
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.stages.chain import StageChain
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.factory import deserialize_world
from surefoot.worlds.mujoco.parameter_migration import get_dynamics_version
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward, Task, resolve_reward


@dataclass(frozen=True, eq=False)
class Model:
    """A pretrained foundation model. `prompt` turns any task into a policy, with no further training.

    Attributes:
        world: The world that it was trained in.
        encoder: The state encoder phi, from the critic observation to `latent_dim` features.
        actor: Maps (observation, latent, context) to actions; see `LatentPolicy`.
        task_inference: The method that maps a reward to a latent.
        sample: The transitions on which a prompt evaluates its reward.
        components: The arrays of the optional components: "critics", "signature", "ranges" and "belief".
        training: The method, settings, command and statistics of the training run.
        stages: For a model for hardware, the stages around the actor; see `LatentPolicy`.
    """

    world: World
    encoder: NumpyMLP = field(repr=False)
    actor: NumpyMLP = field(repr=False)
    task_inference: TaskInference
    sample: Transitions = field(repr=False)
    components: Mapping[str, storage.Arrays] = field(repr=False)
    training: storage.Record = field(repr=False)
    stages: StageChain | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.stages:
            self.stages.check_compatible(self.world, self.actor, self.encoder.output_dim)

    def __str__(self) -> str:
        training = self.training
        title = (
            f"{self.world.name} model ({training['method']}): {training['updates']:,} updates "
            f"on {training['transitions']:,} transitions in {training['seconds']:.0f} s"
        )
        return "\n".join([title, *(f"Note: {note}" for note in training["notes"])])

    def prompt(self, task: Task, *, online: bool = False) -> LatentPolicy:
        """Return the zero-shot policy for a task.

        Args:
            task: A task's name, a reward expression, a function of signals, a `Reward` or a `Goal`.
            online: Whether the policy infers the dynamics as it runs. Otherwise it assumes nominal ones.

        Returns:
            The policy. Unless the model is goal-conditioned, its `evidence["fit"]` is the fraction of the
            reward's variance that the features explain on held-out states (R^2). If the task has
            commands, `evidence["command_fit"]` is the held-out R^2 of the map from command to latent.
        """
        reward = resolve_reward(task, self.world)
        sample = self.with_reward_signals(reward).embedded_sample
        command_map = None
        if reward.commands:
            inferred, command_map = infer_commanded_task(
                self.task_inference, reward, sample, self.world, self.encoder
            )
        else:
            inferred = self.task_inference.infer_task(reward, sample, self.world, self.encoder)
        policy = LatentPolicy(
            world=self.world,
            actor=self.actor,
            latent=inferred.latent,
            context=self.nominal_context,
            task=reward.text,
            evidence={"method": "prompt", **inferred.evidence},
            goal_planner=inferred.goal_planner,
            command_map=command_map,
            stages=self.stages,
        )
        return policy.with_online_belief(self.belief, self.belief.empty_evidence) if online else policy

    def policy(self, latent: np.ndarray, context: np.ndarray | None = None) -> LatentPolicy:
        """Return the actor conditioned on a given latent and context.

        Args:
            latent: The task latent, (latent_dim,) or (num_envs, latent_dim).
            context: The dynamics context, (context_dim,) or (num_envs, context_dim). The default is nominal.
        """
        latent = check_vector("latent", latent, self.encoder.output_dim)
        context = self.nominal_context if context is None else context
        return LatentPolicy(self.world, self.actor, latent, context, stages=self.stages)

    def with_reward_signals(self, reward: Reward) -> "Model":
        """Return this model in a world that has the contact, torque and power signals that `reward` reads."""
        world = enable_reward_signals(self.world, reward)
        return self if world is self.world else replace(self, world=world)

    @functools.cached_property
    def embedded_sample(self) -> EmbeddedTransitions:
        return self.embed_transitions(self.sample)

    def embed_transitions(self, transitions: Transitions) -> EmbeddedTransitions:
        """Return the signals, embeddings and reward features of `transitions`."""
        input_names = self.world.critic_observation
        next_signals = self.world.compute_signals(transitions.next_states, transitions.actions)
        next_embeddings = self.compute_embeddings(next_signals.stack(input_names))
        features = next_embeddings
        if self.task_inference.uses_feature_differences:
            signals = self.world.compute_signals(transitions.states, transitions.actions)
            features = next_embeddings - self.compute_embeddings(signals.stack(input_names))
        return EmbeddedTransitions(next_signals, next_embeddings, features)

    def compute_embeddings(self, critic_obs: np.ndarray) -> np.ndarray:
        """Return phi (..., latent_dim) of `critic_obs` (..., critic_obs_dim)."""
        return self.task_inference.normalize_embeddings(self.encoder(critic_obs))

    def compute_sample_rewards(self, reward: Reward) -> np.ndarray:
        """Return `reward` on the sample, (sample_size,). Raise `SurefootError` if it is constant."""
        return compute_sample_rewards(reward, self.embedded_sample)

    def compute_regression_targets(self, reward: Reward, transitions: EmbeddedTransitions) -> np.ndarray:
        """Return the values (num_transitions,) to regress on the features of `transitions` for `reward`."""
        return self.task_inference.compute_regression_targets(reward, transitions, self.embedded_sample)

    def infer_latents(self, rewards: np.ndarray) -> np.ndarray:
        """Return the latents (..., latent_dim) of `rewards` (..., sample_size)."""
        return self.task_inference.infer_latents(rewards, self.embedded_sample)

    def sample_prior_latents(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `count` latents (count, latent_dim) from the distribution that the actor was trained on."""
        return self.task_inference.sample_prior_latents(rng, count, self.embedded_sample, self.world)

    @property
    def nominal_context(self) -> np.ndarray:
        """The context (context_dim,) of the nominal dynamics, or the mean of the one-hot variant contexts."""
        context_dim = self.actor.input_dim - len(self.world.observation) - self.encoder.output_dim
        if self.stages:
            context_dim = self.actor.input_dim - self.stages.actor_input_dim
        is_one_hot = self._has_privileged_context and "ranges" not in self.components
        return np.full(context_dim, is_one_hot / max(context_dim, 1), dtype=np.float32)

    @property
    def _has_privileged_context(self) -> bool:
        """Whether the actor's context was computed from the true dynamics in training."""
        return self.training.get("context") == "known"

    @functools.cached_property
    def dynamics_ranges(self) -> DynamicsRanges | None:
        """The domain randomization ranges of training, or None if the dynamics were fixed."""
        return DynamicsRanges.from_arrays(self.components["ranges"]) if "ranges" in self.components else None

    @property
    def told(self) -> DynamicsRanges | None:
        """The `dynamics_ranges` of a context-conditioned model, and None for any other.

        `model.told.context(dynamics)` is the actor's context for a dynamics vector, such as a twin's.
        """
        return self.dynamics_ranges if self._has_privileged_context else None

    @functools.cached_property
    def belief(self) -> BeliefEncoder:
        """The encoder from transitions to a context. Raises `SurefootError` if the model has none."""
        if "belief" in self.components:
            return BeliefEncoder.from_arrays(self.components["belief"])
        if len(self.nominal_context):
            advice = f"finish its run with {format_argument('resume', True)}"
        else:
            advice = (
                f"pretrain an MJCF world with no {format_argument('method')} and no "
                f"{format_argument('data')}, or use {format_argument('method', 'belief-fb')}"
            )
        raise SurefootError(f"this model has no belief encoder; to train one, {advice}")

    def save(self, path: PathLike, force: bool = False) -> None:
        """Save the model and its world, for `load`.

        Args:
            path: The output directory.
            force: Whether to overwrite a model that is saved there.
        """
        world_record, world_arrays = self.world.serialize()
        arrays_by_prefix = {
            "world": world_arrays,
            "encoder": self.encoder.to_arrays(),
            "actor": self.actor.to_arrays(),
            "sample": self.sample.to_arrays(include_states=self.task_inference.uses_feature_differences),
            "stages": self.stages.to_arrays() if self.stages else {},
            **self.components,
        }
        arrays: storage.Arrays = {}
        for prefix, group in arrays_by_prefix.items():
            arrays |= storage.add_prefix(prefix, group)
        record = {
            "reward_features": KEY_BY_TASK_INFERENCE[self.task_inference],
            "parts": [*self.components],
            "training": self.training,
            "world": world_record,
        }
        format_version = storage.get_required_format_version(arrays)
        storage.save_artifact(path, "model", record, arrays, force, format_version)

    @staticmethod
    def load(path: PathLike) -> "Model":
        """Load the model that is saved in the directory `path`."""
        with storage.open_artifact(path, "model") as (record, arrays):
            world = deserialize_world(record["world"], storage.select_by_prefix("world", arrays))
            components = {name: storage.select_by_prefix(name, arrays) for name in record["parts"]}
            if "ranges" in components and get_dynamics_version(record["world"]) == 1:
                simulator = require_simulator(world, "a model with dynamics ranges")
                ranges = DynamicsRanges.from_arrays(components["ranges"])
                components["ranges"] = ranges.convert_version1(simulator).to_arrays()
            stage_arrays = storage.select_by_prefix("stages", arrays)
            return Model(
                world=world,
                encoder=NumpyMLP.from_arrays(storage.select_by_prefix("encoder", arrays)),
                actor=NumpyMLP.from_arrays(storage.select_by_prefix("actor", arrays)),
                task_inference=TASK_INFERENCE_BY_KEY[record["reward_features"]],
                sample=Transitions.from_arrays(storage.select_by_prefix("sample", arrays)),
                components=components,
                training=record["training"],
                stages=StageChain.from_arrays(stage_arrays) if stage_arrays else None,
            )
