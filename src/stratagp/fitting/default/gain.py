"""How much a classifier's last layer adds to its logits, as judged by held-out rows.

Training overrates the last layer, since the hidden layer has seen the rows whose leave-one-out predictions it scores.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from stratagp.core.parameters import replace
from stratagp.encoding.folds import Fold
from stratagp.fitting.default.problem import Problem
from stratagp.gp.deep.layers import propagate
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import log_softmax
from stratagp.models.stack import Draws

# The mean and the standard deviation of the normal prior on the logarithm of the factor.
_USUAL_LOG_FACTOR, _LOG_FACTOR_STD = -0.25, 0.4


def best_gain(problem: Problem, members: Sequence[Member], folds: list[Fold], held_out: Draws) -> tuple[float, Draws]:
    """Return the factor on the last layer with the least held-out log loss, and the predictions with that factor.

    The logits' temperature is free in this search, since the calibration chooses it afterwards.
    """
    tested = [np.flatnonzero(fold.test) for fold in folds]
    hidden = np.vstack(
        [propagate(own.weights, problem.basis.take(rows))[0].mean for own, rows in zip(members, tested, strict=True)]
    )
    last, bias = held_out.mean[..., 0] - hidden, members[0].weights["bias"]
    targets = problem.targets.take(np.concatenate(tested))

    def loss(scores: Float[np.ndarray, " 2"]) -> float:
        sharpness, factor = np.exp([scores[0], _USUAL_LOG_FACTOR + _LOG_FACTOR_STD * scores[1]])
        logits = bias + sharpness * (hidden - bias + factor * last)
        return scores @ scores / 2 - np.sum(targets.weight * targets.y * log_softmax(logits))

    factor = float(np.exp(_USUAL_LOG_FACTOR + _LOG_FACTOR_STD * minimize(loss, np.zeros(2), bounds=[(-5, 5)] * 2).x[1]))
    return factor, held_out._replace(mean=(hidden + factor * last)[..., None])


def with_gain(member: Member, factor: float) -> Member:
    """Return the member with its last layer's output multiplied by the factor."""
    return replace(member, weights=member.weights | {"gain": factor * member.weights["gain"]})
