"""The last layer's kernel, and its gradient.

k(a, b) = amplitude(a) amplitude(b) [v₁ (1 + r + r²/3) exp(-r) + v₂ exp(-s)] + linear(a)·linear(b) + 1/2.
The first term is Matérn's of smoothness 5/2, in the distance r between the rows' smooth features. The second is
Matérn's of smoothness 1/2, in the distance s between their step features.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.linalg import left_factor, right_factor
from stratagp.core.namespace import sine, xp
from stratagp.gp.deep.algebra import total
from stratagp.gp.deep.layers import Features, Matrix
from stratagp.gp.deep.weights import Weights
from stratagp.gp.kernel import FARTHEST

Covariance = Float[Array, "*batch rows others"]
PullBack = Callable[[Covariance], tuple[Weights, Features]]

_CONSTANT = 0.5
# Added to every squared distance. It keeps the rough term's slope finite, and the kernel positive definite.
SHIFT = 1e-5


class MaternTerms(NamedTuple):
    """The kernel's two Matérn correlations, with the intermediate values that their gradient reuses."""

    smooth: Covariance
    steps: Covariance
    r: Covariance
    s: Covariance
    decay: Covariance  # exp(-r)


def matern_terms(smooth_squares: Covariance, step_squares: Covariance) -> MaternTerms:
    """Return both correlations, from squared distances to which `SHIFT` has been added."""
    r, s = (xp.sqrt(squares.clip(SHIFT, FARTHEST**2)) for squares in (smooth_squares, step_squares))
    decay = xp.exp(-r)
    return MaternTerms((1 + r * (1 + r * (1 / 3))) * decay, xp.exp(-s), r, s, decay)


def with_constant(linear: Matrix) -> Matrix:
    """Append a constant feature to the linear features, which adds the kernel's constant term."""
    return xp.concatenate([linear, _CONSTANT**0.5 * xp.ones_like(linear[..., :1])], axis=-1)


def _through_distances(pulls: Covariance, points: Matrix) -> Matrix:
    """Turn a gradient with respect to pairwise distances into one with respect to the points.

    `pulls` holds minus the gradient with respect to each distance, divided by that distance.
    """
    return 2 * (pulls @ points - pulls.sum(axis=-1, keepdims=True) * points)


def covariance(w: Weights, a: Features, b: Features) -> tuple[Covariance, PullBack]:
    """Return the covariance between two sets of rows, and a function that backpropagates a gradient through it.

    That function needs a = b and a symmetric gradient. It returns the gradients with respect to the kernel's variances
    and to the features, with zeros for the mean and the noise.
    """
    smooth, steps, r, s, decay = matern_terms(
        left_factor(a.smooth, SHIFT) @ right_factor(b.smooth), left_factor(a.steps, SHIFT) @ right_factor(b.steps)
    )
    stationary = w["smooth_variance"] * smooth + w["step_variance"] * steps
    amplitudes = a.amplitude * b.amplitude.mT

    def pull_back(by_covariance: Covariance) -> tuple[Weights, Features]:
        by_stationary = by_covariance * amplitudes
        gradient = {
            "smooth_variance": total(xp.vecdot(by_stationary, smooth)[..., None]),
            "step_variance": total(xp.vecdot(by_stationary, steps)[..., None]),
        }
        return gradient, Features(
            smooth=w["smooth_variance"] / 3 * _through_distances((1 + r) * decay * by_stationary, a.smooth),
            steps=w["step_variance"] * _through_distances(by_stationary * steps / s, a.steps),
            linear=2 * (by_covariance @ a.linear),
            mean=0 * a.mean,
            noise=0 * a.noise,
            amplitude=2 * xp.vecdot(by_stationary, stationary)[..., None] / a.amplitude,
        )

    return stationary * amplitudes + with_constant(a.linear) @ with_constant(b.linear).mT, pull_back


def prior_variance(w: Weights, a: Features) -> Float[Array, "*batch rows 1"]:
    """Return the diagonal of `covariance`."""
    r = SHIFT**0.5
    stationary = (w["smooth_variance"] * (1 + r + r * r / 3) + w["step_variance"]) * math.exp(-r)
    return stationary * a.amplitude**2 + xp.vecdot(a.linear, a.linear)[..., None] + _CONSTANT


def random_features(w: Weights, generator: np.random.Generator, count: int = 512) -> Callable[[Features], Matrix]:
    """Return a function from rows to Fourier features, whose inner products approximate `covariance`."""
    # A Matérn kernel's spectrum is Student's t, with twice its smoothness as the degrees of freedom. The rough term
    # gets the smooth one's too, since a draw would otherwise have no slope.
    smooth, steps = (
        generator.normal(size=(w[scales].size, count)) / np.sqrt(generator.chisquare(5, count))
        for scales in ("smooth_scales", "step_scales")
    )
    phases = generator.uniform(0, 2 * np.pi, 2 * count) + np.pi / 2
    heights = np.sqrt(2 / count * np.repeat([w["smooth_variance"].item(), w["step_variance"].item()], count))

    def of_rows(a: Features) -> Matrix:
        waves = sine(np.hstack([a.smooth @ smooth, a.steps @ steps]) + phases)
        return np.hstack([a.amplitude * heights * waves, with_constant(a.linear)])

    return of_rows
