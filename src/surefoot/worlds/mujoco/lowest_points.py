"""The lowest point of each geom, for a batch of states."""

from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch

from surefoot.common.threads import get_core_count

_GEOM = mujoco.mjtGeom


class LowestPoints(NamedTuple):
    """The height in m and the velocity in m/s of the lowest point of each geom."""

    heights: np.ndarray  # (batch_size, num_geoms)
    velocities: np.ndarray  # (batch_size, num_geoms, 3) in the world frame


def compute_lowest_points(model: mujoco.MjModel, geoms: np.ndarray, states: np.ndarray) -> LowestPoints:
    """Return the lowest point of each of `geoms` (num_geoms,) in `states` (batch_size, state_dim)."""
    batch = Batch(model, len(states), get_core_count())
    fields = {name: batch.bind(name) for name in ("geom_xpos", "geom_xmat", "cvel", "subtree_com")}
    batch.bind("qpos")[:] = states[:, : model.nq]
    batch.bind("qvel")[:] = states[:, model.nq : model.nq + model.nv]
    batch.expand("opt.disableflags")[:] |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    batch.forward(stage=mujoco.mjtStage.mjSTAGE_VEL)

    rotations = fields["geom_xmat"][:, geoms].reshape(len(states), len(geoms), 3, 3)
    local_points = [
        _compute_support_points(model, geom, -rotations[:, column, 2]) for column, geom in enumerate(geoms)
    ]
    points = fields["geom_xpos"][:, geoms] + np.einsum("rgij,grj->rgi", rotations, np.array(local_points))
    twists = fields["cvel"][:, model.geom_bodyid[geoms]]
    origins = fields["subtree_com"][:, model.body_rootid[model.geom_bodyid[geoms]]]
    return LowestPoints(points[..., 2], twists[..., 3:] + np.cross(twists[..., :3], points - origins))


def _compute_support_points(model: mujoco.MjModel, geom: int, directions: np.ndarray) -> np.ndarray:
    """Return the geom's farthest point along each of the unit `directions` (batch_size, 3), in its frame."""
    size = model.geom_size[geom]
    geom_type = model.geom_type[geom]
    axial = np.sign(directions) * [0, 0, size[1]]
    if geom_type == _GEOM.mjGEOM_SPHERE:
        return size[0] * directions
    if geom_type == _GEOM.mjGEOM_CAPSULE:
        return size[0] * directions + axial
    if geom_type == _GEOM.mjGEOM_CYLINDER:
        radial = directions * [1, 1, 0]
        return size[0] * radial / np.maximum(np.linalg.norm(radial, axis=1, keepdims=True), 1e-9) + axial
    if geom_type == _GEOM.mjGEOM_ELLIPSOID:
        return size**2 * directions / np.linalg.norm(size * directions, axis=1, keepdims=True)
    if geom_type == _GEOM.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        return vertices[[(vertices @ direction).argmax() for direction in directions]]
    return size * np.sign(directions)
