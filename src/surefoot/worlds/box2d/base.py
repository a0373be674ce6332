"""The base class of pixel worlds: Gymnasium's Box2D physics, rendered directly at the observation size."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import gymnasium
import numpy as np

from surefoot.common.errors import check_choice, make_unknown_name_error
from surefoot.common.signals import Signals
from surefoot.common.storage import Arrays, Record
from surefoot.worlds.base import StepResult, VectorEnv
from surefoot.worlds.capabilities import Color
from surefoot.worlds.gymnasium.vector_env import EnvPool, GymVectorEnv
from surefoot.worlds.gymnasium.world import GymWorld

IMAGE_SIZE = 96  # pixels, in width and in height


class Box2DVectorEnv(GymVectorEnv):
    """Reads each environment's `compute_observation()`. Images are rendered on demand and cached."""

    envs: list[Any]

    def _store_state(self, index: int, observation: object, reward: float) -> None:
        self._states[index, :-1] = self.envs[index].compute_observation()
        self._states[index, -1] = reward

    def _make_step_result(self, actions: np.ndarray) -> StepResult:
        self.images_by_look: dict[str, np.ndarray] = {}
        self.active_indices = self._find_active_indices()
        return super()._make_step_result(actions)


class Box2DWorld(GymWorld):
    """A Box2D game with image observations, and with visual and task variations.

    `observation` is the privileged state that a teacher policy reads. Student policies read only images.
    """

    palettes: ClassVar[Mapping[str, Sequence[Color]]]  # by look; equal indices are the same object's color
    default_settings: ClassVar[Record]  # every setting that `vary` takes
    _vector_env_class = Box2DVectorEnv

    def __init__(self, name: str, settings: Record | None = None, use_training_rules: bool = False) -> None:
        self.settings = self.default_settings | (settings or {})
        env = self._make_env(use_training_rules)
        record = {
            "name": name,
            "period": 1 / env.metadata["render_fps"],
            "episode_steps": env.episode_steps,
            "picture": (IMAGE_SIZE, IMAGE_SIZE, 3),
            "observation": env.observation_names,
            "first_choice": 0,
            "actions": {f"action[{index}]": (0, 1) for index in range(env.action_space.n)},
            "ranges": env.ranges,
        }
        super().__init__(record, EnvPool(lambda: self._make_env(use_training_rules), env))
        self.tasks = {"reward": "reward", "practice": env.shaped_reward}

    @property
    def look(self) -> str:
        """The name of the visual variation."""
        return self.settings["look"]

    @abstractmethod
    def _make_env(self, use_training_rules: bool) -> Any:
        """Return one Gymnasium environment with this world's settings."""

    @abstractmethod
    def _render_envs(self, envs: list[Any]) -> np.ndarray:
        """Return the images of `envs` in this world's look: uint8, (len(envs), *image_shape)."""

    @abstractmethod
    def _parse_setting(self, name: str, value: Any) -> Any:
        """Return the validated value of a setting other than the look."""

    @abstractmethod
    def compute_scripted_actions(self, signals: Signals) -> np.ndarray:
        """Return the action indices (num_envs,) of a hand-coded controller for the default settings."""

    def render_images(self, env: VectorEnv, /) -> np.ndarray:
        """Return the images of `env` in this world's look. They are black where an episode has ended.

        `env` may come from this game in another look, which gives paired images of the same states.
        """
        vector_env = cast(Box2DVectorEnv, env)
        if self.look not in vector_env.images_by_look:
            images = self._render_envs([vector_env.envs[index] for index in vector_env.active_indices])
            if len(images) < len(vector_env.envs):
                active_images = images
                images = np.zeros((len(vector_env.envs), *self.image_shape), dtype=np.uint8)
                images[vector_env.active_indices] = active_images
            vector_env.images_by_look[self.look] = images
        return vector_env.images_by_look[self.look]

    def with_training_rules(self) -> Self:
        return type(self)(self.name, self.settings, use_training_rules=True)

    def vary(self, changes: Mapping[str, Any] | None = None, /, **more_changes: Any) -> Self:
        settings = dict(self.settings)
        for name, value in {**(changes or {}), **more_changes}.items():
            check_choice("setting", name, settings)
            if name == "look":
                settings[name] = parse_choice(name, value, self.palettes)
            else:
                settings[name] = self._parse_setting(name, value)
        return type(self)(self.name, settings).with_action_repeat(self.action_repeat)

    def summary(self) -> Record:
        return super().summary() | {"looks": list(self.palettes), "varied": self.settings}

    def serialize(self) -> tuple[Record, Arrays]:
        return {"kind": "family", "name": self.name, "varied": dict(self.settings)}, {}


def parse_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return the entry of `choices` that equals `value`, ignoring case and reading `_` as `-`."""
    choice = str(value).strip().lower().replace("_", "-")
    if choice not in choices:
        raise make_unknown_name_error(name, str(value), choices)
    return choice


def make_unbounded_space(dim: int) -> gymnasium.spaces.Box:
    """Return a Box of shape (dim,) with infinite bounds."""
    return gymnasium.spaces.Box(-np.inf, np.inf, (dim,))
