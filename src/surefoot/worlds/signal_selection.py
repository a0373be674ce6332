"""Removal of constant and redundant signals from a default observation or task prior."""

from collections.abc import Iterable

import numpy as np

from surefoot.common.signals import Signals

MAX_SIGNAL_CORRELATION = 0.95  # above this, a task signal is redundant


def select_uncorrelated_signals(
    candidates: Iterable[str], sample: Signals, max_correlation: float
) -> list[str]:
    """Return the `candidates` that vary over `sample`, without those correlated with an earlier selection."""
    selected_z_scores: dict[str, np.ndarray] = {}
    for name in candidates:
        values = sample[name].astype(float)
        if values.std() > 1e-5 * max(1.0, abs(values.mean())):
            z_scores = (values - values.mean()) / values.std()
            if all(abs(np.mean(z_scores * other)) <= max_correlation for other in selected_z_scores.values()):
                selected_z_scores[name] = z_scores
    return list(selected_z_scores)
