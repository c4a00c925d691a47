"""Structure of real columns that the defaults must find. Errors are to the noise-free truth unless they are to y."""

import numpy as np
import polars as pl
import pytest
from samples import base, blobs, rmse
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV

from stratagp import DataWarning, DeepGPClassifier, DeepGPRegressor, InputError

slow = pytest.mark.slow


def fitted(X, y, **arguments):
    return DeepGPRegressor(**arguments).fit(X, y)


@pytest.mark.parametrize(("n_wild", "value"), [(1, -9999), (1, 1e12), (10, -9999)])
@slow
def test_wild_cells_do_not_erase_their_column(n_wild, value):
    (x, y), (new, new_y) = base(200), base(1000, seed=1)
    x[:n_wild, 0] = value
    with pytest.warns(DataWarning, match=r"(-9999|1e\+12).*a code for no value"):
        model = fitted(x, y)
    assert rmse(model.predict(new), new_y) < 0.135


@slow
def test_a_dose_over_six_decades():
    generator = np.random.default_rng(0)
    x = np.c_[10 ** generator.uniform(-4, 2, 1200), generator.uniform(-2, 2, 1200)]
    f = x[:, 0] / (x[:, 0] + 0.01) + 0.2 * x[:, 1]
    model = fitted(x[:200], f[:200] + 0.05 * generator.normal(size=200))
    assert rmse(model.predict(x[200:]), f[200:]) < 0.04


@pytest.mark.parametrize("seed", range(5))
@slow
def test_a_trend_goes_on_beyond_the_data(seed):
    generator = np.random.default_rng(seed)
    x = np.c_[np.r_[generator.uniform(0, 4, 200), generator.uniform(4, 6, 500)], generator.uniform(-2, 2, 700)]
    f = 2 * x[:, 0] + 0.5 * np.sin(4 * x[:, 0]) + x[:, 1]
    y = f + 0.2 * generator.normal(size=700)
    predicted = fitted(x[:200], y[:200], random_state=seed).predict_distribution(x[200:])
    assert rmse(predicted.mean, f[200:]) < 1.6  # A trend that stopped at the last row would miss by 2.3.
    assert np.mean(np.abs(predicted.cdf(y[200:]) - 0.5) < 0.45) > 0.8


@slow
def test_twenty_turns_in_two_hundred_rows():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 1, (1200, 1))
    f = np.sin(40 * np.pi * x[:, 0])
    assert rmse(fitted(x[:200], f[:200] + 0.1 * generator.normal(size=200)).predict(x[200:]), f[200:]) < 0.15


@slow
def test_a_yearly_cycle_goes_on_for_two_more_years():
    month = np.arange(224.0)[:, None]
    y = 0.1 * month[:, 0] + 8 * np.sin(2 * np.pi * month[:, 0] / 12) + np.random.default_rng(0).normal(size=224)
    assert rmse(fitted(month[:200], y[:200]).predict(month[200:]), y[200:]) < 3


@slow
def test_each_rare_level_has_its_own_effect():
    generator = np.random.default_rng(0)
    sites, x = generator.integers(50, size=200), generator.uniform(-2, 2, 1200)
    sites = np.r_[sites, generator.choice(sites, 1000)]
    X = pl.DataFrame({"site": [f"s{site}" for site in sites], "x": x})
    f = generator.normal(size=50)[sites] + np.sin(2 * x)
    assert rmse(fitted(X[:200], f[:200] + 0.2 * generator.normal(size=200)).predict(X[200:]), f[200:]) < 0.2


@slow
@pytest.mark.filterwarnings("error:The model does not beat")
@pytest.mark.parametrize("seed", range(3))
def test_a_weak_signal_in_few_wide_spectra(seed):
    generator, bands = np.random.default_rng(seed), np.linspace(0, 1, 600)
    peaks = np.exp(-0.5 * ((bands - np.linspace(0.1, 0.9, 6)[:, None]) / 0.04) ** 2)
    amounts = generator.normal(size=(540, 6))
    baselines = 5 * generator.normal(size=(540, 1)) + 2 * generator.normal(size=(540, 1)) * bands
    x = baselines + 0.1 * amounts @ peaks + 0.005 * generator.normal(size=(540, 600))
    y = amounts[:, 2] + 0.2 * generator.normal(size=540)
    search = GridSearchCV(PLSRegression(), {"n_components": range(1, 13)}, scoring="neg_mean_squared_error")
    peer = search.fit(x[:40], y[:40])
    assert rmse(fitted(x[:40], y[:40]).predict(x[40:]), y[40:]) < 1.1 * rmse(peer.predict(x[40:]), y[40:])


@pytest.mark.parametrize("n_rows", [55, 63])
@pytest.mark.parametrize("memory", [None, 0], ids=["pooled", "alone"])
@slow
def test_every_noise_free_row_is_used(n_rows, memory):
    x, y = base(n_rows, noise=0)
    model = fitted(x, y, memory=memory)
    assert model.n_inducing_ >= n_rows
    assert np.abs(model.predict(x) - y).max() < 0.01


def test_one_hot_labels_get_their_remedy():
    x, codes = blobs()
    with pytest.raises(InputError, match=r"one-hot.*argmax"):
        DeepGPClassifier().fit(x, np.eye(3)[codes])


def _fine_in_three_of_twelve(count):
    generator = np.random.default_rng(0)
    x = generator.uniform(size=(count, 12))
    wave = np.sin(25 * x[:, 0]) * (0.4 + np.sin(20 * x[:, 1] + 9 * x[:, 0]))
    return x, wave + x[:, 2] + 0.3 * generator.normal(size=count)


@pytest.mark.slow
def test_a_large_table_finds_fine_detail_in_a_few_columns():
    x, y = _fine_in_three_of_twelve(7000)
    # The noise is 0.3. Training from the usual starts ends at 0.59.
    assert np.std(DeepGPRegressor(n_layers=1).fit(x[:6000], y[:6000]).predict(x[6000:]) - y[6000:]) < 0.36


@slow
def test_a_factorials_local_interactions_are_not_taken_for_noise():
    generator = np.random.default_rng(1)
    a, b, c, d = (x := generator.permutation(np.indices((12, 4, 4, 4)).reshape(4, -1).T)).T
    interactions = (a > 7) * 0.3 * generator.normal(size=(12, 4, 4))[a, c, d]
    y = np.sin(a / 3) * (1 + b) + 0.5 * c + interactions + 0.02 * generator.normal(size=len(x))
    errors = DeepGPRegressor(n_layers=1).fit(x[:620], y[:620]).predict(x[620:]) - y[620:]
    assert errors.std() < 0.7 * interactions.std()
