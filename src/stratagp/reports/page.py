"""The report on a model."""

import os
from functools import partial
from typing import Any

import numpy as np

# Its layers are looked up only when used, because they load JAX, which the default model does not need.
import stratagp
from stratagp.common.messages import quoted
from stratagp.fitted.summary import summary_sections
from stratagp.reports import class_plots, effect_plots, error_plots, model_plots, time_plots
from stratagp.reports.assessment import Assessment, ClassAssessment
from stratagp.reports.assessment.lifetimes import LifetimeAssessment
from stratagp.reports.html import Picture, picture, write_page
from stratagp.reports.surprises import surprises
from stratagp.reports.verdict import verdict

_MOST_TARGETS = 6
_MOST_EFFECTS = 6
_MOST_LEVELS, _MOST_CLASSES = 12, 20
_LEAST_IMPORTANCE = 0.05  # a category this important has its levels listed even if their coverage is fine


def _class_pictures(assessment: ClassAssessment) -> list[Picture]:
    code, has_two = assessment.key_class, len(assessment.class_names) == 2
    name, label = quoted(assessment.class_names[code], 24), assessment.fitted.labels.classes[code]
    reliability = (
        "Each dot has equally many rows. If its bar meets the line, the probability can be taken at face value."
    )
    costs = "Here every mistake costs 1. Say what missing a class costs with --cost, or in Python with `costs`."
    if assessment.costs is not None:
        costs = f"Missing a row of {name} costs {assessment.costs[code]:g}. Lower is better."
    plots: list[tuple[str, str, Any]] = [
        (
            "Confusion matrix",
            "Each true class's rows add up to 100%. Orange cells are mistakes.",
            class_plots.plot_confusion,
        ),
        (
            "Precision against recall",
            "A lower threshold finds more of a class, with more false alarms. A dot marks the predictions, and the "
            "dotted line guessing.",
            class_plots.plot_precision_recall,
        ),
        ("Cost against threshold", costs, class_plots.plot_costs),
        ("Reliability", reliability, class_plots.plot_reliability),
    ]
    if not has_two and assessment.is_rare(code):
        plots.append((f"Reliability for {name}", reliability, partial(class_plots.plot_reliability, label=label)))
    return [picture(title, caption, partial(plot, assessment)) for title, caption, plot in plots]


def _error_pictures(assessment: Any) -> list[Picture]:
    if isinstance(assessment, ClassAssessment):
        return _class_pictures(assessment)
    plots: list[tuple[str, str, Any]] = [
        (
            "Predicted against observed",
            "Points should lie near the line, and about one in ten outside its interval.",
            error_plots.plot_predictions,
        ),
        (
            "Calibration",
            "Below the grey band the intervals are too narrow; above it, too wide.",
            error_plots.plot_calibration,
        ),
        (
            "Residuals",
            "A slope or a bend is something that the model missed. A funnel is changing noise.",
            error_plots.plot_residuals,
        ),
    ]
    names = assessment.fitted.targets.names
    if isinstance(assessment, LifetimeAssessment):
        caption = "Steps are Kaplan–Meier's estimate, and dashed lines the model's. All units count, failed or not."
        survival = picture("Survival", caption, partial(time_plots.plot_survival, assessment))
        return [survival, picture(*plots[1][:2], partial(error_plots.plot_calibration, assessment))]
    if time_plots.clock_of(assessment.fitted):
        caption = "Each backtest knows only the rows before its dotted line. Bands are 90% intervals, averaged by time."
        plots.insert(0, ("Forecast", caption, time_plots.plot_forecast))
    return [
        picture(
            f"{title}: {names[output]}" if len(names) > 1 else title, caption, partial(plot, assessment, output=output)
        )
        for output in assessment.some_outputs(_MOST_TARGETS)
        for title, caption, plot in plots
    ]


def _class_rows(assessment: Assessment) -> list[list[str]]:
    """Return a table's header, and for each of the rarest classes how often it is predicted and is in its set."""
    if not isinstance(assessment, ClassAssessment):
        return []
    columns = {"predicted (recall)": assessment.predicted == assessment.codes, "in its 90% set": assessment.is_covered}
    if assessment.fitted.class_thresholds is not None:
        columns["in its 90% set with --per-class"] = assessment.is_covered_per_class
    counts, rows = assessment.counts, [["class", "rows", *columns]]
    for code in [code for code in np.argsort(counts, kind="stable") if counts[code]][:_MOST_CLASSES]:
        shares = (f"{marks[assessment.codes == code].mean():.0%}" for marks in columns.values())
        rows.append([assessment.class_names[code], f"{counts[code]:,}", *shares])
    return rows


def _category_rows(assessment: Assessment) -> list[list[str]]:
    """List the levels whose coverage is too low, and then the commonest levels of the important categories."""
    levels, importance = assessment.coverage_by_category(), assessment.importance
    missing = sorted((each for each in levels if each.misses), key=lambda each: each.coverage)
    others = [each for each in levels if not each.misses and importance[each.column] >= _LEAST_IMPORTANCE]
    others.sort(key=lambda each: -importance[each.column])
    return [
        [each.column, each.level, f"{each.n_rows:,}", f"{each.coverage:.0%}", "too low" * each.misses]
        for each in (missing + others)[:_MOST_LEVELS]
    ]


def _input_pictures(assessment: Assessment) -> list[Picture]:
    caption = "How much the predictions change, through all layers, when one input is shuffled."
    leading = [column.name for column in model_plots.leading_columns(assessment)][: _MOST_EFFECTS - 1]
    return [
        picture("Input importance", caption, partial(model_plots.plot_importance, assessment)),
        *(picture(f"Effect of {name}", "", partial(effect_plots.plot_effect, assessment, name)) for name in leading),
    ]


def _size(layer: Any) -> str:
    if not isinstance(layer, str):
        return f"{len(layer.inducing)} inducing points."
    return "The strongest of the first member's hidden units." if layer == "hidden" else "This shows the first member."


def _model_pictures(assessment: Assessment) -> list[Picture]:
    if not assessment.fitted.history.objective:
        return []
    pictures = [
        picture(
            "Training curve",
            "Higher is better. A curve that has levelled off has converged.",
            partial(model_plots.plot_training, assessment),
        )
    ]
    layers, count = model_plots.shown_layers(assessment), 0
    for index, layer in enumerate(layers):
        plot = partial(model_plots.plot_layer, assessment, index)
        if model_plots.maps_columns(layer):
            pictures.append(
                picture("Input warp", "Where a curve is steep, small changes in that input matter more.", plot)
            )
        elif type(layer) is str or isinstance(layer, stratagp.layers.GPLayer):
            count += 1
            role = (
                "Its output gives the prediction."
                if index == len(layers) - 1
                else "It shifts each row's inputs; grey means that it adds little."
            )
            pictures.append(picture(f"Layer {count}", f"{_size(layer)} {role}", plot))
    return pictures


def write_report(
    assessment: Assessment, path: str | os.PathLike[str], *, title: str | None = None, lines: np.ndarray | None = None
) -> None:
    """Write one HTML page that says whether to trust a model, and shows what it has learnt. It opens offline.

    Args:
        assessment: what `assess` returned. For the training rows, the page shows the fit's held-out predictions.
        path: where to write the page.
        title: the page's heading. By default it is the target's name.
        lines: for each row of X, its line in a file, of shape (rows,). The page then names rows by their line.
    """
    assessment = assessment.cross_validated()
    rows, header, cells = surprises(assessment)
    places = assessment.rows[rows] + 1 if lines is None else lines[assessment.rows[rows]]
    write_page(
        "report",
        path,
        title=title or ", ".join(assessment.fitted.targets.names[:_MOST_TARGETS]),
        estimator=assessment.estimator_name,
        n_rows=len(assessment.rows),
        n_available=assessment.n_available,
        n_targets=len(assessment.fitted.targets.names),
        most_targets=_MOST_TARGETS,
        first_target=assessment.fitted.targets.names[0],
        findings=verdict(assessment),
        errors=_error_pictures(assessment),
        inputs=_input_pictures(assessment),
        classes=_class_rows(assessment),
        categories=_category_rows(assessment),
        surprise_header=["row" if lines is None else "line", *header],
        surprises=[[place, *item] for place, item in zip(places, cells, strict=True)],
        model=_model_pictures(assessment),
        summary=summary_sections(assessment.fitted),
    )
