"""Scores from sums, which add up over the pieces of a table."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped

# Each is one number, or one for each output or bin.
Totals = dict[str, Shaped[np.ndarray, "*parts"]]
Scores = dict[str, float]


def _error_scores(totals: Totals, outputs: int | slice) -> Scores:
    """Limits have no error, so there is no RMSE without an exact cell."""
    cells, exact, squares, covered = (
        totals[name][outputs].sum() for name in ("cells", "exact_cells", "squared_errors", "covered")
    )
    return ({"rmse": float(np.sqrt(squares / exact))} if exact else {}) | {"coverage_90": float(covered / cells)}


def scores_from(totals: Totals, target_names: Sequence[str]) -> tuple[Scores, dict[str, Scores]]:
    """The pooled scores, and those of each target if there are several."""
    n_rows = int(totals["rows"])
    scores = {"n_rows": n_rows, "log_likelihood": float(totals["log_probs"] / n_rows)}
    if "right" in totals:
        gaps = np.abs(totals["right"] - totals["confidence"])
        return scores | {"accuracy": float(totals["right"].sum() / n_rows), "ece": float(gaps.sum() / n_rows)}, {}
    outputs = np.flatnonzero(totals["cells"]).tolist() if len(target_names) > 1 else []
    by_target = {target_names[output]: _error_scores(totals, output) for output in outputs}
    return scores | _error_scores(totals, slice(None)), by_target
