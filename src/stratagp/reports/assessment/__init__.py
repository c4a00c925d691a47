"""A fitted model beside rows whose targets are known."""

from typing import Any

from sklearn.base import is_classifier

from stratagp.core.runtime import check_not_forked
from stratagp.encoding.target_columns import column_or_values
from stratagp.encoding.targets import Lifetimes
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.reports.assessment.base import Assessment
from stratagp.reports.assessment.classes import ClassAssessment
from stratagp.reports.assessment.lifetimes import LifetimeAssessment
from stratagp.reports.assessment.numbers import NumberAssessment

__all__ = ["Assessment", "ClassAssessment", "NumberAssessment", "assess"]


def assess(
    model: GPEstimator, X: Any, y: Any, most_rows: int | None = None, *, event: Any = None
) -> NumberAssessment | ClassAssessment:
    """Judge a fitted estimator on the rows of X that have a target, or on a random `most_rows` of them.

    For lifetimes, `event` is as in `fit`.
    """
    check_not_forked()
    if is_classifier(model):
        return ClassAssessment(model, X, y, most_rows)
    kind = LifetimeAssessment if isinstance(fitted_model(model).targets, Lifetimes) else NumberAssessment
    return kind(model, X, y, most_rows, column_or_values(X, event))
