"""Sets up the training problem for one target: its rows, the patterns found in them, and the resulting prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.arrays import row_blocks
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace as replace_part
from stratagp.encoding.folds import Fold
from stratagp.fitting.default.plan import Plan
from stratagp.fitting.discover.cliffs import find_cliff
from stratagp.fitting.discover.cycles import find_cycles
from stratagp.fitting.discover.design import Design
from stratagp.fitting.discover.levels import find_levels
from stratagp.fitting.discover.seasons import find_seasons
from stratagp.gp.cliff import Cliff
from stratagp.gp.deep.clock import Clock
from stratagp.gp.deep.columns import Basis, Columns
from stratagp.gp.deep.layers import propagate
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import Targets
from stratagp.gp.deep.prior import Architecture
from stratagp.gp.deep.training import State
from stratagp.gp.deep.weights import Layout, Prior, Weights, flattened
from stratagp.models.stack import Committee, Draws

Indices = Int[np.ndarray, " some"]

# The evidence's share of the loss. Leave-one-out scores favour accuracy, and this keeps the variances calibrated.
_EVIDENCE_SHARE = 0.15
_MOST_SEARCHED_ROWS = 200_000
_EFFECT_FOLDS = 8
_FEWEST_ROWS_ALONE = 200  # from which a regression's hidden layer can learn the function without the last layer


def basis_of(columns: Columns, x: Rows, dtype: str) -> Basis:
    """Compute the rows' `Basis` in blocks, so that the intermediate arrays of a long table stay small."""
    # Rounded first, so that a change of the inputs' units, which moves only their last digits, changes nothing.
    parts = (
        columns(x[block]).astype("float32").astype(dtype) for block in row_blocks(len(x), max(2**21 // x.shape[1], 1))
    )
    return Basis(*map(np.concatenate, zip(*parts, strict=True)))


def targets_of(rows: Batch, n_classes: int, are_sites: bool, groups: Indices | None = None) -> Targets:
    """Return the rows' one target, or one-hot indicators of their classes, with their weights and known variances.

    `are_sites` says that the targets are Gaussian approximations to another likelihood, as for counts or lifetimes.
    """
    y, weight = np.eye(n_classes)[rows.y[:, 0].astype(int)] if n_classes else rows.y, rows.weight[:, None]
    # A row's weight divides the variance of a Gaussian approximation to its likelihood, but not a known measurement
    # error.
    known_variance = rows.known_variance / weight if are_sites else rows.known_variance
    return Targets(y, weight, known_variance, None if groups is None else groups[:, None])


def _scatter_of_repeats(design: Design, output: int) -> Float[np.ndarray, "rows 2"]:
    """Return, for each merged row, its repeats' summed squared deviations from it, and their degrees of freedom."""
    measured, (rows, places, _) = design.measurements, design.merged
    squares = np.bincount(places, measured.observed[:, output] * (measured.y - rows.y[places])[:, output] ** 2)
    # The noise that is learnt is that of a merged row of weight 1, which stands for several measurements.
    squares *= np.median(rows.weight / np.bincount(places))
    # Exact copies say nothing about the noise.
    return np.c_[squares, (squares > 1e-20) * (np.bincount(places, measured.observed[:, output]) - 1)]


def _is_rare(features: Rows) -> Bool[np.ndarray, " features"]:
    """Return whether each feature has one and the same value in over 95% of the rows."""
    return np.mean(features != np.median(features, axis=0), axis=0) < 0.05


def _covering_folds(design: Design, output: int, seed: int) -> list[Fold]:
    """Return folds in which each row that has this target is tested once.

    With time, the usual folds never test the earliest rows. One more fold does, and trains on the later rows.
    """
    folds = design.folds(_EFFECT_FOLDS, seed, -(-len(design.x) // _EFFECT_FOLDS))
    is_tested = np.any([fold.test for fold in folds], axis=0)
    is_observed = design.merged.rows.observed[:, output] > 0
    parts = [Fold(train & is_observed, test & is_observed) for train, test in [*folds, (is_tested, ~is_tested)]]
    return [fold for fold in parts if fold.test.any()]


@dataclass(frozen=True, eq=False)
class Problem:
    """The data and the prior from which the members of one target, or of a classifier, are trained.

    All arrays have a row for each row of the `Design`. With a cliff, the last column of x is the row's side of it.
    """

    output: int
    n_classes: int  # 0 for a number
    has_sites: bool
    rows: Indices  # the indices of the rows that have this target, in a random order
    x: Rows
    cliff: Cliff | None
    columns: Columns
    basis: Basis
    targets: Targets
    layout: Layout
    prior: Prior
    evidence_share: float  # the weight of the log marginal likelihood in the training loss
    scatter: float  # the variance of repeated measurements around their mean
    group_inflation: float  # see `Design.inflation`
    robustness: Callable[[Basis, Targets], Targets] | None = None  # gives streamed rows with large errors less weight

    @classmethod
    def of(
        cls, design: Design, output: int, n_classes: int, plan: Plan, seed: int, may_have_cliff: bool = True
    ) -> Self:
        """Set up the problem for one target or for the classes.

        This searches for cycles, seasons, a cliff and numbers that are really labels.
        """
        table = design.merged.rows.of_output(output)
        rows = (order := table.sampled(len(table.x), seed))[table.observed[order, 0] > 0]
        sample, x = table.take(rows[:_MOST_SEARCHED_ROWS]), table.x
        groups = design.groups if design.has_offsets else None
        has_sites = bool(design.reduction and design.reduction.likelihood)
        targets = targets_of(table, n_classes, has_sites, groups)
        if not n_classes and design.merged.scatter[output] > 0:
            targets = targets._replace(repeats=_scatter_of_repeats(design, output))
        cycles, clock, cliff, coded = dict[int, float](), None, None, dict[tuple[int, ...], float]()
        if design.clock and not n_classes:
            seasons = find_seasons(sample, design.clock.features, getattr(design.clock, "periods", []))
            clock = Clock.of(table.x, design.clock.features, seasons)
        if not n_classes:
            cycles = find_cycles(sample, [each for each in design.numbers if each not in design.time_features])
        may_have_cliff &= design.may_have_cliff and not n_classes
        if may_have_cliff and (cliff := find_cliff(sample)):
            x = cliff.with_sides(x)
        elif design.held_out_unit == "rows":
            coded = find_levels(sample.x, targets.y[rows[:_MOST_SEARCHED_ROWS]], design.categories)

        columns = Columns.of(x[rows[:_MOST_SEARCHED_ROWS]], design.categories, coded, cycles, clock)
        basis = basis_of(columns, x, plan.dtype)
        if columns.lookups:
            from stratagp.fitting.default.effects import with_effects  # It imports SciPy's sparse solvers.

            columns, basis = with_effects(columns, x, basis, targets, _covering_folds(design, output, seed))
            # The uncertainty of a row's level and word effects is passed as known, so that it is not learnt as noise.
            targets = targets._replace(known_variance=targets.known_variance + basis.effects[:, -1:] * (not n_classes))
        shares = None
        if n_classes:
            counts = targets.weight[rows, 0] @ targets.y[rows] + 0.5
            shares = counts / counts.sum()
        form = plan.hidden_widths, plan.ard, groups is not None, plan.likelihood == "gaussian"
        architecture = Architecture(columns, len(rows), shares, *form, _is_rare(basis.linear[rows[:4096]]))
        # Leaving out single rows says little about new groups or later rows, or where a row's own error is known.
        is_plain = design.held_out_unit == "rows" and not table.known_variance.any()
        share = _EVIDENCE_SHARE if is_plain else 1.0
        weights = flattened(architecture.blocks(), plan.dtype, architecture.starts)
        unseen = float(design.merged.scatter[output]), design.inflation
        return cls(output, n_classes, has_sites, rows, x, cliff, columns, basis, targets, *weights, share, *unseen)

    @property
    def hidden_shares(self) -> tuple[float, float]:
        """The weight in the loss of the hidden layer's own prediction error, for even and for odd members.

        With a positive weight, the hidden layer must learn the whole function, and not only features. The two kinds of
        member make different errors, so their mean is better than either.
        """
        if "waves0" not in dict(self.layout.shapes):
            return 0.0, 0.0
        # The weight is zero for a regression that trains on the evidence alone, as with groups or time. The hidden
        # layer's error treats the rows as independent, so it would reward overfitting each group or period.
        learns_alone = self.evidence_share < 1 and len(self.rows) >= _FEWEST_ROWS_ALONE
        return 0.0, 0.5 if self.n_classes else 0.3 * learns_alone

    def start(self, rows: Indices, generator: np.random.Generator) -> State:
        """Return the first state of a member that trains on these rows."""
        block = rows[:128]
        targets = self.targets.take(block).astype(self.prior.usual.dtype)
        return State.start(self.layout, self.prior, self.basis.take(block), targets, generator)

    def among(self, is_seen: np.ndarray) -> Indices:
        """Return the rows marked `is_seen` that have this target. If there are none, return all rows that have it."""
        return own if len(own := self.rows[is_seen[self.rows]]) else self.rows

    def committee(self, members: tuple[Member, ...], cliff: Cliff | None = None) -> Committee:
        """Make a `Committee` of the members, with the variances of a new level and of the groups' mean offset."""
        n_groups = 1 if self.targets.groups is None else len(np.unique(self.targets.groups))
        shared = float(np.mean([member.weights["group_variance"] for member in members])) / n_groups
        committee = Committee(self.columns, members, cliff, shared_variance=shared)
        return committee if self.n_classes else committee.with_level_variances()

    @np.errstate(invalid="ignore", divide="ignore")  # A column may be constant in the rows that are tried.
    def without_idle_extrapolation(self, members: tuple[Member, ...], error: float) -> Self:
        """Clip each unimportant numeric input to its training range, so that going beyond it changes no prediction.

        An input is unimportant if swapping its values between rows changes f little, compared both with the mean
        squared `error` of f and with the change from the most important input.
        """
        numbers = self.columns.numbers
        if len(numbers) < 2:
            return self
        committee = Committee(self.columns, members[:2]).prepare()
        x = self.x[self.rows[: np.clip(2048 // len(numbers), 4, 64)]]
        is_swapped = np.r_[-1, numbers][:, None, None] == np.arange(x.shape[1])
        swapped = np.where(is_swapped, np.roll(x, 1, axis=0), x).reshape(-1, x.shape[1])
        means = committee.by_member(swapped).mean.mean(axis=0).reshape(len(numbers) + 1, -1)
        changes = np.mean((means[1:] - means[0]) ** 2, axis=1) / 2
        matters = (changes > min(0.05 * error, 0.02 * changes.max())) | ~self.columns.is_timeless[: len(numbers)]
        # Columns that move together must leave their ranges together, or their small differences would be lost.
        has_partner = np.sum(np.abs(np.corrcoef(self.x[self.rows[:512]][:, numbers].T)) > 0.7, axis=1) > 1
        return replace(self, columns=replace_part(self.columns, extends=1.0 * (matters | has_partner)))

    def with_held_out_effects(self, draws: Draws, x: Rows, fold: Fold) -> Draws:
        """Correct the predictions for a fold's test rows `x` to use level and word effects learnt without them."""
        if not self.columns.lookups:
            return draws
        change = (self.basis.effects[fold.test] - self.columns(x).effects)[..., None]
        return draws._replace(mean=draws.mean + change[:, :-1], variance=draws.variance + change[:, -1:])

    def with_unseen_variances(self, w: Weights) -> Weights:
        """Add to a member's weights the variances that training cannot see: of repeats, new groups and new levels."""
        # A new measurement scatters more than a mean of repeats does, and most of all where the noise is large.
        usual_noise = propagate(w, self.basis.take(self.rows[:512]))[0].noise.mean(keepdims=True)
        level_variances = np.maximum(w["level_variances"], self.columns.least_level_variances)
        of_new_group = self.group_inflation * w["group_variance"] / w["noise"]
        return w | {"noise_factor": 1 + self.scatter / usual_noise + of_new_group, "level_variances": level_variances}
