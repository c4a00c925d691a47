"""The page on a search: the recipe to recommend, whether to go on, the next runs, and what has been found."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from stratagp.common.checks import check_level
from stratagp.common.messages import counted, factor_and_suffix, listed
from stratagp.decisions import Optimizer
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.space import Point
from stratagp.reports.html import Picture, picture, write_page
from stratagp.reports.study_plots import Slices, plot_front, plot_held_out, plot_progress
from stratagp.reports.verdict import Finding, number

Table = tuple[list[str], list[list[str]]]
_CLEAR_GAIN = 0.003
_MOST_PICTURES, _MOST_EFFECTS, _MOST_ROWS = 6, 12, 50
_SURE_PASS, _GOOD_FIT, _POOR_FIT = 0.9, 0.7, 0.3


def _prospect(optimizer: Optimizer) -> Finding:
    if not optimizer.outcomes[0].is_optimised:
        return Finding("unsure", "Each run adds to what is known.", "The next runs lie where the model knows least.")
    if (gain := optimizer.expected_gain) is None:
        detail = f"Until there are {optimizer.n_initial} results that differ, the next runs are spread out."
        return Finding("unsure", "It is too early to say.", detail)
    if not optimizer.pareto and (optimizer.history.has_result & optimizer.is_own).any():
        return Finding("bad", "No run has met every limit yet.", "See the next runs' chances of doing so.")
    if optimizer.little_is_left:
        detail = "The model expects no run to improve on those so far. If the best lie on a bound, widen the bound."
        return Finding("bad", "Little is left to gain.", detail)
    detail = f"The first of the next runs is expected to gain {100 * gain:.2g}% of the range of the results so far."
    if gain < _CLEAR_GAIN:
        return Finding("unsure", "More runs should bring small gains.", detail)
    return Finding("good", "More runs look worthwhile.", detail)


def _outlier_findings(optimizer: Optimizer) -> list[Finding]:
    runs = [f"run {place + 1}" for place in np.flatnonzero(optimizer.is_outlier)]
    detail = f"Far worse than the others make likely, and so taken for failures: {listed(runs or [''])}."
    return [Finding("unsure", f"{counted(len(runs), 'result')} set aside.", detail)] * bool(runs)


def _name(outcome: Outcome) -> str:
    return outcome.name or "the result"


@dataclass(frozen=True)
class _Page:
    optimizer: Optimizer
    level: float
    units: Mapping[str, str]

    def shown(self, name: str, value: object, is_rough: bool = False) -> str:
        if not isinstance(value, float):
            return str(value)
        factor, unit = factor_and_suffix(self.units.get(name, ""))
        return "" if np.isnan(value) else (number(factor * value) if is_rough else f"{factor * value:.5g}") + unit

    def _limit(self, outcome: Outcome) -> str:
        ends = {"least": outcome.low, "most": outcome.high}
        words = [f"at {word} {self.shown(outcome.name, end)}" for word, end in ends.items() if np.isfinite(end)]
        return outcome.label or " and ".join(words)

    def aim(self, outcome: Outcome) -> str:
        name, goal = _name(outcome), outcome.goal
        aims = [f"bring {name} to {self.shown(name, goal)}" if isinstance(goal, float) else f"{goal} {name}"]
        return ", and ".join(aims * (goal is not None) + [f"keep {name} {self._limit(outcome)}"] * outcome.is_limited)

    def _settings(self, point: Point) -> list[str]:
        return [self.shown(name, point[name]) for name in self.optimizer.input_names]

    def _predicted(self, points: Sequence[Point], outcome: Outcome) -> list[str]:
        means, _, lows, highs = self.optimizer.predict_distribution(points, outcome.name or None).summary(self.level)
        if self.optimizer.history.belief(self.optimizer.outcomes.index(outcome)).is_binary:
            return [f"{chance:.0%} chance of {outcome.label or 1}" for chance in means]
        rows = zip(means, lows, highs, strict=True)
        return ["{} ({} to {})".format(*(self.shown(outcome.name, cell, True) for cell in row)) for row in rows]

    def _chance(self, point: Point, outcome: Outcome) -> float:
        return self.optimizer.predict_distribution(point, outcome.name).chance_between([outcome.low], [outcome.high])[0]

    def recipe(self, point: Point) -> tuple[Table, Table]:
        """Its settings, and what it is predicted to give."""
        rows = [
            [
                _name(o),
                *self._predicted([point], o),
                *([self._limit(o), f"{self._chance(point, o):.0%}"] if o.is_limited else ["", ""]),
            ]
            for o in self.optimizer.outcomes
        ]
        width = 4 if any(outcome.is_limited for outcome in self.optimizer.outcomes) else 2
        header = ["result", "predicted", "limit", "chance of passing"][:width]
        return (self.optimizer.input_names, [self._settings(point)]), (header, [row[:width] for row in rows])

    def cautions(self) -> list[Finding]:
        optimizer, findings = self.optimizer, []
        for run in optimizer.pareto[:1] if sum(o.is_optimised for o in optimizer.outcomes) == 1 else ():
            if (chance := optimizer.chance_of_limits(run[0])[0]) < _SURE_PASS:
                detail = f"Run {optimizer.runs.index(run) + 1} met the limits, but a repeat's chance is {chance:.0%}."
                findings.append(Finding("unsure", "The best run may not pass again.", detail))
        return findings

    def checks(self) -> tuple[list[Finding], list[Picture]]:
        optimizer, findings, pictures = self.optimizer, [], []
        for place, outcome in enumerate(optimizer.outcomes[:_MOST_PICTURES]):
            if (belief := optimizer.history.belief(place)).is_binary:
                continue
            y, (mean, _, low, high) = optimizer.results[belief.runs, place], belief.held_out().summary(self.level)
            share = 1 - np.mean((y - mean) ** 2) / y.var()
            mood, how = (
                ("good", "well")
                if share > _GOOD_FIT
                else ("unsure", "roughly")
                if share > _POOR_FIT
                else ("bad", "poorly")
            )
            detail = (
                f"With each run left out in turn, it explains {max(share, 0):.0%} of the variation, and its intervals "
                f"hold {np.sum((low <= y) & (y <= high))} of the {len(y)} results."
            )
            findings.append(Finding(mood, f"The model predicts {_name(outcome)} {how}.", detail))  # type: ignore[arg-type]
            pictures.append(
                picture(f"Check of {_name(outcome)}", "", partial(plot_held_out, optimizer, place, self.level))
            )
        return findings, pictures

    def effects(self, recipe: Point) -> list[Picture]:
        slices, names = Slices(self.optimizer, recipe, 0), self.optimizer.input_names
        caption = "The star is the recipe, and dots are runs."
        contours = (
            [picture("The two inputs that matter most", caption, slices.plot_contour)] if slices.by_effect[1:] else []
        )
        return contours + [
            picture(f"Effect of {names[place]}", "", partial(slices.plot_effect, place, self.level))
            for place in slices.by_effect[:_MOST_EFFECTS]
        ]

    def next_runs(self) -> Table:
        optimizer, points, columns = self.optimizer, self.optimizer.pending[-_MOST_ROWS:], {}
        for outcome in optimizer.outcomes if points and optimizer.can_model else ():
            columns[outcome.name or "result"] = self._predicted(points, outcome)
        if columns and any(outcome.is_limited for outcome in optimizer.outcomes):
            columns["chance of meeting the limits"] = [f"{chance:.0%}" for chance in optimizer.chance_of_limits(points)]
        if columns and optimizer.history.failures:
            columns["chance of failing"] = [f"{chance:.0%}" for chance in optimizer.chance_of_failure(points)]
        rows = zip(points, *columns.values(), strict=True)
        return [*optimizer.input_names, *columns], [[*self._settings(point), *cells] for point, *cells in rows]

    def best_runs(self) -> Table:
        optimizer, outcomes = self.optimizer, self.optimizer.outcomes
        places = sorted(
            map(optimizer.runs.index, optimizer.pareto[:_MOST_ROWS]), key=optimizer.results[:, 0].__getitem__
        )
        header, rows = ["run", *optimizer.input_names, *(outcome.name or "result" for outcome in outcomes)], []
        for place, (point, value) in ((place, optimizer.runs[place]) for place in places):
            results = [self.shown(o.name, value[o.name] if isinstance(value, dict) else value) for o in outcomes]
            rows.append([str(place + 1), *self._settings(point), *results])
        if rows and optimizer.can_model and any(outcome.is_limited for outcome in outcomes):
            chances = optimizer.chance_of_limits([optimizer.runs[place][0] for place in places])
            header = [*header, "chance that a repeat passes"]
            rows = [[*r, f"{c:.0%}"] for r, c in zip(rows, chances, strict=True)]
        return header, rows


def _progress(optimizer: Optimizer) -> list[Picture]:
    goals = {place: _name(outcome) for place, outcome in enumerate(optimizer.outcomes) if outcome.goal is not None}
    caption = "Among the Pareto-optimal runs, one goal is bought only with another."
    fronts = [
        picture("The trade-off", caption, partial(plot_front, optimizer, pair))
        for pair in [*combinations(goals, 2)][:_MOST_PICTURES]
    ]
    return fronts + [
        picture(f"Progress in {goals[place]}", "", partial(plot_progress, optimizer, place))
        for place in [*goals][:_MOST_PICTURES]
    ]


def write_study(
    optimizer: Optimizer, path: str | os.PathLike[str], level: float = 0.95, units: Mapping[str, str] | None = None
) -> None:
    """Write one page on a search, after `ask`. Its pending points are the next runs.

    `level` is that of the intervals. `units` has some columns' units, of which "%" shows fractions as percentages.
    """
    check_level("An interval's level", level)
    page, has_model = _Page(optimizer, level, units or {}), optimizer.can_model
    recipe = optimizer.recommend()[0] if has_model and optimizer.outcomes[0].is_optimised else None
    aims = f"After {counted(len(optimizer.runs), 'run')}. The aim: {'; '.join(map(page.aim, optimizer.outcomes))}."
    aims += "".join(f" Given: {name} is {page.shown(name, value)}." for name, value in optimizer.fixed.items())
    write_page(
        "study",
        path,
        title="The study so far",
        aims=aims,
        level=f"{100 * level:g}%",
        recipe=recipe and page.recipe(recipe),
        findings=[_prospect(optimizer), *(page.cautions() if has_model else []), *_outlier_findings(optimizer)],
        next_runs=page.next_runs(),
        effects=page.effects(recipe) if recipe else [],
        checks=page.checks() if has_model else ([], []),
        pictures=_progress(optimizer) if np.isfinite(optimizer.results).any() else [],
        best_runs=page.best_runs(),
    )
