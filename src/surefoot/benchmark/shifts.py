"""Builds the target world of a grid's dynamics shift."""

import inspect
from pathlib import Path

from surefoot import api
from surefoot.benchmark.config import Shift
from surefoot.benchmark.name_resolution import resolve_world_name
from surefoot.common import plugins
from surefoot.worlds.base import World


def apply_shift(world: World, shift: Shift, grid_directory: Path) -> World:
    """Return the target world of `shift`.

    The entry "world" names a replacement, or a `module:function` that transforms `world`. The entry "log"
    is ignored, and the others are dynamics changes.
    """
    if name := str(shift.get("world", "")):
        plugin = plugins.resolve_plugin(name) if plugins.is_plugin_name(name) else None
        if inspect.isfunction(plugin) and _has_required_argument(inspect.signature(plugin)):
            world = api.make_world(plugin(world), like=world)
        else:
            world = api.make_world(resolve_world_name(name, grid_directory), like=world)
    return world.vary({key: value for key, value in shift.items() if key not in ("world", "log")})


def _has_required_argument(signature: inspect.Signature) -> bool:
    return any(
        parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
        for parameter in signature.parameters.values()
    )
