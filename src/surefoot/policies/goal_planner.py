"""Goal-directed latents, recomputed at every step, with midpoint planning for distant goals (HILP).

    z = (phi(w) - phi(s)) / |phi(w) - phi(s)|,   w = argmin_w max(|phi(w) - phi(s)|, |phi(w) - phi(g)|)

The subgoal w is a state from the model's sample. The path to it is bisected again while it is further
than `MAX_SUBGOAL_DISTANCE`.
"""

from dataclasses import dataclass

import numpy as np

from surefoot.common import storage
from surefoot.policies.numpy_mlp import NumpyMLP, normalize_rms

MAX_SUBGOAL_DISTANCE = 25.0  # in embedding space, where one control step covers about 1
MAX_BISECTIONS = 3
RMS_EPSILON = 1e-12


@dataclass(frozen=True)
class GoalPlanner:
    """Maps an observation to the latent that points at the goal, or at a subgoal on the way to it."""

    encoder: NumpyMLP  # phi: observation to embedding
    goal: np.ndarray  # (latent_dim,), the goal's embedding
    waypoints: np.ndarray  # (num_waypoints, latent_dim), candidate subgoals; empty disables planning
    base_latent: np.ndarray  # (latent_dim,), the latent regressed for the goal, before adaptation

    @property
    def num_bisections(self) -> int:
        return MAX_BISECTIONS if len(self.waypoints) else 0

    def __call__(
        self, obs: np.ndarray, latent: np.ndarray, goal_offsets: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Return the actor's latents (num_envs, latent_dim) for `obs` (num_envs, obs_dim).

        The adaptation offset, `latent - base_latent`, is added to each direction. `goal_offsets`
        (num_envs, latent_dim) move the goal, for a task with commands.
        """
        embeddings = self.encoder(obs)
        subgoals = np.broadcast_to(self.goal + goal_offsets, embeddings.shape)
        start_distances = self._compute_squared_distances(embeddings)
        for _ in range(self.num_bisections):
            costs = np.maximum(start_distances, self._compute_squared_distances(subgoals))
            midpoints = self.waypoints[costs.argmin(axis=1)]
            is_far = np.square(subgoals - embeddings).sum(axis=1, keepdims=True) > MAX_SUBGOAL_DISTANCE**2
            subgoals = np.where(is_far, midpoints, subgoals)
        directions = normalize_rms(subgoals - embeddings, RMS_EPSILON)
        return normalize_rms(directions + latent - self.base_latent, RMS_EPSILON)

    def _compute_squared_distances(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the squared distances (num_envs, num_waypoints) from `embeddings` to the waypoints."""
        return np.square(embeddings[:, None] - self.waypoints).sum(axis=-1)

    def to_arrays(self) -> storage.Arrays:
        arrays = {"goal": self.goal, "waypoints": self.waypoints, "origin": self.base_latent}
        return arrays | storage.add_prefix("encoder", self.encoder.to_arrays())

    @staticmethod
    def from_arrays(arrays: storage.Arrays) -> "GoalPlanner":
        encoder = NumpyMLP.from_arrays(storage.select_by_prefix("encoder", arrays))
        return GoalPlanner(encoder, arrays["goal"], arrays["waypoints"], arrays["origin"])
