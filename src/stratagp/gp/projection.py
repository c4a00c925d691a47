"""A GP on thousands of rows, approximated by a linear model on a few hundred features. See docs/mathematics.md."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.linalg import inverse_factor
from stratagp.gp.kernel import Hyperparameters, InputMap, Matrix, matern, squared_distances
from stratagp.gp.sites import Sites
from stratagp.gp.solution import Normals, Solution


class Projection(NamedTuple):
    """Finite features for the kernel: its Matérn term by Nyström's method, its linear term and its constant."""

    inputs: InputMap
    kernel: Hyperparameters
    places: Float[np.ndarray, "points stationary"]
    whitener: Float[np.ndarray, "points points"]

    @classmethod
    def onto(cls, inputs: InputMap, kernel: Hyperparameters, points: Rows) -> Self:
        places = kernel.scaled(inputs(points)).stationary
        among = matern(squared_distances(places, places), kernel.smoothness)
        return cls(inputs, kernel, places, inverse_factor(among + 1e-6 * np.eye(len(places))))

    def features(self, x: Rows) -> tuple[Matrix, Column]:
        """Return features whose weights have a standard normal prior, and the variance of f that they leave out."""
        stationary, linear = self.kernel.scaled(self.inputs(x))
        seen = matern(squared_distances(stationary, self.places), self.kernel.smoothness) @ self.whitener.T
        missed = self.kernel.variance * np.maximum(1 - np.sum(seen**2, axis=1), 0)
        return np.c_[np.sqrt(self.kernel.variance) * seen, linear, np.ones(len(x))], missed

    def regression(self, features: Matrix, missed: Column, sites: Sites) -> tuple[Column, Normals]:
        """Return the weights' posterior mean, and each target's distribution given the other rows, with its noise."""
        noise = sites.noise(self.kernel) + missed + self.kernel.group_variance
        weighted = features / np.sqrt(noise)[:, None]
        solution = Solution.of(weighted.T @ weighted + np.eye(features.shape[1]), (sites.targets / noise) @ features)
        unexplained = np.maximum(1 - np.sum(solution.whitened(weighted) ** 2, axis=1), 1e-9)
        errors = (sites.targets - features @ solution.coefficients) / unexplained
        left_out = Normals(sites.targets - errors, noise / unexplained)
        if sites.groups is not None:
            left_out = _with_offsets(left_out, errors, sites.groups, self.kernel.group_variance)
        return solution.coefficients, left_out


def _with_offsets(left_out: Normals, errors: Column, groups: Int[np.ndarray, " rows"], between: float) -> Normals:
    """Correct leave-one-out predictions by each group's offset, as estimated from the errors of its other rows."""
    precision = 1 / (within := left_out.variance - between)
    totals, weights = (np.bincount(groups, own)[groups] - own for own in (precision * errors, precision))
    return Normals(left_out.mean + totals / (weights + 1 / between), within + 1 / (weights + 1 / between))
