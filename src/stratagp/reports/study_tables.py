"""The tables of a study's report. Each is a header and a list of rows of text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stratagp.decisions.space import Point
from stratagp.reports.study_text import Wording, name_of, percent

Table = tuple[list[str], list[list[str]]]
_MOST_ROWS = 50


def _table(columns: Mapping[str, list[str]]) -> Table:
    return [*columns], [[*row] for row in zip(*columns.values(), strict=True)]


def recipe_settings(words: Wording, recipe: Point, best_run: int | None) -> Table:
    """Tabulate the recipe's settings, and those of the best measured run."""
    rows = [["the recipe", *words.settings(recipe)]]
    if best_run is not None:
        point = words.optimizer.runs[best_run][0]
        rows.append([f"the best measured run, {words.run_names[best_run]}", *words.settings(point)])
    return ["", *words.optimizer.input_names], rows


def recipe_results(words: Wording, recipe: Point, best_run: int | None) -> Table:
    """Tabulate the recipe's predicted results, beside the best run's measurements and the prediction for a repeat."""
    optimizer, outcomes = words.optimizer, words.optimizer.outcomes
    predicted = [optimizer.predict_distribution(recipe, outcome.name) for outcome in outcomes]
    columns = {"result": [*map(name_of, outcomes)]}
    columns["predicted for the recipe"] = [words.predicted(*pair)[0] for pair in zip(predicted, outcomes, strict=True)]
    if optimizer.tolerances.any():
        around = optimizer.wandering(optimizer.region())(optimizer.space.encode([recipe]))
        predicted = [optimizer.history.belief(index).distribution(around) for index in range(len(outcomes))]
        columns["as the inputs wander"] = [words.predicted(*pair)[0] for pair in zip(predicted, outcomes, strict=True)]
    if any(outcome.is_limited for outcome in outcomes):
        columns["limit"] = [*map(words.limit, outcomes)]
        columns["chance of passing"] = [
            percent(own.chance_between([o.low], [o.high])[0]) if o.is_limited else ""
            for own, o in zip(predicted, outcomes, strict=True)
        ]
    if best_run is not None:
        point = optimizer.runs[best_run][0]
        columns["measured in the best run"] = [words.measured(best_run, outcome) for outcome in outcomes]
        columns["predicted for a repeat of it"] = [
            words.predicted(optimizer.predict_distribution(point, o.name), o)[0] for o in outcomes
        ]
    return _table(columns)


def window_ranges(words: Wording, window: Mapping[str, Any]) -> Table:
    """Tabulate the range or the levels that each input may take in the operating window."""

    def described(name: str, form: Any) -> str:
        texts = dict.fromkeys(words.shown(name, value) for value in form)
        return (" to " if isinstance(form, tuple) else " or ").join(texts)

    return ["input", "may be"], [[name, described(name, form)] for name, form in window.items()]


def next_runs(words: Wording) -> Table:
    """Tabulate the pending points, with their predicted results and their chances of passing and of failing."""
    optimizer, points, columns = words.optimizer, words.optimizer.pending[-_MOST_ROWS:], {}
    for outcome in optimizer.outcomes if points and optimizer.can_model else ():
        predicted = optimizer.predict_distribution(points, outcome.name)
        columns[outcome.name or "result"] = words.predicted(predicted, outcome)
    if columns and any(outcome.is_limited for outcome in optimizer.outcomes):
        columns["chance of meeting the limits"] = [*map(percent, optimizer.chance_of_limits(points))]
    if columns and optimizer.history.failures:
        columns["chance of failing"] = [*map(percent, optimizer.chance_of_failure(points))]
    rows = zip(points, *columns.values(), strict=True)
    return [*optimizer.input_names, *columns], [[*words.settings(point), *cells] for point, *cells in rows]


def best_runs(words: Wording) -> Table:
    """Tabulate the runs on the Pareto front, with their results."""
    optimizer, outcomes = words.optimizer, words.optimizer.outcomes
    runs = optimizer.pareto_places[:_MOST_ROWS]
    runs = runs[np.argsort(optimizer.results[runs, 0], kind="stable")]
    header = ["run", *optimizer.input_names, *(outcome.name or "result" for outcome in outcomes)]
    rows = [
        [words.run_names[run], *words.settings(optimizer.runs[run][0]), *(words.measured(run, o) for o in outcomes)]
        for run in runs
    ]
    if rows and optimizer.can_model and any(outcome.is_limited for outcome in outcomes):
        chances = optimizer.chance_of_limits([optimizer.runs[run][0] for run in runs])
        header.append("chance that a repeat passes")
        rows = [[*row, percent(chance)] for row, chance in zip(rows, chances, strict=True)]
    return header, rows
