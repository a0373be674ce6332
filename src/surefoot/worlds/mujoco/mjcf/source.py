"""Reading, compiling and writing MJCF, held in memory with its assets so that it needs no files."""

import contextlib
import hashlib
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import mujoco

from surefoot.common.atomic_writes import write_atomically
from surefoot.common.errors import SurefootError
from surefoot.common.paths import PathLike, check_output_path
from surefoot.worlds.mujoco.mjcf.size_estimate import check_file_limits, check_spec_limits
from surefoot.worlds.mujoco.mjcf.validation import (
    MAX_MODEL_BYTES,
    MAX_XML_BYTES,
    check_byte_count,
    validate_mjcf_files,
)


@dataclass(frozen=True)
class MjcfSource:
    """A self-contained MJCF model: one XML document with includes expanded, and its asset files."""

    main_file: str  # the XML document's key in `files`
    files: Mapping[str, bytes]  # the XML document, and each asset under a name with its content hash
    digest: str  # the hash of the original main file
    is_custom: bool = False  # not a built-in robot's MJCF, so `files` are saved with a world

    def __post_init__(self) -> None:
        # A user's MJCF is validated too, or a model could be trained that cannot be loaded.
        validate_mjcf_files(self.main_file, self.files)

    @staticmethod
    def from_file(path: Path) -> "MjcfSource":
        """Read an MJCF or URDF file with its includes and assets."""
        if not path.is_file():
            raise SurefootError(f"there is no MJCF file at {path}")
        check_byte_count(path, path.stat().st_size, MAX_XML_BYTES)
        check_file_limits(path)
        content = path.read_bytes()
        virtual_path = str(path.absolute().with_suffix(".xml"))  # MuJoCo selects its parser by the suffix
        with _translate_mujoco_errors(f"{path} is not valid MJCF"):
            spec = mujoco.MjSpec.from_file(virtual_path, {virtual_path: content})
        check_spec_limits(path, spec)
        spec.comment = re.sub("-(?=-)", "- ", spec.comment)  # MuJoCo allows "--" there, and XML does not
        # Passed-through assets are references to paths, which a saved world cannot keep.
        spec.compiler.passthrough = mujoco.mjtPassthrough.mjPASSTHROUGH_NONE
        for texture in spec.textures:
            texture.embed = mujoco.mjtEmbed.mjEMBED_AUTO
        with _translate_mujoco_errors(f"MuJoCo cannot compile {path}"):
            model = spec.compile()
        assets = _embed_assets(spec, model)
        digest = _compute_digest(content.replace(b"\r\n", b"\n"))
        return MjcfSource(path.name, {path.name: _format_xml(spec).encode(), **assets}, digest)

    @staticmethod
    def from_bytes(main_file: str, content: bytes, assets: Mapping[str, bytes]) -> "MjcfSource":
        """Wrap an XML document that refers to no file but `assets`."""
        return MjcfSource(main_file, {main_file: content, **assets}, _compute_digest(content))

    def with_spec(self, spec: mujoco.MjSpec) -> "MjcfSource":
        """Return a copy with the XML of `spec`, which is an edit of `parse_spec()`."""
        return replace(self, files={**self.files, self.main_file: _format_xml(spec).encode()}, is_custom=True)

    def parse_spec(self) -> mujoco.MjSpec:
        """Return a new `MjSpec` of this model."""
        xml = self.files[self.main_file].decode("utf-8-sig")
        assets = {name: content for name, content in self.files.items() if name != self.main_file}
        with _translate_mujoco_errors(f"{self.main_file} is not valid MJCF"):
            return mujoco.MjSpec.from_string(xml, assets, assets)


def compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Return `spec.compile()`. A compiler error is raised as a `SurefootError`."""
    with _translate_mujoco_errors(f"MuJoCo cannot compile {spec.modelname}"):
        return spec.compile()


def write_mjcf(spec: mujoco.MjSpec, path: PathLike, force: bool) -> None:
    """Write a spec from `MjcfSource.parse_spec` to `path`, and any assets to `STEM_assets` beside it."""
    path = check_output_path(path, force)
    asset_directory = path.with_name(f"{path.stem}_assets")
    assets = dict(spec.assets)
    if assets:
        spec.meshdir = asset_directory.name
        spec.texturedir = asset_directory.name
        spec.assets = {f"{asset_directory.name}/{name}": content for name, content in assets.items()}
    with write_atomically(path, force) as temporary_path:
        temporary_path.write_text(_format_xml(spec), encoding="utf-8")
        for name, content in assets.items():
            with write_atomically(asset_directory / name) as temporary_asset_path:
                temporary_asset_path.write_bytes(content)


def _format_xml(spec: mujoco.MjSpec) -> str:
    """Return XML with the authored values at full precision. MuJoCo's default rounds compiled values."""
    spec.compiler.savecompiled = False
    spec.compiler.savecanonical = False
    with _translate_mujoco_errors(f"MuJoCo cannot write {spec.modelname}"):
        return spec.to_xml()


def _embed_assets(spec: mujoco.MjSpec, model: mujoco.MjModel) -> dict[str, bytes]:
    """Read the asset files of `spec` into `spec.assets`, and return them. `model` has their full paths."""
    assets: dict[str, bytes] = {}

    def add_asset(path: Path) -> str:
        check_byte_count(path, path.stat().st_size, MAX_MODEL_BYTES)
        content = path.read_bytes()
        sanitized_name = re.sub(r"[^\w.-]", "_", path.name)
        name = f"{_compute_digest(content)}-{sanitized_name}"
        assets[name] = content
        return name

    for texture in spec.textures:
        if any(texture.cubefiles):
            directory = Path(spec.modelfiledir, texture.compiler.texturedir)
            texture.cubefiles = [face and add_asset(directory / face) for face in texture.cubefiles]
    elements_by_prefix = {
        "mesh": spec.meshes,
        "hfield": spec.hfields,
        "skin": spec.skins,
        "tex": spec.textures,
    }
    for prefix, elements in elements_by_prefix.items():
        for element, offset in zip(elements, getattr(model, f"{prefix}_pathadr"), strict=True):
            if element.file:
                element.file = add_asset(Path(model.paths[offset:].partition(b"\0")[0].decode()))
                element.compiler.meshdir = ""
                element.compiler.texturedir = ""
    spec.meshdir = ""
    spec.texturedir = ""
    spec.assets = assets
    return assets


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _disable_mujoco_logging() -> None:
    """Stop MuJoCo from printing divergence warnings and writing MUJOCO_LOG.TXT, for the whole process."""
    config = mujoco.MjLogConfig.get()
    config.logto_console = False
    config.logto_file = False
    config.set()


@contextlib.contextmanager
def _translate_mujoco_errors(prefix: str) -> Iterator[None]:
    """Raise parser and compiler errors as `SurefootError`, and suppress deprecation notices."""
    _disable_mujoco_logging()
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except (ValueError, mujoco.FatalError) as error:
        raise SurefootError(f"{prefix}: {error}") from error
