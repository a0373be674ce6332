"""Episodes under changed conditions, each paired with a nominal one by its start, commands and noise."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from surefoot.common.commands import CommandSchedule
from surefoot.evaluation.falls import make_fall_detector
from surefoot.evaluation.rollout import Rollout, collect_rollout
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.policies.base import Policy
from surefoot.worlds.base import VectorEnv, World
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco.introspection import make_data_at_qpos
from surefoot.worlds.mujoco.vector_env import MujocoVectorEnv
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward

PUSH_WINDOW = (0.2, 0.5)  # the time of the push, as fractions of the episode


class Condition(NamedTuple):
    """What differs between the episodes of one scenario."""

    dynamics: np.ndarray  # (dynamics_dim,)
    noise_level: float  # a factor of the sensor noise
    push_speed: float = 0.0  # m/s


class Trial(NamedTuple):
    """One simulated episode."""

    scenario: int
    condition: Condition
    score: float  # the mean reward per step, which is 0 after a fall
    fell: bool  # or the simulation diverged
    diverged: bool
    states: np.ndarray  # (num_frames, state_dim), float32


@dataclass(frozen=True)
class Scenarios:
    """A policy on a task, with the random part of each of its episodes. The arrays have a row for each."""

    world: World
    policy: Policy
    reward: Reward
    num_steps: int
    initial_states: np.ndarray
    commands: CommandSchedule
    sensor_noise: SensorNoise
    push_steps: np.ndarray
    push_angles: np.ndarray  # rad, from the world's x axis

    @staticmethod
    def sample_episodes(
        world: World, policy: Policy, reward: Reward, num_steps: int, count: int, rng: np.random.Generator
    ) -> "Scenarios":
        return Scenarios(
            world=world,
            policy=policy.bind_to_world(world),
            reward=reward,
            num_steps=num_steps,
            initial_states=world.sample_initial_states(rng, count),
            commands=CommandSchedule.sample(reward.commands, rng, count, num_steps, world.period),
            sensor_noise=SensorNoise.sample(rng, count),
            push_steps=(num_steps * rng.uniform(*PUSH_WINDOW, count)).astype(int),
            push_angles=rng.uniform(0, 2 * np.pi, count),
        )

    def __len__(self) -> int:
        return len(self.initial_states)

    @property
    def can_fall(self) -> bool:
        """Whether a fall ends an episode. A robot that starts in a random pose is judged by its score."""
        return make_fall_detector(self.world) is not None

    @property
    def nominal_condition(self) -> Condition:
        return Condition(self.world.dynamics, float(self.policy.observation_noise is not None))

    def select_episodes(self, indices: np.ndarray) -> "Scenarios":
        """Return the scenarios at `indices`, which may repeat."""
        return replace(
            self,
            initial_states=self.initial_states[indices],
            commands=self.commands.select_envs(indices),
            sensor_noise=self.sensor_noise.select_envs(indices),
            push_steps=self.push_steps[indices],
            push_angles=self.push_angles[indices],
        )

    def simulate_episodes(self, conditions: Sequence[Condition] | None = None) -> Rollout:
        """Return an episode of each scenario, under its entry of `conditions`. The default is nominal."""
        conditions = conditions or [self.nominal_condition] * len(self)
        dynamics, noise_levels, push_speeds = map(np.array, zip(*conditions, strict=True))
        world = enable_reward_signals(self.world, self.reward)
        if (dynamics != world.dynamics).any():
            world = world.with_dynamics(dynamics)
        pushes = push_speeds[:, None] * self._compute_push_directions() if push_speeds.any() else None
        step_counter = itertools.count()

        def apply_pushes(env: VectorEnv, _: np.ndarray) -> None:
            is_pushed = self.push_steps == next(step_counter)
            if pushes is not None and is_pushed.any():
                cast(MujocoVectorEnv, env).push_base(pushes * is_pushed[:, None])

        return collect_rollout(
            world,
            self.policy,
            self.initial_states,
            self.num_steps,
            step_callback=apply_pushes,
            commands=self.commands,
            sensor_noise=self.sensor_noise._replace(levels=noise_levels),
            detect_terminal=make_fall_detector(world),
        )

    def _compute_push_directions(self) -> np.ndarray:
        """Return horizontal unit vectors (num_scenarios, 3). A robot with one slide is pushed along it."""
        world = require_simulator(self.world, "a push")
        angles = self.push_angles
        directions = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        if world.base is not None and len(world.base.horizontal_qpos_indices) == 1:
            joint_id = world.model.jnt_qposadr.tolist().index(world.base.horizontal_qpos_indices[0])
            axis = make_data_at_qpos(world.model, world.model.qpos0).xaxis[joint_id]
            return np.sign(directions @ axis)[:, None] * axis
        return directions

    def run_trials(self, indices: np.ndarray, conditions: Sequence[Condition]) -> list[Trial]:
        """Return the episode of each scenario in `indices`, under its entry of `conditions`."""
        return self.to_trials(
            self.select_episodes(indices).simulate_episodes(conditions), indices, conditions
        )

    def to_trials(
        self, rollout: Rollout, indices: np.ndarray, conditions: Sequence[Condition]
    ) -> list[Trial]:
        """Return the episodes of `rollout`, which has the scenarios `indices` under `conditions`."""
        scores = rollout.compute_rewards(self.reward).mean(axis=0)
        falls = self.find_falls(rollout)
        return [
            Trial(
                scenario=int(indices[env]),
                condition=condition,
                score=float(scores[env]),
                fell=bool(falls[env]),
                diverged=bool(rollout.diverged[env]),
                states=rollout.states[: rollout.lengths[env] + 1, env].astype(np.float32),
            )
            for env, condition in enumerate(conditions)
        ]

    def find_falls(self, rollout: Rollout) -> np.ndarray:
        """Return the mask (num_envs,) of the episodes that fell or diverged."""
        return rollout.diverged | (rollout.terminated & self.can_fall)
