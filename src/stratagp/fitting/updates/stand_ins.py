"""Rows drawn from a model's own predictions, which stand in an update for training rows that were not kept."""

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Cells, Rows
from stratagp.core.arrays import even_cells
from stratagp.encoding.stored_rows import decoded
from stratagp.encoding.targets import Labels
from stratagp.fitted import FittedModel
from stratagp.fitted.coreset import Coreset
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


def _failed_inputs(old: FittedModel, n_results: int, generator: np.random.Generator) -> Rows:
    """Inputs at which runs fail, as many as go with `n_results` runs that gave a result."""
    if old.failures is None or not n_results:
        return np.zeros((0, old.inputs.width))
    x = old.failures.x
    if old.holds_rows:
        return x[old.failures.sites.targets > 0]
    chances = old.chance_of_failure(x)
    count = max(round(n_results * chances.sum() / np.sum(1 - chances)), 1)
    # The chances are blurred across the edge of a failing region. Squaring them keeps each update from blurring more.
    ends = np.cumsum(chances**2)
    return x[np.searchsorted(ends, ends[-1] * (np.arange(count) + generator.random()) / count)]


def n_stand_ins(old: FittedModel, kept: Coreset | None, uses_summary: bool) -> int:
    """How many to draw: two for each row that is absent, and some for those that a small `memory` has left out."""
    if old.known_rows is None or (kept and kept.summary and uses_summary):
        return 0
    count = _PER_ROW * max((old.n_rows or 0) - (kept.n_seen if kept else 0), 0)
    if kept:
        # A summary came with few kept rows, so a model that cannot use it needs stand-ins for all that it summarised.
        count += min(_PER_ROW * kept.n_left_out, _MOST_ROWS if kept.summary else max(_ENOUGH_ROWS - len(kept), 0))
    return min(count, _MOST_ROWS, _MOST_CELLS // old.inputs.width)


def with_stand_ins(old: FittedModel, kept: Coreset | None, new: Coreset, count: int, seed: int) -> Coreset:
    """Any kept rows, then `count` stand-ins with results, and then stand-ins for the failed runs that were not kept.

    Each stand-in is a group of its own, and comes before all other rows in time.
    """
    generator, lost_failures = np.random.default_rng(seed), kept is not None and not kept.keeps_failures
    failed = _failed_inputs(old, count + (len(kept) if kept and lost_failures else 0), generator)
    if kept and not count + len(failed):
        return kept
    like, size = kept or new, count + len(failed)
    frame, x = decoded(old.inputs, np.vstack([_inputs(old, count, seed), failed]), like.inputs)
    targets, has_failed = np.full((size, like.targets.shape[1]), np.nan), np.arange(size) >= count
    if count:
        targets[:count] = _targets(old, x[:count], generator)
    # A unit that never fails is recorded as one that was still running at the end of the longest watch.
    longest = getattr(old.model.likelihood, "horizon", np.inf) / 10
    noise_std = np.zeros(targets.shape)
    if not isinstance(old.targets, Labels):
        noise_std += np.sqrt(old.known_variance(size)) * old.numbers.scale.scale
    has_groups = like.groups is not None or (not kept and old.held_out_unit == "groups")
    has_times = like.times is not None or (not kept and old.held_out_unit == "later rows")
    drawn = Coreset(
        frame,
        np.minimum(targets, longest),
        noise_std,
        censoring=1.0 * (targets > longest),
        weight=np.ones(size),
        # Stand-ins are drawn anew for each update, and are not kept, unless they take the place of lost failures.
        stands_for=1.0 * (has_failed & lost_failures),
        has_failed=has_failed,
        n_seen=count,
        groups=np.array([f"stand-in {old.n_rows} {row}" for row in range(size)], object) if has_groups else None,
        times=_earlier(size, new.times, like.times) if has_times else None,
        fidelity=None if like.fidelity is None else np.full(size, like.fidelity.max()),
    )
    return kept.followed_by(drawn) if kept else drawn
