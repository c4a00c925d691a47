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
    """Σ_n weight_n E log p(y_n | f_n) = constant - ½ Σ precision (y - f)²."""

    precision: Float[Array, "rows outputs"]
    constant: Float[Array, ""]

    @classmethod
    def of(cls, precision: Array, log_noise: Array, batch: Batch) -> "GaussianSites":
        weight = batch.weight[:, None] * batch.observed
        return cls(weight * precision, -0.5 * xp.sum(weight * (xp.log(2 * jnp.pi) + log_noise)))


def gaussian_sites(model: DeepGP, inputs: Float[Array, "rows width"], batch: Batch) -> GaussianSites:
    """The likelihood as a function of f alone, given the last layer's inputs."""
    if not isinstance(model.likelihood, NormalNoise):
        raise InputError(f"A collapsed bound needs Gaussian noise, not {type(model.likelihood).__name__}. Use elbo.")
    mean, variance = (None, None) if isinstance(model.likelihood, Gaussian) else model.last.marginals(inputs)
    return GaussianSites.of(*model.likelihood.noise_moments(mean, variance, batch), batch)


class _Statistics(NamedTuple):
    """The expected log-likelihood is constant + Σ_d (linear_dᵀ v_d - ½ v_dᵀ quadratic_d v_d)."""

    quadratic: Float[Array, "outputs m m"]
    linear: Float[Array, "outputs m"]
    constant: Float[Array, ""]


def _tile_statistics(model: DeepGP, batch: Batch, base_samples: BaseSamples) -> _Statistics:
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
    """Summed over tiles of rows and averaged over draws, one tile at a time."""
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
    """R, where R Rᵀ is the optimal covariance, and Rᵀ linear."""
    identity = xp.of(statistics).eye(statistics.linear.shape[1], dtype=statistics.linear.dtype)
    factor = mapped(covariance_factor, identity + statistics.quadratic)
    return factor, xp.einsum("dmk,dm->dk", factor, statistics.linear)


@whole_table
def collapsed_bound(model: DeepGP, batch: Batch, key: PRNGKeyArray) -> Terms:
    """log N(y | 0, Q + noise) - ½ tr((K - Q) / noise), with Q = K_xz K_zz⁻¹ K_zx (Titsias 2009)."""
    model = model.prepare()
    statistics = _statistics(model, batch, hidden_base_samples(model, batch, key, 1))
    factor, white = _optimum(statistics)
    bound = statistics.constant + 0.5 * xp.sum(white**2) + xp.sum(xp.log(xp.diagonal(factor, 0, 1, 2)))
    return Terms(xp.zeros_like(batch.weight), bound - (model.penalty() - model.signal.penalty()))


def with_optimal_signal(model: DeepGP, batch: Batch, noise: Draws | None = None) -> DeepGP:
    """The model with the last layer's q(u) set to the maximum of the ELBO, or of the streaming bound.

    `noise` holds the base samples to average over. With None, the hidden layers pass on their means.
    """
    base_samples = jnp.zeros((1, 1, model.noise_width)) if noise is None else noise
    prepared = model.prepare()
    statistics = _statistics(prepared, batch, base_samples)
    if isinstance(prepared, ContinuedGP):
        statistics = _with_summary(statistics, prepared, base_samples)
    factor, white = _optimum(statistics)
    posterior = FullPosterior(xp.einsum("dmk,dk->md", factor, white), factor)
    return model.with_signal(replace(model.signal, posterior=posterior, prepared=None))
