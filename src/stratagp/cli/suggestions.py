"""Choosing the next runs for `stratagp suggest` and predicting their results, with the optimiser or an estimator."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.experiments import CHANCES, Experiments
from stratagp.cli.runtime import start_runtime
from stratagp.cli.spaces import typed_points
from stratagp.common.errors import InputError
from stratagp.encoding import as_classes
from stratagp.encoding.cells import FAILED
from stratagp.predictions.columns import Columns, class_columns, number_columns

if TYPE_CHECKING:
    from stratagp.decisions import Optimizer

_POOL_POINTS = 8000


def tell_runs(optimizer: "Optimizer", past: Experiments, space: dict[str, Any]) -> list[str]:
    """Give the runs to the optimiser, and return the names of the finished ones."""
    points = typed_points(past.inputs, space, "experiments", past.table.lines if past.table else ()).to_dicts()
    runs = [*zip(points, past.values(optimizer.outcomes), strict=True)]
    over, row_names = [row for row, (_, value) in enumerate(runs) if value is not None], past.row_names
    optimizer.tell([runs[row][0] for row in over], [runs[row][1] for row in over])
    optimizer.pending += [point for point, value in runs if value is None]
    if np.isfinite(optimizer.results).any(axis=1).sum() < optimizer.n_initial:
        tell(f"Note: Until there are {optimizer.n_initial} results, suggestions are spread out, and predictions rough.")
    return [row_names[row] for row in over]


def tell_doubts(optimizer: "Optimizer", past: Experiments, run_names: list[str], level: float) -> None:
    """Print a note on each run that the model leaves out, in the same words as the report."""
    history = optimizer.history
    if not (history.is_misplaced.any() or history.doubted_results.any() or optimizer.is_outlier.any()):
        return
    # Imported only now, because the reports take longer to import than the suggestions take to compute.
    from stratagp.reports.study_findings import doubts
    from stratagp.reports.study_text import Wording

    for finding in doubts(Wording(optimizer, level, past.spelling.units, run_names)):
        tell(f"Note: {finding.headline} {finding.detail}")


def save_model(optimizer: "Optimizer", past: Experiments, path: Path) -> None:
    """Write the study's model. If there are too few results for one, print a note, so the suggestions still appear."""
    from stratagp.decisions.saving import study_regressor

    if all(optimizer.history.can_predict):
        study_regressor(optimizer, past.reading_rules).save(path)
        tell(f"Wrote the study's model to {path}.")
    else:
        tell("Note: No model is saved until every result has two different values.")


def _possible_points(
    optimizer: "Optimizer", options: pl.DataFrame | None, fixed: dict[str, Any], seed: int
) -> list[dict[str, Any]]:
    """Return the candidates that obey the constraints, or without candidates many random points that do."""
    region, space = optimizer.region(fixed), optimizer.space
    if options is None:
        return [space.decode(codes) | fixed for codes in region.sample(_POOL_POINTS, np.random.default_rng(seed))]
    points = [fixed | point for point in options.to_dicts()]
    return [points[index] for index in np.flatnonzero(region.admits(space.encode(points)))]


def _predictions(optimizer: "Optimizer", points: list[dict[str, Any]], level: float) -> Columns:
    """Return the columns of predictions for the points. They are empty until an outcome has two different results."""
    columns, are_known = Columns(), optimizer.history.can_predict
    for outcome, is_known in zip(optimizer.outcomes, are_known, strict=True):
        predicted = optimizer.predict_distribution(points, outcome.name) if is_known else None
        columns |= number_columns([outcome.name], predicted, level, len(points))
    if any(outcome.is_limited for outcome in optimizer.outcomes):
        chances = optimizer.chance_of_limits(points) if all(are_known) else np.full(len(points), np.nan)
        columns[CHANCES[0]] = pl.Series(chances, nan_to_null=True)
    return columns


@dataclass(frozen=True)
class Request:
    """What the user asks of `suggest`: how many runs, the level of the intervals, and any threshold to learn."""

    past: Experiments
    count: int
    level: float
    seed: int
    threshold: float | None

    def by_estimator(self, pool: pl.DataFrame, classifies: bool = False) -> tuple[list[int], Columns]:
        """Fit an estimator to the runs, and return the indices of the pool's most informative rows with predictions."""
        past, count, y = self.past, self.count, self.past.results.to_series()
        y = as_classes(y) if classifies else y.cast(pl.String).set(pl.Series(past.failed), FAILED)
        start_runtime()
        model = (stratagp.DeepGPClassifier if classifies else stratagp.DeepGPRegressor)(random_state=self.seed)
        fitted = model.fit(past.inputs, y).fitted_
        seen, x = (
            {row.tobytes() for row in fitted.inputs.transform(past.inputs).round(9)},
            fitted.inputs.transform(pool),
        )
        untried = np.flatnonzero([row.tobytes() not in seen for row in x.round(9)])
        if len(untried) < count:
            raise InputError(
                f"{count} points were asked for, but only {len(untried)} of the candidates are still untried."
            )
        rows = untried[
            stratagp.most_informative(model, pool[untried], count, self.seed, threshold=self.threshold)
        ].tolist()
        if classifies:
            return rows, class_columns(fitted, x[rows])
        return rows, number_columns(fitted.targets.names, fitted.distribution(x[rows]), self.level, count)

    def by_optimizer(
        self, optimizer: "Optimizer", options: pl.DataFrame | None, fixed: dict[str, Any]
    ) -> tuple[list[dict[str, Any]], Columns]:
        """Return the optimiser's next points, with their predictions.

        For a threshold, once there are enough results, the optimiser only lists the allowed points, and an estimator
        chooses among them.
        """
        if self.threshold is None or not optimizer.can_model:
            points = optimizer.ask(self.count, options, fixed=fixed)
            return points, _predictions(optimizer, points, self.level)
        points = _possible_points(optimizer, options, fixed, self.seed)
        places, columns = self.by_estimator(pl.DataFrame(points)[optimizer.input_names])
        return [points[index] for index in places], columns
