"""A pool's members: the means of exact GPs, each on one view of the rows. A large table gets local experts."""

from functools import cached_property

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.parameters import Part
from stratagp.models.views import View

Matrix = Float[np.ndarray, "n m"]
# Kernel matrices are worked through in tiles of this many cells, which stay in the cache.
TILE_CELLS = 1 << 16
# exp(-30) is nothing, and smaller numbers would be slow denormals in float32.
_FARTHEST = 30.0


def distance_factors(a: Float[np.ndarray, "n width"]) -> tuple[Matrix, Matrix]:
    """Two matrices for which left(a) @ right(b).T is |a - b|²."""
    norms, ones = np.sum(a * a, axis=1, keepdims=True), np.ones_like(a, shape=(len(a), 1))
    return np.hstack([a, norms, ones]), np.hstack([-2 * a, ones, norms])


def squared_distances(a: Float[np.ndarray, "n width"], b: Float[np.ndarray, "m width"]) -> Matrix:
    return np.maximum(distance_factors(a)[0] @ distance_factors(b)[1].T, 0)


def matern(r2: Matrix, smoothness: float) -> Matrix:
    """The Matérn correlation of smoothness 1/2, 3/2 or 5/2, or its limit, the RBF."""
    if smoothness == np.inf:
        return np.exp(-np.minimum(0.5 * r2, 10 * _FARTHEST))
    s = np.sqrt(np.clip(2 * smoothness * r2, 0, _FARTHEST**2))
    decay = np.exp(-s)
    return decay if smoothness == 0.5 else decay * (1 + s if smoothness == 1.5 else 1 + s * (1 + s / 3))


def matern_slope(r2: Matrix, correlation: Matrix, smoothness: float) -> Matrix:
    """The derivative of `matern` by r². At a cusp it is taken as zero."""
    if smoothness == np.inf:
        return -0.5 * correlation
    s = np.sqrt(np.maximum(2 * smoothness * r2, 0))
    if smoothness == 0.5:
        return -0.5 * correlation * s / (s * s + 1e-8)
    return correlation * (-1.5 / (1 + s) if smoothness == 1.5 else -5 / 6 * (1 + s) / (1 + s * (1 + s / 3)))


class Member(Part):
    """Each expert holds the rows nearest to its centre, and some way into its neighbours' cells."""

    view: View
    smoothness: float = eqx.field(static=True)
    inverse_lengthscales: Float[np.ndarray, " stationary"]
    centres: Float[np.ndarray, "experts stationary"]
    # How much further than the nearest centre, in squared distance, an expert's own may be for it to have a say.
    reach: Float[np.ndarray, " experts"]
    rows: Int[np.ndarray, "experts size"]
    coefficients: Float[np.ndarray, "experts size outputs"]
    slopes: Float[np.ndarray, "experts linear outputs"]
    intercepts: Float[np.ndarray, "experts outputs"]


class MemberMean:
    """A member, with the work done that does not depend on the new rows."""

    def __init__(self, member: Member, training_rows: Rows, dtype: str = "float64") -> None:
        self.member, self.training_rows, self.dtype = member, training_rows, dtype

    @cached_property
    def factors(self) -> list[Float[np.ndarray, "_ size"]]:
        scaled = self.member.view(self.training_rows).stationary * self.member.inverse_lengthscales
        right = distance_factors(scaled)[1].astype(self.dtype)
        return [right[rows].T.copy() for rows in self.member.rows]

    def gated(self, x: Rows) -> tuple[Matrix, Matrix, Float[np.ndarray, "rows experts"]]:
        """The rows' distance factors and linear features, and each expert's share, which fades across its border."""
        stationary, linear = self.member.view(x)
        scaled = stationary * self.member.inverse_lengthscales
        distances = squared_distances(scaled, self.member.centres)
        gates = np.maximum(1 - (distances - distances.min(axis=1, keepdims=True)) / self.member.reach, 0) ** 2
        return distance_factors(scaled)[0].astype(self.dtype), linear, gates / gates.sum(axis=1, keepdims=True)

    def of_expert(self, expert: int, left: Matrix, linear: Matrix) -> Float[np.ndarray, "rows outputs"]:
        member = self.member
        values = matern(left @ self.factors[expert], member.smoothness) @ member.coefficients[expert].astype(self.dtype)
        return values + linear @ member.slopes[expert] + member.intercepts[expert]

    def __call__(self, x: Rows) -> Float[np.ndarray, "rows outputs"]:
        member, (left, linear, gates) = self.member, self.gated(x)
        # A wide product repays longer tiles.
        step = max(TILE_CELLS // member.rows.shape[1], 32, min(left.shape[1], 128))
        mean = np.zeros((len(x), member.intercepts.shape[1]))
        for expert in np.flatnonzero(gates.any(axis=0)).tolist():
            served = np.flatnonzero(gates[:, expert])
            for rows in np.split(served, range(step, len(served), step)):
                mean[rows] += gates[rows, expert, None] * self.of_expert(expert, left[rows], linear[rows])
        return mean
