"""The energy score (Gneiting and Raftery, 2007) of an ensemble of replays from perturbed starts.

The error of one replay favors dynamics that are insensitive to the start, such as a high ground friction.
The energy score subtracts half of the ensemble's own spread, and so is lowest near the true dynamics.
"""

from typing import NamedTuple

import numpy as np

from surefoot.identification.objective import ShootingObjective

START_PERTURBATIONS = (0.006, 0.1)  # standard deviations of a position (rad, m) and of a velocity
MAX_SCALED_RESIDUAL = 10.0  # of a channel's noise, so that a diverged replay cannot outweigh the others


class EnsembleReplay(NamedTuple):
    """The replays of some candidates. The distances are means over channels, relative to their noise."""

    residuals: np.ndarray  # (candidates, members, windows, checkpoints, channels)
    errors: np.ndarray  # (candidates, windows): the mean distance of a member from the log
    spreads: np.ndarray  # (candidates, windows): the mean distance between two members

    @property
    def scores(self) -> np.ndarray:
        """(candidates, windows) the energy scores. Lower is better."""
        return self.errors - self.spreads / 2


def replay_ensemble(
    objective: ShootingObjective, parameters: np.ndarray, member_count: int
) -> EnsembleReplay:
    """Replay each row of `parameters` from the same `member_count` perturbations, at `objective.stride`."""
    stds = np.repeat(START_PERTURBATIONS, objective.world.model.nv)
    offsets = objective.rng.normal(0, stds, (member_count, len(objective.windows), len(stds)))
    residuals = objective.compute_residuals(
        parameters.repeat(member_count, axis=0), np.tile(offsets, (len(parameters), 1, 1)), objective.stride
    )
    residuals = residuals.reshape(len(parameters), member_count, *residuals.shape[1:])
    scaled = residuals / objective.estimate_noise(residuals.reshape(-1, *residuals.shape[-2:]))
    scaled = scaled[..., objective.is_measured].clip(-MAX_SCALED_RESIDUAL, MAX_SCALED_RESIDUAL)
    distances = np.abs(scaled[:, :, None] - scaled[:, None]).mean(axis=(-2, -1))
    return EnsembleReplay(
        residuals,
        errors=np.abs(scaled).mean(axis=(1, 3, 4)),
        spreads=distances.sum(axis=(1, 2)) / (member_count * (member_count - 1)),
    )
