"""Loading a saved world reads no external file and allocates a bounded amount of memory."""

import struct
import sys

import numpy as np
import pytest
from PIL import Image

from surefoot.common.errors import SurefootError
from surefoot.worlds.factory import deserialize_world, make_world
from surefoot.worlds.mujoco.mjcf import packaged, validation

MESH = b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
LINK = '<body><joint name="j" axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body>'


@pytest.fixture
def load_edited_arm(arm, tmp_path, monkeypatch):
    """Return a function that loads the saved arm with edits. Valid assets are in the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "part.obj").write_bytes(MESH)
    (tmp_path / "part.xml").write_text("<mujoco><asset/></mujoco>")
    Image.new("RGB", (4, 4)).save(tmp_path / "part.png")

    def load_world(extra_xml="", assets=None, prolog="", **settings):
        record, arrays = arm.serialize()
        text = arrays["arm.xml"].tobytes().decode().replace("</mujoco>", f"{extra_xml}</mujoco>")
        files = {"arm.xml": (prolog + text).replace("TMP_PATH", str(tmp_path)).encode(), **(assets or {})}
        return deserialize_world(
            record | {"robot": record["robot"] | settings},
            {name: np.frombuffer(content, np.uint8) for name, content in files.items()},
        )

    return load_world


@pytest.mark.parametrize(
    ("extra_xml", "message"),
    [
        ('<include file="TMP_PATH/part.xml"/>', "<include>"),
        ('<asset><model name="m" file="part.xml"/></asset>', "<model>"),
        ('<asset><mesh file="TMP_PATH/part.obj"/></asset>', "points outside"),
        ('<asset><mesh file="part&#46;obj"/></asset>', "points outside"),
        ('<asset><hfield file="part.png" size="1 1 1 1"/></asset>', "points outside"),
        ('<asset><texture type="2d" embed="false" file="part.png"/></asset>', "points outside"),
        ('<asset><texture name="t" fileup="part.png"/></asset>', "points outside"),
        ('<compiler meshdir="TMP_PATH"/>', "points outside"),
        ('<worldbody><flexcomp name="f" type="mesh" file="part.obj"/></worldbody>', "<flexcomp>"),
        ('<worldbody><replicate count="2"><site/></replicate></worldbody>', "<replicate>"),
        ('<size memory="17G"/>', "memory.* over the limit"),
        ('<size nuserdata="1000001"/>', "nuserdata.* over the limit"),
        ('<size nuser_geom="1001"/>', "nuser_geom.* over the limit"),
        ('<sensor><clock nsample="100001"/></sensor>', "nsample.* over the limit"),
        ('<option timestep="0"/>', "timestep.* outside the limits"),
        ('<asset><texture name="t" builtin="flat" width="10000"/></asset>', "pixels"),
        ('<asset><texture name="t"/></asset><default><texture width="10000"/></default>', "pixels"),
        pytest.param(f"<worldbody>{'<site/>' * 10_001}</worldbody>", "<site> elements", id="sites"),
        ("<oops", "not well-formed"),
    ],
)
def test_unsafe_saved_mjcf_raises(load_edited_arm, extra_xml, message):
    with pytest.raises(SurefootError, match=message):
        load_edited_arm(extra_xml)


def test_saved_assets_and_doctype_are_validated(load_edited_arm):
    def make_mesh_asset(name):
        return f'<asset><mesh name="m" file="{name}"/></asset>', {name: MESH}

    assert load_edited_arm(*make_mesh_asset("embedded.obj")).build_spec().compile().nmesh == 1
    for name in ("../part.obj", "TMP_PATH/part.obj", "c:part.obj", "scene.mjz"):
        with pytest.raises(SurefootError, match="not a plain mesh or image"):
            load_edited_arm(*make_mesh_asset(name))
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 30_000, 30_000)
    with pytest.raises(SurefootError, match="pixels"):
        load_edited_arm('<asset><texture type="2d" file="t.png"/></asset>', {"t.png": header})
    with pytest.raises(SurefootError, match="DOCTYPE"):
        load_edited_arm(prolog="<!DOCTYPE mujoco>")


def test_only_builtin_robots_are_loaded_by_name(load_edited_arm, tmp_path):
    with pytest.raises(SurefootError, match="not a built-in robot"):
        load_edited_arm(mjcf=f"gymnasium:{tmp_path}/part.xml")
    (tmp_path / "robot.toml").write_text('mjcf = "gymnasium:envs/mujoco/assets/inverted_pendulum.xml"')
    world = make_world("robot.toml")
    record, arrays = world.serialize()
    assert arrays and deserialize_world(record, arrays).summary() == world.summary()


def test_record_values_are_bounded(load_edited_arm):
    with pytest.raises(SurefootError, match=r"episode_steps .* less than or equal to 1000000"):
        load_edited_arm(episode_steps=10**9)
    with pytest.raises(SurefootError, match="unknown signal"):
        load_edited_arm(observation=["*" * 60 + "?"])  # a naive regex would backtrack exponentially
    record, _ = make_world("Pendulum-v1").serialize()
    for edit in ({"episode_steps": 10**9}, {"picture": [10**5, 10**5, 3]}, {"period": 0}):
        with pytest.raises(SurefootError, match=r"limits|positive"):
            deserialize_world(record | edit, {})
    with pytest.raises(SurefootError, match="unknown world"):
        deserialize_world({"kind": "family", "name": "os:getcwd", "varied": {}}, {})


def test_oversized_file_raises_before_reading(tmp_path):
    with (tmp_path / "robot.xml").open("wb") as file:
        file.truncate(validation.MAX_XML_BYTES + 1)
    with pytest.raises(SurefootError, match="over the limit of 64 MiB"):
        make_world(tmp_path / "robot.xml")


def test_special_characters_survive_serialization_and_export(make_mjcf_world, tmp_path):
    name = "a\"<b>&'$é$"
    escaped_name = "a&quot;&lt;b>&amp;'$é$"
    Image.new("RGB", (4, 4)).save(tmp_path / "my paint (1).png")
    texture = '<texture name="t" type="2d" embed="false" file="my paint (1).png"/>'
    world = make_mjcf_world(
        f'{LINK}<replicate count="2"><site/></replicate><site name="{escaped_name}"/>',
        extra_xml=f'<!-- a --- b --><compiler passthrough="textures"/><asset>{texture}</asset>',
    )
    (tmp_path / "my paint (1).png").unlink()
    twin_path = tmp_path / "a & 'b'.xml"
    deserialize_world(*world.serialize()).write(twin_path)
    twin = make_world(twin_path)
    assert f"{name}.x" in twin.signal_columns
    assert twin.build_spec().compile().ntexdata == 48


def test_missing_package_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ogbench.manipspace.envs.scene_env", None)
    with pytest.raises(SurefootError, match=r"pip install ogbench$"):
        make_world("scene").create_env(1)
    monkeypatch.setitem(sys.modules, "dm_control", None)
    with pytest.raises(SurefootError, match=r"pip install --no-deps dm_control$"):
        packaged.load_packaged_source("dm_control:suite/walker.xml")
    with pytest.raises(SurefootError, match=r"dm_control && pip install .*lxml"):
        packaged.load_packaged_source("dm_control:manipulation/lift_brick_features")
    for library in ("Box2D", "pygame"):
        with monkeypatch.context() as patch, pytest.raises(SurefootError, match="box2d-py pygame-ce"):
            patch.setitem(sys.modules, library, None)
            patch.delitem(sys.modules, "surefoot.worlds.box2d.dependencies", raising=False)
            __import__("surefoot.worlds.box2d.dependencies")
