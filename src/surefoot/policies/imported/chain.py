"""The chain of an imported policy on one robot: observation stage, network and action stage."""

import json
from typing import NamedTuple

import numpy as np

from surefoot.common.commands import CommandSpec
from surefoot.common.errors import SurefootError, check_choice, format_names
from surefoot.policies.imported.network import ImportedNetwork
from surefoot.policies.imported.stages import AffineActionStage, LayoutObservationStage
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import COMMAND_PORT, OnnxGraph, Port
from surefoot.policies.onnx.guard import FALLBACK_ACTION
from surefoot.policies.onnx.metadata import build_command_metadata
from surefoot.policies.specs import ActionSpec, ObservationSpec
from surefoot.policies.stages.bounded_chain import get_joint_ranges
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco.introspection import find_actuator_joints, list_names
from surefoot.worlds.safe_action import MAX_MAGNITUDE, compute_safe_action


class NetworkStep(NamedTuple):
    """The values of one control step before the action stage, each (num_envs, dim)."""

    inputs: np.ndarray
    outputs: np.ndarray
    memory: np.ndarray  # the chain's next memory, without the outputs


class ImportedChain:
    """Maps readings and commands to the targets of all of `world`'s actuators, in its order.

    Its memory (num_envs, memory_dim) is the network's previous outputs, its recurrent state, and the
    observation stage's memory, whose last column is positive after the first step.
    """

    def __init__(
        self,
        world: World,
        observation_spec: ObservationSpec,
        network: ImportedNetwork,
        action_spec: ActionSpec,
        commands: CommandSpec,
    ) -> None:
        self.observation = LayoutObservationStage(observation_spec, action_spec, list(commands))
        self.network = network
        self.action = AffineActionStage(action_spec)
        if observation_spec.terms != world.observation:
            raise SurefootError(
                f"the stages have the observation {format_names(observation_spec.terms)}, and {world.name} "
                f"has {format_names(world.observation)}"
            )
        self.world = require_simulator(world, "an imported policy")
        self._commands = commands
        self._memory_dims = [len(action_spec.names), network.state_dim, self.observation.memory_dim]
        self.memory_dim = sum(self._memory_dims)

        self._is_commanded = np.isin(world.actions, action_spec.names)
        self._output_indices = [
            action_spec.names.index(name) if name in action_spec.names else 0 for name in world.actions
        ]
        self._safe_action = compute_safe_action(world)
        self._joint_low, self._joint_high = get_joint_ranges(world).T.astype(np.float32)
        self._position_columns = [
            world.observation.index(check_choice("observation", term, world.observation))
            for term in list_position_terms(world)
        ]

    def step(
        self, obs: np.ndarray, commands: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets (num_envs, action_dim) and the next memory."""
        return self.compute_targets(self.run_network(obs, commands, memory))

    def run_network(self, obs: np.ndarray, commands: np.ndarray, memory: np.ndarray) -> NetworkStep:
        """Run the observation stage and the network."""
        previous_outputs, state, stage_memory = np.split(memory, np.cumsum(self._memory_dims[:-1]), axis=1)
        commands = np.clip(commands, self._commands.low, self._commands.high, dtype=np.float32)
        inputs, stage_memory = self.observation.step(obs, commands, previous_outputs, stage_memory)
        outputs, state = self.network.step(inputs, state)
        return NetworkStep(inputs, outputs, np.hstack([state, stage_memory]))

    def compute_targets(self, network_step: NetworkStep) -> tuple[np.ndarray, np.ndarray]:
        """Run the action stage, and return the result of `step`."""
        targets, outputs = self.action.step(network_step.outputs)
        return self._reorder_targets(targets), np.hstack([outputs, network_step.memory], dtype=np.float32)

    def replace_previous_targets(self, memory: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return `memory` as if the last step had given `targets`, in the order of the network's outputs."""
        spec = self.action.spec
        _, outputs = self.action.step((targets - spec.offset) / spec.scale)
        return np.hstack([outputs, memory[:, self._memory_dims[0] :]], dtype=np.float32)

    def _reorder_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.where(self._is_commanded, targets[:, self._output_indices], self._safe_action)

    def compute_hold_targets(self, obs: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """Return the last targets (num_envs, action_dim), or the measured pose at an episode's start.

        `obs` may be invalid. A joint with neither a target nor a valid reading gets the safe action.
        """
        positions = obs[:, self._position_columns]
        is_valid = np.abs(positions) < np.float64(MAX_MAGNITUDE)
        pose = np.where(is_valid, np.clip(positions, self._joint_low, self._joint_high), self._safe_action)
        last_targets = self._reorder_targets(self.action.step(memory[:, : self._memory_dims[0]])[0])
        return np.where(memory[:, -1:] > 0, last_targets, pose).astype(np.float32)

    def build_graph(self) -> OnnxGraph:
        """Return the unguarded graph of `step`, with `compute_hold_targets` as its fallback action."""
        builder = GraphBuilder(self.network.flat_graph)

        def reorder_targets(targets: str) -> str:
            is_commanded = builder("Greater", self._is_commanded.astype(np.float32), 0.0)
            targets = builder("Gather", targets, self._output_indices, axis=1)
            return builder("Where", is_commanded, targets, self._safe_action)

        previous_outputs, state, stage_memory = builder.split_columns("memory", self._memory_dims)
        positions = builder("Gather", "obs", self._position_columns, axis=1)
        is_valid = builder("Less", builder("Abs", positions), MAX_MAGNITUDE)
        positions = builder.add_clip(positions, self._joint_low, self._joint_high)
        pose = builder("Where", is_valid, positions, self._safe_action)
        last_targets = reorder_targets(self.action.to_onnx(builder, previous_outputs)[0])
        has_started = builder("Greater", builder("Gather", "memory", [-1], axis=1), 0.0)
        builder("Where", has_started, last_targets, pose, name=FALLBACK_ACTION)

        commands = None
        if self._commands:
            commands = builder.add_clip(COMMAND_PORT, self._commands.low, self._commands.high)
        inputs, stage_memory = self.observation.to_onnx(
            builder, "obs", commands, previous_outputs, stage_memory
        )
        outputs, state = self.network.to_onnx(builder, inputs, state)
        targets, outputs = self.action.to_onnx(builder, outputs)
        builder("Identity", reorder_targets(targets), name="action")
        states = [state] if self.network.state_dim else []
        builder("Concat", outputs, *states, stage_memory, axis=1, name="next_memory")

        def make_ports(dims: dict[str, int]) -> list[Port]:
            batch_size = self.network.flat_graph.inputs[0].shape[0]
            return [Port(name, np.dtype(np.float32), (batch_size, dim)) for name, dim in dims.items() if dim]

        input_dims = {"obs": len(self.world.observation), COMMAND_PORT: len(self._commands)}
        return builder.build(
            make_ports(input_dims | {"memory": self.memory_dim}),
            make_ports({"action": len(self.world.actions), "next_memory": self.memory_dim}),
            build_command_metadata(self._commands) | self._build_servo_metadata(),
        )

    def _build_servo_metadata(self) -> dict[str, str]:
        """Return the entries for the servos and the sensor noise, in the order of the world's actuators."""
        position_terms = list_position_terms(self.world)
        gains = -self.world.model.actuator_biasprm[:, 1:3].T
        entries = {
            "action_units": [self.world.units[term] for term in position_terms],
            "action_kp": gains[0].tolist(),
            "action_kd": gains[1].tolist(),
            "action_position_names": position_terms,
            "observation_noise": self.observation.spec.noise.tolist(),
        }
        return {name: json.dumps(value) for name, value in entries.items()}


def list_position_terms(world: World) -> list[str]:
    """Return the signal of each actuator's joint position, in the order of `world.actions`."""
    model = require_simulator(world, "an imported policy").model
    joint_names = list_names(model, "joint")
    return [f"{joint_names[joint_id]}.pos" for joint_id in find_actuator_joints(model)]
