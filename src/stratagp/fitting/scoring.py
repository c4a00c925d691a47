"""Scores a finished model on the rows that its fit held out, beside a constant and a linear model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from stratagp.common.shapes import Cells, Column
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.repeats import row_hashes
from stratagp.encoding.targets import Labels, Lifetimes
from stratagp.fitted import FittedModel
from stratagp.fitted.class_sets import class_sets, class_thresholds, set_thresholds
from stratagp.fitted.held_out import HeldOut
from stratagp.fitted.notes import Compared, HeldOutScores
from stratagp.fitting.contracts import Table, Trained
from stratagp.fitting.discover.design import N_FOLDS
from stratagp.fitting.linear_baseline import Predictions, linear_inputs, linear_predictions

Indices = Int[np.ndarray, " some"]

_MOST_SCORED_ROWS, _MOST_SCORED_TARGETS, _CLIFF_ROWS = 5000, 12, 512
# The baselines learn from a sample of a long table, and from a smaller one if it is wide or has many classes.
_MOST_BASELINE_ROWS, _FEWEST_BASELINE_ROWS, _MOST_BASELINE_CELLS = 4000, 500, 400_000


class _Scored(NamedTuple):
    """The rows on which one target is scored, and what the baselines predict for them."""

    rows: Indices  # the indices of the scored rows among the training rows as given
    places: Indices  # their indices in the `HeldOut`
    baselines: Predictions  # the constant first, and then the linear models


def _held_out_rows(trained: Trained[Any], table: Table, held_out: HeldOut) -> Indices:
    """Return, for each held-out prediction, the index of its row among the training rows as given."""
    if trained.predictions is not None:
        return np.flatnonzero(np.isin(table.design.merged.places, trained.predictions.rows))
    return np.flatnonzero(np.isin(row_hashes(table.design.given.x), held_out.hashes))


def _with_baselines(y: Cells, held_out_rows: Indices, table: Table, seed: int) -> _Scored | None:
    """Cross-validate the baselines on held-out rows that have a y, in folds that respect groups, repeats and time."""
    design, generator = table.design, np.random.default_rng(seed)
    has_y = ~np.isnan(y[:, 0])
    scored = generator.permutation(held_out_rows[has_y[held_out_rows]])[:_MOST_SCORED_ROWS]
    # The features that hold a text's word IDs are mostly empty, so they are not counted as a cost.
    n_slots = sum(len(column.label_features) for column in table.inputs.columns if column.kind == "text")
    cells_per_row = max(design.given.x.shape[1] - n_slots, 1) * y.shape[1]
    most_rows = np.clip(_MOST_BASELINE_CELLS // cells_per_row, _FEWEST_BASELINE_ROWS, _MOST_BASELINE_ROWS)
    tested, predictions = [], []
    for fold in design.folds(N_FOLDS, seed, size=-(-len(design.merged.rows.x) // N_FOLDS)):
        train = generator.permutation(np.flatnonzero(fold.train[design.merged.places] & has_y))[:most_rows]
        test = scored[fold.test[design.merged.places[scored]]]
        if len(train) and len(test):
            inputs, weight = linear_inputs(design.given.x[np.r_[train, test]], table.inputs), design.given.weight[train]
            predictions.append(linear_predictions(inputs, y[train], weight / weight.mean()))
            tested.append(test)
    if not tested:
        return None
    rows = np.concatenate(tested)
    return _Scored(rows, np.searchsorted(held_out_rows, rows), np.concatenate(predictions, axis=1))


def _class_scores(
    fitted: FittedModel, held_out: HeldOut, rows: Indices, table: Table, seed: int
) -> list[HeldOutScores]:
    given = table.design.given
    is_class = given.y == np.arange(len(fitted.labels.classes))
    if (scored := _with_baselines(is_class, rows, table, seed)) is None:
        return []
    chances, truth, weight = held_out.centre[scored.places], is_class[scored.rows], given.weight[scored.rows]
    logs = np.concatenate([np.log(chances.clip(1e-300))[None], scored.baselines])
    losses = -np.average(logs[:, truth], axis=1, weights=weight)
    accuracies = np.average(logs.argmax(axis=2) == truth.argmax(axis=1), axis=1, weights=weight)
    shown = [0, 1, 2 + int(losses[2:].argmin())]
    coverage = np.average(class_sets(chances, 0.9, fitted.set_thresholds)[truth], weights=weight)
    loss, accuracy = (Compared(*scores[shown].tolist()) for scores in (losses, accuracies))
    return [HeldOutScores(fitted.targets.names[0], len(weight), loss, float(coverage), accuracy)]


def _error_from_cliffs(fitted: FittedModel) -> Column:
    """Return the error that the model itself expects of each target that has a cliff, and zero for the others.

    The held-out rows were told their side of the cliff. A new row is not, and the wrong side costs the whole jump.
    """
    has_cliff = [each.cliff is not None for each in getattr(fitted.model, "committees", ())]
    if not any(has_cliff) or fitted.known_rows is None:
        return np.zeros(len(fitted.targets.names))
    stds = replace(fitted).distribution(fitted.known_rows.rows[:_CLIFF_ROWS]).std.reshape(-1, len(has_cliff))
    return has_cliff * np.hypot.reduce(stds, axis=0) / np.sqrt(len(stds))


def _number_scores(
    fitted: FittedModel, held_out: HeldOut, rows: Indices, table: Table, seed: int
) -> list[HeldOutScores]:
    data, scale, found = table.targets.conform(table.data), fitted.numbers.scale, []
    measured, at_least = np.where(data.censoring, np.nan, data.targets)[data.used], _error_from_cliffs(fitted)
    for output, name in enumerate(fitted.targets.names[:_MOST_SCORED_TARGETS]):
        # In standard deviations, so that the squares of huge or tiny values stay in range.
        unit, y = scale.scale[output], measured[:, [output]]
        if (scored := _with_baselines(y / unit, rows, table, seed)) is None:
            continue
        predicted, y = fitted.held_out_distribution(held_out, scored.places), y[scored.rows, 0]
        mean, _, lower, upper = predicted.summary(0.9).reshape(4, len(y), -1)[..., output]
        means, is_angle = np.vstack([mean, unit * scored.baselines[..., 0]]), scale.wraps_at is not None
        if is_angle:
            means[1] = scale.mean_of(y[:, None])
            y, upper = (scale.nearest(each, lower + np.pi * unit) for each in (y, upper))
        weight = table.design.given.weight[scored.rows]
        errors = unit * np.sqrt(np.average((scale.nearest(means - y, 0) / unit) ** 2, axis=1, weights=weight))
        linear = None if is_angle else float(errors[2:].min())
        loss = Compared(float(max(errors[0], at_least[output])), float(errors[1]), linear)
        found.append(HeldOutScores(name, len(y), loss, float(np.average((lower <= y) & (y <= upper), weights=weight))))
    return found


@one_blas_thread()
def with_held_out_results(fitted: FittedModel, trained: Trained[Any], table: Table, seed: int) -> FittedModel:
    """Add what follows from the held-out predictions: the scores for the summary, and the thresholds of class sets."""
    given, held_out, classifies = table.design.given, trained.held_out, isinstance(fitted.targets, Labels)
    if classifies:
        weights = np.bincount(given.y[:, 0].astype(int), given.weight, len(fitted.labels.classes))
        fitted = replace(fitted, notes=replace(fitted.notes, class_shares=tuple((weights / weights.sum()).tolist())))
    if held_out is None or isinstance(fitted.targets, Lifetimes):
        return fitted
    rows = _held_out_rows(trained, table, held_out)
    if classifies:
        judged = held_out.centre, given.y[rows, 0].astype(int)
        fitted = replace(fitted, set_thresholds=set_thresholds(*judged), class_thresholds=class_thresholds(*judged))
    if trained.is_interrupted or len(rows) != len(held_out.hashes):
        return fitted
    scores = (_class_scores if classifies else _number_scores)(fitted, held_out, rows, table, seed)
    return replace(fitted, notes=replace(fitted.notes, scores=tuple(scores)))
