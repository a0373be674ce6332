"""Another trainer's ONNX network, as a function of batched inputs and one flat recurrent state."""

import copy
import functools
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from surefoot.common.errors import SurefootError, format_names
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import OnnxGraph, Port

_PROBE_BATCH_SIZE = 3


@dataclass(frozen=True, eq=False)
class ImportedNetwork:
    """Maps (inputs, state) to (outputs, next state), each (batch_size, dim).

    `step`, the standard export and the drop-in export all derive from `source`.

    Attributes:
        source: The graph with the trainer's own ports and metadata.
    """

    source: OnnxGraph

    @functools.cached_property
    def state_ports(self) -> list[tuple[Port, Port]]:
        """Each recurrent input, with the output that is its next value: `X_in` and `X_out`, or `next_X`."""
        outputs = {port.name: port for port in self.source.outputs}
        pairs = []
        for port in self.source.inputs:
            names = (
                re.sub(r"(?<![a-z])in(?![a-z])", "out", port.name),
                f"next_{port.name}",
                f"{port.name}_out",
            )
            pairs += [(port, outputs[name]) for name in names if name in outputs][:1]
        return pairs

    @functools.cached_property
    def input_port(self) -> Port:
        """The observation input."""
        state_inputs = [port for port, _ in self.state_ports]
        ports = [port for port in self.source.inputs if port not in state_inputs]
        if len(ports) != 1:
            raise SurefootError(
                f"the network has the inputs {format_names(port.name for port in ports)}, but only one "
                "observation input is supported; a recurrent input such as h_in needs an output h_out"
            )
        if ports[0].dtype.kind != "f" or None in ports[0].shape[1:] or not _get_row_shape(ports[0]):
            raise SurefootError(f"the network's input {ports[0].name} must be a float vector, not {ports[0]}")
        return ports[0]

    @functools.cached_property
    def output_port(self) -> Port:
        """The action output: the only one that is not a recurrent state, or else the one named so."""
        state_outputs = [port for _, port in self.state_ports]
        ports = [port for port in self.source.outputs if port not in state_outputs]
        if len(ports) > 1 and self.source.action_port.name.lower() in ("action", "actions"):
            return self.source.action_port
        if len(ports) != 1:
            raise SurefootError(
                f"the network has the outputs {format_names(port.name for port in ports)}; "
                "export it with one action output, or name that output actions"
            )
        return ports[0]

    @property
    def input_dim(self) -> int:
        return int(np.prod(_get_row_shape(self.input_port)))

    @property
    def state_dim(self) -> int:
        return sum(_get_state_size(port) for port, _ in self.state_ports)

    @functools.cached_property
    def output_dim(self) -> int:
        """The number of outputs, measured by a run because the port may have dynamic axes."""
        return self.step(np.zeros((1, self.input_dim)), np.zeros((1, self.state_dim)))[0].shape[1]

    def step(self, inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs (batch_size, output_dim) and the next state (batch_size, state_dim)."""
        if not self.state_dim:
            return self.flat_graph(inputs)[0], state
        outputs, next_state = self.flat_graph(inputs, state)
        return outputs, next_state

    def to_onnx(self, builder: GraphBuilder, inputs: str, state: str) -> tuple[str, str]:
        """Add `step` to a graph, and return its outputs."""
        if not self.state_dim:
            return builder.inline_graph(self.flat_graph, "network/", inputs)[0], state
        outputs, next_state = builder.inline_graph(self.flat_graph, "network/", inputs, state)
        return outputs, next_state

    @functools.cached_property
    def flat_graph(self) -> OnnxGraph:
        """The graph of `step`. Its batch size is dynamic if that gives the same results as single rows."""
        source_batch_size = self.input_port.shape[0] if len(self.input_port.shape) > 1 else None
        fixed_graph = self._build_flat_graph(source_batch_size or 1)
        rng = np.random.default_rng(0)
        probes = [rng.normal(0, 0.3, (_PROBE_BATCH_SIZE, port.row_size)) for port in fixed_graph.inputs]
        expected_outputs = fixed_graph(*probes)
        with suppress(SurefootError):  # an operator has the batch size as a constant
            dynamic_graph = self._build_flat_graph(None)
            pairs = zip(dynamic_graph(*probes), expected_outputs, strict=True)
            if all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-5) for a, b in pairs):
                return dynamic_graph
        return fixed_graph

    def _build_flat_graph(self, batch_size: int | None) -> OnnxGraph:
        source = _remove_shape_annotations(self.source.convert_opset(max(self.source.opset, 13)))
        builder = GraphBuilder(source)
        is_unbatched = len(self.input_port.shape) == 1
        input_shape = [-1] if is_unbatched else [-1, *self.input_port.row_shape]
        tensors = {self.input_port.name: builder("Reshape", "inputs", input_shape)}
        state_sizes = [_get_state_size(port) for port, _ in self.state_ports]
        for (port, _), state in zip(
            self.state_ports, builder.split_columns("state", state_sizes), strict=True
        ):
            state = builder("Reshape", state, [-1, *_get_state_row_shape(port)])
            tensors[port.name] = _swap_state_batch_axis(builder, state, port)
        casts = [builder("Cast", tensors[port.name], to=port.onnx_dtype) for port in source.inputs]
        builder.inline_graph(source, "source/", *casts)
        flat_shape = builder("Concat", builder("Gather", builder("Shape", "inputs"), [0]), [-1], axis=0)

        def flatten_rows(tensor: str) -> str:
            return builder("Cast", builder("Reshape", tensor, flat_shape), to=onnx.TensorProto.FLOAT)

        def make_port(name: str, dim: int | None) -> Port:
            return Port(name, np.dtype(np.float32), (batch_size, dim))

        builder("Identity", flatten_rows(f"source/{self.output_port.name}"), name="outputs")
        inputs = [make_port("inputs", self.input_dim)]
        outputs = [make_port("outputs", None)]
        if self.state_ports:
            next_states = [
                flatten_rows(_swap_state_batch_axis(builder, f"source/{next_port.name}", port))
                for port, next_port in self.state_ports
            ]
            builder("Concat", *next_states, axis=1, name="next_state")
            inputs.append(make_port("state", self.state_dim))
            outputs.append(make_port("next_state", self.state_dim))
        return builder.build(inputs, outputs)


def _get_row_shape(port: Port) -> tuple[int, ...]:
    return port.row_shape if len(port.shape) > 1 else tuple(size for size in port.shape if size)


def _get_state_row_shape(port: Port) -> tuple[int, ...]:
    """Return a state's shape without its batch axis, which is the second of three, as in PyTorch's LSTM."""
    return (port.shape[0] or 1, port.shape[2] or 1) if len(port.shape) == 3 else port.row_shape


def _get_state_size(port: Port) -> int:
    return int(np.prod(_get_state_row_shape(port)))


def _swap_state_batch_axis(builder: GraphBuilder, state: str, port: Port) -> str:
    return builder("Transpose", state, perm=[1, 0, 2]) if len(port.shape) == 3 else state


def _remove_shape_annotations(graph: OnnxGraph) -> OnnxGraph:
    model = copy.deepcopy(graph.model)
    model.graph.ClearField("value_info")
    return OnnxGraph(model)
