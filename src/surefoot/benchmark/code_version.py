"""A fingerprint of the code that a job runs: Surefoot's source, the user's modules and library versions."""

import functools
import importlib.metadata
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from surefoot.common import plugins
from surefoot.common.errors import SurefootError
from surefoot.common.module_dependencies import hash_files
from surefoot.common.storage import Record

SOURCE_DIRECTORY = Path(__file__).parents[1]
# These paths do not affect any result. A model or a grid is identified by its own content.
IGNORED_SOURCES = (
    "cli/", "models/", "identification/report.py", "evaluation/video.py",
    "benchmark/grids/", "benchmark/plots.py", "benchmark/results.py", "benchmark/statistics.py",
    "benchmark/tables.py",
)  # fmt: skip
ADAPTATION_PACKAGES = ("adaptation", "identification")  # pretraining does not run them
NUMERICAL_LIBRARIES = (
    "Box2D", "cv2", "dm_control", "gymnasium", "mujoco", "numpy", "ogbench", "onnxruntime", "scipy", "torch",
)  # fmt: skip
_MODULE_REFERENCE = re.compile(r"[A-Za-z_][\w.]+:[\w/-]+")  # a plugin, or a Gymnasium id with its module


def hash_surefoot_source() -> dict[str, str]:
    """Return a hash of the files now on disk for each top-level module or package of Surefoot."""
    files = defaultdict(list)
    for path in SOURCE_DIRECTORY.rglob("*"):
        relative_path = path.relative_to(SOURCE_DIRECTORY)
        is_source = path.suffix in (".py", ".toml", ".xml") and not path.name.startswith(".")
        if is_source and not relative_path.as_posix().startswith(IGNORED_SOURCES):
            files[relative_path.parts[0]].append(path)
    return {name: hash_files(paths, SOURCE_DIRECTORY) for name, paths in files.items()}


_IMPORTED_SOURCE_HASHES = hash_surefoot_source()  # what this process runs, even after an edit


def compute_code_fingerprint(names: Iterable[object], includes_adaptation: bool = True) -> Record:
    """Return the source hashes and library versions of a job's code, as JSON.

    The user's modules are taken from the `names` of the form `module:object`. Other names are ignored.
    """
    plugin_names = [str(name) for name in names if _MODULE_REFERENCE.fullmatch(str(name))]
    modules = {name.partition(":")[0] for name in plugin_names if not name.startswith("surefoot.")}
    module_hashes = {module: plugins.hash_module(module) for module in modules}
    libraries = set(NUMERICAL_LIBRARIES).union(*map(plugins.find_installed_imports, modules))
    return {
        "names": plugin_names,
        "surefoot": {
            name: source_hash
            for name, source_hash in hash_surefoot_source().items()
            if includes_adaptation or name not in ADAPTATION_PACKAGES
        },
        "modules": module_hashes,
        "libraries": {library: _get_versions(library) for library in libraries},
    }


def check_worker_code(expected: Record) -> None:
    """Raise SurefootError unless this process runs the source in the code fingerprint `expected`.

    Library versions are not compared: a cluster may have other builds of them than its client.
    """
    if not expected["surefoot"].items() <= _IMPORTED_SOURCE_HASHES.items():
        raise SurefootError(
            "this worker imported different Surefoot source from the client's; "
            "run the grid again, after updating and restarting any Dask workers"
        )
    for module, expected_hash in expected["modules"].items():
        if plugins.hash_module(module) != expected_hash:
            raise SurefootError(f"this worker's copy of {module} is not the one that the grid started with")


_get_distributions = functools.cache(importlib.metadata.packages_distributions)


@functools.cache
def _get_versions(module: str) -> list[str]:
    """Return the versions of the distributions that provide the top-level `module`."""
    return sorted({importlib.metadata.version(name) for name in _get_distributions().get(module, ())})
