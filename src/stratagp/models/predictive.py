"""The predictive distribution, in the target's own units."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.core.runtime import on_all_cores
from stratagp.encoding.target_columns import Measurements
from stratagp.encoding.target_scale import TargetScale
from stratagp.likelihoods.bounded import BoundedMixture
from stratagp.likelihoods.mixtures import Mixture, NormalMixture
from stratagp.likelihoods.rounded import RoundedMixture
from stratagp.likelihoods.transformed import TransformedMixture
from stratagp.likelihoods.wrapped import WrappedMixture

Cells = Float[np.ndarray, "rows *outputs"]
_MOST_CACHED_BYTES = 64 * 2**20


def _size(part: object) -> int:
    """Return the number of bytes that a mixture's arrays take."""
    return sum(map(_size, vars(part).values())) if isinstance(part, Mixture) else getattr(part, "nbytes", 0)


def _ready(mixture: Mixture, block: slice) -> Mixture:
    return mixture


def shaped(mixture: Mixture, units: TargetScale) -> Mixture:
    """Apply the target's transform, bounds and rounding to a mixture of normals. Any other is left unchanged."""
    if not isinstance(mixture, NormalMixture):
        return mixture
    if units.wraps_at is not None:
        return WrappedMixture(mixture)
    curve, bounds = units.shifted_log, units.bounds
    curved = mixture if curve is None else TransformedMixture(mixture, curve)
    bounded = curved if bounds is None else BoundedMixture(curved, bounds.standardised(units.centre, units.scale))
    return (
        bounded
        if units.step is None
        else RoundedMixture(bounded, -units.centre / units.scale, units.step / units.scale)
    )


def in_units(values: np.ndarray, units: TargetScale) -> np.ndarray:
    """Undo the standardisation, without letting floating-point error move a value off its bound."""
    y = units.centre + units.scale * values
    if (bounds := units.bounds) is None:
        return units.clipped(y)
    low, high, *_ = bounds.standardised(units.centre, units.scale)
    return np.where(values <= low, bounds.low, np.where(values >= high, bounds.high, units.clipped(y)))


def summary(mixture: Mixture, units: TargetScale, level: float | None = None) -> list[Cells]:
    """Return the mean and the standard deviation in the user's units, and then the ends of any central interval."""
    mean, variance = mixture.mean_and_variance()
    ends = () if level is None else ((1 - level) / 2, (1 + level) / 2)
    quantiles = [units.on_steps(in_units(mixture.quantile(end), units)) for end in ends]
    return [in_units(mean, units), units.scale * np.sqrt(variance), *quantiles]


class PredictiveDistribution:
    """The predicted distribution of the targets at each row, as `predict_distribution` returns it.

    Results have shape (rows,), or (rows, targets) for a model of several targets. Rows are worked through in blocks,
    so memory does not grow with their number.

    Attributes:
        align: if set, `log_prob`, `cdf` and `crps` pass y through it first, as to match a frame's columns by name.
    """

    def __init__(
        self,
        blocks: Sequence[slice],
        mixture_of: Callable[[slice], Mixture],
        units: TargetScale,
        align: Callable[..., ArrayLike | Measurements] | None = None,
    ) -> None:
        self._blocks, self._mixture_of, self.align = blocks, mixture_of, align
        self._units, self._centre, self._scale = units, units.centre, units.scale
        self._shape = (blocks[-1].stop, len(units.centre))
        self._cache: dict[int, Mixture] = {}
        self._cached_bytes = 0
        self._generator = np.random.default_rng(0)

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return f"PredictiveDistribution(rows={self._shape[0]}, outputs={self._shape[1]})"

    def _mixture(self, block: slice) -> Mixture:
        if (mixture := self._cache.get(block.start)) is None:
            mixture = shaped(self._mixture_of(block), self._units)
            if self._cached_bytes < _MOST_CACHED_BYTES:
                self._cache[block.start] = mixture
                self._cached_bytes += _size(mixture)
        return mixture

    def _mixtures(self) -> Iterator[tuple[slice, Mixture]]:
        return ((block, self._mixture(block)) for block in self._blocks)

    def blocks(self) -> Iterator[tuple[slice, "PredictiveDistribution"]]:
        """Go through a large table block by block, so that several summaries share one pass through the model.

        Yields:
            A slice of the rows, and the distribution of those rows.
        """
        for block, mixture in self._mixtures():
            rows = [slice(0, block.stop - block.start)]
            yield block, PredictiveDistribution(rows, partial(_ready, mixture), self._units, self.align)

    def _squeezed(self, cells: np.ndarray) -> np.ndarray:
        return cells[..., 0] if self._shape[1] == 1 else cells

    def _gather(self, count: int, compute: Callable[[Mixture, slice], ArrayLike]) -> Float[np.ndarray, "count ..."]:
        """Collect `count` results for each cell, from a function of one block's mixture and its rows."""
        results = np.empty((count, *self._shape))

        def fill(block: slice) -> None:
            results[:, block] = compute(self._mixture(block), block)

        on_all_cores(fill, self._blocks)
        return self._squeezed(results)

    def _standardised(self, y: ArrayLike | Measurements) -> Measurements:
        """Check the shape of y, and return it standardised, with a column for each target."""
        given = y if self.align is None else self.align(y)
        values, censoring = given if isinstance(given, Measurements) else (np.asarray(given, np.float64), 0.0)
        if values.shape == self._shape[:1] and self._shape[1] == 1:
            values = values[:, None]
        if values.shape not in ((), self._shape):
            expected = self._shape[:1] if self._shape[1] == 1 else self._shape
            raise InputError(f"y must be one number or have shape {expected}, not {values.shape}.")
        standard = (values - self._centre) / self._scale
        return Measurements(np.broadcast_to(standard, self._shape), np.broadcast_to(censoring, self._shape))

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        return in_units(values, self._units)

    def summary(self, level: float) -> Float[np.ndarray, "4 rows *outputs"]:
        """Compute the mean, the standard deviation and a central interval, in one pass over the rows.

        Args:
            level: the share of the probability that the interval holds.

        Returns:
            The means, standard deviations, lower ends and upper ends, stacked along a first axis.
        """
        return self._gather(4, lambda mixture, _: summary(mixture, self._units, level))

    def mean_and_std(self) -> tuple[Cells, Cells]:
        """Compute the mean and the standard deviation, in one pass over the rows.

        Returns:
            Two arrays of shape (rows,), or (rows, targets).
        """
        mean, std = self._gather(2, lambda mixture, _: summary(mixture, self._units))
        return mean, std

    @property
    def mean(self) -> Cells:
        """The expected value of each target, of shape (rows,) or (rows, targets)."""
        return self._gather(1, lambda mixture, _: self._in_units(mixture.mean()))[0]

    @property
    def std(self) -> Cells:
        """The standard deviation of each target, of shape (rows,) or (rows, targets)."""
        return self._gather(1, lambda mixture, _: self._scale * np.sqrt(mixture.variance()))[0]

    def quantile(self, q: ArrayLike) -> Float[np.ndarray, "..."]:
        """Compute the value below which a given share of the probability lies.

        Args:
            q: that share, strictly between 0 and 1, or a list of such shares.

        Returns:
            An array of shape (rows,) or (rows, targets). A list of shares adds a first axis.
        """
        levels = np.asarray(q, np.float64)
        if not np.all((levels > 0) & (levels < 1)):
            raise InputError(f"A quantile's level must lie strictly between 0 and 1, not {q!r}.")
        values = self._gather(levels.size, lambda m, _: [self._in_units(m.quantile(p)) for p in levels.flat])
        return self._units.on_steps(values).reshape(*levels.shape, *values.shape[1:])

    def interval(self, level: float = 0.95) -> tuple[Cells, Cells]:
        """Compute the central interval, which leaves equal probabilities below and above it.

        Args:
            level: the share of the probability that it holds.

        Returns:
            The lower ends and the upper ends, each of shape (rows,) or (rows, targets).
        """
        check_level("An interval's level", level)
        lower, upper = self.quantile([(1 - level) / 2, (1 + level) / 2])
        return lower, upper

    def cdf(self, y: ArrayLike) -> Cells:
        """Compute the probability that each target is at or below y.

        Args:
            y: one number, or one for each row and target.

        Returns:
            The probabilities, of shape (rows,) or (rows, targets).
        """
        standard = self._standardised(y).values
        return self._gather(1, lambda mixture, block: mixture.cdf(standard[block]))[0]

    def crps(self, y: ArrayLike) -> Cells:
        """Compute the continuous ranked probability score, which is like an absolute error for a whole distribution.

        Args:
            y: the true values, one for each row and target.

        Returns:
            The scores in the targets' units, of shape (rows,) or (rows, targets). Lower is better.
        """
        standard = self._standardised(y).exact
        return self._gather(1, lambda mixture, block: self._scale * mixture.crps(standard[block]))[0]

    def log_prob(self, y: ArrayLike | Measurements) -> Float[np.ndarray, " rows"]:
        """Compute the log density of each row's targets together.

        Args:
            y: the true values, one for each row and target. NaN cells are left out. A limit such as "<0.5", and a
                value that is piled on a bound, count with their probability.

        Returns:
            An array of shape (rows,), with NaN for a row that has no value.
        """
        standard, censoring = self._standardised(y)
        if (bounds := self._units.bounds) is not None:
            censoring = np.where(
                censoring, censoring, bounds.standardised(self._centre, self._scale).censoring(standard)
            )

        def of_block(mixture: Mixture, targets: Cells, sides: Cells) -> Float[np.ndarray, " rows"]:
            counted = mixture.counted(targets)
            log_probs = mixture.log_prob(targets, sides) - (counted & (sides == 0)) @ np.log(self._scale)
            return np.where(counted.any(axis=1), log_probs, np.nan)

        return np.concatenate(
            [of_block(mixture, standard[rows], censoring[rows]) for rows, mixture in self._mixtures()]
        )

    def chance_between(self, low: ArrayLike, high: ArrayLike) -> Float[np.ndarray, " rows"]:
        """Compute the probability that all targets of a row lie within their limits at once.

        Args:
            low: the least allowed value of each target, or -inf.
            high: the greatest allowed value of each target, or inf.

        Returns:
            The probabilities, of shape (rows,).
        """
        ends = [(np.asarray(end, np.float64) - self._centre) / self._scale for end in (low, high)]
        return np.concatenate([mixture.chance_between(*ends) for _, mixture in self._mixtures()])

    def sample(self, n: int, random_state: int | np.random.Generator | None = None) -> Float[np.ndarray, "n ..."]:
        """Draw values of the targets. A row's targets are drawn together, and different rows independently.

        Args:
            n: the number of samples for each row.
            random_state: a seed or a generator. Without one, every distribution object starts from the same seed,
                and later calls continue from there.

        Returns:
            An array of shape (n, rows), or (n, rows, targets).
        """
        if n < 1:
            raise InputError(f"The number of samples must be at least 1, not {n}.")
        generator = self._generator if random_state is None else np.random.default_rng(random_state)
        samples = np.empty((n, *self._shape))
        for block, mixture in self._mixtures():
            samples[:, block] = self._in_units(mixture.sample(n, generator))
        return self._squeezed(self._units.on_steps(samples))
