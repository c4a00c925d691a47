"""Likelihoods for counts, whose mean is rate × exp(f)."""

import numpy as np

from stratagp.core.arrays import Array, Key
from stratagp.core.batch import Batch
from stratagp.core.namespace import special, xp
from stratagp.core.parameters import Fixed, Given, Positive
from stratagp.core.quadrature import gauss_hermite
from stratagp.likelihoods.base import Cells, Draws, Marginal, NumberLikelihood
from stratagp.likelihoods.mixtures import CountMixture


def _matching_counts(log_mean: Array, log_variance: Array, dispersion: Array) -> CountMixture:
    """Return, for each draw, the negative binomial that has the mean and variance of counts at a log-normal rate."""
    log_variance = np.minimum(log_variance, 20)
    mean = np.exp(np.clip(log_mean + log_variance / 2, -30, 30))
    return CountMixture(mean, np.maximum(np.expm1(log_variance) + dispersion * np.exp(log_variance), 1e-9))


class CountLikelihood(NumberLikelihood):
    support, is_discrete = (0, np.inf), True

    rate: Positive | Fixed


class Poisson(CountLikelihood):
    """Counts whose variance equals their mean: y ~ Poisson(rate × exp(f)).

    Args:
        rate: the mean count where f is zero. Training starts from it, unless it is `Fixed`.
    """

    def __init__(self, rate: Given = 1.0) -> None:
        self.rate = Positive.of(rate, "rate")

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        log_mean = mean + self.rate.log
        return batch.y * log_mean - xp.exp(log_mean + variance / 2) - special.gammaln(batch.y + 1)

    def predict(self, mean: Draws, variance: Draws, known_variance: np.ndarray) -> CountMixture:
        return _matching_counts(mean + self.rate.log[..., None], variance, np.zeros(()))


class NegativeBinomial(CountLikelihood):
    """Counts that scatter more than Poisson's, with mean m = rate × exp(f) and variance m + dispersion × m².

    Args:
        rate: the mean count where f is zero. Training starts from it, unless it is `Fixed`.
        dispersion: how much more they scatter. It is learnt in the same way.
    """

    dispersion: Positive | Fixed

    def __init__(self, rate: Given = 1.0, dispersion: Given = 0.3) -> None:
        self.rate = Positive.of(rate, "rate")
        self.dispersion = Positive.of(dispersion, "dispersion")

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        y, size = batch.y, 1 / self.dispersion.value
        log_odds = mean + self.rate.log + self.dispersion.log
        normaliser = gauss_hermite(lambda odds: xp.logaddexp(0, odds), log_odds, variance)
        log_ways = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
        return log_ways + y * log_odds - (y + size) * normaliser

    def predict(self, mean: Draws, variance: Draws, known_variance: np.ndarray) -> CountMixture:
        return _matching_counts(mean + self.rate.log[..., None], variance, self.dispersion.value[..., None])
