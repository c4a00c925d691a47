"""Cross-validating a constant, two baselines, shallow GPs and deep GPs on the same folds."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from stratagp.common.errors import DataWarning, FitWarning, InputError
from stratagp.common.shapes import Column
from stratagp.encoding import InputEncoder
from stratagp.encoding.folds import Fold, group_folds, time_folds
from stratagp.encoding.repeats import describe_repeats, find_repeats
from stratagp.encoding.row_labels import read_fidelity, read_groups, read_times, with_events
from stratagp.encoding.target_columns import read_numbers
from stratagp.estimators import DeepGPClassifier, DeepGPRegressor, ExactGPRegressor, SparseGPRegressor
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.regressor import GPRegressor
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.reports.assessment import NumberAssessment, assess
from stratagp.reports.baselines import BASELINES, baseline_predictions
from stratagp.reports.scores import Scores

CONSTANT = "constant"
_DEEP = ("deep GP, 2 layers", "deep GP, 3 layers")
STREAMING = ("1 layer", *_DEEP)
ALL_LEVELS = "all fidelities"
_MOST_EXACT_ROWS, _INNER_FOLDS = 2000, 3
Indices = Int[np.ndarray, " rows"]
Candidate = GPRegressor | DeepGPClassifier
# For each model and score, the value in each fold.
Results = dict[str, dict[str, list[float]]]


def candidates(
    classifies: bool, n_rows: int, seed: int, max_steps: int | None, bounds: Any = None
) -> dict[str, Candidate]:
    """Return the GPs to compare, by name. The one-layer GP is fitted like the deep ones, so only the depth differs."""
    deep = DeepGPClassifier if classifies else DeepGPRegressor
    models: dict[str, Candidate] = {}
    if not classifies:
        if n_rows <= _MOST_EXACT_ROWS:
            models["exact GP"] = ExactGPRegressor()
        models["sparse GP"] = SparseGPRegressor()
    models |= {name: deep(n_layers=depth) for depth, name in enumerate(STREAMING, 1)}
    limit = {"max_steps": max_steps} if max_steps else {}
    limit |= {} if bounds is None else {"bounds": bounds}
    return {name: model.set_params(random_state=seed, **limit) for name, model in models.items()}


def fidelity_candidates(models: dict[str, Candidate]) -> dict[str, Candidate]:
    """Return the GPs to compare for runs of several fidelities. Only the deep GP sees the cheaper runs."""
    exact = {"exact GP, highest fidelity alone": models["exact GP"]} if "exact GP" in models else {}
    return exact | {ALL_LEVELS: models[_DEEP[0]].set_params(n_layers=None)}


def _class_scores(classes: np.ndarray, chances: Float[np.ndarray, "rows classes"], test: pl.Series) -> Scores:
    """Score a baseline's probabilities. As for a GP, rows of a class that it has never seen are left out."""
    is_class = test.to_numpy()[:, None] == classes
    chances, is_class = chances[is_class.any(axis=1)], is_class[is_class.any(axis=1)]
    confidence, is_right = chances.max(axis=1), chances.argmax(axis=1) == is_class.argmax(axis=1)
    gaps = np.bincount(np.minimum((10 * confidence).astype(int), 9), is_right - confidence)
    scores = {
        "log_likelihood": float(np.log(chances[is_class].clip(1e-300)).mean()),
        "accuracy": float(is_right.mean()),
        "ece": round(float(np.abs(gaps).sum() / len(chances)), 12),
    }
    is_ranked = is_class.any(axis=0) & ~is_class.all(axis=0) & (np.ptp(chances, axis=0) > 0)
    aucs = [roc_auc_score(is_class[:, code], chances[:, code]) for code in np.flatnonzero(is_ranked)]
    return scores | ({"auc": float(np.mean(aucs))} if aucs else {})


def _normal_scores(mean: Column, variance: float, test: pl.Series, event: pl.Series | None) -> Scores:
    """Score a baseline's means as normal distributions that all have one variance."""
    y, censoring = with_events(read_numbers(test, len(test))[1], event)
    normal = NormalMixture(mean[:, None, None], np.full((1, 1, 1), variance or 1e-12))
    scores = {"log_likelihood": float(normal.log_prob(y, censoring).mean())}
    if (is_exact := censoring == 0).any() and event is None:
        scores["rmse"] = float(np.sqrt(np.mean((y - mean[:, None])[is_exact] ** 2)))
        scores["crps"] = float(normal.crps(y)[is_exact].mean())
        scores["coverage_90"] = float(np.mean(np.abs(normal.cdf(y) - 0.5)[is_exact] <= 0.45))
    return scores


@dataclass(frozen=True)
class Study:
    """The rows to compare on, each of which has a target."""

    X: pl.DataFrame
    y: pl.Series
    classifies: bool
    groups: pl.Series | None = None
    time: pl.Series | None = None
    fidelity: pl.Series | None = None
    event: pl.Series | None = None
    baselines: tuple[str, ...] = field(default=(), kw_only=True)  # The names of the baselines that suit the target.

    @property
    def _is_highest(self) -> np.ndarray:
        levels = read_fidelity(self.fidelity, len(self.y))[0]
        return np.ones(len(self.y), bool) if levels is None else levels == levels.max()

    def folds(self, n_folds: int, seed: int) -> tuple[list[Fold], str]:
        """Return the folds, and a sentence on what they keep apart."""
        if not (is_highest := self._is_highest).all():
            places = np.random.default_rng(seed).permutation(np.flatnonzero(is_highest))
            parts = [np.isin(np.arange(len(self.y)), part) for part in np.array_split(places, n_folds) if len(part)]
            return [Fold(~test, test) for test in parts], "Only runs of the highest fidelity are left out."
        if (n_rows := len(self.y)) < 2 * n_folds:
            raise InputError(f"{n_rows} rows are too few for {n_folds} folds. Each fold needs at least 2.")
        labels, times = read_groups(self.groups, n_rows), read_times(self.time, n_rows)
        groups = None if labels is None else np.unique(labels.astype(str), return_inverse=True)[1]
        if times is not None:
            return list(time_folds(times, groups, n_folds)), "Each fold is predicted from the rows before it."
        if groups is not None:
            return list(group_folds(groups, n_folds, seed)), "Whole groups are left out."
        y = None if self.classifies else read_numbers(self.y, n_rows)[1].values
        sets = find_repeats(InputEncoder.fit(self.X).transform(self.X), y)
        if (repeats := describe_repeats(sets)) and sets.max() + 1 >= 2 * n_folds:
            return list(group_folds(sets, n_folds, seed)), f"{repeats} Repeats are left out together."
        stratifies = self.classifies and min(Counter(self.y).values()) >= n_folds
        splitter = (StratifiedKFold if stratifies else KFold)(n_folds, shuffle=True, random_state=seed)
        tests = (np.isin(np.arange(n_rows), test) for _, test in splitter.split(sets, self.y.to_numpy()))
        return [Fold(~test, test) for test in tests], ""

    def _predictions(self, name: str, train: Indices, test: Indices, seed: int) -> np.ndarray:
        """Return the means or the probabilities of a baseline, or of the constant."""
        y = self.y[train].to_numpy() if self.classifies else read_numbers(self.y[train], len(train))[1].values[:, 0]
        counts = np.unique(y, return_counts=True)[1]
        if name != CONSTANT and len(counts) > 1:
            return baseline_predictions(name, self.X[train], y, self.X[test], self.classifies, seed)
        return np.tile(counts / len(y), (len(test), 1)) if self.classifies else np.full(len(test), y.mean())

    def _error_variance(self, name: str, train: Indices, seed: int) -> float:
        """Estimate a baseline's error variance by an inner cross-validation on the rows `train`.

        The inner folds respect groups and time, as the outer ones do.
        """
        y, folds = read_numbers(self.y[train], len(train))[1].values[:, 0], list[Fold]()
        if name != CONSTANT and len(train) >= 2 * _INNER_FOLDS:
            labels = (None if each is None else each[train] for each in (self.groups, self.time))
            folds = Study(self.X[train], self.y[train], False, *labels).folds(_INNER_FOLDS, seed)[0]
        errors = [
            y[f.test] - self._predictions(name, train[f.train], train[f.test], seed) for f in folds if f.train.any()
        ]
        return float(np.mean(np.concatenate(errors or [y - y.mean()]) ** 2))

    def baseline_scores(self, name: str, fold: Fold, seed: int) -> Scores:
        """Fit the constant or a baseline without the fold, and score it on the fold."""
        train, test, start = (
            np.flatnonzero(fold.train & self._is_highest),
            np.flatnonzero(fold.test),
            time.perf_counter(),
        )
        predicted = self._predictions(name, train, test, seed)
        if self.classifies:
            scores = _class_scores(np.unique(self.y[train].to_numpy()), predicted, self.y[test])
        else:
            event = None if self.event is None else self.event[test]
            scores = _normal_scores(predicted, self._error_variance(name, train, seed), self.y[test], event)
        return scores | {"seconds": 0.0 if name == CONSTANT else time.perf_counter() - start, "converged": 1.0}

    def scores(self, model: Candidate, fold: Fold) -> Scores:
        """Fit a GP without the fold, and score it on the fold."""
        takes_levels = self.fidelity is not None and isinstance(model, DeepGPRegressor)
        train, test = np.flatnonzero(fold.train & (self._is_highest | takes_levels)), np.flatnonzero(fold.test)
        event = None if self.event is None else self.event[test]
        groups, times = (None if labels is None else labels[train] for labels in (self.groups, self.time))
        levels = {"fidelity": self.fidelity[train]} if takes_levels and self.fidelity is not None else {}
        levels |= {} if self.event is None else {"event": self.event[train]}
        start = time.perf_counter()
        fitted = clone(model).fit(self.X[train], self.y[train], groups=groups, time=times, **levels)
        seconds = time.perf_counter() - start
        assessment = assess(fitted, self.X[test], self.y[test], event=event)
        scores = {name: value for name, value in assessment.pooled_scores.items() if name != "n_rows"}
        if isinstance(assessment, NumberAssessment) and "rmse" in scores:
            scores["crps"] = float(np.nanmean(assessment.distribution.crps(assessment.exact)))
        return scores | {"seconds": seconds, "converged": float(fitted.converged_)}


def cross_validate(
    models: dict[str, Candidate], study: Study, n_folds: int, seed: int, tell: Callable[[str], None]
) -> Results:
    results: Results = {name: {} for name in (CONSTANT, *study.baselines, *models)}
    with warnings.catch_warnings():
        # The same remarks would come once for each model and fold.
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", FitWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        folds, rule = study.folds(n_folds, seed_from(seed))
        if len(folds) < 2:
            raise InputError("The rows have too few groups or times for two folds.")
        if rule:
            tell(f"Note: {rule}")
        for count, fold in enumerate(folds, 1):
            for name, by_fold in results.items():
                if name != CONSTANT:
                    tell(f"Fold {count} of {len(folds)}: {name}")
                found = (
                    study.scores(models[name], fold)
                    if name in models
                    else study.baseline_scores(name, fold, seed_from(seed))
                )
                for score, value in found.items():
                    by_fold.setdefault(score, []).append(value)
    return results


def best_of(results: Results, names: Iterable[str]) -> str:
    return max(names, key=lambda name: np.mean(results[name]["log_likelihood"]))


def _gain(results: Results, name: str, other: str) -> tuple[float, float, bool]:
    """Return one model's mean gain in log-likelihood over another, its standard error, and whether it is clear."""
    gains = np.subtract(results[name]["log_likelihood"], results[other]["log_likelihood"])
    gain, error = float(gains.mean()), float(stats.sem(gains))
    return gain, error, bool(abs(gain) > max(0.01, stats.t.ppf(0.95, len(gains) - 1) * error))


def baseline_verdict(results: Results, winner: str) -> str:
    """Say in a sentence how the winner compares with the better baseline. With no baselines, say nothing."""
    if not (names := [name for name in BASELINES if name in results]):
        return ""
    gain, error, is_clear = _gain(results, winner, best := best_of(results, names))
    outcome = "is level with" if not is_clear else "beats" if gain > 0 else "loses to"
    return f"The winner {outcome} the better baseline, '{best}': {gain:+.3f} ± {error:.3f} in log-likelihood."


def depth_verdict(results: Results) -> tuple[bool | None, str]:
    """Return whether the best deep GP beat the best GP of one layer, or None if that is unclear, and a sentence."""
    deep = ALL_LEVELS if ALL_LEVELS in results else best_of(results, _DEEP)
    shallow = best_of(
        results, [name for name in results if name not in (CONSTANT, *BASELINES, deep, *_DEEP)] or [CONSTANT]
    )
    gain, error, is_clear = _gain(results, deep, shallow)
    detail = f"'{deep}' scores {gain:+.3f} ± {error:.3f} in log-likelihood against the best shallow model, '{shallow}'."
    if not is_clear:
        return None, f"Depth made no clear difference: {detail}"
    return bool(gain > 0), f"Depth helped: {detail}" if gain > 0 else f"Depth did not help: {detail}"
