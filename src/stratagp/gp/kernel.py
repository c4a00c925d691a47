"""The kernel of the exact GPs in this package: the sum of a Matérn term, a linear term and a constant."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.linalg import left_factor, right_factor
from stratagp.core.namespace import xp
from stratagp.core.parameters import Part
from stratagp.core.parts import static_field

Matrix = Float[np.ndarray, "n m"]
# The smoothness that stands for the Matérn's limit, the RBF. A model file cannot hold infinity.
INFINITELY_SMOOTH = 1e6
# Kernel matrices are worked through in tiles of this many cells, which stay in the cache.
TILE_CELLS = 1 << 16
# Scaled distances are capped here: exp(-30) is negligible, and far smaller numbers are slow denormals in float32.
FARTHEST = 30.0


class Features(NamedTuple):
    """The inputs of the kernel's stationary term, and those of its linear term."""

    stationary: Float[np.ndarray, "rows stationary"]
    linear: Float[np.ndarray, "rows linear"]

    def take(self, rows: Int[np.ndarray, " some"] | slice) -> "Features":
        return Features(self.stationary[rows], self.linear[rows])


class InputMap(Part):
    """Maps encoded rows to the `Features` on which the kernel is evaluated."""

    @abstractmethod
    def __call__(self, x: Rows) -> Features: ...


def squared_distances(a: Float[np.ndarray, "*batch n width"], b: Float[np.ndarray, "*batch m width"]) -> Matrix:
    """Return |a - b|² for each pair of rows, by one matrix product."""
    return xp.clip(left_factor(a) @ right_factor(b), 0.0, np.inf)


def _polynomial(s: Matrix, smoothness: float) -> Matrix | float:
    return 1.0 if smoothness == 0.5 else 1 + s if smoothness == 1.5 else 1 + s * (1 + s * (1 / 3))


def stretch(smoothness: float) -> float:
    """Return the factor by which a Matérn correlation multiplies r²: 2ν, or 1/2 for the RBF."""
    return 0.5 if smoothness == INFINITELY_SMOOTH else 2 * smoothness


def matern_of_squares(squares: Matrix, smoothness: float) -> Matrix:
    """Return the Matérn correlation from squared distances that are already multiplied by `stretch`."""
    if smoothness == INFINITELY_SMOOTH:
        return xp.exp(-xp.minimum(squares, 10 * FARTHEST))
    s = np.sqrt(np.clip(squares, 0, FARTHEST**2))
    return np.exp(-s) if smoothness == 0.5 else np.exp(-s) * _polynomial(s, smoothness)


def matern(r2: Matrix, smoothness: float) -> Matrix:
    """Return the Matérn correlation at squared distances r2. The smoothness is 1/2, 3/2, 5/2 or `INFINITELY_SMOOTH`."""
    return matern_of_squares(stretch(smoothness) * r2, smoothness)


def _with_slopes(s: Matrix, smoothness: float) -> tuple[Matrix, Matrix]:
    """Return the Matérn correlation and its derivative in r², at s = √(2ν) r. The smoothness ν is 3/2 or 5/2."""
    decay = np.exp(-s)
    return decay * _polynomial(s, smoothness), decay * (-1.5 if smoothness == 1.5 else -5 / 6 * (1 + s))


def matern_with_slopes(r2: Matrix, smoothness: float) -> tuple[Matrix, Matrix]:
    """Return the Matérn correlation and its derivative in r². It needs r² ≥ 0, and a smoothness of 3/2 or more."""
    if smoothness == INFINITELY_SMOOTH:
        return (correlation := matern(r2, smoothness)), -0.5 * correlation
    return _with_slopes(np.sqrt(np.minimum(stretch(smoothness) * r2, FARTHEST**2)), smoothness)


def matern_among(points: Float[np.ndarray, "n width"], smoothness: float) -> tuple[Matrix, Matrix]:
    """Return the Matérn correlations among centred points, and their derivatives with respect to r².

    With a smoothness of 1/2 there is no derivative at r = 0, and zero is returned there.
    """
    if not points.shape[1]:
        return np.ones((1, 1), points.dtype), np.zeros((1, 1), points.dtype)
    stretched = points if smoothness == INFINITELY_SMOOTH else points * (2 * smoothness) ** 0.5
    squares = left_factor(stretched) @ right_factor(stretched)
    squares.flat[:: len(points) + 1] = 0
    if smoothness == INFINITELY_SMOOTH:
        return matern_with_slopes(np.maximum(squares, 0), smoothness)
    s = np.sqrt(squares.clip(0, FARTHEST**2, out=squares))
    if smoothness > 0.5:
        return _with_slopes(s, smoothness)
    # Rounding gives two equal rows a distance of about √eps. The added term keeps their derivative small.
    decay = np.exp(-s)
    return decay, -0.5 * decay * s / (squares + 100 * np.finfo(s.dtype).eps)


class Hyperparameters(Part):
    """The kernel's parameters, with methods that evaluate it.

    k(a, b) = variance × Matérn(|(a - b) × inverse_lengthscales|) + Σ linear_variances × a × b + 1.

    A row of weight 1 has the noise variance `noise`. Rows of one group share a random offset, whose variance is
    `group_variance`.
    """

    smoothness: float = static_field()
    inverse_lengthscales: Float[np.ndarray, " stationary"]
    variance: float
    linear_variances: Float[np.ndarray, " linear"]
    noise: float
    group_variance: float = 0.0

    def scaled(self, features: Features) -> Features:
        """Multiply the features by the inverse lengthscales and the linear scales, as the other methods expect."""
        scales = self.inverse_lengthscales, self.linear_variances**0.5
        return Features(*(part * scale.astype(part.dtype) for part, scale in zip(features, scales, strict=True)))

    def covariance(self, a: Features, b: Features) -> Matrix:
        correlation = matern(squared_distances(a.stationary, b.stationary), self.smoothness)
        return self.variance * correlation + a.linear @ b.linear.T + 1

    def variances(self, scaled: Features) -> Column:
        return self.variance + 1 + xp.sum(scaled.linear**2, axis=1)

    def upper_triangle(self, scaled: Features) -> Matrix:
        """Return the covariance among the rows. Only its upper triangle, which the factorisation reads, is valid."""
        count = len(scaled.linear)
        covariance, step = np.zeros((count, count), scaled.linear.dtype), max(TILE_CELLS // count, 64)
        centred = scaled.stationary - scaled.stationary.mean(axis=0)
        left, right = left_factor(centred), right_factor(centred)
        for start in range(0, count, step):
            tile = slice(start, start + step)
            linear = scaled.linear[tile] @ scaled.linear[start:].T + 1
            covariance[tile, start:] = self.variance * matern(left[tile] @ right[:, start:], self.smoothness) + linear
        np.fill_diagonal(covariance, self.variances(scaled))
        return covariance
