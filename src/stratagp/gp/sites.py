"""Sites are Gaussian pseudo-observations, one for each row. A GP conditions on them in place of its likelihood."""

from typing import Protocol, Self

import numpy as np
from jaxtyping import Float, Int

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
    variance: Float[np.ndarray, "rows *outputs"]  # with no axis for the outputs, they share one factorisation
    groups: Int[np.ndarray, " rows"] | None = None

    @classmethod
    def of(cls, targets: Values, weight: Column | None = None, groups: Int[np.ndarray, " rows"] | None = None) -> Self:
        """Return the sites of ordinary measurements, which have no known variance of their own."""
        return cls(targets, np.ones(len(targets)) if weight is None else weight, np.zeros(len(targets)), groups)

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, rows: Places | slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if part is not None})

    def noise(self, kernel: Hyperparameters) -> Float[np.ndarray, "factorisations rows"]:
        return kernel.noise / self.weight + np.atleast_2d(self.variance.T)

    def share_group(self) -> Matrix | bool:
        return self.groups is not None and self.groups[:, None] == self.groups

    def by_factorisation(self) -> Values | list[Values]:
        return [self.targets] if self.variance.ndim == 1 else self.targets.T[..., None]

    def solve(self, prior: Matrix, kernel: Hyperparameters) -> list[Solution]:
        """Condition on the sites, given the `prior` covariance of f.

        The list has one solution for all outputs, or one for each output if their variances differ.
        """
        noises, solutions = self.noise(kernel) + JITTER * prior.diagonal(), []
        for noise, targets in zip(noises, self.by_factorisation(), strict=True):
            covariance = prior.copy()
            if self.groups is not None:
                covariance += kernel.group_variance * self.share_group()
            covariance.flat[:: len(noise) + 1] += noise
            solutions.append(Solution.of(covariance, targets))
        return solutions

    def leave_one_out(self, solutions: list[Solution]) -> Normals:
        parts = map(Solution.leave_one_out, solutions, self.by_factorisation())
        return Normals(*(np.concatenate(moments, axis=-1) for moments in zip(*parts, strict=True)))


class SiteRule(Protocol):
    """A non-Gaussian likelihood of a table's rows, which can refine the sites that approximate it."""

    def take(self, rows: Places | slice) -> Self: ...

    def updated(self, sites: Sites, left_out: Normals, kernel: Hyperparameters) -> Sites:
        """Return improved sites, given the leave-one-out prediction of each site's target."""


def settled(
    prior: Matrix, kernel: Hyperparameters, sites: Sites, rule: SiteRule | None, n_sweeps: int
) -> tuple[Sites, list[Solution]]:
    """Update the sites `n_sweeps` times by the `rule`, if there is one, and return them with their solutions."""
    solutions = sites.solve(prior, kernel)
    if rule is None:
        return sites, solutions
    for _ in range(n_sweeps):
        sites = rule.updated(sites, sites.leave_one_out(solutions), kernel)
        solutions = sites.solve(prior, kernel)
    return sites, solutions
