"""The structure of a table's rows (repeats, groups and times), and the training rows and folds that follow from it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import DataWarning
from stratagp.common.messages import counted
from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.batch import Batch
from stratagp.encoding import ColumnEncoder, InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.date_column import DateColumn
from stratagp.encoding.folds import Fold, group_folds, steps_in_time, time_folds
from stratagp.encoding.repeats import Sets, describe_repeats, find_repeats, first_rows, number_distinct
from stratagp.encoding.targets import Counts, Labels, TargetEncoder
from stratagp.fitting.discover.censoring import Imputer
from stratagp.fitting.discover.group_offsets import GroupOffsets
from stratagp.fitting.discover.merging import Merged, averaged, without_copies
from stratagp.gp.pseudo_inputs import PseudoInputs
from stratagp.likelihoods.linked import Linked
from stratagp.models.offsets import Offsets

N_FOLDS, _LARGEST_FOLD = 4, 2000
_N_STRETCHES = 20


class Reduction(NamedTuple):
    """What is needed to undo the changes that `fitting.knowledge` made to the rows of a `Design`."""

    rows: Batch  # the measurements, with all their inputs and their own targets
    x: Rows  # all inputs of the merged rows
    censoring: Cells
    offsets: Offsets
    likelihood: Linked | None  # set if the targets were replaced by Gaussian pseudo-observations


def group_numbers(data: Dataset) -> Int[np.ndarray, " used"] | None:
    return None if data.groups is None else np.unique(data.groups[data.used].astype(str), return_inverse=True)[1]


def _sets_of_repeats(rows: Batch, data: Dataset, inputs: InputEncoder, targets: TargetEncoder) -> Sets:
    """Give the same number to the rows that repeat one experiment. Streams and images are not searched."""
    if data.stream or inputs.image_shape:
        return np.arange(len(rows.x))
    is_measured = not isinstance(targets, Labels | Counts)
    sets = find_repeats(rows.x, np.where(rows.observed, rows.y, np.nan) if is_measured else None)
    # The same inputs in another group, or at another time, are another experiment.
    times = None if data.times is None else data.times[data.used]
    return number_distinct(sets, *(labels for labels in (group_numbers(data), times) if labels is not None))


@dataclass(frozen=True, eq=False)
class Design:
    """The encoded rows at each stage of their preparation for training, with their groups and times.

    1. `given` has one row for each row of the user's table that has a target and a weight.
    2. `measurements` is the same, unless a `reduction` has hidden some inputs or replaced the targets.
    3. `merged.rows` has one row for each set of repeats. Groups, times and folds refer to these rows.
    4. `rows` is what a model is trained on. It is the same, unless `group_offsets` are subtracted.
    """

    measurements: Batch  # with a draw for each censored cell
    merged: Merged
    groups: Int[np.ndarray, " rows"] | None = None  # one for each merged row, as in `times`
    times: Float[np.ndarray, " rows"] | None = None
    categories: tuple[range, ...] = ()  # the features of each categorical column
    group_offsets: GroupOffsets | None = None
    # Prepares streamed rows as the sample was prepared, given each target's censoring.
    impute: Callable[[Batch, Cells], Batch] = lambda rows, censoring: rows
    screen: Callable[[Batch, Cells], Batch] | None = None  # marks the outlying targets of streamed rows as missing
    found: tuple[str, ...] = ()  # sentences for the summary, on what was found
    reduction: Reduction | None = None
    time_columns: tuple[ColumnEncoder, ...] = ()
    # Set if a monotone effect was subtracted from the targets. Given a mask of rows, it returns how much higher that
    # effect would be at each row if it had been learnt from the masked rows alone.
    shift: Callable[[Bool[np.ndarray, " rows"]], Cells] | None = None
    step: float = 0.0  # The spacing of a rating's values on the model's scale, or zero if predictions are not rounded.

    @classmethod
    def independent(cls, rows: Batch) -> Self:
        return cls(rows, Merged.apart(rows))

    @classmethod
    def of_sites(cls, rows: Batch, data: Dataset, inputs: InputEncoder) -> Self:
        """Return the design of rows whose targets are Gaussian pseudo-observations, as for counts.

        Equal counts are common, so no rows are merged as repeats.
        """
        times = None if data.times is None else data.times[data.used]
        return cls(rows, Merged.apart(rows), group_numbers(data), times, inputs.categories)

    @classmethod
    def of(
        cls, rows: Batch, data: Dataset, inputs: InputEncoder, targets: TargetEncoder, is_gaussian: bool, seed: int
    ) -> Self:
        """Build the design of the used `rows` of `data`: fill in censored targets, and merge repeated rows.

        Repeats are averaged if the likelihood is Gaussian. Otherwise only copies are merged.
        """
        groups, sets = group_numbers(data), _sets_of_repeats(rows, data, inputs, targets)
        design, repeats, found = cls.independent(rows), describe_repeats(sets), []
        if (censoring := targets.censoring(data)[data.used]).any():
            related = sets if groups is None and repeats else groups
            piled = censoring - targets.conform(data).censoring[data.used]
            imputer = Imputer.fit(rows, censoring, piled, related, inputs.categories, seed)
            design = replace(design, measurements=rows._replace(y=imputer.for_judging), impute=imputer)
            rows = rows._replace(y=imputer.for_training)
            n_censored = counted(int(np.count_nonzero(censoring)), "target")
            found.append(f"{n_censored} known only to lie beyond a limit or a bound.")
        if not repeats:
            merged = Merged.apart(rows)
        elif is_gaussian and not rows.known_variance.any():
            merged = averaged(rows, sets)
        else:
            merged = without_copies(rows, sets, isinstance(targets, Labels))
        if len(merged.rows.x) < len(rows.x):
            found.append(f"{repeats} Repeats are not taken as independent, and are left out together to judge errors.")
            warnings.warn(found[-1], DataWarning, stacklevel=7)
        firsts = first_rows(merged.places)
        groups = None if groups is None else groups[firsts]
        times = None if data.times is None else data.times[data.used][firsts]
        return replace(design, merged=merged, groups=groups, times=times, categories=inputs.categories, found=(*found,))

    def with_group_offsets(self) -> Self:
        """Return a copy whose `rows` have their groups' offsets subtracted, for a model that cannot learn those."""
        if self.groups is None or not self.has_offsets:
            return self
        return replace(self, group_offsets=GroupOffsets.fit(self.merged.rows, self.groups, self.categories))

    @property
    def has_offsets(self) -> bool:
        """Whether some group has several rows. Otherwise a group's offset could not be told from noise."""
        return self.groups is not None and np.bincount(self.groups).max() > 1

    @property
    def given(self) -> Batch:
        """The rows as the user gave them, with all their inputs."""
        return self.reduction.rows if self.reduction else self.measurements

    @property
    def x(self) -> Rows:
        """All inputs of the merged rows."""
        return self.reduction.x if self.reduction else self.merged.rows.x

    def rows_among(self, is_seen: Bool[np.ndarray, " rows"]) -> Batch:
        """Return the rows for training on the `is_seen` ones, with their groups' offsets subtracted.

        The others stay in, with weight 0, so that the shapes do not change and compiled code is reused.
        """
        rows = self.merged.rows
        y = rows.y - self.group_offsets.learnt_from(is_seen) if self.group_offsets else rows.y
        return rows._replace(y=y * rows.observed, weight=rows.weight * is_seen)

    @cached_property
    def rows(self) -> Batch:
        """The merged rows, minus any estimated group offsets."""
        return self.rows_among(np.ones(len(self.merged.rows.x), bool)) if self.group_offsets else self.merged.rows

    @cached_property
    def pseudo_inputs(self) -> PseudoInputs:
        return PseudoInputs.of(self.measurements.x, self.categories)

    @property
    def inflation(self) -> float:
        """The factor on a new group's variance, which allows for estimating its mean and variance from few groups."""
        return 1.0 if self.groups is None else 1 + 3 / (self.groups.max() + 1)

    @property
    def group_variance(self) -> Float[np.ndarray, " outputs"]:
        """The variance of a new group's offset. The model cannot learn it once the offsets are subtracted."""
        return self.inflation * self.group_offsets.variance if self.group_offsets else 0 * self.merged.scatter

    @property
    def unseen_variance(self) -> PerOutput:
        """The variance that a new measurement has on top of a training row's noise."""
        return self.merged.scatter + self.group_variance

    @property
    def numbers(self) -> list[int]:
        """The features that belong to no category."""
        return sorted(set(range(self.measurements.x.shape[1])).difference(*self.categories))

    def with_time_columns(self, inputs: InputEncoder) -> Self:
        """Return a copy that lists the input columns that never decrease over time, the finest-grained first."""
        if self.times is None:
            return self
        counts = steps_in_time(self.merged.rows.x, self.times)
        found = [
            # A forecast's seasons replace a date's cycles, but its special days stay ordinary inputs.
            each.without_calendar() if isinstance(each, DateColumn) else each
            for each in inputs.columns
            if each.kind in ("number", "date", "category") and counts[each.features[0]]
        ]
        return replace(self, time_columns=tuple(sorted(found, key=lambda column: -counts[column.features[0]])))

    @property
    def time_features(self) -> tuple[int, ...]:
        return tuple(feature for column in self.time_columns for feature in column.features)

    @property
    def clock(self) -> ColumnEncoder | None:
        """The number or date column that tells the time, along which the target can be forecast, or None."""
        return next((column for column in self.time_columns if column.kind != "category"), None)

    @property
    def may_have_cliff(self) -> bool:
        """Whether to search for a cliff, a jump in the target.

        With groups or times, the rows' sides of the cliff would leak between the folds. Values drawn for censored
        targets could look like a cliff.
        """
        return self.held_out_unit == "rows" and not isinstance(self.impute, Imputer) and not self.reduction

    @property
    def sets(self) -> Int[np.ndarray, " rows"]:
        """A label for each row, shared by rows with correlated errors: those of one group, or one period of time."""
        if self.clock and self.times is not None and not self.has_offsets:
            return np.searchsorted(np.quantile(self.times, np.linspace(0, 1, _N_STRETCHES + 1)[1:-1]), self.times)
        return self.groups if self.has_offsets and self.groups is not None else np.arange(len(self.merged.rows.x))

    @property
    def held_out_unit(self) -> Literal["rows", "groups", "later rows"]:
        return "later rows" if self.times is not None else "rows" if self.groups is None else "groups"

    def folds(self, count: int, seed: int, size: int | None = None) -> list[Fold]:
        """Split the rows into at most `count` folds: later stretches of time, whole groups, or `size` random rows."""
        if self.times is not None:
            folds = time_folds(self.times, self.groups, N_FOLDS - 1)
        elif self.groups is not None:
            folds = group_folds(self.groups, max(count, N_FOLDS), seed)
        else:
            n_rows = len(self.merged.rows.x)
            size = size or min(-(-n_rows // max(count, N_FOLDS)), _LARGEST_FOLD)
            parts = np.random.default_rng([seed, 1]).permutation(n_rows) // size
            return [Fold(parts != part, parts == part) for part in range(min(count, parts.max() + 1))]
        return [fold for fold in folds if fold.test.any()]

    def as_new(self, fold: Fold) -> Rows:
        """Return the inputs of the fold's test rows.

        If folds go by group or time, a category's level that no training row has is encoded as unknown.
        """
        x = self.merged.rows.x
        tested = x[fold.test]
        for features in self.categories if self.held_out_unit != "rows" else ():
            levels = number_distinct(x[:, features].round(9))
            tested[~np.isin(levels[fold.test], levels[fold.train]), features.start : features.stop] = 0
        return tested
