"""CarRacing with the SAPS paper's visual and task variations, on Gymnasium's tracks, physics and rewards."""

import cmath
from typing import Any, ClassVar

import gymnasium
import numpy as np

from surefoot.common.signals import Signals
from surefoot.worlds.box2d import car_renderer
from surefoot.worlds.box2d.base import Box2DWorld, make_unbounded_space, parse_choice
from surefoot.worlds.box2d.dependencies import Box2D, car_racing

IDLE, RIGHT, LEFT, GAS, BRAKE = range(5)
ACTION_MAPS = {  # by rules: the Gymnasium action for each action index
    "standard": (IDLE, RIGHT, LEFT, GAS, BRAKE),
    "slow": (IDLE, RIGHT, LEFT, GAS, BRAKE),
    "scrambled": (RIGHT, LEFT, GAS, BRAKE, IDLE),
    "no-idle": (RIGHT, LEFT, GAS, BRAKE),
}
SPEED_LIMIT = 35.0  # under the slow rules
FAILURE_REWARD = -100.0  # Gymnasium's, for leaving the playfield
STEP_PENALTY = 0.1  # Gymnasium's; the slow rules cancel it
LOOKAHEAD_TILES = np.array([0, 1, 2, 4, 6, 8, 10])  # the default camera shows about ten

# Early termination and action noise, which apply only with `use_training_rules`.
MAX_LATERAL_OFFSET = 18.0  # from the center line, beyond which an episode terminates
MAX_SECONDS_ON_TILE = 1.5  # after which the car counts as stalled, and the episode terminates
MAX_THROTTLE_PROBABILITY = 0.5  # that IDLE acts as GAS under the slow rules, so that a policy learns to brake


class _UncheckedDiscrete(gymnasium.spaces.Discrete):
    """Accepts any action, since Gymnasium's `step` checks the action only after it has been remapped."""

    def contains(self, x: Any) -> bool:
        return True


class CarRacingEnv(car_racing.CarRacing):
    """Gymnasium's CarRacing with no rendering, a state observation, and one of the ACTION_MAPS."""

    observation_names = (
        "speed", "forward", "sideways", "spin", "steering", "front_slip", "rear_slip", "offset", "off_road",
        *(f"ahead[{tile}].{axis}" for tile in LOOKAHEAD_TILES for axis in "xy"),
    )  # fmt: skip
    ranges: ClassVar = {"speed": (0.0, 100.0), "offset": (-7.0, 7.0)}
    car: Any
    road: Any

    def __init__(self, rules: str, use_training_rules: bool) -> None:
        super().__init__(continuous=False)
        self._action_map = ACTION_MAPS[rules]
        self._has_speed_limit = rules == "slow"
        self._use_training_rules = use_training_rules
        self.action_space = _UncheckedDiscrete(len(self._action_map))
        self.observation_space = make_unbounded_space(len(self.observation_names))
        self.episode_steps = 3000 if self._has_speed_limit else 1000
        self.shaped_reward = "reward - 3 * off_road - 0.3 * max(abs(offset) - 3, 0)"
        if self._has_speed_limit:
            self.shaped_reward += f" - 0.2 * max(speed - {SPEED_LIMIT - 11:g}, 0)"

    def _render(self, mode: str) -> None:
        """Skip Gymnasium's rendering of 1000 x 800 pixels at every step."""

    def reset(self, **options: Any) -> Any:
        # A new Box2D world makes the episode independent of earlier ones.
        self.world = Box2D.b2World((0, 0))
        self.road = None
        self.backgrounds_by_look: dict[str, list[np.ndarray]] = {}
        self._tile_index = 0
        self._tile_arrival_time = 0.0
        self._lateral_offset = 0.0
        result = super().reset(**options)
        self._throttle_probability = 0.0
        if self._has_speed_limit and self._use_training_rules:
            self._throttle_probability = self.np_random.uniform(0, MAX_THROTTLE_PROBABILITY)
        lap = np.array([complex(x, y) for _, _, x, y in self.track])
        self._center_line = np.concatenate([lap, lap[: 2 * LOOKAHEAD_TILES[-1]]])
        return result

    def step(self, action: Any) -> Any:
        env_action: Any = None if action is None else self._action_map[action]  # `reset` passes None
        if (
            env_action == IDLE
            and self._throttle_probability
            and self.np_random.random() < self._throttle_probability
        ):
            env_action = GAS
        _, reward, terminated, _, info = super().step(env_action)
        if self._has_speed_limit and action is not None and reward != FAILURE_REWARD:
            reward += STEP_PENALTY
            if self.car.hull.linearVelocity.length > SPEED_LIMIT:
                return None, FAILURE_REWARD, True, False, info
        if not self._use_training_rules:
            return None, reward, terminated, False, info
        # The end of a lap is a truncation, since a policy cannot observe that it is near.
        truncated = info.get("lap_finished") or self._tile_index > len(self.track)
        is_off_track = abs(self._lateral_offset) > MAX_LATERAL_OFFSET
        is_stalled = self.t - self._tile_arrival_time > MAX_SECONDS_ON_TILE
        return None, reward, not truncated and (terminated or is_off_track or is_stalled), truncated, info

    def compute_observation(self) -> np.ndarray:
        """Return the values of `observation_names`, and update the car's progress along the track.

        Planar vectors are complex numbers. They are reported in the car's frame: x to the right, y ahead.
        """
        hull = self.car.hull
        wheels = self.car.wheels
        position = complex(*hull.position.tuple)
        to_car_frame = cmath.exp(-1j * hull.angle)
        start_index = self._tile_index % len(self.track)
        nearby_tiles = self._center_line[start_index : start_index + LOOKAHEAD_TILES[-1]]
        if num_passed_tiles := int(np.abs(nearby_tiles - position).argmin()):
            self._tile_index += num_passed_tiles
            self._tile_arrival_time = self.t
        waypoints = (
            self._center_line[start_index + num_passed_tiles + LOOKAHEAD_TILES] - position
        ) * to_car_frame
        tangent = waypoints[1] - waypoints[0]
        self._lateral_offset = (waypoints[0] / tangent).imag * abs(tangent)
        velocity = complex(*hull.linearVelocity.tuple) * to_car_frame
        front_slip, rear_slip = (
            (left.omega + right.omega) / 2 * left.wheel_rad - velocity.imag
            for left, right in (wheels[:2], wheels[2:])
        )
        off_road_fraction = sum(not wheel.tiles for wheel in wheels) / len(wheels)
        motion = (abs(velocity), velocity.imag, velocity.real, hull.angularVelocity, wheels[0].joint.angle)
        scalars = (*motion, front_slip, rear_slip, self._lateral_offset, off_road_fraction)
        return np.concatenate([scalars, waypoints.view(float)])


class CarRacing(Box2DWorld):
    """CarRacing as a pixel world.

    `vary` takes a `look` (green, red, blue, far) and `rules` (standard, slow, scrambled, no-idle).
    """

    palettes: ClassVar = {name: look.palette for name, look in car_renderer.LOOKS.items()}
    default_settings: ClassVar = {"look": "green", "rules": "standard"}
    default_train_settings: ClassVar = {"hold": 3, "frames": 1, "horizon": 33.0}
    # One frame is enough, since the dashboard shows the speeds. Random actions ("slips") keep a student from
    # inferring the speeds from the road instead.
    pixel_train_settings: ClassVar = {"pooling": "flat", "readout": 8.0, "slips": 0.7}

    def _make_env(self, use_training_rules: bool) -> CarRacingEnv:
        return CarRacingEnv(self.settings["rules"], use_training_rules)

    def _render_envs(self, envs: list[Any]) -> np.ndarray:
        return car_renderer.render_images(envs, self.look)

    def _parse_setting(self, name: str, value: Any) -> str:
        return parse_choice(name, value, ACTION_MAPS)

    def compute_scripted_actions(self, signals: Signals) -> np.ndarray:
        """Steer toward a waypoint, with a target speed that falls with the curvature ahead."""
        target_steering = np.arctan2(-signals["ahead[4].x"], signals["ahead[4].y"]) * 0.6
        steering_error = target_steering - signals["steering"]
        speed_error = 60 - 1.3 * np.abs(signals["ahead[10].x"]) - signals["speed"]
        conditions = [speed_error < -8, steering_error > 0.06, steering_error < -0.06, speed_error > 0]
        return np.select(conditions, [BRAKE, LEFT, RIGHT, GAS], IDLE)
