"""An emulator: for each target, or each latent function of a curve, a weighted set of interpolants. All in NumPy."""

from collections.abc import Callable
from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.core.parameters import Part, map_parts
from stratagp.layers.base import BaseSamples, Inputs, Outputs
from stratagp.likelihoods.emulated import Curves, Emulated
from stratagp.models.base import ByDraw, Model
from stratagp.models.interpolants import Components, Interpolant, Kriging, nearness
from stratagp.models.kriging import Column, Draws
from stratagp.models.views import Rows

MOST_RUNS = 4000


class Ensemble(Part):
    """With a `cheaper` fidelity, that one's mean is one more input of the members."""

    members: tuple[Interpolant, ...]
    shares: Float[np.ndarray, " members"]
    cheaper: "Ensemble | None" = None

    def _mixed(self, x: Rows) -> Components:
        parts = [member.components(x) for member in self.members]
        weighted = [part._replace(shares=share * part.shares) for part, share in zip(parts, self.shares, strict=True)]
        return Components(*map(np.vstack, zip(*weighted, strict=True)))

    def _with_cheaper(self, x: Rows) -> tuple[Rows, Column, Column]:
        """The members' inputs, the cheaper level's std, and the std that it causes away from this level's runs."""
        assert self.cheaper is not None
        mean, variance = self.cheaper.components(x).mean_and_variance()
        std, runs = np.sqrt(variance), self.members[0].last.x[:, : x.shape[1]]
        above, below = (self._mixed(np.c_[x, mean + sign * std]).mean_and_variance()[0] for sign in (1, -1))
        return np.c_[x, mean], std, (above - below) / 2 * (1 - nearness(x, runs).max(axis=1))

    def components(self, x: Rows) -> Components:
        if self.cheaper is None:
            return self._mixed(x)
        x, _, inherited = self._with_cheaper(x)
        mixed = self._mixed(x)
        return mixed._replace(variances=mixed.variances + inherited**2)

    def function_draws(self, count: int, generator: np.random.Generator) -> Callable[[Rows], Draws]:
        *streams, of_cheaper = generator.spawn(len(self.members) + 1)
        chosen = np.searchsorted(np.cumsum(self.shares[:-1]), generator.random(count))
        drawn = {k: self.members[k].function_draws(np.sum(chosen == k), streams[k]) for k in set(chosen.tolist())}
        cheaper = self.cheaper and self.cheaper.function_draws(count, of_cheaper)

        def of_rows(x: Rows) -> Draws:
            values, inputs = np.zeros((count, len(x))), x
            if cheaper:
                inputs, std, inherited = self._with_cheaper(x)
                values += (cheaper(x) - inputs[:, -1]) * inherited / std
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
