"""DAgger (Ross et al., 2011): a student acts from pixels, and a teacher that reads the state labels it.

    loss = KL(teacher || student) + readout * smooth_l1(W latents - state)

The teacher acts in the first iterations, and the student afterwards.

Settings: `rate`, `reuse`, `episodes`, `readout`, `slips` and `capacity` of `TrainSettings`.

Departures from the paper:
- The oldest episodes are dropped beyond `capacity` steps.
- The second term trains the encoder to predict the teacher's observation.
- With `slips`, some actions are random, so that the student learns to recover.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.common import storage
from surefoot.common.settings import TrainSettings
from surefoot.nn import SavedMembers
from surefoot.policies.onnx.split_policy import SplitPolicy
from surefoot.training.on_policy.collection import (
    ActionRequest,
    ActionSelector,
    RolloutBatch,
    sample_categorical,
)
from surefoot.training.on_policy.trainer import OnPolicyTrainer
from surefoot.worlds.base import World
from surefoot.worlds.tasks import Reward

BATCH_SIZE = 128
ROLLOUTS_PER_BATCH = 4
SEQUENCE_LENGTH = 8  # consecutive steps share most of their frames, which are then encoded once
NUM_TEACHER_ITERATIONS = 3
WARMUP_UPDATES = 100


class LabeledRollouts(NamedTuple):
    """One iteration's episodes, with the teacher's log probabilities (num_steps, num_actions)."""

    batch: RolloutBatch
    teacher_log_probs: Tensor


class DaggerTrainer(OnPolicyTrainer):
    """Trains a policy on pixels to match the action distribution of `teacher`."""

    def __init__(self, world: World, settings: TrainSettings, seed: int, teacher: SplitPolicy) -> None:
        super().__init__(world, uses_pixels=True, settings=settings, seed=seed)
        self._teacher = teacher
        self.dataset: list[LabeledRollouts] = []
        self.state_readout = nn.Linear(self.network.stacked_dim, len(world.observation))
        self.optimizer = self._create_optimizer()

    def get_saved_members(self) -> SavedMembers:
        return super().get_saved_members() | {"readout": self.state_readout}

    def to_arrays(self) -> storage.Arrays:
        """Return the checkpoint. The dataset is saved as initial states and actions, without its images."""
        arrays = super().to_arrays()
        for index, (batch, _) in enumerate(self.dataset):
            episodes = {
                "starts": batch.initial_states,
                "lengths": batch.rollout.lengths,
                "choices": batch.actions.numpy(),
            }
            arrays |= storage.add_prefix(f"replay/{index}", episodes)
        return arrays

    def load_arrays(self, arrays: storage.Arrays) -> None:
        super().load_arrays(arrays)
        while episodes := storage.select_by_prefix(f"replay/{len(self.dataset)}", arrays):
            batch = self._replay_episodes(episodes["starts"], episodes["lengths"], episodes["choices"])
            self.dataset.append(self._label_rollouts(batch))

    def _replay_episodes(
        self, initial_states: np.ndarray, lengths: np.ndarray, actions: np.ndarray
    ) -> RolloutBatch:
        """Simulate and render saved episodes again. `actions` are concatenated episode by episode."""
        offsets = lengths.cumsum() - lengths
        return self._collect_rollouts(
            initial_states, lambda request: actions[offsets[request.env_indices] + request.step]
        )

    def _compute_teacher_logits(self, state_obs: np.ndarray) -> np.ndarray:
        return self._teacher.graph(state_obs)[1]

    def _label_rollouts(self, batch: RolloutBatch) -> LabeledRollouts:
        logits = torch.from_numpy(self._compute_teacher_logits(batch.state_obs.numpy()))
        return LabeledRollouts(batch, logits.log_softmax(1))

    def _create_action_selector(self, rng: np.random.Generator) -> ActionSelector:
        settings = self.settings
        teacher_acts = self.num_iterations < NUM_TEACHER_ITERATIONS
        # The probability of a random action. It is negative, which acts as zero, in half of the episodes.
        epsilons = settings.slips * rng.uniform(-1, 1, settings.episodes) if settings.slips else None

        def select_actions(request: ActionRequest) -> np.ndarray:
            logits = (
                self._compute_teacher_logits(request.state_obs) if teacher_acts else request.compute_logits()
            )
            if epsilons is not None:  # logits of zero give a uniform distribution
                logits = logits * (rng.random(len(logits)) > epsilons[request.env_indices])[:, None]
            return sample_categorical(logits, rng)

        return select_actions

    def _run_updates(
        self, batch: RolloutBatch, learning_rate: float, rng: np.random.Generator
    ) -> dict[str, float]:
        network = self.network
        self.dataset.append(self._label_rollouts(batch))
        while sum(len(rollouts.batch) for rollouts in self.dataset[1:]) >= self.settings.capacity:
            del self.dataset[0]
        losses = []
        for _ in range(1 + int(self.settings.reuse * len(batch) / BATCH_SIZE)):
            frames, stack_indices, state_obs, teacher_log_probs = self._sample_minibatch(rng)
            network.update_anchors(self.num_updates)
            stacked_latents = network.encode_stacks(frames, stack_indices)
            log_probs = network.controller(stacked_latents).log_softmax(1)
            kl_divergence = functional.kl_div(
                log_probs, teacher_log_probs, reduction="batchmean", log_target=True
            )
            predicted_obs = self.state_readout(network.controller.compute_features(stacked_latents))
            readout_loss = functional.smooth_l1_loss(
                predicted_obs, network.state_normalizer(state_obs), beta=0.2
            )
            warmup_factor = min((self.num_updates + 1) / WARMUP_UPDATES, 1)
            self._take_gradient_step(
                kl_divergence + (self.settings.readout or 0) * readout_loss, warmup_factor * learning_rate
            )
            losses.append((kl_divergence.item(), readout_loss.item()))
        mean_divergence, mean_readout_loss = np.mean(losses, axis=0)
        return {
            "return": batch.rollout.compute_rewards(Reward("reward")).sum(axis=0).mean(),
            "divergence": mean_divergence,
            "readout_error": mean_readout_loss,
        }

    def _sample_minibatch(self, rng: np.random.Generator) -> tuple[Tensor, np.ndarray, Tensor, Tensor]:
        """Return frames, stacks as indices into them, state observations and the teacher's labels."""
        sizes = np.array([len(rollouts.batch) for rollouts in self.dataset])
        sequence_length = 1 if self.network.num_frames == 1 else SEQUENCE_LENGTH
        num_sequences = BATCH_SIZE // ROLLOUTS_PER_BATCH // sequence_length
        frames: list[Tensor] = []
        stack_indices = []
        state_obs = []
        labels = []
        for index in rng.choice(len(sizes), ROLLOUTS_PER_BATCH, p=sizes / sizes.sum()):
            batch, teacher_log_probs = self.dataset[index]
            first_steps = rng.integers(len(batch), size=(num_sequences, 1))
            steps = (first_steps + np.arange(sequence_length)).ravel() % len(batch)
            batch_frames, batch_stack_indices = batch.get_unique_frames(steps)
            stack_indices.append(batch_stack_indices + sum(map(len, frames)))
            frames.append(batch_frames)
            state_obs.append(batch.state_obs[steps])
            labels.append(teacher_log_probs[steps])
        return torch.cat(frames), np.concatenate(stack_indices), torch.cat(state_obs), torch.cat(labels)
