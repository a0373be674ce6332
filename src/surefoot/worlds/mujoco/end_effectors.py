"""The end effectors of a fixed-base robot, whose positions are its default task signals."""

from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.worlds.mujoco.introspection import (
    find_robot_bodies,
    list_names,
    make_data_at_qpos,
    make_unique_name,
)

_ROUNDED_GEOM_TYPES = [int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)]


class SitePlacement(NamedTuple):
    """Where to add a site."""

    body_id: int
    position: np.ndarray  # (3,) in the body's frame


def find_end_effectors(model: mujoco.MjModel) -> dict[str, SitePlacement | None]:
    """Return a site name for each leaf link, with where to add the site, or None if the MJCF has it."""
    data = make_data_at_qpos(model, model.qpos0)
    site_names = list_names(model, "site")
    body_names = list_names(model, "body")
    links = np.flatnonzero(find_robot_bodies(model) & (model.body_jntnum > 0))
    leaf_links = np.setdiff1d(links, model.body_weldid[model.body_parentid[links]])
    end_effectors: dict[str, SitePlacement | None] = {}
    for link in leaf_links:
        anchor = data.xanchor[model.body_jntadr[link]]
        distal_point = _find_distal_point(model, data, link)
        is_on_link = model.body_weldid[model.site_bodyid] == link
        site_distances = np.where(is_on_link, np.linalg.norm(data.site_xpos - anchor, axis=1), -1)
        # A site in the proximal half of the link, such as an IMU's, is not an end effector.
        if site_distances.max(initial=-1) >= np.linalg.norm(distal_point - anchor) / 2:
            end_effectors[site_names[site_distances.argmax()]] = None
        else:
            name = "tip" if len(leaf_links) == 1 else f"{body_names[link]}_tip"
            position = (distal_point - data.xpos[link]) @ data.xmat[link].reshape(3, 3)
            end_effectors[make_unique_name(name, site_names + body_names)] = SitePlacement(
                int(link), position
            )
    return end_effectors


def _find_distal_point(model: mujoco.MjModel, data: mujoco.MjData, link: int) -> np.ndarray:
    """Return the center (3,) of the link's bounding-box face that is farthest from its joint.

    For a link with no geoms, it is the joint's anchor reflected through the center of mass.
    """
    anchor = data.xanchor[model.body_jntadr[link]]
    face_centers: list[np.ndarray] = []
    for geom in np.flatnonzero(model.body_weldid[model.geom_bodyid] == link):
        center, half_sizes = model.geom_aabb[geom].reshape(2, 3)
        radius = model.geom_size[geom, 0] * (model.geom_type[geom] in _ROUNDED_GEOM_TYPES)
        offsets = np.diag(half_sizes - radius)
        local_centers = center + np.vstack([offsets, -offsets])
        face_centers.extend(data.geom_xpos[geom] + local_centers @ data.geom_xmat[geom].reshape(3, 3).T)
    return max(
        face_centers,
        key=lambda point: float(np.linalg.norm(point - anchor)),
        default=2 * data.xipos[link] - anchor,
    )
