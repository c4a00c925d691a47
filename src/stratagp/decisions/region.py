"""The points of a space that obey its constraints and steps: drawing them, and moving among them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import Bounds, LinearConstraint, milp

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.decisions.constraints import parse_constraint
from stratagp.decisions.space import Codes, Space

# As shares of how far a constraint's left side can vary.
_TOLERANCE, _STRICT_MARGIN = 1e-11, 1e-5
_N_CORNERS = 8


class Region:
    def __init__(self, space: Space, constraints: Sequence[str] = ()) -> None:
        self.space, names, texts = (
            space,
            list(space.axes),
            [constraints] if isinstance(constraints, str) else constraints,
        )
        parsed = [constraint for text in texts for constraint in parse_constraint(text, names)]
        self._low, self._span, self._step = np.zeros((3, len(names)))
        for place, axis in space.numbers.items():
            self._low[place], self._span[place], self._step[place] = axis.low, axis.high - axis.low, axis.step
        matrix = np.reshape([constraint.coefficients for constraint in parsed], (-1, len(names)))
        self.is_constrained: Bool[np.ndarray, " inputs"] = np.count_nonzero(matrix, axis=0) > 0
        if named := [quoted(names[place]) for place in space.categories if self.is_constrained[place]]:
            raise InputError(f"A constraint can hold only numeric inputs, and {listed(named)} holds categories.")
        sizes = np.abs(matrix) @ self._span + ~(matrix * self._span).any(axis=1)
        self._matrix, self._is_equality = matrix / sizes[:, None], np.array([c.is_equality for c in parsed], bool)
        self._limits = np.array(
            [c.limit / size - _STRICT_MARGIN * c.is_strict for c, size in zip(parsed, sizes, strict=True)]
        )
        self._corners = self._some_corners() if parsed else np.zeros((0, len(names)))
        if parsed and not len(self._corners):
            steps = " and steps" * bool(self._step[self.is_constrained].any())
            raise InputError(f"No point within the bounds{steps} obeys {listed([*map(quoted, texts)])}.")

    def _some_corners(self) -> Codes:
        """By integer programming, which finds a point if there is one, however few there are."""
        unit, room = np.where(self._step, self._step, self._span), self._limits - self._matrix @ self._low
        # Scaled up, since the solver's tolerance is absolute.
        rules = LinearConstraint(
            1e4 * self._matrix * unit, np.where(self._is_equality, 1e4 * room, -np.inf), 1e4 * room
        )
        bounds, corners = Bounds(0, np.round(self._span / np.where(unit, unit, 1))), []
        for direction in np.random.default_rng(0).normal(size=(_N_CORNERS, len(unit))):
            options = {"time_limit": 5, "mip_rel_gap": 0.1}
            found = milp(direction, integrality=self._step > 0, bounds=bounds, constraints=rules, options=options)
            if found.x is None:
                break
            corners.append(self._low + unit * np.where(self._step, found.x.round(), found.x))
        return self._obeying(np.reshape(corners, (-1, len(unit))), np.random.default_rng(0))

    def _excess(self, codes: Codes) -> Float[np.ndarray, "points constraints"]:
        return codes @ self._matrix.T - self._limits

    def holds(self, codes: Codes, tolerance: float = _TOLERANCE) -> Bool[np.ndarray, " points"]:
        """Whether each point obeys the constraints."""
        excess, rounding = self._excess(codes), 1e-15 * np.abs(codes) @ np.abs(self._matrix.T)
        return np.all(np.where(self._is_equality, np.abs(excess), excess) <= tolerance + rounding, axis=1)

    def on_steps(self, codes: Codes) -> Bool[np.ndarray, " points"]:
        counts = ((codes - self._low) / np.where(self._step, self._step, 1))[:, self._step > 0]
        return np.all(np.abs(counts - counts.round()) < 1e-6, axis=1)

    def _projected(self, codes: Codes, is_free: Bool[np.ndarray, " inputs"]) -> Codes:
        """Nearby points that obey the constraints. An input that meets its bound stays there, as does a constraint."""
        reach = np.tile(self._span**2 * is_free, (len(codes), 1))
        is_active = np.tile(self._is_equality, (len(codes), 1))
        for _ in range(is_free.sum() + len(self._limits) + 1):
            if self.holds(codes, 1e-3 * _TOLERANCE).all():
                break
            is_active |= (excess := self._excess(codes)) > 0
            rules = self._matrix * is_active[..., None]
            gram = (rules * reach[:, None]) @ rules.mT + 1e-13 * np.eye(len(self._limits))
            moved = codes - reach * (rules.mT @ np.linalg.solve(gram, (excess * is_active)[..., None]))[..., 0]
            codes = np.where(is_free, np.clip(moved, self._low, self._low + self._span), codes)
            reach *= codes == moved
        return codes

    def _obeying(self, codes: Codes, generator: np.random.Generator) -> Codes:
        """One input at a time goes to its step, and the others make up for that. Points that fail are dropped."""
        is_free = self.is_constrained.copy()
        codes = self._projected(codes, is_free)
        for place in generator.permutation(list(self.space.numbers)):
            codes[:, place] = self.space.numbers[place].snapped(codes[:, place])
            if is_free[place] and self._step[place]:
                is_free[place] = False
                codes = self._projected(codes, is_free)
        return codes[self.holds(codes)]

    def sample(self, count: int, generator: np.random.Generator) -> Codes:
        """About that many points, and at least one."""
        codes = generator.random((count, len(self._low)))
        for place, number in self.space.numbers.items():
            # The outermost steps get as much room as the others.
            room = number.step / (number.high - number.low or 1) * (not number.is_log)
            codes[:, place] = number.from_unit(codes[:, place] * (1 + room) - room / 2)
        for place, category in self.space.categories.items():
            codes[:, place] = np.floor(codes[:, place] * len(category.levels))
        if not len(self._corners):
            return self._obeying(codes, generator)
        # Projections crowd on the region's faces, so half of them are drawn part of the way towards another.
        tied, shares = self.is_constrained, generator.random((count, 1)) * (np.arange(count) % 2)[:, None]
        codes = self._projected(codes, tied)
        codes += tied * shares * (generator.permutation(codes) - codes)
        if len(found := self._obeying(codes, generator)) > count / 10:
            return found
        corners = np.where(tied, generator.choice(self._corners, _N_CORNERS), codes[:_N_CORNERS])
        return np.vstack([found, self._obeying(corners, generator)])

    def near(self, codes: Codes, distances: Float[np.ndarray, " points"], generator: np.random.Generator) -> Codes:
        """Points that differ from these in a few inputs: by a level, by whole steps, or by about these distances."""
        codes, (count, width) = codes.copy(), codes.shape
        changes = generator.random(codes.shape) < generator.random((count, 1))
        changes[np.arange(count), generator.integers(width, size=count)] = True
        for place, number in self.space.numbers.items():
            old, shift = codes[:, place], distances * generator.normal(size=count) * changes[:, place]
            new = number.from_unit(np.clip(number.to_unit(old) + shift, 0, 1))
            is_forced = (np.abs(new - old) < number.step) & (generator.random(count) < 0.5)
            codes[:, place] = np.where(is_forced, old + np.sign(shift) * number.step, new)
        for place, category in self.space.categories.items():
            levels = generator.integers(len(category.levels), size=count)
            codes[:, place] = np.where(changes[:, place] & (generator.random(count) < 0.5), levels, codes[:, place])
        return self._obeying(codes, generator)
