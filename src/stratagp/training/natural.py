"""The natural-gradient step for a Gaussian q(u) (Salimbeni, Eleftheriadis and Hensman 2018)."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.jax_linalg import lower_with_half_diagonal
from stratagp.core.linalg import covariance_factor, transposed
from stratagp.layers import FullPosterior


def natural_step(posterior: FullPosterior, gradient: FullPosterior, size: Float[Array, ""]) -> FullPosterior:
    """Move q(v) one step along the natural gradient, given the ordinary `gradient` of a loss.

    With Gaussian noise, a step of size 1 reaches the optimum. The step is computed in coordinates where q is N(0, I),
    which keeps it well conditioned in float32.
    """
    if posterior.mean.ndim == 3:
        # An autoregressive GP stacks the posteriors of its outputs on a first axis.
        return jax.lax.map(lambda link: natural_step(link[0], link[1], size), (posterior, gradient))

    def one_output(mean: Array, factor: Array, mean_gradient: Array, factor_gradient: Array) -> tuple[Array, Array]:
        factor = jnp.tril(factor)
        half = lower_with_half_diagonal(transposed(factor) @ factor_gradient)
        change = size * (half + half.T)
        precision = jnp.eye(len(factor), dtype=factor.dtype) + change
        local = covariance_factor(precision)
        # With a likelihood that is not log-concave, the new precision can be near or below zero. In that case add the
        # second-order term of Lin, Schmidt and Khan (2020), which keeps at least half of the old precision.
        safe = jnp.max(jnp.sum(local**2, axis=1)) < 2 / jnp.maximum(1 - size, 1e-6)
        local = jax.lax.cond(safe, lambda: local, lambda: covariance_factor(precision + 0.5 * change @ change))
        factor = factor @ local
        return mean - size * factor @ (mean_gradient @ factor), factor

    parts = (posterior.mean.T, posterior.factor, gradient.mean.T, gradient.factor)
    mean, factor = jax.lax.map(lambda output: one_output(*output), parts)
    return FullPosterior(mean.T, factor)
