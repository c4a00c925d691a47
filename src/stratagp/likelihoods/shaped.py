"""The default model's likelihoods, which are fitted to its errors on held-out rows. See docs/mathematics.md."""

from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.shapes import Cells, Column
from stratagp.core.arrays import Key
from stratagp.core.batch import Batch
from stratagp.core.namespace import softmax
from stratagp.core.parameters import Part, replace
from stratagp.likelihoods.base import Draws, Marginal, NumberLikelihood
from stratagp.likelihoods.classes import Probabilities, Softmax, softening
from stratagp.likelihoods.continuous import Gaussian, Known
from stratagp.likelihoods.copula import CopulaMixture
from stratagp.likelihoods.mixtures import NormalMixture, student_scales

ByComponent = Float[np.ndarray, "rows components"]


class Components(NamedTuple):
    """A mixture of Student's t distributions for each row's standardised error."""

    weights: ByComponent
    shifts: ByComponent
    squared_scales: ByComponent


def anchor_weights(knots: tuple[Column, ...], mean: Column, variance: Column) -> Float[np.ndarray, "rows anchors"]:
    """Return each row's bilinear interpolation weights on the anchors.

    Those are the nodes of a grid in the predicted mean and the log of the predicted variance.
    """
    by_mean, by_variance = (
        np.maximum(1 - np.abs(np.interp(values, own, np.arange(len(own)))[:, None] - np.arange(len(own))), 0)
        if len(own) > 1
        else np.ones((len(values), 1))
        for own, values in zip(knots, (mean, np.log(variance)), strict=True)
    )
    return (by_mean[:, :, None] * by_variance[:, None]).reshape(len(mean), -1)


class ErrorShape(Part):
    """The distribution of one target's errors, in units of the predicted standard deviation.

    It is a mixture, so it can be skewed or have several modes. Its parameters change with the prediction.
    """

    knots: tuple[Float[np.ndarray, " _"], ...]  # see `anchor_weights`
    tables: Float[np.ndarray, "3 anchors components"]  # the `Components` at each anchor
    df: float
    most_variance: float  # the largest variance that the model predicted for a held-out row

    def at(self, mean: Column, variance: Column) -> Components:
        """Return the components for these predictions, centred so that the errors have a mean of zero."""
        near = anchor_weights(self.knots, mean, variance)
        weights, shifts, squared_scales = (near @ table for table in self.tables)
        return Components(weights, shifts - np.sum(weights * shifts, axis=1, keepdims=True), squared_scales)

    def widened(self, factor: float) -> "ErrorShape":
        """Return the shape with its variance multiplied by `factor`."""
        return replace(self, tables=self.tables * np.array([1, factor**0.5, factor])[:, None, None])


class ShapedErrors(NumberLikelihood):
    """A likelihood in which each target's error is its predicted std times a draw from its `ErrorShape`.

    The second half of the model's outputs holds the logarithm of each row's noise variance.
    """

    has_noise_gp: ClassVar[bool] = True

    # Any noise that training cannot see, and the floor on the noise that the target's rounding implies.
    gaussian: Gaussian
    shapes: tuple[ErrorShape, ...]  # with equally many components
    # Whether the calibrated variance already includes the usual disagreement between the draws' means.
    shares_draws: bool = True
    correlation: Float[np.ndarray, "outputs outputs"] | None = None  # of several targets' normal scores

    @property
    def df(self) -> Float[np.ndarray, " outputs"]:
        return np.array([shape.df for shape in self.shapes])

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        raise InputError("A calibrated model is for prediction. It cannot be trained further.")

    def claimed_variance(self, mean: Draws, variance: Draws) -> Cells:
        """Return the variance of a new measurement around one draw's mean, before calibration."""
        count = len(self.gaussian.variance.value)
        return (variance[:, :count] + np.exp(mean[:, count:])).mean(axis=2) + self.gaussian.variance.value

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        return self.around(mean[:, : len(self.shapes)], self.claimed_variance(mean, variance), known_variance)

    def around(self, means: Draws, claimed: Cells, known_variance: Known) -> NormalMixture:
        """Return the predictive distribution, given each draw's mean and the `claimed_variance`."""
        centre, (factors, shares) = (
            means.mean(axis=2),
            student_scales(self.df, 10 if self.shapes[0].tables.shape[2] == 1 else 6),
        )
        parts = [shape.at(centre[:, output], claimed[:, output]) for output, shape in enumerate(self.shapes)]
        weights, shifts, scales = (np.stack(own, axis=1)[..., None] for own in zip(*parts, strict=True))
        weights, scales = weights * shares[:, None], scales * factors[:, None]
        spread = np.sum(weights * (scales + shifts**2), axis=(2, 3))
        # Variance beyond that of any held-out row, as for a new level, is never narrowed, since no row has tested it.
        excess = np.maximum(claimed - np.array([shape.most_variance for shape in self.shapes]), 0)
        claimed = claimed + excess * np.maximum(1 / spread - 1, 0)
        if self.shares_draws:
            # Held-out errors are those of single members, so they include the members' usual disagreement. Only where
            # that is far larger, as beside a step or beyond the data, does it add to the variance.
            ratio = means.var(axis=2) / (claimed * spread)
            claimed = claimed * (1 - ratio * np.exp(-ratio))
        by_node = (part.reshape(*centre.shape, 1, -1) for part in (scales, weights, shifts + 0 * scales))
        known = known_variance[..., None] + self.gaussian.floor.value[..., None]
        mixture = NormalMixture(means, known, claimed[..., None], *by_node)
        return mixture if self.correlation is None else CopulaMixture(**vars(mixture), correlation=self.correlation)


class ShapedGaussian(ShapedErrors):
    """`ShapedErrors` for the sparse deep GP, whose `gaussian` holds all of the noise."""

    has_noise_gp: ClassVar[bool] = False

    def claimed_variance(self, mean: Draws, variance: Draws) -> Cells:
        return variance.mean(axis=2) + self.gaussian.variance.value


class TemperedSoftmax(Softmax):
    """Class probabilities as the softmax of the mean logits, with a temperature that was fitted to held-out rows."""

    # The log frequencies of the classes, towards which a gain under 1 pulls the logits.
    log_shares: Float[np.ndarray, " classes"]
    gain: float  # the inverse of the temperature
    # The share of the probability that is spread over the classes by their frequencies, whatever the logits are.
    doubt: float
    offsets: Float[np.ndarray, " classes"]  # added to the logits, so that each class is predicted as often as it occurs

    def probabilities_given(self, f: Marginal) -> Probabilities:
        chances = softmax(self.log_shares + self.offsets + self.gain * (f - self.log_shares), axis=1)
        return self.doubt * np.exp(self.log_shares) + (1 - self.doubt) * chances

    def probabilities(self, mean: Marginal, variance: Marginal) -> Probabilities:
        return self.probabilities_given(mean)

    def sharpening(self, mean: Marginal, variance: Marginal) -> Marginal:
        """Return what to add to draws of f, so that the mean of their probabilities is about the calibrated one."""
        return (softening(self.gain**2 * variance) - 1) * (
            mean - self.log_shares + (self.log_shares + self.offsets) / self.gain
        )
