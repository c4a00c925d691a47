"""Error bars that are fitted to a trained model's leave-one-out errors."""

from typing import ClassVar

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.parameters import Positive
from stratagp.core.quadrature import gauss_hermite, quasi_normals
from stratagp.likelihoods.base import Cells, Draws, Likelihood, Marginal, NumberLikelihood
from stratagp.likelihoods.continuous import Gaussian, Known, bounded_exp, split_noise_draws, student_log_prob
from stratagp.likelihoods.mixtures import NormalMixture, student_scales

# At 2 the variance is infinite, and just above 2 it says little about a typical error.
_FEWEST_DF = 3.0
# Keeps errors of exactly zero from pulling the variance down without end.
_SMALLEST_FACTOR = 1e-4
# This share of the variance between draws moves into each draw, so that narrow ones still overlap.
_SMOOTHING = 0.1


class Spread(Likelihood):
    """An error is √(factor × exp(f)) × t(df), so here f is a log variance."""

    factor: Positive
    extra_df: Positive

    def __init__(self) -> None:
        self.factor = Positive(1.0)
        self.extra_df = Positive(5.0)

    @property
    def df(self) -> Float[Array, " outputs"]:
        return _FEWEST_DF + self.extra_df.value

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: PRNGKeyArray) -> Cells:
        def log_prob(log_variance: Float[Array, "rows outputs nodes"]) -> Float[Array, "rows outputs nodes"]:
            return student_log_prob(batch.y[..., None], bounded_exp(log_variance) + _SMALLEST_FACTOR, self.df[:, None])

        return gauss_hermite(log_prob, mean + self.factor.log, variance)

    def slope(self, mean: Draws, variance: Draws, batch: Batch) -> Float[np.ndarray, "rows outputs"]:
        """The derivative of each weighted `expected_log_prob` by the mean. In NumPy, so that nothing is compiled."""
        scaled = self.factor.value[:, None] * np.exp(mean + np.sqrt(variance) * quasi_normals(64, 1)[:, 0])
        scale2, df, squares = scaled + _SMALLEST_FACTOR, self.df[:, None], batch.y[..., None] ** 2
        slopes = 0.5 * ((df + 1) * squares / (df * scale2 + squares) - 1) * scaled / scale2
        return batch.weight[:, None] * batch.observed * slopes.mean(axis=2)


class Calibrated(NumberLikelihood):
    """A Gaussian model's predictions, with their variance rescaled by `spread` and the noise GP."""

    has_noise_gp: ClassVar[bool] = True
    gaussian: Gaussian
    spread: Spread

    @property
    def df(self) -> Float[np.ndarray, " outputs"]:
        return np.asarray(self.spread.df)

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: PRNGKeyArray) -> Cells:
        raise InputError("A calibrated model is for prediction. To train further, start from its `gaussian` part.")

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        mean, variance, factor = split_noise_draws(mean, variance)
        factor = factor * self.spread.factor.value[:, None] + _SMALLEST_FACTOR
        # The draws' means move together if need be, and the variance that this frees goes into each draw.
        kept = (1 - _SMOOTHING) * np.minimum(factor.mean(axis=2, keepdims=True), 1)
        centre, between = mean.mean(axis=2, keepdims=True), mean.var(axis=2, keepdims=True)
        within = variance + self.gaussian.noise(np.zeros(1))[..., None]
        scale2 = factor * (within + between * (1 - kept / factor.mean(axis=2, keepdims=True)))
        return NormalMixture(
            centre + np.sqrt(kept) * (mean - centre),
            known_variance[..., None],
            np.maximum(scale2, self.gaussian.floor.value[..., None]),
            *student_scales(self.df),
        )
