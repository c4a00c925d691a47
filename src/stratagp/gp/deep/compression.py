"""Stores conditioned experts on pseudo-inputs, to make a `Member` that predicts quickly and holds no training row.

A lone expert is conditioned on the pseudo-inputs themselves, and keeps them all. Each of several experts is an exact GP
on its rows. It keeps only the few pseudo-inputs that it needs to reproduce its mean inside its own cell.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.linalg import qr

from stratagp.common.shapes import Rows
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.conditioning import Experts, Solved
from stratagp.gp.deep.division import assign, gate
from stratagp.gp.deep.experts import matching_exponent, site_noise, variance, whitener
from stratagp.gp.deep.kernel import covariance, prior_variance, with_constant
from stratagp.gp.deep.layers import Features, propagate
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import PerRow, least_noise
from stratagp.gp.deep.pruning import SIZES, Coefficients, LeastSquares, Ranking, sufficient_size

# An expert's variance is computed from its first points, called its sites. These are their most for a regression's only
# expert, and for any other. With many experts, that variance is a small part of an error bar, so few points will do.
_MOST_LONE_SITES, _N_SITES = 384, 48
# The number of points that every expert keeps is decided on this many experts.
_N_TRIED = 8
# An error at a row counts this many times as much as one at a pseudo-input, since new rows are more like the rows.
_ROW_WEIGHT = 16.0
_MOST_CANDIDATES = 352  # for each expert. The cost of choosing among them grows with their square
# At an expert's own rows, its posterior variance may be at most this many times the prior variance of the Matérn terms.
_MOST_VARIANCE = 3.0

Solver = Callable[[slice], Iterator[Solved]]


class _Stored(NamedTuple):
    """The parts of a `Member` that belong to one expert."""

    held: Int[np.ndarray, " size"]
    coefficients: Coefficients
    site_noise: PerRow
    exponent: float


class _Offer(NamedTuple):
    """One conditioned expert, and the points in and near its cell on which it may be stored."""

    expert: Solved
    held: Int[np.ndarray, " candidates"]
    candidates: Features
    gates: PerRow

    def ranking(self, count: int, leading: Sequence[int] = ()) -> Ranking:
        """Rank the candidates by how much each reduces the error of the expert's mean, relative to its error bars.

        The `leading` candidates come first, whatever they gain.
        """
        expert, w, n_candidates = self.expert, self.expert.w, len(self.held)
        served = np.flatnonzero(expert.gates)
        probes = Features(*map(np.vstack, zip(self.candidates, expert.rows.take(served), strict=True)))
        across = covariance(w, probes, self.candidates)[0]
        means = covariance(w, probes, expert.points)[0] @ expert.coefficients
        variances = probes.noise + least_noise(w) + expert.exact_variance.mean()
        weights = np.vstack([self.gates, _ROW_WEIGHT * expert.gates[served]]) / variances
        # The error is measured at the probes. Give them the same total weight as all rows that the expert serves.
        weights *= np.sum(expert.gates / (expert.noise + expert.exact_variance)) / weights.sum()
        roots = np.sqrt(weights[inside := np.flatnonzero(weights)])
        # A penalty on the error's norm under the kernel keeps it small between the probes too.
        ridge = weights[inside].mean() * (0.015 * w["step_variance"].item() + 3e-5 * w["smooth_variance"].item())
        penalty = ridge * across[:n_candidates], ridge * means[:n_candidates]
        return Ranking.of(LeastSquares(roots * across[inside], roots * means[inside], *penalty), count, leading)

    def pruned(self, ranking: Ranking, size: int) -> _Stored:
        """Return the expert on its first `size` points. They are ranked again if they leave too large a variance.

        The mean is best reproduced by points that agree in a column that does not matter. They say nothing of the
        slope along it, whose prior variance can be huge. Points that span all slopes must then lead the ranking.
        """
        if not self._pins_slopes(ranking.order[: min(size, _N_SITES)]):
            ranking = self.ranking(size, self._spanning(min(size, _N_SITES) // 2))
        kept = ranking.order[:size]
        return _stored(self.expert, self.held[kept], ranking.coefficients(size), self.candidates.take(kept[:_N_SITES]))

    def _pins_slopes(self, chosen: Int[np.ndarray, " sites"]) -> bool:
        """Return whether conditioning on these candidates keeps the variance at the rows within `_MOST_VARIANCE`."""
        expert, w, sites = self.expert, self.expert.w, self.candidates.take(chosen)
        rows, noise = expert.rows.take(np.flatnonzero(expert.gates)), site_noise(w, sites, expert.rows, expert.noise)
        left = variance(prior_variance(w, rows), covariance(w, rows, sites)[0] @ whitener(w, sites, noise).T, 1.0)
        return bool(np.all(left <= _MOST_VARIANCE * (w["smooth_variance"] + w["step_variance"]) * rows.amplitude**2))

    def _spanning(self, count: int) -> list[int]:
        """Return up to `count` candidates that best span the linear features, by a QR decomposition with pivoting."""
        features = self.gates * with_constant(self.candidates.linear)
        return qr(features.T, mode="r", pivoting=True)[1][: min(count, features.shape[1])].tolist()


def _stored(expert: Solved, held: Int[np.ndarray, " size"], coefficients: Coefficients, sites: Features) -> _Stored:
    """Return the expert with this mean, and with its variance computed from the `sites`."""
    noise = site_noise(expert.w, sites, expert.rows, expert.noise)
    exponent = matching_exponent(expert.w, sites, noise, expert.rows, expert.noise, expert.exact_variance, expert.gates)
    return _Stored(held, coefficients, noise, exponent)


def _pruned(experts: Experts, solved: Solver, candidates: Basis) -> list[_Stored]:
    """Store each expert on the same number of the candidates. The first few experts decide what that number is."""
    w, backend = experts.w, experts.backend
    offered = assign(w, candidates, experts.centres, backend.map, _MOST_CANDIDATES)

    def offers(batch: slice) -> Iterator[_Offer]:
        for number, expert in enumerate(solved(batch), batch.start):
            held, gates = offered.rows[number], gate(offered.margins[number, :, None], experts.reach[number])
            yield _Offer(expert, held, propagate(w, candidates.take(held))[0], gates)

    def ranked(batch: slice) -> list[tuple[_Offer, Ranking]]:
        return [(offer, offer.ranking(min(SIZES[-1], len(offer.held)))) for offer in offers(batch)]

    def pruned(batch: slice) -> list[_Stored]:
        return [offer.pruned(offer.ranking(size), size) for offer in offers(batch)]

    n_first = -(-_N_TRIED // backend.experts_at_once)
    tried = [*chain(*backend.map(ranked, experts.batches[:n_first]))]
    size = sufficient_size([ranking for _, ranking in tried[:_N_TRIED]])
    others = chain(*backend.map(pruned, experts.batches[n_first:]))
    return [*(offer.pruned(ranking, size) for offer, ranking in tried), *others]


def compressed(experts: Experts, solved: Solver, points: Rows, basis: Basis) -> Member:
    """Return the member that stores the `solved` experts on these points, whose `basis` is given too."""
    if len(experts.centres) > 1:
        stored = _pruned(experts, solved, basis)
    else:
        (lone,), n_sites = solved(slice(0, 1)), _MOST_LONE_SITES if experts.w["bias"].size == 1 else _N_SITES
        stored = [_stored(lone, np.arange(len(points)), lone.coefficients, lone.points.take(slice(n_sites)))]
    held, coefficients, of_sites, exponents = map(np.array, zip(*stored, strict=True))
    used, places = np.unique(held, return_inverse=True)
    held, exponent = places.reshape(held.shape).astype(np.int32), float(np.mean(exponents))
    return Member(experts.w, points[used], experts.centres, experts.reach, held, coefficients, of_sites, exponent)
