"""The off-policy training iteration, in which one thread collects episodes while another learns.

An iteration's random numbers come from (seed, iteration), and its episodes are complete, so the weights
and the replay buffer are all that a checkpoint needs for an exact resume.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from surefoot.common import storage
from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError
from surefoot.common.settings import PretrainSettings
from surefoot.common.threads import get_core_count
from surefoot.nn import IGNORED_INPUT_SCALE, SavedMembers, SavedModule, get_saved_arrays, load_saved_arrays
from surefoot.policies.exploration import CorrelatedRandomPolicy, NoisyPolicy
from surefoot.policies.latent_policy import LatentPolicy
from surefoot.policies.numpy_mlp import NumpyMLP
from surefoot.training.off_policy.agents import OffPolicyAgent
from surefoot.training.off_policy.collection import ExperienceCollector
from surefoot.training.off_policy.critic_losses import TransitionBatch, sum_discounted_rewards
from surefoot.training.off_policy.dynamics_sampler import DynamicsSampler
from surefoot.training.off_policy.objective import Objective
from surefoot.training.off_policy.replay_buffer import Experience, NStepWindows, ReplayBuffer
from surefoot.worlds.base import World
from surefoot.worlds.capabilities import repeat_actions, require_simulator
from surefoot.worlds.mujoco.symmetry import MirrorSymmetry, find_mirror_symmetries

NUM_RANDOM_ITERATIONS = 4  # of random actions, before there is a policy
MAX_DIVERGED_FRACTION = 0.75  # of an iteration's episodes; below it, they are only truncated
BATCHES_PER_SAMPLE = 16  # sampled together, which amortizes the overhead of each NumPy call
NOISE_FACTOR_RANGE = (0.2, 1.8)  # multiplies `AgentSettings.noise` in each exploration episode


def create_initialization_rng(seed: int) -> np.random.Generator:
    """Return the generator of a run's first episodes. An iteration uses the streams 0 and 1."""
    return np.random.default_rng([seed, 0, 2])


class OffPolicyTrainer(SavedModule):
    """Trains an agent on an objective, online or from a fixed dataset.

    Args:
        world: The world to train in.
        objective: The latents and rewards to train on.
        dynamics_sampler: The dynamics of the episodes, and their contexts.
        settings: The hyperparameters.
        seed: The seed of every iteration's random numbers.
        generator: The source of the initial weights.
        offline_size: The number of rows of the dataset, or None to explore online.
        context_dim: The dimension of the agent's context, if it is not the dynamics sampler's.
    """

    def __init__(
        self,
        world: World,
        objective: Objective,
        dynamics_sampler: DynamicsSampler,
        settings: PretrainSettings,
        seed: int,
        generator: torch.Generator,
        offline_size: int | None = None,
        context_dim: int | None = None,
    ) -> None:
        super().__init__()
        if offline_size:
            _check_offline_settings(settings)
        self.world = world
        self.objective = objective
        self.dynamics_sampler = dynamics_sampler
        self.settings = settings
        self.seed = seed
        self.is_offline = bool(offline_size)
        self.collector = ExperienceCollector(objective, dynamics_sampler)
        self._exploration_world = repeat_actions(world, settings.hold)
        self._symmetries = _require_symmetries(world) if settings.mirror_after else []

        sampled_context_dim = len(dynamics_sampler.context_bounds[0])
        self.agent: OffPolicyAgent = objective.get_agent_factory()(
            world,
            objective.latent_dim,
            context_dim or sampled_context_dim,
            settings.agent if self.is_offline else replace(settings.agent, cloning=0.0),
            objective.create_critic_loss(),
            generator,
        )
        capacity = offline_size or settings.capacity
        self.replay_buffer = ReplayBuffer(world, capacity, objective.embedding_dim, sampled_context_dim)
        self.num_iterations = 0
        self.num_transitions = 0
        # On the CPU this shares the buffer's memory. On a GPU it is a copy, updated at each iteration.
        self._device_critic_obs = torch.from_numpy(self.replay_buffer.critic_observations)
        self._num_uploaded = 0

    def get_saved_members(self) -> SavedMembers:
        return {"skills": self.objective, "agent": self.agent}

    @property
    def num_updates(self) -> int:
        return self.num_iterations * self.settings.updates

    def move_to_device(self, device: torch.device) -> None:
        """Run the updates on `device`. Simulation and relabeling stay on the CPU."""
        self.agent.move_to_device(device)
        self._device_critic_obs = self._device_critic_obs.to(device)

    def add_random_episodes(self, rng: np.random.Generator) -> None:
        """Add the episodes of random actions with which online training starts."""
        for _ in range(NUM_RANDOM_ITERATIONS):
            initial_states = self.world.sample_initial_states(rng, self.settings.episodes, explore=True)
            self._add_random_rollouts(
                self._exploration_world, initial_states, self.settings.episode_steps, rng
            )

    def fit_normalizer(self) -> None:
        """Fit the normalizer of the critic observations to the replay buffer."""
        if not self.num_transitions:
            raise SurefootError(
                f"the physics of {self.world.name} diverges at the first step; try a smaller timestep"
            )
        normalizer = self.objective.normalizer
        normalizer.fit(self.replay_buffer.critic_observations[: len(self.replay_buffer)])
        if self.settings.hold > 1:
            # Force signals depend on the last action, so they differ when deployed with no action repeat.
            is_state_derived = self.world.is_state_derived(self.world.critic_observation)
            normalizer.scale[torch.from_numpy(~is_state_derived)] = IGNORED_INPUT_SCALE

    def run_iteration(self, progress: float = 0.0) -> dict[str, float]:
        """Run `settings.updates` updates and, online, `settings.episodes` episodes. Return the metrics."""
        update_rng = np.random.default_rng([self.seed, self.num_iterations, 0])
        metrics = self._prepare_iteration(update_rng)
        if self.is_offline:
            metrics |= self._run_updates(update_rng)
        else:
            exploration_rng = np.random.default_rng([self.seed, self.num_iterations, 1])
            with ThreadPoolExecutor(1) as executor:
                exploration = executor.submit(
                    self._collect_exploration_episodes, self.export_actor(averaged=False), exploration_rng
                )
                metrics |= self._run_updates(update_rng)
                experience, exploration_metrics = exploration.result()
            if experience.num_diverged > MAX_DIVERGED_FRACTION * self.settings.episodes:
                raise SurefootError(
                    f"the physics diverged in {experience.num_diverged} of {self.settings.episodes} "
                    "episodes; any earlier checkpoint is unchanged. Try a smaller timestep"
                )
            self._add_experience(experience)
            metrics |= exploration_metrics
        self.num_iterations += 1
        return metrics

    def export_actor(self, averaged: bool = True) -> NumpyMLP:
        """Return the policy network on raw inputs. Its moving average has less variance between updates."""
        return self.agent.export_policy(self.objective.normalizer, averaged)

    def to_arrays(self) -> storage.Arrays:
        """Return all the state that an exact resume needs."""
        return {
            **storage.add_prefix("weights", get_saved_arrays(self)),
            **storage.add_prefix("replay", self.replay_buffer.to_arrays()),
            "counts": np.array([self.num_iterations, self.num_transitions]),
        }

    def load_arrays(self, arrays: storage.Arrays) -> None:
        """Restore what `to_arrays` returned."""
        load_saved_arrays(self, storage.select_by_prefix("weights", arrays))
        self.replay_buffer.load_arrays(storage.select_by_prefix("replay", arrays))
        self.num_iterations, self.num_transitions = arrays["counts"].tolist()

    def _prepare_iteration(self, rng: np.random.Generator) -> dict[str, float]:
        """Hook that runs before each iteration's updates. It returns metrics."""
        return {}

    def _add_random_rollouts(
        self, world: World, initial_states: np.ndarray, max_steps: int, rng: np.random.Generator
    ) -> None:
        """Add an episode of random actions in `world` from each of `initial_states`."""
        policy = CorrelatedRandomPolicy(world, rng)
        dynamics = self.dynamics_sampler.sample_dynamics(rng, len(initial_states))
        self._add_experience(
            self.collector.collect_episodes(world, policy, initial_states, dynamics, max_steps)
        )

    def _add_experience(self, experience: Experience) -> None:
        self.replay_buffer.add(experience)
        self.num_transitions += len(experience.episodes.transition_indices) * self.settings.hold
        for mirrored_experience in experience.mirrored:
            self.replay_buffer.add(mirrored_experience)

    def _sample_initial_states(self, rng: np.random.Generator) -> np.ndarray:
        """Return the initial states of exploration, `settings.revisit` of them from the replay buffer."""
        states = self.world.sample_initial_states(rng, self.settings.episodes, explore=True)
        num_revisited = round(self.settings.revisit * len(states))
        if num_revisited and self.num_transitions and self.world.has_physics_state:
            indices = self.replay_buffer.sample_indices(rng, num_revisited)
            states[:num_revisited] = self.replay_buffer.states[indices]
        return states

    def _collect_exploration_episodes(
        self, actor: NumpyMLP, rng: np.random.Generator
    ) -> tuple[Experience, dict[str, float]]:
        """Return episodes of random training latents, each with its own noise level, and their metrics."""
        settings = self.settings
        num_envs = settings.episodes
        training_latents = self.objective.get_training_latents()
        latent_indices = rng.integers(len(training_latents), size=num_envs)
        initial_states = self._sample_initial_states(rng)
        noise_factors = rng.uniform(*NOISE_FACTOR_RANGE, (num_envs, 1))
        noise_std = (settings.agent.noise * noise_factors).astype(np.float32)
        dynamics = self.dynamics_sampler.sample_dynamics(rng, num_envs)
        contexts = self.dynamics_sampler.context(dynamics)
        policy = LatentPolicy(self._exploration_world, actor, training_latents[latent_indices], contexts)
        experience = self.collector.collect_episodes(
            self._exploration_world,
            NoisyPolicy(policy, noise_std, rng),
            initial_states,
            dynamics,
            settings.episode_steps,
            latent_indices,
            num_threads=max(1, get_core_count() - torch.get_num_threads()),
        )
        if self.num_updates >= settings.mirror_after:
            mirrored = [
                self.collector.mirror_episodes(experience.episodes, dynamics, symmetry)
                for symmetry in self._symmetries
            ]
            experience = replace(experience, mirrored=tuple(mirrored))
        return experience, {
            "explore/reward": self.objective.compute_mean_reward(experience),
            "explore/episode_steps": len(experience.episodes) / num_envs - 1,
            "explore/diverged": experience.num_diverged,
        }

    def _sample_windows(self, rng: np.random.Generator, num_windows: int) -> tuple[NStepWindows, np.ndarray]:
        """Return windows of the replay buffer, and the context of each."""
        indices = self.replay_buffer.sample_indices(rng, num_windows)
        windows = self.replay_buffer.get_windows(indices, self.objective.window_steps)
        return windows, self.replay_buffer.contexts[indices].astype(np.float32)

    def _upload_new_observations(self) -> None:
        """Copy the critic observations that were added since the last call to the GPU."""
        buffer = self.replay_buffer
        start_index = max(self._num_uploaded, buffer.num_added - buffer.capacity)
        indices = np.arange(start_index, buffer.num_added) % buffer.capacity
        device = self._device_critic_obs.device
        self._device_critic_obs[indices] = torch.from_numpy(buffer.critic_observations[indices]).to(device)
        self._num_uploaded = buffer.num_added

    def _iterate_batches(self, rng: np.random.Generator) -> Iterator[TransitionBatch]:
        """Yield batches on the agent's device, indefinitely."""
        buffer = self.replay_buffer
        device = self._device_critic_obs.device
        if device.type != "cpu":
            self._upload_new_observations()

        def to_device(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array).to(device)

        while True:
            windows, contexts = self._sample_windows(rng, BATCHES_PER_SAMPLE * self.settings.agent.batch)
            latents, rewards = self.objective.label_windows(buffer, windows, contexts, rng)
            step_mask = to_device(windows.step_mask.astype(np.float32))
            discounted_rewards, discounts = sum_discounted_rewards(
                to_device(rewards), step_mask, self.agent.discount
            )
            final_indices = windows.next_indices[:, -1]
            indices = np.stack([windows.start_indices, windows.next_indices[:, 0], final_indices])
            critic_obs, next_critic_obs, final_critic_obs = self.objective.normalizer(
                self._device_critic_obs[indices]
            )
            batches = TransitionBatch(
                critic_obs=critic_obs,
                actions=to_device(buffer.actions[windows.start_indices]),
                latents=to_device(latents),
                contexts=to_device(contexts),
                rewards=discounted_rewards,
                discounts=discounts,
                terminated=to_device(buffer.absorbing[final_indices]),
                next_critic_obs=next_critic_obs,
                final_critic_obs=final_critic_obs,
            )
            chunks = (field.chunk(BATCHES_PER_SAMPLE) for field in batches)
            yield from itertools.starmap(TransitionBatch, zip(*chunks, strict=True))

    def _run_updates(self, rng: np.random.Generator) -> dict[str, float]:
        """Run one iteration's updates, and return the metrics of the last."""
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        batches = self._iterate_batches(rng)
        for update_index in range(self.num_updates, self.num_updates + self.settings.updates):
            metrics = self.agent.update(next(batches), update_index, generator)
        return {name: value.mean().item() for name, value in metrics.items()}


def _check_offline_settings(settings: PretrainSettings) -> None:
    for name, is_set in {"hold": settings.hold > 1, "mirror_after": bool(settings.mirror_after)}.items():
        if is_set:
            raise SurefootError(
                f"{format_argument(f'settings.{name}')} applies to online exploration, and this run "
                "trains on offline data; leave it out"
            )


def _require_symmetries(world: World) -> list[MirrorSymmetry]:
    argument = format_argument("settings.mirror_after")
    symmetries = find_mirror_symmetries(require_simulator(world, argument))
    if not symmetries:
        raise SurefootError(
            f"{world.name} has no mirror symmetry, which needs a symmetric robot with a free base, alone on "
            f"level ground; leave out {argument}"
        )
    return symmetries
