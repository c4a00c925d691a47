"""The distributions of successes, amounts, lifetimes and angles, and the scores, against SciPy and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from stratagp.fitted.class_sets import class_sets, set_thresholds
from stratagp.fitted.survival import kaplan_meier
from stratagp.gp.rules import Tallies
from stratagp.gp.solution import Normals
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.likelihoods.single_targets import AmountMixture, LifetimeMixture, SuccessMixture
from stratagp.likelihoods.wrapped import WrappedMixture

levels = st.floats(0.02, 0.98)


def one(kind, *parameters):
    return kind(*(np.full((1, 1, 1), float(each)) for each in parameters))


def cell(value):
    return np.full((1, 1), float(value))


@given(st.integers(1, 200), st.floats(0.05, 0.95), st.floats(0.001, 0.3), levels)
def test_successes_are_beta_binomial(n, share, correlation, level):
    ours, total = one(SuccessMixture, n, share, correlation), 1 / correlation - 1
    oracle = stats.betabinom(n, total * share, total * (1 - share))
    count = oracle.ppf(level)
    np.testing.assert_allclose(np.ravel(ours.mean_and_variance()), oracle.stats(), rtol=1e-8)
    assert ours.log_prob(cell(count)).item() == pytest.approx(oracle.logpmf(count), abs=1e-8)
    assert ours.cdf(cell(count)).item() == pytest.approx(oracle.cdf(count), abs=1e-5)
    assert (
        oracle.cdf(ours.quantile(level - 1e-4).item())
        >= level - 2e-4
        > oracle.cdf(ours.quantile(level - 3e-4).item() - 1)
    )


@given(st.floats(-3, 3), st.floats(0.2, 1.5), st.floats(0.01, 3), levels)
def test_lifetimes_follow_burrs_distribution(location, spread, frailty, level):
    ours = one(LifetimeMixture, location, spread, frailty)
    oracle = stats.burr12(1 / spread, 1 / frailty, scale=np.exp(location) * frailty**-spread)
    time = cell(oracle.ppf(level))
    assert ours.quantile(level) == pytest.approx(time, rel=1e-6)
    assert ours.log_prob(time).item() == pytest.approx(oracle.logpdf(time.item()), abs=1e-6)
    assert ours.log_prob(time, cell(1)).item() == pytest.approx(np.log(1 - level), abs=1e-6)


@given(st.floats(-3, 3), st.floats(0.2, 1.5), st.floats(0.1, 1), levels)
def test_amounts_are_zero_or_log_normal(location, spread, chance, level):
    ours, positive = one(AmountMixture, location, spread, chance), stats.lognorm(spread, scale=np.exp(location))
    amount = cell(positive.ppf(level))
    assert ours.mean().item() == pytest.approx(chance * positive.mean())
    assert ours.cdf(amount).item() == pytest.approx(1 - chance + chance * level)
    assert ours.quantile(1 - chance + chance * level) == pytest.approx(amount, rel=1e-5)
    assert ours.log_prob(amount).item() == pytest.approx(np.log(chance) + positive.logpdf(amount.item()))


@pytest.mark.parametrize(("low", "high"), [(2.0, 3.5), (6.0, 0.5), (1.0, 0.9)])
def test_the_chance_of_an_arc_is_the_integral_of_the_density(low, high):
    ours = WrappedMixture(one(NormalMixture, 6.1, 0.4))
    area = integrate.quad(lambda at: np.exp(ours.log_prob(cell(at)).item()), low, high + 2 * np.pi * (high < low))[0]
    assert ours.chance_between(np.array([low]), np.array([high])).item() == pytest.approx(area, abs=1e-5)


@pytest.mark.parametrize(("count", "size", "are_trials"), [(0, 2, False), (9, 3, False), (1, 9, True), (40, 50, True)])
def test_a_tallys_site_gives_nearly_the_exact_posterior(count, size, are_trials):
    sites = Tallies(cell(count), cell(size), cell(0), 1.0, are_trials).sites_given(
        Normals(cell(0.2), cell(0.5)), np.ones(1)
    )
    f = np.linspace(-6, 6, 2001)
    likelihood = (
        stats.binom.pmf(count, size, 1 / (1 + np.exp(-f))) if are_trials else stats.poisson.pmf(count, size * np.exp(f))
    )
    weights, variance = likelihood * stats.norm.pdf(f, 0.2, 0.5**0.5), 1 / (2 + 1 / sites.variance.item())
    mean = np.average(f, weights=weights)
    assert variance * (0.4 + sites.targets.item() / sites.variance.item()) == pytest.approx(mean, abs=0.02)
    assert variance == pytest.approx(np.average((f - mean) ** 2, weights=weights), rel=0.08)


def test_kaplan_meier_agrees_with_scipys():
    failed, running = np.array([2, 1, 3, 1]), np.array([1, 0, 2, 4])
    data = stats.CensoredData(np.arange(4).repeat(failed), right=np.arange(4).repeat(running))
    np.testing.assert_allclose(kaplan_meier(failed, running), stats.ecdf(data).sf.probabilities)


@given(st.floats(0.7, 0.98), st.floats(0.3, 3))
def test_sets_cover_even_when_the_probabilities_are_too_sure_or_too_shy(level, power):
    generator = np.random.default_rng(0)
    true = generator.dirichlet(np.ones(5), 8000)
    codes = generator.multinomial(1, true).argmax(axis=1)
    told = true**power / np.sum(true**power, axis=1, keepdims=True)
    held = class_sets(told[4000:], level, set_thresholds(told[:4000], codes[:4000]))
    assert held[np.arange(4000), codes[4000:]].mean() == pytest.approx(level, abs=0.03)
