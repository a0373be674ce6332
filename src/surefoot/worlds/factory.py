"""Construction of a world from a name, a file, a Gymnasium environment or a saved record."""

import contextlib
import functools
import os
import pkgutil
from dataclasses import replace
from pathlib import Path

from surefoot.common import plugins
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError, check_choice, make_unknown_name_error
from surefoot.common.paths import PathLike
from surefoot.common.storage import Arrays, Record
from surefoot.worlds.base import World
from surefoot.worlds.gymnasium import loading as gym_loading
from surefoot.worlds.mujoco.hardware.defaults import make_simulator
from surefoot.worlds.mujoco.hardware.derivation import split_saved_files
from surefoot.worlds.mujoco.mjcf.packaged import find_package_file, is_packaged, load_packaged_source
from surefoot.worlds.mujoco.mjcf.scene_edits import apply_scene_edits
from surefoot.worlds.mujoco.mjcf.source import MjcfSource
from surefoot.worlds.mujoco.parameter_migration import migrate_record
from surefoot.worlds.mujoco.robot_file import RobotConfig, read_robot_file, validate_robot_config
from surefoot.worlds.mujoco.simulator import Simulator

BUILTIN_ROBOT_FILES = {path.stem: path for path in sorted(Path(__file__).with_name("robots").glob("*.toml"))}
BUILTIN_WORLD_CLASSES = {  # the worlds of the papers, imported on first use
    "doors": "variants.mazes:Doors",
    "four-rooms": "variants.mazes:FourRooms",
    "point-mass": "variants.mazes:PointMass",
    "ant-wind": "variants.ant_wind:AntWind",
    "scene": "variants.ogbench_scene:Scene",
    "kitchen": "kitchen:Kitchen",
    "car-racing": "box2d.car_racing:CarRacing",
    "lunar-lander": "box2d.lunar_lander:LunarLander",
}

BENCHMARK_PACKAGES = ("dm_control", "gymnasium")  # their MJCF files are not real robots

WorldLike = World | PathLike | gym_loading.EnvOrFactory


def make_world(world: WorldLike | None, like: World | None = None) -> World:
    """Create a world.

    Args:
        world: A built-in name; an MJCF or robot TOML file; `menagerie:NAME/FILE.xml`; a Gymnasium id,
            environment or factory; or `module:object` for a world, an environment, or a function that returns
            either. A `World` is returned as it is.
        like: The world from which an MJCF file takes its observation, actions and tasks, so that policies
            for `like` run in it. The file's position servos keep their gains, unless `like` was made from
            that same file.

    Returns:
        The world. For an MJCF model, it is a `Simulator`.
    """
    if world is None:
        raise SurefootError(
            "the world is None, as it is for a policy that does not record one; "
            f"name one with {format_argument('world')}"
        )
    if isinstance(world, World):
        return world
    if not isinstance(world, str | os.PathLike):
        return gym_loading.make_world_from_env(world)
    name = os.fspath(world)
    if name in BUILTIN_WORLD_CLASSES:
        return _make_builtin_world(name)
    path = BUILTIN_ROBOT_FILES.get(name) or Path(name).expanduser()
    if path.suffix.lower() == ".toml" and path.is_file():
        config = read_robot_file(path)
        source = _load_source(config.mjcf, path.parent)
        config = _exclude_benchmark_robot(config, source, config.mjcf, path.parent)
        return make_simulator(apply_scene_edits(source, config, strict=True), config)
    if is_packaged(name) or path.is_file():
        source = _load_source(name, Path())
        config = validate_robot_config(
            _get_inherited_robot_config(like, source) | {"mjcf": source.main_file}, name
        )
        config = _exclude_benchmark_robot(config, source, name, Path())
        return make_simulator(apply_scene_edits(source, config), config, is_inherited=bool(config.hardware))
    if path.suffix.lower() in (".xml", ".urdf", ".toml"):
        raise SurefootError(f"there is no file at {path}")
    return _make_external_world(name)


def _make_external_world(name: str) -> World:
    """Return the world of a Gymnasium id or of a `module:object` plugin."""
    if ":" in name:
        plugins.add_search_directory(Path.cwd())
    if gym_world := gym_loading.make_world_from_id(name):
        return gym_world
    if plugins.is_plugin_name(name):
        plugin = plugins.resolve_plugin(name)
        instance = plugin() if callable(plugin) else plugin
        return instance if isinstance(instance, World) else gym_loading.make_world_from_env(plugin)
    valid_names = [*BUILTIN_ROBOT_FILES, *BUILTIN_WORLD_CLASSES, *gym_loading.find_similar_ids(name)]
    raise make_unknown_name_error(
        "world", name, [*valid_names, "an MJCF file", "a robot TOML file", "a Gymnasium id"]
    )


def _make_builtin_world(name: str) -> World:
    check_choice("world", name, BUILTIN_WORLD_CLASSES)
    return pkgutil.resolve_name(f"surefoot.worlds.{BUILTIN_WORLD_CLASSES[name]}")(name)


def _get_inherited_robot_config(like: World | None, source: MjcfSource) -> Record:
    """Return the robot file settings that `source` takes from `like`; {} unless `like` is an MJCF world."""
    if like is None or not like.has_physics_state:
        return {}
    record, _ = like.serialize()
    settings = {"hardware": False} | record["robot"]
    if settings["pd"] and source.digest != record["digest"]:
        settings["pd"]["keep_gains"] = True  # or `[pd]` would overwrite a twin's fitted gains
    return settings


def _exclude_benchmark_robot(
    config: RobotConfig, source: MjcfSource, location: str, directory: Path
) -> RobotConfig:
    """Return `config`, with `hardware` false by default for built-in MJCF and for `BENCHMARK_PACKAGES`."""
    is_benchmark = not source.is_custom or location.partition(":")[0] in BENCHMARK_PACKAGES
    path = _resolve_path(location, directory).resolve()
    for package in BENCHMARK_PACKAGES:
        with contextlib.suppress(SurefootError):  # the package is not installed
            is_benchmark |= path.is_relative_to(find_package_file(f"{package}:").resolve())
    return (
        config.model_copy(update={"hardware": False}) if is_benchmark and config.hardware is None else config
    )


def _resolve_path(location: str, directory: Path) -> Path:
    return directory / Path(location.replace("\\", "/")).expanduser()


def _load_source(location: str, directory: Path) -> MjcfSource:
    """Load `package:path`, or a path relative to `directory`. Only built-in MJCF is saved by reference."""
    if location in _list_builtin_mjcf():
        return load_packaged_source(location)
    path = _resolve_path(location, directory)
    source = load_packaged_source(location) if is_packaged(location) else MjcfSource.from_file(path)
    return replace(source, is_custom=True)


@functools.cache
def _list_builtin_mjcf() -> frozenset[str]:
    """Return the packaged MJCF files of the built-in robots, the only files that a saved world may name."""
    locations = (read_robot_file(path).mjcf for path in BUILTIN_ROBOT_FILES.values())
    return frozenset(filter(is_packaged, locations))


def restore_saved_defaults(world: World, record: Record) -> World:
    """Return `world` with the defaults that a checkpoint's world `record` of the same MJCF has.

    A resumed run then keeps its environment, if that has no hardware defaults or has general ranges.
    """
    if not (isinstance(world, Simulator) and world.is_hardware):
        return world
    if record.get("digest") != world.source.digest:
        return world
    if record["robot"].get("hardware"):
        saved_ranges = {name: tuple(bounds) for name, bounds in record["robot"]["ranges"].items()}
        return world if saved_ranges == world.ranges else world.with_general_ranges()
    source = world.derivation.source if world.derivation else world.source
    restored = Simulator(source, validate_robot_config(record["robot"], "the checkpoint"))
    return restored.vary(world.dynamics_parameters.find_changes(world.dynamics))


def deserialize_world(record: Record, arrays: Arrays) -> World:
    """Rebuild a world from `World.serialize`. No module or path that `record` names is imported or opened."""
    if record["kind"] == "gymnasium":
        return gym_loading.deserialize_gym_world(record)
    if record["kind"] == "family":
        return _make_builtin_world(record["name"]).vary(record["varied"])
    return _deserialize_simulator(record, arrays)


def _deserialize_simulator(record: Record, arrays: Arrays) -> Simulator:
    config = validate_robot_config(record["robot"], "the saved world")
    derivation = None
    if config.mjcf in _list_builtin_mjcf():
        source = apply_scene_edits(load_packaged_source(config.mjcf), config)
        if source.digest != record["digest"]:
            raise SurefootError(
                f"the installed {config.mjcf} is not the one this was trained on; install that version"
            )
    else:
        files = {name: content.tobytes() for name, content in arrays.items()}
        source, derivation = split_saved_files(record.get("derivation"), config.mjcf, files, record["digest"])
    world = Simulator(source, config, derivation)
    return world.vary(migrate_record(record, world)["dynamics"])
