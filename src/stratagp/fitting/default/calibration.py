"""The last step of the default fit: calibrating the likelihood on the members' predictions for held-out rows."""

import numpy as np
from scipy.optimize import minimize

from stratagp.common.shapes import PerOutput
from stratagp.core.parameters import replace
from stratagp.encoding.repeats import row_hashes
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.contracts import HeldOutPredictions, Trained
from stratagp.fitting.coverage import covering_factor, rounding_variance, scaled_noise
from stratagp.fitting.default.plan import Plan
from stratagp.fitting.discover.design import Design
from stratagp.fitting.error_shapes import fit_error_shape, with_equal_sizes
from stratagp.fitting.knowledge.restoring import restored, with_own_variance
from stratagp.fitting.many_targets import joint_correlation
from stratagp.likelihoods.base import Likelihood
from stratagp.likelihoods.continuous import Gaussian
from stratagp.likelihoods.copula import normal_scores
from stratagp.likelihoods.mixtures import NormalMixture, total_variance
from stratagp.likelihoods.shaped import ShapedErrors, TemperedSoftmax
from stratagp.models.stack import Committee, Stack
from stratagp.training import History


def _tempered(held_out: HeldOutPredictions, log_shares: PerOutput) -> tuple[TemperedSoftmax, HeldOut]:
    """Choose the temperature and the classes' offsets with the least log loss, under normal priors around no change."""
    logits, data = held_out.mean.mean(axis=2), held_out.data
    truth = np.arange(len(logits)), data.y[:, 0].astype(int)

    offset_std = 0.3  # The prior standard deviation of each class's offset.

    def likelihood(scores: PerOutput) -> TemperedSoftmax:
        # By Jeffreys' rule of succession, a new row's class ignores the logits with a probability of 1 / (2n + 2).
        gain, doubt = float(np.exp(scores[0])), 1 / (2 * len(logits) + 2)
        return TemperedSoftmax(len(log_shares), log_shares, gain, doubt, offsets=offset_std * scores[1:])

    def loss(scores: PerOutput) -> tuple[float, PerOutput]:
        """Return the loss, and its gradient with respect to the standardised log gain and offsets."""
        tempered = likelihood(scores)
        chances = tempered.probabilities_given(logits)
        from_logits = chances - tempered.doubt * np.exp(log_shares)
        by_logits = from_logits / (1 - tempered.doubt) - (truth[1][:, None] == np.arange(len(log_shares)))
        by_logits *= (data.weight * from_logits[truth] / chances[truth])[:, None]
        gradient = np.r_[tempered.gain * np.sum(by_logits * (logits - log_shares)), offset_std * by_logits.sum(axis=0)]
        return scores @ scores / 2 - data.weight @ np.log(chances[truth]), scores + gradient

    start = np.zeros(1 + len(log_shares))
    found = likelihood(minimize(loss, start, jac=True, bounds=[(-4, 3)] + [(None, None)] * len(log_shares)).x)
    return found, HeldOut(row_hashes(data.x), found.probabilities_given(logits))


def shaped_errors(
    held_out: HeldOutPredictions, design: Design, added: PerOutput, unseen: PerOutput
) -> tuple[ShapedErrors, HeldOut]:
    """Fit each target's error shape, and then scale it so that the 90% intervals hold 90% of the held-out rows.

    `added` is the variance that the served model has and the held-out predictions lack, such as that between groups.
    `unseen` is the part of it that the likelihood must add as noise.
    """
    data, is_monotone = held_out.data, bool(design.reduction and design.reduction.offsets.monotone)
    # A rating is rounded, which already stops its density from spiking. So its noise floor is lower, and it can be
    # predicted with near certainty.
    floor = np.array([design.step**2 / 48]) if design.step else rounding_variance(design.measurements)
    gaussian, centre = Gaussian(unseen + 1e-12, floor), held_out.mean.mean(axis=2)
    claimed = held_out.variance.mean(axis=2) + held_out.noise + added
    standardised, weight = held_out.errors / np.sqrt(claimed + data.known_variance), data.weight / data.weight.mean()
    shapes, sets = [], design.sets[held_out.rows]
    for output, rows in enumerate(data.observed.T > 0):
        # With monotone inputs the shape is fixed, since a varying one could move a quantile in the wrong direction.
        own = standardised[rows, output], weight[rows], centre[rows, output], claimed[rows, output], sets[rows]
        shapes.append(fit_error_shape(*own, may_vary=not is_monotone))

    def widened(factors: PerOutput) -> ShapedErrors:
        scaled = tuple(shape.widened(factor) for shape, factor in zip(with_equal_sizes(shapes), factors, strict=True))
        return ShapedErrors(gaussian, scaled, shares_draws=not is_monotone)

    def predict(factors: PerOutput) -> NormalMixture:
        return widened(factors).around(held_out.mean, claimed, data.known_variance)

    factors = covering_factor(predict, data, reach=2, step=design.step)
    correlation = joint_correlation(normal_scores(predict(factors), data.y), data) if len(shapes) > 1 else None
    likelihood = replace(widened(design.inflation * factors), correlation=correlation)
    return likelihood, HeldOut(row_hashes(data.x), centre, claimed)


def calibrated(
    committees: tuple[Committee, ...], held_out: HeldOutPredictions, design: Design, plan: Plan, history: History
) -> Trained[Stack]:
    """Fit the likelihood to the held-out predictions, and return the finished model together with those predictions."""
    between_groups = design.inflation * np.array(
        [np.mean([member.weights["group_variance"] for member in each.members]) for each in committees]
    )
    bias = committees[0].members[0].weights["bias"][0]
    measured = held_out.of_measurements(design.measurements, design.merged.places)
    if len(bias) > 1:
        tempered, chances = _tempered(measured, bias)
        return Trained(Stack(tempered, committees), history, held_out, chances)
    likelihood: Likelihood
    # The members' noise already includes the variance between groups, so the likelihood adds none.
    zeros = np.zeros(len(committees))
    offsets = design.reduction and with_own_variance(design.reduction.offsets, held_out)
    of_offsets = offsets.variance if offsets and offsets.monotone else 0.0
    if design.reduction and design.reduction.likelihood:
        likelihood, summary = design.reduction.likelihood, None
    elif plan.likelihood == "gaussian":
        likelihood, predicted = scaled_noise(Gaussian(held_out.noise.mean(axis=0)), measured, zeros)
        summary = HeldOut(
            row_hashes(measured.data.x), predicted.mean(), total_variance(predicted.means, predicted.variances)
        )
    else:
        likelihood, summary = shaped_errors(measured, design, zeros + of_offsets, zeros)
    result = Trained(Stack(likelihood, committees), history, held_out=summary, group_variance=between_groups)
    if offsets:
        return restored(result.judged_by(held_out), design, offsets, design.merged.scatter + between_groups)
    return result.judged_by(measured)
