"""An explanation as a frame with named columns, of the same library as the rows that it explains."""

from typing import Any

import polars as pl

from stratagp.fitted import FittedModel
from stratagp.fitted.contributions import Explanation


def explanation_frame(fitted: FittedModel, X: Any, explanation: Explanation) -> Any:
    """Return a column for each column of X and one for the average: in pandas if X is, and otherwise in Polars."""
    is_pandas, given = hasattr(X, "iloc") and X.ndim == 2, fitted.inputs.locate(X, ())[0]
    names = list(X.columns if is_pandas else given.labels or fitted.inputs.names)
    columns: dict[Any, Any] = {}
    contributions, targets = fitted.inputs.in_order_of(X, explanation.contributions), fitted.targets.names
    for output, target in enumerate(targets):
        own = names if len(targets) == 1 else [f"{target}_from_{name}" for name in names]
        columns |= dict(zip(own, contributions[:, output].T, strict=True))
        average = "average" if len(targets) == 1 else f"{target}_average"
        while average in columns:
            average += "_"
        columns[average] = explanation.average[:, output]
    return type(X)(columns, index=X.index) if is_pandas else pl.DataFrame(columns)
