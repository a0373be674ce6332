"""The ground under a robot, and the robot's home pose on it."""

from typing import NamedTuple

import mujoco
import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.worlds.mujoco.introspection import (
    FREE,
    MobileBase,
    clip_to_joint_limits,
    compute_mean_link_radius,
    find_body_trees,
    find_colliding_geoms,
    find_home_keyframe,
    find_robot_bodies,
    find_thrusters,
    is_disabled,
    list_names,
    make_data_at_qpos,
)

ALL_CONTACT_BITS = 0x7FFFFFFF
HOVER_HEIGHT = 10  # link radii between the ground and a flying robot in its home pose
FOOT_CLEARANCE = 0.1  # link radii: a geom this close to the height of the lowest one is also a foot


class Stance(NamedTuple):
    """The home pose of a robot that can fall."""

    ground_height: float  # m
    standing_height: float  # m, of the base above the ground
    starts_standing: bool  # whether evaluation episodes start near the home pose
    has_only_foot_collisions: bool  # whether no other geom of the robot can touch the ground


def can_fall(model: mujoco.MjModel, base: MobileBase | None) -> bool:
    """Return whether the base can move vertically and gravity acts downward."""
    return base is not None and base.vertical_qpos_index is not None and _has_gravity(model)


def needs_floor(model: mujoco.MjModel, base: MobileBase | None, file_name: str) -> bool:
    """Return whether a floor must be added to support a mobile robot.

    Raises:
        SurefootError: If a body would fall indefinitely and adding a floor is not a safe remedy.
    """
    may_be_suspended = model.neq > 0 or model.ntendon > 0 or not _has_gravity(model)
    if base is None and not may_be_suspended:  # an added floor could intersect a fixed-base robot
        for body_id in model.jnt_bodyid[model.jnt_type == FREE]:
            if not find_support_pairs(model, body_id):
                raise SurefootError(
                    f"body {list_names(model, 'body')[body_id]} in {file_name} would fall indefinitely; "
                    "add a floor or a table under it"
                )
    if base is None or not can_fall(model, base) or find_support_pairs(model, base.body_id):
        return False
    is_robot_geom = find_robot_bodies(model)[model.geom_bodyid]
    if find_colliding_geoms(model)[is_robot_geom].any() and not is_disabled(model, "CONTACT", "CONSTRAINT"):
        return True
    if may_be_suspended or find_thrusters(model).any():
        return False
    raise SurefootError(
        f"the robot in {file_name} has no contacts and would fall indefinitely; give it geoms that collide"
    )


def add_floor(spec: mujoco.MjSpec) -> mujoco.MjsGeom:
    """Add and return a plane at height 0. It ignores geom defaults, and the robot's friction applies."""
    colliding_geoms = [geom for geom in spec.geoms if geom.contype or geom.conaffinity]
    floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], friction=[0, 0, 0])
    floor.contype = ALL_CONTACT_BITS
    floor.conaffinity = ALL_CONTACT_BITS
    floor.pos = [0, 0, 0]
    floor.quat = [1, 0, 0, 0]
    floor.fromto = [np.nan] * 6
    floor.meshname = ""
    floor.condim = 3
    floor.group = 0
    floor.priority = min(0, *(geom.priority for geom in colliding_geoms))
    if spec.option.fricmix != mujoco.mjtFricMix.mjFRICMIX_MAX:
        floor.friction = np.max([geom.friction for geom in colliding_geoms], axis=0)
    # No coefficient is neutral in a geometric mean. A lower priority is, but discards the floor's condim.
    is_geometric = spec.option.fricmix == mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC
    if is_geometric and all(geom.condim >= floor.condim for geom in colliding_geoms):
        floor.priority -= 1
    return floor


def compute_home_qpos(model: mujoco.MjModel, base: MobileBase | None) -> np.ndarray:
    """Return the home keyframe's qpos (nq,), or else `qpos0` within its limits, on the ground or hovering."""
    qpos = model.key_qpos[find_home_keyframe(model)].copy() if model.nkey else _compute_feasible_qpos0(model)
    if base is not None and can_fall(model, base):
        clearance = min(measure_clearances(model, base, qpos).values(), default=0.0)
        # A keyframe's feet may penetrate the ground slightly.
        if not model.nkey or clearance < -0.05 * model.stat.extent:
            qpos[base.vertical_qpos_index] -= clearance
        if not model.nkey and _can_hover(model, base):
            qpos[base.vertical_qpos_index] += HOVER_HEIGHT * compute_mean_link_radius(model)
    return qpos


def compute_ground_height(model: mujoco.MjModel, base: MobileBase) -> float:
    """Return the height of the ground under the robot, in m; 0 if there is no ground."""
    data = make_data_at_qpos(model, model.qpos0)
    ground_geoms = [ground_geom for ground_geom, _ in find_support_pairs(model, base.body_id)]
    centers, half_sizes = _compute_bounding_boxes(model, data)
    top_heights = np.where(_find_terrain_geoms(model), data.geom_xpos[:, 2], centers[:, 2] + half_sizes[:, 2])
    return float(top_heights[ground_geoms].max()) if ground_geoms else 0.0


def find_foot_contacts(model: mujoco.MjModel, base: MobileBase | None) -> np.ndarray:
    """Return the (ground geom, robot geom) pairs (num_pairs, 2) that are nearest in the home pose."""
    clearances = {}
    if base is not None and can_fall(model, base):
        clearances = measure_clearances(model, base, compute_home_qpos(model, base))
    threshold = min(clearances.values(), default=0.0) + FOOT_CLEARANCE * compute_mean_link_radius(model)
    geom_pairs = [pair for pair, clearance in clearances.items() if clearance <= threshold]
    return np.array(geom_pairs, dtype=int).reshape(-1, 2)


def compute_collision_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (ngeom, ngeom) of the geoms that contact bitmasks or an explicit pair let collide."""
    mask = (model.geom_contype[:, None] & model.geom_conaffinity) > 0
    mask[model.pair_geom1, model.pair_geom2] = True
    return mask | mask.T


def _has_gravity(model: mujoco.MjModel) -> bool:
    return model.opt.gravity[2] < 0 and not is_disabled(model, "GRAVITY")


def measure_clearances(
    model: mujoco.MjModel, base: MobileBase, qpos: np.ndarray
) -> dict[tuple[int, int], float]:
    """Return the signed distance at `qpos`, in m, of each (ground geom, robot geom) pair that can collide."""
    data = make_data_at_qpos(model, qpos)
    max_distance = 100 * model.stat.extent
    distances = {
        pair: mujoco.mj_geomDistance(model, data, *pair, max_distance, None)
        for pair in find_support_pairs(model, base.body_id)
    }
    return {pair: distance for pair, distance in distances.items() if distance < max_distance}


def _can_hover(model: mujoco.MjModel, base: MobileBase) -> bool:
    """Return whether the robot's thrust at maximum ctrl exceeds its weight."""
    if not (base.is_free and find_thrusters(model).any()):
        return False
    data = mujoco.MjData(model)
    has_activation = model.actuator_actnum == 1
    data.ctrl[:] = model.actuator_ctrlrange[:, 1]
    data.act[model.actuator_actadr[has_activation]] = data.ctrl[has_activation]
    mujoco.mj_forward(model, data)
    weight = -model.opt.gravity[2] * model.body_subtreemass[base.body_id]
    return bool(data.qfrc_actuator[model.jnt_dofadr[base.joint_ids[0]] + 2] > weight)


def _compute_feasible_qpos0(model: mujoco.MjModel) -> np.ndarray:
    """Return `qpos0`, with each joint that violates its range moved to the range's midpoint."""
    qpos = model.qpos0.copy()
    violates_range = (clip_to_joint_limits(model, qpos) != qpos)[model.jnt_qposadr]
    qpos[model.jnt_qposadr[violates_range]] = model.jnt_range[violates_range].mean(axis=1)
    return qpos


def find_support_pairs(model: mujoco.MjModel, body_id: int) -> list[tuple[int, int]]:
    """Return each pair of a static geom below the body and a geom of the body's tree that can collide."""
    if is_disabled(model, "CONTACT", "CONSTRAINT"):
        return []
    data = make_data_at_qpos(model, model.qpos0)
    body_trees = find_body_trees(model)
    geom_trees = body_trees[model.geom_bodyid]
    centers, half_sizes = _compute_bounding_boxes(model, data)
    offsets = data.xipos[body_id] - centers
    is_below = (np.abs(offsets[:, :2]) <= half_sizes[:, :2]).all(axis=1) & (offsets[:, 2] > 0)
    faces_up = data.geom_xmat[:, 8] > 0.9  # a plane may also be a wall
    is_ground = np.where(_find_terrain_geoms(model), faces_up, is_below) & (geom_trees < 0)
    mask = compute_collision_mask(model) & is_ground[:, None] & (geom_trees == body_trees[body_id])
    return [(int(ground_geom), int(body_geom)) for ground_geom, body_geom in np.argwhere(mask)]


def _find_terrain_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (ngeom,) of the planes and height fields."""
    return np.isin(model.geom_type, [int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD)])


def _compute_bounding_boxes(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers and half sizes, each (ngeom, 3), of the geoms' world-aligned bounding boxes."""
    rotations = data.geom_xmat.reshape(-1, 3, 3)
    centers = data.geom_xpos + np.einsum("gij,gj->gi", rotations, model.geom_aabb[:, :3])
    return centers, np.einsum("gij,gj->gi", np.abs(rotations), model.geom_aabb[:, 3:])
