"""Decides whether to fit an emulator, and fits it. Emulators serve exact runs, several fidelities, and curves."""

from dataclasses import Field, fields
from functools import partial

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.messages import listed
from stratagp.common.shapes import Column
from stratagp.core.batch import Batch
from stratagp.core.deadline import Deadline
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.repeats import first_rows, number_distinct, row_hashes
from stratagp.encoding.targets import Numbers
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.contracts import Context, Recipe, Simulator, Table, Trained
from stratagp.fitting.emulator.compression import without_runs
from stratagp.fitting.emulator.curves import (
    FEWEST_OUTPUTS,
    are_curves,
    coefficients,
    principal_components,
    scaled_curves,
)
from stratagp.fitting.emulator.ensembles import Judged, fit_ensemble
from stratagp.fitting.kriging import Runs
from stratagp.fitting.settings import NOISE_FREE, DeepSettings
from stratagp.likelihoods.emulated import Emulated
from stratagp.models.collapsed import MOST_RUNS, CollapsedGP
from stratagp.training import History

# More curves than this are left to the deep GP, which is quicker there.
_MOST_CURVES = 2000
# A principal component with less than this share of the first one's variance gets only the quickest kinds of GP.
_LEADING_SHARE = 0.05
_HEEDED = (
    "likelihood",
    "max_steps",
    "max_seconds",
    "random_state",
    "verbose",
    "dtype",
    "device",
    "effort",
    "early_stopping",
    "keep_rows",
    "circular",
    "text",
)


def _is_default(settings: DeepSettings, field: Field) -> bool:
    return isinstance(value := getattr(settings, field.name), int | str | None) and value == field.default


def _obstacles(settings: DeepSettings, data: Dataset, context: Context) -> list[str]:
    """List the arguments and the properties of the data that an emulator does not support."""
    given = [f.name for f in fields(DeepSettings) if f.name not in _HEEDED and not _is_default(settings, f)]
    found = {
        "this likelihood": settings.likelihood not in ("auto", "gaussian", NOISE_FREE),
        "noise_std": data.noise_std.any(),
        "limits such as '<5'": data.censoring.any(),
        # Groups are allowed with exact runs. Those have no random offsets, so the groups can only be for
        # cross-validation.
        "groups": data.groups is not None and settings.likelihood != NOISE_FREE,
        "time": data.times is not None,
        "a checkpoint": context.checkpoint is not None,
        f"more than {MOST_RUNS:,} rows": data.stream is not None or data.used.sum() > MOST_RUNS,
    }
    return given + [name for name, holds in found.items() if holds]


def emulator_recipe(settings: DeepSettings, data: Dataset, context: Context) -> Recipe | None:
    """Return an emulator's recipe if the arguments ask for one or the targets are suitable curves, or else None."""
    is_exact, obstacles = bool(settings.likelihood == NOISE_FREE), _obstacles(settings, data, context)
    if (is_asked := is_exact or data.fidelity is not None) and obstacles:
        what = f'likelihood="{NOISE_FREE}"' if is_exact else "fidelity"
        raise InputError(f"An emulator, which {what} asks for, cannot take {listed(obstacles)}.")
    may_be_curves = len(data.target_names) >= FEWEST_OUTPUTS and len(data) <= _MOST_CURVES
    if not is_asked and (obstacles or settings.likelihood != "auto" or not may_be_curves):
        return None
    has_curves = are_curves(Numbers.fit(data).encode(data)[0][data.used])
    if not (is_asked or has_curves):
        return None
    levels = (np.zeros(len(data)) if data.fidelity is None else data.fidelity)[data.used]
    if is_exact or np.ptp(levels):
        reason = "the runs are noise-free" if is_exact else "the runs have several fidelities"
    else:
        reason = "the targets are curves of a few principal components" if has_curves else "a fidelity was given"
    simulator, holds_rows = Simulator(is_exact, has_curves, levels), is_exact or settings.keep_rows
    fit = partial(fit_emulator, simulator, holds_rows)
    return Recipe(
        fit, f"An emulator was fitted, since {reason}.", trains_in_jax=False, simulator=simulator, holds_rows=holds_rows
    )


def _through_levels(
    simulator: Simulator, rows: Batch, y: Column, order: np.ndarray, deadline: Deadline, leads: bool
) -> Judged:
    """Fit one ensemble for each fidelity, cheapest first, each modelling the difference from the one before.

    The held-out means are those of the highest fidelity, with NaN at the cheaper runs.
    """
    judged, order = None, order[~np.isnan(y[order])]
    for level in np.unique(simulator.levels[order]):
        places = order[simulator.levels[order] == level]
        if simulator.is_exact:
            places = places[first_rows(number_distinct(rows.x[places].round(7)))]
        runs, noise = Runs(rows.x[places], y[places], rows.weight[places]), simulator.usual_noise
        noise = min(noise, judged.noise + 1e-9) if judged else noise
        judged = fit_ensemble(runs, noise, deadline, judged and judged.ensemble, leads)
    assert judged is not None
    held_out = np.full((2, len(y)), np.nan)
    held_out[:, places] = judged.held_out
    return judged._replace(held_out=tuple(held_out))  # type: ignore[arg-type]


def fit_emulator(simulator: Simulator, holds_rows: bool, table: Table, context: Context) -> Trained[CollapsedGP]:
    """Fit an ensemble to each target, or to each principal component of the curves."""
    rows = table.design.rows
    y, order = np.where(rows.observed, rows.y, np.nan), np.random.default_rng(context.seed).permutation(len(rows.x))
    with one_blas_thread():
        basis = principal_components(y, simulator.is_exact) if simulator.has_curves else np.eye(y.shape[1])
        latent, sizes = coefficients(y, basis) if simulator.has_curves else y, np.sum(basis**2, axis=1)
        judged = [
            _through_levels(simulator, rows, values, order, context.deadline.share(1 / (len(sizes) - place)), leads)
            for place, (values, leads) in enumerate(zip(latent.T, sizes > _LEADING_SHARE * sizes[0], strict=True))
        ]
        noise = np.array([each.noise for each in judged])
        likelihood, ensembles = Emulated(noise), [each.ensemble for each in judged]
        if simulator.has_curves:
            likelihood, of_scale = scaled_curves(rows.x, y, basis, judged, simulator.is_exact, context.deadline)
            ensembles.append(of_scale)
    errors = y - likelihood.in_targets(np.transpose([each.held_out[0] for each in judged]))
    history = History(outcome="converged", dtype="float64")
    history.leave_one_out_rmse = np.sqrt(np.nanmean(errors**2, axis=0)).tolist()
    held_out, is_judged = None, ~np.isnan(errors).any(axis=1)
    if is_judged.any() and not (simulator.has_curves or np.ptp(simulator.levels)):
        means, variances = np.transpose([each.held_out for each in judged], (1, 2, 0))[:, is_judged]
        held_out = HeldOut(row_hashes(rows.x[is_judged]), means, variances * (1 - 2 / likelihood.df))
    model = CollapsedGP(likelihood, tuple(ensembles))
    if not holds_rows:
        model = without_runs(model, table.design)
    return Trained(model, history, held_out=held_out)
