"""Fitting one exact GP to a simulator's runs, together with any bend of its inputs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.parameters import replace as changed
from stratagp.fitting.members.evidence import KernelPrior, Vector, most_probable
from stratagp.models.interpolants import Kriging, Lens
from stratagp.models.kriging import Observations

# The kernel is fitted to no more runs than this, and then conditioned on all.
MOST_FITTED_RUNS = 400
_COLUMN_STD, _SHARED_STDS = 1.2, (1.5, 3.0, 4.0, 3.0)
_MOST_BUMPS, _WIDE = 48, 30.0


class Runs(NamedTuple):
    """In a random order, with standardised results."""

    x: Rows
    y: Column
    weight: Column

    def take(self, rows: Int[np.ndarray, " some"] | slice) -> "Runs":
        return Runs(*(part[rows] for part in self))


class Fit(NamedTuple):
    kriging: Kriging
    parameters: Vector  # the kernel's, and then a weight for each way to bend
    evidence: float


@dataclass(frozen=True)
class Form:
    """What is fixed before a fit. `lens.shifts` holds the prior std of each shift."""

    lens: Lens
    smoothness: float
    usual_noise: float  # zero for a simulator that is exact
    least_noise: float = 0.0
    column_std: float = _COLUMN_STD
    inherited: Kriging | None = None
    multiple: float = 0.0

    @property
    def prior(self) -> KernelPrior:
        columns = np.arange(len(self.lens.linear_scales))
        return KernelPrior(
            *(self.smoothness, columns, columns, self.column_std, 0.0, self.least_noise),
            shared_stds=_SHARED_STDS,
            usual_noise=self.usual_noise,
        )

    def kriging(self, runs: Runs, parameters: Vector) -> Kriging:
        logs, weights = np.split(parameters, [sum(self.prior.sizes)])
        shifts = self.lens.shifts.copy()
        shifts[shifts != 0] *= weights
        kernel = tuple(map(np.asarray, self.prior.hyperparameters(logs)))
        return Kriging(changed(self.lens, shifts=shifts), kernel, *runs, self.inherited, self.multiple)

    def fit(self, runs: Runs, start: Vector, most_steps: int = 60) -> Fit:
        x, y, weight = runs.take(slice(MOST_FITTED_RUNS))
        bumps, inputs = np.nonzero(stds := self.lens.shifts)
        moves = np.eye(x.shape[1])[inputs], self.lens.bumps(x)[:, bumps] * stds[bumps, inputs]
        rows = Observations(changed(self.lens, shifts=0 * stds)(x), y[:, None], weight)
        known = None
        if self.inherited:
            seen = x[:, : self.inherited.x.shape[1]]
            known = self.multiple**2 * (self.inherited.posterior.covariance(seen, seen) + 1e-7 * np.eye(len(x)))
        parameters, evidence = most_probable(self.prior, rows, start, moves, most_steps, known)
        return Fit(self.kriging(runs, parameters), parameters, evidence)

    def best_fit(self, runs: Runs) -> Fit:
        """The evidence has several peaks: with a short lengthscale and a long one, and with noise and without."""
        starts = np.array([[-0.5, 0, -6, 0], [0.7, 0, 0, 0]])
        return max((self.fit(runs, start) for start in starts), key=lambda fit: fit.evidence)

    def _bent(self, centres: Rows, sharpness: Rows, size: float) -> "Form":
        shifts = size * (sharpness > 0) * self.lens.stationary_scales
        return replace(self, lens=changed(self.lens, centres=centres, sharpness=sharpness, shifts=shifts))

    def bent_by_column(self, x: Rows, count: int, size: float) -> "Form":
        """Each input is stretched along itself, as a logarithm or a power would."""
        inputs = np.repeat(np.eye(x.shape[1]), count, axis=0)
        places = np.linspace(x.min(axis=0), x.max(axis=0), count).T.reshape(-1, 1)
        spacing = np.maximum(np.ptp(x, axis=0), 1e-6) / (count - 1)
        return self._bent(inputs * places, inputs / spacing**2, size)

    def turned(self, size: float) -> "Form":
        """Each input adds to every other, so that a ridge may run aslant. The flank of a very wide bump is a line."""
        inputs = np.eye(len(self.lens.linear_scales))
        shifts = np.full(inputs.shape, size * _WIDE * np.exp(0.5))
        return replace(
            self, lens=changed(self.lens, centres=_WIDE * inputs, sharpness=inputs / _WIDE**2, shifts=shifts)
        )

    def bent_jointly(self, x: Rows, relevance: Float[np.ndarray, " width"], size: float) -> "Form":
        """A hidden GP in the inputs that matter, which can draw apart a region where the function is wild."""
        centres, matters = x[: min(len(x) // 3, _MOST_BUMPS)], relevance > 0.25 * relevance.max()
        radius = np.sqrt(12) * len(centres) ** (-1 / matters.sum())
        return self._bent(centres, np.tile(matters / radius**2, (len(centres), 1)), size)
