"""A function that is monotone in some inputs by construction: a sum of rising terms with positive coefficients.

The coefficients, here called slopes, are GPs of the other inputs. See docs/mathematics.md.
"""

from collections.abc import Callable
from itertools import combinations, product
from typing import Any, Self

import numpy as np
import scipy  # Its optimisers load at first use, so a prediction does not wait for them.
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.arrays import by_blocks, even_cells
from stratagp.core.parameters import Part, replace
from stratagp.gp.column_bases import quantile_knots
from stratagp.gp.hidden import Basis, HiddenLayer
from stratagp.gp.warps import SoftScores

Terms = Float[np.ndarray, "rows terms"]

_MOST_BINS, _ALL_BINS, _N_COARSE_BINS = 20, 120, 3
_N_FINE_PAIRS, _MOST_PAIRS = 6, 28
_N_UNITS, _N_STEPS = 6, 300
_CELL_ROWS = 12
# Ridge penalties for the starting slopes and for the slopes' weights, as shares of the mean squared change.
_PRODUCT_RIDGE, _SLOPE_RIDGE = 1e-4, 1e-5
_SLOPE_UNIT = 0.1  # as a share of the root mean square change in the teacher's predictions
_TAIL_SHARE = 0.25  # beyond an input's range, the slope is the mean slope over this last share of the range
_STRAIGHT_TAIL = 3.0  # in standard deviations. Further out, the tail is logarithmic
_LEAST_FACTOR = 1e-9


def _positive(values: Terms) -> Terms:
    return (values + np.sqrt(values * values + 1)) / 2


class RisingTerms(Part):
    """Basis functions that never fall as a score rises. A score is a monotone input times its direction, 1 or -1.

    The terms are ramps in single scores, and then products of coarser ramps, for inputs that help or replace each
    other.
    """

    signs: Float[np.ndarray, "width scores"]  # x @ signs gives the scores, in each of which f must rise
    sources: Int[np.ndarray, " ramps"]
    starts: Float[np.ndarray, " ramps"]
    widths: Float[np.ndarray, " ramps"]
    # 1 where a coarse ramp is a factor of a product. Of all the ramps, the coarse ones come last.
    factors: Float[np.ndarray, "coarse products"]
    extent: Float[np.ndarray, "2 scores"]
    tails: Float[np.ndarray, "2*scores terms"]  # each term's slope below and above the scores' training range, `extent`

    @classmethod
    def of(cls, x: Rows, signs: Float[np.ndarray, "width scores"]) -> Self:
        """Place the ramps by the quantiles of x. The columns of `signs` must be in order of falling importance."""
        scores, n_bins = (x @ signs).T, int(np.clip(min(_ALL_BINS / signs.shape[1], len(x) ** 0.5), 4, _MOST_BINS))
        fine, coarse = [], []
        for values in scores:
            knots = quantile_knots(values, n_bins // 2 + 1)
            # Wide bins are subdivided, since a long tail has few quantiles and may hold most of the change in f.
            pieces = np.ceil(np.diff(knots) / np.ptp(knots) * n_bins / 1.5 * (len(knots) > 2)).clip(1)
            fine.append(np.interp(np.arange(pieces.sum() + 1), np.r_[0, np.cumsum(pieces)], knots))
            coarse += [quantile_knots(values, 1), quantile_knots(values, _N_COARSE_BINS)]
        ends = np.cumsum([0, *(len(knots) - 1 for knots in coarse)])
        whole, thirds = ends[:-1:2], list(map(range, ends[1::2], ends[2::2]))
        pairs = sorted(combinations(range(len(scores)), 2), key=sum)[:_MOST_PAIRS]
        sets: list[Any] = [own for a, b in pairs[:_N_FINE_PAIRS] for own in product(thirds[a], thirds[b])]
        sets += [whole[[*pair]] for pair in pairs[_N_FINE_PAIRS:]] + [whole[:n] for n in range(3, len(scores) + 1)]
        factors = np.reshape([np.bincount(own, minlength=ends[-1]) for own in sets], (-1, ends[-1])).T.astype(float)
        inputs = np.r_[: len(scores), np.arange(len(scores)).repeat(2)]
        sources = inputs.repeat([len(knots) - 1 for knots in fine + coarse])
        starts, widths = (np.concatenate(list(map(part, fine + coarse))) for part in (lambda k: k[:-1], np.diff))
        low, high = extent = np.transpose([knots[[0, -1]] for knots in fine])
        terms, reach = cls(signs, sources, starts, widths, factors, extent, np.zeros(0)), _TAIL_SHARE * (high - low)
        moves, middle = np.eye(len(low), dtype=bool), np.median(scores, axis=1)
        a, b, c, d = (terms.at(np.where(moves, to, middle)) for to in (low, low + reach, high - reach, high))
        return replace(terms, tails=np.vstack([b - a, d - c]) / np.tile(reach, 2)[:, None])

    def at(self, scores: Rows) -> Terms:
        ramps = np.clip((scores[:, self.sources] - self.starts) / self.widths, 0, 1)
        fine, coarse = ramps[:, : -len(self.factors)], ramps[:, -len(self.factors) :]
        if not self.factors.size:
            return fine
        both, neither = (np.exp(np.log(part + _LEAST_FACTOR) @ self.factors) for part in (coarse, 1 - coarse))
        return np.hstack([fine, both, 1 - neither])

    def __call__(self, x: Rows) -> Terms:
        return self.at(x @ self.signs)

    def beyond(self, x: Rows) -> Terms:
        scores, (low, high) = x @ self.signs, self.extent
        excess = np.hstack([np.minimum(scores - low, 0), np.maximum(scores - high, 0)])
        return _STRAIGHT_TAIL * np.arcsinh(excess / _STRAIGHT_TAIL) @ self.tails


class Monotone(Part):
    terms: RisingTerms
    layer: HiddenLayer  # gives the slopes, so it must not depend on the monotone inputs
    mixing: Float[np.ndarray, "units terms"]
    intercepts: Float[np.ndarray, " terms"]
    scale: float
    centre: Float[np.ndarray, " terms"]

    def parts(self, x: Rows, others: Rows) -> tuple[Column, Column]:
        """Return f with the monotone inputs clipped to their training range, and the change in f from there to x.

        f is a sum of rising basis functions of `x`, times positive coefficients. The coefficients are computed from
        `others`, which are the same rows with the monotone inputs set to zero.
        """
        slopes = self.scale * _positive(self.layer.units(self.layer.view(others)) @ self.mixing + self.intercepts)
        return np.sum(slopes * (self.terms(x) - self.centre), axis=1), np.sum(slopes * self.terms.beyond(x), axis=1)


def swapped(x: Rows, is_swapped: np.ndarray, generator: np.random.Generator) -> Rows:
    """Return x with the `is_swapped` features of each row taken from another row whose other features are similar.

    So the new rows stay close to the data.
    """
    donors, rest = np.arange(len(x)), np.where(is_swapped, 1e-3 * generator.normal(size=x.shape), x)
    for cell in even_cells(rest, -(-len(x) // _CELL_ROWS)):
        cell = generator.permutation(cell)
        donors[cell] = np.roll(cell, 1)
    return np.where(is_swapped, x[donors], x)


class Imitation:
    """Fits a `Monotone` to an unconstrained model, the teacher, on pairs of rows that differ only in monotone inputs.

    It matches the change in the teacher's prediction within each pair. Whatever depends on the other inputs alone
    cancels there, and is left for the default model to fit.
    """

    def __init__(self, terms: RisingTerms, x: Rows, inducing: Rows, seed: int) -> None:
        generator, is_score = np.random.default_rng(seed), np.sum(terms.signs**2, axis=1) > 0
        self.terms, self.view, self.ends = terms, SoftScores(), (x, swapped(x, is_score, generator))
        seen = self.view(x * ~is_score)
        self.basis = Basis.of(seen, self.view(inducing).stationary)
        self.values, self.changes = self.basis(seen).astype(np.float32), terms(x) - terms(self.ends[1])
        self.centre, self.shapes = terms(x).mean(axis=0), (self.values.shape[1], self.changes.shape[1])
        self.start = np.r_[0.1 * generator.normal(size=sum(self.shapes) * _N_UNITS), np.zeros(self.shapes[1])]
        self.found: np.ndarray | None = None

    def _split(self, flat: np.ndarray) -> tuple[np.ndarray, ...]:
        weights, mixing, intercepts = np.split(flat, np.cumsum(self.shapes) * _N_UNITS)
        return weights.reshape(-1, _N_UNITS), mixing.reshape(_N_UNITS, -1), intercepts

    def _first(self, wanted: Column) -> np.ndarray:
        """Return starting parameters that give the constant, positive slopes which best fit the `wanted` changes."""
        ridge = np.sqrt(_PRODUCT_RIDGE * len(wanted)) * np.eye(self.shapes[1])
        triangle: Any = np.linalg.qr(np.block([[self.changes, wanted[:, None]], [ridge, 0 * ridge[:, :1]]]), mode="r")
        slopes = scipy.optimize.nnls(triangle[:, :-1], triangle[:, -1], maxiter=50 * len(ridge))[0]
        slopes = np.maximum(slopes / _SLOPE_UNIT, 0.02)
        return np.r_[self.start[: -len(slopes)], slopes - 0.25 / slopes]

    def __call__(self, teacher: Callable[[Rows], Column]) -> Monotone:
        """Fit to the teacher's predictions. Later calls start from the first call's result, and take fewer steps."""
        wanted = np.subtract(*(by_blocks(teacher, end) for end in self.ends))
        size, changes = float(np.sqrt(np.mean(wanted**2))) + 1e-9, (_SLOPE_UNIT * self.changes).astype(np.float32)
        wanted = (wanted / size).astype(np.float32)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights, mixing, intercepts = self._split(flat.astype(np.float32))
            units = self.values @ weights
            slopes = _positive(raw := units @ mixing + intercepts)
            errors = np.einsum("rt,rt->r", slopes, changes) - wanted
            by_raw = (errors / len(errors))[:, None] * changes * slopes / (2 * slopes - raw)
            gradient = (self.values.T @ (by_raw @ mixing.T), units.T @ by_raw, by_raw.sum(axis=0))
            shrunk = np.r_[flat[: -len(intercepts)], 0 * intercepts]
            value = np.mean(errors**2, dtype=float) / 2 + _SLOPE_RIDGE * shrunk @ shrunk / 2
            return 100 * value, 100 * (np.concatenate([part.ravel() for part in gradient]) + _SLOPE_RIDGE * shrunk)

        start, steps = (self._first(wanted), _N_STEPS) if self.found is None else (self.found, _N_STEPS // 6)
        options = {"maxiter": steps, "maxfun": 2 * steps}
        found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
        self.found = found if self.found is None else self.found
        weights, mixing, intercepts = self._split(found)
        layer = self.basis.layer(self.view, weights)
        return Monotone(self.terms, layer, mixing, intercepts, _SLOPE_UNIT * size, self.centre)
