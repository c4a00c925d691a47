"""Builds members from trained weights: on all rows for the final model, or without a fold for cross-validation."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
from scipy.special import ndtr

from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.common.shapes import Rows
from stratagp.core.arrays import by_blocks, row_blocks
from stratagp.core.parts import leaves_of, map_leaves
from stratagp.encoding.folds import Fold
from stratagp.fitting.default.plan import HUGE_TABLE_ROWS, SMALL_TABLE_ROWS, Plan
from stratagp.fitting.default.problem import Indices, Problem, basis_of, targets_of
from stratagp.fitting.discover.design import Design
from stratagp.gp.deep.backend import Backend
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.compression import compressed
from stratagp.gp.deep.conditioning import Experts, Totals
from stratagp.gp.deep.division import cell_centres
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import Targets
from stratagp.gp.deep.training import served_weights
from stratagp.gp.deep.weights import Parameters, Weights
from stratagp.gp.pseudo_inputs import BETWEEN, PseudoInputs
from stratagp.models.stack import Draws
from stratagp.training.blocks import Blocks

Result = TypeVar("Result")
Members = tuple[Member, ...]

# Every process receives the sums of all others, so they are sent in parts to limit the memory.
_EXPERTS_PER_MESSAGE = 16


def _of_all_processes(arrays: Result, processes: ProcessGroup) -> list[Result]:
    """Return every process's arrays, in the order of their ranks."""
    if processes.n_processes == 1:
        return [arrays]

    def rebuilt(content: bytes) -> Result:
        leaves = iter(np.load(io.BytesIO(content)).values())
        return map_leaves(lambda _: next(leaves), arrays)

    np.savez(file := io.BytesIO(), *leaves_of(arrays))
    return list(map(rebuilt, processes.gather(file.getvalue())))


def _for_each(function: Callable[[int], Result], count: int, in_turn: bool) -> list[Result]:
    """Call the function for each member's index, in parallel unless `in_turn`.

    With very many rows the members go in turn, and each one's own work is spread over the cores.
    """
    return list(map(function, range(count))) if in_turn else Backend().map(function, range(count))


@dataclass(frozen=True, eq=False)
class Conditioner:
    """Turns trained weights into members that can predict, by conditioning their last layers on some of the rows."""

    problem: Problem
    rows: Indices
    plan: Plan
    pseudo_inputs: PseudoInputs | None  # None if the rows themselves are the points
    stream: Blocks | None = None  # the whole table in blocks on disk, if `rows` are only a sample

    @classmethod
    def of(
        cls, problem: Problem, rows: Indices, plan: Plan, categories: Sequence[range], stream: Blocks | None = None
    ) -> Self:
        inputs = problem.x[rows[: plan.most_points], : -1 if problem.cliff else None]
        pseudo_inputs = None if plan.keep_rows else PseudoInputs.of(inputs, categories, coded=problem.columns.coded)
        return cls(problem, rows, plan, pseudo_inputs, stream)

    def _points(self, seed: int) -> Rows:
        """Return the points on which one member is stored. With a cliff, each point's side of it is drawn at random."""
        if self.pseudo_inputs is None:
            return self.problem.x[self.rows[: self.plan.most_points]]
        points = self.pseudo_inputs.draw(self.plan.n_points(len(self.rows)), BETWEEN, seed)
        if (cliff := self.problem.cliff) is None:
            return points
        chances = ndtr(by_blocks(lambda x: cliff.scores(x)[0], points))
        return np.c_[points, np.where(np.random.default_rng(seed).random(len(points)) < chances, 1.0, -1.0)]

    def _streamed(self, blocks: Blocks) -> Iterator[tuple[Basis, Targets]]:
        """Yield the stream's blocks. If the groups have offsets, the last column of a block's x is the row's group."""
        problem = self.problem
        for number in range(blocks.n_blocks):
            block = blocks.load(number).of_output(problem.output)
            if len((block := block.take(block.observed[:, 0] > 0)).x):
                # A streamed block's weights are scaled up to represent the whole table. Here all blocks are summed, so
                # undo that.
                block = block._replace(weight=block.weight / block.weight.mean())
                x, groups = block.x, None
                if problem.targets.groups is not None:
                    x, groups = x[:, :-1], x[:, -1].astype(np.int64)
                basis = basis_of(problem.columns, problem.cliff.with_sides(x) if problem.cliff else x, self.plan.dtype)
                targets = targets_of(block, problem.n_classes, problem.has_sites, groups)
                yield basis, problem.robustness(basis, targets) if problem.robustness else targets

    def _blocks_per_group(self, blocks: Blocks) -> float:
        """Estimate how many of the stream's blocks, in all processes, contain rows from a typical row's group."""
        if (groups := self.problem.targets.groups) is None:
            return 1.0
        n_blocks, n_rows = np.sum(
            blocks.processes.gather_values([blocks.n_blocks, blocks.n_blocks * blocks.most_rows]), 0
        )
        sizes = np.bincount(groups[self.rows, 0])
        n_others = (sizes @ sizes / sizes.sum() - 1) * n_rows / len(self.rows)
        return 1 + min(n_others, n_blocks - 1)

    def _sums_of_stream(self, experts: Experts, blocks: Blocks) -> Totals:
        """Return the experts' statistics for the rows of all processes."""
        # Each block of the stream gives a group a separate offset. Enlarge their variance, so that the mean of a
        # group's offsets has the right variance.
        widened = experts.w | {"group_variance": experts.w["group_variance"] * self._blocks_per_group(blocks)}
        sums = replace(experts, w=widened).summed(self._streamed(blocks))
        for part in sums:
            for batch in row_blocks(len(part), _EXPERTS_PER_MESSAGE):
                part[batch] = sum(_of_all_processes(part[batch], blocks.processes))
        return sums

    def _member(self, w: Weights, points: Rows, seed: int) -> Member:
        problem, processes = self.problem, self.stream.processes if self.stream else ALONE
        w = problem.with_unseen_variances(w)
        n_experts = self.plan.n_experts(min(len(self.rows), len(points)))
        centres = cell_centres(w, problem.columns(points[: 64 * n_experts]), n_experts, seed)
        # On different hardware, the processes' cells could differ, and their sums would not fit together.
        # A lone expert keeps its inducing points, so they must not be rows. Others are moved onto `points` afterwards.
        inducing = points if len(centres) == 1 else problem.x[self.rows[: self.plan.most_points]]
        w, points, inducing, centres = _of_all_processes((w, points, inducing, centres), processes)[0]
        experts = Experts.on(w, problem.columns(inducing), centres, Backend(self.plan.uses_jax))
        sums = self._sums_of_stream(experts, self.stream) if self.stream else None
        solved = experts.solver(problem.basis.take(self.rows), problem.targets.take(self.rows), sums)
        return compressed(experts, solved, points, problem.columns(points))

    def members(self, parameters: Parameters, seed: int) -> Members:
        """Return the members from one training run: two at antithetic draws of its weights, or one at their mean.

        The mean is enough for a larger table, where the draws would hardly differ, and for classes, whose logits are
        averaged.
        """
        problem, points = self.problem, self._points(seed)
        draw = np.random.default_rng(seed).normal(size=parameters.mean.shape)
        signs = (1, -1) if len(problem.x) <= SMALL_TABLE_ROWS and not problem.n_classes else (0,)
        drawn = (served_weights(problem.layout, problem.prior, parameters, sign * draw) for sign in signs)
        return tuple(self._member(w, points, seed) for w in drawn)

    def side_by_side(self, trained: Sequence[Parameters], seed: int) -> Members:
        """Return the members of several training runs, conditioned in parallel unless the table is very large."""
        in_turn = self.stream is not None or len(self.rows) >= HUGE_TABLE_ROWS
        return sum(_for_each(lambda run: self.members(trained[run], seed + run), len(trained), in_turn), ())


def cross_fit(
    problem: Problem,
    trained: list[Parameters],
    folds: list[Fold],
    design: Design,
    plan: Plan,
    most_rows: int,
    seed: int,
) -> tuple[Members, Draws]:
    """For each fold, condition the run that was trained without it on the other rows, and predict the fold.

    The prediction uses the same code as that of the finished model.

    Returns:
        The members, and the predictions for the folds' rows, fold after fold.
    """
    # A monotone part may have been subtracted from the targets. Each fold needs one that was fitted without it.
    shifts = [design.shift(fold.train)[:, [problem.output]] if design.shift else None for fold in folds]

    def of_fold(run: int) -> tuple[Members, Draws]:
        fold, shift, own = folds[run], shifts[run], problem
        if shift is not None:
            own = replace(problem, targets=problem.targets._replace(y=problem.targets.y - shift))
        conditioner = Conditioner.of(own, problem.among(fold.train)[:most_rows], plan, design.categories)
        members, x = conditioner.members(trained[run], seed + run), design.as_new(fold)
        with_sides = np.c_[x, problem.x[fold.test, x.shape[1] :]]
        draws = problem.committee(members).prepare().draws(with_sides, len(members))
        draws = problem.with_held_out_effects(draws, with_sides, fold)
        return members, draws if shift is None else draws._replace(mean=draws.mean + shift[fold.test, None])

    members, draws = zip(*_for_each(of_fold, len(folds), len(problem.rows) >= HUGE_TABLE_ROWS), strict=True)
    return sum(members, ()), Draws(*map(np.concatenate, zip(*draws, strict=True)))
