"""The command `stratagp compare`, which cross-validates several models on one table."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from stratagp.cli.console import show, show_table, tell
from stratagp.cli.fit import fit_and_save
from stratagp.cli.options import (
    Bounds,
    Data,
    Device,
    Drop,
    Effort,
    Event,
    Fidelity,
    Group,
    Json,
    MaxSeconds,
    MaxSteps,
    Seed,
    Task,
    Time,
    read_bounds,
    with_knowledge_flags,
    with_reading_flags,
)
from stratagp.cli.problem import Problem
from stratagp.cli.runtime import start_runtime
from stratagp.cli.saved_model import check_model_output
from stratagp.common.names import match_names
from stratagp.common.process_group import ALONE
from stratagp.encoding import InputEncoder
from stratagp.tables import ReadOptions

_COLUMNS = ("log_likelihood", "rmse", "crps", "coverage_90", "concordance", "accuracy", "ece", "auc", "seconds")


def _mean_and_error(values: list[float]) -> dict[str, float]:
    return {"mean": float(np.mean(values)), "standard_error": float(np.std(values, ddof=1) / np.sqrt(len(values)))}


@with_reading_flags
@with_knowledge_flags
def compare(
    data: Data,
    reading: ReadOptions,
    knowledge: dict[str, Any],
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    drop: Drop = None,
    task: Task = None,
    group: Group = None,
    time: Time = None,
    fidelity: Fidelity = None,
    event: Event = None,
    bounds: Bounds = None,
    folds: Annotated[int, typer.Option(min=2, metavar="N", help="The number of folds.")] = 5,
    max_rows: Annotated[
        int, typer.Option(min=10, metavar="N", help="A larger table is compared on this many random rows.")
    ] = 10_000,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Fit the winner on all rows, and save it here.")
    ] = None,
    seed: Seed = 0,
    max_steps: MaxSteps = None,
    max_seconds: MaxSeconds = None,
    effort: Effort = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Cross-validate shallow and deep GPs beside a constant, a linear model and boosted trees.

    Each score is a mean over the folds, with its standard error. The winner has the highest log-likelihood. The linear
    model and the trees are baselines only: they cannot win or be saved, and the last line says if one does better.
    """
    check_model_output(out, data)
    problem = Problem.read(data, reading, [target], drop, task, ALONE, group, time, fidelity, event, knowledge)
    with problem.scan.table.naming_rows():
        # This prints the warnings about the inputs once, since they are suppressed within the folds.
        InputEncoder.fit(problem.X).transform(problem.X)
    start_runtime()
    from stratagp.reports import comparison

    y = problem.y.to_series()
    rows = (y.fill_nan(None) if y.dtype.is_float() else y).is_not_null().arg_true().to_numpy()
    models = comparison.candidates(
        problem.classifies, len(rows), seed, max_steps, read_bounds(bounds, problem.classifies)
    )
    if knowledge or event:
        models = {name: models[name].set_params(**knowledge) for name in comparison.STREAMING}
    models = comparison.fidelity_candidates(models) if fidelity else models
    for model in models.values():
        if hasattr(model, "max_seconds"):
            model.set_params(max_seconds=max_seconds, effort=effort or "normal", device=device or "auto")
    savable = list(models)
    if out is not None and problem.scan.n_rows > len(y):
        savable = [name for name in models if name in comparison.STREAMING]
        if savable != list(models):
            tell("Note: The exact and sparse GPs cannot take a streamed table, so --out saves the best of the others.")
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:max_rows])
    if len(rows) < (n_rows := problem.scan.n_rows):
        tell(f"Comparing on {len(rows):,} of {n_rows:,} rows: each needs a target, and --max-rows is {max_rows:,}.")
    names = problem.group, problem.time, problem.fidelity, problem.event
    labels = (None if name is None else problem.scan.table.frame[name][rows] for name in names)
    # The baselines are left out for lifetimes and angles. They would treat a unit that is still running as failed, and
    # 359 degrees as far from 1 degree.
    is_plain = not event and not match_names(list(knowledge.get("circular", ())), [y.name])
    study = comparison.Study(
        problem.X[rows], y[rows], problem.classifies, *labels, baselines=comparison.BASELINES * is_plain
    )
    results = comparison.cross_validate(models, study, folds, seed, tell)

    scores = {
        name: {score: _mean_and_error(by_fold[score]) for score in _COLUMNS if len(by_fold.get(score, ())) > 1}
        for name, by_fold in results.items()
    }
    winner = comparison.best_of(results, [comparison.CONSTANT, *models])
    (depth_helped, sentence), against_baseline = (
        comparison.depth_verdict(results),
        comparison.baseline_verdict(results, winner),
    )
    if as_json:
        show(
            json.dumps(
                {
                    "n_rows": len(rows),
                    "models": scores,
                    "winner": winner,
                    "depth_helped": depth_helped,
                    "verdict": sentence,
                    "baseline_verdict": against_baseline,
                }
            )
        )
    else:
        shown = [score for score in _COLUMNS if any(score in row for row in scores.values())]
        cells = [
            [
                name,
                *("{mean:.4g} ± {standard_error:.2g}".format(**row[score]) if score in row else "" for score in shown),
            ]
            for name, row in scores.items()
        ]
        show_table([["model", *shown], *cells])
        show("")
        show(f"Winner: {winner}. {sentence}")
        if against_baseline:
            show(against_baseline)
    if unconverged := [name for name, by_fold in results.items() if not all(by_fold["converged"])]:
        tell(f"Warning: Some folds did not converge for: {'; '.join(unconverged)}. A larger --max-steps may help.")
    if out is not None:
        best = comparison.best_of(results, savable)
        if winner == comparison.CONSTANT:
            tell("Warning: No model beat the constant.")
        best = comparison.ALL_LEVELS if fidelity else best
        tell(f"Fitting '{best}' to all rows.")
        fit_and_save(models[best].set_params(verbose=True), problem, out)
