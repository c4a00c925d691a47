"""Fitting one exact GP to a simulator's runs, together with any warp of its inputs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.parameters import replace as changed
from stratagp.gp import Posterior, Sites
from stratagp.gp.evidence import KernelPrior, Layout, Vector, most_probable
from stratagp.gp.posterior import inherited_covariance
from stratagp.gp.warps import InputWarp

# The kernel is fitted to no more runs than this, and then conditioned on all.
MOST_FITTED_RUNS = 400
_COLUMN_STD, _SHARED_STDS = 1.2, (1.5, 3.0, 4.0, 3.0)
_MOST_BUMPS, _WIDE = 48, 30.0


class Runs(NamedTuple):
    """A simulator's runs in a random order, with standardised results."""

    x: Rows
    y: Column
    weight: Column

    def take(self, rows: Int[np.ndarray, " some"] | slice) -> "Runs":
        return Runs(*(part[rows] for part in self))


class Fit(NamedTuple):
    posterior: Posterior
    parameters: Vector  # the kernel's log parameters, and then a weight for each of the warp's shifts
    evidence: float


@dataclass(frozen=True)
class Template:
    """The structure and priors of an exact GP that is yet to be fitted. `warp.shifts` holds each shift's prior std."""

    warp: InputWarp
    smoothness: float
    usual_noise: float  # zero for a simulator that is exact
    least_noise: float = 0.0
    column_std: float = _COLUMN_STD
    inherited: Posterior | None = None
    multiple: float = 0.0

    @property
    def prior(self) -> KernelPrior:
        layout, noise = Layout.plain(len(self.warp.linear_scales)), (self.least_noise, self.usual_noise)
        return KernelPrior(self.smoothness, layout, self.column_std, 0.0, *noise, shared_stds=_SHARED_STDS)

    def posterior(self, runs: Runs, parameters: Vector) -> Posterior:
        logs, weights = np.split(parameters, [sum(self.prior.sizes)])
        shifts = self.warp.shifts.copy()
        shifts[shifts != 0] *= weights
        warp, kernel = changed(self.warp, shifts=shifts), self.prior.hyperparameters(logs)
        return Posterior(warp, kernel, runs.x, Sites.of(runs.y, runs.weight), self.inherited, self.multiple)

    def fit(self, runs: Runs, start: Vector, most_steps: int = 60) -> Fit:
        x, y, weight = runs.take(slice(MOST_FITTED_RUNS))
        bumps, inputs = np.nonzero(stds := self.warp.shifts)
        moves = np.eye(x.shape[1])[inputs], self.warp.bumps(x)[:, bumps] * stds[bumps, inputs]
        features, known = changed(self.warp, shifts=0 * stds)(x), inherited_covariance(self.inherited, self.multiple, x)
        parameters, evidence = most_probable(self.prior, features, Sites.of(y, weight), start, moves, most_steps, known)
        return Fit(self.posterior(runs, parameters), parameters, evidence)

    def best_fit(self, runs: Runs) -> Fit:
        """Fit from two starts and return the better fit, since the evidence often has several local maxima."""
        starts = np.array([[-0.5, 0, -6, 0], [0.7, 0, 0, 0]])
        return max((self.fit(runs, start) for start in starts), key=lambda fit: fit.evidence)

    def warped_by_column(self, x: Rows, count: int, size: float) -> "Template":
        """Return a template that can stretch each input along its own axis, as a logarithm or a power would."""
        return replace(self, warp=self.warp.with_bumps_along(x, np.arange(x.shape[1]), count, size, least_range=1e-6))

    def turned(self, size: float) -> "Template":
        """Return a template that can mix the inputs linearly, so that a ridge need not follow an axis.

        The mixing uses the sides of very wide bumps, which are nearly straight.
        """
        inputs = np.eye(len(self.warp.linear_scales))
        shifts = np.full(inputs.shape, size * _WIDE * np.exp(0.5))
        return replace(
            self, warp=changed(self.warp, centres=_WIDE * inputs, sharpness=inputs / _WIDE**2, shifts=shifts)
        )

    def warped_jointly(self, x: Rows, relevance: Float[np.ndarray, " width"], size: float) -> "Template":
        """Return a template that warps the relevant inputs jointly, to enlarge a region where f changes fast."""
        centres, matters = x[: min(len(x) // 3, _MOST_BUMPS)], relevance > 0.25 * relevance.max()
        radius = np.sqrt(12) * len(centres) ** (-1 / matters.sum())
        sharpness = np.tile(matters / radius**2, (len(centres), 1))
        shifts = size * (sharpness > 0) * self.warp.stationary_scales
        return replace(self, warp=changed(self.warp, centres=centres, sharpness=sharpness, shifts=shifts))
