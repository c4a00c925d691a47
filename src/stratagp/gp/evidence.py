"""The evidence (log marginal likelihood) of an exact GP, its gradient, and the prior of the kernel's parameters."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import scipy  # Its optimisers load at first use, so a prediction does not wait for them.
from jaxtyping import Float, Int

from stratagp.core.parameters import replace
from stratagp.gp.kernel import Features, Hyperparameters, Matrix, matern_among
from stratagp.gp.sites import SiteRule, Sites, settled

Vector = Float[np.ndarray, " parameters"]
# Learnable shifts of the stationary features: each shift's direction, and its size at each row.
Moves = tuple[Float[np.ndarray, "moves stationary"], Float[np.ndarray, "rows moves"]]


class Layout(NamedTuple):
    """For each stationary and each linear feature, the index of the table's column from which it comes."""

    stationary: Int[np.ndarray, " stationary"]
    linear: Int[np.ndarray, " linear"]

    @classmethod
    def plain(cls, width: int) -> "Layout":
        return cls(np.arange(width), np.arange(width))


class Evidence(NamedTuple):
    value: float  # the log marginal likelihood
    gradient: Vector
    # The value's gradient with respect to each row's stationary features.
    by_feature: Float[np.ndarray, "rows stationary"]


@dataclass(frozen=True)
class KernelPrior:
    """Normal priors on the logarithms of the kernel's parameters.

    Each lengthscale is the product of three factors: one shared by all features, one for the column, and one for the
    feature.
    """

    smoothness: float
    layout: Layout
    column_std: float = 0.7
    feature_std: float = 0.0
    least_noise: float = 0.0
    usual_noise: float = 0.1  # the prior median of the noise variance above `least_noise`
    # The prior standard deviations of the logs of the shared lengthscale, the variance, the noise and the linear term's
    # variance. A zero fixes that parameter.
    shared_stds: tuple[float, float, float, float] = (2, 2, 30, 30)
    has_groups: bool = False

    @cached_property
    def sizes(self) -> list[int]:
        """The lengths of the parameter vector's parts: shared, per column, per feature and per linear column."""
        columns, linear = (int(groups.max(initial=-1)) + 1 for groups in self.layout)
        return [5, columns, len(self.layout.stationary), linear]

    @cached_property
    def stds(self) -> Vector:
        stds = np.repeat([0.0, self.column_std, self.feature_std, self.column_std], self.sizes)
        stds[:5] = *self.shared_stds, 3 * self.has_groups
        return stds

    @cached_property
    def _template(self) -> Hyperparameters:
        """Empty hyperparameters, which are quicker to copy than new ones are to construct."""
        return Hyperparameters(self.smoothness, np.zeros(0), 0.0, np.zeros(0), 0.0)

    def hyperparameters(self, logs: Vector) -> Hyperparameters:
        first, second, third = accumulate(self.sizes[:-1])
        scale, variance, noise, linear, between_groups = logs[:first].tolist()
        columns, features, linear_columns = logs[first:second], logs[second:third], logs[third:]
        # Standardised rows lie about √(2 × columns) apart, so the lengthscale grows with the number of columns.
        shared = scale - 0.5 * math.log(max(len(columns), 1) * (4 if self.smoothness == 0.5 else 1))
        usual_linear = 0.1 / max(len(linear_columns), 1)
        return replace(
            self._template,
            inverse_lengthscales=np.exp(shared + columns[self.layout.stationary] + features),
            variance=math.exp(variance),
            linear_variances=usual_linear * np.exp(linear + 2 * linear_columns[self.layout.linear]),
            noise=float(self.usual_noise * math.exp(noise) + self.least_noise),
            group_variance=0.1 * math.exp(between_groups) * self.has_groups,
        )

    def evidence(
        self, kernel: Hyperparameters, scaled: Features, sites: Sites, known: Matrix | float = 0.0
    ) -> Evidence:
        """Return the log marginal likelihood and its gradients, computed in the dtype of the `scaled` features.

        A `known` covariance is added to the kernel's.
        """
        stationary, linear = scaled.stationary - scaled.stationary.mean(axis=0), scaled.linear
        correlation, by_r2 = matern_among(stationary, self.smoothness)
        solution = sites.solve(linear @ linear.T.copy() + (kernel.variance * correlation + (1 + known)), kernel)
        solved = solution.coefficients.reshape(len(sites), -1)
        by_covariance = 0.5 * (solved @ solved.T - solved.shape[1] * solution.precision)

        by_r2 = by_covariance * by_r2
        by_cell = 4 * kernel.variance * (by_r2.sum(axis=1)[:, None] * stationary - by_r2 @ stationary)
        by_feature = np.sum(by_cell * stationary, axis=0)
        by_linear = np.sum(by_covariance @ linear * linear, axis=0)
        shared = [
            by_feature.sum(),
            kernel.variance * (by_covariance * correlation).sum(),
            (kernel.noise - self.least_noise) * np.sum(by_covariance.diagonal() / sites.weight),
            by_linear.sum(),
            kernel.group_variance * np.sum(by_covariance * sites.share_group()) if self.has_groups else 0,
        ]
        by_columns = np.bincount(self.layout.stationary, by_feature), 2 * np.bincount(self.layout.linear, by_linear)
        gradient = np.concatenate([shared, by_columns[0], by_feature, by_columns[1]])
        return Evidence(solution.log_evidence, gradient, by_cell * kernel.inverse_lengthscales)


def most_probable(
    prior: KernelPrior,
    features: Features,
    sites: Sites,
    start: Vector,
    moves: Moves | None = None,
    most_steps: int = 60,
    known: Matrix | float = 0.0,
) -> tuple[Vector, float]:
    """Maximise the posterior of the kernel's log parameters by L-BFGS, and return them with the log posterior.

    It uses the exact evidence, so it suits only a few rows. With `moves`, one weight for each move is fitted too. The
    weights have standard normal priors, and come after the kernel's parameters in the result.
    """
    n_logs, (stationary, linear) = sum(prior.sizes), features
    directions, heights = moves or (stationary[:0], stationary[:, :0])
    stds = np.r_[prior.stds, np.ones(len(directions))]

    def loss(scores: Vector) -> tuple[float, Vector]:
        logs, weights = np.split(units * scores, [n_logs])
        kernel, moved = prior.hyperparameters(logs), Features(stationary + heights * weights @ directions, linear)
        try:
            value, gradient, slopes = prior.evidence(kernel, kernel.scaled(moved), sites, known)
        except np.linalg.LinAlgError:
            return 1e10, 0 * scores
        gradient = np.r_[gradient, np.sum(heights * (slopes @ directions.T), axis=0)]
        pulls = units * scores / np.maximum(stds, 1e-9) ** 2
        return 0.5 * pulls @ (units * scores) - value, units * (pulls - gradient)

    units, options = np.minimum(stds, 2), {"maxiter": most_steps, "maxfun": 2 * most_steps, "ftol": 1e-6}
    start = np.pad(start, (0, len(stds) - len(start))) / np.maximum(units, 1e-9)
    found = scipy.optimize.minimize(loss, start, jac=True, bounds=scipy.optimize.Bounds(-12, 6), options=options)
    return units * found.x, -found.fun


def most_probable_under(
    rule: SiteRule,
    prior: KernelPrior,
    features: Features,
    sites: Sites,
    start: Vector,
    n_rounds: int,
    n_sweeps: int,
    n_steps: int,
) -> Vector:
    """Fit the kernel's log parameters under a likelihood that is not Gaussian, the `rule`.

    Each round updates the sites `n_sweeps` times, and then takes up to `n_steps` steps of `most_probable` on them.
    """
    logs = start
    for _ in range(n_rounds):
        kernel = prior.hyperparameters(logs)
        sites, _ = settled(kernel.upper_triangle(kernel.scaled(features)), kernel, sites, rule, n_sweeps)
        logs, _ = most_probable(prior, features, sites, logs, most_steps=n_steps)
    return logs
