"""Searches for a cliff, a jump in the target: the side that each run is on, and a latent GP whose sign is that side."""

from dataclasses import replace

import numpy as np

from stratagp.common.shapes import Column, Rows
from stratagp.fitting.kriging import MOST_FITTED_RUNS, Fit, Runs, Template
from stratagp.gp import Posterior
from stratagp.gp.cliff import Cliff, Sides
from stratagp.gp.evidence import Vector
from stratagp.gp.rules import Limits, propagate
from stratagp.gp.warps import InputWarp

_FEWEST_ON_A_SIDE = 3
_N_PLANES, _MOST_ROUNDS = 1500, 6
# The noise std of the latent GP, whose scale is about 1. Without it, the sites' precisions would have no bound.
_BLUR = 0.01
_N_SWEEPS = 15
_LATENT_START = np.array([-0.5, 0, 0, 2])
# A run is moved to the other side of the cliff only if that gains more than this many nats.
_FLIP_COST = 3.0


def _is_split(sides: Sides) -> bool:
    return abs(sides.sum()) <= len(sides) - 2 * _FEWEST_ON_A_SIDE


def widest_gap(y: Column) -> tuple[Sides, float]:
    """Split the targets at their widest gap. Return each one's side, and the gap as a share of their range."""
    ordered = np.sort(y)[_FEWEST_ON_A_SIDE - 1 : len(y) + 1 - _FEWEST_ON_A_SIDE]
    gap = np.diff(ordered).argmax()
    return np.where(y > ordered[gap], 1.0, -1.0), np.diff(ordered)[gap] / (np.ptp(ordered) or 1)


def _best_plane(smooth: Posterior, generator: np.random.Generator) -> Sides:
    """Return the runs' sides of the hyperplane at which a step would most improve the `smooth` GP's fit.

    The search is random, and each later round tries planes nearer to the best so far.
    """
    (whitener, white), x = smooth.solution, smooth.x
    normals = np.r_[
        np.eye(x.shape[1]).repeat(min(len(x) // 2, 50), axis=0), generator.normal(size=(_N_PLANES, x.shape[1]))
    ]
    planes = np.c_[normals, -np.sum(normals * x[generator.integers(len(x), size=len(normals))], axis=1)]
    for spread in (0.3, 0.1, 0.03, 0.0):
        sides = np.where(np.c_[x, np.ones(len(x))] @ planes.T > 0, 1.0, -1.0)
        steps = whitener @ sides
        gains = (white @ steps) ** 2 / np.sum(steps**2, axis=0)
        best = np.argmax(gains * (np.abs(sides.sum(axis=0)) <= len(x) - 2 * _FEWEST_ON_A_SIDE))
        moves = spread * np.r_[0 * planes[:1], generator.normal(size=(_N_PLANES, planes.shape[1]))]
        planes = planes[best] / np.linalg.norm(planes[best, :-1]) + moves
    return sides[:, best]


def _flip_gains(posterior: Posterior) -> Column:
    """Return the gain in each run's leave-one-out log density if it were moved to the other side of the cliff."""
    kernel, x, solution = posterior.kernel, posterior.x, posterior.solution
    precision, solved = solution.precision, solution.coefficients
    own, flipped = precision.diagonal(), posterior.scaled(np.c_[x[:, :-1], -x[:, -1]])
    across = kernel.covariance(flipped, posterior.scaled(x)) * (1 - np.eye(len(own)))
    mean, variances = solution.marginals(across, kernel.variances(flipped) + posterior.sites.noise(kernel))
    through = np.sum(across * precision, axis=1)
    errors, variances = posterior.sites.targets - mean + through * solved / own, variances + through**2 / own
    variances = np.maximum(variances, 1e-12)
    return 0.5 * (solved**2 / own - np.log(own * variances) - errors**2 / variances)


def with_sides(runs: Runs, sides: Sides) -> Runs:
    return runs._replace(x=np.c_[runs.x, sides])


def sided(template: Template) -> Template:
    warp = template.warp
    return replace(template, warp=InputWarp.scaling(np.r_[warp.stationary_scales, 1], np.r_[warp.linear_scales, 3]))


def _improved(template: Template, runs: Runs, sides: Sides) -> tuple[Sides, Fit]:
    fit = template.best_fit(with_sides(runs, sides))
    for _ in range(_MOST_ROUNDS):
        gains = _flip_gains(fit.posterior)
        flipped = np.where(gains > max(_FLIP_COST, 0.3 * gains.max()), -sides, sides)
        if np.all(flipped == sides) or not _is_split(flipped):
            break
        if (trial := template.fit(with_sides(runs, flipped), fit.parameters, 20)).evidence <= fit.evidence:
            break
        sides, fit = flipped, trial
    return sides, fit


def _latent_template(width: int, smoothness: float = 2.5) -> Template:
    # The more columns there are, the smaller the share of them that a cliff is likely to depend on.
    column_std = 0.7 * max(width / 4, 1) ** 0.5
    return Template(InputWarp.identity(width), smoothness, 0.0, least_noise=1.0, column_std=column_std)


def _latent_runs(template: Template, x: Rows, sides: Sides, parameters: Vector) -> tuple[Runs, float]:
    """Return Gaussian observations of the latent GP that approximate the sides, and their leave-one-out log score."""
    like = template.posterior(Runs(x, sides, np.full(len(x), _BLUR**-2)), parameters)
    posterior, left_out = propagate(like, Limits(0 * sides, sides), depth=1.0, n_sweeps=_N_SWEEPS)
    sites = posterior.sites
    return Runs(x, sites.targets, 1 / sites.noise(like.kernel)), float(left_out.log_chance.sum())


def cliff_of(x: Rows, sides: Sides, parameters: Vector, smoothness: float) -> Cliff:
    template = _latent_template(x.shape[1], smoothness)
    return Cliff(template.posterior(_latent_runs(template, x, sides, parameters)[0], parameters), sides)


def _latent_parameters(x: Rows, sides: Sides) -> tuple[Vector, float]:
    template, x, sides = _latent_template(x.shape[1]), x[:MOST_FITTED_RUNS], sides[:MOST_FITTED_RUNS]
    parameters = np.pad(_LATENT_START, (0, sum(template.prior.sizes) - len(_LATENT_START)))
    for _ in range(3):
        parameters = template.fit(_latent_runs(template, x, sides, parameters)[0], parameters, 15).parameters
    return parameters, _latent_runs(template, x, sides, parameters)[1]


def weighed_cliff(x: Rows, sides: Sides, fit: Fit, needed: float) -> tuple[Vector, float] | None:
    """Fit the cliff's latent GP, and return its parameters with a combined score, or None if that is ≤ `needed`.

    The score is the log evidence of `fit`, the target's GP given the sides, plus 1.5 times the latent GP's
    leave-one-out log probability of those sides.
    """
    if fit.evidence <= needed:
        return None
    parameters, score = _latent_parameters(x, sides)
    # The leave-one-out score, which is negative, ignores the cost of searching for the cliff. So it counts 1.5 times.
    return (parameters, evidence) if (evidence := fit.evidence + 1.5 * score) > needed else None


def search_sides(template: Template, runs: Runs, smooth: Fit) -> tuple[Sides, Fit, Vector] | None:
    """Return each run's side, the fit that has the sides as an input, and the latent GP's parameters.

    Return None if no cliff explains the runs better than the `smooth` fit does.
    """
    if len(runs.y) < 4 * _FEWEST_ON_A_SIDE or not np.ptp(runs.y):
        return None
    starts = widest_gap(runs.y)[0], _best_plane(smooth.posterior, np.random.default_rng(0))
    best, needed = None, smooth.evidence
    for start in filter(_is_split, starts[: 1 if abs(starts[0] @ starts[1]) == len(runs.y) else 2]):
        sides, fit = _improved(sided(template), runs, start)
        if found := weighed_cliff(runs.x, sides, fit, needed):
            best, needed = (sides, fit, found[0]), found[1]
    return best
