"""MJCF files of MuJoCo Menagerie, which the `mujoco-menagerie` package downloads on first use."""

from pathlib import Path

from surefoot.common.errors import SurefootError, format_names
from surefoot.common.optional_imports import import_optional

MENAGERIE_PREFIX = "menagerie:"


def find_menagerie_file(location: str) -> Path:
    """Return the path of `menagerie:NAME/FILE.xml`, in `MENAGERIE_ROOT` or else in the package's cache."""
    menagerie = import_optional("mujoco_menagerie", "menagerie")
    robot_name, _, file_name = location.removeprefix(MENAGERIE_PREFIX).partition("/")
    try:
        robot = menagerie.get(robot_name)
    except menagerie.UnknownRobotError as error:
        similar_names = [name for name in menagerie.names() if robot_name in name] or error.suggestions
        suggestion = f" (similar: {format_names(similar_names)})" if similar_names else ""
        raise SurefootError(
            f"unknown Menagerie robot {robot_name!r}{suggestion}; for all names, run: mujoco-menagerie names"
        ) from error
    file_names = [entry_point.file for entry_point in robot.entry_points]
    if file_name not in file_names:
        raise SurefootError(
            f"{location} names no file of {robot_name}; "
            f"use {MENAGERIE_PREFIX}{robot_name}/FILE with one of {format_names(file_names)}"
        )
    try:
        return robot.path() / file_name
    except menagerie.DownloadError as error:
        raise SurefootError(
            f"cannot download {robot_name} ({error}); "
            "to work offline, set MENAGERIE_ROOT to a checkout of mujoco_menagerie"
        ) from error
    except menagerie.MenagerieError as error:
        raise SurefootError(f"cannot load {location}: {error}") from error
