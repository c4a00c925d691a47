"""The sparse model's held-out predictions: by leave-one-out formulas where they apply, and otherwise by refitting."""

from collections.abc import Sequence

import numpy as np

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.parameters import find_parts
from stratagp.encoding.folds import Fold
from stratagp.fitting.contracts import HeldOutPredictions
from stratagp.fitting.discover.design import Design
from stratagp.fitting.policy import SMALL_TABLE_ROWS, n_refits
from stratagp.layers import LatentLayer
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP, Predictor

_MOST_CELLS = 12_000
# The most leverage that a row can have through the hidden layers, as measured on validation rows of large tables. On
# small tables the factor `optimism` covers this.
_HIDDEN_LEVERAGE = 0.7


def _row_summaries(model: DeepGP, x: Array, base_samples: Array) -> tuple[Array, ...]:
    """Return each row's mean and variance of f in each draw, and the variance āᵀ S ā that is due to q(u).

    S is the last layer's whitened posterior covariance, and ā are the row's whitened features, averaged over the draws.
    """
    inputs = model.propagate_each(x, base_samples)
    flat, (n_draws, n_rows, _) = inputs.reshape(-1, inputs.shape[2]), inputs.shape
    mean, variance = (part.reshape(n_draws, n_rows, -1).transpose(1, 2, 0) for part in model.signal.marginals(flat))
    features = model.signal.features(flat).reshape(-1, n_draws, n_rows).mean(axis=1)
    change = model.signal.posterior.variance_change(model.signal.shared_work().posterior, features)
    return mean, variance, (change + (features**2).sum(axis=0)).T


def _predictor(model: DeepGP, n_rows: int) -> Predictor:
    """Make a predictor, with only 8 draws if the table is large and the model has no latent variables."""
    return Predictor(model, None if n_rows <= SMALL_TABLE_ROWS or find_parts(LatentLayer, model) else 8)


def leave_one_out(model: DeepGP, data: Batch, seed: int = 0) -> HeldOutPredictions:
    """Predict each row with its own term removed from q(u), as in the cavity of expectation propagation.

    For the last layer this is exact under Gaussian noise, at the optimal q(u). Of a large table, a sample of rows is
    predicted.
    """
    small = len(data.x) <= SMALL_TABLE_ROWS
    rows = data.sampled(max(_MOST_CELLS // data.y.shape[1], SMALL_TABLE_ROWS), seed)
    predictor, data = _predictor(model, len(data.x)), data.take(rows)
    mean, variance, explained = predictor.run(_row_summaries, data.x, predictor.base_samples)
    # The kernels and warps were fitted to these rows, so the squared errors are too small by about this factor, which
    # was measured on validation rows.
    optimism = min(1 + 10 * data.x.shape[1] / len(rows), 2)
    assert isinstance(model.likelihood, Gaussian)
    precision = data.weight[:, None] * data.observed / model.likelihood.noise(data.known_variance)
    # On a large table, q(u) was solved with other draws than these, so a leverage near 1 is unreliable.
    leverage = np.clip(precision * explained, 0, 1 - 1e-6 if small else 0.9)
    odds = leverage / (1 - leverage)
    # A row has also pulled the hidden layers towards its own target, most where they are uncertain.
    uncertainty = precision * mean.var(axis=2)
    kept = (1 - leverage) * (1 if small else 1 - _HIDDEN_LEVERAGE * uncertainty / (1 + uncertainty))
    shift = (1 / kept - 1) * (mean.mean(axis=2) - data.y)
    mean, variance = mean + shift[..., None], variance + (odds * explained)[..., None]
    return HeldOutPredictions(rows, data, mean, variance, 0 * data.y, optimism)


def judging_folds(design: Design, seed: int) -> list[Fold]:
    """Return the folds for a model that must be refitted to get held-out predictions."""
    return design.folds(n_refits(design), seed)


def refitted_predictions(models: Sequence[DeepGP], folds: list[Fold], design: Design, seed: int) -> HeldOutPredictions:
    """Predict each fold, or a sample of it, by the model that was trained without it."""
    rows, parts = design.merged.rows, []
    most = max(_MOST_CELLS // rows.y.shape[1], SMALL_TABLE_ROWS) // len(folds)
    for model, fold in zip(models, folds, strict=True):
        some = np.random.default_rng(seed).permutation(fold.test.sum())[:most]
        marginals = _predictor(model, len(rows.x)).marginals(design.as_new(fold)[some])
        parts.append((np.flatnonzero(fold.test)[some], *marginals))
    tested, mean, variance = map(np.concatenate, zip(*parts, strict=True))
    return HeldOutPredictions(tested, rows.take(tested), mean, variance, 0 * rows.y[tested])
