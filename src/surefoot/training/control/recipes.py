"""The constants of on-policy training that differ between an arm, a biped and a robot with more legs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from surefoot.policies.foundation.randomization_config import DefaultRange
from surefoot.worlds.mujoco.hardware.legs import is_biped
from surefoot.worlds.mujoco.simulator import Simulator


@dataclass(frozen=True)
class RewardWeights:
    """The weights of the training reward, from the fraction `progress` of the training budget on."""

    progress: float
    costs: Mapping[str, float]  # the task's reward is between 0 and 1
    signals: Mapping[str, float] = field(default_factory=dict)  # of the task's reward; any other has 1


class Schedule(NamedTuple):
    """The values at the start and at the end of fine-tuning. They are interpolated linearly."""

    noise: tuple[float, float]  # the standard deviation of the exploration noise, before the tanh
    actor_rate: tuple[float, float]
    critic_rate: tuple[float, float]
    critic_warmup_rollouts: int = 0  # in which only the critic learns
    max_supervised_rollouts: int = 14
    check_steps: int = 60  # of the rollouts that decide whether the supervised stage is kept


class Recipe(NamedTuple):
    """A pair holds the values at the start and at the end of a schedule. The defaults are an arm's.

    Attributes:
        reward_weights: In the order of their `progress`.
        dynamics_ranges: The default randomization, by parameter.
        max_timestep: Of the training physics, in seconds.
        noise_factors: Multiply the setting `ppo.noise`.
        rate_factor: Multiplies the setting `ppo.rate`.
        exploration_start_fraction: Of the episodes; they start further from the home pose, or in motion.
        push_speed: See `EnvBatchConfig`.
        min_heights: See `EnvBatchConfig`.
        max_payload: On the base, as a fraction of the robot's mass.
        swing_height: Of a foot, as a fraction of the standing height.
        gait_period: In seconds, for a standing height of 1 m. It scales with the root of that height.
        imitates_stepping: Whether the actor first learns to step in place, by regression.
        max_upper_body_offset: Of a joint target outside the legs, in rad, if the tasks read only the base.
        actor_schedule: For fine-tuning a pretrained actor.
        residual_schedule: For training the residual of an imported policy.
        max_residuals: Of a joint target in the legs and elsewhere, in rad.
    """

    reward_weights: tuple[RewardWeights, ...]
    dynamics_ranges: Mapping[str, DefaultRange]
    max_timestep: float = 0.01
    noise_factors: tuple[float, float] = (2.0, 0.6)  # an arm's actions are increments, which average out
    rate_factor: float = 1.0
    exploration_start_fraction: float = 0.25
    push_speed: float = 0.0
    min_heights: tuple[float, float] = (0.0, 0.0)
    max_payload: float = 0.0
    swing_height: float = 0.0
    gait_period: float = 0.0
    imitates_stepping: bool = False
    max_upper_body_offset: float = math.inf
    actor_schedule: Schedule = Schedule(noise=(0.25, 0.15), actor_rate=(4e-4, 4e-5), critic_rate=(4e-4, 4e-5))
    residual_schedule: Schedule = Schedule(
        noise=(0.2, 0.08), actor_rate=(8e-4, 5e-5), critic_rate=(2e-3, 5e-4), critic_warmup_rollouts=3
    )
    max_residuals: tuple[float, float] = (0.8, 0.8)

    def get_reward_weights(self, progress: float = 1.0) -> RewardWeights:
        """Return the weights at the fraction `progress` of the training budget."""
        return [weights for weights in self.reward_weights if weights.progress <= progress][-1]


ARM_RECIPE = Recipe(
    reward_weights=(
        RewardWeights(0.0, {"target_rate": 0.05, "target_acceleration": 0.02, "pose": 0.03, "contact": 0.2}),
    ),
    dynamics_ranges={
        "mass": DefaultRange(factors=(0.85, 1.2), probability=0.6),
        "strength": DefaultRange(factors=(0.55, 1.2), probability=0.4),
        "kp": DefaultRange(factors=(0.7, 1.3), probability=0.3),
        "kd": DefaultRange(factors=(0.5, 2), probability=0.3),
        "damping": DefaultRange(factors=(0.3, 3), probability=0.3),
        "joint_friction": DefaultRange(factors=(0.2, 2.5), probability=0.5),
        "armature": DefaultRange(factors=(0.4, 2), probability=0.4),
        "delay": DefaultRange(factors=(0, 1), offsets=(0, 0.05), probability=0.6),
    },
)

_LEGGED_COSTS = {
    "gait": 0.45,
    "target_rate": 0.016,
    "pose": 0.04,
    "torque": 0.03,
    "slip": 0.03,
    "bounce": 0.05,
    "non_foot_contact": 0.2,
}
MULTIPED_RECIPE = Recipe(
    reward_weights=(
        # Forward speed has the widest range, and so the shallowest reward, and it is the last to be learned.
        RewardWeights(0.0, _LEGGED_COSTS, {"speed_x": 2.5, "tilt_x": 0.8, "tilt_y": 0.5}),
        # Once it walks, its orientation and yaw rate count for more. Earlier, that would keep it standing.
        RewardWeights(0.58, _LEGGED_COSTS, {"speed_x": 2.5, "spin_z": 1.3, "tilt_x": 2.2, "tilt_y": 1.6}),
    ),
    dynamics_ranges={
        **ARM_RECIPE.dynamics_ranges,
        "strength": DefaultRange(factors=(0.4, 1.2), probability=0.4),
        "kp": DefaultRange(factors=(0.5, 1.3), probability=0.3),
        "delay": DefaultRange(factors=(0, 1), offsets=(0, 0.06), probability=0.6),
        "friction": DefaultRange(factors=(0.2, 1.5), probability=0.4),
        "slope": DefaultRange(offsets=(-10, 10), probability=0.15),
        "slope_y": DefaultRange(offsets=(-6, 6), probability=0.1),
    },
    max_timestep=0.005,
    noise_factors=(1.0, 0.3),
    push_speed=0.2,
    min_heights=(0.5, 0.6),  # with a lower limit, a robot on ice learns to lie down with its legs splayed
    max_payload=0.8,
    swing_height=0.22,
    gait_period=0.75,
    actor_schedule=Schedule(
        noise=(0.28, 0.13), actor_rate=(8e-4, 5e-5), critic_rate=(1e-3, 3e-4), critic_warmup_rollouts=2
    ),
)

_BIPED_SIGNALS = {"speed_x": 3.0, "speed_y": 1.2, "spin_z": 1.2, "height": 0.3, "tilt_x": 0.4, "tilt_y": 0.3}
BIPED_RECIPE = MULTIPED_RECIPE._replace(
    reward_weights=(
        RewardWeights(0.0, _LEGGED_COSTS | {"gait": 0.7}, _BIPED_SIGNALS),
        # Once it keeps its balance, large costs would only add noise to the advantages.
        RewardWeights(0.06, _LEGGED_COSTS | {"gait": 0.2, "bounce": 0.02}, _BIPED_SIGNALS),
        # Each step turns the pelvis, which it learns to cancel only after it walks.
        RewardWeights(0.25, _LEGGED_COSTS | {"gait": 0.15, "bounce": 0.02}, _BIPED_SIGNALS | {"spin_z": 2.6}),
    ),
    dynamics_ranges={
        **ARM_RECIPE.dynamics_ranges,
        "strength": DefaultRange(factors=(0.7, 1.15), probability=0.4),
        "kd": DefaultRange(factors=(0.7, 1.5), probability=0.3),
        "delay": DefaultRange(factors=(0, 1), offsets=(0, 0.04), probability=0.6),
        "friction": DefaultRange(factors=(0.5, 1.5), probability=0.4),
        "slope": DefaultRange(offsets=(-5, 5), probability=0.15),
        "slope_y": DefaultRange(offsets=(-3, 3), probability=0.1),
    },
    max_timestep=0.01,
    noise_factors=(0.7, 0.3),
    rate_factor=0.4,
    exploration_start_fraction=0.0,
    push_speed=0.1,
    min_heights=(0.7, 0.7),
    max_payload=0.3,
    swing_height=0.09,
    gait_period=0.7,
    imitates_stepping=True,  # from rewards alone, it learns to stand still
    max_upper_body_offset=0.1,
    actor_schedule=MULTIPED_RECIPE.actor_schedule._replace(
        noise=(0.15, 0.08), actor_rate=(3e-4, 3e-5), check_steps=120
    ),
    # A quadruped's exploration noise topples a biped, so it learns mostly from the supervised stage.
    residual_schedule=Schedule(
        noise=(0.08, 0.05),
        actor_rate=(1e-4, 2e-5),
        critic_rate=(2e-3, 5e-4),
        critic_warmup_rollouts=8,
        max_supervised_rollouts=32,
        check_steps=120,
    ),
    max_residuals=(0.4, 0.15),
)


def get_recipe(world: Simulator) -> Recipe:
    """Return the recipe for the robot of `world`."""
    if world.stance is None:
        return ARM_RECIPE
    return BIPED_RECIPE if is_biped(world.feet) else MULTIPED_RECIPE
