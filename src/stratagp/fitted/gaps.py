"""Predictions that average over the possible values of empty cells, in columns that had none in training."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Cells, Rows
from stratagp.core.arrays import row_blocks
from stratagp.fitted.known_rows import N_COMPLETIONS
from stratagp.likelihoods.mixtures import Mixture


def _by_draw(mixture: Mixture) -> dict[str, np.ndarray]:
    """Return the mixture's fields that have an axis for its draws."""
    return {name: field for name, field in vars(mixture).items() if getattr(field, "ndim", 0) >= 3}


def over_completions(completed: Mixture, n_rows: int) -> Mixture:
    """Combine the predictions for each row's filled-in copies into one mixture, with draws from each copy in turn."""
    parts = _by_draw(completed)
    n_draws = max(part.shape[2] for part in parts.values())
    draws = np.arange(max(N_COMPLETIONS, n_draws))
    for name, part in parts.items():
        shape = (n_rows * N_COMPLETIONS, part.shape[1], n_draws, *part.shape[3:])
        each = np.broadcast_to(part, shape).reshape(n_rows, N_COMPLETIONS, *shape[1:])
        # Shift the index in each round, so that similar copies do not all contribute the same draw.
        parts[name] = np.moveaxis(each[:, draws % N_COMPLETIONS, :, (draws + draws // n_draws) % n_draws], 0, 2)
    return replace(completed, **parts)  # type: ignore[type-var]


def mixture_over_gaps(
    predict: Callable[[Rows, Cells], Mixture], x: Rows, known: Cells, complete: Callable[[Rows], np.ndarray]
) -> Mixture:
    """Predict the rows of x. A row with NaN gets a mixture over the filled-in copies that `complete` makes of it."""
    plain, rows = predict(np.nan_to_num(x), known), np.flatnonzero(np.isnan(x).any(axis=1))
    if not len(rows):
        return plain
    completions = complete(x[rows]).reshape(-1, x.shape[1])
    completed = over_completions(predict(completions, known[rows].repeat(N_COMPLETIONS, axis=0)), len(rows))
    parts = _by_draw(plain)
    for name, part in _by_draw(completed).items():
        repeated = parts[name][:, :, np.arange(part.shape[2]) % parts[name].shape[2]]
        parts[name] = np.broadcast_to(repeated, (len(x), *part.shape[1:])).copy()
        parts[name][rows] = part
    return replace(plain, **parts)  # type: ignore[type-var]


def mean_over_gaps(
    predict: Callable[[Rows], Cells], x: Rows, complete: Callable[[Rows], np.ndarray]
) -> Float[np.ndarray, "rows outputs"]:
    """Predict the rows of x. A row with NaN gets the mean over the filled-in copies that `complete` makes of it."""
    values, rows = predict(np.nan_to_num(x)).copy(), np.flatnonzero(np.isnan(x).any(axis=1))
    for some in (rows[block] for block in row_blocks(len(rows), 256)):
        each = predict(complete(x[some]).reshape(-1, x.shape[1]))
        values[some] = each.reshape(len(some), N_COMPLETIONS, -1).mean(axis=1)
    return values
