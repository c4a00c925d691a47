"""The sparse variational GP layer."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.jax_linalg import correlate
from stratagp.core.linalg import inverse_cholesky, product, transposed
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed, replace
from stratagp.kernels import Kernel
from stratagp.kernels.waves import prior_function
from stratagp.layers.base import GaussianLayer, Inputs, JointBaseSamples, JointDraw, JointInputs, Outputs
from stratagp.layers.means import IdentityMean, MeanFunction
from stratagp.layers.posteriors import DiagonalForm, Features, FullPosterior, Posterior

# Rounding can make a variance negative, and the square root's gradient is infinite at zero.
SMALLEST_VARIANCE = 1e-12
USUAL_JITTER = 1e-6


class Prepared(NamedTuple):
    """The results that all rows and draws of a GP layer share: L⁻¹, the prepared arrays of q(v), and the KL term."""

    whitener: Float[Array, "m m"]
    posterior: tuple[Array, ...]
    kl: Float[Array, ""]


class GPLayer(GaussianLayer):
    """A sparse variational GP layer: one GP for each output, all with the same kernel and inducing inputs Z.

    With a = L⁻¹ k(Z, x) and L Lᵀ = k(Z, Z), output d has mean m_d(x) + aᵀ mean_d and variance
    k(x, x) + aᵀ (S_d - I) a.

    Args:
        kernel: the covariance function.
        inducing: Z, of shape (inducing inputs, inputs). It is learnt.
        posterior: q(v) for the whitened inducing values v = L⁻¹ u. Its width is the layer's number of outputs.
        mean_function: the prior mean, or None for zero.
        jitter: what is added to the diagonal of k(Z, Z), as a share of its mean. In float32, use at least 1e-5.
    """

    kernel: Kernel
    inducing: Float[Array, "m width_in"]
    posterior: Posterior
    mean_function: MeanFunction | None
    jitter: Fixed
    prepared: Prepared | None

    def __init__(
        self,
        kernel: Kernel,
        inducing: Float[np.ndarray, "m width_in"],
        posterior: Posterior,
        mean_function: MeanFunction | None = None,
        jitter: float = USUAL_JITTER,
    ) -> None:
        self.kernel = kernel
        self.inducing = np.array(inducing, np.float64)
        self.posterior = posterior
        self.mean_function = mean_function
        self.jitter = Fixed(jitter)
        self.prepared = None
        if self.inducing.ndim != 2 or len(self.inducing) != len(posterior.mean):
            raise InputError(
                f"The posterior is for {len(posterior.mean)} inducing inputs, so they must have shape "
                f"({len(posterior.mean)}, inputs), not {self.inducing.shape}."
            )
        if isinstance(mean_function, IdentityMean) and self.inducing.shape[1] != self.noise_width:
            raise InputError(
                f"IdentityMean needs as many outputs as inputs, but the layer has {self.noise_width} and "
                f"{self.inducing.shape[1]}. Use LinearMean."
            )

    @property
    def noise_width(self) -> int:
        return self.posterior.mean.shape[1]

    @property
    def n_inputs(self) -> int | None:
        """The number of input columns, or None if the inducing inputs are patches, whose width differs from it."""
        return self.inducing.shape[-1] if self.kernel.among_inducing is self.kernel else None

    @property
    def floats_per_row(self) -> int:
        """The size of the largest array that the layer makes for one row, from which block sizes are chosen."""
        n_covariances = self.noise_width if isinstance(self.posterior, FullPosterior) else 1
        return max(len(self.inducing) * n_covariances, self.inducing.shape[1], self.noise_width)

    def whitener(self) -> Float[Array, "m m"]:
        """Return L⁻¹, the inverse of the Cholesky factor of k(Z, Z) with its jitter."""
        if self.prepared is not None:
            return self.prepared.whitener
        gram = self.kernel.among_inducing.gram(self.inducing)
        return inverse_cholesky(gram + self._added_jitter() * xp.of(gram).eye(len(gram), dtype=gram.dtype))

    def prior_variance(self) -> Float[Array, ""]:
        """Return the kernel's variance, averaged over the inducing inputs."""
        return xp.mean(self.kernel.among_inducing.diagonal(self.inducing))

    def _added_jitter(self) -> Float[Array, ""]:
        return self.jitter.value * (self.prior_variance() + SMALLEST_VARIANCE)

    def shared_work(self) -> Prepared:
        """Return what all rows and draws share, and compute it first if the layer is not prepared."""
        return self.prepared or Prepared(self.whitener(), self.posterior.prepare(), self.posterior.kl())

    def prepare(self) -> Self:
        return replace(self, prepared=self.shared_work())

    def diagonalised(self) -> Self:
        """Return a prepared layer for prediction only, whose `marginals` cost half as much.

        The saving comes from rotating q(v) to the eigenbasis of its covariance, so it needs one output and a
        `FullPosterior`. Any other layer is only prepared.
        """
        whitener, ready, kl = self.shared_work()
        if self.noise_width > 1 or not isinstance(self.posterior, FullPosterior):
            return self.prepare()
        values, vectors = xp.of(whitener).linalg.eigh(self.posterior.changes(ready)[0])
        prepared = Prepared(transposed(vectors) @ whitener, (values,), kl)
        return replace(self, posterior=DiagonalForm(vectors.T @ self.posterior.mean), prepared=prepared)

    def penalty(self) -> Float[Array, ""]:
        return self.posterior.kl() if self.prepared is None else self.prepared.kl

    def features(self, x: Inputs) -> Features:
        """Compute the whitened features a = L⁻¹ k(Z, x), of shape (inducing inputs, rows).

        With the rows on the second axis, the gradient needs no transpose of a large matrix.
        """
        return product(self.whitener(), self.kernel.from_inducing(self.inducing, x))

    def _mean(self, x: Array, features: Array) -> Array:
        mean = product(transposed(self.posterior.mean), features).T
        return mean if self.mean_function is None else mean + self.mean_function(x)

    def marginals(self, x: Inputs) -> tuple[Outputs, Outputs]:
        """Compute the posterior of each output at each row on its own.

        Args:
            x: the layer's inputs, of shape (rows, inputs).

        Returns:
            The means, which include the mean function, and the variances. Both have shape (rows, outputs).
        """
        layer = self.prepare()
        features = layer.features(x)
        change = self.posterior.variance_change(layer.shared_work().posterior, features).T
        return self._mean(x, features), xp.maximum(self.kernel.diagonal(x)[:, None] + change, SMALLEST_VARIANCE)

    def covariance(self, x: Inputs) -> Float[Array, "outputs rows rows"]:
        """Compute the posterior covariance between rows. Different outputs are independent.

        Args:
            x: the layer's inputs, of shape (rows, inputs).

        Returns:
            A covariance matrix for each output, in an array of shape (outputs, rows, rows).
        """
        layer = self.prepare()
        features = layer.features(x)
        return self.kernel.gram(x) + features.T @ self.posterior.changes(layer.shared_work().posterior) @ features

    def inducing_distribution(self) -> tuple[Float[Array, "m outputs"], Float[Array, "outputs m m"]]:
        """Compute q(u), for the inducing values u = L v themselves and without the mean function.

        Returns:
            The means, of shape (inducing inputs, outputs), and a covariance matrix for each output.
        """
        whitener, prepared, _ = self.shared_work()
        factor = xp.of(whitener).linalg.inv(whitener)
        return factor @ self.posterior.mean, factor @ factor.T + factor @ self.posterior.changes(prepared) @ factor.T

    def sample(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        """Draw the outputs jointly at all rows, exactly and with any kernel. The cost grows with the cube of the rows.

        Args:
            x: the layer's inputs, of shape (rows, inputs).
            key: a JAX random key. Map over keys with `jax.vmap` for several draws.

        Returns:
            One draw from the posterior, of shape (rows, outputs).
        """
        layer = self.prepare()
        mean, covariance = layer.marginals(x)[0], layer.covariance(x)
        # Rows that lie close together make the covariance singular, so a Cholesky factorisation would fail.
        variances, axes = xp.of(covariance).linalg.eigh(covariance)
        scores = xp.sqrt(xp.maximum(variances, 0)) * jax.random.normal(key, variances.shape)
        return mean + jnp.einsum("dnk,dk->nd", axes, scores)

    def prior(self) -> Self:
        """Copy this layer with q(u) set to p(u). The kernel and the mean function stay as they are.

        Returns:
            A layer whose `marginals`, `covariance` and `sample` are those of the prior.
        """
        return replace(self, posterior=self.posterior.start(*self.posterior.mean.shape), prepared=None)

    def draw_jointly(self, x: JointInputs, base_samples: JointBaseSamples, batch: Batch | None = None) -> JointDraw:
        layer = self.prepare()
        features = jax.vmap(layer.features)(x)
        prior = jax.vmap(self.kernel.gram, in_axes=1, out_axes=2)(x)[..., None]
        covariance = prior + self.posterior.covariance_change(layer.shared_work().posterior, features.mT)
        # Importance samples may coincide, which makes their covariance singular.
        jitter = 10 * self.jitter.value * prior * jnp.eye(len(x), dtype=prior.dtype)[..., None, None]
        spread = correlate(covariance + jitter, base_samples)
        return jax.vmap(self._mean)(x, features) + spread, jnp.zeros(x.shape[:2], spread.dtype)

    def function_values(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        """Evaluate at x one whole function from the posterior, by pathwise conditioning (Wilson et al. 2020).

        A draw g from the prior is corrected by k(x, Z) K⁻¹ (u - g(Z)), so that it passes through a draw u from q(u).
        """
        prior_key, key = jax.random.split(key)
        among, z, whitener = self.kernel.among_inducing, self.inducing, self.whitener()
        base_samples, noise_samples = jax.random.normal(key, (2, *self.posterior.mean.shape))
        # Jitter and white noise are in K, so they must be in g(Z) too.
        white = xp.maximum(among.diagonal(z) - xp.diag(among(z, z)), 0) + self._added_jitter()
        if among is self.kernel:
            at_z, at_x = jnp.split(prior_function(among, xp.vstack([z, x]), prior_key, self.noise_width), [len(z)])
        else:
            at_z, at_x = (prior_function(*pair, prior_key, self.noise_width) for pair in ((among, z), (self.kernel, x)))
        weights = (
            self.posterior.draw(base_samples) - whitener @ (at_z + xp.sqrt(white)[:, None] * noise_samples)
        ).T @ whitener
        values = at_x + (weights @ self.kernel.from_inducing(z, x)).T
        return values if self.mean_function is None else values + self.mean_function(x)


class Heads(GaussianLayer):
    """A last layer made of several GP layers with the same inputs, whose outputs are put side by side.

    Each has its own kernel, so one can model the signal and another the noise.

    Args:
        heads: a tuple of the GP layers. The first models the signal.
    """

    heads: tuple[GPLayer, ...]

    @property
    def noise_width(self) -> int:
        return sum(head.noise_width for head in self.heads)

    def prepare(self) -> Self:
        return replace(self, heads=tuple(head.prepare() for head in self.heads))

    def prior(self) -> Self:
        return replace(self, heads=tuple(head.prior() for head in self.heads))

    def penalty(self) -> Float[Array, ""]:
        return xp.sum(xp.stack([head.penalty() for head in self.heads]))

    def function_values(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        keys = jax.random.split(key, len(self.heads))
        return xp.hstack([head.function_values(x, head_key) for head, head_key in zip(self.heads, keys, strict=True)])

    def marginals(self, x: Inputs) -> tuple[Outputs, Outputs]:
        means, variances = zip(*(head.marginals(x) for head in self.heads), strict=True)
        return xp.concatenate(means, axis=1), xp.concatenate(variances, axis=1)


class CalibratedHeads(Heads):
    """A last layer of two GPs: one for the signal, and one for the noise, which is fitted afterwards.

    The inputs of the noise GP are given by `DeepGP.noise_inputs`.
    """
