"""The untrained deep GP from which a fit starts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stratagp.core.arrays import Array, bucket_above, pad_rows
from stratagp.core.batch import Batch
from stratagp.core.compilation import one_off
from stratagp.core.parameters import Fixed, replace
from stratagp.core.runtime import precision
from stratagp.fitting.contracts import Context
from stratagp.fitting.discover.cycles import find_cycles
from stratagp.gp.column_bases import Cycles, Levels
from stratagp.kernels import Kernel
from stratagp.layers.cliff import CliffUnit
from stratagp.layers.columns import ColumnLayer, ColumnMaps, Embedding
from stratagp.likelihoods import Likelihood
from stratagp.models import DeepGP, MomentMatchedGP, build_deep_gp

_MOST_MAPPED_ROWS = 10_000
# A category with more levels than this gets an embedding, and others keep their indicators.
_MOST_INDICATORS = 8
# With more numeric columns than this, learnt maps would cost more than the rest of a step. Such columns are also
# usually all of one kind, and need no separate maps.
_MOST_MAPPED_COLUMNS = 128


def column_layer(
    rows: Batch, categories: Sequence[range], classifies: bool, is_small: bool, seed: int, cliff: CliffUnit | None
) -> ColumnLayer | None:
    """Make the layer that transforms each column on its own, or return None if no column needs that."""
    generator, x = np.random.default_rng(seed), rows.sample(100_000, seed).x
    embedded = [levels for features in categories if (levels := Levels.of(x, features)).count > _MOST_INDICATORS]
    maps: list[ColumnMaps | Embedding] = [Embedding.of(levels, generator) for levels in embedded]
    numbers = sorted(set(range(x.shape[1])).difference(*categories))
    # Only large classification tables get learnt maps. Others may get a `WarpLayer`, which is smooth enough for
    # noise-free data and overfits less on few rows.
    mapped = numbers if classifies and not is_small and len(numbers) <= _MOST_MAPPED_COLUMNS else []
    maps = [ColumnMaps.of(x, mapped), *maps] if mapped else maps
    found = {} if classifies else find_cycles(rows, numbers)
    cycles = Cycles(tuple(found), Fixed(list(found.values()))) if found else None
    plain = sorted(set(range(x.shape[1])).difference(mapped, *(levels.features for levels in embedded)))
    return ColumnLayer(tuple(maps), tuple(plain), cycles, cliff) if maps or cycles or cliff else None


@one_off
def _mean_outputs(layer: ColumnLayer, x: Array) -> Array:
    return layer.draw(x, np.zeros((1, layer.noise_width)))[0]


@dataclass(frozen=True)
class Architecture:
    """The shape of a sparse deep GP: the arguments of `build_deep_gp`, and any `ColumnLayer` to put in front."""

    likelihood: Likelihood
    hidden_widths: Sequence[int]
    kernel: Sequence[Kernel]
    ard: bool
    n_inducing: int
    covariance: str
    last_covariance: str | None = None
    latent_dim: int = 0
    warp: bool = False
    image_shape: tuple[int, ...] | None = None
    columns: ColumnLayer | None = None
    matches_moments: bool = False  # Whether layers pass on means and variances, as in approximate EP, and not samples.

    def start(self, rows: Batch, context: Context) -> DeepGP:
        """Return the model to be trained: that of the checkpoint, or else a new one."""
        model = context.resumed if isinstance(context.resumed, DeepGP) else self._built(rows, context.seed)
        return MomentMatchedGP.of(model) if self.matches_moments else model

    def _built(self, rows: Batch, seed: int) -> DeepGP:
        """Build a new model, with the later layers initialised on the column layer's outputs if there is one."""
        arguments = {name: own for name, own in vars(self).items() if name not in ("columns", "matches_moments")}
        x = rows.x
        if self.columns:
            x = rows.sample(_MOST_MAPPED_ROWS, seed).x
            with precision(np.float64):
                x = np.asarray(_mean_outputs(self.columns, pad_rows(x, bucket_above(len(x)))))[: len(x)]
        model = build_deep_gp(x, n_outputs=rows.y.shape[1], seed=seed, **arguments)
        return replace(model, hidden=(self.columns, *model.hidden)) if self.columns else model
