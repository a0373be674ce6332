"""Export of PyTorch modules to ONNX."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import torch

from surefoot.policies.onnx.graph import OnnxGraph

OPSET_VERSION = 17


@contextmanager
def use_eval_mode(module: torch.nn.Module) -> Iterator[None]:
    """Run the block in evaluation mode, with no gradients or warnings, then restore each submodule's mode."""
    was_training = {submodule: submodule.training for submodule in module.modules()}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            module.eval()
            yield
    finally:
        for submodule, training in was_training.items():
            submodule.training = training


def trace_to_onnx(
    module: torch.nn.Module, example: torch.Tensor, input_name: str, output_names: Sequence[str]
) -> OnnxGraph:
    """Return the graph of `module` for any batch size or, if `example` has one row, for that size alone."""
    file = io.BytesIO()
    dynamic_axes = {name: {0: f"{name}_rows"} for name in (input_name, *output_names)}
    with use_eval_mode(module):
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,  # the tracer takes a fifth of the time of the exporter built on torch.compile
            opset_version=OPSET_VERSION,
            input_names=[input_name],
            output_names=list(output_names),
            dynamic_axes=dynamic_axes if len(example) > 1 else None,
        )
    graph = OnnxGraph(onnx.load_from_string(file.getvalue()))
    outputs = graph.run(example.numpy(force=True))
    for value_info, output in zip(graph.model.graph.output, outputs, strict=True):
        dimensions = value_info.type.tensor_type.shape.dim[1:]
        for dimension, size in zip(dimensions, np.shape(output)[1:], strict=False):
            dimension.dim_value = size  # the tracer leaves these unknown after a reshape
    return graph
