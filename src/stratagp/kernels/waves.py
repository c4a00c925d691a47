"""Functions drawn from a kernel's prior with random Fourier features (Rahimi and Recht 2007)."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.kernels.base import Kernel

N_FEATURES = 256


def _cosine_of_turns(turns: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Compute cos(2π turns) to within 1e-10 by a polynomial, because XLA's cosine is not vectorised on CPUs.

    It uses cos θ = 1 - 2 sin²(θ / 2) and the Taylor series of the sine.
    """
    half = jnp.pi * (turns - jnp.floor(turns + 0.5))
    series = jnp.zeros_like(half)
    for power in range(15, 0, -2):
        series = 1 / math.factorial(power) - half**2 * series
    return 1 - 2 * (half * series) ** 2


def random_waves(
    x: Float[Array, "n width"], key: PRNGKeyArray, scales: Float[Array, " count"]
) -> Float[Array, "n count"]:
    """Evaluate the random features √2 cos(ωᵀx + phase), with a uniform phase and ω ~ scale × N(0, I)."""
    # Frequencies and phases come from one call, because each call to the generator takes long to compile.
    normals = jax.random.normal(key, (x.shape[1] + 1, len(scales)))
    return math.sqrt(2) * _cosine_of_turns(x @ (scales / (2 * jnp.pi) * normals[1:]) + ndtr(normals[0]))


def prior_function(
    kernel: Kernel, x: Float[Array, "n width"], key: PRNGKeyArray, n_outputs: int
) -> Float[Array, "n _"]:
    """Evaluate at x one function drawn from the kernel's prior, with `n_outputs` independent outputs.

    Each key gives new random features, so the covariance over many draws is exactly that of the kernel.
    """
    feature_key, weight_key = jax.random.split(key)
    weights = jax.random.normal(weight_key, (N_FEATURES, n_outputs)) / math.sqrt(N_FEATURES)
    return kernel.random_features(x, feature_key, N_FEATURES) @ weights
