"""What stacking has chosen."""

from typing import NamedTuple

import numpy as np

from stratagp.common.shapes import PerOutput, Rows
from stratagp.encoding.number_column import FARTHEST
from stratagp.fitting.held_out import HeldOutPredictions
from stratagp.gp import LocalExperts
from stratagp.likelihoods import Likelihood
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models import DeepGP, Stack
from stratagp.models.collapsed import CollapsedGP, Component, Ensemble


class Weighted(NamedTuple):
    experts: LocalExperts
    weights: PerOutput

    @classmethod
    def shared_by(cls, draws: tuple[LocalExperts, ...], weights: PerOutput) -> list["Weighted"]:
        return [cls(experts, weights / len(draws)) for experts in draws]


class Blend(NamedTuple):
    likelihood: Likelihood
    lead: CollapsedGP | DeepGP
    lead_weights: PerOutput
    others: list[Weighted]
    predictions: HeldOutPredictions | None = None  # the stack's
    tried: tuple[str, ...] = ()  # each candidate's score, in words
    tested_variance: PerOutput | None = None

    def stack(self, x: Rows, times: tuple[int, ...] = ()) -> Stack:
        """x holds all training rows. Held-out rows have tested what lies beyond the range of the `times` features."""
        weights = far = np.transpose([self.lead_weights, *(other.weights for other in self.others)])
        if not isinstance(self.likelihood, ClassLikelihood):
            # Held-out rows say nothing about extrapolation. It is left to the lead, with its error bars, and to a line.
            far = weights * [True, *(not other.experts.inverse_lengthscales.size for other in self.others)]
            far[:, 0] += 0.01
            far /= far.sum(axis=1, keepdims=True)
        others, extent = tuple(other.experts for other in self.others), np.array([x.min(axis=0), x.max(axis=0)])
        extent[1, times] = FARTHEST
        return Stack(self.likelihood, self.lead, others, weights, far, extent, tested_variance=self.tested_variance)


def collapsed_lead(likelihood: Likelihood, components: list[Component]) -> CollapsedGP:
    return CollapsedGP(likelihood, tuple(Ensemble((component,), np.ones(1)) for component in components))
