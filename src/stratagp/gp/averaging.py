"""The posterior over an exact GP's hyperparameters, for so few rows that no one value of them can be trusted.

With few rows for each input, the most probable hyperparameters explain the noise as signal. Predictions that are
averaged over samples of the hyperparameters keep that doubt.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from stratagp.common.shapes import Rows
from stratagp.core.parameters import replace
from stratagp.gp.evidence import KernelPrior, Layout, Vector
from stratagp.gp.hamiltonian import hamiltonian_samples
from stratagp.gp.kernel import Features, Hyperparameters, InputMap, matern
from stratagp.gp.posterior import Posterior
from stratagp.gp.sites import Sites
from stratagp.gp.warps import InputWarp

_LEAST_NOISE = 1e-10
# The first two parameters are the log variances v of the signal and of the noise. Each has the prior density exp(rise ×
# v) / (1 + exp(v - knee))^power, so neither comes near zero unless the data demands it. The signal may be far larger
# than the targets' variance, as for a polynomial, but the noise may not.
_VARIANCES, _NOISE = slice(2), 1
_RISES, _KNEES, _POWERS = np.array([0.3, 0.7]), np.array([1.0, 1.0]), np.array([1.2, 4.0])
# The other parameters have standard normal priors, and are multiplied by these stds to give logarithms: of the shared
# lengthscale, of each term's share of the signal's variance, and of a column's own factor within one term.
_LENGTHSCALE_STD, _TERM_STD, _OWN_STD = 0.7, 2.0, 0.5
# The typical total variance of the linear terms, of the squares and of the products, relative to the Matérn term's.
_USUAL_VARIANCES = np.array([0.2, 0.1, 0.05])
_MOST_MULTIPLIED = 10  # with more numeric features than this, only their squares are used
_NOISY_START, _EXACT_START = -2.0, -9.0
_MOST_STEPS, _SPACING = 60, 2
# The hidden layer: the bumps along each input, and the prior std of their heights, in standard deviations of the input.
_N_BUMPS, _BUMP_STD = 5, 0.25


class ResponseSurface(InputMap):
    """Gives the stationary term the warped features, and the linear term the features and some of their products."""

    warp: InputWarp
    first: Int[np.ndarray, " pairs"]
    second: Int[np.ndarray, " pairs"]

    def __call__(self, x: Rows) -> Features:
        # A square is centred and its variance halved, so that it has the same scale as a product of two features.
        is_square = self.first == self.second
        products = (x[:, self.first] * x[:, self.second] - is_square) / np.sqrt(1 + is_square)
        return Features(self.warp(x).stationary, np.hstack([x, products]))


@dataclass(frozen=True, eq=False)
class HyperPosterior:
    """The posterior over the hyperparameters of a GP whose kernel is a Matérn term plus a quadratic polynomial.

    Each column has one relevance, which all terms share.
    """

    x: Rows
    sites: Sites  # of standardised targets
    columns: Int[np.ndarray, " width"]  # the column from which each feature comes
    is_number: Bool[np.ndarray, " width"]  # whether a feature is a number, rather than a part of a category
    column_std: float  # the prior std of the logarithm of a column's relevance
    has_hidden_layer: bool = False  # whether a GP warps each numeric feature. Its weights are the last parameters

    @cached_property
    def _inputs(self) -> ResponseSurface:
        """The input map before fitting, in which the warp's shifts hold the prior std of each bump's height."""
        numbers = np.flatnonzero(self.is_number)
        warped = numbers if self.has_hidden_layer else numbers[:0]
        warp = InputWarp.identity(self.x.shape[1]).with_bumps_along(self.x, warped, _N_BUMPS, _BUMP_STD, least_range=1)
        pairs = np.triu_indices(len(numbers)) if len(numbers) <= _MOST_MULTIPLIED else np.diag_indices(len(numbers))
        return ResponseSurface(warp, numbers[pairs[0]], numbers[pairs[1]])

    @cached_property
    def _at_rows(self) -> tuple[Float[np.ndarray, "rows bumps"], Float[np.ndarray, "rows linear"]]:
        return self._inputs.warp.bumps(self.x), self._inputs(self.x).linear

    @cached_property
    def _kernel(self) -> KernelPrior:
        """A `KernelPrior` that is used only to build the kernel and its gradient. `energy` has the real prior."""
        layout = Layout(self.columns, np.arange(self._at_rows[1].shape[1]))
        return KernelPrior(2.5, layout, least_noise=_LEAST_NOISE, usual_noise=1.0)

    @cached_property
    def _to_logs(self) -> tuple[Vector, Float[np.ndarray, "logs parameters"]]:
        """The offset and the matrix that map the parameters to the kernel's log parameters."""
        _, n_columns, width, n_linear = self._kernel.sizes
        first, second = self._inputs.first, self._inputs.second
        signal, noise, lengthscale, of_matern, *others = np.eye(7 + 3 * n_columns)
        of_terms, (relevance, own_linear, own_square) = np.array(others[:3]), np.split(np.array(others[3:]), 3)
        shared = [_LENGTHSCALE_STD * lengthscale, signal + _TERM_STD * of_matern, noise, signal, 0 * signal]
        relevance = self.column_std * relevance
        linear, square = ((relevance + _OWN_STD * own)[self.columns] for own in (own_linear, own_square))
        # 0 for a linear feature, 1 for a square and 2 for a product.
        terms = np.r_[np.zeros(width, int), 1 + (first != second)]
        factors = np.vstack([linear, (square[first] + square[second]) / 2]) + _TERM_STD / 2 * of_terms[terms]
        counts = np.r_[n_columns, np.bincount(terms, minlength=3)[1:]]
        offsets = np.log(_USUAL_VARIANCES[terms] / counts[terms] * 10 * n_linear) / 2
        matrix = np.vstack([shared, relevance, np.zeros((width, len(signal))), factors])
        return np.pad(offsets, (len(matrix) - n_linear, 0)), matrix

    def _kernel_and_weights(self, parameters: Vector) -> tuple[Hyperparameters, Vector]:
        offsets, matrix = self._to_logs
        count = matrix.shape[1]
        return self._kernel.hyperparameters(offsets + matrix @ parameters[:count]), parameters[count:]

    def energy(self, parameters: Vector) -> tuple[float, Vector]:
        """Return the negative log of the evidence times the prior, and its gradient."""
        if np.abs(parameters).max() > 40:
            return 1e10, 0 * parameters
        (kernel, weights), (bumps, linear) = self._kernel_and_weights(parameters), self._at_rows
        features = Features(self.x + bumps * weights @ (shifts := self._inputs.warp.shifts), linear)
        try:
            evidence = self._kernel.evidence(kernel, kernel.scaled(features), self.sites)
        except np.linalg.LinAlgError:
            return 1e10, 0 * parameters
        by_weight = np.sum(bumps * (evidence.by_feature @ shifts.T), axis=0)
        gradient = np.concatenate([evidence.gradient @ self._to_logs[1], by_weight])
        costs, pulls, variances = parameters**2 / 2, parameters.copy(), parameters[_VARIANCES]
        costs[_VARIANCES] = _POWERS * np.logaddexp(0, variances - _KNEES) - _RISES * variances
        pulls[_VARIANCES] = _POWERS * expit(variances - _KNEES) - _RISES
        return costs.sum() - evidence.value, pulls - gradient

    def _padded(self, start: Vector) -> Vector:
        return np.pad(start, (0, self._to_logs[1].shape[1] + len(self._inputs.warp.shifts) - len(start)))

    def peak(self, start: Vector | None = None) -> tuple[Vector, float]:
        """Return the most probable parameters and their log density. `start` may lack the hidden layer's weights."""
        # The density often has one peak with noise and one without.
        starts = [np.eye(2)[_NOISE] * noise for noise in (_NOISY_START, _EXACT_START)] if start is None else [start]
        options = {"maxiter": _MOST_STEPS, "maxfun": 2 * _MOST_STEPS, "ftol": 1e-5}
        peaks = [
            minimize(self.energy, self._padded(each), jac=True, bounds=Bounds(-26, 8), options=options)
            for each in starts
        ]
        best = min(peaks, key=lambda found: found.fun)
        return best.x, -best.fun

    def samples(
        self, start: Vector, count: int, generator: np.random.Generator
    ) -> Float[np.ndarray, "count parameters"]:
        """Draw `count` parameter vectors from the posterior by Hamiltonian Monte Carlo, from `start`."""
        step = (2 + len(self.x) / 6) ** -0.5
        return hamiltonian_samples(self.energy, self._padded(start), step, count, _SPACING, generator)

    def gp(self, parameters: Vector) -> Posterior:
        """Return the exact GP with these parameters, conditioned on the rows."""
        (kernel, weights), warp = self._kernel_and_weights(parameters), self._inputs.warp
        inputs = replace(self._inputs, warp=replace(warp, shifts=warp.shifts * weights[:, None]))
        return Posterior(inputs, kernel, self.x, self.sites).prepare()


def marginals_around(
    gp: Posterior, around: Float[np.ndarray, "shifts rows width"]
) -> Float[np.ndarray, "3 shifts rows"]:
    """Return, at shifted copies of some rows, the mean of f, its variance, and its covariance with the first copy."""
    gp, shape = gp.prepare(), around.shape[:2]
    scaled, kernel = gp.scaled(around.reshape(-1, around.shape[2])), gp.kernel
    white = gp.solution.whitened(kernel.covariance(scaled, gp.scaled(gp.x))).reshape(*shape, -1)
    stationary, linear = (part.reshape(*shape, -1) for part in scaled)
    variance = kernel.variances(scaled).reshape(shape) - np.sum(white**2, axis=2)
    correlation = matern(np.sum((stationary - stationary[0]) ** 2, axis=2), kernel.smoothness)
    shared = kernel.variance * correlation + np.sum(linear * linear[0], axis=2) + 1 - np.sum(white * white[0], axis=2)
    return np.array([white @ gp.solution.white, np.maximum(variance, 1e-12), shared])
