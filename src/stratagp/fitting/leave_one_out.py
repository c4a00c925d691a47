"""Leave-one-out predictions from a trained model, with no refitting."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.special import softmax

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.fitting.inducing import SMALL_TABLE_ROWS
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP, Predictor
from stratagp.models.pooled import softening

_MOST_CELLS = 12_000
# Measured on validation rows of large tables. On a small one, `optimism` makes up for this and for the kernels.
_HIDDEN_LEVERAGE = 0.7


class Refit(NamedTuple):
    rows: Batch  # of weight zero where they were left out
    tested: Int[np.ndarray, " tested"]  # places among the judged rows
    x: Float[np.ndarray, "tested width"]  # their inputs, as new rows would have them


class LeaveOneOut(NamedTuple):
    """What the model would predict for each row of `data`, had it not seen that row, or its fold in `refits`."""

    data: Batch
    inputs: Float[np.ndarray, "rows width"]  # of the noise GP
    mean: Float[np.ndarray, "rows outputs draws"]
    variance: Float[np.ndarray, "rows outputs draws"]
    rows: Int[np.ndarray, " rows"]  # their places among the training rows
    refits: tuple[Refit, ...] = ()

    def _take(self, some: Int[np.ndarray, " some"]) -> "LeaveOneOut":
        arrays = {name: getattr(self, name)[some] for name in ("inputs", "mean", "variance", "rows")}
        return self._replace(data=self.data.take(some), **arrays)

    def tested_by(self, refits: list[Refit]) -> "LeaveOneOut":
        """Only the rows that one of the refits has tested."""
        tested = np.sort(np.concatenate([refit.tested for refit in refits]))
        refits = [refit._replace(tested=np.searchsorted(tested, refit.tested)) for refit in refits]
        return self._take(tested)._replace(refits=tuple(refits))

    def of_measurements(self, measurements: Batch, places: Int[np.ndarray, " measured"]) -> "LeaveOneOut":
        """The same predictions for each measurement, in their order. `places` has the row that each has become."""
        among_judged = np.full(places.max() + 1, -1)
        among_judged[self.rows] = np.arange(len(self.rows))
        is_judged = among_judged[places] >= 0
        return self._take(among_judged[places][is_judged])._replace(data=measurements.take(is_judged))

    @property
    def errors(self) -> Float[np.ndarray, "rows outputs"]:
        return (self.data.y - self.mean.mean(axis=2)) * self.data.observed

    @property
    def optimism(self) -> float:
        """How much larger a deep GP's squared errors are on new rows, since its kernels and warps have seen these.

        The size of this factor was measured on validation rows.
        """
        return 1.0 if self.refits else min(1 + 10 * self.data.x.shape[1] / len(set(self.rows)), 2)

    @property
    def rmse(self) -> Float[np.ndarray, " outputs"]:
        return np.sqrt(self.data.weight @ self.errors**2 / np.maximum(self.data.weight @ self.data.observed, 1e-300))


def _row_summaries(model: DeepGP, x: Array, base_samples: Array) -> tuple[Array, ...]:
    """Per row: the noise GP's inputs, f's mean and variance in each draw, and āᵀ S ā."""
    inputs = model.propagate_each(x, base_samples)
    flat, (n_draws, n_rows, _) = inputs.reshape(-1, inputs.shape[2]), inputs.shape
    mean, variance = (part.reshape(n_draws, n_rows, -1).transpose(1, 2, 0) for part in model.signal.marginals(flat))
    features = model.signal.features(flat).reshape(-1, n_draws, n_rows).mean(axis=1)
    change = model.signal.posterior.variance_change(model.signal.shared_work().posterior, features)
    return model.noise_inputs(x, inputs), mean, variance, (change + (features**2).sum(axis=0)).T


def predictor_for_judging(model: DeepGP, n_rows: int) -> Predictor:
    return Predictor(model, None if n_rows <= SMALL_TABLE_ROWS else 8)


def leave_one_out(model: DeepGP, data: Batch, seed: int = 0, extra_noise: ArrayLike = 0.0) -> LeaveOneOut:
    """Take each row's own term out of q(u), as expectation propagation does. A large table is sampled.

    This is exact for the last layer under Gaussian noise, at the optimal q(u). For a softmax it holds to first order.
    """
    small = len(data.x) <= SMALL_TABLE_ROWS
    rows = data.sampled(max(_MOST_CELLS // data.y.shape[1], SMALL_TABLE_ROWS), seed)
    predictor, data = predictor_for_judging(model, len(data.x)), data.take(rows)
    inputs, mean, variance, explained = predictor.run(_row_summaries, data.x, predictor.base_samples)
    if not isinstance(model.likelihood, Gaussian):
        chances = softmax(mean.mean(axis=2) / softening(mean, variance), axis=1)
        weight, pull = data.weight[:, None], np.eye(mean.shape[1])[data.y[:, 0].astype(int)] - chances
        # A row has drawn the hidden layers towards itself too, by as much as they are uncertain there.
        reach = explained + mean.var(axis=2)
        remaining = np.maximum(1 - weight * chances * (1 - chances) * reach, 0.5)
        return LeaveOneOut(data, inputs, mean - (weight * pull * reach / remaining)[..., None], variance, rows)
    precision = data.weight[:, None] * data.observed / model.likelihood.noise(data.known_variance + extra_noise)
    # On a large table q(u) comes from other draws than these, so a leverage near 1 cannot be trusted.
    leverage = np.clip(precision * explained, 0, 1 - 1e-6 if small else 0.9)
    odds = leverage / (1 - leverage)
    # A row has drawn the hidden layers towards itself too, the more so where they are uncertain.
    doubt = precision * mean.var(axis=2)
    kept = (1 - leverage) * (1 if small else 1 - _HIDDEN_LEVERAGE * doubt / (1 + doubt))
    shift = (1 / kept - 1) * (mean.mean(axis=2) - data.y)
    return LeaveOneOut(data, inputs, mean + shift[..., None], variance + (odds * explained)[..., None], rows)
