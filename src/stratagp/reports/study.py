"""The page on a search: whether to go on, the next runs, and what has been found."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from stratagp.common.messages import counted, listed
from stratagp.decisions import Optimizer
from stratagp.decisions.optimizer import LITTLE_GAIN
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.space import Point
from stratagp.reports.html import Picture, picture, write_page
from stratagp.reports.study_plots import plot_front, plot_progress
from stratagp.reports.verdict import Finding, number

Table = tuple[list[str], list[list[str]]]
_CLEAR_GAIN = 0.003
_MOST_PICTURES, _MOST_ROWS = 6, 50


def _aim(outcome: Outcome) -> str:
    name = outcome.name or "the result"
    aims = [f"bring {name} to {outcome.goal:g}" if isinstance(outcome.goal, float) else f"{outcome.goal} {name}"]
    ends = [f"at {word} {end:g}" for word, end in (("least", outcome.low), ("most", outcome.high)) if np.isfinite(end)]
    return ", and ".join(aims * (outcome.goal is not None) + [f"keep {name} {' and '.join(ends)}"] * bool(ends))


def _prospect(optimizer: Optimizer) -> Finding:
    if not optimizer.outcomes[0].is_optimised:
        return Finding("unsure", "Each run adds to what is known.", "The next runs lie where the model knows least.")
    if (gain := optimizer.expected_gain) is None:
        detail = f"Until there are {optimizer.n_initial} results that differ, the next runs are spread out."
        return Finding("unsure", "It is too early to say.", detail)
    if not optimizer.pareto:
        return Finding("bad", "No run has met every limit yet.", "See the next runs' chances of doing so.")
    if gain < LITTLE_GAIN:
        detail = "The model expects no run to improve on those so far. If the best lie on a bound, widen the bound."
        return Finding("bad", "Little is left to gain.", detail)
    detail = f"The first of the next runs is expected to gain {100 * gain:.2g}% of the range of the results so far."
    if gain < _CLEAR_GAIN:
        return Finding("unsure", "More runs should bring small gains.", detail)
    return Finding("good", "More runs look worthwhile.", detail)


def _findings(optimizer: Optimizer) -> list[Finding]:
    if not len(outliers := np.flatnonzero(optimizer.is_outlier) + 1):
        return [_prospect(optimizer)]
    detail = (
        f"Far worse than the others make likely, and so taken for failures: {listed([f'run {n}' for n in outliers])}."
    )
    return [_prospect(optimizer), Finding("unsure", f"{counted(len(outliers), 'result')} set aside.", detail)]


def _settings(point: Point, names: Sequence[str]) -> list[str]:
    return [f"{point[name]:.5g}" if isinstance(point[name], float) else str(point[name]) for name in names]


def _next_runs(optimizer: Optimizer, names: list[str]) -> Table:
    points = optimizer.pending[-_MOST_ROWS:]
    columns = {}
    for outcome in optimizer.outcomes if points and optimizer.expected_gain is not None else ():
        means, _, lows, highs = optimizer.predict_distribution(points, outcome.name or None).summary(0.9)
        columns[outcome.name or "result"] = [
            "{} ({} to {})".format(*map(number, cells)) for cells in zip(means, lows, highs, strict=True)
        ]
    if columns and any(outcome.is_limited for outcome in optimizer.outcomes):
        columns["chance of meeting the limits"] = [f"{chance:.0%}" for chance in optimizer.chance_of_limits(points)]
    rows = zip(points, *columns.values(), strict=True)
    return [*names, *columns], [[*_settings(point, names), *cells] for point, *cells in rows]


def _best_runs(optimizer: Optimizer, names: list[str]) -> Table:
    places = [optimizer.runs.index(run) for run in optimizer.pareto[:_MOST_ROWS]]
    header = ["run", *names, *(outcome.name or "result" for outcome in optimizer.outcomes)]
    results = [["" if np.isnan(value) else f"{value:.5g}" for value in row] for row in optimizer.results]
    places.sort(key=optimizer.results[:, 0].__getitem__)
    return header, [[str(place + 1), *_settings(optimizer.runs[place][0], names), *results[place]] for place in places]


def _pictures(optimizer: Optimizer) -> list[Picture]:
    goals = {place: outcome.name for place, outcome in enumerate(optimizer.outcomes) if outcome.goal is not None}
    caption = "Among the Pareto-optimal runs, one goal is bought only with another."
    fronts = [
        picture("The trade-off", caption, partial(plot_front, optimizer, pair))
        for pair in [*combinations(goals, 2)][:_MOST_PICTURES]
    ]
    return fronts + [
        picture(f"Progress in {goals[place] or 'the result'}", "", partial(plot_progress, optimizer, place))
        for place in [*goals][:_MOST_PICTURES]
    ]


def write_study(optimizer: Optimizer, path: str | os.PathLike[str]) -> None:
    """Write one page on a search, after `ask`. Its pending points are the next runs."""
    names, aims = optimizer.input_names, "; ".join(map(_aim, optimizer.outcomes))
    write_page(
        "study",
        path,
        title="The next experiments",
        aims=f"After {counted(len(optimizer.runs), 'run')}. The aim: {aims}.",
        findings=_findings(optimizer),
        next_runs=_next_runs(optimizer, names),
        pictures=_pictures(optimizer) if np.isfinite(optimizer.results).any() else [],
        best_runs=_best_runs(optimizer, names),
    )
