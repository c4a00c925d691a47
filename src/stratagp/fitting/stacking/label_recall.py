"""A component that speaks only at the training rows themselves, for a classification whose rows repeat.

The others are weighed with all repeats left out, and so for new inputs. Where repeats share their label more often
than that explains, a row that comes up again is likely to have its old label.
"""

from typing import cast

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from stratagp.encoding.repeats import first_rows, number_distinct
from stratagp.fitting.discover.design import Design
from stratagp.fitting.held_out import HeldOutPredictions
from stratagp.fitting.stacking.blend import Weighted
from stratagp.gp import LocalExperts
from stratagp.gp.warps import InputWarp
from stratagp.likelihoods.classes import CalibratedSoftmax
from stratagp.models import Predictor, Stack

Counts = Float[np.ndarray, "sets classes"]
_FEWEST_REPEATS, _MOST_ROWS = 20, 6144
# It fades within a few thousandths of a standard deviation. Float32 could resolve no less.
_INVERSE_LENGTHSCALE = 100.0
# How many labels the stack's own probabilities count for. Copies that were pasted in would ask for none.
_LEAST_CONCENTRATION, _MOST_CONCENTRATION = 0.1, 10.0


def _recalled(counts: Counts, chances: Counts, concentration: float) -> Counts:
    """The posterior mean under a Dirichlet prior."""
    return (counts + concentration * chances) / (counts.sum(axis=1, keepdims=True) + concentration)


def label_recall(stack: Stack, design: Design, judged: HeldOutPredictions) -> Weighted | None:
    """`judged` holds the logits that some measurements got without their repeats."""
    measured, n_rows = design.measurements, len(design.rows.x)
    if len(measured.x) == n_rows or n_rows > _MOST_ROWS or design.held_out_unit != "rows":
        return None
    sets, own = np.split(number_distinct(np.vstack([measured.x, judged.data.x])), [len(measured.x)])
    if np.sum(np.bincount(sets)[own] > 1) < _FEWEST_REPEATS:
        return None
    left_out, one_hot = softmax(judged.mean[..., 0], axis=1), np.eye(n_classes := judged.mean.shape[1])
    labels, counts = one_hot[judged.data.y[:, 0].astype(int)], np.zeros((sets.max() + 1, n_classes))
    np.add.at(counts, sets, one_hot[measured.y[:, 0].astype(int)])

    def loss(concentration: float) -> float:
        return -np.vdot(labels, np.log(_recalled(counts[own] - labels, left_out, concentration) + 1e-12))

    concentration = minimize_scalar(loss, bounds=(_LEAST_CONCENTRATION, 2 * _MOST_CONCENTRATION)).x
    if concentration > _MOST_CONCENTRATION:
        return None
    x, width = measured.x[first_rows(sets)], measured.x.shape[1]
    # The stack has seen these labels already, so what it says is taken back.
    chances = (said := Predictor(stack).probabilities(x) - cast(CalibratedSoftmax, stack.likelihood).floors).copy()
    chances[own] = left_out
    shifts = np.log((_recalled(counts, chances, concentration) + 1e-6) / (said + 1e-6))
    experts = LocalExperts(
        *(InputWarp.identity(width), 2.5, np.full(width, _INVERSE_LENGTHSCALE), x, np.zeros((1, width)), np.ones(1)),
        *(np.arange(len(x), dtype=np.int32)[None], shifts[None], np.zeros((1, width, n_classes))),
        np.zeros((1, n_classes)),
    )
    return Weighted(experts, np.ones(n_classes))
