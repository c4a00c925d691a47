"""Stacking for classes. Each candidate's means become logits by a fitted temperature and bias."""

import dataclasses

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax

from stratagp.common.shapes import PerOutput
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.fitting.candidates.collapsed import Trained
from stratagp.fitting.candidates.trials import Trials
from stratagp.fitting.held_out import HeldOutPredictions
from stratagp.fitting.stacking.blend import Blend, Weighted, collapsed_lead
from stratagp.fitting.stacking.weights import log_loss_weights, temperature_and_bias
from stratagp.likelihoods import Softmax
from stratagp.likelihoods.classes import CalibratedSoftmax, softening
from stratagp.likelihoods.mixtures import total_variance
from stratagp.models import DeepGP

# Held-out rows flatter a sparse lead by another amount than the rest, so its weight is kept near this.
_SPARSE_SHARE = 0.45
# A logit is about this many times a probit.
_LOGITS_PER_PROBIT = 1.7


def _mixing(n_classes: int) -> Float[np.ndarray, "functions classes"]:
    return np.array([[-0.5, 0.5]]) if n_classes == 2 else np.eye(n_classes)


def _logit_variance(n_classes: int) -> float:
    """Of each class's logit, for a unit variance of f."""
    return _LOGITS_PER_PROBIT**2 / (2 if n_classes == 2 else 1)


def _floors(tested: Batch, n_classes: int) -> PerOutput:
    """After n rows, a new one defies the model with a chance of 1 / (2n + 2), by Jeffreys' rule of succession.

    Its class then follows the classes' shares, so that a rare one is not inflated.
    """
    counts = 1 + np.bincount(tested.y[:, 0].astype(int), tested.weight / tested.weight.mean(), n_classes)
    return counts / counts.sum() / (2 * len(tested.y) + 2)


def lead_alone(final: Trained, bias: PerOutput, gain: float = _LOGITS_PER_PROBIT) -> Blend:
    count = len(bias)
    draws = tuple(draw.affine(gain, bias, _mixing(count)) for draw in final.experts)
    component = replace(final.component(count), draws=draws, inflation=_logit_variance(count))
    return Blend(Softmax(count), collapsed_lead(Softmax(count), [component]), np.ones(count), [])


def blend_classes(trials: Trials, lead: HeldOutPredictions, sparse: DeepGP | None, n_classes: int) -> Blend:
    """`lead` holds the lead's predictions, for some of the rows that the trials have tested."""
    codes = lead.data.y[:, 0].astype(int)
    weight = lead.data.weight
    some = trials.places(lead.rows)
    [own] = trials.by_output
    mean, variance, mixing = lead.mean, lead.variance, _mixing(n_classes)
    if (model := sparse) is None:
        mean, variance = mixing.T @ mean, _logit_variance(n_classes) * variance[:, :1]
        softened = softening(total_variance(_LOGITS_PER_PROBIT * mean, variance))
        gain, bias = temperature_and_bias(mean.mean(axis=2), codes, weight, softened)
        mean, model = gain * mean + bias[:, None], lead_alone(own[0].final, bias, gain).lead  # type: ignore[assignment]
    rest = [trial for trial in own if not trial.is_lead]
    scores = [trial.means[some].mean(axis=2) @ mixing for trial in rest]
    maps = [temperature_and_bias(each, codes, weight) for each in scores]
    of_rest = [gain * each + bias for each, (gain, bias) in zip(scores, maps, strict=True)]
    logits = np.dstack([mean.mean(axis=2) / softening(total_variance(mean, variance)), *of_rest])
    share = _SPARSE_SHARE if sparse else 1 / logits.shape[2]
    weights = log_loss_weights(logits, codes, weight, np.r_[share, np.full(len(rest), (1 - share) / max(len(rest), 1))])
    others = []
    for trial, (gain, bias), share in zip(rest, maps, weights[1:], strict=True):
        if share:
            draws = tuple(draw.affine(gain, bias, mixing) for draw in trial.final.experts)
            others += Weighted.shared_by(draws, np.full(n_classes, share))
    losses = -weight @ log_softmax(logits, axis=1)[np.arange(len(codes)), codes] / weight.sum()
    tried = (
        f"{name}: log loss {loss:.3f}, weight {share:.0%}"
        for name, loss, share in zip(trials.names, losses, weights, strict=True)
    )
    predictions = dataclasses.replace(lead, mean=logits @ weights[:, None], variance=0 * mean[..., :1])
    likelihood = CalibratedSoftmax(n_classes, _floors(lead.data, n_classes))
    return Blend(likelihood, model, np.full(n_classes, weights[0]), others, predictions, tuple(tried))  # type: ignore[arg-type]
