"""The shifted logarithm's predictions, against the log-normal and against quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from stratagp.encoding.shifted_log import ShiftedLog
from stratagp.fitting.discover.target_scale import _candidates
from stratagp.likelihoods.lognormal import curved_moments
from stratagp.likelihoods.mixtures import NormalMixture, student_scales
from stratagp.likelihoods.transformed import TransformedMixture

RATES = st.sampled_from([-1.5, -0.2, 0.0, 0.2, 2.0])


def shifted_log_of(rate, low=-1.5, high=2.5):
    return ShiftedLog(*np.array([[rate], [low], [high]], float))


def test_far_from_its_ends_it_is_the_log_normal():
    mixture = TransformedMixture(
        NormalMixture(np.full((1, 1, 1), 0.3), np.full((1, 1, 1), 0.49)), shifted_log_of(1, -20, 20)
    )
    exact, y = stats.lognorm(0.7, loc=-1, scale=np.exp(0.3)), np.array([[1.5]])
    got = [mixture.mean(), mixture.variance(), mixture.quantile(0.9), mixture.cdf(y), mixture.log_prob(y)]
    wanted = [exact.mean(), exact.var(), exact.ppf(0.9), exact.cdf(1.5), exact.logpdf(1.5)]
    np.testing.assert_allclose([value.item() for value in got], wanted, rtol=1e-8)


@given(RATES, st.floats(-50, 50))
def test_straighten_undoes_the_curve(rate, z):
    shifted_log, z = shifted_log_of(rate), np.array([z])
    np.testing.assert_allclose(shifted_log.straighten(shifted_log.curve(z)), z, atol=1e-10)
    np.testing.assert_allclose(
        (shifted_log.curve(z + 1e-6) - shifted_log.curve(z - 1e-6)) / 2e-6, shifted_log.slope(z), rtol=1e-4
    )


@given(RATES, st.floats(-8, 8), st.floats(-6, 2))
def test_moments_agree_with_quadrature(rate, mean, log_std):
    shifted_log, std, grid = shifted_log_of(rate), 10**log_std, np.linspace(-12, 12, 200_001)
    values, weights = shifted_log.curve(mean + std * grid), stats.norm.pdf(grid) * (grid[1] - grid[0])
    wanted = weights @ values
    got, variance = shifted_log.normal_moments(np.array([mean]), np.array([std**2]))
    np.testing.assert_allclose(variance, weights @ (values - wanted) ** 2, rtol=1e-4)
    assert got.item() == pytest.approx(wanted, abs=1e-3 * np.sqrt(variance.item()))


@pytest.mark.parametrize("rate", [-0.8, 0.0, 1.2])
def test_a_heavy_tailed_mixture_is_consistent(rate):
    means = np.array([[[-0.5, 0.8]]])
    inner = NormalMixture(means, 0 * means, 0.2 + 0 * means, *student_scales(np.array([4.0])))
    mixture = TransformedMixture(inner, shifted_log_of(rate))
    samples = mixture.sample(400_000, np.random.default_rng(0))
    assert mixture.mean().item() == pytest.approx(samples.mean(), abs=0.01)
    assert mixture.variance().item() == pytest.approx(samples.var(), rel=0.03)
    for y in (-3.0, 0.4, 30.0):
        grid = y + np.sinh(np.linspace(-8, 8, 40_000))[:, None]
        below = mixture.cdf(grid)[:, 0]
        crps = integrate.trapezoid((below - (grid[:, 0] > y)) ** 2, grid[:, 0])
        assert mixture.crps(np.array([[y]])).item() == pytest.approx(crps, rel=1e-3)
    assert integrate.trapezoid(np.exp(mixture.log_prob(grid - y)), grid[:, 0]) == pytest.approx(1, abs=1e-4)


@given(st.sampled_from([-1e200, -1, 1e-200, 3]), st.floats(0, 0.9), st.integers(0, 99))
def test_every_candidate_standardises_the_target(unit, zeros, seed):
    generator = np.random.default_rng(seed)
    y = unit * generator.lognormal(size=400) * (generator.random(400) > zeros)
    candidates = _candidates(y, np.ones(400))
    assert candidates
    for scale in candidates:
        z = scale.to_model(y)
        np.testing.assert_allclose([z.mean(), z.std()], [0, 1], atol=1e-8)
        np.testing.assert_allclose(scale.to_units(z) / unit, y / unit, atol=1e-10)
        assert abs(stats.skew(z)) < abs(stats.skew(y / unit))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variance", [1e-9, 1e-3, 0.05, 2.0, 2000.0])
def test_the_shortcut_far_from_the_ends_changes_no_moment(variance):
    curve = ShiftedLog(np.array([0.8, 0.0, -0.5]), np.full(3, -3.0), np.full(3, 2.5))
    mean = np.linspace(-4, 4, 81)[:, None] + np.zeros(3)
    expected = curve.normal_moments(mean, variance + 0 * mean)
    np.testing.assert_allclose(curved_moments(curve, mean, np.full((1, 3), variance)), expected, rtol=1e-6, atol=1e-8)
