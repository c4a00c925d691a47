"""The fixed functions of single columns, of which the deep GP's column layer takes weighted sums."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.arrays import Array
from stratagp.core.parameters import Part
from stratagp.encoding.category_column import LEVEL_UNIT, is_numbered
from stratagp.encoding.text_column import WORD_UNIT, word_slots
from stratagp.gp.deep.algebra import gathered
from stratagp.gp.deep.clock import Clock

# In standard deviations. Larger values are compressed, so that a long tail cannot determine a lengthscale.
_SOFT_LIMIT = 4.0
_RANK_KNOTS = 33
RANK_SCALE = 3.4  # Ranks times this have a standard deviation of about 1.
# Two values of a numeric label are equal if they differ by less than this. It is far above the rounding error of a
# stored value, and far below the distance between two real labels.
_SAME_CODE = 3e-5
# The most levels of one category that get an embedding, since every training step updates all embeddings.
_MOST_EMBEDDED = 2000


class Basis(NamedTuple):
    """The input of the column layer: fixed, untrained functions of each encoded row."""

    # Standard scores of the numbers, with compressed tails, followed by indicators and cycles.
    scores: Float[Array, "*batch rows features"]
    ranks: Float[Array, "*batch rows numbers"]  # from 0 to 1 within the training range
    linear: Float[Array, "*batch rows linear"]  # the inputs of the last layer's linear kernel
    levels: Int[Array, "*batch rows embedded"]  # the row's indices in the table of embeddings
    # The summed effect of the row's levels and words: its means, then its variance.
    effects: Float[Array, "*batch rows #outputs+1"]

    def take(self, rows: Int[np.ndarray, "..."] | slice | int | None) -> "Basis":
        return Basis(*(part[rows] for part in self))

    def astype(self, dtype: str) -> "Basis":
        return Basis(*(part if part is self.levels else part.astype(dtype) for part in self))


def softened(scores: Rows) -> Rows:
    """Compress the tails of standard scores, so that their size stays below 4."""
    return scores / np.sqrt(1 + (scores / _SOFT_LIMIT) ** 2)


def straightened(scores: Rows) -> Rows:
    """Leave standard scores unchanged up to ±4, and let them grow only logarithmically beyond that."""
    inside = np.clip(scores, -_SOFT_LIMIT, _SOFT_LIMIT)
    return inside + np.arcsinh(scores - inside)


class Lookup(Part):
    """Looks up the learnt effects of a text's words. A category's level is treated as a text of one word."""

    features: Int[np.ndarray, " slots"]  # the features that hold the words' or the level's IDs, which start at 1
    unit: float  # the features are the IDs times this
    # The inverse document frequency of each ID. ID 0 has the value 1 in a category, where it means a new level, and the
    # value 0 in a text, where it means no word.
    rarities: Float[np.ndarray, " numbers"]
    effects: Float[np.ndarray, "numbers outputs+1"]  # each ID's posterior means, and then their variance
    n_embedded: int  # The number of commonest levels that have their own embedding. All other levels share one.

    @classmethod
    def of(cls, x: Rows, features: Sequence[int], unit: float) -> Self:
        """Make the lookup for these features from the counts of their levels or words, with all effects zero."""
        counts = np.bincount(np.rint(x[:, features] / unit).astype(int).ravel())[1:]
        is_category = unit == LEVEL_UNIT
        rarities = np.r_[is_category, np.log(len(x) / np.maximum(counts, 1)) + 1]
        n_embedded = is_category * min(int(np.sum(counts > 1)), _MOST_EMBEDDED)
        return cls(np.array(features), unit, rarities, np.zeros((len(rarities), 2)), n_embedded)

    def _numbers(self, x: Rows, largest: int) -> Int[np.ndarray, "rows slots"]:
        numbers = np.rint(x[:, self.features] / self.unit)
        return np.where((numbers > 0) & (numbers <= largest), numbers, 0).astype(np.int64)

    def __call__(self, x: Rows) -> tuple[Int[np.ndarray, "rows slots"], Float[np.ndarray, "rows slots"]]:
        """Return the IDs of each row's words, and their weights, which have norm 1 unless the row has no words."""
        weights = gathered(self.rarities, numbers := self._numbers(x, len(self.rarities) - 1))
        return numbers, weights / np.sqrt(np.maximum(np.vecdot(weights, weights), 1))[:, None]

    def effect(self, x: Rows) -> Float[np.ndarray, "rows outputs+1"]:
        """Return the mean of each row's effect, and then its variance."""
        numbers, weights = self(x)
        terms = weights[..., None] * gathered(self.effects, numbers)
        return np.hstack([terms[..., :-1].sum(axis=1), np.vecdot(weights, terms[..., -1])[:, None]])

    def embedding(self, x: Rows) -> Int[np.ndarray, " rows"]:
        """Return the index of each row's embedding, counted from 1, or 0 for a rare or a new level."""
        return self._numbers(x, self.n_embedded)[:, 0]


class Code(Part):
    """Numeric features that are really a label, such as a supplier's code. Each distinct value has an embedding."""

    features: Int[np.ndarray, " some"]
    values: Float[np.ndarray, " levels"]  # the distinct results of `key`, in rising order
    # A floor on the variance of a new value's effect. The learnt variance can be too small, since a hidden layer can
    # memorise a few values.
    new_variance: float

    @staticmethod
    def key(values: Rows) -> Column:
        """Hash each row of values to one number, by a fixed weighted sum. A single value is returned unchanged."""
        return values @ np.cos(np.arange(values.shape[1]))

    @classmethod
    def of(cls, x: Rows, features: Sequence[int], new_variance: float) -> Self:
        """Learn the values that at least two rows share, so that no single row's value is kept."""
        values, counts = np.unique(cls.key(x[:, features]).round(6), return_counts=True)
        return cls(np.array(features), values[counts >= min(2, counts.max())], new_variance)

    @property
    def n_embedded(self) -> int:
        return len(self.values)

    def embedding(self, x: Rows) -> Int[np.ndarray, " rows"]:
        """Return the index of each row's embedding, counted from 1, or 0 for a new value."""
        given = self.key(x[:, self.features])
        nearest = np.rint(np.interp(given, self.values, np.arange(self.n_embedded, dtype=float))).astype(np.int64)
        return np.where(np.abs(given - gathered(self.values, nearest)) < _SAME_CODE, nearest + 1, 0)


def _rank_curve(values: Column) -> tuple[Column, Column]:
    """Return the knots and the heights of a curve that rises from 0 to 1 with a number's rank."""
    distinct, counts = np.unique(values.round(6), return_counts=True)
    # The rank among rows is averaged with that among distinct values, so that many zeros do not squeeze the rest.
    ranks = (np.cumsum(counts) - counts / 2) / len(values) + (np.arange(len(distinct)) + 0.5) / len(distinct)
    # An inner value that only one row has is moved halfway to the next, so that the model does not store it.
    shift = (counts[1:-1] == 1) / 2
    distinct[1:-1] += shift * np.diff(distinct)[1:]
    ranks[1:-1] += shift * np.diff(ranks)[1:]
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    kept = np.unique(np.searchsorted(ranks, np.linspace(0, 1, _RANK_KNOTS)).clip(0, len(ranks) - 1))
    return distinct[kept], ranks[kept]


def _minor_components(numbers: Rows) -> Float[np.ndarray, "numbers components"]:
    """Return the whitened principal axes along which the numbers vary too little for their distances to show it.

    Where columns move together, as the lengths of a body or the bands of a spectrum do, the target often depends on
    their small differences. Independent columns have no such axes.
    """
    count = min(numbers.shape[1], len(numbers) // 4, 24)
    _, sizes, axes = np.linalg.svd(numbers - numbers.mean(axis=0), full_matrices=False)
    shares = sizes[:count] ** 2 / np.sum(sizes**2)
    kept = np.flatnonzero((count * shares < 0.3) & (shares > 1e-7))
    components = 0.7 * axes[kept].T * np.sqrt(len(numbers)) / sizes[kept]
    # Either sign would do. This one does not depend on the order of the rows.
    return components * np.sign(np.sum(components**3, axis=0))


class Columns(Part):
    """Computes the fixed basis functions (a `Basis`) of encoded rows, from which the column layer starts."""

    numbers: Int[np.ndarray, " numbers"]  # the features with more than two values, other than a category's
    others: Int[np.ndarray, " others"]
    # the table column behind each score, so that a category's indicators can share one lengthscale
    sources: Int[np.ndarray, " features"]
    knots: tuple[Float[np.ndarray, " _"], ...]
    ranks: tuple[Float[np.ndarray, " _"], ...]  # at the knots
    lookups: tuple[Lookup, ...]
    codes: tuple[Code, ...]
    cycles: Float[np.ndarray, "width cycles"]  # a row times these gives angles, whose sines and cosines are scores
    # maps the numbers to their minor principal components, which become extra scores
    components: Float[np.ndarray, "numbers components"]
    clock: Clock | None
    indicators: Float[np.ndarray, "width categories"]  # 1 for the features of each category that has no lookup
    # 1 for a number whose effect extrapolates beyond its training range, and 0 for one that is clipped to that range.
    extends: Float[np.ndarray, " numbers"]

    @classmethod
    def of(
        cls,
        x: Rows,
        categories: Sequence[range] = (),
        coded: dict[tuple[int, ...], float] | None = None,
        cycles: dict[int, float] | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """Learn the basis from the training rows.

        Args:
            x: the encoded rows.
            categories: the features of each category, and the slots of each text.
            coded: the sets of numbers in which each value has an effect of its own, with that effect's variance.
            cycles: the angular frequency of each feature in which the target is periodic.
            clock: the trend and the seasons along the rows' time, if that is an input.
        """
        column = np.arange(x.shape[1])
        for features in categories:
            column[features] = features.start
        is_category = np.isin(column, [features.start for features in categories])
        inside = (x > x.min(axis=0) + 1e-5) & (x < x.max(axis=0) - 1e-5)
        is_number = inside.any(axis=0) & ~is_category
        # A forecast has seasons of its own, so the date's sines and cosines are left out.
        is_used = ~np.isin(np.arange(x.shape[1]), clock.features[1:] if clock else [])
        lookups, small, is_word = [], [], word_slots(x)
        for features in categories:
            if is_word[features.start]:
                lookups.append(Lookup.of(x, features, WORD_UNIT))
                is_used[features] = False
            elif is_numbered(x[:, features]):
                # If no level repeats, the effects could predict nothing, and would only record each row's target.
                if (lookup := Lookup.of(x, features[-1:], LEVEL_UNIT)).n_embedded:
                    lookups.append(lookup)
                is_used[features[-1]] = False
            else:
                small.append(features.start)
        numbers, others = np.flatnonzero(is_number & is_used), np.flatnonzero(~is_number & is_used)
        curves = [_rank_curve(x[:, feature]) for feature in numbers]
        indicators = 1.0 * (column[:, None] == small)
        codes = tuple(Code.of(x, features, variance) for features, variance in (coded or {}).items())
        cycles = cycles or {}
        angles = (np.arange(x.shape[1])[:, None] == list(cycles)) * np.array(list(cycles.values()))
        of_cycles = np.tile(x.shape[1] + np.arange(len(cycles)), 2)
        is_plain = ~np.isin(
            numbers, [*(clock.features if clock else []), *(f for code in codes for f in code.features)]
        )
        of_plain = _minor_components(x[:2048, numbers[is_plain]])
        components = np.eye(len(numbers))[:, is_plain] @ of_plain
        of_components = x.shape[1] + len(cycles) + np.arange(components.shape[1])
        sources = np.unique(np.r_[column[numbers], column[others], of_cycles, of_components], return_inverse=True)[1]
        knots, ranks = (tuple(curve[part] for curve in curves) for part in (0, 1))
        parts = tuple(lookups), codes, angles, components, clock, indicators
        return cls(numbers, others, sources, knots, ranks, *parts, extends=np.ones(len(numbers)))

    @property
    def embedded(self) -> list[Lookup | Code]:
        """The columns whose levels have embeddings, in the order of the table of embeddings."""
        return [*(lookup for lookup in self.lookups if lookup.n_embedded), *self.codes]

    @property
    def coded(self) -> list[list[int]]:
        """The sets of numeric features in which each value has an effect of its own."""
        return [code.features.tolist() for code in self.codes]

    @property
    def level_sources(self) -> Int[np.ndarray, " levels"]:
        """For each row of the table of embeddings, the index in `embedded` of the column that it belongs to."""
        return np.repeat(np.arange(len(self.embedded)), [each.n_embedded + 1 for each in self.embedded])

    @property
    def least_level_variances(self) -> Float[np.ndarray, "levels 1"]:
        """A floor on the variance of each level's effect. It is zero, except for a numeric label's new values."""
        parts = [np.r_[getattr(each, "new_variance", 0.0), np.zeros(each.n_embedded)] for each in self.embedded]
        return np.concatenate([np.zeros(0), *parts])[:, None]

    @property
    def is_timeless(self) -> Bool[np.ndarray, " features"]:
        """A mask of the scores that do not come from the time column."""
        is_time = np.isin(np.r_[self.numbers, self.others], self.clock.features if self.clock else [])
        return ~np.pad(is_time, (0, len(self.sources) - len(is_time)))

    def __call__(self, x: Rows) -> Basis:
        numbers, angles = x[:, self.numbers], x @ self.cycles
        low, high = (np.array([knots[end] for knots in self.knots]) for end in (0, -1))
        inside = np.clip(numbers, low, high)
        numbers = inside + self.extends * (numbers - inside)
        # A whitened component magnifies an odd row, so it is cut off at about three standard deviations.
        minor = np.clip(numbers @ self.components, -2.0, 2.0)
        others = np.hstack([1.3 * x[:, self.others], np.sin(angles), np.sin(angles + np.pi / 2), minor])
        curves = zip(self.knots, self.ranks, strict=True)
        ranks = np.hstack(
            [numbers[:, :0], *(np.interp(numbers[:, place], *curve)[:, None] for place, curve in enumerate(curves))]
        )
        # Beyond the training range, scores and ranks go on rising, so that trends go on and the variance grows.
        beyond = straightened(numbers - inside)
        starts = np.searchsorted(self.level_sources, np.arange(len(self.embedded)))
        levels = [start + each.embedding(x) for start, each in zip(starts, self.embedded, strict=True)]
        return Basis(
            np.hstack([softened(inside) + beyond, softened(others)]),
            ranks + beyond / RANK_SCALE,
            np.hstack([straightened(np.hstack([numbers, others])), *(self.clock.terms(x) if self.clock else [])]),
            np.stack(levels, axis=1) if levels else np.zeros((len(x), 0), int),
            np.sum(np.stack([each.effect(x) for each in self.lookups]), 0) if self.lookups else np.zeros((len(x), 2)),
        )
