"""A policy that runs any ONNX graph from observations to actions."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from surefoot.common import storage
from surefoot.common.commands import CommandLike, CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.policies.base import Policy, get_format_version
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.export import write_graph
from surefoot.policies.onnx.graph import COMMAND_PORT, OnnxGraph, Port
from surefoot.policies.onnx.guard import add_guard, has_guard
from surefoot.policies.onnx.metadata import (
    build_metadata,
    read_commands,
    read_interface,
    read_observation_noise,
    read_safe_action,
    read_task,
)
from surefoot.worlds.base import World
from surefoot.worlds.policy_interface import PolicyInterface, override_observation
from surefoot.worlds.safe_action import compute_safe_action

UNKNOWN_WORLD_KIND = "unknown"  # the "kind" of the saved world record of a policy with no world


@dataclass(frozen=True, eq=False)
class GraphPolicy(Policy):
    """An ONNX graph as a policy. A recurrent graph's `memory` input is zero at the start of an episode.

    Attributes:
        world: The world that it is bound to. With None, `step` returns the graph's raw action output.
        graph: Maps an observation, and optionally `command` and `memory`, to an action, and optionally
            `next_memory`.
        task: The reward expression that it was made for, if known.
        evidence: How it was obtained (method, findings, notes), as JSON-serializable values.
        action_names: The order of the graph's actions, or empty if that is the order of `world.actions`.
    """

    world: World | None
    graph: OnnxGraph = field(repr=False)
    task: str | None = None
    evidence: storage.Record = field(default_factory=dict, repr=False)
    action_names: tuple[str, ...] = field(default=(), repr=False)

    @staticmethod
    def from_file(path: PathLike) -> "GraphPolicy":
        """Load an ONNX file as a policy with no world."""
        graph = OnnxGraph.from_file(path)
        input_names = [port.name for port in graph.inputs]
        is_recurrent = any(port.name == "next_memory" for port in graph.outputs)
        optional_names = [COMMAND_PORT] * bool(graph.command_port) + ["memory"] * is_recurrent
        if not input_names or input_names[1:] != optional_names:
            raise SurefootError(
                f"{path} has the inputs {input_names}; a policy needs one observation input and, if it is "
                "recurrent, an input named memory and an output named next_memory; an input named command "
                "may follow the observation"
            )
        read_commands(graph)  # reports invalid metadata now, and not at the first step
        return GraphPolicy(None, graph, read_task(graph))

    @property
    def obs_port(self) -> Port:
        return self.graph.inputs[0]

    @property
    def observes_images(self) -> bool:
        image_shape = self.world.image_shape if self.world else ()
        return bool(image_shape) and self.obs_port.accepts_shape(image_shape)

    @functools.cached_property
    def commands(self) -> CommandSpec:
        return read_commands(self.graph)

    @property
    def observation_noise(self) -> np.ndarray | None:
        return read_observation_noise(self.graph)

    @property
    def memory_dim(self) -> int:
        return sum(port.row_size for port in self.graph.memory_ports)

    @property
    def _has_integer_actions(self) -> bool:
        return self.graph.action_port.dtype.kind in "iu"

    @functools.cached_property
    def _action_order(self) -> np.ndarray:
        """For each of the graph's actions, its index in `world.actions`."""
        world_actions = self.require_world().actions
        return np.array([world_actions.index(name) for name in self.get_interface().actions])

    @functools.cached_property
    def _guarded_graph(self) -> OnnxGraph:
        if not self.world and has_guard(self.graph):
            return self.graph
        return add_guard(self.graph, self._get_safe_output())

    def _get_safe_output(self) -> np.ndarray:
        """Return the safe action in the graph's output format: its own action order, or an integer."""
        if self.world:
            if self._has_integer_actions and self.world.is_discrete:
                return np.array([self.world.discrete_action_start])
            return compute_safe_action(self.world)[self._action_order]
        if self._has_integer_actions:
            return np.array([0])
        if safe_action := read_safe_action(self.graph):
            return np.array(safe_action)
        return np.eye(1, self.graph.action_port.row_size)[0] if self.graph.is_one_hot else np.zeros(1)

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        inputs = [self._prepare_observations(np.asarray(obs))]
        commands = self.commands.to_batch(command, len(obs))
        if self.commands:
            inputs.append(commands)
        if self.memory_dim:
            inputs.append(self._prepare_memory(memory, reset, len(obs), self.memory_dim))
        graph = self._guarded_graph
        outputs = {port.name: output for port, output in zip(graph.outputs, graph(*inputs), strict=True)}
        actions = outputs[self.graph.action_port.name]
        if self.world:
            actions = self._convert_actions(actions, self.world)
        return actions, outputs.get("next_memory", memory)

    def _prepare_observations(self, obs: np.ndarray) -> np.ndarray:
        """Return `obs` in the shape of the observation port, or raise `SurefootError`."""
        port = self.obs_port
        if port.dtype.kind != "f" and obs.dtype.kind == "f" and not np.isfinite(obs).all():
            raise SurefootError(f"this policy's observations are {port}, which cannot hold NaN or infinity")
        if port.accepts_shape(obs.shape[1:]):
            return obs
        if obs.shape[1:] == (port.row_size,):  # a world's signals are a flat vector
            return obs.reshape(len(obs), *port.row_shape)
        raise SurefootError(f"this policy's observations are {port}, not {obs.shape}")

    def _convert_actions(self, output: np.ndarray, world: World) -> np.ndarray:
        """Return the graph's action `output` as valid actions (num_envs, action_dim) in `world`'s order."""
        if world.is_discrete and self._has_integer_actions:
            one_hot = output.reshape(-1, 1) == world.discrete_action_start + np.arange(len(world.actions))
            is_valid = one_hot.any(axis=1)
            if not is_valid.all():
                raise SurefootError(
                    f"this policy returned {output.flat[is_valid.argmin()]}, which is not an action of "
                    f"{world.name}; its {len(world.actions)} actions start at {world.discrete_action_start}"
                )
            return one_hot.astype(np.float32)
        actions = output.reshape(len(output), -1)
        if self.action_names:
            actions = actions[:, self._action_order.argsort()]
        return world.project_actions(actions)

    def _is_unbatched(self, observation: np.ndarray) -> bool:
        return np.ndim(observation) == len(self.obs_port.shape) - 1

    def _decode_one_hot(self, actions: np.ndarray) -> np.ndarray:
        if self.world:
            return super()._decode_one_hot(actions)
        return actions.argmax(axis=1) if self.graph.is_one_hot else actions

    def get_interface(self) -> PolicyInterface:
        if not self.world:
            return read_interface(self.graph)
        return replace(super().get_interface(), actions=self.action_names or self.world.actions)

    def bind_to_world(self, world: World) -> Self:
        self.check_world(world)
        if self.world and self.world.actions == world.actions:
            return self
        interface = self.get_interface()
        bound_policy = replace(
            self,
            world=override_observation(world, interface.observation),
            action_names=() if interface.actions == world.actions else interface.actions,
        )
        if not self.world:
            bound_policy._check_port_sizes()
        return bound_policy

    def _check_port_sizes(self) -> None:
        """Raise `SurefootError` unless the ports match the sizes of the world's observation and actions."""
        world = self.require_world()
        obs_dim = len(world.observation)
        accepts_signals = self.obs_port.accepts_shape([obs_dim]) or self.obs_port.row_size == obs_dim
        if not (self.observes_images or accepts_signals):
            raise SurefootError(
                f"this policy reads {self.obs_port}, and {world.name}'s observations are "
                f"{world.image_shape or (obs_dim,)}"
            )
        # The action port may have dynamic axes, so its size is measured by running the graph.
        obs_shape = world.image_shape if self.observes_images else (obs_dim,)
        inputs = [self._prepare_observations(np.zeros((1, *obs_shape)))]
        if self.commands:
            inputs.append(self.commands.low[None])
        if self.memory_dim:
            inputs.append(np.zeros((1, self.memory_dim)))
        action_port = self.graph.action_port
        output = self.graph(*inputs)[self.graph.outputs.index(action_port)]
        expected_size = 1 if world.is_discrete and self._has_integer_actions else len(world.actions)
        if output.size != expected_size:
            raise SurefootError(
                f"this policy outputs {action_port}, and {world.name} has {len(world.actions)} actions"
            )

    def __str__(self) -> str:
        title = f"policy from {self.obs_port} to {self.graph.action_port}"
        if self.commands:
            title += f", with the commands {self.commands}"
        return self._format_summary(f"{self.world.name} {title}" if self.world else title, self.evidence)

    def _get_saved_contents(self) -> tuple[storage.Record, dict[str, OnnxGraph]]:
        """Return the manifest entries that identify this class, and the graphs by their saved keys."""
        return {"graph": True}, {"policy.onnx": self.graph}

    def save(self, path: PathLike, force: bool = False) -> None:
        """Save the policy and its world, for `load_policy`.

        Args:
            path: The output directory.
            force: Whether to overwrite a policy that is saved there.
        """
        record, graphs = self._get_saved_contents()
        arrays = {
            key: np.frombuffer(graph.model.SerializeToString(), np.uint8) for key, graph in graphs.items()
        }
        if self.world:
            world_record, world_arrays = self.world.serialize()
            arrays |= storage.add_prefix("world", world_arrays)
        else:
            world_record = {"kind": UNKNOWN_WORLD_KIND, "discrete": self.graph.is_one_hot}
        record |= {"task": self.task, "evidence": self.evidence, "world": world_record}
        if self.action_names:
            record["action_names"] = self.action_names
        storage.save_artifact(path, "policy", record, arrays, force, get_format_version(self))

    def get_metadata(self) -> dict[str, str]:
        """Return the metadata entries that describe its world in an export; empty if it has no world."""
        if not self.world:
            return {}
        metadata = build_metadata(self.world, self.task, self.observes_images, self._action_order)
        del metadata["action_is_one_hot"]  # only the graph's own entry describes its output
        return metadata

    def export(self, path: PathLike, force: bool = False) -> None:
        """Write the ONNX graph that `step` runs. A third-party graph keeps its port names and shapes.

        Args:
            path: The output `.onnx` file.
            force: Whether to overwrite an existing file.
        """
        if self.world and not self.world.is_discrete:
            graph = self._build_clipped_graph(self.world)
        else:
            graph = self._guarded_graph
        write_graph(path, graph.with_metadata(self.get_metadata()), force)

    def _build_clipped_graph(self, world: World) -> OnnxGraph:
        """Return the guarded graph with its action clipped to `world`'s action range."""
        builder = GraphBuilder(self.graph)
        input_names = [port.name for port in self.graph.inputs]
        outputs = builder.inline_graph(self._guarded_graph, "unclipped/", *input_names)
        action_port = self.graph.action_port
        bound_shape = action_port.row_shape if len(action_port.shape) > 2 else (-1,)
        low, high = (
            builder("Cast", np.reshape(bound[self._action_order], bound_shape), to=action_port.onnx_dtype)
            for bound in (world.action_low, world.action_high)
        )
        action_index = self.graph.outputs.index(action_port)
        outputs[action_index] = builder("Min", builder("Max", outputs[action_index], low), high)
        output_ports = builder.add_outputs(outputs, self.graph.outputs)
        return builder.build(self.graph.inputs, output_ports, self.graph.metadata)
