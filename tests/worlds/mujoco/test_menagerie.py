import shutil
import sys

import pytest

import surefoot as sf
from surefoot.worlds.factory import deserialize_world

LOCATION = "menagerie:unitree_go2/go2.xml"


@pytest.fixture(autouse=True)
def menagerie_root(arm_file, tmp_path, monkeypatch):
    """A checkout in which the example arm substitutes for the Go2. Downloads read an empty directory."""
    root = tmp_path / "menagerie"
    (root / "unitree_go2").mkdir(parents=True)
    shutil.copy(arm_file, root / "unitree_go2" / "go2.xml")
    monkeypatch.setenv("MENAGERIE_ROOT", str(root))
    monkeypatch.setenv("MENAGERIE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MENAGERIE_BASE_URL", (tmp_path / "archives").as_uri())
    return root


def test_world_loads_from_root_and_is_saved_with_its_files(arm, menagerie_root):
    world = sf.make_world(LOCATION)
    assert (world.name, world.actions) == ("go2", arm.actions)
    shutil.rmtree(menagerie_root)
    assert deserialize_world(*world.serialize()).observation == arm.observation


def test_robot_file_accepts_menagerie_location(tmp_path):
    robot_file = tmp_path / "robot.toml"
    robot_file.write_text(f'mjcf = "{LOCATION}"\nperiod = 0.04')
    world = sf.make_world(robot_file)
    assert deserialize_world(*world.serialize()).period == 0.04


@pytest.mark.parametrize(
    ("location", "expected_message"),
    [
        ("menagerie:unitree_go22/go2.xml", "similar: unitree_go2"),
        ("menagerie:go2/go2.xml", "similar: unitree_go2"),
        ("menagerie:unitree_go2", "use menagerie:unitree_go2/FILE with one of"),
        ("menagerie:unitree_go2/go3.xml", "scene.xml"),
        ("menagerie:unitree_go2/scene.xml", "there is no MJCF file at"),
        ("menagerie:unitree_go1/go1.xml", "not found under MENAGERIE_ROOT"),
    ],
)
def test_unknown_name_prints_one_line(run_cli, location, expected_message):
    status, _, stderr = run_cli("info", location)
    assert (status, stderr.count("\n")) == (2, 1)
    assert expected_message in stderr


def test_failed_download_names_offline_alternative(monkeypatch):
    monkeypatch.delenv("MENAGERIE_ROOT")
    with pytest.raises(sf.SurefootError, match=r"cannot download unitree_go2 .* set MENAGERIE_ROOT"):
        sf.make_world(LOCATION)


def test_missing_package_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco_menagerie", None)
    with pytest.raises(sf.SurefootError, match="pip install mujoco-menagerie"):
        sf.make_world(LOCATION)
