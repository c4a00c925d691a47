"""The exact GP, conditioned on up to a few thousand rows."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.namespace import sine
from stratagp.core.parameters import Part, replace, to_numpy
from stratagp.gp.kernel import (
    TILE_CELLS,
    Features,
    Hyperparameters,
    InputMap,
    Matrix,
    matern_with_slopes,
    squared_distances,
)
from stratagp.gp.sites import JITTER, Sites
from stratagp.gp.solution import Normals, Solution, Values

Draws = Float[np.ndarray, "draws rows *outputs"]
_N_WAVES = 1024
# The noise variance in `supposing` and `fantasy`. With more, the optimiser would suggest a noisy point again.
_SUPPOSED_NOISE = 1e-6
# A posterior covariance is a difference of two covariances, so rounding can make it slightly indefinite.
_INHERITED_JITTER = 1e-7
# The spacing of the grid in `smooth_mean`, in lengthscales, or in the runs' standard deviations if those are shorter. A
# finer grid has less jitter, but a solver steps across its lines more often.
_GRID = 2.0**-11
# The most by which `smooth_mean` may differ from the plain mean, in the target's standard deviations.
_MOST_SMOOTHING = 1e-6


def inherited_covariance(other: "Posterior | None", multiple: float, a: Rows, b: Rows | None = None) -> Matrix | float:
    """Return multiple² times the posterior covariance of `other` between a and b, or 0 if there is no `other`.

    Without b, it is the covariance within a, plus jitter.
    """
    if other is None:
        return 0.0
    width, jitter = other.x.shape[1], _INHERITED_JITTER * np.eye(len(a)) if b is None else 0
    return multiple**2 * (other.covariance(a[:, :width], (a if b is None else b)[:, :width]) + jitter)


class Prepared(NamedTuple):
    scaled: Features
    solution: Solution


class Posterior(Part):
    """An exact GP, conditioned on Gaussian observations (`sites`) at the rows x.

    With an `inherited` GP, such as that of a cheaper fidelity, f also includes `multiple` times that GP's error. That
    GP sees only the first columns of each row.
    """

    inputs: InputMap
    kernel: Hyperparameters
    x: Rows
    sites: Sites
    inherited: "Posterior | None" = None
    multiple: float = 0.0
    prepared: Prepared | None = None

    def scaled(self, x: Rows) -> Features:
        return self.kernel.scaled(self.inputs(x.astype(self.x.dtype, copy=False)))

    def prepare(self, dtype: str = "float64") -> Self:
        """Return a copy that caches the factorised covariance. Without it, every method factorises again."""
        if self.prepared:
            return self
        ready, scaled = replace(self, inherited=self.inherited and self.inherited.prepare()), self.scaled(self.x)
        prior = self.kernel.upper_triangle(scaled) + inherited_covariance(ready.inherited, self.multiple, self.x)
        ready = replace(ready, prepared=Prepared(scaled, self.sites.solve(prior, self.kernel)))
        return ready if dtype == "float64" else to_numpy(ready, dtype)

    @property
    def _work(self) -> Prepared:
        return self.prepared or self.prepare()._work

    @property
    def solution(self) -> Solution:
        return self._work.solution

    def leave_one_out(self) -> Normals:
        """Return each training target's distribution given the other rows, noise included."""
        return self.solution.leave_one_out(self.sites.targets)

    def _across(self, x: Rows, scaled: Features) -> Float[np.ndarray, "new rows"]:
        return self.kernel.covariance(scaled, self._work.scaled) + inherited_covariance(
            self.inherited, self.multiple, x, self.x
        )

    def mean(self, x: Rows) -> Values:
        """Return the mean of f at any number of rows, which is much quicker than `marginals`."""
        coefficients = (ready := self.prepare()).solution.coefficients
        step = max(TILE_CELLS // len(self.x), 64)
        return by_blocks(lambda tile: ready._across(tile, ready.scaled(tile)) @ coefficients, x, step)

    def smooth_mean(self, x: Rows) -> Cells:
        """Return the mean of f at a few rows, free of the jitter that would mislead a solver's finite differences.

        Exact runs give huge coefficients that nearly cancel, and these magnify the kernel's rounding. So the kernel is
        evaluated at the nearest point of a fine grid, where its rounding stays the same while the row moves. The
        small change from there, by the midpoint rule, has little rounding of its own.
        """
        ready, scaled = self.prepare(), self.scaled(x)
        points, kernel, coefficients = (
            ready._work.scaled,
            self.kernel,
            ready.solution.coefficients.reshape(len(self.x), -1),
        )
        grid = _GRID * np.clip(points.stationary.std(axis=0), 1e-9, 1)
        anchors = np.rint(scaled.stationary / grid) * grid
        steps = scaled.stationary - anchors
        way = anchors + np.array([0.0, 0.5, 1.0])[:, None, None] * steps
        values, slopes = matern_with_slopes(squared_distances(way, points.stationary), kernel.smoothness)
        changes = slopes[1] * (np.vecdot(steps, way[1])[:, None] - steps @ points.stationary.T)
        direct = values @ (kernel.variance * coefficients)
        smooth = direct[0] + changes @ (2 * kernel.variance * coefficients)
        # Between two runs that are very close and differ, the function is too sharp for the midpoint rule.
        mean = np.where(np.abs(smooth - direct[2]) < _MOST_SMOOTHING, smooth, direct[2])
        mean = mean + coefficients.sum(axis=0) + scaled.linear @ (points.linear.T @ coefficients)
        if ready.inherited is None:
            return mean
        return mean + inherited_covariance(ready.inherited, self.multiple, x, self.x) @ coefficients

    def marginals(self, x: Rows) -> tuple[Values, Column]:
        """Return the posterior mean and variance of f at the rows x."""
        ready, scaled = self.prepare(), self.scaled(x)
        prior = self.kernel.variances(scaled) * (1 + JITTER)
        if other := ready.inherited:
            prior += self.multiple**2 * other.marginals(x[:, : other.x.shape[1]])[1]
        mean, variance = ready.solution.marginals(ready._across(x, scaled), prior)
        return mean, np.maximum(variance, 1e-14)

    def covariance(self, a: Rows, b: Rows) -> Matrix:
        ready, left, right = self.prepare(), self.scaled(a), self.scaled(b)
        prior = self.kernel.covariance(left, right) + inherited_covariance(ready.inherited, self.multiple, a, b)
        return (
            prior - ready.solution.whitened(ready._across(a, left)) @ ready.solution.whitened(ready._across(b, right)).T
        )

    def supposing(self, x: Rows, y: Column) -> Self:
        """Return the posterior that also knows f to be y at the rows x, with almost no noise."""
        old, weight = self.sites, np.full(len(y), max(self.kernel.noise / _SUPPOSED_NOISE, 1))
        sites = Sites(np.r_[old.targets, y], np.r_[old.weight, weight], np.r_[old.variance, 0 * y])
        return replace(self, x=np.vstack([self.x, x]), sites=sites, prepared=None).prepare()

    def fantasy(self, generator: np.random.Generator) -> Self:
        """Draw f at the training rows, and return the posterior given that draw as almost noise-free targets."""
        weight = np.maximum(self.sites.weight, self.kernel.noise / _SUPPOSED_NOISE)
        variances, axes = np.linalg.eigh(self.covariance(self.x, self.x))
        deviations = axes @ (np.sqrt(np.maximum(variances, 0)) * generator.normal(size=len(axes)))
        return replace(self, sites=Sites.of(self.marginals(self.x)[0] + deviations, weight), prepared=None).prepare()

    def _error_features(self, generator: np.random.Generator) -> Callable[[Rows], Matrix]:
        """Return a map from rows to features which, with standard normal weights, give a draw of f minus its mean.

        They are random features of the prior, minus the GP's prediction of them from the training rows (Wilson et al.
        2020). A finite number of them misjudges the small variance near those rows, so each row's features are
        rescaled to give its exact posterior variance.
        """
        kernel, other, df = self.kernel, self.inherited, 2 * self.kernel.smoothness
        waves = generator.normal(size=(len(kernel.inverse_lengthscales), _N_WAVES))
        waves /= np.sqrt(generator.chisquare(df, _N_WAVES) / df)
        phases, noise = generator.uniform(0, 2 * np.pi, _N_WAVES), np.sqrt(self.sites.noise(kernel))
        of_other = other and other._error_features(generator)

        def features(x: Rows) -> Matrix:
            scaled = self.scaled(x)
            heights = np.sqrt(2 * kernel.variance / _N_WAVES) * sine(scaled.stationary @ waves + (phases + np.pi / 2))
            inherited = self.multiple * of_other(x[:, : other.x.shape[1]]) if other and of_other else x[:, :0]
            return np.c_[heights, scaled.linear, np.ones(len(x)), inherited]

        at_rows = self.solution.whitener @ np.c_[features(self.x), np.diag(noise)]

        def of_rows(x: Rows) -> Matrix:
            white = self.solution.whitened(self._across(x, self.scaled(x)))
            left = np.pad(features(x), ((0, 0), (0, len(noise)))) - white @ at_rows
            return left * np.sqrt(self.marginals(x)[1] / np.maximum(np.sum(left**2, axis=1), 1e-300))[:, None]

        return of_rows

    def deviations(self, count: int, generator: np.random.Generator) -> Callable[[Rows], Draws]:
        """Draw `count` functions from the posterior, minus its mean. Draw i does not depend on `count`."""
        features = self.prepare()._error_features(generator)
        weights = generator.normal(size=(count, *self.sites.targets.shape[1:], features(self.x[:1]).shape[1]))
        return lambda x: np.moveaxis(weights @ features(x).T, -1, 1)
