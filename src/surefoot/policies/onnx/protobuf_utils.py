"""Traversal and renaming of ONNX protobuf messages, including their subgraphs."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import external_data_helper


def iterate_messages(message: Any) -> Iterator[Any]:
    """Yield every message nested in `message`, depth first."""
    for field in message.DESCRIPTOR.fields:
        if not field.message_type:
            continue
        children = getattr(message, field.name)
        if isinstance(children, Message):
            children = [children] if message.HasField(field.name) else []
        for child in children:
            yield child
            yield from iterate_messages(child)


def find_external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Return the tensors of `model` whose data is in another file."""
    return [
        message
        for message in iterate_messages(model)
        if isinstance(message, onnx.TensorProto) and external_data_helper.uses_external_data(message)
    ]


def rename_graph(graph: onnx.GraphProto, get_new_name: Callable[[str], str]) -> onnx.GraphProto:
    """Return a copy of `graph` with every node and tensor renamed.

    `onnx.compose` cannot do this: it misses the outer tensors that an If or Loop subgraph reads.
    """
    renamed = copy.deepcopy(graph)
    for message in iterate_messages(renamed):
        if isinstance(message, onnx.NodeProto | onnx.TensorProto | onnx.ValueInfoProto) and message.name:
            message.name = get_new_name(message.name)
        if isinstance(message, onnx.NodeProto):
            for names in (message.input, message.output):
                names[:] = [name and get_new_name(name) for name in names]  # an omitted input has no name
    return renamed
