"""The base classes of all likelihoods."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, Key
from stratagp.core.batch import Batch
from stratagp.core.parameters import Part, Positive, repeated
from stratagp.likelihoods.mixtures import Mixture, NormalMixture

Marginal = Float[Array, "rows latent"]
Cells = Float[Array, "rows outputs"]
Draws = Float[np.ndarray, "rows latent draws"]


class Likelihood(Part):
    """The distribution p(y | f) of a row's targets y, given the last layer's output f.

    To write your own, subclass `ScalarLikelihood` for numbers, or `ClassLikelihood` for classes.
    """

    # Whether f has a second half, from a GP of its own, that sets each output's noise.
    has_noise_gp: ClassVar[bool] = False
    takes_draws: ClassVar[bool] = True  # If false, `predict` needs only f's overall mean and variance.
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # the least and the greatest value of y
    is_discrete: ClassVar[bool] = False  # whether y takes only whole numbers

    @property
    def takes_any_number(self) -> bool:
        """Whether y may be any real number, so that it can be standardised."""
        return not (self.is_discrete or np.isfinite(self.support).any())

    @abstractmethod
    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        """Compute the expectation of log p(y | f) for normal f, or an unbiased estimate of it.

        Args:
            mean: the mean of f, of shape (rows, functions).
            variance: its variance, of the same shape.
            batch: the rows, which hold y.
            key: a JAX random key, for an estimate from samples.

        Returns:
            A value for each cell of y, of shape (rows, outputs).
        """

    def log_expected_power(self, mean: Marginal, variance: Marginal, batch: Batch, power: float) -> Cells:
        """Return log E[p(y | f)^power] for normal f. Only approximate expectation propagation needs it."""
        raise InputError(
            f"Approximate EP has no moments for the {type(self).__name__} likelihood. "
            'Use "gaussian", "bernoulli" or "robustmax", or inference="dsvi".'
        )

    def n_functions(self, n_outputs: int) -> int:
        """Return the number of values of f that explain `n_outputs` target columns."""
        return n_outputs

    def in_targets(self, f: Float[np.ndarray, "*rows latent"]) -> Float[np.ndarray, "*rows outputs"]:
        """Convert values of f to one noise-free value for each target."""
        return f

    def latent(self, mean: Draws, variance: Draws, n_outputs: int) -> NormalMixture:
        """Return the distribution of f for each target, without the outputs of any noise GP."""
        return NormalMixture(mean[:, :n_outputs], variance[:, :n_outputs])

    def for_outputs(self, n_outputs: int) -> Self:
        """Copy this likelihood, with a value of each `Positive` parameter for each of `n_outputs` target columns."""
        return repeated(self, Positive, n_outputs, f"The likelihood has {{}} values for {n_outputs} targets.")


class NumberLikelihood(Likelihood):
    """A likelihood for numeric targets."""

    @abstractmethod
    def predict(self, mean: Draws, variance: Draws, known_variance: Float[np.ndarray, "#rows outputs"]) -> Mixture:
        """Return the distribution of y, where f is normal in each draw and all draws are equally likely."""


class ClassLikelihood(Likelihood):
    """A likelihood for one column of classes, numbered from 0.

    A subclass needs `expected_log_prob` and `probabilities`, and `n_functions` if f has more than one value at a row.
    """

    @abstractmethod
    def probabilities(self, mean: Marginal, variance: Marginal) -> Float[Array, "rows classes"]:
        """Compute the probability of each class, averaged over normal f.

        Args:
            mean: the mean of f, of shape (rows, functions).
            variance: its variance, of the same shape.

        Returns:
            The probabilities, of shape (rows, classes).
        """

    def probabilities_given(self, f: Marginal) -> Float[Array, "rows classes"]:
        """Return the probability of each class at exactly these values of f."""
        return self.probabilities(f, 0 * f + 1e-6)
