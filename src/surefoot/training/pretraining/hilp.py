"""HILP (Park, Kreiman and Levine, "Foundation Policies with Hilbert Representations", 2024).

The encoder phi is trained so that V(s, g) = -|phi(s) - phi(g)| is the discounted number of steps from s to
g, by expectile temporal differences against a target network V':

    loss = |tau - 1(delta < 0)| * delta^2,   delta = -1(s != g) + discount * 1(s != g) * V'(s', g) - V(s, g)

Settings: `HilpSettings`. `belief-hilp` also conditions the policy on randomized dynamics.

Departures from the paper:
- A second loss requires a linear map of phi to predict the task prior's rewards. Temporal distance alone
  cannot express a reward that peaks at one speed or height. `readout=0` removes it.
- The features are whitened before use, so that latents are as far apart as their rewards.
- The encoder is small, is not an ensemble, and is refitted as the policy reaches new states.
"""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from surefoot.common.settings import HilpSettings
from surefoot.nn import Learner, SavedMembers, SavedModule, descend
from surefoot.training.off_policy.replay_buffer import ReplayBuffer
from surefoot.training.pretraining.feature_objective import FeatureObjective, compute_encoder_learning_rate
from surefoot.training.pretraining.method import Method

FUTURE_GOAL_PROBABILITY = 0.625  # the other goals are sampled uniformly from the data
BATCH_SIZE = 256
LEARNING_RATE = 2e-3
POLYAK_RATE = 0.02
NUM_READOUT_INIT_SAMPLES = 8192


def compute_values(features: Tensor, goal_features: Tensor) -> Tensor:
    """Return the negative distances (batch_size,) between features (batch_size, feature_dim)."""
    # The gradient of the square root is infinite at zero distance.
    return -((features - goal_features).square().sum(-1) + 1e-6).sqrt()


def compute_expectile_loss(
    values: Tensor, next_values: Tensor, not_at_goal: Tensor, settings: HilpSettings
) -> Tensor:
    """Return the temporal distance loss. `not_at_goal` is 0 where the state is its own goal, and else 1."""
    td_errors = not_at_goal * ((1 - 1 / settings.horizon) * next_values - 1) - values
    weights = torch.where(td_errors < 0, 1 - settings.expectile, settings.expectile)
    return (weights * td_errors.square()).mean()


class HilpRepresentation(SavedModule):
    """The Hilbert features, with time counted in units of `stride` steps. See `Representation`."""

    def __init__(
        self, input_dim: int, settings: HilpSettings, generator: torch.Generator, stride: int = 1
    ) -> None:
        super().__init__()
        self.settings = settings
        self._stride = stride
        self.encoder = Learner([input_dim, *settings.hidden, settings.dimensions], generator)

    def get_saved_members(self) -> SavedMembers:
        return {"encoder": self.encoder}

    def fit(
        self,
        replay_buffer: ReplayBuffer,
        normalize: Callable[[np.ndarray], Tensor],
        examples: np.ndarray,
        targets: Tensor,
        rng: np.random.Generator,
    ) -> dict[str, float]:
        settings = self.settings
        readout = self._create_readout(
            normalize(examples[:NUM_READOUT_INIT_SAMPLES]), targets[:NUM_READOUT_INIT_SAMPLES]
        )
        for update_index in range(settings.updates):
            state_indices = replay_buffer.sample_indices(rng, BATCH_SIZE)
            example_indices = rng.integers(len(examples), size=BATCH_SIZE)
            goal_indices = self._sample_goals(replay_buffer, state_indices, rng)
            next_indices = replay_buffer.get_future_indices(state_indices, self._stride)

            # The inputs are examples, states, goals and next states, so each network runs once, on a slice.
            rows = np.concatenate([state_indices, goal_indices, next_indices])
            inputs = normalize(
                np.concatenate([examples[example_indices], replay_buffer.critic_observations[rows]])
            )
            target_features = self.encoder.target_network(inputs[2 * BATCH_SIZE :])[0]
            target_goal_features, target_next_features = target_features.split(BATCH_SIZE)
            online_features = self.encoder(inputs[: 3 * BATCH_SIZE])[0]
            example_features, features, goal_features = online_features.split(BATCH_SIZE)

            distance_loss = compute_expectile_loss(
                compute_values(features, goal_features),
                compute_values(target_next_features, target_goal_features),
                torch.from_numpy(state_indices != goal_indices).float(),
                settings,
            )
            readout_loss = (readout(example_features)[0] - targets[example_indices]).square().sum(-1).mean()
            learning_rate = compute_encoder_learning_rate(LEARNING_RATE, update_index, settings.updates)
            descend([self.encoder, readout], distance_loss + settings.readout * readout_loss, learning_rate)
            self.encoder.update_target_network(POLYAK_RATE)
        return {"features/distance_loss": distance_loss.item(), "features/readout_loss": readout_loss.item()}

    def _sample_goals(
        self, replay_buffer: ReplayBuffer, indices: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a goal's index for each of `indices`: a later row of its episode, or a random row."""
        offsets = self._stride * rng.geometric(1 / self.settings.horizon, len(indices))
        is_future = rng.random(len(indices)) < FUTURE_GOAL_PROBABILITY
        random_indices = rng.integers(len(replay_buffer), size=len(indices))
        return np.where(is_future, replay_buffer.get_future_indices(indices, offsets), random_indices)

    @torch.no_grad()
    def _create_readout(self, inputs: Tensor, targets: Tensor) -> Learner:
        """Return the linear map from features to `targets`.

        It starts at zero in the first fit. In a later one it starts at the least-squares solution, so that
        its first gradients do not disturb the trained features.
        """
        readout = Learner([self.settings.dimensions, targets.shape[1]], torch.Generator())
        design_matrix = torch.nn.functional.pad(self.encoder(inputs)[0], (0, 1), value=1.0).double()
        solution = torch.linalg.lstsq(design_matrix, targets.double(), rcond=1e-3, driver="gelsd").solution
        solution *= self.encoder.optimizer.num_steps > 0
        (layer,) = readout.network.linear_layers
        layer.weight.copy_(solution[:-1])
        layer.bias.copy_(solution[-1])
        return readout


HILP = Method(functools.partial(FeatureObjective, HilpRepresentation), online=True)
BELIEF_HILP = Method(functools.partial(FeatureObjective, HilpRepresentation), context="known", online=True)
