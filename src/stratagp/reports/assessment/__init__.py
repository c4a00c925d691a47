"""Assesses a fitted model on rows whose targets are known."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stratagp.core.runtime import check_not_forked
from stratagp.encoding.target_columns import column_or_values
from stratagp.encoding.targets import Labels, Lifetimes
from stratagp.fitted.costs import read_costs
from stratagp.fitted.opening import SavedModel
from stratagp.reports.assessment.base import Assessment
from stratagp.reports.assessment.classes import ClassAssessment
from stratagp.reports.assessment.lifetimes import LifetimeAssessment
from stratagp.reports.assessment.numbers import NumberAssessment

if TYPE_CHECKING:
    from stratagp.estimators.base import GPEstimator

__all__ = ["Assessment", "ClassAssessment", "NumberAssessment", "assess"]


def assess_saved(
    model: SavedModel, X: Any, y: Any, most_rows: int | None, event: Any, costs: Mapping[Any, float] | None
) -> NumberAssessment | ClassAssessment:
    """Do what `assess` does, for a model that was opened without its estimator."""
    check_not_forked()
    ordered_costs = read_costs(targets := model.fitted.targets, costs)
    if isinstance(targets, Labels):
        return ClassAssessment(model, X, y, most_rows, ordered_costs)
    kind = LifetimeAssessment if isinstance(targets, Lifetimes) else NumberAssessment
    return kind(model, X, y, most_rows, column_or_values(X, event))


def assess(
    model: "GPEstimator",
    X: Any,
    y: Any,
    most_rows: int | None = None,
    *,
    event: Any = None,
    costs: Mapping[Any, float] | None = None,
) -> NumberAssessment | ClassAssessment:
    """Compare a fitted estimator's predictions with the true values.

    Args:
        model: a fitted estimator.
        X: the rows to judge it on, best ones that it was not fitted to.
        y: their true targets, of shape (rows,) or (rows, targets). Rows without one are left out.
        most_rows: if there are more rows than this, a random sample of this size is judged.
        event: for lifetimes, True where the unit failed and False where it was still running.
        costs: for a classifier, what missing each class costs, as in `predict`. The accuracy, the recall and the
            confusion matrix are then those of the classes of least expected cost.

    Returns:
        An assessment. Its `scores()` are those of `stratagp evaluate`, and the plots and `write_report` take it.
    """
    # Imported here because it loads scikit-learn, which the commands do not need.
    from stratagp.estimators.base import fitted_model

    fitted = fitted_model(model)
    return assess_saved(SavedModel(type(model).__name__, {}, fitted, model.rows_), X, y, most_rows, event, costs)
