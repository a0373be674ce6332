"""Another trainer's network as a policy, from one frame of raw readings to joint targets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from surefoot.common import storage
from surefoot.common.commands import CommandLike, CommandSpec
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.policies.base import Policy
from surefoot.policies.imported import MANIFEST_KEY
from surefoot.policies.imported.chain import ImportedChain
from surefoot.policies.imported.network import ImportedNetwork
from surefoot.policies.imported.serialization import deserialize_specs, serialize_specs
from surefoot.policies.onnx.export import write_graph, write_guarded_graph
from surefoot.policies.onnx.graph import OnnxGraph
from surefoot.policies.specs import ActionSpec, ObservationSpec
from surefoot.worlds.base import World
from surefoot.worlds.factory import deserialize_world
from surefoot.worlds.safe_action import find_valid_rows


@dataclass(frozen=True, eq=False)
class ImportedPolicy(Policy):
    """The result of `import_policy`. It is stateful, and its actions are in the order of `world.actions`.

    Attributes:
        world: The robot, with the policy's control period, PD gains, default pose and observation.
        network: The trainer's network.
        observation_spec: How the network's input is built.
        action_spec: How its outputs become targets. An actuator that it omits holds the default pose.
        command_spec: The run-time commands.
        task: "joystick" for a legged robot's policy with velocity commands, and otherwise None.
        evidence: What was read and which defaults were applied, as JSON-serializable values.
    """

    world: World
    network: ImportedNetwork = field(repr=False)
    observation_spec: ObservationSpec = field(repr=False)
    action_spec: ActionSpec = field(repr=False)
    command_spec: CommandSpec
    task: str | None = None
    evidence: storage.Record = field(default_factory=dict, repr=False)
    chain: ImportedChain = field(init=False, repr=False)

    def __post_init__(self) -> None:
        chain = ImportedChain(
            self.world, self.observation_spec, self.network, self.action_spec, self.commands
        )
        object.__setattr__(self, "chain", chain)

    @property
    def commands(self) -> CommandSpec:
        return self.command_spec

    @property
    def observation_noise(self) -> np.ndarray:
        return self.observation_spec.noise

    @property
    def memory_dim(self) -> int:
        return self.chain.memory_dim

    def step(
        self,
        obs: np.ndarray,
        memory: Any = None,
        reset: np.ndarray | None = None,
        *,
        command: CommandLike | None = None,
    ) -> tuple[np.ndarray, Any]:
        obs = np.asarray(obs)
        if obs.shape[1:] != (len(self.world.observation),):
            raise SurefootError(
                f"observations of {self.world.name} must have the shape (num_envs, "
                f"{len(self.world.observation)}), not {obs.shape}"
            )
        commands = self.commands.to_batch(command, len(obs))
        memory = self._prepare_memory(memory, reset, len(obs), self.memory_dim)
        is_valid = (find_valid_rows(obs) & find_valid_rows(commands))[:, None]
        targets, next_memory = self.chain.step(
            np.where(is_valid, obs, 0), np.where(is_valid, commands, 0), memory
        )
        is_valid &= find_valid_rows(next_memory)[:, None]
        if is_valid.all():
            return targets, next_memory
        hold_targets = self.chain.compute_hold_targets(obs, memory)
        return np.where(is_valid, targets, hold_targets), np.where(is_valid, next_memory, memory)

    def __str__(self) -> str:
        title = f"{self.world.name} policy, imported from {self.evidence.get('source', 'an ONNX file')}"
        if self.commands:
            title += f", with the commands {self.commands}"
        return self._format_summary(title, self.evidence)

    def save(self, path: PathLike, force: bool = False) -> None:
        """Save the policy and its world, for `load_policy`.

        Args:
            path: The output directory.
            force: Whether to overwrite a policy that is saved there.
        """
        spec_record, spec_arrays = serialize_specs(self.observation_spec, self.action_spec)
        world_record, world_arrays = self.world.serialize()
        record = {
            "task": self.task,
            "evidence": self.evidence,
            "commands": self.commands.to_json(),
            MANIFEST_KEY: spec_record,
            "world": world_record,
        }
        arrays = {
            "source.onnx": np.frombuffer(self.network.source.model.SerializeToString(), np.uint8),
            **storage.add_prefix("stages", spec_arrays),
            **storage.add_prefix("world", world_arrays),
        }
        storage.save_artifact(path, "policy", record, arrays, force, storage.STAGES_FORMAT_VERSION)

    @staticmethod
    def load(path: PathLike) -> "ImportedPolicy":
        """Load the policy that is saved in the directory `path`."""
        with storage.open_artifact(path, "policy") as (record, arrays):
            return ImportedPolicy(
                deserialize_world(record["world"], storage.select_by_prefix("world", arrays)),
                ImportedNetwork(OnnxGraph(onnx.load_from_string(arrays["source.onnx"].tobytes()))),
                *deserialize_specs(record[MANIFEST_KEY], storage.select_by_prefix("stages", arrays)),
                CommandSpec(record["commands"]),
                record["task"],
                record["evidence"],
            )

    def export(self, path: PathLike, force: bool = False, *, drop_in: bool = False) -> None:
        """Write an ONNX graph from `obs`, `command` and `memory` to `action` and `next_memory`.

        Args:
            path: The output `.onnx` file.
            force: Whether to overwrite an existing file.
            drop_in: Write instead a graph with the source file's port names, shapes, scaling and metadata,
                which replaces that file in the code that deploys it. It has no fallback for invalid inputs.
        """
        if drop_in:
            write_graph(path, self.network.source, force)
        else:
            write_guarded_graph(path, self.chain.build_graph(), self.world, self.task, force)
