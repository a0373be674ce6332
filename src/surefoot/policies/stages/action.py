"""The action stage: from the actor's outputs to bounded, rate-limited joint targets."""

from typing import TYPE_CHECKING

import numpy as np

from surefoot.common.errors import SurefootError, format_names
from surefoot.policies.specs import ActionSpec, ObservationSpec

if TYPE_CHECKING:
    from surefoot.policies.onnx.builder import GraphBuilder


class ActionStage:
    """Limits the change of each joint target. The first target of an episode starts from the measured pose.

    Its memory (num_envs, memory_dim) is zero at the start of an episode. The columns are the previous
    targets and a flag that is 1 once they are filled.
    """

    def __init__(self, spec: ActionSpec, observation_spec: ObservationSpec) -> None:
        self.spec = spec
        self.memory_dim = len(spec.names) + 1
        if missing_terms := [term for term in spec.position_terms if term not in observation_spec.terms]:
            raise SurefootError(f"the observation lacks the joint positions {format_names(missing_terms)}")
        self.position_columns = [observation_spec.terms.index(term) for term in spec.position_terms]

    def get_previous_targets(self, obs: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """Return the previous targets (num_envs, action_dim), or the measured pose at an episode's start."""
        return np.where(memory[:, -1:] > 0, memory[:, :-1], obs[:, self.position_columns])

    def add_previous_targets(self, builder: "GraphBuilder", obs: str, memory: str) -> str:
        """Add `get_previous_targets` to a graph, and return its output."""
        targets, flag = builder.split_columns(memory, [len(self.spec.names), 1])
        positions = builder("Gather", obs, self.position_columns, axis=1)
        return builder("Where", builder("Greater", flag, 0.0), targets, positions)

    def step(self, actor_outputs: np.ndarray, previous_targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets (num_envs, action_dim) for the pre-tanh `actor_outputs`, and the next memory."""
        spec = self.spec
        actions = np.tanh(actor_outputs)
        if spec.is_incremental:
            desired = previous_targets + spec.rate_limit * actions
            desired = np.clip(desired, spec.offset - spec.scale, spec.offset + spec.scale)
        else:
            desired = spec.offset + spec.scale * actions
        # The rate limit comes last, so a robot that starts out of bounds approaches them slowly.
        targets = np.clip(desired, previous_targets - spec.rate_limit, previous_targets + spec.rate_limit)
        targets = targets.astype(np.float32)
        return targets, np.hstack([targets, np.ones_like(targets[:, :1])])

    def to_onnx(self, builder: "GraphBuilder", actor_outputs: str, previous_targets: str) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs."""
        spec = self.spec
        actions = builder("Tanh", actor_outputs)
        if spec.is_incremental:
            desired = builder("Add", previous_targets, builder("Mul", actions, spec.rate_limit))
            desired = builder.add_clip(desired, spec.offset - spec.scale, spec.offset + spec.scale)
        else:
            desired = builder("Add", builder("Mul", actions, spec.scale), spec.offset)
        low = builder("Sub", previous_targets, spec.rate_limit)
        high = builder("Add", previous_targets, spec.rate_limit)
        targets = builder.add_clip(desired, low, high)
        return targets, builder("Concat", targets, builder.add_ones(targets), axis=1)
