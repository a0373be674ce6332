"""Reading an untrusted ONNX file into a self-contained model."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, inliner

from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike
from surefoot.policies.onnx.protobuf_utils import find_external_tensors

MAX_FILE_BYTES = 2**30  # including external data


def load_onnx_model(path: PathLike) -> onnx.ModelProto:
    """Return the model at `path`, with its external data loaded and its local functions inlined."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise SurefootError(f"there is no file at {path}")
    try:
        model = _load_with_external_data(path)
    except SurefootError:  # it is a ValueError
        raise
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise SurefootError(
            f"{path} is not a complete ONNX file ({error}); export it again, with any data file beside it"
        ) from error
    if not model.graph.output:
        raise SurefootError(f"{path} contains no ONNX graph; export it again")
    return _inline_functions(model) if model.functions else model


def _load_with_external_data(path: Path) -> onnx.ModelProto:
    """Load a model within `MAX_FILE_BYTES`. onnx reads external data only from the directory of `path`."""

    def check_size(num_bytes: int) -> None:
        if num_bytes > MAX_FILE_BYTES:
            raise SurefootError(
                f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB, including its external data"
            )

    loaded_bytes = path.stat().st_size
    check_size(loaded_bytes)
    model = onnx.load(path, format="protobuf", load_external_data=False)
    tensors = find_external_tensors(model)
    declared_bytes = sum(external_data_helper.ExternalDataInfo(tensor).length or 0 for tensor in tensors)
    check_size(loaded_bytes + declared_bytes)
    for tensor in tensors:
        external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        loaded_bytes += len(tensor.raw_data)
        check_size(loaded_bytes)  # a tensor need not declare its length
        tensor.data_location = tensor.DEFAULT
        tensor.ClearField("external_data")
    return model


def _inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Inline local functions, and restore the opsets that only they import, which onnx's inliner drops."""
    inlined = inliner.inline_local_functions(model)
    required = {opset.domain: opset for function in model.functions for opset in function.opset_import}
    imported_domains = {opset.domain for opset in inlined.opset_import}
    inlined.opset_import.extend(opset for domain, opset in required.items() if domain not in imported_domains)
    return inlined
