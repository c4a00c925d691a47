"""Joint noise: with normal margins a Gaussian copula is a multivariate normal, which SciPy knows."""

import numpy as np
import pytest
from scipy import stats

from stratagp.core.batch import Batch
from stratagp.fitting.error_shapes import fit_correlation
from stratagp.likelihoods.copula import CopulaMixture
from stratagp.likelihoods.mixtures import student_scales

CORRELATION = np.array([[1, 0.9, -0.5], [0.9, 1, -0.3], [-0.5, -0.3, 1]])
MEAN, STD, INF = np.array([1.0, -2, 0]), np.array([1, 2, 0.5]), np.inf
COVARIANCE = CORRELATION * np.outer(STD, STD)
MIXTURE = CopulaMixture(MEAN[None, :, None], STD[None, :, None] ** 2, correlation=CORRELATION)


def normal(outputs):
    return stats.multivariate_normal(MEAN[outputs], COVARIANCE[np.ix_(outputs, outputs)], seed=0)


@pytest.mark.parametrize("outputs", [[0, 1, 2], [0, 2], [1]])
@pytest.mark.parametrize("y", [[0.5, -1, 0.3], [60, -90, 0]], ids=["near", "far"])
def test_the_density_leaves_out_empty_cells(outputs, y):
    cells = np.where(np.isin(range(3), outputs), y, np.nan)
    assert MIXTURE.log_prob(cells[None]) == pytest.approx(normal(outputs).logpdf(cells[outputs]))


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ([1, -INF, -INF], [INF, -2, INF]),
        ([0, -3, -0.2], [2, 0, 1]),
        ([3, 2, -INF], [INF] * 3),
        ([-INF] * 3, [0, INF, INF]),
    ],
)
def test_the_chance_of_a_box(low, high):
    expected = normal([0, 1, 2]).cdf(high, lower_limit=low)
    assert MIXTURE.chance_between(np.array(low), np.array(high)) == pytest.approx(expected, rel=0.01)


def test_an_empty_or_a_distant_box_has_no_chance():
    for low, high in ([1, 0, 0], [0, 1, 1]), ([1, 0, 0], [1, 1, 1]), ([1e4, 0, 0], [INF, 1, 1]):
        assert MIXTURE.chance_between(np.array(low), np.array(high)) == 0


def test_a_limit_counts_with_its_chance_given_the_exact_cell():
    y = np.array([0.5, -1, np.nan])
    given = stats.norm(MEAN[0] + 0.9 * STD[0] / STD[1] * (y[1] - MEAN[1]), STD[0] * np.sqrt(1 - 0.9**2))
    for side, chance in (-1, given.cdf(y[0])), (1, given.sf(y[0])):
        expected = normal([1]).logpdf(y[1]) + np.log(chance)
        assert MIXTURE.log_prob(y[None], np.array([[side, 0, 0]])) == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 500])
def test_samples_agree_with_the_chances_under_heavy_tails(count):
    means = np.tile(MEAN[:, None] + [-0.3, 0.3], (2000 // count, 1, 1))
    mixture = CopulaMixture(means, 0 * means, 1 + 0 * means, *student_scales(np.full(3, 4.0)), correlation=CORRELATION)
    samples, low, high = mixture.sample(count, np.random.default_rng(0)), np.array([1, -2, -INF]), np.array([3, INF, 0])
    share = np.all((low < samples) & (samples < high), axis=2).mean()
    assert share == pytest.approx(mixture.chance_between(low, high)[0], abs=0.025)


def test_draws_that_move_two_targets_together_correlate_them():
    means = np.tile(stats.norm.ppf((np.arange(32) + 0.5) / 32), (1, 2, 1))
    mixture = CopulaMixture(means, np.ones((1, 1, 1)), correlation=np.eye(2))
    assert mixture.chance_between(np.zeros(2), np.full(2, INF)) == pytest.approx(1 / 3, abs=0.005)


def test_correlations_are_found_and_those_of_chance_are_shrunk():
    generator = np.random.default_rng(0)
    scores = generator.multivariate_normal(np.zeros(3), CORRELATION, 500)
    with_gaps = Batch.of(scores, np.where(generator.random(scores.shape) < 0.3, np.nan, scores))
    np.testing.assert_allclose(fit_correlation(scores, with_gaps), CORRELATION, atol=0.1)
    unrelated = generator.normal(size=(40, 10))
    assert np.abs(fit_correlation(unrelated, Batch.of(unrelated, unrelated)) - np.eye(10)).max() < 0.12


def test_pairs_that_contradict_each_other_or_never_meet_still_give_a_correlation_matrix():
    patterns = np.array([[1, 1, np.nan, np.nan], [1, np.nan, 1, np.nan], [np.nan, 1, -1, np.nan], [*[np.nan] * 3, 1]])
    y = np.random.default_rng(0).normal(size=(200, 1)) * patterns.repeat(50, axis=0)
    correlation = fit_correlation(np.nan_to_num(y), Batch.of(np.zeros((200, 1)), y))
    assert np.linalg.eigvalsh(correlation)[0] > 0
    np.testing.assert_array_equal(correlation[3], [0, 0, 0, 1])
