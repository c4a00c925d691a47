"""The views through which a GP can see a table's columns."""

from collections.abc import Sequence
from typing import Literal, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.parameters import replace
from stratagp.gp.column_bases import Cycles, Levels, NumberLevels, quantile_knots, rank_scores, with_rest
from stratagp.gp.evidence import Layout
from stratagp.gp.kernel import Features, InputMap

Kind = Literal["smooth", "rough", "steps", "linear"]
# In standard deviations. Beyond it a value counts for ever less, so that a long tail cannot set a lengthscale.
_SOFT_LIMIT = 4.0
_RANK_BINS = 32


class View(InputMap):
    """Categories become indicators. What becomes of numbers depends on `kind`:

    smooth: standard scores with their tails pulled in.
    rough: ranks.
    steps: a ramp for each quantile bin, so that a kernel can weigh each stretch of a column, much as trees do.
    linear: nothing but the linear term.
    """

    kind: Kind = eqx.field(static=True)
    numbers: Int[np.ndarray, " numbers"]  # their places in a row
    knots: tuple[Float[np.ndarray, " _"], ...]
    heights: tuple[Float[np.ndarray, " _"], ...]  # the rank at each knot, or the height of each ramp
    categories: tuple[Levels, ...]
    cycles: Cycles | None
    number_levels: tuple[NumberLevels, ...] = ()  # each value gets an offset
    marks_new_levels: bool = eqx.field(
        static=True, default=True
    )  # of categories, which gives them an offset's variance

    @classmethod
    def of(
        cls, kind: Kind, x: Rows, categories: Sequence[range] = (), cycles: Cycles | None = None, n_steps: int = 16
    ) -> Self:
        numbers = np.setdiff1d(np.arange(x.shape[1]), [feature for group in categories for feature in group])
        knots, heights = [], []
        for column in x[:, numbers].T if kind in ("rough", "steps") else ():
            knots.append(quantile_knots(column, _RANK_BINS if kind == "rough" else n_steps))
            if kind == "rough":
                heights.append(rank_scores(column, knots[-1]))
            else:
                spread = _ramps(column, knots[-1]).var(axis=0)
                heights.append(np.full(len(spread), max(spread.sum(), 0.075 * np.sqrt(len(spread))) ** -0.5))
        levels = tuple(Levels.of(x, features) for features in categories)
        return cls(kind, numbers, tuple(knots), tuple(heights), levels, cycles)

    def with_levels(self, number_levels: tuple[NumberLevels, ...]) -> Self:
        return replace(self, number_levels=number_levels)

    def by_column(self, x: Rows) -> tuple[list[Rows], list[Rows]]:
        """The stationary and the linear features, in a group for each column."""
        numbers = x[:, self.numbers]
        # Straight as far as a trend can be trusted, and logarithmic from there.
        inside = np.clip(numbers, -_SOFT_LIMIT, _SOFT_LIMIT)
        trends = list((inside + np.arcsinh(numbers - inside)).T[..., None])
        indicators = [1.0 * levels.indicators(x) for levels in self.categories]
        others = indicators + (cycles := [self.cycles(x)] if self.cycles else [])
        marked = list(map(with_rest, indicators)) if self.marks_new_levels else indicators
        linear = trends + marked + cycles + [levels(x) for levels in self.number_levels]
        if self.kind == "linear":
            return [], linear
        if self.kind == "smooth":
            return list((numbers / np.hypot(1, numbers / _SOFT_LIMIT)).T[..., None]) + others, linear
        columns = zip(numbers.T, self.knots, self.heights, strict=True)
        if self.kind == "rough":
            shaped = [np.interp(column, knots, ranks)[:, None] for column, knots, ranks in columns]
        else:
            shaped = [(_ramps(column, knots) - 0.5) * heights for column, knots, heights in columns]
        return shaped + others, shaped + linear

    @property
    def smoothness(self) -> float:
        """Of the Matérn kernel that suits it."""
        return {"rough": 0.5, "steps": 1.5}.get(self.kind, 2.5)

    def layout(self, x: Rows) -> Layout:
        return Layout(*map(column_numbers, self.by_column(x[:1])))

    def n_shaped(self, x: Rows) -> int:
        """How many of the linear features, from the first, are ranks or ramps."""
        return int(np.sum(self.layout(x).linear < len(self.knots)))

    def __call__(self, x: Rows) -> Features:
        return Features(*(np.hstack([x[:, :0], *groups]) for groups in self.by_column(x)))


def _ramps(values: Float[np.ndarray, " rows"], knots: Float[np.ndarray, " knots"]) -> Float[np.ndarray, "rows bins"]:
    return np.clip((values[:, None] - knots[:-1]) / np.diff(knots), 0, 1)


def column_numbers(groups: list[Rows]) -> Int[np.ndarray, " features"]:
    return np.array([column for column, group in enumerate(groups) for _ in group.T], int)


def described(kind: Kind, n_units: int) -> str:
    """A GP on a view, in words."""
    depth = f"deep GP with {n_units} hidden units" if n_units else "GP"
    return "linear model" if kind == "linear" else f"{depth} on the {kind} view"
