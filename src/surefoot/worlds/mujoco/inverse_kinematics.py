"""Inverse kinematics of one site, by damped least squares."""

from collections.abc import Sequence

import mujoco
import numpy as np

from surefoot.worlds.mujoco.introspection import clip_to_joint_limits

MAX_ITERATIONS = 40
DAMPING = 1e-3
TOLERANCE = 1e-4  # on the norm of the pose error, in m and rad
MAX_STEP_NORM = 1.0  # of one update of the joint positions


def solve_inverse_kinematics(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    qpos: np.ndarray,
    site_id: int,
    target_position: np.ndarray,
    target_quaternion: Sequence[float] | None,
) -> bool:
    """Update `qpos` (nq,) in place to move a site to a target pose. Return whether the solver converged.

    `target_position` (3,) and `target_quaternion` (w, x, y, z) are in the world frame. With no quaternion,
    the orientation is unconstrained. On convergence, `data.qpos` equals `qpos`.
    """
    jacobian = np.zeros((6, model.nv))
    error = np.zeros(6)
    site_quaternion = np.zeros(4)
    for _ in range(MAX_ITERATIONS):
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        error[:3] = target_position - data.site_xpos[site_id]
        if target_quaternion:
            unit_quaternion = np.array(target_quaternion) / np.linalg.norm(target_quaternion)
            mujoco.mju_mat2Quat(site_quaternion, data.site_xmat[site_id])
            mujoco.mju_subQuat(error[3:], unit_quaternion, site_quaternion)
            error[3:] = data.site_xmat[site_id].reshape(3, 3) @ error[3:]
        if error @ error < TOLERANCE**2:
            return True
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:] if target_quaternion else None, site_id)
        step = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + DAMPING * np.eye(6), error)
        mujoco.mj_integratePos(
            model, qpos, step, MAX_STEP_NORM / max(float(np.linalg.norm(step)), MAX_STEP_NORM)
        )
        qpos[:] = clip_to_joint_limits(model, qpos)
    return False
