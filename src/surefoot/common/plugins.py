"""Loading of plugins: a user's adapter, world or representation, named as `module:object`.

Only names that the user passes are imported, never names from a saved model, policy or log.
"""

import hashlib
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from surefoot.common.errors import SurefootError
from surefoot.common.module_dependencies import ModuleSource, read_dependencies

_imported_hashes: dict[str, str] = {}  # `hash_module` of each top-level module, as last imported


def is_plugin_name(name: str) -> bool:
    """Return whether `name` has the form `module:object`. A Windows drive letter is not a module."""
    return re.fullmatch(r"[A-Za-z_][\w.]+:[A-Za-z_]\w*", name) is not None


def add_search_directory(directory: str | os.PathLike[str]) -> None:
    """Append `directory` to `sys.path`, last so that its modules cannot shadow installed packages."""
    if os.fspath(directory) not in sys.path:
        sys.path.append(os.fspath(directory))
    importlib.invalidate_caches()


def resolve_plugin(name: str) -> Any:
    """Import and return the object `name`, from the installed packages or the current directory."""
    if not name.startswith("surefoot."):
        add_search_directory(Path.cwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise SurefootError(f"cannot load {name}: {error}") from error


def hash_module(module: str) -> str:
    """Return a hash of the source of `module`, or of its whole package, and of the user's code it imports.

    Modules that changed since this process imported them, as on a cluster's worker, are imported again.
    """
    top_level = module.partition(".")[0]
    add_search_directory(Path.cwd())
    _unload_changed_modules(read_dependencies(top_level)[0])
    resolve_plugin(module)  # its top level may add directories to sys.path
    sources, _ = read_dependencies(top_level)
    _imported_hashes.update({name: _hash_with_dependencies(name, sources) for name in sources})
    return _imported_hashes.get(top_level, "")


def find_installed_imports(module: str) -> set[str]:
    """Return the top-level names of the installed packages that the code hashed by `hash_module` imports."""
    return read_dependencies(module.partition(".")[0])[1]


def _unload_changed_modules(sources: Mapping[str, ModuleSource]) -> None:
    changed = {
        name
        for name in sources.keys() & _imported_hashes.keys()
        if _imported_hashes[name] != _hash_with_dependencies(name, sources)
    }
    for name in [name for name in sys.modules if name.partition(".")[0] in changed]:
        del sys.modules[name]


def _hash_with_dependencies(name: str, sources: Mapping[str, ModuleSource]) -> str:
    reachable: set[str] = set()
    frontier = {name}
    while frontier:
        reachable |= frontier
        imports = {imported for module in frontier for imported in sources[module].imports}
        frontier = (imports & sources.keys()) - reachable
    content_hashes = sorted(sources[module].content_hash for module in reachable)
    return hashlib.sha256(" ".join(content_hashes).encode()).hexdigest()[:16]
