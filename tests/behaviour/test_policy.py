"""An argument changes only what it names."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import base, blobs, rmse, slow, sparse_regressor

from stratagp import DeepGPClassifier, DeepGPRegressor, InputError
from stratagp.fitting.default.plan import plan_for
from stratagp.fitting.policy import sparse_arguments
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.shaped import ShapedErrors, ShapedGaussian
from stratagp.models import DeepGP, Stack

(X, F), (NEW, NEW_F) = base(100), base(1500, seed=1)
Y, NEW_Y = np.exp(1.5 * F), np.exp(1.5 * NEW_F)


def coverage(model, y=NEW_Y):
    return np.mean(np.abs(model.predict_distribution(NEW).cdf(y) - 0.5) < 0.45)


def assert_stacked_and_calibrated(model, y=NEW_Y):
    assert isinstance(model.model_, Stack)
    assert "calibrated on held-out rows" in model.summary()
    assert 0.82 < coverage(model, y) < 0.98


def test_naming_the_softmax_changes_nothing():
    x, labels = (part[:45] for part in blobs())
    default, named = (DeepGPClassifier(likelihood=name).fit(x, labels) for name in ("auto", "softmax"))
    np.testing.assert_array_equal(named.predict_proba(NEW), default.predict_proba(NEW))


@pytest.mark.parametrize(
    ("arguments", "extras"),
    [({"likelihood": "student_t"}, {}), ({}, {"noise_std": 1e-9 * (np.arange(100) == 0)}), ({"max_steps": 199}, {})],
    ids=["student_t", "noise_std", "max_steps"],
)
def test_the_logarithm_the_stack_and_calibration_stay(arguments, extras):
    model = DeepGPRegressor(**arguments).fit(X, Y, **extras)
    assert model.logged_ == ("y",)
    assert isinstance(model.model_.likelihood, ShapedErrors)
    assert_stacked_and_calibrated(model)


def test_a_known_error_adds_to_a_logged_target_in_its_own_units():
    model = DeepGPRegressor().fit(X, 100 + 10 * Y)
    plain, noisier = (model.predict_distribution(NEW[NEW_F > 0.5], noise_std=std).std for std in (None, 5.0))
    assert model.logged_
    assert np.median(np.sqrt(noisier**2 - plain**2)) == pytest.approx(5, rel=0.15)


def test_gaussian_noise_has_no_logarithm_and_no_shape():
    assert not DeepGPRegressor(likelihood="gaussian").fit(X, Y).logged_
    model = DeepGPRegressor(likelihood="gaussian").fit(X, F)
    assert type(model.model_.likelihood) is Gaussian
    assert_stacked_and_calibrated(model, NEW_F)


def test_few_rows_keep_the_stack_and_calibration():
    assert_stacked_and_calibrated(DeepGPRegressor().fit(X[:39], F[:39]), NEW_F)


@pytest.mark.parametrize("n_targets", [2, slow(19)])
def test_many_targets_and_an_empty_cell_keep_the_stack_and_calibration(n_targets):
    def targets(x, seed):
        return np.sin(x[:, :1] + np.arange(n_targets)) + 0.1 * np.random.default_rng(seed).normal(
            size=(len(x), n_targets)
        )

    (y := targets(X[:60], 0))[3, 1] = np.nan
    model = DeepGPRegressor(max_steps=30).fit(X[:60], y)
    assert_stacked_and_calibrated(model, targets(NEW, 1))
    assert rmse(model.predict(NEW), targets(NEW, 1)) < 0.125


@pytest.mark.slow
def test_a_latent_variable_keeps_calibration():
    model = DeepGPRegressor(latent_dim=1, n_inducing=16, max_steps=600).fit(*base())
    assert "calibrated on held-out rows" in model.summary()
    assert 0.85 < coverage(model, NEW_F) < 0.96


def test_one_layer_keeps_cycles_and_categories():
    generator, month = np.random.default_rng(0), np.arange(144.0)
    shop = generator.integers(12, size=144)
    table, f = pl.DataFrame({"month": month, "shop": [f"s{n}" for n in shop]}), np.sin(month * np.pi / 6) + shop % 3 / 2
    model = DeepGPRegressor(n_layers=1).fit(table[:120], f[:120] + 0.1 * generator.normal(size=120))
    assert "GPs of 1 layer" in model.summary()
    assert rmse(model.predict(table[120:]), f[120:]) < 0.12


def test_one_layer_keeps_the_cliff():
    assert "has a cliff" in DeepGPRegressor(n_layers=1).fit(X, F + 8 * (X[:, 1] > 0)).summary()


@pytest.mark.slow
def test_three_layers_deepen_the_default_model():
    model = DeepGPRegressor(n_layers=3, max_steps=300).fit(X, F)
    assert "GPs of 3 layers" in model.summary()
    assert_stacked_and_calibrated(model, NEW_F)


@pytest.mark.parametrize(
    "argument", [{"n_inducing": 9}, {"kernel": "rbf"}, {"covariance": "full"}, {"latent_dim": 1}, {"inference": "aep"}]
)
def test_these_arguments_ask_for_the_sparse_model_alone(argument):
    assert sparse_arguments(DeepGPRegressor(**argument)) == list(argument)


def test_the_sparse_model_is_calibrated_too():
    model = sparse_regressor().fit(X, F)
    assert isinstance(model.model_, DeepGP)
    assert isinstance(model.model_.likelihood, ShapedGaussian)
    assert "since n_inducing asks for it" in model.summary()
    assert 0.82 < coverage(model, NEW_F) < 0.97


@given(st.integers(2, 500_000), st.integers(1, 300), st.integers(1, 50), st.integers(1, 2000))
def test_depth_width_and_training_change_nothing_else(n_rows, width, n_units, max_steps):
    def plan(**arguments):
        settings = DeepGPRegressor(device="cpu", **arguments)
        assert not sparse_arguments(settings)
        return plan_for(settings, n_rows, width)

    assert plan(n_layers=1) == replace(plan(), hidden_widths=())
    assert plan(hidden_width=n_units, max_steps=max_steps) == replace(
        plan(), hidden_widths=(n_units,), n_steps=max_steps
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DeepGPClassifier(latent_dim=1), "latent_dim is for numeric"),
        (DeepGPRegressor(image_shape=(1, 2), latent_dim=1), "image_shape cannot be combined"),
        (DeepGPRegressor(inference="aep", dtype="float32"), "float32"),
        (DeepGPRegressor(n_layers=1, hidden_width=[3]), "n_layers must be 2"),
        (DeepGPRegressor(likelihood="softmax"), "likelihood"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_before_training(model, message, monkeypatch):
    monkeypatch.setattr("stratagp.fitting.pipeline.detected", None)
    with pytest.raises(InputError, match=message):
        model.fit(X, F > 0)
