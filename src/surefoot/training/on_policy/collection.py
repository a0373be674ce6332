"""Collection of the episodes of an on-policy iteration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from surefoot.common.commands import CommandLike
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import Rollout, collect_rollout
from surefoot.policies.base import Policy
from surefoot.training.on_policy.network import PolicyNetwork
from surefoot.worlds.base import VectorEnv, World
from surefoot.worlds.capabilities import require_camera


class ActionRequest(NamedTuple):
    """The input of an `ActionSelector` at one step, for the environments whose episodes have not ended."""

    step: int
    env_indices: np.ndarray
    state_obs: np.ndarray  # (len(env_indices), obs_dim)
    compute_logits: Callable[[], np.ndarray]  # runs the network; call it at every step, or at none


ActionSelector = Callable[[ActionRequest], np.ndarray]  # returns an action index for each environment


def sample_categorical(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an index for each row of `logits`, with probabilities softmax(logits)."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@dataclass(frozen=True)
class RolloutBatch:
    """The steps of an iteration's episodes, concatenated episode by episode."""

    initial_states: np.ndarray
    rollout: Rollout
    frames: Tensor  # the network's inputs, in the order of collection
    stack_indices: np.ndarray  # (num_steps, num_frames): the rows of `frames` that each step's stack holds
    state_obs: Tensor  # (num_steps, obs_dim)
    actions: Tensor  # (num_steps,)

    def __len__(self) -> int:
        return len(self.stack_indices)

    def get_unique_frames(self, steps: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Return the unique frames of `steps`, and each step's stack as indices into them."""
        frame_indices, stack_indices = np.unique(self.stack_indices[steps], return_inverse=True)
        return torch.from_numpy(self.frames.numpy()[frame_indices]), stack_indices.reshape(len(steps), -1)


@torch.no_grad()
def collect_rollout_batch(
    world: World, network: PolicyNetwork, initial_states: np.ndarray, select_actions: ActionSelector
) -> RolloutBatch:
    """Return one complete episode from each of `initial_states`."""
    policy = _RecordingPolicy(world, network, select_actions)
    rollout = collect_rollout(
        world, policy, initial_states, world.episode_steps, step_callback=policy.observe_env
    )
    is_step = np.arange(len(rollout.signals))[:, None] < rollout.lengths
    frame_indices = np.zeros(is_step.shape, dtype=int)
    num_frames = 0
    for step, env_indices in enumerate(policy.active_env_indices):
        frame_indices[step, env_indices] = num_frames + np.arange(len(env_indices))
        num_frames += len(env_indices)

    step_env_indices, steps = np.nonzero(is_step.T)
    stacked_steps = np.maximum(steps[:, None] + np.arange(1 - network.num_frames, 1), 0)
    signals = Signals(world.signal_columns, rollout.signals[steps, step_env_indices])
    next_signals = Signals(world.signal_columns, rollout.signals[steps + 1, step_env_indices])
    return RolloutBatch(
        initial_states=initial_states,
        rollout=rollout,
        frames=torch.from_numpy(np.concatenate(policy.frames)),
        stack_indices=frame_indices[stacked_steps, step_env_indices[:, None]],
        state_obs=torch.from_numpy(signals.stack(world.observation)),
        actions=torch.from_numpy(next_signals.stack(world.actions).argmax(axis=1)),
    )


class _RecordingPolicy(Policy):
    """Records the network's inputs, and skips the environments whose episodes have ended."""

    world: World

    def __init__(self, world: World, network: PolicyNetwork, select_actions: ActionSelector) -> None:
        self.world = world
        self._network = network
        self._select_actions = select_actions
        self._camera = require_camera(world) if network.uses_pixels else None
        self.active_env_indices: list[np.ndarray] = []  # one array for each step
        self.frames: list[np.ndarray] = []

    def observe_env(self, env: VectorEnv, is_active: np.ndarray) -> None:
        self._env = env
        self.active_env_indices.append(np.flatnonzero(is_active))

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        """Return one-hot actions, and the stack of latents (num_envs, num_frames, latent_dim) as memory."""
        network = self._network
        step = len(self.frames)
        env_indices = self.active_env_indices[-1]
        frames = (self._camera.render_images(self._env) if self._camera else obs)[env_indices]
        self.frames.append(frames)
        if memory is None:
            memory = torch.zeros(len(obs), network.num_frames, network.latent_dim)

        def compute_logits() -> np.ndarray:
            latents = network(torch.from_numpy(frames))[:, None]
            stacks = (
                torch.cat([memory[env_indices, 1:], latents], 1)
                if step
                else latents.repeat(1, network.num_frames, 1)
            )
            memory[env_indices] = stacks
            return network.controller(stacks.flatten(1)).numpy()

        action_indices = self._select_actions(
            ActionRequest(step, env_indices, obs[env_indices], compute_logits)
        )
        actions = np.zeros((len(obs), len(self.world.actions)), dtype=np.float32)
        actions[env_indices, action_indices] = 1
        return actions, memory
