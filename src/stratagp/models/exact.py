"""The exact GP."""

from typing import Self

import jax
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.linalg import inverse_cholesky
from stratagp.core.modules import Module
from stratagp.core.namespace import mapped, xp
from stratagp.core.parameters import Fixed, replace
from stratagp.kernels import Kernel
from stratagp.kernels.waves import prior_function
from stratagp.layers.base import BaseSamples, Inputs, Outputs
from stratagp.layers.gp import SMALLEST_VARIANCE
from stratagp.likelihoods import Gaussian
from stratagp.models.base import Model


def noisy_gram(gram: Float[Array, "n n"], precision: Float[Array, " n"]) -> Float[Array, "n n"]:
    """Return K + diag(1 / precision). A row of precision zero gets variance 1 and no covariance with the others."""
    used = precision > 0
    return xp.where(used[:, None] & used, gram, 0) + xp.diag(1 / xp.where(used, precision, 1))


class ExactGP(Module, Model):
    """An exact GP with Gaussian noise, conditioned on every training row. All outputs share the kernel.

    Train it on `log_marginal_likelihood`. Its cost grows with the cube of the number of rows.

    Args:
        likelihood: the Gaussian noise.
        kernel: the covariance function.
        data: the training rows, which the model keeps.
    """

    likelihood: Gaussian
    kernel: Kernel
    stored: tuple[Fixed, ...]
    whiteners: Float[Array, "outputs n n"] | None

    def __init__(self, likelihood: Gaussian, kernel: Kernel, data: Batch) -> None:
        self.likelihood = likelihood
        self.kernel = kernel
        self.stored = tuple(Fixed(field) for field in data)
        self.whiteners = None

    @property
    def data(self) -> Batch:
        """The training rows."""
        return Batch(*(field.value for field in self.stored))

    @property
    def noise_width(self) -> int:
        return 0

    @property
    def floats_per_row(self) -> int:
        return self.data.y.size

    def _precision(self) -> Float[Array, "outputs n"]:
        """Return each training cell's weight divided by its noise variance, which is zero for a missing target."""
        data = self.data
        return (data.weight[:, None] * data.observed / self.likelihood.noise(data.known_variance)).T

    def _whiteners(self) -> Float[Array, "outputs n n"]:
        """Return the inverse Cholesky factor of K + noise for each output."""
        if self.whiteners is not None:
            return self.whiteners
        gram = self.kernel.gram(self.data.x)
        return mapped(lambda precision: inverse_cholesky(noisy_gram(gram, precision)), self._precision())

    def prepare(self) -> Self:
        return replace(self, whiteners=self._whiteners())

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        whiteners, used = self._whiteners(), self._precision() > 0
        features = (self.kernel(self.data.x, x).T * used[:, None, :]) @ whiteners.mT
        mean = xp.einsum("orn,on->ro", features, xp.einsum("onm,mo->on", whiteners, self.data.y))
        variance = self.kernel.diagonal(x)[:, None] - xp.sum(features**2, axis=2).T
        return mean, xp.maximum(variance, SMALLEST_VARIANCE)

    def covariance(self, x: Inputs) -> Float[Array, "outputs rows rows"]:
        """Compute the posterior covariance of f between rows. Different outputs are independent.

        Args:
            x: the inputs, of shape (rows, inputs).

        Returns:
            A covariance matrix for each output, in an array of shape (outputs, rows, rows).
        """
        features = (self.kernel(self.data.x, x).T * (self._precision() > 0)[:, None, :]) @ self._whiteners().mT
        return self.kernel.gram(x) - features @ features.mT

    def function_values(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        """Evaluate at x one whole function from the posterior, by pathwise conditioning (Wilson et al. 2020).

        It is a draw from the prior, plus the GP's regression on that draw's residuals at the training rows.
        """
        prior_key, key = jax.random.split(key)
        data, whiteners, precision = self.data, self._whiteners(), self._precision().T
        white = xp.maximum(self.kernel.diagonal(data.x) - xp.diag(self.kernel(data.x, data.x)), 0)
        noise_std = xp.sqrt(white[:, None] + 1 / xp.where(precision > 0, precision, 1))
        noise = noise_std * jax.random.normal(key, data.y.shape)
        prior = prior_function(self.kernel, xp.vstack([data.x, x]), prior_key, data.y.shape[1])
        errors = (precision > 0) * (data.y - noise - prior[: len(data.x)])
        weights = xp.einsum("onm,on->om", whiteners, xp.einsum("onm,mo->on", whiteners, errors))
        return prior[len(data.x) :] + (weights @ self.kernel(data.x, x)).T

    def signal_variance(self) -> Float[Array, ""]:
        return xp.mean(self.kernel.diagonal(self.data.x))
