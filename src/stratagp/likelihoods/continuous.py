"""Likelihoods for real targets."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, Key
from stratagp.core.batch import Batch
from stratagp.core.namespace import special, xp
from stratagp.core.parameters import Fixed, Given, Positive, numbers, positive_numbers
from stratagp.core.quadrature import gauss_hermite, quasi_normals
from stratagp.likelihoods.base import Cells, Draws, Marginal, NumberLikelihood
from stratagp.likelihoods.mixtures import NormalMixture, student_scales

# Keeps the bound finite on noise-free data.
SMALLEST_NOISE = 1e-8
_LARGEST_LOG_NOISE = 20.0
Known = Float[np.ndarray, "#rows outputs"]


def _floor(given: ArrayLike | Fixed) -> Fixed:
    floor = numbers(given, "floor")
    if not np.all(np.isfinite(floor) & (floor >= 0)):
        raise InputError(f"floor must be finite and at least 0, not {floor}.")
    return Fixed(floor)


class NormalNoise(NumberLikelihood):
    """A likelihood in which y is f plus normal noise. The best inducing posterior q(u) then has a closed form."""

    @abstractmethod
    def noise_moments(self, mean: Marginal, variance: Marginal, batch: Batch) -> tuple[Cells, Cells]:
        """Return the expectations of the noise's precision and of its log variance."""

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        outputs = batch.y.shape[1]
        precision, log_noise = self.noise_moments(mean, variance, batch)
        squared_error = (batch.y - mean[:, :outputs]) ** 2 + variance[:, :outputs]
        return -0.5 * (xp.log(2 * np.pi) + log_noise + squared_error * precision)


class Gaussian(NormalNoise):
    """Normal noise of one size for each target: y ~ N(f, variance + floor).

    Args:
        variance: the noise variance from which training starts, or a `Fixed` one.
        floor: a least variance that is added, and is not learnt.
    """

    variance: Positive | Fixed
    floor: Fixed

    def __init__(self, variance: Given = 0.05, floor: ArrayLike | Fixed = SMALLEST_NOISE) -> None:
        self.variance = Positive.of(variance, "variance")
        self.floor = _floor(floor)

    def noise(self, known_variance: Float[Array, "*batch"]) -> Float[Array, "..."]:
        return self.variance.value + self.floor.value + known_variance

    def noise_moments(self, mean: Marginal, variance: Marginal, batch: Batch) -> tuple[Cells, Cells]:
        noise = self.noise(batch.known_variance)
        return 1 / noise, xp.log(noise)

    def log_expected_power(self, mean: Marginal, variance: Marginal, batch: Batch, power: float) -> Cells:
        noise = self.noise(batch.known_variance)
        misfit = xp.log(2 * np.pi * noise) + (batch.y - mean) ** 2 / (noise + power * variance)
        return -0.5 * (power * misfit + xp.log1p(power * variance / noise))

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        return NormalMixture(mean, variance + self.noise(known_variance)[..., None])


def bounded_exp(log_variance: Array) -> Array:
    """Return the exponential of a capped value, since the outermost quadrature nodes would overflow float32."""
    return xp.exp(xp.minimum(log_variance, _LARGEST_LOG_NOISE))


def split_noise_draws(mean: Draws, variance: Draws) -> tuple[Draws, Draws, Draws]:
    """Return the mean and the variance of f, and one value of exp(g) for each draw of the noise GP g."""
    (f_mean, g_mean), (f_variance, g_variance) = np.split(mean, 2, axis=1), np.split(variance, 2, axis=1)
    draws = mean.shape[2] if mean.shape[2] > 1 else 32
    g = g_mean + np.sqrt(g_variance) * quasi_normals(draws, 1, stream=1)[:, 0]
    return f_mean, f_variance, np.exp(np.minimum(g, _LARGEST_LOG_NOISE))


def student_log_prob(
    error: Float[Array, "..."], scale2: Float[Array, "..."], df: Float[Array, "..."]
) -> Float[Array, "..."]:
    normaliser = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - 0.5 * xp.log(np.pi * df * scale2)
    return normaliser - 0.5 * (df + 1) * xp.log1p(error**2 / (df * scale2))


class Heteroscedastic(NormalNoise):
    """Normal noise whose size follows the inputs: y ~ N(f, variance × exp(g) + floor), where g is a second GP.

    Args:
        variance: the typical noise variance from which training starts, or a `Fixed` one.
        floor: a least variance that is added, and is not learnt.
    """

    has_noise_gp: ClassVar[bool] = True
    variance: Positive | Fixed
    floor: Fixed

    def __init__(self, variance: Given = 0.05, floor: ArrayLike | Fixed = SMALLEST_NOISE) -> None:
        self.variance = Positive.of(variance, "variance")
        self.floor = _floor(floor)

    def noise_moments(self, mean: Marginal, variance: Marginal, batch: Batch) -> tuple[Cells, Cells]:
        outputs = batch.y.shape[1]
        steady = (self.floor.value + batch.known_variance)[..., None]
        g_mean, g_variance = mean[:, outputs:] + self.variance.log, variance[:, outputs:]
        precision = gauss_hermite(lambda g: 1 / (steady + bounded_exp(g)), g_mean, g_variance)
        return precision, gauss_hermite(lambda g: xp.log(steady + bounded_exp(g)), g_mean, g_variance)

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        mean, variance, factor = split_noise_draws(mean, variance)
        noise = self.variance.value[..., None] * factor + (self.floor.value + known_variance)[..., None]
        return NormalMixture(mean, variance + noise)


class StudentT(NumberLikelihood):
    """Heavy-tailed noise, under which outliers count for little: y = f + √variance × t(df).

    Args:
        variance: the squared scale from which training starts, or a `Fixed` one.
        df: the degrees of freedom from which training starts, or `Fixed` ones. They stay above 2.
    """

    variance: Positive | Fixed
    df_above_two: Positive | Fixed

    def __init__(self, variance: Given = 0.05, df: Given = 4.0) -> None:
        if not np.all((degrees := positive_numbers(df, "df")) > 2):
            raise InputError(f"df must be above 2, so that predictions have a finite std, not {degrees}.")
        self.variance = Positive.of(variance, "variance")
        self.df_above_two = (Fixed if isinstance(df, Fixed) else Positive)(degrees - 2)

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        df = 2 + self.df_above_two.value[..., None]
        scale2 = (self.variance.value + SMALLEST_NOISE + batch.known_variance)[..., None]
        return gauss_hermite(lambda error: student_log_prob(error, scale2, df), batch.y - mean, variance)

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        noise = (self.variance.value + SMALLEST_NOISE + known_variance)[..., None]
        scales = student_scales(np.broadcast_to(2 + self.df_above_two.value, mean.shape[1]), n_nodes=24)
        return NormalMixture(mean, variance, noise, *scales)
