"""A hidden unit that tells the sparse model on which side of a cliff (a jump in the target) a row lies."""

from typing import Any, Self

from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.modules import Module
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed
from stratagp.gp import Features, Hyperparameters, Posterior, Sites
from stratagp.gp.cliff import Cliff, reaches, side_scores
from stratagp.gp.kernel import INFINITELY_SMOOTH
from stratagp.gp.posterior import Prepared
from stratagp.gp.solution import Solution
from stratagp.gp.warps import InputWarp
from stratagp.layers.base import BaseSamples, Inputs

# The slope of the unit across the cliff. It is finite so that the mean over a few draws does not jump at each draw.
_STEEPNESS = 5.0


class CliffUnit(Module):
    """A hidden unit that gives -1 on one side of a cliff and 1 on the other, with a steep ramp between.

    It holds the arrays of a fitted `Cliff` that has an RBF kernel and no warp. They are `Fixed`, so training leaves
    them alone.
    """

    rows: Fixed
    sides: Fixed
    reaches: Fixed
    inverse_lengthscales: Fixed
    variance: Fixed
    linear_variances: Fixed
    whitener: Fixed
    white_values: Fixed

    @classmethod
    def of(cls, cliff: Cliff) -> Self:
        """Copy the arrays of a fitted `Cliff`."""
        kernel, rows = cliff.latent.kernel, (cliff.latent.x, cliff.sides, reaches(cliff.latent.x))
        arrays: tuple[Any, ...] = (
            *rows,
            kernel.inverse_lengthscales,
            kernel.variance,
            kernel.linear_variances,
            *cliff.latent.solution,
        )
        return cls(*map(Fixed, arrays))

    def _kernel_and_solution(self) -> tuple[Hyperparameters, Solution]:
        values: list[Any] = [part.value for part in (self.inverse_lengthscales, self.variance, self.linear_variances)]
        kernel = Hyperparameters(INFINITELY_SMOOTH, values[0], values[1], values[2], noise=0.0)
        return kernel, Solution(self.whitener.value, self.white_values.value)

    @property
    def cliff(self) -> Cliff:
        """The `Cliff` rebuilt from the stored arrays. It can predict, but its sites are not the fitted ones."""
        (kernel, solution), rows, sides = self._kernel_and_solution(), self.rows.value, self.sides.value
        prepared = Prepared(kernel.scaled(Features(rows, rows)), solution)
        return Cliff(
            Posterior(InputWarp.identity(rows.shape[1]), kernel, rows, Sites.of(sides), prepared=prepared), sides
        )

    def __call__(self, x: Inputs, base_samples: BaseSamples) -> Float[Array, "rows 1"]:
        (kernel, solution), rows = self._kernel_and_solution(), self.rows.value
        new, known = (kernel.scaled(Features(part, part)) for part in (x, rows))
        mean, variance = solution.marginals(kernel.covariance(new, known), kernel.variances(new))
        scores = side_scores(mean, xp.maximum(variance, 1e-5), x, rows, self.sides.value, self.reaches.value)
        return xp.clip(_STEEPNESS * (scores[:, None] + base_samples), -1, 1)
