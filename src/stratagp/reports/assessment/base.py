"""The parts that the assessments of regressors and of classifiers share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import DataWarning, NothingToJudge
from stratagp.common.messages import counted
from stratagp.encoding import as_frame
from stratagp.encoding.cells import as_labels
from stratagp.fitted.importance import input_shares
from stratagp.fitted.opening import SavedModel
from stratagp.reports.scores import Scores, Totals, scores_from

FEWEST_JUDGED_ROWS = 30


class LevelCoverage(NamedTuple):
    """How often the 90% intervals or sets hold the truth among the rows of one level of a category."""

    column: str
    level: str
    n_rows: int
    coverage: float
    misses: bool  # whether the coverage is further below that of all rows than chance explains


class Assessment(ABC):
    """A fitted model's predictions for rows whose targets are known, as `assess` returns them.

    Attributes:
        rows: the positions in X of the rows that are judged, of shape (rows,).
    """

    # If set, rows are judged by their held-out predictions, and this has each row's index in `HeldOut`.
    held_out_places: Int[np.ndarray, " rows"] | None = None

    def __init__(self, model: SavedModel, X: Any, x: np.ndarray, has_target: np.ndarray, most_rows: int | None) -> None:
        if not has_target.any():
            raise NothingToJudge
        self.estimator_name, self.fitted, self.training, self.inputs = model.estimator, model.fitted, model.rows, X
        self.rows: Int[np.ndarray, " rows"] = np.flatnonzero(has_target)
        self.n_available = len(self.rows)
        if most_rows is not None and len(self.rows) > most_rows:
            self.rows = np.sort(np.random.default_rng(0).choice(self.rows, most_rows, replace=False))
        self.x_with_gaps: Float[np.ndarray, "rows width"] = x[self.rows]
        self.x = np.nan_to_num(self.x_with_gaps)

    def cross_validated(self) -> Self:
        """For training rows, return an assessment of the predictions that were made while each was held out."""
        if self.training.held_out is None or self.held_out_places is not None or not self.is_of_training_rows:
            return self
        places = self.training.held_out.places(self.x)
        if not (found := places >= 0).any():
            return self
        judged = object.__new__(type(self))
        vars(judged).update({name: value for name, value in vars(self).items() if name not in ("frame", "_summaries")})
        judged.rows, judged.x, judged.x_with_gaps = self.rows[found], self.x[found], self.x_with_gaps[found]
        judged.held_out_places = places[found]
        judged._use_held_out(found, places[found])
        return judged

    @abstractmethod
    def _use_held_out(self, found: Bool[np.ndarray, " rows"], places: Int[np.ndarray, " found"]) -> None: ...

    @property
    def is_of_training_rows(self) -> bool:
        return (self.share_seen or 0) >= 0.95

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The judged rows' inputs, as they were given."""
        return as_frame(self.inputs, self.fitted.inputs.image_shape)[self.rows]

    @cached_property
    def importance(self) -> dict[str, float]:
        return input_shares(self.fitted, self.x)

    @property
    def share_seen(self) -> float | None:
        """The share of the rows whose inputs were in the training table, or None if that is unknown."""
        return self.training.marks.share_seen(self.x)

    @property
    @abstractmethod
    def log_probs(self) -> Float[np.ndarray, " rows"]: ...

    @property
    @abstractmethod
    def is_covered(self) -> Float[np.ndarray, " rows"]:
        """The share of each row's targets that its 90% intervals or its 90% set hold."""

    def coverage_by_category(self) -> list[LevelCoverage]:
        """Return the coverage of every level that has enough rows to judge, the commonest first in each category."""
        encoder, found = self.fitted.inputs, []
        names = [column.name for column in encoder.columns if column.kind == "category"]
        (inputs, places), is_covered = encoder.locate(self.inputs, names), self.is_covered
        usual = min(float(is_covered.mean()), 0.9)
        for name in names:
            levels = as_labels(inputs.column(places[name]))[self.rows].fill_null("(empty)")
            cells = pl.DataFrame({"level": levels, "covered": is_covered})
            tally = (
                cells.group_by("level").agg(pl.len(), pl.mean("covered")).filter(pl.col("len") >= FEWEST_JUDGED_ROWS)
            )
            for level, count, share in tally.sort("len", "level", descending=[True, False]).rows():
                found.append(LevelCoverage(name, level, count, share, share < usual - max(0.08, count**-0.5)))
        return found

    @abstractmethod
    def totals(self) -> Totals: ...

    @property
    def pooled_scores(self) -> Scores:
        return scores_from(self.totals(), self.fitted.targets)[0]

    def scores(self) -> Mapping[str, float | dict[str, Scores]]:
        """Compute the scores that `stratagp evaluate` prints.

        Returns:
            Each score by its name. Several targets, or classes, also have their own under "targets" or "classes".
        """
        pooled, parts = scores_from(self.totals(), self.fitted.targets)
        return {**pooled, **parts}


def warn_of_missing(has_target: np.ndarray) -> None:
    if has_target.any() and not has_target.all():
        warnings.warn(f"Left out {counted(int(np.sum(~has_target)), 'row')} with no target.", DataWarning, stacklevel=4)
