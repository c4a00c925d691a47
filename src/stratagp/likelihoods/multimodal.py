"""The likelihood of a target that takes one of several modes by chance. See docs/mathematics.md."""

from typing import ClassVar

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.shapes import Cells
from stratagp.core.arrays import Key
from stratagp.core.batch import Batch
from stratagp.likelihoods.base import Draws, Marginal, NumberLikelihood
from stratagp.likelihoods.continuous import Known
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.likelihoods.shaped import ShapedErrors, TemperedSoftmax

# A point mass on a bound, called a pile, is represented by a normal with this std. It lies so far beyond the bound that
# all of it is clipped.
PILE_STD = 1e-4


class MultimodalErrors(NumberLikelihood):
    """A mixture of modes. Each has its own function and error shape, or else is a point mass on a bound (a pile).

    A model's outputs are the target's mean, the functions, their log noise variances, and the chances of all modes.
    """

    has_noise_gp: ClassVar[bool] = True

    within: ShapedErrors  # the errors within the modes, each treated as one target
    chances: TemperedSoftmax  # with a class for each function, and then for each pile
    piles: Float[np.ndarray, " piles"]  # the location of each pile

    def n_functions(self, n_outputs: int) -> int:
        return 3 * len(self.within.shapes) + len(self.piles)

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        raise InputError("A calibrated model is for prediction. It cannot be trained further.")

    def with_piles(self, functions: Draws) -> Draws:
        """Return the location of every mode: the functions' values along the second axis, and then the piles'."""
        return np.concatenate([functions, *(0 * functions[:, :1] + pile for pile in self.piles)], axis=1)

    def outputs(self, mean: Draws, variance: Draws, logits: Draws, logit_variance: Draws) -> tuple[Draws, Draws]:
        """Return the mean and the variance of the model's outputs, from those of the modes' functions and of their
        logits.
        """
        count = len(self.within.shapes)
        chances = self.chances.probabilities_given(logits[..., 0])[..., None] + 0 * mean[:, :1]
        places = self.with_piles(mean[:, :count])
        centre = np.sum(chances * places, axis=1, keepdims=True)
        of_functions = np.sum(chances[:, :count] ** 2 * variance[:, :count], axis=1, keepdims=True)
        by_logit = self.chances.gain * chances * (places - centre)
        spread = of_functions + np.sum(by_logit**2 * logit_variance, axis=1, keepdims=True)
        return np.concatenate([centre, mean, chances], axis=1), np.concatenate([spread, variance, 0 * chances], axis=1)

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        count, centre = len(self.within.shapes), mean[:, :1]
        modes = self.within.predict(mean[:, 1 : 1 + 2 * count], variance[:, 1 : 1 + 2 * count], known_variance)
        chances, node_means = mean[:, 1 + 2 * count :, :, None], modes.node_means()
        nodes = chances[:, :count] * modes.node_weights, node_means, modes.node_variances() + 0 * node_means
        zeros = 0 * centre[..., None]
        by_mode = [[part[:, mode : mode + 1] for part in nodes] for mode in range(count)] + [
            [chances[:, mode : mode + 1], zeros + pile, zeros + PILE_STD**2]
            for mode, pile in enumerate(self.piles, count)
        ]
        weights, places, variances = (np.concatenate(parts, axis=3) for parts in zip(*by_mode, strict=True))
        return NormalMixture(centre, 0 * centre, 0 * centre + 1, variances, weights, places - centre[..., None])
