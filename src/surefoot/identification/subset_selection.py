"""Stepwise selection of the parameters that changed, on a quadratic model of the cost."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from surefoot.identification.quadratic_model import QuadraticModel

SHORTLIST_SIZE = 3  # additions whose bounded cost is computed, out of those with the best unbounded gain


def rank_pairs(model: QuadraticModel, allowed: np.ndarray, count: int) -> list[np.ndarray]:
    """Return masks of the `count` pairs of `allowed` parameters that give the lowest unbounded cost."""
    pairs = np.array(list(combinations(np.flatnonzero(allowed), 2)))
    precision = model.information + np.diag(model.prior_precisions)
    linear_terms = model.linear_term[pairs]
    solutions = np.linalg.solve(precision[pairs[:, :, None], pairs[:, None]], linear_terms[..., None])[..., 0]
    gains = np.sum(solutions * linear_terms, axis=1)
    return [np.isin(np.arange(len(allowed)), pair) for pair in pairs[np.argsort(-gains)[:count]]]


def select_subset(
    model: QuadraticModel,
    initial: np.ndarray,
    penalties: np.ndarray,
    max_size: int,
    required: np.ndarray | bool = False,
    groups: Sequence[tuple[np.ndarray, float]] = (),
) -> np.ndarray:
    """Return the active set with the lowest cost plus penalties that a local search finds.

    The search starts from `initial` and again from `required`, since a wrong early choice can need several
    others to support it.

    Args:
        model: The cost.
        initial: (parameters,) the current active set.
        penalties: (parameters,) the cost of making each parameter active; infinite to exclude it.
        max_size: The most parameters that may be added one at a time.
        required: (parameters,) parameters that are always active, at no penalty.
        groups: Masks that may be added whole, each with one penalty in place of its members'.
    """
    required = np.broadcast_to(required, initial.shape)

    def get_singles(active: np.ndarray) -> np.ndarray:
        return active & ~np.any([required, *(mask for mask, _ in groups if active[mask].all())], axis=0)

    def compute_penalized_cost(active: np.ndarray) -> float:
        group_penalty = sum(penalty for mask, penalty in groups if active[mask].all())
        return model.compute_cost(active) + penalties[get_singles(active)].sum() + group_penalty

    def generate_additions(active: np.ndarray) -> Iterator[np.ndarray]:
        gains = np.where(active, -np.inf, model.compute_cost_reductions(active) - penalties)
        for index in np.argsort(-gains)[:SHORTLIST_SIZE]:
            if gains[index] > 0:
                yield active | (np.arange(len(active)) == index)

    def generate_neighbors(active: np.ndarray) -> Iterator[np.ndarray]:
        singles = np.flatnonzero(get_singles(active))
        if len(singles) < max_size:
            yield from generate_additions(active)
        for mask, _ in groups:
            yield (active & ~mask) | required if active[mask].all() else active | mask
        for removed in (*combinations(singles, 1), *combinations(singles, 2)):
            reduced = active & ~np.isin(np.arange(len(active)), removed)
            yield reduced
            yield from generate_additions(reduced)

    def search_locally(active: np.ndarray) -> np.ndarray:
        while True:
            best = min(generate_neighbors(active), key=compute_penalized_cost, default=active)
            if compute_penalized_cost(best) >= compute_penalized_cost(active) - 1e-3:
                return active
            active = best

    starts = [required.copy()]
    initial = (initial & np.isfinite(penalties)) | required
    if get_singles(initial).sum() <= 2 * max_size:
        starts.insert(0, initial)
    return min(map(search_locally, starts), key=compute_penalized_cost)
