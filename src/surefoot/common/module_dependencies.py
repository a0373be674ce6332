"""The source files that a user's module depends on, found from its import statements."""

import ast
import functools
import hashlib
import importlib.machinery
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}
_DYNAMIC_IMPORTERS = {
    "import_module",
    "__import__",
    "resolve_name",
    "spec_from_file_location",
    "runpy",
    "exec",
}
_MODULE_SUFFIXES = (".py", *importlib.machinery.EXTENSION_SUFFIXES)


@dataclass(frozen=True)
class ModuleSource:
    """A top-level module or a whole package."""

    content_hash: str
    imports: frozenset[str]  # top-level names, those imported inside functions included


def read_dependencies(name: str) -> tuple[dict[str, ModuleSource], set[str]]:
    """Return the user's modules that `name` imports, transitively, and the installed ones that those import.

    All names are top-level. The first result includes `name`, even if it is installed.
    """
    sources: dict[str, ModuleSource] = {}
    installed: set[str] = set()
    pending = {name}
    while pending:
        module = pending.pop()
        locations = _find_locations(module)
        if not locations:
            continue
        if module != name and locations[0].parent.name in _INSTALL_DIRECTORIES:
            installed.add(module)
            continue
        sources[module] = _read_source(locations)
        pending |= sources[module].imports - {*sources, *installed, *sys.stdlib_module_names, "surefoot"}
    return sources, installed


def hash_files(paths: Iterable[Path], root: Path) -> str:
    """Return a hash of the files' contents and of their paths relative to `root`."""
    combined = hashlib.sha256()
    for name, path in sorted((path.relative_to(root).as_posix(), path) for path in paths):
        content = path.read_bytes().replace(b"\r\n", b"\n")
        combined.update(ascii(name).encode() + hashlib.sha256(content).digest())
    return combined.hexdigest()[:16]


def _find_locations(module: str) -> list[Path]:
    """Return a top-level module's file or a package's directories, without importing it."""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):  # ValueError: it is imported and has no spec, as `__main__` may be
        return []
    if spec is None:
        return []
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(location) for location in locations if location and Path(location).exists()]


def _read_source(locations: list[Path]) -> ModuleSource:
    content_hash = ""
    imports: set[str] = set()
    for location in locations:
        candidates = location.rglob("*") if location.is_dir() else [location]
        files = [file for file in candidates if file.name.endswith(_MODULE_SUFFIXES) and file.is_file()]
        content_hash += hash_files(files, location.parent)
        for file in files:
            if file.suffix == ".py":
                names, has_dynamic_import = _parse_imports(file.read_bytes())
                imports |= names
                if has_dynamic_import and location.parent.name not in _INSTALL_DIRECTORIES:
                    imports |= _list_modules(location.parent)  # a computed name could be any of these
    return ModuleSource(content_hash, frozenset(imports))


@functools.lru_cache(maxsize=4096)
def _parse_imports(source: bytes) -> tuple[frozenset[str], bool]:
    """Return the top-level names that `source` imports, and whether it may also import a computed name."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # it cannot run, so it imports nothing
        return frozenset(), False
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {str(node.module) for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    identifiers = names | {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    return frozenset(name.partition(".")[0] for name in names), bool(identifiers & _DYNAMIC_IMPORTERS)


def _list_modules(directory: Path) -> set[str]:
    return {module.name for module in pkgutil.iter_modules([str(directory)])}
