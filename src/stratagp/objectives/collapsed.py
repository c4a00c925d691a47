"""Titsias's collapsed bound, and the optimal q(u) that attains it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.linalg import covariance_factor
from stratagp.core.namespace import mapped, summed, xp
from stratagp.core.parameters import replace
from stratagp.layers import FullPosterior
from stratagp.layers.base import BaseSamples
from stratagp.likelihoods.continuous import Gaussian, NormalNoise
from stratagp.models import DeepGP
from stratagp.objectives.sampled import hidden_base_samples
from stratagp.objectives.streaming import ContinuedGP, projected
from stratagp.objectives.terms import Terms, whole_table

Draws = Float[Array, "draws #rows noise_width"]
_TILE_ROWS = 2048


class GaussianSites(NamedTuple):
    """A Gaussian likelihood as a quadratic in f: Σ_n weight_n log p(y_n | f_n) = constant - ½ Σ precision (y - f)²."""

    precision: Float[Array, "rows outputs"]
    constant: Float[Array, ""]

    @classmethod
    def of(cls, precision: Array, log_noise: Array, batch: Batch) -> "GaussianSites":
        """Make the quadratic from the noise's expected precision and log variance, and the batch's weights."""
        weight = batch.weight[:, None] * batch.observed
        return cls(weight * precision, -0.5 * xp.sum(weight * (xp.log(2 * jnp.pi) + log_noise)))


def gaussian_sites(model: DeepGP, inputs: Float[Array, "rows width"], batch: Batch) -> GaussianSites:
    """Write the model's likelihood as a quadratic in f, given the last layer's inputs.

    If a GP models the noise, the expectation is taken over it.
    """
    if not isinstance(model.likelihood, NormalNoise):
        raise InputError(f"A collapsed bound needs Gaussian noise, not {type(model.likelihood).__name__}. Use elbo.")
    mean, variance = (None, None) if isinstance(model.likelihood, Gaussian) else model.last.marginals(inputs)
    return GaussianSites.of(*model.likelihood.noise_moments(mean, variance, batch), batch)


class _Statistics(NamedTuple):
    """The expected log-likelihood as a quadratic in v: constant + Σ_d (linear_dᵀ v_d - ½ v_dᵀ quadratic_d v_d)."""

    quadratic: Float[Array, "outputs m m"]
    linear: Float[Array, "outputs m"]
    constant: Float[Array, ""]


def _tile_statistics(model: DeepGP, batch: Batch, base_samples: BaseSamples) -> _Statistics:
    """Compute the statistics of some rows, for one draw of the hidden layers."""
    inputs = model.propagate(batch.x, base_samples)[0]
    precision, constant = gaussian_sites(model, inputs, batch)
    features = model.signal.features(inputs)
    unexplained = model.signal.kernel.diagonal(inputs) - xp.sum(features**2, axis=0)
    return _Statistics(
        mapped(lambda weights: (features * weights) @ features.T, precision.T),
        (features @ (precision * batch.y)).T,
        constant - 0.5 * xp.sum(precision * (batch.y**2 + unexplained[:, None])),
    )


def _statistics(model: DeepGP, batch: Batch, base_samples: Draws) -> _Statistics:
    """Sum the statistics over the rows and average them over the draws, in tiles of rows to bound the memory."""
    rows, n_draws = len(batch.x), len(base_samples)
    n_tiles = rows // math.gcd(rows, _TILE_ROWS) if rows > 2 * _TILE_ROWS else 1
    if n_tiles * n_draws == 1:
        return _tile_statistics(model, batch, base_samples[0])
    base_samples = xp.reshape(
        base_samples,
        (n_draws, min(n_tiles, base_samples.shape[1]), max(base_samples.shape[1] // n_tiles, 1), base_samples.shape[2]),
    )
    tiles = jax.tree.map(lambda field: xp.reshape(field, (n_tiles, -1, *field.shape[1:])), batch)

    def one(index: Array) -> _Statistics:
        tile = jax.tree.map(lambda field: field[index % n_tiles], tiles)
        return _tile_statistics(model, tile, base_samples[index // n_tiles, index % base_samples.shape[1]])

    total = summed(one, xp.of(base_samples).arange(n_tiles * n_draws))
    return _Statistics(*(part / n_draws for part in total))


def _with_summary(statistics: _Statistics, model: ContinuedGP, base_samples: Draws) -> _Statistics:
    """Add to the statistics the Gaussian factor that summarises the model's earlier rows."""
    summary, n_anchors = model.summary, len(model.summary.anchors.value)

    def add(total: _Statistics, draw: BaseSamples) -> tuple[_Statistics, None]:
        inputs = model.propagate(summary.anchors.value, draw[np.arange(n_anchors) % len(draw)])[0]
        features, weighted, quadratic = projected(summary, model.signal, inputs)
        linear = summary.slope.value @ features.T + xp.einsum("oma,oa->om", weighted, summary.centre.value)
        return total._replace(
            quadratic=total.quadratic + quadratic / len(base_samples), linear=total.linear + linear / len(base_samples)
        ), None

    return jax.lax.scan(add, statistics, base_samples)[0]


def _optimum(statistics: _Statistics) -> tuple[Float[Array, "outputs m m"], Float[Array, "outputs m"]]:
    """Return R and Rᵀ linear, where the optimal q(v) has covariance R Rᵀ and mean R Rᵀ linear."""
    identity = xp.of(statistics).eye(statistics.linear.shape[1], dtype=statistics.linear.dtype)
    factor = mapped(covariance_factor, identity + statistics.quadratic)
    return factor, xp.einsum("dmk,dm->dk", factor, statistics.linear)


@whole_table
def collapsed_bound(model: DeepGP, batch: Batch, key: PRNGKeyArray) -> Terms:
    """Compute the collapsed bound of Titsias (2009), which is the ELBO at the last layer's optimal q(u).

    The bound is log N(y | 0, Q + Σ) - ½ tr Σ⁻¹ (K - Q), where Q = K_xz K_zz⁻¹ K_zx and Σ is the covariance of the
    noise. Hidden layers are drawn once, and their KL terms are subtracted. Training on this bound does not change the
    last layer's q(u), so call `with_optimal_signal` before you predict.

    Args:
        model: a sparse or deep GP with Gaussian noise.
        batch: the whole table. The bound is not a sum over rows, so a minibatch will not do.
        key: a JAX random key for the draw of any hidden layers.

    Returns:
        The terms. The whole bound is in `shared`.

    Examples:
        At the optimal q(u), the ELBO equals the collapsed bound.

        >>> import jax
        >>> import numpy as np
        >>> from stratagp.likelihoods import Gaussian
        >>> from stratagp.models import build_deep_gp
        >>> from stratagp.objectives import Batch, collapsed_bound, elbo, with_optimal_signal
        >>> x = np.linspace(-2, 2, 30)[:, None]
        >>> batch, key = Batch.of(x, np.sin(x)), jax.random.key(0)
        >>> model = build_deep_gp(x, Gaussian(0.1), n_inducing=5)
        >>> bound = jax.jit(collapsed_bound)(model, batch, key).total(batch)
        >>> best = jax.jit(with_optimal_signal)(model, batch)
        >>> bool(abs(jax.jit(elbo)(best, batch, key).total(batch) - bound) < 0.01)
        True
    """
    model = model.prepare()
    statistics = _statistics(model, batch, hidden_base_samples(model, batch, key, 1))
    factor, white = _optimum(statistics)
    bound = statistics.constant + 0.5 * xp.sum(white**2) + xp.sum(xp.log(xp.diagonal(factor, 0, 1, 2)))
    return Terms(xp.zeros_like(batch.weight), bound - (model.penalty() - model.signal.penalty()))


def with_optimal_signal(model: DeepGP, batch: Batch, noise: Draws | None = None) -> DeepGP:
    """Set the last layer's q(u) to the one that maximises the ELBO, in closed form.

    For a `ContinuedGP` it maximises the streaming bound. If another GP models the noise, that one is left as it is.

    Args:
        model: a sparse or deep GP with Gaussian noise.
        batch: the whole table.
        noise: standard normal values for the draws of the hidden layers, over which the ELBO is averaged. Their shape
            is (draws, rows or 1, `model.noise_width`). With None, the hidden layers pass on their means.

    Returns:
        A copy of the model, whose last layer has a `FullPosterior`.
    """
    base_samples = jnp.zeros((1, 1, model.noise_width)) if noise is None else noise
    prepared = model.prepare()
    statistics = _statistics(prepared, batch, base_samples)
    if isinstance(prepared, ContinuedGP):
        statistics = _with_summary(statistics, prepared, base_samples)
    factor, white = _optimum(statistics)
    posterior = FullPosterior(xp.einsum("dmk,dk->md", factor, white), factor)
    return model.with_signal(replace(model.signal, posterior=posterior, prepared=None))
