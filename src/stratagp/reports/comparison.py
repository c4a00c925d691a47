"""Cross-validating a constant, shallow GPs and deep GPs on the same folds."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl
from jaxtyping import Int
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold

from stratagp.common.errors import DataWarning, FitWarning, InputError
from stratagp.encoding.target_columns import read_numbers
from stratagp.estimators import DeepGPClassifier, DeepGPRegressor, ExactGPRegressor, SparseGPRegressor
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.regressor import GPRegressor
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.reports.assessment import NumberAssessment, assess
from stratagp.reports.scores import Scores

CONSTANT = "constant"
_DEEP = ("deep GP, 2 layers", "deep GP, 3 layers")
STREAMING = ("1 layer", *_DEEP)
_MOST_EXACT_ROWS = 2000
Candidate = GPRegressor | DeepGPClassifier
# For each model and score, the value in each fold.
Results = dict[str, dict[str, list[float]]]


def candidates(classifies: bool, n_rows: int, seed: int, max_steps: int | None) -> dict[str, Candidate]:
    """The one-layer model is refined and calibrated like the deep ones, so that only their hidden layers differ."""
    deep = DeepGPClassifier if classifies else DeepGPRegressor
    models: dict[str, Candidate] = {}
    if not classifies:
        if n_rows <= _MOST_EXACT_ROWS:
            models["exact GP"] = ExactGPRegressor()
        models["sparse GP"] = SparseGPRegressor()
    models |= {name: deep(n_layers=depth) for depth, name in enumerate(STREAMING, 1)}
    limit = {"max_steps": max_steps} if max_steps else {}
    return {name: model.set_params(random_state=seed, **limit) for name, model in models.items()}


def _constant_scores(classifies: bool, train: pl.Series, test: pl.Series) -> Scores:
    if classifies:
        counts = Counter(train)
        seen, (commonest, most) = [label for label in test if label in counts], counts.most_common(1)[0]
        accuracy = float(np.mean([label == commonest for label in seen]))
        return {
            "log_likelihood": float(np.mean([np.log(counts[label] / len(train)) for label in seen])),
            "accuracy": accuracy,
            "ece": abs(accuracy - most / len(train)),
        }
    known, y = (read_numbers(part, len(part))[1] for part in (train, test))
    normal = NormalMixture(np.full((len(y), 1, 1), known.mean()), np.full((1, 1, 1), known.var() or 1e-12))
    return {
        "log_likelihood": float(normal.log_prob(y).mean()),
        "rmse": float(np.sqrt(np.mean((y - known.mean()) ** 2))),
        "crps": float(normal.crps(y).mean()),
        "coverage_90": float(np.mean(np.abs(normal.cdf(y) - 0.5) <= 0.45)),
    }


def _model_scores(
    model: Candidate, X: pl.DataFrame, y: pl.Series, train: Int[np.ndarray, " train"], test: Int[np.ndarray, " test"]
) -> Scores:
    start = time.perf_counter()
    fitted = clone(model).fit(X[train], y[train])
    seconds = time.perf_counter() - start
    assessment = assess(fitted, X[test], y[test])
    scores = {name: value for name, value in assessment.pooled_scores.items() if name != "n_rows"}
    if isinstance(assessment, NumberAssessment):
        scores["crps"] = float(assessment.distribution.crps(assessment.y).mean())
    return scores | {"seconds": seconds, "converged": float(fitted.converged_)}


def cross_validate(
    models: dict[str, Candidate],
    X: pl.DataFrame,
    y: pl.Series,
    classifies: bool,
    n_folds: int,
    seed: int,
    tell: Callable[[str], None],
) -> Results:
    """Every row must have a target."""
    seed = seed_from(seed)
    if len(y) < 2 * n_folds:
        raise InputError(f"{len(y)} rows are too few for {n_folds} folds. Each fold needs at least 2.")
    stratifies = classifies and min(Counter(y).values()) >= n_folds
    folds = (StratifiedKFold if stratifies else KFold)(n_folds, shuffle=True, random_state=seed)
    results: Results = {name: {} for name in (CONSTANT, *models)}
    with warnings.catch_warnings():
        # The same remarks would come once for each model and fold.
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", FitWarning)
        for fold, (train, test) in enumerate(folds.split(np.zeros(len(y)), y.to_numpy()), 1):
            for name, by_fold in results.items():
                if name == CONSTANT:
                    scores = _constant_scores(classifies, y[train], y[test]) | {"seconds": 0.0, "converged": 1.0}
                else:
                    tell(f"Fold {fold} of {n_folds}: {name}")
                    scores = _model_scores(models[name], X, y, train, test)
                for score, value in scores.items():
                    by_fold.setdefault(score, []).append(value)
    return results


def best_of(results: Results, names: Iterable[str]) -> str:
    return max(names, key=lambda name: np.mean(results[name]["log_likelihood"]))


def depth_verdict(results: Results) -> tuple[bool | None, str]:
    """Whether the best deep GP beat the best model of one layer (None if unclear), and that in words."""
    deep = best_of(results, _DEEP)
    shallow = best_of(results, [name for name in results if name not in (CONSTANT, *_DEEP)])
    gains = np.subtract(results[deep]["log_likelihood"], results[shallow]["log_likelihood"])
    gain, error = gains.mean(), stats.sem(gains)
    detail = f"'{deep}' scores {gain:+.3f} ± {error:.3f} in log-likelihood against the best shallow model, '{shallow}'."
    if abs(gain) <= max(0.01, stats.t.ppf(0.95, len(gains) - 1) * error):
        return None, f"Depth made no clear difference: {detail}"
    return bool(gain > 0), f"Depth helped: {detail}" if gain > 0 else f"Depth did not help: {detail}"
