"""Finds the seasons of a time series, and the times at which its level shifted, which are called shocks here.

Each is kept if it lowers the Bayesian information criterion of a regression with autocorrelated errors. So a slow drift
is mistaken for neither.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize_scalar

from stratagp.common.shapes import Column, Rows
from stratagp.core.batch import Batch
from stratagp.gp.deep.clock import Seasons, bends, waves

_FEWEST_TIMES, _MOST_TIMES, _MOST_EDGES = 12, 4000, 400
_MOST_SEASONS, _MOST_HARMONICS, _MOST_SHOCKS = 3, 10, 6
# The fewest periods that the series must span: for the first season, and for a further one that is not a calendar's.
_FEWEST_TURNS, _FEWEST_FURTHER_TURNS = 1.9, 6
_N_PEAKS, _OVERSAMPLING = 3, 6
_LEAST_GAIN, _FEW_TURNS_COST = 3.0, 12.0  # in nats
# The candidate ARMA models of the errors, as (moving-average, autoregressive) polynomials. A `memory` is an index here.
_MEMORIES = [
    ([1], [1]),
    ([1], [1, -0.5]),
    ([1, -0.6], [1, -0.9]),
    ([1], [1, -1]),
    ([1, -0.5], [1, -1]),
    ([1, -0.5], [1, -1.9, 0.9]),
]


def _series(rows: Batch, features: tuple[int, ...]) -> tuple[Column, Column]:
    """Return the distinct times, and the mean target at each after subtracting the other inputs' linear effect."""
    time, others = rows.x[:, features[0]], np.delete(rows.x, features, axis=1)
    weight = np.sqrt(rows.weight / (1 + rows.known_variance[:, 0]))
    known = np.c_[others, rows.x[:, features], np.ones(len(time))] * weight[:, None]
    slopes = np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T @ (weight * rows.y[:, 0]))
    times, places = np.unique(time.round(9), return_inverse=True)
    rest = rows.y[:, 0] - others @ slopes[: others.shape[1]]
    return times[-_MOST_TIMES:], (np.bincount(places, weight**2 * rest) / np.bincount(places, weight**2))[-_MOST_TIMES:]


@dataclass(frozen=True, eq=False)
class _Regression:
    """A regression of a series on a trend, seasons and jumps in level, with ARMA errors from `_MEMORIES`."""

    times: Column
    y: Column
    seasons: tuple[tuple[float, int], ...] = ()  # each one's period, and its number of harmonics
    shocks: tuple[float, ...] = ()

    @property
    def harmonics(self) -> tuple[Column, Column]:
        """The period and the order of each harmonic of the seasons."""
        pairs = [(period / order, order) for period, count in self.seasons for order in range(1, count + 1)]
        periods, orders = np.reshape(pairs, (-1, 2)).T
        return periods, orders

    def _whitened(self, values: np.ndarray, memory: int) -> np.ndarray:
        """Filter the values so that errors that follow `_MEMORIES[memory]` would become independent."""
        from scipy.signal import lfilter  # Importing it takes 0.3 s, and few fits need it.

        return lfilter(*_MEMORIES[memory][::-1], values, axis=0)[2:]

    @cached_property
    def _columns(self) -> Rows:
        """The design matrix: the trend, a step at each level shift, and then the seasons' sines and cosines."""
        times = self.times
        trend = np.c_[np.ones(len(times)), times, bends(times, times[[len(times) // 2]]), times[:, None] > self.shocks]
        return np.c_[trend, waves(times, self.harmonics[0])]

    @cached_property
    def shape(self) -> Float[np.ndarray, " waves"]:
        """The fitted weights of the seasons' sines and cosines, scaled to give the pattern a variance of about 1."""
        columns, y = self._whitened(self._columns, 1), self._whitened(self.y, 1)
        weights = np.linalg.lstsq(columns, y, rcond=1e-6)[0][3 + len(self.shocks) :]
        return weights / (np.linalg.norm(weights) / np.sqrt(2) + 1e-12)

    def _fit(self, memory: int) -> tuple[Rows, Column]:
        """Return an orthonormal basis of the whitened design matrix, and the residuals.

        One more column lets the seasons' amplitude change linearly with time.
        """
        growth = [self.times * (self._columns[:, -len(self.shape) :] @ self.shape)] if self.seasons else []
        basis = np.linalg.qr(self._whitened(np.column_stack([self._columns, *growth]), memory))[0]
        y = self._whitened(self.y, memory)
        return basis, y - basis @ (y @ basis)

    def cost_with(self, memory: int) -> float:
        """Return the Bayesian information criterion, in nats."""
        basis, errors = self._fit(memory)
        count, width = basis.shape
        variance = errors @ errors / max(count - width, 1e-9) + 1e-12
        charged = width + 2 * len(self.shocks)  # each shock's time counts as two more parameters
        return count / 2 * np.log(variance) + charged / 2 * (np.log(count) - 1)

    @cached_property
    def memory(self) -> int:
        return min(range(len(_MEMORIES)), key=self.cost_with)

    @cached_property
    def cost(self) -> float:
        return self.cost_with(self.memory)

    def _peaks(self, fewest_turns: float, step: float) -> Column:
        """Return the frequencies at which the errors have most power."""
        span, errors = np.ptp(self.times), self._fit(1)[1]
        turns = np.arange(fewest_turns, min(span / step, 2 * len(errors)) / 2 + 0.1, 1 / _OVERSAMPLING)
        blocks = np.array_split(turns, 1 + len(turns) // 512)
        power = np.hstack(
            [np.sum((errors @ waves(self.times[2:], span / own)).reshape(2, -1) ** 2, 0) for own in blocks]
        )
        peaks = np.flatnonzero((power >= np.roll(power, 1)) & (power >= np.roll(power, -1)))
        return turns[peaks[np.argsort(-power[peaks])[:_N_PEAKS]]] / span

    def most_harmonics(self, period: float) -> int:
        step = np.median(np.diff(self.times))
        return int(np.clip(min(period / step / 2 + 0.1, len(self.times) / 5), 1, _MOST_HARMONICS))

    def with_season(self, calendar: list[float]) -> tuple[float, "_Regression"]:
        """Add the best further season. Return the cost, with a penalty for the search, and the new regression."""
        span, step = np.ptp(self.times), np.median(np.diff(self.times))
        fewest_turns, tried = _FEWEST_FURTHER_TURNS if self.seasons else _FEWEST_TURNS, dict.fromkeys(calendar, 0.0)

        def adding(period: float, count: int) -> "_Regression":
            return replace(self, seasons=(*self.seasons, (period, min(count, self.most_harmonics(period)))))

        for peak in self._peaks(fewest_turns, step):
            # The strongest wave may be a harmonic of the season.
            for order in (order for order in (1, 2, 3) if peak / order * span >= fewest_turns):
                ends, options = (peak + np.array([-0.3, 0.3]) / span) / order, {"xatol": 0.005 / span}
                found = minimize_scalar(
                    lambda f, n=order + 1: adding(1 / f, n).cost_with(1), bounds=ends, options=options
                )
                # A whole number of steps is likelier than any other period.
                search = np.log(found.x * span) + _FEW_TURNS_COST / (found.x * span)
                tried = {1 / found.x: search + 4, max(round(1 / found.x / step), 2) * step: search} | tried
        costs = {}
        for period in (each for each in tried if np.all(np.abs(span / each - span / self.harmonics[0]) > 1)):
            for count in {min(count, self.most_harmonics(period)) for count in (1, 3, _MOST_HARMONICS)}:
                more = adding(period, count)
                costs[more] = more.cost_with(1) + tried[period]
        finalists = sorted(costs, key=costs.__getitem__)[:5]
        return min(
            ((each.cost + tried[each.seasons[-1][0]], each) for each in finalists),
            key=lambda pair: pair[0],
            default=(np.inf, self),
        )

    def with_shock(self) -> tuple[float, Self]:
        """Add the best further level shift, or pair of shifts that starts and ends a dip.

        Return the cost and the regression. No shift is put among the last few times, which are too few to show a new
        level.
        """
        edges = ((self.times[1:] + self.times[:-1]) / 2)[2 : -3 : -(-len(self.times) // _MOST_EDGES)]
        found = min(
            chain(*(self._with_shocks(edges, memory) for memory in {0, self.memory})), key=lambda each: each.cost
        )
        return found.cost, found

    def _with_shocks(self, edges: Column, memory: int) -> list[Self]:
        (basis, errors), steps = self._fit(memory), self._whitened(1.0 * (self.times[:, None] > edges), memory)
        steps -= basis @ (basis.T @ steps)
        pulls, gram = errors @ steps, steps.T @ steps
        sizes = gram.diagonal() + 1e-9
        pairs = np.triu((pulls[:, None] - pulls) ** 2 / np.maximum(sizes[:, None] + sizes - 2 * gram, 1e-9), 2)
        best = [np.argmax(pulls**2 / sizes)], list(np.unravel_index(pairs.argmax(), pairs.shape))
        return [replace(self, shocks=(*self.shocks, *edges[places])) for places in best]

    def improved(self, calendar: list[float]) -> "_Regression":
        """Add seasons and level shifts for as long as each clearly lowers the information criterion."""
        options = [self.with_season(calendar)] if len(self.seasons) < _MOST_SEASONS else []
        options += [self.with_shock()] if len(self.shocks) < _MOST_SHOCKS else []
        cost, best = min(options, key=lambda pair: pair[0], default=(np.inf, self))
        if cost >= self.cost - _LEAST_GAIN and not self.seasons and np.isfinite(options[0][0]):
            # A season and a temporary dip can hide each other, so the best season is also tried together with shocks.
            cost, best = options[0]
            for _ in range(_MOST_SHOCKS // 2):
                lower, more = best.with_shock()
                cost, best = (cost - best.cost + lower, more) if lower < best.cost else (cost, best)
        return best.improved(calendar) if cost < self.cost - _LEAST_GAIN else self


def find_seasons(rows: Batch, features: tuple[int, ...], calendar: list[float]) -> Seasons:
    """Find the first target's seasons and level shifts.

    `features` has the index of the time and of any cycles of a date. `calendar` lists periods, such as a week, that are
    tried without a penalty for the search.
    """
    found = _Regression(*_series(rows.take(rows.observed[:, 0] > 0), features))
    if len(found.times) >= _FEWEST_TIMES:
        found = found.improved(calendar)
    for _ in range(2 * bool(found.shocks and found.seasons)):
        # Shocks and seasons are searched for again in turn, since each was found with a poor estimate of the other.
        found = replace(replace(found, shocks=()).improved(calendar), seasons=()).improved(calendar)
    # Three more harmonics are kept than the criterion chose, since the model's prior shrinks any that are not needed.
    seasons = tuple((period, min(count + 3, found.most_harmonics(period))) for period, count in found.seasons)
    found = replace(found, seasons=seasons)
    return Seasons(*found.harmonics, found.shape if seasons else np.zeros(0), np.sort(found.shocks))
