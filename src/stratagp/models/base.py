"""The base class of models, with the methods that training and prediction call."""

from abc import abstractmethod
from functools import partial
from typing import ClassVar, Self

from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, BaseSamples, Inputs, Key, Outputs
from stratagp.core.namespace import mapped
from stratagp.core.parameters import Part, find_parts, parts_needing_jax
from stratagp.likelihoods import Likelihood

ByDraw = Float[Array, "rows latent draws"]


class Model(Part):
    """The base class of models: a distribution over functions f, and a likelihood of the targets given f.

    Given one draw of its hidden layers, a model's f is Gaussian at each row. `Predictor` averages over such draws.

    Attributes:
        likelihood: how the targets scatter around f.
    """

    # The best number of rows to predict at once. With 0 it follows from `floats_per_row`.
    block_rows: ClassVar[int] = 0
    only_numpy: ClassVar[bool] = False  # Whether the model always predicts in NumPy, even where there is a GPU.

    likelihood: Likelihood

    @property
    @abstractmethod
    def noise_width(self) -> int:
        """The number of standard normal values that one draw needs for each row. It is zero if f is Gaussian."""

    @property
    @abstractmethod
    def floats_per_row(self) -> int:
        """The rough size of the largest array that one draw makes for one row, from which block sizes are chosen."""

    @property
    def patches_per_row(self) -> int:
        """The largest number of patches that a layer cuts from one row. It is 1 unless the rows are images."""
        if not parts_needing_jax(self):
            return 1
        from stratagp.kernels import Patches

        return max((patches.count for patches in find_parts(Patches, self)), default=1)

    @abstractmethod
    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        """Compute the distribution of f at each row, given one draw of the hidden layers.

        Args:
            x: the inputs, of shape (rows, inputs).
            base_samples: standard normal values, of shape (rows, `noise_width`), or one row of them for all rows.

        Returns:
            The means and the variances of f, each of shape (rows, outputs).
        """

    def marginals_by_draw(self, x: Inputs, base_samples: Float[Array, "draws noise_width"]) -> tuple[ByDraw, ByDraw]:
        """Compute `marginals` for each row of `base_samples`, and stack the results on a last axis of draws."""
        mean, variance = mapped(partial(self.marginals, x), base_samples[:, None, :])
        return mean.transpose(1, 2, 0), variance.transpose(1, 2, 0)

    def function_values(self, x: Inputs, key: Key) -> Outputs:
        """Evaluate at x one whole function drawn through all layers. The same key gives the same function at any x."""
        raise InputError(
            f"Under {type(self).__name__}, f is not a function of the inputs alone, so it cannot be drawn."
        )

    @abstractmethod
    def prepare(self) -> Self:
        """Return a copy that holds the results that all rows and draws share, such as Cholesky factors."""

    def for_prediction(self) -> Self:
        """Prepare the model as `prepare` does, with extra work that pays off only once the parameters are final."""
        return self.prepare()

    @abstractmethod
    def signal_variance(self) -> Float[Array, ""]:
        """Return the prior variance of f."""


def lead_of(model: Model) -> Model:
    """Return the model itself, or the main member (the `lead`) if it is a weighted ensemble from an older file."""
    return getattr(model, "lead", model)
