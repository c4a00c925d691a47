"""A deep GP whose mean is pooled with those of a few exact GPs. See docs/mathematics.md."""

from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed, replace
from stratagp.layers.base import Inputs
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models.base import ByDraw
from stratagp.models.deep import DeepGP
from stratagp.models.members import Member

MemberMeans = Float[Array, "rows outputs members"]
# In standard deviations beyond the training rows. By then the far weights hold.
_HANDOVER = 0.5


def softening(mean: ByDraw, variance: ByDraw) -> Float[Array, "rows 1"]:
    """The s for which E softmax(f) is about softmax(E f / s), by MacKay's approximation."""
    return (1 + np.pi / 4 * (variance.mean(axis=2) + mean.var(axis=2)).mean(axis=1, keepdims=True)) ** 0.5


class PooledGP(DeepGP):
    """The deep GP keeps its own spread, around the pooled mean. A `Predictor` works out the members' means."""

    members: tuple[Member, ...]
    weights: Fixed  # (outputs, 1 + members), the deep GP's first
    far_weights: Fixed  # the same, for rows beyond the extent
    extent: Fixed  # (2, width): each feature's least and greatest value in training
    training_rows: Fixed

    def without_members(self) -> Self:
        """All that compiled code needs."""
        return replace(self, members=(), training_rows=None)

    def departures(
        self, x: Inputs, mean: ByDraw, variance: ByDraw, members: MemberMeans
    ) -> tuple[Float[Array, "rows outputs"], Float[Array, "rows outputs _"]]:
        """The shift from the deep GP's mean to the pool's, and the directions in which the pool disagrees."""
        low, high = self.extent.value
        beyond = xp.clip(xp.max(xp.maximum(low - x, x - high), axis=1) / _HANDOVER, 0, 1)[:, None, None]
        weights = self.weights.value + beyond * (self.far_weights.value - self.weights.value)
        are_logits = isinstance(self.likelihood, ClassLikelihood)
        shift, disagreement = departures(weights, mean, variance, members, are_logits)
        # No held-out row has tested the kernel out there, so its variance counts twice.
        untested = (not are_logits) * beyond * (variance.mean(axis=2) + mean.var(axis=2))[:, : shift.shape[1], None]
        return shift, xp.concatenate([disagreement, xp.sqrt(untested)], axis=2)

    def pooled(self, x: Inputs, mean: ByDraw, variance: ByDraw, members: MemberMeans) -> tuple[ByDraw, ByDraw]:
        """The marginals of f, from the deep GP's. Those of a noise GP stay as they are."""
        shift, disagreement = self.departures(x, mean, variance, members)
        rest = ((0, 0), (0, mean.shape[1] - shift.shape[1]))
        return mean + xp.pad(shift, rest)[..., None], variance + xp.pad(xp.sum(disagreement**2, 2), rest)[..., None]


def departures(
    weights: Float[Array, "*rows outputs _"], mean: ByDraw, variance: ByDraw, members: MemberMeans, are_logits: bool
) -> tuple[Float[Array, "rows outputs"], Float[Array, "rows outputs _"]]:
    centre = mean[:, : members.shape[1]].mean(axis=2, keepdims=True)
    if are_logits:
        # A member's logits allow for its doubt already, so the deep GP's spread must not soften them again.
        members = members * softening(mean, variance)[..., None]
    means = xp.concatenate([centre, members], axis=2)
    blend = xp.sum(weights * means, axis=2, keepdims=True)
    return (blend - centre)[..., 0], (not are_logits) * xp.sqrt(weights) * (means - blend)
