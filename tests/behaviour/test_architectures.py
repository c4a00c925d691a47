"""Every kernel, likelihood, depth and width goes together, with no shape set by hand."""

import jax
import numpy as np
import pytest
from samples import KEY, base, blobs, perturbed, sparse_classifier, sparse_regressor

from stratagp import DeepGPRegressor, kernels
from stratagp import likelihoods as lk
from stratagp.fitting.contracts import Context
from stratagp.fitting.sparse.kernels import KERNELS, kernel_from
from stratagp.fitting.sparse.plans import baseline_plan
from stratagp.models import build_deep_gp
from stratagp.objectives import Batch, elbo

LIKELIHOODS = [lk.Gaussian(), lk.Heteroscedastic(), lk.StudentT(), lk.Poisson(), lk.NegativeBinomial()]
LIKELIHOODS += [lk.Bernoulli(), lk.RobustMax(3), lk.Softmax(3)]


def architecture(depth, turn, widths):
    """The rows lie on inducing points, where a distance has no slope."""
    x = np.random.default_rng(0).normal(size=(4, [1, 3, 40][(turn + depth) % 3])).round(3).repeat(5, axis=0)
    kernel = kernel_from(list(KERNELS)[(turn + depth) % 8], 3)
    model = build_deep_gp(x, LIKELIHOODS[turn], hidden_widths=widths[: depth - 1], kernel=kernel, n_inducing=4)
    return model, Batch.of(x, np.arange(20) % 2)


def elbo_gradient(model, data):
    return jax.grad(lambda model: elbo(model, data, KEY).total(data))(model)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("turn", range(8))
def test_each_kernel_and_likelihood_has_gradients_at_each_depth(depth, turn):
    # Tracing finds every fault of shape, at a tenth of the cost of compiling.
    model, data = architecture(depth, turn, [80, 1])
    gradient = jax.eval_shape(elbo_gradient, model, data)
    assert jax.tree.map(np.shape, gradient) == jax.tree.map(np.shape, model)


@pytest.mark.parametrize("turn", range(8))
def test_each_kernel_and_likelihood_has_finite_gradients(turn):
    model, data = architecture(2, turn, [2])
    gradient = jax.jit(elbo_gradient)(perturbed(model), data)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert np.any(gradient.signal.posterior.factor != 0)


@pytest.mark.parametrize(
    ("width", "hidden_width", "kernel"),
    [
        (1, 80, ["matern12", "rational_quadratic"]),
        (
            3,
            [5, 2, 7],
            ["periodic", "linear", "matern32", kernels.RBF(2.0) * kernels.Matern52(2.0) + kernels.White(0.01)],
        ),
        (40, 1, ["white", "linear"]),
    ],
)
def test_widths_and_kernels_fit(width, hidden_width, kernel):
    generator = np.random.default_rng(0)
    y = generator.normal(size=100)
    x = y[:, None] + 0.1 * generator.normal(size=(100, width))
    assert sparse_regressor(hidden_width=hidden_width, kernel=kernel).fit(x, y).score(x, y) > 0.9


@pytest.mark.parametrize(("likelihood", "n_classes", "n_layers"), [("bernoulli", 2, 3), ("robustmax", 3, 1)])
@pytest.mark.slow
def test_the_published_classifiers_fit(likelihood, n_classes, n_layers):
    x, y = blobs()
    model = sparse_classifier(likelihood=likelihood, n_layers=n_layers, recipe="published").fit(x, y % n_classes)
    assert model.score(x, y % n_classes) > 0.99


def test_the_published_recipe_has_the_published_settings():
    layers, train, _ = baseline_plan(DeepGPRegressor(recipe="published"), 2, lk.Gaussian())
    assert (train.objective, train.learning_rate, train.max_steps, train.batch_size) == (elbo, 0.01, 20_000, 10_000)
    assert (train.anneal, train.early_stopping, train.dtype) == (False, False, "float64")
    [hidden] = layers.start(Batch.of(*base()), Context()).hidden
    np.testing.assert_array_equal(hidden.posterior.factor, np.tile(1e-5 * np.eye(100), (2, 1, 1)))
    assert hidden.kernel.right.variance.value == pytest.approx(1e-5)


@pytest.mark.parametrize("width", [1, 2])
def test_local_experts_follow_a_smooth_function_that_has_no_noise(width):
    X = np.random.default_rng(0).uniform(-2, 2, (2000, width))
    y = np.sin(X.sum(axis=1)) + X[:, 0] ** 2
    model = DeepGPRegressor().fit(X[:1500], y[:1500])
    assert np.abs(model.predict(X[1500:]) - y[1500:]).max() < 0.05


def test_an_idle_factor_of_a_designed_experiment_blows_up_no_error_bar():
    generator = np.random.default_rng(2)
    X = generator.integers(0, 4, (1100, 6)).astype(float)
    y = 5 * X[:, 0] + 3 * X[:, 1] + np.sin(X[:, 2] * X[:, 0]) + 0.03 * generator.normal(size=1100)
    std = DeepGPRegressor(random_state=2).fit(X[:800], y[:800]).predict(X[800:], return_std=True)[1]
    assert 0.02 < std.min() < std.max() < 0.15


@pytest.mark.slow
def test_a_large_table_is_calibrated():
    new, new_y = base(3000, seed=1)
    model = DeepGPRegressor(max_steps=300).fit(*base(2500))
    lower, upper = model.predict_distribution(new).interval(0.9)
    assert model.history_.leave_one_out_rmse[0] * new_y.std() == pytest.approx(0.1, rel=0.1)
    assert np.mean((lower <= new_y) & (new_y <= upper)) == pytest.approx(0.9, abs=0.025)
