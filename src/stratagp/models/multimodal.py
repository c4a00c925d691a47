"""The default model of a target that takes one of several modes by chance."""

from dataclasses import field
from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Rows
from stratagp.core.arrays import BaseSamples, Inputs
from stratagp.core.parameters import replace
from stratagp.likelihoods.multimodal import MultimodalErrors
from stratagp.models.base import ByDraw
from stratagp.models.modes import Functions
from stratagp.models.stack import Committee, Stack


class MultimodalStack(Stack):
    """The default model of a target with several modes: deep GPs for each mode's function, and for the modes' chances.

    Its f is the mean over the modes.
    """

    likelihood: MultimodalErrors
    gate: Committee = field(kw_only=True)

    @property
    def _classifier(self) -> Stack:
        return Stack(self.likelihood.chances, (self.gate,))

    def prepare(self) -> Self:
        return replace(super().prepare(), gate=self.gate.prepare())

    def marginals_by_draw(self, x: Inputs, base_samples: BaseSamples) -> tuple[ByDraw, ByDraw]:
        logits = self._classifier.marginals_by_draw(x, base_samples)
        return self.likelihood.outputs(*super().marginals_by_draw(x, base_samples), *logits)

    def covariance(self, x: Rows) -> None:
        return None

    def function_draws(self, count: int, seed: int) -> Functions:
        functions, logits = super().function_draws(count, seed), self._classifier.function_draws(count, seed + 1)

        def of_rows(x: Rows) -> Float[np.ndarray, "draws rows 1"]:
            chances = np.stack([self.likelihood.chances.probabilities_given(own) for own in logits(x)])
            return np.sum(chances * self.likelihood.with_piles(functions(x).mT).mT, axis=2, keepdims=True)

        return of_rows
