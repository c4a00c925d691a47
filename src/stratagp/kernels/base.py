"""What every kernel does, and sums and products of kernels."""

from abc import abstractmethod
from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.errors import InputError
from stratagp.core.parameters import Part, PerInput, map_parts, replace


class Kernel(Part):
    """A covariance function k(a, b). A subclass needs only `__call__`."""

    @abstractmethod
    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        """The covariance between two different sets of points. Layers pass their inducing points as `a`."""

    def gram(self, a: Float[Array, "n width"]) -> Float[Array, "n n"]:
        """The covariance of a set of points with itself."""
        return self(a, a)

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        """The variance at each point."""
        return jax.vmap(lambda row: self.gram(row[None])[0, 0])(a)

    def for_width(self, width: int, ard: bool = True) -> Self:
        """This kernel for `width` inputs. With `ard`, each input gets its own copy of a `PerInput`."""

        def resize(parameter: PerInput) -> PerInput:
            if parameter.log.shape not in ((), (width,)):
                raise InputError(
                    f"The kernel has {parameter.log.size} values for a layer with {width} inputs. "
                    "Give one value, which suits any width."
                )
            return replace(parameter, log=parameter.log + np.zeros(width)) if ard else parameter

        return map_parts(PerInput, resize, self)

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    @abstractmethod
    def combine(self, left: Array, right: Array) -> Array: ...

    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        return self.combine(self.left(a, b), self.right(a, b))

    def gram(self, a: Float[Array, "n width"]) -> Float[Array, "n n"]:
        return self.combine(self.left.gram(a), self.right.gram(a))

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        return self.combine(self.left.diagonal(a), self.right.diagonal(a))


class Sum(_Pair):
    """k = left + right."""

    def combine(self, left: Array, right: Array) -> Array:
        return left + right


class Product(_Pair):
    """k = left × right."""

    def combine(self, left: Array, right: Array) -> Array:
        return left * right
