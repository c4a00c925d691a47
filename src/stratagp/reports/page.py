"""The report: one HTML page that needs nothing else."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined

from stratagp.common.atomic_files import atomic_write
from stratagp.common.messages import printable
from stratagp.core.parameters import find_parts
from stratagp.layers import GPLayer, WarpLayer
from stratagp.layers.columns import ColumnMaps
from stratagp.models.pooled import PooledGP
from stratagp.reports import effect_plots, error_plots, model_plots
from stratagp.reports.assessment import Assessment, ClassAssessment
from stratagp.reports.drawing import separate_ticks
from stratagp.reports.surprises import surprises
from stratagp.reports.verdict import verdict

_MOST_TARGETS = 6
_MOST_EFFECTS = 6


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def _picture(title: str, caption: str, plot: Callable[..., Any]) -> Picture:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # The browser draws the text, so that names in any script show, and Matplotlib's fonts do not matter.
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": "stratagp", "font.size": 10}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, image = Figure(figsize=(4.4, 3.4), layout="constrained"), io.BytesIO()
        plot(ax=(ax := figure.subplots()))
        separate_ticks(ax)
        figure.savefig(image, format="svg", dpi=160, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Picture(title, caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())


def _error_pictures(assessment: Any) -> list[Picture]:
    if isinstance(assessment, ClassAssessment):
        reliability = "Near the line, probabilities can be taken at face value. Labels count the rows."
        return [
            _picture("Reliability", reliability, partial(error_plots.plot_reliability, assessment)),
            _picture(
                "Confusion matrix",
                "Rows off the diagonal are mistakes.",
                partial(error_plots.plot_confusion, assessment),
            ),
        ]
    plots = [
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
    names = assessment.model.target_names_
    return [
        _picture(
            f"{title}: {names[output]}" if len(names) > 1 else title,
            caption,
            partial(plot, assessment, output=output),
        )
        for output in assessment.outputs[:_MOST_TARGETS]
        for title, caption, plot in plots
    ]


def _input_pictures(assessment: Assessment) -> list[Picture]:
    caption = "How much the predictions change, through all layers, when one input is shuffled."
    leading = [column.name for column in model_plots.leading_columns(assessment)][: _MOST_EFFECTS - 1]
    return [
        _picture("Input importance", caption, partial(model_plots.plot_importance, assessment)),
        *(_picture(f"Effect of {name}", "", partial(effect_plots.plot_effect, assessment, name)) for name in leading),
    ]


def _model_pictures(assessment: Assessment) -> list[Picture]:
    pictures = [
        _picture(
            "Training curve",
            "Higher is better. A curve that has levelled off has converged.",
            partial(model_plots.plot_training, assessment),
        )
    ]
    layers, count = model_plots.shown_layers(assessment), 0
    for index, layer in enumerate(layers):
        plot = partial(model_plots.plot_layer, assessment, index)
        if isinstance(layer, WarpLayer) or find_parts(ColumnMaps, layer):
            pictures.append(
                _picture("Input warp", "Where a curve is steep, small changes in that input matter more.", plot)
            )
        elif isinstance(layer, GPLayer):
            count += 1
            role = (
                "Its output gives the prediction."
                if index == len(layers) - 1
                else "It shifts each row's inputs; grey means that it adds little."
            )
            pictures.append(_picture(f"Layer {count}", f"{len(layer.inducing)} inducing points. {role}", plot))
    if isinstance(model := assessment.fitted.model, PooledGP):
        caption = "The prediction is a weighted mean of the deep GP and of exact GPs on other views of the columns."
        pictures.append(_picture("Pool", caption, partial(model_plots.plot_pool, model)))
    return pictures


def _shown(value: object) -> object:
    """Text with its control characters spelt out. The template's item markup passes as it is."""
    return value if hasattr(value, "__html__") else printable(str(value))


def write_report(
    assessment: Assessment,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    lines: np.ndarray | None = None,
) -> None:
    """Write the report. With `lines`, the source line of each row of X, rows are named by their line."""
    assessment = assessment.cross_validated()
    rows, header, cells = surprises(assessment)
    places = assessment.rows[rows] + 1 if lines is None else lines[assessment.rows[rows]]
    environment = Environment(autoescape=True, undefined=StrictUndefined, finalize=_shown)
    page = environment.from_string(files("stratagp.reports").joinpath("report.html.jinja").read_text("utf-8")).render(
        title=title or ", ".join(assessment.model.target_names_[:_MOST_TARGETS]),
        estimator=type(assessment.model).__name__,
        n_rows=len(assessment.rows),
        n_available=assessment.n_available,
        n_targets=len(assessment.model.target_names_),
        most_targets=_MOST_TARGETS,
        first_target=assessment.model.target_names_[0],
        findings=verdict(assessment),
        errors=_error_pictures(assessment),
        inputs=_input_pictures(assessment),
        surprise_header=["row" if lines is None else "line", *header],
        surprises=[[place, *item] for place, item in zip(places, cells, strict=True)],
        model=_model_pictures(assessment),
        events=assessment.model.history_.events,
    )
    with atomic_write(path) as file:
        file.write(page.encode())
