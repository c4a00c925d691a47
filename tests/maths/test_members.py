"""A pool's members, against scikit-learn's exact GP, finite differences and real refits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import rmse
from scipy.special import softmax
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from stratagp.fitting.members import experts
from stratagp.fitting.members.evidence import KernelPrior
from stratagp.fitting.members.stacking import least_squares_weights, log_loss_weights, temperature_and_bias
from stratagp.models.kriging import Hyperparameters, Observations
from stratagp.models.members import MemberMean
from stratagp.models.views import View

GENERATOR = np.random.default_rng(0)
X, NEW = GENERATOR.uniform(-2, 2, (600, 2)), GENERATOR.uniform(-2, 2, (50, 2))
Y = np.c_[np.sin(2 * X[:, 0]) + X[:, 1], X[:, 0] * X[:, 1]] + 0.1 * GENERATOR.normal(size=(600, 2))
WEIGHT = GENERATOR.uniform(0.5, 2, 600)
VIEW = View.of("smooth", X)
ROWS = Observations(VIEW(X), Y, WEIGHT)


def hyperparameters(smoothness, noise=1e-3):
    return Hyperparameters(smoothness, np.array([1.2, 0.5]), 0.8, np.array([0.3, 0.1]), noise)


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
@pytest.mark.parametrize(("noise", "tolerance"), [(1e-3, 1e-5), (0.1, 1e-3)], ids=["float64", "float32"])
def test_a_member_is_an_exact_gp(smoothness, noise, tolerance):
    kernel, rows = hyperparameters(smoothness, noise), ROWS
    matern = kernels.Matern(1 / kernel.inverse_lengthscales, nu=smoothness)

    def covariance(a, b):
        return 0.8 * matern(a.stationary, b.stationary) + (a.linear * [0.3, 0.1]) @ b.linear.T + 1

    def posterior_mean(rows, at):
        return covariance(at, rows.features) @ np.linalg.solve(
            covariance(rows.features, rows.features) + np.diag(noise / rows.weight), rows.y
        )

    member, held_out = experts.condition(VIEW, kernel, rows, seed=0)
    np.testing.assert_allclose(MemberMean(member, X)(NEW), posterior_mean(rows, VIEW(NEW)), atol=tolerance)
    refit = posterior_mean(rows.take(slice(1, None)), rows.features.take(slice(1)))
    np.testing.assert_allclose(held_out[:1], refit, atol=tolerance)


def test_the_evidence_is_scikit_learns():
    prior = KernelPrior(1.5, np.arange(2), np.arange(2), 1.0, 0.0, 0.0)
    logs = np.r_[0.2, -0.1, -5, -40, 0, 0.3, -0.3, np.zeros(4)]
    kernel, rows = prior.hyperparameters(logs), ROWS.take(slice(80))
    covariance = kernel.variance * kernels.Matern(1 / kernel.inverse_lengthscales, nu=1.5) + 1
    peer = GaussianProcessRegressor(covariance, alpha=kernel.noise / rows.weight, optimizer=None)
    expected = peer.fit(rows.features.stationary, rows.y).log_marginal_likelihood_value_ + 80 * np.log(2 * np.pi)
    assert prior.evidence(logs, rows)[0] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_the_evidence_has_the_gradient_of_its_values(smoothness):
    view = View.of("steps", X, n_steps=2)
    prior = KernelPrior(smoothness, np.array([0, 0, 1, 1]), np.array([0, 0, 1, 1, 2, 3]), 1.0, 0.5, 1e-5, 0.5)
    logs, rows = GENERATOR.normal(0, 0.3, sum(prior.sizes)), Observations(view(X[:60]), Y[:60], WEIGHT[:60])
    logs[2] = -5
    steps = 1e-4 * np.eye(len(logs))
    slopes = [(prior.evidence(logs + step, rows)[0] - prior.evidence(logs - step, rows)[0]) / 2e-4 for step in steps]
    np.testing.assert_allclose(prior.evidence(logs, rows)[1], slopes, rtol=1e-3, atol=0.02)


def test_local_experts_agree_with_one_exact_gp_and_have_no_seams(monkeypatch):
    kernel = hyperparameters(2.5, 0.01)
    whole, whole_held_out = experts.condition(VIEW, kernel, ROWS, seed=0)
    monkeypatch.setattr(experts, "_MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(experts, "_EXPERT_ROWS", 200)
    local, held_out = experts.condition(VIEW, kernel, ROWS, seed=0)
    assert len(local.centres) == 6
    assert rmse(MemberMean(local, X)(NEW), MemberMean(whole, X)(NEW)) < 0.02
    assert rmse(held_out, whole_held_out) < 0.02
    line = np.linspace([-2, -2], [2, 2], 40_001)
    assert np.abs(np.diff(MemberMean(local, X)(line), axis=0)).max() < 1e-3


@given(st.integers(0, 1000), st.sampled_from(["smooth", "rough", "steps", "linear"]))
def test_a_view_takes_any_column_and_each_row_on_its_own(seed, kind):
    generator = np.random.default_rng(seed)
    piled = generator.exponential(size=40) * (generator.random(40) < generator.random())
    x = np.c_[piled, np.zeros(40), generator.integers(2, size=40), np.eye(3)[generator.integers(3, size=40)]]
    view, new = View.of(kind, x, [range(3, 6)], n_steps=4), np.r_[x, 1e12 * x[:2], -1e12 * x[:2]]
    for together, alone in zip(view(new), view(new[3:4]), strict=True):
        assert np.isfinite(together).all()
        np.testing.assert_array_equal(together[3:4], alone)


def test_independent_errors_are_weighed_by_their_precisions():
    errors = GENERATOR.normal(size=(20_000, 3)) * [1, 2, 30]
    np.testing.assert_allclose(least_squares_weights(errors, np.ones(20_000)), [0.8, 0.2, 0], atol=0.02)


def test_logits_are_recovered_from_labels():
    parts, ones = GENERATOR.normal(0, 2, (20_000, 3, 2)), np.ones(20_000)
    logits = parts @ [0.8, 0.2]
    codes = GENERATOR.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    np.testing.assert_allclose(log_loss_weights(parts, codes, ones, np.full(2, 0.5)), [0.8, 0.2], atol=0.02)
    factor, bias = temperature_and_bias((logits - [1, 0, -1]) / 3, codes, ones)
    np.testing.assert_allclose([factor, *bias], [3, 1, 0, -1], atol=0.1)
