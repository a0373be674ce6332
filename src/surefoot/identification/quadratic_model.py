"""The cost of a fit near its current estimate, as a quadratic in the parameters."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class QuadraticModel:
    """The cost x^T (information + diag(prior_precisions)) x - 2 linear_term^T x.

    The cost is twice a negative log-posterior, relative to the nominal model. A parameter that is not
    active is held at 0. Active sets are boolean masks over the parameters.
    """

    information: np.ndarray  # (parameters, parameters), from the data
    linear_term: np.ndarray  # (parameters,)
    prior_precisions: np.ndarray  # (parameters,)
    lower_bounds: np.ndarray  # (parameters,)
    upper_bounds: np.ndarray  # (parameters,)

    def scale_information(self, factor: float) -> "QuadraticModel":
        """Return the model for data whose noise variance is divided by `factor`."""
        return replace(self, information=factor * self.information, linear_term=factor * self.linear_term)

    def get_precision(self, active: np.ndarray) -> np.ndarray:
        """Return the (active, active) block of the posterior precision."""
        return self.information[np.ix_(active, active)] + np.diag(self.prior_precisions[active])

    def find_minimum(self, active: np.ndarray) -> np.ndarray:
        """Return the (parameters,) minimizer within the bounds.

        A parameter that crosses a bound is fixed there, and the others are solved again.
        """
        solution = np.zeros(len(active))
        free = active.copy()
        while free.any():
            solution[free] = 0
            remainder = self.linear_term[free] - self.information[free] @ solution
            solution[free] = np.linalg.solve(self.get_precision(free), remainder)
            clipped = np.where(free, np.clip(solution, self.lower_bounds, self.upper_bounds), solution)
            if (clipped == solution).all():
                break
            free &= clipped == solution
            solution = clipped
        return solution

    def compute_cost(self, active: np.ndarray) -> float:
        """Return the minimum cost with the parameters in `active` free."""
        solution = self.find_minimum(active)[active]
        cost = solution @ (self.get_precision(active) @ solution - 2 * self.linear_term[active])
        return float(cost)

    def compute_covariance(self, active: np.ndarray) -> np.ndarray:
        """Return the (parameters, parameters) posterior covariance, which is 0 outside `active`."""
        covariance = np.zeros_like(self.information)
        covariance[np.ix_(active, active)] = np.linalg.inv(self.get_precision(active))
        return covariance

    def compute_marginals(self, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each parameter's unbounded mean and variance when it is free together with `active`."""
        covariance = np.linalg.inv(self.get_precision(active))
        solution = covariance @ self.linear_term[active]
        coupling = self.information[:, active]
        explained = np.einsum("ij,ij->i", coupling @ covariance, coupling)
        variances = 1 / (np.maximum(np.diag(self.information) - explained, 0) + self.prior_precisions)
        means = variances * (self.linear_term - coupling @ solution)
        means[active] = solution
        variances[active] = np.diag(covariance)
        return means, variances

    def compute_cost_reductions(self, active: np.ndarray) -> np.ndarray:
        """Return how much each parameter lowers the cost when it is free together with `active`."""
        means, variances = self.compute_marginals(active)
        excess = means - np.clip(means, self.lower_bounds, self.upper_bounds)
        return (means**2 - excess**2) / variances
