"""Means and interquartile means of scores, with bootstrap confidence intervals."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from surefoot.common.storage import Record

NUM_RESAMPLES = 2000
STATISTICS: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "iqm": functools.partial(scipy.stats.trim_mean, proportiontocut=0.25),
}


def compute_score_statistics(scores: np.ndarray) -> Record:
    """Return each of STATISTICS over `scores` (num_seeds, cells_per_seed), and its 95% interval.

    The bootstrap resamples whole seeds, because a seed's cells share their initial states. It understates
    the variance of a few seeds, so the interval has Bessel's correction and Student's t quantile. One seed
    gives no interval.
    """
    num_seeds = len(scores)
    seed_indices = np.random.default_rng(0).integers(num_seeds, size=(NUM_RESAMPLES, num_seeds))
    resamples = scores[seed_indices].reshape(NUM_RESAMPLES, -1)
    record: Record = {}
    for name, compute_statistic in STATISTICS.items():
        value = float(compute_statistic(scores.ravel()))
        record[name] = value
        if num_seeds > 1:
            quantile = scipy.stats.t.ppf(0.975, num_seeds - 1)
            bootstrap_std = compute_statistic(resamples, axis=-1).std()
            half_width = quantile * np.sqrt(num_seeds / (num_seeds - 1)) * bootstrap_std
            record[f"{name}_interval"] = [value - half_width, value + half_width]
    return record
