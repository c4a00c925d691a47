"""What the regressors share."""

import warnings
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from stratagp.common.errors import DataWarning, InputError
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.encoding import InputEncoder
from stratagp.encoding.frames import view_inputs
from stratagp.estimators.base import GPEstimator, Rows
from stratagp.estimators.skew import scale_with_logarithms
from stratagp.estimators.sources import Given
from stratagp.estimators.target_scale import TargetScale
from stratagp.estimators.targets import read_numbers, read_per_row, read_weights
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import PredictiveDistribution, Predictor

# In standard deviations of an input. Float64 predictions leave about six good digits in a slope.
_SLOPE_STEP = 1e-4


def read_noise(noise_std: Any, shape: tuple[int, ...]) -> Rows:
    return read_per_row(0.0 if noise_std is None else noise_std, "noise_std", shape)


class GPRegressor(RegressorMixin, GPEstimator):
    _scale: TargetScale

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _has_counts(self) -> bool:
        return False

    def _may_log(self, n_targets: int) -> bool:
        return False

    @property
    def logged_(self) -> tuple[str, ...]:
        """The names of the skewed targets that are modelled through a logarithm."""
        return tuple(name for name, own in zip(self.target_names_, self._scale.is_logged, strict=True) if own)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, noise_std: Any = None, *, checkpoint: Any = None) -> Self:
        """Fit to raw data. After Ctrl-C, the estimator holds the last good model.

        Args:
            X: an array, or a pandas or Polars frame, with numbers, text, dates and empty cells.
            y: one or several target columns. Empty cells are skipped.
            sample_weight: a row of weight 2 counts as two equal rows.
            noise_std: each row's known measurement error, in y's units. Further noise is still learnt.
            checkpoint: a folder, or a `stratagp.Checkpoint`, in which to keep the run.

        X may also be the path of a table or of a folder of them, or a `stratagp.TableFiles`. The other
        arguments then name its columns, and a large table is streamed.
        """
        self._fit(Given(X, y, sample_weight, noise_std), checkpoint)
        return self

    def _learn_targets(self, given: Given, n_rows: int) -> dict[str, Any]:
        names, values = read_numbers(given.y, n_rows)
        used, weight = self._usable_rows(~np.isnan(values).all(axis=1), given.sample_weight)
        for name, column in zip(names, values[used].T, strict=True):
            if np.isnan(column).all():
                raise InputError(f"The target {name!r} is empty in every row.")
        if self._has_counts() and given.noise_std is not None:
            raise InputError("noise_std does not apply to counts, whose noise follows from their mean.")
        if self._has_counts():
            return {"target_names_": names, "_scale": TargetScale.for_counts(names, values)}
        noise = read_noise(given.noise_std, values.shape)
        return {"target_names_": names, "_scale": TargetScale.fit(values[used], weight[used], noise[used])}

    def _rescale_targets(self, given: Given, encoder: InputEncoder, fitted: dict[str, Any], streams: bool) -> None:
        # A known error adds to y, and not to its logarithm.
        if not self._may_log(len(fitted["target_names_"])) or fitted["_scale"].usual_known_variance.any():
            return
        values = read_numbers(given.y, view_inputs(given.X).shape[0])[1]
        # Building the batch gives the same warnings.
        with warnings.catch_warnings(category=DataWarning, action="ignore"):
            weight = read_weights(given.sample_weight, len(values))
            scale = scale_with_logarithms(lambda: encoder.transform(given.X), values, weight)
        # On different hardware, processes could settle a close call differently.
        fitted["_scale"] = (
            TargetScale.from_dict(current_process_group().gather_values(scale.to_dict())[0]) if streams else scale
        )

    def _model_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[Rows, Rows]:
        names, values = read_numbers(given.y, n_rows)
        # Counts are checked in every piece of a stream.
        scale = TargetScale.for_counts(names, values) if self._has_counts() else fitted["_scale"]
        return scale.to_model(values), (read_noise(given.noise_std, values.shape) / scale.scale) ** 2

    def _distribution(self, x: Rows, latent: bool = False, noise_std: Any = None) -> PredictiveDistribution:
        n_outputs, known = len(self.target_names_), self._scale.usual_known_variance
        if noise_std is not None:
            known = (read_noise(noise_std, (len(x), n_outputs)) / self._scale.scale) ** 2
            if not latent and np.any(known * self._scale.is_logged):
                raise InputError(
                    f"noise_std cannot be added to {self.logged_[0]!r}, which is modelled through its logarithm and "
                    "whose learnt noise includes the measurement error. Give noise_std to fit as well."
                )
        own = self._latent_scale() if latent else self._scale
        return self._predictor.distribution(
            x,
            n_outputs=n_outputs,
            latent=latent,
            known_variance=known,
            centre=own.centre,
            scale=own.scale,
            shifted_log=own.shifted_log,
        )

    def predict_distribution(self, X: Any, latent: bool = False, noise_std: Any = None) -> PredictiveDistribution:
        """The distribution of a new measurement y, or with `latent` of the noise-free function f.

        For counts, f is the logarithm of the mean count. `noise_std` is the new rows' known measurement
        error, by default the root mean square of that given to `fit`.
        """
        return self._distribution(self._encode(X), latent, noise_std)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y, and with `return_std` its standard deviation, noise included."""
        if not return_std:
            return self._in_slices(X, lambda x: self._distribution(x).mean)
        both = self._in_slices(X, lambda x: np.stack(self._distribution(x).mean_and_std(), axis=1))
        return both[:, 0], both[:, 1]

    def predict_gradients(self, X: Any) -> tuple[Float[np.ndarray, "rows *outputs columns"], ...]:
        """The slopes of the predictive mean and of its std in each input column, in the user's units.

        They are central differences of the exact predictions. A text or date column has slope NaN.
        """
        x = self._encode(X)
        outputs = () if len(self.target_names_) == 1 else (len(self.target_names_),)
        slopes = np.zeros((2, len(x), *outputs, self.n_features_in_))
        for index, column in enumerate(self._encoder.columns):
            if column.kind == "number":
                step = _SLOPE_STEP * (np.arange(x.shape[1]) == column.features[0])
                above, below = (np.array(self._distribution(x + sign * step).mean_and_std()) for sign in (1, -1))
                slopes[..., index] = (above - below) / (2 * _SLOPE_STEP * column.scale)
            elif column.features:
                slopes[..., index] = np.nan
        return slopes[0], slopes[1]

    def _point_predictions(self, predictor: Predictor, x: Rows) -> Float[np.ndarray, "rows outputs"]:
        return predictor.distribution(x, n_outputs=len(self.target_names_)).mean.reshape(len(x), -1)

    def _beats_constant(self, data: Batch) -> bool:
        weight = data.weight[:, None] * data.observed
        centre = np.sum(weight * data.y, axis=0) / weight.sum(axis=0)
        variance = np.sum(weight * (data.y - centre) ** 2, axis=0) / weight.sum(axis=0)
        if variance.max() < 1e-12:
            return True
        # By chance alone, the kernel's parameters win about this much log-likelihood per row.
        margin = 0.005 + (4 + data.x.shape[1] / 2) / len(data.x)
        if self.history_.left_out_rmse is not None:
            return bool(np.any(np.array(self.history_.left_out_rmse) < np.sqrt(variance) * np.exp(-margin)))
        # The bound pays for complexity, so overfitting cannot fool it.
        constant = -0.5 * np.sum(weight * (np.log(2 * np.pi * (variance + 1e-12)) + 1)) / data.weight.sum()
        if not self._has_counts() and np.mean(self.history_.objective[-20:]) > constant + margin:
            return True
        if self.n_inducing_ is None:
            return False
        # A sparse model's bound is loose, so a clear gain on the training rows counts too.
        rows = data.sample(500)
        errors = rows.observed * (self._point_predictions(self._predictor, rows.x) - rows.y) ** 2
        return bool(errors.sum() < 0.8 * np.sum(rows.observed * (rows.y - centre) ** 2))

    def _latent_scale(self) -> TargetScale:
        likelihood = self.model_.likelihood
        return (
            TargetScale.shifted(np.array(likelihood.rate.log))
            if isinstance(likelihood, CountLikelihood)
            else self._scale
        )

    def _target_contents(self) -> dict[str, Any]:
        return self._scale.to_dict()

    def _target_attributes(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {"_scale": TargetScale.from_dict(stored)}
