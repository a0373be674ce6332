"""The adaptive search, on failure curves with known margins."""

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from surefoot.margins.threshold import ThresholdSearch


def run_search(compute_probability, rng, nominal_failure_count=0):
    search = ThresholdSearch(np.arange(32) < nominal_failure_count)
    for _ in range(8):
        for severity in search.propose_severities(4):
            search.add_outcome(severity, rng.random() < compute_probability(severity))
    return search


@pytest.mark.parametrize(("std", "base_rate"), [(0.05, 0), (0.3, 0), (0.1, 0.1)])
def test_interval_covers_margin_of_gaussian_failure_curve(std, base_rate):
    rng = np.random.default_rng(0)
    margins = np.geomspace(0.04, 0.7, 10)
    estimates = []
    for margin in margins:
        mean = margin * (1 - std * ndtri(0.2))

        def compute_probability(severity, mean=mean, margin=margin):
            return base_rate + (1 - base_rate) * ndtr((severity - mean) / (std * margin))

        estimates.append(run_search(compute_probability, rng, 32 * base_rate).compute_estimate())
    medians, lows, highs = np.transpose(estimates)
    assert ((lows < margins) & (margins < highs)).sum() >= 9
    assert np.median(np.abs(medians / margins - 1)) < 0.15


def test_search_without_failures_converges_beyond_the_range():
    search = run_search(lambda _: 0, np.random.default_rng(0))
    assert search.has_converged
    assert search.compute_estimate().low > 1


def test_interval_reaches_nominal_if_every_change_fails():
    assert run_search(lambda _: 1, np.random.default_rng(0)).compute_estimate().low == 0
