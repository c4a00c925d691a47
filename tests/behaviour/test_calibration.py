"""The noise GP, which the last stage of a regression fits."""

import numpy as np
import pytest
from scipy import stats

from stratagp.fitting.noise import NoiseLevels, fit_noise

GENERATOR = np.random.default_rng(0)


def levels_of(errors, known=0.0):
    return NoiseLevels(errors[:, None] ** 2, np.full((len(errors), 1), known), np.ones((len(errors), 1)))


def test_the_slope_and_the_information_are_those_of_students_density():
    g, levels = 0.3, levels_of(np.sqrt(np.exp(0.3) + 0.5) * stats.t(6).ppf((np.arange(20_000) + 0.5) / 20_000), 0.5)
    slope, information = levels.slope_and_information(np.full((20_000, 1), g))
    above, below = (
        stats.t(6, scale=np.sqrt(np.exp(g + h) + 0.5001)).logpdf(levels.squares**0.5) for h in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(slope, (above - below) / 2e-5, atol=1e-6)
    assert information[0, 0] == pytest.approx(np.mean(slope**2), abs=0.002)


@pytest.mark.parametrize(("df", "least", "most"), [(4, 3.3, 5.5), (1000, 15, 70)])
def test_the_scale_and_the_tails_are_recovered(df, least, most):
    x = GENERATOR.uniform(-2, 2, (2000, 2))
    truth = 1 + 1.5 * np.sin(1.5 * x[:, 0])
    noise = fit_noise(
        x, x[:128], levels_of(np.exp(truth / 2) * stats.t(df).rvs(2000, random_state=0)), np.arange(2000), 0
    )
    found = noise.layer.marginals(x)[0][:, 0] + np.log(noise.factor)
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.25
    assert least < noise.df[0] < most


def test_an_error_does_not_vouch_for_its_own_interval():
    x = GENERATOR.uniform(-2, 2, (128, 2))
    errors = GENERATOR.normal(size=128) * np.exp(np.sin(2 * x[:, 0]) + np.sin(2 * x[:, 1]))
    noise = fit_noise(x, x, levels_of(errors), np.arange(128), 0)
    own, others = noise.layer.marginals(x)[0][:, 0], noise.left_out.mean[:, 0]
    is_large = errors**2 > noise.factor * np.exp(own)
    assert np.all((own > others) == is_large)
    assert np.abs(own - others).mean() > 0.05
