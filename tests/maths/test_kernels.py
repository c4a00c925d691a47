"""One contract for every kernel, with scikit-learn's kernels as the independent reference."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import base
from sklearn.gaussian_process import kernels as reference

from stratagp import InputError
from stratagp import kernels as k
from stratagp.core.runtime import precision
from stratagp.layers import FullPosterior, GPLayer

SCALES = [0.7, 1.9]
PAIRS = {
    "rbf": (k.RBF(SCALES, 1.5), 1.5 * reference.RBF(SCALES)),
    "matern12": (k.Matern12(SCALES, 1.5), 1.5 * reference.Matern(SCALES, nu=0.5)),
    "matern32": (k.Matern32(SCALES, 1.5), 1.5 * reference.Matern(SCALES, nu=1.5)),
    "matern52": (k.Matern52(SCALES, 1.5), 1.5 * reference.Matern(SCALES, nu=2.5)),
    "rational": (k.RationalQuadratic(0.7, 1.5, alpha=2), 1.5 * reference.RationalQuadratic(0.7, 2)),
    "periodic": (k.Periodic(0.7, 1.5, period=2.2), 1.5 * reference.ExpSineSquared(0.7, 2.2)),
    "linear": (k.Linear(1.5), 1.5 * reference.DotProduct(0)),
    "white": (k.White(1.5), reference.WhiteKernel(1.5)),
    "combined": (
        k.RBF(0.7) * k.Linear() + k.White(0.2),
        reference.RBF(0.7) * reference.DotProduct(0) + reference.WhiteKernel(0.2),
    ),
}
evaluate = jax.jit(lambda kernel, a, b: (kernel(a, b), kernel.gram(a), kernel.diagonal(a)))


@pytest.mark.parametrize("name", PAIRS)
@given(seed=st.integers(0, 999), spread=st.floats(0.01, 30))
def test_values_match_scikit_learn(name, seed, spread):
    ours, theirs = PAIRS[name]
    # The two periodic kernels are the same only in one dimension.
    a, b = np.split(spread * np.random.default_rng(seed).normal(size=(9, 1 if name == "periodic" else 2)), [5])
    with precision(np.float64):
        results = evaluate(ours, a, b)
    for got, expected in zip(results, (theirs(a, b), theirs(a), theirs.diag(a)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", PAIRS)
def test_gradients_are_finite_with_inducing_points_on_data_rows(name):
    x = base(8)[0].astype(np.float32)
    layer = GPLayer(
        PAIRS[name][0].for_width(2), x[:5], FullPosterior(np.ones((5, 1)), 0.5 * np.eye(5)[None]), jitter=1e-4
    )
    gradients = jax.jit(jax.grad(lambda layer, x: sum(part.sum() for part in layer.marginals(x)), (0, 1)))(layer, x)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_ard_repeats_only_what_belongs_to_an_input():
    kernel = k.RBF() + k.Periodic()
    wide = kernel.for_width(3)
    assert [wide.left.lengthscale.log.shape, wide.right.period.log.shape, wide.left.variance.log.shape] == [
        (3,),
        (3,),
        (),
    ]
    assert kernel.for_width(3, ard=False).left.lengthscale.log.shape == ()


def test_bad_parameters_are_refused():
    with pytest.raises(InputError, match="2 values for a layer with 3 inputs"):
        k.RBF(SCALES).for_width(3)
    with pytest.raises(InputError, match="positive"):
        k.RBF(variance=0)
