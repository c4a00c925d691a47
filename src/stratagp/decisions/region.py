"""The points of a space that obey its constraints and steps, with ways to sample them and to move points into them."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, LinearConstraint, milp

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.decisions.constraints import Constraint, Count, parse_constraint
from stratagp.decisions.space import Codes, Number, Space

# Both are shares of the range of a constraint's left side.
_TOLERANCE, _STRICT_MARGIN = 1e-11, 1e-5
_N_CORNERS = 8
# If a count(...) constraint requires an input to be nonzero, its least amount is this share of its upper bound, or one
# step if it has steps.
_TRACE = 0.01
_SWAPPED_SHARE = 0.25


class Region:
    """The points that may be run: those within the bounds that obey the constraints, steps and fixed values.

    Points are given as codes. A constraint is either linear, or a count of the inputs that differ from zero.
    """

    def __init__(self, space: Space, constraints: Sequence[str] = (), fixed: Mapping[int, float] | None = None) -> None:
        """Parse the constraints, and raise `InputError` if no point obeys them.

        `fixed` maps an input's index to its code, which may lie outside the input's bounds.
        """
        names, self.fixed = list(space.axes), dict(fixed or {})
        self.constraints = texts = [constraints] if isinstance(constraints, str) else constraints
        rules = [constraint for text in texts for constraint in parse_constraint(text, names)]
        parsed = [r for r in rules if isinstance(r, Constraint)]
        self._counts = [r for r in rules if isinstance(r, Count)]
        self.space = space
        self._numbers = space.numbers | {p: Number(v, v) for p, v in self.fixed.items() if p in space.numbers}
        self._low, self._span, self._step = np.zeros((3, len(names)))
        for index, axis in self._numbers.items():
            self._low[index], self._span[index], self._step[index] = axis.low, axis.high - axis.low, axis.step
        matrix = np.reshape([constraint.coefficients for constraint in parsed], (-1, len(names)))
        self.is_counted = np.isin(np.arange(len(names)), [index for count in self._counts for index in count.places])
        self.is_constrained: Bool[np.ndarray, " inputs"] = matrix.any(axis=0) | self.is_counted
        if named := [quoted(names[index]) for index in np.flatnonzero(self.is_counted & (self._low < 0))]:
            raise InputError(f"{listed(named)} can be negative, so it cannot be in a count(...).")
        high = self._low + self._span
        self._trace = np.where(self._low > 0, self._low, np.where(self._step, self._step, _TRACE * high + (high == 0)))
        if named := [quoted(names[index]) for index in space.categories if self.is_constrained[index]]:
            raise InputError(f"A constraint can hold only numeric inputs, and {listed(named)} holds categories.")
        sizes = np.abs(matrix) @ self._span + ~(matrix * self._span).any(axis=1)
        self._matrix, self._is_equality = matrix / sizes[:, None], np.array([c.is_equality for c in parsed], bool)
        self._limits = np.array(
            [c.limit / size - _STRICT_MARGIN * c.is_strict for c, size in zip(parsed, sizes, strict=True)]
        )
        self._corners = self._some_corners() if rules else np.zeros((0, len(names)))
        if rules and not len(self._corners):
            within = " and steps" * bool(self._step[self.is_constrained].any()) + " and fixed values" * bool(fixed)
            raise InputError(f"No point within the bounds{within} obeys {listed([*map(quoted, texts)])}.")

    def fixing(self, codes: Mapping[int, float]) -> "Region":
        """Return the region with these inputs also fixed. `codes` maps an input's index to its code."""
        return Region(self.space, self.constraints, self.fixed | dict(codes)) if codes else self

    @property
    def smooth_places(self) -> list[int]:
        """The indices of the continuous inputs that are in no constraint, which a gradient method can optimise."""
        numbers = self._numbers.items()
        return [p for p, axis in numbers if self._span[p] and not (axis.step or axis.levels or self.is_constrained[p])]

    @property
    def has_sums(self) -> bool:
        """Whether an equality ties some inputs together, as the parts of a mixture are."""
        return bool(self._is_equality.any())

    def keeping_sums(self, shifts: Codes) -> Codes:
        """Adjust shifts of the inputs so that every equality still holds. Inputs without a shift compensate first."""
        rules, freedom = self._matrix[self._is_equality], self._span**2 * np.where(shifts.any(axis=0), 1e-6, 1)
        return shifts - shifts @ rules.T @ np.linalg.pinv((rules * freedom) @ rules.T) @ (rules * freedom)

    def within(self, codes: Codes, low: Float[np.ndarray, " inputs"], high: Float[np.ndarray, " inputs"]) -> Codes:
        """Project points onto the linear constraints, within the box from `low` to `high`. Drop those that fail."""
        box = copy.copy(self)
        box._low, box._span = low, high - low
        codes = box._projected(codes, self.is_constrained)
        return codes[self._sums_hold(codes, 1e-6)]

    def _some_corners(self) -> Codes:
        """Find a few extreme points of the region by integer programming, which finds one if any exists.

        For the counts, each input has a binary variable, called a switch, that says whether it is used.
        """
        unit, room = np.where(self._step, self._step, self._span), self._limits - self._matrix @ self._low
        high, width, counted = self._low + self._span, len(unit), self.is_counted

        def rule(of_inputs: np.ndarray, of_switches: np.ndarray, low: ArrayLike, top: ArrayLike) -> LinearConstraint:
            # The rule is scaled up, because the solver's tolerance is absolute.
            return LinearConstraint(1e4 * np.hstack([of_inputs, of_switches]), 1e4 * np.array(low), 1e4 * np.array(top))

        rules = [rule(self._matrix * unit, 0 * self._matrix, np.where(self._is_equality, room, -np.inf), room)]
        if self._counts:
            size, switches = np.where(high > 0, high, 1), np.eye(width)[counted]
            amounts, start = switches * unit / size, -(self._low / size)[counted]
            rules += [rule(amounts, -switches * high / size, -np.inf, start)]
            rules += [rule(amounts, -switches * self._trace / size, start, np.inf)]
        for places, least, most in self._counts:
            rules += [rule(np.zeros(width), np.isin(np.arange(width), places), least, most)]
        bounds, corners = Bounds(0, np.r_[np.round(self._span / np.where(unit, unit, 1)), counted]), []
        for direction in np.random.default_rng(0).normal(size=(_N_CORNERS, 2 * width)):
            options, is_whole = {"time_limit": 5, "mip_rel_gap": 0.1}, np.r_[self._step > 0, counted]
            found = milp(direction, integrality=is_whole, bounds=bounds, constraints=rules, options=options)
            if found.x is None:
                break
            amounts, switches = np.split(np.where(is_whole, found.x.round(), found.x), 2)
            corners.append((self._low + unit * amounts) * np.where(counted, switches, 1))
        return self._obeying(np.reshape(corners, (-1, width)), np.random.default_rng(0))

    def _excess(self, codes: Codes) -> Float[np.ndarray, "points constraints"]:
        """Return by how much each point's left side exceeds the limit of each linear constraint."""
        return codes @ self._matrix.T - self._limits

    def holds(self, codes: Codes, tolerance: float = _TOLERANCE) -> Bool[np.ndarray, " points"]:
        """Return whether each point obeys the constraints and has the fixed values."""
        is_met = self._sums_hold(codes, tolerance)
        is_met &= np.isclose(codes[:, [*self.fixed]], [*self.fixed.values()], 1e-9, 0).all(axis=1)
        for places, least, most in self._counts:
            is_met &= np.sum(codes[:, places] != 0, axis=1) <= most
            is_met &= np.sum(codes[:, places] > 1e-3 * self._trace[places], axis=1) >= least
        return is_met

    def _sums_hold(self, codes: Codes, tolerance: float) -> Bool[np.ndarray, " points"]:
        """Return whether each point obeys the linear constraints, to within `tolerance`."""
        excess, rounding = self._excess(codes), 1e-15 * np.abs(codes) @ np.abs(self._matrix.T)
        return np.all(np.where(self._is_equality, np.abs(excess), excess) <= tolerance + rounding, axis=1)

    def admits(self, candidates: Codes) -> Bool[np.ndarray, " points"]:
        """Return whether each candidate obeys the constraints and lies on the steps, allowing for rounded input."""
        counts = ((candidates - self._low) / np.where(self._step, self._step, 1))[:, self._step > 0]
        is_on_steps = np.all(np.abs(counts - counts.round()) < 1e-6, axis=1)
        return self.holds(candidates, 1e-6) & is_on_steps

    def _projected(self, codes: Codes, is_free: Bool[np.ndarray, " inputs"]) -> Codes:
        """Project points onto the linear constraints, by moving only the inputs marked in `is_free`.

        This is an active-set method: an input that reaches its bound stays there, and a violated constraint is from
        then on held as an equality. Some points may still violate a constraint at the end.
        """
        reach = self._span**2 * is_free * ~(self.is_counted & (codes == 0))
        is_active = np.tile(self._is_equality, (len(codes), 1))
        for _ in range(is_free.sum() + len(self._limits) + 1):
            if self._sums_hold(codes, 1e-3 * _TOLERANCE).all():
                break
            is_active |= (excess := self._excess(codes)) > 0
            rules = self._matrix * is_active[..., None]
            gram = (rules * reach[:, None]) @ rules.mT + 1e-13 * np.eye(len(self._limits))
            moved = codes - reach * (rules.mT @ np.linalg.solve(gram, (excess * is_active)[..., None]))[..., 0]
            codes = np.where(is_free, np.clip(moved, self._low, self._low + self._span), codes)
            reach *= codes == moved
        return codes

    def _within_counts(self, codes: Codes, generator: np.random.Generator) -> Codes:
        """Make points obey the count(...) constraints, by zeroing their smallest amounts or adding random ones."""
        for places, least, most in self._counts:
            low, span, amounts = self._low[places], self._span[places], codes[:, places]
            shares = np.where(low > 0, 2, amounts / np.where(span, span, 1)) - 1e-9 * generator.random(amounts.shape)
            ranks = np.argsort(np.argsort(-shares + (span + low == 0), axis=1), axis=1)
            added = np.maximum(span * generator.random(amounts.shape), self._trace[places])
            amounts = np.where((ranks < least) & (amounts == 0), added, amounts)
            codes[:, places] = np.where(ranks < most, amounts, low)
        return codes

    def clipped(self, codes: Codes) -> Codes:
        """Clip the points' numbers to their bounds, and set the fixed inputs."""
        is_number = np.isin(np.arange(codes.shape[1]), [*self._numbers])
        codes = np.where(is_number, np.clip(codes, self._low, self._low + self._span), codes)
        codes[:, [*self.fixed]] = [*self.fixed.values()]
        return codes

    def nearest(self, codes: Codes) -> Codes:
        """Move each point to a nearby point of the region. If that fails, use a known corner of the region."""
        moved = self._repaired(codes, np.random.default_rng(0))
        anywhere = np.where(self.is_constrained, self._corners[0], moved) if len(self._corners) else moved
        return np.where(self.holds(moved)[:, None], moved, anywhere)

    def balanced(
        self, codes: Codes, kept: Sequence[int], only_mixtures: bool = False
    ) -> tuple[Codes, Bool[np.ndarray, " points"]]:
        """Restore the constraints by moving the constrained inputs, except those with the indices `kept`.

        With `only_mixtures`, only inputs that are in an equality move. Return the points, and whether each now obeys
        the constraints.
        """
        may_move = self._matrix[self._is_equality].any(axis=0) if only_mixtures else self.is_constrained
        codes = self._projected(codes, may_move & ~np.isin(np.arange(codes.shape[1]), kept))
        return codes, self.holds(codes, 1e-6)

    def _repaired(self, codes: Codes, generator: np.random.Generator) -> Codes:
        """Try to move points into the region. Some of the results may still violate a constraint.

        The inputs are rounded to their steps one at a time, and after each the others move to restore the constraints.
        """
        is_free = self.is_constrained.copy()
        codes = self._projected(self._within_counts(self.clipped(codes), generator), is_free)
        for index in generator.permutation(list(self._numbers)):
            codes[:, index] = self._numbers[index].snapped(codes[:, index])
            if is_free[index] and (self._step[index] or self._numbers[index].levels):
                is_free[index] = False
                codes = self._projected(codes, is_free)
        return codes

    def _obeying(self, codes: Codes, generator: np.random.Generator) -> Codes:
        """Move points into the region, and drop those for which that fails."""
        return (repaired := self._repaired(codes, generator))[self.holds(repaired)]

    def sample(self, count: int, generator: np.random.Generator) -> Codes:
        """Draw at most about `count` random points of the region, and at least one."""
        codes = generator.random((count, len(self._low)))
        for index, number in self._numbers.items():
            # Widen the range by half a step at each end, so that the outermost steps are as likely as the others.
            room = number.step / (number.high - number.low or 1) * (not number.is_log)
            shares = codes[:, index]
            codes[:, index] = (
                np.array(number.levels)[(shares * len(number.levels)).astype(int)]
                if number.levels
                else number.from_unit(shares * (1 + room) - room / 2)
            )
        for index, category in self.space.categories.items():
            codes[:, index] = np.floor(codes[:, index] * len(category.levels))
        if not len(self._corners):
            return self._obeying(codes, generator)
        # Projected points crowd on the region's boundary, so half of them are moved part of the way towards another.
        tied, shares = self.is_constrained, generator.random((count, 1)) * (np.arange(count) % 2)[:, None]
        codes = self._projected(self.clipped(codes), tied)
        codes += tied * shares * (generator.permutation(codes) - codes)
        if len(found := self._obeying(codes, generator)) > count / 10:
            return found
        corners = np.where(tied, generator.choice(self._corners, _N_CORNERS), codes[:_N_CORNERS])
        return np.vstack([found, self._obeying(corners, generator)])

    def near(self, codes: Codes, distances: Float[np.ndarray, " points"], generator: np.random.Generator) -> Codes:
        """Perturb a few inputs of each point at random, and return the results that lie in the region.

        A category changes its level, and a number moves by whole steps or by about `distances` times its range.
        """
        codes, (count, width) = codes.copy(), codes.shape
        changes = generator.random(codes.shape) < generator.random((count, 1))
        changes[np.arange(count), generator.integers(width, size=count)] = True
        for places, *_ in self._counts:
            # With a count(...) constraint, an input at zero usually stays there. Sometimes two inputs swap their
            # relative amounts.
            rows, pairs = np.flatnonzero(generator.random(count) < _SWAPPED_SHARE), generator.choice(places, (2, count))
            shares, (a, b) = (codes - self._low) / np.where(self._span, self._span, 1), pairs[:, rows]
            codes[rows, a], codes[rows, b] = (
                self._low[p] + self._span[p] * shares[rows, q] for p, q in ((a, b), (b, a))
            )
            changes[:, places] &= (codes[:, places] != 0) | (generator.random((count, 1)) < _SWAPPED_SHARE)
        for index, number in self._numbers.items():
            old, shift = codes[:, index], distances * generator.normal(size=count) * changes[:, index]
            new = number.from_unit(np.clip(number.to_unit(old) + shift, 0, 1))
            is_forced = (np.abs(new - old) < number.step) & (generator.random(count) < 0.5)
            codes[:, index] = np.where(is_forced, old + np.sign(shift) * number.step, np.where(shift, new, old))
            if number.levels:
                steps = np.sign(shift).astype(int) * (generator.random(count) < 0.5)
                codes[:, index] = np.take(number.levels, number.level_places(old) + steps, mode="clip")
        for index, category in self.space.categories.items():
            levels = generator.integers(len(category.levels), size=count)
            codes[:, index] = np.where(changes[:, index] & (generator.random(count) < 0.5), levels, codes[:, index])
        return self._obeying(codes, generator)
