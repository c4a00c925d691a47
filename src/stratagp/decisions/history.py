"""The runs so far, and the models of their results and failures. No bound and no fixed value changes these."""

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
from stratagp.decisions.space import Codes, Space
from stratagp.gp import Posterior
from stratagp.gp.chances import probit_gp

Mask = Bool[np.ndarray, " runs"]
_FEWEST_OWN_RUNS, _LEAST_EXPLAINED = 5, 0.1
# In nats. A model of a few runs alone has fitted its scale and its kernel to them, which flatters its evidence.
_FLATTERY = 3.0


@dataclass(eq=False)
class History:
    given_space: Space
    outcomes: Sequence[Outcome]
    codes: Codes
    results: Float[np.ndarray, "runs outcomes"]  # NaN where there is none
    censoring: Float[np.ndarray, "runs outcomes"]
    is_deep: bool
    seed: int
    _beliefs: dict[tuple[int, bytes], Belief] = field(default_factory=dict)
    _verdicts: dict[tuple[int, bytes], bool] = field(default_factory=dict)

    @cached_property
    def space(self) -> Space:
        """Whose features the models see."""
        return self.given_space.spanning(self.codes)

    @property
    def has_result(self) -> Mask:
        return ~np.isnan(self.results).all(axis=1)

    @property
    def can_predict(self) -> list[bool]:
        return [outcome.can_be_modelled(y) for outcome, y in zip(self.outcomes, self.results.T, strict=True)]

    def belief(self, place: int, among: Mask | None = None) -> Belief:
        outcome, y = self.outcomes[place], np.where(True if among is None else among, self.results[:, place], np.nan)
        if not outcome.can_be_modelled(y):
            of = f" of {quoted(outcome.name)}" * bool(outcome.name)
            raise InputError(f"A prediction needs at least two successful runs with different values{of}.")
        if (key := (place, y.tobytes())) not in self._beliefs:
            # A logarithm would change the trade-off between goals, and the distance to a value.
            is_plain = outcome.is_optimised and (sum(o.is_optimised for o in self.outcomes) > 1 or not outcome.sign)
            with one_blas_thread():
                modeller = Modeller(self.space, outcome, not is_plain, self.is_deep, self.seed)
                self._beliefs[key] = modeller(self.codes, y, self.censoring[:, place])
        return self._beliefs[key]

    def others_help(self, place: int, is_own: Mask) -> bool:
        """Whether the other runs inform those at the `is_own` runs' levels. At first, whether they show any pattern."""
        if (key := (place, is_own.tobytes())) not in self._verdicts:
            self._verdicts[key] = self._others_help(place, is_own)
        return self._verdicts[key]

    def _others_help(self, place: int, is_own: Mask) -> bool:
        joint, y = self.belief(place), self.results[is_own, place]
        if is_own.all() or joint.is_binary:
            return True
        if len(set(y[~np.isnan(y)])) < _FEWEST_OWN_RUNS:
            seen = self.results[joint.runs, place]
            return bool(np.mean((joint.held_out().mean - seen) ** 2) < (1 - _LEAST_EXPLAINED) * seen.var())
        alone = self.belief(place, is_own)
        return (alone.mean_log_density(is_own) - joint.mean_log_density(is_own)) * len(alone.runs) < _FLATTERY

    def belief_for(self, place: int, is_own: Mask) -> Belief:
        """To search by, at the levels of the `is_own` runs."""
        can_stand_alone = self.outcomes[place].can_be_modelled(self.results[is_own, place])
        is_alone = not self.others_help(place, is_own) and can_stand_alone
        return self.belief(place, is_own if is_alone else None)

    @property
    def is_outlier(self) -> Mask:
        beliefs = [self.belief(place) for place, is_known in enumerate(self.can_predict) if is_known]
        return np.any([np.zeros(len(self.codes)), *(belief.is_outlier for belief in beliefs)], axis=0)

    @cached_property
    def has_succeeded(self) -> Mask:
        """A run whose result is an outlier counts as failed."""
        return fine if (fine := self.has_result & ~self.is_outlier).any() else self.has_result

    @cached_property
    def failures(self) -> Posterior | None:
        if self.has_succeeded.all():
            return None
        with one_blas_thread():
            return probit_gp(self.space.features(self.codes), ~self.has_succeeded, self.space.columns)
