"""Convolutional kernels for images (van der Wilk et al. 2017, Dutordoir et al. 2020)."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.modules import Module
from stratagp.core.parameters import numbers, replace, whole_number
from stratagp.core.parts import static_field
from stratagp.kernels.base import Kernel, OnColumns, check_kernels

_MOST_PAIRS = 2**22  # The most pairs of patches whose covariances are held in memory at once.


class Patches(Module):
    """A description of how images are cut into rectangular patches. Images are passed as flattened rows.

    Args:
        image_shape: (height, width) or (height, width, channels).
        size: the height and width of a patch, in pixels.
        stride: the distance in pixels between neighbouring patches.
    """

    needs_jax = True

    image_shape: tuple[int, ...] = static_field()
    size: tuple[int, ...] = static_field()
    stride: int = static_field()

    def __init__(self, image_shape: Sequence[int], size: Sequence[int], stride: int = 1) -> None:
        image_shape, size = (
            [whole_number(side, f"Each side in {name}", 0) for side in numbers(sides, name).flat]
            for name, sides in (("image_shape", image_shape), ("size", size))
        )
        self.image_shape, self.size = tuple([*image_shape, 1][:3]), tuple(size)
        self.stride = stride = whole_number(stride, "stride", 0)
        if (
            len(image_shape) not in (2, 3)
            or len(size) != 2
            or not all([*image_shape, *size, stride])
            or min(self.grid) < 1
        ):
            raise InputError(
                f"Patches of size {self.size} and stride {stride} do not fit images of shape {tuple(image_shape)}."
            )

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of patches down and across."""
        return tuple(
            (side - patch) // self.stride + 1 for side, patch in zip(self.image_shape, self.size, strict=False)
        )

    @property
    def count(self) -> int:
        """The number of patches in one image."""
        return self.grid[0] * self.grid[1]

    @property
    def width(self) -> int:
        """The number of values in one patch, over all channels."""
        return self.size[0] * self.size[1] * self.image_shape[2]

    @property
    def positions(self) -> Float[np.ndarray, "count 2"]:
        """The row and column of each patch's top left pixel, of shape (patches, 2)."""
        return float(self.stride) * np.indices(self.grid).reshape(2, -1).T

    def cut(self, x: Float[Array, "rows pixels"]) -> Float[Array, "rows*count width"]:
        """Cut images into patches.

        Args:
            x: the flattened images, of shape (rows, pixels).

        Returns:
            The flattened patches, of shape (rows × `count`, `width`). Those of the first image come first.
        """
        # Use slices and not an index array, because the gradient of indexing is a slow scatter operation.
        stack, images = (np.stack if isinstance(x, np.ndarray) else jnp.stack), x.reshape(len(x), *self.image_shape)
        (height, width), (down, across), step = self.size, self.grid, self.stride
        strips = stack([images[:, step * row : step * row + height] for row in range(down)], axis=1)
        strips = strips.reshape(len(x), down, height, -1)
        channels = self.image_shape[2]
        cut = [strips[..., step * column * channels : (step * column + width) * channels] for column in range(across)]
        return stack(cut, axis=2).reshape(-1, self.width)


class Convolutional(Kernel):
    """A kernel for images: that of f(x) = Σ_p weights_p g(x[p]), where g is a GP on the patches x[p].

    The weights are learnt (van der Wilk et al. 2017). A layer with this kernel has patches as its inducing inputs.

    Args:
        base: the kernel of g, between two patches.
        patches: how an image is cut into patches.
        position: a kernel between the positions of two patches, or None. If given, the kernel of g is base × position,
            which is the translation-insensitive convolutional kernel of Dutordoir et al. (2020). Each inducing input is
            then a patch followed by the two coordinates of its top left pixel.
    """

    base: Kernel
    patches: Patches
    position: Kernel | None
    weights: Float[Array, " count"]

    def __init__(self, base: Kernel, patches: Patches, position: Kernel | None = None) -> None:
        check_kernels(base, base if position is None else position)
        if not isinstance(patches, Patches):
            raise InputError(f"patches must be a Patches object, not {patches!r}.")
        self.base, self.patches, self.position = base, patches, position
        self.weights = np.full(patches.count, patches.count**-0.75)

    @property
    def among_inducing(self) -> Kernel:
        width = self.patches.width
        if self.position is None:
            return self.base
        return OnColumns(self.base, 0, width) * OnColumns(self.position, width, width + 2)

    def _positions(self) -> Float[Array, "count 2"]:
        return jnp.asarray(self.patches.positions, jnp.asarray(self.weights).dtype)

    def _pair_weights(self) -> Float[Array, "count count"]:
        """Return the weight of each pair of patches, which includes the kernel between their positions."""
        weights = jnp.outer(self.weights, self.weights)
        return weights if self.position is None else weights * self.position(self._positions(), self._positions())

    def __call__(self, a: Float[Array, "n pixels"], b: Float[Array, "m pixels"]) -> Float[Array, "n m"]:
        weights, others, count = self._pair_weights(), self.patches.cut(b), self.patches.count

        # Take a few images at a time, since all pairs of patches would not fit in memory.
        @jax.checkpoint
        def covariance_of_group(images: Float[Array, "some pixels"]) -> Float[Array, "some m"]:
            pairs = self.base(self.patches.cut(images), others).reshape(len(images), count, len(b), count)
            return jnp.sum(pairs * weights[:, None], axis=(1, 3))

        if (size := max(_MOST_PAIRS // (count * len(others)), 1)) >= len(a):
            return covariance_of_group(a)
        groups = jnp.pad(a, ((0, -len(a) % size), (0, 0))).reshape(-1, size, a.shape[1])
        return jax.lax.map(covariance_of_group, groups).reshape(-1, len(b))[: len(a)]

    def diagonal(self, a: Float[Array, "n pixels"]) -> Float[Array, " n"]:
        grams = jax.vmap(self.base.gram)(self.patches.cut(a).reshape(len(a), self.patches.count, -1))
        return grams.reshape(len(a), -1) @ self._pair_weights().ravel()

    def from_inducing(self, inducing: Float[Array, "m _"], x: Float[Array, "n pixels"]) -> Float[Array, "m n"]:
        width, weights = self.patches.width, self.weights[None]
        if self.position is not None:
            weights = weights * self.position(inducing[:, width:], self._positions())
        by_patch = self.base(inducing[:, :width], self.patches.cut(x)).reshape(len(inducing), len(x), -1)
        return jnp.sum(by_patch * weights[:, None], axis=2)

    def random_features(self, x: Float[Array, "n pixels"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        cut = self.patches.cut(x)
        if self.position is not None:
            cut = jnp.hstack([cut, jnp.tile(self._positions(), (len(x), 1))])
        return self.weights @ self.among_inducing.random_features(cut, key, count).reshape(len(x), -1, count)

    def for_width(self, width: int, ard: bool = True) -> Self:
        if width != np.prod(self.patches.image_shape):
            raise InputError(f"The kernel is for images of shape {self.patches.image_shape}, not for {width} inputs.")
        return replace(self, base=self.base.for_width(self.patches.width, ard))
