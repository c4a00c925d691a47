"""Every custom gradient against autodiff of the plain formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from stratagp.core import jax_linalg, linalg
from stratagp.core.arrays import bucket_above, bucket_below
from stratagp.core.runtime import precision

pytestmark = pytest.mark.usefixtures("float64")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def positive_definite(root):
    return root @ root.mT / root.shape[-1] + jnp.eye(root.shape[-1])


def assert_same_value_and_gradient(ours, plain, *arguments):
    def summary(function):
        scalar = jax.value_and_grad(lambda *values: jnp.sum(jnp.sin(function(*values))), range(len(arguments)))
        return jax.tree.leaves(jax.jit(scalar)(*arguments))

    for got, expected in zip(summary(ours), summary(plain), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("size", [5, 311])
def test_inverse_cholesky(size):
    assert_same_value_and_gradient(
        lambda root: linalg.inverse_cholesky(positive_definite(root)),
        lambda root: jnp.linalg.inv(jnp.linalg.cholesky(positive_definite(root))),
        normal(size, size),
    )


def test_product():
    assert_same_value_and_gradient(linalg.product, jnp.matmul, normal(3, 4), normal(4, 7))


def test_wide_squared_distances():
    assert_same_value_and_gradient(
        linalg.wide_squared_distances,
        lambda a, b, weights: (a[:, None] - b) ** 2 @ weights,
        normal(3, 4),
        normal(7, 4),
        normal(4),
    )


@pytest.mark.parametrize("count", [1, 3])
def test_quadratic_forms(count):
    assert_same_value_and_gradient(
        lambda rows, roots: linalg.quadratic_forms(rows, positive_definite(roots)),
        lambda rows, roots: jnp.einsum("mn,dmk,kn->dn", rows, positive_definite(roots), rows),
        normal(4, 7),
        normal(count, 4, 4),
    )


def test_gaussian_log_density():
    assert_same_value_and_gradient(
        lambda y, root: jax_linalg.gaussian_log_density(y, positive_definite(root)),
        lambda y, root: jax.scipy.stats.multivariate_normal.logpdf(y, 0 * y, positive_definite(root)),
        normal(7),
        normal(7, 7),
    )


def test_correlate():
    assert_same_value_and_gradient(
        lambda roots, noise: jax_linalg.correlate(positive_definite(roots).T, noise),
        lambda roots, noise: jnp.einsum("njk,kn->jn", jnp.linalg.cholesky(positive_definite(roots)), noise),
        normal(6, 3, 3),
        normal(3, 6),
    )


@given(st.integers(0, 999), st.floats(-1e4, 1e4))
def test_distances_survive_a_large_offset(seed, offset):
    points = np.random.default_rng(seed).normal(size=(9, 3)) + offset
    with precision(np.float64):
        distances = jax.jit(linalg.centred_distances)(points[:4], points[4:])
    np.testing.assert_allclose(distances, cdist(points[:4], points[4:], "sqeuclidean"), atol=1e-10)


@given(st.integers(1, 10**8))
def test_buckets_stay_close(count):
    assert count <= bucket_above(count) <= max(count + 63, 1.125 * count)
    assert 0.8 * count <= bucket_below(count) <= count
