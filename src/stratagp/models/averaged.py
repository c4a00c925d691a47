"""The model of a saved study: for each result, an even mixture of exact GPs with sampled hyperparameters."""

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.arrays import BaseSamples, Inputs
from stratagp.gp.kernel import Features, InputMap
from stratagp.likelihoods.base import Draws
from stratagp.likelihoods.emulated import Emulated
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.models.base import ByDraw
from stratagp.models.collapsed import CollapsedGP, Functions

# A value that is not positive has no logarithm. It counts as this share of its column's centre.
_LEAST_SHARE = 1e-9
# A GP's random features cost far more than a draw from them, so this many consecutive draws share one GP.
_DRAWS_PER_GP = 8


class SpaceFeatures(InputMap):
    """Turns a table's encoded rows into the features of an optimiser's space, and hands those to an `inner` map.

    A number may pass through a logarithm, and a category's level is looked up to find its descriptors.
    """

    inner: InputMap
    # Marks the features that take a logarithm. The user's value of such a feature x is in proportion to 1 + x.
    is_log: Bool[np.ndarray, " width"]
    matrix: Float[np.ndarray, "width features"]  # maps the numbers, after any logarithm, to the features
    offset: Float[np.ndarray, " features"]
    points: Float[np.ndarray, "levels width"]  # the encoding of each level of each category
    categories: Int[np.ndarray, " levels"]  # the category to which each level belongs
    table: Float[np.ndarray, "levels features"]  # what each level adds to the features

    def __call__(self, x: Rows) -> Features:
        features = np.where(self.is_log, np.log(np.maximum(1 + x, _LEAST_SHARE)), x) @ self.matrix + self.offset
        distances = np.sum(self.points**2, axis=1) - 2 * x @ self.points.T
        for category in np.unique(self.categories):
            is_own = self.categories == category
            features = features + self.table[is_own][distances[:, is_own].argmin(axis=1)]
        return self.inner(features)


class SampledNoise(Emulated):
    """Normal noise, whose variance was sampled together with each GP's other hyperparameters. `noise` is its mean."""

    by_draw: Float[np.ndarray, "outputs draws"]

    @property
    def df(self) -> Float[np.ndarray, " 1"]:
        return np.array([np.inf])

    def predict(
        self, mean: Draws, variance: Draws, known_variance: Float[np.ndarray, "#rows outputs"]
    ) -> NormalMixture:
        noise = self.by_draw if mean.shape[2] == self.by_draw.shape[1] else self.noise[:, None]
        return NormalMixture(mean, variance + noise + known_variance[..., None])


class AveragedGP(CollapsedGP):
    """An ensemble of GPs with sampled hyperparameters. Each draw is one GP, in the order of `SampledNoise.by_draw`."""

    def marginals_by_draw(self, x: Inputs, base_samples: BaseSamples) -> tuple[ByDraw, ByDraw]:
        """Return the marginals with equally many draws from each GP.

        If the number of draws does not allow that, each draw represents an equal slice of the GPs' mixture.
        """
        if any(len(base_samples) % len(ensemble.shares) for ensemble in self.ensembles):
            return super().marginals_by_draw(x, base_samples)
        modes = [ensemble.modes(x) for ensemble in self.ensembles]
        by_output = [np.array([m.means, m.variances]).repeat(len(base_samples) // len(m.means), axis=1) for m in modes]
        mean, variance = np.concatenate(by_output, axis=3).transpose(0, 2, 3, 1)
        return mean, variance

    def function_draws(self, count: int, seed: int) -> Functions:
        """Draw whole functions, from GPs that are taken in a random order. Draw i does not depend on `count`."""
        n_groups, ensembles = -(-count // _DRAWS_PER_GP), self.prepare().ensembles
        by_output = []
        for ensemble, generator in zip(ensembles, np.random.default_rng(seed).spawn(len(ensembles)), strict=True):
            places = np.resize(generator.permutation(len(ensemble.components)), n_groups)
            pairs = zip(places, generator.spawn(n_groups), strict=True)
            by_output.append([ensemble.components[place].function_draws(_DRAWS_PER_GP, own) for place, own in pairs])
        return lambda x: np.dstack([np.concatenate([draws(x) for draws in groups])[:count] for groups in by_output])
