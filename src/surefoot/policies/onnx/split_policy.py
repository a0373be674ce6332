"""A policy that is stored as two ONNX graphs, an encoder and a controller, which stitching can recombine."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import onnx

from surefoot.common import storage
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import OnnxGraph, Port
from surefoot.policies.onnx.graph_policy import UNKNOWN_WORLD_KIND, GraphPolicy
from surefoot.policies.onnx.guard import LAST_ACTION
from surefoot.worlds.base import World
from surefoot.worlds.factory import deserialize_world

MAX_FRAME_STACK = 1000  # the limit of both `num_frames` and `frame_stride`


class EncoderController(NamedTuple):
    """An encoder of single frames, and a controller that reads a stack of their latents."""

    encoder: OnnxGraph  # an observation to (batch_size, latent_dim)
    # (batch_size, num_frames * latent_dim), oldest frame first, to the action and any other outputs
    controller: OnnxGraph
    num_frames: int = 1
    frame_stride: int = 1  # control steps between the frames of the stack

    @property
    def latent_dim(self) -> int:
        return self.encoder.outputs[0].row_size

    def compose_graph(self) -> OnnxGraph:
        """Return one graph from the observation to the action. It is recurrent if `num_frames` > 1.

        Its memory holds the latents of the previous steps, then a flag that is 0 at the start of an episode.
        Afterwards the flag is 1, plus the index of the last one-hot action, which the guard can repeat.
        """
        builder = GraphBuilder(self.encoder, self.controller)
        obs_port = self.encoder.inputs[0]
        fixed_batch_size = obs_port.shape[0] or self.controller.inputs[0].shape[0]
        inputs = [obs_port._replace(shape=(fixed_batch_size, *obs_port.shape[1:]))]
        (latent,) = builder.inline_graph(self.encoder, "encoder/", obs_port.name)
        if self.num_frames == 1:
            outputs = self._add_controller(builder, latent)
        else:
            outputs, memory_port = self._add_frame_stack_controller(builder, latent)
            inputs.append(memory_port)
            outputs.append(memory_port._replace(name="next_memory"))
        return builder.build(inputs, outputs, self.controller.metadata | self.encoder.metadata)

    def _add_controller(self, builder: GraphBuilder, controller_input: str) -> list[Port]:
        tensors = builder.inline_graph(self.controller, "controller/", controller_input)
        return builder.add_outputs(tensors, self.controller.outputs)

    def _add_frame_stack_controller(self, builder: GraphBuilder, latent: str) -> tuple[list[Port], Port]:
        """Add the frame stack, the controller and "next_memory". Return the outputs and the memory port."""
        history_steps = (self.num_frames - 1) * self.frame_stride
        history_dim = history_steps * self.latent_dim
        history, flag = builder.split_columns("memory", [history_dim, 1])
        has_started = builder("Greater", flag, 0.0)
        history = builder("Where", has_started, history, builder("Tile", latent, [1, history_steps]))
        sequence = builder("Concat", history, latent, axis=1)
        next_history = builder.split_columns(sequence, [self.latent_dim, history_dim])[1]
        frames = builder("Reshape", sequence, [0, history_steps + 1, self.latent_dim])
        frame_indices = [*range(0, history_steps + 1, self.frame_stride)]
        stack = builder("Flatten", builder("Gather", frames, frame_indices, axis=1))
        outputs = self._add_controller(builder, stack)

        next_flag = builder("Max", flag, 1.0)
        if self.controller.is_one_hot:
            action_port = self.controller.action_port
            action_flags = np.arange(1.0, action_port.row_size + 1)
            builder("Cast", builder("Equal", flag, action_flags), to=action_port.onnx_dtype, name=LAST_ACTION)
            next_flag = builder("MatMul", action_port.name, action_flags[:, None])
        builder("Concat", next_history, next_flag, axis=1, name="next_memory")
        return outputs, Port.make_float32("memory", history_dim + 1)

    def to_policy(self, world: World | None, task: str | None, evidence: storage.Record) -> "SplitPolicy":
        return SplitPolicy(world, self.compose_graph(), task, evidence, encoder_controller=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitPolicy(GraphPolicy):
    """A `GraphPolicy` that keeps its encoder and controller separate. `train` and `stitch` return one."""

    encoder_controller: EncoderController = field(repr=False)

    def _get_saved_contents(self) -> tuple[storage.Record, dict[str, OnnxGraph]]:
        encoder, controller, num_frames, frame_stride = self.encoder_controller
        return {"stack": [num_frames, frame_stride]}, {"encoder.onnx": encoder, "controller.onnx": controller}


def load_graph_policy(path: PathLike) -> GraphPolicy:
    """Load the `GraphPolicy` or `SplitPolicy` that is saved in the directory `path`."""
    with storage.open_artifact(path, "policy") as (record, arrays):

        def parse_graph(key: str) -> OnnxGraph:
            return OnnxGraph(onnx.load_from_string(arrays[key].tobytes()))

        world = None
        if record["world"]["kind"] != UNKNOWN_WORLD_KIND:
            world = deserialize_world(record["world"], storage.select_by_prefix("world", arrays))
        task = record["task"]
        evidence = record["evidence"]
        action_names = tuple(record.get("action_names", ()))
        if "stack" not in record:
            return GraphPolicy(world, parse_graph("policy.onnx"), task, evidence, action_names)
        stack = record["stack"]
        if not all(type(count) is int and 0 < count <= MAX_FRAME_STACK for count in stack):
            raise SurefootError(
                f"{path} is corrupted: its frame stack is {stack}; "
                f"the number of frames and their stride must be integers from 1 to {MAX_FRAME_STACK}"
            )
        encoder_controller = EncoderController(
            parse_graph("encoder.onnx"), parse_graph("controller.onnx"), *stack
        )
        return replace(encoder_controller.to_policy(world, task, evidence), action_names=action_names)
