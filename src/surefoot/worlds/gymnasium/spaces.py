"""Signal names and bounds for Gymnasium's observation and action spaces."""

import gymnasium
import numpy as np
from gymnasium import spaces

from surefoot.common.errors import SurefootError
from surefoot.common.storage import Record

MAX_ACTION_BOUND = 1e30  # a larger bound, such as the float32 maximum, means unbounded


def get_image_shape(space: gymnasium.Space) -> tuple[int, ...]:
    """Return the shape of `space` if it holds images or stacks of images, and otherwise ()."""
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1:
        return space.shape
    return ()


def describe_spaces(env: gymnasium.Env) -> Record:
    """Return the entries of a GymWorld's record that describe the observations and actions of `env`."""
    action_bounds = _get_action_bounds(env.action_space)
    if not env.observation_space.is_np_flattenable:
        raise SurefootError(
            f"this environment's observation space is {env.observation_space}; expected one of fixed size"
        )
    image_shape = get_image_shape(env.observation_space)
    obs_dim = 0 if image_shape else spaces.flatdim(env.observation_space)
    return {
        **({"picture": list(image_shape)} if image_shape else {}),
        "observation": [f"obs[{index}]" for index in range(obs_dim)],
        "actions": {f"action[{index}]": bounds for index, bounds in enumerate(action_bounds.tolist())},
    }


def _get_action_bounds(space: gymnasium.Space) -> np.ndarray:
    """Return the low and high bound of each action, (action_dim, 2). Discrete actions are one-hot."""
    if isinstance(space, spaces.Discrete):
        space = spaces.flatten_space(space)
    if not isinstance(space, spaces.Box):
        raise SurefootError(f"this environment's action space is {space}; expected a Box or a Discrete")
    bounds = np.stack([space.low.ravel(), space.high.ravel()], axis=1).astype(float)
    if not ((np.abs(bounds) < MAX_ACTION_BOUND).all() and (bounds[:, 0] < bounds[:, 1]).all()):
        raise SurefootError(
            f"this environment's action space is {space}; each action needs finite bounds, with low < high"
        )
    return bounds
