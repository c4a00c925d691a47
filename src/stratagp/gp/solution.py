"""The algebra of conditioning a normal distribution on its observed part. Every exact result comes from here."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Column
from stratagp.core.linalg import inverse_factor
from stratagp.core.namespace import xp
from stratagp.gp.kernel import Matrix

Values = Float[np.ndarray, "rows *outputs"]


class Normals(NamedTuple):
    mean: Values
    variance: Values


class Solution(NamedTuple):
    """For targets y ~ N(0, L Lᵀ) in each column."""

    whitener: Float[np.ndarray, "rows rows"]  # L⁻¹
    white: Values  # L⁻¹ y

    @classmethod
    def of(cls, covariance: Float[np.ndarray, "rows rows"], targets: Values) -> Self:
        """Only the upper triangle of `covariance` is read, and all of it is overwritten."""
        whitener = inverse_factor(covariance)
        return cls(whitener, whitener @ targets.astype(whitener.dtype))

    @property
    def coefficients(self) -> Values:
        """K⁻¹ y."""
        return self.whitener.T @ self.white

    @property
    def precision(self) -> Float[np.ndarray, "rows rows"]:
        return self.whitener.T @ self.whitener

    @property
    def log_evidence(self) -> float:
        normaliser = np.log(self.whitener.diagonal() / np.sqrt(2 * np.pi), dtype=np.float64).sum()
        return float(self.white[0].size * normaliser - 0.5 * np.sum(self.white**2, dtype=np.float64))

    def leave_one_out(self, targets: Values) -> Normals:
        """What the other rows say about each target."""
        variance = 1 / np.einsum("ij,ij->j", self.whitener, self.whitener).astype(np.float64)
        return Normals(targets - (self.coefficients.T * variance).T, (0 * targets.T + variance).T)

    def whitened(self, across: Float[np.ndarray, "new rows"]) -> Matrix:
        return across @ self.whitener.T

    def marginals(self, across: Float[np.ndarray, "new rows"], prior: Column) -> tuple[Values, Column]:
        """The mean and the variance at new rows, from their covariances with the rows and their own variances."""
        white = self.whitened(across)
        return white @ self.white, prior - xp.sum(white**2, axis=1)
