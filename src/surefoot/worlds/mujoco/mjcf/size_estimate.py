"""The limits of `validation`, applied to a user's MJCF files before MuJoCo expands or compiles them.

MuJoCo's parser expands <replicate>, <attach>, <composite>, <flexcomp> and built-in meshes, and its compiler
allocates textures and keyframes, so the sizes are estimated from the text. Other errors are left to MuJoCo.
"""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import mujoco

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.mjcf import validation

MAX_GENERATED_VERTICES = 250_000  # in all built-in meshes and <flexcomp> elements
# Keys of `Totals` that cannot collide with a tag.
_PIXELS = "#pixels"
_BYTES = "#bytes"
_VERTICES = "#vertices"
_PNG_HEADER_BYTES = 24
_SPEC_LISTS = {"body": "bodies", **{tag: f"{tag}s" for tag in ("geom", "joint", "actuator", "sensor", "key")}}

Totals = Counter[str]  # the number of elements with each tag, and the three totals above


def check_file_limits(path: Path) -> None:
    """Raise `SurefootError` if the MJCF or URDF at `path`, with the files that it names, exceeds a limit."""
    try:
        _ModelFile(path, {}).estimate_totals()
    except RecursionError as error:
        raise SurefootError(f"{path} is rejected: it contains itself, or is nested too deeply") from error
    except SurefootError as error:
        raise SurefootError(f"{path} is rejected: {error}") from error


def check_spec_limits(path: Path, spec: mujoco.MjSpec) -> None:
    """Check the counts that only parsing reveals, such as of replicated actuators or a flex's bodies."""
    try:
        _check_totals(Counter({tag: len(getattr(spec, name)) for tag, name in _SPEC_LISTS.items()}))
    except SurefootError as error:
        raise SurefootError(f"{path} is rejected: {error}") from error


def _check_totals(totals: Totals) -> Totals:
    """Return `totals` if each is within its limit."""
    validation.check_byte_count("it, with its assets,", totals[_BYTES], validation.MAX_MODEL_BYTES)
    validation.check_pixel_count(totals[_PIXELS])
    if totals[_VERTICES] > MAX_GENERATED_VERTICES:
        raise SurefootError(
            f"its <flexcomp> and built-in mesh vertices are over the limit of {MAX_GENERATED_VERTICES:,}"
        )
    for tag, count in totals.items():
        if not tag.startswith("#"):
            validation.check_element_count(tag, count)
    return totals


def _check_attributes(element: Element) -> None:
    """Check each attribute's limit. A malformed number is left to MuJoCo, which reports its line."""
    for key, value in element.items():
        try:
            validation.check_numeric_attribute(element.tag, key, value)
        except ValueError as error:
            if isinstance(error, SurefootError):
                raise


class _TreeParser(HTMLParser):
    """Builds an element tree. MuJoCo accepts what XML parsers refuse, such as a bare & or -- in a comment."""

    def __init__(self) -> None:
        super().__init__()
        self.document = Element("document")
        self._open_elements = [self.document]
        self._tag_counts: Totals = Counter()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._tag_counts[tag] += 1
        validation.check_element_count(tag, self._tag_counts[tag])
        attributes = {key: value or "" for key, value in attrs}
        self._open_elements.append(SubElement(self._open_elements[-1], tag, attributes))

    def handle_endtag(self, tag: str) -> None:
        if len(self._open_elements) > 1:
            self._open_elements.pop()


def _parse_file(path: Path) -> Element:
    """Return the root element of an MJCF file, or the <mujoco> extension of a URDF."""
    validation.check_byte_count(path.name, path.stat().st_size, validation.MAX_XML_BYTES)
    parser = _TreeParser()
    with contextlib.suppress(AssertionError):  # HTMLParser's error for a malformed declaration
        parser.feed(path.read_text(encoding="utf-8", errors="replace"))
    root = parser.document.find("robot/mujoco" if parser.document.find("robot") is not None else "*")
    return Element("mujoco") if root is None else root


class _ModelFile:
    """One MJCF file with its includes. `submodel_cache` is shared by all sub-models, and keyed by path."""

    def __init__(self, path: Path, submodel_cache: dict[Path, "_ModelFile"]) -> None:
        self._directories = [path.parent]  # the main file's, then those of its includes
        self._root = _parse_file(path)
        self._expand_includes(self._root, {path.resolve()})
        for element in self._root.iter():
            _check_attributes(element)
        self._submodels: dict[str, _ModelFile] = {}
        self._load_count = 0  # of sub-models, which MuJoCo parses again for each <model>
        for element in self._root.iterfind("asset/model"):
            if file := self._find_file(element.get("file", "")):
                if file not in submodel_cache:
                    submodel_cache[file] = _ModelFile(file, submodel_cache)
                submodel = submodel_cache[file]
                self._submodels[element.get("name") or submodel._root.get("model", "MuJoCo Model")] = submodel
                self._load_count += 1 + submodel._load_count
        validation.check_element_count("model", self._load_count)
        self._subtrees = {
            (element.tag, element.attrib["name"]): element
            for element in self._root.iter()
            if element.tag in ("body", "frame") and "name" in element.attrib
        }
        self._element_totals: dict[Element, Totals] = {}
        self._asset_totals = self._estimate_assets()
        self.estimate_totals()  # MuJoCo expands a sub-model even if nothing attaches it

    def estimate_totals(self) -> Totals:
        """Return the totals of the whole file, after expansion."""
        return self._estimate_element(self._root)

    def _find_file(self, name: str, asset_directory: str = "") -> Path | None:
        """Resolve `name` as MuJoCo does: relative to the main file, and then to each included file."""
        name = name.replace("\\", "/")
        for directory in self._directories:
            for path in (directory / asset_directory / name, directory / name):
                with contextlib.suppress(OSError):
                    if path.is_file():
                        return path.resolve()
        return None

    def _expand_includes(self, parent: Element, included: set[Path]) -> None:
        """Replace each <include> under `parent` with its file's elements, once for each file."""
        children = []
        for child in parent:
            if child.tag != "include":
                self._expand_includes(child, included)
                children.append(child)
            elif (path := self._find_file(child.get("file", ""))) and path not in included:
                included.add(path)
                if path.parent not in self._directories:
                    self._directories.append(path.parent)
                root = _parse_file(path)
                self._expand_includes(root, included)
                children.extend(root)
        parent[:] = children

    def _estimate_assets(self) -> Totals:
        """Return the pixels and bytes of this model's assets, with a copy for each attached sub-model."""
        compiler = {key: value for element in self._root.iter("compiler") for key, value in element.items()}
        totals: Totals = Counter()
        headers: dict[str, bytes] = defaultdict(bytes)
        for element in (*self._root.iterfind("asset/*"), *self._root.iter("flexcomp")):
            directory_key = "texturedir" if element.tag == "texture" else "meshdir"
            directory = compiler.get(directory_key, compiler.get("assetdir", ""))
            for name in (name for key, name in element.items() if key.startswith("file")):
                is_stripped = compiler.get("strippath") == "true"
                if path := self._find_file(Path(name).name if is_stripped else name, directory):
                    totals[_BYTES] += path.stat().st_size
                    with path.open("rb") as file:
                        headers[name] = file.read(_PNG_HEADER_BYTES)
        with contextlib.suppress(ValueError, OverflowError):
            totals[_PIXELS] = int(validation.count_pixels(self._root, headers))
        for element in self._root.iter("attach"):
            if submodel := self._submodels.get(element.get("model", "")):
                totals += submodel._asset_totals
        return _check_totals(totals)

    def _estimate_element(self, element: Element) -> Totals:
        """Return the totals of `element` and its descendants, after expansion."""
        if element not in self._element_totals:
            # Cached before it is complete: a body may attach the part of itself that precedes the <attach>.
            totals: Totals = Counter()
            self._element_totals[element] = totals
            for child in element:
                totals.update(self._estimate_element(child))
            if element.tag == "replicate":
                copy_count = math.prod(_read_counts(element, "count")[:1])
                totals["frame"] += 1
                totals = Counter({tag: count * copy_count for tag, count in totals.items()})
            elif element.tag == "attach":
                totals = self._estimate_attachment(element)
            else:
                totals.update(_estimate_generated(element))
                totals[element.tag] += 1
            self._element_totals[element] = _check_totals(totals)
        return self._element_totals[element]

    def _estimate_attachment(self, element: Element) -> Totals:
        """Return the totals of the subtree that an <attach> copies."""
        model = self._submodels.get(element.attrib["model"]) if "model" in element.attrib else self
        if model is None:
            return Counter()
        tag = "frame" if "frame" in element.attrib else "body"
        name = element.get(tag, "")
        # An element that was itself attached has a prefix before the name in its file.
        keys = ((tag, name[offset:]) for offset in range(len(name)))
        subtrees: Iterable[Element] = [model._subtrees[key] for key in keys if key in model._subtrees][:1]
        if not subtrees and model is not self:
            subtrees = model._root.iterfind("worldbody/*")
        return sum(map(model._estimate_element, subtrees), Counter())


def _read_counts(element: Element, key: str, default: str = "") -> list[int]:
    """Return the attribute's first three numbers as counts of at least 1."""
    counts = []
    with contextlib.suppress(ValueError, OverflowError):
        for token in element.get(key, default).split()[:3]:
            counts.append(max(1, int(float(token))))
    return counts


def _estimate_generated(element: Element) -> dict[str, int]:
    """Return the bodies and vertices that a <composite>, a <flexcomp> or a built-in mesh generates."""
    if element.tag == "composite":
        listed_count = len(element.get("vertex", "").split()) // 3
        return {"body": max(math.prod(_read_counts(element, "count")), listed_count) - 1}
    if element.tag == "mesh" and "builtin" in element.attrib:
        counts = _read_counts(element, "params")
        if element.get("builtin") in ("supersphere", "supertorus"):
            counts = counts[:1] * 2
        elif element.get("builtin") in ("wedge", "plate"):
            counts = counts[:2]
        return {_VERTICES: math.prod(counts)}
    shape = element.get("type", "grid")
    if element.tag != "flexcomp" or shape in ("mesh", "gmsh", "direct"):
        return {}
    counts = _read_counts(element, "count", "10 10 10")
    if shape in ("circle", "square", "disc"):
        counts = counts[: 1 if shape == "circle" else 2]
    vertex_count = math.prod(counts)
    body_count = vertex_count
    if shape in ("box", "cylinder", "ellipsoid"):  # these have only a surface
        body_count -= math.prod(max(0, count - 2) for count in counts)
    if order := {"trilinear": 1, "quadratic": 2}.get(element.get("dof", "")):
        body_count = math.prod(order * count + 1 for count in _read_counts(element, "cellcount"))
    return {_VERTICES: vertex_count, "body": 0 if element.get("rigid") == "true" else body_count}
