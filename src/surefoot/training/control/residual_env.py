"""The training environment of a residual that is added to an imported network's output."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from surefoot.common.commands import CommandSpec
from surefoot.common.signals import Signals
from surefoot.training.control.costs import BodyContactDetector, compute_bounce_cost, compute_target_rate_cost
from surefoot.training.control.env import EnvBatchConfig, TrainingEnv
from surefoot.worlds.mujoco.simulator import Simulator
from surefoot.worlds.tasks import Reward

if TYPE_CHECKING:
    from surefoot.policies.imported.policy import ImportedPolicy

# The task's reward is between 0 and 1.
COST_WEIGHTS = {"target_rate": 0.02, "residual": 0.03, "bounce": 0.08, "non_foot_contact": 0.2}
ALIVE_REWARD = 0.5
MAX_REWARD = 10.0  # a new task's reward may far exceed the range that the original policy reached
NUM_PAST_TARGETS = 3  # that the critic reads, since a delayed robot has yet to execute them
MAX_FEATURE = 10.0  # in standard deviations
BASE_SIGNALS = ("height", "tilt_x", "tilt_y", "speed_x", "speed_y", "speed_z", "spin_x", "spin_y", "spin_z")


class Scaling(NamedTuple):
    """The normalization of a `ResidualEnv`'s features (feature_dim,), and of its task's reward."""

    feature_mean: np.ndarray | float = 0.0
    feature_std: np.ndarray | float = 1.0
    min_reward: float = 0.0
    reward_range: float = 1.0


class ResidualEnv(TrainingEnv):
    """An action u adds `max_residuals * tanh(u)` to the network's output.

    The actor reads only the network's input and output, so that their sum exports with the network's ports.

    Attributes:
        features: The critic's inputs before normalization. The actor's are their first columns.
        task_rewards: The last step's rewards (num_envs,) before normalization.
    """

    def __init__(
        self,
        world: Simulator,
        policy: "ImportedPolicy",
        reward: Reward,
        max_residuals: np.ndarray,
        scaling: Scaling,
        batch: EnvBatchConfig,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(world, policy.observation_spec, batch, rng)
        self._chain = policy.chain
        self._reward = reward
        self._max_residuals = max_residuals
        self._scaling = scaling
        self._contact_detector = BodyContactDetector(world, self._env) if world.stance else None
        self._tracked_signals = reward.find_tracked_signals(world.signal_columns)
        self._command_spec = CommandSpec({name: reward.commands[name] for name in policy.commands})
        self._is_nominal = (batch.dynamics == policy.chain.world.dynamics).all(axis=1, keepdims=True)
        self._commands = np.zeros((self._num_envs, len(policy.commands)), np.float32)
        self._memory = np.zeros((self._num_envs, policy.memory_dim), np.float32)
        self._home_targets = world.compute_hold_actions(batch.initial_states).mean(axis=0, dtype=np.float32)
        self._past_targets = np.tile(self._home_targets, (self._num_envs, NUM_PAST_TARGETS, 1))
        self._start_episodes()

    @property
    def commands(self) -> np.ndarray:
        return self._commands

    def get_action_map(self) -> tuple[np.ndarray, np.ndarray]:
        spec = self._chain.action.spec
        return spec.offset + spec.scale * self._network_step.outputs, spec.scale * self._max_residuals

    def _compute_targets(self, actor_outputs: np.ndarray) -> np.ndarray:
        self._residuals = np.tanh(actor_outputs)
        outputs = self._network_step.outputs + self._max_residuals * self._residuals
        targets, self._memory = self._chain.compute_targets(self._network_step._replace(outputs=outputs))
        self._past_targets = np.concatenate([self._past_targets[:, 1:], targets[:, None]], axis=1)
        return targets

    def _compute_task_rewards(self, signals: Signals) -> np.ndarray:
        return self._reward(signals.with_commands(self._command_spec.split_by_name(self._commands)))

    def _compute_rewards(self, signals: Signals, targets: np.ndarray) -> np.ndarray:
        costs = {
            "target_rate": compute_target_rate_cost(targets - self._past_targets[:, -2], self._world.period),
            "residual": np.square(self._residuals).mean(axis=1),
        }
        if self._contact_detector:
            costs["bounce"] = compute_bounce_cost(signals)
            costs["non_foot_contact"] = self._contact_detector.detect_contacts()
        self.task_rewards = self._compute_task_rewards(signals)
        rewards = (self.task_rewards - self._scaling.min_reward) / self._scaling.reward_range
        return self._subtract_costs(np.minimum(rewards, MAX_REWARD), ALIVE_REWARD, costs, COST_WEIGHTS)

    def _reset_memory(self, mask: np.ndarray) -> None:
        self._memory[mask] = 0
        self._past_targets[mask] = self._home_targets

    def _resample_tasks(self, mask: np.ndarray) -> None:
        commands = self._command_spec.sample_operator_commands(self._rng, self._num_envs)
        self._commands[mask] = commands[mask]

    def _update_inputs(self) -> None:
        self._network_step = self._chain.run_network(self.noisy_obs, self._commands, self._memory)
        actor_features = np.hstack([self._network_step.inputs, self._network_step.outputs])
        commands = self._command_spec.split_by_name(self._commands)
        errors = [self.signals[signal] - commands[name] for name, signal in self._tracked_signals.items()]
        critic_columns = [
            actor_features,
            self._obs,
            self._past_targets[:, :-1].reshape(self._num_envs, -1),
            *([self.signals.stack(BASE_SIGNALS)] if self._world.stance else []),
            self._commands,
            *errors,
            *np.sqrt(np.abs(errors)),
            self._compute_task_rewards(self.signals),
            self._is_nominal,
        ]
        self.features = np.column_stack(critic_columns).astype(np.float32)
        normalized = (self.features - self._scaling.feature_mean) / self._scaling.feature_std
        self.actor_inputs = np.ascontiguousarray(normalized[:, : actor_features.shape[1]])
        self.critic_inputs = normalized.clip(-MAX_FEATURE, MAX_FEATURE)
