"""Computes scores from sums, so that a large table can be scored piece by piece."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped

from stratagp.encoding.target_columns import label_texts
from stratagp.encoding.targets import Labels, Lifetimes, TargetEncoder
from stratagp.fitted.survival import kaplan_meier

# Each is one number, or one for each output or bin.
Totals = dict[str, Shaped[np.ndarray, "*parts"]]
Scores = dict[str, float]


def added(totals: Totals, more: Totals) -> Totals:
    return {name: total + totals.get(name, 0) for name, total in more.items()}


def _error_scores(totals: Totals, outputs: int | slice) -> Scores:
    """Return the RMSE and the coverage. The RMSE leaves out censored cells, and then reports how many it used."""
    cells, exact, squares, covered = (
        totals[name][outputs].sum() for name in ("cells", "exact_cells", "squared_errors", "covered")
    )
    scores = {"rmse": float(np.sqrt(squares / exact))} if exact else {}
    return scores | ({"rmse_n_rows": int(exact)} if exact < cells else {}) | {"coverage_90": float(covered / cells)}


def level_survival(totals: Totals) -> Shaped[np.ndarray, " levels"]:
    """Return the Kaplan–Meier curve of the lifetimes on the scale of their predicted CDF values, from 0 to 1.

    For a correct model it is a straight line. Beyond the last value that any unit reached, it is continued linearly to
    zero.
    """
    failed, running = totals["failed_by_level"], totals["running_by_level"]
    survival, last = kaplan_meier(failed, running), np.flatnonzero(failed + running)[-1]
    survival[last:] = survival[last] * np.linspace(1, 0, len(survival) - last)
    return survival


def _lifetime_scores(totals: Totals) -> Scores:
    failed, running, survival = totals["failed_by_level"], totals["running_by_level"], level_survival(totals)
    low, high = (round(level * len(survival)) for level in (0.05, 0.95))
    return {
        "n_failed": int(failed.sum()),
        **({"concordance": float(totals["concordant"] / totals["pairs"])} if totals["pairs"] else {}),
        "coverage_90": float(survival[low - 1] - survival[high - 1]),
        # The other units were still running before their intervals ended. Kaplan–Meier's estimate allows for them.
        "coverage_90_n_rows": int(failed.sum() + running[high:].sum()),
    }


def _ranking_scores(own: np.ndarray, others: np.ndarray, n_recalled: int) -> Scores:
    """Score one class against the rest, from the counts of their rows in bins of its probability, the highest first."""
    found, false = np.cumsum(own), np.cumsum(others)
    return {
        "auc": float(others @ (found - own / 2) / (found[-1] * false[-1])),
        "average_precision": float(own @ (found / np.maximum(found + false, 1)) / found[-1]),
        "recall": float(n_recalled / found[-1]),
    }


def _class_scores(totals: Totals, names: Sequence[str]) -> tuple[Scores, dict[str, Scores]]:
    """Return the pooled scores and each class's.

    A pooled ranking score is that of the rarer of two classes, or the mean over more.
    """
    n_rows, counts, gaps = totals["rows"], totals["own"].sum(axis=1), np.abs(totals["right"] - totals["confidence"])
    scores = {"accuracy": float(totals["recalled"].sum() / n_rows), "ece": float(gaps.sum() / n_rows)}
    if "at_stake" in totals:
        # `at_stake` is the cost of missing all rows of each class. The best constant prediction avoids the largest one.
        at_stake, recall = totals["at_stake"], totals["recalled"] / np.maximum(counts, 1)
        scores["mean_cost"] = float(at_stake @ (1 - recall) / n_rows)
        scores["constant_cost"] = float((at_stake.sum() - at_stake.max()) / n_rows)
    present = sorted(np.flatnonzero((counts > 0) & (counts < n_rows)).tolist(), key=lambda code: (counts[code], -code))
    by_class = {
        names[c]: _ranking_scores(totals["own"][c], totals["others"][c], totals["recalled"][c]) for c in present
    }
    pooled = list(by_class.values())[: 1 if len(names) == 2 else None]
    scores |= {name: float(np.mean([each[name] for each in pooled])) for name in (pooled[0] if pooled else ())}
    return scores | {"set_coverage_90": float(totals["in_set"] / n_rows)}, by_class


def scores_from(totals: Totals, targets: TargetEncoder) -> tuple[Scores, dict[str, dict[str, Scores]]]:
    """Return the pooled scores, and a dict with the scores of each target or class under "targets" or "classes"."""
    n_rows = int(totals["rows"])
    scores = {"n_rows": n_rows, "log_likelihood": float(totals["log_probs"] / n_rows)}
    if isinstance(targets, Labels):
        pooled, by_class = _class_scores(totals, label_texts(targets.classes))
        return scores | pooled, {"classes": by_class}
    if isinstance(targets, Lifetimes):
        return scores | _lifetime_scores(totals), {}
    outputs = np.flatnonzero(totals["cells"]).tolist() if len(targets.names) > 1 else []
    by_target = {targets.names[output]: _error_scores(totals, output) for output in outputs}
    return scores | _error_scores(totals, slice(None)), {"targets": by_target} if by_target else {}
