"""The errors and warnings that stratagp raises on purpose."""

from collections.abc import Sequence


class StrataGPError(Exception):
    """A failure whose message gives the symptom, the likely cause and the next step."""


class InputError(StrataGPError, ValueError):
    """The data or an argument cannot be used."""


class NestedCell(InputError, TypeError):
    """A cell holds a list or a dict. It is a TypeError too, which scikit-learn expects of this fault."""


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
    """A table has at most a header."""


class ModelFileError(InputError):
    """A model file or checkpoint is damaged, of another kind, or from a newer format."""


class TrainingError(StrataGPError, RuntimeError):
    """Training could not recover. `last_good` holds the last finite model."""

    def __init__(self, message: str, last_good: object = None) -> None:
        super().__init__(message)
        self.last_good = last_good


class ClusterError(StrataGPError, RuntimeError):
    """Another process could not be reached, or has ended."""


class DataWarning(UserWarning):
    """The data was used, but not quite as given, or it looks suspect."""


class FitWarning(UserWarning):
    """A model was fitted, but there is a reason to doubt it."""


class NothingToJudge(InputError):
    def __init__(self, message: str = "No row has a target that the model can be judged on.") -> None:
        super().__init__(message)
