"""An emulator: for each target, or each latent function of a curve, a weighted set of interpolants. All in NumPy."""

from collections.abc import Callable
from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Column, Rows
from stratagp.core.parameters import Part, map_parts
from stratagp.layers.base import BaseSamples, Inputs, Outputs
from stratagp.likelihoods.emulated import Curves, Emulated
from stratagp.models.base import ByDraw, Model
from stratagp.models.interpolants import Components, Interpolant, Kriging
from stratagp.models.kriging import Draws

MOST_RUNS = 4000


class Ensemble(Part):
    """With a `cheaper` fidelity, the members model the change from its mean, and see every cheaper level's mean."""

    members: tuple[Interpolant, ...]
    shares: Float[np.ndarray, " members"]
    cheaper: "Ensemble | None" = None

    def _inputs_and_base(self, x: Rows) -> tuple[Rows, Column]:
        if self.cheaper is None:
            return x, np.zeros(len(x))
        return (inputs := self.cheaper.with_means(x)), inputs[:, -1]

    def _mixed(self, inputs: Rows, base: Column) -> Components:
        parts = [member.components(inputs) for member in self.members]
        weighted = [part._replace(shares=share * part.shares) for part, share in zip(parts, self.shares, strict=True)]
        shares, means, variances = map(np.vstack, zip(*weighted, strict=True))
        return Components(shares, base + means, variances)

    def with_means(self, x: Rows) -> Rows:
        """x, and then each level's mean up to this one's."""
        inputs, base = self._inputs_and_base(x)
        return np.c_[inputs, self._mixed(inputs, base).mean_and_variance()[0]]

    def components(self, x: Rows) -> Components:
        return self._mixed(*self._inputs_and_base(x))

    def function_draws(self, count: int, generator: np.random.Generator) -> Callable[[Rows], Draws]:
        streams = generator.spawn(len(self.members))
        chosen = np.searchsorted(np.cumsum(self.shares[:-1]), generator.random(count))
        drawn = {k: self.members[k].function_draws(np.sum(chosen == k), streams[k]) for k in set(chosen.tolist())}

        def of_rows(x: Rows) -> Draws:
            inputs, base = self._inputs_and_base(x)
            values = np.tile(base, (count, 1))
            for member, draws in drawn.items():
                values[chosen == member] += draws(inputs)
            return values

        return of_rows


class Emulator(Model):
    likelihood: Emulated | Curves
    ensembles: tuple[Ensemble, ...]

    @property
    def noise_width(self) -> int:
        # A draw for each of a long curve's values would cost too much.
        return int(not isinstance(self.likelihood, Curves))

    @property
    def floats_per_row(self) -> int:
        return 32

    def prepare(self) -> Self:
        return map_parts(Kriging, Kriging.prepare, self)

    def signal_variance(self) -> Float[np.ndarray, ""]:
        return np.ones(())

    def marginals_by_draw(self, x: Inputs, base_samples: BaseSamples) -> tuple[ByDraw, ByDraw]:
        """The draws are strata of the exact mixture, so only the number of base samples matters."""
        draws = [ensemble.components(np.asarray(x)).as_draws(len(base_samples)) for ensemble in self.ensembles]
        mean, variance = np.transpose(draws, (1, 3, 0, 2))
        return mean, variance

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        mean, variance = self.marginals_by_draw(x, base_samples[:1])
        return mean[..., 0], variance[..., 0]

    def function_draws(self, count: int, seed: int) -> Callable[[Rows], Float[np.ndarray, "draws rows outputs"]]:
        streams = np.random.default_rng(seed).spawn(len(self.ensembles))
        drawn = [each.function_draws(count, own) for each, own in zip(self.prepare().ensembles, streams, strict=True)]
        return lambda x: self.likelihood.in_targets(np.dstack([draws(x) for draws in drawn]))
