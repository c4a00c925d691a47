"""What calibration does differently for a table with many targets. See docs/several-targets.md."""

import numpy as np
from jaxtyping import Float
from scipy.optimize import isotonic_regression

from stratagp.common.shapes import Cells
from stratagp.core.batch import Batch
from stratagp.fitting.error_shapes import fit_correlation

# The default model has a committee for each target, so a table with more targets than this goes to the sparse model.
MOST_TARGETS = 19
# Error shapes and joint noise make a prediction's time and memory grow too large beyond this many targets.
MOST_JOINT_TARGETS = 100
_N_FOLDS = 5
_LEAST_EIGENVALUE = 1e-3


def has_many_targets(rows: Batch) -> bool:
    """Return whether the rows have more targets than the default model takes."""
    return rows.y.shape[1] > MOST_TARGETS


def joint_correlation(scores: Cells, data: Batch) -> Float[np.ndarray, "outputs outputs"]:
    """Return the correlations of the targets' normal scores, with cross-validated eigenvalues if the targets are many.

    Among many targets, some combinations hardly vary in the given rows by chance alone, and a joint density would be
    far too sure of them. So each eigenvalue is replaced by the variance of other rows along its eigenvector.
    """
    correlation = fit_correlation(scores, data)
    if not has_many_targets(data) or len(scores) < _N_FOLDS:
        return correlation
    variances, folds = np.zeros(len(correlation)), np.arange(len(scores)) % _N_FOLDS
    for is_tested in folds == np.arange(_N_FOLDS)[:, None]:
        axes = np.linalg.eigh(fit_correlation(scores[~is_tested], data.take(~is_tested))).eigenvectors
        tested = data.take(is_tested)
        values, weight = scores[is_tested] * tested.observed, tested.weight[:, None] * tested.observed
        covariance = (weight * values).T @ values / (weight.T @ tested.observed + 1e-300)
        variances += np.diag(axes.T @ covariance @ axes) / _N_FOLDS
    axes = np.linalg.eigh(correlation).eigenvectors
    covariance = axes * np.maximum(isotonic_regression(variances).x, _LEAST_EIGENVALUE) @ axes.T
    stds = np.sqrt(np.diag(covariance))
    return covariance / np.outer(stds, stds)
