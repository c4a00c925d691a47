"""What a fit records about itself for `summary()`, beyond what its model shows."""

from dataclasses import dataclass

from stratagp.encoding.validation import Stored


@dataclass(frozen=True)
class Compared:
    """One score of the model and of two baselines, on the same held-out rows."""

    model: float
    constant: float
    linear: float | None  # None for an angle, which a linear model cannot predict


@dataclass(frozen=True)
class HeldOutScores:
    """How well one target was predicted for training rows that the predicting model had not seen."""

    target: str
    n_rows: int
    loss: Compared  # the root mean square error in the target's units, or for classes the log loss
    coverage: float  # the share of true values in their 90% interval, or in their 90% set of classes
    accuracy: Compared | None = None


@dataclass(frozen=True)
class Notes(Stored):
    found: tuple[str, ...] = ()  # sentences on what was detected in the table
    tried: tuple[str, ...] = ()  # The models that the fit tried. Only files of format 3 have any.
    reasons: tuple[str, ...] = ()  # sentences on why this kind of model was chosen
    scores: tuple[HeldOutScores, ...] = ()
    class_shares: tuple[float, ...] = ()  # of the training rows, in the order of the classes
