"""The methods that all estimators share. An estimator holds its arguments, and after a fit a `FittedModel`."""

import copy
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from stratagp.common.checks import check_count
from stratagp.common.errors import InputError, StrataGPError
from stratagp.common.shapes import Rows
from stratagp.core.runtime import check_not_forked
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.explanation_frames import explanation_frame
from stratagp.estimators.fitters import Fitter
from stratagp.fitted import FittedModel
from stratagp.fitted.contributions import Explainer
from stratagp.fitted.function_draws import Functions
from stratagp.fitted.importance import input_shares
from stratagp.fitted.rows_file import what_it_gives_away

_SLICE_ROWS = 100_000
Result = TypeVar("Result")


class GPEstimator(Fitter, BaseEstimator):
    """The base class of the regressors and the classifier."""

    # With scikit-learn's metadata routing on, the groups that a splitter gets reach `fit` too.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "time": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    @property
    def _fitted(self) -> FittedModel:
        return fitted_model(self)

    def _arguments(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle what a model file holds, which leaves out the kept training rows."""
        state = dict(super().__getstate__())
        state.pop("_worked_out", None)
        if self.__sklearn_is_fitted__() and not self.fitted_.holds_rows:
            state["rows_"] = self.rows_.dropped()
        return state

    def __copy__(self) -> Self:
        """Return a shallow copy. Unlike a pickle, it keeps the training rows, since it stays in the process."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        duplicate.__dict__.update(copy.deepcopy(vars(self), memo))
        return duplicate

    def _once(self, work_out: Callable[[FittedModel], Result]) -> Result:
        """Return the function's result for the fitted model, and keep it until the next fit or update."""
        fitted, kept = self._fitted, vars(self).get("_worked_out", {})
        if work_out not in kept or kept[work_out][0] is not fitted:
            self._worked_out = kept = kept | {work_out: (fitted, work_out(fitted))}
        return kept[work_out][1]

    @property
    def n_inducing_(self) -> int | None:
        """The number of inducing points in the last layer, or None for a model that has none.

        For the default model, it is the number of one member's pseudo-inputs.
        """
        return self._fitted.n_inducing

    @property
    def target_names_(self) -> tuple[str, ...]:
        """The name of each target. A single target without a name is called "y"."""
        return self._fitted.targets.names

    @property
    def n_features_in_(self) -> int:
        """The number of columns that X had in `fit`."""
        return len(self._fitted.inputs.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns that X had in `fit`. The attribute exists only if X had names."""
        if not self._fitted.inputs.named:
            raise AttributeError("feature_names_in_ exists only after a fit to a frame.")
        return np.array(self._fitted.inputs.names, dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Any) -> None:
        # SHAP sets None before it passes arrays. Their columns are taken by position anyway, so nothing has to change.
        if names is not None and list(names) != list(self._fitted.inputs.names):
            raise AttributeError("A fitted model's columns cannot be renamed. Rename the columns of X instead.")

    @property
    def feature_importances_(self) -> Float[np.ndarray, " columns"]:
        """Each column's share of the variation in the predictions, in the order of the columns in `fit`.

        It is `input_importance` for rows like the training rows, and lets `SelectFromModel` choose columns.
        """
        if self._fitted.known_rows is None:
            raise AttributeError("This model keeps no sample of its inputs. Use input_importance(X).")
        return self._once(_training_importances).copy()

    def _encode(self, X: Any, keep_gaps: bool = True) -> Rows:
        check_not_forked()
        return self._fitted.encode(X) if keep_gaps else self._fitted.inputs.transform(X)

    def novelty(self, X: Any) -> Float[np.ndarray, " rows"]:
        """Measure how unlike the training rows each row is.

        Args:
            X: the rows to judge, with the columns that `fit` got.

        Returns:
            An array of shape (rows,), from 0 to 1. A row's value is the share of the training rows that lie closer to
            their neighbours than it does, so 1 means that it is stranger than all of them.
        """
        check_not_forked()
        return self._fitted.novelty(self._fitted.inputs.transform(X, keep_gaps=True))

    def _in_slices(self, X: Any, predict: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """Encode and predict a long table piece by piece, so that no copy of it is made."""
        n_rows = X.shape[0] if len(getattr(X, "shape", ())) == 2 else 0
        if n_rows <= _SLICE_ROWS:
            return predict(self._encode(X))
        results = None
        for start in range(0, n_rows, _SLICE_ROWS):
            rows = slice(start, start + _SLICE_ROWS)
            try:
                part = predict(self._encode(getattr(X, "iloc", X)[rows]))
            except InputError:
                self._encode(X)  # Encode all rows, to raise the same error with the row's number in the whole table.
                raise
            if results is None:
                results = np.empty((n_rows, *part.shape[1:]))
            results[rows] = part
        return np.asarray(results)

    def input_importance(self, X: Any) -> dict[str, float]:
        """Measure how much each input column matters to the predictions for X.

        A column's effect is the mean squared change in the prediction when that column is shuffled between the rows.

        Args:
            X: the rows to measure it on, with the columns that `fit` got. At most 512 random ones are used.

        Returns:
            Each column's name and its share of the total effect, largest first. The shares sum to 1, unless no column
            has any effect.
        """
        return input_shares(self._fitted, self._encode(X, keep_gaps=False))

    def explain(self, X: Any, as_frame: bool = False) -> Any:
        """Say how much each input column adds to each row's predicted mean, or to a class's probability.

        The contributions are estimated Shapley values. A row's contributions sum to its prediction, less the average
        prediction for the training rows. A column that the model does not use contributes zero.

        Args:
            X: the rows to explain, with the columns that `fit` got.
            as_frame: whether to return a frame with named columns, and not an array.

        Returns:
            An array of shape (rows, columns), whose columns are those of X. With several targets its shape is
            (rows, targets, columns), and for a classifier (rows, classes, columns).

            With `as_frame`, a pandas frame if X is one, and otherwise a Polars frame. It has the columns of X and
            then "average", so each row sums to its prediction. A classifier's frame explains the probability of the
            rarer of two classes, or with more classes that of the most probable one. With several targets, the
            columns are named TARGET_from_INPUT and TARGET_average.

        Examples:
            >>> import numpy as np
            >>> import polars as pl
            >>> from stratagp import DeepGPRegressor
            >>> X = pl.DataFrame({"area": np.linspace(40, 160, 60), "street": ["quiet", "busy"] * 30})
            >>> price = 3 * X["area"].to_numpy() + np.where(X["street"] == "quiet", 50, 0)
            >>> model = DeepGPRegressor(effort="quick").fit(X, price)
            >>> parts = model.explain(X[:1], as_frame=True)
            >>> parts.columns
            ['area', 'street', 'average']
            >>> bool(np.isclose(sum(parts.row(0)), model.predict(X[:1])[0]))
            True
        """
        explainer, x = self._once(Explainer), self._encode(X)
        if as_frame:
            return explanation_frame(self._fitted, X, explainer.by_target(x))
        contributions = self._fitted.inputs.in_order_of(X, explainer(x))
        return contributions[:, 0] if contributions.shape[1] == 1 else contributions

    def sample_functions(self, n: int, random_state: Any = 0) -> Functions:
        """Draw whole functions from the model's posterior, through all layers and without noise.

        A regressor's draws together follow `predict_distribution(X, latent=True)`.

        Args:
            n: the number of functions.
            random_state: the seed. None gives other functions on each call.

        Returns:
            A callable that takes X and returns an array of shape (n, rows). Several targets, or a classifier's
            probabilities, add a last axis. Its method `gradients` gives the functions' slopes.
        """
        check_count("n", n)
        return Functions(self._fitted, n, seed_from(random_state))

    def export(self, path: str | os.PathLike[str], level: float = 0.95, slopes: bool = False) -> None:
        """Write the model as one ONNX file, which predicts from raw columns without Python.

        A regressor's file gives the mean, the standard deviation and an interval. A classifier's gives the
        probabilities. This needs the extra `onnx`.

        Args:
            path: where to write the file.
            level: the probability that the interval holds.
            slopes: whether a regressor's file also gives the slope of its mean in each input.
        """
        if find_spec("onnx") is None:
            raise StrataGPError("Exporting needs the package onnx: pip install 'stratagp[onnx]'.")
        from stratagp.export.onnx_file import write_onnx

        write_onnx(self._fitted, path, level, slopes)
        for note in what_it_gives_away(self._fitted):
            print(note, file=sys.stderr)


def _training_importances(fitted: FittedModel) -> Float[np.ndarray, " columns"]:
    shares = input_shares(fitted, fitted.compared_rows.rows)
    return np.array([shares[name] for name in fitted.inputs.names])


def fitted_model(estimator: GPEstimator) -> FittedModel:
    """Return what an estimator has learnt, or raise an error that says why there is nothing."""
    if not isinstance(estimator, GPEstimator):
        raise InputError(f"This needs one of stratagp's estimators, not a {type(estimator).__name__}.")
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)
    return estimator.fitted_
