"""The sizes and strides of the patches in a stack of convolutional layers."""

import math
from collections.abc import Sequence

from stratagp.common.errors import InputError
from stratagp.kernels import Patches

_SMALLEST_HALVED_SIDE = 12
# The last kernel's cost for each image grows with the square of its number of patches.
_MOST_LAST_PATCHES = 150


def _hidden_patches(shape: Sequence[int]) -> Patches:
    """Choose a hidden layer's patches: 5 × 5 with stride 2 for a large image, and 3 × 3 for a small one."""
    if max(shape[:2]) < _SMALLEST_HALVED_SIDE:
        return Patches(shape, [min(side, 3) for side in shape[:2]])
    return Patches(shape, [min(side, 5) for side in shape[:2]], stride=2)


def _last_patches(shape: Sequence[int]) -> Patches:
    """Choose the last layer's patches, with the smallest stride that keeps their number affordable."""
    size, stride = 5 if max(shape[:2]) >= _SMALLEST_HALVED_SIDE else 3, 1
    while (
        patches := Patches(shape, [min(side, max(size, stride)) for side in shape[:2]], stride)
    ).count > _MOST_LAST_PATCHES:
        stride += 1
    return patches


def default_depth(image_shape: Sequence[int]) -> int:
    """Return the number of layers, at least 2, that it takes for the last one to see a small image."""
    depth, grid = 2, _hidden_patches(image_shape).grid
    while max(grid) >= _SMALLEST_HALVED_SIDE:
        depth, grid = depth + 1, _hidden_patches(grid).grid
    return depth


def patches_by_layer(image_shape: Sequence[int], channels: Sequence[int], n_inputs: int) -> list[Patches]:
    """Choose the patches of each hidden layer and then of the last one, given the hidden layers' `channels`."""
    if math.prod(image_shape) != n_inputs:
        raise InputError(
            f"Images of shape {tuple(image_shape)} have {math.prod(image_shape)} values, but X has {n_inputs}."
        )
    stack = []
    for count in channels:
        stack.append(_hidden_patches(image_shape))
        image_shape = (*stack[-1].grid, count)
    return [*stack, _last_patches(image_shape)]
