"""Error bars on rows that are not independent, and on targets with bounds or limits. Cover is of the 90% interval."""

import numpy as np
import polars as pl
import pytest
import sklearn
from samples import base, blobs, rmse, slow
from scipy import stats
from scipy.special import expit, logit
from sklearn.model_selection import GroupKFold, cross_validate

from stratagp import (
    DataWarning,
    DeepGPClassifier,
    DeepGPRegressor,
    ExactGPRegressor,
    InputError,
    SparseGPRegressor,
    load,
)
from stratagp.reports import assess
from stratagp.reports.comparison import Study
from stratagp.reports.verdict import verdict

REGRESSORS = [slow(DeepGPRegressor), ExactGPRegressor, slow(SparseGPRegressor)]


def coverage(model, x, y):
    lower, upper = model.predict_distribution(x).interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


def inputs_and_noise(n_rows=1200):
    generator = np.random.default_rng(0)
    return generator.uniform(-2, 2, (n_rows, 2)), generator.normal(size=n_rows), generator


def batches(n_batches, seed):
    """Each recipe is made once, and measured three times."""
    generator, (x, f) = np.random.default_rng(seed), base(n_batches, noise=0, seed=seed)
    y = np.repeat(6 * f + 2 * generator.normal(size=n_batches), 3) + 0.5 * generator.normal(size=3 * n_batches)
    return np.repeat(x, 3, axis=0), y


def sites(n_sites, size, seed):
    """A site's rows lie near each other and share an offset, which a model could take for the function."""
    generator, site = np.random.default_rng(seed), np.repeat(np.arange(n_sites), size)
    x = generator.uniform(-2, 2, (n_sites, 2))[site] + 0.2 * generator.normal(size=(len(site), 2))
    y = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.7 * generator.normal(size=n_sites)[site]
    return x, y + 0.1 * generator.normal(size=len(site)), site


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_rows_that_are_pasted_twice_count_once(regressor):
    x, y = base(100, noise=0.3)
    with pytest.warns(DataWarning, match="100 of 200 rows repeat"):
        model = regressor().fit(np.tile(x, (2, 1)), np.tile(y, 2))
    assert coverage(model, *base(2000, noise=0.3, seed=1)) > 0.83


@pytest.mark.slow
@pytest.mark.parametrize("regressor", [DeepGPRegressor, ExactGPRegressor, SparseGPRegressor])
def test_two_scans_of_one_sample_count_once(regressor):
    generator, coverages = np.random.default_rng(0), []
    # Twenty samples leave the noise so uncertain that one table's cover says little.
    for seed in range(5):
        x, y = base(20, noise=0.3, seed=seed)
        with pytest.warns(DataWarning, match="20 of 40 rows repeat"):
            model = regressor().fit(np.tile(x, (2, 1)) + 0.01 * generator.normal(size=(40, 2)), np.tile(y, 2))
        coverages.append(coverage(model, *base(1000, noise=0.3, seed=9)))
    assert np.mean(coverages) > 0.83


@pytest.mark.parametrize("regressor", [slow(DeepGPRegressor), ExactGPRegressor])
def test_replicates_of_a_batch_do_not_vouch_for_each_other(regressor):
    (x, y), fresh = batches(45, 0), batches(700, 1)
    model, study = regressor().fit(x, y), Study(pl.DataFrame(x), pl.Series(y), classifies=False)
    folds, rule = study.folds(5, 0)
    assert "Repeats are left out together" in rule
    reported = np.mean([study.scores(regressor(), fold)["rmse"] for fold in folds])
    assert reported == pytest.approx(rmse(model.predict(fresh[0]), fresh[1]), rel=0.3)
    assert coverage(model, *fresh) > 0.83


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_a_new_group_is_covered(regressor):
    x, y, site = sites(25, 8, 0)
    model = regressor().fit(x, y, groups=site)
    assert 0.83 < coverage(model, *sites(1000, 1, 1)[:2]) < 0.97
    assert 0.45 < np.sqrt(model.fitted_.group_variance[0]) * model.fitted_.numbers.scale.scale[0] < 1


@pytest.mark.slow
def test_labels_that_only_a_group_shares_give_no_confidence():
    x, _, site = sites(25, 8, 0)
    labels, new = (np.random.default_rng(0).permutation(25) % 2)[site], sites(500, 1, 1)[0]
    grouped, naive = (DeepGPClassifier().fit(x, labels, groups=groups) for groups in (site, None))
    losses = [-np.log(model.predict_proba(new)).mean() for model in (grouped, naive)]
    assert losses[0] < 0.78 < losses[1]


@pytest.mark.slow
def test_groups_and_limits_survive_a_file_and_an_update(tmp_path):
    x, y, site = sites(50, 8, 0)
    cells = np.where(y < -1.5, "<-1.5", y.astype(str))
    DeepGPRegressor(max_steps=300).fit(x[:200], cells[:200], groups=site[:200]).save(tmp_path / "m.gp")
    model = load(tmp_path / "m.gp").partial_fit(x[200:], cells[200:], groups=site[200:])
    assert 0.83 < coverage(model, *sites(1000, 1, 1)[:2]) < 0.97
    assert model.fitted_.held_out_unit == "groups"


def test_routed_groups_reach_the_fit():
    x, y, site = sites(25, 8, 0)
    with sklearn.config_context(enable_metadata_routing=True):
        runs = cross_validate(
            ExactGPRegressor(max_steps=20), x, y, params={"groups": site}, cv=GroupKFold(5), return_estimator=True
        )
    assert all(model.fitted_.group_variance[0] > 0.1 for model in runs["estimator"])


def test_routed_groups_do_not_stop_an_emulator():
    x = base(24)[0]
    with sklearn.config_context(enable_metadata_routing=True):
        runs = cross_validate(
            DeepGPRegressor(likelihood="noise_free"),
            x,
            x[:, 0] ** 2,
            params={"groups": np.arange(24) // 4},
            cv=GroupKFold(2),
        )
    assert runs["test_score"].min() > 0.9


@pytest.mark.slow
def test_later_rows_are_covered_under_drift():
    coverages = []
    for seed in range(4):
        (x, y), day = base(260, seed=seed), np.arange(260)
        y += np.cumsum(0.06 * np.random.default_rng(seed).normal(size=260))
        X = np.c_[x, day]
        models = (DeepGPRegressor(max_steps=300).fit(X[:200], y[:200], time=time) for time in (day[:200], None))
        coverages.append([coverage(model, X[200:], y[200:]) for model in models])
    timed, naive = np.mean(coverages, axis=0)
    assert timed > max(0.83, naive)


@pytest.mark.slow
def test_zeros_pile_up():
    x, noise, generator = inputs_and_noise()
    chance = expit(2.5 * x[:, 0] - 2)
    y = (generator.random(len(x)) < chance) * np.exp(2 + 0.5 * x[:, 1] + 0.4 * noise)
    errors = []
    # One fit's error moves by 0.005 with the seed or the processor.
    for seed in range(5):
        model = DeepGPRegressor(random_state=seed).fit(x[:200], y[:200])
        predicted = model.predict_distribution(x[200:])
        assert predicted.interval(0.9)[0].min() == 0
        assert coverage(model, x[200:], y[200:]) > 0.86
        errors.append(np.abs(predicted.cdf(0) - (1 - chance[200:])).mean())
    # One function sets both the chance and the amount, which here follow different inputs.
    assert np.mean(errors) < 0.085


@pytest.mark.slow
def test_a_yield_stays_within_its_bounds():
    x, noise, _ = inputs_and_noise()
    f = 3 * np.sin(x[:, 0]) + 1.2 * x[:, 1]
    y = 100 * expit(f + 0.4 * noise)
    model = DeepGPRegressor(bounds=(0, 100)).fit(x[:200], y[:200])
    predicted, far = model.predict_distribution(x[200:]), model.predict_distribution(5 * x[:100])
    for values in (*predicted.interval(0.99), far.mean, far.sample(20), model.sample_functions(4)(5 * x[:100])):
        assert 0 <= values.min() <= values.max() <= 100
    truth = stats.norm.logpdf(logit(y / 100), f, 0.4) - np.log(y * (1 - y / 100))
    assert predicted.log_prob(y[200:]).mean() > truth[200:].mean() - 0.25


def test_masses_are_never_negative_but_a_negative_reading_is_possible():
    x, noise, _ = inputs_and_noise()
    y = 10 ** (x[:, 0] + 0.2 * np.sin(2 * x[:, 1]) + 0.1 * noise)
    predicted = DeepGPRegressor().fit(x[:200], y[:200]).predict_distribution(1.3 * x[200:])
    assert min(predicted.interval(0.99)[0].min(), predicted.mean.min()) >= 0
    assert np.isfinite(predicted.log_prob(-0.001)).all()


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_values_under_a_detection_limit_are_predicted_under_it(regressor):
    x, noise, _ = inputs_and_noise()
    f = 0.75 + 0.35 * x[:, 0] + 0.1 * np.sin(2 * x[:, 1])
    y = f + 0.08 * noise
    model = regressor().fit(x[:200], np.where(y < 0.5, "<0.5", y.astype(str))[:200])
    predicted = model.predict_distribution(x[200:][np.abs(f[200:] - 0.32) < 0.02])
    assert predicted.mean.max() < 0.45
    assert predicted.mean.mean() < 0.4
    assert predicted.cdf(0.5).mean() > 0.85
    np.testing.assert_allclose(predicted.log_prob(["<0.5"] * len(predicted)), np.log(predicted.cdf(0.5)))


def test_an_input_that_is_empty_only_at_prediction_widens_the_interval(base_model):
    x, y = base(1000, seed=1)
    whole = base_model.predict(x[500:], return_std=True)
    x[:500, 0] = np.nan
    with pytest.warns(DataWarning, match="widens the interval"):
        assert 0.83 < coverage(base_model, x[:500], y[:500]) < 0.97
        np.testing.assert_allclose(np.array(base_model.predict(x, return_std=True))[:, 500:], whole, rtol=1e-9)


def test_swapped_columns_and_codes_are_named():
    x, y = base(200)
    X = pl.DataFrame({"heat": 60 + 10 * x[:, 0], "rate": 2 + x[:, 1]})
    model = ExactGPRegressor(max_steps=20).fit(X[:150], y[:150])
    with pytest.warns(DataWarning, match="50 of 50 rows are unlike.*'rate', 'heat'"):
        model.predict(X[150:].rename({"heat": "rate", "rate": "heat"}))
    with pytest.warns(DataWarning, match="1 of 50 rows are unlike the training rows, most of all in 'rate'\\."):
        model.predict(X[150:].with_columns(X["rate"][150:].scatter(7, -999)))


@pytest.mark.filterwarnings("error")
def test_novelty_is_even_on_rows_like_the_training_rows(base_model):
    x = base(1000, seed=1)[0]
    base_model.predict(x)
    assert stats.kstest(base_model.novelty(x), "uniform").statistic < 0.12
    assert base_model.novelty([[3.5, 0]]) == 1


def test_the_verdict_names_a_bias(base_model):
    x, y = base(1000, seed=1)
    fair, shifted = ([finding.headline for finding in verdict(assess(base_model, x, y + lift))] for lift in (0, 0.05))
    assert "The predictions are biased: they are too low." in set(shifted) - set(fair)


def test_the_verdict_on_training_rows_is_cross_validated(base_model):
    judged, (x, y) = assess(base_model, *base()), base(3000, seed=1)
    assert judged.rmse() < judged.cross_validated().rmse() == pytest.approx(rmse(base_model.predict(x), y), rel=0.15)
    assert "cross-validated error" in verdict(judged.cross_validated())[0].detail


@pytest.mark.parametrize(
    ("arguments", "extras", "message"),
    [
        ({"bounds": (0, 1)}, {}, r"Row \d+ .* outside its bounds of 0 to 1"),
        ({"bounds": (5, -5)}, {}, "lower bound must lie below"),
        ({"bounds": 3}, {}, r"must be \(low, high\)"),
        ({}, {"groups": [1, 2] * 150}, "needs at least 3 different ones, not 2"),
        ({}, {"groups": [1, 2, 3]}, "one value for each of the 300 rows"),
        ({}, {"time": [None, *range(299)]}, "Row 1 .* has no time"),
    ],
)
def test_bad_designs_are_refused(arguments, extras, message):
    with pytest.raises(InputError, match=message):
        DeepGPRegressor(**arguments).fit(*base(), **extras)


def test_a_classifier_refuses_groups_of_the_wrong_length():
    with pytest.raises(InputError, match="one value for each"):
        DeepGPClassifier().fit(*blobs(), groups=[0])
