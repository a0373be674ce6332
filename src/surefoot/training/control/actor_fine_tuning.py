"""Fine-tuning of the actor of a policy with stages, on one task in the twin."""

from dataclasses import replace

import numpy as np
import torch

from surefoot.policies.foundation.model import Model
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.control.actuator_compensation import ActuatorChanges, CompensationTeacher
from surefoot.training.control.command_tasks import CommandTaskSource, reads_only_task_signals
from surefoot.training.control.env import sample_initial_state_pool
from surefoot.training.control.fine_tuning import NUM_ENVS, PpoFineTuner
from surefoot.training.control.learner import PpoLearner
from surefoot.training.control.mirror import ActorMirror, find_actor_mirror
from surefoot.training.control.recipes import get_recipe
from surefoot.training.control.staged_env import Contexts, StagedEnv
from surefoot.training.modules.numpy_conversion import load_numpy_mlps
from surefoot.worlds.capabilities import require_simulator
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.reward_signals import enable_reward_signals
from surefoot.worlds.tasks import Reward

LEGGED_REWARD_WEIGHT = 0.9  # see `CommandTaskSource`
ARM_REWARD_WEIGHT = 0.6
# The gait is already learned, and a changed robot may need another one.
RELAXED_LEGGED_WEIGHTS = {
    "gait": 0.15,
    "target_rate": 0.008,
    "pose": 0.01,
    "torque": 0.01,
    "bounce": 0.02,
}


class ActorFineTuner(PpoFineTuner):
    """Continues a model's PPO from `policy`, on `reward` in `world`, over `plausible_dynamics`."""

    def __init__(
        self,
        model: Model,
        policy: LatentPolicy,
        reward: Reward,
        world: Simulator,
        plausible_dynamics: np.ndarray,
        seed: int,
    ) -> None:
        assert model.stages and model.dynamics_ranges
        super().__init__(enable_reward_signals(world, reward), plausible_dynamics, seed)
        self._schedule = get_recipe(world).actor_schedule
        self._prompt = model.prompt(reward)
        self._policy = policy
        self._stages = model.stages
        self._ranges = model.dynamics_ranges
        reward_weight = LEGGED_REWARD_WEIGHT if world.stance else ARM_REWARD_WEIGHT
        tasks = CommandTaskSource(model, self._prompt, policy, reward, reward_weight, self._rng)
        self._tasks = tasks.create_batch(NUM_ENVS)
        self._initial_states = sample_initial_state_pool(world, self._rng, 0 if world.stance else 0.5)
        critic = NumpyMLP.from_arrays(model.components["value"])
        mirror = self._find_mirror(model, reward)
        half_actor = mirror.extract_half(policy.actor) if mirror else None
        actor = half_actor or policy.actor
        actor_sizes, critic_sizes = (
            [mlp.input_dim, *(len(bias) for _, bias in mlp.layers)] for mlp in (actor, critic)
        )
        self._learner = PpoLearner(
            actor_sizes, critic_sizes, torch.Generator(), mirror if half_actor else None
        )
        load_numpy_mlps(self._learner.actor, [actor])
        load_numpy_mlps(self._learner.critic, [critic])

    def get_policy(self) -> LatentPolicy:
        """Return a snapshot of the policy."""
        return replace(self._policy, actor=self._learner.export_actor())

    def _find_mirror(self, model: Model, reward: Reward) -> ActorMirror | None:
        """Return the actor's mirror, with which each sample teaches both sides, if the problem is symmetric.

        That needs a symmetric twin, and a reward that reads only the signals that have setpoints.
        """
        signals = model.with_reward_signals(reward).embedded_sample.signals
        if not reads_only_task_signals(reward, model.world, signals):
            return None
        world = require_simulator(model.world, "fine-tuning")
        mirror = find_actor_mirror(world, self._stages, self._ranges, model.sample.next_states)
        context = self._ranges.context(self._plausible_dynamics.mean(axis=0))
        return mirror if mirror and mirror.is_context_symmetric(context) else None

    def _create_teacher(self) -> CompensationTeacher | None:
        spec = self._stages.action.spec
        dynamics = self._sample_dynamics()
        # The actor was trained with weak servos, and its targets have too short a range to cancel them.
        changes = ActuatorChanges.from_dynamics(self._world, self._ranges.nominal, dynamics).select_delay()
        if spec.is_incremental or not changes.are_large:  # increments would drift in the teacher's memory
            return None
        delay_entries = self._ranges.context_index[self._world.dynamics_parameters.slices["delay"]]
        context = self._policy.context.copy()
        context[delay_entries[delay_entries >= 0]] = 0
        reference = replace(self._prompt, context=context)
        return CompensationTeacher(self._create_env(dynamics), reference, spec, changes)

    def _create_env(self, dynamics: np.ndarray) -> StagedEnv:
        cost_weights = get_recipe(self._world).get_reward_weights().costs
        return StagedEnv(
            self._world,
            self._stages,
            self._tasks,
            Contexts(np.tile(self._policy.context, (NUM_ENVS, 1)), self._ranges.context(dynamics)),
            {**cost_weights, **RELAXED_LEGGED_WEIGHTS} if self._world.stance else cost_weights,
            self._create_batch_config(dynamics),
            self._rng,
        )
