"""One model of a simulator: a hidden layer that bends the inputs or splits them in two, under an exact GP."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from stratagp.common.shapes import Column, Rows
from stratagp.core.parameters import Part, replace
from stratagp.layers.jump import SURE
from stratagp.models.kriging import Draws, Hyperparameters, Posterior
from stratagp.models.members import squared_distances
from stratagp.models.views import Features

# As a share of the distance from a run to its nearest neighbour.
_REACH = 0.15


class Components(NamedTuple):
    """A mixture of normals for each row."""

    shares: Float[np.ndarray, "components rows"]
    means: Float[np.ndarray, "components rows"]
    variances: Float[np.ndarray, "components rows"]

    def mean_and_variance(self) -> tuple[Column, Column]:
        mean = np.sum(self.shares * self.means, axis=0)
        return mean, np.sum(self.shares * (self.variances + (self.means - mean) ** 2), axis=0)

    def as_draws(self, count: int) -> tuple[Draws, Draws]:
        """The means and variances of an even mixture with the same two moments."""
        order = np.argsort(self.means, axis=0, kind="stable")
        shares, means, variances = (np.take_along_axis(part, order, axis=0) for part in self)
        ends = count * np.cumsum(np.vstack([0 * shares[0], shares]), axis=0)
        overlaps = np.diff(np.clip(ends[:, None] - np.arange(count)[:, None], 0, 1), axis=0)
        return Components(overlaps, means[:, None], variances[:, None]).mean_and_variance()


def reaches(runs: Rows) -> Column:
    among = squared_distances(runs, runs)
    return _REACH**2 * np.where(among > 1e-12, among, np.inf).min(axis=1)


def nearness(x: Rows, runs: Rows) -> Float[np.ndarray, "rows runs"]:
    """1 at a run, and nothing well before the next one."""
    return np.exp(-np.minimum(0.5 * squared_distances(x, runs) / reaches(runs), 300))


class Lens(Part):
    """How a kernel sees a row: each input scaled, and for the stationary term first shifted by a sum of bumps."""

    stationary_scales: Float[np.ndarray, " width"]
    linear_scales: Float[np.ndarray, " width"]
    centres: Float[np.ndarray, "bumps width"]
    sharpness: Float[np.ndarray, "bumps width"]  # zero in the inputs that a bump ignores
    shifts: Float[np.ndarray, "bumps width"]

    @classmethod
    def plain(cls, width: int) -> Self:
        return cls(np.ones(width), np.ones(width), *np.zeros((3, 0, width)))

    def bumps(self, x: Rows) -> Float[np.ndarray, "rows bumps"]:
        weighted = self.sharpness * self.centres
        return np.exp(x @ weighted.T - 0.5 * (x**2 @ self.sharpness.T + np.sum(weighted * self.centres, axis=1)))

    def __call__(self, x: Rows) -> Features:
        return Features(x * self.stationary_scales + self.bumps(x) @ self.shifts, x * self.linear_scales)


class Kriging(Part):
    """What a model file holds of a `Posterior`."""

    lens: Lens
    kernel: tuple[Any, ...]  # the fields of `Hyperparameters`
    x: Rows
    y: Column
    weight: Column
    inherited: "Kriging | None" = None
    multiple: float = 0.0
    prepared: Posterior | None = None

    @property
    def posterior(self) -> Posterior:
        rows, inherited = (self.x, self.y, self.weight), self.inherited.posterior if self.inherited else None
        return self.prepared or Posterior(self.lens, Hyperparameters(*self.kernel), *rows, inherited, self.multiple)

    def prepare(self) -> Self:
        return replace(self, prepared=self.posterior)


class Interpolant(Part):
    """With a `boundary`, the sign of that hidden GP is one more input of the last, so that the function can jump."""

    last: Kriging
    boundary: Kriging | None = None
    inflation: float = 1.0  # of the variance, from held-out runs

    def _sure_scores(self, x: Rows) -> tuple[Column, Column]:
        """The boundary's mean over its std, and that std. It is approximate, but each run's side is known."""
        assert self.boundary is not None
        mean, std = self.boundary.posterior.marginals(x)
        return mean / std + SURE * nearness(x, self.boundary.x) @ self.last.x[:, -1], std

    def _sides(self, x: Rows) -> list[Rows]:
        return [x] if self.boundary is None else [np.c_[x, np.full(len(x), side)] for side in (-1, 1)]

    def components(self, x: Rows) -> Components:
        means, stds = np.stack([*map(self.last.posterior.marginals, self._sides(x))], axis=1)
        shares = np.ones((1, len(x))) if self.boundary is None else ndtr(np.outer([-1, 1], self._sure_scores(x)[0]))
        return Components(shares, means, self.inflation * stds**2)

    def function_draws(self, count: int, generator: np.random.Generator) -> Callable[[Rows], Draws]:
        posterior, streams = self.last.posterior, generator.spawn(2)
        deviations = posterior.deviations(count, streams[0])
        hidden = self.boundary and self.boundary.posterior.deviations(count, streams[1])

        def of_rows(x: Rows) -> Draws:
            sides = [posterior.marginals(rows)[0] + self.inflation**0.5 * deviations(rows) for rows in self._sides(x)]
            if not hidden:
                return sides[0]
            scores, std = self._sure_scores(x)
            return np.where(scores + hidden(x) / std < 0, *sides)

        return of_rows
