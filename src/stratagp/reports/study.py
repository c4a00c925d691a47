"""The HTML report on an optimisation study: the recommended recipe, whether to go on, and the next runs."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.common.messages import counted
from stratagp.decisions import Optimizer
from stratagp.decisions.checking import cross_fit
from stratagp.decisions.space import Point
from stratagp.reports import study_findings, study_tables
from stratagp.reports.html import Picture, picture, write_page
from stratagp.reports.study_plots import plot_front, plot_held_out, plot_progress
from stratagp.reports.study_slices import Slices
from stratagp.reports.study_text import Wording, name_of

_MOST_PICTURES, _MOST_EFFECTS = 6, 12


def _effects(words: Wording, recipe: Point) -> dict[str, Any]:
    """Build the section that plots how each input affects the first goal, around the recipe."""
    slices, names = Slices.of_outcome(words.optimizer, recipe, 0, words.level), words.optimizer.input_names
    caption = "The star is the recipe, and dots are runs."
    pictures = (
        [picture("The two inputs that matter most", caption, slices.plot_contour)] if slices.by_effect[1:] else []
    )
    pictures += [
        picture(f"Effect of {names[index]}", "", partial(slices.plot_effect, index))
        for index in slices.by_effect[:_MOST_EFFECTS]
    ]
    return {"pictures": pictures, "barred": [names[p] for p in slices.barred], "is_mixture": slices.region.has_sums}


def _window(words: Wording, recipe: Point) -> dict[str, Any]:
    """Build the section on the operating window: its ranges or why there are none, and a plot of the chance to pass."""
    try:
        window, problem = words.optimizer.window(words.level), ""
    except InputError as error:
        window, problem = {}, str(error)
    slices = Slices.of_limits(words.optimizer, recipe)
    caption = "The line bounds the region where the limits hold, with the other inputs as in the recipe."
    caption += " The box is the window." * bool(window)
    plot = partial(slices.plot_region, window, words.level)
    return {
        "table": window and study_tables.window_ranges(words, window),
        "problem": problem,
        "pictures": [picture("Where the limits hold", caption, plot)] if slices.by_effect else [],
    }


def _progress(optimizer: Optimizer) -> list[Picture]:
    """Plot the trade-off between each pair of goals, and each goal's results over the runs."""
    goals = {index: name_of(outcome) for index, outcome in enumerate(optimizer.outcomes) if outcome.goal is not None}
    caption = "Among the Pareto-optimal runs, one goal improves only at the cost of another."
    fronts = [
        picture("The trade-off", caption, partial(plot_front, optimizer, pair))
        for pair in [*combinations(goals, 2)][:_MOST_PICTURES]
    ]
    return fronts + [
        picture(f"Progress in {goals[index]}", "", partial(plot_progress, optimizer, index))
        for index in [*goals][:_MOST_PICTURES]
    ]


def _aims(words: Wording) -> str:
    """Describe the goals, the limits, the fixed inputs and the tolerances in a few sentences."""
    optimizer = words.optimizer
    aims = f"After {counted(len(optimizer.runs), 'run')}. The aim: {'; '.join(map(words.aim, optimizer.outcomes))}."
    aims += "".join(f" Given: {name} is {words.shown(name, value)}." for name, value in optimizer.fixed.items())
    stds = zip(optimizer.input_names, optimizer.tolerances, strict=True)
    return aims + "".join(
        f" Given: {name} wanders with a std of {words.shown(name, std)}." for name, std in stds if std
    )


def write_study(
    optimizer: Optimizer,
    path: str | os.PathLike[str],
    level: float = 0.95,
    units: Mapping[str, str] | None = None,
    run_names: Sequence[str] | None = None,
) -> None:
    """Write an HTML report on an optimisation study. Call it after `ask`, whose points are shown as the next runs.

    The report gives the recommended recipe, any operating window, each input's effect, a cross-validation of the model,
    and whether more runs look worthwhile.

    Args:
        optimizer: the optimiser, with the results so far.
        path: the HTML file to write.
        level: the probability of the intervals, and of meeting the limits within the window.
        units: a dict from a column's name to its unit. The unit "%" shows fractions as percentages.
        run_names: a name for each of `optimizer.runs`. By default they are "run 1", "run 2" and so on.
    """
    check_level("An interval's level", level)
    names = [f"run {run + 1}" for run in range(len(optimizer.runs))] if run_names is None else [*map(str, run_names)]
    if len(names) != len(optimizer.runs):
        raise InputError(
            f"There are {counted(len(optimizer.runs), 'run')}, but {counted(len(names), 'name')} for them."
        )
    words, history, outcomes = Wording(optimizer, level, units or {}, names), optimizer.history, optimizer.outcomes
    n_goals, is_limited = sum(o.is_optimised for o in outcomes), any(o.is_limited for o in outcomes)
    checks = [cross_fit(history, p, level) for p in range(len(outcomes))[:_MOST_PICTURES] if optimizer.can_model]
    are_binary = [history.belief(index).is_binary for index in range(len(checks))]
    shows_effect = any(check.shows_effect for check in checks[:n_goals])
    recipe = optimizer.recommend()[0] if checks and n_goals else None
    best_run = next(iter(optimizer.pareto_places), None) if recipe and n_goals == 1 else None
    write_page(
        "study",
        path,
        title="The study so far",
        aims=_aims(words),
        level=f"{100 * level:g}%",
        n_goals=n_goals,
        is_limited=is_limited,
        doubts=study_findings.doubts(words),
        shows_effect=shows_effect,
        settings=recipe and study_tables.recipe_settings(words, recipe, best_run),
        results=recipe and study_tables.recipe_results(words, recipe, best_run),
        window=_window(words, recipe) if recipe and is_limited else None,
        findings=[
            study_findings.prospect(optimizer, shows_effect),
            *study_findings.shaky_pass(words, best_run),
            *study_findings.untried_levels(words),
        ],
        next_runs=study_tables.next_runs(words),
        effects=_effects(words, recipe) if recipe and checks[0].shows_effect else None,
        first_goal=name_of(outcomes[0]),
        checks=[*map(study_findings.check, outcomes, checks, are_binary)],
        check_pictures=[
            picture(f"Check of {name_of(outcome)}", "", partial(plot_held_out, check, outcome.name or "result"))
            for outcome, check, is_binary in zip(outcomes, checks, are_binary, strict=False)
            if not is_binary
        ],
        pictures=_progress(optimizer) if np.isfinite(optimizer.results).any() else [],
        best_runs=study_tables.best_runs(words),
    )
