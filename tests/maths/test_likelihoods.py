"""Likelihoods against Monte Carlo with SciPy's densities, and mixtures against closed forms."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import KEY
from scipy import integrate, special, stats

from stratagp import likelihoods as lk
from stratagp.likelihoods.classes import CalibratedSoftmax
from stratagp.likelihoods.mixtures import CountMixture, NormalMixture, student_scales
from stratagp.objectives import Batch

NUMBERS = {
    "gaussian": (lk.Gaussian(0.3), lambda f: stats.norm(f[:, 0], np.sqrt(0.3))),
    "heteroscedastic": (
        lk.Heteroscedastic(0.3, 0.1),
        lambda f: stats.norm(f[:, 0], np.sqrt(0.3 * np.exp(f[:, 1]) + 0.1)),
    ),
    "student_t": (lk.StudentT(0.3, 5), lambda f: stats.t(5, f[:, 0], np.sqrt(0.3))),
    "poisson": (lk.Poisson(2), lambda f: stats.poisson(2 * np.exp(f[:, 0]))),
    "negative_binomial": (lk.NegativeBinomial(2, 0.25), lambda f: stats.nbinom(4, 1 / (1 + 0.5 * np.exp(f[:, 0])))),
}
CLASSES = {
    "bernoulli": (lk.Bernoulli(), 1, lambda f: 0.001 + 0.998 * special.ndtr(np.hstack([-f, f]))),
    "robustmax": (lk.RobustMax(3), 3, lambda f: np.where(f == f.max(axis=1, keepdims=True), 0.999, 0.0005)),
    "softmax": (lk.Softmax(3), 3, lambda f: special.softmax(f, axis=1)),
}


def marginal(width):
    mean, variance = np.array([[0.4, -0.3, 0.1]])[:, :width], np.array([[0.1, 0.3, 0.2]])[:, :width]
    return mean, variance, np.random.default_rng(0).normal(mean, np.sqrt(variance), (400_000, width))


def expected_log_prob(likelihood, mean, variance, y, copies=1):
    batch = Batch.of(np.zeros((copies, 1)), np.full(copies, y))
    arguments = np.repeat(mean, copies, 0), np.repeat(variance, copies, 0), batch, KEY
    return float(jax.jit(type(likelihood).expected_log_prob)(likelihood, *arguments).mean())


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", NUMBERS)
def test_number_likelihoods(name):
    likelihood, given_f = NUMBERS[name][0].for_outputs(1), NUMBERS[name][1]
    mean, variance, f = marginal(1 + likelihood.has_noise_gp)
    truth, y = given_f(f), 1.0
    log_probs = truth.logpmf(y) if hasattr(truth.dist, "pmf") else truth.logpdf(y)
    assert expected_log_prob(likelihood, mean, variance, y) == pytest.approx(log_probs.mean(), abs=4e-3)
    mixture = likelihood.predict(mean[..., None], variance[..., None], np.zeros((1, 1)))
    assert mixture.log_prob(np.array([[y]])) == pytest.approx(np.log(np.exp(log_probs).mean()), abs=0.02)
    # The prediction of a count matches only two moments.
    assert mixture.cdf(np.array([[y]])) == pytest.approx(truth.cdf(y).mean(), abs=0.01 if "binom" in name else 3e-3)
    assert mixture.variance() == pytest.approx(truth.var().mean() + truth.mean().var(), rel=0.01)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", CLASSES)
def test_class_likelihoods(name):
    likelihood, width, given_f = CLASSES[name]
    mean, variance, f = marginal(width)
    assert expected_log_prob(likelihood, mean, variance, 1, 20_000) == pytest.approx(
        np.log(given_f(f)[:, 1]).mean(), rel=5e-3
    )
    np.testing.assert_allclose(
        jax.jit(type(likelihood).probabilities)(likelihood, mean, variance)[0], given_f(f).mean(axis=0), atol=3e-3
    )


@pytest.mark.parametrize(("margin", "variance"), [(0.7, 0.2), (6, 3), (38, 77)])
def test_a_calibrated_softmax_keeps_the_small_chances(margin, variance):
    gap = stats.norm(margin, np.sqrt(2 * variance))
    exact = gap.expect(lambda f: special.expit(-f), lb=gap.ppf(1e-12), ub=gap.isf(1e-12))
    moments = np.array([[0.0, margin]]), np.full((1, 2), variance)
    [[chance, _]] = CalibratedSoftmax(2, np.zeros(2)).probabilities(*moments)
    assert 0.98 * exact < chance < exact + 0.015
    floored = CalibratedSoftmax(2, np.array([0.01, 0.03])).probabilities(*moments)
    np.testing.assert_allclose(floored, [[0.01 + 0.96 * chance, 0.99 - 0.96 * chance]])


def test_a_mixture_of_two_narrow_normals():
    mixture = NormalMixture(np.array([[[-1.0, 1.0]]]), np.full((1, 1, 2), 0.01))
    assert mixture.variance() == pytest.approx(1.01)
    for level, expected in [(0.25, -1), (0.75, 1), (0.95, 1 + 0.1 * stats.norm.ppf(0.9))]:
        assert mixture.quantile(level) == pytest.approx(expected)
    grid = np.linspace(-2, 2, 2001)
    assert integrate.trapezoid(np.exp(mixture.log_prob(grid[:, None])), grid) == pytest.approx(1)


@given(st.integers(0, 999), st.floats(1e-6, 1 - 1e-6), st.floats(3, 100))
def test_quantiles_invert_the_cdf(seed, level, df):
    means, log_variances = 3 * np.random.default_rng(seed).normal(size=(2, 4, 2, 6))
    mixture = NormalMixture(means, np.zeros((1, 1, 1)), np.exp(log_variances), *student_scales(np.array([df, 5])))
    np.testing.assert_allclose(mixture.cdf(mixture.quantile(level)), level, rtol=1e-7)


@given(st.floats(3, 1000))
def test_the_scale_mixture_is_students_t(df):
    mixture = NormalMixture(
        np.zeros((1, 1, 1)), np.zeros((1, 1, 1)), np.ones((1, 1, 1)), *student_scales(np.array([df]))
    )
    y = np.linspace(-4, 4, 17)
    np.testing.assert_allclose(mixture.log_prob(y[:, None]), stats.t.logpdf(y, df), atol=0.02)


@pytest.mark.parametrize(
    "mixture",
    [
        NormalMixture(
            np.array([[[-1.0, 2.0]]]),
            np.full((1, 1, 1), 0.1),
            np.full((1, 1, 1), 0.3),
            *student_scales(np.array([6.0])),
        ),
        CountMixture(np.array([[[2.0, 20.0]]]), np.full((1, 1, 1), 0.1)),
    ],
)
def test_samples_agree_with_the_summaries(mixture):
    samples = mixture.sample(200_000, np.random.default_rng(0)).ravel()
    assert samples.var() == pytest.approx(mixture.variance().item(), rel=0.02)
    assert np.quantile(samples, 0.8) == pytest.approx(mixture.quantile(0.8).item(), rel=0.02)
    crps = np.abs(samples - 3).mean() - np.abs(samples - samples[::-1]).mean() / 2
    assert mixture.crps(np.array([[3.0]])).item() == pytest.approx(crps, rel=0.02)


def test_outputs_share_a_draw():
    mixture = NormalMixture(np.array([[[-1.0, 1.0], [-1.0, 1.0]]]), np.full((1, 1, 1), 0.01))
    assert np.corrcoef(mixture.sample(500, np.random.default_rng(0))[:, 0].T)[0, 1] > 0.95
    peak = stats.norm.logpdf(0, 0, 0.1)
    np.testing.assert_allclose(mixture.log_prob(np.array([[1, 1], [1, np.nan]])), np.log(0.5) + np.array([2, 1]) * peak)
