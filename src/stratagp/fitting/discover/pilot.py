"""A quick exact GP on the smooth view, which estimates what must be known before the candidates are trained."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.runtime import one_blas_thread
from stratagp.gp import Hyperparameters, Posterior, Sites
from stratagp.gp.ascent import fit_kernel
from stratagp.gp.evidence import KernelPrior
from stratagp.gp.experts import condition
from stratagp.gp.rules import Limits, Truncated, propagate
from stratagp.gp.sites import SiteRule
from stratagp.gp.views import View

_LEAST_NOISE = 1e-6
_FIRST_DEPTH, _N_SWEEPS = 0.3, 8


class Pilot(NamedTuple):
    """For one target, with a random offset for each group if there are groups."""

    view: View
    kernel: Hyperparameters
    x: Rows
    sites: Sites

    @classmethod
    def fit(cls, view: View, x: Rows, sites: Sites, seed: int, rule: SiteRule | None = None) -> Self:
        prior = KernelPrior(
            view.smoothness, view.layout(x), least_noise=_LEAST_NOISE, has_groups=sites.groups is not None
        )
        with one_blas_thread():
            return cls(view, fit_kernel(prior, view(x), sites, seed, rule), x, sites)

    @property
    def posterior(self) -> Posterior:
        """For few rows."""
        return Posterior(*self).prepare()

    def group_offsets(self, is_seen: np.ndarray, n_groups: int) -> Float[np.ndarray, " groups"]:
        """Each group's posterior mean offset, given some of the rows."""
        sites, x = self.sites.take(np.flatnonzero(is_seen)), self.x[is_seen]
        assert sites.groups is not None
        residuals = (sites.targets - condition(self.view, self.kernel, x, sites).experts(x))[:, 0]
        precision = 1 / sites.noise(self.kernel)[0]
        totals, weights = (np.bincount(sites.groups, precision * values, n_groups) for values in (residuals, 1))
        return totals / (weights + 1 / self.kernel.group_variance)


def censored_pilot(
    view: View, x: Rows, limits: Limits, weight: Column, groups: Int[np.ndarray, " rows"] | None, seed: int
) -> tuple[Posterior, Truncated]:
    """For few rows: the GP under the censored likelihood, and what it makes of each row given the others."""
    as_columns = Limits(*(part[:, None] for part in limits))
    pilot = Pilot.fit(view, x, as_columns.first_sites(_FIRST_DEPTH, weight, groups), seed, as_columns)
    return propagate(Posterior(*pilot), limits, _FIRST_DEPTH, _N_SWEEPS)
