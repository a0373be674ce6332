"""Bayesian adaptive estimation of the severity at which episodes start to fail.

This is a psychometric staircase in the manner of QUEST (Watson and Pelli, 1983). It departs from that method
in estimating the curve's width too, and in placing a batch of trials at posterior quantiles. A severity is in
(0, 1], and an episode fails with the probability

    base_rate + (1 - base_rate) * sigmoid(log(severity / margin) / width + logit(FAILURE_PROBABILITY)).

The margin, the width and the base rate have a joint posterior on a grid. Each has a log-uniform prior.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

FAILURE_PROBABILITY = 0.2  # at the margin, of the episodes that do not fail in nominal physics
PROBE_PROBABILITY = 0.3  # the failure probability at which trials are placed
MIN_PASS_PROBABILITY = 0.002  # so that one easy episode does not exclude a margin
CONFIDENCE = 0.95
MIN_MARGIN = 0.005
MAX_MARGIN = 2.0  # a margin above 1 is beyond the tested range
CONVERGED_RATIO = 1.1  # of the interval's bounds

_LOG_MARGINS = np.linspace(np.log(MIN_MARGIN), np.log(MAX_MARGIN), 400)[:, None, None]
_WIDTHS = np.geomspace(0.01, 0.4, 10)[:, None]
_BASE_RATES = np.geomspace(0.002, 0.3, 6)


class ThresholdEstimate(NamedTuple):
    """The posterior median of the margin and its credible interval, as severities."""

    median: float
    low: float
    high: float


class ThresholdSearch:
    """The posterior of one margin, given the outcomes of the episodes so far."""

    def __init__(self, nominal_failures: np.ndarray) -> None:
        """`nominal_failures` (num_episodes,) is the mask of failures at severity 0, for the base rate."""
        likelihoods = np.where(nominal_failures[:, None], _BASE_RATES, 1 - _BASE_RATES)
        self._log_posterior = np.tile(np.log(likelihoods).sum(axis=0), (len(_LOG_MARGINS), len(_WIDTHS), 1))

    def add_outcome(self, severity: float, has_failed: bool) -> None:
        """Update the posterior with one episode."""
        logits = (np.log(severity) - _LOG_MARGINS) / _WIDTHS + logit(FAILURE_PROBABILITY)
        pass_probabilities = (1 - _BASE_RATES) * np.maximum(expit(-logits), MIN_PASS_PROBABILITY)
        self._log_posterior += np.log(1 - pass_probabilities if has_failed else pass_probabilities)

    def propose_severities(self, count: int) -> np.ndarray:
        """Return the severities (count,) of the next episodes, in increasing order."""
        weights = softmax(self._log_posterior).sum(axis=2)
        levels = _LOG_MARGINS + _WIDTHS * (logit(PROBE_PROBABILITY) - logit(FAILURE_PROBABILITY))
        quantiles = (np.arange(count) + 0.5) / count
        selected = np.quantile(levels.ravel(), quantiles, weights=weights.ravel(), method="inverted_cdf")
        return np.minimum(np.exp(selected), 1.0)

    def compute_estimate(self) -> ThresholdEstimate:
        """Return the estimate. Its `low` is 0 if the interval reaches the smallest margin on the grid."""
        weights = softmax(self._log_posterior).sum(axis=(1, 2))
        quantiles = [0.5, (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        log_margins = np.interp(quantiles, weights.cumsum() - weights / 2, _LOG_MARGINS.ravel())
        median, low, high = np.exp(log_margins).tolist()
        return ThresholdEstimate(median, low if low > CONVERGED_RATIO * MIN_MARGIN else 0.0, high)

    @property
    def has_converged(self) -> bool:
        """Whether the interval is narrow, or lies beyond the tested range."""
        estimate = self.compute_estimate()
        return estimate.low >= 1 or estimate.high < CONVERGED_RATIO * estimate.low
