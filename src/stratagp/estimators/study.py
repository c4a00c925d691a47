"""The estimator that `stratagp.load` gives for a saved study."""

import os
from typing import Any, NoReturn

from stratagp.common.errors import InputError
from stratagp.estimators.regressor import GPRegressor


class StudyRegressor(GPRegressor):
    """The model that `stratagp suggest --save` writes. It predicts every result of the study, as the report does.

    A pass-or-fail result is 1 for a pass, so its predicted mean is the chance of passing. The study's bounds, goals,
    limits and recommended recipe are in `fitted_.study`.
    """

    random_state, verbose = None, False

    def fit(self, X: Any, y: Any, *arguments: Any, **named: Any) -> NoReturn:
        """Raise `InputError`, because a study's model can be fitted only by `stratagp suggest`."""
        raise InputError("A study's model is not fitted here. Add the runs to its table, and repeat suggest --save.")

    def export(self, path: str | os.PathLike[str], level: float = 0.95, slopes: bool = False) -> NoReturn:
        """Raise `InputError`, because a study's model cannot be expressed in ONNX."""
        raise InputError("A study's model cannot be exported to ONNX. Use stratagp predict or stratagp serve.")
