"""Array types and shapes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, Int

# A model holds NumPy arrays at rest and JAX arrays inside a computation.
Array: TypeAlias = Any
Key: TypeAlias = Any  # A key from jax.random.key. Using jaxtyping's type for it would import JAX.
Inputs = Float[Array, "rows width_in"]
Outputs = Float[Array, "rows width_out"]
# Standard normals. In prediction, all rows share one row of base samples.
BaseSamples = Float[Array, "#rows noise_width"]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def bucket_above(count: int) -> int:
    """Round a number of rows up to one of a few standard sizes, since JAX compiles anew for every shape."""
    return round_up(count, max(64, 1 << max(count.bit_length() - 4, 0)))


def bucket_below(count: int) -> int:
    """Round a count down to one of a few standard sizes, for things that can be dropped but cannot be padded."""
    return count if count <= 16 else count - count % (1 << (count.bit_length() - 3))


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Extend an array to `rows` rows by repeating its last one, so that the padding holds valid values."""
    return array[np.minimum(np.arange(rows), len(array) - 1)]


def row_blocks(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def by_blocks(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, size: int = 4096) -> np.ndarray:
    """Apply a row-wise function to x in blocks of `size` rows, which limits the memory for its temporary arrays."""
    return function(x) if len(x) <= size else np.concatenate([function(x[block]) for block in row_blocks(len(x), size)])


def corrected(is_needed: Array, usual: Array, exact: Callable[..., Array], *inputs: Array) -> Array:
    """Return `usual`, with `exact(*inputs)` in the places that need it. Only those are computed.

    Every array has one more axis than `is_needed`, at the end, and `exact` must work along that axis alone.
    """
    if not isinstance(is_needed, np.ndarray):
        # `is_needed` is a symbolic array (a `StandIn`), so the operation is recorded and not computed.
        return is_needed.recorders[corrected](is_needed[..., None], usual, exact, *inputs)
    result = usual.copy()
    result[is_needed] = exact(*(each[is_needed] for each in inputs))
    return result


def even_cells(points: Float[np.ndarray, "points width"], count: int) -> list[Int[np.ndarray, " some"]]:
    """Divide the points into cells of about equal sizes, by halving them along their principal axis again and again."""
    if count == 1:
        return [np.arange(len(points))]
    centred, axis = points - points.mean(axis=0), np.ones(points.shape[1])
    for _ in range(10):
        axis = centred.T @ (centred @ axis) / (np.linalg.norm(axis) or 1)
    halves = np.split(np.argsort(centred @ axis), [len(points) * (count // 2) // count])
    shares = zip(halves, (count // 2, count - count // 2), strict=True)
    return [half[cell] for half, share in shares for cell in even_cells(points[half], share)]
