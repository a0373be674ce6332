"""Queries on a compiled MuJoCo model: element names, the robot's bodies and actuators, and its base."""

from collections.abc import Container
from dataclasses import dataclass

import mujoco
import numpy as np

FREE = int(mujoco.mjtJoint.mjJNT_FREE)
BALL = int(mujoco.mjtJoint.mjJNT_BALL)
SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)


@dataclass(frozen=True)
class MobileBase:
    """The root body of a robot that can move over the ground."""

    body_id: int
    joint_ids: tuple[int, ...]  # one free joint, or a planar robot's slides and hinge
    is_free: bool  # whether the base has a free joint
    vertical_qpos_index: int | None  # None if the base cannot move vertically
    horizontal_qpos_indices: tuple[int, ...]
    can_yaw: bool  # if so, its velocity signals are in the heading frame


def list_names(model: mujoco.MjModel, element_type: str) -> list[str]:
    """Return the name of each "body", "joint", "site", "sensor" or "actuator", in id order.

    An unnamed element is named by its type and id, such as `joint3`. An unnamed actuator takes the name of
    its joint where that is unambiguous.
    """
    counts = {
        "body": model.nbody,
        "joint": model.njnt,
        "site": model.nsite,
        "sensor": model.nsensor,
        "actuator": model.nu,
    }
    names = [getattr(model, element_type)(index).name for index in range(counts[element_type])]
    if element_type == "actuator":
        joint_names = list_names(model, "joint")
        targets = [joint_names[joint] if joint >= 0 else "" for joint in find_actuator_joints(model)]
        defaults = [
            target if targets.count(target) == 1 and target not in names else "" for target in targets
        ]
        names = [name or default for name, default in zip(names, defaults, strict=True)]
    return [name or make_unique_name(f"{element_type}{index}", names) for index, name in enumerate(names)]


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    """Return `name`, prefixed with underscores until it is not in `existing_names`."""
    while name in existing_names:
        name = f"_{name}"
    return name


def get_model_field(model: mujoco.MjModel, name: str) -> np.ndarray:
    """Return a model field by its name in `mujoco.batch`, such as `body_mass` or `opt.gravity`."""
    return np.asarray(getattr(model.opt if name.startswith("opt.") else model, name.removeprefix("opt.")))


def is_disabled(model: mujoco.MjModel, *flags: str) -> bool:
    """Return whether the model sets any of the `mjDSBL_*` `flags`, such as "GRAVITY" or "CONTACT"."""
    return any(
        model.opt.disableflags & int(mujoco.mjtDisableBit.__members__[f"mjDSBL_{flag}"]) for flag in flags
    )


def make_data_at_qpos(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """Return a new `MjData` with the position stage computed at `qpos` (nq,)."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_fwdPosition(model, data)
    return data


def find_home_keyframe(model: mujoco.MjModel) -> int:
    """Return the id of the keyframe named "home", or 0 if there is none."""
    return max(0, mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"))


def clip_to_joint_limits(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    """Return a copy of `qpos` (..., nq) with each limited hinge and slide clipped to its range."""
    is_limited = model.jnt_limited.astype(bool) & (model.jnt_type >= SLIDE)
    indices = model.jnt_qposadr[is_limited]
    clipped = qpos.copy()
    clipped[..., indices] = np.clip(qpos[..., indices], *model.jnt_range[is_limited].T)
    return clipped


def find_unlimited_hinges(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (njnt,) of the hinges that have no range."""
    return (model.jnt_type == HINGE) & ~model.jnt_limited.astype(bool)


def find_colliding_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (ngeom,) of the geoms with a nonzero `contype` or `conaffinity`."""
    return (model.geom_contype | model.geom_conaffinity) > 0


def find_actuator_joints(model: mujoco.MjModel) -> np.ndarray:
    """Return each actuator's joint id (nu,), or -1 where its transmission is not a joint."""
    has_joint_transmission = np.isin(
        model.actuator_trntype, [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)]
    )
    return np.where(has_joint_transmission, model.actuator_trnid[:, 0], -1)


def find_position_servos(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nu,) of the actuators with position feedback."""
    has_affine_bias = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    return has_affine_bias & (model.actuator_biasprm[:, 1] < 0)


def find_thrusters(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nu,) of the actuators with a site transmission."""
    return model.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE


def find_joint_equalities(model: mujoco.MjModel) -> np.ndarray:
    """Return the ids of the active joint equalities, which define mimic joints and locked joints."""
    return np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & model.eq_active0.astype(bool))


def find_loop_closures(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (neq,) of the active connect and weld equalities."""
    equality_types = [int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD)]
    return np.isin(model.eq_type, equality_types) & model.eq_active0.astype(bool)


def find_body_trees(model: mujoco.MjModel) -> np.ndarray:
    """Return each body's kinematic tree id (nbody,), or -1 where it is welded to the world."""
    return np.where(model.body_weldid > 0, model.body_treeid[model.body_weldid], -1)


def list_chain_joints(model: mujoco.MjModel, body_id: int) -> list[int]:
    """Return the ids of the joints that move a body, from the root outward, without a free joint."""
    joint_ids: list[int] = []
    while body_id:
        joint_ids[:0] = np.flatnonzero((model.jnt_bodyid == body_id) & (model.jnt_type != FREE)).tolist()
        body_id = model.body_parentid[body_id]
    return joint_ids


def compute_axis_distances(data: mujoco.MjData, joint_id: int, geom_ids: list[int]) -> np.ndarray:
    """Return the distance (len(geom_ids),), in m, from a joint's axis to each geom's center."""
    offsets = data.geom_xpos[geom_ids] - data.xanchor[joint_id]
    return np.linalg.norm(np.cross(offsets, data.xaxis[joint_id]), axis=1)


def find_robot_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nbody,) of the bodies in actuated kinematic trees. The others are scene objects."""
    body_trees = find_body_trees(model)
    actuated_trees = model.dof_treeid[compute_actuated_dofs(model).any(axis=0)]
    return np.isin(body_trees, actuated_trees) if len(actuated_trees) else body_trees >= 0


def get_actuator_moments(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Return `data.actuator_moment` as a dense matrix (nu, nv)."""
    moments = np.zeros((model.nu, model.nv))
    mujoco.mju_sparse2dense(
        moments, data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
    )
    return moments


def compute_actuated_dofs(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask (nu, nv) of the degrees of freedom on which each actuator has a moment arm."""
    qpos = model.qpos0.copy()
    # qpos0 can be a singular configuration, in which a moment arm is zero.
    mujoco.mj_integratePos(model, qpos, np.linspace(0.05, 0.1, model.nv), 1.0)
    return np.abs(get_actuator_moments(model, make_data_at_qpos(model, qpos))) > 1e-9


def compute_mean_link_radius(model: mujoco.MjModel) -> float:
    """Return the mean bounding radius of the robot's links, in m.

    `model.stat.meansize` is only the fallback, because an MJCF may override it for visualization.
    """
    data = make_data_at_qpos(model, model.qpos0)
    geom_radii = model.geom_rbound + np.linalg.norm(data.geom_xpos - data.xipos[model.geom_bodyid], axis=1)
    body_radii = np.zeros(model.nbody)
    np.maximum.at(body_radii, model.geom_bodyid, geom_radii)
    link_radii = body_radii[find_robot_bodies(model) & (body_radii > 0)]
    return float(link_radii.mean() if len(link_radii) else model.stat.meansize)


def find_mobile_base(model: mujoco.MjModel) -> MobileBase | None:
    """Return the robot's base, or None for a fixed-base robot. Scene objects are ignored."""
    root_body = int(np.where(find_robot_bodies(model), model.body_subtreemass, -1).argmax())
    root_joint = int(np.flatnonzero(model.jnt_bodyid == root_body)[0])
    if model.jnt_type[root_joint] != FREE:
        return _find_planar_base(model, root_body)
    if _is_attached_to_world(model, root_body):
        return None
    address = int(model.jnt_qposadr[root_joint])
    return MobileBase(
        body_id=root_body,
        joint_ids=(root_joint,),
        is_free=True,
        vertical_qpos_index=address + 2,
        horizontal_qpos_indices=(address, address + 1),
        can_yaw=True,
    )


def _find_planar_base(model: mujoco.MjModel, body_id: int) -> MobileBase | None:
    """Return the base formed by the root's slides and hinges, or None with no passive horizontal slide."""
    joints = np.flatnonzero(model.jnt_bodyid == body_id)
    # The root may be a chain of bodies without geoms, one for each slide.
    while (model.jnt_type[joints] == SLIDE).all() and not model.body_geomnum[body_id]:
        children = np.flatnonzero(model.body_parentid == body_id)
        if len(children) != 1:
            break
        body_id = int(children[0])
        joints = np.append(joints, np.flatnonzero(model.jnt_bodyid == body_id))

    actuated_joints = model.dof_jntid[compute_actuated_dofs(model)[~find_thrusters(model)].any(axis=0)]
    is_passive = ~np.isin(joints, actuated_joints)
    axis_z = np.abs(make_data_at_qpos(model, model.qpos0).xaxis[joints, 2])
    is_slide = model.jnt_type[joints] == SLIDE
    is_horizontal_slide = is_slide & (axis_z < 0.01)
    if not (is_horizontal_slide & is_passive).any():
        return None
    is_base_joint = is_passive | (is_horizontal_slide & ~model.jnt_limited[joints].astype(bool))
    vertical_indices = model.jnt_qposadr[joints[is_passive & is_slide & (axis_z > 0.99)]].tolist()
    horizontal_indices = model.jnt_qposadr[joints[is_horizontal_slide & is_base_joint]].tolist()
    is_yaw_hinge = (model.jnt_type[joints] == HINGE) & (axis_z > 0.99) & (len(horizontal_indices) > 1)
    return MobileBase(
        body_id=body_id,
        joint_ids=tuple(joints[is_base_joint | is_yaw_hinge].tolist()),
        is_free=False,
        vertical_qpos_index=vertical_indices[0] if vertical_indices else None,
        horizontal_qpos_indices=tuple(horizontal_indices),
        can_yaw=bool(is_yaw_hinge.any()),
    )


def _is_attached_to_world(model: mujoco.MjModel, body_id: int) -> bool:
    """Return whether an equality, such as a weld to a mocap body, ties the body's tree to the world."""
    body_trees = find_body_trees(model)
    for equality in np.flatnonzero(find_loop_closures(model)):
        object_ids = [model.eq_obj1id[equality], model.eq_obj2id[equality]]
        joins_sites = model.eq_objtype[equality] == mujoco.mjtObj.mjOBJ_SITE
        bodies = model.site_bodyid[object_ids] if joins_sites else object_ids
        if set(body_trees[bodies]) == {-1, body_trees[body_id]}:
            return True
    return False
