"""Weights an emulator's GPs by their errors on held-out runs."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls

Weights = Float[np.ndarray, " candidates"]
_N_RESAMPLES = 32
# With this many rows, the least-squares weights and those from `_merits` count equally.
_EVEN_ROWS = 1000
_CLEAR_LOSS = 1.5  # in standard errors
# A candidate with a lower weight is dropped, since it would slow prediction for little gain.
_LEAST_WEIGHT = 0.03


def pruned(weights: Weights) -> Weights:
    """Set the smallest weights to zero, and rescale the others to sum to 1."""
    kept = np.where(weights >= _LEAST_WEIGHT, weights, 0)
    return kept / kept.sum()


def _merits(squares: Float[np.ndarray, "rows candidates"], weight: Float[np.ndarray, " rows"]) -> Weights:
    """Return weights that favour candidates with a low mean squared error.

    Noise makes mean errors look alike, so a candidate is also penalised for losing clearly to the best in a paired
    test.
    """
    shares = weight / weight.sum()
    losses = squares - squares[:, [np.argmin(shares @ squares)]]
    standard_errors = np.sqrt(shares**2 @ (losses - shares @ losses) ** 2) + 1e-12
    merits = (shares @ squares + 1e-12) ** -2 * np.exp(-0.5 * (shares @ losses / standard_errors / _CLEAR_LOSS) ** 2)
    return merits / merits.sum()


def least_squares_weights(errors: Float[np.ndarray, "rows candidates"], weight: Float[np.ndarray, " rows"]) -> Weights:
    """Return non-negative weights that sum to 1, with which the candidates' average has a low squared error.

    The least-squares weights are averaged over Bayesian bootstraps, so that similar candidates share the weight. Few
    rows cannot show how errors cancel, so there the weights mostly follow each candidate's own error.
    """
    generator, total = np.random.default_rng(0), np.zeros(errors.shape[1])
    errors = errors / max(np.sqrt(np.mean(errors**2, axis=0).min()), 1e-150)
    for _ in range(_N_RESAMPLES):
        shares = weight * generator.exponential(size=len(weight))
        # With the added row of ones, the solution is proportional to the one whose weights must sum to 1.
        system = np.vstack([errors * np.sqrt(shares / shares.sum())[:, None], np.ones(len(total))])
        found = nnls(system, np.r_[0 * weight, 1.0])[0]
        total += found / found.sum()
    trust = len(weight) / (len(weight) + _EVEN_ROWS)
    return pruned(trust * total / _N_RESAMPLES + (1 - trust) * _merits(errors**2, weight))
