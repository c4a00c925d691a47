"""Scores from sums, which add up over the pieces of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Totals = dict[str, Any]


def _error_scores(totals: Totals, outputs: int | slice) -> dict[str, float]:
    cells, squared_errors, covered = (totals[name][outputs].sum() for name in ("cells", "squared_errors", "covered"))
    return {"rmse": float(np.sqrt(squared_errors / cells)), "coverage_90": float(covered / cells)}


def scores_from(totals: Totals, target_names: Sequence[str]) -> dict[str, Any]:
    n_rows = totals["rows"]
    scores: dict[str, Any] = {"n_rows": n_rows, "log_likelihood": float(totals["log_probs"] / n_rows)}
    if "right" in totals:
        gaps = np.abs(totals["right"] - totals["confidence"])
        return scores | {"accuracy": float(totals["right"].sum() / n_rows), "ece": float(gaps.sum() / n_rows)}
    scores |= _error_scores(totals, slice(None))
    if len(target_names) > 1:
        scores["targets"] = {
            target_names[own]: _error_scores(totals, own) for own in np.flatnonzero(totals["cells"]).tolist()
        }
    return scores
