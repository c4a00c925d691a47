"""Weighing candidates' predictions on held-out rows."""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import Bounds, minimize, nnls
from scipy.special import log_softmax

Weights = Float[np.ndarray, " candidates"]
_N_RESAMPLES = 32
# Of a log weight. Held-out rows flatter each candidate by another amount, so small differences say little.
_PRIOR_PRECISION = 2.0
# At this many rows, least squares and the candidates' own errors have an equal say.
_EVEN_ROWS = 1000
_SLIGHT_GAINS = 0.01, 0.03  # as shares of the RMSE
_CLEAR_LOSS, _UNSURE_GAINS = 1.5, (1.5, 2.5)  # in standard errors
# A candidate with less would cost more in prediction than it gains.
_LEAST_WEIGHT = 0.03


def _pruned(weights: Weights) -> Weights:
    kept = np.where(weights >= _LEAST_WEIGHT, weights, 0)
    return kept / kept.sum()


def _merits(squares: Float[np.ndarray, "rows candidates"], weight: Float[np.ndarray, " rows"]) -> Weights:
    """Higher for a lower error. Noise hides how much better the best is, so a clear loss row by row counts too."""
    shares = weight / weight.sum()
    losses = squares - squares[:, [np.argmin(shares @ squares)]]
    standard_errors = np.sqrt(shares**2 @ (losses - shares @ losses) ** 2) + 1e-12
    merits = (shares @ squares + 1e-12) ** -2 * np.exp(-0.5 * (shares @ losses / standard_errors / _CLEAR_LOSS) ** 2)
    return merits / merits.sum()


def least_squares_weights(errors: Float[np.ndarray, "rows candidates"], weight: Float[np.ndarray, " rows"]) -> Weights:
    """Convex weights with the least squared error, averaged over Bayesian bootstraps so that close calls are shared.

    Few rows cannot tell how errors offset each other. There the weights follow each candidate's own error.
    """
    generator, total = np.random.default_rng(0), np.zeros(errors.shape[1])
    errors = errors / max(np.sqrt(np.mean(errors**2, axis=0).min()), 1e-150)
    for _ in range(_N_RESAMPLES):
        shares = weight * generator.exponential(size=len(weight))
        # With the row of ones, the solution is a multiple of the convex one.
        system = np.vstack([errors * np.sqrt(shares / shares.sum())[:, None], np.ones(len(total))])
        found = nnls(system, np.r_[0 * weight, 1.0])[0]
        total += found / found.sum()
    trust = len(weight) / (len(weight) + _EVEN_ROWS)
    return _pruned(trust * total / _N_RESAMPLES + (1 - trust) * _merits(errors**2, weight))


def favouring_the_first(
    weights: Weights, errors: Float[np.ndarray, "rows candidates"], weight: Float[np.ndarray, " rows"]
) -> Weights:
    """Where a blend gains little, and that may be chance, most of it goes to the first candidate, which is smooth."""
    shares, gains = weight / weight.sum(), errors[:, 0] ** 2 - (errors @ weights) ** 2
    gain = 1 - np.sqrt(shares @ (errors @ weights) ** 2 / (shares @ errors[:, 0] ** 2 + 1e-300))
    sureness = shares @ gains / (np.sqrt(shares**2 @ (gains - shares @ gains) ** 2) + 1e-300)
    moved = np.interp(gain, _SLIGHT_GAINS, [0.7, 0]) * np.interp(sureness, _UNSURE_GAINS, [1, 0])
    return _pruned((1 - moved) * weights + moved * np.eye(len(weights))[0])


def temperature_and_bias(
    scores: Float[np.ndarray, "rows classes"],
    codes: Int[np.ndarray, " rows"],
    weight: Float[np.ndarray, " rows"],
    softening: Float[np.ndarray, "rows 1"] | float = 1.0,
) -> tuple[float, Float[np.ndarray, " classes"]]:
    """The a and b under which softmax((a × scores + b) / softening) has the least log loss."""
    truth = np.eye(scores.shape[1])[codes]

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs = log_softmax((parameters[0] * scores + parameters[1:]) / softening, axis=1)
        slopes = weight[:, None] * (np.exp(log_probs) - truth) / softening
        # The weak prior keeps the logits of separable classes finite.
        value = 0.05 * parameters @ parameters - weight @ np.sum(truth * log_probs, axis=1)
        return value, 0.1 * parameters + np.r_[np.vdot(scores, slopes), slopes.sum(axis=0)]

    # Leaving a row out moves a model away from its label, which a negative temperature would take for knowledge.
    found = minimize(loss, np.r_[1.0, 0 * scores[0]], jac=True, bounds=Bounds(np.r_[0, 0 * scores[0] - np.inf])).x
    return found[0], found[1:]


def log_loss_weights(
    logits: Float[np.ndarray, "rows classes candidates"],
    codes: Int[np.ndarray, " rows"],
    weight: Float[np.ndarray, " rows"],
    prior: Weights,
) -> Weights:
    """The weights on logits with the least log loss, kept near `prior`. A mean of logits may need a sum above 1."""
    truth = np.eye(logits.shape[1])[codes]

    def loss(shifts: np.ndarray) -> tuple[float, np.ndarray]:
        weights = prior * np.exp(shifts)
        log_probs = log_softmax(logits @ weights, axis=1)
        slopes = np.tensordot(weight[:, None] * (np.exp(log_probs) - truth), logits)
        value = 0.5 * _PRIOR_PRECISION * shifts @ shifts - weight @ np.sum(truth * log_probs, axis=1)
        return value, _PRIOR_PRECISION * shifts + weights * slopes

    weights = prior * np.exp(minimize(loss, 0 * prior, jac=True, bounds=Bounds(-20, 5)).x)
    return weights.sum() * _pruned(weights / weights.sum())
