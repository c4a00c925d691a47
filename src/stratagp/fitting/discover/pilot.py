"""A quick exact GP on the smooth view, which estimates what must be known before the candidates are trained."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Rows
from stratagp.core.runtime import one_blas_thread
from stratagp.gp import Hyperparameters, Posterior, Sites
from stratagp.gp.ascent import fit_kernel
from stratagp.gp.evidence import KernelPrior
from stratagp.gp.experts import condition
from stratagp.gp.views import View

_LEAST_NOISE = 1e-6


class Pilot(NamedTuple):
    """For one target, with a random offset for each group if there are groups."""

    view: View
    kernel: Hyperparameters
    x: Rows
    sites: Sites

    @classmethod
    def fit(cls, view: View, x: Rows, sites: Sites, seed: int) -> Self:
        prior = KernelPrior(
            view.smoothness, view.layout(x), least_noise=_LEAST_NOISE, has_groups=sites.groups is not None
        )
        with one_blas_thread():
            return cls(view, fit_kernel(prior, view(x), sites, seed), x, sites)

    @property
    def posterior(self) -> Posterior:
        """For few rows."""
        return Posterior(*self).prepare()

    def group_offsets(self, is_seen: np.ndarray, n_groups: int) -> Float[np.ndarray, " groups"]:
        """Each group's posterior mean offset, given some of the rows."""
        sites, x = self.sites.take(np.flatnonzero(is_seen)), self.x[is_seen]
        assert sites.groups is not None
        residuals = (sites.targets - condition(self.view, self.kernel, x, sites).experts(x))[:, 0]
        totals, weights = (np.bincount(sites.groups, sites.weight * values, n_groups) for values in (residuals, 1))
        return totals / (weights + self.kernel.noise / self.kernel.group_variance)
