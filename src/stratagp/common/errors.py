"""The errors and warnings that stratagp raises on purpose."""

from collections.abc import Sequence


class StrataGPError(Exception):
    """The base class of all errors that stratagp raises on purpose."""


class InputError(StrataGPError, ValueError):
    """The data or an argument cannot be used. It is also a `ValueError`."""


class NestedCell(InputError, TypeError):
    """A cell holds a list or a dict. It is also a `TypeError`, which scikit-learn expects in this case."""


class BadCells(InputError):
    """Some cells of one column cannot be used, for the same reason. The message names the first.

    Attributes:
        column: the column's name.
        rows: the positions of the cells, counted from 0.
        problem: what is wrong, as the end of a sentence that quotes a cell, and then any advice.
    """

    def __init__(self, message: str, column: str = "", rows: Sequence[int] = (), problem: str = "") -> None:
        super().__init__(message)
        self.column, self.rows, self.problem = column, rows, problem


class NoRows(InputError):
    """A table is empty, or has only a header."""


class ModelFileError(InputError):
    """A model file or checkpoint is damaged, of another kind, or from a newer format."""


class TrainingError(StrataGPError, RuntimeError):
    """Training gave values that were not finite, and could not recover.

    Attributes:
        last_good: the last model whose objective was finite, or None.
    """

    def __init__(self, message: str, last_good: object = None) -> None:
        super().__init__(message)
        self.last_good = last_good


class ClusterError(StrataGPError, RuntimeError):
    """Another process of the cluster could not be reached, or has ended."""


class DataWarning(UserWarning):
    """Some of the data was changed or left out, or it looks suspect."""


class FitWarning(UserWarning):
    """A model was fitted, but there is a reason to doubt it."""


class NothingToJudge(InputError):
    """A model cannot be evaluated, because no row has a usable target."""

    def __init__(self, message: str = "No row has a target that the model can be judged on.") -> None:
        super().__init__(message)
