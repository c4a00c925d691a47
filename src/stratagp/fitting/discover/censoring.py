"""Filling in censored targets, from a small GP that is fitted to the limits by expectation propagation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Int
from scipy import special

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import row_blocks
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.fitting.discover.pilot import PILOT_ROWS, Pilot
from stratagp.gp import Posterior, Sites
from stratagp.gp.rules import Limits, Truncated
from stratagp.gp.solution import Solution

_HURDLES = np.linspace(0, 1.5, 16)  # the candidate shifts for `hurdle`, in standard deviations of the target
_HURDLE_COST = 1.0  # in nats for each standard deviation of shift


def hurdle(solution: Solution, y: Column, pile: Bool[np.ndarray, " rows"], edge: float, side: float) -> float:
    """Return how much further beyond the bound `edge` to put the latent values of the rows that lie on it.

    `pile` marks those rows. The shift is the one with which a normal model best predicts which rows are on the bound.
    It is zero if the other values come right up to the bound, and large if they keep away from it.
    """

    def score(depth: float) -> float:
        moved = y + side * depth * pile
        errors = moved - solution._replace(white=solution.whitener @ moved).leave_one_out(moved).mean
        beyond, variance = side * (moved - errors - edge), np.mean(errors**2)
        # The variance is estimated mainly from rows predicted near the bound, since only their outcome is in doubt.
        variance = np.average(errors**2, weights=np.exp(-0.5 * beyond**2 / variance) + 1e-12)
        return special.log_ndtr(np.where(pile, beyond, -beyond) / np.sqrt(variance)).sum() - depth * _HURDLE_COST

    return side * max(_HURDLES, key=score)


@dataclass(frozen=True)
class _Posterior:
    """A small GP for one censored target, given a sample of the rows."""

    gp: Posterior
    hurdles: dict[float, float]  # maps each bound on which rows lie to the extra shift that `hurdle` found for it

    def shifts(self, limits: Column) -> Column:
        """Return the extra shift from `hurdle` for each limit that is a bound with rows on it, and zero for other
        limits.
        """
        return sum((shift * (limits == edge) for edge, shift in self.hurdles.items()), 0 * limits)

    def of_new(self, x: Rows, weight: Column, limits: Column, sides: Column) -> Truncated:
        """Return the distribution of the censored values of rows that the GP has not seen."""
        parts = [self.gp.marginals(x[block]) for block in row_blocks(len(x), PILOT_ROWS)]
        centre, variance = map(np.concatenate, zip(*parts, strict=True))
        kernel = self.gp.kernel
        return Truncated(centre, np.sqrt(variance + kernel.group_variance + kernel.noise / weight), limits, sides)


@dataclass(frozen=True)
class Imputer:
    """Replaces each censored cell with a draw from its posterior."""

    posteriors: dict[int, _Posterior]  # by output
    seed: int
    # The filled-in targets of the rows that were given to `fit`. The first has draws that are shrunk towards their
    # means, and the second has the draws themselves. See `Truncated.draws`.
    for_training: Cells
    for_judging: Cells

    @classmethod
    def fit(
        cls,
        rows: Batch,
        censoring: Cells,
        piled: Cells,
        groups: Int[np.ndarray, " rows"] | None,
        categories: Sequence[range],
        seed: int,
    ) -> Self:
        """Fit a GP to each censored target. `piled` equals `censoring` for cells on a bound, and is zero for limits."""
        generator, posteriors, filled = np.random.default_rng(seed), {}, np.array([rows.y, rows.y])
        for output in np.flatnonzero(censoring.any(axis=0)).tolist():
            limits, sides = rows.y[:, output], censoring[:, output]
            some, others = np.split(generator.permutation(np.flatnonzero(rows.observed[:, output])), [PILOT_ROWS])
            hidden, others, weight = some[sides[some] != 0], others[sides[others] != 0], rows.weight
            sets = None if groups is None else groups[some]
            _, gp, found = Pilot.censored(
                rows.x[some], Limits(limits[some], sides[some]), weight[some], sets, categories
            )
            drawn = Truncated(*(part[sides[some] != 0] for part in found))
            filled[:, hidden, output] = drawn.draws(gp.kernel.noise / weight[hidden], generator)
            hurdles = {}
            for side in (-1, 1):
                if (pile := piled[some, output] == side).any():
                    edge = limits[some][pile][0]
                    on_draws = replace(gp, sites=Sites.of(filled[0, some, output], weight[some], sets), prepared=None)
                    hurdles[edge] = hurdle(on_draws.solution, on_draws.sites.targets, pile, edge, side)
            posteriors[output] = posterior = _Posterior(gp, hurdles)
            if len(others):
                found = posterior.of_new(rows.x[others], weight[others], limits[others], sides[others])
                filled[:, others, output] = found.draws(gp.kernel.noise / weight[others], generator)
            filled[..., output] += posterior.shifts(limits) * np.abs(sides)
        return cls(posteriors, seed, *filled)

    def __call__(self, rows: Batch, censoring: Cells) -> Batch:
        """Fill in the censored cells of further rows, such as a stream's.

        If a target had no censored cells in `fit`, there is no GP for it, and a limit is taken as the value.
        """
        y, generator = rows.y.copy(), np.random.default_rng([self.seed, len(rows.y), int(np.count_nonzero(censoring))])
        for output, posterior in self.posteriors.items():
            if len(hidden := np.flatnonzero(censoring[:, output])):
                ones = np.ones(len(hidden))
                found = posterior.of_new(rows.x[hidden], ones, y[hidden, output], censoring[hidden, output])
                drawn = found.draws(posterior.gp.kernel.noise * ones, generator)[0]
                y[hidden, output] = drawn + posterior.shifts(found.limit)
        return rows._replace(y=y)
