"""Ordinary tables on which a default could be confidently wrong. STRATAGP_TEST_SEED draws other ones."""

import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from commanding import run
from samples import rmse
from scipy import stats
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

from stratagp import DataWarning, DeepGPClassifier, DeepGPRegressor, FitWarning, InputError, load

N_NEW = 2000
slow = pytest.mark.slow


def smooth(generator, n_rows=200):
    """The inputs, the function and standard noise, of the training rows and then of new ones."""
    x = generator.uniform(-2, 2, (n_rows + N_NEW, 3))
    return x, np.sin(2 * x[:, 0]) + 0.5 * x[:, 1], generator.normal(size=len(x))


def bench(generator, n_rows=120):
    x = generator.random((n_rows + N_NEW, 2))
    f = 60 * x[:, 0] + 10 * np.sin(4 * x[:, 1]) + 15
    return x, f, f + 4.5 * generator.normal(size=len(x))


def fitted(x, y, max_steps=None, **extras):
    """To all but the new rows."""
    return DeepGPRegressor(max_steps=max_steps).fit(x[:-N_NEW], y[: len(x) - N_NEW], **extras)


def covered(model, x, y, **arguments):
    return np.abs(model.predict_distribution(x, **arguments).cdf(y) - 0.5) < 0.45


def new_error(model, x, f):
    return rmse(model.predict(x[-N_NEW:]), f[-N_NEW:])


def assert_exported(model, x, folder):
    model.save(folder / "m.gp")
    load(folder / "m.gp").export(folder / "m.onnx")
    columns = {f"x{index}": column.astype(float) for index, column in enumerate(np.transpose(x))}
    exported = onnxruntime.InferenceSession(folder / "m.onnx").run(["mean", "std"], columns)
    np.testing.assert_allclose(exported, model.predict(x, return_std=True), rtol=1e-3, atol=1e-3)


def test_mistyped_targets_are_set_aside_and_named(generator):
    x, f, noise = smooth(generator)
    (y := 10 + f + 0.1 * noise)[[3, 50, 51, 120]] *= 10
    with pytest.warns(DataWarning, match="rows 4, 51, 52, 121"):
        model = fitted(x, y)
    assert "rows 4, 51, 52, 121" in model.summary()
    assert new_error(model, x, 10 + f) < 0.06
    assert 0.83 < covered(model, x[200:], y[200:]).mean() < 0.96


@slow
def test_one_typo_costs_nothing_also_in_an_update(generator):
    x, f, y = bench(generator)
    spoilt = y[:120] * np.where(np.arange(120) == 100, 100, 1)
    with pytest.warns(DataWarning, match="set aside"):
        models = fitted(x, spoilt), DeepGPRegressor().fit(x[:60], y[:60]).partial_fit(x[60:120], spoilt[60:])
    assert max(new_error(model, x, f) for model in models) < 1.25 * new_error(fitted(x, y), x, f)
    assert "set aside" not in DeepGPRegressor(likelihood="gaussian").fit(x[:120], spoilt).summary()


@pytest.mark.parametrize("kind", ["peak", "rare cliff", "heavy tails", "skewed", "mostly zero"])
def test_true_extremes_are_not_set_aside(kind, generator):
    x, f, noise = (part[:200] for part in smooth(generator))
    y = {
        "peak": f + 0.1 * noise + 30 * np.exp(-8 * np.sum(x[:, :2] ** 2, axis=1)),
        "rare cliff": f + 0.1 * noise + 20 * (x[:, 0] > 1.85),
        "heavy tails": f + 0.3 * generator.standard_t(3, 200),
        "skewed": np.exp(f + 1.5 * noise),
        "mostly zero": (generator.random(200) < 0.04) * np.exp(7 + noise),
    }[kind]
    assert "set aside" not in DeepGPRegressor(max_steps=1).fit(x, y).summary()


@slow
@pytest.mark.parametrize(("chance", "growth"), [(0.5, 0), (0.25, 0.2)], ids=["even", "uneven and diverging"])
def test_two_branches_leave_the_gap_empty(chance, growth, generator, tmp_path):
    x, f, noise = smooth(generator)
    half = 1 + growth * x[:, 2]
    y = f + np.where(generator.random(len(x)) < chance, half, -half) + 0.15 * noise
    predicted = (model := fitted(x, y)).predict_distribution(x[200:])
    truth = np.log((1 - chance) * stats.norm.pdf(y, f - half, 0.15) + chance * stats.norm.pdf(y, f + half, 0.15))[200:]
    assert predicted.log_prob(y[200:]).mean() > truth.mean() - 0.35
    assert np.mean(predicted.cdf(f[200:] + 0.3) - predicted.cdf(f[200:] - 0.3)) < 0.03
    assert "two branches" in model.summary()
    assert rmse(model.fitted_.held_out_distribution(model.rows_.held_out, np.arange(200)).mean, y[:200]) > 0.7
    assert_exported(model, x[200:230], tmp_path)


@slow
def test_the_means_of_rare_costs_add_up(generator):
    x = generator.normal(size=(1000 + N_NEW, 4))
    chance = expit(0.6 * x[:, 0] - 0.3 * x[:, 1] - 2.3)
    y = (generator.random(len(x)) < chance) * generator.lognormal(7, 1, len(x))
    model, truth = fitted(x, y), chance * np.exp(7.5)
    assert model.predict(x[1000:]).mean() == pytest.approx(y[:1000].mean(), rel=0.15)
    assert new_error(model, x, truth) < rmse(y[:1000].mean(), truth[1000:])


@slow
@pytest.mark.filterwarnings("ignore:The model does not beat a constant")
def test_the_means_of_a_long_tail_without_zeros_add_up():
    generator = np.random.default_rng(2)
    x = generator.normal(size=(300 + N_NEW, 4))
    y = generator.gamma(0.5, 2 * np.exp(0.7 * x[:, 0]))
    # The logarithm of this target has a long lower tail. Left alone, the means would be a third too large.
    assert (model := fitted(x, y)).predict(x[:300]).sum() == pytest.approx(y[:300].sum(), rel=0.15)
    assert 0.85 < covered(model, x[300:], y[300:]).mean() < 0.95


def test_a_profit_that_was_always_positive_can_be_a_loss(generator):
    x = generator.uniform(40, 100, (1000, 2))
    x = x[x[:, 0] > x[:, 1] + 4][:120]
    y = x[:, 0] - x[:, 1] + generator.normal(size=120)
    mean, std = (model := DeepGPRegressor().fit(x, y)).predict([[50, 58]], return_std=True)
    assert mean == pytest.approx(-8, abs=1.5)
    assert 0.7 < std < 3
    assert "at least 0" not in model.summary()


def test_scatter_that_shrinks_towards_zero_is_a_floor(generator):
    x, f, noise = smooth(generator, 80)
    model = fitted(x, np.exp(f + 0.5 * noise))
    assert "at least 0" in model.summary()
    assert model.predict_distribution(3 * x).quantile(0.001).min() >= 0


@slow
def test_weights_are_relative(generator):
    x, f, y = bench(generator)
    plain, equal = fitted(x, y, 10), fitted(x, y, 10, sample_weight=np.full(120, 10))
    np.testing.assert_allclose(equal.predict(x, return_std=True), plain.predict(x, return_std=True), rtol=1e-6)
    for model, weight in (plain, None), (equal, np.full(20, 10)):
        model.partial_fit(x[-20:], y[-20:], weight)
    np.testing.assert_allclose(equal.predict(x), plain.predict(x), rtol=1e-6)
    uneven = fitted(x, y, sample_weight=generator.integers(1, 21, 120))
    assert 0.83 < covered(uneven, x[120:], y[120:]).mean() < 0.97
    assert new_error(uneven, x, f) < 2.3
    chances = (
        DeepGPClassifier(max_steps=10).fit(x[:60], y[:60] > 50, weight).predict_proba(x)
        for weight in (None, np.full(60, 10))
    )
    np.testing.assert_allclose(*chances, atol=1e-6)


@slow
def test_limits_do_not_pass_for_skew(generator):
    x, _, y = bench(generator)
    limit = np.quantile(y[:120], 0.4).round(2)
    model = fitted(x, [f"<{limit}" if value < limit else str(value) for value in y])
    assert not model.logged_
    assert 0.75 < covered(model, x[120:], y[120:])[y[120:] < limit].mean() < 0.99


@slow
def test_the_latent_function_holds_the_uncertainty_of_the_groups_mean(generator):
    x, f, _ = bench(generator)
    offsets = generator.normal(size=12)
    # The groups' mean is one standard error off, as it typically is.
    offsets = 6 * (stats.zscore(offsets) + 12**-0.5)
    model = fitted(
        x, f[:120] + offsets[np.arange(120) % 12] + 1.5 * generator.normal(size=120), groups=np.arange(120) % 12
    )
    assert covered(model, x[120:], f[120:], latent=True).mean() > 0.8
    assert 1.2 < np.median(model.sample_functions(200)(x[120:150]).std(axis=0)) < 3


@slow
def test_rows_before_and_after_a_treatment_are_no_repeats(generator):
    subjects = generator.normal(size=(60, 100))
    x = np.c_[np.arange(120) % 2, subjects.repeat(2, axis=0)]
    model = DeepGPRegressor().fit(
        x, 3 * x[:, 0] + 5 * generator.normal(size=60).repeat(2) + 0.3 * generator.normal(size=120)
    )
    assert np.mean(model.predict(x[1::2]) - model.predict(x[::2])) == pytest.approx(3, abs=0.5)


@slow
def test_the_same_settings_or_patients_on_each_day_fit(generator):
    (x, f, noise), day = smooth(generator, 240), np.arange(240) // 40
    settings = np.arange(240) % 40
    model = DeepGPRegressor().fit(x[settings], f[settings] + 0.1 * noise[:240], time=day)
    assert rmse(model.predict(x[:40]), f[:40]) < 0.1
    patient, visit = np.divmod(np.arange(120), 10)
    y = f[:120] + 0.3 * generator.normal(size=12)[patient] + 0.1 * noise[:120]
    assert new_error(DeepGPRegressor().fit(x[:120], y, groups=patient, time=visit), x, f) < 0.25


@slow
@pytest.mark.parametrize(("n_rows", "n_tables"), [(6, 25), (12, 8)])
def test_a_few_rows_give_honest_intervals(n_rows, n_tables, generator):
    shares = []
    for _ in range(n_tables):
        x, f, noise = smooth(generator, n_rows)
        shares.append(covered(fitted(x, y := f + 0.3 * noise), x[n_rows:], y[n_rows:]).mean())
    assert 0.83 < np.mean(shares) < 0.99


@slow
def test_a_logged_mean_does_not_run_away_from_the_data(generator, tmp_path):
    size = generator.normal(size=400)
    x = np.c_[size[:, None] + 0.4 * generator.normal(size=(400, 3)), generator.normal(size=400)]
    model = DeepGPRegressor().fit(x, y := np.exp(12 + 0.9 * np.tanh(size / 2) * 2 + 0.2 * generator.normal(size=400)))
    far = model.predict_distribution([[9, 10, 8, 0], [1, 1, 1, 0]])
    assert model.logged_
    assert far.mean[0] < 3 * y.max()
    assert far.std[0] / far.mean[0] > far.std[1] / far.mean[1]
    assert_exported(model, [[9, 10, 8, 0], [1, 1, 1, 0]], tmp_path)


def test_a_clean_logged_trend_goes_on(generator):
    x = generator.uniform(0, 3, (80, 1))
    model = DeepGPRegressor().fit(x, np.exp(x[:, 0] + 0.03 * generator.normal(size=80)))
    assert model.logged_
    assert model.predict([[3.4]]) == pytest.approx(np.exp(3.4), rel=0.15)


@slow
def test_a_noisy_minority_gets_wider_intervals(generator):
    x, f, noise = smooth(generator)
    is_noisy = generator.random(len(x)) < 0.12
    X, y = pl.DataFrame(x).with_columns(site=np.where(is_noisy, "b", "a")), f + np.where(is_noisy, 0.6, 0.1) * noise
    inside = covered(fitted(X, y), X[200:], y[200:])
    assert 0.75 < inside[is_noisy[200:]].mean() < 0.99
    assert 0.84 < inside[~is_noisy[200:]].mean() < 0.97


@slow
def test_replicates_teach_the_noise(generator):
    x = generator.random((30, 2)).repeat(8, axis=0)
    model = DeepGPRegressor().fit(x, 10 * x[:, 1] + 0.3 * (4 / 0.3) ** x[:, 0] * generator.normal(size=240))
    quiet, loud = np.diff(model.predict_distribution([[0.08, 0.5], [0.92, 0.5]]).interval(0.9), axis=0)[0]
    assert 0.9 < quiet < 2.2
    assert 7 < loud < 16


@slow
def test_unlabelled_holes_do_not_vouch_for_themselves(generator, tmp_path):
    hole, depth = np.divmod(np.arange(200 + N_NEW), 10)
    x = np.c_[generator.uniform(-2, 2, (hole.max() + 1, 2))[hole], 0.6 * depth]
    y = (
        0.5 * x[:, 0]
        + np.sin(x[:, 2])
        + 0.5 * generator.normal(size=hole.max() + 1)[hole]
        + 0.1 * generator.normal(size=len(x))
    )
    model = fitted(x, y)
    assert 0.8 < covered(model, x[200:], y[200:]).mean() < 0.98
    assert "effect of its own" in model.summary()
    assert_exported(model, x[190:210], tmp_path)


@slow
def test_a_factorial_is_unsure_between_its_levels(generator):
    grid = np.stack(np.meshgrid(*(np.linspace(-2, 2, count) for count in (4, 5, 10))), axis=-1).reshape(-1, 3)
    x = np.vstack([grid, generator.uniform(-2, 2, (N_NEW, 3))])
    y = np.sin(x[:, 0]) + 0.5 * np.cos(x[:, 1]) * x[:, 2] + 0.02 * generator.normal(size=len(x))
    model = fitted(x, y)
    assert covered(model, x[200:], y[200:]).mean() > 0.75
    assert np.median(model.predict(x[200:], return_std=True)[1]) < 2 * new_error(model, x, y)


@slow
def test_a_numbered_supplier_has_an_effect_of_its_own(generator):
    x, f, noise = smooth(generator)
    code = generator.integers(1, 26, len(x))
    f, x = f + generator.normal(size=26)[code], np.c_[x, code]
    as_text = pl.DataFrame(x[:, :3]).with_columns(code=pl.Series([f"s{number}" for number in code]))
    assert new_error(fitted(x, f + 0.2 * noise), x, f) < 1.25 * new_error(fitted(as_text, f + 0.2 * noise), as_text, f)


def test_a_new_level_is_as_uncertain_as_the_levels_differ(generator):
    (x, _, noise), shop = (part[:100] for part in smooth(generator)), np.arange(100) % 10
    offsets, X = 3 * generator.normal(size=10), pl.DataFrame({"a": x[:, 0], "shop": [f"s{n}" for n in shop]})
    model = DeepGPRegressor().fit(X, x[:, 0] + offsets[shop] + 0.1 * noise)
    with pytest.warns(DataWarning, match="new category"):
        known, new = model.predict(pl.DataFrame({"a": [0.0, 0.0], "shop": ["s1", "new"]}), return_std=True)[1]
    assert known < 0.2
    assert 0.6 < new / offsets.std() < 2


def test_a_running_number_in_a_sorted_sheet_draws_a_warning(generator):
    X = pl.DataFrame({"Specimen": np.arange(1, 61), "length": generator.normal(size=60) + np.arange(60) // 20})
    with pytest.warns(DataWarning, match="'Specimen' counts the rows"):
        DeepGPClassifier(max_steps=1).fit(X, np.repeat(["a", "b", "c"], 20))


def test_a_bearing_that_crosses_north_draws_a_warning(generator):
    x, f, noise = (part[:80] for part in smooth(generator))
    with pytest.warns(DataWarning, match="circular, with a period of 360"):
        DeepGPRegressor(max_steps=1).fit(x, (30 * f + 5 * noise) % 360)
    with warnings.catch_warnings(category=DataWarning, action="error"):
        DeepGPRegressor(max_steps=1).fit(x, 355 * (f - f.min()) / np.ptp(f))


@pytest.mark.parametrize("lowest", [-2, 0.1])
def test_a_cliff_that_is_nearly_24_high_does_not_pass_for_an_hour(lowest, generator):
    x, f, noise = (part[:200] for part in smooth(generator))
    y = f + 0.1 * noise + 20 * (x[:, 0] > 1.5)
    with warnings.catch_warnings(record=True, action="always") as caught:
        DeepGPRegressor(max_steps=1, effort="quick").fit(x, lowest + 23.5 * (y - y.min()) / np.ptp(y))
    assert not any("circular" in str(each.message) for each in caught)


def test_pure_noise_is_not_learnt_by_heart(generator):
    x, _, noise = (part[:150] for part in smooth(generator))
    assert DeepGPRegressor().fit(x, noise).predict(x).std() < 0.3


def test_forecasts_that_miss_the_total_draw_a_warning(generator):
    x, _, noise = (part[:100] for part in smooth(generator))
    y = np.exp(0.03 * np.arange(100) + 0.3 * noise)
    with pytest.warns(FitWarning, match="add up to [2-7]\\d% of its total"):
        DeepGPRegressor().fit(x, y, time=np.arange(100))


@slow
@pytest.mark.parametrize(("n_rows", "width"), [(700, 3), (150, 24)])
def test_a_cliff_is_found_in_a_long_or_wide_table_and_in_any_target(n_rows, width, generator):
    x = generator.uniform(-2, 2, (n_rows + N_NEW, width))
    f = np.c_[x[:, 1], 0.3 * np.sin(x[:, 1]) + 3 * (x[:, 0] > 0.3)]
    model = fitted(x, f + 0.05 * generator.normal(size=f.shape), max_steps=30)
    assert "has a cliff" in model.summary()
    is_clear = np.abs(x[n_rows:, 0] - 0.3) > 0.15
    assert rmse(model.predict(x[n_rows:])[is_clear], f[n_rows:][is_clear]) < 0.06


def test_draws_at_a_step_have_the_spread_of_the_latent_function(generator):
    x, new = generator.uniform(-1, 1, (60, 1)), np.array([[-1.5], [-0.5], [0.5], [0.9], [1.5]])
    model = DeepGPRegressor().fit(x, (x[:, 0] > 0) + 0.05 * generator.normal(size=60))
    np.testing.assert_allclose(
        model.sample_functions(4000)(new).std(axis=0), model.predict_distribution(new, latent=True).std, rtol=0.15
    )


@slow
def test_far_controls_are_real_and_an_empty_dose_is_uncertain(generator, tmp_path):
    dose = np.r_[generator.uniform(0, 5, 92), np.full(8, 250)]
    model = DeepGPRegressor().fit(dose[:, None], 100 * dose / (dose + 20) + generator.normal(size=100))
    mean, std = model.predict([[249], [250], [np.nan]], return_std=True)
    np.testing.assert_allclose(mean[:2], 92.6, atol=2)
    assert std[:2].max() < 4
    assert mean[2] < 40
    assert std[2] > 4
    assert_exported(model, [[2], [30], [250], [np.nan]], tmp_path)


def test_an_update_uses_the_weights_column_again(tmp_path, generator, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, _, y = bench(generator)
    table = pl.DataFrame({"a": x[:40, 0], "y": y[:40], "n": np.resize([1, 9], 40)})
    table[:20].write_csv("old.csv"), table[20:].write_csv("new.csv")
    run("fit", "old.csv", "--target", "y", "--weight", "n", "--out", "m.gp", "--max-steps", 10)
    run("update", "m.gp", "new.csv", "--out", "m2.gp")
    np.testing.assert_allclose(load(Path("m2.gp")).rows_.coreset.weight, np.resize([0.2, 1.8], 40))


def test_a_fidelity_in_words_cannot_follow_numbers(generator):
    x, f, _ = bench(generator)
    model = DeepGPRegressor().fit(x[:12], f[:12], fidelity=np.arange(12) % 2)
    with pytest.raises(InputError, match="fidelities were numbers"):
        model.partial_fit(x[12:14], f[12:14], fidelity=["high", "high"])


def test_a_forecast_draws_no_false_warning(generator):
    week = np.arange(130.0)
    X, y = pl.DataFrame({"week": week, "price": generator.normal(size=130)}), 0.2 * week + generator.normal(size=130)
    with warnings.catch_warnings(action="error"):
        assert rmse(DeepGPRegressor().fit(X[:70], y[:70], time=week[:70]).predict(X[70:]), y[70:]) < 2.5


def test_classes_that_a_few_rows_separate_are_not_certain(generator):
    X, y = load_breast_cancer(return_X_y=True)
    train, test = np.split(generator.permutation(len(y)), [40])
    chances = DeepGPClassifier().fit(X[train], y[train]).predict_proba(X[test])
    of_truth = chances[np.arange(len(test)), y[test]]
    assert of_truth.min() > 1e-3 and -np.log(of_truth).mean() < 0.25


@pytest.mark.parametrize(("n_rows", "n_idle"), [(120, 30), pytest.param(1000, 100, marks=slow)])
def test_idle_columns_cost_a_regression_little(n_rows, n_idle, generator):
    x, f, noise = smooth(generator, n_rows)
    x, y = np.c_[x, generator.normal(size=(len(x), n_idle))], f + 0.2 * noise
    model = fitted(x, y)
    assert new_error(model, x, f) < 0.2
    assert 0.83 < covered(model, x[-N_NEW:], y[-N_NEW:]).mean() < 0.97


@slow
def test_idle_columns_cost_a_classification_little(generator):
    x, f, _ = smooth(generator, 500)
    x, chance = np.c_[x, generator.normal(size=(len(x), 40))], expit(4 * f)
    model = DeepGPClassifier().fit(x[:500], generator.random(500) < chance[:500])
    assert rmse(model.predict_proba(x[500:])[:, 1], chance[500:]) < 0.15


def test_cases_that_recur_with_their_own_usual_label_are_recalled_with_keep_rows(generator):
    cases, chance = generator.normal(size=(80, 3)), generator.choice([0.1, 0.9], 80)
    drawn = generator.integers(80, size=240)
    model = DeepGPClassifier(keep_rows=True).fit(cases[drawn], generator.random(240) < chance[drawn])
    assert rmse(model.predict_proba(cases[drawn])[:, 1], chance[drawn]) < 0.25  # Their mean is 0.4 away.
