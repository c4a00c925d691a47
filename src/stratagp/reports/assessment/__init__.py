"""A fitted model beside rows whose targets are known."""

from typing import Any

from sklearn.base import is_classifier

from stratagp.core.runtime import check_not_forked
from stratagp.estimators.base import GPEstimator
from stratagp.reports.assessment.base import Assessment
from stratagp.reports.assessment.classes import ClassAssessment
from stratagp.reports.assessment.numbers import NumberAssessment

__all__ = ["Assessment", "ClassAssessment", "NumberAssessment", "assess"]


def assess(model: GPEstimator, X: Any, y: Any, most_rows: int | None = None) -> NumberAssessment | ClassAssessment:
    """Judge a fitted estimator on the rows of X that have a target, or on a random `most_rows` of them."""
    check_not_forked()
    return (ClassAssessment if is_classifier(model) else NumberAssessment)(model, X, y, most_rows)
