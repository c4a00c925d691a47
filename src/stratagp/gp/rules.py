"""Approximates non-Gaussian likelihoods by Gaussian observations (`Sites`).

Censored values and binary classes use expectation propagation, and counts use variational inference.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int
from scipy import special

from stratagp.common.shapes import Column
from stratagp.core.parameters import replace
from stratagp.gp.kernel import Hyperparameters
from stratagp.gp.posterior import Posterior
from stratagp.gp.sites import Places, Sites, settled
from stratagp.gp.solution import Normals, Values

_DAMPING = 0.7
# A site's least precision, as a share of its cavity's (the leave-one-out distribution). The variance of a weaker site
# would swamp the cavity's in float32.
_FAINTEST = 1e-3
_N_NEWTON_STEPS, _LEAST_INFORMATION = 6, 1e-4


class Truncated(NamedTuple):
    """Normal distributions, each truncated to the values below its limit (side -1) or above it (side 1)."""

    centre: Values
    std: Values
    limit: Values
    side: Values

    @property
    def _room(self) -> Values:
        # The standardised distance from the limit to the centre, positive on the allowed side. Below -100 the moments
        # would lose their precision, and the value lies on the limit in any case.
        return np.maximum(self.side * (self.centre - self.limit) / self.std, -100)

    @property
    def log_chance(self) -> Values:
        """The log probability of the allowed side, before truncation."""
        return special.log_ndtr(self._room)

    def _value(self, inwards: Values) -> Values:
        return self.limit + self.side * self.std * (self._room + inwards)

    def moments(self) -> Normals:
        hazard = np.exp(-0.5 * self._room**2 - self.log_chance) / np.sqrt(2 * np.pi)
        return Normals(self._value(hazard), self.std**2 * np.clip(1 - hazard * (hazard + self._room), 1e-6, 1 - 1e-6))

    def draws(self, noise: Values, generator: np.random.Generator) -> tuple[Values, Values]:
        """Draw each value, and return the draw in two forms.

        The first is for training, and is shrunk towards its mean until its variance is at most `noise`. The second is
        the draw itself.
        """
        levels = self.log_chance - generator.exponential(size=self.limit.shape)
        drawn, (mean, variance) = self._value(-special.ndtri_exp(levels)), self.moments()
        return mean + (drawn - mean) * np.minimum(np.sqrt(noise / variance), 1), drawn


class Limits(NamedTuple):
    """Censored observations: f plus noise lies below each limit (side -1), on it (0) or above it (1).

    With all limits at 0, this is the probit likelihood.
    """

    limits: Values
    sides: Values

    def take(self, rows: Places | slice) -> Self:
        return self._replace(limits=self.limits[rows], sides=self.sides[rows])

    def first_sites(self, depth: float, weight: Column, groups: Int[np.ndarray, " rows"] | None = None) -> Sites:
        """Return starting sites: each censored value lies `depth` beyond its limit, with a std of `depth`."""
        return Sites(self.limits + depth * self.sides, weight, (depth * self.sides) ** 2, groups)

    def posterior(self, sites: Sites, left_out: Normals) -> Truncated:
        return Truncated(left_out.mean, np.sqrt(np.maximum(left_out.variance - sites.variance, 1e-12)), *self)

    def updated(self, sites: Sites, left_out: Normals, kernel: Hyperparameters) -> Sites:
        cavity, is_hidden = self.posterior(sites, left_out), self.sides != 0
        mean, variance = cavity.moments()
        new = np.maximum(1 / variance - cavity.std**-2, _FAINTEST * cavity.std**-2)
        old = 1 / np.where(is_hidden, sites.variance, 1)
        precision = _DAMPING * new + (1 - _DAMPING) * old
        shift = _DAMPING * (new * mean + (mean - cavity.centre) / cavity.std**2) + (1 - _DAMPING) * old * sites.targets
        targets = np.where(is_hidden, shift / precision, self.limits)
        return replace(sites, targets=targets, variance=is_hidden / precision)


def propagate(like: Posterior, limits: Limits, depth: float, n_sweeps: int) -> tuple[Posterior, Truncated]:
    """Run expectation propagation on censored values. Return the resulting GP, and the posterior of each value.

    The GP `like` supplies the kernel, the inputs and the rows' weights. Each censored value starts `depth` beyond its
    limit, with a std of `depth`.
    """
    prior = like.kernel.upper_triangle(like.scaled(like.x))
    first = limits.first_sites(depth, like.sites.weight, like.sites.groups)
    sites, solution = settled(prior, like.kernel, first, limits, n_sweeps)
    left_out = solution.leave_one_out(sites.targets)
    return replace(like, sites=sites, prepared=None).prepare(), limits.posterior(sites, left_out)


class Tallies(NamedTuple):
    """Poisson counts with the mean sizes × exp(η), or binomial counts of `sizes` trials with the logit η.

    Here η = offsets + unit × f. The kernel's noise is a part of f, and so models overdispersion.
    """

    counts: Values
    sizes: Values
    offsets: Values
    unit: float
    are_trials: bool

    def take(self, rows: Places | slice) -> Self:
        return self._replace(counts=self.counts[rows], sizes=self.sizes[rows], offsets=self.offsets[rows])

    def _expected(self, mean: Values, variance: Values) -> tuple[Values, Values]:
        """Return the expected count for a normal η, and its derivative with respect to η's mean."""
        if not self.are_trials:
            return (count := self.sizes * np.exp(np.minimum(mean + variance / 2, self.offsets + 30))), count
        softening = np.sqrt(1 + np.pi / 8 * variance)
        share = special.expit(mean / softening)
        return self.sizes * share, self.sizes * share * (1 - share) / softening

    def sites_given(self, cavity: Normals, weight: Column, groups: Int[np.ndarray, " rows"] | None = None) -> Sites:
        """Return the Gaussian site that best approximates each count's likelihood, given its prior, the `cavity`.

        Newton's method starts between the cavity's mean and the η that the count alone suggests.
        """
        prior, precision = self.offsets + self.unit * cavity.mean, 1 / (self.unit**2 * cavity.variance)
        rest = self.sizes - self.counts + 0.1 if self.are_trials else self.sizes
        own = self.counts * (rest / (self.sizes + 0.1) if self.are_trials else 1)
        mean = prior + (np.log((self.counts + 0.1) / rest) - prior) * own / (own + precision)
        count, slope = self._expected(mean, 0 * mean)
        for _ in range(_N_NEWTON_STEPS):
            mean = mean + np.clip((self.counts - count - precision * (mean - prior)) / (precision + slope), -1, 1)
            count, slope = self._expected(mean, np.minimum(1 / (precision + slope), 4))
        slope = np.maximum(slope, _LEAST_INFORMATION)
        targets = mean + (self.counts - count) / slope - self.offsets
        return Sites(targets / self.unit, weight, 1 / (self.unit**2 * slope), groups)

    def updated(self, sites: Sites, left_out: Normals, kernel: Hyperparameters) -> Sites:
        cavity = Normals(left_out.mean, np.maximum(left_out.variance - sites.variance, kernel.noise + 1e-6))
        return self.sites_given(cavity, sites.weight, sites.groups)
