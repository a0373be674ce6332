"""LunarLander with the SAPS paper's visual and gravity variations, on Gymnasium's physics and rewards."""

import collections
import math
from typing import Any, ClassVar

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.worlds.box2d import lander_renderer
from surefoot.worlds.box2d.base import Box2DWorld, make_unbounded_space
from surefoot.worlds.box2d.dependencies import lunar_lander
from surefoot.worlds.box2d.lander_renderer import PARTICLE_LIFETIME, ExhaustParticle

MAX_GRAVITY = 12.0  # the largest magnitude that the main engine can overcome


class LunarLanderEnv(lunar_lander.LunarLander):
    """Gymnasium's LunarLander, with exhaust particles that have no Box2D bodies."""

    observation_names = ("x", "y", "speed_x", "speed_y", "angle", "spin", "left_leg", "right_leg")
    ranges: ClassVar = {"x": (-0.8, 0.8), "y": (0.0, 1.4)}
    episode_steps = 1000

    def __init__(self, gravity: float) -> None:
        super().__init__(render_mode="rgb_array", gravity=gravity)  # exhaust requires a render mode
        self.observation_space = make_unbounded_space(len(self.observation_names))
        # A student cannot see a lander above the image, so the teacher is penalized for firing an engine
        # there. The penalty is larger in weak gravity, where the lander stays out of view for longer.
        self.shaped_reward = f"reward - {200 / gravity**2:.3g} * (y > 1.45) * (1 - action[0])"

    def reset(self, **options: Any) -> Any:
        self.step_count = 0
        self.backgrounds_by_look: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.exhaust_particles = collections.deque[ExhaustParticle](maxlen=PARTICLE_LIFETIME)
        return super().reset(**options)

    def _create_particle(self, mass: float, x: float, y: float, ttl: float) -> ExhaustParticle:
        """Return a particle with no Box2D body: exhaust does not affect the lander."""
        particle = ExhaustParticle(self.step_count, mass, x, y)
        self.exhaust_particles.append(particle)
        return particle

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self._observation = result[0]
        self.step_count += 1
        return result

    def compute_observation(self) -> np.ndarray:
        """Return the values of `observation_names`."""
        return self._observation


class LunarLander(Box2DWorld):
    """LunarLander as a pixel world.

    `vary` takes a `look` (white, red) and a `gravity`, which points down whatever its sign.
    """

    palettes: ClassVar = {
        look: (ground_color, *lander_renderer.SHARED_COLORS)
        for look, ground_color in lander_renderer.GROUND_COLORS.items()
    }
    default_settings: ClassVar = {"look": "white", "gravity": -10.0}
    default_train_settings: ClassVar = {"hold": 2, "frames": 1, "horizon": 200.0}
    pixel_train_settings: ClassVar = {
        "hold": 4,
        "frames": 4,
        "pooling": "attention",
        "horizon": 100.0,
        "readout": 1.0,
    }

    def _make_env(self, use_training_rules: bool) -> LunarLanderEnv:
        return LunarLanderEnv(self.settings["gravity"])

    def _render_envs(self, envs: list[Any]) -> np.ndarray:
        return lander_renderer.render_images(envs, self.look)

    def _parse_setting(self, name: str, value: Any) -> float:
        """Return the negative gravity for a number, or for a multiple of the default such as "0.3x"."""
        text = str(value).strip().lower()
        scale = self.default_settings["gravity"] if text.endswith("x") else 1
        try:
            magnitude = abs(float(text.removesuffix("x")) * scale)
        except ValueError:
            magnitude = math.nan
        if not 0 < magnitude < MAX_GRAVITY:
            raise SurefootError(
                f"gravity={value} must be a number between -{MAX_GRAVITY:g} and 0, such as -3"
            )
        return -magnitude

    def compute_scripted_actions(self, signals: Signals) -> np.ndarray:
        """Apply Gymnasium's landing heuristic."""
        env = self._make_env(use_training_rules=False)
        return np.array([lunar_lander.heuristic(env, state) for state in signals.stack(self.observation)])
