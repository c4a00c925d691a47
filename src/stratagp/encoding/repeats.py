"""Finding the rows whose inputs repeat or nearly repeat, such as replicates and rows that were pasted twice."""

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from stratagp.common.shapes import Cells, Rows
from stratagp.encoding.text_column import word_slots

Sets = Int[np.ndarray, " rows"]
# A larger set of equal inputs is not treated as repeats. It is a cell of a coarse table, and its size is informative.
MOST_REPEATS = 12
_LEAST_SHARE = 0.01
_FEWEST_SEARCHED_ROWS, _MOST_SEARCHED_ROWS = 20, 10_000
# Rows are near repeats if the next nearest row is the first number times as far away as they are from each other. The
# second number is the share of all rows that must have such a gap, since in one dimension a third have one by chance.
_GAP, _LEAST_SHARE_WITH_GAP = 3.0, 0.6
# If the rows' targets are equal too, a smaller gap and a smaller share of the rows are enough.
_GAP_WITH_EQUAL_TARGETS, _LEAST_SHARE_WITH_EQUAL_TARGETS = 1.5, 0.2
_LEAST_AGREEMENT = 0.7
# Near repeats are not merged if, among them, an input's effect has this z-score and the input changes by this many
# standard deviations.
_CLEAR_EFFECT, _LEAST_CHANGE = 4.5, 0.1


def number_distinct(*parts: np.ndarray) -> Sets:
    """Return an ID for each row of the arrays side by side. Equal rows share one, and IDs go by first appearance."""
    # Adding zero gives -0 and 0 the same bytes.
    rows = np.ascontiguousarray(np.nan_to_num(np.column_stack(parts) + 0.0, nan=np.inf))
    _, firsts, sets = np.unique(rows.view(f"V{rows.strides[0]}")[:, 0], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[sets]


def row_hashes(x: Rows) -> UInt64[np.ndarray, " rows"]:
    hashes = np.zeros(len(x), np.uint64)
    for column in x.T:
        # Rounded, so that a row still matches after a trip through a text file.
        hashes ^= np.rint(np.clip(column, -1e9, 1e9) * 1e5).astype(np.int64).view(np.uint64)
        hashes = (hashes + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def first_rows(sets: Sets) -> Int[np.ndarray, " sets"]:
    return np.unique(sets, return_index=True)[1]


def nearest_rows(x: Rows, count: int) -> tuple[Float[np.ndarray, "rows near"], Int[np.ndarray, "rows near"]]:
    """Return the distances from each row to its `count` nearest other rows, and those rows' indices.

    It uses only NumPy, so that `inspect` need not wait for SciPy to be imported.
    """
    norms, parts = np.sum(x * x, axis=1), []
    for rows in np.array_split(np.arange(len(x)), -(-len(x) // 256)):
        ranks = norms - 2 * x[rows] @ x.T
        ranks[np.arange(len(rows)), rows] = np.inf
        near = np.argpartition(ranks, count - 1, axis=1)[:, :count]
        distances = np.linalg.norm(x[near] - x[rows, None], axis=2)
        parts.append((np.sort(distances, axis=1), np.take_along_axis(near, np.argsort(distances, axis=1), 1)))
    return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])


def agreement(x: Rows, y: Cells, sets: Sets) -> float:
    """Return how well the targets of repeats agree: 1 if they are equal, and 0 if no better than neighbours' do."""
    firsts = first_rows(sets)
    later = np.flatnonzero(firsts[sets] != np.arange(len(sets)))
    if len(firsts) < 2 or not (within := np.nan_to_num(y[later] - y[firsts[sets[later]]])).any():
        return 1.0
    firsts = firsts[:: -(-len(firsts) // _MOST_SEARCHED_ROWS)]
    nearest = nearest_rows(x[firsts], 1)[1][:, 0]
    between = np.nan_to_num(y[firsts] - y[firsts[nearest]])
    return float(max(1 - np.mean(within**2) / max(np.mean(between**2), 1e-300), 0))


def _linked(neighbours: Int[np.ndarray, "rows near"], is_link: Bool[np.ndarray, "rows near"]) -> tuple[Sets, float]:
    """Find the connected sets of rows that link to each other both ways.

    Return each row's set, and the share of the rows that are in a set of two or more.
    """
    sets = np.arange(len(neighbours))
    named = np.where(is_link, neighbours, sets[:, None])
    named = np.where(np.any(named[named] == sets[:, None, None], axis=2), named, sets[:, None])
    while np.any((lowest := np.minimum(sets, sets[named].min(axis=1))) < sets):
        sets = lowest[lowest]
    return number_distinct(sets), float(np.mean(np.bincount(sets)[sets] > 1))


def _hides_an_effect(x: Rows, y: Cells, sets: Sets) -> bool:
    """Return whether a target clearly depends on an input within the sets, so that merging would lose the effect."""
    firsts = first_rows(sets)[sets]
    inputs, targets = (np.nan_to_num(part - part[firsts])[firsts != np.arange(len(x))] for part in (x, y))
    sizes = np.outer(np.linalg.norm(inputs, axis=0), np.linalg.norm(targets, axis=0))
    squares = (inputs.T @ targets / np.maximum(sizes, 1e-300)) ** 2
    return bool(
        np.any(len(inputs) * squares > _CLEAR_EFFECT**2 * (1 - squares)) and np.abs(inputs).max() > _LEAST_CHANGE
    )


def _near_repeats(x: Rows, y: Cells) -> Sets:
    """Return a set ID for each of the distinct rows x, which near repeats share.

    Their targets must agree too, or the real effect of a small change would be averaged away.
    """
    distances, neighbours = nearest_rows(x, MOST_REPEATS)
    # Each row is linked to the neighbours that come before the last wide gap in their distances.
    has_gap = distances[:, 1:] > _GAP * distances[:, :-1]
    clusters, clustered = _linked(neighbours[:, :-1], np.cumsum(has_gap[:, ::-1], axis=1)[:, ::-1] > 0)
    values = number_distinct(y)
    is_equal = (values[neighbours] == values[:, None]) & (np.bincount(values)[values, None] <= MOST_REPEATS)
    to_others = np.where(is_equal, np.inf, distances).min(axis=1, keepdims=True)
    sets, share = _linked(neighbours, is_equal & (_GAP_WITH_EQUAL_TARGETS * distances < to_others))
    # A gap alone can join two samples that are close by chance. So the sets with equal targets are preferred, unless
    # the gaps link many more rows.
    if clustered >= max(_LEAST_SHARE_WITH_GAP, share + 0.2) and agreement(x, y, clusters) >= _LEAST_AGREEMENT:
        return np.arange(len(x)) if _hides_an_effect(x, y, clusters) else clusters
    return sets if share >= _LEAST_SHARE_WITH_EQUAL_TARGETS else np.arange(len(x))


def find_repeats(x: Rows, y: Cells | None = None) -> Sets:
    """Return a set ID for each row, which repeats share. Near repeats are sought only if numeric targets are given."""
    alone, sets = np.arange(len(x)), number_distinct(x)
    if y is not None and _FEWEST_SEARCHED_ROWS <= len(firsts := first_rows(sets)) <= _MOST_SEARCHED_ROWS:
        # Rows with different words are kept apart, since distances ignore word IDs and those cannot be averaged.
        sets = number_distinct(_near_repeats(x[firsts], y[firsts])[sets], x[:, word_slots(x)])
    sets = number_distinct(np.where(np.bincount(sets)[sets] > MOST_REPEATS, len(x) + alone, sets))
    return sets if sets.max() + 1 <= (1 - _LEAST_SHARE) * len(x) else alone


def describe_repeats(sets: Sets) -> str:
    """Return a sentence on how many rows repeat, or "" if none does."""
    n_sets = sets.max() + 1
    if n_sets == len(sets):
        return ""
    return f"{len(sets) - n_sets:,} of {len(sets):,} rows repeat the inputs of an earlier row, exactly or nearly."
