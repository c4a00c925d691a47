"""Mixtures of normals with unequal weights, and their approximation by mixtures with equal weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Cells, Rows

Draws = Float[np.ndarray, "draws rows outputs"]
Functions = Callable[[Rows], Draws]


class Modes(NamedTuple):
    """A weighted mixture of normals for each cell."""

    shares: Float[np.ndarray, "modes *cells"]
    means: Float[np.ndarray, "modes *cells"]
    variances: Float[np.ndarray, "modes *cells"]

    @classmethod
    def joined(cls, parts: list["Modes"], shares: Float[np.ndarray, " parts"]) -> "Modes":
        weighted = [part._replace(shares=share * part.shares) for part, share in zip(parts, shares, strict=True)]
        return cls(*map(np.concatenate, zip(*weighted, strict=True)))

    def mean_and_variance(self) -> tuple[Cells, Cells]:
        mean = np.sum(self.shares * self.means, axis=0)
        return mean, np.sum(self.shares * (self.variances + (self.means - mean) ** 2), axis=0)

    def as_draws(self, count: int) -> tuple[Draws, Draws]:
        """Return the means and variances of an equal mixture of `count` normals with the same mean and variance.

        The components are sorted by their means and cut into `count` slices of equal probability, each matched by one
        normal.
        """
        if count == 1:
            mean, variance = self.mean_and_variance()
            return mean[None], variance[None]
        order = np.argsort(self.means, axis=0, kind="stable")
        shares, means, variances = (np.take_along_axis(part, order, axis=0)[:, None] for part in self)
        ends = count * np.cumsum(shares, axis=0) - np.arange(count).reshape(-1, *[1] * (self.means.ndim - 1))
        overlaps = np.clip(ends, 0, 1) - np.clip(ends - count * shares, 0, 1)
        return Modes(overlaps, means, variances).mean_and_variance()
