"""Likelihoods for totals, successes, lifetimes and angles, whose few parameters are fitted to held-out rows.

The default model learns f from Gaussian approximations to these likelihoods. Each depends on centre + unit × f, which
is a log rate, a logit or a log lifetime. See docs/mathematics.md.
"""

from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Key
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.core.parts import static_field
from stratagp.likelihoods.base import Cells, ClassLikelihood, Draws, Likelihood, Marginal, NumberLikelihood
from stratagp.likelihoods.continuous import Known
from stratagp.likelihoods.mixtures import (
    Components,
    CountMixture,
    Mixture,
    NormalMixture,
    student_scales,
    total_variance,
)
from stratagp.likelihoods.single_targets import AmountMixture, LifetimeMixture, SuccessMixture

Vector = Float[np.ndarray, " parameters"]

# Far from the rows, a mean must not grow exponentially with the uncertainty of its logarithm.
_MOST_LOG_VARIANCE = 1.0
_LARGEST_LOG = 30
_WIDEST_ANGLE = 1.8  # in radians: the std of an even spread around the circle
_ANGLE_DF = 10.0


def _expit(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits, -_LARGEST_LOG, _LARGEST_LOG)))


class Linked(Likelihood):
    """A likelihood of centre + unit × f. The logarithms of its other parameters are in `logs`."""

    # The prior std of the change in each parameter, in the order in which `moved` takes them.
    prior_stds: ClassVar[tuple[float, ...]]

    centre: float
    unit: float
    logs: Vector  # The first entry is the log of a factor on the variance of f. Each subclass lists the others.

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        raise InputError("This likelihood is fitted to held-out rows, and cannot be trained by its gradient.")

    def moved(self, steps: Vector) -> Self:
        """Return a copy with `steps` added to the centre, to the logarithm of the unit, and to each entry of `logs`."""
        centre, unit = self.centre + self.unit * steps[0], self.unit * np.exp(steps[1])
        return replace(self, centre=float(centre), unit=float(unit), logs=self.logs + steps[2:])

    def _moments(self, mean: Draws, variance: Draws, known_variance: Known) -> tuple[Components, Components]:
        """Return the mean and the variance of centre + unit × f, over all draws."""
        f, total = mean[:, :1], total_variance(mean[:, :1], variance[:, :1])
        total = np.exp(self.logs[0]) * total + known_variance
        return self.centre + self.unit * f.mean(axis=2, keepdims=True), self.unit**2 * total[..., None]


class Totals(Linked, NumberLikelihood):
    """A likelihood whose second function is the logarithm of each row's exposure or number of trials."""

    def n_functions(self, n_outputs: int) -> int:
        return 2


class Exposure(Totals):
    """A total with mean m = rate × exposure and variance φ m + d m².

    Counts are negative binomial. Amounts are zero if no event has happened, and else log-normal. After its first
    entry, `logs` holds d, φ and the size of a typical event.
    """

    prior_stds: ClassVar[tuple[float, ...]] = (0.3, 0.1, 0.5, 3, 4, 4)

    is_whole: bool = static_field()

    @property
    def scatter(self) -> float:
        """The factor φ by which the variance grows with the mean."""
        return float(self.is_whole + np.exp(self.logs[2]))

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> Mixture:
        log_rate, spread = self._moments(mean, variance, known_variance)
        log_rate = np.minimum(log_rate + np.minimum(spread, _MOST_LOG_VARIANCE) / 2, self.centre + _LARGEST_LOG)
        total = np.exp(log_rate + mean[:, 1:].mean(axis=2, keepdims=True))
        dispersion = (1 + np.exp(self.logs[1])) * np.exp(np.minimum(spread, 10)) - 1 + 1e-7
        if self.is_whole:
            return CountMixture(total, dispersion + np.exp(self.logs[2]) / total)
        chance = np.maximum(-np.expm1(-np.log1p(dispersion * total / np.exp(self.logs[3])) / dispersion), 1e-200)
        squared = np.log(np.maximum(chance * (1 + dispersion + self.scatter / total), 1 + dispersion / 4))
        return AmountMixture(np.log(total / chance) - squared / 2, np.sqrt(squared), chance)


class Trials(Totals):
    """Beta-binomial successes. The second entry of `logs` is for the variance of a row's own logit."""

    prior_stds: ClassVar[tuple[float, ...]] = (0.3, 0.1, 0.5, 3)

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> SuccessMixture:
        logit, spread = self._moments(mean, variance, known_variance)
        spread = spread + np.exp(self.logs[1])
        share = _expit(logit / np.sqrt(1 + np.pi / 8 * spread))
        odds = spread * share * (1 - share) + 1e-7
        return SuccessMixture(np.rint(np.exp(mean[:, 1:].mean(axis=2, keepdims=True))), share, odds / (1 + odds))


class Lifetime(Linked, NumberLikelihood):
    """A Weibull lifetime. After its first entry, `logs` holds the inverse of the shape, and the frailty."""

    prior_stds: ClassVar[tuple[float, ...]] = (2, 0.15, 0.5, 1, 1.5)

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> LifetimeMixture:
        location, spread = self._moments(mean, variance, known_variance)
        scale, frailty = np.exp(self.logs[1:])
        # The standard variable has a variance of about 2.
        return LifetimeMixture(location, np.sqrt(scale**2 + spread / 2), np.full((1, 1, 1), frailty))


class Direction(Linked, NumberLikelihood):
    """The likelihood of an angle. The two functions are the means of its cosine and its sine.

    They form a vector whose length R falls as the angle scatters more. After its first entry, `logs` holds the logs of
    the noise variance at R = 1, of that variance's growth as R falls, and of the degrees of freedom.
    """

    prior_stds: ClassVar[tuple[float, ...]] = (0, 0, 0.7, 2, 1.5, 1)

    def n_functions(self, n_outputs: int) -> int:
        return 2

    def in_targets(self, f: Float[np.ndarray, "*rows 2"]) -> Float[np.ndarray, "*rows 1"]:
        return np.arctan2(f[..., 1:], f[..., :1])

    def _polar(self, mean: Draws, variance: Draws, known_variance: Known | float) -> tuple[Components, ...]:
        """Return the angle, its variance, and R²."""
        f, spread = mean.mean(axis=2), np.exp(self.logs[0]) * total_variance(mean, variance)
        squared = np.sum(f**2, axis=1, keepdims=True) + 1e-12
        across = np.sum((spread + known_variance) * (squared - f**2), axis=1, keepdims=True) / squared**2
        return self.in_targets(f)[..., None], across[..., None], squared[..., None]

    def latent(self, mean: Draws, variance: Draws, n_outputs: int) -> NormalMixture:
        angle, spread, _ = self._polar(mean, variance, 0.0)
        return NormalMixture(angle, np.minimum(spread, _WIDEST_ANGLE**2))

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        angle, spread, squared = self._polar(mean, variance, known_variance)
        least, growth, df = np.exp(self.logs[1:])
        scale2 = np.minimum(spread + least - growth * np.log(np.minimum(squared, 1)), _WIDEST_ANGLE**2)
        return NormalMixture(angle, np.zeros((1, 1, 1)), scale2, *student_scales(np.array([3 + df * _ANGLE_DF])))


class Logistic(Linked, ClassLikelihood):
    """Two classes, whose logit is one function."""

    prior_stds: ClassVar[tuple[float, ...]] = (0.3, 0.4, 0.5)

    def probabilities(self, mean: Marginal, variance: Marginal) -> Float[np.ndarray, "rows 2"]:
        spread = np.exp(self.logs[0]) * self.unit**2 * variance
        return _expit((self.centre + self.unit * mean) / np.sqrt(1 + np.pi / 8 * spread) * np.array([-1.0, 1.0]))
