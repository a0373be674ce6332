"""The guard: ONNX nodes that substitute a safe action when an input or an output is invalid."""

import copy
import functools

import numpy as np
import onnx

from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import OnnxGraph, Port
from surefoot.worlds.safe_action import MAX_MAGNITUDE

GUARD_SCOPE = "surefoot_guard/"  # in the name of every tensor that `add_guard` makes
UNGUARDED_PREFIX = "surefoot_unguarded/"  # renames each output that the guard replaces
MIN_GUARD_OPSET = 9  # the first opset with Where
# Optional tensors of a graph with memory, whose last column is positive after the first step.
LAST_ACTION = "fallback/last_action"  # the action of the step that wrote the memory
FALLBACK_ACTION = "fallback/action"  # replaces the safe action; it must be valid for any input
FALLBACK_MEMORY = "fallback/memory"  # the next memory after an invalid observation


def add_guard(graph: OnnxGraph, safe_action: np.ndarray) -> OnnxGraph:
    """Return `graph`, with the same ports and a fallback for rows with an invalid input or output.

    Such a row's action is `LAST_ACTION` or `FALLBACK_ACTION` if there is one, and else `safe_action`, which
    is broadcast to the flattened action. Its next memory is `FALLBACK_MEMORY` if there is one, and else its
    memory unchanged.
    """
    graph = remove_guard(graph)
    builder = GraphBuilder(graph, scope=GUARD_SCOPE, min_opset=MIN_GUARD_OPSET)
    obs_port = graph.inputs[0]
    memory_ports = graph.memory_ports
    guarded_ports = [
        graph.action_port,
        *(port for port in graph.outputs if memory_ports and port.name == "next_memory"),
    ]
    new_names = {port.name: UNGUARDED_PREFIX + port.name for port in guarded_ports}
    builder.add_renamed_nodes(graph, lambda name: new_names.get(name, name))
    tensor_names = [name for node in graph.model.graph.node for name in node.output]

    def flatten_rows(name: str, port: Port) -> str:
        if len(port.shape) == 2:
            return name
        batch_size = builder("Gather", builder("Shape", obs_port.name), [0])
        return builder("Reshape", name, builder("Concat", batch_size, [-1], axis=0))

    def add_port_norms(name: str, port: Port) -> str:
        return builder.add_l1_norms(builder("Cast", flatten_rows(name, port), to=onnx.TensorProto.FLOAT))

    def select_output(port: Port, fallback: str) -> None:
        output = new_names[port.name]
        rows = builder("Cast", flatten_rows(output, port), to=_get_selection_dtype(port))
        selected = builder("Where", is_valid, rows, builder("Cast", fallback, to=_get_selection_dtype(port)))
        if len(port.shape) != 2:
            selected = builder("Reshape", selected, builder("Shape", output))
        builder("Cast", selected, to=port.onnx_dtype, name=port.name)

    norms = [add_port_norms(new_names[port.name], port) for port in guarded_ports]
    checked_inputs = [port for port in (obs_port, graph.command_port) if port and port.dtype.kind == "f"]
    norms += [add_port_norms(port.name, port) for port in checked_inputs]
    is_valid = builder("Less", functools.reduce(functools.partial(builder, "Add"), norms), MAX_MAGNITUDE)

    own_fallback = next((name for name in tensor_names if name.endswith(FALLBACK_ACTION)), None)
    fallback_action = own_fallback or builder("Identity", np.float32(safe_action))
    for memory, next_memory in zip(memory_ports, guarded_ports[1:], strict=True):
        fallback_memory = next((name for name in tensor_names if name.endswith(FALLBACK_MEMORY)), memory.name)
        select_output(next_memory, flatten_rows(fallback_memory, memory))
        if last_action := next((name for name in tensor_names if name.endswith(LAST_ACTION)), None):
            has_started = builder("Greater", builder("Gather", memory.name, [-1], axis=1), 0.0)
            is_usable = builder(
                "And", has_started, builder("Less", builder.add_l1_norms(last_action), MAX_MAGNITUDE)
            )
            fallback_action = builder("Where", is_usable, last_action, fallback_action)
    select_output(graph.action_port, fallback_action)
    return builder.build(graph.inputs, graph.outputs, graph.metadata)


def _get_selection_dtype(port: Port) -> int:
    """Return the dtype in which Where selects the port's values. ONNX Runtime supports only a few."""
    return port.onnx_dtype if port.dtype in (np.float64, np.int64) else onnx.TensorProto.FLOAT


def has_guard(graph: OnnxGraph) -> bool:
    return any(GUARD_SCOPE in name for node in graph.model.graph.node for name in node.output)


def remove_guard(graph: OnnxGraph) -> OnnxGraph:
    """Invert `add_guard`, whose check of the observation is a skip connection that prevents splitting."""
    if not has_guard(graph):
        return graph
    model = copy.deepcopy(graph.model)
    nodes = [
        node
        for node in model.graph.node
        if not any(GUARD_SCOPE in name for name in (*node.input, *node.output))
    ]
    initializers = [tensor for tensor in model.graph.initializer if GUARD_SCOPE not in tensor.name]
    model.graph.ClearField("node")
    model.graph.ClearField("initializer")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(initializers)
    builder = GraphBuilder(graph, min_opset=graph.opset)
    builder.add_renamed_nodes(OnnxGraph(model), lambda name: name.replace(UNGUARDED_PREFIX, ""))
    return builder.build(graph.inputs, graph.outputs, graph.metadata)
