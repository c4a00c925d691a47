"""Scores, plots and the HTML report. Each plot takes an `Assessment` and a Matplotlib axis."""

from stratagp.reports.assessment import Assessment, ClassAssessment, NumberAssessment, assess
from stratagp.reports.effect_plots import plot_effect
from stratagp.reports.error_plots import (
    plot_calibration,
    plot_confusion,
    plot_predictions,
    plot_reliability,
    plot_residuals,
)
from stratagp.reports.inference import write_inference
from stratagp.reports.model_plots import plot_importance, plot_layer, plot_training
from stratagp.reports.page import write_report
from stratagp.reports.study import write_study
from stratagp.reports.time_plots import plot_forecast, plot_survival

__all__ = [
    "Assessment",
    "ClassAssessment",
    "NumberAssessment",
    "assess",
    "plot_calibration",
    "plot_confusion",
    "plot_effect",
    "plot_forecast",
    "plot_importance",
    "plot_layer",
    "plot_predictions",
    "plot_reliability",
    "plot_residuals",
    "plot_survival",
    "plot_training",
    "write_inference",
    "write_report",
    "write_study",
]
