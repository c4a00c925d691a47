"""What the manual documents works on the default, with no arguments."""

import subprocess
import sys

import jax
import numpy as np
import polars as pl
import pytest
from samples import base, blobs, quick_regressor, rmse

from stratagp import DeepGPClassifier, DeepGPRegressor, InputError, load, reports
from stratagp.models import Stack

(X, Y), (NEW, NEW_Y) = base(80), base(500, seed=1)


@pytest.mark.slow
def test_a_regression_compiles_nothing():
    program = """
import jax, numpy as np, stratagp
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: events.append(event))
x = np.random.default_rng(0).uniform(-2, 2, (50, 2))
model = stratagp.DeepGPRegressor().fit(x, np.exp(x[:, 0]))
model.predict_distribution(x).interval(), model.sample_functions(2)(x), model.explain(x[:1])
model.partial_fit(x, x[:, 1])
assert not [event for event in events if "compile" in event], events
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_attributes_describe_the_fit(base_model):
    assert isinstance(base_model.model_, Stack)
    assert (base_model.converged_, base_model.n_inducing_, base_model.target_names_) == (True, 768, ("y",))
    assert len(objective := base_model.history_.objective) == base_model.n_iter_
    assert np.mean(objective[-5:]) > np.mean(objective[:5]) + 0.1
    assert base_model.history_.leave_one_out_rmse[0] * base()[1].std() == pytest.approx(0.1, abs=0.01)


def test_the_summary_says_what_was_found_and_chosen(tmp_path):
    table = pl.DataFrame({"heat\x1b[2J": X[:, 0], "rate": X[:, 1], "site": ["a", "b"] * 40})
    (model := DeepGPRegressor().fit(table, pl.Series("price", np.exp(1.5 * Y)))).save(tmp_path / "m.gp")
    assert load(tmp_path / "m.gp").summary() == (summary := model.summary())
    for words in (
        "80 rows",
        "category: 'site'",
        "'price' is skewed, so the model works on its logarithm",
        "the mean of 4 GPs of 2 layers",
    ):
        assert words in summary
    assert "\x1b" not in summary


def test_draws_follow_the_latent_distribution_and_the_covariance(base_model):
    x = np.array([[0, 0], [0.2, 0], [1.5, -1], [2.6, 0], [2.8, 0]])
    drawn, latent = base_model.sample_functions(3000)(x), base_model.predict_distribution(x, latent=True)
    np.testing.assert_allclose((drawn.mean(axis=0) - latent.mean) / latent.std, 0, atol=0.08)
    np.testing.assert_allclose(drawn.std(axis=0), latent.std, rtol=0.06)
    scaled = base_model.predict(x, return_cov=True)[1] / np.outer(latent.std, latent.std)
    np.testing.assert_allclose(np.triu(scaled, 1), np.triu(np.corrcoef(drawn.T), 1), atol=0.15)


@pytest.mark.slow
def test_jax_differentiates_draws(base_model):
    functions, x = base_model.sample_functions(32), 0.8 * NEW[:20]
    slopes = jax.grad(lambda rows: functions(rows).sum())(x)
    np.testing.assert_allclose(slopes, functions.gradients(x).sum(axis=0), rtol=1e-4, atol=1e-3)
    assert rmse(slopes / 32, np.c_[2 * np.cos(2 * x[:, 0]), np.full(20, 0.5)]) < 0.25


def test_beside_a_step_a_prediction_has_two_modes():
    x = np.r_[np.linspace(-1, -0.06, 30), np.linspace(0.06, 1, 30)][:, None]
    model = DeepGPRegressor().fit(x, (x[:, 0] > 0) + 0.03 * np.random.default_rng(0).normal(size=60))
    for values in (model.predict_distribution([[0.0]]).sample(1000), model.sample_functions(1000)([[0.0]])):
        low, middle, high = (np.mean(np.abs(values - level) < 0.2) for level in (0, 0.5, 1))
        assert min(low, high) > 0.3
        assert middle < 0.08  # One normal would put 0.3 there.


def test_each_layer_and_the_training_have_their_plots(base_model):
    assessment = reports.assess(base_model, NEW, NEW_Y)
    assert reports.plot_training(assessment).lines[0].get_xdata()[-1] == pytest.approx(base_model.n_iter_, abs=3)
    hidden, last = (reports.plot_layer(assessment, index).collections[0].get_array() for index in (0, 1))
    assert hidden.std() > 0
    assert np.corrcoef(np.sort(last), np.sort(base_model.predict(NEW)))[0, 1] > 0.999
    with pytest.raises(InputError, match="2 layers"):
        reports.plot_layer(assessment, 2)


def test_a_classifier_learns_a_new_class_and_draws_probabilities():
    x, codes = (part[:90] for part in blobs())
    model = DeepGPClassifier().fit(x[codes < 2], codes[codes < 2]).partial_fit(x[codes == 2], codes[codes == 2])
    assert model.score(*blobs(seed=1)) > 0.99
    assert rmse(model.sample_functions(500)(NEW[:30]).mean(axis=0), model.predict_proba(NEW[:30])) < 0.03


def test_student_t_ignores_gross_outliers():
    spoilt = Y + (np.arange(80) < 5) * np.resize([8, -6], 80)
    assert rmse(DeepGPRegressor(likelihood="student_t").fit(X, spoilt).predict(NEW), NEW_Y) < 0.15


def test_memory_bounds_the_rows_that_keep_rows_puts_in_the_model():
    x, y = base(300)
    members = quick_regressor(keep_rows=True, memory=60).fit(x, y).model_.committees[0].members
    assert len(np.unique(np.vstack([member.points for member in members]), axis=0)) == 60


def test_student_noise_discounts_heavy_tails_in_rows_that_no_fold_holds():
    (x, y), (new_x, truth) = base(4000, noise=0), base(500, noise=0, seed=1)
    y = y + 0.2 * np.random.default_rng(0).standard_t(2, len(y))
    plain, robust = (quick_regressor(likelihood=name).fit(x, y).predict(new_x) for name in ("gaussian", "student_t"))
    assert rmse(robust, truth) < 0.7 * rmse(plain, truth)


def test_the_number_of_threads_changes_no_prediction(monkeypatch):
    def predicted(n_threads):
        monkeypatch.setattr("stratagp.gp.deep.backend.n_cpus", lambda: n_threads)
        return quick_regressor(max_steps=30).fit(*base(1000)).predict(NEW, return_std=True)

    np.testing.assert_array_equal(predicted(1), predicted(2))
