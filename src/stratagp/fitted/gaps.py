"""Predictions that integrate over the inputs that are empty only at prediction."""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np
from jaxtyping import Float

from stratagp.fitted.familiar import N_COMPLETIONS, Familiar, Rows
from stratagp.likelihoods.mixtures import Cells, Mixture


def mixture_over_gaps(predict: Callable[[Rows, Cells], Mixture], x: Rows, known: Cells, familiar: Familiar) -> Mixture:
    """In a row with gaps, each draw of the mixture comes from another completion."""
    plain, rows = predict(np.nan_to_num(x), known), np.flatnonzero(np.isnan(x).any(axis=1))
    if not len(rows):
        return plain
    completed = predict(
        familiar.completions(x[rows]).reshape(-1, x.shape[1]), known[rows].repeat(N_COMPLETIONS, axis=0)
    )
    by_draw = [field.name for field in fields(plain) if getattr(plain, field.name).ndim == 3]  # type: ignore[arg-type]
    draws = np.arange(max(N_COMPLETIONS, *(getattr(plain, name).shape[2] for name in by_draw)))
    shape, changes = (known.shape[1], len(draws)), {}
    for name in by_draw:
        each = np.broadcast_to(getattr(completed, name), (len(rows) * N_COMPLETIONS, *shape))
        each = each.reshape(len(rows), N_COMPLETIONS, *shape)
        changes[name] = np.broadcast_to(getattr(plain, name), (len(x), *shape)).copy()
        changes[name][rows] = each[:, draws % N_COMPLETIONS, :, draws].transpose(1, 2, 0)
    return replace(plain, **changes)  # type: ignore[type-var]


def mean_over_gaps(predict: Callable[[Rows], Cells], x: Rows, familiar: Familiar) -> Float[np.ndarray, "rows outputs"]:
    values, rows = predict(np.nan_to_num(x)).copy(), np.flatnonzero(np.isnan(x).any(axis=1))
    for some in np.split(rows, range(256, len(rows), 256)) if len(rows) else ():
        each = predict(familiar.completions(x[some]).reshape(-1, x.shape[1]))
        values[some] = each.reshape(len(some), N_COMPLETIONS, -1).mean(axis=1)
    return values
