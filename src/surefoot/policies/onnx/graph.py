"""An ONNX model as a function of NumPy arrays, run by ONNX Runtime."""

import copy
import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, version_converter

from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.common.threads import get_core_count
from surefoot.policies.onnx.loading import load_onnx_model
from surefoot.policies.onnx.protobuf_utils import find_external_tensors, iterate_messages

# Both versions are old enough for the runtimes on embedded boards.
OPSET = 13
IR_VERSION = 7

COMMAND_PORT = "command"  # the name of the optional input that follows the observation

MAX_CHUNK_VALUES = 2**19  # input values in one call; more would not fit in the CPU cache
MIN_PARALLEL_BATCH_SIZE = 256  # for smaller batches, threads cost more than they save
MAX_PORT_VALUES = 2**28  # including the batch axis, if its size is fixed
_NON_ACTION_NAME = re.compile(r"v|vf|critic|(state_)?values?|log_?probs?", re.IGNORECASE)


class Port(NamedTuple):
    """The name, dtype and shape of one input or output of a graph."""

    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...]  # the batch axis is first; None is a dynamic axis

    @staticmethod
    def make_float32(name: str, *row_shape: int) -> "Port":
        """Return a float32 port with a dynamic batch axis."""
        return Port(name, np.dtype(np.float32), (None, *row_shape))

    @staticmethod
    def from_value_info(info: onnx.ValueInfoProto) -> "Port":
        tensor_type = info.type.tensor_type
        if not tensor_type.elem_type:
            raise SurefootError(
                f"the graph's port {info.name} is not a tensor; export one that has only tensors"
            )
        shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor_type.shape.dim)
        if math.prod(size or 1 for size in shape) > MAX_PORT_VALUES:
            raise SurefootError(
                f"the graph's port {info.name} is {shape}, over the limit of {MAX_PORT_VALUES:,} values"
            )
        return Port(info.name, helper.tensor_dtype_to_np_dtype(tensor_type.elem_type), shape)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape without the batch axis, with 1 for each dynamic axis."""
        return tuple(size or 1 for size in self.shape[1:])

    @property
    def row_size(self) -> int:
        return math.prod(self.row_shape)

    @property
    def onnx_dtype(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self.dtype)

    def to_value_info(self) -> onnx.ValueInfoProto:
        shape = [size or (None if axis else "batch") for axis, size in enumerate(self.shape)]
        return helper.make_tensor_value_info(self.name, self.onnx_dtype, shape)

    def accepts_shape(self, row_shape: Sequence[int]) -> bool:
        """Return whether a batch whose rows have `row_shape` matches this port."""
        expected_shape = self.shape[1:]
        return len(expected_shape) == len(row_shape) and all(
            expected in (None, actual) for expected, actual in zip(expected_shape, row_shape, strict=True)
        )

    def __str__(self) -> str:
        sizes = (str(size or ("any" if axis else "batch")) for axis, size in enumerate(self.shape))
        return f"{self.dtype} ({', '.join(sizes)})"


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """An immutable ONNX model with no external data. Call it to run it."""

    model: onnx.ModelProto

    def __post_init__(self) -> None:
        # ONNX Runtime would resolve external data against the working directory.
        if external_tensors := find_external_tensors(self.model):
            raise SurefootError(
                f"this graph stores {external_tensors[0].name} in another file; "
                "a saved graph must have no external data"
            )

    @staticmethod
    def from_file(path: PathLike) -> "OnnxGraph":
        return OnnxGraph(load_onnx_model(path))

    @functools.cached_property
    def inputs(self) -> list[Port]:
        graph = self.model.graph
        initializer_names = {tensor.name for tensor in graph.initializer}
        return [Port.from_value_info(info) for info in graph.input if info.name not in initializer_names]

    @functools.cached_property
    def outputs(self) -> list[Port]:
        return [Port.from_value_info(info) for info in self.model.graph.output]

    @property
    def command_port(self) -> Port | None:
        return next((port for port in self.inputs[1:] if port.name == COMMAND_PORT), None)

    @property
    def memory_ports(self) -> list[Port]:
        """The inputs other than the observation and the command."""
        return [port for port in self.inputs[1:] if port.name != COMMAND_PORT]

    @functools.cached_property
    def action_port(self) -> Port:
        """The output named "action" or "actions", else the first that is not a value or log probability."""
        named_actions = [port for port in self.outputs if port.name.lower() in ("action", "actions")]
        possible_actions = [port for port in self.outputs if not _NON_ACTION_NAME.fullmatch(port.name)]
        return (named_actions or possible_actions or self.outputs)[0]

    @property
    def is_one_hot(self) -> bool:
        """Whether the metadata declares the action to be one-hot."""
        return self.metadata.get("action_is_one_hot") == "true"

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.model.metadata_props}

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each operator set, by domain. The default domain is the empty string."""
        return {
            "" if opset.domain == "ai.onnx" else opset.domain: opset.version
            for opset in self.model.opset_import
        }

    @property
    def opset(self) -> int:
        """The version of the default operator set."""
        return self.opsets.get("", OPSET)

    def with_metadata(self, metadata: Mapping[str, str]) -> "OnnxGraph":
        """Return a copy with the entries of `metadata` added."""
        model = copy.deepcopy(self.model)
        helper.set_model_props(model, {**self.metadata, **metadata})
        return OnnxGraph(model)

    def convert_opset(self, opset: int) -> "OnnxGraph":
        """Return the equivalent graph in version `opset` of the default operator set."""
        if self.opsets.get("", opset) == opset:
            return self
        try:
            return OnnxGraph(version_converter.convert_version(self.model, opset))
        except (RuntimeError, version_converter.ConvertError) as error:
            raise SurefootError(
                f"a graph of opset {self.opset} cannot be converted to {opset}; export it with opset {opset}"
            ) from error

    def serialize(self) -> bytes:
        """Return the contents of the ONNX file, with a name for every node.

        ONNX Runtime 1.20 and 1.21 name a fused node after its source, and reject the duplicate names that
        unnamed nodes produce.
        """
        model = copy.deepcopy(self.model)
        nodes = [message for message in iterate_messages(model) if isinstance(message, onnx.NodeProto)]
        used_names = {node.name for node in nodes}
        free_names = (name for index in itertools.count() if (name := f"_node{index}") not in used_names)
        for node in nodes:
            node.name = node.name or next(free_names)
        return model.SerializeToString()

    @functools.cached_property
    def _session(self) -> Any:
        import onnxruntime  # slow to import, and exporting does not need it

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        # A configuration embedded in the model could name files to write.
        return onnxruntime.InferenceSession(
            self.serialize(), options, ["CPUExecutionProvider"], read_config_from_model=False
        )

    def run(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Return the outputs of a single ONNX Runtime call, given one array for each input."""
        feed = {
            port.name: np.asarray(array, port.dtype) for port, array in zip(self.inputs, arrays, strict=True)
        }
        try:
            return self._session.run(None, feed)
        except Exception as error:  # onnxruntime's exceptions have no other common base class
            raise SurefootError(f"ONNX Runtime cannot run this graph: {error}") from error

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Return the outputs for any batch size, in chunks if it is large or the graph's own is fixed."""
        batch_size = len(arrays[0])
        fixed_batch_size = self.inputs[0].shape[0]
        chunk_size = fixed_batch_size or max(1, MAX_CHUNK_VALUES * batch_size // max(1, arrays[0].size))
        if not fixed_batch_size and batch_size <= chunk_size:
            return self.run(*arrays)
        if fixed_batch_size and (num_padding_rows := -batch_size % fixed_batch_size):
            padded_indices = range(batch_size + num_padding_rows)
            arrays = tuple(array.take(padded_indices, axis=0, mode="clip") for array in arrays)

        def run_chunk(start: int) -> list[np.ndarray]:
            outputs = self.run(*(array[start : start + chunk_size] for array in arrays))
            if fixed_batch_size == 1:  # such a graph may have squeezed its batch axis
                return [output if output.shape[:1] == (1,) else output[None] for output in outputs]
            return outputs

        first_start, *other_starts = range(0, batch_size, chunk_size)
        is_parallel = batch_size >= MIN_PARALLEL_BATCH_SIZE and not fixed_batch_size
        chunks = [run_chunk(first_start)]  # this creates the session before the threads share it
        with ThreadPoolExecutor(get_core_count()) as pool:  # a chunk is too small for intra-op threads
            chunks += (pool.map if is_parallel else map)(run_chunk, other_starts)
        return [np.concatenate(output)[:batch_size] for output in zip(*chunks, strict=True)]
