"""A sample mean with its confidence interval."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from surefoot.common.storage import Record


class MeanEstimate(NamedTuple):
    """A sample mean with its Student-t confidence interval."""

    mean: float
    low: float
    high: float

    @staticmethod
    def from_samples(values: np.ndarray, confidence: float = 0.95) -> "MeanEstimate":
        mean = float(np.mean(values))
        t_quantile = stdtrit(len(values) - 1, (1 + confidence) / 2)  # scipy.stats is slow to import
        half_width = float(t_quantile * np.std(values, ddof=1) / np.sqrt(len(values)))
        return MeanEstimate(mean, mean - half_width, mean + half_width)

    def to_json(self) -> Record:
        return {"mean": self.mean, "low": self.low, "high": self.high}

    @staticmethod
    def from_json(record: Record) -> "MeanEstimate":
        return MeanEstimate(record["mean"], record["low"], record["high"])

    def __format__(self, sign: str) -> str:
        """Return "mean [low, high]". The format specification is a sign option, such as "+"."""
        decimals = 1 if abs(self.mean) >= 1 else 3
        if max(abs(self.low), abs(self.high)) >= 100:
            decimals = 0
        mean, low, high = (f"{value:{sign}.{decimals}f}" for value in self)
        return f"{mean} [{low}, {high}]"
