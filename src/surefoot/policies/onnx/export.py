"""Export of latent policies as self-contained ONNX graphs, from raw observations to actuator commands."""

from collections.abc import Sequence

import numpy as np
import onnx

from surefoot.common.atomic_writes import write_atomically
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.policies.belief_encoder import STALE_FLAG
from surefoot.policies.command_map import CommandMap
from surefoot.policies.goal_planner import MAX_SUBGOAL_DISTANCE, RMS_EPSILON, GoalPlanner
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import COMMAND_PORT, OnnxGraph, Port
from surefoot.policies.onnx.guard import FALLBACK_MEMORY, LAST_ACTION, add_guard
from surefoot.policies.onnx.metadata import build_command_metadata, build_metadata
from surefoot.policies.stages.context import ContextStage
from surefoot.worlds.base import World
from surefoot.worlds.safe_action import compute_safe_action


def add_action_scaling(
    builder: GraphBuilder, normalized_action: str, world: World, name: str = "action"
) -> None:
    """Add the tensor `name`: `normalized_action` mapped from [-1, 1] to actuator units."""
    offset = builder("Mul", normalized_action, (world.action_high - world.action_low) / 2)
    builder("Add", offset, (world.action_high + world.action_low) / 2, name=name)


def _add_actor(
    builder: GraphBuilder, actor: NumpyMLP, world: World, latents: str | None, context: str | None = None
) -> None:
    """Add the tensor "action": one-hot for a discrete world, and otherwise in actuator units.

    The input of `actor` is "obs", followed by `latents` and `context`. Each is None if `actor` includes it.
    """
    conditioning = [tensor for tensor in (latents, context) if tensor]
    actor_input = builder("Concat", "obs", *conditioning, axis=1) if conditioning else "obs"
    actor_output = builder.add_mlp(actor, actor_input)
    if world.is_discrete:
        if actor.output_dim > len(world.actions):  # each action's value is a vector
            values = builder("Reshape", actor_output, [0, len(world.actions), -1])
            actor_output = builder("Flatten", builder("MatMul", values, builder("Unsqueeze", latents, [2])))
        builder("Hardmax", actor_output, name="action")
    else:
        add_action_scaling(builder, builder("Tanh", actor_output), world)


def _add_rms_normalization(builder: GraphBuilder, latents: str) -> str:
    mean_square = builder("ReduceMean", builder("Mul", latents, latents), axes=[1])
    return builder("Div", latents, builder("Sqrt", builder("Add", mean_square, RMS_EPSILON)))


def _add_command_offsets(builder: GraphBuilder, command_map: CommandMap) -> str:
    """Add `CommandMap.__call__` of the input `command`."""
    commands = builder.add_clip(COMMAND_PORT, command_map.spec.low, command_map.spec.high)
    return builder.add_mlp(command_map.mlp, commands)


def add_command_latents(
    builder: GraphBuilder, latent: np.ndarray, command_map: CommandMap | None
) -> str | None:
    """Add `LatentPolicy.compute_command_latents`, or return None if there are no commands."""
    if not command_map:
        return None
    return _add_rms_normalization(builder, builder("Add", _add_command_offsets(builder, command_map), latent))


def build_policy_graph(
    builder: GraphBuilder, world: World, command_map: CommandMap | None, memory_dim: int = 0
) -> OnnxGraph:
    """Return the graph of `builder`, with the ports of an exported policy."""
    inputs = [Port.make_float32("obs", len(world.observation))]
    outputs = [Port.make_float32("action", len(world.actions))]
    if command_map:
        inputs.append(Port.make_float32(COMMAND_PORT, len(command_map.spec)))
    if memory_dim:
        inputs.append(Port.make_float32("memory", memory_dim))
        outputs.append(Port.make_float32("next_memory", memory_dim))
    return builder.build(inputs, outputs, build_command_metadata(command_map.spec) if command_map else None)


def build_fixed_context_graph(
    actor: NumpyMLP, world: World, latent: np.ndarray, command_map: CommandMap | None
) -> OnnxGraph:
    """Return the graph of an `actor` whose input is the raw observation and, with commands, the latent."""
    builder = GraphBuilder()
    _add_actor(builder, actor, world, add_command_latents(builder, latent, command_map))
    return build_policy_graph(builder, world, command_map)


def build_goal_planner_graph(
    actor: NumpyMLP, world: World, planner: GoalPlanner, latent: np.ndarray, command_map: CommandMap | None
) -> OnnxGraph:
    """Return the graph of `GoalPlanner.__call__`, then `actor`, whose input is (observation, latent)."""
    builder = GraphBuilder()

    def compute_squared_distances(points: str) -> str:
        offsets = builder("Sub", builder("Unsqueeze", points, [1]), planner.waypoints)
        return builder("ReduceSumSquare", offsets, axes=[2], keepdims=0)

    embeddings = builder.add_mlp(planner.encoder, "obs")
    subgoals = builder("Identity", planner.goal[None])
    if command_map:
        subgoals = builder("Add", subgoals, _add_command_offsets(builder, command_map))
    for _ in range(planner.num_bisections):
        costs = builder("Max", compute_squared_distances(embeddings), compute_squared_distances(subgoals))
        midpoint_indices = builder("ArgMin", costs, axis=1, keepdims=0)
        squared_distance = builder("ReduceSumSquare", builder("Sub", subgoals, embeddings), axes=[1])
        is_far = builder("Greater", squared_distance, MAX_SUBGOAL_DISTANCE**2)
        subgoals = builder("Where", is_far, builder("Gather", planner.waypoints, midpoint_indices), subgoals)
    directions = _add_rms_normalization(builder, builder("Sub", subgoals, embeddings))
    latents = _add_rms_normalization(builder, builder("Add", directions, latent - planner.base_latent))
    _add_actor(builder, actor, world, latents)
    return build_policy_graph(builder, world, command_map)


def build_online_belief_graph(
    actor: NumpyMLP,
    world: World,
    context_stage: ContextStage,
    latent: np.ndarray,
    command_map: CommandMap | None,
) -> OnnxGraph:
    """Return the graph of `OnlinePolicy.step`, for a policy without stages.

    The input of `actor` is (observation, context) or, with commands, (observation, latent, context).
    """
    builder = GraphBuilder()
    sections = context_stage.add_memory_sections(builder, "memory")
    context, evidence = context_stage.to_onnx(builder, "obs", sections)
    _add_actor(builder, actor, world, add_command_latents(builder, latent, command_map), context)
    next_sections, stale_sections = add_next_context_sections(builder, sections, evidence)
    builder("Identity", sections[2], name=LAST_ACTION)
    builder("Concat", *stale_sections, axis=1, name=FALLBACK_MEMORY)
    builder("Concat", *next_sections, axis=1, name="next_memory")
    return build_policy_graph(builder, world, command_map, context_stage.memory_dim)


def add_next_context_sections(
    builder: GraphBuilder, sections: Sequence[str], next_evidence: str
) -> tuple[list[str], list[str]]:
    """Return the sections of a `ContextStage`'s next memory: after "action", and after an invalid input."""
    last_obs, _, last_action, evidence, flag = sections
    stale_flag = builder("Mul", builder("Sign", flag), STALE_FLAG)
    return (
        ["obs", last_action, "action", next_evidence, builder.add_ones(flag)],
        [last_obs, last_action, last_action, evidence, stale_flag],
    )


def write_guarded_graph(
    path: PathLike, graph: OnnxGraph, world: World, task: str | None, force: bool
) -> None:
    """Write `graph`, whose ports are `world`'s observation and actions, with a guard and metadata."""
    guarded_graph = add_guard(graph, compute_safe_action(world))
    write_graph(path, guarded_graph.with_metadata(build_metadata(world, task) | graph.metadata), force)


def write_graph(path: PathLike, graph: OnnxGraph, force: bool) -> None:
    """Validate `graph` and write it atomically."""
    content = graph.serialize()
    try:
        onnx.checker.check_model(content)
    except onnx.checker.ValidationError as error:  # it may contain a third-party graph
        raise SurefootError(f"this policy's graph is not valid ONNX: {error}") from error
    with write_atomically(path, force) as temporary_path:
        temporary_path.write_bytes(content)
