"""MJCF from an installed package: a data file, a Menagerie robot, or a dm_control manipulation task."""

import functools
import importlib.util
import re
import warnings
from pathlib import Path
from xml.etree import ElementTree

from surefoot.common.errors import SurefootError, check_choice
from surefoot.worlds.mujoco.mjcf.menagerie import MENAGERIE_PREFIX, find_menagerie_file
from surefoot.worlds.mujoco.mjcf.source import MjcfSource

_LOCATION_PATTERN = re.compile(r"\w{2,}:.+\.xml|dm_control:manipulation/\w+|menagerie:.*")
_NAME_ATTRIBUTES = ("name", "joint", "site", "objname", "body1", "body2")


def is_packaged(location: str) -> bool:
    """Return whether `location` is `PACKAGE:PATH.xml`, `dm_control:manipulation/TASK` or `menagerie:...`."""
    return _LOCATION_PATTERN.fullmatch(location) is not None


def load_packaged_source(location: str) -> MjcfSource:
    """Load the MJCF at a `location` for which `is_packaged` is true."""
    if location.startswith(MENAGERIE_PREFIX):
        return MjcfSource.from_file(find_menagerie_file(location))
    if location.endswith(".xml"):
        return MjcfSource.from_file(find_package_file(location))
    return _load_manipulation_task(location.partition("/")[2])


def find_package_file(location: str) -> Path:
    """Return the path that `PACKAGE:PATH` names, without importing the package."""
    package_name, _, relative_path = location.partition(":")
    package = importlib.util.find_spec(package_name)
    if package is None or not package.submodule_search_locations:
        remedy = "run: pip install --no-deps dm_control" if package_name == "dm_control" else "install it"
        raise SurefootError(f"{relative_path} is in the package {package_name}, which is missing; {remedy}")
    return Path(package.submodule_search_locations[0], relative_path)


@functools.cache
def _load_manipulation_task(task: str) -> MjcfSource:
    """Return a task's MJCF, with names such as `jaco_arm/jaco_hand/pinchsite` shortened to `pinchsite`.

    A reward expression cannot refer to a name that contains a slash.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # dm_control warns if there is no display
            from dm_control import manipulation
    except ImportError as error:
        # dm_control's full dependencies include labmaze, which has wheels for few platforms.
        raise SurefootError(
            f"this robot is built by dm_control, which cannot be imported ({error}); run: "
            "pip install --no-deps dm_control && pip install absl-py dm-env dm-tree glfw lxml pyopengl"
        ) from error
    check_choice("manipulation task", task, manipulation.ALL)
    model = manipulation.load(task, seed=0).task.root_entity.mjcf_model
    root = ElementTree.fromstring(model.to_xml_string())
    for section in ("worldbody", "contact", "actuator", "sensor"):
        for element in root.iterfind(f"{section}//*"):
            for attribute, name in element.items():
                if attribute in _NAME_ATTRIBUTES and "//" not in name:  # "//" marks a generated name
                    element.set(attribute, name.rstrip("/").rpartition("/")[2])
    return MjcfSource.from_bytes(f"{task}.xml", ElementTree.tostring(root), model.get_assets())
