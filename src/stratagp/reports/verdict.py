"""Whether to trust a model, in plain words."""

from typing import Literal, NamedTuple

import numpy as np

from stratagp.reports.assessment import Assessment, ClassAssessment, NumberAssessment

_FEWEST_JUDGED_ROWS = 30
_FIT_ONLY = "Judge the model on rows that it has not seen, or cross-validate with stratagp compare."


class Finding(NamedTuple):
    mood: Literal["good", "unsure", "bad"]
    headline: str
    detail: str


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def _gain(error: float, constant_error: float, detail: str) -> Finding:
    if not error < 0.98 * constant_error:
        return Finding("bad", "The model is no better than a constant.", detail)
    gain = min(1 - error / constant_error, 0.99) if error else 1
    return Finding("good" if gain >= 0.1 else "unsure", f"The error is {gain:.0%} smaller than a constant's.", detail)


def _interval_finding(coverage: float, n_rows: int, name: str) -> Finding:
    detail = f"The 90% interval holds {coverage:.1%} of the {n_rows:,} values of {name}."
    if n_rows < _FEWEST_JUDGED_ROWS:
        return Finding("unsure", "There are too few rows to judge the intervals.", detail)
    # Within three points, or within what chance allows.
    if abs(coverage - 0.9) <= max(0.03, 2 * np.sqrt(0.09 / n_rows)):
        return Finding("good", "The intervals hold.", detail)
    if coverage < 0.9:
        return Finding("bad", "The intervals are too narrow.", detail)
    return Finding(
        "unsure",
        "The intervals are wider than these rows need.",
        f"{detail} On training rows that is normal.",
    )


def _number_findings(assessment: NumberAssessment) -> list[Finding]:
    findings = []
    for output in assessment.outputs:
        name, values = assessment.model.target_names_[output], assessment.y[:, output]
        error, constant = assessment.rmse(output), assessment.rmse(output, float(np.nanmean(values)))
        detail = f"The typical error (RMSE) in {name} is {number(error)}. "
        detail += f"Always predicting these rows' mean gives {number(constant)}."
        findings.append(_gain(error, constant, detail))
        findings.append(_interval_finding(assessment.coverage(0.9, output), int(np.sum(~np.isnan(values))), name))
    return findings


def _class_findings(assessment: ClassAssessment) -> list[Finding]:
    scores = assessment.pooled_scores
    shares = np.bincount(assessment.codes) / len(assessment.codes)
    constant_loss = -np.mean(np.log(shares[assessment.codes]))
    # Log loss, since accuracy cannot show a gain when one class dominates.
    gain = _gain(
        -scores["log_likelihood"],
        constant_loss,
        f"The log loss is {abs(scores['log_likelihood']):.3f}, against {abs(constant_loss):.3f} from the class shares "
        f"alone. {scores['accuracy']:.1%} of the rows are classed correctly; always naming the commonest class gets "
        f"{shares.max():.1%}.",
    )
    counts, confidence, accuracy = assessment.reliability()
    chance = np.sum(np.sqrt(counts * confidence * (1 - confidence))) / counts.sum()
    detail = f"The stated confidence is on average {100 * scores['ece']:.1f} points from the share of right answers."
    if scores["n_rows"] < _FEWEST_JUDGED_ROWS:
        return [gain, Finding("unsure", "There are too few rows to judge the probabilities.", detail)]
    if scores["ece"] <= max(0.03, 2 * chance):
        return [gain, Finding("good", "The probabilities hold.", detail)]
    if counts @ (confidence - accuracy) > 0:
        return [gain, Finding("bad", "The model is too confident.", detail)]
    return [gain, Finding("unsure", "The model is more cautious than these rows need.", detail)]


def _training_finding(assessment: Assessment) -> Finding:
    history, steps = assessment.model.history_, f"{assessment.model.n_iter_:,} steps"
    if history.converged:
        return Finding("good", "Training converged.", f"It levelled off within {steps}.")
    if history.outcome == "interrupted":
        return Finding("bad", "Training was interrupted.", f"This is the model after {steps}.")
    return Finding(
        "unsure",
        "Training did not converge.",
        f"It was still improving after {steps}. A larger --max-steps may help.",
    )


def rows_finding(assessment: Assessment) -> Finding:
    share = assessment.share_seen
    if share is None:
        return Finding("unsure", "These may or may not be training rows.", "There are too few of them to tell.")
    if share >= 0.95:
        detail = "The scores flatter the model. "
        held_out = assessment.model.history_.leave_one_out_rmse
        if held_out is not None and len(held_out) == 1 and not assessment.fitted.numbers.logged:
            error = number(held_out[0] * assessment.fitted.numbers.scale.scale[0])
            detail += f"Leaving out each row in turn gave an RMSE of {error}, which is still a little hopeful. "
        return Finding("unsure", "These are the training rows.", detail + _FIT_ONLY)
    if share > 0.05:
        detail = "They are training rows or repeats of them, so the scores may flatter the model."
        return Finding("unsure", f"About {share:.0%} of these rows have inputs that were seen in training.", detail)
    return Finding("good", "These are not the training rows.", "The scores show what to expect on new data like this.")


def verdict(assessment: Assessment) -> list[Finding]:
    assert isinstance(assessment, NumberAssessment | ClassAssessment)
    fit = _number_findings(assessment) if isinstance(assessment, NumberAssessment) else _class_findings(assessment)
    return [*fit, _training_finding(assessment), rows_finding(assessment)]
