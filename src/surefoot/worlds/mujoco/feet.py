"""The feet of a legged robot: the geoms that are meant to touch the ground."""

import fnmatch
from collections.abc import Sequence

import mujoco
import numpy as np

from surefoot.common.errors import make_unknown_name_error
from surefoot.worlds.mujoco import ground
from surefoot.worlds.mujoco.introspection import (
    MobileBase,
    compute_mean_link_radius,
    find_robot_bodies,
    list_names,
    make_data_at_qpos,
    make_unique_name,
)

MAX_FOOT_HEIGHT = 0.25  # of the base's height: a leaf link that is this near the lowest geom is a foot
SOLE_TOLERANCE = 0.03  # link radii: a geom this near the lowest one of its link is part of the same foot

Feet = dict[str, list[int]]  # geom ids by foot name


def detect_feet(model: mujoco.MjModel, base: MobileBase | None, home_qpos: np.ndarray) -> Feet:
    """Return the lowest geoms of each link that supports the robot in its home pose, or ends near the ground.

    A foot is named after its geom if it has a single, named one, and otherwise after its body.
    """
    if base is None or not ground.can_fall(model, base):
        return {}
    clearances = np.full(model.ngeom, np.inf)
    for (_, geom_id), clearance in ground.measure_clearances(model, base, home_qpos).items():
        clearances[geom_id] = min(clearances[geom_id], clearance)
    geom_links = model.body_weldid[model.geom_bodyid]
    clearances[geom_links == model.body_weldid[base.body_id]] = np.inf
    if np.isinf(clearances).all():
        return {}
    heights = clearances - clearances.min()
    link_radius = compute_mean_link_radius(model)
    base_height = make_data_at_qpos(model, home_qpos).xpos[base.body_id, 2]
    standing_height = base_height - ground.compute_ground_height(model, base)
    parent_links = model.body_weldid[model.body_parentid[model.body_jntnum > 0]]
    max_heights = np.where(
        np.isin(geom_links, parent_links),
        SOLE_TOLERANCE * link_radius,
        MAX_FOOT_HEIGHT * standing_height,
    )
    body_names = list_names(model, "body")
    feet: Feet = {}
    for link in np.unique(geom_links[heights <= max_heights]):
        link_heights = np.where(geom_links == link, heights, np.inf)
        geom_ids = np.flatnonzero(link_heights <= link_heights.min() + SOLE_TOLERANCE * link_radius).tolist()
        geom_name = model.geom(geom_ids[0]).name if len(geom_ids) == 1 else ""
        feet[make_unique_name(geom_name or body_names[model.geom_bodyid[geom_ids[0]]], feet)] = geom_ids
    return feet


def select_feet(model: mujoco.MjModel, patterns: Sequence[str]) -> Feet:
    """Return one foot for each of the robot's geoms, or else bodies, that a name in `patterns` matches."""
    is_candidate = find_robot_bodies(model)[model.geom_bodyid] & ground.compute_collision_mask(model).any(0)
    body_names = list_names(model, "body")
    geoms_by_body: Feet = {}
    geoms_by_name: Feet = {}
    for geom_id in np.flatnonzero(is_candidate).tolist():
        geoms_by_body.setdefault(body_names[model.geom_bodyid[geom_id]], []).append(geom_id)
        if geom_name := model.geom(geom_id).name:
            geoms_by_name[geom_name] = [geom_id]
    feet: Feet = {}
    for pattern in patterns:
        candidates = geoms_by_name if fnmatch.filter(geoms_by_name, pattern) else geoms_by_body
        if not (names := fnmatch.filter(candidates, pattern)):
            raise make_unknown_name_error(
                "colliding geom or body in feet", pattern, geoms_by_name | candidates
            )
        feet |= {name: candidates[name] for name in names}
    return feet
