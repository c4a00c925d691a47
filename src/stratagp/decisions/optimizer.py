"""Bayesian optimisation by ask and tell."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.checks import check_choice, check_count
from stratagp.common.errors import FitWarning, InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import resolve_name
from stratagp.core.runtime import one_blas_thread
from stratagp.decisions.acquisition import Acquisition
from stratagp.decisions.belief import Belief
from stratagp.decisions.choosing import SAME_POINT, Chooser, is_new
from stratagp.decisions.modelling import Modeller
from stratagp.decisions.outcomes import outcomes_of, read_result
from stratagp.decisions.pareto import is_pareto_optimal
from stratagp.decisions.region import Region
from stratagp.decisions.space import Codes, Point, Space
from stratagp.encoding.frames import as_frame, view_inputs
from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.estimators.arguments import seed_from
from stratagp.models import PredictiveDistribution

# A number, or with named goals a dict of them.
Value = Any
Run = tuple[Point, Value]
# As a share of the results' range.
LITTLE_GAIN = 1e-4


def _listed(rows: Any) -> list[Any]:
    if hasattr(rows, "columns"):
        return as_frame(rows).to_dicts()
    return [dict(rows)] if isinstance(rows, Mapping) else list(rows)


class Optimizer:
    """Suggests which experiments to run, from those run so far.

    Args:
        space: for each input's name, `(low, high)`, `(low, high, "log")`, a `range` of integers, a list of
            categories, or a dict from each category to the numbers that describe it.
        goal: "minimize", "maximize", a value to reach, or "learn", which asks where the function is least known.
            A dict gives one for each outcome's name, and results are then dicts too.
        limits: for some outcomes' names, the `(low, high)` that a run must meet, with None for an open side.
        constraints: linear equalities and inequalities on the inputs, such as "a + b + c == 1".
        steps: for some inputs' names, the step of which every suggestion is a multiple.
        acquisition: "ei", log expected improvement, or "thompson", Thompson sampling.
        model: "deep", a deep GP mixed with an exact one, or "exact" for that one alone.
        random_state: the seed. The same calls give the same suggestions.

    Attributes:
        runs: each (point, value) told so far. A missing result is NaN, and a run with none has failed.
        pending: the points asked for and not yet told. Append runs that you started, or remove abandoned ones.
        expected_gain: that of the last `ask`'s first point, as a share of the results' range. None at the start.
    """

    def __init__(
        self,
        space: Mapping[str, Any],
        goal: str | float | Mapping[str, str | float] = "minimize",
        *,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        constraints: Sequence[str] = (),
        steps: Mapping[str, float] | None = None,
        acquisition: str = "ei",
        model: str = "deep",
        random_state: Any = 0,
    ) -> None:
        check_choice("acquisition", acquisition, ("ei", "thompson"))
        check_choice("model", model, ("deep", "exact"))
        self._space, self._seed = Space(space, steps), seed_from(random_state)
        self._region, self.outcomes = Region(self._space, constraints), outcomes_of(goal, limits, space)
        self._goals = [outcome for outcome in self.outcomes if outcome.is_optimised]
        self._acquisition, self._is_named = acquisition if self._goals else "learn", isinstance(goal, Mapping)
        # A logarithm would change the trade-off between goals, and the distance to a value.
        is_plain = [o.is_optimised and (len(self._goals) > 1 or not o.sign) for o in self.outcomes]
        self._modellers = [
            Modeller(self._space, outcome, not plain, model == "deep", self._seed)
            for outcome, plain in zip(self.outcomes, is_plain, strict=True)
        ]
        self.input_names = list(space)
        self.n_initial = min(2 * len(space) + 2, 10)
        self.runs: list[Run] = []
        self.pending: list[Point] = []
        self.expected_gain: float | None = None
        self._modelled: dict[int, tuple[bytes, Belief]] = {}

    def _read(self, value: Any) -> Value:
        if not self._is_named:
            return read_result(value)
        names = [outcome.name for outcome in self.outcomes]
        if not isinstance(value, Mapping):
            if len(names) > 1 and not (value is None or (isinstance(value, float) and math.isnan(value))):
                raise InputError(f"A run's value must be a dict with {listed([*map(quoted, names)])}, not {value!r}.")
            value = dict.fromkeys(names, value)
        unknown = [key for key in value if key not in names and key not in self._space.axes]
        if unknown and (missing := [quoted(name) for name in names if name not in value]):
            raise InputError(f"A value has {quoted(unknown[0])}, which is no outcome, and lacks {listed(missing)}.")
        return {name: read_result(value.get(name)) for name in names}

    def tell(self, points: Any, values: Any) -> None:
        """Record a point's value, or those of a list or a frame of points.

        None or NaN marks a missing result, and text such as "<0.5" one beyond a detection limit.
        """
        is_one = np.ndim(values) == 0
        points, values = _listed(points), [*map(self._read, [values] if is_one else _listed(values))]
        if len(points) != len(values):
            raise InputError(f"There are {len(points)} points, but {len(values)} values.")
        for point, codes, value in zip(points, self._space.encode(points), values, strict=True):
            gaps = self._space.gaps(codes[None], self._space.encode(self.pending))[0]
            if len(gaps) and gaps.min() < SAME_POINT:
                del self.pending[gaps.argmin()]
            self.runs.append((dict(point), value))

    def _results(self, read: Callable[[float], float] = float) -> Float[np.ndarray, "runs outcomes"]:
        rows = [[value[o.name] for o in self.outcomes] if self._is_named else [value] for _, value in self.runs]
        return np.reshape([[*map(read, row)] for row in rows], (-1, len(self.outcomes)))

    @property
    def results(self) -> Float[np.ndarray, "runs outcomes"]:
        return self._results()

    @property
    def meets_limits(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run was measured to meet every limit."""
        return np.all([outcome.allows(y) for outcome, y in zip(self.outcomes, self.results.T, strict=True)], axis=0)

    @property
    def is_outlier(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run has a result that is set aside, as far worse than the others make likely."""
        modelled = range(len(self.outcomes) if self._can_model() else 0)
        return np.any([np.zeros(len(self.runs)), *(self._belief(place).is_outlier for place in modelled)], axis=0)

    def _codes(self) -> Codes:
        return self._space.encode([point for point, _ in self.runs])

    @property
    def pareto(self) -> list[Run]:
        """The runs that are measured to meet every limit, and that no other such run beats in every goal."""
        results, goals = self.results, self._goals or self.outcomes[:1]
        usable = np.flatnonzero(self.meets_limits & ~np.isnan(results[:, : len(goals)]).any(axis=1))
        losses = np.transpose([o.loss(y) if self._goals else y for o, y in zip(goals, results[usable].T, strict=False)])
        return [self.runs[place] for place in usable[is_pareto_optimal(losses)]]

    @property
    def best(self) -> Run:
        """The run with the best measured value, among those that meet the limits."""
        if len(self._goals) > 1:
            raise InputError("With several goals, no one run is best. Use `pareto` or `recommend()`.")
        if not (front := self.pareto):
            raise InputError("No run has succeeded yet, within any limits, so there is no best one.")
        return front[0]

    def _belief(self, place: int) -> Belief:
        codes, y = self._codes(), self.results[:, place]
        if len(np.unique(y[~np.isnan(y)])) < 2:
            of = f" of {quoted(self.outcomes[place].name)}" * self._is_named
            raise InputError(f"A prediction needs at least two successful runs with different values{of}.")
        sides = self._results(lambda value: getattr(value, "side", 0.0))[:, place]
        if self._modelled.get(place, (None,))[0] != (key := np.c_[codes, y, sides].tobytes()):
            with one_blas_thread():
                self._modelled[place] = key, self._modellers[place](codes, y, sides)
        return self._modelled[place][1]

    def _can_model(self) -> bool:
        is_known = ~np.isnan(results := self.results)
        is_varied = all(len(np.unique(y[known])) > 1 for y, known in zip(results.T, is_known.T, strict=True))
        return is_varied and is_known.any(axis=1).sum() >= self.n_initial

    def _acquisition_given(self, pending: Sequence[Point]) -> tuple[Acquisition, Bool[np.ndarray, " runs"]]:
        """And which runs have succeeded. One whose result is an outlier counts as failed."""
        beliefs, x = [*map(self._belief, range(len(self.outcomes)))], self._space.features(self._codes())
        has_succeeded = ~np.isnan(self.results).all(axis=1) & ~np.any([b.is_outlier for b in beliefs], axis=0)
        has_succeeded = has_succeeded if has_succeeded.any() else ~np.isnan(self.results).all(axis=1)
        untold = self._space.features(self._space.encode(pending))
        return Acquisition.of(self.outcomes, beliefs, x[has_succeeded], untold, x[~has_succeeded][-512:]), has_succeeded

    def _candidates(self, candidates: Any) -> tuple[Codes, Callable[[int], Point]]:
        """Their codes, and each as it was given."""
        if not hasattr(candidates, "columns"):
            points = _listed(candidates)
            return self._space.encode(points), lambda place: dict(points[place])
        table = view_inputs(candidates)
        rows = getattr(candidates, "iloc", candidates)
        return self._space.encode_table(table), lambda place: _listed(rows[place : place + 1])[0]

    def _chooser(self, n: int, options: Codes | None) -> Chooser:
        taken = np.vstack([self._codes(), self._space.encode(self.pending)])
        if options is None:
            return Chooser(self._region, taken, None, np.arange(0))
        untried = first_rows(number_distinct(options))
        # Candidates are typed with a few digits, so they get some room.
        untried = untried[self._region.holds(options[untried], 1e-6) & self._region.on_steps(options[untried])]
        if len(untried := untried[is_new(self._space, options[untried], taken, 1e-9)]) < n:
            raise InputError(
                f"{n} points were asked for, but only {len(untried)} of the candidates are still untried, and obey any "
                "constraints and steps."
            )
        return Chooser(self._region, taken, options, untried)

    def ask(self, n: int = 1, candidates: Any = None) -> list[Point]:
        """The next `n` points to run, each chosen given the pending ones, which it then joins.

        With `candidates`, a list of points or a frame, they are chosen among those not yet run or asked for.
        """
        check_count("n", n)
        options, as_given = (None, None) if candidates is None else self._candidates(candidates)
        chooser, chosen = self._chooser(n, options), list[Point]()
        with one_blas_thread():
            for _ in range(n):
                prospects, leaders = None, chooser.taken[:0]
                if self._can_model():
                    prospects, has_succeeded = self._acquisition_given(self.pending + chosen)
                    leaders = self._codes()[has_succeeded][prospects.leaders(has_succeeded.sum())]
                generator = np.random.default_rng([self._seed, len(chooser.taken)])
                codes, place = chooser.next(prospects, leaders, self._acquisition, generator)
                chosen.append(self._space.decode(codes) if as_given is None or place is None else as_given(place))
        self.expected_gain = next(iter(chooser.gains), None)
        if (
            self._acquisition == "ei"
            and not self.pending
            and self.expected_gain is not None
            and self.expected_gain < LITTLE_GAIN
        ):
            warnings.warn(
                "Little is left to gain: the model expects no run to improve on the best so far. Further runs test "
                "that, where it knows least. If the best lies on a bound, widen the bound.",
                FitWarning,
                stacklevel=2,
            )
        self.pending += chosen
        return [dict(point) for point in chosen]

    def recommend(self) -> Run:
        """The run that the model takes for the best, and its predicted value. Noise flatters the measured `best`.

        With several goals it is the best compromise. If no run is likely to meet the limits, it is the likeliest.
        """
        if not self._goals:
            raise InputError("With the goal 'learn', no run is better than another.")
        prospects, has_succeeded = self._acquisition_given([])
        point = self.runs[np.flatnonzero(has_succeeded)[prospects.leaders(has_succeeded.sum())[0]]][0]
        means = {o.name: float(self.predict_distribution(point, o.name).mean[0]) for o in self.outcomes}
        return dict(point), means if self._is_named else means[""]

    def predict_distribution(self, points: Any, outcome: str | None = None) -> PredictiveDistribution:
        """The distribution of what a run at each point would measure, for an outcome's name or else the first goal."""
        names = [each.name for each in self.outcomes]
        belief = self._belief(0 if outcome is None else names.index(resolve_name(outcome, names)))
        if not len(codes := self._space.encode(_listed(points))):
            raise InputError("There are no points to predict.")
        return belief.distribution(self._space.features(codes))

    def chance_of_limits(self, points: Any) -> Float[np.ndarray, " points"]:
        """The probability that a run at each point is measured to meet every limit."""
        limited = [outcome for outcome in self.outcomes if outcome.is_limited]
        chances = [self.predict_distribution(points, o.name).chance_between([o.low], [o.high]) for o in limited]
        return np.prod([np.ones(len(_listed(points))), *chances], axis=0)
