"""Mirror symmetries of a floating-base robot on flat ground, for data augmentation.

Joints are matched by their anchors and axes in the home pose, and actuators by their moment arms. A candidate
is accepted only if stepping the mirrored state gives the mirror image of the stepped state.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import mujoco
import numpy as np

from surefoot.worlds.mujoco.introspection import HINGE, SLIDE, get_actuator_moments, make_data_at_qpos
from surefoot.worlds.mujoco.simulator import Simulator

AXIS_SIGNS = (1, -1, 1), (-1, 1, 1), (-1, -1, 1)  # left-right, front-back, and both
NUM_TEST_STATES = 32
MAX_RELATIVE_ERROR = 0.05  # the median one-step equivariance error, as a fraction of the change of state
DIRECTIONAL_PARAMETER_AXES = {"slope": 0, "wind": 0, "com_x": 0, "slope_y": 1, "wind_y": 1, "com_y": 1}
ACTUATOR_PARAMETERS = "strength", "kp", "kd", "torque_limit"


@dataclass(frozen=True)
class SignedPermutation:
    """The map `output[i] = center[i] + signs[i] * (input - center)[indices[i]]`, on the last axis."""

    indices: np.ndarray
    signs: np.ndarray
    center: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.center + self.signs * (values - self.center)[..., self.indices]


@dataclass(frozen=True)
class MirrorSymmetry:
    """The maps from states, actions and dynamics vectors to their mirror images."""

    states: SignedPermutation
    actions: SignedPermutation
    dynamics: SignedPermutation  # exact for slope, wind and actuators; bodies and joints are not permuted


def find_mirror_symmetries(world: Simulator) -> list[MirrorSymmetry]:
    """Return the symmetries of a free-base robot with hinges and slides on a plane; otherwise none."""
    model = world.model
    is_static_obstacle = (model.body_weldid[model.geom_bodyid] == 0) & (model.geom_conaffinity != 0)
    is_flat = (model.geom_type[is_static_obstacle] == mujoco.mjtGeom.mjGEOM_PLANE).all()
    has_scalar_joints = model.njnt > 1 and np.isin(model.jnt_type[1:], [HINGE, SLIDE]).all()
    if not (world.base and world.base.is_free and has_scalar_joints and is_flat):
        return []
    return [symmetry for symmetry in _generate_candidates(world) if _is_equivariant(world, symmetry)]


def _match_up_to_sign(
    mirrored: np.ndarray, originals: np.ndarray, extra_costs: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row of `originals`, the index and sign of the nearest row of +-`mirrored`."""
    distances = np.stack([np.linalg.norm(originals[:, None] - sign * mirrored, axis=-1) for sign in (1, -1)])
    indices = (distances.min(axis=0) + extra_costs).argmin(axis=1)
    return indices, 1 - 2 * distances[:, np.arange(len(indices)), indices].argmin(axis=0)


def _generate_candidates(world: Simulator) -> Iterator[MirrorSymmetry]:
    """Yield a candidate for each of `AXIS_SIGNS` under which joints and actuators match one to one."""
    model = world.model
    data = make_data_at_qpos(model, world.home_qpos)
    base_rotation = data.xmat[model.jnt_bodyid[0]].reshape(3, 3)
    anchors = (data.xanchor[1:] - data.xanchor[0]) @ base_rotation
    axes = data.xaxis[1:] @ base_rotation
    moments = get_actuator_moments(model, data)[:, 6:]
    num_joints = model.njnt - 1
    is_stateful = model.actuator_actadr >= 0
    for linear_signs in np.array(AXIS_SIGNS):
        angular_signs = linear_signs.prod() * linear_signs  # a rotation axis is a pseudovector
        anchor_distances = np.linalg.norm(anchors[:, None] - linear_signs * anchors, axis=-1)
        mirrored_axes = axes * np.where(model.jnt_type[1:, None] == HINGE, angular_signs, linear_signs)
        joints, joint_signs = _match_up_to_sign(
            mirrored_axes, axes, anchor_distances / (anchors.std() + 1e-9)
        )
        actuators, actuator_signs = _match_up_to_sign(joint_signs * moments[:, joints], moments)
        is_bijective = len(set(joints)) == num_joints and len(set(actuators)) == model.nu
        if not is_bijective or is_stateful[actuators].sum() != model.na:
            continue
        qpos_indices = np.concatenate([np.arange(7), 7 + joints])
        qvel_indices = np.concatenate([np.arange(6), 6 + joints])
        act_indices = model.actuator_actadr[actuators][is_stateful]
        qpos_signs = np.concatenate([linear_signs, [1], angular_signs, joint_signs])
        qvel_signs = np.concatenate([linear_signs, angular_signs, joint_signs])
        yield MirrorSymmetry(
            states=SignedPermutation(
                np.concatenate([qpos_indices, model.nq + qvel_indices, model.nq + model.nv + act_indices]),
                np.concatenate([qpos_signs, qvel_signs, actuator_signs[is_stateful]]),
                np.concatenate([np.zeros(7), world.home_qpos[7:], np.zeros(model.nv + model.na)]),
            ),
            actions=SignedPermutation(actuators, actuator_signs, np.zeros(model.nu)),
            dynamics=_build_dynamics_permutation(world, linear_signs, actuators),
        )


def _build_dynamics_permutation(
    world: Simulator, linear_signs: np.ndarray, actuator_indices: np.ndarray
) -> SignedPermutation:
    """Return the map that negates directional parameters about `world.dynamics` and permutes actuators."""
    dynamics_dim = len(world.dynamics_parameters.names)
    indices = np.arange(dynamics_dim)
    signs = np.ones(dynamics_dim)
    for name, columns in world.dynamics_parameters.slices.items():
        if name in DIRECTIONAL_PARAMETER_AXES:
            signs[columns] = linear_signs[DIRECTIONAL_PARAMETER_AXES[name]]
        if name in ACTUATOR_PARAMETERS and len(indices[columns]) == len(actuator_indices):
            indices[columns] = indices[columns][actuator_indices]
    return SignedPermutation(indices, signs, np.where(signs < 0, world.dynamics, 0))


def _is_equivariant(world: Simulator, symmetry: MirrorSymmetry) -> bool:
    """Return whether `symmetry` commutes with one control step and preserves the action bounds."""
    rng = np.random.default_rng(0)
    states = world.sample_initial_states(rng, NUM_TEST_STATES, explore=True)
    actions = world.denormalize_actions(rng.uniform(-1, 1, (NUM_TEST_STATES, len(world.actions))))
    env = world.create_env(2 * NUM_TEST_STATES)
    env.reset(np.vstack([states, symmetry.states(states)]))
    result = env.step(np.vstack([actions, symmetry.actions(actions)]))
    next_states, mirrored_next_states = np.split(result.states, 2)
    errors = np.linalg.norm(symmetry.states(next_states) - mirrored_next_states, axis=1)
    state_changes = np.linalg.norm(next_states - states, axis=1)
    bounds = np.stack([world.action_low, world.action_high])
    preserves_bounds = np.allclose(np.sort(symmetry.actions(bounds), axis=0), bounds)
    return bool(np.median(errors / state_changes) < MAX_RELATIVE_ERROR and preserves_bounds)
