"""What the user knows: directions, exposure, trials, lifetimes, angles, seasons and sets of classes."""

import datetime

import numpy as np
import onnxruntime
import polars as pl
import pytest
from samples import rmse
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import PoissonRegressor

from stratagp import DeepGPClassifier, DeepGPRegressor, FitWarning, InputError, load
from stratagp.reports import assess

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:.*unlike")


def coverage(model, x, y):
    lower, upper = model.predict_distribution(x).interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


def reopened(model, x, folder):
    """From its file, whose ONNX graph agrees with it. Also the graph's mean, as a function."""
    model.save(folder / "m.gp")
    (again := load(folder / "m.gp")).export(folder / "m.onnx")
    session, classifies = onnxruntime.InferenceSession(folder / "m.onnx"), hasattr(model, "classes_")

    def exported(rows):
        return session.run(None, {f"x{index}": column.copy() for index, column in enumerate(rows.T)})

    expected = model.predict_proba(x[:8]) if classifies else model.predict_distribution(x[:8]).summary(0.95)
    np.testing.assert_allclose(exported(x[:8])[1 if classifies else slice(4)], expected, rtol=2e-3, atol=2e-3)
    return again


def greatest_rise(predict, x, column, generator):
    """Also far beyond the data."""
    x = np.vstack([x, 4 * x])
    moved = x + np.eye(x.shape[1])[column] * 10 ** generator.uniform(-2, 0.5, (len(x), 1))
    before = predict(x)
    return np.max((predict(moved) - before) / np.maximum(before, 1e-100))


def cars(generator, n_rows):
    x = generator.uniform(-2, 2, (n_rows, 4))
    x[:, 1] = 0.7 * (x[:, 0] + x[:, 1])
    f = np.exp(-0.3 * x[:, 0] * (1.2 + np.sin(2 * x[:, 2])) - 0.3 * np.tanh(2 * x[:, 1]) + 0.3 * x[:, 3] ** 2)
    return x, f, f * np.exp(0.1 * generator.normal(size=n_rows))


def claims(generator, n_rows):
    x = np.c_[generator.uniform(-2, 2, (n_rows, 2)), 10 ** generator.uniform(-1, 2, n_rows)]
    return x, x[:, 2] * np.exp(0.8 * np.sin(x[:, 0]) + 0.3 * x[:, 1])


@slow
def test_a_direction_holds_everywhere_and_after_saving_and_updating(generator, tmp_path):
    x, f, y = cars(generator, 1200)
    model = DeepGPRegressor(monotonic_cst={0: -1, 1: -1}).fit(x[:150], y[:150])
    assert rmse(model.predict(x[200:]), f[200:]) < 0.3
    assert 0.82 < coverage(model, x[200:], y[200:]) < 0.97
    assert "never rises with 'x0'" in model.summary()
    for each in (model, reopened(model, x, tmp_path).partial_fit(x[150:200], y[150:200])):
        assert greatest_rise(each.predict, x[:300], 0, generator) < 1e-9
        assert greatest_rise(lambda at, m=each: m.predict_distribution(at).quantile(0.5), x[:300], 1, generator) < 1e-6


def test_a_direction_that_the_data_contradicts_is_kept_and_named(generator):
    x = generator.uniform(0, 1, (60, 2))
    with pytest.warns(FitWarning, match="contradicts the direction given for 'x0'"):
        model = DeepGPRegressor(monotonic_cst=[-1, 0], max_steps=20).fit(x, 9 + x.sum(axis=1))
    assert greatest_rise(model.predict, x, 0, generator) < 1e-9


@slow
def test_a_classifiers_chance_keeps_its_direction(generator, tmp_path):
    x = generator.uniform(-2, 2, (1300, 3))
    chance = expit(-2 * np.tanh(2 * x[:, 0]) + 2 * np.sin(2 * x[:, 1]))
    model = DeepGPClassifier(monotonic_cst=[-1, 0, 0]).fit(x[:300], generator.random(300) < chance[:300])
    model = reopened(model, x, tmp_path)
    assert rmse(model.predict_proba(x[300:])[:, 1], chance[300:]) < 0.14
    assert greatest_rise(lambda at: model.predict_proba(at)[:, 1], x[:300], 0, generator) < 1e-9


@slow
def test_counts_are_in_proportion_to_their_exposure(generator, tmp_path):
    x, mean = claims(generator, 1500)
    y = generator.poisson(mean)
    model = reopened(DeepGPRegressor(exposure=2).fit(x[:400], y[:400]), x, tmp_path).partial_fit(x[400:500], y[400:500])
    assert rmse(np.log(model.predict(x[500:])), np.log(mean[500:])) < 0.15
    assert 0.88 < coverage(model, x[500:], y[500:]) < 0.98
    np.testing.assert_allclose(model.predict(x[:9] / [1, 1, 365]), model.predict(x[:9]) / 365, rtol=1e-6)


@slow
@pytest.mark.parametrize("kind", ["overdispersed", "amounts"])
def test_other_totals_of_an_exposure_are_covered(kind, generator, tmp_path):
    x, mean = claims(generator, 1400)
    if kind == "amounts":
        y = (events := generator.poisson(mean / 5)) * generator.gamma(2 * events + 1e-9, 1 / events.clip(1))
        mean = mean / 2.5
    else:
        y = generator.poisson(mean * generator.gamma(2, 0.5, len(x)))
    model = reopened(DeepGPRegressor(exposure=2).fit(x[:400], y[:400]), x, tmp_path)
    assert rmse(np.log(model.predict(x[400:])), np.log(mean[400:])) < 0.3
    assert 0.85 < coverage(model, *(part[400:][x[400:, 2] > 30] for part in (x, y))) < 0.97


@slow
def test_exposure_combines_with_a_direction_and_weights(generator):
    x, mean = claims(generator, 1300)
    x[:, 1] *= -1
    model = DeepGPRegressor(exposure=2, monotonic_cst={1: -1})
    model.fit(x[:300], generator.poisson(mean[:300]), sample_weight=generator.uniform(0.5, 1.5, 300))
    assert rmse(np.log(model.predict(x[300:])), np.log(mean[300:])) < 0.15
    assert greatest_rise(model.predict, x[:300], 1, generator) < 1e-9


@slow
def test_successes_are_as_certain_as_their_trials_make_them(generator, tmp_path):
    x, n = generator.uniform(-2, 2, (1300, 2)), (3 * 100 ** generator.random(1300)).astype(int)
    x, share = np.c_[x, n], expit(np.sin(x[:, 0]) + 0.5 * x[:, 1])
    model = reopened(DeepGPRegressor(trials=2).fit(x[:300], generator.binomial(n, share)[:300]), x, tmp_path)
    assert rmse((model.predict(x) / n)[300:], share[300:]) < 0.02
    widths = (
        np.diff(ends, axis=0)[0, n > 150].mean()
        for ends in (model.predict_distribution(x).interval(0.9), stats.binom.interval(0.9, n, share))
    )
    assert 0.95 < next(widths) / next(widths) < 1.3


def units(generator, n_rows, log_factor=0.0):
    x = generator.normal(size=(n_rows, 2))
    scale = 100 * np.exp(0.7 * x[:, 0] - 0.4 * x[:, 1] + log_factor)
    lifetime, watched = generator.exponential(scale), generator.uniform(1, 72, n_rows)
    return x, scale, np.minimum(lifetime, watched), lifetime < watched


@slow
def test_units_that_still_run_count_as_such(generator, tmp_path):
    x, _, months, failed = units(generator, 2500)
    model = reopened(DeepGPRegressor().fit(x[:400], months[:400], event=failed[:400]), x, tmp_path)
    model.partial_fit(x[400:500], months[400:500], event=failed[400:500])
    # The true family's own fit to these rows, which sampling moves by about 2.5 points.
    oracle = PoissonRegressor(alpha=0).fit(x[:500], (failed / months)[:500], sample_weight=months[:500])
    share = np.mean(-np.expm1(-60 * oracle.predict(x[500:])))
    assert model.predict_distribution(x[500:]).cdf(60).mean() == pytest.approx(share, abs=0.02)
    scores = assess(model, x[500:], months[500:], event=failed[500:]).scores()
    assert "rmse" not in scores and scores["n_failed"] == failed[500:].sum()
    assert scores["concordance"] == pytest.approx(model.score(x[500:], months[500:], event=failed[500:]))
    assert scores["concordance"] > 0.66 and 0.86 < scores["coverage_90"] < 0.94
    with pytest.raises(InputError, match="event"):
        model.partial_fit(x[:9], months[:9])


@slow
def test_lifetimes_of_a_new_batch_hold_the_spread_between_batches(generator):
    batch = np.r_[np.arange(450) // 15, 30 + np.arange(2000)]
    x, scale, months, failed = units(generator, len(batch), generator.normal(size=batch.max() + 1)[batch] - 1)
    model = DeepGPRegressor().fit(x[:450], months[:450], event=failed[:450], groups=batch[:450])
    assert 0.84 < coverage(model, x[450:], generator.exponential(scale[450:])) < 0.96


@slow
def test_angles_wrap_as_inputs_and_as_the_target(generator, tmp_path):
    x = np.c_[generator.uniform(-2, 2, 1200), generator.uniform(0, 360, 1200)]
    y = ((f := 60 * x[:, 0] + x[:, 1]) + 10 * generator.normal(size=len(x))) % 360
    model = reopened(DeepGPRegressor(circular={1: 360, "y": 360}).fit(x[:200], y[:200]), x, tmp_path)
    lower, upper = (predicted := model.predict_distribution(x[200:])).interval(0.9)
    assert rmse((predicted.mean - f[200:] + 180) % 360, 180) < 7
    assert (lower > upper).any() and 0.84 < np.mean((y[200:] - lower) % 360 <= (upper - lower) % 360) < 0.96
    np.testing.assert_allclose(model.predict(x[:9] - [0, 720]), model.predict(x[:9]), atol=1e-6)


@slow
def test_a_circular_input_combines_with_time(generator):
    X = pl.DataFrame({"day": np.arange(240.0), "wind": generator.uniform(0, 360, 240)})
    f = 0.02 * X["day"].to_numpy() + 2 * np.cos(np.radians(X["wind"].to_numpy()))
    model = DeepGPRegressor(circular={"wind": 360}).fit(X[:200], f[:200] + 0.2 * generator.normal(size=200), time="day")
    assert rmse(model.predict(X[200:]), f[200:]) < 0.2


@slow
def test_a_forecast_forgets_a_slump_long_past(generator):
    week = np.arange(252.0)
    y = 100 + 0.3 * week + 15 * np.sin(2 * np.pi * week / 52) + 2 * generator.normal(size=252)
    y[60:75] -= 40
    model = DeepGPRegressor().fit((X := pl.DataFrame({"week": week}))[:200], y[:200], time="week")
    assert rmse(model.predict(X[200:]), y[200:]) < 4


@slow
def test_a_season_grows_with_the_trend(generator):
    month = np.arange(144)
    f = (100 + 2.5 * month) * (1 + 0.22 * np.sin(np.pi * month / 6) + 0.08 * np.cos(np.pi * month / 3))
    X = pl.DataFrame({"date": [datetime.date(2000 + each // 12, each % 12 + 1, 1) for each in month]})
    y = f * np.exp(0.04 * generator.normal(size=144))
    model = DeepGPRegressor().fit(X[:120], y[:120], time="date")
    # Holt–Winters is off by about 12.
    assert rmse(model.predict(X[120:]), f[120:]) < 15
    assert np.ptp(model.predict(X[132:])) == pytest.approx(np.ptp(f[132:]), rel=0.15)
    assert coverage(model, X[120:], y[120:]) > 0.7


@slow
def test_sets_of_classes_cover_as_they_say(generator):
    x = generator.normal(size=(2400, 2))
    y = np.argmax(1.5 * x @ [[1, -1, 0, 0], [0, 0, 1, -1]] + generator.gumbel(size=(2400, 4)), axis=1)
    model = DeepGPClassifier().fit(x[:400], y[:400])
    for level in (0.8, 0.95):
        held = model.predict_set(x[400:], level)
        assert held.any(axis=1).all() and held[np.arange(2000), y[400:]].mean() == pytest.approx(level, abs=0.04)


FRAME = pl.DataFrame({"age": np.arange(12.0), "make": ["a", "b"] * 6, "n": [5.0] * 11 + [2.0]})


@pytest.mark.parametrize(
    ("arguments", "extras", "message"),
    [
        ({"monotonic_cst": {"agee": 1}}, {}, "Did you mean 'age'"),
        ({"monotonic_cst": {"make": 1}}, {}, "Only a number can have a direction, and 'make'"),
        ({"monotonic_cst": {"age": 2}}, {}, "1, -1 or 0 for 'age'"),
        ({"monotonic_cst": [1]}, {}, "each of the 3 inputs"),
        ({"monotonic_cst": {"age": 1}, "n_inducing": 4}, {}, "cannot be combined with .*n_inducing"),
        ({"trials": "n"}, {}, "Row 12 .* has 3 in 'y', but its number of trials in 'n' is 2"),
        ({"trials": "n", "exposure": "age"}, {}, "only one"),
        ({"exposure": "age"}, {}, "Row 1 .* exposure in 'age' is 0"),
        ({"exposure": "make"}, {}, "'make'"),
        ({"circular": {"age": 0}}, {}, "positive periods"),
        ({}, {"event": [0] * 12}, "fail"),
        ({}, {"event": ["maybe"] * 12}, "maybe"),
    ],
)
def test_what_cannot_be_known_is_refused_by_name(arguments, extras, message):
    with pytest.raises(InputError, match=message):
        DeepGPRegressor(**arguments).fit(FRAME, np.arange(12) % 3 + 1, **extras)


def test_a_negative_exposure_is_refused_with_its_row():
    with pytest.raises(InputError, match=r"(?i)row 12\b"):
        DeepGPRegressor(exposure="n").fit(FRAME.with_columns(n=pl.col("n") - 3), np.arange(12))
