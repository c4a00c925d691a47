"""Batched array operations that need different code in NumPy and in JAX."""

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import get_lapack_funcs

from stratagp.core.arrays import Array
from stratagp.core.namespace import in_jax, xp

Square = Float[Array, "*batch size size"]

# Larger matrices are split. Matrix products are faster than LAPACK's own steps, and unlike them release the GIL.
_LARGEST_UNSPLIT = 64


def _whiten_into(result: Float[np.ndarray, "size size"], matrix: Float[np.ndarray, "size size"]) -> None:
    """Write the inverse Cholesky factor of one matrix into the lower triangle of `result`."""
    if len(matrix) <= _LARGEST_UNSPLIT:
        factorise, invert = get_lapack_funcs(("potrf", "trtri"), (matrix,))
        factor, failed = factorise(matrix.T, lower=True)
        result[:] = np.nan if failed else invert(factor, lower=True, overwrite_c=True)[0]
        return
    half = len(matrix) // 2
    top, bottom = result[:half, :half], result[half:, half:]
    _whiten_into(top, matrix[:half, :half])
    corner = matrix[half:, :half] @ top.T
    _whiten_into(bottom, matrix[half:, half:] - corner @ corner.T)
    np.matmul(bottom, -corner @ top, out=result[half:, :half])


def whiteners(matrices: Square) -> Square:
    """Return L⁻¹ for each matrix L Lᵀ. A matrix that is not positive definite gives NaN, and raises nothing."""
    if in_jax(matrices):
        from jax.scipy.linalg import solve_triangular

        identity = xp.zeros_like(matrices) + np.eye(matrices.shape[-1], dtype=matrices.dtype)
        return solve_triangular(xp.of(matrices).linalg.cholesky(matrices), identity, lower=True)
    results = np.zeros_like(matrices)
    for index in np.ndindex(matrices.shape[:-2]):
        _whiten_into(results[index], matrices[index])
    return results


def diagonals(matrices: Square) -> Float[Array, "*batch size 1"]:
    """Return each matrix's diagonal as a column."""
    return xp.diagonal(matrices, axis1=-2, axis2=-1)[..., None]


def add_to_diagonals(matrices: Square, values: Float[Array, "*batch size 1"] | float) -> Square:
    """Add a column of values to each matrix's diagonal. NumPy's matrices are changed in place, to spare a copy."""
    if in_jax(matrices):
        return matrices + values * np.eye(matrices.shape[-1], dtype=matrices.dtype)
    np.einsum("...ii->...i", matrices)[..., None][...] += values
    return matrices


def scattered_sums(
    values: Float[Array, "members count"], places: Int[Array, "#members count"], size: int
) -> Float[Array, "members size"]:
    """Add up each member's values by their indices in `places`. This is the gradient of a lookup."""
    members = np.arange(len(values))[:, None]
    if in_jax(values):
        return xp.of(values).zeros((len(values), size), values.dtype).at[members, places].add(values)
    totals = np.bincount((size * members + places).ravel(), values.ravel(), len(values) * size)
    return totals.reshape(len(values), size).astype(values.dtype)


def total(values: Float[Array, "*batch rows width"]) -> Float[Array, "*batch 1 1"]:
    """Sum over the last two axes, and keep them, so that the result broadcasts against matrices."""
    return values.sum(axis=(-2, -1), keepdims=True)


def gathered(table: Array, places: Array) -> Array:
    """Return table[places]. If `places` is a symbolic array, as in an export, the lookup is recorded instead."""
    return places.looked_up(table) if hasattr(places, "looked_up") else table[places]
