"""Forward selection of the few points on which an expert is stored. See docs/mathematics.md.

A prediction costs in proportion to the points that are kept.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solve_triangular

Coefficients = Float[np.ndarray, "points outputs"]

# The numbers of points that an expert may keep.
SIZES = np.arange(32, 193, 16)
# The error of pruning is the sum, over a cell's rows, of the squared change in the mean divided by the predictive
# variance. It may be this constant plus this multiple of the error that remains with the most points.
_MOST_ERROR, _FLOOR_FACTOR = 1.5, 1.2
_JITTER = 1e-11


class LeastSquares(NamedTuple):
    """The loss |design c - target|² + cᵀ penalty c - 2 cᵀ shift, of the coefficients c of the candidate points."""

    design: Float[np.ndarray, "probes points"]
    target: Float[np.ndarray, "probes outputs"]
    penalty: Float[np.ndarray, "points points"]
    shift: Coefficients


class Ranking(NamedTuple):
    """An expert's points in the order of forward selection, with what is needed to fit any number of the first ones."""

    loss: LeastSquares
    order: Int[np.ndarray, " ranked"]
    factor: Float[np.ndarray, "ranked ranked"]  # the upper Cholesky factor of their normal equations
    projections: Float[np.ndarray, "ranked outputs"]  # of the target, on the orthonormalised points

    @classmethod
    def of(cls, loss: LeastSquares, count: int, leading: Sequence[int] = ()) -> Self:
        """Add `count` points one at a time: the `leading` ones, and then each time the one that lowers the loss most.

        This is a pivoted Cholesky factorisation of the normal equations.
        """
        normal, pulls = loss.design.T @ loss.design + loss.penalty, loss.target.T @ loss.design + loss.shift.T
        # The selection favours points that are nearly combinations of earlier ones, so rounding errors could grow.
        normal[np.diag_indices_from(normal)] += _JITTER * normal.diagonal().max()
        lengths = normal.diagonal().copy()
        factor, projections = np.zeros((count, len(normal))), np.zeros((count, len(pulls)))
        order = np.zeros(count, int)
        for step in range(count):
            gains = np.vecdot(pulls.T, pulls.T) / lengths
            gains[order[:step]] = -1
            order[step] = best = leading[step] if step < len(leading) else gains.argmax()
            size = lengths[best] ** 0.5
            factor[step] = column = (normal[best] - factor[:step, best] @ factor[:step]) / size
            projections[step] = pulls[:, best] / size
            pulls -= projections[step, :, None] * column
            lengths -= column * column
            lengths[best] = np.inf
        return cls(loss, order, np.triu(factor[:, order]), projections)

    def errors(self) -> Float[np.ndarray, " ranked"]:
        """Return the squared error |design c - target|² that each number of points leaves."""
        basis = solve_triangular(self.factor, self.loss.design[:, self.order].T, trans="T", check_finite=False)
        fits = np.cumsum(basis[..., None] * self.projections[:, None], axis=0)
        return np.sum((fits - self.loss.target) ** 2, axis=(1, 2))

    def coefficients(self, count: int) -> Coefficients:
        """Return the coefficients of the first `count` points."""
        return solve_triangular(self.factor[:count, :count], self.projections[:count], check_finite=False)


def sufficient_size(rankings: Sequence[Ranking]) -> int:
    """Return the fewest points with which these experts' mean error is close to that with all ranked points."""
    errors = np.mean([ranking.errors() for ranking in rankings], axis=0)
    # A part of the error stays with any number of points, since no pseudo-input lies exactly on a row.
    tolerable = _MOST_ERROR + _FLOOR_FACTOR * errors[-1]
    return next((int(size) for size in SIZES[len(errors) >= SIZES] if errors[size - 1] <= tolerable), len(errors))
