"""Kernels that depend only on the scaled distance r = |(a - b) / lengthscale|."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.linalg import centred_distances, wide_squared_distances
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed, Given, PerInput, Positive
from stratagp.kernels.base import Kernel
from stratagp.kernels.waves import random_waves

# With more inputs than this, distances come from `wide_squared_distances`, whose gradient is cheaper for wide inputs.
_MANY_INPUTS = 64
Scales = tuple[Float[Array, " count"], Float[Array, " count"]]


class Stationary(Kernel):
    """The base class of kernels of the form k = variance × correlation(r²). A subclass must define `correlation`.

    r is the distance between two points after each input is divided by its lengthscale.

    Args:
        lengthscale: one number, or one for each input. It is learnt from this start, unless it is `Fixed`.
        variance: the prior variance of the function. It is learnt from this start, unless it is `Fixed`.
    """

    lengthscale: PerInput | Fixed
    variance: Positive | Fixed

    def __init__(self, lengthscale: Given = 1.0, variance: Given = 1.0) -> None:
        self.lengthscale = PerInput.of(lengthscale, "lengthscale")
        self.variance = Positive.of(variance, "variance", single=True)

    @abstractmethod
    def correlation(self, r2: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """Compute the correlation between two function values, elementwise.

        Args:
            r2: their squared distance, in lengthscales. Rounding can leave it a little below zero.

        Returns:
            The correlation, which must be 1 at zero.
        """

    def _squared_distances(self, a: Array, b: Array) -> Array:
        inverse = 1 / self.lengthscale.value
        if a.shape[1] > _MANY_INPUTS:
            return wide_squared_distances(a, b, inverse**2)
        return centred_distances(a * inverse, b * inverse)

    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        return self.variance.value * self.correlation(self._squared_distances(a, b))

    def gram(self, a: Float[Array, "n width"]) -> Float[Array, "n n"]:
        r2 = xp.where(xp.of(a).eye(len(a), dtype=bool), 0, self._squared_distances(a, a))
        return self.variance.value * self.correlation(r2)

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        return self.variance.value * xp.ones_like(a, shape=len(a))

    def frequency_scales(self, key: PRNGKeyArray, count: int) -> Scales | None:
        """Sample the kernel's spectral density, for random Fourier features.

        The density must be a scale mixture of normals: a frequency is s × N(0, I) for a random scale s.

        Args:
            key: a JAX random key.
            count: the number of scales to draw.

        Returns:
            The scales s and their importance weights, each of shape (count,). The default returns None, which means
                that the density is not known.
        """
        return None

    def random_features(self, x: Float[Array, "n width"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        scale_key, wave_key = jax.random.split(key)
        if (drawn := self.frequency_scales(scale_key, count)) is None:
            return super().random_features(x, key, count)
        scales, weights = drawn
        return xp.sqrt(self.variance.value * weights) * random_waves(x / self.lengthscale.value, wave_key, scales)


def _student_scales(key: PRNGKeyArray, count: int, df: int) -> Scales:
    """Draw the frequency scales of a Matérn kernel, with importance weights.

    Its spectral density is Student's t with `df` = 2ν degrees of freedom. Near the data, the posterior variance comes
    from the highest frequencies. A plain sample would seldom include them, and most function draws would vary too
    little. So half of the scales are enlarged, and the weights correct for that.
    """
    stretches = np.array([1, 1, 1, 1, 3, 9, 27, 81], np.float32)
    precision = xp.mean(jax.random.normal(key, (df, count)) ** 2, axis=0) / np.resize(stretches, count) ** 2
    density_ratios = stretches**df * xp.exp(-0.5 * df * precision[:, None] * (stretches**2 - 1))
    return jax.lax.rsqrt(precision), 1 / xp.mean(density_ratios, axis=1)


def _distance(r2: Array) -> Array:
    # The square root has an infinite slope at zero, which would make gradients NaN.
    return xp.sqrt(xp.maximum(r2, np.finfo(r2.dtype).eps ** 2))


# Each subclass repeats __init__, because type checkers would otherwise assume the one that a dataclass generates.
class RBF(Stationary):
    """The squared-exponential kernel, k = variance × exp(-r² / 2), for infinitely smooth functions.

    Args:
        lengthscale: one number, or one for each input. r is the distance measured in lengthscales.
        variance: the prior variance of the function. Either argument may be `Fixed`.
    """

    __init__ = Stationary.__init__

    def correlation(self, r2: Float[Array, "n m"]) -> Float[Array, "n m"]:
        return xp.exp(-0.5 * r2)

    def frequency_scales(self, key: PRNGKeyArray, count: int) -> Scales:
        return jnp.ones(count), jnp.ones(count)


class Matern12(Stationary):
    """The Matérn 1/2 kernel, k = variance × exp(-r), for continuous functions that have no derivative.

    Args:
        lengthscale: one number, or one for each input. r is the distance measured in lengthscales.
        variance: the prior variance of the function. Either argument may be `Fixed`.
    """

    __init__ = Stationary.__init__

    def correlation(self, r2: Float[Array, "n m"]) -> Float[Array, "n m"]:
        return xp.exp(-_distance(r2))

    def frequency_scales(self, key: PRNGKeyArray, count: int) -> Scales:
        return _student_scales(key, count, 1)


class Matern32(Stationary):
    """The Matérn 3/2 kernel, k = variance × (1 + s) exp(-s) with s = √3 r, for once differentiable functions.

    Args:
        lengthscale: one number, or one for each input. r is the distance measured in lengthscales.
        variance: the prior variance of the function. Either argument may be `Fixed`.
    """

    __init__ = Stationary.__init__

    def correlation(self, r2: Float[Array, "n m"]) -> Float[Array, "n m"]:
        s = _distance(3 * r2)
        return (1 + s) * xp.exp(-s)

    def frequency_scales(self, key: PRNGKeyArray, count: int) -> Scales:
        return _student_scales(key, count, 3)


class Matern52(Stationary):
    """The Matérn 5/2 kernel, k = variance × (1 + s + s² / 3) exp(-s) with s = √5 r.

    Its functions are twice differentiable.

    Args:
        lengthscale: one number, or one for each input. r is the distance measured in lengthscales.
        variance: the prior variance of the function. Either argument may be `Fixed`.
    """

    __init__ = Stationary.__init__

    def correlation(self, r2: Float[Array, "n m"]) -> Float[Array, "n m"]:
        s = _distance(5 * r2)
        return (1 + s + 5 / 3 * r2) * xp.exp(-s)

    def frequency_scales(self, key: PRNGKeyArray, count: int) -> Scales:
        return _student_scales(key, count, 5)


class RationalQuadratic(Stationary):
    """The rational quadratic kernel, k = variance × (1 + r² / (2 alpha))^-alpha.

    It is a mixture of RBF kernels with many lengthscales. Each argument may be `Fixed`.

    Args:
        lengthscale: one number, or one for each input. r is the distance measured in lengthscales.
        variance: the prior variance of the function.
        alpha: how alike the lengthscales in the mixture are. As it grows, the kernel tends to `RBF`.
    """

    alpha: Positive | Fixed

    def __init__(self, lengthscale: Given = 1.0, variance: Given = 1.0, alpha: Given = 1.0) -> None:
        super().__init__(lengthscale, variance)
        self.alpha = Positive.of(alpha, "alpha", single=True)

    def correlation(self, r2: Float[Array, "n m"]) -> Float[Array, "n m"]:
        alpha = self.alpha.value
        return xp.exp(-alpha * xp.log1p(xp.maximum(r2, 0) / (2 * alpha)))

    def frequency_scales(self, key: PRNGKeyArray, count: int) -> Scales:
        return xp.sqrt(jax.random.gamma(key, self.alpha.value, (count,)) / self.alpha.value), jnp.ones(count)
