"""Infers a simulator's parameters from measurements, which is known as Bayesian calibration."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations, compress
from typing import Any

import numpy as np
import polars as pl
from scipy import special, stats

from stratagp.analysis.distributions import Scores, even_scores
from stratagp.analysis.estimate import Estimate
from stratagp.analysis.measurements import Measurements
from stratagp.analysis.misfit import Misfit
from stratagp.analysis.tempering import sample_posterior
from stratagp.common.checks import check_level
from stratagp.common.errors import FitWarning, InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import resolve_name
from stratagp.common.shapes import Cells
from stratagp.core.arrays import row_blocks
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.target_columns import read_noise
from stratagp.encoding.targets import Numbers
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.models import AutoregressiveGP

_N_PRIOR_POINTS, _N_DRAWN_POINTS, _BLOCK_CELLS = 256, 8, 100_000
# The sampler is run twice with the first population size. If the results differ by this Kolmogorov-Smirnov distance, it
# is run twice more with the second.
_POPULATIONS, _MOST_DISTANCE = (160, 640), 0.2
_SURE, _MARGIN, _SHARE_BEYOND = 0.95, 0.1, 0.02
# A parameter is undetermined if its 90% interval spans this share of the prior's probability. Two parameters are
# entangled if their rank correlation exceeds the second number.
_UNDETERMINED, _ENTANGLED = 0.7, 0.95
# Warn if the inferred noise exceeds the first number times the variation in the output that the parameters can cause,
# or if the share of runs that would fail exceeds the second.
_MOST_NOISE, _MOST_FAILURES = 1.0, 0.1


@dataclass(frozen=True)
class Inference:
    """The posterior of a simulator's parameters, as `infer_parameters` returns it.

    Attributes:
        parameters: for each name, the posterior's mean, with the `lower` and `upper` ends of its interval.
        samples: a Polars frame of draws from the posterior, with a column for each parameter.
        chance_of_discrepancy: the probability that the simulator differs from the real system, whatever its parameters
            are. Before the measurements it is 0.5.
        cautions: the texts of the warnings that were given.
    """

    parameters: dict[str, Estimate]
    samples: pl.DataFrame = field(repr=False)
    chance_of_discrepancy: float
    cautions: tuple[str, ...]
    level: float
    measurements: Measurements = field(repr=False)
    scores: Scores = field(repr=False)  # the samples, on the standard normal scale of their priors


def _noise_by_cell(measured: Measurements, noise_std: Any) -> Cells:
    """Expand `noise_std` to an array (rows, targets). It may give one value for all, or one per target, row or cell."""
    (n_rows, n_targets), names = measured.values.shape, measured.fitted.targets.names
    if isinstance(noise_std, Mapping):
        by_name = {resolve_name(str(name), names): std for name, std in noise_std.items()}
        needed = compress(names, map(any, measured.is_measured.T))
        if lacking := [quoted(name) for name in needed if name not in by_name]:
            raise InputError(f"noise_std lacks {listed(lacking)}. Give one for each measured target, or none at all.")
        return np.hstack([read_noise(by_name.get(name), (n_rows, 1)) for name in names])
    if np.shape(noise_std) == (n_targets,):
        noise_std = np.tile(noise_std, (n_rows, 1))
    return read_noise(noise_std, (n_rows, n_targets))


def _misfit(measured: Measurements, noise_std: Any, prior: Scores, seed: int) -> tuple[Misfit, np.ndarray]:
    """Return the measurements' likelihood, and the std of each measured value's prediction under the prior."""
    (means, stds), cells = measured.predicted(prior), measured.is_measured
    variances = np.mean(means.var(axis=0) + np.mean(stds**2, axis=0), axis=None if measured.are_curves else 0)
    spread = np.broadcast_to(np.sqrt(variances) + 1e-9 * measured.fitted.numbers.scale.scale, cells.shape)[cells]
    noise = None if noise_std is None else _noise_by_cell(measured, noise_std)[cells]
    correlations = measured.error_correlations(prior[:_N_DRAWN_POINTS], seed), measured.discrepancy_correlations()
    return Misfit.of(measured.values[cells], noise, spread, *correlations), spread


def _sampled(measured: Measurements, misfit: Misfit, generator: np.random.Generator) -> tuple[Scores, bool]:
    """Sample the standard normal scores of the parameters, noise and discrepancy, and say whether that converged."""

    def of_block(scores: Scores) -> np.ndarray:
        mean, std = measured.predicted(scores)[..., measured.is_measured]
        return misfit.log_likelihood(mean, std, scores[:, -2:])

    def log_likelihood(scores: Scores) -> np.ndarray:
        blocks = row_blocks(len(scores), max(_BLOCK_CELLS // measured.values.size, 1))
        return np.concatenate([of_block(scores[block]) for block in blocks])

    for count in _POPULATIONS:
        runs = [sample_posterior(log_likelihood, len(measured.priors) + 2, count, generator) for _ in range(2)]
        (first, second), have_ended = zip(*runs, strict=True)
        distance = stats.ks_2samp(first[:, :-2], second[:, :-2], method="asymp").statistic.max()
        if has_converged := all(have_ended) and distance < _MOST_DISTANCE:
            break
    return generator.permutation(np.vstack([first, second])), bool(has_converged)


def _about_parameters(names: list[str], scores: Scores) -> list[str]:
    widths = np.ptp(np.quantile(special.ndtr(scores), [0.05, 0.95], axis=0), axis=0)
    cautions = []
    if vague := [quoted(name) for name, width in zip(names, widths, strict=True) if width > _UNDETERMINED]:
        cautions.append(f"The measurements leave {listed(vague)} undetermined: the interval is mostly the prior's.")
    for a, b in combinations(range(len(names)), 2):
        if abs(stats.spearmanr(scores[:, a], scores[:, b]).statistic) > _ENTANGLED:
            cautions.append(
                f"{quoted(names[a])} and {quoted(names[b])} are determined only together: each can offset the other."
            )
    return cautions


def _about_the_fit(measured: Measurements, misfit: Misfit, spread: np.ndarray, scores: Scores) -> list[str]:
    (noise, discrepancy), cautions = misfit.sizes(scores[:, -2:]), []
    is_all_noise = not misfit.is_noise_known and np.median(noise) * np.mean(misfit.unit / spread) > _MOST_NOISE
    if is_all_noise or np.mean(discrepancy > 0) > _SURE:
        size = f", by about {np.median(discrepancy / noise):.2g} times their noise" * (not is_all_noise)
        cautions.append(
            f"No parameters explain the measurements: the simulator differs from them{size}. The intervals allow for "
            "that, but the parameters may be biased. Check the units, the priors and noise_std."
        )
    rows = measured.rows(scores[:_N_PRIOR_POINTS]).reshape(-1, measured.x.shape[1])
    if (share := measured.fitted.chance_of_failure(rows).mean()) > _MOST_FAILURES:
        cautions.append(f"About {share:.0%} of runs at these parameters would fail, so the emulator extrapolates.")
    return cautions


def _about_priors(measured: Measurements, prior: Scores) -> list[str]:
    if (known := measured.fitted.known_rows) is None:
        return []
    rows = measured.rows(prior).reshape(-1, measured.x.shape[1])
    is_beyond = known.cells_beyond(rows, _MARGIN).mean(axis=0) > _SHARE_BEYOND
    return [
        f"The {'prior of' if column.name in measured.priors else 'given'} {quoted(column.name)} reaches beyond the "
        "runs, where the emulator only extrapolates. Add runs there, or narrow it."
        for column in measured.fitted.inputs.columns
        if is_beyond[list(column.features)].any()
    ]


def posterior_of(measured: Measurements, noise_std: Any, level: float, seed: int) -> Inference:
    generator, names = np.random.default_rng(seed), [*measured.priors]
    with one_blas_thread():
        misfit, spread = _misfit(
            measured, noise_std, prior := even_scores(_N_PRIOR_POINTS, len(names), generator), seed
        )
        scores, has_converged = _sampled(measured, misfit, generator)
    samples = measured.parameters(scores)
    stuck = "The sampler has not converged: two runs of it disagree. Narrow the priors."
    cautions = [*_about_priors(measured, prior), *_about_the_fit(measured, misfit, spread, scores)]
    cautions += _about_parameters(names, scores[:, :-2]) + [stuck] * (not has_converged)
    parameters = {column.name: Estimate.of(column.to_numpy(), level) for column in samples}
    return Inference(parameters, samples, float(np.mean(scores[:, -1] > 0)), tuple(cautions), level, measured, scores)


def infer_parameters(
    model: GPEstimator,
    observed: Any,
    priors: Mapping[str, Any],
    given: Any = None,
    noise_std: Any = None,
    *,
    level: float = 0.95,
    random_state: Any = 0,
) -> Inference:
    """Infer which values of some of an emulator's inputs explain measurements of the real system.

    The posterior allows for the measurements' noise, the emulator's uncertainty, and any systematic difference between
    the simulator and the real system, which is called its discrepancy.

    Args:
        model: a regressor, fitted to runs of the simulator.
        observed: a row for each measurement and a column for each target. Cells may be empty.
        priors: for each unknown input's name, `(low, high)`, a distribution of `scipy.stats`, or a list of values.
        given: the other inputs of those rows, as a frame, a dict or an array. By default they are in `observed`.
        noise_std: the measurements' standard deviation: a number, a dict by the targets' names, or an array with one
            for each target, row or cell. By default it is inferred.
        level: the probability that each interval holds.
        random_state: the seed of the sampling.

    Returns:
        Each parameter's posterior mean and interval, samples of the posterior, and the chance of a discrepancy.
    """
    fitted = fitted_model(model)
    check_level("An interval's level", level)
    if type(fitted.targets) is not Numbers or isinstance(fitted.model, AutoregressiveGP):
        raise InputError("Inferring parameters needs a regressor of plain numbers or curves, which this model is not.")
    found = posterior_of(Measurements.read(fitted, observed, priors, given), noise_std, level, seed_from(random_state))
    for caution in found.cautions:
        warnings.warn(caution, FitWarning, stacklevel=2)
    return found
