"""Student's t noise for the default model: one step of EM, which gives rows with large errors less weight."""

from dataclasses import replace

import numpy as np

from stratagp.core.arrays import row_blocks
from stratagp.encoding.folds import Fold
from stratagp.fitting.default.problem import Problem
from stratagp.gp.deep.columns import Basis
from stratagp.gp.deep.member import Member
from stratagp.gp.deep.objective import PerRow, Targets
from stratagp.gp.deep.serving import ReadyMembers
from stratagp.models.stack import Draws, Stack


def _expected_precisions(errors: PerRow, median: float) -> PerRow:
    """Return each row's expected noise precision, given its error, under Student's t with 4 degrees of freedom.

    The errors are first scaled so that their `median` absolute value matches that distribution's, which is 0.74.
    """
    return 5 / (4 + (0.74 * errors / median) ** 2)


def with_student_weights(problem: Problem, member: Member, folds: list[Fold], held_out: Draws) -> Problem:
    """Lower the weights of rows with large errors: held-out errors in the folds, and `member`'s for all other rows."""
    tested = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
    ready = ReadyMembers.of([member], problem.columns)
    stds = np.sqrt(np.mean(held_out.variance + held_out.noise, axis=2))
    errors = (problem.targets.y[tested] - held_out.mean.mean(axis=2)) / stds
    median = float(np.median(np.abs(errors[np.isin(tested, problem.rows)]))) + 1e-12

    def reweighted(basis: Basis, targets: Targets) -> Targets:
        blocks = (ready(basis.take(block).astype("float64")) for block in row_blocks(len(targets.y), Stack.block_rows))
        mean, variance, noise = (np.hstack(each)[0] for each in zip(*blocks, strict=True))
        own = (targets.y - mean) / np.sqrt(variance + noise)
        return targets._replace(weight=targets.weight * _expected_precisions(own, median))

    targets = reweighted(problem.basis, problem.targets)
    targets.weight[tested] = problem.targets.weight[tested] * _expected_precisions(errors, median)
    return replace(problem, targets=targets, robustness=reweighted)
