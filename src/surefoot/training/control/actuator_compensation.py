"""Labels that undo a longer delay and weaker servos, which start fine-tuning far faster than rewards do.

A target that is sent now acts after the delay. It should give the torque that the original policy would ask
of a nominal servo at that time, as with a Smith predictor. A copy of that policy gives this label a few steps
later in the same rollout. The actor acts while it learns, as in DAgger (Ross et al., 2011).
"""

from typing import Any, NamedTuple

import numpy as np

from surefoot.policies.base import Policy, step_policy
from surefoot.policies.imported.policy import ImportedPolicy
from surefoot.policies.specs import ActionSpec
from surefoot.training.control.env import TrainingEnv, invert_action_map
from surefoot.training.control.learner import ROLLOUT_STEPS, PpoLearner
from surefoot.worlds.mujoco.simulator import Simulator

MIN_DELAY_STEPS = 0.4  # smaller changes than these two are left to the rewards
MIN_GAIN_RATIO = 1.25
MAX_GAIN_RATIO = 3.0
MASS_EXPONENT = 0.5  # a heavier robot needs more torque in stance, but not in swing
NOISE_STD = 0.05  # of the actor's outputs
LEARNING_RATE = 2e-3
MAX_LABEL = 0.95  # after the tanh
FILTERED_FRACTION = 0.4  # of the environments in a rollout
FILTER_COEFFICIENTS = (0.3, 0.9)  # the range of the previous target's weight


class ActuatorChanges(NamedTuple):
    """How the actuators of a batch of robots differ from nominal.

    The nominal torque at a target T needs the target q + gain_ratio * (T - q) - lag * v.
    """

    delay_steps: np.ndarray  # (num_envs,): the added delay, in control steps
    gain_ratios: np.ndarray  # (num_envs, action_dim): the stiffness that a servo needs, over its actual one
    lags: np.ndarray  # (num_envs, action_dim): the damping that a servo lacks over its stiffness, in seconds

    @staticmethod
    def from_dynamics(world: Simulator, nominal: np.ndarray, dynamics: np.ndarray) -> "ActuatorChanges":
        """Compare `dynamics` (num_envs, dynamics_dim) of `world` with `nominal` (dynamics_dim,)."""
        slices = world.dynamics_parameters.slices
        delays = (dynamics - nominal)[:, slices["delay"]].mean(axis=1)
        mass_ratios = dynamics[:, slices["mass"]].sum(axis=1, keepdims=True) / nominal[slices["mass"]].sum()

        def compute_gains(values: np.ndarray) -> list[np.ndarray]:
            return [values[..., slices["strength"]] * values[..., slices[name]] for name in ("kp", "kd")]

        required_kp, required_kd = (gain * mass_ratios**MASS_EXPONENT for gain in compute_gains(nominal))
        kp, kd = compute_gains(dynamics)
        kp = np.maximum(kp, required_kp / MAX_GAIN_RATIO)
        return ActuatorChanges(
            np.maximum(delays, 0) / world.period, required_kp / kp, (required_kd - kd) / kp
        )

    def select_delay(self) -> "ActuatorChanges":
        """Return these changes with nominal servos."""
        return ActuatorChanges(self.delay_steps, np.ones_like(self.gain_ratios), np.zeros_like(self.lags))

    @property
    def are_large(self) -> bool:
        return (
            self.delay_steps.mean() > MIN_DELAY_STEPS or self.gain_ratios.mean(axis=0).max() > MIN_GAIN_RATIO
        )


class CompensationTeacher:
    """Labels the steps of `env` from `policy`, which works with nominal actuators.

    `spec` names the actor's outputs, and `changes` describes the robots of `env`.
    """

    def __init__(self, env: TrainingEnv, policy: Policy, spec: ActionSpec, changes: ActuatorChanges) -> None:
        world = policy.require_world()
        self._env = env
        self._policy = policy
        self._actuator_indices = [world.actions.index(name) for name in spec.names]
        self._position_terms = spec.position_terms
        self._velocity_terms = [f"{term.removesuffix('.pos')}.vel" for term in spec.position_terms]
        self._delay_steps = changes.delay_steps
        self._gain_ratios = changes.gain_ratios[:, self._actuator_indices]
        self._lags = changes.lags[:, self._actuator_indices]
        self._memory: Any = None
        self._is_terminal = np.ones(len(changes.delay_steps), dtype=bool)

    def collect_rollout_and_update(self, learner: PpoLearner, rng: np.random.Generator) -> None:
        """Collect `ROLLOUT_STEPS` labeled steps of each environment, and regress the actor on them."""
        env = self._env
        env.apply_events(ROLLOUT_STEPS)
        steps = []
        for _ in range(ROLLOUT_STEPS + int(self._delay_steps.max()) + 1):
            record = (env.actor_inputs, *env.get_action_map(), self._compute_ideal_targets())
            means = learner.compute_actions(env.actor_inputs)
            self._execute_actions(means + NOISE_STD * rng.standard_normal(means.shape, np.float32))
            steps.append((*record, self._is_terminal))
        inputs, centers, scales, ideal_targets, is_terminal = map(np.stack, zip(*steps, strict=True))

        later_steps = np.arange(ROLLOUT_STEPS)[:, None] + self._delay_steps
        targets = _interpolate_steps(ideal_targets, later_steps)
        actions = invert_action_map(targets, centers[:ROLLOUT_STEPS], scales[:ROLLOUT_STEPS, None], MAX_LABEL)
        episode_indices = is_terminal.cumsum(axis=0) - is_terminal
        later_indices = np.take_along_axis(episode_indices, later_steps.astype(int) + 1, axis=0)
        is_valid = later_indices == episode_indices[:ROLLOUT_STEPS]
        if is_valid.any():
            learner.regress_actor(inputs[:ROLLOUT_STEPS][is_valid], actions[is_valid], LEARNING_RATE, rng)

    def _execute_actions(self, actions: np.ndarray) -> None:
        _, self._is_terminal = self._env.step(actions)

    def _compute_ideal_targets(self) -> np.ndarray:
        """Return the targets (num_envs, num_outputs) that would give the policy's torques with no delay."""
        obs = self._env.noisy_obs
        commands = self._env.commands if self._policy.commands else None
        targets, self._memory = step_policy(self._policy, obs, self._memory, self._is_terminal, commands)
        return self._gain_ratios * targets[:, self._actuator_indices] + self._compute_target_offsets()

    def _compute_target_offsets(self) -> np.ndarray:
        """Return the offsets for which gain_ratio * T + offset gives the nominal torque of a target T."""
        positions, velocities = map(self._env.signals.stack, (self._position_terms, self._velocity_terms))
        return (1 - self._gain_ratios) * positions - self._lags * velocities


class ImportedPolicyTeacher(CompensationTeacher):
    """A teacher for a network whose gait may have no clock, and oscillate only through its last action.

    A residual that has seen only walking cancels that network's slow motions, until the robot stops stepping
    and tips over. To label such states, the targets of some environments pass through a low-pass filter, and
    `policy` reads the executed targets as its last action, so that it stays in phase with the actor.
    """

    def __init__(self, env: TrainingEnv, policy: ImportedPolicy, changes: ActuatorChanges) -> None:
        super().__init__(env, policy, policy.action_spec, changes)
        self._chain = policy.chain
        self._sent_targets = np.zeros((int(self._delay_steps.max()) + 2, *self._lags.shape))  # newest first

    def collect_rollout_and_update(self, learner: PpoLearner, rng: np.random.Generator) -> None:
        shape = (len(self._delay_steps), 1)
        is_filtered = rng.random(shape) < FILTERED_FRACTION
        self._filter_coefficients = is_filtered * rng.uniform(*FILTER_COEFFICIENTS, shape)
        super().collect_rollout_and_update(learner, rng)

    def _execute_actions(self, actions: np.ndarray) -> None:
        env = self._env
        self._sent_targets[:, self._is_terminal] = env.signals.stack(self._position_terms)[self._is_terminal]
        center, scale = env.get_action_map()
        targets = center + scale * np.tanh(actions)
        targets = targets + self._filter_coefficients * (self._sent_targets[0] - targets)
        actions = invert_action_map(targets, center, scale, MAX_LABEL)
        self._sent_targets = np.stack([center + scale * np.tanh(actions), *self._sent_targets[:-1]])
        executed_targets = _interpolate_steps(self._sent_targets, self._delay_steps)
        nominal_targets = (executed_targets - self._compute_target_offsets()) / self._gain_ratios
        self._memory = self._chain.replace_previous_targets(self._memory, nominal_targets)
        super()._execute_actions(actions)


def _interpolate_steps(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return `values` (num_steps, num_envs, dim) at each environment's fractional `steps` (..., num_envs)."""
    first, second = (values[steps.astype(int) + offset, np.arange(values.shape[1])] for offset in (0, 1))
    return first + (steps % 1)[..., None] * (second - first)
