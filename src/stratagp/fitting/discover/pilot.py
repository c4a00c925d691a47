"""The pilot: a quick exact GP on a few hundred rows, which estimates what must be known before a model is trained."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.runtime import one_blas_thread
from stratagp.gp import Hyperparameters, Posterior, Sites
from stratagp.gp.deep.clock import Clock
from stratagp.gp.evidence import KernelPrior, Vector, most_probable, most_probable_under
from stratagp.gp.rules import Limits, Truncated, propagate
from stratagp.gp.sites import Places, SiteRule
from stratagp.gp.warps import SoftScores

# The most rows on which a pilot is conditioned, and the most to which its kernel is fitted.
PILOT_ROWS, _FITTED_ROWS = 512, 200
# The starting points of a fit: the logarithms of the shared lengthscale, the variance, the noise and the linear term.
# Several are needed, since gradients would not lead to a short lengthscale or a strong linear term from far away.
_STARTS = (0, 0, 0, 0), (0, -2, 2.2, 0), (2, 0, 0, 0), (0, -2, -2, 6)


def _fitted_rows(sites: Sites) -> Places:
    """Return the indices of the rows to fit the kernel to: the first ones, or with groups random sets of four.

    Each set of four comes mostly from one group. So the rows cover many groups, and still show the similarity within
    each.
    """
    if sites.groups is None:
        return np.arange(min(len(sites), _FITTED_ROWS))
    turns = np.random.default_rng(0).random(len(sites))[np.arange(len(sites)) // 4]
    return np.argsort(sites.groups, kind="stable")[np.argsort(turns, kind="stable")[:_FITTED_ROWS]]


class Pilot(NamedTuple):
    """A kernel that suits one target. If the rows have groups, each group has a random offset."""

    inputs: SoftScores
    kernel: Hyperparameters
    parameters: Vector  # the kernel's log parameters, from which a similar fit can start

    @classmethod
    def fit(
        cls,
        x: Rows,
        sites: Sites,
        categories: Sequence[range] = (),
        clock: Clock | None = None,
        rule: SiteRule | None = None,
        like: "Pilot | None" = None,
    ) -> Self:
        """Find the most probable kernel.

        Args:
            x: the rows, in a random order.
            sites: their targets.
            categories: the features of each category, which share a lengthscale.
            clock: the trend and the seasons of a series. The Matérn term is then its short memory.
            rule: a likelihood that is not Gaussian. The sites follow it between rounds of the search.
            like: a pilot of a similar target on the same columns, from which the search starts.
        """
        inputs, rows, has_groups = SoftScores(clock), _fitted_rows(sites), sites.groups is not None
        layout = inputs.layout(x.shape[1], categories)
        prior = KernelPrior(0.5 if clock else 2.5, layout, least_noise=1e-6, has_groups=has_groups)
        features, sites, rule = inputs(x[rows]), sites.take(rows), rule and rule.take(rows)

        def merit(start: Vector) -> float:
            kernel = prior.hyperparameters(start)
            # A start with a short lengthscale is penalised, since it could explain noise as signal.
            return sites.solve(kernel.upper_triangle(kernel.scaled(features)), kernel).log_evidence - start[0] ** 2

        with one_blas_thread():
            starts = [np.pad(start, (0, len(prior.stds) - len(start))) for start in _STARTS]
            start = like.parameters if like else max(starts, key=merit)
            if rule:
                n_rounds = 2 if like else 4
                parameters = most_probable_under(rule, prior, features, sites, start, n_rounds, n_sweeps=2, n_steps=4)
            else:
                parameters, _ = most_probable(prior, features, sites, start, most_steps=8 if like else 16)
        return cls(inputs, prior.hyperparameters(parameters), parameters)

    def given(self, x: Rows, sites: Sites) -> Posterior:
        """Return the exact GP on these rows, of which there should be no more than `PILOT_ROWS`."""
        return Posterior(self.inputs, self.kernel, x, sites).prepare()

    @classmethod
    def censored(
        cls,
        x: Rows,
        limits: Limits,
        weight: Column,
        groups: Int[np.ndarray, " rows"] | None = None,
        categories: Sequence[range] = (),
        clock: Clock | None = None,
        like: "Pilot | None" = None,
    ) -> tuple[Self, Posterior, Truncated]:
        """Fit a censored target. Return the pilot, its GP, and each true value's distribution given the other rows."""
        first = limits.first_sites(depth := 0.3, weight, groups)
        pilot = cls.fit(x, first, categories, clock, limits, like)
        return pilot, *propagate(Posterior(pilot.inputs, pilot.kernel, x, first), limits, depth, n_sweeps=4)
