"""The emulator's model: a weighted ensemble of exact GPs, each with its own input warp or its own cliff.

A cliff is a boundary in the inputs across which the function jumps.
"""

from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import BaseSamples, Inputs, Outputs
from stratagp.core.parameters import Part, map_parts
from stratagp.gp import Posterior
from stratagp.gp.cliff import Cliff
from stratagp.gp.posterior import Draws
from stratagp.models.base import ByDraw, Model
from stratagp.models.modes import Functions, Modes

MOST_RUNS = 4000
# Solvers predict at most this many rows at a time. Larger batches skip the extra work that makes the mean smooth to its
# last digits.
_SOLVER_ROWS = 128


class Component(Part):
    """One exact GP of an ensemble.

    If it has a `cliff`, the side of the cliff (-1 or 1) is one more input of the GP, so that the function can jump.
    """

    last: Posterior
    cliff: Cliff | None = None
    inflation: float = 1.0  # A factor on the predictive variance.

    def _sides(self, x: Rows) -> list[Rows]:
        """Return the GP's inputs for each side of the cliff, or x alone if there is no cliff."""
        return [x] if self.cliff is None else [np.hstack([x, np.full((len(x), 1), side)]) for side in (-1, 1)]

    def given_side(self, x: Rows) -> tuple[Float[np.ndarray, "draws rows outputs"], Column, Column | float]:
        """Return the GP's mean, its variance and the factor on that variance, for inputs that include the side."""
        mean, variance = self.last.marginals(x)
        if len(x) <= _SOLVER_ROWS and self.last.kernel.smoothness > 0.5 and mean.dtype == np.float64:
            mean = self.last.smooth_mean(x)
        return mean.reshape(1, len(x), -1), variance.astype(np.float64), self.inflation

    def modes(self, x: Rows) -> Modes:
        """Return the prediction at x as a mixture, with a normal for each side of the cliff, weighted by its chance."""
        parts, chances = [], [np.ones(len(x))] if self.cliff is None else ndtr(self.cliff.scores(x)[0] * np.c_[[-1, 1]])
        for rows, chance in zip(self._sides(x), chances, strict=True):
            means, variance, factor = self.given_side(rows)
            variance = variance * factor
            parts.append(Modes(*np.broadcast_arrays(chance[:, None] / len(means), means, variance[:, None])))
        return Modes.joined(parts, np.ones(len(parts)))

    def function_draws(self, count: int, generator: np.random.Generator) -> Functions:
        """Draw `count` whole functions, each with its own position of the cliff, as one function of x."""
        streams = generator.spawn(3)
        deviations = self.last.deviations(count, streams[0])
        moves = self.cliff and self.cliff.latent.deviations(count, streams[1])

        blurs = streams[2].normal(size=(count, 1)) * (self.cliff.blur if self.cliff else 0)

        def given_side(x: Rows) -> Draws:
            means, _, factor = self.given_side(x)
            spread = np.sqrt(factor + np.zeros(len(x)))[:, None] * deviations(x).reshape(count, len(x), -1)
            return means[np.arange(count) % len(means)] + spread

        def of_rows(x: Rows) -> Draws:
            if not (self.cliff and moves):
                return given_side(x)
            scores, std = self.cliff.scores(x)
            return np.where((scores + (moves(x) + blurs) / std < 0)[..., None], *map(given_side, self._sides(x)))

        return of_rows


class Ensemble(Part):
    """A weighted mixture of exact GPs for one target, at one level of fidelity.

    If there is a `cheaper` level, the components model the difference from its mean, and the means of all cheaper
    levels are extra inputs.
    """

    components: tuple[Component, ...]
    shares: Float[np.ndarray, " components"]
    cheaper: "Ensemble | None" = None

    def _inputs_and_base(self, x: Rows) -> tuple[Rows, Cells]:
        """Return the components' inputs, and the cheaper level's mean, to which their predictions are added."""
        if self.cheaper is None:
            return x, np.zeros((len(x), 1))
        return (inputs := self.cheaper.with_means(x)), inputs[:, -1:]

    def _modes(self, inputs: Rows, base: Cells) -> Modes:
        modes = Modes.joined([component.modes(inputs) for component in self.components], self.shares)
        return modes._replace(means=base + modes.means)

    def with_means(self, x: Rows) -> Rows:
        """Append to x a column with the predicted mean of each level of fidelity, from the cheapest up to this one."""
        inputs, base = self._inputs_and_base(x)
        return np.hstack([inputs, self._modes(inputs, base).mean_and_variance()[0]])

    def modes(self, x: Rows) -> Modes:
        """Return the prediction at x as a weighted mixture of normals."""
        return self._modes(*self._inputs_and_base(x))

    def function_draws(self, count: int, generator: np.random.Generator) -> Functions:
        """Draw `count` whole functions, each from a component that is picked by its weight, as one function of x."""
        streams = generator.spawn(len(self.components))
        chosen = np.searchsorted(np.cumsum(self.shares[:-1]), generator.random(count))
        drawn = [self.components[k].function_draws(np.sum(chosen == k), streams[k]) for k in np.unique(chosen)]
        places = np.argsort(np.argsort(chosen, kind="stable"))

        def of_rows(x: Rows) -> Draws:
            inputs, base = self._inputs_and_base(x)
            return base + np.concatenate([draws(inputs) for draws in drawn])[places]

        return of_rows


class CollapsedGP(Model):
    """The emulator, which has an `Ensemble` for each target, or for each principal component of a curve."""

    only_numpy: ClassVar[bool] = True

    ensembles: tuple[Ensemble, ...]

    @property
    def noise_width(self) -> int:
        return int(self.likelihood.takes_draws)

    @property
    def floats_per_row(self) -> int:
        return 32

    def prepare(self, dtype: str = "float64") -> Self:
        return map_parts(Posterior, lambda posterior: posterior.prepare(dtype), self)

    def signal_variance(self) -> Float[np.ndarray, ""]:
        return np.ones(())

    def marginals_by_draw(self, x: Inputs, base_samples: BaseSamples) -> tuple[ByDraw, ByDraw]:
        """Represent the exact mixture by equally weighted draws. Only the number of base samples is used."""
        draws = [ensemble.modes(x).as_draws(len(base_samples)) for ensemble in self.ensembles]
        mean, variance = (np.concatenate(parts, axis=2).transpose(1, 2, 0) for parts in zip(*draws, strict=True))
        return mean, variance

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        mean, variance = self.marginals_by_draw(x, base_samples[:1])
        return mean[..., 0], variance[..., 0]

    def function_draws(self, count: int, seed: int) -> Functions:
        """Draw `count` whole functions, and return a function from inputs to their values for each target."""
        streams = np.random.default_rng(seed).spawn(len(self.ensembles))
        drawn = [each.function_draws(count, own) for each, own in zip(self.prepare().ensembles, streams, strict=True)]
        return lambda x: self.likelihood.in_targets(np.dstack([draws(x) for draws in drawn]))
