"""With linear links an autoregressive GP is a multivariate normal, whose conditionals are known."""

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

from stratagp.encoding.shifted_log import ShiftedLog
from stratagp.encoding.target_scale import TargetScale
from stratagp.fitting.autoregressive import _link_kernel, _widened
from stratagp.kernels import Linear
from stratagp.layers import FullPosterior, GPLayer
from stratagp.likelihoods import Gaussian
from stratagp.models import AutoregressiveGP, Predictor
from stratagp.models.chains import Chain
from stratagp.objectives import Batch, autoregressive_bound

ORDER = (2, 0, 1)
# Row i holds output i's slopes in x and in the three outputs.
SLOPES = np.array([[0.5, 0, 0, 1.5], [-1, 0.8, 0, -0.4], [1, 0, 0, 0]])
NOISE = np.array([0.01, 0.2, 1.0])
MIXING = np.linalg.inv(np.eye(3) - SLOPES[:, 1:])
X, MEAN, COVARIANCE = np.array([[0.7]]), MIXING @ SLOPES[:, 0] * 0.7, MIXING * NOISE @ MIXING.T
CELLS = MEAN + np.array([1.2, -0.3, 0.9])
LINKS = [
    GPLayer(Linear(), np.eye(4), FullPosterior(SLOPES[output, :, None], 1e-6 * np.eye(4)[None]), jitter=1e-12)
    for output in ORDER
]
MODEL = AutoregressiveGP.of(Gaussian(NOISE), LINKS, ORDER)
CHAIN = Chain(Predictor(MODEL))


def predicted(given, shifted_log=None):
    return CHAIN.distribution(X, given[None], TargetScale(np.zeros(3), np.ones(3), np.zeros(3), shifted_log))


def log_density(cells):
    return stats.multivariate_normal(MEAN[cells], COVARIANCE[np.ix_(cells, cells)]).logpdf(CELLS[cells]) if cells else 0


@pytest.mark.parametrize("known", [[], [2], [0], [1], [0, 1], [1, 2]])
def test_conditionals_are_those_of_the_normal(known):
    rest = [output for output in range(3) if output not in known]
    gain = COVARIANCE[:, known] @ np.linalg.inv(COVARIANCE[np.ix_(known, known)])
    mean, covariance = MEAN + gain @ (CELLS - MEAN)[known], COVARIANCE - gain @ COVARIANCE[known]
    std = np.sqrt(np.diag(covariance)[rest])
    distribution = predicted(np.where(np.isin(range(3), known), CELLS, np.nan))
    np.testing.assert_allclose(distribution.mean[0, known], CELLS[known])
    np.testing.assert_allclose((distribution.mean[0] - mean)[rest] / std, 0, atol=0.1)
    np.testing.assert_allclose(distribution.std[0, rest], std, rtol=0.1)
    samples = distribution.sample(4000)[:, 0, rest]
    np.testing.assert_allclose((np.cov(samples.T) - covariance[np.ix_(rest, rest)]) / np.outer(std, std), 0, atol=0.2)
    assert distribution.log_prob(CELLS[None]) == pytest.approx(log_density([0, 1, 2]) - log_density(known), abs=0.06)


def test_a_logged_output_is_log_normal():
    shifted_log = ShiftedLog(np.array([0, 0, 1.0]), np.full(3, -20.0), np.full(3, 20.0))
    distribution, y = predicted(np.full(3, np.nan), shifted_log), np.array([[np.nan, np.nan, 1.5]])
    exact = stats.lognorm(1.0, loc=-1, scale=np.exp(MEAN[2]))
    got = [
        value[0, 2] for value in (distribution.mean, distribution.std, distribution.quantile(0.9), distribution.cdf(y))
    ]
    np.testing.assert_allclose(got, [exact.mean(), exact.std(), exact.ppf(0.9), exact.cdf(1.5)], rtol=1e-6)
    assert distribution.log_prob(y) == pytest.approx(exact.logpdf(1.5))


def test_the_bound_tends_to_the_likelihood_of_the_filled_cells(float64):
    batch = Batch.of(np.repeat(X, 2, axis=0), [CELLS, [np.nan, CELLS[1], CELLS[2]]])
    per_row = eqx.filter_jit(autoregressive_bound)(MODEL, batch, jax.random.key(0), 2000).per_row
    np.testing.assert_allclose(per_row, [log_density([0, 1, 2]), log_density([1, 2])], atol=0.02)


def test_calibration_scales_each_variance_and_moves_no_mean():
    generator, factors = np.random.default_rng(0), np.array([4, 0.5, 2])
    posteriors = [FullPosterior(generator.normal(size=(4, 1)), 0.5 * np.eye(4)[None]) for _ in ORDER]
    links = [GPLayer(_link_kernel(1, 3), np.eye(4), posterior, jitter=1e-12) for posterior in posteriors]
    model = AutoregressiveGP.of(Gaussian(NOISE), links, ORDER)
    before, after = (
        Chain(Predictor(own)).walk(X[None], CELLS[None], np.zeros((1, 1, 3)))
        for own in (model, _widened(model, factors))
    )
    np.testing.assert_allclose([after.mean, after.variance], [before.mean, factors * before.variance], rtol=1e-4)
