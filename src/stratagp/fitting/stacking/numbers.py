"""Stacking for numeric targets, each on its own."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from stratagp.common.messages import quoted
from stratagp.common.shapes import Column, PerOutput
from stratagp.core.parameters import find_parts
from stratagp.fitting.candidates.collapsed import Trained
from stratagp.fitting.candidates.trials import Trials
from stratagp.fitting.held_out import HeldOutPredictions
from stratagp.fitting.stacking.blend import Blend, Weighted, collapsed_lead
from stratagp.fitting.stacking.weights import favouring_the_first, least_squares_weights
from stratagp.gp.cliff import Cliff
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.mixtures import total_variance
from stratagp.models import DeepGP
from stratagp.models.stack import Departures, noise_inputs


def lead_alone(finals: list[Trained], floor: PerOutput) -> Blend:
    likelihood = Gaussian(np.maximum([final.kernel.noise for final in finals] - floor, 1e-12), floor)
    return Blend(
        likelihood, collapsed_lead(likelihood, [final.component(1) for final in finals]), np.ones(len(floor)), []
    )


def _unless_outlying(errors: Float[np.ndarray, "rows candidates"]) -> Column:
    """Student's weights. A row that every candidate misses by far says little about which is better."""
    return 1 / (4 + (np.abs(errors).min(axis=1) / (1.5 * np.median(np.abs(errors)) + 1e-12)) ** 2)


def blend_numbers(
    trials: Trials, lead: HeldOutPredictions, sparse: DeepGP | None, floor: PerOutput, names: tuple[str, ...]
) -> Blend:
    """`lead` holds the lead's predictions, for some of the rows that the trials have tested."""
    data, some, others, tried, departures, lead_weights = lead.data, trials.places(lead.rows), [], [], [], []
    for output, own in enumerate(trials.by_output):
        rest, is_seen = [trial for trial in own if not trial.is_lead], data.observed[:, output] > 0
        means = np.transpose(
            [lead.mean[:, output].mean(axis=1), *(trial.means[some, 0].mean(axis=1) for trial in rest)]
        )
        errors, weight = (data.y[:, [output]] - means)[is_seen], data.weight[is_seen]
        if (known := data.known_variance[is_seen, output]).any():
            weight = weight / (known + own[0].final.kernel.noise + np.median(lead.variance[:, output]))
        errors[:, 0] *= np.sqrt(lead.optimism)
        if is_seen.any() and own[0].problem.candidate.sites == "student_t":
            weight = weight * _unless_outlying(errors)
        weights = np.eye(means.shape[1])[0]
        if is_seen.any():
            weights = favouring_the_first(least_squares_weights(errors, weight), errors, weight)
        for trial, share in zip(rest, weights[1:], strict=True):
            others += Weighted.shared_by(trial.final.experts, share * np.eye(len(names))[output]) if share else []
        lead_weights.append(weights[0])
        departures.append(Departures.of(weights, means[:, None]))
        scores = zip(trials.names, np.sqrt(weight @ errors**2 / (weight.sum() or 1)), weights, strict=True)
        target = f" for {quoted(names[output])}" * (len(names) > 1)
        tried += [f"{name}{target}: error {rmse:.3g}, weight {share:.0%}" for name, rmse, share in scores]
    mean, variance = Departures(*map(np.hstack, zip(*departures, strict=True))).applied_to(lead.mean, lead.variance)
    predictions = replace(lead, mean=mean, variance=variance, noise_inputs=noise_inputs(trials.x[some], mean, variance))
    if sparse is None:
        likelihood, model = lead_alone([own[0].final for own in trials.by_output], floor)[:2]
    else:
        noise: Any = sparse.likelihood
        likelihood, model = Gaussian(noise.variance.value, floor), sparse
    # A cliff's variance lies between its modes, and would blur them.
    tested = None if find_parts(Cliff, model) else np.quantile(total_variance(lead.mean, lead.variance), 0.95, axis=0)
    return Blend(likelihood, model, np.array(lead_weights), others, predictions, tuple(tried), tested)
