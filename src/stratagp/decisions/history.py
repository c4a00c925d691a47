"""The runs so far, and the models of their results and of their failures.

The models do not depend on which inputs are fixed. The inputs' bounds are used only to recognise a mistyped value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.core.runtime import one_blas_thread
from stratagp.decisions.belief import Belief
from stratagp.decisions.modelling import Modeller
from stratagp.decisions.outcomes import Outcome
from stratagp.decisions.screening import far_inputs
from stratagp.decisions.space import Codes, Column, Space
from stratagp.gp import Posterior
from stratagp.gp.chances import probit_gp

Mask = Bool[np.ndarray, " runs"]
_FEWEST_OWN_RUNS, _LEAST_EXPLAINED = 5, 0.1
# The margin in nats by which a model of only the runs at the fixed levels must win. Its scale and kernel were fitted to
# those few runs, which inflates its evidence.
_OVERFIT_MARGIN = 3.0


@dataclass(eq=False)
class History:
    """The runs as arrays. Their models are fitted on first use, and then cached."""

    given_space: Space
    given_outcomes: Sequence[Outcome]
    codes: Codes
    results: Float[np.ndarray, "runs outcomes"]  # NaN marks a missing result.
    # -1 or 1 if a result lies below or above its value, which is a detection limit.
    censoring: Float[np.ndarray, "runs outcomes"]
    says_failed: Mask  # Whether any of a run's results was given as "failed".
    is_deep: bool
    seed: int
    _beliefs: dict[tuple[int, bytes], Belief] = field(default_factory=dict)
    _verdicts: dict[tuple[int, bytes], bool] = field(default_factory=dict)

    @cached_property
    def far_inputs(self) -> Bool[np.ndarray, "runs inputs"]:
        """Whether each input of each run is so far from the usual values that it looks mistyped."""
        return far_inputs(self.given_space, self.codes)

    @cached_property
    def is_misplaced(self) -> Mask:
        """Whether each run has an input that looks mistyped. No model sees such a run."""
        return self.far_inputs.sum(axis=1) > 0

    @cached_property
    def space(self) -> Space:
        """The space with each number scaled by the range of the runs, which defines the models' features."""
        return self.given_space.spanning(self.codes[~self.is_misplaced])

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The outcomes, with any range that their names and their results imply."""
        return [outcome.with_implied_range(y) for outcome, y in zip(self.given_outcomes, self.results.T, strict=True)]

    @property
    def has_result(self) -> Mask:
        """Whether each run has at least one result."""
        return ~np.isnan(self.results).all(axis=1)

    def _usable_results(self, index: int) -> Column:
        """Return one outcome's results, with NaN for the runs whose inputs look mistyped."""
        return np.where(self.is_misplaced, np.nan, self.results[:, index])

    @property
    def can_predict(self) -> list[bool]:
        """Whether each outcome has enough different results to be modelled."""
        return [outcome.can_be_modelled(self._usable_results(index)) for index, outcome in enumerate(self.outcomes)]

    def modeller(self, index: int) -> Modeller:
        """Return the `Modeller` that fits the outcome with this index."""
        outcome, n_goals = self.outcomes[index], sum(each.is_optimised for each in self.outcomes)
        # No logarithm is allowed where it would distort the trade-off between goals, or the distance to a target value.
        is_plain = outcome.is_optimised and (n_goals > 1 or not outcome.sign)
        return Modeller(self.space, outcome, not is_plain, self.is_deep, self.seed)

    @cached_property
    def doubted_results(self) -> Bool[np.ndarray, "runs outcomes"]:
        """Whether each result is so much better than the others that it is left out until another run confirms it."""
        with one_blas_thread():
            places = range(len(self.outcomes))
            return np.transpose(
                [self.modeller(p).lone_great_results(self.codes, self._usable_results(p)) for p in places]
            )

    def belief(self, index: int, among: Mask | None = None, trusted: Mask | None = None) -> Belief:
        """Return the model of one outcome, fitted to all runs or to those marked in `among`.

        A doubted result is left out, unless its run is marked in `trusted`.
        """
        is_doubted = self.doubted_results[:, index] & (True if trusted is None else ~trusted)
        y = np.where(~is_doubted & (True if among is None else among), self._usable_results(index), np.nan)
        if not (outcome := self.outcomes[index]).can_be_modelled(y):
            of = f" of {quoted(outcome.name)}" * bool(outcome.name)
            raise InputError(f"A prediction needs at least two successful runs with different values{of}.")
        if (key := (index, y.tobytes())) not in self._beliefs:
            with one_blas_thread():
                self._beliefs[key] = self.modeller(index)(self.codes, y, self.censoring[:, index])
        return self._beliefs[key]

    def _trusted_results(self, index: int) -> Column:
        """Return one outcome's results, with NaN for those that are doubted or whose inputs look mistyped."""
        return np.where(self.doubted_results[:, index], np.nan, self._usable_results(index))

    def others_help(self, index: int, is_own: Mask) -> bool:
        """Return whether runs at other levels help to predict those at the fixed levels, which `is_own` marks.

        With enough marked runs, this compares the evidence of a joint model and of a separate one. With fewer, it asks
        only whether the joint model predicts better than a constant.
        """
        if (key := (index, is_own.tobytes())) not in self._verdicts:
            self._verdicts[key] = bool(is_own.all()) or self._others_help(index, is_own)
        return self._verdicts[key]

    def _others_help(self, index: int, is_own: Mask) -> bool:
        """Compute `others_help`, without the cache."""
        joint, y = self.belief(index), self._trusted_results(index)[is_own]
        if joint.is_binary:
            return True
        if len(set(y[~np.isnan(y)])) < _FEWEST_OWN_RUNS:
            seen = joint.peak.sites.targets
            return bool(np.mean((joint.peak.leave_one_out().mean - seen) ** 2) < (1 - _LEAST_EXPLAINED) * seen.var())
        alone = self.belief(index, is_own)
        return (alone.mean_log_density(is_own) - joint.mean_log_density(is_own)) * len(alone.runs) < _OVERFIT_MARGIN

    def belief_for(self, index: int, is_own: Mask, trusted: Mask | None = None) -> Belief:
        """Return the model for a search at the fixed levels. It leaves out runs at other levels if they mislead."""
        can_stand_alone = self.outcomes[index].can_be_modelled(self._trusted_results(index)[is_own])
        is_alone = not self.others_help(index, is_own) and can_stand_alone
        return self.belief(index, is_own if is_alone else None, trusted)

    @property
    def is_outlier(self) -> Mask:
        """Whether each run has a result that its outcome's model leaves out as an outlier."""
        beliefs = [self.belief(index) for index, is_known in enumerate(self.can_predict) if is_known]
        return np.any([np.zeros(len(self.codes)), *(belief.is_outlier for belief in beliefs)], axis=0)

    @cached_property
    def has_failed(self) -> Mask:
        """Whether each run gave no result, has one that says "failed", or has one that is an outlier."""
        has_failed = (~self.has_result | self.says_failed) & ~self.is_misplaced
        return has_failed if (has_failed | self.is_outlier | self.is_misplaced).all() else has_failed | self.is_outlier

    @cached_property
    def has_succeeded(self) -> Mask:
        """Whether each run has succeeded. If none has, this marks the runs that gave some result."""
        return fine if (fine := ~self.has_failed & ~self.is_misplaced).any() else self.has_result

    @cached_property
    def failures(self) -> Posterior | None:
        """The GP classifier of where runs fail, or None if no run has failed."""
        if not self.has_failed.any():
            return None
        with one_blas_thread():
            x = self.space.features(self.codes[~self.is_misplaced])
            return probit_gp(x, self.has_failed[~self.is_misplaced], self.space.columns)
