"""One trained deep GP as a model file holds it: its weights, and local experts for its last layer."""

from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.parameters import Part
from stratagp.gp.deep.columns import Basis, Columns
from stratagp.gp.deep.division import Cells, nonzero_gates
from stratagp.gp.deep.experts import whitener
from stratagp.gp.deep.kernel import covariance, random_features
from stratagp.gp.deep.layers import Features, propagate
from stratagp.gp.deep.weights import Weights


class Member(Part):
    """One trained deep GP of the default model: its weights, and the local experts of its last layer.

    Its prediction at a row is a weighted mean over the one or two experts whose cells the row lies in or near.
    `ReadyMembers` computes that.
    """

    weights: Weights  # one draw of their posterior, or its mean
    points: Rows  # pseudo-inputs, or with `keep_rows` training rows
    centres: Float[np.ndarray, "experts places"]
    # An expert has a weight at a row if the squared distance to its centre exceeds that to the nearest centre by less
    # than this.
    reach: Float[np.ndarray, " experts"]
    # The indices of each expert's points. The first ones, its sites, give its variance.
    held: Int[np.ndarray, "experts size"]
    coefficients: Float[np.ndarray, "experts size outputs"]
    site_noise: Float[np.ndarray, "experts sites 1"]
    exponent: float  # see `experts.variance`

    @property
    def cells(self) -> Cells:
        """The experts' cells, in the form that gives their weights at a row."""
        return Cells.of(self.centres, self.reach)

    def hidden_units(self, basis: Basis) -> Float[np.ndarray, "rows units"]:
        """Return the last hidden layer's units, divided by the last layer's lengthscales."""
        n_columns = len(self.weights["frequencies0"])
        return propagate(self.weights, basis)[0].smooth[:, n_columns:]

    def error_features(
        self, columns: Columns, seed: list[int]
    ) -> Callable[[Basis], Float[np.ndarray, "rows features"]]:
        """Return a function that gives random features, whose inner products approximate the posterior correlations.

        They are the prior's random features, minus the experts' prediction of them from their first few points (Wilson
        et al. 2020).
        """
        w, cells, of_prior = self.weights, self.cells, random_features(self.weights, np.random.default_rng(seed))
        n_sites = self.site_noise.shape[1]
        all_sites = propagate(w, columns(self.points[self.held[:, :n_sites].ravel()]))[0]

        @cache
        def of_expert(number: int) -> tuple[Features, Float[np.ndarray, "sites features"]]:
            """Return the expert's first few points, and the kernel coefficients that regress each random feature on
            them.
            """
            sites = all_sites.take(slice(number * n_sites, (number + 1) * n_sites))
            at_sites, inverse = of_prior(sites), whitener(w, sites, self.site_noise[number])
            noise = np.random.default_rng([*seed, number]).normal(size=at_sites.shape) / at_sites.shape[1] ** 0.5
            return sites, inverse.T @ (inverse @ (at_sites + np.sqrt(self.site_noise[number]) * noise))

        def of_rows(basis: Basis) -> Float[np.ndarray, "rows features"]:
            rows = propagate(w, basis)[0]
            gates, features = cells.gates(rows.places @ cells.axes), of_prior(rows)
            for number, served in nonzero_gates(gates):
                sites, coefficients = of_expert(number)
                across = gates[served, number, None] * covariance(w, rows.take(served), sites)[0]
                features[served] -= across @ coefficients
            return features / np.sqrt(np.vecdot(features, features))[:, None]

        return of_rows
