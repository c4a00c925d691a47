"""Scales a predictive variance, so that the 90% interval contains 90% of the held-out rows."""

from collections.abc import Callable

import numpy as np

from stratagp.common.shapes import Cells, PerOutput
from stratagp.core.batch import Batch
from stratagp.core.parameters import Positive, replace
from stratagp.encoding.target_scale import rating_step
from stratagp.fitting.contracts import HeldOutPredictions
from stratagp.likelihoods.continuous import SMALLEST_NOISE, Gaussian
from stratagp.likelihoods.mixtures import NormalMixture

_LEVEL = 0.9


def covering_factor(
    predict: Callable[[PerOutput], NormalMixture], data: Batch, reach: float, step: float = 0.0
) -> PerOutput:
    """Return each target's factor on the variance with which the 90% interval holds nine new values in ten.

    `predict` gives the distribution of the held-out rows in `data` under a trial factor. The search is a bisection
    between 1 / `reach` and `reach`, and its result is enlarged if there are fewer than nine rows. If predictions are
    rounded to a `step`, each target is placed at random within the probability of the values that round to it.
    """
    places = np.random.default_rng(0).random(data.y.shape)

    def levels(mixture: NormalMixture) -> Cells:
        below = mixture.cdf(data.y - step / 2)
        return below + places * (mixture.cdf(data.y + step / 2) - below) if step else below

    low, high = np.full(data.y.shape[1], 1 / reach), np.full(data.y.shape[1], reach)
    weight = data.weight[:, None] * data.observed
    # As in conformal prediction, n held-out rows need a coverage of 0.9 (1 + 1 / n) for a new row to get 0.9.
    needed = np.minimum(_LEVEL * (1 + 1 / np.maximum(data.observed.sum(axis=0), 1)), 1 - 1e-9) * weight.sum(axis=0)
    for _ in range(8):
        middle = np.sqrt(low * high)
        is_enough = np.sum(weight * (np.abs(levels(predict(middle)) - 0.5) <= _LEVEL / 2), axis=0) >= needed
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    # With fewer than nine rows, even an interval that holds them all is too narrow.
    shortfall = np.maximum(_LEVEL / (1 - _LEVEL) / np.maximum(data.observed.sum(axis=0), 1), 1) ** 0.5
    return np.where(weight.any(axis=0), shortfall * np.sqrt(low * high), 1)


def scaled_noise(gaussian: Gaussian, held_out: HeldOutPredictions, unseen: PerOutput) -> tuple[Gaussian, NormalMixture]:
    """Scale a Gaussian noise variance so that 90% intervals have the right coverage.

    Return the new likelihood, and its distribution for the held-out rows.
    """

    def scaled(factor: PerOutput) -> Gaussian:
        return replace(gaussian, variance=Positive(factor * gaussian.variance.value))

    def predict(factor: PerOutput) -> NormalMixture:
        return scaled(factor).predict(held_out.mean, held_out.variance, held_out.data.known_variance + unseen)

    factor = covering_factor(predict, held_out.data, reach=16)
    return scaled(held_out.optimism * factor), predict(factor)


def rounding_variance(data: Batch) -> PerOutput:
    """Return each target's least noise variance. For a rating it is step² / 12, so the density cannot spike."""
    steps = [rating_step(values[observed > 0]) for values, observed in zip(data.y.T, data.observed.T, strict=True)]
    return np.maximum(np.square(steps) / 12, SMALLEST_NOISE)
