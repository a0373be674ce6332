"""A `StageChain` on one robot: a start within its joints' ranges, and the targets for an invalid input."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from surefoot.policies.stages.chain import StageChain
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasMujocoModel
from surefoot.worlds.safe_action import MAX_MAGNITUDE, compute_safe_action

if TYPE_CHECKING:
    from surefoot.policies.onnx.builder import GraphBuilder


class BoundedChain:
    """Runs `chain` from a measured pose that is clipped to the joints' ranges. Its memory is the chain's.

    Those ranges are wider than the targets' own, so a robot that starts outside the latter does not jump.
    """

    def __init__(self, chain: StageChain, world: World) -> None:
        self._chain = chain
        spec = chain.action.spec
        joint_low, joint_high = get_joint_ranges(world).T
        self._low = np.minimum(joint_low, spec.offset - spec.scale).astype(np.float32)
        self._high = np.maximum(joint_high, spec.offset + spec.scale).astype(np.float32)
        self._safe_action = compute_safe_action(world)

    def compute_hold_targets(self, obs: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """Return the last targets (num_envs, action_dim), or the measured pose at an episode's start.

        `obs` may be invalid. A joint with neither a target nor a valid reading gets the safe action.
        """
        targets = self._chain.action.get_previous_targets(obs, self._chain.split_memory(memory)[1])
        is_valid = np.abs(targets) < np.float64(MAX_MAGNITUDE)
        return np.where(is_valid, np.clip(targets, self._low, self._high), self._safe_action)

    def add_hold_targets(self, builder: "GraphBuilder", obs: str, memory: str) -> str:
        """Add `compute_hold_targets` to a graph, and return its output."""
        action_memory = self._chain.add_memory_sections(builder, memory)[1]
        targets = self._chain.action.add_previous_targets(builder, obs, action_memory)
        is_valid = builder("Less", builder("Abs", targets), MAX_MAGNITUDE)
        return builder("Where", is_valid, builder.add_clip(targets, self._low, self._high), self._safe_action)

    def step(
        self, obs: np.ndarray, memory: np.ndarray, run_actor: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs of `StageChain.step`."""
        # From a first reading far out of range, the rate limit would keep the targets out of range.
        initial_memory = np.hstack([memory[:, : self._chain.observation.memory_dim], self._read_pose(obs)])
        memory = np.where(memory[:, -1:] > 0, memory, initial_memory)
        targets, next_memory = self._chain.step(obs, memory, run_actor)
        return targets, next_memory.astype(np.float32, copy=False)

    def _read_pose(self, obs: np.ndarray) -> np.ndarray:
        """Return the action stage's memory with the clipped joint positions as its previous targets."""
        positions = np.clip(obs[:, self._chain.action.position_columns], self._low, self._high)
        return np.hstack([positions, np.ones_like(positions[:, :1])], dtype=np.float32)

    def to_onnx(
        self, builder: "GraphBuilder", obs: str, memory: str, add_actor: Callable[[str], str]
    ) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs."""
        observation_memory, _, flag = builder.split_columns(
            memory, [self._chain.observation.memory_dim, len(self._low), 1]
        )
        positions = builder("Gather", obs, self._chain.action.position_columns, axis=1)
        positions = builder.add_clip(positions, self._low, self._high)
        initial_memory = builder("Concat", observation_memory, positions, builder.add_ones(flag), axis=1)
        memory = builder("Where", builder("Greater", flag, 0.0), memory, initial_memory)
        return self._chain.to_onnx(builder, obs, memory, add_actor)


def get_joint_ranges(world: World) -> np.ndarray:
    """Return the range (action_dim, 2) of each actuator's joint, or its action range if it has no joint."""
    ranges = np.column_stack([world.action_low, world.action_high]).astype(float)
    if isinstance(world, HasMujocoModel):
        model = world.model
        has_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        joint_ranges = np.where(model.jnt_limited[:, None], model.jnt_range, [-MAX_MAGNITUDE, MAX_MAGNITUDE])
        ranges[has_joint] = joint_ranges[model.actuator_trnid[has_joint, 0]]
    return ranges
