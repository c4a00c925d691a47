"""A cliff is a jump in the target. It is modelled by the sign of a latent GP, which the last layer gets as an input."""

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Column, Rows
from stratagp.core.namespace import xp
from stratagp.core.parameters import Part
from stratagp.gp.kernel import squared_distances
from stratagp.gp.posterior import Posterior

Sides = Float[np.ndarray, " rows"]  # -1 or 1
_SURE = 8.0  # How far a training row pulls the probit towards its own side of the cliff, in standard deviations.
# The radius in `reaches`, as a share of the distance from a row to its nearest neighbour.
_REACH = 0.15


def reaches(x: Rows) -> Column:
    """Return, for each training row, the squared radius within which points are taken to be on its side of the cliff.

    The radius is a small share of the distance to the nearest different row.
    """
    among = squared_distances(x, x)
    return _REACH**2 * np.where(among > 1e-12, among, np.inf).min(axis=1)


def side_scores(mean: Column, variance: Column, x: Rows, known: Rows, sides: Sides, reach: Column) -> Column:
    """Return the probit of the chance that each row of x is on side 1, from the GP's mean and variance there.

    Near a `known` training row, it is pushed towards that row's side, which the approximate posterior may miss.
    """
    nearness = xp.exp(-xp.minimum(0.5 * squared_distances(x, known) / reach, 60))
    return mean / xp.sqrt(variance) + _SURE * xp.sum(nearness * sides, axis=1)


class Cliff(Part):
    latent: Posterior
    sides: Sides  # the side of each of the GP's training rows, or zeros if it is on pseudo-inputs
    blur: float = 0.0  # the std of noise on the GP. Only files of format 3 have any, for a target with two branches
    # The GP's true posterior is skewed away from zero, so its Gaussian approximation gives the wrong side far too much
    # probability. To correct that, a probit s is replaced by s + sharpening × s⁵.
    sharpening: float = 0.0

    def with_sides(self, x: Rows) -> Rows:
        """Return x with one more column: each row's likelier side of the cliff, -1 or 1."""
        return np.c_[x, np.where(self.scores(x)[0] < 0, -1.0, 1.0)]

    def scores(self, x: Rows) -> tuple[Column, Column]:
        """Return the probit of the chance of side 1, and the GP's standard deviation, including any `blur`."""
        mean, variance = self.latent.marginals(x)
        if self.blur:
            return mean / (std := np.sqrt(variance + self.blur**2)), std
        scores = mean / np.sqrt(variance)
        if self.sides.any():
            scores = side_scores(mean, variance, x, self.latent.x, self.sides, reaches(self.latent.x))
        return scores * (1 + self.sharpening * (scores**2) ** 2), np.sqrt(variance)
