"""Learns the effect of monotone inputs, by fitting an unconstrained model and then a `Monotone` that imitates it."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Column, Rows
from stratagp.fitting.contracts import Context
from stratagp.fitting.default.members import Conditioner
from stratagp.fitting.default.plan import Plan
from stratagp.fitting.default.problem import Indices, Problem
from stratagp.fitting.default.training import Run, train
from stratagp.fitting.discover.design import Design
from stratagp.gp.monotone import Imitation, Monotone, RisingTerms, swapped
from stratagp.gp.pseudo_inputs import LIKE_NEW
from stratagp.models.stack import Committee

_MOST_ROWS, _FEWEST_PAIRS, _MOST_PAIRS, _N_PROBES = 20_000, 1000, 6000, 400
# Two conditions must hold for the data to contradict a direction. Take half the mean squared change in the wrong
# direction. It must exceed the first number times the unconstrained model's variance, and its sum over the rows must
# exceed the second number times the noise variance.
_DOUBTED_SHARE, _DOUBTED_ROWS = 0.5, 12


class Teacher:
    """An unconstrained model of one target, which a `Monotone` then imitates: two members of the default model."""

    def __init__(self, design: Design, output: int, plan: Plan, seed: int) -> None:
        self.design, self.seed, self._plan = design, seed, plan
        self._problem = problem = Problem.of(design, output, 0, plan, seed, may_have_cliff=False)
        self._held = problem.rows[:_MOST_ROWS]
        self.rows = design.merged.rows.take(self._held).of_output(output)
        self._trained = train([Run(problem, self._held)] * 2, plan, self.rows, Context(seed))[0].states
        self._on_all_rows = self._committee(self._held)
        like_new = self._on_all_rows.draws(design.pseudo_inputs.draw(_N_PROBES, LIKE_NEW, seed), 1)
        self.variance = float(np.median(like_new.variance))  # of f, at a usual row
        self._precision = self.rows.weight / (np.median(like_new.noise) + self.rows.known_variance[:, 0])

    def _committee(self, rows: Indices) -> Committee:
        conditioner = Conditioner(self._problem, rows, self._plan, None)
        members = conditioner.side_by_side([state.parameters for state in self._trained], self.seed)
        return Committee(self._problem.columns, members).prepare()

    def mean(self, is_seen: Bool[np.ndarray, " merged"] | None = None) -> Callable[[Rows], Column]:
        """Return the teacher's mean function, given some of the rows, or all."""
        committee = self._on_all_rows if is_seen is None else self._committee(self._problem.among(is_seen)[:_MOST_ROWS])
        return lambda x: committee.by_member(x).mean.mean(axis=0)[:, 0]

    def changes(self, sign: Float[np.ndarray, " width"]) -> Column:
        """Return how the mean changes when one monotone input is swapped for a similar row's value.

        A change is positive if it agrees with the input's direction, which `sign` gives.
        """
        x = np.resize(self.rows.x, (max(len(self.rows.x), _N_PROBES), len(sign)))[: 5 * _N_PROBES]
        moved, mean = swapped(x, sign != 0, np.random.default_rng(self.seed))[:_N_PROBES], self.mean()
        return (mean(moved) - mean(x[:_N_PROBES])) * np.sign((moved - x[:_N_PROBES]) @ sign)

    def contradicts(self, changes: Column) -> bool:
        """Return whether the changes go the wrong way by more than the teacher's uncertainty explains."""
        wrong = np.mean(np.minimum(changes, 0) ** 2) / 2
        return bool(wrong > _DOUBTED_SHARE * self.variance and wrong * self._precision.sum() > _DOUBTED_ROWS)


class Student:
    """The monotone effect on one target, which is fitted to imitate an unconstrained `Teacher`."""

    def __init__(self, teacher: Teacher, directions: dict[str, np.ndarray], inducing: Rows) -> None:
        """Fit a `Monotone` to the teacher. The `inducing` points must not vary in the monotone inputs."""
        changes = {name: teacher.changes(sign) for name, sign in directions.items()}
        self.teacher, x, design = teacher, teacher.rows.x, teacher.design
        self.contradicted = [name for name in directions if teacher.contradicts(changes[name])]
        signs = np.transpose([directions[name] for name in sorted(directions, key=lambda name: -changes[name].mean())])
        count = int(np.clip(4 * len(x), _FEWEST_PAIRS, _MOST_PAIRS))
        points = np.vstack([x, design.pseudo_inputs.draw(max(count - len(x), 1), LIKE_NEW, teacher.seed), x, x])[:count]
        self._imitation = Imitation(RisingTerms.of(x, signs), points, inducing, teacher.seed)
        self.whole = self._imitation(teacher.mean())

    def among(self, is_seen: Bool[np.ndarray, " merged"]) -> Monotone:
        return self._imitation(self.teacher.mean(is_seen))
