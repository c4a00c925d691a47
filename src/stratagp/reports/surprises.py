"""The rows that a model found least likely, as a table."""

from collections.abc import Callable

import numpy as np

from stratagp.common.messages import number
from stratagp.common.names import match_names
from stratagp.fitted.contributions import Explainer
from stratagp.reports.assessment import Assessment, ClassAssessment, NumberAssessment
from stratagp.reports.model_plots import leading_columns

# The rows' indices among the assessed rows, the table's header, and its cells.
Surprises = tuple[np.ndarray, list[str], list[list[str]]]
_MOST_ROWS, _MOST_EXPLAINED_COLUMNS = 10, 200


def _short(value: object) -> str:
    """Write a cell as a file would have it, and cut a long one."""
    text = "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 28 else text[:27] + "…"


def _amount(value: float) -> str:
    """Write a value of the target, with commas from 10,000 up."""
    return f"{value:,.0f}" if 1e7 <= abs(value) < 1e12 else f"{value:{',' if abs(value) >= 1e4 else ''}.8g}"


def _contribution(value: float) -> str:
    """Write three digits of a contribution, which is only an estimate."""
    return number(float(f"{value:.3g}"), "+")


def _tails(assessment: NumberAssessment) -> np.ndarray:
    return np.where(np.isnan(assessment.y), 1, assessment.tails)


def _of_numbers(assessment: NumberAssessment) -> Surprises:
    tails = _tails(assessment)
    rows = np.lexsort((assessment.log_probs, tails.min(axis=1)))[:_MOST_ROWS]
    cells = []
    for row, lower, upper in zip(rows, *assessment.interval(rows), strict=True):
        output = tails[row].argmin()
        # Round to three significant digits of the interval's width.
        digits = 2 - int(np.floor(np.log10(abs(upper[output] - lower[output]) or 1)))
        mean, low, high = (_amount(round(float(each[output]), digits)) for each in (assessment.mean[row], lower, upper))
        cells.append(
            [
                _short(assessment.fitted.targets.names[output]),
                " ><"[int(assessment.censoring[row, output])].strip() + _amount(assessment.y[row, output]),
                mean,
                f"{low} to {high}",
            ]
        )
    first = 0 if assessment.y.shape[1] > 1 else 1
    return rows, ["target", "observed", "predicted", "90% interval"][first:], [line[first:] for line in cells]


def _of_classes(assessment: ClassAssessment) -> Surprises:
    log_probs, names = assessment.log_probs, list(map(_short, assessment.class_names))
    rows = np.argsort(log_probs)[:_MOST_ROWS]
    cells = [
        [names[assessment.codes[row]], f"{np.exp(log_probs[row]):.1%}", names[assessment.predicted[row]]]
        for row in rows
    ]
    return rows, ["true class", "its probability", "predicted"], cells


def _reasons(assessment: Assessment, rows: np.ndarray) -> tuple[str, list[str]]:
    """Return a heading, and for each row the three inputs that move its prediction most."""
    explainer, x, heading = Explainer(assessment.fitted), assessment.x_with_gaps[rows], "the prediction"
    written: Callable[[float], str]
    if isinstance(assessment, ClassAssessment):
        explanation = explainer.by_target(x, assessment.costs)
        found, written = explanation.contributions[:, 0], "{:+.1%}".format
        if len(assessment.class_names) == 2 and explanation.classes is not None:
            heading = f"the probability of {_short(assessment.class_names[explanation.classes[0]])}"
    else:
        assert isinstance(assessment, NumberAssessment)
        found, written = (explainer(x)[np.arange(len(rows)), _tails(assessment)[rows].argmin(axis=1)], _contribution)
    names = assessment.fitted.inputs.names
    return f"what moves {heading} from its average", [
        "; ".join(
            f"{_short(names[place])} {written(row[place])}" for place in np.argsort(-np.abs(row))[:3] if row[place]
        )
        for row in found
    ]


def surprises(assessment: Assessment) -> Surprises:
    assert isinstance(assessment, NumberAssessment | ClassAssessment)
    rows, header, cells = (
        _of_numbers(assessment) if isinstance(assessment, NumberAssessment) else _of_classes(assessment)
    )
    leading = [column.name for column in leading_columns(assessment)[:3]]
    for name in match_names(leading, assessment.frame.columns).values():
        header.append(name)
        for line, value in zip(cells, assessment.frame[name][rows], strict=True):
            line.append(_short(value))
    if assessment.fitted.known_rows is not None and len(assessment.fitted.inputs.names) <= _MOST_EXPLAINED_COLUMNS:
        heading, reasons = _reasons(assessment, rows)
        header.append(heading)
        for line, reason in zip(cells, reasons, strict=True):
            line.append(reason)
    return rows, header, cells
