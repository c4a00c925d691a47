"""The sparse linear model that gives levels and words their effects, against dense algebra and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import random_array
from sklearn.linear_model import LogisticRegression

from stratagp.fitting.default.effects import _Regression
from stratagp.gp.deep.objective import Targets, log_softmax


def regression(n_classes):
    generator = np.random.default_rng(0)
    matrix, weight = random_array((90, 12), density=0.3, rng=generator).tocsr(), generator.uniform(0.5, 2, (90, 1))
    scores = matrix @ generator.normal(size=(12, n_classes or 1)) + generator.normal(size=(90, n_classes or 1))
    y = np.eye(n_classes)[scores.argmax(axis=1)] if n_classes else scores
    return _Regression(matrix, np.arange(12) // 6, Targets(y, weight, 0.1 * weight), np.array([0.3, 2.0]))


def solved(model):
    effects = np.zeros((12, model.targets.y.shape[1]))
    for _ in range(12):
        effects = model.improved(effects)
    return effects


def test_the_effects_for_a_number_are_the_posterior_mean():
    model = regression(0)
    x, (y, weight, known, *_) = model.matrix.toarray(), model.targets
    prior = np.diag(model.variances[model.blocks])
    exact = prior @ x.T @ np.linalg.solve(x @ prior @ x.T + np.diagflat(model.noise / weight + known), y)
    assert_allclose(model.table(np.zeros((12, 1)))[:, :1], exact, atol=1e-3)


def test_the_effects_for_classes_are_those_of_logistic_regression():
    model = regression(3)
    # With equal shares, the classes' usual logits are all alike.
    weight = 30 / (model.targets.y @ model.targets.y.sum(axis=0))
    model = replace(model, targets=model.targets._replace(weight=weight[:, None]))
    stds, labels = np.sqrt(model.variances[model.blocks]), model.targets.y.argmax(axis=1)
    peer = LogisticRegression(fit_intercept=False, tol=1e-8).fit(model.matrix.toarray() * stds, labels, weight)
    assert_allclose(solved(model), (stds * peer.coef_).T, atol=1e-4)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_gradient_of_the_held_out_likelihood_matches_differences(n_classes):
    whole, is_seen = regression(n_classes), np.arange(90) < 60
    trained, (y, weight, known, *_) = whole.take(is_seen), (tested := whole.take(~is_seen)).targets

    def likelihood(change):
        f = tested.matrix @ solved(replace(trained, variances=trained.variances * np.exp(change)))
        if n_classes:
            return np.sum(weight * y * log_softmax(f + np.log(weight.T @ y + 0.5)))
        return -np.sum((y - f) ** 2 / (whole.noise / weight + known)) / 2

    differences = [(likelihood(step) - likelihood(-step)) / 2e-3 for step in 1e-3 * np.eye(2)]
    # The solver stops at 1% of a right side whose size is about 5.
    assert_allclose(trained.held_out_slopes(solved(trained), tested), differences, atol=0.05)
