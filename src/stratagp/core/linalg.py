"""The linear algebra of the fast path: matrix products only, with gradients that reuse the forward pass."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float
from scipy.linalg import get_lapack_funcs

from stratagp.core.arrays import Array
from stratagp.core.namespace import in_jax, stop_gradient, xp

_LARGEST_UNSPLIT = 300


def _or_in_numpy(plain: Callable[..., Array]) -> Callable[[Any], Any]:
    """A function with a gradient of its own, which `plain` stands in for if no argument is JAX's."""

    def decorate(function: Any) -> Any:
        either = wraps(function.fun)(lambda *arrays: (function if in_jax(*arrays) else plain)(*arrays))
        either.defvjp = function.defvjp  # type: ignore[attr-defined]
        return either

    return decorate


def squared_distances(a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
    """|a - b|², as one product of [a, |a|², 1] and [-2b, 1, |b|²].

    Centring limits cancellation. The centre comes from `a` alone, so rows of `b` do not affect each other.
    """
    centre = stop_gradient(xp.mean(a, axis=0))
    a, b = a - centre, b - centre
    a_norms, b_norms = xp.sum(a * a, 1, keepdims=True), xp.sum(b * b, 1, keepdims=True)
    left = xp.concatenate([a, a_norms, xp.ones_like(a_norms)], axis=1)
    right = xp.concatenate([-2 * b, xp.ones_like(b_norms), b_norms], axis=1)
    return product(left, right.T)


def wide_squared_distances(
    a: Float[Array, "n width"], b: Float[Array, "m width"], weights: Float[Array, " #width"]
) -> Float[Array, "n m"]:
    """Σ_d weights_d (a_d - b_d)². The weights go with `a`, so their gradient needs no second product with `b`."""
    centre = stop_gradient(xp.mean(a, axis=0))
    a, b = a - centre, b - centre
    weights = xp.broadcast_to(weights, centre.shape)
    return (a * a @ weights)[:, None] + b * b @ weights + (-2 * weights * a) @ b.T


def transposed(matrix: Float[Array, "n m"]) -> Float[Array, "m n"]:
    """A transpose that is really carried out. Folded into a product's left side, it halves XLA's speed on CPUs."""
    return jax.lax.optimization_barrier(matrix.T) if in_jax(matrix) else matrix.T


@_or_in_numpy(np.matmul)
@jax.custom_vjp
def product(left: Float[Array, "n k"], right: Float[Array, "k m"]) -> Float[Array, "n m"]:
    """left @ right, for a small `left`. No transpose can be folded into it, or into the left side of its gradient."""
    return jax.lax.optimization_barrier(left @ right)


def _product_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    left, right = saved
    cotangent = jax.lax.optimization_barrier(cotangent)
    return jax.lax.optimization_barrier((cotangent @ right.T, transposed(left) @ cotangent))


product.defvjp(lambda left, right: (product(left, right), (left, right)), _product_backward)


def _blocks(lower: Array) -> tuple[Array, Array, Array]:
    half = len(lower) // 2
    return lower[:half, :half], lower[half:, :half], lower[half:, half:]


def invert_lower(factor: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Large factors go by halves, which skips the zeros and uses XLA's faster products."""
    if len(factor) <= _LARGEST_UNSPLIT:
        return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)
    top, corner, bottom = _blocks(factor)
    top, bottom = invert_lower(top), invert_lower(bottom)
    return jnp.block([[top, xp.zeros_like(corner.T)], [-(bottom @ corner) @ top, bottom]])


def _lower_gram(lower: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Wᵀ W for a lower triangular W, in half the operations."""
    top, corner, bottom = _blocks(lower)
    left = transposed(xp.concatenate([top, corner]))
    side = left[:, len(top) :] @ bottom
    return jnp.block([[left @ left.T, side], [side.T, transposed(bottom) @ bottom]])


def lower_with_half_diagonal(matrix: Float[Array, "m m"]) -> Float[Array, "m m"]:
    size = len(matrix)
    return matrix * (jnp.tri(size, dtype=matrix.dtype) - jnp.eye(size, dtype=matrix.dtype) / 2)


def inverse_factor(covariance: Float[np.ndarray, "m m"]) -> Float[np.ndarray, "m m"]:
    """The inverse of the lower Cholesky factor, in the place of `covariance`. Only its upper triangle is read."""
    factorise, invert = get_lapack_funcs(("potrf", "trtri"), (covariance,))
    factor, failed = factorise(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    return invert(factor, lower=True, overwrite_c=True)[0]


def _inverse_factor_or_nan(matrix: Float[np.ndarray, "m m"]) -> Float[np.ndarray, "m m"]:
    try:
        return inverse_factor(matrix.copy())
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


@_or_in_numpy(_inverse_factor_or_nan)
@jax.custom_vjp
def inverse_cholesky(matrix: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """W = L⁻¹, where L Lᵀ = matrix. All NaN if the matrix is not positive definite."""
    # LAPACK wants columns first. The matrix is symmetric, and its transpose is in that order at no cost.
    return invert_lower(jnp.linalg.cholesky(matrix.T, symmetrize_input=False))


def _inverse_cholesky_forward(matrix: Array) -> tuple[Array, Array]:
    inverse = inverse_cholesky(matrix)
    return inverse, inverse


def _inverse_cholesky_backward(inverse: Array, cotangent: Array) -> tuple[Array]:
    # dW = -Φ(W dK Wᵀ) W, where Φ keeps the lower triangle and halves the diagonal.
    inner = lower_with_half_diagonal(cotangent @ inverse.T)
    return (transposed(inverse) @ (-0.5 * (inner + inner.T)) @ inverse,)


inverse_cholesky.defvjp(_inverse_cholesky_forward, _inverse_cholesky_backward)


def covariance_factor(precision: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """The lower triangular R with R Rᵀ = precision⁻¹. Reversing the order spares a second factorisation."""
    return inverse_cholesky(precision[::-1, ::-1])[::-1, ::-1].T


def correlate(covariance: Float[Array, "k k *batch"], noise: Float[Array, "k *batch"]) -> Float[Array, "k *batch"]:
    """L noise, with L Lᵀ = covariance, for very many tiny matrices. A LAPACK call for each would be far slower."""
    result = xp.zeros_like(noise)
    for index in range(len(noise)):
        pivot = xp.maximum(covariance[index, index], jnp.finfo(noise.dtype).eps ** 2)
        # The rows above the pivot hold only rounding errors by now.
        below = (jnp.arange(len(noise)) >= index).reshape(-1, *[1] * (noise.ndim - 1))
        column = below * covariance[index] / xp.sqrt(pivot)
        result += column * noise[index]
        covariance -= column[:, None] * column
    return result


@_or_in_numpy(lambda columns, matrices: _quadratic_forms_forward(columns, matrices)[0])
@jax.custom_vjp
def quadratic_forms(columns: Float[Array, "m n"], matrices: Float[Array, "d m m"]) -> Float[Array, "d n"]:
    """aᵀ C_d a for each column a and each symmetric matrix C_d."""
    return _quadratic_forms_forward(columns, matrices)[0]


def _quadratic_forms_forward(columns: Array, matrices: Array) -> tuple[Array, tuple[Array, Array]]:
    products = (matrices.reshape(-1, len(columns)) @ columns).reshape(len(matrices), *columns.shape)
    # A leading axis of length 1 makes XLA's sums twenty times slower.
    forms = xp.sum(products[0] * columns, axis=0)[None] if len(matrices) == 1 else xp.sum(products * columns, axis=1)
    return forms, (columns, products)


def _quadratic_forms_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    columns, products = saved
    weighted = (cotangent[:, None] * columns).reshape(-1, columns.shape[1])
    slope = 2 * sum(term * weight for term, weight in zip(products, cotangent, strict=True))
    return slope, (weighted @ columns.T).reshape(len(products), len(columns), len(columns))


quadratic_forms.defvjp(_quadratic_forms_forward, _quadratic_forms_backward)


@jax.custom_vjp
def gaussian_log_density(y: Float[Array, " n"], covariance: Float[Array, "n n"]) -> Float[Array, ""]:
    """log N(y | 0, covariance)."""
    return _gaussian_log_density_forward(y, covariance)[0]


def _gaussian_log_density_forward(y: Array, covariance: Array) -> tuple[Array, tuple[Array, Array]]:
    inverse = inverse_cholesky(covariance)
    white = inverse @ y
    value = xp.sum(xp.log(xp.diag(inverse)) - 0.5 * white**2) - 0.5 * len(y) * xp.log(2 * jnp.pi)
    return value, (inverse, white)


def _gaussian_log_density_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    inverse, white = saved
    solved = white @ inverse
    return -cotangent * solved, 0.5 * cotangent * (jnp.outer(solved, solved) - _lower_gram(inverse))


gaussian_log_density.defvjp(_gaussian_log_density_forward, _gaussian_log_density_backward)
