"""The steps of the default model's fit, in order. See docs/choosing.md."""

from dataclasses import replace

import numpy as np

from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.folds import Fold
from stratagp.fitting.contracts import Context, HeldOutPredictions, Trained
from stratagp.fitting.default.calibration import calibrated
from stratagp.fitting.default.gain import best_gain, with_gain
from stratagp.fitting.default.members import Conditioner, cross_fit
from stratagp.fitting.default.plan import LARGE_TABLE_ROWS, Plan
from stratagp.fitting.default.problem import Problem
from stratagp.fitting.default.student import with_student_weights
from stratagp.fitting.default.training import Run, train
from stratagp.fitting.discover.cliffs import without_rows
from stratagp.fitting.discover.design import Design
from stratagp.gp.deep.backend import Backend
from stratagp.gp.deep.weights import Parameters
from stratagp.models.stack import Committee, Draws, Stack
from stratagp.training.blocks import Blocks

# After Ctrl-C, the members are conditioned on no more rows than this.
_HURRIED_ROWS = 256
# Conditioning the members on this many rows takes about as long as one training step.
_ROWS_PER_STEP = 6


@one_blas_thread()
def fit_stack(design: Design, n_classes: int, plan: Plan, context: Context) -> Trained[Stack]:
    """Fit a few deep GPs (a committee) to each target, or to the classes, and calibrate them on held-out rows.

    After Ctrl-C, the result is the model as far as it was trained, conditioned on a few of the rows. Its history says
    so.
    """
    rows, seed = design.merged.rows, context.seed
    problems = Backend().map(lambda output: Problem.of(design, output, n_classes, plan, seed), range(rows.y.shape[1]))

    # Each member is trained without one fold, on which it is then tested. If the folds hold the latest rows, or much of
    # the table, those members serve only to measure errors. Further members are then trained on all rows, for the final
    # model.
    folds = design.folds(plan.n_members, seed, plan.fold_rows(len(rows.x)))
    seen = [fold.train for fold in folds]
    if design.held_out_unit == "later rows" or len(folds) < plan.n_members or folds[0].train.mean() < 0.6:
        seen += [np.ones(len(rows.x), bool)] * plan.n_members
    runs = [Run(problem, problem.among(is_seen)) for problem in problems for is_seen in seen]
    training, history = train(runs, plan, design.measurements, context.with_share_of_time(0.5))
    trained = [state.parameters for state in training.states]

    def finished(most_rows: int, stream: Blocks | None) -> Trained[Stack]:
        judged = [fold.with_tested(most_rows, seed) for fold in folds]
        parts = [
            _committee(problem, trained[start : start + len(seen)], judged, design, plan, most_rows, stream, seed)
            for problem, start in zip(problems, range(0, len(runs), len(seen)), strict=True)
        ]
        committees, held_out = zip(*parts, strict=True)
        tested = np.concatenate([np.flatnonzero(fold.test) for fold in judged])
        mean, variance, noise = (np.concatenate(each, axis=1) for each in zip(*held_out, strict=True))
        predictions = HeldOutPredictions(tested, rows.take(tested), mean, variance, noise[..., 0])
        return calibrated(committees, predictions, design, plan, history)

    if history.outcome != "interrupted":
        affordable_rows = _ROWS_PER_STEP * context.deadline.seconds_left / (training.seconds_per_step or 1e-9)
        try:
            stream = None
            if context.stream and affordable_rows > 2 * len(rows.x):
                n_streamed = int(min(plan.most_streamed_rows, affordable_rows - len(rows.x)))
                stream = context.stream(n_streamed, with_groups=design.has_offsets)
            return finished(int(np.clip(affordable_rows, _HURRIED_ROWS, len(rows.x))), stream)
        except KeyboardInterrupt:
            history = replace(history, outcome="interrupted")
    return finished(_HURRIED_ROWS, None)


def _committee(
    problem: Problem,
    trained: list[Parameters],
    folds: list[Fold],
    design: Design,
    plan: Plan,
    most_rows: int,
    stream: Blocks | None,
    seed: int,
) -> tuple[Committee, Draws]:
    """Return one target's members, conditioned on its rows or on a stream, and the folds' held-out predictions."""
    members, held_out = cross_fit(problem, trained, folds, design, plan, most_rows, seed)
    gain, held_out = best_gain(problem, members, folds, held_out) if problem.n_classes else (1.0, held_out)
    if plan.likelihood == "student_t":
        problem = with_student_weights(problem, members[0], folds, held_out)
    keeps_some = plan.keep_rows and len(problem.rows) > plan.most_points
    # A large table's folds are so small a part of it that the cross-validated members also serve as the final ones.
    is_large = (
        len(problem.x) >= LARGE_TABLE_ROWS
        and design.held_out_unit == "rows"
        and not design.shift
        and not (problem.robustness or keeps_some)
    )
    if stream or not (is_large and len(trained) == len(folds)):
        conditioner = Conditioner.of(problem, problem.rows[:most_rows], plan, design.categories, stream)
        members = conditioner.side_by_side(trained[-plan.n_members :], seed)
    members = tuple(with_gain(member, gain) for member in members)
    error = 1.0 if problem.n_classes else float(np.median(held_out.variance + held_out.noise))
    problem, cliff = problem.without_idle_extrapolation(members, error), problem.cliff
    if cliff and (keeps_some or not plan.keep_rows):
        cliff = without_rows(cliff, design.pseudo_inputs)
    return problem.committee(members, cliff), held_out
