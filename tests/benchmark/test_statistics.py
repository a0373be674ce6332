import numpy as np
import pytest
import scipy.stats

from surefoot.benchmark.statistics import compute_score_statistics


@pytest.fixture
def scores():
    """(num_seeds, cells_per_seed), correlated within each seed."""
    rng = np.random.default_rng(0)
    return rng.exponential(size=(5, 8)) + rng.normal(size=(5, 1))


def test_interquartile_mean_averages_middle_half(scores):
    assert compute_score_statistics(scores)["iqm"] == pytest.approx(np.sort(scores.ravel())[10:30].mean())


def test_mean_interval_matches_t_interval_over_seeds(scores):
    expected = scipy.stats.ttest_1samp(scores.mean(axis=1), 0).confidence_interval()
    interval = compute_score_statistics(scores)["mean_interval"]
    np.testing.assert_allclose(interval, expected, atol=0.03 * np.ptp(expected))


def test_single_seed_has_no_interval(scores):
    assert compute_score_statistics(scores[:1]).keys() == {"mean", "iqm"}
