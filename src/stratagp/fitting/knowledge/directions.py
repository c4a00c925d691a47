"""Learning how a target follows its monotone inputs: an unconstrained teacher first, and then a `Monotone` like it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Column, Rows
from stratagp.core.batch import Batch
from stratagp.fitting.candidates.collapsed import Problem, Trained
from stratagp.fitting.discover.design import Design
from stratagp.fitting.policy import Plan
from stratagp.fitting.stacking.weights import least_squares_weights
from stratagp.gp.ascent import Ascent, climb
from stratagp.gp.bound import Bound
from stratagp.gp.hidden import N_INDUCING
from stratagp.gp.monotone import Imitation, Monotone, RisingTerms, swapped
from stratagp.gp.pseudo_inputs import LIKE_NEW
from stratagp.gp.views import View
from stratagp.likelihoods.continuous import SMALLEST_NOISE

_MOST_ROWS, _FEWEST_PAIRS, _MOST_PAIRS, _N_PROBES = 20_000, 1000, 6000, 400
_MORE_STEPS = 30
# Changes the wrong way must exceed this share of the teacher's own uncertainty, and this many rows' noise.
_DOUBTED_SHARE, _DOUBTED_ROWS = 0.5, 12


@dataclass(frozen=True, eq=False)
class Teacher:
    """For one target: the plan's candidates, each trained once, and weighed by their leave-one-out errors."""

    design: Design
    output: int
    plan: Plan
    seed: int

    @cached_property
    def _held(self) -> np.ndarray:
        rows = self.design.merged.rows
        order = rows.sampled(len(rows.x), self.seed)
        return order[rows.observed[order, self.output] > 0][:_MOST_ROWS]

    @cached_property
    def rows(self) -> Batch:
        return self.design.merged.rows.take(self._held).of_output(self.output)

    @cached_property
    def _runs(self) -> list[tuple[Problem, Bound, Ascent]]:
        design, rows, runs, training = self.design, self.rows, [], self.plan.training
        inducing = design.pseudo_inputs.draw(min(N_INDUCING, len(rows.x)), seed=self.seed)
        groups = design.groups_of(self._held)
        for candidate in self.plan.candidates:
            view = View.of(candidate.view, rows.x, design.categories, None, self.plan.n_ramps)
            given = groups, 0, SMALLEST_NOISE, training, self.seed, inducing
            problem = Problem.of(candidate, view, rows, *given, rule=design.rule_of(self._held))
            bound = problem.bound(problem.is_observed)
            steps = min(training.fewest_steps + _MORE_STEPS, training.max_steps)
            flat = climb(bound, problem.sites, steps, self.seed).flat()
            runs.append((problem, bound, Ascent(flat, flat, flat, problem.sites)))
        return runs

    @cached_property
    def _on_all_rows(self) -> list[Trained]:
        return [problem.conditioned(bound, ascent, bound.rows, 1) for problem, bound, ascent in self._runs]

    @cached_property
    def _precision(self) -> Column:
        """Of each row's noise."""
        return self.rows.weight / (self._on_all_rows[0].kernel.noise + self.rows.known_variance[:, 0])

    @cached_property
    def _weights(self) -> Float[np.ndarray, " candidates"]:
        errors = self.rows.y - np.hstack([each.draws[0].left_out.mean for each in self._on_all_rows])
        return least_squares_weights(errors, self._precision)

    @property
    def variance(self) -> float:
        """Of f, at a usual row."""
        return float(np.median(self._on_all_rows[0].draws[0].left_out.variance))

    def mean(self, is_seen: Bool[np.ndarray, " merged"] | None = None) -> Callable[[Rows], Column]:
        """Given some of the rows, or all."""
        parts = []
        for place in np.flatnonzero(self._weights):
            trained, (problem, bound, ascent) = self._on_all_rows[place], self._runs[place]
            if is_seen is not None:
                bound = problem.bound(is_seen[self._held])
                trained = problem.conditioned(bound, ascent, bound.rows, 1)
            parts.append((self._weights[place], trained.experts[0].prepare()))
        return lambda x: np.sum([weight * experts(x)[:, 0] for weight, experts in parts], axis=0)

    def changes(self, sign: Float[np.ndarray, " width"]) -> Column:
        """Of the mean at some rows, when one input moves in its direction to where a like row has it."""
        x = np.resize(self.rows.x, (max(len(self.rows.x), _N_PROBES), len(sign)))[: 5 * _N_PROBES]
        moved, mean = swapped(x, sign != 0, np.random.default_rng(self.seed))[:_N_PROBES], self.mean()
        return (mean(moved) - mean(x[:_N_PROBES])) * np.sign((moved - x[:_N_PROBES]) @ sign)

    def contradicts(self, changes: Column) -> bool:
        wrong = np.mean(np.minimum(changes, 0) ** 2) / 2
        return bool(wrong > _DOUBTED_SHARE * self.variance and wrong * self._precision.sum() > _DOUBTED_ROWS)


class Student:
    """The monotone part of one target."""

    def __init__(self, teacher: Teacher, directions: dict[str, np.ndarray], inducing: Rows) -> None:
        """`inducing` points do not vary in the monotone inputs."""
        changes = {name: teacher.changes(sign) for name, sign in directions.items()}
        self.teacher, x, design = teacher, teacher.rows.x, teacher.design
        self.contradicted = [name for name in directions if teacher.contradicts(changes[name])]
        signs = np.transpose([directions[name] for name in sorted(directions, key=lambda name: -changes[name].mean())])
        count = int(np.clip(4 * len(x), _FEWEST_PAIRS, _MOST_PAIRS))
        points = np.vstack([x, design.pseudo_inputs.draw(max(count - len(x), 1), LIKE_NEW, teacher.seed), x, x])[:count]
        view = View.of("smooth", x * ~signs.any(axis=1), design.categories)
        self._imitation = Imitation(RisingTerms.of(x, signs), view, points, inducing, teacher.seed)
        self.whole = self._imitation(teacher.mean())

    def among(self, is_seen: Bool[np.ndarray, " merged"]) -> Monotone:
        return self._imitation(self.teacher.mean(is_seen))
