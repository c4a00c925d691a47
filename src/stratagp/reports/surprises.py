"""The rows that a model found least likely, as a table."""

import numpy as np

from stratagp.common.names import match_names
from stratagp.fitted.contributions import Explainer
from stratagp.reports.assessment import Assessment, ClassAssessment, NumberAssessment
from stratagp.reports.model_plots import leading_columns

# Positions among the judged rows, a header, and the cells.
Surprises = tuple[np.ndarray, list[str], list[list[str]]]
_MOST_ROWS, _MOST_EXPLAINED_COLUMNS = 10, 200


def _short(value: object) -> str:
    text = "" if value is None else f"{value:.8g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 28 else text[:27] + "…"


def _tails(assessment: NumberAssessment) -> np.ndarray:
    return np.where(np.isnan(assessment.y), 1, assessment.tails)


def _of_numbers(assessment: NumberAssessment) -> Surprises:
    tails = _tails(assessment)
    rows = np.lexsort((assessment.log_probs, tails.min(axis=1)))[:_MOST_ROWS]
    cells = []
    for row, lower, upper in zip(rows, *assessment.interval(rows), strict=True):
        output = tails[row].argmin()
        # As many digits as the interval's width can vouch for.
        digits = 2 - int(np.floor(np.log10(abs(upper[output] - lower[output]) or 1)))
        mean, low, high = (
            _short(round(float(by_output[output]), digits)) for by_output in (assessment.mean[row], lower, upper)
        )
        cells.append(
            [
                _short(assessment.model.target_names_[output]),
                " ><"[int(assessment.censoring[row, output])].strip() + _short(assessment.y[row, output]),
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


def _reasons(assessment: Assessment, rows: np.ndarray, outputs: np.ndarray) -> list[str]:
    """The inputs that move each row's prediction most."""
    found = Explainer(assessment.fitted)(assessment.x_with_gaps[rows])[np.arange(len(rows)), outputs]
    names, form = assessment.fitted.inputs.names, "+.0%" if isinstance(assessment, ClassAssessment) else "+.3g"
    return [
        ", ".join(f"{_short(names[place])} {row[place]:{form}}" for place in np.argsort(-np.abs(row))[:3] if row[place])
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
        outputs = assessment.predicted if isinstance(assessment, ClassAssessment) else _tails(assessment).argmin(axis=1)
        header.append("what moves the prediction from its average")
        for line, reason in zip(cells, _reasons(assessment, rows, outputs[rows]), strict=True):
            line.append(reason)
    return rows, header, cells
