"""Linear algebra on NumPy's or JAX's arrays. For JAX's, `jax_linalg` supplies versions with faster gradients."""

from importlib import import_module
from types import ModuleType

import numpy as np
from jaxtyping import Float
from scipy.linalg import get_lapack_funcs

from stratagp.core.arrays import Array
from stratagp.core.namespace import in_jax, stop_gradient, xp


def _jax_versions() -> ModuleType:
    return import_module("stratagp.core.jax_linalg")


def product(left: Float[Array, "n k"], right: Float[Array, "k m"]) -> Float[Array, "n m"]:
    """Compute left @ right, for a small `left`, in the form that XLA runs fastest."""
    return _jax_versions().product(left, right) if in_jax(left, right) else np.matmul(left, right)


def left_factor(a: Float[Array, "*batch n width"], shift: Array = 0.0) -> Float[Array, "*batch n width+2"]:
    """Return [a, |a|² + shift, 1]. Its product with `right_factor(b)` is |a - b|² + shift, for each pair of rows."""
    norms = xp.vecdot(a, a)[..., None]
    return xp.concatenate([a, norms + shift, xp.ones_like(norms)], axis=-1)


def right_factor(b: Float[Array, "*batch m width"]) -> Float[Array, "*batch width+2 m"]:
    """Return the transpose of [-2b, 1, |b|²]. See `left_factor`."""
    norms = xp.vecdot(b, b)[..., None]
    return xp.concatenate([-2 * b, xp.ones_like(norms), norms], axis=-1).mT


def centred_distances(a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
    """Return |a - b|² for each pair of rows, however far from the origin they lie.

    The points are centred first, to limit cancellation. The centre comes from `a` alone, so that the result for one row
    of `b` does not depend on the others.
    """
    centre = stop_gradient(xp.mean(a, axis=0))
    return product(left_factor(a - centre), right_factor(b - centre))


def wide_squared_distances(
    a: Float[Array, "n width"], b: Float[Array, "m width"], weights: Float[Array, " #width"]
) -> Float[Array, "n m"]:
    """Compute Σ_d weights_d (a_d - b_d)² for all pairs of rows, in a form that suits many columns.

    The weights multiply `a` only, so their gradient needs no second matrix product with `b`.
    """
    centre = stop_gradient(xp.mean(a, axis=0))
    a, b = a - centre, b - centre
    weights = xp.broadcast_to(weights, centre.shape)
    return (a * a @ weights)[:, None] + b * b @ weights + (-2 * weights * a) @ b.T


def transposed(matrix: Float[Array, "n m"]) -> Float[Array, "m n"]:
    """Transpose a matrix in memory. XLA would otherwise fuse that into a product, which is half as fast on CPUs."""
    return import_module("jax.lax").optimization_barrier(matrix.T) if in_jax(matrix) else matrix.T


def inverse_factor(covariance: Float[np.ndarray, "m m"]) -> Float[np.ndarray, "m m"]:
    """Return the inverse of the lower Cholesky factor. This overwrites `covariance`, and reads its upper triangle."""
    factorise, invert = get_lapack_funcs(("potrf", "trtri"), (covariance,))
    factor, failed = factorise(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    return invert(factor, lower=True, overwrite_c=True)[0]


def inverse_cholesky(matrix: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Compute W = L⁻¹, where L Lᵀ = matrix. It is all NaN if the matrix is not positive definite."""
    if in_jax(matrix):
        return _jax_versions().inverse_cholesky(matrix)
    try:
        return inverse_factor(matrix.copy())
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def covariance_factor(precision: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Return the lower triangular R with R Rᵀ = precision⁻¹.

    Reversing the order of the rows and columns gives it from one Cholesky factorisation, where two would be usual.
    """
    return inverse_cholesky(precision[::-1, ::-1])[::-1, ::-1].T


def quadratic_forms(columns: Float[Array, "m n"], matrices: Float[Array, "d m m"]) -> Float[Array, "d n"]:
    """Compute aᵀ C_d a for each column a and each symmetric matrix C_d."""
    if in_jax(columns, matrices):
        return _jax_versions().quadratic_forms(columns, matrices)
    return quadratic_forms_forward(columns, matrices)[0]


def quadratic_forms_forward(columns: Array, matrices: Array) -> tuple[Array, tuple[Array, Array]]:
    """Compute the quadratic forms, and return them with the arrays that their gradient reuses."""
    products = (matrices.reshape(-1, len(columns)) @ columns).reshape(len(matrices), *columns.shape)
    # A leading axis of length 1 makes XLA's sums twenty times slower.
    forms = xp.sum(products[0] * columns, axis=0)[None] if len(matrices) == 1 else xp.sum(products * columns, axis=1)
    return forms, (columns, products)
