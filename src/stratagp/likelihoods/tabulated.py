"""The predictive distribution of a likelihood of which only log p(y | f) is known. NumPy and float64 throughout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, ndtr

from stratagp.common.errors import InputError
from stratagp.common.shapes import Cells
from stratagp.core.arrays import row_blocks
from stratagp.core.quadrature import NORMAL_NODES, NORMAL_WEIGHTS, quasi_normals
from stratagp.likelihoods.mixtures import Components, IndependentGivenTheDraw, pick_draws

# A function from y and f to log p(y | f). They broadcast together, and have the outputs on their last axis.
LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
Points = Float[np.ndarray, "rows outputs draws points"]


def _both_ways(least: float, most: float, count: int) -> Float[np.ndarray, " 2*count+1"]:
    """Return zero and `count` offsets on each side of it, in a geometric series, so that they suit any scale."""
    offsets = np.geomspace(least, most, count)
    return np.concatenate([-offsets[::-1], [0], offsets])


# The table's values of f, from -26 to 26, and its quantile levels as normal scores.
_F_GRID, _SCORES = 4 * np.sinh(np.linspace(-2.56, 2.56, 513)), np.linspace(-6, 6, 241)
_COARSE_OFFSETS, _FINE_OFFSETS = _both_ways(1e-15, 1e15, 140), _both_ways(1e-13, 1e15, 1300)
_MOST_MISSING_MASS = 0.01
# Each row's cdf and quantiles come from this many quasi-random points, spread wider than normal to reach the tails.
_N_POINTS, _FEWEST_POINTS_PER_DRAW, _STRETCH = 8192, 32, 1.5
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(3)
_CELLS_PER_BLOCK = 32


def _mode(function: Callable[[np.ndarray], np.ndarray], grid: np.ndarray) -> np.ndarray:
    """Find where `function` is greatest along the first axis, by zooming in on the best point of a sorted grid."""
    for _ in range(18):
        values = function(grid)
        grid, best = np.broadcast_to(grid, values.shape), values.argmax(axis=0)[None]
        low, mode, high = (np.take_along_axis(grid, np.clip(best + k, 0, len(grid) - 1), 0)[0] for k in (-1, 0, 1))
        grid = np.concatenate([np.linspace(low, mode, 8, endpoint=False), np.linspace(mode, high, 9)])
    return mode


def _cells_of_y(
    log_density: LogDensity, f: Float[np.ndarray, "values outputs"], support: tuple[float, float], is_discrete: bool
) -> tuple[Float[np.ndarray, "cells+1 values outputs"], Float[np.ndarray, "cells values outputs"]]:
    """Cut the support into cells that are finest around the mode and zero, and return their edges and probabilities.

    A whole number k is spread evenly from k to k + 1, which makes every distribution a continuous one.
    """
    low, high = support[0], support[1] + is_discrete

    def at(y: np.ndarray) -> np.ndarray:
        return log_density(np.floor(y) if is_discrete else y, f)

    mode = _mode(at, np.unique(np.clip(_COARSE_OFFSETS, low, high))[:, None, None])
    around_zero = np.broadcast_to(_FINE_OFFSETS[::2, None, None], (len(_FINE_OFFSETS[::2]), *f.shape))
    edges = np.clip(np.sort(np.concatenate([mode + _FINE_OFFSETS[:, None, None], around_zero]), axis=0), low, high)
    edges = np.floor(edges) if is_discrete else edges
    widths, log_densities = np.diff(edges, axis=0), at((edges[1:] + edges[:-1]) / 2)
    return edges, widths * np.exp(np.where((widths > 0) & (log_densities < 600), log_densities, -np.inf))


@dataclass(frozen=True, eq=False)
class ConditionalTable:
    """The moments and quantiles of p(y | f) on a grid of f. Between and beyond its points they are linear in f."""

    log_density: LogDensity
    support: tuple[float, float]
    is_discrete: bool
    f: Float[np.ndarray, " values"]
    moments: Float[np.ndarray, "outputs values 2"]  # the mean and the variance
    quantiles: Float[np.ndarray, "outputs values scores"]

    @classmethod
    def of(cls, log_density: LogDensity, support: tuple[float, float], is_discrete: bool, n_outputs: int) -> Self:
        totals, moments = np.empty((n_outputs, len(_F_GRID))), np.empty((n_outputs, len(_F_GRID), 2))
        quantiles = np.empty((n_outputs, len(_F_GRID), len(_SCORES)))
        for block in row_blocks(len(_F_GRID), max(128 // n_outputs, 1)):
            with np.errstate(all="ignore"):
                edges, masses = _cells_of_y(log_density, np.tile(_F_GRID[block, None], n_outputs), support, is_discrete)
                totals[:, block], masses = masses.sum(axis=0).T, masses / masses.sum(axis=0)
                middles = (edges[1:] + edges[:-1] - is_discrete) / 2
                mean = np.sum(masses * middles, axis=0)
                moments[:, block] = np.stack([mean.T, np.sum(masses * (middles - mean) ** 2, axis=0).T], axis=2)
            cdf = np.cumsum(np.concatenate([0 * masses[:1], masses]), axis=0)
            for value, output in np.ndindex(mean.shape):
                own = np.interp(ndtr(_SCORES), cdf[:, value, output], edges[:, value, output])
                quantiles[output, block.start + value] = own
        # At an extreme f, a sound density may overflow or be too narrow for the cells.
        errors = np.nan_to_num(np.abs(totals - 1), nan=np.inf)
        is_sound = errors.max(axis=0) < _MOST_MISSING_MASS
        for value in np.flatnonzero(~is_sound & (np.abs(_F_GRID) < 1)):
            raise InputError(
                f"At f = {_F_GRID[value]:.2f}, the likelihood's exp(log_prob) adds up to "
                f"{totals[errors[:, value].argmax(), value]:.4g} over y, and not to 1. Include its normalising "
                "constant, and set the class's `support` and `is_discrete` if y cannot be every real number."
            )
        return cls(log_density, support, is_discrete, _F_GRID[is_sound], moments[:, is_sound], quantiles[:, is_sound])

    def _interpolated(self, table: np.ndarray, f: Points, columns: list[np.ndarray | int]) -> list[Points]:
        """Read some columns of a table at each f."""
        below = np.clip(np.searchsorted(self.f, f) - 1, 0, len(self.f) - 2)
        share = (f - self.f[below]) / np.diff(self.f)[below]
        start = (np.arange(len(table))[:, None, None] * len(self.f) + below) * table.shape[2]
        pairs = ((table.take(start + column), table.take(start + table.shape[2] + column)) for column in columns)
        return [first + share * (second - first) for first, second in pairs]

    def mean_and_variance(self, f: Points) -> tuple[Points, Points]:
        mean, variance = self._interpolated(self.moments, f, [0, 1])
        return np.clip(mean, *self.support), np.maximum(variance, 0)

    def quantile(self, f: Points, score: np.ndarray) -> Points:
        """Return the quantile of y given f, at the level Φ(score)."""
        place = np.interp(score, _SCORES, np.arange(len(_SCORES)))
        column = np.minimum(place.astype(int), len(_SCORES) - 2)
        lower, upper = self._interpolated(self.quantiles, f, [column, column + 1])
        y = lower + (place - column) * (upper - lower)
        return np.clip(np.floor(y) if self.is_discrete else y, *self.support)


@dataclass(frozen=True)
class TabulatedMixture(IndependentGivenTheDraw):
    """In each draw, f is normal and y follows the `table`."""

    f_means: Components
    f_variances: Components
    table: ConditionalTable

    def _by_blocks(self, compute: Callable[..., np.ndarray], *cells: Cells | float) -> np.ndarray:
        """Call `compute` with the means of f, their stds and the `cells` of a few rows at a time."""
        means, stds = np.broadcast_arrays(self.f_means, np.sqrt(self.f_variances))
        arrays = [means, stds, *(np.broadcast_to(each, means.shape[:2]) for each in cells)]
        blocks = row_blocks(len(means), max(_CELLS_PER_BLOCK // means.shape[1], 1))
        return np.concatenate([compute(*(array[block] for array in arrays)) for block in blocks])

    def _weighted_points(self, means: Components, stds: Components) -> tuple[Points, Float[np.ndarray, "draws points"]]:
        """Return values of y that represent each draw, and their weights, which sum to 1 within a draw."""
        n_draws = means.shape[2]
        # Each draw gets a power of two of points, since such a block of Sobol points is evenly spread by itself.
        count = max(1 << ((_N_POINTS - 1) // n_draws).bit_length(), _FEWEST_POINTS_PER_DRAW)
        normals = quasi_normals(n_draws * count, 2).T.reshape(2, n_draws, count)
        weights = np.exp(-0.5 * (_STRETCH**2 - 1) * np.sum(normals**2, axis=0))
        values = self.table.quantile(means[..., None] + stds[..., None] * _STRETCH * normals[0], _STRETCH * normals[1])
        return values, weights / weights.sum(axis=1, keepdims=True)

    def _sorted_points(self, means: Components, stds: Components) -> tuple[np.ndarray, np.ndarray]:
        """Return the points of all draws in rising order, and their weights, which sum to 1."""
        values, weights = self._weighted_points(means, stds)
        values = values.reshape(*means.shape[:2], -1)
        order = values.argsort(axis=2)
        return np.take_along_axis(values, order, axis=2), weights.ravel()[order] / len(weights)

    def draw_moments(self) -> tuple[Components, Components]:
        nodes = self.f_means[..., None] + np.sqrt(self.f_variances)[..., None] * NORMAL_NODES
        means, variances = self.table.mean_and_variance(nodes)
        mean = means @ NORMAL_WEIGHTS
        return mean, (variances + (means - mean[..., None]) ** 2) @ NORMAL_WEIGHTS

    def _log_integrals(self, means: Components, stds: Components, y: Cells) -> Components:
        """Return the log of the integral of p(y | f) N(f | mean, std²) over f.

        Either factor may be far narrower than the other. So the grid covers the normal, the f that best explains y, and
        the stretch between the two.
        """
        best = _mode(lambda f: self.table.log_density(y, f), _COARSE_OFFSETS[:, None, None])
        means, stds = means.transpose(2, 0, 1), stds.transpose(2, 0, 1)
        best_score = (best - means) / stds
        grids = (
            np.linspace(-8, 8, 17)[:, None, None, None] + 0 * means,
            np.linspace(0, best_score, 17),
            best_score + _both_ways(1e-6, 8, 24)[:, None, None, None],
        )
        edges = np.sort(np.concatenate(grids), axis=0)
        halves = np.diff(edges, axis=0) / 2
        scores = edges[:-1] + halves * (1 + _LEGENDRE_NODES.reshape(-1, 1, 1, 1, 1))
        with np.errstate(divide="ignore"):
            log_weights = np.log(halves * _LEGENDRE_WEIGHTS.reshape(-1, 1, 1, 1, 1) / np.sqrt(2 * np.pi))
        terms = self.table.log_density(y, means + stds * scores) - scores**2 / 2 + log_weights
        return logsumexp(terms, axis=(0, 1)).transpose(1, 2, 0)

    def draw_log_probs(self, y: Cells) -> Components:
        return self._by_blocks(self._log_integrals, y)

    def _draw_chances(self, y: Cells, side: Cells | float) -> Components:
        """Return the probability of a value strictly below y, where `side` is -1, or above it, where it is 1."""

        def of_rows(means: Components, stds: Components, y: Cells, side: Cells) -> Components:
            values, weights = self._weighted_points(means, stds)
            is_beyond = np.where(side[..., None, None] < 0, values < y[..., None, None], values > y[..., None, None])
            return np.sum(weights * is_beyond, axis=3)

        return self._by_blocks(of_rows, y, side)

    def draw_log_tails(self, y: Cells, side: Cells | float) -> Components:
        return np.log(np.maximum(self._draw_chances(y, side), 1e-300))

    def cdf(self, y: Cells) -> Cells:
        return np.where(np.isnan(y), np.nan, np.maximum(1 - self._draw_chances(y, 1.0).mean(axis=2), 0))

    def quantile(self, level: float) -> Cells:
        def of_rows(means: Components, stds: Components) -> Cells:
            values, weights = self._sorted_points(means, stds)
            place = np.sum(np.cumsum(weights[..., :-1], axis=2) < level, axis=2, keepdims=True)
            return np.take_along_axis(values, place, axis=2)[..., 0]

        return self._by_blocks(of_rows)

    def crps(self, y: Cells) -> Cells:
        def of_rows(means: Components, stds: Components, y: Cells) -> Cells:
            values, weights = self._sorted_points(means, stds)
            errors, levels = y[..., None] - values, np.cumsum(weights, axis=2) - weights / 2
            return 2 * np.sum(weights * errors * (levels - (errors < 0)), axis=2)

        return self._by_blocks(of_rows, y)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        means, variances = pick_draws(count, generator, self.f_means, self.f_variances)
        f = generator.normal(means, np.sqrt(variances))[..., None, None]
        return self.table.quantile(f, generator.normal(size=f.shape))[..., 0, 0]
