"""Censored targets: the posterior of each hidden value under the censored likelihood, by expectation propagation."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int
from scipy import special

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.batch import Batch
from stratagp.core.linalg import inverse_factor
from stratagp.fitting.design.pilot import Pilot
from stratagp.models.kriging import Observations
from stratagp.models.members import Matrix
from stratagp.models.views import View

_MOST_ROWS = 1536
_HURDLES = np.linspace(0, 1.5, 16)  # in standard deviations of the target
_N_KERNEL_FITS, _N_SWEEPS, _DAMPING = 3, 8, 0.7


class Truncated(NamedTuple):
    """Normals that are known to lie below their limit (side -1) or above it (side 1)."""

    centre: Column
    std: Column
    limit: Column
    side: Column

    @property
    def _room(self) -> Column:
        # Further out, the moments would lose their digits, and the value lies on the limit in any case.
        return np.maximum(self.side * (self.centre - self.limit) / self.std, -100)

    def _value(self, inwards: Column) -> Column:
        return self.limit + self.side * self.std * (self._room + inwards)

    def moments(self) -> tuple[Column, Column]:
        hazard = np.exp(-0.5 * self._room**2 - special.log_ndtr(self._room)) / np.sqrt(2 * np.pi)
        return self._value(hazard), self.std**2 * np.clip(1 - hazard * (hazard + self._room), 1e-6, 1 - 1e-6)

    def draws(self, noise: Column, generator: np.random.Generator) -> tuple[Column, Column]:
        """The same draw twice: with no more scatter than the noise, for training on, and with all of it."""
        levels = special.log_ndtr(self._room) - generator.exponential(size=len(self.limit))
        drawn, (mean, variance) = self._value(-special.ndtri_exp(levels)), self.moments()
        return mean + (drawn - mean) * np.minimum(np.sqrt(noise / variance), 1), drawn


def propagate(covariance: Matrix, y: Column, sides: Column) -> tuple[Truncated, Matrix, Column]:
    """For y ~ N(0, covariance): the censored cells' posteriors, and the inverse and the weights of the Gaussian fit."""
    hidden = np.flatnonzero(sides)
    # Each censored cell acts as a Gaussian observation of its hidden value. At first that is the limit.
    values, precision = y.copy(), np.full(len(hidden), 100 / covariance.diagonal().mean())
    for _ in range(_N_SWEEPS + 1):
        total = covariance.copy()
        total[hidden, hidden] += 1 / precision
        whitener = inverse_factor(total)
        weights, diagonal = whitener.T @ (whitener @ values), np.sum(whitener[:, hidden] ** 2, axis=0)
        centre, variance = values[hidden] - weights[hidden] / diagonal, np.maximum(1 / diagonal - 1 / precision, 1e-12)
        posterior = Truncated(centre, np.sqrt(variance), y[hidden], sides[hidden])
        mean, narrowed = posterior.moments()
        shift = _DAMPING * (mean / narrowed - centre / variance) + (1 - _DAMPING) * precision * values[hidden]
        precision = _DAMPING * (1 / narrowed - 1 / variance) + (1 - _DAMPING) * precision
        values[hidden] = shift / precision
    return posterior, whitener, weights


def hurdle(covariance: Matrix, y: Column, pile: Bool[np.ndarray, " rows"], edge: float, side: float) -> float:
    """How much further out the piled values must lie for a Gaussian fit to predict the pile as often as it occurs.

    That is nothing if values thin out towards the bound, and much if they are either on it or far from it.
    """
    whitener = inverse_factor(covariance)
    precision = whitener.T @ whitener
    for depth in _HURDLES:
        moved = y + side * depth * pile
        errors = precision @ moved / precision.diagonal()
        beyond, variance = side * (moved - errors - edge), np.mean(errors**2)
        # What counts is the size of the errors where the outcome is in doubt.
        variance = np.average(errors**2, weights=np.exp(-0.5 * beyond**2 / variance) + 1e-12)
        chances = special.ndtr(beyond / np.sqrt(variance))
        if chances.sum() + 0.5 * np.sqrt(chances @ (1 - chances)) >= pile.sum():
            break
    return side * depth


@dataclass(frozen=True)
class _Posterior:
    """Of one target, given a sample of the rows."""

    pilot: Pilot
    whitener: Matrix
    weights: Column
    hurdles: dict[float, float]  # by the value of each bound that has a pile

    def shifts(self, limits: Column) -> Column:
        return sum((shift * (limits == edge) for edge, shift in self.hurdles.items()), 0 * limits)

    def of_new(self, x: Rows, weight: Column, limits: Column, sides: Column) -> Truncated:
        kernel, centre, variance = self.pilot.kernel, [], []
        for part in np.array_split(np.arange(len(x)), -(-len(x) // _MOST_ROWS)):
            new = Observations(self.pilot.view(x[part]), limits[part, None], weight[part])
            cross = kernel.covariance(self.pilot.rows, new)
            centre.append(self.weights @ cross)
            variance.append(np.maximum(kernel.variances(new) - np.sum((self.whitener @ cross) ** 2, axis=0), 1e-12))
        return Truncated(np.concatenate(centre), np.sqrt(np.concatenate(variance)), limits, sides)


@dataclass(frozen=True)
class Imputer:
    """Puts a draw from its posterior in the place of each censored cell."""

    posteriors: dict[int, _Posterior]  # by output
    seed: int
    # For the rows that it was fitted to. See `Truncated.draws`.
    for_training: Cells
    for_judging: Cells

    @classmethod
    def fit(
        cls, view: View, rows: Batch, censoring: Cells, piled: Cells, groups: Int[np.ndarray, " rows"] | None, seed: int
    ) -> Self:
        """`piled` is `censoring` for the cells that lie on a bound, and zero for detection limits."""
        generator, posteriors, filled = np.random.default_rng(seed), {}, np.array([rows.y, rows.y])
        for output in np.flatnonzero(censoring.any(axis=0)).tolist():
            limits, sides = rows.y[:, output], censoring[:, output]
            some, others = np.split(generator.permutation(np.flatnonzero(rows.observed[:, output])), [_MOST_ROWS])
            hidden, others, weight = some[sides[some] != 0], others[sides[others] != 0], rows.weight
            # The kernel is fitted to the last draws, which is stochastic EM.
            for _ in range(_N_KERNEL_FITS if len(some) < _MOST_ROWS / 2 else 2):
                sets = None if groups is None else groups[some]
                pilot = Pilot.fit(view, rows.x[some], filled[0, some, output], weight[some], sets, seed)
                found, *solution = propagate(pilot.covariance(), limits[some], sides[some])
                filled[:, hidden, output] = found.draws(pilot.kernel.noise / weight[hidden], generator)
            hurdles = {}
            for side in (-1, 1):
                if (pile := piled[some, output] == side).any():
                    edge = limits[some][pile][0]
                    hurdles[edge] = hurdle(pilot.covariance(), filled[0, some, output], pile, edge, side)
            posteriors[output] = posterior = _Posterior(pilot, solution[0], solution[1], hurdles)
            if len(others):
                found = posterior.of_new(rows.x[others], weight[others], limits[others], sides[others])
                filled[:, others, output] = found.draws(pilot.kernel.noise / weight[others], generator)
            filled[..., output] += posterior.shifts(limits) * np.abs(sides)
        return cls(posteriors, seed, *filled)

    def __call__(self, rows: Batch, censoring: Cells) -> Batch:
        """For further rows, such as those of a stream. A limit in a target that had none is taken as the value."""
        y, generator = rows.y.copy(), np.random.default_rng([self.seed, len(rows.y), int(np.count_nonzero(censoring))])
        for output, posterior in self.posteriors.items():
            if len(hidden := np.flatnonzero(censoring[:, output])):
                ones = np.ones(len(hidden))
                found = posterior.of_new(rows.x[hidden], ones, y[hidden, output], censoring[hidden, output])
                drawn = found.draws(posterior.pilot.kernel.noise * ones, generator)[0]
                y[hidden, output] = drawn + posterior.shifts(found.limit)
        return rows._replace(y=y)
