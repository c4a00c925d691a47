"""The calibrated likelihood in model files of earlier releases. New fits use the one in `shaped`."""

from typing import ClassVar

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.shapes import PerOutput
from stratagp.core.arrays import Array, Key
from stratagp.core.batch import Batch
from stratagp.core.parameters import Part, Positive
from stratagp.core.parts import static_field
from stratagp.likelihoods.base import Cells, Draws, Marginal, NumberLikelihood
from stratagp.likelihoods.continuous import Gaussian, Known, split_noise_draws
from stratagp.likelihoods.mixtures import NormalMixture, student_scales

# Student's t has infinite variance at 2 degrees of freedom, and just above 2 its variance overstates a typical error.
FEWEST_DF = 3.0
# Keeps errors of exactly zero from pulling the variance down without end.
SMALLEST_FACTOR = 1e-4
# This share of the variance between draws is moved into each draw, so that narrow ones still overlap.
_SMOOTHING = 0.1


class Spread(Part):
    """Rescales a model's errors by √(factor × exp(g)), where g is the noise GP, and gives them Student's t tails."""

    factor: Positive
    extra_df: Positive

    def __init__(self, factor: PerOutput, df: PerOutput) -> None:
        self.factor, self.extra_df = Positive(factor), Positive(df - FEWEST_DF)

    @property
    def df(self) -> Float[Array, " outputs"]:
        return FEWEST_DF + self.extra_df.value


class Calibrated(NumberLikelihood):
    """A Gaussian model's predictions, with their variance rescaled by `spread` and the noise GP."""

    has_noise_gp: ClassVar[bool] = True
    gaussian: Gaussian
    spread: Spread
    # Whether the draws are the two sides of a cliff, whose means must then stay where they are.
    keeps_modes: bool = static_field(default=False)

    @property
    def df(self) -> Float[np.ndarray, " outputs"]:
        return np.asarray(self.spread.df)

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        raise InputError("A calibrated model is for prediction. To train further, start from its `gaussian` part.")

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        mean, variance, factor = split_noise_draws(mean, variance)
        factor = factor * self.spread.factor.value[:, None] + SMALLEST_FACTOR
        # If the factor is below 1, the draws' means are pulled together. Each draw's variance makes up the rest.
        kept = (1 - _SMOOTHING) * np.minimum(factor.mean(axis=2, keepdims=True), 1)
        centre, between = mean.mean(axis=2, keepdims=True), mean.var(axis=2, keepdims=True)
        within = variance + self.gaussian.noise(np.zeros(1))[..., None]
        scale2 = factor * (within + between * (1 - kept / factor.mean(axis=2, keepdims=True)))
        if self.keeps_modes:
            kept, scale2 = 1.0, factor * within
        return NormalMixture(
            centre + np.sqrt(kept) * (mean - centre),
            known_variance[..., None],
            np.maximum(scale2, self.gaussian.floor.value[..., None]),
            *student_scales(self.df),
        )
