"""The trainer of reward-free pretraining: a method's components, its initial data and its checkpoint."""

import functools
import math

import numpy as np
import torch

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.settings import PretrainSettings
from surefoot.nn import SavedMembers
from surefoot.policies.foundation.dynamics_ranges import DynamicsRanges
from surefoot.policies.foundation.model import Model
from surefoot.policies.foundation.transitions import Transitions
from surefoot.training.belief.base import NUM_CHANNELS
from surefoot.training.belief.factory import create_history_sampler, create_self_supervised_trainer
from surefoot.training.belief.history_sampler import HistorySampler
from surefoot.training.off_policy.dynamics_sampler import (
    CategoricalDynamicsSampler,
    DynamicsSampler,
    UnconditionedDynamicsSampler,
    create_constant_sampler,
)
from surefoot.training.off_policy.replay_buffer import Experience, NStepWindows
from surefoot.training.off_policy.saved_critics import export_critics
from surefoot.training.off_policy.trainer import OffPolicyTrainer, create_initialization_rng
from surefoot.training.pretraining.method import Method, PretrainingObjective
from surefoot.worlds.base import DatasetSize, World
from surefoot.worlds.capabilities import HasDynamicsParameters, HasVariants, require_simulator
from surefoot.worlds.mujoco.parameters import DYNAMICS_VERSION

FIRST_REFIT_ITERATION = 16  # the features are refitted then, and at each doubling of it
SIGNAL_BATCH_SIZE = 65_536  # rows of a dataset whose signals are computed together
DEFAULT_SCRIPTED_NUM_ENVS = 256


def create_dynamics_sampler(
    world: World, method: Method, settings: PretrainSettings, has_dataset: bool, ranges_version: int
) -> DynamicsSampler:
    """Return the distribution of the training dynamics.

    Variants are always sampled. Dynamics parameters are randomized for a method that has a context, or if
    `settings.randomise` gives ranges.
    """
    if settings.randomise:
        argument = format_argument("settings.randomise")
        if has_dataset:
            raise SurefootError(
                f"{argument} cannot change the dynamics of {format_argument('data')}; leave one out"
            )
        require_simulator(world, argument)
    if has_dataset or not isinstance(world, HasVariants | HasDynamicsParameters):
        return create_constant_sampler(world)
    sampler: DynamicsSampler
    if isinstance(world, HasVariants):
        sampler = CategoricalDynamicsSampler(np.arange(world.num_training_variants)[:, None])
    elif method.context != "none" or settings.randomise:
        simulator = require_simulator(world, "dynamics randomization")
        sampler = DynamicsRanges.from_world(simulator, settings.randomise, ranges_version)
    else:
        return create_constant_sampler(world)
    return sampler if method.context == "known" else UnconditionedDynamicsSampler(sampler)


def compute_scripted_dataset_size(
    world: World, method: Method, settings: PretrainSettings
) -> DatasetSize | None:
    """Return the size of the dataset to collect if the user gives none, or None to train online."""
    if world.scripted_dataset_size is None and method.online:
        return None
    size = world.scripted_dataset_size or DatasetSize(
        settings.capacity, settings.episode_steps, DEFAULT_SCRIPTED_NUM_ENVS
    )
    episode_steps = min(size.episode_steps, settings.capacity - 1)
    num_episodes = min(size.num_episodes, settings.capacity // (episode_steps + 1))
    return size._replace(num_episodes=num_episodes, episode_steps=episode_steps)


class Pretrainer(OffPolicyTrainer):
    """Trains a model with `method`. Call `fill_replay_buffer` or `load_arrays` before the first iteration.

    Args:
        world: The world to train in.
        method: The pretraining method.
        settings: The hyperparameters.
        seed: The seed of the weights and of every iteration.
        dataset_size: The number of rows of the user's dataset, if there is one.
        ranges_version: The dynamics version with which the run started, which defines its contexts.
    """

    objective: PretrainingObjective
    _inference_sample: Transitions  # saved with the model, for task inference

    def __init__(
        self,
        world: World,
        method: Method,
        settings: PretrainSettings,
        seed: int,
        dataset_size: int | None = None,
        ranges_version: int = DYNAMICS_VERSION,
    ) -> None:
        generator = torch.Generator().manual_seed(seed)
        infers_context = method.context == "inferred"
        scripted_size = None if dataset_size else compute_scripted_dataset_size(world, method, settings)
        offline_size = (
            scripted_size.num_episodes * (scripted_size.episode_steps + 1) if scripted_size else dataset_size
        )
        dynamics_sampler = create_dynamics_sampler(
            world, method, settings, bool(dataset_size), ranges_version
        )
        objective = method.create_objective(world, settings, seed, generator)
        context_dim = NUM_CHANNELS + settings.belief.summary if infers_context else None
        super().__init__(
            world, objective, dynamics_sampler, settings, seed, generator, offline_size, context_dim
        )
        self.method = method
        self.dataset_size = dataset_size
        self.ranges_version = ranges_version
        self._scripted_size = scripted_size
        self.belief_trainer = (
            create_self_supervised_trainer(world, settings.belief, generator) if infers_context else None
        )

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {"believer": self.belief_trainer}

    @property
    def has_context_labels(self) -> bool:
        """Whether the agent is conditioned on the true dynamics."""
        return len(self.dynamics_sampler.context_bounds[0]) > 0

    def fill_replay_buffer(self, data: Episodes | None) -> None:
        """Add the user's `data`, or else scripted or random episodes, and fit the normalizer to them."""
        rng = create_initialization_rng(self.seed)
        if data is not None:
            self._add_dataset(data)
        elif self._scripted_size:
            self._add_scripted_episodes(self._scripted_size, rng)
        else:
            self.add_random_episodes(rng)
        self.fit_normalizer()
        self.objective.initialize_features(self.replay_buffer, rng)

    def export_model(self, training_record: storage.Record) -> Model:
        """Return the model as trained so far. `training_record` becomes its `training`."""
        components: dict[str, storage.Arrays] = {}
        if not self.world.is_discrete:
            components["critics"] = export_critics(self.agent.critics, self.objective.normalizer)
        sampler = self.dynamics_sampler
        if isinstance(sampler, UnconditionedDynamicsSampler):
            sampler = sampler.sampler
        if isinstance(sampler, DynamicsRanges):
            components["ranges"] = sampler.to_arrays()
        if self.belief_trainer:
            components["belief"] = self.belief_trainer.export_encoder().to_arrays()
        return Model(
            world=self.world,
            encoder=self.objective.export_encoder(),
            actor=self.export_actor(),
            task_inference=self.objective.task_inference,
            sample=self._inference_sample,
            components=components,
            training=training_record,
        )

    def to_arrays(self) -> storage.Arrays:
        return super().to_arrays() | storage.add_prefix("sample", self._inference_sample.to_arrays())

    def load_arrays(self, arrays: storage.Arrays) -> None:
        super().load_arrays(arrays)
        self._inference_sample = Transitions.from_arrays(storage.select_by_prefix("sample", arrays))

    @functools.cached_property
    def _history_sampler(self) -> HistorySampler:
        return create_history_sampler(self.replay_buffer, self.settings.belief)

    def _add_dataset(self, data: Episodes) -> None:
        world = self.world
        previous_actions = world.compute_previous_actions(data.states, data.actions, data.terminals)
        batches = np.array_split(np.arange(len(data)), math.ceil(len(data) / SIGNAL_BATCH_SIZE))
        signal_names = world.critic_observation
        critic_obs = [
            world.compute_signals(data.states[indices], previous_actions[indices]).stack(signal_names)
            for indices in batches
        ]
        self._add_experience(Experience(data, np.concatenate(critic_obs)))

    def _add_scripted_episodes(self, size: DatasetSize, rng: np.random.Generator) -> None:
        """Add episodes of the world's scripted policy or, if it has none, of random actions."""
        for num_collected in range(0, size.num_episodes, size.max_num_envs):
            num_envs = min(size.max_num_envs, size.num_episodes - num_collected)
            initial_states = self.world.sample_initial_states(rng, num_envs, explore=True)
            self._add_random_rollouts(
                self.world.with_scripted_policy(rng), initial_states, size.episode_steps, rng
            )

    def _is_fit_iteration(self) -> bool:
        """Return whether to fit the features: at iterations 0, 16, 32, ..., up to `features.fits` times."""
        iteration = self.num_iterations
        is_doubling = iteration >= FIRST_REFIT_ITERATION and iteration.bit_count() == 1
        num_earlier_fits = (iteration // FIRST_REFIT_ITERATION).bit_length()
        return iteration == 0 or (is_doubling and num_earlier_fits < self.settings.features.fits)

    def _prepare_iteration(self, rng: np.random.Generator) -> dict[str, float]:
        metrics: dict[str, float] = {}
        if self._is_fit_iteration():
            self._inference_sample, metrics = self.objective.fit_features(self.replay_buffer, rng)
        if self.num_iterations == 0 and self.belief_trainer:
            metrics |= self.belief_trainer.fit(self._history_sampler, rng, self.settings.belief.updates)
        return metrics

    def _sample_windows(self, rng: np.random.Generator, num_windows: int) -> tuple[NStepWindows, np.ndarray]:
        if self.belief_trainer is None:
            return super()._sample_windows(rng, num_windows)
        indices, contexts = self.belief_trainer.sample_agent_batch(self._history_sampler, rng, num_windows)
        return self.replay_buffer.get_windows(indices, self.objective.window_steps), contexts
