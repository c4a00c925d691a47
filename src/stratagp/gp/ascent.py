"""Climbing a `Bound` by Adam. It is doubly stochastic: each step takes one block of rows and one hidden draw."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.gp.bound import Bound, Parameters
from stratagp.gp.evidence import KernelPrior, Vector
from stratagp.gp.kernel import Features, Hyperparameters, squared_distances
from stratagp.gp.sites import Places, SiteRule, Sites

RATE = 0.15
ROUND_STEPS = 10
_MOMENTUM, _MEMORY = 0.8, 0.95
# The shared lengthscale, variance, noise and linear term from which to start. The gradient vanishes far from a
# short lengthscale or from a strong linear term.
_STARTS = (0, 0, 0, 0), (0, -2, 2.2, 0), (1.5, 0, 0, 0), (3, 0, 0, 0), (0, -2, -2, 4), (0, -2, -2, 8), (0, -2, -2, 12)
_FIRST_MEAN_STD, _FIRST_LOG_STD = 0.1, -1.0
# Neighbours that were most of the table would be the same each time, and leave out the rows at its edge.
_BLOCKS_FOR_NEIGHBOURS = 1.5
_RANDOM_EVERY = 4


def _random_block(bound: Bound, sites: Sites, generator: np.random.Generator) -> Places:
    """With groups, a few rows of a group at a time, so that both many groups and their likeness show."""
    if bound.block_rows == len(bound.rows):
        return bound.rows
    if sites.groups is None:
        return generator.choice(bound.rows, bound.block_rows, replace=False)
    order = generator.permutation(bound.rows)
    order = order[np.argsort(sites.groups[order], kind="stable")]
    turns = generator.random(len(order))[np.arange(len(order)) // 4]
    return order[np.argsort(turns, kind="stable")[: bound.block_rows]]


def _blocks(
    bound: Bound, parameters: Parameters, sites: Sites, count: int, generator: np.random.Generator
) -> list[Places]:
    """Blocks of neighbours show the detail. A few random ones show the trend, but would take the detail for noise."""
    blocks = [_random_block(bound, sites, generator) for _ in range(count)]
    if len(bound.rows) <= _BLOCKS_FOR_NEIGHBOURS * bound.block_rows or not len(bound.prior.layout.stationary):
        return blocks
    places = bound.last_inputs(bound.rows, bound.weights(parameters)).stationary
    places *= bound.prior.hyperparameters(parameters.logs).inverse_lengthscales
    distances = squared_distances(places[generator.integers(len(places), size=count)], places)
    near = bound.rows[np.argpartition(distances, bound.block_rows)[:, : bound.block_rows]]
    return [near[step] if step % _RANDOM_EVERY else blocks[step] for step in range(count)]


class Ascent(NamedTuple):
    """All that changes from step to step."""

    parameters: Vector
    momentum: Vector
    spread: Vector
    sites: Sites  # of all rows

    @classmethod
    def start(cls, bound: Bound, sites: Sites, generator: np.random.Generator, logs: Vector | None = None) -> Self:
        """From the kernel's `logs`, or the bound's own start, or else from the best of a few."""
        parameters, block = bound.filled(0, 0, 0, 0, _FIRST_LOG_STD), _random_block(bound, sites, generator)
        parameters = parameters._replace(mean=_FIRST_MEAN_STD * generator.normal(size=parameters.mean.shape))
        if (logs := bound.start if logs is None else logs) is None:
            stds, weights, own = bound.prior.stds, bound.weights(parameters), sites.take(block)
            starts = [np.pad(first, (0, len(stds) - len(first))) * (stds > 0) for first in _STARTS]
            # A short lengthscale must win clearly, or it would stand in for the noise.
            logs = max(starts, key=lambda start: bound.evidence(start, weights, block, own).value - start[0] ** 2)
        flat = parameters._replace(logs=logs).flat()
        return cls(flat, 0 * flat, 0 * flat, sites)

    def advanced(
        self, bound: Bound, done: int, rates: Float[np.ndarray, " steps"], generator: np.random.Generator
    ) -> tuple[Self, list[float]]:
        """After a step at each rate, with each step's objective per row."""
        flat, momentum, spread, sites = self
        sites, objective = sites.take(np.arange(len(sites))) if bound.rule else sites, []
        # A tight prior needs small steps.
        reach = bound.filled(np.minimum(2 * bound.prior.stds, 1), 1, 1, 1, 1).flat()
        blocks = _blocks(bound, bound.unflattened(flat), sites, len(rates), generator)
        for step, (rate, block) in enumerate(zip(rates, blocks, strict=True), start=done + 1):
            parameters, own = bound.unflattened(flat), sites.take(block)
            value, slopes, evidence = bound(parameters, block, own, generator.normal(size=parameters.mean.shape))
            if bound.rule:
                left_out, kernel = own.leave_one_out(evidence.solutions), bound.prior.hyperparameters(parameters.logs)
                sites.put(block, bound.rule.take(block).updated(own, left_out, kernel))
            gradient = slopes.flat() * (bound.block_rows / len(bound.rows))
            momentum = _MOMENTUM * momentum + (1 - _MOMENTUM) * gradient
            spread = _MEMORY * spread + (1 - _MEMORY) * gradient**2
            direction = momentum / (1 - _MOMENTUM**step) / (np.sqrt(spread / (1 - _MEMORY**step)) + 1e-4)
            flat = flat + rate * reach * direction
            objective.append(value / len(bound.rows))
        return type(self)(flat, momentum, spread, sites), objective


def climb(bound: Bound, sites: Sites, n_steps: int, seed: int, logs: Vector | None = None) -> Parameters:
    """A short, fixed run. The rate falls to nothing over its second half."""
    generator, rates = np.random.default_rng(seed), RATE * np.minimum(2 * (1 - np.arange(n_steps) / n_steps), 1)
    ascent = Ascent.start(bound, sites, generator, logs)
    for done in range(0, n_steps, ROUND_STEPS):
        ascent = ascent.advanced(bound, done, rates[done : done + ROUND_STEPS], generator)[0]
    return bound.unflattened(ascent.parameters)


def fit_kernel(
    prior: KernelPrior, features: Features, sites: Sites, seed: int, rule: SiteRule | None = None
) -> Hyperparameters:
    """For any number of rows, with no hidden layer."""
    bound = Bound(prior, features, np.arange(len(sites)), rule=rule)
    return prior.hyperparameters(climb(bound, sites, 60 if len(sites) <= 2 * bound.block_rows else 120, seed).logs)
