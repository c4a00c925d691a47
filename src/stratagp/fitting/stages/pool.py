"""Pooling the deep GP's mean with exact GPs that hold every row, each on another view of the columns.

A few hundred inducing points throw most of a large table away, and one smooth kernel misses the steps and
corners of real columns. Each member mends one of these, and held-out rows say how much each deserves.
"""

import dataclasses
from typing import ClassVar

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from stratagp.core.batch import Batch
from stratagp.core.parameters import Fixed, find_parts, replace
from stratagp.fitted.held_out import HeldOut
from stratagp.fitted.row_marks import row_hashes
from stratagp.fitting.leave_one_out import LeaveOneOut, leave_one_out
from stratagp.fitting.members.echo import ECHO_WEIGHT, echo_of_repeats
from stratagp.fitting.members.fitting import MemberRows, choose_views
from stratagp.fitting.members.stacking import least_squares_weights, log_loss_weights, temperature_and_bias
from stratagp.fitting.members.timing import affordable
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
    views: list[View], rows: MemberRows, least_noise: float, seed: int
) -> tuple[list[Member], Weights, LeaveOneOut]:
    deep, judged = rows.judged, rows.judged.data
    members, held_out = zip(*(rows.fit(view, least_noise, seed) for view in views), strict=True)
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


def _for_classes(views: list[View], rows: MemberRows, seed: int) -> tuple[list[Member], Weights, LeaveOneOut]:
    """Members regress on the classes' indicators, and their means become logits by a fitted temperature and bias."""
    deep, judged, n_classes = rows.judged, rows.judged.data, rows.judged.mean.shape[1]
    codes, held = judged.y[:, 0].astype(int), np.eye(n_classes)[rows.rows.y[rows.held, 0].astype(int)]
    indicators = (np.eye(n_classes) - held.mean(axis=0)) / (np.sqrt(held.var(axis=0).mean()) or 1)
    rows = dataclasses.replace(rows, encode=lambda y: indicators[y[:, 0].astype(int)])
    members, logits = [], [deep.mean.mean(axis=2) / softening(deep.mean, deep.variance)]
    for view in views:
        member, means = rows.fit(view, _LEAST_LABEL_NOISE, seed)
        factor, bias = temperature_and_bias(means, codes, judged.weight)
        scaled = {"coefficients": factor * member.coefficients, "slopes": factor * member.slopes}
        members.append(replace(member, **scaled, intercepts=factor * member.intercepts + bias))
        logits.append(factor * means + bias)
    prior = np.r_[_DEEP_SHARE_OF_LOGITS, np.full(len(views), (1 - _DEEP_SHARE_OF_LOGITS) / len(views))]
    # Only refits show how much too sure of itself the deep GP is.
    cooling = np.r_[temperature_and_bias(logits[0], codes, judged.weight)[0] if deep.refits else 1, np.ones(len(views))]
    cooling = np.clip(cooling, 0, 1)
    weights = cooling * log_loss_weights(np.dstack(logits) * cooling, codes, judged.weight, prior)
    return members, np.tile(weights, (n_classes, 1)), deep._replace(mean=np.dstack(logits) @ weights[:, None])


@dataclasses.dataclass(frozen=True)
class Pool:
    time_weight: ClassVar[float] = 8

    categories: tuple[range, ...]  # the features of each
    most_rows: int  # that the members may hold

    def __call__(self, so_far: Progress[DeepGP], rows: Batch, context: Context) -> Progress[DeepGP]:
        deep, seed = so_far.model, context.seed
        errors = so_far.leave_one_out or leave_one_out(deep, rows, seed)
        # The same seed gives the same order as that of the judged rows.
        design, held = context.design_of(rows), rows.sampled(self.most_rows, seed)
        views = choose_views(rows.x[held], self.categories, next(iter(find_parts(Cycles, deep)), None))
        if context.deadline:
            views, n_held = affordable(views, rows.x[held], len(errors.refits), context.deadline.seconds_left)
            if not len(held := held[:n_held]):
                return dataclasses.replace(so_far, leave_one_out=errors)
        if isinstance(deep.likelihood, Gaussian):
            least_noise = deep.likelihood.floor.value.min()
            members, weights, errors = _for_numbers(views, MemberRows(rows, held, errors), least_noise, seed)
            so_far, far_weights = so_far.judged_by(errors), _far_weights(weights, views)
        else:
            members, weights, errors = _for_classes(views, MemberRows(rows, held, errors, design.groups), seed)
            errors = errors.of_measurements(design.measurements, design.merged.places)
            if echo := echo_of_repeats(rows, held, design, errors):
                members, weights = [*members, echo], np.pad(weights, ((0, 0), (0, 1)), constant_values=ECHO_WEIGHT)
            held_out = HeldOut(design.held_out_unit, row_hashes(errors.data.x), softmax(errors.mean[..., 0], axis=1))
            so_far, far_weights = Progress(deep, so_far.history, held_out=held_out), weights
        if np.all(weights[:, 0] == 1) and not weights[:, 1:].any():
            return so_far
        # A pool needs a member, if only to carry the deep GP's own weight.
        kept = np.flatnonzero(weights[:, 1:].any(axis=0)) if weights[:, 1:].any() else np.array([0])
        pooled = PooledGP(
            deep.likelihood,
            deep.hidden,
            deep.last,
            members=tuple(members[index] for index in kept),
            weights=Fixed(weights[:, np.r_[0, kept + 1]]),
            far_weights=Fixed(far_weights[:, np.r_[0, kept + 1]]),
            extent=Fixed([rows.x.min(axis=0), rows.x.max(axis=0)]),
            training_rows=Fixed(rows.x[held]),
        )
        return dataclasses.replace(so_far, model=pooled)
