"""Detection of invalid observations, and the fallback action that a policy sends for them."""

import numpy as np

from surefoot.worlds.base import World
from surefoot.worlds.capabilities import HasMujocoModel
from surefoot.worlds.mujoco.actuators import compute_hold_ctrl
from surefoot.worlds.mujoco.introspection import make_data_at_qpos

MAX_MAGNITUDE = 1e15  # of a valid value; float32 products of larger ones can overflow


def find_valid_rows(values: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `values` (..., dim) with no NaN and no magnitude over MAX_MAGNITUDE."""
    return (np.abs(values) < np.float64(MAX_MAGNITUDE)).all(axis=-1)


def compute_safe_action(world: World) -> np.ndarray:
    """Return the action (action_dim,) that holds the home pose, in actuator units and within the bounds.

    It is the home target for a position servo and zero for other actuators, or the first discrete action.
    """
    action = np.zeros(len(world.actions), dtype=np.float32)
    if isinstance(world, HasMujocoModel):
        home_data = make_data_at_qpos(world.model, world.home_qpos)
        action[:] = compute_hold_ctrl(world.model, home_data.actuator_length)
    return world.project_actions(action)
