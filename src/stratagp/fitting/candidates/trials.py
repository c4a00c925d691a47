"""Trying a plan's collapsed candidates: each is trained once without each fold, and once on all rows."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.encoding.folds import Fold
from stratagp.fitting import policy
from stratagp.fitting.candidates.collapsed import Problem, Trained, class_indicators, standardised
from stratagp.fitting.candidates.collapsed_training import train
from stratagp.fitting.discover.branches import find_branches
from stratagp.fitting.discover.cliffs import find_cliff
from stratagp.fitting.discover.cycles import find_cycles
from stratagp.fitting.discover.design import Design
from stratagp.fitting.discover.fine_detail import find_fine_detail
from stratagp.fitting.discover.levels import find_levels
from stratagp.fitting.discover.seasons import find_seasons
from stratagp.fitting.policy import Plan
from stratagp.fitting.procedure import Context
from stratagp.gp.ascent import Ascent
from stratagp.gp.bound import Bound
from stratagp.gp.cliff import Cliff
from stratagp.gp.column_bases import Cycles, NumberLevels
from stratagp.gp.forecast_view import ForecastView
from stratagp.gp.hidden import N_INDUCING
from stratagp.gp.sites import Places
from stratagp.gp.views import View
from stratagp.training import History

# A chance of 2% stays about that, and one of 0.1% becomes nothing.
_SHARPENING = 0.01
_CLEARLY_LESS = 0.9


@dataclass(frozen=True, eq=False)
class Trial:
    """One candidate on one target."""

    problem: Problem
    runs: list[tuple[Bound, Ascent]]  # one for each fold, and then any on all rows
    folds: list[tuple[Fold, Rows]]  # each with its tested rows, as new rows would have them
    leaves_out_rows: bool  # or else whole groups, or the future
    is_lead: bool
    shift: Cells | float = 0.0  # of the tested rows' offsets, in the runs that have not seen them

    def _conditioned(self, run: int, is_seen: np.ndarray | bool, is_final: bool) -> Trained:
        rows = self.problem.rows_among(np.broadcast_to(is_seen, len(self.problem.x)))
        n_draws = policy.n_draws(len(rows)) if self.is_lead else 2 if len(rows) <= policy.SMALL_TABLE_ROWS else 1
        return self.problem.conditioned(*self.runs[run], rows, n_draws if is_final else min(n_draws, 1 + self.is_lead))

    @cached_property
    def _by_fold(self) -> list[Trained]:
        """The hidden layer and the kernel have not seen a fold. Single rows can still be left out of the last layer."""
        is_final = len(self.runs) == len(self.folds)
        return [
            self._conditioned(run, self.leaves_out_rows | fold.train, is_final)
            for run, (fold, _) in enumerate(self.folds)
        ]

    @cached_property
    def final(self) -> Trained:
        return self._by_fold[0] if len(self.runs) == len(self.folds) else self._conditioned(-1, True, is_final=True)

    @cached_property
    def means(self) -> Float[np.ndarray, "tested outputs draws"]:
        parts = [each.held_out_means(*fold) for each, fold in zip(self._by_fold, self.folds, strict=True)]
        return np.concatenate(parts) + np.expand_dims(self.shift, -1)

    @property
    def variances(self) -> Float[np.ndarray, "tested outputs draws"]:
        parts = [each.held_out_variances(*fold) for each, fold in zip(self._by_fold, self.folds, strict=True)]
        if self.leaves_out_rows and len(self.runs) > len(self.folds):
            # Calibration will scale the final run, which may share the errors otherwise between f and the noise.
            usual = self.final.usual_variance()
            parts = [part * usual / each.usual_variance() for part, each in zip(parts, self._by_fold, strict=True)]
        return np.concatenate(parts)[..., None] + 0 * self.means

    def at_once(self) -> Trained:
        """For a fit that was interrupted."""
        rows = self.problem.rows_among(self.problem.is_observed)[: policy.SMALL_TABLE_ROWS]
        return self.problem.conditioned(*self.runs[-1], rows, 2)


def _levels(rows: Batch, design: Design, cycles: Cycles | None, n_classes: int, seed: int) -> tuple[NumberLevels, ...]:
    rows = rows.take(rows.observed[:, 0] > 0)
    y = class_indicators(rows, n_classes) if n_classes else rows.y
    return find_levels(View.of("smooth", rows.x, design.categories, cycles), rows.x, standardised(y), seed)


def _cliff(plan: Plan, design: Design, rows: Batch, cycles: Cycles | None, seed: int) -> tuple[Cliff | None, Batch]:
    """Any cliff or branches, and then the rows with a column for their sides."""
    if plan.has_sparse or not design.may_have_cliff:
        return None, rows
    if cliff := find_cliff(rows):
        return replace(cliff, sharpening=_SHARPENING), rows._replace(x=cliff.with_sides(rows.x))
    view = View.of("smooth", rows.x, design.categories, cycles)
    if plan.calibration == "shape" and (branches := find_branches(view, rows, seed)):
        return branches[0], rows._replace(x=np.c_[rows.x, branches[1]])
    return None, rows


def _problems(
    plan: Plan, design: Design, held: Places, output: int, n_classes: int, least_noise: float, seed: int
) -> list[Problem]:
    rows = design.merged.rows.take(held).of_output(output)
    groups, rule = design.groups_of(held), design.rule_of(held)
    cycles, problems = None if n_classes else find_cycles(rows, design.numbers), list[Problem]()
    cliff, with_sides = (None, rows) if n_classes else _cliff(plan, design, rows, cycles, seed)
    levels = _levels(rows, design, cycles, n_classes, seed) if design.held_out_unit == "rows" and not cliff else ()
    inducing = design.pseudo_inputs.draw(min(N_INDUCING, len(held)), seed=seed)
    for place, candidate in enumerate(plan.candidates):
        own, own_cliff = (rows, None) if place else (with_sides, cliff)
        if candidate.view == "forecast" and (clock := design.clock):
            seasons = find_seasons(own, clock.features, getattr(clock, "periods", []))
            view: View = ForecastView.over(own.x, design.categories, clock.features, seasons)
        else:
            view = View.of(candidate.view, own.x, design.categories, cycles, plan.n_ramps).with_levels(levels)
        given = groups, n_classes, least_noise, plan.training, seed, inducing, own_cliff, rule
        problem = Problem.of(candidate, view, own, *given)
        if candidate.view == "steps" and design.held_out_unit == "rows" and not (n_classes or rule):
            problem = dataclasses.replace(problem, fine_columns=tuple(find_fine_detail(rows, design.numbers)))
        problems.append(problem)
    return problems


def _shift(design: Design, held: Places, is_seen: np.ndarray) -> Cells:
    rows = design.merged.rows
    if design.shift is None or is_seen.all():
        return 0 * rows.y[held]
    return design.shift(np.isin(np.arange(len(rows.x)), held[is_seen]))[held]


def _better_first(trials: list[list[Trial]], tested: Batch) -> list[list[Trial]]:
    """Of the deep GP and the forecast. The lead's variance says how the uncertainty grows with the horizon."""
    weight = tested.weight[:, None] * tested.observed / (1 + tested.known_variance)
    deep, forecast = (np.hstack([own[place].means.mean(axis=2) for own in trials]) for place in (0, 1))
    # A shock among the tested rows must not decide, and a few backtests can favour the deep GP by chance.
    if np.sum(weight * np.abs(tested.y - deep)) <= _CLEARLY_LESS * np.sum(weight * np.abs(tested.y - forecast)):
        return trials
    change = dataclasses.replace
    return [[change(second, is_lead=True), change(first, is_lead=False), *rest] for first, second, *rest in trials]


@dataclass(frozen=True, eq=False)
class Trials:
    by_output: list[list[Trial]]  # each in the order of the plan's candidates
    tested: Places  # among the training rows
    x: Rows  # those rows, as new ones would be
    names: list[str]  # of a stack's components, the lead first
    history: History

    def places(self, rows: Places) -> Places:
        """Of some training rows among the tested ones."""
        order = np.argsort(self.tested)
        return order[np.searchsorted(self.tested, rows, sorter=order)]

    @classmethod
    def run(cls, plan: Plan, held: Places, n_classes: int, floor: PerOutput, design: Design, context: Context) -> Self:
        """On the `held` rows, which are in a random order."""
        seed = context.seed
        folds = [(fold, design.as_new(fold, held)) for fold in design.folds(held, seed)]
        by_rows, seen = design.held_out_unit == "rows", [fold.train for fold, _ in folds]
        if not (by_rows and len(held) >= policy.FEWEST_ROWS_TO_SPARE):
            seen.append(np.ones(len(held), bool))
        problems = [_problems(plan, design, held, output, n_classes, least, seed) for output, least in enumerate(floor)]
        shifts = [_shift(design, held, is_seen) for is_seen in seen]
        bounds, sites, places = list[Bound](), [], {}
        for output, own in enumerate(problems):
            for problem in own:
                is_shared = by_rows and problem.is_rigid and design.shift is None
                places[problem] = len(bounds) + np.arange(len(seen)) * (not is_shared)
                for is_seen, shift in list(zip(seen, shifts, strict=True))[-1 if is_shared else 0 :]:
                    bounds.append(problem.bound(is_seen, shift[:, [output]]))
                    sites.append(replace(problem.sites, targets=problem.sites.targets - shift[:, [output]]))
        ascents, history = train(bounds, sites, plan.training, design.measurements, context)
        at_tested = np.vstack([shift[fold.test] for shift, (fold, _) in zip(shifts, folds, strict=False)])
        trials = [
            [
                Trial(
                    *(problem, [(bounds[run], ascents[run]) for run in places[problem]], folds, by_rows),
                    is_lead=not (place or plan.has_sparse),
                    shift=at_tested[:, [output]],
                )
                for place, problem in enumerate(own)
            ]
            for output, own in enumerate(problems)
        ]
        tested = np.concatenate([held[fold.test] for fold, _ in folds])
        if design.clock and not (plan.has_sparse or n_classes) and len(plan.candidates) > 1:
            trials = _better_first(trials, design.merged.rows.take(tested))
        names = ["sparse deep GP"] * plan.has_sparse + [str(trial.problem.candidate) for trial in trials[0]]
        return cls(trials, tested, np.vstack([x for _, x in folds]), names, history)
