"""Calendars, codes, sorted sheets, changed columns and units that never fail. STRATAGP_TEST_SEED draws other tables."""

import warnings

import numpy as np
import onnxruntime
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import rmse
from scipy import stats
from scipy.special import expit

from stratagp import DataWarning, DeepGPClassifier, DeepGPRegressor, load
from stratagp.encoding import InputEncoder
from stratagp.encoding.calendar_days import DAY, WORKING_DAYS, Calendar, CalendarDays
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.target_columns import Measurements
from stratagp.encoding.targets import Numbers
from stratagp.fitted.survival import concordant_pairs
from stratagp.fitting.discover.outliers import without_outliers
from stratagp.fitting.discover.revised_columns import revised_columns
from stratagp.likelihoods.cure import CureMixture
from stratagp.reports import assess

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::stratagp.DataWarning")


def coverage(model, X, y):
    return np.mean(np.abs(model.predict_distribution(X).cdf(y) - 0.5) < 0.45)


def revised(X, y):
    inputs = InputEncoder.fit(X)
    return revised_columns(inputs, inputs.transform(X), Dataset.parse(X, y, classifies=False))[0].columns


def set_aside(x, y, **extras):
    data = Dataset.parse(x, y, classifies=False, **extras)
    return np.flatnonzero(~without_outliers(InputEncoder.fit(x).transform(x), data, Numbers.fit)[0].used).tolist()


def test_many_mistyped_targets_are_found_although_the_noises_tail_reaches_them(generator):
    x = generator.uniform(-1, 1, (10_000, 3))
    log_price = x[:, 0] + 0.15 * generator.standard_t(4, 10_000)
    assert set_aside(x, log_price) == []
    is_mistyped = np.arange(10_000) < 200
    found = set_aside(x, log_price + np.log(10) * is_mistyped)
    assert is_mistyped[found].sum() >= 190
    assert np.sum(~is_mistyped[found]) <= 15


@pytest.mark.parametrize("tail", ["cauchy", "student", "laplace", "log-normal", "a tenth wider"])
def test_a_large_table_with_heavy_tails_keeps_its_rows(tail, generator):
    x, normal = generator.uniform(-1, 1, (5000, 3)), generator.normal(size=5000)
    noise = {
        "cauchy": generator.standard_cauchy(5000),
        "student": generator.standard_t(2, 5000),
        "laplace": generator.laplace(size=5000),
        "log-normal": np.exp(1.5 * normal),
        "a tenth wider": normal * np.where(generator.random(5000) < 0.1, 4, 1),
    }[tail]
    assert set_aside(x, x[:, 0] + 0.1 * noise) == []


def reopened_and_exported(model, folder, **columns):
    model.save(folder / "m.gp")
    load(folder / "m.gp").export(folder / "m.onnx")
    return onnxruntime.InferenceSession(folder / "m.onnx").run(None, columns)


@given(st.integers(-200_000, 200_000))
def test_the_calendar_agrees_with_numpys(first):
    days = (first + np.arange(400)).astype("datetime64[D]")
    calendar, months = Calendar.of(DAY * days.astype(float) + 7000), days.astype("datetime64[M]")
    np.testing.assert_array_equal(calendar.month, months.astype(int) % 12 + 1)
    last_working = np.busday_offset((months + 1).astype("datetime64[D]"), -1, roll="forward")
    np.testing.assert_array_equal(CalendarDays(-1, -1, WORKING_DAYS).includes(calendar), days == last_working)
    second_monday = np.busday_offset(months.astype("datetime64[D]"), 1, roll="forward", weekmask="Mon")
    np.testing.assert_array_equal(CalendarDays(2, 2, (0,)).includes(calendar), days == second_monday)


def sales(generator, is_special, n_days=660):
    X = pl.DataFrame({"date": np.datetime64("2022-01-01") + np.arange(n_days)})
    extra = 40 * X.select(is_special)[:, 0].to_numpy()
    f = 100 + 0.05 * np.arange(n_days) + np.resize([-10, -12, 0, 2, 3, 4, 8], n_days) + extra
    return X, f, f + 3 * generator.normal(size=n_days), extra > 0


DATE = pl.col("date").dt
MONTH_END = pl.col("date") == DATE.month_end()


@pytest.mark.parametrize(
    ("is_special", "words"),
    [
        (MONTH_END & (DATE.month() % 3 == 0), ["the last day of months 3, 6, 9, 12"]),
        ((DATE.weekday() == 1) & (DATE.day() <= 7), ["the first Monday of each month"]),
        (DATE.day() == 15, ["day 15 of each month"]),
        (DATE.day() > 40, []),
    ],
)
def test_special_days_are_found_despite_typing_errors(is_special, words, generator):
    X, _, y, _ = sales(generator, is_special)
    y[[5, 300]] = 9999
    assert [*map(str, revised(X, y)[0].special_days)] == words


def test_a_random_walk_has_no_special_days(generator):
    X = sales(generator, MONTH_END)[0]
    assert sum(bool(revised(X, generator.normal(size=len(X)).cumsum())[0].special_days) for _ in range(10)) <= 1


@slow
def test_month_ends_are_forecast_and_only_the_typing_error_is_set_aside(generator, tmp_path):
    X, f, y, is_end = sales(generator, MONTH_END)
    y[100] *= 10
    with pytest.warns(DataWarning, match="set aside in row 101 "):
        model = DeepGPRegressor().fit(X[:540], y[:540], time="date")
    with warnings.catch_warnings(action="error"):
        errors = model.predict(X[540:]) - f[540:]
    assert np.abs(errors[is_end[540:]]).max() < 5 and rmse(errors, 0) < 2
    assert 0.8 < coverage(model, X[540:], y[540:]) < 0.98
    assert "the last day of each month" in model.summary()
    exported = reopened_and_exported(model, tmp_path, date=X["date"][540:].dt.epoch("s").to_numpy().astype(float))
    np.testing.assert_allclose(exported[0], errors + f[540:], rtol=1e-4)


@slow
def test_quarter_ends_are_forecast_from_a_long_series(generator):
    X, f, y, is_end = sales(generator, MONTH_END & (DATE.month() % 3 == 0), n_days=1300)
    errors = DeepGPRegressor().fit(X[:1100], y[:1100], time="date").predict(X[1100:]) - f[1100:]
    assert np.abs(errors[is_end[1100:]]).max() < 8 and rmse(errors, 0) < 2


@slow
def test_a_level_of_twelve_rows_in_a_thousand_gets_its_whole_effect(generator):
    x, is_rare = generator.uniform(-2, 2, (4000, 3)), np.arange(4000) % 90 == 3
    X = pl.DataFrame(x).with_columns(level=np.where(is_rare, "z", generator.choice(list("pqrs"), 4000)))
    f = 15 * np.sin(1.5 * x[:, 0]) + 8 * x[:, 1] + 40 * is_rare
    model = DeepGPRegressor().fit(X[:1100], f[:1100] + 3 * generator.normal(size=1100))
    mean, std = model.predict(X[1100:].filter(is_rare[1100:]), return_std=True)
    assert rmse(mean, f[1100:][is_rare[1100:]]) < 3 and 2.5 < std.mean() < 5


@pytest.mark.parametrize("kind", ["rare flag", "corner", "every twelfth", "one group"])
def test_a_pattern_keeps_its_rows_but_shields_no_typing_error(kind, generator):
    x = np.c_[generator.uniform(-2, 2, (240, 3)), np.arange(240) % 80 == 7, np.arange(240)]
    groups = generator.permutation(240) // 4
    is_odd = {
        "rare flag": x[:, 3],
        "corner": (x[:, 0] > 1.1) & (x[:, 2] > 1.1),
        "every twelfth": x[:, 4] % 12 == 11,
        "one group": groups == 9,
    }[kind]
    y = x[:, 0] + x[:, 1] + 0.1 * generator.normal(size=240) + 30 * is_odd
    y[typo := np.argmin(x[:, 0] + 10 * is_odd)] += 300
    assert set_aside(x, y, groups=groups) == [typo]


def test_a_mode_that_grows_likelier_with_the_prediction_is_kept_but_slipped_decimal_points_are_not(generator):
    x = generator.normal(size=(600, 3))
    wage = 100 + 15 * x.sum(axis=1) + 10 * generator.normal(size=600)
    is_top_earner = generator.random(600) < 0.15 * (wage > 115)
    assert is_top_earner.sum() > 15 and set_aside(x, np.where(is_top_earner, 300, wage)) == []
    assert set_aside(x, np.where(is_top_earner, 10 * wage, wage)) == np.flatnonzero(is_top_earner).tolist()
    assert set_aside(x, np.where(np.arange(600) < 20, 300, wage)) == list(range(20))


def test_the_largest_claims_of_a_heavy_tail_are_seldom_set_aside(generator):
    tables = [(x := generator.normal(size=(100, 1)), 10 * x[:, 0] + 3 * generator.pareto(1.5, 100)) for _ in range(10)]
    assert sum(bool(set_aside(x, y)) for x, y in tables) <= 1


def measurements(generator, n_rows, code):
    scores = generator.normal(size=(n_rows, 3))
    y = np.sin(1.5 * scores[:, 0]) + scores[:, 1] + 0.1 * generator.normal(size=n_rows)
    is_absent = generator.random(scores.shape) < [0.2, 0.2, 0]
    return np.where(is_absent, code, 100 + 10 * scores), np.where(is_absent, np.nan, 100 + 10 * scores), y


@pytest.mark.parametrize("code", [0, -1, 999, -9999])
def test_a_pile_of_codes_is_encoded_as_empty_cells_are(code, generator):
    coded, empty, y = measurements(generator, 150, code)
    inputs = InputEncoder(revised(coded, y), named=False)
    np.testing.assert_array_equal(inputs.transform(coded), InputEncoder.fit(empty).transform(empty))


def test_a_dose_of_zero_that_has_its_effect_stays_a_number(generator):
    dose = np.where(np.arange(100) < 20, 0, generator.uniform(80, 120, 100))
    for response in (dose / 10, 10 * dose / (dose + 20)):
        assert not revised(dose[:, None], response + 0.3 * generator.normal(size=100))[0].codes


@slow
def test_zeros_for_not_taken_predict_as_empty_cells_do_also_after_an_update(generator):
    coded, empty, y = measurements(generator, 700, 0)
    with pytest.warns(DataWarning, match="'x0' holds 0 in .* code for no value"):
        model = DeepGPRegressor(effort="quick", memory=0).fit(coded[:200], y[:200])
    plain = DeepGPRegressor(effort="quick").fit(empty[:200], y[:200])
    np.testing.assert_allclose(model.predict(coded[200:]), plain.predict(empty[200:]), atol=1e-6)
    assert 0.83 < coverage(model, coded[200:], y[200:]) < 0.97
    model.partial_fit(coded[200:203], y[200:203])
    assert rmse(model.predict(coded[203:]), y[203:]) < 1.15 * rmse(plain.predict(empty[203:]), y[203:])


def sorted_batches(generator, n_rows):
    x = generator.normal(size=(n_rows + 500, 2))
    y = 50 + 6 * x[:, 0] + 4 * np.sin(2 * x[:, 1]) + generator.normal(size=len(x))
    order = np.r_[np.lexsort((y[:n_rows], np.arange(n_rows) >= n_rows // 2)), n_rows : len(x)]
    return pl.DataFrame({"Run": np.arange(1, len(x) + 1), "a": x[order, 0], "b": x[order, 1]}), y[order]


@slow
def test_the_running_number_of_sorted_batches_is_left_out(generator):
    X, y = sorted_batches(generator, 120)
    with pytest.warns(DataWarning, match="'Run' counts the rows.*left out"):
        model = DeepGPRegressor().fit(X[:120], y[:120])
    assert rmse(model.predict(X[120:]), y[120:]) < 1.5
    assert 0.82 < coverage(model, X[120:], y[120:]) < 0.97


def test_a_running_number_is_found_after_a_shuffle_and_a_true_trend_is_kept(generator):
    X, y = (part[:80] for part in sorted_batches(generator, 80))
    order = generator.permutation(80)[:60]
    assert revised(X[order], y[order])[0].kind == "left out"
    for noise in (0, 0.1, 3):
        assert revised(X, np.arange(80) + noise * X["b"].to_numpy())[0].kind == "number"


def test_the_levels_of_a_sorted_grid_are_no_running_number():
    dose, age = (each.ravel() for each in np.meshgrid(np.arange(30.0), np.arange(8.0)))
    assert [column.kind for column in revised(np.c_[dose, age], 1.0 * (dose > 3 * age + 2))] == ["number"] * 2


def houses(generator, n_rows):
    return pl.DataFrame(generator.normal(size=(n_rows, 14))).with_columns(
        hours=40.0,
        site=pl.lit("north"),
        size=generator.lognormal(7.3, 0.4, n_rows),
        rooms=pl.Series(generator.poisson(3, n_rows), dtype=pl.Float64),
        age=np.where(generator.random(n_rows) < 0.1, np.nan, generator.uniform(20, 90, n_rows)),
    )


@pytest.fixture(scope="module")
def prices():
    X = houses(np.random.default_rng(100), 200)
    with warnings.catch_warnings(action="ignore"):
        return DeepGPRegressor(effort="quick", max_steps=1).fit(X, X["size"] + 100 * X["column_0"])


def in_one_row(name, value):
    return pl.when(pl.int_range(pl.len()) == 3).then(value).otherwise(pl.col(name)).alias(name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("hours") * 2, "'hours' was always 40"),
        (pl.lit("south").alias("site"), "'site' was always 'north'"),
        (in_one_row("size", -999), "1 of 100 rows .* 'size' holds -999, where training had"),
        (in_one_row("rooms", -1), "'rooms' holds -1,"),
        (in_one_row("age", 999), "'age' holds 999,"),
        (pl.col("size") / 10.76, r"'size' is about 0.\d+ times as large as in training"),
        (pl.col("size") * 2.2, r"'size' is about 2(.\d)? times as large"),
        (pl.col("age") * np.nan, "100 in 'age'.*Training had far fewer"),
    ],
)
def test_a_changed_column_is_named_and_described(change, message, prices, generator):
    with pytest.warns(DataWarning, match=message):
        prices.predict(houses(generator, 100).with_columns(change))


def test_clean_rows_with_the_usual_gaps_draw_no_warning(prices, generator):
    X = houses(generator, 500)
    with warnings.catch_warnings(action="error"):
        prices.predict(X)
        prices.predict(X.filter(pl.col("age").is_nan())[:1])
        prices.predict(X[[0] * 20].with_columns(size=np.linspace(600, 4000, 20)))


@pytest.mark.parametrize("share_of_gaps", [pytest.param(0, marks=slow), 0.03])
def test_a_row_with_no_input_gets_the_shares_of_the_classes(share_of_gaps, generator, tmp_path):
    x = generator.normal(size=(200, 3))
    y = generator.random(200) < expit(2 * x[:, 0] + 1.5 * x[:, 1] - 4.5)
    model = DeepGPClassifier(effort="quick").fit(np.where(generator.random(x.shape) < share_of_gaps, np.nan, x), y)
    chances = model.predict_proba(new := np.array([[np.nan] * 3, [np.nan, 1, 0]]))
    assert chances[0, 1] == pytest.approx(y.mean(), rel=0.1)
    exported = reopened_and_exported(model, tmp_path, **{f"x{place}": new[:, place].copy() for place in range(3)})
    np.testing.assert_allclose(exported[1], chances, atol=1e-4)


@given(st.floats(0.05, 0.95), st.floats(0.2, 1))
def test_a_cure_mixture_is_a_share_of_a_weibull(share, spread):
    mixture = CureMixture(*np.reshape([2, spread, 1e-9, share], (4, 1, 1, 1)), horizon=1000.0)
    weibull, time = stats.weibull_min(1 / spread, scale=np.exp(2)), np.array([[6.0]])
    assert mixture.cdf(time) == pytest.approx(share * weibull.cdf(6))
    assert mixture.log_prob(time) == pytest.approx(np.log(share * weibull.pdf(6)))
    assert mixture.log_prob(time, 1.0) == pytest.approx(np.log1p(-share * weibull.cdf(6)))
    assert mixture.quantile(share / 3) == pytest.approx(weibull.ppf(1 / 3))
    assert mixture.quantile((1 + share) / 2) > 1000 and mixture.cdf(1e6 * time) == pytest.approx(share)
    samples, (mean, variance) = mixture.sample(40_000, np.random.default_rng(0)), mixture.mean_and_variance()
    assert samples.mean() == pytest.approx(mean, abs=15) and samples.std() == pytest.approx(variance**0.5, rel=0.05)


def loans(generator, n_rows, log_odds=-0.5):
    x = generator.normal(size=(n_rows, 2))
    share, scale = expit(x[:, 0] + log_odds), 10 * np.exp(0.2 * x[:, 1])
    lifetime = np.where(generator.random(n_rows) < share, scale * generator.weibull(3, n_rows), np.inf)
    watched = generator.uniform(5, 60, n_rows)

    def error(model, month):
        return rmse(
            model.predict_distribution(x[-1000:]).cdf(month), (share * -np.expm1(-((month / scale) ** 3)))[-1000:]
        )

    return x, np.minimum(lifetime, watched), lifetime < watched, error


@slow
def test_a_share_of_units_never_fails(generator, tmp_path):
    x, months, failed, error = loans(generator, 1420)
    model = DeepGPRegressor(memory=0).fit(x[:400], months[:400], event=failed[:400])
    assert max(error(model, month) for month in (8, 15, 55, 5000)) < 0.065
    assert "of the units never fail" in model.summary()
    scores = assess(model, x[420:], months[420:], event=failed[420:]).scores()
    right, pairs = concordant_pairs(Measurements(months[420:, None], ~failed[420:, None]), -x[420:, 0], np.ones(1000))
    assert scores["concordance"] > right / pairs - 0.02  # as if ranked by the true share
    assert 0.85 < scores["coverage_90"] < 0.96
    exported = reopened_and_exported(model, tmp_path, x0=x[:8, 0].copy(), x1=x[:8, 1].copy())
    np.testing.assert_allclose(exported[:4], model.predict_distribution(x[:8]).summary(0.95), rtol=2e-3)
    model.set_params(effort="quick").partial_fit(x[400:420], months[400:420], event=failed[400:420])
    assert error(model, 55) < 0.08


@slow
def test_a_direction_holds_for_the_share_that_fails_and_none_is_invented(generator):
    x, months, failed, error = loans(generator, 1300)
    model = DeepGPRegressor(effort="quick", monotonic_cst=[-1, 0])
    model.fit(x[:300], months[:300], event=failed[:300], groups=np.arange(300) // 3)
    assert error(model, 55) < 0.09
    assert np.all(np.diff(model.predict(np.c_[np.linspace(-5, 5, 30), np.zeros(30)])) <= 0)
    x, months, failed, error = loans(generator, 300, log_odds=50)
    assert "never fail" not in DeepGPRegressor(effort="quick", max_steps=1).fit(x, months, event=failed).summary()
