"""Dividing the last layer's input space into overlapping cells, one for each local expert."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.core.arrays import row_blocks
from stratagp.gp.deep.algebra import scattered_sums
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.layers import propagate
from stratagp.gp.deep.weights import Weights
from stratagp.gp.kernel import squared_distances

Places = Float[np.ndarray, "rows places"]
Centres = Float[np.ndarray, "experts places"]

# An expert holds this many times as many rows as lie in its cell on average. The extra ones surround the cell.
_OVERLAP = 2.7
_CHUNK_ROWS = 16_384
# The centres are projected onto this many axes. Otherwise, finding a row's cell would cost as much as its expert does.
_N_AXES = 16


def gate(margins: Float[np.ndarray, "..."], reach: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """Return an expert's weight before normalising: 1 inside its cell, falling smoothly to 0 at a margin of `reach`.

    A row's margin is its squared distance to the expert's centre, minus that to the nearest centre.
    """
    return (1 - margins / reach).clip(0.0, 1.0) ** 2


def _principal_axes(centres: Centres) -> Float[np.ndarray, "places axes"]:
    return np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False)[2][:_N_AXES].T


class Cells(NamedTuple):
    """The experts' cells, given by their centres in the coordinates of those centres' principal axes."""

    axes: Float[np.ndarray, "*members places axes"]
    centres: Float[np.ndarray, "*members axes experts"]  # the centres times -2, ready for computing squared distances
    norms: Float[np.ndarray, "*members 1 experts"]  # the centres' squared norms
    reach: Float[np.ndarray, "*members 1 experts"]

    @classmethod
    def of(cls, centres: Centres, reach: Float[np.ndarray, " experts"]) -> Self:
        along = centres @ (axes := _principal_axes(centres))
        return cls(axes, -2 * along.T, np.vecdot(along, along)[None], reach[None])

    def gates(self, along: Float[np.ndarray, "*members rows axes"]) -> Float[np.ndarray, "*members rows experts"]:
        """Return each expert's weight at each row, given the rows' coordinates along the `axes`."""
        distances = along @ self.centres + self.norms
        gates = gate(distances - distances.min(axis=-1, keepdims=True), self.reach)
        return gates / gates.sum(axis=-1, keepdims=True)


def nonzero_gates(gates: Float[np.ndarray, "rows experts"]) -> Iterator[tuple[int, Int[np.ndarray, " some"]]]:
    """Yield the index of each expert that has a nonzero weight at some row, and the indices of those rows."""
    rows, experts = np.divmod(np.flatnonzero(gates != 0), gates.shape[1])
    counts = np.bincount(experts)
    by_expert = np.split(rows[np.argsort(experts.astype(np.uint16), kind="stable")], np.cumsum(counts))
    return ((number, by_expert[number]) for number in np.flatnonzero(counts).tolist())


def places_of(w: Weights, basis: Basis) -> Places:
    """Return each row's coordinates in the last layer's input space. See `Features.places`."""
    return propagate({name: part.astype("float32") for name, part in w.items()}, basis.astype("float32"))[0].places


def _nearest(places: Places, centres: Centres) -> Int[np.ndarray, " rows"]:
    return np.argmax(places @ centres.T - np.vecdot(centres, centres) / 2, axis=1)


def cell_centres(w: Weights, basis: Basis, count: int, seed: int) -> Centres:
    """Return up to `count` centres for points that are in a random order, after a few steps of k-means."""
    places = places_of(w, basis)
    centres = places[np.random.default_rng(seed).choice(len(places), min(count, len(places)), replace=False)]
    for _ in range(4):
        cells = _nearest(places, centres)
        sizes, totals = np.bincount(cells, minlength=len(centres)), scattered_sums(places.T, cells[None], len(centres))
        centres = (totals.T[sizes > 0] / sizes[sizes > 0, None]).astype(places.dtype)
    # With so few cells, each expert would hold every row, so one is enough.
    centres = centres[: 1 if len(centres) <= _OVERLAP else None].astype(np.float64)
    middle, axes = centres.mean(axis=0), _principal_axes(centres)
    return middle + (centres - middle) @ axes @ axes.T


class Assignment(NamedTuple):
    """Which rows each expert holds."""

    rows: Int[np.ndarray, "experts size"]  # in rising order
    margins: Float[np.ndarray, "experts size"]  # of those rows. See `gate`


def assign(w: Weights, basis: Basis, centres: Centres, each: Callable = map, most: float = np.inf) -> Assignment:
    """Give each expert the same number of rows, which must be in a random order. `each` maps over chunks of them.

    An expert takes the rows that lie least far outside its cell. Taking those nearest to its centre is clearly worse,
    since the cell's own outer rows are then missing. Each expert gets no more than about `most` rows.
    """
    n_rows = len(basis.scores)
    overlap = min(_OVERLAP, most * len(centres) / n_rows)
    if len(centres) == 1:
        return Assignment(np.arange(n_rows)[None], np.zeros((1, n_rows)))

    def of_chunk(chunk: slice) -> Assignment:
        distances = squared_distances(centres.astype("float32"), places_of(w, basis.take(chunk)))
        nearest, size = distances.min(axis=0), int(np.ceil(overlap * distances.shape[1] / len(centres)))
        # Go through the experts one at a time, since sorting for all at once would take three times the memory of the
        # distances.
        rows = np.array([np.sort(np.argpartition(own - nearest / 1.2, size - 1)[:size]) for own in distances])
        return Assignment(chunk.start + rows, np.take_along_axis(distances, rows, axis=1) - nearest[rows])

    even_size = -(-n_rows // -(-n_rows // _CHUNK_ROWS))
    return Assignment(*map(np.hstack, zip(*each(of_chunk, row_blocks(n_rows, even_size)), strict=True)))
