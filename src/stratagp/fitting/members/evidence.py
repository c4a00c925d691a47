"""Fitting a member's kernel by the exact marginal likelihood of small blocks of rows."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import Bounds, minimize

from stratagp.core.linalg import inverse_factor
from stratagp.models.kriging import BLOCK_ROWS, Hyperparameters, Observations
from stratagp.models.members import Matrix, matern, matern_slope, squared_distances
from stratagp.models.views import Features

Vector = Float[np.ndarray, " parameters"]
# Ways to shift the rows' stationary features: each one's direction, and how far it takes each row.
Moves = tuple[Float[np.ndarray, "moves stationary"], Float[np.ndarray, "rows moves"]]

MOST_STEPS = 100
# Blocks of a large table stand for this many, against the prior. More would only fit their noise.
_MOST_BLOCKS = 4
_RATE = 0.15


@dataclass(frozen=True)
class KernelPrior:
    """Normal priors on logarithms. A lengthscale is the product of a shared, a column's and a feature's factor."""

    smoothness: float
    stationary_columns: Int[np.ndarray, " stationary"]  # numbered from 0
    linear_columns: Int[np.ndarray, " linear"]
    column_std: float
    feature_std: float
    least_noise: float
    # How many independent outputs each one counts as. The indicators of all classes hold one too many.
    output_weight: float = 1.0
    has_groups: bool = False
    # Of the shared lengthscale, the variance, the noise and the linear term.
    shared_stds: tuple[float, float, float, float] = (2, 2, 30, 30)
    usual_noise: float = 0.1  # the median of what is added to the least

    @property
    def sizes(self) -> list[int]:
        """Of the parameters' parts: five shared ones, and the factors of the columns, features and linear terms."""
        columns, linear = (groups.max(initial=-1) + 1 for groups in (self.stationary_columns, self.linear_columns))
        return [5, columns, len(self.stationary_columns), linear]

    @property
    def stds(self) -> Vector:
        stds = np.repeat([0.0, self.column_std, self.feature_std, self.column_std], self.sizes)
        stds[:5] = *self.shared_stds, 3 * self.has_groups
        return stds

    def hyperparameters(self, logs: Vector) -> Hyperparameters:
        shared_logs, columns, features, linear_columns = np.split(logs, np.cumsum(self.sizes[:-1]))
        scale, variance, noise, linear, between_groups = shared_logs
        # Rows lie about √(2 columns) apart.
        shared = scale - 0.5 * np.log(max(len(columns), 1) * (4 if self.smoothness == 0.5 else 1))
        return Hyperparameters(
            self.smoothness,
            np.exp(shared + columns[self.stationary_columns] + features),
            float(np.exp(variance)),
            0.1 / len(linear_columns) * np.exp(linear + 2 * linear_columns[self.linear_columns]),
            float(self.usual_noise * np.exp(noise) + self.least_noise),
            float(0.1 * np.exp(between_groups) * self.has_groups),
        )

    def evidence(self, logs: Vector, rows: Observations) -> tuple[float, Vector]:
        """The log marginal likelihood of the rows, but for a constant, and its gradient."""
        return self.evidence_with_slopes(logs, rows)[:2]

    def evidence_with_slopes(
        self, logs: Vector, rows: Observations, known: Matrix | None = None
    ) -> tuple[float, Vector, Matrix]:
        """And last the gradient by each row's stationary features. A `known` covariance is added to the kernel's."""
        kernel = self.hyperparameters(logs)
        scaled = kernel.scaled(rows.features)
        noise, dtype = kernel.noise_and_dtype(rows, scaled)
        # In float32, the distance between two equal rows would be far from zero.
        r2 = squared_distances(scaled.stationary, scaled.stationary).astype(dtype)
        stationary, linear, y = (array.astype(dtype) for array in (*scaled, rows.y))
        correlation = matern(r2, self.smoothness)
        covariance = kernel.variance * correlation + linear @ linear.T + 1
        if known is not None:
            covariance += known
        if self.has_groups:
            covariance += kernel.group_variance * (together := rows.share_group(rows))
        covariance[np.diag_indices(len(y))] += noise
        whitener = inverse_factor(covariance)
        precision = whitener.T @ whitener
        solved = precision @ y
        value = y.shape[1] * np.sum(np.log(np.diag(whitener))) - 0.5 * np.vdot(y, solved)

        by_covariance = 0.5 * (solved @ solved.T - y.shape[1] * precision)
        by_r2 = by_covariance * matern_slope(r2, correlation, self.smoothness)
        by_cell = 4 * kernel.variance * (by_r2.sum(axis=1)[:, None] * stationary - by_r2 @ stationary)
        by_feature = np.sum(by_cell * stationary, axis=0)
        by_linear = np.sum(by_covariance @ linear * linear, axis=0)
        by_noise = (kernel.noise - self.least_noise) * np.sum(np.diag(by_covariance) / rows.weight)
        gradient = np.r_[
            by_feature.sum(),
            kernel.variance * np.vdot(by_covariance, correlation),
            by_noise,
            by_linear.sum(),
            kernel.group_variance * np.sum(by_covariance * together) if self.has_groups else 0,
            np.bincount(self.stationary_columns, by_feature),
            by_feature,
            2 * np.bincount(self.linear_columns, by_linear),
        ]
        slopes = by_cell * kernel.inverse_lengthscales
        return self.output_weight * float(value), self.output_weight * gradient, self.output_weight * slopes


def _start(prior: KernelPrior, rows: Observations) -> Vector:
    """The best of a few, since the gradient vanishes far from a short lengthscale or from a strong linear term."""
    shared = [(0, 0, 0, 0), (1.5, 0, 0, 0), (3, 0, 0, 0), (0, -2, -2, 4), (0, -2, -2, 8), (0, -2, -2, 12)]
    starts = [np.pad(np.array(first, float), (0, sum(prior.sizes) - len(first))) for first in shared]
    return max(starts, key=lambda logs: prior.evidence(logs, rows)[0])


def fit_kernel(prior: KernelPrior, rows: Observations, seed: int) -> Hyperparameters:
    """By Adam. A large table gives random blocks, which show the trend, in turn with neighbours, which show detail."""
    generator, n_rows, stds = np.random.default_rng(seed), len(rows.y), prior.stds
    logs, n_steps = _start(prior, rows.take(slice(BLOCK_ROWS))), 60 if n_rows <= BLOCK_ROWS else MOST_STEPS
    # Neighbours are found in float32, which is enough to rank them.
    places = rows.features.stationary.astype(np.float32)
    squares, momentum, spread = places**2, 0 * logs, 0 * logs
    for step in range(1, n_steps + 1):
        if step % 2 and n_rows > 2 * BLOCK_ROWS:
            metric = prior.hyperparameters(logs).inverse_lengthscales.astype(np.float32) ** 2
            distances = squares @ metric - 2 * (places @ (metric * places[generator.integers(n_rows)]))
            block = np.argpartition(distances, BLOCK_ROWS)[:BLOCK_ROWS]
        else:
            block = rows.random_block(generator)
        gradient = min(n_rows / len(block), _MOST_BLOCKS) * prior.evidence(logs, rows.take(block))[1]
        gradient = np.where(stds > 0, gradient - logs / np.maximum(stds, 1e-9) ** 2, 0)
        momentum, spread = 0.8 * momentum + 0.2 * gradient, 0.95 * spread + 0.05 * gradient**2
        direction = momentum / (1 - 0.8**step) / (np.sqrt(spread / (1 - 0.95**step)) + 1e-3)
        # A tight prior needs small steps.
        logs += _RATE * np.minimum(2 * stds, 1) * min(1, 2 * (1 - (step - 1) / n_steps)) * direction
    return prior.hyperparameters(logs)


def most_probable(
    prior: KernelPrior,
    rows: Observations,
    start: Vector,
    moves: Moves | None = None,
    most_steps: int = 60,
    known: Matrix | None = None,
) -> tuple[Vector, float]:
    """For few rows: the nearest peak of the parameters' posterior, by L-BFGS, and its log height.

    With `moves`, a standard normal weight for each follows the kernel's parameters.
    """
    n_logs, (stationary, linear) = sum(prior.sizes), rows.features
    directions, heights = moves or (stationary[:0], stationary[:, :0])
    stds = np.r_[prior.stds, np.ones(len(directions))]

    def loss(scores: Vector) -> tuple[float, Vector]:
        logs, weights = np.split(units * scores, [n_logs])
        moved = rows._replace(features=Features(stationary + heights * weights @ directions, linear))
        try:
            value, gradient, slopes = prior.evidence_with_slopes(logs, moved, known)
        except np.linalg.LinAlgError:
            return 1e10, 0 * scores
        gradient = np.r_[gradient, np.sum(heights * (slopes @ directions.T), axis=0)]
        pulls = units * scores / np.maximum(stds, 1e-9) ** 2
        return 0.5 * pulls @ (units * scores) - value, units * (pulls - gradient)

    units, options = np.minimum(stds, 2), {"maxiter": most_steps, "maxfun": 2 * most_steps, "ftol": 1e-6}
    start = np.pad(start, (0, len(stds) - len(start))) / np.maximum(units, 1e-9)
    found = minimize(loss, start, jac=True, bounds=Bounds(-12, 6), options=options)
    return units * found.x, -found.fun
