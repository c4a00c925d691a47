"""The training loss on one block of rows, for one draw of the weights, and its gradient.

The last layer is integrated out exactly. The loss mixes the scores of its leave-one-out predictions, its evidence, and
the score of the hidden layer's own prediction.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp
from stratagp.gp.deep.algebra import add_to_diagonals, diagonals, total, whiteners
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.kernel import covariance
from stratagp.gp.deep.layers import Features, Matrix, propagate
from stratagp.gp.deep.weights import Weights

PerRow = Float[Array, "*batch rows 1"]
PerMember = Float[Array, "members 1 1"]

# As a share of the prior variance. With less noise than this, a Cholesky factor in float32 fails.
_FLOAT32_NOISE = 1e-4
# The weights of the three parts of a regression's leave-one-out score.
_CRPS_SHARE, _SQUARE_SHARE, _DENSITY_SHARE = 0.37, 0.33, 0.3
_DENSITY_DF = 8  # The log density is that of Student's t, so that a few large errors do not decide it.


class Targets(NamedTuple):
    """The rows' targets, with their weights, known variances, groups and repeats."""

    y: Float[Array, "*batch rows outputs"]  # one standardised number, or the indicators of the classes
    weight: PerRow  # it divides the learnt noise
    known_variance: PerRow
    groups: Int[Array, "*batch rows 1"] | None = None  # rows of one group share a random offset
    # The summed squared deviations of the repeats that were averaged into the row, and their degrees of freedom.
    repeats: Float[Array, "*batch rows 2"] | None = None

    def take(self, rows: Int[np.ndarray, "..."] | slice | int | None) -> "Targets":
        return Targets(*(None if part is None else part[rows] for part in self))

    def astype(self, dtype: str) -> "Targets":
        """Return the targets at another precision. They are rounded to float32 first, as the inputs are."""
        numbers = {name: part for name, part in self._asdict().items() if part is not None and name != "groups"}
        return self._replace(**{name: part.astype("float32").astype(dtype) for name, part in numbers.items()})

    @property
    def are_classes(self) -> bool:
        return self.y.shape[-1] > 1


def log_softmax(logits: Matrix) -> Matrix:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def residuals(targets: Targets, features: Features) -> Matrix:
    """Return what the last layer regresses: the targets less the hidden layer's mean or class probabilities."""
    return targets.y - (xp.exp(log_softmax(features.mean)) if targets.are_classes else features.mean)


def least_noise(w: Weights) -> Array:
    """Return the variance that is added to every row's learnt noise."""
    return w["least_noise"] + _FLOAT32_NOISE * w["smooth_variance"]


def noise_variance(w: Weights, targets: Targets, features: Features) -> PerRow:
    """Return the variance of each training row's target around f."""
    return (features.noise + least_noise(w)) / targets.weight + targets.known_variance


def offset_loadings(w: Weights, features: Features) -> PerRow:
    """Return the factor with which each row gets its group's offset.

    It follows the noise, so that groups can agree in some places and differ in others, as they do if each has a slope.
    """
    return xp.sqrt(features.noise / w["noise"])


def _number_scores(errors: Matrix, variances: PerRow, shares: PerRow) -> tuple[PerMember, Matrix, PerRow]:
    """Return the leave-one-out score of a regression, and its gradients by the errors and the variances.

    It mixes the logarithm of the mean CRPS, that of the root mean squared error, and the mean negative log density. The
    first two hardly notice the rows with little noise, and the third makes the intervals narrow there. The CRPS is that
    of a logistic distribution, which is close to a normal's and needs no error function.
    """
    scales = 0.59 * xp.sqrt(variances)
    half = errors / scales / 2
    standard, slopes = 2 * xp.logaddexp(half, -half) - 1, xp.tanh(half)
    crps, square = total(shares * scales * standard) + 1e-6, total(shares * errors**2) + 1e-6
    stretch = 1 + errors**2 / (_DENSITY_DF * variances)
    log_loss = total(shares * (xp.log(variances) + (_DENSITY_DF + 1) * xp.log(stretch))) / 2
    score = _CRPS_SHARE * xp.log(crps) + _SQUARE_SHARE / 2 * xp.log(square) + _DENSITY_SHARE * log_loss

    density_slopes = (1 + 1 / _DENSITY_DF) * errors / (variances * stretch)
    by_errors = _CRPS_SHARE * slopes / crps + _SQUARE_SHARE * errors / square + _DENSITY_SHARE * density_slopes
    by_log_variances = _CRPS_SHARE * (standard - 2 * half * slopes) * scales / crps + _DENSITY_SHARE * (
        1 - density_slopes * errors
    )
    return score, shares * by_errors, shares * by_log_variances / (2 * variances)


def _repeats_loss(repeats: Float[Array, "members rows 2"], noise: PerRow) -> tuple[PerMember, PerRow]:
    """Return the loss of the scatter among repeats, and its gradient by the noise.

    Repeats may share a part of their noise. So their scatter is a share of the noise, which is at most all of it.
    """
    scaled, freedom = repeats[..., :1] / noise, repeats[..., 1:]
    share, half = xp.minimum((total(scaled) + 1e-20) / (total(freedom) + 1e-20), 1), 0.5 / noise.shape[-2]
    loss = total(freedom * (xp.log(share * noise) - 1) + scaled / share)
    return half * loss, half * (freedom - scaled / share) / noise


def _log_loss(logits: Matrix, indicators: Matrix, shares: PerRow) -> tuple[PerMember, Matrix]:
    """Return the mean log loss, and its gradient by the logits."""
    log_chances = log_softmax(logits)
    return -total(shares * indicators * log_chances), shares * (xp.exp(log_chances) - indicators)


class Mix(NamedTuple):
    """The weights of two of the loss's three terms. The leave-one-out score gets the remaining weight."""

    hidden: PerMember  # the weight of the score of the hidden layer's mean alone, without the last layer
    # The log marginal likelihood's share of the remaining weight, 1 - hidden. It is zero for classes.
    evidence: PerMember


def block_loss(w: Weights, basis: Basis, targets: Targets, mix: Mix) -> tuple[PerMember, Weights]:
    """Return each member's loss per row on its own block, and the gradient with respect to the weights."""
    features, through_layers = propagate(w, basis)
    # Distances do not change with centring, but float32 loses fewer of their digits.
    smooth, steps = (part - part.mean(axis=-2, keepdims=True) for part in (features.smooth, features.steps))
    features = features._replace(smooth=smooth, steps=steps)
    prior, through_kernel = covariance(w, features, features)
    same_group = None if targets.groups is None else (targets.groups == targets.groups.mT).astype(prior.dtype)
    if same_group is not None:
        loadings = offset_loadings(w, features)
        same_group = same_group * loadings * loadings.mT
        prior = prior + w["group_variance"] * same_group
    whitener = whiteners(add_to_diagonals(prior, noise_variance(w, targets, features)))
    precision, regressed = whitener.mT @ whitener, residuals(targets, features)
    solved, variances = precision @ regressed, 1 / diagonals(precision)
    errors, shares = solved * variances, targets.weight / total(targets.weight)  # These are the leave-one-out errors.

    if targets.are_classes:
        left_out = regressed - errors
        loss, by_logits = _log_loss(features.mean + w["gain"] * left_out, targets.y, (1 - mix.hidden) * shares)
        hidden_loss, by_hidden = _log_loss(features.mean, targets.y, mix.hidden * shares)
        by_errors, by_variances, evidence = -w["gain"] * by_logits, 0 * variances, 0 * loss
    else:
        scores = _number_scores(errors, variances, shares)
        loss, by_errors, by_variances = ((1 - mix.hidden) * (1 - mix.evidence) * part for part in scores)
        evidence = (1 - mix.hidden) * mix.evidence / errors.shape[-2]
        loss = loss + evidence * total(solved * regressed / 2 - xp.log(diagonals(whitener)))
        square = total(shares * regressed**2) + 1e-6
        hidden_loss, by_hidden = mix.hidden / 2 * xp.log(square), -mix.hidden * shares * regressed / square

    # With P the precision, dP = -P dK P. The errors and the variances depend on K through P y and the diagonal of P.
    through_solved = precision @ (by_errors * variances)
    by_diagonal = -(variances**2) * (xp.vecdot(by_errors, solved)[..., None] + by_variances)
    partner = -0.5 * through_solved - evidence / 4 * solved
    outer = xp.concatenate([partner, solved], axis=-1) @ xp.concatenate([solved, partner], axis=-1).mT
    by_covariance = outer + precision @ add_to_diagonals(-by_diagonal * precision, evidence / 2)
    by_regressed, by_noise = through_solved + evidence * solved, diagonals(by_covariance) / targets.weight

    gradient, by_features = through_kernel(by_covariance)
    by_mean, gradient["gain"] = -by_regressed, 0 * loss
    if targets.are_classes:
        chances = targets.y - regressed
        by_chances = by_mean - w["gain"] * by_logits
        by_mean = chances * (by_chances - xp.vecdot(by_chances, chances)[..., None]) + by_logits
        gradient["gain"] = total(by_logits * left_out)
    gradient["least_noise"] = total(by_noise)
    gradient["smooth_variance"] += _FLOAT32_NOISE * gradient["least_noise"]
    by_offsets = 0 * by_noise if same_group is None else xp.vecdot(by_covariance, same_group)[..., None]
    gradient["group_variance"] = total(by_offsets)
    by_noise = by_noise + w["group_variance"] * by_offsets / features.noise
    if targets.repeats is not None:
        of_repeats, by_repeats = _repeats_loss(targets.repeats, features.noise)
        loss, by_noise = loss + of_repeats, by_noise + by_repeats
    gradient |= through_layers(by_features._replace(mean=by_mean + by_hidden, noise=by_noise))
    gradient["noise"] -= w["group_variance"] * total(by_offsets) / w["noise"]
    return loss + hidden_loss, gradient
