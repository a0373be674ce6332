"""A synchronous vector environment over Gymnasium environments, and the pool that reuses them."""

import weakref
from collections.abc import Callable
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from surefoot.common.errors import SurefootError
from surefoot.worlds.base import StepResult
from surefoot.worlds.gymnasium.spaces import get_image_shape

_RESET_FIELDS = ("observation", "info")
_STEP_FIELDS = ("observation", "reward", "terminated", "truncated", "info")


class EnvPool:
    """Environments for reuse, since making one can take longer than an episode in it."""

    def __init__(self, make_env: Callable[[], gymnasium.Env], *idle_envs: gymnasium.Env) -> None:
        self._make_env = make_env
        self._idle_envs = list(idle_envs)
        self._all_envs = list(idle_envs)

    def acquire_envs(self, num_envs: int, owner: object) -> list[gymnasium.Env]:
        """Return `num_envs` distinct environments, which return to the pool when `owner` is finalized."""
        while len(self._idle_envs) < num_envs:
            env = self._make_env()
            if any(env.unwrapped is other.unwrapped for other in self._all_envs):
                raise SurefootError(
                    "the factory returned the same environment twice; make a new one at each call"
                )
            self._all_envs.append(env)
            self._idle_envs.append(env)
        envs = self._idle_envs[:num_envs]
        del self._idle_envs[:num_envs]
        weakref.finalize(owner, self._idle_envs.extend, envs)
        return envs


class GymVectorEnv:
    """Steps its environments in sequence, and skips those whose episodes have ended.

    The signals are the flattened observation, the reward and the action. Image observations are not signals,
    and are stored in `images`.
    """

    def __init__(self, env_pool: EnvPool, num_envs: int, action_repeat: int = 1) -> None:
        self.envs = env_pool.acquire_envs(num_envs, owner=self)
        self._action_repeat = action_repeat
        self._observation_space = self.envs[0].observation_space
        self._action_space = self.envs[0].action_space
        self._image_shape = get_image_shape(self._observation_space)
        self._obs_dim = 0 if self._image_shape else spaces.flatdim(self._observation_space)
        self.images = np.zeros((num_envs, *self._image_shape), dtype=np.uint8)
        self._states = np.zeros((num_envs, self._obs_dim + 1))
        self._done_flags = np.zeros((3, num_envs), dtype=bool)
        self._terminated, self._truncated, self._diverged = self._done_flags  # views of its rows

    def reset(self, seeds: np.ndarray) -> StepResult:
        """Reset each environment with its row of `seeds` (num_envs, 1)."""
        self._states[:] = 0
        self._done_flags[:] = False
        for index, (env, seed) in enumerate(zip(self.envs, seeds.ravel().tolist(), strict=True)):
            observation, _ = _check_return_values(env.reset(seed=int(seed)), "reset", _RESET_FIELDS)
            self._store_state(index, observation, 0.0)
        return self._make_step_result(np.zeros((len(self.envs), spaces.flatdim(self._action_space))))

    def step(self, actions: np.ndarray) -> StepResult:
        env_actions = self._convert_actions(actions)
        for index in self._find_active_indices().tolist():
            env = self.envs[index]
            total_reward = 0.0
            for _ in range(self._action_repeat):
                result = _check_return_values(env.step(env_actions[index]), "step", _STEP_FIELDS)
                observation, reward, terminated, truncated, _ = result
                total_reward += np.asarray(reward).item()
                if terminated or truncated:
                    self._terminated[index] = terminated
                    self._truncated[index] = truncated
                    break
            self._store_state(index, observation, total_reward)
        return self._make_step_result(actions)

    def _find_active_indices(self) -> np.ndarray:
        return np.flatnonzero(~self._done_flags.any(axis=0))

    def _convert_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `actions` (num_envs, action_dim) as elements of the action space."""
        space = self._action_space
        if not isinstance(space, spaces.Box):
            return actions.argmax(axis=1) + cast(spaces.Discrete, space).start
        actions = np.clip(actions.reshape(-1, *space.shape), space.low, space.high)
        if not np.issubdtype(space.dtype, np.floating):
            actions = actions.round()
        return actions.astype(space.dtype)

    def _store_state(self, index: int, observation: Any, reward: float) -> None:
        """Store the result of environment `index`, or mark it as diverged if the result is not finite."""
        if self._image_shape:
            self.images[index] = observation
            self._states[index] = reward
            return
        flat_observation = np.asarray(spaces.flatten(self._observation_space, observation))
        if flat_observation.size != self._obs_dim:
            raise SurefootError(
                f"the environment returned an observation of {flat_observation.size} values, "
                f"but its observation_space has {self._obs_dim}"
            )
        if np.isfinite(flat_observation).all() and np.isfinite(reward):
            self._states[index, :-1] = flat_observation
            self._states[index, -1] = reward
        else:
            self._diverged[index] = True

    def _make_step_result(self, actions: np.ndarray) -> StepResult:
        signals = np.concatenate([self._states, actions], axis=1, dtype=np.float32)
        return StepResult(self._states.copy(), signals, *self._done_flags.copy())


def _check_return_values(result: Any, method: str, fields: tuple[str, ...]) -> Any:
    """Return `result` if it has one value for each of `fields`. The old Gym API returns fewer."""
    if not isinstance(result, tuple | list) or len(result) != len(fields):
        raise SurefootError(
            f"the environment's {method} must return ({', '.join(fields)}), as in the Gymnasium API"
        )
    return result
