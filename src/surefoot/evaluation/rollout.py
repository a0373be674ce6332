"""The loop that steps a policy in a vector environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from surefoot.common.commands import CommandSchedule
from surefoot.common.episodes import Episodes
from surefoot.common.errors import SurefootError
from surefoot.common.signals import Signals
from surefoot.common.threads import use_single_blas_thread
from surefoot.evaluation.sensor_noise import SensorNoise
from surefoot.policies.base import Policy, step_policy
from surefoot.worlds.base import VectorEnv, World
from surefoot.worlds.capabilities import SupportsPausing, require_camera
from surefoot.worlds.factory import WorldLike, make_world
from surefoot.worlds.tasks import Reward

MAX_NUM_ENVS = 256  # more episodes than this are simulated in several batches
MAX_TRANSITIONS = 50_000_000


@dataclass(frozen=True)
class Rollout:
    """One episode from each parallel environment, time-major. Episode i ends at frame `lengths[i]`."""

    world: World
    states: np.ndarray  # (num_steps + 1, num_envs, state_dim)
    signals: np.ndarray  # (num_steps + 1, num_envs, num_signals); a frame has the action that led to it
    lengths: np.ndarray  # (num_envs,), in steps
    terminated: np.ndarray  # (num_envs,), whether the episode ended in a terminal state
    diverged: np.ndarray  # (num_envs,), whether the simulation diverged; that step is not in `lengths`
    # Each run-time command (num_steps + 1, num_envs); a frame has the command of the action that led to it.
    commands: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def valid_mask(self) -> np.ndarray:
        """The mask (num_steps + 1, num_envs) of the frames that belong to an episode."""
        return np.arange(len(self.states))[:, None] <= self.lengths

    def compute_rewards(self, reward: Reward) -> np.ndarray:
        """Return the rewards (num_steps, num_envs), which are zero after the end of an episode.

        If rewards can be negative, zero would favor divergence, so the steps after a divergence get the
        minimum reward of the rollout.
        """
        columns = self.world.signal_columns
        is_valid = self.valid_mask
        if is_valid.all():
            frames = self.signals[1:].reshape(-1, self.signals.shape[-1])
            commands = {name: values[1:].ravel() for name, values in self.commands.items()}
            return reward(Signals(columns, frames, commands)).reshape(-1, len(self.lengths))
        rewards = np.zeros(is_valid.shape)
        commands = {name: values[is_valid] for name, values in self.commands.items()}
        rewards[is_valid] = reward(Signals(columns, self.signals[is_valid], commands))
        rewards[~is_valid & self.diverged] = min(0.0, rewards.min())
        return rewards[1:]

    def with_terminations(self, is_terminal: np.ndarray) -> "Rollout":
        """Return a copy with each episode terminated at its first terminal frame after the initial one.

        `is_terminal` is a mask (num_steps + 1, num_envs).
        """
        is_terminal = (is_terminal & self.valid_mask)[1:]
        has_terminal = is_terminal.any(axis=0)
        return replace(
            self,
            lengths=np.where(has_terminal, 1 + is_terminal.argmax(axis=0), self.lengths),
            terminated=self.terminated | has_terminal,
            diverged=self.diverged & ~has_terminal,
        )

    def split_envs(self, num_groups: int) -> list["Rollout"]:
        """Return `num_groups` rollouts, each with an equal number of consecutive environments."""
        return [
            replace(
                self,
                states=self.states[:, indices],
                signals=self.signals[:, indices],
                lengths=self.lengths[indices],
                terminated=self.terminated[indices],
                diverged=self.diverged[indices],
                commands={name: values[:, indices] for name, values in self.commands.items()},
            )
            for indices in np.split(np.arange(len(self.lengths)), num_groups)
        ]

    def flatten_frames(self, values: np.ndarray) -> np.ndarray:
        """Return the valid frames of `values` (num_steps + 1, num_envs, ...), episode after episode."""
        return values.swapaxes(0, 1)[self.valid_mask.T]

    def to_episodes(self) -> Episodes:
        world = self.world
        signals = Signals(world.signal_columns, self.signals)
        is_last = np.arange(len(self.states))[:, None] == self.lengths
        actions = np.roll(signals.stack(world.actions), -1, axis=0)  # `Episodes` has the action taken next
        actions[is_last] = 0
        num_diverged = int(self.diverged.sum())
        divergence_note = f"{num_diverged} episodes were truncated because the simulation diverged"
        return Episodes(
            observations=self.flatten_frames(signals.stack(world.observation)),
            actions=self.flatten_frames(actions),
            states=self.flatten_frames(self.states),
            terminals=self.flatten_frames(is_last),
            absorbing=self.flatten_frames(is_last & self.terminated),
            state_layout=world.state_layout,
            period=world.period,
            notes=(divergence_note,) if num_diverged else (),
            commands={
                name: self.flatten_frames(np.concatenate([values[1:], values[-1:]]))
                for name, values in self.commands.items()
            },
        )


def require_policy(policy: object) -> Policy:
    """Return `policy`, or raise `SurefootError` if it is not a `Policy`."""
    if not isinstance(policy, Policy):
        raise SurefootError(
            f"a {type(policy).__name__} is not a policy; get one from model.prompt or load_policy"
        )
    return policy


def collect_rollout(
    world: World,
    policy: Policy,
    initial_states: np.ndarray,
    max_steps: int,
    num_threads: int | None = None,
    step_callback: Callable[[VectorEnv, np.ndarray], object] | None = None,
    commands: CommandSchedule | None = None,
    sensor_noise: SensorNoise | None = None,
    detect_terminal: Callable[[Signals], np.ndarray] | None = None,
) -> Rollout:
    """Run one episode of at most `max_steps` from each of `initial_states`, in parallel.

    `step_callback` is called before each action, with the environment and the mask (num_envs,) of the
    episodes that have not ended. `commands` must include the policy's, and may include others for a reward.
    `sensor_noise` is added to what the policy observes, and not to the rollout's signals.
    `detect_terminal` returns the mask (num_envs,) of the episodes to terminate. With it, an episode that has
    ended is no longer simulated.
    """
    policy = require_policy(policy).bind_to_world(world)
    camera = require_camera(world) if policy.observes_images else None
    obs_names = () if camera else policy.require_world().observation
    obs_columns = np.array([world.signal_columns[name] for name in obs_names], int)

    num_envs = len(initial_states)
    env = world.create_env(num_envs, num_threads)
    result = env.reset(initial_states)
    states = np.zeros((max_steps + 1, *result.states.shape))
    signals = np.zeros((max_steps + 1, *result.signals.shape), dtype=np.float32)
    states[0] = result.states
    signals[0] = result.signals
    lengths = np.zeros(num_envs, dtype=int)
    is_active = np.ones(num_envs, dtype=bool)
    terminated = np.zeros(num_envs, dtype=bool)
    diverged = np.zeros(num_envs, dtype=bool)
    command_frames = commands.expand_to_frames(max_steps) if commands else {}
    policy_commands = {name: values for name, values in command_frames.items() if name in policy.commands}
    noise_frames = sensor_noise.generate_frames(policy, max_steps) if sensor_noise else None
    pausable_env = env if detect_terminal and isinstance(env, SupportsPausing) else None
    memory = None
    with use_single_blas_thread():
        for step in range(1, max_steps + 1):
            if step_callback:
                step_callback(env, is_active)
            obs = camera.render_images(env) if camera else result.signals.take(obs_columns, axis=1)
            if noise_frames is not None:
                obs += noise_frames[step - 1]
            command = {name: values[step] for name, values in policy_commands.items()} or None
            actions, memory = step_policy(policy, obs, memory, np.full(num_envs, step == 1), command)
            result = env.step(actions)
            states[step] = result.states
            signals[step] = result.signals
            diverged |= is_active & result.diverged
            is_active &= ~result.diverged
            lengths += is_active
            is_terminal = result.terminated
            if detect_terminal:
                is_terminal = is_terminal | detect_terminal(Signals(world.signal_columns, result.signals))
            terminated |= is_active & is_terminal
            is_active &= ~(is_terminal | result.truncated)
            if not is_active.any():
                break
            if pausable_env:
                pausable_env.pause_envs(~is_active)
    return Rollout(world, states, signals, lengths, terminated, diverged, command_frames)


def record(world: WorldLike, policy: Policy, steps: int = 5000, *, seed: int = 0) -> Episodes:
    """Record a policy's transitions in simulation.

    Args:
        world: The world to simulate, or anything that `make_world` accepts.
        policy: The policy to run. Its run-time commands, if any, are sampled as in `evaluate`, and logged.
        steps: The exact number of transitions, in episodes of at most `world.episode_steps`.
        seed: The seed of the initial states and the commands.

    Returns:
        The episodes, which `adapt` and `identify` accept as a log.
    """
    world = make_world(world)
    return collect_transitions(world, policy, steps, np.random.default_rng(seed), world.episode_steps)


def collect_transitions(
    world: World,
    policy: Policy,
    num_transitions: int,
    rng: np.random.Generator,
    max_episode_steps: int,
    explore: bool = False,
) -> Episodes:
    """Return exactly `num_transitions` transitions. `explore` widens the initial state distribution."""
    if not 0 < num_transitions <= MAX_TRANSITIONS:
        raise SurefootError(f"steps must be between 1 and {MAX_TRANSITIONS:,}, not {num_transitions:,}")
    max_num_envs = world.scripted_dataset_size.max_num_envs if world.scripted_dataset_size else MAX_NUM_ENVS
    spec = require_policy(policy).commands
    batches = []
    num_remaining = num_transitions
    while num_remaining:
        num_envs = min(max_num_envs, -(-num_remaining // max_episode_steps))
        initial_states = world.sample_initial_states(rng, num_envs, explore)
        commands = CommandSchedule.sample(spec, rng, num_envs, max_episode_steps, world.period)
        num_steps = min(max_episode_steps, num_remaining)
        rollout = collect_rollout(world, policy, initial_states, num_steps, commands=commands)
        if not rollout.lengths.any():
            raise SurefootError(f"the physics of {world.name} diverges at the first step; check the dynamics")
        lengths = np.diff(np.minimum(rollout.lengths.cumsum(), num_remaining), prepend=0)
        truncated_rollout = replace(
            rollout,
            lengths=np.where(lengths > 0, lengths, -1),  # -1 also drops the initial frame
            terminated=rollout.terminated & (lengths == rollout.lengths),
        )
        batches.append(truncated_rollout.to_episodes())
        num_remaining -= int(lengths.sum())
    return Episodes.concatenate(batches)
