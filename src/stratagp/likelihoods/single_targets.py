"""Distributions of one target that is not normal on any scale: successes, amounts and lifetimes."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import special

from stratagp.common.shapes import Cells, PerOutput
from stratagp.likelihoods.mixtures import Components, Mixture, pick_draws

ByCell = Float[np.ndarray, "rows outputs cells"]

_N_HALVINGS = 36
_REACH = 8  # in standard deviations
_N_CELLS = 256
_LEVELS = (np.arange(128) + 0.5) / 128
_TINY = 1e-300


def count_cells(
    mixture: Mixture, log_masses: Callable[[np.ndarray], np.ndarray], reach: float, most: ByCell | float, n_cells: int
) -> tuple[ByCell, ByCell, ByCell]:
    """Group the likely counts into bins, here called cells. The first ones hold one count each, and later ones more.

    The cells end `reach` standard deviations above the mean, or at `most`.

    Returns:
        Each cell's first count, its width and its probability.
    """
    mean, variance = (moment[..., None] for moment in mixture.mean_and_variance())
    low, steps = np.maximum(np.floor(mean - _REACH * np.sqrt(variance)), 0), np.arange(n_cells + 1.0)
    span = np.minimum(mean + reach * np.sqrt(variance), most) + 1 - low
    edges = np.minimum(low + steps + np.floor(np.maximum(span - n_cells, 0) * (steps / n_cells) ** 3), most + 1)
    starts, widths = edges[..., :-1], edges[..., 1:] - edges[..., :-1]
    middles = np.minimum(starts + (widths - 1) / 2, most)
    return starts, widths, widths * np.exp(log_masses(middles[..., None])).mean(axis=3)


def quantile_of_cells(starts: ByCell, widths: ByCell, masses: ByCell, level: float) -> Cells:
    """Return a quantile of the counts, from the result of `count_cells`."""
    passed = np.clip((level - np.cumsum(masses, axis=2) + masses) / np.maximum(masses, _TINY), 0, 1)
    return starts[..., 0] + np.floor(np.sum(passed * widths, axis=2))


def _log_beta(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)


class _SingleTarget(Mixture):
    @abstractmethod
    def draw_log_probs(self, y: Cells) -> Components: ...

    def chance_above(self, y: Cells) -> Cells:
        return 1 - self.cdf(y)

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        with np.errstate(all="ignore"):
            logs = special.logsumexp(terms := self.draw_log_probs(y), axis=2) - np.log(terms.shape[2])
            if np.any(censoring):
                tails = np.where(np.less(censoring, 0), self.cdf(y), self.chance_above(y))
                logs = np.where(censoring, np.log(tails + _TINY), logs)
        return np.where(np.isnan(y), 0, logs)[:, 0]

    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        return (self.cdf(high[None]) - self.cdf(np.nextafter(low, -np.inf)[None]))[:, 0]


@dataclass(frozen=True)
class SuccessMixture(_SingleTarget):
    """The distribution of a number of successes: an equal mixture of beta-binomials, one for each draw."""

    trials: Components
    shares: Components
    correlations: Components  # between two trials of a row

    def _shapes(self) -> tuple[Components, Components]:
        total = 1 / self.correlations - 1
        return total * self.shares, total * (1 - self.shares)

    def draw_moments(self) -> tuple[Components, Components]:
        mean = self.trials * self.shares
        return mean, mean * (1 - self.shares) * (1 + (self.trials - 1) * self.correlations)

    def _log_masses(self, counts: Float[np.ndarray, "rows outputs cells 1"]) -> np.ndarray:
        n, a, b = (part[:, :, None] for part in (self.trials, *self._shapes()))
        ways = -np.log(n + 1) - _log_beta(counts + 1, n - counts + 1)
        return ways + _log_beta(counts + a, n - counts + b) - _log_beta(a, b)

    def draw_log_probs(self, y: Cells) -> Components:
        is_possible = (y[..., None] >= 0) & (y[..., None] <= self.trials) & (y[..., None] % 1 == 0)
        return np.where(is_possible, self._log_masses(y[..., None, None])[:, :, 0], -np.inf)

    def _cells(self) -> tuple[ByCell, ByCell, ByCell]:
        most = self.trials.max(axis=2, keepdims=True)
        starts, widths, masses = count_cells(self, self._log_masses, 5 * _REACH, most, _N_CELLS)
        return starts, widths, masses / masses.sum(axis=2, keepdims=True)

    def cdf(self, y: Cells) -> Cells:
        starts, widths, masses = self._cells()
        return np.minimum(
            np.sum(masses * np.clip((np.floor(y[..., None]) + 1 - starts) / np.maximum(widths, 1), 0, 1), 2), 1
        )

    def quantile(self, level: float) -> Cells:
        return quantile_of_cells(*self._cells(), level)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        trials, a, b = pick_draws(count, generator, self.trials, *self._shapes())
        return generator.binomial(trials.astype(int), generator.beta(a, b)).astype(np.float64)


@dataclass(frozen=True)
class _Positive(_SingleTarget):
    """A positive target whose logarithm, in each draw, is location + spread × a standard variable."""

    locations: Components
    spreads: Components

    def _scores(self, y: Cells) -> Components:
        return (np.log(np.maximum(y[..., None], _TINY)) - self.locations) / self.spreads

    def _halved(self, level: float, low: Components, high: Components) -> Cells:
        """Find a quantile by bisection, given that its logarithm lies between `low` and `high`."""
        low, high = low.min(axis=2), high.max(axis=2)
        for _ in range(_N_HALVINGS):
            middle = (low + high) / 2
            is_reached = self.cdf(np.exp(middle)) >= level
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        return np.exp(high)


@dataclass(frozen=True)
class AmountMixture(_Positive):
    """The distribution of an amount that may be zero. In each draw it is zero, or else log-normal."""

    chances: Components  # the probability that the amount is above zero

    def draw_moments(self) -> tuple[Components, Components]:
        mean = self.chances * np.exp(self.locations + self.spreads**2 / 2)
        return mean, mean**2 * (np.exp(self.spreads**2) / self.chances - 1)

    def draw_log_probs(self, y: Cells) -> Components:
        density = np.log(self.chances / (y[..., None] * self.spreads * np.sqrt(2 * np.pi))) - self._scores(y) ** 2 / 2
        return np.where(y[..., None] > 0, density, np.log((y[..., None] == 0) * (1 - self.chances + 1e-12)))

    def cdf(self, y: Cells) -> Cells:
        return np.where(y < 0, 0, np.mean(1 - self.chances * special.ndtr(-self._scores(y)), axis=2))

    def quantile(self, level: float) -> Cells:
        above = self._halved(level, self.locations - _REACH * self.spreads, self.locations + _REACH * self.spreads)
        return np.where(1 - self.chances.mean(axis=2) >= level, 0, above)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        locations, spreads, chances = pick_draws(count, generator, self.locations, self.spreads, self.chances)
        return generator.lognormal(locations, spreads) * (generator.random(chances.shape) < chances)


@dataclass(frozen=True)
class LifetimeMixture(_Positive):
    """The distribution of a lifetime: in each draw, a Weibull whose hazard has a gamma-distributed factor.

    `frailties` is that factor's variance. At 1, the result is log-logistic.
    """

    frailties: Components

    def _hazards(self, scores: Components) -> Components:
        """Return the cumulative hazard at these standardised log times."""
        inside = np.minimum(scores, 100)
        return (np.log1p(self.frailties * np.exp(inside)) + scores - inside) / self.frailties

    @staticmethod
    def _standard(levels: np.ndarray | float, frailties: np.ndarray) -> np.ndarray:
        return np.log(np.expm1(-frailties * np.log1p(-levels)) / frailties)

    def draw_moments(self) -> tuple[Components, Components]:
        """Estimate the moments from quantiles, which keeps them finite under a heavy tail."""
        standard = self._standard(_LEVELS, self.frailties[..., None])
        values = np.exp(self.locations[..., None] + self.spreads[..., None] * standard)
        return values.mean(axis=3), values.var(axis=3)

    def draw_log_probs(self, y: Cells) -> Components:
        scores = self._scores(y)
        logs = scores - (1 + self.frailties) * self._hazards(scores) - np.log(self.spreads * y[..., None])
        return np.where(y[..., None] > 0, logs, -np.inf)

    def chance_above(self, y: Cells) -> Cells:
        return np.exp(-self._hazards(self._scores(y))).mean(axis=2)

    def cdf(self, y: Cells) -> Cells:
        return np.where(y > 0, -np.expm1(-self._hazards(self._scores(y))).mean(axis=2), 0)

    def quantile(self, level: float) -> Cells:
        logs = self.locations + self.spreads * self._standard(level, self.frailties)
        return np.exp(logs[..., 0]) if logs.shape[2] == 1 else self._halved(level, logs, logs)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        locations, spreads, frailties = pick_draws(count, generator, self.locations, self.spreads, self.frailties)
        return np.exp(locations + spreads * self._standard(generator.random(locations.shape), frailties))
