"""Loading of a saved policy of any class."""

from pathlib import Path
from typing import TYPE_CHECKING

from surefoot.common import storage
from surefoot.policies.imported import MANIFEST_KEY
from surefoot.policies.latent_policy import LatentPolicy

if TYPE_CHECKING:
    from surefoot.policies.imported.policy import ImportedPolicy
    from surefoot.policies.onnx.graph_policy import GraphPolicy


def is_imported_policy(path: Path) -> bool:
    """Return whether `path` is the directory of a saved `ImportedPolicy`."""
    return (path / storage.MANIFEST_NAME).is_file() and MANIFEST_KEY in storage.read_manifest(path)


def load_saved_policy(path: Path) -> "LatentPolicy | GraphPolicy | ImportedPolicy":
    """Return the policy in the ONNX file or the saved directory `path`."""
    if is_imported_policy(path):
        from surefoot.policies.imported.policy import ImportedPolicy  # onnx is slow to import

        return ImportedPolicy.load(path)
    is_onnx_file = not path.is_dir() and (path.is_file() or path.suffix.lower() == ".onnx")
    if not is_onnx_file and storage.read_manifest(path).keys().isdisjoint(("stack", "graph")):
        return LatentPolicy.load(path)
    from surefoot.policies.onnx.graph_policy import GraphPolicy  # onnx is slow to import
    from surefoot.policies.onnx.split_policy import load_graph_policy

    return GraphPolicy.from_file(path) if is_onnx_file else load_graph_policy(path)
