"""Rows drawn from a model's own predictions, which stand in an update for training rows that were not kept."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.shapes import Cells, Rows
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import decoded, joined, record
from stratagp.encoding.targets import Labels
from stratagp.fitted import FittedModel
from stratagp.fitted.coreset import Coreset
from stratagp.gp.experts import even_cells
from stratagp.gp.pseudo_inputs import LIKE_NEW, PseudoInputs

_PER_ROW, _MOST_ROWS, _MOST_CELLS = 2, 40_000, 8_000_000
_N_STRATA = 8
# True rows say more than stand-ins do, and must not be outvoted by them.
_ENOUGH_ROWS = 512


def _inputs(old: FittedModel, count: int, seed: int) -> Rows:
    known = old.compared_rows
    x = known.rows[:count]
    if count > len(x):
        x = np.vstack([x, PseudoInputs.of(x, old.inputs.categories).draw(count - len(x), LIKE_NEW, seed)])
    x = np.resize(x, (count, x.shape[1]))
    return x[np.argsort(x[:, known.times[0]])] if known.times else x


def _targets(old: FittedModel, x: Rows, generator: np.random.Generator) -> Cells:
    """Neighbours take turns through the strata of their distributions, so that their noise largely cancels."""
    strata = np.zeros(len(x), int)
    for cell in even_cells(x, -(-len(x) // _N_STRATA)):
        strata[cell] = generator.permutation(_N_STRATA)[: len(cell)]
    if isinstance(old.targets, Labels):
        levels = (strata + generator.random(len(x)))[:, None] / _N_STRATA
        return np.sum(np.cumsum(old.probabilities(x), axis=1)[:, :-1] < levels, axis=1, keepdims=True, dtype=float)
    draws = old.distribution(x).sample(8 * _N_STRATA, generator).reshape(8 * _N_STRATA, len(x), -1)
    return np.sort(draws, axis=0)[8 * strata + generator.integers(8, size=len(x)), np.arange(len(x))]


def _earlier(count: int, *times: Float[np.ndarray, " rows"] | None) -> Float[np.ndarray, " count"]:
    first = min((part.min() for part in times if part is not None), default=0.0)
    return first - np.arange(count, 0, -1)


def n_stand_ins(old: FittedModel) -> int:
    """For rows that the coreset has not seen, and for those that it has left out, if it is small."""
    kept, count = old.coreset, _PER_ROW * max((old.n_rows or 0) - (old.coreset.n_seen if old.coreset else 0), 0)
    if kept and kept.summary:
        return 0
    if kept:
        count += min(_PER_ROW * kept.n_left_out, max(_ENOUGH_ROWS - len(kept.targets), 0))
    return min(count, _MOST_ROWS, _MOST_CELLS // old.inputs.width)


def with_stand_ins(old: FittedModel, new: Dataset, seed: int) -> Coreset:
    """The old model's coreset, if any, and then the stand-ins. Each is a group of its own."""
    kept, count = old.coreset, n_stand_ins(old)
    like: pl.DataFrame = kept.inputs if kept else record(old.inputs, new.inputs, slice(1))
    frame, x = decoded(old.inputs, _inputs(old, count, seed), like)
    targets, ones = _targets(old, x, np.random.default_rng(seed)), np.ones(count)
    noise_std = 0 * targets
    if not isinstance(old.targets, Labels):
        noise_std += np.sqrt(old.known_variance(count)) * old.numbers.scale.scale
    has_groups = (kept or new).groups is not None or old.held_out_unit == "groups"
    has_times = (kept or new).times is not None or old.held_out_unit == "later rows"
    drawn = Coreset(
        *(frame, targets, noise_std, ones, ones, count, None),
        censoring=0 * targets,
        groups=[f"stand-in {old.n_rows} {row}" for row in range(count)] if has_groups else None,
        times=_earlier(count, new.times, kept.times if kept else None) if has_times else None,
    )
    if kept is None:
        return drawn
    kept = replace(kept, censoring=0 * kept.targets if kept.censoring is None else kept.censoring)
    arrays: dict[str, Any] = {
        name: np.concatenate([part, getattr(drawn, name)])
        for name, part in vars(kept).items()
        if isinstance(part, np.ndarray)
    }
    groups = kept.groups and [*kept.groups, *(drawn.groups or ())]
    return replace(kept, inputs=joined(kept.inputs, frame), n_seen=len(kept.targets) + count, groups=groups, **arrays)
