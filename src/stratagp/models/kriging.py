"""Exact GPs on a view of the rows, in NumPy, where no shape costs a compilation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.linalg import inverse_factor
from stratagp.models.members import Matrix, matern, squared_distances
from stratagp.models.views import Features

Draws = Float[np.ndarray, "draws rows"]
BLOCK_ROWS = 512
_N_WAVES = 1024
# That of a value which is only supposed. With more, a noisy objective would get the same point again.
_SUPPOSED_NOISE = 1e-6
# Below this ratio of noise to signal, a Cholesky factor in float32 loses the noise to rounding.
_FLOAT32_NOISE_RATIO = 1e-3
_JITTER, _INHERITED_JITTER = 1e-10, 1e-7


class Observations(NamedTuple):
    features: Features
    y: Float[np.ndarray, "rows outputs"]
    weight: Float[np.ndarray, " rows"]
    groups: Int[np.ndarray, " rows"] | None = None

    def take(self, rows: Int[np.ndarray, " some"] | slice) -> "Observations":
        groups = None if self.groups is None else self.groups[rows]
        return Observations(self.features.take(rows), self.y[rows], self.weight[rows], groups)

    def share_group(self, other: "Observations") -> Bool[np.ndarray, "rows others"] | bool:
        return self.groups is not None and other.groups is not None and self.groups[:, None] == other.groups

    def random_block(self, generator: np.random.Generator) -> Int[np.ndarray, " some"]:
        """With groups, a few rows of a group at a time, so that both many groups and their likeness show."""
        order = generator.permutation(len(self.y))
        if self.groups is not None:
            order = order[np.argsort(self.groups[order], kind="stable")]
            order = order[np.argsort(generator.random(len(order))[np.arange(len(order)) // 4], kind="stable")]
        return order[:BLOCK_ROWS]


class Hyperparameters(NamedTuple):
    """k(a, b) = variance × Matérn(|(a - b) × inverse_lengthscales|) + Σ linear_variances × a × b + 1.

    Two rows of one group have `group_variance` more.
    """

    smoothness: float
    inverse_lengthscales: Float[np.ndarray, " stationary"]
    variance: float
    linear_variances: Float[np.ndarray, " linear"]
    noise: float
    group_variance: float = 0.0

    def covariance(self, a: Observations, b: Observations) -> Matrix:
        """Without the noise, in float64."""
        left, right = self.scaled(a.features), self.scaled(b.features)
        stationary = self.variance * matern(squared_distances(left.stationary, right.stationary), self.smoothness)
        return stationary + left.linear @ right.linear.T + 1 + self.group_variance * a.share_group(b)

    def _signal_variances(self, scaled: Features) -> Column:
        return self.variance + 1 + np.sum(scaled.linear**2, axis=1) + self.group_variance

    def variances(self, rows: Observations) -> Float[np.ndarray, " rows"]:
        """With the noise."""
        scaled = self.scaled(rows.features)
        return self._signal_variances(scaled) + self.noise_and_dtype(rows, scaled)[0]

    def with_noise(self, rows: Observations) -> Matrix:
        """The covariance of the rows' targets."""
        covariance = self.covariance(rows, rows)
        np.fill_diagonal(covariance, self.variances(rows))
        return covariance

    def scaled(self, features: Features) -> Features:
        return Features(
            features.stationary * self.inverse_lengthscales, features.linear * np.sqrt(self.linear_variances)
        )

    def noise_and_dtype(
        self, rows: Observations, scaled: Features
    ) -> tuple[Float[np.ndarray, " rows"], np.dtype[np.floating]]:
        """Each row's noise variance, and the precision that the rows' covariance needs."""
        signal = self._signal_variances(scaled)
        noise = self.noise / rows.weight + _JITTER * signal
        # Few rows are quick either way, and in float64 a change of units leaves the fit as it was.
        is_coarse = len(noise) >= BLOCK_ROWS and np.min(noise / signal) > _FLOAT32_NOISE_RATIO
        return noise, np.dtype(np.float32 if is_coarse else np.float64)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The function may hold a multiple of the error of an `inherited` GP, which sees the first columns of each row."""

    view: Callable[[Rows], Features]
    kernel: Hyperparameters
    x: Rows
    y: Column
    weight: Column
    inherited: "Posterior | None" = None
    multiple: float = 0.0

    def _observations(self, x: Rows) -> Observations:
        return Observations(self.view(x), x[:, :0], np.full(len(x), np.inf))

    @cached_property
    def _rows(self) -> Observations:
        return self._observations(self.x)._replace(weight=self.weight)

    def inherited_covariance(self, x: Rows) -> Matrix | float:
        """Between its own rows and x."""
        if (other := self.inherited) is None:
            return 0.0
        return self.multiple**2 * other.covariance(self.x[:, : other.x.shape[1]], x[:, : other.x.shape[1]])

    @cached_property
    def _whitener(self) -> Float[np.ndarray, "rows rows"]:
        prior = self.kernel.with_noise(self._rows) + self.inherited_covariance(self.x)
        # A difference of covariances is positive only up to its rounding.
        return inverse_factor(prior + _INHERITED_JITTER * self.multiple**2 * np.eye(len(prior)))

    def _white(self, x: Rows, new: Observations) -> Matrix:
        return self._whitener @ (self.kernel.covariance(self._rows, new) + self.inherited_covariance(x))

    def _std(self, x: Rows, new: Observations, white: Matrix) -> Column:
        variance = self.kernel.variances(new) - np.sum(white**2, axis=0)
        if other := self.inherited:
            variance += (self.multiple * other.marginals(x[:, : other.x.shape[1]])[1]) ** 2
        return np.sqrt(np.maximum(variance, 1e-14))

    def marginals(self, x: Rows) -> tuple[Column, Column]:
        """The mean and the standard deviation."""
        white = self._white(x, new := self._observations(x))
        return (self._whitener @ self.y) @ white, self._std(x, new, white)

    def covariance(self, a: Rows, b: Rows) -> Matrix:
        left, right = self._observations(a), self._observations(b)
        prior = self.kernel.covariance(left, right) + replace(self, x=a).inherited_covariance(b)
        return prior - self._white(a, left).T @ self._white(b, right)

    def supposing(self, x: Rows, y: Column) -> Self:
        weight = np.r_[self.weight, np.full(len(y), max(self.kernel.noise / _SUPPOSED_NOISE, 1))]
        return replace(self, x=np.vstack([self.x, x]), y=np.r_[self.y, y], weight=weight)

    def fantasy(self, generator: np.random.Generator) -> Self:
        """As if its rows had been measured without noise, and had given one draw of the function."""
        weight = np.maximum(self.weight, self.kernel.noise / _SUPPOSED_NOISE)
        variances, axes = np.linalg.eigh(self.covariance(self.x, self.x))
        deviations = axes @ (np.sqrt(np.maximum(variances, 0)) * generator.normal(size=len(axes)))
        return replace(self, y=self.marginals(self.x)[0] + deviations, weight=weight)

    def leave_one_out_errors(self) -> Column:
        return self._whitener.T @ (self._whitener @ self.y) / np.sum(self._whitener**2, axis=0)

    def _error_features(self, generator: np.random.Generator) -> Callable[[Rows], Matrix]:
        """Random features of the prior, less what the GP makes of their values at the rows (Wilson et al. 2020).

        So few features miss what little variance is left near the rows, so that is scaled to be exact.
        """
        kernel, other, df = self.kernel, self.inherited, min(2 * self.kernel.smoothness, 1e6)
        waves = generator.normal(size=(len(kernel.inverse_lengthscales), _N_WAVES))
        waves /= np.sqrt(generator.chisquare(df, _N_WAVES) / df)
        phases, noise = generator.uniform(0, 2 * np.pi, _N_WAVES), np.sqrt(kernel.noise / self.weight)
        of_other = other and other._error_features(generator)

        def features(x: Rows) -> Matrix:
            scaled = kernel.scaled(self.view(x))
            heights = np.sqrt(2 * kernel.variance / _N_WAVES) * np.cos(scaled.stationary @ waves + phases)
            inherited = self.multiple * of_other(x[:, : other.x.shape[1]]) if other and of_other else x[:, :0]
            return np.c_[heights, scaled.linear, np.ones(len(x)), inherited]

        at_rows = self._whitener @ np.c_[features(self.x), np.diag(noise)]

        def of_rows(x: Rows) -> Matrix:
            white = self._white(x, new := self._observations(x))
            left = np.pad(features(x), ((0, 0), (0, len(noise)))) - white.T @ at_rows
            return left * (self._std(x, new, white) / np.maximum(np.linalg.norm(left, axis=1), 1e-150))[:, None]

        return of_rows

    def deviations(self, count: int, generator: np.random.Generator) -> Callable[[Rows], Draws]:
        """Of whole functions from the mean. Draw i does not depend on `count`."""
        features = self._error_features(generator)
        weights = generator.normal(size=(count, features(self.x[:1]).shape[1]))
        return lambda x: weights @ features(x).T
