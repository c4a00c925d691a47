"""Sites are Gaussian pseudo-observations, one for each row. A GP conditions on them in place of its likelihood."""

from typing import Protocol, Self

import numpy as np
from jaxtyping import Int

from stratagp.common.shapes import Column
from stratagp.core.parameters import Part, replace
from stratagp.gp.kernel import Hyperparameters, Matrix
from stratagp.gp.solution import Normals, Solution, Values

Places = Int[np.ndarray, " some"]
# This share of the prior variance is added to the diagonal, so that noise-free data can still be factorised.
JITTER = 1e-10


class Sites(Part):
    """Gaussian observations of f. Each has the noise variance: the kernel's noise / `weight` + the known `variance`."""

    targets: Values
    weight: Column
    variance: Column
    groups: Int[np.ndarray, " rows"] | None = None

    @classmethod
    def of(cls, targets: Values, weight: Column | None = None, groups: Int[np.ndarray, " rows"] | None = None) -> Self:
        """Return the sites of ordinary measurements, which have no known variance of their own."""
        return cls(targets, np.ones(len(targets)) if weight is None else weight, np.zeros(len(targets)), groups)

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, rows: Places | slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if part is not None})

    def noise(self, kernel: Hyperparameters) -> Column:
        """Return each site's noise variance, which all outputs share."""
        return kernel.noise / self.weight + self.variance

    def share_group(self) -> Matrix | bool:
        """Return whether each pair of rows is in the same group."""
        return self.groups is not None and self.groups[:, None] == self.groups

    def solve(self, prior: Matrix, kernel: Hyperparameters) -> Solution:
        """Condition on the sites, given the `prior` covariance of f."""
        covariance = prior.copy()
        if self.groups is not None:
            covariance += kernel.group_variance * self.share_group()
        covariance.flat[:: len(self) + 1] += self.noise(kernel) + JITTER * prior.diagonal()
        return Solution.of(covariance, self.targets)


class SiteRule(Protocol):
    """A non-Gaussian likelihood of a table's rows, which can refine the sites that approximate it."""

    def take(self, rows: Places | slice) -> Self: ...

    def updated(self, sites: Sites, left_out: Normals, kernel: Hyperparameters) -> Sites:
        """Return improved sites, given the leave-one-out prediction of each site's target."""


def settled(
    prior: Matrix, kernel: Hyperparameters, sites: Sites, rule: SiteRule, n_sweeps: int
) -> tuple[Sites, Solution]:
    """Update the sites `n_sweeps` times by the `rule`, and return them with their solution."""
    solution = sites.solve(prior, kernel)
    for _ in range(n_sweeps):
        sites = rule.updated(sites, solution.leave_one_out(sites.targets), kernel)
        solution = sites.solve(prior, kernel)
    return sites, solution
