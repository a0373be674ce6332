"""One episode of a policy under keyboard control. It has no time limit, and needs no display."""

from enum import IntEnum
from typing import Any

import numpy as np

from surefoot.policies.base import Policy, step_policy
from surefoot.worlds.mujoco.simulator import Simulator

COMMAND_INCREMENT = 0.1  # of a command's range, for each key press


class Key(IntEnum):
    """GLFW key codes. MuJoCo's viewer binds the letters and digits to its rendering options."""

    SPACE = 32
    ENTER = 257
    BACKSPACE = 259
    RIGHT = 262
    LEFT = 263
    DOWN = 264
    UP = 265


class PlaySession:
    """Steps `policy` in one environment of `world`, and applies key presses.

    Attributes:
        step_count: Control steps since the last reset.
        is_paused: Whether `step` does nothing.
    """

    def __init__(self, world: Simulator, policy: Policy, seed: int) -> None:
        self.world = world
        self._policy = policy.bind_to_world(world)
        self._obs_columns = [world.signal_columns[name] for name in self._policy.require_world().observation]
        self._env = world.create_env(1)
        self._rng = np.random.default_rng(seed)
        spec = self._policy.commands
        self._initial_command = np.where(
            (spec.low <= 0) & (spec.high >= 0), 0.0, spec.denormalize_commands(0.5)
        )
        self._increment_counts = np.zeros(len(spec), dtype=int)
        self._selected_index = 0
        self.is_paused = False
        self.reset()

    @property
    def command(self) -> np.ndarray:
        """The current commands, (command_dim,). Each starts at 0, or else at its range's midpoint."""
        spec = self._policy.commands
        offsets = self._increment_counts * COMMAND_INCREMENT * (spec.high - spec.low)
        return np.clip(self._initial_command + offsets, spec.low, spec.high)

    @property
    def state(self) -> np.ndarray:
        """The current (qpos, qvel, act), (state_dim,)."""
        return self._result.states[0]

    def reset(self) -> None:
        """Start an episode from a new initial state, with the current commands."""
        self._result = self._env.reset(self.world.sample_initial_states(self._rng, 1))
        self._memory: Any = None
        self._has_diverged = False
        self.step_count = 0

    def step(self) -> None:
        """Advance one control step, unless paused. After a divergence, the last valid state is kept."""
        if self.is_paused or self._has_diverged:
            return
        obs = self._result.signals[:, self._obs_columns]
        command = self.command if self._policy.commands else None
        is_first = np.array([self.step_count == 0])
        actions, self._memory = step_policy(self._policy, obs, self._memory, is_first, command)
        result = self._env.step(actions)
        self._has_diverged = bool(result.diverged[0])
        if not self._has_diverged:
            self._result = result
            self.step_count += 1

    def handle_key(self, key_code: int) -> None:
        """Apply one key press. A key that is not in `Key` is ignored."""
        num_commands = len(self._increment_counts)
        match key_code:
            case Key.SPACE:
                self.is_paused = not self.is_paused
            case Key.BACKSPACE:
                self.reset()
            case Key.ENTER:
                self._increment_counts[:] = 0
            case Key.LEFT | Key.RIGHT if num_commands:
                self._selected_index = (
                    self._selected_index + (1 if key_code == Key.RIGHT else -1)
                ) % num_commands
            case Key.UP | Key.DOWN if num_commands:
                self._increment_command(1 if key_code == Key.UP else -1)

    def _increment_command(self, direction: int) -> None:
        """Move the selected command by one increment, unless it is at the bound in that `direction`."""
        previous_command = self.command
        self._increment_counts[self._selected_index] += direction
        if np.allclose(self.command, previous_command, rtol=1e-12, atol=1e-12):
            self._increment_counts[self._selected_index] -= direction

    def format_status(self) -> dict[str, str]:
        """Return the text of the episode's time and of each command, by label."""
        status = "diverged" if self._has_diverged else "paused" if self.is_paused else "running"
        texts = {status: f"{self.step_count * self.world.period:.1f} s"}
        for index, (name, (low, high)) in enumerate(self._policy.commands.items()):
            marker = ">" if index == self._selected_index else " "
            texts[f"{marker} {name}"] = f"{self.command[index]:.3g}  ({low:g} to {high:g})"
        return texts

    def format_key_help(self) -> dict[str, str]:
        """Return the function of each key that applies to this policy."""
        command_keys = {
            "Left, Right": "select a command",
            "Up, Down": "change it",
            "Enter": "restore the commands",
        }
        return {**(command_keys if self._policy.commands else {}), "Space": "pause", "Backspace": "reset"}
