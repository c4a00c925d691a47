"""Families of q(v) = N(mean, S), for the whitened inducing values v = L⁻¹ u, whose prior is N(0, I)."""

from abc import abstractmethod
from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array, row_blocks
from stratagp.core.linalg import product, quadratic_forms, transposed
from stratagp.core.modules import Module
from stratagp.core.namespace import xp

Features = Float[Array, "m rows"]
# For many inducing points, products with the triangular factor are computed in strips of this many columns.
_STRIP = 128


class Posterior(Module):
    """The base class of Gaussian posteriors q(v), with a mean and a covariance S_d for each output d."""

    mean: Float[Array, "m width"]

    @classmethod
    @abstractmethod
    def start(cls, n_inducing: int, width: int, scale: float = 1.0) -> Self:
        """Make the q(v) from which training starts, with mean zero and covariance scale² I.

        Args:
            n_inducing: the number of inducing inputs.
            width: the number of the layer's outputs.
            scale: 1 gives the prior. A hidden layer usually starts at 1e-5, so that it follows its mean function.

        Returns:
            A posterior of this family.
        """

    @abstractmethod
    def log_det(self) -> Float[Array, ""]:
        """Return the log determinant of S_d, summed over the outputs."""

    @abstractmethod
    def kl(self) -> Float[Array, ""]:
        """Return KL[q(v) ‖ N(0, I)], summed over the outputs."""

    @abstractmethod
    def draw(self, base_samples: Float[Array, "m width"]) -> Float[Array, "m width"]:
        """Turn standard normal values into a draw of v."""

    @abstractmethod
    def prepare(self) -> tuple[Array, ...]:
        """Compute the arrays that do not depend on the rows, which the static methods take as `prepared`."""

    @staticmethod
    @abstractmethod
    def changes(prepared: tuple[Array, ...]) -> Float[Array, "width m m"]:
        """Return S_d - I for each output d, which is how the posterior covariance differs from the prior's."""

    @staticmethod
    @abstractmethod
    def variance_change(prepared: tuple[Array, ...], features: Features) -> Float[Array, "width rows"]:
        """Return aᵀ (S_d - I) a for each column a of `features` and each output d.

        Adding it to the prior variance gives the posterior variance.
        """

    @staticmethod
    @abstractmethod
    def covariance_change(
        prepared: tuple[Array, ...], features: Float[Array, "samples rows m"]
    ) -> Float[Array, "samples samples rows width"]:
        """Return aᵀ (S_d - I) b for the features a and b of each pair of a row's importance samples."""


def _log_det(factor: Array) -> Array:
    """Return the log determinant of R Rᵀ, summed over a stack of triangular factors R."""
    size = factor.shape[-1]
    return xp.sum(xp.log(xp.reshape(factor, (-1, size * size))[:, :: size + 1] ** 2))


def _less_identity(factor: Float[Array, "width m m"]) -> Float[Array, "width m m"]:
    """Return R Rᵀ - I for each factor R."""
    return factor @ factor.mT - xp.of(factor).eye(factor.shape[-1], dtype=factor.dtype)


class FullPosterior(Posterior):
    """The published family of q(v), with a full covariance S_d = R_d R_dᵀ for each output. Make one with `start`.

    Attributes:
        mean: the mean of the whitened inducing values v, of shape (inducing inputs, outputs).
        factor: R_d is the lower triangle of factor[d].
    """

    factor: Float[Array, "width m m"]

    @classmethod
    def start(cls, n_inducing: int, width: int, scale: float = 1.0) -> Self:
        return cls(np.zeros((n_inducing, width)), np.tile(scale * np.eye(n_inducing), (width, 1, 1)))

    def log_det(self) -> Float[Array, ""]:
        return _log_det(self.factor)

    def kl(self) -> Float[Array, ""]:
        trace = xp.sum(xp.tril(self.factor) ** 2)
        return 0.5 * (trace + xp.sum(self.mean**2) - self.mean.size - self.log_det())

    def draw(self, base_samples: Float[Array, "m width"]) -> Float[Array, "m width"]:
        return self.mean + xp.einsum("dmk,kd->md", xp.tril(self.factor), base_samples)

    def prepare(self) -> tuple[Array, ...]:
        """Return (S - I,), or (None, R) for many inducing points, where forming S would cost as much as it saves."""
        factor = xp.tril(self.factor)
        return (None, factor) if len(self.mean) > 2 * _STRIP else (_less_identity(factor),)

    @staticmethod
    def changes(prepared: tuple[Array, ...]) -> Float[Array, "width m m"]:
        return _less_identity(prepared[1]) if prepared[0] is None else prepared[0]

    @staticmethod
    def variance_change(prepared: tuple[Array, ...], features: Features) -> Float[Array, "width rows"]:
        if prepared[0] is not None:
            return quadratic_forms(features, prepared[0])
        factor, forms = prepared[1], -xp.sum(features**2, axis=0)
        # Compute |Rᵀ a|² in strips of R's columns, which skips most of the zeros above its diagonal.
        for strip in row_blocks(len(features), _STRIP):
            rows = factor[:, strip.start :, strip].mT.reshape(-1, len(features) - strip.start)
            squares = product(rows, features[strip.start :]) ** 2
            forms = forms + xp.stack([xp.sum(own, axis=0) for own in xp.split(squares, len(factor), axis=0)])
        return forms

    @staticmethod
    def covariance_change(prepared: tuple[Array, ...], features: Array) -> Array:
        changes = FullPosterior.changes(prepared)
        return xp.sum(xp.einsum("jnm,dmp->jndp", features, changes)[:, None] * features[:, :, None], axis=4)


class SharedPosterior(Posterior):
    """A faster family of q(v), with the covariances S_d = B diag(s_d) Bᵀ. Make one with `start`.

    With M inducing inputs, a row costs M² + outputs × M operations, where `FullPosterior` takes outputs × M².

    Attributes:
        mean: the mean of the whitened inducing values v, of shape (inducing inputs, outputs).
        basis: B is its lower triangle, which all outputs share.
        log_scales: the logarithm of s_d, in column d.
    """

    basis: Float[Array, "m m"]
    log_scales: Float[Array, "m width"]

    @classmethod
    def start(cls, n_inducing: int, width: int, scale: float = 1.0) -> Self:
        return cls(np.zeros((n_inducing, width)), scale * np.eye(n_inducing), np.zeros((n_inducing, width)))

    def log_det(self) -> Float[Array, ""]:
        return self.mean.shape[1] * _log_det(self.basis) + xp.sum(self.log_scales)

    def kl(self) -> Float[Array, ""]:
        basis, scales = self.prepare()
        trace = xp.sum(basis**2 @ scales)
        return 0.5 * (trace + xp.sum(self.mean**2) - self.mean.size - self.log_det())

    def draw(self, base_samples: Float[Array, "m width"]) -> Float[Array, "m width"]:
        return self.mean + xp.tril(self.basis) @ (xp.exp(self.log_scales / 2) * base_samples)

    def prepare(self) -> tuple[Array, ...]:
        return xp.tril(self.basis), xp.exp(self.log_scales)

    @staticmethod
    def changes(prepared: tuple[Array, ...]) -> Float[Array, "width m m"]:
        basis, scales = prepared
        return (basis * scales.T[:, None]) @ basis.T - xp.of(basis).eye(len(basis), dtype=basis.dtype)

    @staticmethod
    def variance_change(prepared: tuple[Array, ...], features: Features) -> Float[Array, "width rows"]:
        basis, scales = prepared
        return product(transposed(scales), product(transposed(basis), features) ** 2) - xp.sum(features**2, axis=0)

    @staticmethod
    def covariance_change(prepared: tuple[Array, ...], features: Array) -> Array:
        basis, scales = prepared
        rotated = features @ basis
        prior = xp.sum(features[:, None] * features, axis=3, keepdims=True)
        return (rotated[:, None] * rotated) @ scales - prior


class DiagonalForm(Module):
    """One output's q(v) in the eigenbasis of its covariance, where variances are cheaper. It can only predict."""

    mean: Float[Array, "m 1"]

    @staticmethod
    def variance_change(prepared: tuple[Array, ...], features: Features) -> Float[Array, "1 rows"]:
        return prepared[0][None] @ features**2
