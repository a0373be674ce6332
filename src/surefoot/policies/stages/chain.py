"""The chain of stages that surrounds the actor of a policy for hardware."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from surefoot.common import storage
from surefoot.common.errors import SurefootError, format_names
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.specs import ActionSpec, ObservationSpec
from surefoot.policies.stages.action import ActionStage
from surefoot.policies.stages.latent import LatentStage
from surefoot.policies.stages.observation import ObservationStage
from surefoot.policies.stages.serialization import deserialize_stages, serialize_stages
from surefoot.worlds.base import World

if TYPE_CHECKING:
    from surefoot.policies.onnx.builder import GraphBuilder


class StageChain:
    """Observation, latent, actor and action. The actor reads (observation stage, setpoints, context).

    Its memory (num_envs, memory_dim) is the observation stage's, followed by the action stage's.
    """

    def __init__(
        self, observation_spec: ObservationSpec, latent: LatentStage, action_spec: ActionSpec
    ) -> None:
        self.observation = ObservationStage(observation_spec, action_spec)
        self.latent = latent
        self.action = ActionStage(action_spec, observation_spec)
        self.memory_dim = self.observation.memory_dim + self.action.memory_dim

    @property
    def actor_input_dim(self) -> int:
        """The number of the actor's inputs that precede the context."""
        return self.observation.output_dim + self.latent.output_dim

    def with_latent_stage(self, latent: LatentStage) -> "StageChain":
        """Return a chain with the same specs and another latent stage."""
        return StageChain(self.observation.spec, latent, self.action.spec)

    def check_compatible(self, world: World, actor: NumpyMLP, latent_dim: int) -> None:
        """Raise `SurefootError` unless the stages match these signal names and dimensions."""
        for role, names, expected_names in (
            ("observation", self.observation.spec.terms, world.observation),
            ("actions", self.action.spec.names, world.actions),
        ):
            if tuple(names) != expected_names:
                raise SurefootError(
                    f"the stages have the {role} {format_names(names)}, and {world.name} has "
                    f"{format_names(expected_names)}"
                )
        if latent_dim != self.latent.latent_dim:
            raise SurefootError(
                f"the latent has {latent_dim} values, but the latent stage expects {self.latent.latent_dim}"
            )
        if actor.input_dim < self.actor_input_dim or actor.output_dim != len(world.actions):
            raise SurefootError(
                f"the actor maps {actor.input_dim} inputs to {actor.output_dim} outputs, but the stages need "
                f"at least {self.actor_input_dim} inputs and {len(world.actions)} outputs"
            )

    def split_memory(self, memory: np.ndarray) -> list[np.ndarray]:
        """Return the memories of the observation stage and of the action stage."""
        return np.split(memory, [self.observation.memory_dim], axis=1)

    def add_memory_sections(self, builder: "GraphBuilder", memory: str) -> list[str]:
        """Add `split_memory` to a graph, and return its outputs."""
        return builder.split_columns(memory, [self.observation.memory_dim, self.action.memory_dim])

    def step(
        self, obs: np.ndarray, memory: np.ndarray, run_actor: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the joint targets (num_envs, action_dim) and the next memory.

        `run_actor` maps the observation stage's output to pre-tanh actions.
        """
        observation_memory, action_memory = self.split_memory(memory)
        previous_targets = self.action.get_previous_targets(obs, action_memory)
        inputs, observation_memory = self.observation.step(obs, previous_targets, observation_memory)
        targets, action_memory = self.action.step(run_actor(inputs), previous_targets)
        return targets, np.hstack([observation_memory, action_memory])

    def to_onnx(
        self, builder: "GraphBuilder", obs: str, memory: str, add_actor: Callable[[str], str]
    ) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs."""
        observation_memory, action_memory = self.add_memory_sections(builder, memory)
        previous_targets = self.action.add_previous_targets(builder, obs, action_memory)
        inputs, observation_memory = self.observation.to_onnx(
            builder, obs, previous_targets, observation_memory
        )
        targets, action_memory = self.action.to_onnx(builder, add_actor(inputs), previous_targets)
        return targets, builder("Concat", observation_memory, action_memory, axis=1)

    def to_arrays(self) -> storage.Arrays:
        """Return the arrays from which `from_arrays` rebuilds the chain, names and scalars included."""
        return serialize_stages(self.observation.spec, self.latent, self.action.spec)

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "StageChain":
        """Invert `to_arrays`. A missing array raises `KeyError`, and an invalid one `SurefootError`."""
        return StageChain(*deserialize_stages(arrays))
