"""The base class of kernels, and kernels that are built from others."""

from abc import abstractmethod
from typing import Self

import jax
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.modules import Module
from stratagp.core.parameters import PerInput, repeated, replace, whole_number
from stratagp.core.parts import static_field


class Kernel(Module):
    """The base class of covariance functions k(a, b).

    A subclass must define `__call__`. The other methods have defaults that work for any kernel. `k1 + k2` gives a
    `Sum`, and `k1 * k2` a `Product`.
    """

    @abstractmethod
    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        """Compute the covariance between two different sets of points.

        Args:
            a: the first set, of shape (n, inputs). Layers pass their inducing inputs here.
            b: the second set, of shape (m, inputs).

        Returns:
            The covariance matrix, of shape (n, m). For a set with itself, use `gram`, which includes white noise.
        """

    def gram(self, a: Float[Array, "n width"]) -> Float[Array, "n n"]:
        """Compute the covariance of a set of points with itself.

        Args:
            a: the points, of shape (n, inputs).

        Returns:
            The Gram matrix, of shape (n, n).
        """
        return self(a, a)

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        """Compute the prior variance at each point, without forming the Gram matrix.

        Args:
            a: the points, of shape (n, inputs).

        Returns:
            The diagonal of `gram(a)`, of shape (n,).
        """
        return jax.vmap(lambda row: self.gram(row[None])[0, 0])(a)

    @property
    def among_inducing(self) -> "Kernel":
        """The kernel between two inducing points.

        It is this kernel itself, unless inducing points lie in another space than the inputs, as image patches do.
        """
        return self

    def from_inducing(self, inducing: Float[Array, "m _"], x: Float[Array, "n width"]) -> Float[Array, "m n"]:
        """Compute the covariance between the inducing values and the function's values at x.

        Args:
            inducing: the inducing inputs, one in each of m rows.
            x: the function's inputs, of shape (n, inputs).

        Returns:
            The cross-covariance matrix, of shape (m, n).
        """
        return self(inducing, x)

    def random_features(self, x: Float[Array, "n width"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        """Evaluate independent random functions φ that have mean 0 and E φ(a) φ(b) = k(a, b).

        Drawing whole functions from a model needs these features.

        Args:
            x: the points, of shape (n, inputs).
            key: a JAX random key. The same key gives the same functions at any x.
            count: the number of functions.

        Returns:
            Each function's value at each point, of shape (n, count).

        Raises:
            InputError: the kernel does not define random features.
        """
        raise InputError(
            f"Function draws need random features, and the {type(self).__name__} kernel has none. Give it a "
            "`random_features` method, or `frequency_scales` if it is Stationary."
        )

    def for_width(self, width: int, ard: bool = True) -> Self:
        """Size this kernel for a layer's inputs.

        Args:
            width: the number of inputs.
            ard: whether each input gets its own value of each `PerInput` parameter, such as the lengthscale.

        Returns:
            A copy of the kernel.
        """
        wide = repeated(self, PerInput, width, f"The kernel has {{}} values for a layer with {width} inputs.")
        return wide if ard else self

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented


def check_kernels(*kernels: object) -> None:
    """Raise `InputError` unless every argument is a `Kernel`."""
    for kernel in kernels:
        if not isinstance(kernel, Kernel):
            raise InputError(f"Kernels are built from Kernel objects, such as RBF(), not from {kernel!r}.")


class _Pair(Kernel):
    """The base class of kernels that combine two others elementwise."""

    left: Kernel
    right: Kernel

    def __check_init__(self) -> None:
        check_kernels(self.left, self.right)

    @abstractmethod
    def combine(self, left: Array, right: Array) -> Array:
        """Combine the two kernels' values elementwise."""

    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        return self.combine(self.left(a, b), self.right(a, b))

    def gram(self, a: Float[Array, "n width"]) -> Float[Array, "n n"]:
        return self.combine(self.left.gram(a), self.right.gram(a))

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        return self.combine(self.left.diagonal(a), self.right.diagonal(a))

    def random_features(self, x: Float[Array, "n width"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        left, right = jax.random.split(key)
        return self.combine(self.left.random_features(x, left, count), self.right.random_features(x, right, count))

    def for_width(self, width: int, ard: bool = True) -> Self:
        return replace(self, left=self.left.for_width(width, ard), right=self.right.for_width(width, ard))


class Sum(_Pair):
    """The sum of two kernels, k = left + right. It is usually written as `left + right`.

    Args:
        left: the first kernel.
        right: the second kernel.
    """

    def combine(self, left: Array, right: Array) -> Array:
        return left + right


class Product(_Pair):
    """The product of two kernels, k = left × right. It is usually written as `left * right`.

    Args:
        left: the first kernel.
        right: the second kernel.
    """

    def combine(self, left: Array, right: Array) -> Array:
        return left * right


class OnColumns(Kernel):
    """A kernel that sees only a range of the input columns.

    Args:
        kernel: the kernel to apply to those columns.
        start: the index of the first column.
        stop: one more than the index of the last column, as in a slice.
    """

    kernel: Kernel
    start: int = static_field()
    stop: int = static_field()

    def __init__(self, kernel: Kernel, start: int, stop: int) -> None:
        check_kernels(kernel)
        self.kernel, self.start, self.stop = kernel, whole_number(start, "start", 0), whole_number(stop, "stop", 0)

    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        return self.kernel(a[:, self.start : self.stop], b[:, self.start : self.stop])

    def gram(self, a: Float[Array, "n width"]) -> Float[Array, "n n"]:
        return self.kernel.gram(a[:, self.start : self.stop])

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        return self.kernel.diagonal(a[:, self.start : self.stop])

    def random_features(self, x: Float[Array, "n width"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        return self.kernel.random_features(x[:, self.start : self.stop], key, count)

    def for_width(self, width: int, ard: bool = True) -> Self:
        if not 0 <= self.start < self.stop <= width:
            raise InputError(f"The kernel is for inputs {self.start} up to {self.stop}, but the layer has {width}.")
        return replace(self, kernel=self.kernel.for_width(self.stop - self.start, ard))
