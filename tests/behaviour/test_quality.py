"""What the models are for: jumps, changing noise, outliers, counts and several modes."""

import numpy as np
import pytest
from samples import base, blobs, quick_regressor, rmse, slow, sparse_regressor
from scipy import stats
from sklearn.base import clone

from stratagp import DeepGPClassifier, DeepGPRegressor, FitWarning

X, Y = base()
NEW, NEW_Y = base(2000, seed=1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_a_step_is_fitted_better_than_by_a_sparse_gp(seed):
    generator = np.random.default_rng(seed)
    x, new = np.linspace(-1, 1, 80)[:, None], generator.uniform(-1, 1, (500, 1))
    y, new_y = ((own[:, 0] > 0) + 0.01 * generator.normal(size=len(own)) for own in (x, new))
    deep, shallow = (
        DeepGPRegressor(**form, random_state=seed).fit(x, y).predict_distribution(new)
        for form in ({}, {"n_layers": 1, "n_inducing": 80})
    )
    away = np.abs(new[:, 0]) > 0.1
    assert rmse(deep.mean[away], new_y[away]) < 0.05
    assert deep.log_prob(new_y).mean() > shallow.log_prob(new_y).mean()


@pytest.mark.slow
def test_wide_inputs():
    projection = np.random.default_rng(0).normal(size=(2, 500))
    (x, y), (new, new_y) = blobs(), blobs(seed=1)
    assert DeepGPClassifier().fit(x[:90] @ projection, y[:90]).score(new @ projection, new_y) > 0.95


@pytest.mark.slow
def test_random_targets_draw_a_warning():
    # Normal ones, since Y has shorter tails than the Student's t that is fitted to cover it.
    y = np.random.default_rng(5).normal(size=len(X))
    with pytest.warns(FitWarning, match="does not beat a constant"):
        model = DeepGPRegressor().fit(X, y)
    assert model.predict(NEW, return_std=True)[1].mean() == pytest.approx(y.std(), rel=0.1)


@pytest.mark.slow
def test_shuffled_labels_draw_a_warning():
    x, labels = blobs()
    with pytest.warns(FitWarning, match="does not beat a constant"):
        model = DeepGPClassifier().fit(x, np.random.default_rng(0).permutation(labels))
    assert model.predict_proba(x).max(axis=1).mean() < 0.45


def test_the_default_interval_is_for_y():
    new, new_y = base(2000, noise=0.5, seed=1)
    lower, upper = DeepGPRegressor().fit(*base(noise=0.5)).predict_distribution(new).interval()
    assert 0.92 <= np.mean((lower <= new_y) & (new_y <= upper)) <= 0.98


@pytest.mark.parametrize(
    "model", [DeepGPRegressor(), sparse_regressor(likelihood="heteroscedastic", max_steps=800)], ids=["auto", "joint"]
)
def test_the_std_follows_the_noise(model):
    y = base(noise=0)[1] + np.where(X[:, 1] > 0, 0.5, 0.05) * np.random.default_rng(1).normal(size=300)
    std = model.fit(X, y).predict(NEW, return_std=True)[1]
    assert np.median(std[NEW[:, 1] > 1]) == pytest.approx(0.5, rel=0.3)
    assert np.median(std[NEW[:, 1] < -1]) < 0.12


@pytest.mark.parametrize("seed", range(3))
def test_the_std_follows_noise_that_rises_and_falls_again_on_a_small_table(seed):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-2, 2, (120, 1))
    y = np.sin(2 * x[:, 0]) + np.where(np.abs(x[:, 0]) < 1, 0.5, 0.04) * generator.normal(size=120)
    left, middle, right = DeepGPRegressor().fit(x, y).predict([[-1.6], [0], [1.6]], return_std=True)[1]
    assert middle == pytest.approx(0.5, rel=0.4)
    assert 0.03 < left < 0.15
    assert 0.03 < right < 0.15


def test_student_t_ignores_gross_outliers():
    generator = np.random.default_rng(0)
    spoilt = Y + (np.arange(300) < 15) * generator.choice([-1, 1], 300) * generator.uniform(5, 10, 300)
    clean, robust = (rmse(quick_regressor(likelihood="student_t").fit(X, y).predict(NEW), NEW_Y) for y in (Y, spoilt))
    assert clean < 0.11
    assert robust < 1.1 * clean


def test_known_noise_discounts_bad_rows_and_widens_predictions():
    noise = np.where(np.arange(300) % 2, 2.0, 0.05)
    y = base(noise=0)[1] + noise * np.random.default_rng(1).normal(size=300)
    model = quick_regressor().fit(X, y, noise_std=noise)
    assert rmse(model.predict(NEW), base(2000, noise=0, seed=1)[1]) < 0.06
    np.testing.assert_allclose(model.predict_distribution(NEW[:2], noise_std=[1, 3]).std, [1, 3], rtol=0.02)
    assert model.predict(NEW[:1], return_std=True)[1] == pytest.approx(np.sqrt(np.mean(noise**2)), rel=0.02)


def test_weights_that_sum_to_one_change_nothing(base_model):
    model = clone(base_model).fit(X, Y, sample_weight=np.full(300, 1 / 300))
    np.testing.assert_allclose(model.predict(NEW), base_model.predict(NEW), atol=1e-3)


def test_weights_pull_the_fit():
    heavy = np.arange(300) % 2 == 0
    model = quick_regressor().fit(X, Y + heavy, sample_weight=np.where(heavy, 9, 1))
    assert np.mean(model.predict(NEW) - NEW_Y) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    ("name", "n_layers", "law"),
    [("poisson", 1, stats.poisson), slow("negative_binomial", 3, lambda mean: stats.nbinom(4, 4 / (4 + mean)))],
)
def test_counts_come_close_to_the_true_law(name, n_layers, law):
    truth, new_truth = (law(20 * np.exp(base(n, 0, seed)[1])) for n, seed in ((300, 0), (2000, 1)))
    model = sparse_regressor(likelihood=name, n_layers=n_layers, max_steps=800).fit(X, truth.rvs(random_state=0))
    predicted, new_y = model.predict_distribution(NEW), new_truth.rvs(random_state=1)
    assert predicted.log_prob(new_y).mean() > new_truth.logpmf(new_y).mean() - 0.1
    assert np.all(predicted.sample(2) % 1 == 0)
    assert rmse(model.predict_distribution(NEW, latent=True).mean, np.log(new_truth.mean())) < 0.25


@pytest.mark.slow
def test_a_rating_cannot_be_spiked_on():
    ratings = np.clip(np.rint(base(noise=0)[1]), -1, 1)
    predicted = DeepGPRegressor().fit(X, ratings).predict_distribution(X)
    assert predicted.log_prob(ratings).max() < 0.5


@pytest.mark.slow
def test_a_latent_variable_finds_both_modes():
    generator = np.random.default_rng(0)
    x, model = generator.uniform(-2, 2, (2300, 1)), DeepGPRegressor(latent_dim=1, n_inducing=32, batch_size=64)
    size = 1 + 0.5 * np.sin(3 * x[:, 0])
    y = generator.choice([-1, 1], 2300) * size + 0.1 * generator.normal(size=2300)
    predicted = model.fit(x[:2000], y[:2000]).predict_distribution(x[2000:])
    truth = np.log((stats.norm.pdf(y, size, 0.1) + stats.norm.pdf(y, -size, 0.1)) / 2)[2000:]
    # This small model is looser than the default, which experiments/hard_targets.py measures. One mode loses 1.7.
    assert predicted.log_prob(y[2000:]).mean() > truth.mean() - 0.5
    samples = predicted.sample(20)
    assert min(np.mean(np.abs(samples - sign * size[2000:]) < 0.3) for sign in (-1, 1)) > 0.4
