"""Finding a jump: which side of it each run lies on, and the hidden GP whose sign is that side."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.special import log_ndtr

from stratagp.common.shapes import Column, Rows
from stratagp.core.linalg import inverse_factor
from stratagp.fitting.emulation.kriging import MOST_FITTED_RUNS, Fit, Form, Runs
from stratagp.fitting.members.evidence import Vector
from stratagp.models.interpolants import Kriging, Lens
from stratagp.models.kriging import Observations

Sides = Float[np.ndarray, " runs"]  # -1 or 1
_FEWEST_ON_A_SIDE = 3
_N_PLANES, _MOST_ROUNDS = 1500, 6
# Of the hidden GP, which has about unit scale. Without it the sites' precisions would have no bound.
_BLUR = 0.01
_EP_SWEEPS, _EP_DAMPING = 15, 0.6
_BOUNDARY_START = np.array([-0.5, 0, 0, 2])
# What it costs, in nats, to move a run across the boundary.
_FLIP_COST = 3.0


def _rows_and_whitener(kriging: Kriging) -> tuple[Observations, Float[np.ndarray, "runs runs"]]:
    rows = Observations(kriging.lens(kriging.x), kriging.y[:, None], kriging.weight)
    return rows, inverse_factor(kriging.posterior.kernel.with_noise(rows))


def _is_split(sides: Sides) -> bool:
    return abs(sides.sum()) <= len(sides) - 2 * _FEWEST_ON_A_SIDE


def widest_gap(y: Column) -> tuple[Sides, float]:
    """The two sides of the widest gap between the results, and its share of their range."""
    ordered = np.sort(y)[_FEWEST_ON_A_SIDE - 1 : len(y) + 1 - _FEWEST_ON_A_SIDE]
    gap = np.diff(ordered).argmax()
    return np.where(y > ordered[gap], 1.0, -1.0), np.diff(ordered)[gap] / (np.ptp(ordered) or 1)


def _best_plane(smooth: Kriging, generator: np.random.Generator) -> Sides:
    """The step across a plane that best explains what a smooth GP strains to fit. Later planes lie near the best."""
    whitener, x = _rows_and_whitener(smooth)[1], smooth.x
    normals = np.r_[
        np.eye(x.shape[1]).repeat(min(len(x) // 2, 50), axis=0), generator.normal(size=(_N_PLANES, x.shape[1]))
    ]
    planes = np.c_[normals, -np.sum(normals * x[generator.integers(len(x), size=len(normals))], axis=1)]
    for spread in (0.3, 0.1, 0.03, 0.0):
        sides = np.where(np.c_[x, np.ones(len(x))] @ planes.T > 0, 1.0, -1.0)
        steps = whitener @ sides
        gains = (whitener @ smooth.y @ steps) ** 2 / np.sum(steps**2, axis=0)
        best = np.argmax(gains * (np.abs(sides.sum(axis=0)) <= len(x) - 2 * _FEWEST_ON_A_SIDE))
        moves = spread * np.r_[0 * planes[:1], generator.normal(size=(_N_PLANES, planes.shape[1]))]
        planes = planes[best] / np.linalg.norm(planes[best, :-1]) + moves
    return sides[:, best]


def _flip_gains(kriging: Kriging) -> Column:
    """How much likelier each run's result would be on the other side, given all other runs."""
    (rows, whitener), kernel = _rows_and_whitener(kriging), kriging.posterior.kernel
    precision = whitener.T @ whitener
    solved, own = precision @ kriging.y, np.diag(precision)
    flipped = rows._replace(features=kriging.lens(np.c_[kriging.x[:, :-1], -kriging.x[:, -1]]))
    across = kernel.covariance(rows, flipped) * (1 - np.eye(len(own)))
    through = np.sum(across * precision, axis=0)
    errors = kriging.y - solved @ across + through * solved / own
    variances = kernel.variances(flipped) - np.sum((whitener @ across) ** 2, axis=0) + through**2 / own
    variances = np.maximum(variances, 1e-12)
    return 0.5 * (solved**2 / own - np.log(own * variances) - errors**2 / variances)


def with_sides(runs: Runs, sides: Sides) -> Runs:
    return runs._replace(x=np.c_[runs.x, sides])


def sided_form(form: Form) -> Form:
    scales = np.r_[form.lens.stationary_scales, 1], np.r_[form.lens.linear_scales, 3]
    return replace(form, lens=Lens(*scales, *np.zeros((3, 0, len(scales[0])))))


def _improved(form: Form, runs: Runs, sides: Sides) -> tuple[Sides, Fit]:
    fit = form.best_fit(with_sides(runs, sides))
    for _ in range(_MOST_ROUNDS):
        gains = _flip_gains(fit.kriging)
        flipped = np.where(gains > max(_FLIP_COST, 0.3 * gains.max()), -sides, sides)
        if np.all(flipped == sides) or not _is_split(flipped):
            break
        if (trial := form.fit(with_sides(runs, flipped), fit.parameters, 20)).evidence <= fit.evidence:
            break
        sides, fit = flipped, trial
    return sides, fit


def _sites(form: Form, x: Rows, sides: Sides, parameters: Vector) -> tuple[Runs, float]:
    """By expectation propagation: Gaussian observations that stand for the signs, and those signs' held-out score."""
    rows = Observations(form.lens(x), x[:, :0], sides)
    prior = form.prior.hyperparameters(parameters).covariance(rows, rows)
    precision, means = np.full(len(x), 1e-3), 1.0 * sides
    for _ in range(_EP_SWEEPS):
        whitener = inverse_factor(prior + np.diag(1 / precision))
        own = np.sum(whitener**2, axis=0)
        mean, variance = means - whitener.T @ (whitener @ means) / own, np.maximum(1 / own - 1 / precision, 1e-9)
        std = np.sqrt(variance + _BLUR**2)
        z = sides * mean / std
        ratio = np.exp(-0.5 * z**2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        bend = ratio * (z + ratio) / std**2
        new = np.maximum(bend / np.maximum(1 - variance * bend, 1e-9), 1e-6)
        natural = new * mean + (1 + variance * new) * sides * ratio / std
        natural = _EP_DAMPING * natural + (1 - _EP_DAMPING) * precision * means
        precision = _EP_DAMPING * new + (1 - _EP_DAMPING) * precision
        means = natural / precision
    return Runs(x, means, precision), float(log_ndtr(z).sum())


def _boundary_form(width: int, smoothness: float = 2.5) -> Form:
    return Form(Lens.plain(width), smoothness, 0.0, least_noise=1.0, column_std=0.7)


def boundary_of(x: Rows, sides: Sides, parameters: Vector, smoothness: float) -> Kriging:
    form = _boundary_form(x.shape[1], smoothness)
    return form.kriging(_sites(form, x, sides, parameters)[0], parameters)


def _boundary_parameters(x: Rows, sides: Sides) -> tuple[Vector, float]:
    form, x, sides = _boundary_form(x.shape[1]), x[:MOST_FITTED_RUNS], sides[:MOST_FITTED_RUNS]
    parameters = np.pad(_BOUNDARY_START, (0, sum(form.prior.sizes) - len(_BOUNDARY_START)))
    for _ in range(3):
        parameters = form.fit(_sites(form, x, sides, parameters)[0], parameters, 15).parameters
    return parameters, _sites(form, x, sides, parameters)[1]


def find_jump(form: Form, runs: Runs, smooth: Fit) -> tuple[Sides, Fit, Vector] | None:
    """The runs' sides, the fit that knows them, and the boundary's parameters. None if a jump explains no more."""
    if len(runs.y) < 4 * _FEWEST_ON_A_SIDE or not np.ptp(runs.y):
        return None
    starts = widest_gap(runs.y)[0], _best_plane(smooth.kriging, np.random.default_rng(0))
    best, needed = None, smooth.evidence
    for start in filter(_is_split, starts[: 1 if abs(starts[0] @ starts[1]) == len(runs.y) else 2]):
        sides, fit = _improved(sided_form(form), runs, start)
        if fit.evidence > needed:
            parameters, score = _boundary_parameters(runs.x, sides)
            # A held-out score leaves out what it cost to find the boundary at all.
            if (evidence := fit.evidence + 1.5 * score) > needed:
                best, needed = (sides, fit, parameters), evidence
    return best
