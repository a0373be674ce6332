"""The terms of the training reward that no task changes: smoothness, torque, contacts and gait."""

import numpy as np

from surefoot.common.signals import Signals
from surefoot.policies.specs import ActionSpec
from surefoot.training.control.recipes import get_recipe
from surefoot.worlds.mujoco.introspection import find_robot_bodies, make_data_at_qpos
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.mujoco.vector_env import MujocoVectorEnv

REFERENCE_TARGET_SPEED = 5.0  # rad/s, at which a legged robot's `target_rate` is 1
GAIT_TOLERANCE = 0.5  # of the swing height: the RMS foot height error at which `gait` is 1 - 1/e
MIN_BODY_HEIGHT = 0.3  # of a body's height in the home pose; below it, the body counts as a contact
FULL_GAIT_SPEED = 0.1  # the setpoint speed, as a fraction of its range's half length, for a full swing


def compute_target_rate_cost(changes: np.ndarray, period: float) -> np.ndarray:
    """Return the cost (num_envs,) of changing the joint targets by `changes` in one control `period`."""
    return np.square(changes / (REFERENCE_TARGET_SPEED * period)).mean(axis=1)


def compute_bounce_cost(signals: Signals) -> np.ndarray:
    """Return the cost (num_envs,) of the base's vertical speed, and of its roll and pitch rates."""
    rocking = signals["spin_x"] ** 2 + signals["spin_y"] ** 2
    return np.minimum(2 * signals["speed_z"] ** 2 + 0.1 * rocking, 2)


class BodyContactDetector:
    """Approximates a legged robot's non-foot contacts by its bodies' heights, which are cheaper to read."""

    def __init__(self, world: Simulator, env: MujocoVectorEnv) -> None:
        assert world.stance
        self._body_positions = env.batch.bind("xpos")
        self._body_ids = np.flatnonzero(find_robot_bodies(world.model))
        home_heights = make_data_at_qpos(world.model, world.home_qpos).xpos[self._body_ids, 2]
        ground_height = world.stance.ground_height
        self._min_heights = ground_height + MIN_BODY_HEIGHT * (home_heights - ground_height)

    def detect_contacts(self) -> np.ndarray:
        """Return the mask (num_envs,) of the robots with a body near the ground."""
        return (self._body_positions[:, self._body_ids, 2] < self._min_heights).any(axis=1)


class ArmCosts:
    """Costs that keep an arm's motion smooth and free of collisions."""

    def __init__(self, action_spec: ActionSpec, env: MujocoVectorEnv) -> None:
        self._spec = action_spec
        self._contact_counts = env.batch.bind("ncon")
        self._previous_rates: np.ndarray | float = 0.0

    def compute_costs(
        self,
        signals: Signals,
        targets: np.ndarray,
        changes: np.ndarray,
        phases: np.ndarray,
        speeds: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Return each cost (num_envs,) of a step that changed the joint `targets` by `changes`."""
        rates = changes / self._spec.rate_limit
        accelerations = rates - self._previous_rates
        self._previous_rates = rates
        return {
            "target_rate": np.square(rates).mean(axis=1),
            "target_acceleration": np.square(accelerations).mean(axis=1),
            "pose": np.square((targets - self._spec.offset) / self._spec.scale).mean(axis=1),
            "contact": self._contact_counts.reshape(-1) > 0,
        }


class LeggedCosts:
    """Costs that give a legged robot a smooth, clocked gait, in which diagonal feet swing together."""

    def __init__(self, world: Simulator, action_spec: ActionSpec, env: MujocoVectorEnv) -> None:
        assert world.stance and world.base
        model = world.model
        self._spec = action_spec
        self._period = world.period
        height = world.stance.standing_height
        self._swing_height = get_recipe(world).swing_height * height
        self._geom_positions = env.batch.bind("geom_xpos")
        self._contact_detector = BodyContactDetector(world, env)
        self._torques = env.batch.bind("actuator_force")
        self._reference_torque = model.body_subtreemass[world.base.body_id] * 9.81 * height / 2

        # The mean of each foot's geoms, as a matrix product.
        self._foot_weights = np.zeros((len(world.feet), model.ngeom))
        for row, geom_ids in zip(self._foot_weights, world.feet.values(), strict=True):
            row[geom_ids] = 1 / len(geom_ids)
        home = make_data_at_qpos(model, world.home_qpos)
        home_feet = self._foot_weights @ home.geom_xpos
        self._rest_heights = home_feet[:, 2]
        self._phase_offsets = compute_gait_phases(home_feet[:, :2] - home_feet[:, :2].mean(axis=0))
        self._previous_feet: np.ndarray | None = None

    def compute_swings(self, phases: np.ndarray, speeds: np.ndarray) -> np.ndarray:
        """Return the desired foot heights (num_envs, num_feet), as fractions of the swing height.

        `phases` (num_envs,) are the gait clock's, in rad. `speeds` (num_envs,) are the magnitudes of the
        scaled velocity setpoints: a robot that is asked to stay in place keeps its feet down.
        """
        swings = np.maximum(np.sin(phases[:, None] + self._phase_offsets), 0)
        return swings * np.minimum(speeds / FULL_GAIT_SPEED, 1)[:, None]

    def compute_costs(
        self,
        signals: Signals,
        targets: np.ndarray,
        changes: np.ndarray,
        phases: np.ndarray,
        speeds: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """Return each cost (num_envs,) of a step that changed the joint `targets` by `changes`."""
        feet = self._foot_weights @ self._geom_positions
        previous_feet = feet if self._previous_feet is None else self._previous_feet
        self._previous_feet = feet
        swings = self.compute_swings(phases, speeds)
        height_errors = (feet[..., 2] - self._rest_heights) / self._swing_height - swings
        foot_speeds = np.linalg.norm(feet[..., :2] - previous_feet[..., :2], axis=-1) / self._period
        return {
            "gait": 1 - np.exp(-np.square(height_errors).mean(axis=1) / GAIT_TOLERANCE**2),
            "target_rate": compute_target_rate_cost(changes, self._period),
            "pose": np.square((targets - self._spec.offset) / self._spec.scale).mean(axis=1),
            "torque": np.square(self._torques / self._reference_torque).mean(axis=1),
            "slip": (np.minimum(foot_speeds, 2) * (swings == 0)).mean(axis=1),
            "bounce": compute_bounce_cost(signals),
            "non_foot_contact": self._contact_detector.detect_contacts(),
        }


def compute_gait_phases(foot_positions: np.ndarray) -> np.ndarray:
    """Return each foot's phase, 0 or pi, from its (x, y) about the feet's center in the home pose.

    The phases alternate along each side and between the sides: a walk, a trot or a tripod gait.
    """
    is_left = foot_positions[:, 1] > 0
    is_ahead = foot_positions[:, None, 0] < foot_positions[:, 0]
    ranks = (is_ahead & (is_left[:, None] == is_left)).sum(axis=1)
    return np.pi * ((ranks + is_left) % 2)
