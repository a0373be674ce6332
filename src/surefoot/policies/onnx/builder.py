"""Construction of an ONNX graph from operators and other graphs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.onnx.graph import IR_VERSION, OPSET, OnnxGraph, Port
from surefoot.policies.onnx.protobuf_utils import rename_graph


class GraphBuilder:
    """Accumulates nodes: `builder("Add", x, 1.0)` adds one and returns the name of its output.

    A string input is a tensor's name. Any other input becomes a constant: int64 for a list or an int64
    array, and otherwise float32.

    Args:
        subgraphs: The graphs that will be inlined. The result has the newest of their opset and IR versions.
        scope: The prefix of every generated name.
        min_opset: The minimum version of the default operator set.
    """

    def __init__(self, *subgraphs: OnnxGraph, scope: str = "", min_opset: int = OPSET) -> None:
        self._scope = scope
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._sparse_initializers: list[onnx.SparseTensorProto] = []
        self._ir_version = max([IR_VERSION, *(graph.model.ir_version for graph in subgraphs)])
        opsets = [opset for graph in subgraphs for opset in graph.opsets.items()]
        self._opsets = dict(sorted([("", min_opset), *opsets]))  # sorted, so each domain keeps its newest

    def __call__(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        name = name or f"{self._scope}_{operator.lower()}{len(self._nodes)}"
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, input_names, [name], **attributes))
        return name

    def _add_constant(self, value: Any) -> str:
        is_integer = isinstance(value, list) or getattr(value, "dtype", None) == np.int64
        array = np.asarray(value, dtype=np.int64 if is_integer else np.float32)
        name = f"{self._scope}_constant{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(array, name))
        return name

    def split_columns(self, tensor: str, dims: Sequence[int]) -> list[str]:
        """Return consecutive slices of `tensor` (batch_size, dim), of `dims` columns each."""
        ends = np.cumsum(dims).tolist()
        return [self("Slice", tensor, [end - dim], [end], [1]) for dim, end in zip(dims, ends, strict=True)]

    def add_clip(self, tensor: str, low: Any, high: Any) -> str:
        """Add and return `tensor` clipped to bounds that, unlike those of Clip, need not be scalars."""
        return self("Min", self("Max", tensor, low), high)

    def add_ones(self, tensor: str) -> str:
        """Add and return a column of ones (batch_size, 1), with the batch size of `tensor`."""
        batch_size = self("Gather", self("Shape", tensor), [0])
        return self("Expand", 1.0, self("Concat", batch_size, [1], axis=0))

    def add_l1_norms(self, tensor: str) -> str:
        """Add and return the L1 norm (batch_size, 1) of each row of `tensor` (batch_size, dim)."""
        if self._opsets[""] >= 18:  # opset 18 changed `axes` from an attribute to an input
            return self("ReduceL1", tensor, [1])
        return self("ReduceL1", tensor, axes=[1])

    def add_mlp(self, mlp: NumpyMLP, tensor: str) -> str:
        """Apply `mlp` to `tensor`, and return its output."""
        for layer_index, layer in enumerate(mlp.layers):
            tensor = self("Gemm", self("Relu", tensor) if layer_index else tensor, *layer)
        return tensor

    def inline_graph(self, graph: OnnxGraph, prefix: str, *inputs: str) -> list[str]:
        """Apply `graph` to `inputs`, with `prefix` before each of its names, and return its outputs."""
        for port, tensor in zip(graph.inputs, inputs, strict=True):
            self("Identity", tensor, name=prefix + port.name)
        return self.add_renamed_nodes(graph, lambda name: prefix + name)

    def add_renamed_nodes(self, graph: OnnxGraph, get_new_name: Callable[[str], str]) -> list[str]:
        """Add the nodes and initializers of `graph`, renamed, and return the new names of its outputs."""
        renamed = rename_graph(graph.convert_opset(self._opsets[""]).model.graph, get_new_name)
        self._nodes.extend(renamed.node)
        self._initializers.extend(renamed.initializer)
        self._sparse_initializers.extend(renamed.sparse_initializer)
        return [output.name for output in renamed.output]

    def add_outputs(self, tensors: Sequence[str], ports: Sequence[Port]) -> list[Port]:
        """Copy each of `tensors` to the name of its port, and return `ports`."""
        for tensor, port in zip(tensors, ports, strict=True):
            self("Identity", tensor, name=port.name)
        return list(ports)

    def build(
        self, inputs: Sequence[Port], outputs: Sequence[Port], metadata: Mapping[str, str] | None = None
    ) -> OnnxGraph:
        graph = helper.make_graph(
            self._nodes,
            "policy",
            [port.to_value_info() for port in inputs],
            [port.to_value_info() for port in outputs],
            self._initializers,
            sparse_initializer=self._sparse_initializers,
        )
        model = helper.make_model(
            graph,
            producer_name="surefoot",
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
            ir_version=self._ir_version,
        )
        helper.set_model_props(model, dict(metadata or {}))
        return OnnxGraph(model)
