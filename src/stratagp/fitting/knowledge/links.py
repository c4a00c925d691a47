"""Fits the likelihoods of counts, amounts, successes, lifetimes and two classes.

Each row is first approximated by a Gaussian observation of f, a site, to which a regression can be fitted. The
likelihood's own parameters are then fitted to held-out predictions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from jaxtyping import Int
from scipy.optimize import minimize
from scipy.special import logit

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.batch import Batch
from stratagp.fitting.discover.pilot import Pilot
from stratagp.gp import Sites
from stratagp.gp.projection import Projection
from stratagp.gp.rules import Limits, Tallies
from stratagp.gp.solution import Normals
from stratagp.likelihoods.base import Draws
from stratagp.likelihoods.linked import Direction, Exposure, Lifetime, Linked, Logistic, Trials
from stratagp.likelihoods.mixtures import total_variance
from stratagp.likelihoods.wrapped import WrappedMixture

AnyLinked = TypeVar("AnyLinked", bound=Linked)
_MOST_PILOT_ROWS, _N_POINTS, _MOST_FITTED_ROWS, _N_SWEEPS = 6000, 128, 4000, 4
_MOST_ROUNDS, _SETTLED_SCATTER = 3, 1.5
_FIRST_DEPTH = 0.5
_LOGIT_UNIT = 2.0


def exposure_likelihood(y: Column, sizes: Column, is_whole: bool) -> Exposure:
    """Return the likelihood of a constant rate, from which a fit starts."""
    rate = (y.sum() or 0.5) / sizes.sum()
    squares, typical = np.sum((y - rate * sizes) ** 2), np.mean(y[y > 0]) if y.any() else 1.0
    unit = np.clip(np.sqrt(squares / np.sum((rate * sizes) ** 2)), 1e-4, 1)
    scatter = max(squares / (y.sum() or 1), 1e-12 * typical) * (0.05 if is_whole else 0.5)
    logs = np.log([1, 0.05 * unit**2, scatter, typical * (1e-9 if y.all() else 1)])
    return Exposure(float(np.log(rate)), float(unit), logs, is_whole)


def trials_likelihood(y: Column, sizes: Column) -> Trials:
    share = (y.sum() + 0.5) / (sizes.sum() + 1)
    unit = np.clip(np.linalg.norm(y - share * sizes) / np.linalg.norm(sizes * share * (1 - share)), 1e-3, _LOGIT_UNIT)
    return Trials(float(logit(share)), float(unit), np.log([1, 0.02 * unit**2]))


def logistic_likelihood(y: Column, n_trials: float) -> Logistic:
    """Return the likelihood of a constant chance, from which a fit starts."""
    return Logistic(float(logit((y.sum() + 0.5) / (n_trials + 1))), _LOGIT_UNIT, np.zeros(1))


def lifetime_likelihood(y: Column, censoring: Column) -> Lifetime:
    unit = max(np.log(y[censoring <= 0]).std(), 0.1 * np.log(y).std(), 1e-3)
    return Lifetime(float(np.log(y).mean() + unit * censoring.mean()), float(unit), np.log([1, 0.6 * unit, 0.2]))


def fitted(
    likelihood: AnyLinked,
    mean: Draws,
    variance: Draws,
    known: Cells,
    rows: Batch,
    censoring: Cells,
    prior_stds: Sequence[float] = (),
) -> AnyLinked:
    """Return the likelihood with its most probable parameters, given the held-out mean and variance of f.

    `prior_stds` replace the prior standard deviations of those parameters.
    """
    some = slice(None, None, -(-len(mean) // _MOST_FITTED_ROWS))
    mean, variance, rows, censoring = mean[some], variance[some], rows.take(some), censoring[some]
    stds = np.array(prior_stds or likelihood.prior_stds)

    def loss(scores: np.ndarray) -> float:
        moved = likelihood.moved(stds * scores)
        if isinstance(moved, Logistic):
            chances = moved.probabilities(mean.mean(axis=2), total_variance(mean, variance) + known)
            logs = np.log(chances[np.arange(len(chances)), rows.y[:, 0].astype(int)])
        else:
            mixture = moved.predict(mean, variance, known)  # type: ignore[attr-defined]
            logs = (WrappedMixture(mixture) if isinstance(moved, Direction) else mixture).log_prob(rows.y, censoring)
        return (scores @ scores / 2 - rows.weight @ np.nan_to_num(logs, nan=-1e3, neginf=-1e3)) / len(logs)

    with np.errstate(all="ignore"):
        found = minimize(loss, 0 * stds, bounds=[(-5, 5)] * len(stds), options={"eps": 1e-4, "maxiter": 40})
    return likelihood.moved(stds * found.x)


def _rule(likelihood: Linked, rows: Batch, log_sizes: Cells, censoring: Cells) -> Limits | Tallies:
    centre, unit, y = likelihood.centre, likelihood.unit, rows.y[:, 0]
    if isinstance(likelihood, Lifetime):
        return Limits((np.log(y) - centre) / unit, censoring[:, 0])
    # Quasi-likelihood: a total with φ times the Poisson variance counts as 1 / φ as many events.
    weight = rows.weight / (likelihood.scatter if isinstance(likelihood, Exposure) else 1)
    are_trials = not isinstance(likelihood, Exposure)
    return Tallies(weight * y, weight * np.exp(log_sizes[:, 0]), centre + 0 * y, unit, are_trials)


def _first_sites(rule: Limits | Tallies, rows: Batch, groups: Int[np.ndarray, " rows"] | None, at: Normals) -> Sites:
    if isinstance(rule, Limits):
        return rule.first_sites(_FIRST_DEPTH, rows.weight, groups)
    return rule.sites_given(at, rows.weight, groups)


@dataclass(frozen=True)
class SitePilot:
    """A quick sparse GP for a non-Gaussian likelihood, with which any row can be turned into a Gaussian observation."""

    likelihood: Linked  # the one from which the sites were made
    projection: Projection
    weights: Column  # the mean of f is the projection's features times these
    variance: float  # the average leave-one-out variance of f
    rows: Int[np.ndarray, " some"]  # the indices of the sampled rows to which it was fitted
    sites: Sites
    left_out: Column  # the mean of f at each of those rows, given the others

    @classmethod
    def fit(
        cls,
        likelihood: AnyLinked,
        categories: Sequence[range],
        rows: Batch,
        log_sizes: Cells,
        censoring: Cells,
        groups: Int[np.ndarray, " rows"] | None,
        seed: int,
    ) -> tuple[Self, AnyLinked]:
        """Fit the GP, and return it with the likelihood refitted to its leave-one-out predictions."""
        some = rows.sampled(_MOST_PILOT_ROWS, seed)
        rows, log_sizes, censoring, first = rows.take(some), log_sizes[some], censoring[some], likelihood
        groups, pilot, width = None if groups is None else groups[some], None, likelihood.n_functions(1)
        for _ in range(_MOST_ROUNDS):
            rule = _rule(likelihood, rows, log_sizes, censoring)
            sites = _first_sites(rule, rows, groups, Normals(np.zeros(len(some)), np.full(len(some), 0.3)))
            pilot = Pilot.fit(rows.x, sites, categories, rule=rule, like=pilot)
            projection = Projection.onto(pilot.inputs, pilot.kernel, rows.x[:_N_POINTS])
            features = projection.features(rows.x)
            weights, left_out = projection.regression(*features, sites)
            for _ in range(_N_SWEEPS):
                sites = rule.updated(sites, left_out, pilot.kernel)
                weights, left_out = projection.regression(*features, sites)
            of_f = np.maximum(left_out.variance - sites.noise(pilot.kernel), 0)
            mean, variance = (np.c_[pair][:, :width, None] for pair in ((left_out.mean, log_sizes), (of_f, 0 * of_f)))
            suited = fitted(first, mean, variance, np.zeros((1, 1)), rows, censoring)
            result = cls(likelihood, projection, weights, float(of_f.mean()), some, sites, left_out.mean)
            change = getattr(suited, "scatter", 1) / getattr(likelihood, "scatter", 1)
            if 1 / _SETTLED_SCATTER < change < _SETTLED_SCATTER:
                break
            likelihood = first.moved(np.r_[0, 0, suited.logs - first.logs])
        return result, suited

    def means(self, x: Rows, own: Int[np.ndarray, " own"] | None = None) -> Column:
        """Return the mean of f at x.

        If x includes the rows that were given to `fit`, `own` has their indices in x. They then get leave-one-out
        means.
        """
        mean = by_blocks(lambda block: self.projection.features(block)[0] @ self.weights, x)
        if own is not None:
            mean[own[self.rows]] = self.left_out
        return mean

    def observations(self, rows: Batch, log_sizes: Cells, censoring: Cells, are_own: bool = False) -> Batch:
        """Return the rows as Gaussian observations of f.

        `are_own` says that they are the rows that were given to `fit`.
        """
        rule, kernel = _rule(self.likelihood, rows, log_sizes, censoring), self.projection.kernel
        mean, spread = self.means(rows.x), self.variance + kernel.group_variance + kernel.noise / rows.weight
        sites = _first_sites(rule, rows, None, Normals(mean, spread))
        for _ in range(_N_SWEEPS if isinstance(rule, Limits) else 0):
            sites = rule.updated(sites, Normals(mean, spread + sites.variance), kernel)
        if are_own:
            sites.targets[self.rows], sites.variance[self.rows] = self.sites.targets, self.sites.variance
        # A `Batch` divides all of its noise by the weight. A site's variance is already divided, so that is undone.
        return rows._replace(y=sites.targets[:, None], known_variance=(sites.variance * rows.weight)[:, None])
