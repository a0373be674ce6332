"""A policy's targets for many logged steps at once.

Each step is computed from a window of logged readings and logged previous targets, and never from earlier
results. A difference therefore does not accumulate, and all steps run as one batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.policies.base import Policy, step_policy
from surefoot.policies.imported.policy import ImportedPolicy
from surefoot.policies.input_layout import InputLayout
from surefoot.policies.latent_policy import LatentPolicy, OnlinePolicy
from surefoot.policies.stages.context import ContextStage
from surefoot.worlds.safe_action import compute_safe_action

RECURRENT_WINDOW = 16  # steps over which a recurrent state is recomputed under each hypothesis


class Windows(NamedTuple):
    """The inputs of a batch of steps. The last frame of each window is its step."""

    obs: np.ndarray  # (batch_size, window_length, obs_dim)
    commands: np.ndarray  # (batch_size, window_length, command_dim)
    previous_targets: np.ndarray  # (batch_size, window_length, action_dim)
    clock_counts: np.ndarray  # (batch_size, window_length, 1), in control steps
    states: np.ndarray  # (batch_size, state_dim), from `Replay.compute_states`


class Replay(ABC):
    """Computes a policy's targets from `Windows`.

    Attributes:
        action_names: The actuators that the policy commands, in the order of its network's outputs.
        default_targets: The targets for an output of 0, (action_dim,).
        output_scale: The change of each target for an output of 1, if the caller's code applies it.
        layout: The input layout, if the caller's code builds the history and the clock.
        gait_steps: The control steps in one gait cycle, or 0 for no clock.
    """

    window_length = 1
    gait_steps = 0.0
    layout: InputLayout | None = None
    output_scale: np.ndarray | None = None

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.world = policy.require_world()
        self.action_names = self.world.actions
        self.default_targets = compute_safe_action(self.world)

    def compute_states(self, log_frames: Windows, is_first: np.ndarray) -> np.ndarray:
        """Return each step's state (num_steps, state_dim), given the whole log as windows of one frame."""
        return np.zeros((len(is_first), 0), np.float32)

    @abstractmethod
    def compute_targets(self, windows: Windows, layout_changes: Mapping[str, bool]) -> np.ndarray:
        """Return the targets (batch_size, action_dim), with these fields of `layout` changed."""


class StatelessReplay(Replay):
    """The replay of any policy that has no memory."""

    def compute_targets(self, windows: Windows, layout_changes: Mapping[str, bool]) -> np.ndarray:
        command = windows.commands[:, -1] if self.policy.commands else None
        targets, memory = step_policy(self.policy, windows.obs[:, -1], None, None, command)
        if memory is not None:
            raise SurefootError(
                "the wiring check cannot rebuild this policy's memory from a log; "
                "give it a directory written by prompt, adapt or import"
            )
        return targets


class StageReplay(Replay):
    """The replay of Surefoot's own policy for hardware. Its state is the dynamics context."""

    policy: LatentPolicy

    def __init__(self, policy: LatentPolicy) -> None:
        super().__init__(policy)
        assert policy.stages
        self._chain = policy.stages
        self.window_length = self._chain.observation.spec.history
        self.gait_steps = self._chain.observation.spec.clock_period

    def compute_states(self, log_frames: Windows, is_first: np.ndarray) -> np.ndarray:
        policy = self.policy
        contexts = np.tile(policy.context, (len(is_first), 1))
        if not isinstance(policy, OnlinePolicy):
            return contexts
        obs = log_frames.obs
        targets = log_frames.previous_targets
        stage = ContextStage(policy.belief, policy.initial_evidence, obs.shape[-1], targets.shape[-1])
        evidence = np.zeros(0)
        for step in range(len(is_first)):
            memory = np.zeros((1, stage.memory_dim), np.float32)
            if not is_first[step]:
                sections = [obs[step - 1], targets[step - 1], targets[step], evidence, np.ones((1, 1))]
                memory = np.hstack(sections, dtype=np.float32)
            contexts[step], evidence = stage.step(obs[step], memory)
        return contexts

    def compute_targets(self, windows: Windows, layout_changes: Mapping[str, bool]) -> np.ndarray:
        observation = self._chain.observation
        memory = np.zeros((len(windows.obs), observation.memory_dim), np.float32)
        for frame in range(self.window_length):
            memory[:, -2:-1] = windows.clock_counts[:, frame] % max(self.gait_steps, 1)
            inputs, memory = observation.step(
                windows.obs[:, frame], windows.previous_targets[:, frame], memory
            )
        setpoints = self.policy.compute_setpoints(windows.commands[:, -1])
        outputs = self.policy.actor(np.hstack([inputs, setpoints, windows.states], dtype=np.float32))
        return self._chain.action.step(outputs, windows.previous_targets[:, -1])[0]


class ImportedReplay(Replay):
    """The replay of an imported policy. Its state is the network's, `RECURRENT_WINDOW` steps earlier."""

    policy: ImportedPolicy
    layout: InputLayout

    def __init__(self, policy: ImportedPolicy) -> None:
        super().__init__(policy)
        self._chain = policy.chain
        self.action_names = policy.action_spec.names
        self.default_targets = policy.action_spec.offset
        self.output_scale = policy.action_spec.scale
        self.layout = self._chain.observation.layout
        self._input_indices = self.layout.compute_input_indices()
        self._num_network_steps = RECURRENT_WINDOW if policy.network.state_dim else 1
        self.window_length = self.layout.history + self._num_network_steps - 1
        self.gait_steps = policy.observation_spec.clock_period / max(self.layout.clock_cycles, 1)

    def _compute_frames(self, windows: Windows) -> np.ndarray:
        previous_outputs = (windows.previous_targets - self.default_targets) / self.policy.action_spec.scale
        cycles = windows.clock_counts / (self.gait_steps or 1) % 1
        return self._chain.observation.compute_frames(windows.obs, windows.commands, previous_outputs, cycles)

    def compute_states(self, log_frames: Windows, is_first: np.ndarray) -> np.ndarray:
        network = self.policy.network
        states = np.zeros((len(is_first) + 1, network.state_dim), np.float32)
        if not network.state_dim:
            return states[1:]
        history = np.zeros(0)
        for step, frame in enumerate(self._compute_frames(log_frames)):
            if is_first[step]:
                states[step] = 0
                history = np.tile(frame * (not self.layout.starts_with_zeros), self.layout.history)
            history = np.hstack([history[:, frame.size :], frame])
            states[step + 1] = network.step(history[:, self._input_indices], states[step, None])[1]
        return np.roll(states[:-1], self._num_network_steps - 1, axis=0)

    def compute_targets(self, windows: Windows, layout_changes: Mapping[str, bool]) -> np.ndarray:
        indices = self._input_indices
        if layout_changes:
            indices = self.layout.model_copy(update=layout_changes).compute_input_indices()
        frames = self._compute_frames(windows)
        states = windows.states
        for start in range(self._num_network_steps):
            history = frames[:, start : start + self.layout.history].reshape(len(frames), -1)
            outputs, states = self.policy.network.step(history.take(indices, axis=1), states)
        return self._chain.action.step(outputs)[0]


def create_replay(policy: Policy) -> Replay:
    """Return the replay for `policy`, or raise `SurefootError` if it cannot be replayed."""
    if not policy.world:
        raise SurefootError(
            "the wiring check needs a policy that records its robot; import another trainer's ONNX file "
            "first, and for one that Surefoot exported, give the directory that it was exported from"
        )
    if policy.observes_images or policy.world.is_discrete:
        raise SurefootError("the wiring check needs a policy with named readings and continuous actions")
    if isinstance(policy, ImportedPolicy):
        return ImportedReplay(policy)
    if isinstance(policy, LatentPolicy) and policy.stages:
        return StageReplay(policy)
    return StatelessReplay(policy)
