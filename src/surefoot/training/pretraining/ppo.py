"""On-policy pretraining for hardware: one latent-conditioned policy, trained by PPO with no task reward.

The features are learned first, and then frozen. Each environment follows the reward of a latent from the task
prior, minus the costs of `control.costs`, in randomized dynamics. The actor is given the dynamics context in
some episodes. In the others it is given the nominal context, and must tolerate smaller changes.

An iteration starts new episodes from (seed, iteration), so a checkpoint needs no simulator state.

Settings: `ppo`, `randomise`, `sample`, and `features.updates`.
"""

import numpy as np
import torch

from surefoot.common import storage
from surefoot.common.settings import PretrainSettings
from surefoot.common.signals import Signals
from surefoot.common.threads import get_core_count
from surefoot.nn import get_saved_arrays, limit_torch_threads, load_saved_arrays
from surefoot.nn.threads import MAX_TRAINING_THREADS
from surefoot.policies.foundation.model import Model
from surefoot.policies.foundation.task_inference import TASK_INFERENCE_BY_KEY
from surefoot.policies.foundation.transitions import Transitions
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.policies.stages.chain import StageChain
from surefoot.training.control.default_specs import create_action_spec, create_observation_spec
from surefoot.training.control.env import EnvBatchConfig, sample_initial_state_pool
from surefoot.training.control.learner import ROLLOUT_STEPS, UPDATES_PER_ROLLOUT, LearningRates, PpoLearner
from surefoot.training.control.mirror import ActorMirror, find_actor_mirror
from surefoot.training.control.randomization import create_hardware_ranges, sample_hardware_dynamics
from surefoot.training.control.recipes import RewardWeights, get_recipe
from surefoot.training.control.staged_env import Contexts, StagedEnv, TaskSource
from surefoot.training.control.stepping import imitate_stepping
from surefoot.training.control.task_rewards import LatentRewards
from surefoot.training.modules.numpy_conversion import to_numpy_mlp
from surefoot.training.pretraining import additive_features
from surefoot.training.pretraining.method import OnPolicyMethod
from surefoot.worlds.mujoco.simulator import Simulator

UNINFORMED_CHANGE = 0.4  # scales the changes of the dynamics where the actor has the nominal context
CURRICULUM_PROGRESS = 0.4  # the fraction of the training budget over which the difficulty rises
DIFFICULTIES = (0.2, 1.0)  # scales the pushes and the changes of the dynamics
DEFAULT_POSTURE_PROBABILITY = 0.6  # for each posture signal
DEFAULT_VELOCITY_PROBABILITY = 0.2  # for each of a legged robot's other signals
STANDING_PROBABILITY = 0.05
SLIPPERY_GROUND_PROGRESS = 0.5  # from then on, any episode may have the lowest friction
SETPOINT_EXTENT = 1.05
FINAL_RATE_FRACTION = 0.05


class PriorTaskSource:
    """Tasks that hold every task signal at an independent random setpoint, or at its default."""

    def __init__(self, world: Simulator, stages: StageChain, rewards: LatentRewards, num_envs: int) -> None:
        self._signal_names = [*world.ranges]
        self._stage = stages.latent
        self._rewards = rewards
        self._is_posture = np.array([name in world.posture for name in world.ranges])
        self._is_legged = world.stance is not None
        self.setpoints = np.zeros((num_envs, len(world.ranges)), dtype=np.float32)
        self.commands = np.zeros((num_envs, 0), dtype=np.float32)
        self._tables = np.zeros((*self.setpoints.shape, len(self._stage.grid)), dtype=np.float32)

    def resample_tasks(self, mask: np.ndarray, rng: np.random.Generator) -> None:
        shape = (np.count_nonzero(mask), len(self._signal_names))
        setpoints = rng.uniform(-SETPOINT_EXTENT, SETPOINT_EXTENT, shape)
        if self._is_legged:
            probabilities = np.where(
                self._is_posture, DEFAULT_POSTURE_PROBABILITY, DEFAULT_VELOCITY_PROBABILITY
            )
            is_standing = (rng.random((shape[0], 1)) < STANDING_PROBABILITY) & ~self._is_posture
            setpoints = np.where(
                is_standing | (rng.random(shape) < probabilities), self._stage.defaults, setpoints
            )
        latents = self._rewards.infer_latents(setpoints)
        self.setpoints[mask] = self._stage.step(latents)
        self._tables[mask] = self._rewards.compute_reward_tables(latents)

    def compute_rewards(self, signals: Signals) -> np.ndarray:
        return self._rewards.compute_rewards(self._tables, signals.stack(self._signal_names))


class PpoPretrainer:
    """Trains a model with stages. Call `learn_features` or `load_arrays` before the first iteration."""

    nominal_context_fraction = 0.5  # of the episodes

    def __init__(self, world: Simulator, settings: PretrainSettings, seed: int) -> None:
        self.world = world
        self.settings = settings
        self.seed = seed
        self._recipe = get_recipe(world)
        self.ranges = create_hardware_ranges(world, settings.randomise)
        self.num_iterations = 0
        self._observation_spec = create_observation_spec(world)
        self._action_spec = create_action_spec(world)

    @property
    def num_updates(self) -> int:
        return self.num_iterations * self.settings.ppo.rollouts * UPDATES_PER_ROLLOUT

    @property
    def num_transitions(self) -> int:
        return self.num_iterations * self.settings.ppo.rollouts * ROLLOUT_STEPS * self.settings.ppo.envs

    def learn_features(self) -> None:
        """Train the encoder, sample the states that prompts regress on, and create the networks."""
        rng = np.random.default_rng([self.seed, 0, 2])
        generator = torch.Generator().manual_seed(self.seed)
        encoder = additive_features.train_additive_encoder(
            len(self.world.ranges), self.settings.features.updates, rng, generator
        )
        self._create_networks(
            encoder, additive_features.sample_task_states(self.world, self.settings.sample, rng)
        )
        if self._recipe.imitates_stepping:
            env = self.create_env(self.settings.ppo.envs, 0.0, rng)
            imitate_stepping(self._learner, env, self.world, self._action_spec, rng)

    def run_iteration(self, progress: float = 0.0) -> dict[str, float]:
        """Start `ppo.envs` episodes, and learn from `ppo.rollouts` rollouts of them. Return the metrics."""
        settings = self.settings.ppo
        rng = np.random.default_rng([self.seed, self.num_iterations, 0])
        env = self.create_env(settings.envs, progress, rng)
        rate = settings.rate * self._recipe.rate_factor
        rate *= float(np.interp(progress, [0, 1], [1, FINAL_RATE_FRACTION]))
        initial_factor, final_factor = self._recipe.noise_factors
        std = settings.noise * initial_factor * (final_factor / initial_factor) ** progress
        with limit_torch_threads(min(get_core_count(), MAX_TRAINING_THREADS)):  # nothing runs beside it
            for _ in range(settings.rollouts):
                self._learner.collect_rollout_and_update(env, std, LearningRates(rate, rate), rng)
        self.num_iterations += 1
        return {
            f"reward/{name}": total / settings.rollouts / ROLLOUT_STEPS
            for name, total in env.metric_sums.items()
        }

    def create_env(self, num_envs: int, progress: float, rng: np.random.Generator) -> StagedEnv:
        """Return new episodes, at the difficulty of the fraction `progress` of the training budget."""
        tasks = self._create_tasks(self._recipe.get_reward_weights(progress), num_envs, rng)
        return self._create_task_env(tasks, progress, rng)

    def export_model(self, training_record: storage.Record) -> Model:
        """Return the model as trained so far. `training_record` becomes its `training`."""
        world = self.world
        low, high = np.array([*world.ranges.values()], dtype=np.float32).T
        (weight, bias), *other_layers = self._encoder.with_input_normalization(
            (high + low) / 2, (high - low) / 2
        ).layers
        selection = np.equal.outer(world.critic_observation, [*world.ranges]).astype(np.float32)
        states = self._sample_states
        return Model(
            world=world,
            encoder=NumpyMLP(((selection @ weight, bias), *other_layers)),
            actor=self._learner.export_actor(),
            task_inference=TASK_INFERENCE_BY_KEY["state"],
            sample=Transitions(states, self._sample_actions, states),
            components={
                "ranges": self.ranges.to_arrays(),
                "value": to_numpy_mlp(self._learner.critic.network).to_arrays(),
            },
            training=training_record,
            stages=self._stages,
        )

    def to_arrays(self) -> storage.Arrays:
        return {
            **storage.add_prefix("weights", get_saved_arrays(self._learner)),
            **storage.add_prefix("encoder", self._encoder.to_arrays()),
            "sample": self._sample_states,
            "counts": np.array([self.num_iterations]),
        }

    def load_arrays(self, arrays: storage.Arrays) -> None:
        self._create_networks(
            NumpyMLP.from_arrays(storage.select_by_prefix("encoder", arrays)), arrays["sample"]
        )
        load_saved_arrays(self._learner, storage.select_by_prefix("weights", arrays))
        (self.num_iterations,) = arrays["counts"].tolist()

    def _create_networks(self, encoder: NumpyMLP, sample_states: np.ndarray) -> None:
        """Create everything that follows from the seed, the `encoder` of scaled signals and the sample."""
        world = self.world
        rng = np.random.default_rng([self.seed, 0, 4])
        self._encoder = encoder
        self._sample_states = sample_states
        self._sample_actions = world.compute_hold_actions(sample_states).astype(np.float32)
        latent_stage = additive_features.create_latent_stage(world, encoder, rng)
        self._stages = StageChain(self._observation_spec, latent_stage, self._action_spec)
        self._initial_states = sample_initial_state_pool(world, rng, self._recipe.exploration_start_fraction)
        prior_tasks = PpoPretrainer._create_tasks(self, self._recipe.get_reward_weights(), 1, rng)
        env = self._create_task_env(prior_tasks, 0.0, rng)  # only for its dimensions
        hidden = self.settings.ppo.hidden
        self._learner = PpoLearner(
            [env.actor_inputs.shape[1], *hidden, len(world.actions)],
            [env.critic_inputs.shape[1], *hidden, 1],
            torch.Generator().manual_seed(self.seed),
            self._find_mirror(),
        )

    def _find_mirror(self) -> ActorMirror | None:
        return find_actor_mirror(self.world, self._stages, self.ranges, self._sample_states)

    def _create_tasks(self, weights: RewardWeights, num_envs: int, rng: np.random.Generator) -> TaskSource:
        rewards = LatentRewards(self.world, self._stages.latent, weights.signals)
        return PriorTaskSource(self.world, self._stages, rewards, num_envs)

    def _create_task_env(self, tasks: TaskSource, progress: float, rng: np.random.Generator) -> StagedEnv:
        num_envs = len(tasks.setpoints)
        ranges = self.ranges
        is_informed = rng.random((num_envs, 1)) > self.nominal_context_fraction
        difficulty, min_height = (
            float(np.interp(progress, [0, CURRICULUM_PROGRESS], ends))
            for ends in (DIFFICULTIES, self._recipe.min_heights)
        )
        scales = difficulty * np.where(is_informed, 1, UNINFORMED_CHANGE)
        is_unknown = np.zeros(len(ranges.nominal), dtype=bool)
        if self.world.stance and progress >= SLIPPERY_GROUND_PROGRESS:
            is_unknown[self.world.dynamics_parameters.slices["friction"]] = True
        dynamics = sample_hardware_dynamics(ranges, rng, num_envs, scales, is_unknown)
        contexts = ranges.context(dynamics)
        return StagedEnv(
            self.world,
            self._stages,
            tasks,
            Contexts(actor=contexts * is_informed, critic=contexts),
            self._recipe.get_reward_weights(progress).costs,
            EnvBatchConfig(dynamics, self._initial_states, difficulty * self._recipe.push_speed, min_height),
            rng,
        )


PPO = OnPolicyMethod()
