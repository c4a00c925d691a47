"""Bayesian optimisation with an ask-and-tell interface."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.checks import check_choice, check_count, check_level
from stratagp.common.errors import FitWarning, InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import fold, resolve_name
from stratagp.core.runtime import one_blas_thread
from stratagp.decisions.acquisition import Acquisition
from stratagp.decisions.choosing import SAME_POINT, Chooser, usable_options
from stratagp.decisions.history import History
from stratagp.decisions.outcomes import Failure, outcomes_of
from stratagp.decisions.pareto import is_pareto_optimal
from stratagp.decisions.recipes import USUAL_CHANCE, RecipeSearch
from stratagp.decisions.region import Region
from stratagp.decisions.space import Codes, Point, Space
from stratagp.decisions.tolerances import Wandering, read_tolerances
from stratagp.decisions.windows import WindowSearch
from stratagp.encoding.cells import FAILED
from stratagp.encoding.frames import as_frame, view_inputs
from stratagp.estimators.arguments import seed_from
from stratagp.gp.chances import log_chance_against
from stratagp.models import PredictiveDistribution

# A run's result: a number, or a dict of numbers if the goals have names.
Value = Any
Run = tuple[Point, Value]
# `ask` warns if the expected gain is below this share of the results' range.
_LITTLE_GAIN = 1e-4
# A past run may miss a constraint by this share of the range of its left side, since amounts are weighed inexactly.
_WEIGHING_ERROR = 2e-3
_MOST_FAILURES = 512
# A run repeats another if no input that can be chosen differs by more than this share of its range.
_SAME_SETTINGS = 0.02


def _listed(rows: Any) -> list[Any]:
    """Turn a frame, a single dict or any iterable into a list of rows."""
    if hasattr(rows, "columns"):
        return as_frame(rows).to_dicts()
    return [dict(rows)] if isinstance(rows, Mapping) else list(rows)


class Optimizer:
    """Bayesian optimisation: it suggests which experiments to run next, given the results so far.

    Call `ask` for points to run, and `tell` with their results. The first points are spread over the space. Once there
    are enough results, a Gaussian process models each outcome and guides the search.

    Args:
        space: a dict from each input's name to its possible values. These may be `(low, high)`, `(low, high, "log")`, a
            `range` of integers, a set of numbers, a list of categories, or a dict from each category to the numbers
            that describe it.
        goal: "minimize", "maximize", a value to reach, or "learn", which asks for points where the function is most
            uncertain. For several outcomes, give a dict from each one's name to its goal. Results are then dicts too.
        limits: a dict from an outcome's name to the `(low, high)` that a run must meet, with None for an open side. For
            a result in words, give the word that passes, such as "yes".
        constraints: linear equalities and inequalities on the inputs, such as "a + b + c == 1", and limits on how many
            inputs differ from zero, such as "count(a, b, c) <= 2".
        same_in_batch: the names of inputs that must have the same value in all points of one `ask`.
        result_ranges: a dict from an outcome's name to the `(low, high)` outside which no result is possible.
        steps: a dict from an input's name to a step size. Suggested values are multiples of it.
        tolerances: a dict from an input's name to the standard deviation with which its real value differs from its
            setting. The search then looks for settings that do well in spite of that variation.
        acquisition: "ei" for log expected improvement, or "thompson" for Thompson sampling.
        model: "deep" for a mixture of a deep GP and an exact GP, or "exact" for the exact GP alone.
        random_state: the seed. The same calls give the same suggestions.

    Attributes:
        runs: the (point, value) pairs told so far. A missing result is NaN. A run has failed if it has no result, or if
            one of its results was told as "failed".
        pending: the points that were asked for and have no result yet. Append runs that you started yourself, and
            remove those that you abandon.
        expected_gain: the improvement expected from the first point of the last `ask`, as a share of the results'
            range. It is None until a model has chosen a point.
        fixed: the inputs that the last `ask` could not choose, with their values.

    Examples:
        >>> import stratagp
        >>> optimizer = stratagp.Optimizer({"temperature": (20, 100)}, "maximize")
        >>> for _ in range(6):
        ...     [point] = optimizer.ask()
        ...     optimizer.tell(point, -((point["temperature"] - 70) ** 2))
        >>> recipe, predicted = optimizer.recommend()
        >>> 65 < recipe["temperature"] < 75
        True
    """

    def __init__(
        self,
        space: Mapping[str, Any],
        goal: str | float | Mapping[str, str | float] = "minimize",
        *,
        limits: Mapping[str, tuple[float | None, float | None] | str | bool] | None = None,
        constraints: Sequence[str] = (),
        same_in_batch: Sequence[str] = (),
        result_ranges: Any = None,
        steps: Mapping[str, float] | None = None,
        tolerances: Mapping[str, float] | None = None,
        acquisition: str = "ei",
        model: str = "deep",
        random_state: Any = 0,
    ) -> None:
        check_choice("acquisition", acquisition, ("ei", "thompson"))
        check_choice("model", model, ("deep", "exact"))
        self.space, self._seed, self._is_deep = Space(space, steps), seed_from(random_state), model == "deep"
        only_levels = {index: 0.0 for index, category in self.space.categories.items() if category.is_open}
        self._region = Region(self.space, constraints, only_levels)
        shared = [same_in_batch] if isinstance(same_in_batch, str) else same_in_batch
        self._shared = self.space.places(shared, "same_in_batch")
        self.tolerances = read_tolerances(self.space, tolerances)
        self.outcomes = outcomes_of(goal, limits, result_ranges, space)
        self._goals = [outcome for outcome in self.outcomes if outcome.is_optimised]
        self._acquisition, self._is_named = acquisition if self._goals else "learn", isinstance(goal, Mapping)
        self.input_names = list(space)
        self.n_initial = min(2 * len(space) + 2, 10)
        self.runs: list[Run] = []
        self.pending: list[Point] = []
        self.expected_gain: float | None = None
        self.fixed: Point = {}
        self._has_varied = np.zeros(len(space), bool)
        self._options: Codes | None = None  # The codes of the last `ask`'s candidates.
        self._history: tuple[bytes, History] | None = None

    def _read(self, value: Any) -> Value:
        """Check one run's value, and convert its results to numbers. The words of a pass-or-fail result are kept."""
        if not self._is_named:
            return self.outcomes[0].number(value)
        names = [outcome.name for outcome in self.outcomes]
        if not isinstance(value, Mapping):
            has_failed = value is None or (fold(value) == FAILED if isinstance(value, str) else value != value)
            if len(names) > 1 and not has_failed:
                raise InputError(f"A run's value must be a dict with {listed([*map(quoted, names)])}, not {value!r}.")
            value = dict.fromkeys(names, None if has_failed else value)
        unknown = [key for key in value if key not in names and key not in self.space.axes]
        if unknown and (missing := [quoted(name) for name in names if name not in value]):
            raise InputError(
                f"A run's value has {quoted(unknown[0])}, which is not an outcome, and lacks {listed(missing)}."
            )
        numbers = {o: o.number(value.get(o.name)) for o in self.outcomes}
        return {o.name: value[o.name] if o.label and not math.isnan(n) else n for o, n in numbers.items()}

    def tell(self, points: Any, values: Any) -> None:
        """Record the results of one or more runs, and remove their points from `pending`.

        The points need not come from `ask`, and their numbers may lie outside the bounds.

        Args:
            points: a dict with a value for each input, or a list or a frame of such points.
            values: the result at each point. If the goals have names, a result is a dict with a value for each outcome,
                and a frame may hold them all. None or NaN marks a missing result, and text such as "<0.5" one beyond a
                detection limit. "failed" marks a run that went wrong, even if it has other results.
        """
        is_one = np.ndim(values) == 0
        points, values = _listed(points), [*map(self._read, [values] if is_one else _listed(values))]
        if len(points) != len(values):
            raise InputError(f"There are {len(points)} points, but {len(values)} values.")
        for point, codes, value in zip(points, self.space.encode(points), values, strict=True):
            gaps = self.space.gaps(codes[None], self.space.encode(self.pending))[0]
            if len(gaps) and gaps.min() < SAME_POINT:
                del self.pending[gaps.argmin()]
            self.runs.append((dict(point), value))

    @property
    def history(self) -> History:
        """The runs as arrays, with the models that are fitted to them. It is rebuilt whenever `runs` has changed."""
        cells = [
            [o.number(value[o.name] if self._is_named else value) for o in self.outcomes] for _, value in self.runs
        ]
        codes, shape = self.space.encode([point for point, _ in self.runs]), (-1, len(self.outcomes))
        results = np.reshape(cells, shape)
        sides = np.reshape([getattr(c, "side", 0.0) for r in cells for c in r], shape)
        failed = np.array([any(isinstance(cell, Failure) for cell in row) for row in cells], bool)
        key = np.c_[codes, results, sides, failed].tobytes() + self.space.columns.tobytes()
        if self._history is None or self._history[0] != key:
            history = History(self.space, self.outcomes, codes, results, sides, failed, self._is_deep, self._seed)
            self._history = key, history
        return self._history[1]

    @property
    def results(self) -> Float[np.ndarray, "runs outcomes"]:
        """Each run's result for each outcome, with NaN where there is none."""
        return self.history.results

    @property
    def meets_limits(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run was measured to meet every limit."""
        return np.all([outcome.allows(y) for outcome, y in zip(self.outcomes, self.results.T, strict=True)], axis=0)

    @property
    def is_outlier(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run has a result so much worse than the others predict that the model leaves it out."""
        return self.history.is_outlier if self.can_model else np.zeros(len(self.runs), bool)

    @property
    def can_model(self) -> bool:
        """Whether there are enough results to model every outcome."""
        return all((history := self.history).can_predict) and history.has_result.sum() >= self.n_initial

    def region(self, fixed: Mapping[str, Any] | None = None) -> Region:
        """Return the points that may be run, given the `fixed` inputs, or by default those of the last `ask`."""
        return self._region.fixing(self.space.encode_some(self.fixed if fixed is None else fixed, "fixed"))

    def _is_own(self, region: Region) -> Bool[np.ndarray, " runs"]:
        """Mark the runs that have the same level as the region in every category that it fixes."""
        levels = {index: code for index, code in region.fixed.items() if index in self.space.categories}
        return np.all(self.history.codes[:, [*levels]] == [*levels.values()], axis=1)

    @property
    def is_own(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run has the same level as the last `ask` in every category that it fixed."""
        return self._is_own(self.region())

    def _is_repeated(self, runs: Int[np.ndarray, " some"], region: Region, among: Codes) -> Bool[np.ndarray, " some"]:
        """Return whether the settings of each of `runs` occur at least twice in `among`.

        All points are first moved into the region, so that a repeat counts even if its fixed inputs were different.
        """
        if not len(runs):
            return np.zeros(0, bool)
        gaps = self.space.gaps(region.nearest(self.history.codes[runs]), region.nearest(among))
        return np.sum(gaps < _SAME_SETTINGS, axis=1) > 1

    def _is_refuted(self, region: Region) -> Bool[np.ndarray, " runs"]:
        """Mark the runs at the region's fixed levels whose result is still doubted although they were repeated."""
        history, is_own = self.history, self._is_own(region)
        is_refuted = is_own & history.doubted_results.any(axis=1)
        is_refuted[is_refuted] = self._is_repeated(np.flatnonzero(is_refuted), region, history.codes[is_own])
        return is_refuted

    @property
    def is_refuted(self) -> Bool[np.ndarray, " runs"]:
        """Whether each run has a result that is far better than all others, and that a repeat did not confirm."""
        return self._is_refuted(self.region())

    @property
    def awaits_repeat(self) -> bool:
        """Whether a result of a goal is far better than all others, and its run has not been repeated yet."""
        is_doubted = self.history.doubted_results[:, : len(self._goals)].any(axis=1)
        return bool(np.any(is_doubted & self.is_own & ~self.is_refuted))

    @property
    def pareto_places(self) -> Int[np.ndarray, " some"]:
        """The indices in `runs` of the runs that `pareto` lists."""
        results, goals, history = self.results, self._goals or self.outcomes[:1], self.history
        is_sound = ~(history.is_misplaced | self.is_refuted | np.isnan(results[:, : len(goals)]).any(axis=1))
        usable = np.flatnonzero(self.meets_limits & self.is_own & is_sound)
        losses = np.transpose([o.loss(y) if self._goals else y for o, y in zip(goals, results[usable].T, strict=False)])
        return usable[is_pareto_optimal(losses)]

    @property
    def pareto(self) -> list[Run]:
        """The Pareto front, as a list of (point, value) pairs.

        These are the runs that were measured to meet every limit, and that no other such run beats in every goal. If
        the last `ask` fixed a category, only the runs at that level count. A run is left out if one of its inputs looks
        mistyped, or if its result was far better than all others and a repeat did not confirm it.
        """
        return [self.runs[index] for index in self.pareto_places]

    @property
    def best(self) -> Run:
        """The (point, value) of the run with the best measured result, among those that meet the limits.

        Reading it raises `InputError` if there are several goals, or if no run has succeeded within the limits.
        """
        if len(self._goals) > 1:
            raise InputError("With several goals, no one run is best. Use `pareto` or `recommend()`.")
        if not (front := self.pareto):
            raise InputError("No run has succeeded yet, within any limits, so there is no best one.")
        return front[0]

    def wandering(self, region: Region) -> Wandering:
        """Return a function from the inputs' settings to the features of the values that they may really take.

        The real values differ from the settings at random, by the tolerances.
        """
        return Wandering.of(self.history.space, region, self.tolerances)

    def _build_acquisition(self, history: History, region: Region, pending: Codes, is_trusting: bool) -> Acquisition:
        """Build the acquisition function, with the successful and the pending runs moved into the region.

        If `is_trusting`, the models also see a doubted result, unless a repeat has refuted it.
        """
        made = np.vstack([history.codes[history.has_succeeded], pending])
        moved = region.clipped(made)
        if (is_barred := ~region.holds(moved, _WEIGHING_ERROR)).any():
            moved[is_barred] = region.nearest(moved[is_barred])
        is_own, origins = self._is_own(region), None if np.array_equal(made, moved) else made
        trusted = ~self._is_refuted(region) if is_trusting else None
        beliefs = [history.belief_for(index, is_own, trusted) for index in range(len(self.outcomes))]
        return Acquisition(history.outcomes, beliefs, self.wandering(region), moved, origins, history.failures)

    def _prospects(
        self, history: History, region: Region, is_trusting: bool, pending: Codes, more: Codes
    ) -> tuple[Acquisition, Codes]:
        """Return the acquisition function given the pending points and `more`, and the successful runs, best first."""
        pending, failed = np.vstack([pending, more]), history.codes[history.has_failed][-_MOST_FAILURES:]
        view = self._build_acquisition(history, region, pending, is_trusting).thinned().supposing(pending, failed)
        return view, view.runs[view.ranking(history.has_succeeded.sum())]

    def _repeats(self, history: History, region: Region, pending: Codes) -> Codes:
        """Return the runs that should be repeated because a goal's result looks too good, moved into the region."""
        is_own = self._is_own(region)
        runs = np.flatnonzero(history.doubted_results[:, : len(self._goals)].any(axis=1) & is_own)
        runs = runs[~self._is_repeated(runs, region, np.vstack([history.codes[is_own], pending]))]
        return region.nearest(history.codes[runs]) if len(runs) else pending[:0]

    def _candidates(self, candidates: Any, fixed: Point) -> tuple[Codes, Callable[[int], Point]]:
        """Return the candidates' codes, and a function from a candidate's index to the point as the user gave it."""
        if not hasattr(candidates, "columns"):
            points = _listed(candidates)
            return self.space.encode([fixed | point for point in points]), lambda index: dict(points[index])
        table = view_inputs(candidates)
        rows = getattr(candidates, "iloc", candidates)
        return self.space.encode_table(table, fixed), lambda index: _listed(rows[index : index + 1])[0]

    @property
    def little_is_left(self) -> bool:
        """Whether the last `ask` expected almost no improvement, and there are enough results to believe that."""
        own = self.results[self.is_own & self.history.has_result, : len(self._goals)]
        is_known = len(own) >= self.n_initial and len(np.unique(own[~np.isnan(own)])) > len(self._goals)
        is_known &= not self.awaits_repeat
        is_weighed = self._acquisition == "ei" and self.expected_gain is not None
        return is_weighed and is_known and bool(self.pareto) and self.expected_gain < _LITTLE_GAIN  # type: ignore[operator]

    def ask(self, n: int = 1, candidates: Any = None, *, fixed: Mapping[str, Any] | None = None) -> list[Point]:
        """Suggest the next points to run, and add them to `pending`.

        Each point is chosen given the pending ones, so the points of a batch differ. Without `candidates`, a run whose
        result is far better than all others is suggested once more, to confirm it.

        Args:
            n: the number of points.
            candidates: a list of points or a frame. If given, the points are chosen among those of them that have not
                been run or asked for.
            fixed: the values of inputs that cannot be chosen this time, such as the day's humidity. Candidates need not
                have these inputs.

        Returns:
            A list of `n` points. Each is a dict from every input's name to its value.
        """
        check_count("n", n)
        codes = self.space.encode_some(fixed or {}, "fixed")
        given = {self.input_names[index]: value for index, value in zip(codes, (fixed or {}).values(), strict=True)}
        options, as_given = (None, None) if candidates is None else self._candidates(candidates, given)
        if options is not None and len(options) > 1:
            # An input that has had the same value in all candidates so far cannot be chosen, so treat it as fixed.
            self._has_varied |= np.ptp(options, axis=0) > 0
            shared = zip(self.space.decode(options[0]).items(), self._has_varied, strict=True)
            given = dict(item for item, has_varied in shared if not has_varied) | given
        region, pending, history = self.region(given), self.space.encode(self.pending), self.history
        taken = np.vstack([history.codes, pending])
        untried = np.arange(0) if options is None else usable_options(region, options, taken, n, self._shared)
        failures = history.failures if len(history.codes) >= self.n_initial else None
        chooser = Chooser(
            region, history.space.features, taken, options, untried, self._acquisition, self._seed, failures
        )
        is_own = self._is_own(region)
        is_ready = self.can_model and (
            history.has_result[is_own].sum() >= self.n_initial or history.others_help(0, is_own)
        )
        # A candidate cannot be run twice. So the models accept a suspiciously good result, and runs near it will test
        # it.
        prospects = partial(self._prospects, history, region, options is not None, pending) if is_ready else None
        repeats = self._repeats(history, region, pending) if options is None else taken[:0]
        with one_blas_thread():
            chooser = chooser.batch(n, prospects, self._shared, repeats)
        chosen = [
            self.space.decode(codes) | given if as_given is None or index is None else given | as_given(index)
            for codes, index in chooser.chosen
        ]
        self.expected_gain, self.fixed = next(iter(chooser.gains), None), given
        self._options = options
        if not self.pending and self.little_is_left:
            warnings.warn(
                "Little is left to gain: the model expects no run to improve on the best so far. If the best lies on "
                "a bound, widen the bound.",
                FitWarning,
                stacklevel=2,
            )
        self.pending += chosen
        return [dict(point) for point in chosen]

    def recipe_search(self, fixed: Mapping[str, Any] | None = None) -> RecipeSearch:
        """Set up the search for the best point, which `recommend` and `window` share."""
        region, history, options = self.region(fixed), self.history, self._options
        view = self._build_acquisition(history, region, history.codes[:0], False)
        runs = view.runs[view.ranking(len(view.runs))]
        if options is not None:
            options = region.clipped(options) if fixed else options
            options = options[region.admits(options)]
        else:
            runs = region.nearest(runs)
        # With too few results the model cannot be trusted between the runs, so only the runs may be chosen.
        return RecipeSearch(view, region, runs, options if self.can_model else runs[:0], self._seed)

    def recommend(self, *, fixed: Mapping[str, Any] | None = None) -> Run:
        """Return the point that the model expects to do best, and its predicted result.

        Prefer this to `best`, since the best measured run is usually partly luck. The whole space is searched, under
        its constraints and steps. If the last `ask` had candidates, only those and the runs are considered. The point
        meets the limits with a probability of 98%, or as near to that as is possible. With several goals it is the best
        compromise. Until there are enough results to model, it is one of the runs.

        Args:
            fixed: the values of inputs that cannot be chosen. The default is those of the last `ask`.

        Returns:
            The point, as a dict, and the predicted mean result at exactly those settings. The result is a dict if the
                goals have names.
        """
        if not self._goals:
            raise InputError("With the goal 'learn', no run is better than another.")
        with one_blas_thread():
            codes = self.recipe_search(fixed).recipe()
        made = np.flatnonzero(np.all(self.history.codes == codes, axis=1))
        point = dict(self.runs[made[0]][0]) if len(made) else self.space.decode(codes)
        means = {o.name: float(self.predict_distribution(point, o.name).mean[0]) for o in self.outcomes}
        return point, means if self._is_named else means[""]

    def window(self, level: float = 0.95, *, fixed: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Find a range for each input, around the recommended point, within which all limits hold.

        The inputs may all move within their ranges at once, as long as they obey the constraints. The probability
        allows for measurement noise, the model's uncertainty and the tolerances. For a `level` above 0.97, the window
        may lie around a safer point than the one that `recommend` gives.

        Args:
            level: the lowest probability, anywhere in the window, that a run is measured to meet every limit.
            fixed: the values of inputs that cannot be chosen. The default is those of the last `ask`.

        Returns:
            A dict from each input's name to `(low, high)`, or for a category to the list of levels that may be used.

        Raises:
            InputError: there are no limits, or no point is yet known to meet them with that probability.
        """
        check_level("A window's level", level)
        if not any(outcome.is_limited for outcome in self.outcomes):
            raise InputError('A window needs limits on the results, such as limits={"cost": (None, 6)}.')
        with one_blas_thread():
            search = self.recipe_search(fixed)
            recipe = search.recipe(max(USUAL_CHANCE, 1 - (1 - level) * 2 / 3))
            if (chance := np.exp(search.log_chance(recipe[None])[0])) < level:
                raise InputError(
                    f"There is no window at {100 * level:g}% yet: the recipe meets the limits with a chance of "
                    f"{math.floor(100 * chance)}%. Make more runs, or ask for a lower level."
                )
            return WindowSearch(search.region, recipe, search.margin(recipe, level)).window()

    def _features(self, points: Any) -> np.ndarray:
        if not len(codes := self.space.encode(_listed(points))):
            raise InputError("There are no points to predict.")
        return self.history.space.features(codes)

    def predict_distribution(self, points: Any, outcome: str | None = None) -> PredictiveDistribution:
        """Predict what a run at each point would measure, including the noise.

        Args:
            points: a point, or a list or a frame of points.
            outcome: the name of the outcome to predict. The default is the first goal.

        Returns:
            The predictive distribution, whose `mean`, `std` and intervals have the shape (points,).
        """
        names = [each.name for each in self.outcomes]
        x, index = self._features(points), 0 if outcome is None else names.index(resolve_name(outcome, names))
        return self.history.belief(index).distribution(x[None])

    def chance_of_failure(self, points: Any) -> Float[np.ndarray, " points"]:
        """Predict how likely a run at each point is to fail.

        Args:
            points: a point, or a list or a frame of points.

        Returns:
            The probabilities, of shape (points,). They are zero until some run has failed.
        """
        x = self._features(points)
        return -np.expm1(log_chance_against(self.history.failures, x))

    def chance_of_limits(self, points: Any) -> Float[np.ndarray, " points"]:
        """Predict how likely a run at each point is to be measured within every limit.

        Args:
            points: a point, or a list or a frame of points.

        Returns:
            The probabilities, of shape (points,). The outcomes are treated as independent.
        """
        limited = [outcome for outcome in self.outcomes if outcome.is_limited]
        chances = [self.predict_distribution(points, o.name).chance_between([o.low], [o.high]) for o in limited]
        return np.prod([np.ones(len(_listed(points))), *chances], axis=0)
