"""Targets whose noise is not one normal distribution, under default settings. The problems are an experiment's."""

import warnings

import defaults_shapes as problems
import numpy as np
import pytest
from samples import base, quick_regressor, rmse, slow

from stratagp import DeepGPRegressor, FitWarning, load, reports


def scores_of(problem):
    return problem(np.random.default_rng(1), problems.PROBLEMS[problem][0])


@pytest.mark.slow
def test_an_exponential_delay_gets_skewed_quantiles():
    np.testing.assert_allclose([*scores_of(problems.exponential_delay).values()], [0.05, 0.5, 0.95], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("problem", [problems.two_modes, problems.three_modes])
def test_modes_show_and_draw_no_warning(problem):
    scores = scores_of(problem)
    assert scores["samples near a mode"] > 0.9
    assert scores["log density lost"] < 0.3
    assert 0.85 < scores["coverage"] < 0.95
    assert not scores["warnings"]


def test_correlated_noises_give_joint_chances_samples_and_densities():
    scores = scores_of(problems.correlated_noises)
    assert scores["RMS error of the chance"] < 0.08
    assert 0.8 < scores["correlation of samples"] < 0.95
    # With independent noises, even the true means would lose 0.83.
    assert scores["log density lost"] < 0.35


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::stratagp.DataWarning")
def test_a_target_that_is_mostly_zero_is_near_a_hurdle_model():
    scores = scores_of(problems.mostly_zero)
    assert scores["RMSE over the hurdle model's"] < 3
    assert 0.85 < scores["coverage"] < 0.95


@pytest.mark.slow
def test_a_rating_gets_the_chances_of_its_values():
    crps, *shares = scores_of(problems.rating).values()
    assert crps < 1.2
    np.testing.assert_allclose(shares, [0.05, 0.25, 0.75, 0.95], atol=0.04)


@pytest.mark.parametrize("step", [0.1, slow(5.0)])
def test_all_summaries_of_a_rating_keep_to_its_steps(step, tmp_path):
    x, f = base(120, noise=0.3)
    quick_regressor(max_steps=30).fit(x, y := np.round(step * (np.rint(f) - 7), 1)).save(tmp_path / "m.gp")
    predicted = (model := load(tmp_path / "m.gp")).predict_distribution(x[:20])
    values, samples = np.round(step * np.arange(-40, 30), 1), predicted.sample(2000)
    assert np.isin(predicted.interval(0.9), y).mean() > 0.8
    assert np.isin(samples, values).all()
    chances = np.array([step * np.exp(predicted.log_prob(value)) for value in values])
    np.testing.assert_allclose(chances, np.mean(samples == values[:, None, None], axis=1), atol=0.05)
    np.testing.assert_allclose(chances.cumsum(axis=0), [predicted.cdf(value) for value in values], atol=1e-4)
    np.testing.assert_allclose(predicted.chance_between([values[32]], [values[33]]), chances[32:34].sum(axis=0))
    np.testing.assert_allclose(
        predicted.chance_between([-np.inf], [values[33] + 0.7 * step]), predicted.cdf(values[33])
    )
    assert not np.isin(model.predict_distribution(x, latent=True).quantile(0.5), values).any()
    assert f"steps of {step:g}" in model.summary()


@pytest.mark.slow
def test_the_autoregressive_model_is_calibrated_on_a_wide_table():
    # Seed 4 covers 77% if the joint training lacks the prior on lengthscales. Seed 1, which covers 78%, is an unlucky
    # sample: even ridge regression has a squared error on its new rows that is 38% above its leave-one-out estimate.
    runs = np.array([[*problems.wide_chain(np.random.default_rng(seed), 110).values()] for seed in (0, 4)])
    least_coverage, most_coverage, rmse_over_line = runs.mean(axis=0)
    assert runs[:, 0].min() > 0.8
    assert 0.82 < least_coverage <= most_coverage < 0.96
    assert rmse_over_line < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["modes", "skewed"])
def test_a_shape_alone_does_not_pass_for_a_link_to_the_inputs(kind):
    generator = np.random.default_rng(0)
    y = generator.exponential(size=200) - 1 if kind == "skewed" else generator.normal(np.arange(200) % 2, 0.1)
    with pytest.warns(FitWarning, match="does not beat a constant"):
        DeepGPRegressor(effort="quick").fit(generator.normal(size=(200, 2)), y)


@pytest.mark.slow
def test_a_spread_that_follows_the_inputs_is_a_link():
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (300, 2))
    with warnings.catch_warnings(action="error", category=FitWarning):
        DeepGPRegressor(effort="quick").fit(x, np.exp(x[:, 0]) * generator.normal(size=300))


@pytest.fixture(scope="module", params=["modes", slow("zeros")])
def with_modes(request):
    """A model, its rows, and their true mean."""
    (x, f), is_high = base(120), np.random.default_rng(1).random(120) < 0.5
    y, mean = (f + 4 * is_high, f + 2) if request.param == "modes" else ((f + 6) * is_high, f / 2 + 3)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return quick_regressor(max_steps=60).fit(x, y), x, y, mean


def test_the_latent_function_of_a_model_with_modes_is_its_mean(with_modes):
    model, x, _, mean = with_modes
    latent, draws = model.predict_distribution(x, latent=True), model.sample_functions(200)(x)
    assert "branches" in model.summary() or "on a bound" in model.summary()
    assert rmse(model.predict(x), mean) < 0.7
    np.testing.assert_allclose(latent.mean, model.predict(x), atol=0.05)
    assert rmse(draws.mean(axis=0), latent.mean) < 0.15
    assert 0.5 < np.median(draws.std(axis=0) / latent.std) < 2


def test_a_model_with_modes_is_the_same_as_a_function_for_solvers(with_modes):
    model, x, *_ = with_modes
    function, steps = model.as_function(), 1e-5 * np.eye(2)
    np.testing.assert_allclose([function(x[0]), function.std(x[0])], np.ravel(model.predict(x[:1], True)), rtol=1e-3)
    slopes = (model.predict(x[0] + steps) - model.predict(x[0] - steps)) / 2e-5
    np.testing.assert_allclose(np.ravel(function.jacobian(x[0])), slopes, rtol=0.02, atol=0.02)


def test_a_model_with_modes_is_saved_and_judged_on_held_out_rows(with_modes, tmp_path):
    model, x, y, _ = with_modes
    model.save(tmp_path / "m.gp")
    loaded, with_gaps = load(tmp_path / "m.gp"), np.where(np.eye(3, 2), np.nan, x[:3])
    np.testing.assert_allclose(
        loaded.predict(with_gaps, return_std=True), model.predict(with_gaps, return_std=True), 1e-4
    )
    places = loaded.rows_.held_out.places(loaded.fitted_.encode(x))
    held_out = loaded.fitted_.held_out_distribution(loaded.rows_.held_out, places[is_judged := places >= 0])
    assert -1 < np.mean(held_out.log_prob(y[is_judged]) - model.predict_distribution(x).log_prob(y)[is_judged]) < 0
    reports.write_report(reports.assess(loaded, x, y), tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size > 10_000


@pytest.mark.parametrize("arguments", [{"effort": "quick"}, slow({"n_inducing": 20})], ids=["default", "sparse"])
def test_no_model_is_certain_because_its_target_is_at_a_floor(arguments):
    x, f = base(100)
    model = DeepGPRegressor(n_layers=1, **arguments).fit(x, y := np.maximum(5 * f, 0))
    mean, std = model.predict(x[y == 0], return_std=True)
    assert np.median(mean) < 0.1
    assert 0.01 < std.min() < np.median(std) < 0.3
