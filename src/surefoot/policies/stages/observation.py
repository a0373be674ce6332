"""The observation stage: scaling, the frame history, the previous action and the gait clock."""

from typing import TYPE_CHECKING

import numpy as np

from surefoot.policies.specs import ActionSpec, ObservationSpec

if TYPE_CHECKING:
    from surefoot.policies.onnx.builder import GraphBuilder


class ObservationStage:
    """Stacks frames of (scaled readings, previous action), oldest first, then the clock's sine and cosine.

    Its memory (num_envs, memory_dim) is zero at the start of an episode. The columns are the previous
    `history - 1` frames, the clock's step count and a flag that is 1 once they are filled.
    """

    def __init__(self, spec: ObservationSpec, action_spec: ActionSpec) -> None:
        self.spec = spec
        self._action_spec = action_spec
        self.frame_dim = len(spec.terms) + len(action_spec.names)
        self.output_dim = spec.history * self.frame_dim + 2 * bool(spec.clock_period)
        self.memory_dim = (spec.history - 1) * self.frame_dim + 2

    def step(
        self, obs: np.ndarray, previous_targets: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actor's inputs (num_envs, output_dim) and the next memory."""
        spec = self.spec
        scaled_obs = np.clip((obs - spec.offset) * spec.scale, -spec.clip, spec.clip)
        previous_actions = (previous_targets - self._action_spec.offset) / self._action_spec.scale
        frame = np.hstack([scaled_obs, previous_actions], dtype=np.float32)
        is_filled = memory[:, -1:] > 0
        past_frames = np.where(is_filled, memory[:, :-2], np.tile(frame, spec.history - 1))
        step_count = memory[:, -2:-1]
        phase = step_count * np.float32(2 * np.pi / max(spec.clock_period, 1))
        clock = [np.sin(phase), np.cos(phase)] if spec.clock_period else []
        inputs = np.hstack([past_frames, frame, *clock])
        next_step_count = (step_count + 1) % max(spec.clock_period, 1)
        recent_frames = inputs[:, self.frame_dim : spec.history * self.frame_dim]
        return inputs, np.hstack([recent_frames, next_step_count, np.ones_like(step_count)])

    def to_onnx(
        self, builder: "GraphBuilder", obs: str, previous_targets: str, memory: str
    ) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs."""
        spec = self.spec
        scaled_obs = builder("Mul", builder("Sub", obs, spec.offset), spec.scale)
        scaled_obs = builder.add_clip(scaled_obs, -spec.clip, spec.clip)
        previous_actions = builder("Sub", previous_targets, self._action_spec.offset)
        previous_actions = builder("Div", previous_actions, self._action_spec.scale)
        frame = builder("Concat", scaled_obs, previous_actions, axis=1)
        *stored_frames, step_count, flag = builder.split_columns(
            memory, [*[self.frame_dim] * (spec.history - 1), 1, 1]
        )
        is_filled = builder("Greater", flag, 0.0)
        frames = [*(builder("Where", is_filled, stored, frame) for stored in stored_frames), frame]
        period = max(spec.clock_period, 1)
        phase = builder("Mul", step_count, 2 * np.pi / period)
        clock = [builder("Sin", phase), builder("Cos", phase)] if spec.clock_period else []
        next_step_count = builder("Add", step_count, 1.0)
        next_step_count = builder("Where", builder("Less", next_step_count, period), next_step_count, 0.0)
        next_memory = builder("Concat", *frames[1:], next_step_count, builder.add_ones(flag), axis=1)
        return builder("Concat", *frames, *clock, axis=1), next_memory
