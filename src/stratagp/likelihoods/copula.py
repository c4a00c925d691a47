"""Joint predictions for several targets with correlated errors, by a Gaussian copula. See docs/mathematics.md."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from stratagp.common.shapes import Cells, Column, PerOutput
from stratagp.core.arrays import row_blocks
from stratagp.core.quadrature import quasi_normals
from stratagp.likelihoods.mixtures import NormalMixture

Correlations = Float[np.ndarray, "rows outputs outputs"]

# The number of quasi-random points for a joint probability. It is also the fewest samples that are drawn, so that their
# ranks can stand in for their quantiles.
_N_POINTS = 256
# Each row needs memory for all of those points.
_BLOCK_ROWS = 256


def normal_scores(mixture: NormalMixture, y: Cells) -> Cells:
    """Return the standard normal values that have the same cumulative probabilities as y, even far in the tails."""
    below, above = (logsumexp(tails := mixture.draw_log_tails(y, side), axis=2) for side in (-1, 1))
    return np.sign(above - below) * ndtri_exp(np.minimum(below, above) - np.log(tails.shape[2]))


def log_normal_mass(correlations: Correlations, low: Cells, high: Cells) -> Column:
    """Return the log probability that correlated standard normals lie between their limits, by Genz's method.

    A variable whose limits are equal counts with its density.
    """
    # The integral is most accurate if the tightest limits come first. With only points and open limits, it is exact.
    is_point, is_open = low == high, np.isneginf(low) & np.isposinf(high)
    order = np.argsort(np.exp(log_ndtr(high)) - np.exp(log_ndtr(low)) + is_open - is_point, axis=1)
    order, rows = order[:, : np.sum(~is_open, axis=1).max()], np.arange(len(low))[:, None]
    factors = np.linalg.cholesky(correlations[rows[..., None], order[..., None], order[:, None]])
    levels = log_ndtr(quasi_normals(1 if np.all(is_point | is_open) else _N_POINTS, order.shape[1]))
    white, total = np.zeros((len(low), *levels.shape)), np.zeros((len(low), len(levels)))
    for step, outputs in enumerate(order.T[..., None]):
        centre, std = np.vecdot(white, factors[:, None, step]), factors[:, step, step, None]
        start, end = (low[rows, outputs] - centre) / std, (high[rows, outputs] - centre) / std
        # An interval above zero is mirrored, since the normal cdf is computed most precisely in its lower tail.
        sign, has_density = np.where(start > 0, -1, 1), is_point[rows, outputs]
        log_start, log_end = log_ndtr(np.sort([sign * start, sign * end], axis=0))
        log_mass = log_end + np.log(np.maximum(-np.expm1(log_start - log_end), 1e-300))
        drawn = sign * ndtri_exp(np.logaddexp(log_start, log_mass + levels[:, step]))
        white[..., step] = np.where(has_density, start, drawn)
        total += np.where(has_density, -0.5 * start**2 - np.log(np.sqrt(2 * np.pi) * std), log_mass)
    return logsumexp(total, axis=1) - np.log(len(levels))


@dataclass(frozen=True, kw_only=True)
class CopulaMixture(NormalMixture):
    """Each target keeps its own mixture, and the targets' normal scores are jointly normal."""

    correlation: Float[np.ndarray, "outputs outputs"]  # The correlation of the targets' errors within one draw.

    def _correlations(self) -> Correlations:
        """Return each row's correlations between the targets.

        They include the correlation of the targets' means across the draws, as when an empty input affects both.
        """
        means, variances = self.draw_moments()
        deviations, stds = means - means.mean(axis=2, keepdims=True), np.sqrt(variances.mean(axis=2))[..., None]
        covariance = stds * self.correlation * stds.mT + deviations @ deviations.mT / means.shape[2]
        stds = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))[..., None]
        return covariance / (stds * stds.mT)

    def _log_mass(self, low: Cells, high: Cells) -> Column:
        correlations = self._correlations()
        blocks = row_blocks(len(low), _BLOCK_ROWS)
        return np.concatenate([log_normal_mass(correlations[rows], low[rows], high[rows]) for rows in blocks])

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Column:
        is_empty, filled = np.isnan(y), np.where(np.isnan(y), 0, y)
        scores, by_draw = normal_scores(self, filled), self.draw_log_probs(filled)
        low = np.where(is_empty | (censoring < 0), -np.inf, scores)
        high = np.where(is_empty | (censoring > 0), np.inf, scores)
        # The slope of a normal score in y is the ratio of their densities.
        log_slopes = logsumexp(by_draw, axis=2) + 0.5 * scores**2 + np.log(np.sqrt(2 * np.pi) / by_draw.shape[2])
        return self._log_mass(low, high) + np.sum(log_slopes, axis=1, where=low == high)

    def chance_between(self, low: PerOutput, high: PerOutput) -> Column:
        is_possible = np.all(low < high)
        if not is_possible or np.sum(np.isfinite(low) | np.isfinite(high)) < 2:
            return super().chance_between(low, high) * is_possible
        low, high = (normal_scores(self, end[None]) for end in (low, high))
        return np.exp(self._log_mass(low, high)) * np.all(low < high, axis=1)

    def _of_rows(self, rows: slice) -> Self:
        by_row = {name: part for name, part in vars(self).items() if np.ndim(part) > 2 and len(part) > 1}
        return replace(self, **{name: part[rows] for name, part in by_row.items()})

    def _reordered(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        """Reorder independent samples to have the ranks of correlated normals, which avoids computing quantiles."""
        values = np.sort(super().sample(max(count, _N_POINTS), generator), axis=0)
        normals = generator.normal(size=values.shape).swapaxes(0, 1) @ np.linalg.cholesky(self._correlations()).mT
        ranks = normals.swapaxes(0, 1).argsort(axis=0).argsort(axis=0)
        return np.take_along_axis(values, ranks[:count], axis=0)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        blocks = row_blocks(len(self.means), _BLOCK_ROWS)
        return np.concatenate([self._of_rows(rows)._reordered(count, generator) for rows in blocks], axis=1)
