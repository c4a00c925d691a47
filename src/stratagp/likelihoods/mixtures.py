"""Predictive distributions for one block of rows, as mixtures over a model's draws. All are NumPy float64."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from stratagp.common.shapes import Cells, PerOutput

Components = Float[np.ndarray, "#rows #outputs #draws"]
Scales = Float[np.ndarray, "#outputs nodes"]
ByNode = Float[np.ndarray, "#rows #outputs #draws #nodes"]
MOST_HALLEY_STEPS, MOST_QUANTILE_STEPS = 20, 200


def student_scales(df: Float[np.ndarray, " outputs"], n_nodes: int = 10) -> tuple[Scales, Scales]:
    """Return the variance factors and the weights of a mixture of normals that approximates Student's t.

    t is a normal whose precision is Gamma(df/2, df/2). This is the trapezoid rule in the log precision.
    """
    return _student_scales(tuple(df.tolist()), n_nodes)


@lru_cache(maxsize=64)
def _student_scales(df: tuple[float, ...], n_nodes: int) -> tuple[Scales, Scales]:
    half = np.minimum(df, 1e4) / 2
    ends = (np.log(special.gammaincinv(half, tail) / half) for tail in (1e-5, 1 - 1e-4))
    log_precision = np.linspace(*ends, n_nodes, axis=1)  # type: ignore[call-overload]
    weights = special.softmax(half[:, None] * (log_precision - np.exp(log_precision)), axis=1)
    return np.exp(-log_precision), weights


def _by_node(values: Scales | ByNode) -> ByNode:
    return values[None, :, None, :] if values.ndim == 2 else values


def total_variance(means: Components, variances: Components) -> Cells:
    """Return the variance of a mixture in which all draws are equally likely."""
    return variances.mean(axis=2) + means.var(axis=2)


class Bracket(NamedTuple):
    """A guess at each cell's quantile, with limits between which the quantile is known to lie."""

    low: Cells
    guess: Cells
    high: Cells


class Mixture(ABC):
    """The distribution of some rows' outputs, as a mixture in which all of a model's draws are equally likely."""

    @abstractmethod
    def draw_moments(self) -> tuple[Components, Components]:
        """Return the mean and the variance within each draw."""

    @abstractmethod
    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        """Return the joint log density of each row's outputs, leaving out those that are NaN.

        Where `censoring` is -1 or 1, a cell counts with the probability of lying below or above its value.
        """

    @abstractmethod
    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        """Return the probability that all of a row's outputs lie within their limits, which are included."""

    @abstractmethod
    def cdf(self, y: Cells) -> Cells: ...

    @abstractmethod
    def quantile(self, level: float) -> Cells: ...

    @abstractmethod
    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]: ...

    def crps(self, y: Cells) -> Cells:
        """Return the continuous ranked probability score, E|Y - y| - E|Y - Y'| / 2, as twice the mean pinball loss."""
        levels = (np.arange(50) + 0.5) / 50
        errors = np.stack([y - self.quantile(level) for level in levels], axis=2)
        return 2 * np.mean(errors * (levels - (errors < 0)), axis=2)

    def mean(self) -> Cells:
        return self.draw_moments()[0].mean(axis=2)

    def mean_and_variance(self) -> tuple[Cells, Cells]:
        means, variances = self.draw_moments()
        return means.mean(axis=2), total_variance(means, variances)

    def variance(self) -> Cells:
        return self.mean_and_variance()[1]

    def counted(self, y: Cells) -> Bool[np.ndarray, "rows outputs"]:
        """Mark the cells of y that `log_prob` includes."""
        return ~np.isnan(y)


class IndependentGivenTheDraw(Mixture):
    """A mixture whose outputs are independent within each draw."""

    @abstractmethod
    def draw_log_probs(self, y: Cells) -> Components: ...

    @abstractmethod
    def draw_log_tails(self, y: Cells, side: Cells | float) -> Components:
        """Return the log probability of a value below y, where `side` is -1, or above it, where it is 1."""

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        filled = np.where(np.isnan(y), 0, y)
        terms = self.draw_log_probs(filled)
        if np.any(censoring):
            terms = np.where(np.expand_dims(censoring, -1), self.draw_log_tails(filled, censoring), terms)
        joint = np.where(np.isnan(y)[..., None], 0, terms).sum(axis=1)
        return special.logsumexp(joint, axis=1) - np.log(joint.shape[1])

    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        outside = np.exp(self.draw_log_tails(low[None], -1)) + np.exp(self.draw_log_tails(high[None], 1))
        return np.prod(np.maximum(1 - outside, 0), axis=1).mean(axis=1)


def pick_draws(count: int, generator: np.random.Generator, *parameters: np.ndarray) -> list[np.ndarray]:
    """Pick a random draw for each sample and row, and return each parameter there, as (count, rows, outputs)."""
    parameters = np.broadcast_arrays(*parameters)
    rows, _, draws = parameters[0].shape
    chosen: Int[np.ndarray, "count rows"] = generator.integers(draws, size=(count, rows))
    return [parameter[np.arange(rows), :, chosen] for parameter in parameters]


@dataclass(frozen=True)
class NormalMixture(IndependentGivenTheDraw):
    """A mixture in which each draw is Σ_k weights_k N(means + shifts_k × √heavy, variances + factors_k × heavy).

    Each k is called a node, and `heavy` is the part of the variance that the nodes rescale. With one node, a draw is
    normal. The nodes' parameters are either the same for all rows, or have all four axes.
    """

    means: Components
    variances: Components
    heavy: Components = field(default_factory=lambda: np.zeros((1, 1, 1)))
    factors: Scales | ByNode = field(default_factory=lambda: np.ones((1, 1)))
    weights: Scales | ByNode = field(default_factory=lambda: np.ones((1, 1)))
    shifts: ByNode | None = None  # with a weighted mean of zero

    @property
    def node_weights(self) -> ByNode:
        return _by_node(self.weights)

    def node_means(self) -> ByNode:
        means = self.means[..., None]
        return means if self.shifts is None else means + np.sqrt(self.heavy)[..., None] * self.shifts

    def node_variances(self) -> Float[np.ndarray, "rows outputs draws nodes"]:
        return self.variances[..., None] + self.heavy[..., None] * _by_node(self.factors)

    def _stds(self) -> Float[np.ndarray, "rows outputs draws nodes"]:
        return np.sqrt(self.node_variances())

    def _average(self, values: Float[np.ndarray, "rows outputs draws nodes"]) -> Cells:
        return np.sum(values * self.node_weights, axis=3).mean(axis=2)

    def _errors(self, y: Cells) -> Float[np.ndarray, "rows outputs draws #nodes"]:
        return y[..., None, None] - self.node_means()

    def draw_moments(self) -> tuple[Components, Components]:
        squares = _by_node(self.factors) + (0 if self.shifts is None else self.shifts**2)
        return self.means, self.variances + self.heavy * np.sum(squares * self.node_weights, axis=3)

    def draw_log_probs(self, y: Cells) -> Components:
        stds = self._stds()
        log_probs = -0.5 * (self._errors(y) / stds) ** 2 - np.log(stds * np.sqrt(2 * np.pi))
        return special.logsumexp(log_probs + np.log(self.node_weights), axis=3)

    def draw_log_tails(self, y: Cells, side: Cells | float) -> Components:
        log_tails = special.log_ndtr(-np.expand_dims(side, (-1, -2)) * self._errors(y) / self._stds())
        return special.logsumexp(log_tails + np.log(self.node_weights), axis=3)

    def overshoot(self, edge: PerOutput, side: int) -> tuple[Components, Components]:
        """Return, for each draw, the mean and mean square of how far the value lies beyond a finite `edge`."""
        stds, is_open = self._stds(), np.isinf(edge)
        beyond = -side * self._errors(np.where(is_open, 0, edge)[None]) / stds
        chance = special.ndtr(beyond)
        excess = beyond * chance + np.exp(-0.5 * beyond**2) / np.sqrt(2 * np.pi)
        weights = self.node_weights * ~is_open[:, None, None]
        return np.sum(weights * stds * excess, axis=3), np.sum(weights * stds**2 * (beyond * excess + chance), axis=3)

    def cdf(self, y: Cells) -> Cells:
        return np.minimum(self._average(special.ndtr(self._errors(y) / self._stds())), 1)

    def quantile(self, level: float) -> Cells:
        if level > 0.5:
            # Mirror the distribution, since the normal cdf is computed most precisely in its lower tail.
            mirrored = replace(self, means=-self.means, shifts=None if self.shifts is None else -self.shifts)
            return -mirrored.quantile(1 - level)
        stds = self._stds()
        by_node = self.node_means() + stds * special.ndtri(level)
        start = Bracket(by_node.min(axis=(2, 3)), self._average(by_node), by_node.max(axis=(2, 3)))
        return self.searched(partial(self._narrowed, stds, level), start)

    def _narrowed(self, stds: np.ndarray, level: float, old: Bracket, trusts_slope: Any) -> tuple[Bracket, Any]:
        """Narrow the search for a quantile by a step of Halley's method, or by bisection if that would leave the
        bracket.

        Return the new bracket, and whether any cell needs more steps.
        """
        z = self._errors(old.guess) / stds
        excess, densities = self._average(special.ndtr(z)) - level, np.exp(-0.5 * z * z) / stds
        density = np.maximum(self._average(densities), 1e-200)
        low, high = np.where(excess < 0, old.guess, old.low), np.where(excess < 0, old.high, old.guess)
        step = np.sqrt(2 * np.pi) * excess / density
        bend = np.clip(0.5 * step * self._average(densities * z / stds) / density, -0.5, 0.5)
        guess = old.guess - step / (1 + bend)
        is_usable = (low <= guess) & (guess <= high) & trusts_slope
        # Each step cubes the error, so after a step from this close no further check is needed.
        is_near = (np.abs(excess) <= 1e-4 * level) & is_usable
        is_settled = is_near | (np.abs(excess) <= 1e-10 * level) | (high - low <= 1e-15 * np.abs(old.guess))
        guess = np.where(is_usable, guess, np.where(is_settled, old.guess, (low + high) / 2))
        return Bracket(np.where(is_settled, guess, low), guess, np.where(is_settled, guess, high)), np.any(~is_settled)

    @staticmethod
    def searched(narrowed: Callable[[Bracket, Any], tuple[Bracket, Any]], bracket: Bracket) -> Cells:
        """Narrow the bracket until every cell has settled, and return the quantiles."""
        for iteration in range(MOST_QUANTILE_STEPS):
            bracket, goes_on = narrowed(bracket, iteration < MOST_HALLEY_STEPS)
            if not goes_on:
                break
        return bracket.guess

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        means, stds, below = np.broadcast_arrays(self.node_means(), self._stds(), np.cumsum(self.node_weights, axis=3))
        n_rows, n_outputs, n_draws, n_nodes = means.shape
        cells = np.arange(n_rows)[:, None], np.arange(n_outputs), generator.integers(n_draws, size=(count, n_rows, 1))
        levels = generator.random((count, n_rows, n_outputs))
        nodes = sum((levels > below[*cells, node] for node in range(n_nodes - 1)), 0)
        return generator.normal(means[*cells, nodes], stds[*cells, nodes])

    def crps(self, y: Cells) -> Cells:
        stds, errors = self._stds(), self._errors(y)
        z = errors / stds
        to_target = self._average(
            errors * special.erf(z / np.sqrt(2)) + 2 * stds * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        )
        # E|Y - Y'| / 2 = ∫ F (1 - F), on a grid that is fine in the bulk and coarse in the tails.
        centre, scale = self.mean(), np.sqrt(self._average(self._errors(self.mean()) ** 2) + self._average(stds) ** 2)
        grid, step = np.linspace(-5, 5, 81, retstep=True)
        between = np.zeros_like(centre)
        for point in grid:
            below = self._average(special.ndtr(self._errors(centre + scale * np.sinh(point)) / stds))
            between += below * (1 - below) * scale * np.cosh(point) * step
        return to_target - between


@dataclass(frozen=True)
class CountMixture(IndependentGivenTheDraw):
    """Each draw is a negative binomial, with variance mean + dispersion × mean²."""

    means: Components
    dispersions: Components

    def _size_and_chance(self) -> tuple[Components, Components]:
        return 1 / self.dispersions, 1 / (1 + self.dispersions * self.means)

    @property
    def _nbinom(self) -> Any:
        from scipy.stats import nbinom  # It takes half a second to import, and only counts need it.

        return nbinom

    def draw_moments(self) -> tuple[Components, Components]:
        return self.means, self.means + self.dispersions * self.means**2

    def draw_log_probs(self, y: Cells) -> Components:
        return self._nbinom.logpmf(y[..., None], *self._size_and_chance())

    def draw_log_tails(self, y: Cells, side: Cells | float) -> Components:
        counts = self._nbinom(*self._size_and_chance())
        return np.where(
            np.expand_dims(side, -1) < 0, counts.logcdf(np.ceil(y[..., None]) - 1), counts.logsf(y[..., None])
        )

    def cdf(self, y: Cells) -> Cells:
        return self._nbinom.cdf(y[..., None], *self._size_and_chance()).mean(axis=2)

    def quantile(self, level: float) -> Cells:
        mean, variance = self.mean_and_variance()
        # Cantelli's inequality gives the upper end of the bracket.
        high = np.minimum(np.ceil(mean + np.sqrt(variance * level / (1 - level))), 2.0**52)
        low = np.full_like(high, -1)
        while np.any(high - low > 1):
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        means, dispersions = pick_draws(count, generator, self.means, self.dispersions)
        rates = generator.gamma(1 / dispersions, means * dispersions)
        return generator.poisson(np.minimum(rates, 1e18)).astype(np.float64)
