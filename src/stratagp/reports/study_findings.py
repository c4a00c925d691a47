"""The conclusions of a study's report: whether to go on, which runs to check, and how well the model predicts."""

import numpy as np

from stratagp.common.messages import counted, listed
from stratagp.decisions import Optimizer
from stratagp.decisions.checking import HeldOut
from stratagp.decisions.outcomes import Outcome
from stratagp.reports.study_text import Wording, name_of, percent
from stratagp.reports.verdict import Finding

_CLEAR_GAIN = 0.003
_SURE_PASS, _GOOD_FIT, _POOR_FIT = 0.9, 0.7, 0.3
_MOST_NAMED = 30


def prospect(optimizer: Optimizer, shows_effect: bool) -> Finding:
    """Return the finding on whether more runs look worthwhile."""
    history = optimizer.history
    if not optimizer.outcomes[0].is_optimised:
        return Finding("unsure", "Each run adds to what is known.", "The next runs lie where the model knows least.")
    if optimizer.can_model and not shows_effect:
        detail = "Any effect is still hidden by the noise. More runs, wider bounds or a better measurement may show it."
        return Finding("unsure", "More runs are needed to tell.", detail)
    if optimizer.awaits_repeat:
        return Finding("good", "More runs look worthwhile.", "A great result is still to be confirmed.")
    if (gain := optimizer.expected_gain) is None:
        detail = f"Until there are {optimizer.n_initial} results that differ, the next runs are spread out."
        return Finding("unsure", "It is too early to say.", detail)
    is_limited = any(outcome.is_limited for outcome in optimizer.outcomes)
    if is_limited and not optimizer.pareto and (history.has_result & optimizer.is_own).any():
        return Finding("bad", "No run has met every limit yet.", "See the next runs' chances of doing so.")
    if optimizer.little_is_left:
        detail = "The model expects no run to improve on those so far. If the best lie on a bound, widen the bound."
        return Finding("bad", "Little is left to gain.", detail)
    detail = f"The first of the next runs is expected to gain {percent(min(gain, 0.99))} of the results' range so far."
    if gain < _CLEAR_GAIN:
        return Finding("unsure", "More runs should bring small gains.", detail)
    return Finding("good", "More runs look worthwhile.", detail)


def doubts(words: Wording) -> list[Finding]:
    """Return findings that name the runs that the model leaves out, and say why."""
    optimizer, history, names, findings = words.optimizer, words.optimizer.history, words.run_names, []
    for run, index in np.argwhere(history.far_inputs):
        name = optimizer.input_names[index]
        value = words.shown(name, optimizer.runs[run][0][name])
        detail = f"Its {name} is {value}, far outside both the bounds and the other runs."
        detail += " Correct the cell, or widen the bound if it is right."
        findings.append(Finding("bad", f"Set aside {names[run]}.", detail))
    for run, index in np.argwhere(history.doubted_results):
        outcome = optimizer.outcomes[index]
        result = f"Its {outcome.name or 'result'} of {words.measured(run, outcome)} is far better than all others"
        if optimizer.is_refuted[run]:
            findings.append(
                Finding("unsure", f"Set aside {names[run]}.", f"{result}, and a repeat did not confirm it.")
            )
        else:
            detail = f"{result}. Check the cell, or repeat the run. It counts once a second result is as good."
            findings.append(Finding("bad", f"Not trusting {names[run]} yet.", detail))
    if outliers := [names[run] for run in np.flatnonzero(optimizer.is_outlier).tolist()]:
        detail = "Each has a result far worse than the others make likely, and is taken for a failure."
        findings.append(Finding("unsure", f"Set aside {listed(outliers, _MOST_NAMED)}.", detail))
    return findings


def shaky_pass(words: Wording, best_run: int | None) -> list[Finding]:
    """Return a finding if a repeat of the best run has less than a 90% chance of meeting the limits."""
    optimizer = words.optimizer
    if best_run is None or (chance := optimizer.chance_of_limits(optimizer.runs[best_run][0])[0]) >= _SURE_PASS:
        return []
    detail = f"The limits were met in {words.run_names[best_run]}, but a repeat's chance is {percent(chance)}."
    return [Finding("unsure", "The best run may not pass again.", detail)]


def untried_levels(words: Wording) -> list[Finding]:
    """Return a finding for each input that has levels with which no run has been made."""
    optimizer, space, findings = words.optimizer, words.optimizer.space, []
    codes = optimizer.history.codes[optimizer.is_own]
    for index in sorted({*space.level_counts} - {*optimizer.region().fixed}) if len(codes) else ():
        name, tried = optimizer.input_names[index], set(space.level_places(codes, index))
        if untried := [words.shown(name, level) for at, level in enumerate(space.axes[name].levels) if at not in tried]:
            headline = f"Still untried: {counted(len(untried), 'level')} of {name}."
            findings.append(Finding("unsure", headline, f"No run so far has used {listed(untried, _MOST_NAMED)}."))
    return findings


def check(outcome: Outcome, held_out: HeldOut, is_binary: bool) -> Finding:
    """Return the finding on how well the model of an outcome predicts held-out runs."""
    name, share = name_of(outcome), held_out.explained
    detail = f"Its intervals hold {held_out.n_covered} of the {len(held_out.runs)} results." * (not is_binary)
    if not held_out.shows_effect:
        detail = f"For runs that it has not seen, the model is not clearly better than their average. {detail}"
        return Finding("bad", f"No effect shows yet for {name}.", detail.strip())
    detail = f"For runs that it has not seen, the model explains {percent(share)} of the variation. {detail}".strip()
    if share > _GOOD_FIT:
        return Finding("good", f"The model predicts {name} well.", detail)
    return Finding("unsure", f"The model predicts {name} {'roughly' if share > _POOR_FIT else 'poorly'}.", detail)
