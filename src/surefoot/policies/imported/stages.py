"""The observation and action stages of an imported network, which follow its trainer's conventions."""

from collections.abc import Sequence

import numpy as np

from surefoot.common.episodes import COMMAND_PREFIX
from surefoot.common.errors import SurefootError, check_choice
from surefoot.policies.input_layout import CLOCK_SOURCE
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.specs import ActionSpec, ObservationSpec


class LayoutObservationStage:
    """Builds a network's input as `spec.layout` describes it.

    Its memory (num_envs, memory_dim) is zero at the start of an episode. The columns are the previous
    `history - 1` frames, the clock's counter and a flag that is 1 once they are filled.
    """

    def __init__(self, spec: ObservationSpec, action_spec: ActionSpec, command_names: Sequence[str]) -> None:
        if spec.layout is None or spec.layout.history != spec.history:
            raise SurefootError(f"an imported policy needs an input layout with {spec.history} frames")
        self.spec = spec
        self.layout = spec.layout
        blocks = self.layout.blocks
        source_names = [
            *spec.terms,
            *(COMMAND_PREFIX + name for name in command_names),
            *action_spec.names,
            *map(CLOCK_SOURCE.format, range(len(self.layout.clock_phases))),
        ]
        self._source_indices = [
            source_names.index(check_choice("input", name, source_names))
            for block in blocks
            for name in block.sources
        ]
        self._offset = np.concatenate([block.offset for block in blocks], dtype=np.float32)
        self._scale = np.concatenate([block.scale for block in blocks], dtype=np.float32)
        self._low, self._high = np.array(
            [block.clip for block in blocks for _ in block.sources], np.float32
        ).T
        self._clock_phases = np.array(self.layout.clock_phases, np.float32)
        self._clock_rest_values = np.array(self.layout.clock_rest_values, np.float32)
        self._clock_period = max(spec.clock_period, 1)
        self._input_indices = self.layout.compute_input_indices()
        self.frame_dim = len(self._source_indices)
        self.output_dim = len(self._input_indices)
        self.memory_dim = (spec.history - 1) * self.frame_dim + 2

    def compute_frames(
        self, obs: np.ndarray, commands: np.ndarray, previous_outputs: np.ndarray, cycles: np.ndarray
    ) -> np.ndarray:
        """Return the frames (..., frame_dim), given the elapsed gait `cycles` (..., 1)."""
        clock = np.sin((cycles + self._clock_phases) * np.float32(2 * np.pi))
        is_resting = np.linalg.norm(commands, axis=-1, keepdims=True) < np.float32(self.layout.min_command)
        clock = np.where(is_resting, self._clock_rest_values, clock)
        sources = np.concatenate([obs, commands, previous_outputs, clock], axis=-1, dtype=np.float32)
        return np.clip(sources[..., self._source_indices] - self._offset, self._low, self._high) * self._scale

    def step(
        self, obs: np.ndarray, commands: np.ndarray, previous_outputs: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's inputs (num_envs, output_dim) and the next memory."""
        counter = memory[:, -2:-1]
        frame = self.compute_frames(obs, commands, previous_outputs, counter / np.float32(self._clock_period))
        past_frames = memory[:, :-2]
        if not self.layout.starts_with_zeros:
            past_frames = np.where(memory[:, -1:] > 0, past_frames, np.tile(frame, self.spec.history - 1))
        frames = np.hstack([past_frames, frame])
        next_counter = (counter + self.layout.clock_cycles) % self._clock_period
        next_memory = np.hstack([frames[:, self.frame_dim :], next_counter, np.ones_like(counter)])
        return frames[:, self._input_indices], next_memory

    def to_onnx(
        self, builder: GraphBuilder, obs: str, commands: str | None, previous_outputs: str, memory: str
    ) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs. `commands` is None if there are none."""
        *frames, counter, flag = builder.split_columns(
            memory, [*[self.frame_dim] * (self.spec.history - 1), 1, 1]
        )
        sources = [obs, *([commands] if commands else []), previous_outputs]
        if len(self._clock_phases):
            cycles = builder("Add", builder("Div", counter, self._clock_period), self._clock_phases)
            clock = builder("Sin", builder("Mul", cycles, 2 * np.pi))
            if commands:
                norms = builder("Sqrt", builder.add_l1_norms(builder("Mul", commands, commands)))
                is_resting = builder("Less", norms, self.layout.min_command)
                clock = builder("Where", is_resting, self._clock_rest_values, clock)
            sources.append(clock)
        frame = builder("Gather", builder("Concat", *sources, axis=1), self._source_indices, axis=1)
        frame = builder.add_clip(builder("Sub", frame, self._offset), self._low, self._high)
        frame = builder("Mul", frame, self._scale)
        if not self.layout.starts_with_zeros:
            is_filled = builder("Greater", flag, 0.0)
            frames = [builder("Where", is_filled, stored, frame) for stored in frames]
        frames.append(frame)
        next_counter = builder("Add", counter, self.layout.clock_cycles)
        next_counter = builder("Mod", next_counter, self._clock_period, fmod=1)
        inputs = builder("Gather", builder("Concat", *frames, axis=1), self._input_indices.tolist(), axis=1)
        return inputs, builder("Concat", *frames[1:], next_counter, builder.add_ones(flag), axis=1)


class AffineActionStage:
    """Maps a network's outputs to the joint targets offset + scale * output. It has no memory."""

    def __init__(self, spec: ActionSpec) -> None:
        if spec.target_bounds is None:
            raise SurefootError("an imported policy needs the bounds of its targets")
        self.spec = spec
        self._low, self._high = spec.target_bounds

    def step(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and the clipped `outputs`, which are the next step's previous outputs."""
        outputs = np.clip(outputs, -self.spec.max_output, self.spec.max_output)
        return np.clip(self.spec.offset + self.spec.scale * outputs, self._low, self._high), outputs

    def to_onnx(self, builder: GraphBuilder, outputs: str) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs."""
        outputs = builder.add_clip(outputs, -self.spec.max_output, self.spec.max_output)
        targets = builder("Add", builder("Mul", outputs, self.spec.scale), self.spec.offset)
        return builder.add_clip(targets, self._low, self._high), outputs
