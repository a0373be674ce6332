"""The interface of a pretraining method: its objective, and the kind of context that it uses."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from surefoot.common.settings import PretrainSettings
from surefoot.policies.foundation.task_inference import TaskInference
from surefoot.policies.foundation.transitions import Transitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.off_policy.objective import Objective
from surefoot.training.off_policy.replay_buffer import ReplayBuffer
from surefoot.worlds.base import World


class PretrainingObjective(Objective):
    """An objective over learned features, from which a latent can be inferred for any reward."""

    task_inference: TaskInference

    def initialize_features(self, replay_buffer: ReplayBuffer, rng: np.random.Generator) -> None:
        """Hook that runs once on the CPU, after the normalizer is fitted to the initial data."""

    @abstractmethod
    def fit_features(
        self, replay_buffer: ReplayBuffer, rng: np.random.Generator
    ) -> tuple[Transitions, dict[str, float]]:
        """Fit the features to the replay buffer. Return the transitions for task inference, and metrics."""

    @abstractmethod
    def export_encoder(self) -> NumpyMLP:
        """Return the network from raw critic observations to features."""


@dataclass(frozen=True)
class Method:
    """A pretraining method.

    Args:
        create_objective: Returns the objective, given the world, the settings, the seed and a generator.
        context: What the policy is conditioned on. "known" is the true dynamics, which a belief encoder
            learns to predict afterwards. "inferred" is the output of a belief encoder that is trained
            first, with no labels.
        online: Whether it explores with its policy when there is no dataset.
    """

    create_objective: Callable[[World, PretrainSettings, int, torch.Generator], PretrainingObjective]
    context: Literal["none", "known", "inferred"] = "none"
    online: bool = False


class OnPolicyMethod:
    """The method that `PpoPretrainer` implements. It has no off-policy objective."""
