"""Pooling the deep GP's mean with exact GPs that hold every row, each on another view of the columns.

A few hundred inducing points throw most of a large table away, and one smooth kernel misses the steps and
corners of real columns. Each member mends one of these, and held-out rows say how much each deserves.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from stratagp.core.batch import Batch
from stratagp.core.parameters import Fixed, find_parts, replace
from stratagp.fitting.leave_one_out import LeaveOneOut, leave_one_out
from stratagp.fitting.members.fitting import choose_views, fit_member
from stratagp.fitting.members.stacking import least_squares_weights, log_loss_weights, temperature_and_bias
from stratagp.fitting.plan import Context, Progress
from stratagp.layers.column_bases import Cycles
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP
from stratagp.models.members import Member
from stratagp.models.pooled import PooledGP, departures, softening
from stratagp.models.views import View

Weights = Float[np.ndarray, "outputs 1+members"]
# Labels are never so sure that a GP should pass through them.
_LEAST_LABEL_NOISE = 0.1
_DEEP_SHARE_OF_LOGITS = 0.45


def _for_numbers(
    views: list[View], held: Batch, deep: LeaveOneOut, least_noise: float, seed: int
) -> tuple[list[Member], Weights, LeaveOneOut]:
    judged = deep.data
    members, held_out = zip(
        *(fit_member(view, held, judged.x, least_noise, False, seed) for view in views), strict=True
    )
    means = np.dstack(held_out)
    errors = np.dstack([deep.errors * np.sqrt(deep.optimism), judged.y[..., None] - means])
    weights = np.array([least_squares_weights(errors[:, output], judged.weight) for output in range(errors.shape[1])])
    shift, disagreement = departures(weights, deep.mean, deep.variance, means, are_logits=False)
    variance = deep.variance + np.sum(disagreement**2, axis=2, keepdims=True)
    return list(members), weights, deep._replace(mean=deep.mean + shift[..., None], variance=variance)


def _far_weights(weights: Weights, views: list[View]) -> Weights:
    """Held-out rows say nothing about extrapolation. It is left to the deep GP, with its error bars, and to a line."""
    far = weights * [True, *(view.kind == "linear" for view in views)]
    far[:, 0] += 0.01
    return far / far.sum(axis=1, keepdims=True)


def _for_classes(views: list[View], held: Batch, deep: LeaveOneOut, seed: int) -> tuple[list[Member], Weights]:
    """Members regress on the classes' indicators, and their means become logits by a fitted temperature and bias."""
    judged, n_classes = deep.data, deep.mean.shape[1]
    codes, indicators = judged.y[:, 0].astype(int), np.eye(n_classes)[held.y[:, 0].astype(int)]
    held = held._replace(y=(indicators - indicators.mean(axis=0)) / (np.sqrt(indicators.var(axis=0).mean()) or 1))
    members, logits = [], [deep.mean.mean(axis=2) / softening(deep.mean, deep.variance)]
    for view in views:
        member, means = fit_member(view, held, judged.x, _LEAST_LABEL_NOISE, True, seed)
        factor, bias = temperature_and_bias(means, codes, judged.weight)
        scaled = {"coefficients": factor * member.coefficients, "slopes": factor * member.slopes}
        members.append(replace(member, **scaled, intercepts=factor * member.intercepts + bias))
        logits.append(factor * means + bias)
    prior = np.r_[_DEEP_SHARE_OF_LOGITS, np.full(len(views), (1 - _DEEP_SHARE_OF_LOGITS) / len(views))]
    return members, np.tile(log_loss_weights(np.dstack(logits), codes, judged.weight, prior), (n_classes, 1))


@dataclass(frozen=True)
class Pool:
    categories: tuple[range, ...]  # the features of each
    most_rows: int  # that the members may hold

    def __call__(self, so_far: Progress[DeepGP], rows: Batch, context: Context) -> Progress[DeepGP]:
        deep, seed = so_far.model, context.seed
        errors = so_far.leave_one_out or leave_one_out(deep, rows, seed)
        # The same seed gives the same order as that of the judged rows.
        held = rows.sample(self.most_rows, seed)
        views = choose_views(held.x, self.categories, next(iter(find_parts(Cycles, deep)), None))
        if isinstance(deep.likelihood, Gaussian):
            members, weights, errors = _for_numbers(views, held, errors, deep.likelihood.floor.value.min(), seed)
            so_far, far_weights = so_far.judged_by(errors), _far_weights(weights, views)
        else:
            members, weights = _for_classes(views, held, errors, seed)
            far_weights = weights
        if not len(kept := np.flatnonzero(weights[:, 1:].any(axis=0))):
            return so_far
        pooled = PooledGP(
            deep.likelihood,
            deep.hidden,
            deep.last,
            members=tuple(members[index] for index in kept),
            weights=Fixed(weights[:, np.r_[0, kept + 1]]),
            far_weights=Fixed(far_weights[:, np.r_[0, kept + 1]]),
            extent=Fixed([rows.x.min(axis=0), rows.x.max(axis=0)]),
            training_rows=Fixed(held.x),
        )
        return Progress(pooled, so_far.history, so_far.leave_one_out)
