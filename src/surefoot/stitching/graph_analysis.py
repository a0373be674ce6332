"""Data-flow analysis of an ONNX graph, to find its cut tensors.

A cut tensor is one that every path from the observation to the action passes through.
"""

from collections.abc import Collection, Iterator, Sequence

import onnx
from onnx import shape_inference

from surefoot.common.errors import SurefootError, format_names, make_unknown_name_error
from surefoot.policies.onnx.graph import OnnxGraph, Port
from surefoot.policies.onnx.guard import remove_guard

SHAPE_OPERATORS = ("Shape", "Size")  # they read no values, so their outputs may cross a cut
DENSE_OPERATORS = ("Gemm", "MatMul")
EXPORTED_LATENT = "encoder/latent"  # the encoder's output in an agent that Surefoot exported


def iterate_node_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the tensors that `node` reads, including those read inside its branches and loops."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for subgraph_node in attribute.g.node:
            yield from iterate_node_inputs(subgraph_node)


def find_required_nodes(
    graph: OnnxGraph, outputs: Sequence[str], provided: Collection[str] = ()
) -> list[onnx.NodeProto]:
    """Return, in graph order, the nodes that compute `outputs` when the tensors `provided` are inputs."""
    required_tensors = set(outputs)
    nodes = []
    for node in reversed(graph.model.graph.node):
        if any(name in required_tensors and name not in provided for name in node.output):
            required_tensors.update(iterate_node_inputs(node))
            nodes.append(node)
    return nodes[::-1]


def find_input_dependents(graph: OnnxGraph, excluded: Collection[str] = ()) -> tuple[set[str], set[str]]:
    """Return the tensors that depend on the input's values, and the shape tensors computed from those.

    Paths through the tensors `excluded` are not followed.
    """
    value_tensors = {port.name for port in graph.inputs} - set(excluded)
    shape_tensors = set[str]()
    for node in graph.model.graph.node:
        if not value_tensors.isdisjoint(iterate_node_inputs(node)):
            dependents = shape_tensors if node.op_type in SHAPE_OPERATORS else value_tensors
            dependents.update(set(node.output) - set(excluded))
    return value_tensors, shape_tensors


def describe_cut_tensors(graph: OnnxGraph) -> dict[str, str]:
    """Return each cut tensor's name, with the operator that produces it and its dtype and shape."""
    graph = remove_guard(graph)
    inferred = shape_inference.infer_shapes(graph.model, data_prop=True).graph
    type_suffixes = {
        info.name: f", {Port.from_value_info(info)}"
        for info in (*inferred.value_info, *inferred.output)
        if info.type.tensor_type.HasField("shape")
    }
    operators = {name: node.op_type for node in graph.model.graph.node for name in node.output}
    return {name: operators[name] + type_suffixes.get(name, "") for name in _list_cut_tensors(graph)}


def find_default_cut(graph: OnnxGraph, label: str) -> str:
    """Return the input of the second dense layer: a CNN's features, or an MLP's first hidden layer."""
    cut_tensors = _list_cut_tensors(graph)
    if EXPORTED_LATENT in cut_tensors:
        return EXPORTED_LATENT
    value_tensors, _ = find_input_dependents(graph)
    dense_inputs = [
        str(node.input[0])
        for node in find_required_nodes(graph, [graph.action_port.name])
        if node.op_type in DENSE_OPERATORS and node.input[0] in value_tensors
    ]
    for name in dense_inputs[1:]:
        if name in cut_tensors and name != dense_inputs[0]:
            return name
    raise SurefootError(
        f"{label} has no hidden dense layer, so name a tensor to cut it at: {format_names(cut_tensors)}"
    )


def check_cut_tensor(graph: OnnxGraph, tensor: str, label: str) -> None:
    """Raise SurefootError unless `tensor` is a cut tensor. `label` names the graph."""
    cut_tensors = _list_cut_tensors(graph)
    if tensor in cut_tensors:
        return
    advice = f"cut it at one of: {format_names(cut_tensors)}"
    if skip_tensors := _find_skip_tensors(graph).get(tensor):
        raise SurefootError(
            f"{label} cannot be cut at {tensor}: a skip connection carries {format_names(skip_tensors)} "
            f"past it; {advice}"
        )
    is_input = any(port.name == tensor for port in graph.inputs)
    if is_input or any(tensor in node.output for node in graph.model.graph.node):
        raise SurefootError(
            f"{label}: {tensor} is not between the input and {graph.action_port.name}; {advice}"
        )
    raise SurefootError(f"{label}: {make_unknown_name_error('tensor', tensor, cut_tensors)}")


def _list_cut_tensors(graph: OnnxGraph) -> list[str]:
    return [name for name, skip_tensors in _find_skip_tensors(graph).items() if not skip_tensors]


def _find_skip_tensors(graph: OnnxGraph) -> dict[str, list[str]]:
    """Return, for each tensor between the input and the action, the other tensors that bypass it."""
    value_tensors, shape_tensors = find_input_dependents(graph)
    nodes = [
        node
        for node in find_required_nodes(graph, [graph.action_port.name], shape_tensors)
        if not value_tensors.isdisjoint(node.output)
    ]
    last_uses = {name: index for index, node in enumerate(nodes) for name in iterate_node_inputs(node)}
    live_tensors = [port.name for port in graph.inputs]
    skip_tensors = {}
    for index, node in enumerate(nodes):
        live_tensors = [name for name in (*live_tensors, *node.output) if last_uses.get(name, -1) > index]
        for name in node.output:
            if name in live_tensors:
                skip_tensors[name] = [other for other in live_tensors if other != name]
    return skip_tensors
