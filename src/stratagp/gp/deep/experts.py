"""The algebra of one local expert, or of a batch of them: a sparse GP (Titsias 2009) on a few hundred points.

Where the points are the rows themselves, the expert is the exact GP. Rows enter only through sums, so an expert can
learn from any number of them, in any number of parts.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp
from stratagp.gp.deep.algebra import Square, add_to_diagonals, total, whiteners
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.kernel import covariance, prior_variance
from stratagp.gp.deep.layers import Features, propagate
from stratagp.gp.deep.objective import PerRow, Targets, noise_variance, offset_loadings, residuals
from stratagp.gp.deep.weights import Weights
from stratagp.gp.kernel import squared_distances

# This share of the prior variance that the points cannot explain at a row is added to the row's noise. With none of it,
# an expert with little noise would oscillate to pass through its rows. With all of it, it would smooth too much.
_UNEXPLAINED_SHARE = 0.2
_JITTER = 1e-9


def first(features: Features, count: int) -> Features:
    """Return the first `count` rows of each batch, such as an expert's sites: the points used for its variance."""
    return Features(*(part[..., :count, :] for part in features))


def whitener(w: Weights, points: Features, noise: PerRow | float = 0.0) -> Square:
    """Return the inverse Cholesky factor of the points' covariance, with noise added."""
    return whiteners(add_to_diagonals(covariance(w, points, points)[0], noise + _JITTER * prior_variance(w, points)))


class Points(NamedTuple):
    """An expert's inducing points, with the inverse Cholesky factor of their covariance."""

    features: Features
    whitener: Square

    @classmethod
    def of(cls, w: Weights, basis: Basis) -> Self:
        features = propagate(w, basis)[0]
        return cls(features, whitener(w, features))


class Statistics(NamedTuple):
    """The rows' sufficient statistics for the whitened values at an expert's points. They add up over sets of rows."""

    precision: Float[Array, "*batch points points"]
    shift: Float[Array, "*batch points outputs"]
    row_precision: Float[Array, "*batch 1 1"]  # the sum of the inverse variances of the rows' noise

    def __add__(self, other: "Statistics") -> "Statistics":  # type: ignore[override]
        return Statistics(*(own + more for own, more in zip(self, other, strict=True)))


def _without_offsets(w: Weights, targets: Targets, rows: Features, precisions: PerRow, values: Array) -> Array:
    """Multiply the values by the inverse of the noise covariance, which includes a random offset for each group."""
    if targets.groups is None:
        return precisions * values
    loadings = offset_loadings(w, rows)
    same_group = (targets.groups == targets.groups.mT) * (precisions * loadings).mT
    offsets = same_group @ values / (1 / w["group_variance"] + same_group @ loadings)
    return precisions * (values - loadings * offsets)


def statistics(w: Weights, points: Points, basis: Basis, targets: Targets) -> Statistics:
    """Compute the rows' sufficient statistics for an expert with these points."""
    rows = propagate(w, basis)[0]
    white, noise = covariance(w, rows, points.features)[0] @ points.whitener.mT, noise_variance(w, targets, rows)
    unexplained = xp.maximum(prior_variance(w, rows) - xp.vecdot(white, white)[..., None], 0)
    weighted = _without_offsets(w, targets, rows, 1 / (noise + _UNEXPLAINED_SHARE * unexplained), white)
    return Statistics(weighted.mT @ white, weighted.mT @ residuals(targets, rows), total(1 / noise))


def variance(prior: PerRow, white: Float[Array, "*batch rows sites"], exponent: Array | float) -> PerRow:
    """Return the posterior variance of f, from the whitened covariances with the expert's first few points.

    Those points explain less than all rows would. So the share of the prior variance that remains is raised to the
    power `exponent`. That narrows the variance near the rows, and leaves it unchanged far from them.
    """
    left = (1 - np.vecdot(white, white)[..., None] / prior).clip(1e-12, 1.0)
    return prior * left**exponent


def solve(points: Points, sums: Statistics) -> Float[Array, "*batch points outputs"]:
    """Condition the expert, and return the coefficients of the kernel at its points."""
    inner = whiteners(add_to_diagonals(sums.precision + 0, 1.0))
    return points.whitener.mT @ (inner.mT @ (inner @ sums.shift))


def site_noise(w: Weights, sites: Features, rows: Features, noise: PerRow) -> PerRow:
    """Return a noise variance for each of the points `sites`: 1 over the summed precision of the rows nearest to it."""
    nearest = np.argmin(squared_distances(rows.places, sites.places), axis=1)
    precision = np.bincount(nearest, 1 / noise[:, 0], len(sites.mean))[:, None]
    return 1 / (precision + 1e-4 / prior_variance(w, sites))


def matching_exponent(
    w: Weights, sites: Features, site_noise: PerRow, rows: Features, noise: PerRow, exact: PerRow, gates: PerRow
) -> float:
    """Return the exponent with which `variance` matches the `exact` leave-one-out variances of an expert's rows."""
    prior = prior_variance(w, rows)
    # A row's precision is part of its nearest site's. To leave the row out, that part of the site is removed.
    of_sites = whitener(w, sites, site_noise)
    white = covariance(w, rows, sites)[0] @ of_sites.T
    nearest = np.argmin(squared_distances(rows.places, sites.places), axis=1)
    of_own_site = np.vecdot(white, of_sites.T[nearest]) ** 2 / np.sum(of_sites**2, axis=0)[nearest]
    reached = variance(prior, white, 1.0) + np.minimum(site_noise[nearest] / noise, 1) * of_own_site[:, None]
    wanted, reached = (np.sum(gates * np.log(np.clip(own / prior, 1e-12, 0.999))) for own in (exact, reached))
    return float(np.clip(wanted / reached, 0.5, 4.0))
