"""The weak prior that keeps ARD from chasing noise in a small table."""

import jax.numpy as jnp
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.parameters import PerInput, find_parts
from stratagp.kernels import Kernel


def lengthscale_penalty(kernel: Kernel) -> Float[Array, ""]:
    """Each log lengthscale is N(their mean, 1)."""
    spreads = [jnp.sum((part.log - jnp.mean(part.log)) ** 2) for part in find_parts(PerInput, kernel)]
    return 0.5 * sum(spreads, jnp.zeros(()))
