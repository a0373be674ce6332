"""The left-right symmetry of an actor's inputs and outputs."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from surefoot.policies.foundation.dynamics_ranges import DynamicsRanges
from surefoot.policies.foundation.task_prior import normalize_signals
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.stages.chain import StageChain
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.mujoco.symmetry import find_mirror_symmetries

NUM_FIT_SAMPLES = 512
MAX_FIT_ERROR = 0.05  # the RMS error of a mirrored input, above which it has no mirror image
MAX_CONTEXT_ASYMMETRY = 0.1


class ActorMirror(NamedTuple):
    """A mirrored input is `inputs @ input_matrix + input_offset`, and an output `outputs @ output_matrix`."""

    input_matrix: np.ndarray
    input_offset: np.ndarray
    output_matrix: np.ndarray

    def symmetrize_mlp(self, mlp: NumpyMLP) -> NumpyMLP:
        """Return an MLP of twice the width, which is the mean of `mlp` and its mirror image."""
        (first_weight, first_bias), *hidden_layers, (last_weight, last_bias) = mlp.layers
        layers = [
            (
                np.hstack([first_weight, self.input_matrix @ first_weight]),
                np.append(first_bias, first_bias + self.input_offset @ first_weight),
            ),
            *((block_diag(weight, weight), np.tile(bias, 2)) for weight, bias in hidden_layers),
            (
                np.vstack([last_weight, last_weight @ self.output_matrix]) / 2,
                (last_bias + last_bias @ self.output_matrix) / 2,
            ),
        ]
        return NumpyMLP(
            tuple((weight.astype(np.float32), bias.astype(np.float32)) for weight, bias in layers)
        )

    def extract_half(self, mlp: NumpyMLP) -> NumpyMLP | None:
        """Invert `symmetrize_mlp`, or return None if `mlp` is not one of its results."""
        (first_weight, first_bias), *hidden_layers, (last_weight, last_bias) = mlp.layers
        half = NumpyMLP(
            (
                (first_weight[:, : len(first_bias) // 2], first_bias[: len(first_bias) // 2]),
                *(
                    (weight[: len(weight) // 2, : len(bias) // 2], bias[: len(bias) // 2])
                    for weight, bias in hidden_layers
                ),
                (2 * last_weight[: len(last_weight) // 2], last_bias),
            )
        )
        inputs = np.random.default_rng(0).normal(0, 0.3, (8, mlp.input_dim))
        return half if np.allclose(self.symmetrize_mlp(half)(inputs), mlp(inputs), atol=1e-2) else None

    def is_context_symmetric(self, context: np.ndarray) -> bool:
        """Return whether `context` (context_dim,), the last part of an input, is its own mirror image."""
        entries = slice(len(self.input_offset) - len(context), None)
        image = context @ self.input_matrix[entries, entries] + self.input_offset[entries]
        return bool(np.allclose(image, context, atol=MAX_CONTEXT_ASYMMETRY))


def find_actor_mirror(
    world: Simulator, stages: StageChain, ranges: DynamicsRanges, states: np.ndarray
) -> ActorMirror | None:
    """Return the mirror, fitted to varied `states`, or None if the robot or its inputs are not symmetric."""
    symmetry = next((mirror for mirror in find_mirror_symmetries(world) if mirror.states.signs[0] > 0), None)
    if symmetry is None:
        return None
    spec = stages.observation.spec
    states = states[:NUM_FIT_SAMPLES]
    signals = [
        world.compute_signals(batch, world.compute_hold_actions(batch))
        for batch in (states, symmetry.states(states))
    ]
    dynamics = ranges.sample_dynamics(np.random.default_rng(0), NUM_FIT_SAMPLES)
    obs_map = _fit_affine_map(*((batch.stack(spec.terms) - spec.offset) * spec.scale for batch in signals))
    setpoint_map = _fit_affine_map(
        *(normalize_signals(world, batch.stack([*world.ranges])) for batch in signals)
    )
    context_map = _fit_affine_map(ranges.context(dynamics), ranges.context(symmetry.dynamics(dynamics)))
    if obs_map is None or setpoint_map is None or context_map is None:
        return None
    action_dim = len(world.actions)
    output_matrix = symmetry.actions(np.eye(action_dim))
    clock_maps = [(-np.eye(2), np.zeros(2))] if spec.clock_period else []  # the sides are half a period apart
    frame_maps = [obs_map, (output_matrix, np.zeros(action_dim))]
    matrices, offsets = zip(*frame_maps * spec.history, *clock_maps, setpoint_map, context_map, strict=True)
    arrays = (block_diag(*matrices), np.concatenate(offsets), output_matrix)
    return ActorMirror(*(array.astype(np.float32) for array in arrays))


def _fit_affine_map(inputs: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the matrix and offset that map `inputs` to `outputs`, or None if no affine map does."""
    design = np.column_stack([inputs, np.ones(len(inputs))]).astype(float)
    solution = np.linalg.lstsq(design, outputs)[0]
    if np.sqrt(np.mean((design @ solution - outputs) ** 2)) > MAX_FIT_ERROR:
        return None
    return solution[:-1], solution[-1]
