"""Whole functions have the kernel's covariance, and the predictive distribution's marginals."""

import equinox as eqx
import jax
import numpy as np
import pytest
from samples import base, slow

from stratagp import ExactGPRegressor, InputError, kernels
from stratagp.kernels.waves import _cosine_of_turns

X, Y = base(6, seed=3)
KERNELS = [
    *(kind([0.8, 1.5], 1.3) for kind in (kernels.RBF, kernels.Matern12, kernels.Matern32, kernels.Matern52)),
    kernels.RationalQuadratic(alpha=0.6),
    kernels.Periodic(period=3.0) * kernels.RBF(2.0) + kernels.OnColumns(kernels.Linear(0.3), 1, 2),
    kernels.Convolutional(kernels.RBF(), kernels.Patches((1, 2), (1, 1)), kernels.RBF()),
]


@pytest.mark.slow
def test_random_features_have_each_kernels_covariance(float64):
    @eqx.filter_jit
    def both(kernels):
        return [(kernel.random_features(X, jax.random.key(0), 100_000), kernel.gram(X)) for kernel in kernels]

    for features, gram in jax.device_get(both(KERNELS)):
        np.testing.assert_allclose(features @ features.T / 100_000, gram, atol=0.03)


def test_the_quick_cosine_is_a_cosine(float64):
    turns = np.linspace(-40, 40, 10_001)
    np.testing.assert_allclose(jax.jit(_cosine_of_turns)(turns), np.cos(2 * np.pi * turns), atol=1e-10)


def test_a_kernel_with_no_features_says_what_it_needs():
    class Own(kernels.Stationary):
        def correlation(self, r2):
            return 1 / (1 + r2)

    with pytest.raises(InputError, match=r"Own kernel has none.*frequency_scales"):
        Own().random_features(X, jax.random.key(0), 2)


@pytest.mark.parametrize("kind", ["deep", slow("exact")])
def test_marginals_match_the_predictive_distribution(kind, base_model):
    model = base_model if kind == "deep" else ExactGPRegressor().fit(*base(40))
    x = np.vstack([X, [[3.0, 3.0], [9.0, -9.0]]])
    values, predicted = model.sample_functions(1000)(x), model.predict_distribution(x, latent=True)
    assert values.shape == (1000, 8)
    np.testing.assert_allclose((values.mean(axis=0) - predicted.mean) / predicted.std, 0, atol=0.12)
    np.testing.assert_allclose(values.std(axis=0), predicted.std, rtol=0.1)
    lower, upper = predicted.interval(0.8)
    np.testing.assert_allclose(np.mean((lower < values) & (values < upper), axis=0), 0.8, atol=0.05)


@pytest.mark.slow
def test_a_draw_is_one_smooth_function(base_model):
    functions, step = base_model.sample_functions(3), np.array([1e-6, 0])
    values, slopes = functions(X), functions.gradients(X)
    np.testing.assert_allclose(functions(X[::-1][:4]), values[:, ::-1][:, :4], atol=1e-7)
    np.testing.assert_array_equal(base_model.sample_functions(20)(X)[:3], values)
    assert not np.allclose(base_model.sample_functions(3, random_state=1)(X), values)
    np.testing.assert_allclose(
        (functions(X + 100 * step) - functions(X - 100 * step)) / 2e-4, slopes[..., 0], atol=2e-3
    )
    np.testing.assert_allclose(jax.grad(lambda x: functions(x)[1].sum())(X.astype("f4")), slopes[1], atol=1e-3)
    with pytest.raises(InputError, match="not jit"):
        jax.jit(functions)(X)
