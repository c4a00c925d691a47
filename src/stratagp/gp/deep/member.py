"""One trained deep GP as it is served: its weights, and local experts for its last layer."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Cells, Rows
from stratagp.core.arrays import row_blocks
from stratagp.core.parameters import Part, replace
from stratagp.gp.deep.algebra import gathered
from stratagp.gp.deep.columns import Basis, Columns
from stratagp.gp.deep.experts import first, variance, whitener
from stratagp.gp.deep.kernel import covariance, prior_variance, random_features, squared_distances
from stratagp.gp.deep.layers import Features, looked_up, propagate
from stratagp.gp.deep.objective import least_noise
from stratagp.gp.deep.weights import Weights

Gates = Float[np.ndarray, "rows experts"]

# Kernel matrices are worked through in tiles of this many cells, which stay in the cache.
_TILE_CELLS = 1 << 15


class Marginals(NamedTuple):
    """One member's prediction. For classes, f holds their logits."""

    mean: Cells  # of f
    variance: Float[np.ndarray, "rows 1"]  # of f
    noise: Float[np.ndarray, "rows 1"]  # the variance of a new measurement around f


class Expert(NamedTuple):
    """One expert, ready to predict."""

    points: Features
    coefficients: Float[np.ndarray, "points outputs"]
    site_whitener: Float[np.ndarray, "sites sites"]
    exponent: float

    def __call__(self, w: Weights, rows: Features) -> Float[np.ndarray, "rows outputs+1"]:
        """Return the last layer's mean, and then its variance."""
        across = covariance(w, rows, self.points)[0]
        white = across[:, : len(self.site_whitener)] @ self.site_whitener.T
        return np.hstack([across @ self.coefficients, variance(prior_variance(w, rows), white, self.exponent)])


class Member(Part):
    """The prediction at a row is a weighted mean over the one or two experts whose cells it lies in or near."""

    weights: Weights  # one draw of their posterior, or its mean
    points: Rows  # pseudo-inputs, or with `keep_rows` the training rows
    centres: Float[np.ndarray, "experts places"]
    # How much further than the nearest centre, in squared distance, an expert's own may be for it to have a weight.
    reach: Float[np.ndarray, " experts"]
    held: Int[np.ndarray, "experts size"]  # each expert's points
    coefficients: Float[np.ndarray, "experts size outputs"]
    site_noise: Float[np.ndarray, "experts sites 1"]
    exponent: float  # see `experts.variance`
    prepared: tuple[Features, Float[np.ndarray, "experts sites sites"]] | None = None

    def prepare(self, columns: Columns) -> Self:
        """Work out the points' features and the sites' factors, which no file stores."""
        if self.prepared:
            return self
        points = propagate(self.weights, columns(self.points))[0]
        sites = points.take(self.held[:, : self.site_noise.shape[1]])
        return replace(self, prepared=(points, whitener(self.weights, sites, self.site_noise)))

    def expert(self, number: Any) -> Expert:
        assert self.prepared is not None
        points, whiteners = self.prepared
        held, coefficients, whitener = (gathered(part, number) for part in (self.held, self.coefficients, whiteners))
        own = points if len(self.held) == 1 else Features(*(gathered(part, held) for part in points))
        return Expert(own, coefficients, whitener, self.exponent)

    def gates(self, rows: Features) -> Gates:
        """Return each expert's weight at each row. It fades to zero a little way beyond the expert's cell."""
        distances = squared_distances(rows.places, self.centres)
        gates = np.maximum(1 - (distances - distances.min(axis=1, keepdims=True)) / self.reach, 0) ** 2
        return gates / gates.sum(axis=1, keepdims=True)

    def _served(self, gates: Gates) -> Iterator[tuple[int, Int[np.ndarray, " some"]]]:
        """Yield each expert that has a weight anywhere, with the rows at which it has."""
        experts, rows = np.nonzero(gates.T)
        numbers, starts = np.unique(experts, return_index=True)
        return zip(numbers.tolist(), np.split(rows, starts[1:]), strict=True)

    def last_layer(self, rows: Features) -> Float[np.ndarray, "rows outputs+1"]:
        """Return the weighted mean of the experts' predictions."""
        gates, result = self.gates(rows), np.zeros((len(rows.mean), self.coefficients.shape[2] + 1))
        for number, served in self._served(gates):
            expert = self.expert(number)
            for tile in row_blocks(len(served), max(_TILE_CELLS // self.held.shape[1], 64)):
                result[served[tile]] += gates[served[tile], number, None] * expert(
                    self.weights, rows.take(served[tile])
                )
        return result

    def __call__(self, basis: Basis) -> Marginals:
        w, rows = self.weights, propagate(self.weights, basis)[0]
        last = self.last_layer(rows)
        of_levels = looked_up(w["level_variances"], basis.levels) + basis.effects[:, -1:]
        noise = w["noise_factor"] * rows.noise + least_noise(w)
        return Marginals(rows.mean + w["gain"] * last[:, :-1], w["gain"] ** 2 * last[:, -1:] + of_levels, noise)

    def hidden_units(self, basis: Basis) -> Float[np.ndarray, "rows units"]:
        """Return the last hidden layer's units, in the last layer's lengthscales."""
        n_columns = len(self.weights["frequencies0"])
        return propagate(self.weights, basis)[0].smooth[:, n_columns:]

    def error_features(self, seed: list[int]) -> Callable[[Basis], Float[np.ndarray, "rows features"]]:
        """Return random features whose inner products approximate the last layer's posterior correlations.

        They are those of the prior, less what the experts make of their values at the sites (Wilson et al. 2020).
        """
        w, of_prior = self.weights, random_features(self.weights, np.random.default_rng(seed))

        def of_rows(basis: Basis) -> Float[np.ndarray, "rows features"]:
            rows = propagate(w, basis)[0]
            gates, features = self.gates(rows), of_prior(rows)
            for number, served in self._served(gates):
                expert = self.expert(number)
                sites = first(expert.points, len(expert.site_whitener))
                at_sites = of_prior(sites)
                noise = np.random.default_rng([*seed, number]).normal(size=at_sites.shape) / at_sites.shape[1] ** 0.5
                measured = expert.site_whitener @ (at_sites + np.sqrt(self.site_noise[number]) * noise)
                white = covariance(w, rows.take(served), sites)[0] @ expert.site_whitener.T
                features[served] -= gates[served, number, None] * (white @ measured)
            return features / np.linalg.norm(features, axis=1, keepdims=True)

        return of_rows
