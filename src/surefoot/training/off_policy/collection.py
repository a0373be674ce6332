"""Collection of episodes in the form that the replay buffer stores."""

from dataclasses import dataclass, replace

import numpy as np

from surefoot.common.episodes import Episodes
from surefoot.common.signals import Signals
from surefoot.evaluation.rollout import collect_rollout
from surefoot.policies.base import Policy
from surefoot.training.off_policy.dynamics_sampler import DynamicsSampler
from surefoot.training.off_policy.objective import Objective
from surefoot.training.off_policy.replay_buffer import NO_LATENT, Experience
from surefoot.worlds.base import World
from surefoot.worlds.mujoco.symmetry import MirrorSymmetry


@dataclass(frozen=True)
class ExperienceCollector:
    """Runs episodes, and adds the embeddings of `objective` and the contexts of `dynamics_sampler`."""

    objective: Objective
    dynamics_sampler: DynamicsSampler

    def collect_episodes(
        self,
        world: World,
        policy: Policy,
        initial_states: np.ndarray,
        dynamics: np.ndarray,
        max_steps: int,
        latent_indices: np.ndarray | None = None,
        num_threads: int | None = None,
    ) -> Experience:
        """Return one episode for each row of `initial_states`, `dynamics` and `latent_indices`.

        `world` is the objective's, or a copy with action repeat or a scripted policy. An episode terminates
        if a joint exceeds its speed limit.
        """
        base_world = self.objective.world
        rollout = collect_rollout(
            world.with_dynamics(dynamics), policy, initial_states, max_steps, num_threads
        )
        rollout = rollout.with_terminations(base_world.detect_overspeed(rollout.states))
        signals = Signals(base_world.signal_columns, rollout.flatten_frames(rollout.signals))
        row_counts = rollout.lengths + 1
        return Experience(
            episodes=rollout.to_episodes(),
            critic_observations=signals.stack(base_world.critic_observation),
            latent_indices=NO_LATENT if latent_indices is None else latent_indices.repeat(row_counts),
            embeddings=self.objective.compute_embeddings(signals),
            contexts=self.dynamics_sampler.context(dynamics).repeat(row_counts, axis=0),
            num_diverged=int(rollout.diverged.sum()),
        )

    def mirror_episodes(
        self, episodes: Episodes, dynamics: np.ndarray, symmetry: MirrorSymmetry
    ) -> Experience:
        """Return `episodes` reflected by `symmetry`. `dynamics` has one row for each episode."""
        world = self.objective.world
        states = symmetry.states(episodes.states)
        actions = symmetry.actions(episodes.actions)
        signals = world.compute_signals(
            states, world.compute_previous_actions(states, actions, episodes.terminals)
        )
        episode_indices = episodes.terminals.cumsum() - episodes.terminals
        return Experience(
            episodes=replace(
                episodes, states=states, actions=actions, observations=signals.stack(world.observation)
            ),
            critic_observations=signals.stack(world.critic_observation),
            embeddings=self.objective.compute_embeddings(signals),
            contexts=self.dynamics_sampler.context(symmetry.dynamics(dynamics))[episode_indices],
        )
