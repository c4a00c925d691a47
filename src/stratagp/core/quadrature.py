"""Fixed points for expectations under a normal distribution: Gauss-Hermite nodes, and quasi-random samples."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp

NORMAL_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
NORMAL_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def gauss_hermite(
    function: Callable[[Array], Array], mean: Float[Array, "*batch"], variance: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Compute E function(f) for f ~ N(mean, variance). `function` is given the 20 nodes on a new last axis."""
    nodes = mean[..., None] + xp.sqrt(variance)[..., None] * NORMAL_NODES.astype(mean.dtype)
    return function(nodes) @ NORMAL_WEIGHTS.astype(mean.dtype)


@lru_cache(maxsize=32)
def quasi_normals(count: int, width: int, stream: int = 0) -> Float[np.ndarray, "count width"]:
    """Return quasi-random standard normal samples from a Sobol sequence, of shape (count, width).

    If `count` is above 1, each column has exactly mean 0 and variance 1. `stream` seeds the sequence's scrambling. The
    result is cached, so it must not be changed.
    """
    if width == 0 or count == 1:
        return np.zeros((count, width))
    from scipy.stats import qmc  # Imported here because it takes half a second, and some models never need it.

    if width > qmc.Sobol.MAXDIM:
        return np.hstack(
            [quasi_normals(count, width // 2, stream), quasi_normals(count, width - width // 2, stream + width)]
        )
    sobol = qmc.Sobol(width, rng=stream).random_base2((count - 1).bit_length())[:count]
    samples = ndtri((sobol.argsort(axis=0).argsort(axis=0) + 0.5) / count)
    samples /= samples.std(axis=0)
    samples.flags.writeable = False
    return samples
