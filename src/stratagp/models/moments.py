"""The deep GP of approximate EP, whose layers pass on a mean and a variance (Bui et al. 2016)."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.kernels import RBF, Kernel, Sum, White
from stratagp.layers import FullPosterior, GPLayer, LinearMean
from stratagp.layers.base import BaseSamples, Inputs, Outputs
from stratagp.layers.gp import SMALLEST_VARIANCE
from stratagp.models.base import Model
from stratagp.models.deep import DeepGP


def _rbf_part(kernel: Kernel) -> RBF:
    """Return the RBF part of a kernel. White noise is dropped, since it adds only to k(x, x)."""
    if isinstance(kernel, Sum) and isinstance(kernel.right, White):
        return _rbf_part(kernel.left)
    if isinstance(kernel, Sum) and isinstance(kernel.left, White):
        return _rbf_part(kernel.right)
    if not isinstance(kernel, RBF):
        raise InputError(
            f"Approximate EP has no moments for the {type(kernel).__name__} kernel. After the first layer it needs "
            'an RBF kernel, with or without white noise. Use kernel="rbf" or inference="dsvi".'
        )
    return kernel


def _log_gaussian_bumps(
    mean: Inputs, variance: Inputs, centres: Float[Array, "k width"], widths2: Float[Array, " #width"]
) -> Float[Array, "rows k"]:
    """Return log E exp(-Σ_d (x_d - centre_d)² / (2 widths2_d)) for x ~ N(mean, variance), by one matrix product."""
    weight = 0.5 / (widths2 + variance)
    offset = jnp.sum(weight * mean**2 + 0.5 * jnp.log1p(variance / widths2), axis=1, keepdims=True)
    left = jnp.concatenate([2 * weight * mean, -weight, -offset], axis=1)
    return left @ jnp.concatenate([centres, centres**2, jnp.ones_like(centres[:, :1])], axis=1).T


def output_moments(layer: GPLayer, mean: Inputs, variance: Inputs) -> tuple[Outputs, Outputs]:
    """Return the exact mean and variance of each of the layer's outputs, for inputs that are N(mean, diag variance)."""
    layer, rbf, z = layer.prepare(), _rbf_part(layer.kernel), layer.inducing
    signal, length2, whitener = rbf.variance.value, rbf.lengthscale.value**2, layer.whitener()
    white_mean = layer.posterior.mean
    weights = whitener.T @ white_mean
    psi1 = signal * jnp.exp(_log_gaussian_bumps(mean, variance, z, length2))
    gp_mean = psi1 @ weights

    # ψ2 is symmetric, so each pair of inducing points is taken once.
    first, second = np.triu_indices(len(z))
    closeness = signal**2 * jnp.exp(-0.25 * jnp.sum((z[first] - z[second]) ** 2 / length2, axis=1))
    covariance_change = layer.posterior.changes(layer.shared_work().posterior)
    second_moment = whitener.T @ (covariance_change + white_mean.T[:, :, None] * white_mean.T[:, None]) @ whitener
    pair_weights = second_moment[:, first, second] * closeness * (2 - (first == second))
    bumps = jnp.exp(_log_gaussian_bumps(mean, variance, (z[first] + z[second]) / 2, length2 / 2))
    out_variance = layer.kernel.diagonal(mean)[:, None] + bumps @ pair_weights.T - gp_mean**2

    if (linear := layer.mean_function) is None:
        return gp_mean, jnp.maximum(out_variance, SMALLEST_VARIANCE)
    slopes = linear.weights.value if isinstance(linear, LinearMean) else jnp.eye(z.shape[1], dtype=mean.dtype)
    # Cov(x_d, k(x, z_i)) = ψ1_i (z_id - mean_d) × pull_d.
    pull = variance / (variance + length2)
    towards_z = jnp.einsum("ni,iod->nod", psi1, weights[:, :, None] * z[:, None, :] * slopes.T)
    cross = jnp.sum(towards_z * pull[:, None], axis=2) - gp_mean * ((pull * mean) @ slopes)
    return gp_mean + linear(mean), jnp.maximum(out_variance + variance @ slopes**2 + 2 * cross, SMALLEST_VARIANCE)


class MomentMatchedGP(DeepGP):
    """A deep GP that needs no sampling: each layer's output is replaced by a Gaussian with the same two moments."""

    needs_jax = True

    @classmethod
    def of(cls, model: DeepGP) -> "MomentMatchedGP":
        for index, layer in enumerate((*model.hidden, model.last)):
            if not (isinstance(layer, GPLayer) and isinstance(layer.posterior, FullPosterior)):
                raise InputError(
                    'Approximate EP needs plain GP layers with covariance="full": no latent variables, warp, '
                    "convolution or noise GP."
                )
            if index:
                _rbf_part(layer.kernel)
        return cls(model.likelihood, model.hidden, model.last)

    @property
    def noise_width(self) -> int:
        return 0

    @property
    def floats_per_row(self) -> int:
        return max(super().floats_per_row, bool(self.hidden) * len(self.signal.inducing) ** 2 // 2)

    marginals_by_draw = Model.marginals_by_draw

    def for_prediction(self) -> Self:
        return self.prepare()

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        first, *later = self.gp_layers
        mean, variance = first.marginals(x)
        for layer in later:
            mean, variance = output_moments(layer, mean, variance)
        return mean, variance
