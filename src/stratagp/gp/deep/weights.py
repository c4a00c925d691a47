"""The deep GP's weights: their prior, their variational posterior, and the gradients of its parameters.

Each weight is a base size, times a few learnt scales, times a variable with a standard normal prior. The scales are
point estimates under log-normal priors, and the variables have a mean-field Gaussian posterior. A hyperparameter of the
last layer is a base size times scales, with no variable. All of them lie in one flat vector, so that a step needs few
array operations.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp
from stratagp.gp.deep.algebra import scattered_sums

Weights = dict[str, Array]
Flat = Float[Array, "members size"]

_FIRST_LOG_STD = -2.0


class Scale(NamedTuple):
    """Learnt positive factors on the prior size of a `Block`'s weights. Blocks share a scale by giving it one name."""

    name: Hashable
    log_std: float  # the prior std of each factor's logarithm
    which: ArrayLike = 0  # the index of each weight's factor, broadcast to the weights' shape


class Block(NamedTuple):
    """The prior of an array of weights."""

    shape: tuple[int, ...]
    usual: ArrayLike  # the weights' base size, which is their prior std if every scale is 1
    scales: tuple[Scale, ...] = ()
    # The std from which the variables' initial means are drawn. None for point estimates, which have no variables.
    first_std: ArrayLike | None = None


class Prior(NamedTuple):
    """The priors of all blocks, flattened. The random weights come first, and then the point estimates."""

    usual: Float[Array, " weights"]
    # The indices of each weight's scales among the log scales. Index 0 is a log scale that is fixed at zero.
    scale_places: Int[Array, "factors weights"]
    log_stds: Float[Array, " scales"]
    first_stds: Float[Array, " variables"]
    starts: Float[Array, "starts scales"]  # the log scales from which training may start


class Layout(NamedTuple):
    """The name and the shape of each block, in the order of the flat vector."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    def split(self, flat: Float[Array, "*batch weights"]) -> Weights:
        weights, start = {}, 0
        for name, shape in self.shapes:
            weights[name] = flat[..., start : (start := start + math.prod(shape))].reshape(*flat.shape[:-1], *shape)
        return weights

    def joined(self, weights: Weights) -> Flat:
        return xp.concatenate([weights[name].reshape(len(weights[name]), -1) for name, _ in self.shapes], axis=1)


def flattened(
    blocks: Mapping[str, Block], dtype: str, starts: Sequence[Mapping[Hashable, float]] = ({},)
) -> tuple[Layout, Prior]:
    """Lay the blocks out in one vector, and number their scales.

    Each of the `starts` is a possible starting point for training: a dict from scales' names to their logarithms.
    """
    blocks = dict(sorted(blocks.items(), key=lambda item: item[1].first_std is None))
    depth, firsts, log_stds = max(len(block.scales) for block in blocks.values()), {}, [0.0]
    places = [np.zeros((depth, *block.shape), np.int32) for block in blocks.values()]
    for block, own in zip(blocks.values(), places, strict=True):
        for factor, scale in enumerate(block.scales):
            if scale.name not in firsts:
                firsts[scale.name] = len(log_stds)
                log_stds += [scale.log_std] * (1 + int(np.max(scale.which, initial=0)))
            own[factor] = firsts[scale.name] + np.asarray(scale.which)

    def joined(field: str) -> Float[np.ndarray, " size"]:
        given = [(getattr(block, field), block.shape) for block in blocks.values()]
        return np.concatenate([np.broadcast_to(*pair).ravel() for pair in given if pair[0] is not None], dtype=dtype)

    layout = Layout(tuple((name, block.shape) for name, block in blocks.items()))
    scale_places = np.hstack([own.reshape(depth, -1) for own in places])
    first_logs = np.zeros((len(starts), len(log_stds)), dtype)
    for logs, start in zip(first_logs, starts, strict=True):
        for name in firsts.keys() & start.keys():
            logs[firsts[name]] = start[name]
    return layout, Prior(joined("usual"), scale_places, np.array(log_stds, dtype), joined("first_std"), first_logs)


class Parameters(NamedTuple):
    """What training learns for each member. A gradient has the same form."""

    log_scales: Float[Array, "members scales"]
    mean: Float[Array, "members variables"]
    log_std: Float[Array, "members variables"]

    @classmethod
    def start(cls, prior: Prior, generator: np.random.Generator, which: int = 0) -> Self:
        """Return one member's starting point, from one of the prior's `starts`."""
        mean = prior.first_stds * generator.normal(size=(1, len(prior.first_stds))).astype(prior.usual.dtype)
        return cls(prior.starts[[which]], mean, np.full_like(mean, _FIRST_LOG_STD))

    def sizes(self, prior: Prior) -> Flat:
        """Return each weight's prior standard deviation, or a hyperparameter's value."""
        return prior.usual * xp.exp(xp.take(self.log_scales, prior.scale_places, axis=1).sum(axis=1))

    def draw(self, sizes: Flat, base_samples: Flat | float) -> Flat:
        """Return the weights for one draw of the posterior. Base samples of zero give its mean."""
        count = self.mean.shape[1]
        variables = self.mean + xp.exp(self.log_std) * base_samples
        return xp.concatenate([sizes[:, :count] * variables, sizes[:, count:]], axis=1)

    def pulled_back(
        self, prior: Prior, sizes: Flat, weights: Flat, base_samples: Flat, by_weights: Flat
    ) -> "Parameters":
        """Turn a gradient with respect to the drawn weights into one with respect to these parameters."""
        by_mean = (by_weights * sizes)[:, : self.mean.shape[1]]
        by_log_size = xp.tile(by_weights * weights, (1, len(prior.scale_places)))
        by_scales = scattered_sums(by_log_size, prior.scale_places.reshape(1, -1), len(prior.log_stds))
        return Parameters(by_scales, by_mean, by_mean * xp.exp(self.log_std) * base_samples)

    def penalty(
        self, prior: Prior, scale_weight: Float[Array, "members 1"]
    ) -> tuple[Float[Array, " members"], "Parameters"]:
        """Return KL[q ‖ N(0, I)] minus `scale_weight` times the scales' log prior, and the gradient of that."""
        variance, pull = xp.exp(2 * self.log_std), scale_weight * self.log_scales / (prior.log_stds**2 + 1e-12)
        kl = 0.5 * (self.mean**2 + variance - 1 - 2 * self.log_std).sum(axis=1)
        return kl + 0.5 * (pull * self.log_scales).sum(axis=1), Parameters(pull, self.mean, variance - 1)
