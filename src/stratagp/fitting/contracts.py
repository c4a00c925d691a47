"""The types that the steps of a fit pass to each other. `pipeline.fit_model` shows the steps in order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import PerOutput
from stratagp.core.batch import Batch
from stratagp.core.deadline import NEVER, Deadline
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.learning import Column
from stratagp.encoding.targets import Labels, TargetEncoder
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.discover.design import Design
from stratagp.fitting.knowledge.arguments import Knowledge
from stratagp.fitting.settings import DeepSettings
from stratagp.models import Model
from stratagp.models.base import ByDraw
from stratagp.training import Checkpoint, History
from stratagp.training.blocks import Blocks

AnyModel = TypeVar("AnyModel", bound=Model)


@dataclass(frozen=True)
class Context:
    """The settings of a fit that do not depend on the model, such as its seed, its deadline and any checkpoint."""

    seed: int = 0
    verbose: bool = False
    checkpoint: Checkpoint | None = None
    resumed: Model | None = None  # the sparse model that the checkpoint holds, if these same arguments wrote it
    resumed_settings: Mapping[str, Any] = field(default_factory=dict)  # the training settings in that checkpoint
    # Takes the number of rows that training will see, and returns the streamed blocks. If it is set, the rows in memory
    # are only a sample.
    stream: Callable[..., Blocks] | None = None
    n_streamed_rows: int = 0
    deadline: Deadline = NEVER

    def with_share_of_time(self, share: float) -> "Context":
        return replace(self, deadline=self.deadline.share(share))

    def label(self, text: str) -> str | None:
        """Return the text under which to show progress, or None if the fit is silent."""
        return text if self.verbose else None


@dataclass(frozen=True, eq=False)
class Table:
    """A dataset, encoded, with what has been detected in its rows."""

    data: Dataset
    inputs: InputEncoder
    targets: TargetEncoder
    design: Design

    @property
    def n_classes(self) -> int:
        """The number of classes that the model has to tell apart, or 0 if it is to fit numbers."""
        return len(self.targets.classes) if isinstance(self.targets, Labels) and not self.design.reduction else 0


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """Predictions for training rows by models that had not seen them. Calibration uses only these."""

    rows: Int[np.ndarray, " rows"]  # their indices among the training rows
    data: Batch  # those rows, with any group offsets still in their targets
    mean: ByDraw  # of f
    variance: ByDraw
    noise: Float[np.ndarray, "rows outputs"]  # the variance around f, where the likelihood does not hold it
    # The factor by which new rows' squared errors will be larger, if the kernels and warps were fitted to these rows.
    optimism: float = 1.0

    def take(self, some: Int[np.ndarray, " some"]) -> Self:
        arrays = {name: getattr(self, name)[some] for name in ("rows", "mean", "variance", "noise")}
        return replace(self, data=self.data.take(some), **arrays)

    def of_measurements(self, measurements: Batch, places: Int[np.ndarray, " measured"]) -> Self:
        """Expand the predictions from merged rows to the original measurements. `places` has each one's merged row."""
        among_judged = np.full(places.max() + 1, -1)
        among_judged[self.rows] = np.arange(len(self.rows))
        is_judged = among_judged[places] >= 0
        return replace(self.take(among_judged[places][is_judged]), data=measurements.take(is_judged))

    @property
    def errors(self) -> Float[np.ndarray, "rows outputs"]:
        return (self.data.y - self.mean.mean(axis=2)) * self.data.observed

    @property
    def rmse(self) -> Float[np.ndarray, " outputs"]:
        return np.sqrt(self.data.weight @ self.errors**2 / np.maximum(self.data.weight @ self.data.observed, 1e-300))


@dataclass(frozen=True)
class Trained(Generic[AnyModel]):
    """The result of training one kind of model: the model, its history, and any held-out predictions."""

    model: AnyModel
    history: History = field(default_factory=History)
    predictions: HeldOutPredictions | None = None  # if the model was calibrated
    held_out: HeldOut | None = None  # the same after calibration, as the rows file keeps them
    group_variance: PerOutput | None = None  # set if the model itself has learnt it
    kl_weight: float = 1.0  # the weight of the KL term in the objective that the history records

    @property
    def is_interrupted(self) -> bool:
        return self.history.outcome == "interrupted"

    def judged_by(self, predictions: HeldOutPredictions) -> "Trained[AnyModel]":
        history = replace(self.history, leave_one_out_rmse=predictions.rmse.tolist())
        return replace(self, history=history, predictions=predictions)

    def interrupted(self) -> "Trained[AnyModel]":
        return replace(self, history=replace(self.history, outcome="interrupted"))


class Simulator(NamedTuple):
    """What is known about the runs that an emulator is fitted to."""

    is_exact: bool
    has_curves: bool
    levels: Float[np.ndarray, " rows"]  # the fidelity of each row that is used

    @property
    def usual_noise(self) -> float:
        """The centre of the prior on the noise variance, for a standardised target."""
        return 0.0 if self.is_exact else 0.01


@dataclass(frozen=True, eq=False)
class Recipe:
    """The plan of a fit, decided from an estimator's arguments: the function that fits the model, and its options."""

    fit: Callable[[Table, Context], Trained[Any]]
    reason: str = ""  # a sentence on why this model was chosen
    image_shape: tuple[int, ...] = ()
    declared_columns: Mapping[str, Column] = field(default_factory=dict)
    revises_columns: bool = True  # whether the targets may change the columns' encoding: see `revised_columns`
    targets: TargetEncoder | None = None  # None for plain numbers, whose scale and bounds are still to be found
    bounds: Any = None  # as the user gave them
    infers_bounds: bool = True
    may_log: bool = False
    may_round: bool = False  # whether the predictions of a rating are rounded to its steps
    sets_outliers_aside: bool = False
    is_gaussian: bool = True  # whether the noise is Gaussian, so that repeats can be averaged
    # A JAX model learns no offsets for groups, so a small GP subtracts them first. It can resume older checkpoints.
    trains_in_jax: bool = True
    simulator: Simulator | None = None
    # The user's knowledge, by which the table is reduced to an ordinary regression, and the settings for that step.
    knowledge: tuple[Knowledge, DeepSettings] | None = None
    holds_rows: bool = False  # whether the model itself must contain the training rows
    expects_convergence: bool = True
