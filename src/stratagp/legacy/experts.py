"""A GP's mean computed by overlapping local experts, and an exact last layer that takes its mean from them."""

from typing import Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import by_blocks, row_blocks
from stratagp.core.linalg import left_factor, right_factor
from stratagp.core.parameters import Part, replace, to_numpy
from stratagp.core.parts import static_field
from stratagp.gp.kernel import TILE_CELLS, InputMap, Matrix, matern_of_squares, stretch
from stratagp.models.collapsed import Component


class LocalExperts(Part):
    """A GP's mean as a smooth blend of small exact GPs, called experts.

    Each expert holds the rows of x that are nearest to its centre, and some from the neighbouring experts.
    """

    inputs: InputMap
    smoothness: float = static_field()
    inverse_lengthscales: Float[np.ndarray, " stationary"]
    x: Rows
    centres: Float[np.ndarray, "experts stationary"]
    # An expert contributes to a row if the squared distance to its centre exceeds the smallest by less than this.
    reach: Float[np.ndarray, " experts"]
    rows: Int[np.ndarray, "experts size"]
    coefficients: Float[np.ndarray, "experts size outputs"]
    slopes: Float[np.ndarray, "experts linear outputs"]
    intercepts: Float[np.ndarray, "experts outputs"]
    # Each expert's rows, and then the centres, as the factors from which one matrix product gives squared distances.
    prepared: tuple[Float[np.ndarray, "_ size"], ...] | None = None

    def places(self, x: Rows) -> Matrix:
        """Return the rows' features divided by the lengthscales, which is the space where distances are measured."""
        return self.inputs(x).stationary * self.inverse_lengthscales

    def prepare(self, dtype: str = "float64") -> Self:
        """Return a copy that computes in `dtype`, with the work done that does not depend on new rows."""
        if self.prepared:
            return self
        ready, scale = replace(to_numpy(replace(self, x=None), dtype), x=self.x), stretch(self.smoothness)
        right = by_blocks(lambda x: (scale * right_factor(self.places(x)).T).astype(dtype), self.x, 8192)
        factors = (*(right[rows].T.copy() for rows in self.rows), right_factor(ready.centres))
        return replace(ready, prepared=factors)

    def gated(self, x: Rows) -> tuple[Matrix, Matrix, Float[np.ndarray, "rows experts"]]:
        """Return the rows' distance factors, their linear features, and each expert's weight for each row.

        An expert's weight falls smoothly to zero across the border with its neighbours.
        """
        assert self.prepared is not None
        stationary, linear = self.inputs(x.astype(self.centres.dtype, copy=False))
        left = left_factor(stationary * self.inverse_lengthscales)
        if len(self.centres) == 1:
            return left, linear, np.ones((len(x), 1))
        distances = left @ self.prepared[-1]
        gates = np.maximum(1 - (distances - distances.min(axis=1, keepdims=True)) / self.reach, 0) ** 2
        return left, linear, gates / gates.sum(axis=1, keepdims=True)

    def of_expert(self, expert: int, left: Matrix, linear: Matrix) -> Cells:
        """Return one expert's mean for rows with these distance factors and linear features."""
        assert self.prepared is not None
        values = matern_of_squares(left @ self.prepared[expert], self.smoothness) @ self.coefficients[expert]
        return values + linear @ self.slopes[expert] + self.intercepts[expert]

    def __call__(self, x: Rows) -> Cells:
        left, linear, gates = (ready := self.prepare()).gated(x)
        # With many features, the matrix product is more efficient on more rows at a time.
        step = max(TILE_CELLS // self.rows.shape[1], 32, min(left.shape[1], 128))
        mean = np.zeros((len(x), self.intercepts.shape[1]))
        for expert in np.flatnonzero(gates.any(axis=0)).tolist():
            served = np.flatnonzero(gates[:, expert])
            for block in row_blocks(len(served), step):
                rows = block if len(served) == len(x) else served[block]
                mean[rows] += gates[rows, expert, None] * ready.of_expert(expert, left[rows], linear[rows])
        return mean


class ComponentOfExperts(Component):
    """A `Component` whose mean comes from local experts, with one set in `draws` for each draw of a hidden layer.

    The variance comes from `last`, an exact GP on a sample of the rows.
    """

    draws: tuple[LocalExperts, ...] = ()
    contraction: float = 0.0  # The exponent by which that variance is shrunk, to allow for the rows outside the sample.
    ceiling: float = 1.0  # A variance above this multiple of the kernel's is not shrunk.

    def given_side(self, x: Rows) -> tuple[Float[np.ndarray, "draws rows outputs"], Column, Column | float]:
        means, variance, factor = super().given_side(x)
        factor = factor * np.minimum(variance / (self.ceiling * self.last.kernel.variance), 1) ** self.contraction
        return np.stack([draw(x) for draw in self.draws]) if self.draws else means, variance, factor
