"""Samples points with which to estimate the probability of a rare event under standard normal inputs.

Subset simulation finds where the event happens, and importance sampling then measures its probability.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp
from sklearn.cluster import kmeans_plusplus

from stratagp.analysis.distributions import Scores, even_scores
from stratagp.common.shapes import Column
from stratagp.gp.kernel import squared_distances

# A function that gives each function draw's margin at each point. The margin is positive if the event happens.
Margins = Callable[[Scores], Float[np.ndarray, "draws points"]]
_N_CHAINS, _CHAIN_LENGTH, _MOST_LEVELS = 400, 5, 14
# Each level keeps 1 / _CHAIN_LENGTH of the points, so this is the probability of the last level.
LEAST_CHANCE = float(_CHAIN_LENGTH) ** -_MOST_LEVELS
_HOPEFUL_STDS, _ACCEPTED_SHARE = 2.0, 0.4
_N_CENTRES, _N_RESAMPLED, _PLAIN_SHARE = 24, 1000, 0.04


class Proposal(NamedTuple):
    """A proposal for importance sampling: a mixture of unit normals. The first is the inputs' own distribution."""

    centres: Scores
    shares: Float[np.ndarray, " centres"]

    def sample(self, count: int, generator: np.random.Generator) -> tuple[Scores, Column]:
        """Draw `count` points, and return them with their importance weights."""
        chosen = np.searchsorted(np.cumsum(self.shares)[:-1], (np.arange(count) + generator.random()) / count)
        points = self.centres[chosen] + even_scores(count, self.centres.shape[1], generator)
        ratios = points @ self.centres.T - 0.5 * np.sum(self.centres**2, axis=1)
        return points, np.exp(-logsumexp(ratios, axis=1, b=self.shares)) / count


def _levels(margins: Margins, width: int, generator: np.random.Generator) -> tuple[Scores, Column]:
    """Run subset simulation (Au and Beck 2001), and return its points and their relative contributions to the event."""

    def judged(points: Scores) -> np.ndarray:
        """Append two columns: an optimistic margin, and the share of the function draws in which the event happens."""
        drawn = margins(points)
        return np.c_[points, drawn.mean(axis=0) + _HOPEFUL_STDS * drawn.std(axis=0), np.mean(drawn > 0, axis=0)]

    rows, step, strata = judged(generator.normal(size=(_N_CHAINS * _CHAIN_LENGTH, width))), 0.6, []
    for _ in range(_MOST_LEVELS):
        rows = rows[np.argsort(-rows[:, -2])]
        if rows[:, -1].mean() > 0.5 or rows[0, -2] == rows[-1, -2]:
            break
        chain, edge = [rows[:_N_CHAINS]], rows[_N_CHAINS - 1, -2]
        strata.append(rows[_N_CHAINS:])
        for _ in range(_CHAIN_LENGTH - 1):
            # This move preserves the standard normal distribution, so it is rejected only if it leaves the current
            # level.
            moved = judged(np.sqrt(1 - step**2) * chain[-1][:, :-2] + step * generator.normal(size=(_N_CHAINS, width)))
            chain.append(np.where(is_taken := moved[:, -2:-1] >= edge, moved, chain[-1]))
            step = min(step * np.exp(is_taken.mean() - _ACCEPTED_SHARE), 1)
        rows = np.vstack(chain)
    parts = [own[:, -1] / _CHAIN_LENGTH**level for level, own in enumerate([*strata, rows])]
    return np.vstack([*strata, rows])[:, :-2], np.concatenate(parts)


def proposal_for(margins: Margins, width: int, generator: np.random.Generator) -> Proposal:
    points, parts = _levels(margins, width, generator)
    if not parts.any():
        return Proposal(np.r_[0 * points[:1], points[-_N_CENTRES:]], np.full(_N_CENTRES + 1, 1 / (_N_CENTRES + 1)))
    # Sampling also by the square root favours minor regions of the event, in case the search underrated them.
    points = np.vstack([generator.choice(points, _N_RESAMPLED, p=p / p.sum()) for p in (parts, np.sqrt(parts))])
    seeds = kmeans_plusplus(points, _N_CENTRES, random_state=0)[0]
    nearest = squared_distances(points, seeds).argmin(axis=1)
    cells = [points[nearest == cell] for cell in np.unique(nearest)]
    shares = (1 - _PLAIN_SHARE) * np.array([*map(len, cells)]) / len(points)
    return Proposal(np.array([0 * points[0], *(cell.mean(axis=0) for cell in cells)]), np.r_[_PLAIN_SHARE, shares])
