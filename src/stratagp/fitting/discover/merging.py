"""Merges repeated rows, so that copies neither count as independent evidence nor predict each other when held out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from stratagp.core.batch import Batch
from stratagp.encoding.repeats import Sets, agreement, first_rows, number_distinct

# With fewer sets of repeats than this, they are not averaged, since only their scatter can tell noise from signal.
_FEWEST_AVERAGED = 10
# If the repeats' `agreement` is below this, equal targets are a coincidence, and each row is a separate measurement.
_LEAST_AGREEMENT_OF_COPIES = 0.5
# Pasted copies always share their label. Repeats that often disagree are separate observations, and are not merged.
_LEAST_AGREEMENT_OF_PASTED_LABELS = 0.9


class Merged(NamedTuple):
    rows: Batch
    places: Sets  # for each original row, the index of its merged row
    scatter: Float[np.ndarray, " outputs"]  # the variance of the original targets around their merged row's

    @classmethod
    def apart(cls, rows: Batch) -> "Merged":
        return cls(rows, np.arange(len(rows.x)), np.zeros(rows.y.shape[1]))


def _means(values: np.ndarray, weight: np.ndarray, sets: Sets) -> np.ndarray:
    totals, weights = np.zeros((2, sets.max() + 1, values.shape[1]))
    np.add.at(totals, sets, weight * values)
    np.add.at(weights, sets, weight)
    return totals / np.where(weights, weights, 1)


def _targets(rows: Batch) -> Float[np.ndarray, "rows outputs"]:
    return np.where(rows.observed, rows.y, np.nan)


def averaged(rows: Batch, sets: Sets) -> Merged:
    """Replace each set of repeats by its mean, for a Gaussian likelihood.

    The repeats' errors may be correlated, so a mean is weighted by its effective sample size (Kish's design effect).
    """
    sizes, correlation = np.bincount(sets), agreement(rows.x, _targets(rows), sets)
    if len(sizes) < _FEWEST_AVERAGED and correlation < 1:
        return Merged.apart(rows)
    weight, shares = rows.weight[:, None], rows.weight[:, None] * rows.observed
    y, observed = _means(rows.y, shares, sets), 1.0 * (_means(rows.observed, weight, sets) > 0)
    # The weights keep their mean, so that the noise that is learnt is that of a typical row.
    worth = sizes / (1 + correlation * (sizes - 1))
    worth *= np.bincount(sets, rows.weight) / sizes / worth.mean()
    scatter = np.sum(shares * (rows.y - y[sets]) ** 2, axis=0) / shares.sum(axis=0)
    return Merged(Batch(_means(rows.x, weight, sets), y, observed, 0 * y, worth), sets, scatter)


def without_copies(rows: Batch, sets: Sets, are_labels: bool) -> Merged:
    """Merge repeats whose targets are equal too, for a likelihood under which targets cannot be averaged.

    Each set of repeats has the total weight of one row, shared among its distinct targets.
    """
    y = np.eye(int(rows.y.max()) + 1)[rows.y[:, 0].astype(int)] if are_labels else _targets(rows)
    if agreement(rows.x, y, sets) < (_LEAST_AGREEMENT_OF_PASTED_LABELS if are_labels else _LEAST_AGREEMENT_OF_COPIES):
        return Merged.apart(rows)
    places = number_distinct(sets, _targets(rows), rows.known_variance)
    if places.max() == len(places) - 1:
        return Merged.apart(rows)
    weight = np.bincount(places, rows.weight / np.bincount(sets)[sets])
    return Merged(rows.take(first_rows(places))._replace(weight=weight), places, np.zeros(rows.y.shape[1]))
