"""Latent variables, which let a target have several modes at one input (Salimbeni et al. 2019)."""

from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.layers.base import BaseSamples, Draw, Inputs, Layer


class LatentLayer(Layer):
    """A layer that appends latent variables w ~ N(0, I) to each row (Salimbeni et al. 2019).

    They let the target have several modes at one input. In training, w is drawn from q(w | x, y), which a small neural
    network computes. Train such a model with `importance_weighted_bound`.

    Args:
        width_in: the number of the layer's inputs.
        n_outputs: the number of target columns, which the network also sees.
        latent_dim: the number of latent variables. The layer has `width_in + latent_dim` outputs.
        seed: the seed of the network's initial weights.
    """

    needs_jax = True

    weights: tuple[Float[Array, "_ _"], ...]
    biases: tuple[Float[Array, " _"], ...]

    def __init__(self, width_in: int, n_outputs: int, latent_dim: int, seed: int = 0) -> None:
        generator = np.random.default_rng(seed)
        shapes = list(pairwise([width_in + n_outputs, 32, 32, 2 * latent_dim]))
        weights = [generator.normal(size=shape) / np.sqrt(shape[0]) for shape in shapes]
        # Give the targets as much initial weight as all inputs together, so that w separates the modes from the start.
        weights[0][width_in:] *= np.sqrt((width_in + n_outputs) / n_outputs)
        self.weights = tuple(weights)
        self.biases = tuple(np.zeros(shape[1]) for shape in shapes)

    @property
    def noise_width(self) -> int:
        return len(self.biases[-1]) // 2

    def draw(self, x: Inputs, base_samples: BaseSamples, batch: Batch | None = None) -> Draw:
        if batch is None:
            latent = jnp.broadcast_to(base_samples, (len(x), self.noise_width))
            return jnp.concatenate([x, latent], axis=1), jnp.zeros(len(x), latent.dtype)
        hidden = jnp.concatenate([x, batch.y], axis=1)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            hidden = jnp.tanh(hidden @ weight + bias)
        mean, log_std = jnp.split(hidden @ self.weights[-1] + self.biases[-1], 2, axis=1)
        log_std = log_std - 2
        latent = mean + jnp.exp(log_std) * base_samples
        log_ratio = jnp.sum(log_std + 0.5 * (base_samples**2 - latent**2), axis=1)
        return jnp.concatenate([x, latent], axis=1), log_ratio
