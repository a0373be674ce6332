"""Splits an ONNX graph at a cut tensor into an encoder and a controller."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from surefoot.common.errors import SurefootError
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import OnnxGraph, Port
from surefoot.policies.onnx.split_policy import EncoderController
from surefoot.stitching.graph_analysis import (
    check_cut_tensor,
    find_input_dependents,
    find_required_nodes,
    iterate_node_inputs,
)

PROBE_BATCH_SIZES = (2, 3)  # consecutive, so the difference of their shapes is the change for each row


class _ShapeTensor(NamedTuple):
    """A shape that the controller reads from before the cut. It is an affine function of the batch size."""

    name: str
    value: np.ndarray  # at the probe's batch size
    change_per_row: np.ndarray


class _CutProbe(NamedTuple):
    """The tensors that cross a cut, evaluated on a batch of example observations."""

    batch_size: int
    latents: np.ndarray  # the cut tensor; its first axis is a multiple of `batch_size`
    shape_tensors: list[_ShapeTensor]


def split_metadata(metadata: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the entries that stay valid after stitching: the encoder's, and the controller's."""
    encoder = {key: value for key, value in metadata.items() if key.startswith("observation")}
    controller = {key: value for key, value in metadata.items() if key not in (*encoder, "world_settings")}
    return encoder, controller


def split_graph(
    graph: OnnxGraph, tensor: str, observations: np.ndarray, label: str
) -> tuple[EncoderController, tuple[int, ...]]:
    """Split `graph` at `tensor`, dropping any output that bypasses it, such as a value estimate.

    Args:
        graph: A graph with one input.
        tensor: The name of a cut tensor.
        observations: (num_rows, ...) example inputs.
        label: The graph's name in error messages.

    Returns:
        The encoder and the controller, connected by a flat float32 latent, and the shape that one
        observation's latent had before flattening.
    """
    check_cut_tensor(graph, tensor, label)
    bypassing_tensors, shape_tensors = find_input_dependents(graph, [tensor])
    outputs = [info for info in graph.model.graph.output if info.name not in (*bypassing_tensors, tensor)]
    controller_nodes = find_required_nodes(graph, [info.name for info in outputs], [tensor, *shape_tensors])
    controller_reads = {name for node in controller_nodes for name in iterate_node_inputs(node)}
    probe = _probe_cut(graph, tensor, sorted(shape_tensors & controller_reads), observations, label)

    (obs_port,) = graph.inputs
    latents = probe.latents
    cut_port = Port(tensor, latents.dtype, (None, *latents.shape[1:]))
    flat_shape = (obs_port.shape[0], latents.size // probe.batch_size)
    encoder_output = Port(f"{obs_port.name}/latent", np.dtype(np.float32), flat_shape)
    controller_input = encoder_output._replace(name=f"{graph.action_port.name}/latent")
    networks = EncoderController(
        _build_encoder(graph, cut_port, encoder_output),
        _build_controller(graph, cut_port, controller_input, outputs, probe),
    )
    rows_per_obs = latents.shape[0] // probe.batch_size if latents.ndim else 0
    return networks, latents.shape[1:] if rows_per_obs == 1 else (rows_per_obs, *latents.shape[1:])


def _probe_cut(
    graph: OnnxGraph, tensor: str, shape_names: Sequence[str], observations: np.ndarray, label: str
) -> _CutProbe:
    """Run the graph up to the cut at two batch sizes, and check that `tensor` is a batch of real vectors."""
    outputs = [helper.make_empty_tensor_value_info(name) for name in (tensor, *shape_names)]
    subgraph = _extract_subgraph(graph, graph.inputs, outputs)
    fixed_batch_size = graph.inputs[0].shape[0]
    batch_sizes = (fixed_batch_size, fixed_batch_size) if fixed_batch_size else PROBE_BATCH_SIZES
    (latents, *shapes), (larger_latents, *larger_shapes) = (
        subgraph.run(observations.take(range(batch_size), axis=0, mode="wrap")) for batch_size in batch_sizes
    )
    if latents.dtype.kind != "f":
        raise SurefootError(
            f"{label}: {tensor} has dtype {latents.dtype}, and a map needs floating point; cut it earlier"
        )
    if not fixed_batch_size and (
        latents.shape[1:] != larger_latents.shape[1:]
        or not np.allclose(latents, larger_latents[: len(latents)], rtol=1e-2, atol=1e-3, equal_nan=True)
    ):
        raise SurefootError(f"{label}: the first axis of {tensor} is not the batch; choose another tensor")
    shape_tensors = [
        _ShapeTensor(name, shape, larger_shape - shape)
        for name, shape, larger_shape in zip(shape_names, shapes, larger_shapes, strict=True)
    ]
    return _CutProbe(batch_sizes[0], latents, shape_tensors)


def _build_encoder(graph: OnnxGraph, cut_port: Port, latent_port: Port) -> OnnxGraph:
    (obs_port,) = graph.inputs
    subgraph = _extract_subgraph(graph, [obs_port], [cut_port.to_value_info()])
    builder = GraphBuilder(subgraph)
    (latent,) = builder.inline_graph(subgraph, "own/", obs_port.name)
    latent = builder("Cast", latent, to=latent_port.onnx_dtype)
    builder("Reshape", latent, [-1, latent_port.row_size], name=latent_port.name)
    return builder.build([obs_port], [latent_port], split_metadata(graph.metadata)[0])


def _build_controller(
    graph: OnnxGraph,
    cut_port: Port,
    latent_port: Port,
    outputs: Sequence[onnx.ValueInfoProto],
    probe: _CutProbe,
) -> OnnxGraph:
    """Return the graph after the cut. It recomputes the shape tensors from the latent's batch size."""
    shape_ports = [Port(shape.name, shape.value.dtype, shape.value.shape) for shape in probe.shape_tensors]
    subgraph = _extract_subgraph(graph, [cut_port, *shape_ports], outputs)
    builder = GraphBuilder(subgraph)
    batch_size = builder("Gather", builder("Shape", latent_port.name), np.int64(0))
    extra_rows = builder("Sub", batch_size, np.int64(probe.batch_size))
    shapes = [
        builder("Add", shape.value, builder("Mul", extra_rows, shape.change_per_row))
        for shape in probe.shape_tensors
    ]
    latent = builder("Reshape", latent_port.name, [-1, *cut_port.shape[1:]])
    latent = builder("Cast", latent, to=cut_port.onnx_dtype)
    ports = builder.add_outputs(builder.inline_graph(subgraph, "own/", latent, *shapes), subgraph.outputs)
    return builder.build([latent_port], ports, split_metadata(graph.metadata)[1])


def _extract_subgraph(
    graph: OnnxGraph, inputs: Sequence[Port], outputs: Sequence[onnx.ValueInfoProto]
) -> OnnxGraph:
    """Return the nodes and weights of `graph` that compute `outputs` from `inputs`."""
    model = graph.model
    nodes = find_required_nodes(graph, [info.name for info in outputs], [port.name for port in inputs])
    used_names = {name for node in nodes for name in iterate_node_inputs(node)}
    subgraph = helper.make_graph(
        nodes,
        "subgraph",
        [port.to_value_info() for port in inputs],
        outputs,
        [tensor for tensor in model.graph.initializer if tensor.name in used_names],
        sparse_initializer=[
            tensor for tensor in model.graph.sparse_initializer if tensor.values.name in used_names
        ],
    )
    ir_version = max(model.ir_version, 4)  # before version 4, every initializer had to be an input
    return OnnxGraph(helper.make_model(subgraph, opset_imports=model.opset_import, ir_version=ir_version))
