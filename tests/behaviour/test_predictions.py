"""The predictive distribution of a fitted estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import base, quick_regressor
from scipy import integrate

from stratagp import ExactGPRegressor, InputError
from stratagp.models import Predictor

X, Y = base()
NEW, NEW_Y = base(257, seed=1)


def summary(model, x):
    predicted = model.predict_distribution(x)
    return np.column_stack([predicted.mean, predicted.std, predicted.quantile(0.1)])


def test_a_row_does_not_depend_on_the_others_or_on_the_call(base_model):
    together = summary(base_model, NEW)
    np.testing.assert_array_equal(summary(base_model, NEW), together)
    np.testing.assert_allclose(summary(base_model, NEW[::-1])[::-1], together, atol=1e-8)
    np.testing.assert_allclose(np.vstack([summary(base_model, row[None]) for row in NEW]), together, atol=1e-8)


def test_std_and_quantiles_are_sound_everywhere(base_model):
    predicted = base_model.predict_distribution(np.vstack([X, [[1e6, -1e6]]]))
    assert np.all(np.isfinite(predicted.std) & (predicted.std > 0))
    assert np.all(np.diff(predicted.quantile([0.001, 0.2, 0.5, 0.8, 0.999]), axis=0) > 0)
    assert predicted.std[-1] > 5 * predicted.std[:300].max()


def test_the_summaries_describe_one_distribution(base_model):
    grid = np.linspace(-4, 4, 4001)
    many, one = (base_model.predict_distribution(np.repeat(NEW[:1], count, axis=0)) for count in (4001, 1))
    density = np.exp(many.log_prob(grid))
    np.testing.assert_allclose(integrate.cumulative_trapezoid(density, grid), many.cdf(grid)[1:], atol=1e-4)
    assert integrate.trapezoid(density * (grid - one.mean) ** 2, grid) == pytest.approx(one.std[0] ** 2, rel=1e-3)
    assert one.crps(0.3) == pytest.approx(integrate.trapezoid((many.cdf(grid) - (grid > 0.3)) ** 2, grid), abs=2e-3)
    assert one.sample(20_000).std() == pytest.approx(one.std[0], rel=0.03)


def test_samples_are_repeatable_but_do_not_repeat(base_model):
    first, second = (base_model.predict_distribution(NEW) for _ in range(2))
    np.testing.assert_array_equal(first.sample(3), second.sample(3))
    assert first.sample(3).shape == (3, 257)
    assert not np.array_equal(first.sample(3), first.sample(3))
    np.testing.assert_array_equal(first.sample(3, random_state=5), first.sample(3, random_state=5))


def test_the_latent_function_has_no_noise(base_model):
    noisy, latent = (base_model.predict_distribution(NEW, latent=flag) for flag in (False, True))
    np.testing.assert_allclose(latent.mean, noisy.mean)
    assert np.median(latent.std) < 0.45 * np.median(noisy.std)


def test_bad_levels_and_shapes_are_refused(base_model):
    predicted = base_model.predict_distribution(NEW)
    for call in (lambda: predicted.interval(90), lambda: predicted.quantile(1), lambda: predicted.log_prob(NEW_Y[:5])):
        with pytest.raises(InputError):
            call()
    with pytest.raises(InputError, match="check its units"):
        Predictor(base_model.model_).marginals(np.array([[np.inf, 0]]))


def test_several_outputs_keep_their_own_units():
    y = np.column_stack([Y, 1000 * Y])
    y[:5, 0] = np.nan
    model = quick_regressor().fit(X, y)
    for count in (1, 2, 3):
        mean, std = model.predict(NEW[:count], return_std=True)
        assert mean.shape == std.shape == (count, 2)
        np.testing.assert_allclose(std[:, 1] / std[:, 0], 1000, rtol=0.15)
    predicted = model.predict_distribution(NEW)
    assert (predicted.sample(4).shape, predicted.log_prob(predicted.mean).shape) == ((4, 257, 2), (257,))


def test_gradients_are_those_of_the_true_function(base_model):
    inner = 0.8 * NEW[:40]
    mean_slopes, std_slopes = base_model.predict_gradients(inner)
    truth = np.column_stack([2 * np.cos(2 * inner[:, 0]), np.full(40, 0.5)])
    assert np.sqrt(np.mean((mean_slopes - truth) ** 2)) < 0.15
    step = np.array([1e-5, 0])  # short, since a rough component has corners
    above, below = (base_model.predict(inner + sign * step, return_std=True)[1] for sign in (1, -1))
    # One row may lie beside a corner, where the slope is a blend of both sides'.
    assert np.sum(np.abs(std_slopes[:, 0] - (above - below) / 2e-5) > 1e-4) <= 1


def test_importance_is_each_inputs_share_of_the_variance(base_model):
    parts = np.array([np.sin(2 * X[:, 0]).var(), (0.5 * X[:, 1]).var()])
    importance = base_model.input_importance(X)
    assert list(importance) == ["x0", "x1"]
    np.testing.assert_allclose(list(importance.values()), parts / parts.sum(), atol=0.05)


@pytest.mark.parametrize("make", [np.array, pd.DataFrame, lambda x: pl.DataFrame(x, orient="row")])
def test_a_long_table_is_predicted_in_slices(base_model, monkeypatch, make):
    whole = base_model.predict(NEW, return_std=True)
    monkeypatch.setattr("stratagp.estimators.base._SLICE_ROWS", 100)
    np.testing.assert_allclose(base_model.predict(make(NEW), return_std=True), whole, atol=1e-8)
    with pytest.raises(InputError, match="Row 231 "):
        base_model.predict(make(np.where(np.arange(257)[:, None] == 230, np.inf, NEW)))


def test_a_dict_is_a_row_or_columns():
    x, y = base(30)
    model = ExactGPRegressor(max_steps=1).fit(X := {"a": x[:, 0], "b": ["u", "v"] * 15}, y)
    assert model.predict({"b": "v", "note": None, "a": x[1, 0]}) == pytest.approx(model.predict(pl.DataFrame(X))[1])
