"""An MJCF that exceeds a size limit is rejected before MuJoCo parses it."""

import struct

import mujoco
import pytest

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.mjcf import validation
from surefoot.worlds.mujoco.mjcf.source import MjcfSource

LARGE_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 25_000, 25_000)
TEXTURE = '<asset><texture name="t" type="2d" builtin="flat" width="{0}" height="{0}"/></asset>'
SUBMODEL = '<asset><model name="part" file="parts/part.xml"/></asset>'
ATTACH = '<attach model="part" body="link" prefix="{}"/>'


def format_world(content):
    return f"<worldbody>{content}</worldbody>"


def format_copies(count, content="<site/>"):
    return f'<replicate count="{count}">{content}</replicate>'


def write_model(directory, content, included_content=""):
    (directory / "parts").mkdir()
    (directory / "parts/large.png").write_bytes(LARGE_PNG)
    (directory / "parts/part.xml").write_text(f"<mujoco>{included_content}</mujoco>")
    # MuJoCo accepts this comment and this ampersand, and an XML parser does not.
    (directory / "main.xml").write_text(f'<mujoco model="a & b"><!-- a -- b -->{content}</mujoco>')
    return directory / "main.xml"


LINK = format_world(f'<body name="link">{format_copies(200)}</body>')
DOUBLING = '<body name="b0"/>' + "".join(
    f'<body name="b{index + 1}"><attach body="b{index}" prefix="x"/>'
    f'<attach body="b{index}" prefix="y"/></body>'
    for index in range(30)
)
OVERSIZED = {  # the main file, the included or attached file, and the expected error
    "texture": (TEXTURE.format(25_000), "", "pixels"),
    "png": ('<compiler texturedir="parts"/><asset><texture file="large.png"/></asset>', "", "pixels"),
    "hfield": ('<asset><hfield name="h" nrow="30000" ncol="30000" size="1 1 1 1"/></asset>', "", "pixels"),
    "nkey": ('<size nkey="1000000"/>', "", "nkey"),
    "replicate": (format_world(format_copies(10**6)), "", "<site>"),
    "empty_replicate": (format_world(format_copies(10**9, "")), "", "<frame>"),
    "nested_replicate": (format_world(format_copies(200, format_copies(200))), "", "<site>"),
    "included_number": ('<include file="parts/part.xml"/>', '<size nkey="1000000"/>', "nkey"),
    "included_png": (
        '<include file="parts/part.xml"/>',
        '<asset><texture file="large.png"/></asset>',
        "pixels",
    ),
    "replicated_include": (
        format_world(format_copies(200, '<include file="parts/part.xml"/>')),
        format_copies(200),
        "<site>",
    ),
    "unattached_model": (SUBMODEL, format_world(format_copies(10**6)), "<site>"),
    "replicated_attach": (SUBMODEL + format_world(format_copies(200, ATTACH.format("a"))), LINK, "<site>"),
    "attached_textures": (
        SUBMODEL + format_world(ATTACH.format("a") + ATTACH.format("b")),
        LINK + TEXTURE.format(20_000),
        "pixels",
    ),
    "self_attach": (format_world(DOUBLING), "", "<body>"),
    "model_cycle": (SUBMODEL, '<asset><model name="main" file="../main.xml"/></asset>', "contains itself"),
    "composite": (format_world('<composite type="cable" count="100000 1 1"/>'), "", "<body>"),
    "flexcomp": (format_world('<flexcomp name="f" count="40 40 40"/>'), "", "<body>"),
    "rigid_flexcomp": (format_world('<flexcomp name="f" count="99 99 99" rigid="true"/>'), "", "vertices"),
    "builtin_mesh": (
        '<asset><mesh name="m" builtin="supersphere" params="9000 1 1"/></asset>',
        "",
        "vertices",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_model_raises_before_parsing(tmp_path, monkeypatch, name):
    content, included_content, message = OVERSIZED[name]
    monkeypatch.delattr(mujoco, "MjSpec")
    with pytest.raises(SurefootError, match=rf"main\.xml is rejected: .*{message}"):
        MjcfSource.from_file(write_model(tmp_path, content, included_content))


def test_model_at_element_limit_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "MAX_ELEMENTS", 12)
    included_content = format_world(f'<body name="link">{"<site/>" * 4}</body><body>{"<site/>" * 8}</body>')
    path = write_model(
        tmp_path, SUBMODEL + format_world(format_copies(3, ATTACH.format("a"))), included_content
    )
    assert MjcfSource.from_file(path).parse_spec().compile().nsite == 12


def test_body_may_attach_itself(tmp_path):
    path = write_model(tmp_path, format_world('<body name="b"><site/><attach body="b" prefix="x"/></body>'))
    assert MjcfSource.from_file(path).parse_spec().compile().nsite == 2


def test_replicated_sensors_are_counted_before_compiling(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "MAX_ELEMENTS", 12)
    sensors = '<sensor><gyro site="s"/><velocimeter site="s"/></sensor>'
    with pytest.raises(SurefootError, match="<sensor> elements"):
        MjcfSource.from_file(
            write_model(tmp_path, format_world(format_copies(7, '<site name="s"/>')) + sensors)
        )
