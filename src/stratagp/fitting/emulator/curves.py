"""Models many targets that form a curve or a field through a few principal components."""

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Cells, Rows
from stratagp.core.deadline import Deadline
from stratagp.fitting.emulator.ensembles import Judged, fit_ensemble
from stratagp.fitting.kriging import Runs
from stratagp.likelihoods.emulated import ScaledCurves
from stratagp.models.collapsed import Ensemble

Basis = Float[np.ndarray, "latent outputs"]
FEWEST_OUTPUTS = 20
_MOST_KEPT, _MOST_KEPT_IF_EXACT = 16, 48
# Shares of the variance: how much the components may leave unexplained, and how much they must explain in held-out rows
# for the targets to count as curves.
_NEGLIGIBLE, _LEAST_EXPLAINED = 1e-6, 0.75
_FEWEST_ROWS = 10
# A run's log ratio of squared error to predicted variance is clipped at plus or minus the first number. The second is
# the prior noise variance of that log ratio.
_MOST_LOG_RATIO, _RATIO_NOISE = 7.0, 0.3


def principal_components(y: Cells, is_exact: bool) -> Basis:
    """Return the principal components of y, scaled so that each one's coefficient has unit variance.

    Unless the runs are exact, only components that stand out from the noise are kept.
    """
    _, sizes, axes = np.linalg.svd(y, full_matrices=False)
    needed = np.sum(np.cumsum(sizes[::-1] ** 2) > _NEGLIGIBLE * np.sum(sizes**2))
    # The threshold of Gavish and Donoho (2014), for an unknown level of noise.
    clear = np.sum(sizes > np.polyval([0.56, -0.95, 1.82, 1.43], min(y.shape) / max(y.shape)) * np.median(sizes))
    count = max(min(needed, _MOST_KEPT_IF_EXACT) if is_exact else min(needed, clear, _MOST_KEPT), 1)
    return np.maximum(sizes[:count, None], 1e-9) * axes[:count] / np.sqrt(len(y))


def coefficients(y: Cells, basis: Basis) -> Float[np.ndarray, "rows latent"]:
    return y @ basis.T / np.sum(basis**2, axis=1)


def remainder(y: Cells, is_exact: bool) -> Float[np.ndarray, " outputs"]:
    """Return each output's variance that the principal components leave unexplained, by 5-fold cross-validation."""
    left, folds = np.zeros(y.shape), np.arange(len(y)) % 5
    for fold in np.unique(folds):
        basis, tested = principal_components(y[folds != fold], is_exact), y[folds == fold]
        left[folds == fold] = tested - coefficients(tested, basis) @ basis
    return np.mean(left**2, axis=0)


def scaled_curves(
    x: Rows, y: Cells, basis: Basis, judged: list[Judged], is_exact: bool, deadline: Deadline
) -> tuple[ScaledCurves, Ensemble]:
    """Return the curves' likelihood, and an ensemble that predicts the log of a run's factor on the variance.

    The ensemble is fitted to the size of each run's held-out errors, and becomes the model's last function.
    """
    means, variances = np.transpose([each.held_out for each in judged], (1, 2, 0))
    is_judged, noise = ~np.isnan(means[:, 0]), np.array([each.noise for each in judged])
    x, errors, latent = x[is_judged], (y - means @ basis)[is_judged], variances[is_judged] @ basis**2
    left, floor = remainder(y, is_exact), np.mean((y - coefficients(y, basis) @ basis) ** 2, axis=0)
    usual = float(np.median(whole := latent.sum(axis=1, keepdims=True))) + 1e-300
    squares = errors**2 / ((latent + left * (2 * whole / (whole + usual)) ** is_exact) + 1e-300)
    # A run's errors are measured by their 90% quantile, since the 90% interval should cover that.
    logs = np.log(np.quantile(squares, 0.9, axis=1) / 1.645**2 + 1e-300).clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO)
    of_logs = fit_ensemble(Runs(x, logs, np.ones(len(x))), _RATIO_NOISE, deadline, is_thorough=False)
    mean, variance = of_logs.held_out
    factors = np.exp(mean + 0.5 * np.clip(variance - of_logs.noise, 0, 4))[:, None]
    gain = float(np.quantile(squares / factors, 0.9) / 1.645**2)
    return ScaledCurves(noise, basis, np.maximum(left - floor, 0), floor, usual, gain, is_exact), of_logs.ensemble


def are_curves(y: Cells) -> bool:
    """Return whether the standardised targets are many, and are well explained by a few principal components."""
    if y.shape[1] < FEWEST_OUTPUTS or len(y) < _FEWEST_ROWS or np.isnan(y).any():
        return False
    return bool(remainder(y, is_exact=False).sum() < (1 - _LEAST_EXPLAINED) * np.mean(y**2, axis=0).sum())
