"""Opening a saved estimator."""

import os
from typing import Any

from stratagp import estimators
from stratagp.fitted.opening import open_model, reporting_damage


def load(path: str | os.PathLike[str], *, rows: bool = True) -> Any:
    """Open a file written by an estimator's `save` or by `stratagp fit`. No code in the file is run.

    Args:
        path: the model file.
        rows: whether to read its rows file too, if that lies beside it. Only updates and reports use the rows.

    Returns:
        The fitted estimator.
    """
    saved = open_model(path, rows)
    with reporting_damage(path):
        estimator = getattr(estimators, saved.estimator)(**saved.arguments)
    estimator.fitted_, estimator.rows_ = saved.fitted, saved.rows
    return estimator
