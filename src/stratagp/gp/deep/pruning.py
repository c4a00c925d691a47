"""Choosing the few points of an expert that reproduce its mean inside its own cell. See docs/mathematics.md.

An expert needs many points to learn from its rows, and most of them lie around the cell. A prediction costs in
proportion to the points that are kept.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solve_triangular

Coefficients = Float[np.ndarray, "points outputs"]

# The numbers of points that an expert may keep.
SIZES = np.arange(32, 193, 16)
# The error that pruning may add: its square over the predictive variance, summed over the rows of a cell.
_MOST_ERROR = 1.5


class Ranking(NamedTuple):
    """Points in the order of forward selection, with the least-squares fit on any number of the first."""

    order: Int[np.ndarray, " ranked"]
    factor: Float[np.ndarray, "ranked ranked"]  # the upper Cholesky factor of their normal equations
    projections: Float[np.ndarray, "ranked outputs"]  # of the expert's mean, on the orthonormalised points
    errors: Float[np.ndarray, " ranked"]  # that each number of points leaves

    @classmethod
    def of(
        cls,
        design: Float[np.ndarray, "probes points"],
        penalty: Float[np.ndarray, "points points"],
        coefficients: Coefficients,
        count: int,
    ) -> Self:
        """Add `count` points one at a time, each the one that lowers |design e|² + eᵀ penalty e most.

        Here e is the change in the coefficients. This is a pivoted Cholesky factorisation of the normal equations,
        which works out only the columns that it chooses.
        """
        target = design @ coefficients
        pulls = (design.T @ target + penalty @ coefficients).T
        lengths = np.einsum("ij,ij->j", design, design) + penalty.diagonal()
        factor, projections = np.zeros((count, len(penalty))), np.zeros((count, len(pulls)))
        order, least = np.zeros(count, int), 1e-13 * lengths.max()
        for step in range(count):
            gains = np.where(lengths > least, np.sum(pulls**2, axis=0) / np.maximum(lengths, least), -1.0)
            order[step] = best = gains.argmax()
            if not gains[best] >= 0:  # Every other point is a combination of the chosen ones, up to rounding.
                break
            column = design[:, best] @ design + penalty[best] - factor[:step, best] @ factor[:step]
            factor[step], projections[step] = column / lengths[best] ** 0.5, pulls[:, best] / lengths[best] ** 0.5
            pulls -= projections[step, :, None] * factor[step]
            lengths -= factor[step] ** 2
            lengths[best] = 0
        upper = np.triu(factor[:, order])
        upper += np.diag(upper.diagonal() == 0)
        basis = solve_triangular(upper, design[:, order].T, trans="T", check_finite=False)
        fits = np.cumsum(basis[..., None] * projections[:, None], axis=0)
        return cls(order, upper, projections, np.sum((fits - target) ** 2, axis=(1, 2)))

    def coefficients(self, count: int) -> Coefficients:
        """Return the coefficients of the first `count` points."""
        return solve_triangular(self.factor[:count, :count], self.projections[:count], check_finite=False)


def sufficient_size(rankings: Sequence[Ranking]) -> int:
    """Return the fewest points with which these experts' mean error is tolerable, or else all that are ranked."""
    errors = np.mean([ranking.errors for ranking in rankings], axis=0)
    return next((int(size) for size in SIZES[len(errors) >= SIZES] if errors[size - 1] <= _MOST_ERROR), len(errors))
