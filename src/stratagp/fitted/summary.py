"""A fitted model in words: how well it predicts, what was found in the table, and which model was fitted."""

from collections.abc import Sequence

import numpy as np

from stratagp.common.messages import counted, listed, number, printable, quoted
from stratagp.core.parameters import find_parts
from stratagp.encoding.targets import Labels
from stratagp.fitted.costs import RARE_SHARE
from stratagp.fitted.model import FittedModel
from stratagp.fitted.notes import HeldOutScores
from stratagp.gp.cliff import Cliff
from stratagp.gp.column_bases import Cycles
from stratagp.gp.deep.clock import Clock
from stratagp.gp.deep.columns import Columns
from stratagp.gp.deep.member import Member
from stratagp.likelihoods import Softmax
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.likelihoods.linked import Direction, Exposure, Lifetime, Trials
from stratagp.likelihoods.multimodal import MultimodalErrors
from stratagp.likelihoods.shaped import ShapedErrors
from stratagp.models import Model, Stack
from stratagp.models.base import lead_of
from stratagp.models.collapsed import CollapsedGP

_MOST_LINES = 12
_ENDINGS = {"converged": "converged", "interrupted": "was interrupted"}
_LEFT_OUT = {
    "rows": "by a model fitted without it",
    "groups": "by a model fitted without its whole group",
    "later rows": "from earlier rows alone",
}
_HELD_OUT = {"rows": "rows", "groups": "whole groups", "later rows": "later rows"}


def _number_scores(scores: HeldOutScores) -> str:
    error = scores.loss
    linear = "" if error.linear is None else f", and a linear model {number(error.linear)}"
    return (
        f"The typical error (RMSE) in {quoted(scores.target)} is {number(error.model)}. A constant gets "
        f"{number(error.constant)}{linear}. The 90% intervals hold {scores.coverage:.0%} of the values."
    )


def _class_scores(scores: HeldOutScores) -> list[str]:
    loss, accuracy = scores.loss, scores.accuracy
    assert accuracy is not None
    return [
        f"The log loss is {loss.model:.3f}, and lower is better. A constant gets {loss.constant:.3f}, and a linear "
        f"model {loss.linear:.3f}.",
        f"The accuracy is {accuracy.model:.1%}. A constant gets {accuracy.constant:.1%}, and a linear model "
        f"{accuracy.linear:.1%}. The 90% sets hold {scores.coverage:.0%} of the true classes.",
    ]


def _held_out_scores(fitted: FittedModel) -> list[str]:
    if not (scores := fitted.notes.scores):
        return []
    lines = _class_scores(scores[0]) if isinstance(fitted.targets, Labels) else list(map(_number_scores, scores))
    if len(scores) < len(fitted.targets.names):
        lines.append(f"Only {len(scores)} of the {len(fitted.targets.names):,} targets were scored.")
    rows, unit = counted(max(each.n_rows for each in scores), "training row"), fitted.held_out_unit or "rows"
    return [
        *lines,
        f"These scores are from {rows}, each predicted {_LEFT_OUT[unit]}. The final model has learnt from all rows, "
        "so its error is usually a little lower. Only new rows can test the coverage, which was tuned on these.",
    ]


def _count_members(members: Sequence[Member]) -> int:
    """Count the trained members. One may be served twice, at two draws of its weights, with one kernel variance."""
    return len({(member.points.tobytes(), member.weights["smooth_variance"].tobytes()) for member in members})


def _description(model: Model) -> str:
    if isinstance(model, Stack):
        members = model.committees[0].members
        depth = 1 + sum(name.startswith("frequencies") for name in members[0].weights)
        last = f"{counted(len(members[0].held), 'local expert')} on {counted(len(members[0].points), 'point')}"
        unit = "mode" if isinstance(model.likelihood, MultimodalErrors) else "target"
        each = f" for each {unit}" * (len(model.committees) > 1)
        gps = counted(_count_members(members), "GP")
        return f"the mean of {gps} of {counted(depth, 'layer')}{each}. The last layer of each has {last}"
    if hasattr(model, "gp_layers"):
        layers, count = len(model.gp_layers) - model.likelihood.has_noise_gp, len(model.signal.inducing)  # type: ignore[attr-defined]
        return f"one sparse GP of {counted(layers, 'layer')}, with {counted(count, 'inducing point')} in the last"
    if isinstance(model, CollapsedGP):
        return f"one emulator of {counted(sum(len(each.components) for each in model.ensembles), 'exact GP')}"
    return f"one {type(model).__name__}"


def _table(fitted: FittedModel) -> list[str]:
    lines = [f"{counted(fitted.n_rows, 'row')}."] if fitted.n_rows else []
    if isinstance(fitted.targets, Labels):
        classes = listed([quoted(label, 24) for label in fitted.labels.classes.tolist()])
        lines.append(f"The target {quoted(fitted.targets.names[0])} has the classes {classes}.")
        if (shares := fitted.notes.class_shares) and min(shares) <= RARE_SHARE * max(shares):
            lines.append(
                f"The class {quoted(fitted.labels.classes[np.argmin(shares)], 24)} is rare, with {min(shares):.1%} of "
                "the rows. If missing it is costly, predict with costs (--cost) or with per_class (--per-class)."
            )
    else:
        names = [quoted(name) for name in fitted.targets.names]
        lines.append(f"The {'target is' if len(names) == 1 else 'targets are'} {listed(names)}.")
    columns = [] if fitted.inputs.image_shape else fitted.inputs.columns
    for kind in ("number", "category", "text", "date", "angle", "exposure", "number of trials", "left out"):
        if names := [quoted(column.name, 24) for column in columns if column.kind == kind]:
            article = "free" if kind == "text" else "an" if kind[0] in "ae" else "a"
            lines.append(f"{'Left out' if kind == 'left out' else f'Read as {article} {kind}'}: {listed(names)}.")
    return lines


def _of_targets(fitted: FittedModel) -> list[str]:
    names, bounds = fitted.targets.names, fitted.numbers.scale.bounds
    curve = fitted.numbers.scale.shifted_log
    is_logit = dict(zip(names, np.broadcast_to(curve.saturation if curve else 0, len(names)), strict=True))
    how = [
        "is skewed, so the model works on its logarithm after a shift",
        "lies between two bounds, so the model works on its logit",
    ]
    lines = [
        f"{quoted(name)} {how[bool(is_logit[name])]}. Predictions are in its own units."
        for name in fitted.numbers.logged
    ]
    for name, low, high in zip(names, bounds.low, bounds.high, strict=True) if bounds else ():
        if ends := [f"{words} {end:g}" for words, end in (("at least", low), ("at most", high)) if np.isfinite(end)]:
            lines.append(f"Predictions of {quoted(name)} are {' and '.join(ends)}.")
    if (step := fitted.numbers.scale.step) is not None:
        lines.append(f"{quoted(names[0])} goes in steps of {step[0]:g}, and so do its intervals and samples.")
    for name, share in zip(names, () if fitted.group_variance is None else fitted.group_variance, strict=False):
        lines.append(f"Differences between groups make up about {min(share, 1):.0%} of the variance of {quoted(name)}.")
    return lines


def _told(fitted: FittedModel) -> list[str]:
    """Return sentences on what the user declared: directions, exposure, trials, lifetimes and angles."""
    likelihood = fitted.model.likelihood
    offsets = getattr(fitted.model, "offsets", None)
    name = quoted(fitted.targets.names[0])
    what = (
        f"The probability of {quoted(fitted.labels.classes[-1])}"
        if isinstance(fitted.targets, Labels)
        else "The prediction"
    )
    lines = []
    signs = (
        offsets.monotone[0].terms.signs.sum(axis=1) if offsets and offsets.monotone else np.zeros(fitted.inputs.width)
    )
    for sign, words in ((1, "never falls"), (-1, "never rises")):
        if names := [quoted(each.name) for each in fitted.inputs.columns if sign in signs[list(each.features)]]:
            lines.append(f"{what} is monotone: it {words} with {listed(names, 30)}.")
    if isinstance(likelihood, Exposure):
        kind = "count" if likelihood.is_whole else "amount"
        lines.append(
            f"{name} is a total {kind}, in proportion to any exposure. For a mean m, its variance is "
            f"{likelihood.scatter:.3g} m + {np.exp(likelihood.logs[1]):.2g} m². More than m is overdispersion."
        )
    elif isinstance(likelihood, Trials):
        spread = np.exp(likelihood.logs[1] / 2)
        lines.append(f"{name} counts successes in trials. Overdispersion gives a row's logit a std of {spread:.2g}.")
    elif isinstance(likelihood, Lifetime):
        shape = np.exp(-likelihood.logs[1])
        lines.append(
            f"{name} holds lifetimes, censored where the event had not come. Their Weibull shape is {shape:.2g}."
        )
    elif isinstance(likelihood, Direction):
        period = 2 * np.pi * fitted.numbers.scale.scale[0]
        lines.append(f"{name} is circular, with a period of {period:g}. An interval that wraps has lower > upper.")
    return lines


def _forecast(fitted: FittedModel, clock: Clock) -> list[str]:
    column = next(column for column in fitted.inputs.columns if clock.features[0] in column.features)
    unit, days = (column.scale / 86_400, " days") if column.kind == "date" else (column.scale, "")
    seasons = [f"a season of {period * unit:.4g}{days}" for period in clock.periods[clock.orders == 1]]
    shocks = [counted(len(clock.shocks), "past jump")] * bool(len(clock.shocks))
    return [
        f"The forecast along {quoted(column.name)} has {', '.join(['a trend', *seasons, *shocks])} and autocorrelation."
    ]


def _has_cliff_unit(model: Model) -> bool:
    return any(getattr(layer, "cliff", None) for layer in getattr(lead_of(model), "hidden", ()))


def _of_modes(model: Model) -> list[str]:
    count = 1 + any(cliff.blur for cliff in find_parts(Cliff, model))
    if isinstance(model.likelihood, MultimodalErrors):
        if len(model.likelihood.piles):
            return ["The chance that the target lies on a bound is modelled apart from its value elsewhere."]
        count = len(model.likelihood.within.shapes)
    word = {2: "two", 3: "three", 4: "four"}.get(count)
    line = f"The target has {word} branches that the inputs do not tell apart, so a prediction has {word} modes."
    return [line] if word else []


def _parts_by_target(fitted: FittedModel) -> list[tuple[str, object]]:
    """Return each target's name with its own part of the model. If the targets share a model, none can be named."""
    names = [quoted(name) for name in fitted.targets.names]
    parts = getattr(fitted.model, "committees", None) or getattr(fitted.model, "ensembles", ())
    if len(names) > 1 and len(parts) == len(names):
        return list(zip(names, parts, strict=True))
    return [("The target" if len(names) == 1 else "At least one target", fitted.model)]


def _cycles(fitted: FittedModel, name: str, part: object) -> list[str]:
    periodic = {feature for cycles in find_parts(Cycles, part) for feature in cycles.features}
    periodic |= {int(feature) for basis in find_parts(Columns, part) for feature in np.nonzero(basis.cycles)[0]}
    inputs = [quoted(column.name) for column in fitted.inputs.columns if periodic.intersection(column.features)]
    return [f"{name} goes in cycles along {listed(inputs)}."] if inputs else []


def _found(fitted: FittedModel) -> list[str]:
    lines = [*fitted.notes.found, *([] if isinstance(fitted.targets, Labels) else _of_targets(fitted))]
    bases, parts = find_parts(Columns, fitted.model), _parts_by_target(fitted)
    lines += [line for name, part in parts for line in _cycles(fitted, name, part)]
    coded = {feature for basis in bases for features in basis.coded for feature in features}
    coded |= getattr(fitted.model, "coded_features", set())
    if names := [quoted(column.name) for column in fitted.inputs.columns if coded.intersection(column.features)]:
        lines.append(f"Each value of {listed(names)} has an effect of its own, so a new value is more uncertain.")
    clocks = getattr(fitted.model, "clocks", None) or find_parts(Clock, fitted.model)
    lines += [line for clock in clocks[:1] for line in _forecast(fitted, clock)]
    lines += _of_modes(fitted.model)
    for name, part in parts:
        if any(not cliff.blur for cliff in find_parts(Cliff, part)) or _has_cliff_unit(fitted.model):
            lines.append(f"{name} has a cliff. Near it, a prediction has a mode on each side.")
    return lines


def _chosen(fitted: FittedModel) -> list[str]:
    model, history, lines = fitted.model, fitted.history, list(fitted.notes.reasons)
    shares = getattr(model, "shares_in_words", "")  # Only the default model of an earlier release has them.
    lines.append(f"The mean is {shares}." if shares else f"The model is {_description(model)}.")
    if fitted.held_out_unit:
        tails = (
            f", and have Student's tails with {model.likelihood.df.min():.0f} degrees of freedom"
            if isinstance(model.likelihood, Calibrated | ShapedErrors)
            else ""
        )
        what = "The probabilities" if isinstance(fitted.targets, Labels) else "The error bars"
        lines.append(f"{what} are calibrated on held-out {_HELD_OUT[fitted.held_out_unit]}{tails}.")
    if steps := len(history.objective):
        ending = _ENDINGS.get(history.outcome, f"reached its {history.outcome}")
        if isinstance(model, Stack) and not shares and history.converged:
            ending = "ended"  # The default takes a fixed number of steps, and makes no test of convergence.
        lines.append(f"Training {ending} after {counted(steps, 'step')}.")
    return lines + history.events


def rows_in_model(fitted: FittedModel) -> str:
    """Return a sentence if the model reveals its training rows, and otherwise ""."""
    if fitted.holds_rows:
        return "The model holds training rows, and so do its file and any export."
    lead = lead_of(fitted.model)
    if hasattr(lead, "gp_layers") and 2 * lead.gp_layers[0].inducing.shape[-2] > (fitted.n_rows or 0):
        return "The model has so many inducing points for its rows that some may lie on training rows."
    return ""


def summary_sections(fitted: FittedModel) -> dict[str, list[str]]:
    """Return the summary's sentences under their headings, with what a user needs most first."""
    scores = (
        "Tried, with the log loss"
        if isinstance(fitted.model.likelihood, Softmax)
        else "Tried, with the RMSE in standard deviations"
    )
    sections = {
        "Held-out scores": _held_out_scores(fitted),
        "Table": _table(fitted),
        "Told": _told(fitted),
        "Found": _found(fitted)
        + ["Some runs failed. `chance_of_failure` says where others would."] * bool(fitted.failures),
        f"{scores} on held-out rows": list(fitted.notes.tried),
        "Chosen": [*_chosen(fitted), rows_in_model(fitted) or "The model holds no training row."],
    }
    return {
        heading: lines
        if len(lines) <= 2 * _MOST_LINES
        else [*lines[:_MOST_LINES], f"And {len(lines) - _MOST_LINES} more."]
        for heading, lines in sections.items()
        if lines
    }


def summary_text(fitted: FittedModel) -> str:
    sections = summary_sections(fitted).items()
    return "\n".join("\n  ".join([f"{heading}:", *map(printable, lines)]) for heading, lines in sections)
