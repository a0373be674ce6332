"""Residual policy learning (Silver et al., 2018) for an imported policy, whose own weights stay frozen."""

from dataclasses import replace

import numpy as np
import torch

from surefoot.policies.imported.policy import ImportedPolicy
from surefoot.policies.imported.residual import add_residual
from surefoot.policies.stages.bounded_chain import get_joint_ranges
from surefoot.training.control.actuator_compensation import ActuatorChanges, ImportedPolicyTeacher
from surefoot.training.control.env import sample_initial_state_pool
from surefoot.training.control.fine_tuning import NUM_ENVS, PpoFineTuner
from surefoot.training.control.learner import PpoLearner
from surefoot.training.control.recipes import get_recipe
from surefoot.training.control.residual_env import ResidualEnv, Scaling
from surefoot.worlds.mujoco.hardware.legs import find_leg_actuators
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward

HIDDEN_SIZES = (128, 128)
NOMINAL_FRACTION = 0.25  # of the episodes, so that the policy still works on the unchanged robot
CALIBRATION_STEPS = 48  # of the original policy, which give the `Scaling`
MIN_FEATURE_STD = 0.05


class ResidualFineTuner(PpoFineTuner):
    """Trains a bounded correction of `policy`, on `reward` in `world`, over `plausible_dynamics`.

    Attributes:
        supervised_policy: The snapshot after the supervised stage, if that changed the policy.
    """

    supervised_policy: ImportedPolicy | None = None

    def __init__(
        self,
        policy: ImportedPolicy,
        reward: Reward,
        world: Simulator,
        plausible_dynamics: np.ndarray,
        seed: int,
    ) -> None:
        super().__init__(enable_reward_signals(world, reward), plausible_dynamics, seed)
        recipe = get_recipe(world)
        self._schedule = recipe.residual_schedule
        self._policy = policy
        self._reward = reward
        self._initial_states = sample_initial_state_pool(world, self._rng, 0)
        actuator_indices = [world.actions.index(name) for name in policy.action_spec.names]
        is_leg = find_leg_actuators(world.model, world.feet).any(axis=0) if world.stance else False
        limits = np.minimum(
            np.ptp(get_joint_ranges(world), axis=1) / 2, np.where(is_leg, *recipe.max_residuals)
        )
        self._max_residuals = np.divide(limits[actuator_indices], policy.action_spec.scale, dtype=np.float32)
        self._scaling = Scaling()
        env = self._create_env(self._sample_dynamics())
        self._scaling = self._measure_scaling(env)
        self._learner = PpoLearner(
            [env.actor_inputs.shape[1], *HIDDEN_SIZES, len(actuator_indices)],
            [env.critic_inputs.shape[1], *HIDDEN_SIZES, 1],
            torch.Generator().manual_seed(seed),
        )

    def get_policy(self) -> ImportedPolicy:
        """Return a snapshot of the policy, whose network includes the residual."""
        actor = self._learner.export_actor()
        mean, std = (np.asarray(values)[: actor.input_dim] for values in self._scaling[:2])
        actor = actor.with_input_normalization(mean, std)
        return replace(self._policy, network=add_residual(self._policy.network, actor, self._max_residuals))

    def run_supervised_stage(self, deadline: float) -> bool:
        if has_changed := super().run_supervised_stage(deadline):
            self.supervised_policy = self.get_policy()
        return has_changed

    def _measure_scaling(self, env: ResidualEnv) -> Scaling:
        features = []
        rewards = []
        for _ in range(CALIBRATION_STEPS):
            env.step(np.zeros((NUM_ENVS, len(self._policy.action_spec.names)), np.float32))
            features.append(env.features)
            rewards.append(env.task_rewards)
        samples = np.concatenate(features)
        std = np.maximum(samples.std(axis=0), MIN_FEATURE_STD)
        return Scaling(samples.mean(axis=0), std, float(np.min(rewards)), float(np.ptp(rewards)) or 1.0)

    def _sample_dynamics(self) -> np.ndarray:
        dynamics = super()._sample_dynamics()
        dynamics[: round(NOMINAL_FRACTION * NUM_ENVS)] = self._policy.chain.world.dynamics
        return dynamics

    def _create_teacher(self) -> ImportedPolicyTeacher | None:
        dynamics = self._sample_dynamics()
        changes = ActuatorChanges.from_dynamics(self._world, self._policy.chain.world.dynamics, dynamics)
        if not changes.are_large:
            return None
        return ImportedPolicyTeacher(self._create_env(dynamics), self._policy, changes)

    def _create_env(self, dynamics: np.ndarray) -> ResidualEnv:
        batch = self._create_batch_config(dynamics)
        return ResidualEnv(
            self._world, self._policy, self._reward, self._max_residuals, self._scaling, batch, self._rng
        )
