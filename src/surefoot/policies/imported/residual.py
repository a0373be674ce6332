"""The sum of an imported network and a residual, as one graph with the network's own ports."""

import numpy as np
import onnx

from surefoot.policies.imported.network import ImportedNetwork
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.onnx.builder import GraphBuilder
from surefoot.policies.onnx.graph import OnnxGraph


def add_residual(network: ImportedNetwork, mlp: NumpyMLP, max_residuals: np.ndarray) -> ImportedNetwork:
    """Return the network whose output is `output + max_residuals * tanh(mlp(input, output))`.

    The names, shapes and types of its ports, its operator set and its metadata are those of `network`.
    """
    source = network.source
    builder = GraphBuilder(source, min_opset=source.opset)
    outputs = builder.inline_graph(source, "original/", *(port.name for port in source.inputs))
    index = source.outputs.index(network.output_port)

    def flatten_rows(tensor: str, dim: int) -> str:
        return builder("Cast", builder("Reshape", tensor, [-1, dim]), to=onnx.TensorProto.FLOAT)

    flat_inputs = flatten_rows(network.input_port.name, network.input_dim)
    features = builder("Concat", flat_inputs, flatten_rows(outputs[index], network.output_dim), axis=1)
    residuals = builder("Mul", builder("Tanh", builder.add_mlp(mlp, features)), max_residuals)
    residuals = builder("Reshape", residuals, builder("Shape", outputs[index]))
    residuals = builder("Cast", residuals, to=network.output_port.onnx_dtype)
    outputs[index] = builder("Add", outputs[index], residuals)
    model = builder.build(source.inputs, builder.add_outputs(outputs, source.outputs), source.metadata).model
    # A `Port` does not keep the names of dynamic axes.
    source_infos = {info.name: info for info in (*source.model.graph.input, *source.model.graph.output)}
    for info in (*model.graph.input, *model.graph.output):
        info.CopyFrom(source_infos[info.name])
    return ImportedNetwork(OnnxGraph(model))
