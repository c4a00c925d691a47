"""The linear algebra of conditioning a multivariate normal distribution on its observed part."""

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
    """The factorised covariance K = L Lᵀ of the targets y, with the whitened targets. Each column of y is N(0, K)."""

    whitener: Float[np.ndarray, "rows rows"]  # L⁻¹
    white: Values  # L⁻¹ y

    @classmethod
    def of(cls, covariance: Float[np.ndarray, "rows rows"], targets: Values) -> Self:
        """Factorise `covariance`. Only its upper triangle is read, and all of it is overwritten."""
        whitener = inverse_factor(covariance)
        return cls(whitener, whitener @ targets.astype(whitener.dtype))

    @property
    def coefficients(self) -> Values:
        """The weights K⁻¹ y, whose product with a new row's covariances is the posterior mean there."""
        return self.whitener.T @ self.white

    @property
    def precision(self) -> Float[np.ndarray, "rows rows"]:
        return self.whitener.T @ self.whitener

    @property
    def log_evidence(self) -> float:
        normaliser = np.log(self.whitener.diagonal() / np.sqrt(2 * np.pi), dtype=np.float64).sum()
        return float(self.white[0].size * normaliser - 0.5 * np.sum(self.white**2, dtype=np.float64))

    def leave_one_out(self, targets: Values) -> Normals:
        """Return the mean and the variance of each target, given all the other targets."""
        variance = 1 / np.einsum("ij,ij->j", self.whitener, self.whitener).astype(np.float64)
        return Normals(targets - (self.coefficients.T * variance).T, (0 * targets.T + variance).T)

    def whitened(self, across: Float[np.ndarray, "new rows"]) -> Matrix:
        return across @ self.whitener.T

    def marginals(self, across: Float[np.ndarray, "new rows"], prior: Column) -> tuple[Values, Column]:
        """Return the mean and variance at new rows, from their covariances with the rows and their prior variances."""
        white = self.whitened(across)
        return white @ self.white, prior - xp.sum(white**2, axis=1)
