"""Warnings about a fit."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, xlogy

from stratagp.common.errors import DataWarning, FitWarning
from stratagp.common.messages import quoted
from stratagp.common.shapes import Column, Rows
from stratagp.core.batch import Batch
from stratagp.core.compilation import one_off
from stratagp.core.runtime import precision
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.repeats import nearest_rows
from stratagp.encoding.targets import Counts, Labels
from stratagp.fitted import FittedModel
from stratagp.fitting.contracts import HeldOutPredictions, Recipe, Trained
from stratagp.fitting.default.calibration import shaped_errors
from stratagp.fitting.discover.design import Design
from stratagp.likelihoods.multimodal import MultimodalErrors
from stratagp.likelihoods.shaped import ShapedErrors
from stratagp.models import Stack

_MOST_COMPARED_ROWS = 1000
_PERIODS = (360, 2 * np.pi, 24)
_penalty = one_off(lambda model: model.penalty())


def _wraps_around(y: Column, neighbours: Column, period: float) -> bool:
    """Return whether a target and its values at the nearest rows behave like angles with this period.

    Neighbours also lie at opposite ends of the range beside a cliff. But only an angle stays within one turn, and only
    its jumps are whole turns, give or take the usual difference between neighbours.
    """
    is_one_turn = any(start <= y.min() and y.max() <= start + period for start in (0, -period / 2))
    turns = np.abs(y - neighbours) / period
    usual = min(2 * np.quantile(np.minimum(turns, 1 - turns), 0.9), 0.2)
    n_whole_turns, n_other_jumps = np.sum(turns > 1 - usual), np.sum((turns > 0.3) & (turns <= 1 - usual))
    return bool(is_one_turn and n_whole_turns > 1 + n_other_jumps)


def warn_of_angles(x: Rows, data: Dataset) -> None:
    """Warn if a target looks like an angle or an hour, whose two ends meet. x holds the encoded training rows."""
    for name, y in zip(data.target_names, data.targets[data.used].T, strict=True) if data.labels is None else ():
        rows, span = np.flatnonzero(~np.isnan(y))[:_MOST_COMPARED_ROWS], np.nanmax(y) - np.nanmin(y)
        for period in (period for period in _PERIODS if 0.9 * period < span <= period and len(set(y[rows])) > 10):
            if _wraps_around(y[rows], y[rows][nearest_rows(x[rows], 1)[1][:, 0]], period):
                warnings.warn(
                    f"The target {quoted(name)} seems circular, with a period of {period:.4g}: similar rows lie at "
                    "both ends of its range. If so, give circular (--circular), since the ends must not be averaged.",
                    DataWarning,
                    stacklevel=5,
                )


def _beats_mean(fitted: FittedModel, rows: Batch) -> bool:
    """Return whether a regression without held-out predictions does clearly better than the targets' mean."""
    weight = rows.weight[:, None] * rows.observed
    centre = np.sum(weight * rows.y, axis=0) / weight.sum(axis=0)
    variance = np.sum(weight * (rows.y - centre) ** 2, axis=0) / weight.sum(axis=0)
    if variance.max() < 1e-12:
        return True
    # Fitting the kernel's parameters to pure noise gains about this much log-likelihood per row.
    margin = 0.005 + (4 + min(rows.x.shape[1] / 2, len(rows.x) / 5)) / len(rows.x)
    if (rmse := fitted.history.leave_one_out_rmse) is not None:
        return bool(np.any(np.array(rmse) < np.sqrt(variance) * np.exp(-margin)))
    # The ELBO penalises complexity, so overfitting alone cannot lift it above a constant's log-likelihood.
    constant = -0.5 * np.sum(weight * (np.log(2 * np.pi * (variance + 1e-12)) + 1)) / rows.weight.sum()
    if not isinstance(fitted.targets, Counts) and np.mean(fitted.history.objective[-20:]) > constant + margin:
        return True
    if fitted.n_inducing is None:
        return False
    # A sparse model's bound is loose, so a clear gain on the training rows counts too.
    rows = rows.subset(500)
    errors = rows.observed * (fitted.point_predictions(rows.x) - rows.y) ** 2
    return bool(errors.sum() < 0.8 * np.sum(rows.observed * (rows.y - centre) ** 2))


def _beats_class_shares(fitted: FittedModel, rows: Batch, kl_weight: float) -> bool:
    """Return whether a classifier without held-out predictions does clearly better than the classes' shares."""
    shares = np.bincount(rows.y[:, 0].astype(int), rows.weight) / rows.weight.sum()
    # Training may have down-weighted the KL term. The rest is subtracted here, or fitted noise would look like a gain.
    with precision(np.float64):
        unpaid = (1 - kl_weight) * float(_penalty(fitted.model)) / rows.weight.sum()
    if np.mean(fitted.history.objective[-20:]) - unpaid > xlogy(shares, shares).sum() + 0.005 + 4 / len(rows.x):
        return True
    # The bound is loose on a small table, so a clear gain on the training rows also counts.
    rows = rows.subset(500)
    codes = rows.y[:, 0].astype(int)
    right = fitted.point_predictions(rows.x)[np.arange(len(codes)), codes]
    return bool(np.log(right).mean() > 0.8 * np.log(shares[codes]).mean())


def _beats_constant_when_held_out(predictions: HeldOutPredictions, rows: Batch, classifies: bool) -> bool:
    """Return whether held-out predictions beat a constant. The margin is small, as the constant has seen all rows."""
    data = predictions.data
    if classifies:
        codes, shares = data.y[:, 0].astype(int), np.bincount(rows.y[:, 0].astype(int), rows.weight) / rows.weight.sum()
        gains = log_softmax(predictions.mean[..., 0], axis=1)[np.arange(len(codes)), codes] - np.log(shares[codes])
        # The margin allows for the calibration of the probabilities, which was fitted to these rows.
        return bool(np.average(gains, weights=data.weight) > 0.002 + 3 / len(codes))
    centre = np.average(rows.y, axis=0, weights=rows.weight[:, None] * rows.observed)
    constant = replace(predictions, mean=0 * predictions.mean + centre[:, None]).rmse
    return bool(constant.max() < 1e-6 or np.any(predictions.rmse < constant * np.exp(-0.002 - 1 / len(data.x))))


def _beats_constant_distribution(fitted: FittedModel, design: Design, trained: Trained[Any]) -> bool:
    """Return whether the inputs help to predict the target's spread or its modes, even if not its mean."""
    judged, summary = trained.predictions, trained.held_out
    if not (judged and summary and isinstance(fitted.model.likelihood, ShapedErrors | MultimodalErrors)):
        return False
    # The targets are standardised, so the constant is zero. Its error distribution is fitted as the model's was.
    data, ones = judged.data, np.ones(judged.data.y.shape[1])
    zeros, y = np.zeros((*data.y.shape, 1)), np.where(data.observed, data.y, np.nan)
    constant = shaped_errors(replace(judged, mean=zeros, variance=zeros, noise=0 * data.y), design, ones, ones)[0]
    gains = fitted.held_out_mixture(summary, np.arange(len(y))).log_prob(y)
    gains -= constant.around(zeros, ones + 0 * data.y, data.known_variance).log_prob(y)
    return bool(np.average(gains, weights=data.weight) > 0.02 + 3 * gains.std() / np.sqrt(len(y)))


def _by_precision(sites: Batch) -> Batch:
    """Weight Gaussian pseudo-observations by their precision, since an imprecise one may have an extreme target."""
    return sites._replace(weight=sites.weight / (1 + sites.known_variance[:, 0]))


def warn_of_weak_fit(fitted: FittedModel, design: Design, trained: Trained[Any], recipe: Recipe) -> None:
    """Warn if the model is not calibrated for the table's groups or times, did not converge, or learnt nothing."""
    rows, predictions = design.rows, trained.predictions
    heeds_groups = design.held_out_unit == "groups" and recipe.is_gaussian
    if design.held_out_unit != "rows" and not (predictions or heeds_groups):
        warnings.warn(
            f"This model is not calibrated on {design.held_out_unit} that it has not seen, so it may be too sure of "
            "them. The default deep GP would be.",
            FitWarning,
            stacklevel=6,
        )
    if recipe.expects_convergence and not fitted.history.converged:
        from stratagp.fitting.convergence import NotConverged

        limit = "max_seconds (--max-seconds)" if fitted.history.outcome == "time limit" else "max_steps (--max-steps)"
        warnings.warn(
            f"Training did not converge in {len(fitted.history.objective):,} steps. The model can be used, and a "
            f"larger {limit} may improve it.",
            NotConverged,
            stacklevel=6,
        )
    classifies = isinstance(fitted.targets, Labels)
    if predictions and design.reduction:
        weighted = _by_precision(predictions.data)
        has_learnt = _beats_constant_when_held_out(replace(predictions, data=weighted), weighted, False)
    elif predictions and isinstance(fitted.model, Stack):
        has_learnt = _beats_constant_when_held_out(predictions, rows, classifies)
        has_learnt = has_learnt or _beats_constant_distribution(fitted, design, trained)
    else:
        has_learnt = _beats_class_shares(fitted, rows, trained.kl_weight) if classifies else _beats_mean(fitted, rows)
    if not has_learnt:
        warnings.warn(
            "The model does not beat a constant prediction: it found no clear link from the inputs to the "
            "target. Check that rows and targets line up.",
            FitWarning,
            stacklevel=6,
        )
