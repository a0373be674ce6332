"""The sliding friction of a robot's contacts, after MuJoCo combines the coefficients of the two geoms."""

import mujoco
import numpy as np

from surefoot.worlds.mujoco import ground
from surefoot.worlds.mujoco.introspection import MobileBase, find_colliding_geoms, find_robot_bodies
from surefoot.worlds.mujoco.model_fields import BatchedFields


def scale_sliding_friction(model: mujoco.MjModel, fields: BatchedFields, ratios: np.ndarray) -> None:
    """Multiply every contact's sliding friction by `ratios` (num_envs,), under any `fricmix`.

    Torsional and rolling friction come from a foot's deformation, and do not change.
    """
    if _is_friction_overridden(model):
        fields["opt.o_friction"][:, :2] *= ratios[:, None]
        return
    fields["geom_friction"][..., 0] *= ratios[:, None]
    if model.npair:
        fields["pair_friction"][..., :2] *= ratios[:, None, None]


def compute_nominal_friction(model: mujoco.MjModel, base: MobileBase | None) -> float:
    """Return the largest sliding coefficient of the foot contacts, or of all contacts if there are no feet.

    Where those are frictionless or absent, it is `compute_max_friction`. It is 0 only where that is, so
    that saved dynamics vectors of every version have the same entries.
    """
    max_friction = compute_max_friction(model)
    if not max_friction:
        return 0.0
    if _is_friction_overridden(model):
        return float(model.opt.o_friction[0]) or max_friction
    geom_pairs = ground.find_foot_contacts(model, base)
    if not len(geom_pairs):
        geom_pairs = _find_external_contacts(model)
    return float(_combine_friction(model, geom_pairs).max(initial=0.0)) or max_friction


def compute_max_friction(model: mujoco.MjModel) -> float:
    """Return the largest sliding coefficient of any colliding geom or pair; 0 if there is none."""
    geom_coefficients = model.geom_friction[find_colliding_geoms(model), 0]
    return float(np.concatenate([geom_coefficients, model.pair_friction[:, 0]]).max(initial=0.0))


def _is_friction_overridden(model: mujoco.MjModel) -> bool:
    """Return whether `opt.o_friction` replaces the friction of every contact."""
    return bool(model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_OVERRIDE)


def _find_external_contacts(model: mujoco.MjModel) -> np.ndarray:
    """Return the highest-priority pairs (num_pairs, 2) of a robot geom and a scene geom that can collide."""
    is_robot = find_robot_bodies(model)[model.geom_bodyid]
    geom_pairs = np.argwhere(ground.compute_collision_mask(model) & is_robot[:, None] & ~is_robot)
    priorities = model.geom_priority[geom_pairs].max(axis=1)
    return geom_pairs[priorities == priorities.max()] if len(geom_pairs) else geom_pairs


def _combine_friction(model: mujoco.MjModel, geom_pairs: np.ndarray) -> np.ndarray:
    """Return the sliding coefficient (num_pairs,) of a contact of each of `geom_pairs` (num_pairs, 2)."""
    coefficients = model.geom_friction[geom_pairs, 0]
    priorities = model.geom_priority[geom_pairs]
    if model.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_MIN:
        combined = coefficients.min(axis=1)
    elif model.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC:
        combined = np.sqrt(coefficients.prod(axis=1))
    else:
        combined = coefficients.max(axis=1)
    dominant = coefficients[np.arange(len(geom_pairs)), priorities.argmax(axis=1)]
    combined = np.where(priorities[:, 0] == priorities[:, 1], combined, dominant)
    sorted_pairs = np.sort(geom_pairs, axis=1)
    for geom1, geom2, friction in zip(model.pair_geom1, model.pair_geom2, model.pair_friction, strict=True):
        combined[(sorted_pairs == sorted([geom1, geom2])).all(axis=1)] = friction[0]
    return combined
