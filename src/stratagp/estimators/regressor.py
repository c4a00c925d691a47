"""The base class of the regressors."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import sklearn
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from stratagp.common.errors import InputError, NothingToJudge
from stratagp.encoding.target_columns import column_or_values, read_weights
from stratagp.encoding.targets import Lifetimes
from stratagp.estimators.base import GPEstimator
from stratagp.fitted.covariance import mean_and_covariance
from stratagp.fitted.function import RowFunction, moments
from stratagp.fitted.slopes import mean_and_std_slopes
from stratagp.fitted.survival import concordant_pairs
from stratagp.fitting.sources import PerRow
from stratagp.models import PredictiveDistribution


class GPRegressor(RegressorMixin, GPEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def logged_(self) -> tuple[str, ...]:
        """The names of the targets that are modelled through a logarithm or a logit."""
        return self._fitted.numbers.logged

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        noise_std: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        fidelity: Any = None,
        event: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fit the model to raw data. After Ctrl-C, the estimator holds the last good model, unless that is an emulator.

        X may also be the path of a table or of a folder of them, or a `stratagp.TableFiles`. The other arguments then
        name its columns, and a large table is streamed.

        Args:
            X: an array, or a pandas or Polars frame, with numbers, text, dates and empty cells.
            y: one or several target columns. Empty cells are skipped. A cell may be a limit, such as "<0.5", or
                "failed" for a run that gave no result.
            sample_weight: how much each row counts, relative to the others.
            noise_std: each row's known measurement error, in y's units. Further noise is still learnt.
            groups: each row's batch, patient or site. Predictions are then for a new one.
            time: each row's date or number in time, or the name of that column of X. Predictions are then calibrated
                for later rows. If the time is among the inputs, its trend and seasons are forecast.
            fidelity: each row's level, for cheap and costly runs of a simulator. Predictions are for the highest.
            event: for lifetimes: True where the unit failed at y, and False where it was still running.
            checkpoint: a folder, or a `stratagp.Checkpoint`, in which to save the fit's progress.

        Returns:
            This estimator, fitted.
        """
        extras = PerRow(sample_weight, noise_std, groups, time, fidelity, event)
        self._fit(self._context(checkpoint), self._read(X, y, extras))
        return self

    def predict_distribution(self, X: Any, latent: bool = False, noise_std: Any = None) -> PredictiveDistribution:
        """Predict the distribution of a new measurement y, or of the noise-free function f.

        Args:
            X: the inputs, with the columns of `fit`.
            latent: whether to predict f in place of y. For counts, f is the logarithm of the mean count, or of the rate
                if there is an exposure. For trials it is the logit, and for lifetimes the logarithm of their scale.
            noise_std: the new rows' known measurement error, in y's units. By default it is the root mean square of the
                one given to `fit`.

        Returns:
            The rows' predictive distribution, which gives means, intervals, quantiles, densities and samples.
        """
        return self._fitted.distribution(self._encode(X), latent, noise_std)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """Predict the mean of y, and optionally its standard deviation or its covariance between the rows.

        Args:
            X: the inputs, with the columns of `fit`.
            return_std: whether to return the standard deviations too. They include the noise.
            return_cov: whether to return the covariance between the rows too, including the noise. It cannot be
                combined with `return_std`.

        Returns:
            The means, of shape (rows,) or (rows, targets). With `return_std`, a pair of the means and the standard
            deviations, of the same shape. With `return_cov`, a pair of the means and the covariance, of shape (rows,
            rows) or (rows, rows, targets).
        """
        if return_cov:
            if return_std:
                raise InputError(
                    "Ask for return_std or for return_cov, not both. The covariance's diagonal is the std squared."
                )
            return mean_and_covariance(self._fitted, self._encode(X))
        results = self._in_slices(X, partial(moments, self._fitted, bool(return_std)))
        results = results[..., 0] if results.shape[2] == 1 else results
        return (results[:, 0], results[:, 1]) if return_std else results[:, 0]

    def as_function(self, fixed: Mapping[str, Any] | None = None) -> RowFunction:
        """Return the prediction as a plain function of one row of numbers, for an optimiser or another solver.

        A call handles no table and gives no warnings, so it is several times quicker than `predict`.

        Args:
            fixed: values for the columns that do not vary, by name. Every category, text and date needs one.

        Returns:
            An object for which `function(x)` is the predictive mean, `function.std(x)` the standard deviation, and
            `function.jacobian(x)` the mean's slopes. x holds the other columns, in their order in training.
        """
        return RowFunction(self._fitted, fixed or {})

    def chance_of_failure(self, X: Any) -> Float[np.ndarray, " rows"]:
        """Predict the probability that a run gives no result.

        Args:
            X: the inputs, with the columns of `fit`.

        Returns:
            Each row's probability, of shape (rows,). It is zero if no training target was "failed".
        """
        return self._fitted.chance_of_failure(self._encode(X))

    def predict_gradients(self, X: Any) -> tuple[Float[np.ndarray, "rows *outputs columns"], ...]:
        """Compute the slopes of the predictive mean and standard deviation in each column of X, in the user's units.

        They are central differences of the exact predictions. A text or date column has slope NaN.

        Args:
            X: the inputs, with the columns of `fit`.

        Returns:
            The slopes of the mean and those of the standard deviation, each of shape (rows, columns) or (rows, targets,
            columns).
        """
        slopes = mean_and_std_slopes(self._fitted, self._encode(X, keep_gaps=False))
        return tuple(self._fitted.inputs.in_order_of(X, each) for each in slopes)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None) -> float:
        """Return R², averaged over the targets. They are matched by name, and empty cells and limits are skipped.

        For lifetimes, return the concordance instead: the share of pairs of units in which the one that failed first
        was also predicted to fail first.

        Args:
            X: the rows to predict.
            y: their true targets.
            sample_weight: how much each row counts.
            event: for lifetimes, as in `fit`. It is required, unless y marks the running units, as in ">12".

        Returns:
            The score, for which higher is better.
        """
        numbers, distribution = self._fitted.numbers, self.predict_distribution(X)
        event = column_or_values(X, event)
        measured, weight = numbers.align(y, len(distribution), event), read_weights(sample_weight, len(distribution))
        if isinstance(numbers, Lifetimes):
            right, pairs = concordant_pairs(measured, distribution.quantile(0.5), weight)
            return float(right / pairs) if pairs else 0.5
        predicted = distribution.mean.reshape(measured.values.shape)
        truth = measured.exact
        if numbers.scale.wraps_at is not None:
            truth = numbers.scale.nearest(truth, numbers.scale.mean_of(truth[~np.isnan(truth[:, 0])]))
            predicted = numbers.scale.nearest(predicted, truth)
        columns = zip(truth.T, predicted.T, ~np.isnan(truth.T), strict=True)
        scores = [
            sklearn.metrics.r2_score(true[rows], mean[rows], sample_weight=weight[rows])
            for true, mean, rows in columns
            if rows.any()
        ]
        if not scores:
            raise NothingToJudge
        return float(np.mean(scores))
