"""Samples a posterior by sequential Monte Carlo, tempering from a standard normal prior.

This sampler evaluates the likelihood of a whole population at once, which suits an emulator. It needs no gradients,
which a function with a jump lacks. And it keeps separate modes, between which a single chain would have to jump.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from stratagp.analysis.distributions import Scores
from stratagp.common.shapes import Column

LogLikelihood = Callable[[Scores], Column]
_KEPT_SHARE, _MOST_STAGES = 0.5, 60
# Moves stop once the points' summed squared steps reach this share of twice the population's variance.
_TRAVEL, _MOST_MOVES = 0.8, 24
_N_KEPT_ROUNDS, _DF = 4, 6


class Population(NamedTuple):
    points: Scores
    logs: Column  # each point's log-likelihood


def _proposed(points: Scores, is_local: bool, generator: np.random.Generator) -> tuple[Scores, Column | float]:
    """Propose a new position for each point, and return those with the log Hastings correction."""
    count, width = points.shape
    if is_local:
        # Differences between near points follow a curved ridge, and those between far ones jump to another mode.
        steps = generator.permutation(points) - generator.permutation(points)
        sizes = np.where(generator.random((count, 1)) < 0.1, 1, 10 ** generator.uniform(-1.3, -0.1, (count, 1)))
        return points + sizes * steps + 1e-4 * points.std(axis=0) * generator.normal(size=points.shape), 0.0
    shape = np.atleast_2d(np.cov(points.T))
    fitted = stats.multivariate_t(points.mean(axis=0), shape + 1e-9 * shape.trace() * np.eye(width) + 1e-18, _DF)
    new = fitted.rvs(count, generator).reshape(count, width)
    return new, fitted.logpdf(points) - fitted.logpdf(new)


def _moved(start: Population, of: LogLikelihood, power: float, generator: np.random.Generator) -> Population:
    (points, logs), travel, variances = start, 0.0, start.points.var(axis=0) + 1e-18
    for move in range(_MOST_MOVES):
        # Independent proposals mix fastest, so local ones are used only if too few of those are accepted.
        new, ratios = _proposed(points, move % 2 == 1 and travel < 0.2 * move, generator)
        ratios = ratios + power * ((new_logs := of(new)) - logs) + 0.5 * np.sum(points**2 - new**2, axis=1)
        is_taken = ratios > -generator.exponential(size=len(logs))
        travel += np.min(np.mean(is_taken[:, None] * (new - points) ** 2, axis=0) / (2 * variances))
        points, logs = np.where(is_taken[:, None], new, points), np.where(is_taken, new_logs, logs)
        if travel > _TRAVEL:
            break
    return Population(points, logs)


def _next_step(logs: Column, most: float) -> float:
    """Return the increase in the likelihood's power, up to `most`, that halves the effective sample size."""

    def excess(log_step: float) -> float:
        return 1 / np.sum(special.softmax(np.exp(log_step) * logs) ** 2) - _KEPT_SHARE * len(logs)

    return most if excess(np.log(most)) >= 0 else np.exp(optimize.brentq(excess, -200, np.log(most)))


def sample_posterior(of: LogLikelihood, width: int, count: int, generator: np.random.Generator) -> tuple[Scores, bool]:
    """Return several times `count` posterior samples, and whether the tempering reached the full likelihood."""
    population, left = Population(points := generator.normal(size=(count, width)), of(points)), 1.0
    for _ in range(_MOST_STAGES):
        left -= (step := _next_step(population.logs, left))
        ends = np.cumsum(special.softmax(step * population.logs))[:-1]
        kept = np.searchsorted(ends, (np.arange(count) + generator.random()) / count)
        population = _moved(Population(*(part[kept] for part in population)), of, 1 - left, generator)
        if not left:
            break
    rounds = [population]
    while len(rounds) < _N_KEPT_ROUNDS:
        rounds.append(_moved(rounds[-1], of, 1 - left, generator))
    return np.vstack([each.points for each in rounds]), not left
