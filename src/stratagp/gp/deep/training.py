"""Doubly stochastic training: each step takes one block of rows and one draw of the weights, for each member."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.layers import propagate
from stratagp.gp.deep.objective import Mix, Targets, block_loss
from stratagp.gp.deep.weights import Flat, Layout, Parameters, Prior, Weights
from stratagp.gp.kernel import squared_distances

_BETA1, _BETA2 = 0.85, 0.95
# In the balance between the loss and the scales' prior, a table counts as at most this many rows. Otherwise the scales
# would fit the noise in the training batches.
_MOST_ROWS_AGAINST_PRIOR = 2048
_MOST_POOLED_ROWS = 32_768


class State(NamedTuple):
    """The members' parameters, and Adam's averages of their gradients."""

    parameters: Parameters
    first_moment: Flat
    second_moment: Flat

    @classmethod
    def start(
        cls, layout: Layout, prior: Prior, basis: Basis, targets: Targets, generator: np.random.Generator
    ) -> Self:
        """Return one member's initial state.

        Of the prior's starting points, it takes the one with the highest evidence.
        """
        starts = [Parameters.start(prior, generator, which) for which in range(len(prior.starts))]
        one = np.ones((1, 1, 1), prior.usual.dtype)

        @np.errstate(all="ignore")  # A failed factorisation shows as NaN.
        def loss(start: Parameters) -> float:
            w = layout.split(start.draw(start.sizes(prior), 0.0))
            value = block_loss(w, basis.take(None), targets.take(None), Mix(hidden=0 * one, evidence=one))[0]
            return np.nan_to_num(value.item(), nan=np.inf)

        parameters = min(starts, key=loss) if len(starts) > 1 else starts[0]
        return cls(parameters, 0 * np.hstack(parameters), 0 * np.hstack(parameters))


def learning_rates(n_steps: int) -> Float[np.ndarray, " steps"]:
    """Return each step's share of the full rate: a short warm-up, a plateau, and a straight fall to zero."""
    steps = np.arange(n_steps)
    return np.minimum(np.minimum((steps + 1) / 5, 1), 1.6 * (1 - steps / n_steps))


def kl_weight(n_rows: int, are_classes: bool) -> float:
    """Return the weight of the KL term. At its full weight, a larger classification leaves its hidden layer unused."""
    return 0.8 * float(np.clip((500 / n_rows) ** 0.6, 0.35, 1)) if are_classes else 1.0


def loss_and_gradient(
    layout: Layout,
    prior: Prior,
    parameters: Parameters,
    base_samples: Flat,
    basis: Basis,
    targets: Targets,
    mix: Mix,
    n_rows: Float[Array, "members 1"],
) -> tuple[Float[Array, " members"], Parameters]:
    """Return each member's loss per row, with the KL term, and its gradient, from one batch of its `n_rows` rows."""
    sizes = parameters.sizes(prior)
    weights = parameters.draw(sizes, base_samples)
    loss, by_weights = block_loss(layout.split(weights), basis, targets, mix)
    gradient = parameters.pulled_back(prior, sizes, weights, base_samples, layout.joined(by_weights))
    penalty, by_penalty = parameters.penalty(prior, xp.maximum(n_rows / _MOST_ROWS_AGAINST_PRIOR, 1))
    gradient = Parameters(*(own + more / n_rows for own, more in zip(gradient, by_penalty, strict=True)))
    return loss[:, 0, 0] + penalty / n_rows[:, 0], gradient


def adam_step(state: State, gradient: Parameters, prior: Prior, rate: Array, number: Array) -> State:
    """Take Adam's step number `number`, counted from 1. A gradient that is not finite counts as zero."""
    flat = xp.concatenate(gradient, axis=1)
    flat = xp.where(xp.isfinite(flat), flat, 0)
    first = _BETA1 * state.first_moment + (1 - _BETA1) * flat
    second = _BETA2 * state.second_moment + (1 - _BETA2) * flat**2
    change = rate / (1 - _BETA1**number) * first / (xp.sqrt(second / (1 - _BETA2**number)) + 4e-7)
    (log_scales, mean, log_std), n_scales = state.parameters, len(prior.log_stds)
    of_scales, of_mean, of_std = xp.split(change, [n_scales, n_scales + mean.shape[1]], axis=1)
    # A scale with a tight prior needs small steps, and one with a prior of no width stays where it is.
    of_scales = of_scales * xp.minimum(2 * prior.log_stds, 1)
    return State(Parameters(log_scales - of_scales, mean - of_mean, log_std - of_std), first, second)


def take_step(
    layout: Layout, prior: Prior, state: State, schedule: Float[Array, " 2"], *block: Any
) -> tuple[State, Float[Array, " members"]]:
    """Take one training step. `schedule` holds the learning rate and the step's number.

    `block` holds the remaining arguments of `loss_and_gradient`.
    """
    loss, gradient = loss_and_gradient(layout, prior, state.parameters, *block)
    return adam_step(state, gradient, prior, schedule[0], schedule[1]), loss


def mean_weights(layout: Layout, prior: Prior, parameters: Parameters) -> Weights:
    """Return one member's weights at the mean of their posterior."""
    return layout.split(parameters.draw(parameters.sizes(prior), 0.0)[0])


def served_weights(layout: Layout, prior: Prior, parameters: Parameters, base_samples: Flat | float) -> Weights:
    """Return one draw of a member's weights in float64, with the posterior variance of each level's own effect."""
    sizes = parameters.sizes(prior).astype(np.float64)
    w = layout.split(parameters.draw(sizes, base_samples)[0])
    stds = layout.split((parameters.draw(sizes, 1.0) - parameters.draw(sizes, 0.0))[0])["embeddings"]
    return w | {
        "level_variances": np.mean(stds[:, : w["bias"].size] ** 2, axis=1, keepdims=True),
        "noise_factor": np.ones((1, 1)),
    }


def choose_blocks(
    w: Weights, basis: Basis, rows: Int[np.ndarray, " seen"], count: int, size: int, generator: np.random.Generator
) -> Int[np.ndarray, "count size"]:
    """Choose `count` training batches (blocks) of `size` rows each from `rows`.

    Some consist of near neighbours, which show fine detail. The others are random, and show the trend.
    """
    blocks = np.array([generator.choice(rows, size, replace=False) for _ in range(count)])
    # If a block holds most of the table, neighbours would be the same each time and miss the rows at its edge.
    if len(rows) > 1.5 * size:
        pool = generator.choice(rows, min(len(rows), _MOST_POOLED_ROWS), replace=False)
        places = propagate(w, basis.take(pool))[0].places
        are_near = generator.random(count) < (0.5 if w["bias"].size > 1 else 0.75)
        distances = squared_distances(places[generator.integers(len(pool), size=are_near.sum())], places)
        blocks[are_near] = pool[np.argpartition(distances, size)[:, :size]]
    return blocks
