"""Twenty or more noisy targets that form no curve get calibrated, joint noise."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from stratagp import DeepGPRegressor, load
from stratagp.core.batch import Batch
from stratagp.fitting.many_targets import joint_correlation


def table(n_rows, n_targets):
    """Return targets that follow three factors, with skewed noises whose correlations are all 0.36."""
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (n_rows, 4))
    factors = np.c_[np.sin(2 * x[:, 0]), x[:, 1] * x[:, 2] / 1.5, x[:, 3]]
    shared, own = (generator.exponential(size=(n_rows, width)) - 1 for width in (1, n_targets))
    return x, factors @ generator.normal(size=(3, n_targets)) + 1.8 * (0.6 * shared + 0.8 * own)


def coverage(model, x, y):
    return np.mean(np.abs(model.predict_distribution(x).cdf(y) - 0.5) < 0.45)


@pytest.mark.filterwarnings("ignore::stratagp.fitting.convergence.NotConverged")
def test_many_targets_get_intervals_that_hold_and_correlated_samples(tmp_path):
    x, y = table(450, 24)
    y[3, 1] = np.nan
    DeepGPRegressor(max_steps=150).fit(x[:150], y[:150]).save(tmp_path / "m.gp")
    model = load(tmp_path / "m.gp")
    assert 0.87 < coverage(model, x[150:], y[150:]) < 0.93
    samples = model.predict_distribution(x[-1:]).sample(1000)[:, 0]
    assert 0.25 < np.corrcoef(samples.T)[np.triu_indices(24, 1)].mean() < 0.5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::stratagp.fitting.convergence.NotConverged")
def test_over_a_hundred_targets_get_intervals_that_hold():
    x, y = table(360, 120)
    model = DeepGPRegressor().fit(x[:60], y[:60])
    assert "calibrated on held-out rows" in model.summary()
    assert 0.87 < coverage(model, x[60:], y[60:]) < 0.93


@pytest.mark.parametrize(("n_rows", "n_targets", "empty_share"), [(40, 100, 0), (80, 24, 0), (80, 24, 0.3)])
def test_few_rows_give_nearly_the_true_joint_density(n_rows, n_targets, empty_share):
    generator = np.random.default_rng(0)
    truth = multivariate_normal(cov=0.36 + 0.64 * np.eye(n_targets), seed=generator)
    scores, new = truth.rvs(n_rows), truth.rvs(500)
    with_gaps = np.where(generator.random(scores.shape) < empty_share, np.nan, scores)
    found = multivariate_normal(cov=joint_correlation(scores, Batch.of(scores, with_gaps)))
    # Independent noises would lose about 0.2 for each target.
    assert np.mean(truth.logpdf(new) - found.logpdf(new)) / n_targets < 0.06


def test_curves_that_the_sparse_model_takes_keep_their_plain_noise():
    x, _ = table(100, 24)
    curves = np.sin(np.outer(3 + x[:, 0] / 4, np.linspace(0, 3, 24)))
    model = DeepGPRegressor(n_inducing=8, max_steps=20, early_stopping=False).fit(x, curves)
    assert "calibrated on held-out rows" not in model.summary()
