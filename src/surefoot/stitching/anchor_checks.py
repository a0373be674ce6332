"""Checks on the anchors' latents that detect constant, misaligned or unpaired anchors."""

import numpy as np

from surefoot.common.errors import SurefootError
from surefoot.stitching.scoring import compute_r2

PROJECTION_DIM = 48  # of the random projection in which rows are compared with their neighbors
MIN_ALIGNMENT_ROWS = 5 * PROJECTION_DIM
MAX_ALIGNMENT_ROWS = 3000
LAGS = (0, -1, 1, -2, 2)  # in rows; a tie goes to the earliest
MIN_PAIRING_ROWS = 100  # with fewer, a low R² may only mean too few anchors
MIN_PAIRED_R2 = 0.02


def check_latents_vary(latents: np.ndarray, label: str) -> None:
    """Raise SurefootError if all rows of `latents` are equal. `label` names the agent."""
    if np.ptp(latents, axis=0).max() <= 1e-6 * np.abs(latents[0]).max():
        raise SurefootError(
            f"{label} outputs the same latent for every anchor; "
            "provide varied anchors, in the scale that it was trained on"
        )


def check_row_alignment(source_latents: np.ndarray, target_latents: np.ndarray) -> None:
    """Raise SurefootError if shifting the target rows by one of LAGS halves the linear regression error."""
    if len(source_latents) < MIN_ALIGNMENT_ROWS:
        return
    rng = np.random.default_rng(0)
    source = _project_randomly(source_latents[:MAX_ALIGNMENT_ROWS], rng)
    target = _project_randomly(target_latents[:MAX_ALIGNMENT_ROWS], rng)
    rows = np.arange(max(LAGS), len(source) - max(LAGS))
    basis = np.linalg.qr(np.column_stack([source[rows], np.ones(len(rows))]))[0]
    errors = {lag: 1 - compute_r2(basis @ (basis.T @ target[rows + lag]), target[rows + lag]) for lag in LAGS}
    best_lag = min(errors, key=errors.__getitem__)
    if errors[best_lag] < errors[0] / 2 - 1e-4:
        raise SurefootError(
            f"the anchors are not paired: row i of encoder_obs matches row i{best_lag:+} of controller_obs; "
            "shift one of the arrays"
        )


def check_anchors_paired(best_latent_r2: float, num_anchors: int) -> None:
    """Raise SurefootError if the best map predicts almost none of the held-out latents' variance."""
    if num_anchors >= MIN_PAIRING_ROWS and best_latent_r2 < MIN_PAIRED_R2:
        raise SurefootError(
            "the anchors are not paired, or the two encoders share no information: the best held-out R^2 is "
            f"{best_latent_r2:.3f}, below {MIN_PAIRED_R2}. Row i of encoder_obs and of controller_obs must "
            "show the same state"
        )


def _project_randomly(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return latents @ rng.standard_normal((latents.shape[1], PROJECTION_DIM), np.float32).astype(float)
