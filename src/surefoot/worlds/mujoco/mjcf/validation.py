"""Validation of untrusted MJCF, since MuJoCo opens any file that it names and allocates any size."""

import collections
import math
import re
import struct
from collections.abc import Container, Mapping
from xml.etree import ElementTree
from xml.parsers import expat

from surefoot.common.errors import SurefootError

MAX_XML_BYTES = 2**26  # of one MJCF file
MAX_MODEL_BYTES = 2**30  # of a model with its assets
MAX_ELEMENTS = 10_000  # with one tag, such as <geom>
MAX_PIXELS = 2**29  # in all textures and height fields
MAX_ARENA_BYTES = 2**34
MIN_TIMESTEP = 1e-6  # seconds
_ATTRIBUTE_LIMITS = {  # upper bounds of the attributes that size an array, by "ATTRIBUTE" or "TAG ATTRIBUTE"
    **dict.fromkeys(["nuserdata", "numeric size"], 10**6),
    **dict.fromkeys(["njmax", "nconmax", "nsample", "user dim"], 10**5),
    **dict.fromkeys(["nkey", "contact num", "resolution"], 10**4),
    **dict.fromkeys(["nuser", "actdim", "cellcount", "numslices", "numstacks", "numquads"], 1000),
    **dict.fromkeys(["shadowsize", "texture width", "nrow", "ncol"], 2**15),
    "texture height": 6 * 2**15,
    "nchannel": 4,
    "nstack": MAX_ARENA_BYTES // 8,
    "memory": MAX_ARENA_BYTES,
}
# MuJoCo expands these when it writes XML, so no XML that Surefoot saved contains them.
_MACRO_TAGS = ("include", "model", "attach", "replicate", "composite", "flexcomp")
_ASSET_NAME_PATTERN = re.compile(r"\w[\w.-]*")
# MuJoCo can load a mesh from a scene in these formats, and a scene can refer to further files.
_SCENE_FORMAT_PATTERN = re.compile(r"[./+](mjz|zip|xml|urdf|usd.?|glb|gltf.*)$", re.IGNORECASE)
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def validate_mjcf_files(main_file: str, files: Mapping[str, bytes]) -> None:
    """Raise `SurefootError` if `files[main_file]` refers to anything outside `files`, or exceeds a limit."""
    if main_file not in files:
        raise SurefootError(f"the saved world does not contain {main_file}, which is not a built-in robot")
    check_byte_count(main_file, len(files[main_file]), MAX_XML_BYTES)
    check_byte_count(f"{main_file} with its assets", sum(map(len, files.values())), MAX_MODEL_BYTES)
    asset_names = files.keys() - {main_file}
    for name in asset_names:
        if not _ASSET_NAME_PATTERN.fullmatch(name) or _SCENE_FORMAT_PATTERN.search(name):
            raise SurefootError(
                f"{main_file} has the asset {name!r}, which is not a plain mesh or image file"
            )
    try:
        root = _parse_xml(files[main_file])
        for element in root.iter():
            if element.tag in _MACRO_TAGS or (element.tag == "mesh" and "builtin" in element.attrib):
                raise SurefootError(f"it has an unexpanded <{element.tag}>")
            for attribute, value in element.items():
                _check_path_attribute(attribute, value, asset_names)
                check_numeric_attribute(element.tag, attribute, value)
        check_pixel_count(count_pixels(root, files))
    except (ValueError, expat.ExpatError) as error:
        raise SurefootError(f"{main_file} is rejected: {error}") from error


def check_byte_count(subject: object, byte_count: int, max_bytes: int) -> None:
    """Raise `SurefootError`, naming `subject`, if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise SurefootError(
            f"{subject} is over the limit of {max_bytes // 2**20} MiB; simplify its meshes and textures"
        )


def check_element_count(tag: str, count: int) -> None:
    """Raise `SurefootError` if `count` exceeds `MAX_ELEMENTS`."""
    if count > MAX_ELEMENTS:
        raise SurefootError(f"its <{tag}> elements are over the limit of {MAX_ELEMENTS:,}")


def check_pixel_count(pixel_count: float) -> None:
    """Raise `SurefootError` if `pixel_count` exceeds `MAX_PIXELS` or is NaN."""
    if not pixel_count <= MAX_PIXELS:
        raise SurefootError(f"its images are over the limit of {MAX_PIXELS:,} pixels")


def check_numeric_attribute(tag: str, attribute: str, value: str) -> None:
    """Raise `SurefootError` if a timestep or array size is out of range, or `ValueError` if malformed."""
    if attribute == "timestep" and not MIN_TIMESTEP <= float(value) <= 1:
        raise SurefootError(f'timestep="{value}" is outside the limits, {MIN_TIMESTEP:g} to 1 s')
    limit = _ATTRIBUTE_LIMITS.get(f"{tag} {attribute}") or _ATTRIBUTE_LIMITS.get(attribute.partition("_")[0])
    if not limit:
        return
    for token in value.upper().split():
        digits = token.rstrip("KMGTPE")
        multiplier = 1024 ** " KMGTPE".index(token[len(digits) :] or " ")
        if not float(digits) * multiplier <= limit:
            raise SurefootError(f'<{tag} {attribute}="{value}"> is over the limit of {limit:,}')


def count_pixels(root: ElementTree.Element, files: Mapping[str, bytes]) -> float:
    """Return an upper bound on the pixels in all textures and height fields. PNG sizes come from headers."""
    default_textures = root.findall(".//default/texture")
    default_sizes = {
        attribute: max((float(texture.get(attribute, 0)) for texture in default_textures), default=0)
        for attribute in ("width", "height")
    }
    pixel_count = 0.0
    for image in (*root.iterfind(".//asset/texture"), *root.iter("hfield")):
        contents = [files[name] for attribute, name in image.items() if name and attribute.startswith("file")]
        png_sizes = [content[16:24].ljust(8) for content in contents if content.startswith(_PNG_SIGNATURE)]
        pixel_count += sum(math.prod(struct.unpack(">II", size)) for size in png_sizes)
        width, height, row_count, column_count = (
            abs(float(image.get(attribute, default_sizes.get(attribute, 0))))
            for attribute in ("width", "height", "nrow", "ncol")
        )
        cube_face_count = 0 if image.get("type") == "2d" else 6  # a cube's height follows from its width
        pixel_count += row_count * column_count + width * max(height, cube_face_count * width)
    return pixel_count


def _parse_xml(content: bytes) -> ElementTree.Element:
    """Parse as MuJoCo does: in UTF-8, with no namespaces and no custom entities."""
    builder = ElementTree.TreeBuilder()
    tag_counts = collections.Counter[str]()

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        tag_counts[tag] += 1
        check_element_count(tag, tag_counts[tag])
        builder.start(tag, attributes)

    def reject_doctype(*_: object) -> None:
        raise SurefootError("it has a DOCTYPE")

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler = start_element
    parser.EndElementHandler = builder.end
    parser.StartDoctypeDeclHandler = reject_doctype
    parser.Parse(content, True)
    root = builder.close()
    if root.tag != "mujoco":
        raise SurefootError(f"its root element is <{root.tag}>, not <mujoco>")
    return root


def _check_path_attribute(attribute: str, value: str, asset_names: Container[str]) -> None:
    is_external_file = attribute.startswith("file") and value not in asset_names
    is_directory = attribute in ("meshdir", "texturedir", "assetdir")
    is_scene_format = attribute == "content_type" and _SCENE_FORMAT_PATTERN.search(value)
    if value and (is_external_file or is_directory or is_scene_format):
        raise SurefootError(f"{attribute}={value!r} points outside the files that are saved with it")
