"""JAX versions of the functions in `linalg`, with custom gradients that reuse results of the forward pass."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.linalg import quadratic_forms_forward, transposed
from stratagp.core.namespace import xp

_LARGEST_UNSPLIT = 300


@jax.custom_vjp
def product(left: Float[Array, "n k"], right: Float[Array, "k m"]) -> Float[Array, "n m"]:
    """Compute left @ right, for a small `left`.

    The barriers stop XLA from fusing a transpose into the left side of this product or of its gradient, which would
    halve its speed on CPUs.
    """
    return jax.lax.optimization_barrier(left @ right)


def _product_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    left, right = saved
    cotangent = jax.lax.optimization_barrier(cotangent)
    return jax.lax.optimization_barrier((cotangent @ right.T, transposed(left) @ cotangent))


product.defvjp(lambda left, right: (product(left, right), (left, right)), _product_backward)


def _blocks(lower: Array) -> tuple[Array, Array, Array]:
    """Split a lower triangular matrix into its top left, bottom left and bottom right blocks."""
    half = len(lower) // 2
    return lower[:half, :half], lower[half:, :half], lower[half:, half:]


def invert_lower(factor: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Invert a lower triangular matrix. A large one is split into blocks, so most of the work is matrix products."""
    if len(factor) <= _LARGEST_UNSPLIT:
        return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)
    top, corner, bottom = _blocks(factor)
    top, bottom = invert_lower(top), invert_lower(bottom)
    return jnp.block([[top, xp.zeros_like(corner.T)], [-(bottom @ corner) @ top, bottom]])


def _lower_gram(lower: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Compute Wᵀ W for a lower triangular W, by blocks, which skips the zeros."""
    top, corner, bottom = _blocks(lower)
    left = transposed(xp.concatenate([top, corner]))
    side = left[:, len(top) :] @ bottom
    return jnp.block([[left @ left.T, side], [side.T, transposed(bottom) @ bottom]])


def lower_with_half_diagonal(matrix: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Return the matrix's lower triangle, with its diagonal halved."""
    size = len(matrix)
    return matrix * (jnp.tri(size, dtype=matrix.dtype) - jnp.eye(size, dtype=matrix.dtype) / 2)


@jax.custom_vjp
def inverse_cholesky(matrix: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Compute W = L⁻¹, where L Lᵀ = matrix. It is all NaN if the matrix is not positive definite."""
    # LAPACK needs column-major order. The matrix is symmetric, so its transpose gives that without a copy.
    return invert_lower(jnp.linalg.cholesky(matrix.T, symmetrize_input=False))


def _inverse_cholesky_forward(matrix: Array) -> tuple[Array, Array]:
    inverse = inverse_cholesky(matrix)
    return inverse, inverse


def _inverse_cholesky_backward(inverse: Array, cotangent: Array) -> tuple[Array]:
    # dW = -Φ(W dK Wᵀ) W, where Φ keeps the lower triangle and halves the diagonal.
    inner = lower_with_half_diagonal(cotangent @ inverse.T)
    return (transposed(inverse) @ (-0.5 * (inner + inner.T)) @ inverse,)


inverse_cholesky.defvjp(_inverse_cholesky_forward, _inverse_cholesky_backward)


def correlate(covariance: Float[Array, "k k *batch"], noise: Float[Array, "k *batch"]) -> Float[Array, "k *batch"]:
    """Compute L @ noise, where L Lᵀ = covariance, for a large batch of very small matrices.

    The Cholesky factorisation is written out in array operations, since a LAPACK call for each would be far slower.
    """
    result = xp.zeros_like(noise)
    for index in range(len(noise)):
        pivot = xp.maximum(covariance[index, index], jnp.finfo(noise.dtype).eps ** 2)
        # The rows above the pivot hold only rounding errors by now.
        below = (jnp.arange(len(noise)) >= index).reshape(-1, *[1] * (noise.ndim - 1))
        column = below * covariance[index] / xp.sqrt(pivot)
        result += column * noise[index]
        covariance -= column[:, None] * column
    return result


@jax.custom_vjp
def quadratic_forms(columns: Float[Array, "m n"], matrices: Float[Array, "d m m"]) -> Float[Array, "d n"]:
    """Compute aᵀ C_d a for each column a and each symmetric matrix C_d."""
    return quadratic_forms_forward(columns, matrices)[0]


def _quadratic_forms_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    columns, products = saved
    weighted = (cotangent[:, None] * columns).reshape(-1, columns.shape[1])
    slope = 2 * sum(term * weight for term, weight in zip(products, cotangent, strict=True))
    return slope, (weighted @ columns.T).reshape(len(products), len(columns), len(columns))


quadratic_forms.defvjp(quadratic_forms_forward, _quadratic_forms_backward)


@jax.custom_vjp
def gaussian_log_density(y: Float[Array, " n"], covariance: Float[Array, "n n"]) -> Float[Array, ""]:
    """Compute log N(y | 0, covariance)."""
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
