"""The report's findings, which say in plain words whether a model can be trusted."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from stratagp.common.messages import number, quoted
from stratagp.reports.assessment import Assessment, ClassAssessment, NumberAssessment
from stratagp.reports.assessment.base import FEWEST_JUDGED_ROWS
from stratagp.reports.assessment.lifetimes import LifetimeAssessment
from stratagp.reports.scores import scores_from

_MOST_JUDGED_TARGETS = 12
_FIT_ONLY = "Judge the model on rows that it has not seen, or cross-validate with stratagp compare."

_DRIFT = (
    "If these rows are later than the training rows, the process has drifted: update the model, and fit with --time."
)
_UNTOLD = {
    True: "There are too few of them to tell.",
    False: "Checking that needs a rows file that covers all training rows, and this model has none.",
}
_LEFT_OUT = {
    "rows": "Each row was predicted without itself and its repeats. For batches or later rows, give --group or --time.",
    "groups": "Each row was predicted without its whole group.",
    "later rows": "Each of the later rows was predicted from earlier rows alone.",
}

Mood = Literal["good", "unsure", "bad"]


class Finding(NamedTuple):
    mood: Mood
    headline: str
    detail: str


def _gain(error: float, constant_error: float, detail: str) -> Finding:
    if not error < 0.98 * constant_error:
        return Finding("bad", "The model is no better than a constant.", detail)
    gain = min(1 - error / constant_error, 0.99) if error else 1
    return Finding("good" if gain >= 0.1 else "unsure", f"The error is {gain:.0%} smaller than a constant's.", detail)


def _interval_finding(coverage: float, n_rows: int, name: str) -> Finding:
    detail = f"The 90% interval holds {coverage:.1%} of the {n_rows:,} values of {name}."
    if n_rows < FEWEST_JUDGED_ROWS:
        return Finding("unsure", "There are too few rows to judge the intervals.", detail)
    # The coverage may be off by three percentage points, or by two standard errors if that is more.
    if abs(coverage - 0.9) <= max(0.03, 2 * np.sqrt(0.09 / n_rows)):
        return Finding("good", "The intervals hold.", detail)
    if coverage < 0.9:
        return Finding("bad", "The intervals are too narrow.", detail)
    return Finding("unsure", "The intervals are wider than these rows need.", detail)


def _bias_findings(levels: Float[np.ndarray, " rows"], errors: Float[np.ndarray, " rows"], name: str) -> list[Finding]:
    """Look for bias in the share of values above their predicted median, which is a half for skewed targets too."""
    share = np.mean(levels > 0.5)
    if len(levels) < FEWEST_JUDGED_ROWS or abs(share - 0.5) <= max(0.08, 1.5 / np.sqrt(len(levels))):
        return []
    side, verdict = ("above", "low") if share > 0.5 else ("below", "high")
    detail = f"{max(share, 1 - share):.0%} of the values of {name} lie {side} their predicted median, not half."
    if not np.isnan(errors).all():
        detail += f" The median of observed − predicted is {number(np.nanmedian(errors))}."
    return [Finding("bad", f"The predictions are biased: they are too {verdict}.", f"{detail} {_DRIFT}")]


def _range_findings(levels: Float[np.ndarray, " rows"], mean: Float[np.ndarray, " rows"], name: str) -> list[Finding]:
    """Name the quarter of the predictions in which the interval holds least often, if it fails there."""
    if len(levels) < 4 * FEWEST_JUDGED_ROWS:
        return []
    is_inside = np.abs(levels - 0.5) <= 0.45
    worst = min(np.array_split(np.argsort(mean), 4), key=lambda rows: is_inside[rows].mean())
    if (coverage := is_inside[worst].mean()) >= min(0.9, is_inside.mean()) - max(0.06, 0.9 / np.sqrt(len(worst))):
        return []
    detail = (
        f"Where {name} is predicted from {number(mean[worst[0]])} to {number(mean[worst[-1]])}, the 90% interval "
        f"holds only {coverage:.0%} of {len(worst):,} values."
    )
    return [Finding("bad", "The intervals fail in part of the range.", detail)]


def _number_findings(assessment: NumberAssessment) -> list[Finding]:
    findings = []
    for output in assessment.some_outputs(_MOST_JUDGED_TARGETS):
        name, rows = assessment.fitted.targets.names[output], ~np.isnan(assessment.y[:, output])
        exact, mean, levels = (cells[rows, output] for cells in (assessment.exact, assessment.mean, assessment.levels))
        if not np.isnan(exact).all():
            scale, values = assessment.fitted.numbers.scale, exact[~np.isnan(exact), None]
            centre = float(scale.mean_of(values)[0])
            error, constant = assessment.rmse(output), assessment.rmse(output, centre)
            kind = "typical" if assessment.held_out_places is None else "cross-validated"
            detail = f"The {kind} error (RMSE) in {name} is {number(error)}. "
            detail += f"Always predicting these rows' mean gives {number(constant)}."
            if len(values) < len(exact):
                detail += f" Both leave out the {len(exact) - len(values):,} values that are only limits."
            findings.append(_gain(error, constant, detail))
        findings.append(_interval_finding(assessment.coverage(0.9, output), len(levels), name))
        findings += _bias_findings(levels, assessment.errors()[rows, output], name) + _range_findings(
            levels, mean, name
        )
    return findings


def _lifetime_findings(assessment: LifetimeAssessment) -> list[Finding]:
    scores, (observed, expected) = assessment.pooled_scores, assessment.failures()
    concordance = scores.get("concordance", 0.5)
    order = Finding(
        "good" if concordance > 0.6 else "unsure" if concordance > 0.53 else "bad",
        f"The concordance is {concordance:.2f}.",
        "That is how often the model says correctly which of two units fails first. Guessing gives 0.5.",
    )
    is_level = abs(observed - expected) <= max(0.05 * expected, 2.5 * np.sqrt(expected))
    headline = "as predicted" if is_level else "more than predicted" if observed > expected else "fewer than predicted"
    detail = f"{observed:,} of {scores['n_rows']:,} units failed, where the model expects {expected:,.0f} by then."
    interval = _interval_finding(scores["coverage_90"], observed, "failed units")._replace(
        detail=f"By Kaplan–Meier's estimate, the 90% interval holds {scores['coverage_90']:.1%} of the lifetimes. "
        f"For {scores['coverage_90_n_rows']:,} units the outcome is known."
    )
    return [order, Finding("good" if is_level else "bad", f"The failures are {headline}.", detail), interval]


def _cost_findings(assessment: ClassAssessment) -> list[Finding]:
    if assessment.costs is None:
        return []
    cost, constant = (assessment.pooled_scores[name] for name in ("mean_cost", "constant_cost"))
    best = quoted(assessment.class_names[np.argmax(assessment.costs * assessment.counts)])
    detail = f"The mistakes cost {number(cost)} per row. The best constant, always {best}, costs {number(constant)}."
    if not cost < 0.98 * constant:
        return [Finding("bad", "At these costs, the model saves nothing.", detail)]
    saved = min(1 - cost / constant, 0.99) if cost else 1
    return [Finding("good" if saved >= 0.1 else "unsure", f"At these costs, the model saves {saved:.0%}.", detail)]


def _rare_class_findings(assessment: ClassAssessment) -> list[Finding]:
    by_class, code = scores_from(assessment.totals(), assessment.fitted.targets)[1]["classes"], assessment.key_class
    if not (assessment.is_rare(code) and (scores := by_class.get(assessment.class_names[code]))):
        return []
    name, count, chances = (
        quoted(assessment.class_names[code]),
        assessment.counts[code],
        assessment.probabilities[:, code],
    )
    share = count / len(chances)
    detail = (
        f"It has {share:.1%} of the rows. Its recall is {scores['recall']:.0%}: `predict` names it for "
        f"{round(scores['recall'] * count):,} of its {count:,} rows. Its AUC is {scores['auc']:.2f}, and its average "
        f"precision {scores['average_precision']:.2f}, where chance gives {share:.2f}."
    )
    if scores["recall"] >= 0.5:
        findings = [Finding("good", f"The rare class {name} is mostly found.", detail)]
    else:
        advice = " To flag more of them, say what missing one costs: --cost, or in Python `costs`." * (
            assessment.costs is None
        )
        mood: Mood = "unsure" if scores["auc"] > 0.6 else "bad"
        findings = [Finding(mood, f"The rare class {name} is mostly missed.", detail + advice)]
    # The check of all classes together would pass a rare class whose probabilities are half of what they should be.
    if abs(count - (expected := chances.sum())) > max(0.25 * expected, 1 + 3 * np.sqrt(chances @ (1 - chances))):
        detail = f"They add up to {expected:,.0f} rows, and {count:,} are of that class. Its share may have changed."
        findings.append(
            Finding("bad", f"The probabilities of {name} are too {'low' if count > expected else 'high'}.", detail)
        )
    return findings


def _category_findings(assessment: Assessment) -> list[Finding]:
    """Name the level whose coverage is the lowest, among those that miss by more than chance."""
    missing = sorted(
        (each for each in assessment.coverage_by_category() if each.misses), key=lambda each: each.coverage
    )
    return [
        Finding(
            "bad",
            "The coverage fails in one category.",
            f"Where {quoted(column)} is {quoted(level)}, it is {share:.0%} of {count:,} rows, not 90%.",
        )
        for column, level, count, share, _ in missing[:1]
    ]


def _class_findings(assessment: ClassAssessment) -> list[Finding]:
    scores = assessment.pooled_scores
    shares = np.bincount(assessment.codes) / len(assessment.codes)
    constant_loss = -np.mean(np.log(shares[assessment.codes]))
    by_cost = " at these costs" * (assessment.costs is not None)
    # Log loss, since accuracy cannot show a gain when one class dominates.
    gain = _gain(
        -scores["log_likelihood"],
        constant_loss,
        f"The log loss is {abs(scores['log_likelihood']):.3f}, against {abs(constant_loss):.3f} from the class shares "
        f"alone. {scores['accuracy']:.1%} of the rows are classed correctly{by_cost}; always naming the commonest "
        f"class gets {shares.max():.1%}.",
    )
    counts, confidence, right = assessment.confidence_sums()
    chance = np.sum(np.sqrt(confidence * (1 - confidence / np.maximum(counts, 1)).clip(0))) / counts.sum()
    detail = f"The stated confidence is on average {100 * scores['ece']:.1f} points from the share of right answers."
    if scores["n_rows"] < FEWEST_JUDGED_ROWS:
        return [gain, Finding("unsure", "There are too few rows to judge the probabilities.", detail)]
    if scores["ece"] <= max(0.03, 2 * chance):
        return [gain, Finding("good", "The probabilities hold.", detail)]
    if confidence.sum() > right.sum():
        return [gain, Finding("bad", "The model is too confident.", detail)]
    return [gain, Finding("unsure", "The model is more cautious than these rows need.", detail)]


def _training_finding(assessment: Assessment) -> Finding:
    history, steps = assessment.fitted.history, f"{len(assessment.fitted.history.objective):,} steps"
    if history.converged:
        return Finding("good", "Training ran to its end.", f"It took {steps}.")
    if history.outcome == "interrupted":
        return Finding("bad", "Training was interrupted.", f"This is the model after {steps}.")
    return Finding(
        "unsure", "Training did not converge.", f"It was still improving after {steps}. A larger --max-steps may help."
    )


def rows_finding(assessment: Assessment) -> Finding:
    share = assessment.share_seen
    if share is None:
        return Finding(
            "unsure", "These may or may not be training rows.", _UNTOLD[len(assessment.training.marks.smallest) > 0]
        )
    if assessment.held_out_places is not None and (unit := assessment.fitted.held_out_unit):
        detail = f"{_LEFT_OUT[unit]} The error bars were fitted to these errors, so only new rows can test them."
        return Finding("unsure", "These are the training rows, so every score is cross-validated.", detail)
    if assessment.is_of_training_rows:
        return Finding("unsure", "These are the training rows.", f"The scores flatter the model. {_FIT_ONLY}")
    if share > 0.05:
        detail = "They are training rows or repeats of them, so the scores may flatter the model."
        return Finding("unsure", f"About {share:.0%} of these rows have inputs that were seen in training.", detail)
    return Finding("good", "These are not the training rows.", "The scores show what to expect on new data like this.")


def verdict(assessment: Assessment) -> list[Finding]:
    assert isinstance(assessment, NumberAssessment | ClassAssessment)
    if isinstance(assessment, ClassAssessment):
        fit = _cost_findings(assessment) + _class_findings(assessment) + _rare_class_findings(assessment)
    else:
        fit = (
            _lifetime_findings(assessment)
            if isinstance(assessment, LifetimeAssessment)
            else _number_findings(assessment)
        )
    fit += _category_findings(assessment)
    training = [_training_finding(assessment)] if assessment.fitted.history.objective else []
    return [*fit, *training, rows_finding(assessment)]
