"""The iteration that PPO and DAgger share: collect complete episodes, then train on minibatches."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor

from surefoot.common import storage
from surefoot.common.settings import TrainSettings
from surefoot.nn import Adam, SavedMembers, SavedModule, get_saved_arrays, load_saved_arrays, step_optimizers
from surefoot.policies.onnx.split_policy import SplitPolicy
from surefoot.training.on_policy.collection import ActionSelector, RolloutBatch, collect_rollout_batch
from surefoot.training.on_policy.network import PolicyNetwork
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import repeat_actions

MAX_GRAD_NORM = 1.0


class OnPolicyTrainer(SavedModule, ABC):
    """Base class of the trainers that alternate between collecting episodes and updating a policy network.

    `settings` must already have the world's defaults. A subclass calls `_create_optimizer` last, so that the
    optimizer covers the subclass's modules too.
    """

    optimizer: Adam

    def __init__(self, world: World, uses_pixels: bool, settings: TrainSettings, seed: int) -> None:
        super().__init__()
        self.world = world
        self.settings = settings
        self.seed = seed
        self._action_repeat = settings.hold or 1
        self._training_world = repeat_actions(world.with_training_rules(), self._action_repeat)
        self.network = PolicyNetwork(world, uses_pixels, settings)
        self.num_iterations = 0
        self.num_updates = 0
        self.num_transitions = 0

    def get_saved_members(self) -> SavedMembers:
        return self.network.get_saved_members() | {"optimiser": self.optimizer}

    def run_iteration(self, progress: float = 0.0) -> dict[str, float]:
        """Collect `settings.episodes` episodes, train, and return the metrics."""
        rng = np.random.default_rng([self.seed, self.num_iterations])
        initial_states = self._training_world.sample_initial_states(rng, self.settings.episodes)
        batch = self._collect_rollouts(initial_states, self._create_action_selector(rng))
        if not self.num_iterations:
            self.network.initialize_statistics(batch.frames, batch.state_obs)
        metrics = self._run_updates(batch, (self.settings.rate or 0.0) * (1 - progress), rng)
        self.num_iterations += 1
        self.num_transitions += len(batch) * self._training_world.action_repeat
        return metrics

    def export_policy(self, evidence: storage.Record) -> SplitPolicy:
        """Return the policy, which acts at every step even if it was trained with action repeat."""
        graphs = self.network.export_onnx(frame_stride=self._action_repeat)
        return graphs.to_policy(self.world, "reward", evidence)

    def to_arrays(self) -> storage.Arrays:
        counts = np.array([self.num_iterations, self.num_updates, self.num_transitions])
        return storage.add_prefix("weights", get_saved_arrays(self)) | {"counts": counts}

    def load_arrays(self, arrays: storage.Arrays) -> None:
        load_saved_arrays(self, storage.select_by_prefix("weights", arrays))
        self.num_iterations, self.num_updates, self.num_transitions = arrays["counts"].tolist()

    @abstractmethod
    def _create_action_selector(self, rng: np.random.Generator) -> ActionSelector:
        """Return the behavior policy of this iteration."""

    @abstractmethod
    def _run_updates(
        self, batch: RolloutBatch, learning_rate: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Run the updates that follow the collection of `batch`, and return the metrics."""

    def _collect_rollouts(self, initial_states: np.ndarray, select_actions: ActionSelector) -> RolloutBatch:
        return collect_rollout_batch(self._training_world, self.network, initial_states, select_actions)

    def _create_optimizer(self) -> Adam:
        return Adam(self, MAX_GRAD_NORM)

    def _take_gradient_step(self, loss: Tensor, learning_rate: float) -> None:
        step_optimizers([self.optimizer], loss, learning_rate)
        self.num_updates += 1
