"""A member that speaks only at the training rows themselves, for a classification whose rows repeat.

The other members are weighed with all repeats left out, and so for new inputs. Where repeats share their label more
often than that explains, a row that comes up again is likely to have its old label.
"""

import numpy as np
from jaxtyping import Int
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from stratagp.core.batch import Batch
from stratagp.encoding.repeats import number_distinct
from stratagp.fitting.design.design import Design
from stratagp.fitting.leave_one_out import LeaveOneOut
from stratagp.models.members import Member
from stratagp.models.views import View

ECHO_WEIGHT = 0.1
_FEWEST_REPEATS, _MOST_ROWS = 20, 6144
# The echo fades within a few thousandths of a standard deviation. Float32 could resolve no less.
_INVERSE_LENGTHSCALE = 100.0
# In logits, for the label of a row that was seen once. Copies that were pasted in would ask for infinity.
_LOUDEST, _FAINTEST = 3.0, 0.3


def _shares(counts: np.ndarray) -> np.ndarray:
    return 2 * counts / (counts.sum(axis=1, keepdims=True) + 1)


def echo_of_repeats(rows: Batch, held: Int[np.ndarray, " held"], design: Design, judged: LeaveOneOut) -> Member | None:
    """`judged` holds the logits that each measurement got without its repeats."""
    if len(design.measurements.x) == len(rows.x) or len(rows.x) > min(len(held), _MOST_ROWS) or judged.refits:
        return None
    logits, sets = judged.mean[..., 0], number_distinct(judged.data.x)
    labels = np.eye(logits.shape[1])[judged.data.y[:, 0].astype(int)]
    np.add.at(counts := np.zeros((sets.max() + 1, labels.shape[1])), sets, labels)
    if np.sum(np.bincount(sets)[sets] > 1) < _FEWEST_REPEATS:
        return None
    others = _shares(counts[sets] - labels)

    def loss(loudness: float) -> float:
        return -np.vdot(labels, log_softmax(logits + loudness * others, axis=1))

    if (loudness := minimize_scalar(loss, bounds=(0, _LOUDEST)).x) < _FAINTEST:
        return None
    # Each distinct row speaks once, for all its measurements.
    both = number_distinct(np.vstack([rows.x[held], design.measurements.x]))
    codes, speakers = design.measurements.y[:, 0].astype(int), np.unique(both[: len(held)], return_index=True)[1]
    np.add.at(counts := np.zeros((both.max() + 1, labels.shape[1])), (both[len(held) :], codes), 1)
    width, coefficients = rows.x.shape[1], loudness / ECHO_WEIGHT * _shares(counts[both[speakers]])
    return Member(
        View.of("smooth", rows.x[held]),
        2.5,
        np.full(width, _INVERSE_LENGTHSCALE),
        np.zeros((1, width)),
        np.ones(1),
        speakers[None].astype(np.int32),
        coefficients[None],
        np.zeros((1, width, labels.shape[1])),
        np.zeros((1, labels.shape[1])),
    )
