"""The deep GP estimators."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Bool, Float, Shaped
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from stratagp.common.checks import check_level
from stratagp.common.errors import InputError, NothingToJudge
from stratagp.encoding.target_columns import read_weights
from stratagp.estimators.base import GPEstimator
from stratagp.estimators.fitters import ClassFitter, DeepFitter, RegressionFitter
from stratagp.estimators.regressor import GPRegressor
from stratagp.fitted.class_sets import class_sets, per_class_sets
from stratagp.fitted.costs import cheapest_classes, read_costs
from stratagp.fitted.training_rows import Fit
from stratagp.fitting.sources import PerRow
from stratagp.fitting.updates.update import update_model


class _DeepGP(DeepFitter, GPEstimator):
    def _partial_fit(self, X: Any, y: Any, extras: PerRow, classes: Any = None) -> None:
        """Update the model, or fit one if there is none. Nothing changes unless the whole update succeeds."""
        old, context = self.fitted_ if self.__sklearn_is_fitted__() else None, self._context()
        data, request = self._read(X, y, extras, old.reading_rules if old else None), self._request()
        if reason := request.why_not_updatable:
            raise InputError(f"This model cannot learn from more rows, since it has {reason}. Fit it to all rows.")
        if classes is not None:
            data = data.with_labels_first(np.array(list(dict.fromkeys(np.ravel(classes).tolist())), object))
        if old:
            with self._on_device():
                self.fitted_, self.rows_, _ = update_model(Fit(old, self.rows_), data, request, context)
        else:
            self._fit(context, data)


@dataclass(kw_only=True, repr=False, eq=False)
class DeepGPRegressor(RegressionFitter, _DeepGP, GPRegressor):
    """A deep Gaussian process (GP) that predicts one or several numbers, each with calibrated error bars.

    It takes a raw table, with numbers, categories, text, dates and empty cells, and needs no tuning. An argument that
    is left at None or "auto" is chosen from the table's size.

    The default model is the mean of a few deep GPs, called its members. Any of `n_inducing`, `kernel`, `covariance`,
    `inference`, `latent_dim`, `image_shape` and `recipe` asks for the sparse model instead, which is the deep GP of
    Salimbeni and Deisenroth (2017). So do the likelihoods "poisson", "negative_binomial" and "heteroscedastic", a
    likelihood object, and 20 or more targets that form no curve.

    Args:
        effort: "quick", "normal" or "best". "quick" takes about a third of the usual time, and "best" much longer.
        n_layers: the number of GP layers. 1 drops the hidden layer, and 3 adds a second one.
        hidden_width: the number of hidden units, or a list with one number for each hidden layer.
        n_inducing: the number of inducing points in each layer of the sparse model.
        kernel: "rbf", "matern12", "matern32", "matern52", "rational_quadratic", "periodic", "linear", a
            `stratagp.kernels.Kernel` for standardised inputs, or a list with one for each layer.
        ard: whether each input gets its own lengthscale.
        likelihood: how the target scatters. "auto" takes the logarithm of a skewed target, and gives the error bars
            the shape of the held-out errors. The others are "gaussian", "heteroscedastic", "student_t", "poisson",
            "negative_binomial", a `Likelihood`, and "noise_free", which passes through every run of a simulator.
        covariance: the form of the inducing values' posterior: "full", as published, or "shared", which is faster.
        inference: "dsvi" for doubly stochastic variational inference, or "aep" for approximate expectation
            propagation, which needs RBF kernels.
        latent_dim: the number of latent inputs. 1 lets the target have several modes at the same inputs.
        image_shape: (height, width) or (height, width, channels). Each row is then an image, the layers are
            convolutional, and `hidden_width` counts channels.
        monotonic_cst: 1 for an input with which the prediction may only rise, and -1 for one with which it may only
            fall. Give a dict by the inputs' names, or a list for all inputs with 0 for those that are free.
        circular: a dict from each input or target that is an angle or a time of day to its period, such as 360.
        text: the names or positions of inputs that hold free text. Columns of sentences are found without it.
        memory: the most training rows that are kept for `partial_fit`, in a file beside the model's. 0 keeps none.
        keep_rows: whether to build the model on the training rows themselves, and not on points that resemble them.
            The model's own file then holds the rows.
        recipe: the sparse model's other settings: "tuned", or "published" for those of the paper.
        max_steps: the number of training steps. The sparse model may stop sooner.
        max_seconds: end the fit within about this time, by fewer steps and rows. The result depends on the machine.
        early_stopping: whether the sparse model stops once it has converged. False runs all of `max_steps`.
        batch_size: the most rows in one training step. The default model takes at most 1,024.
        learning_rate: the step size of the Adam optimiser.
        dtype: the precision of training, "float32" or "float64". "auto" is float32, except for the default model on a
            very small table, and for the sparse model once float32 falls short.
        device: "cpu", "gpu", or "auto", which takes a GPU where that is quicker, compiling included.
        random_state: the seed. None gives another fit each time.
        verbose: whether to show progress on standard error.
        bounds: (low, high) that the targets cannot leave, with None for an open side, or a dict of such pairs by name.
            By default, a target is bounded by zero if many values lie there, or if its scatter shrinks towards zero.
        exposure: the name or position of the input that holds each row's time or population at risk. y and the
            predictions are then totals, in proportion to it.
        trials: the name or position of the input that holds each row's number of trials. y then counts the successes.

    Attributes:
        target_names_: the name of each target.
        logged_: the names of the targets that are modelled through a logarithm or a logit.
        n_features_in_: the number of columns of X.
        feature_names_in_: their names, of shape (columns,), if X had names.
        feature_importances_: each column's share of the variation in the predictions, of shape (columns,).
        model_: the trained model, which works on encoded inputs and standardised targets.
        history_: the objective at each training step, and how training ended.
        converged_: whether training ran to its end.
        n_iter_: the number of training steps.
        n_inducing_: the number of points on which the last layer rests.

    Examples:
        >>> import numpy as np
        >>> from stratagp import DeepGPRegressor
        >>> generator = np.random.default_rng(0)
        >>> X = generator.uniform(-2, 2, (100, 1))
        >>> y = np.sin(2 * X[:, 0]) + 0.05 * generator.normal(size=100)
        >>> model = DeepGPRegressor(effort="quick").fit(X, y)
        >>> model.predict([[0.8], [-0.8]]).round(1)
        array([ 1., -1.])
        >>> lower, upper = model.predict_distribution([[0.8]]).interval(0.9)
        >>> bool(0.8 < lower[0] < np.sin(1.6) < upper[0] < 1.2)
        True
    """

    # With scikit-learn's metadata routing on, a search's `event` reaches both `fit` and `score`.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "time": True, "event": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"event": True}

    def partial_fit(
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
    ) -> Self:
        """Learn from more rows, without being given the earlier ones again. On a new estimator, this is a `fit`.

        If the update fails, the model stays as it was.

        Args:
            X: the new rows, with the columns that the first fit got.
            y: their targets, of shape (rows,) or (rows, targets).
            sample_weight: how much each row counts, on the scale of the first fit's weights.
            noise_std: each row's known measurement error, in the units of y.
            groups: each row's batch, patient or site, as in `fit`.
            time: each row's date or number in time, as in `fit`.
            fidelity: each row's level of fidelity, as in `fit`.
            event: for lifetimes, True where the unit failed and False where it was still running.

        Returns:
            The estimator itself.
        """
        self._partial_fit(X, y, PerRow(sample_weight, noise_std, groups, time, fidelity, event))
        return self


class DeepGPClassifier(ClassifierMixin, ClassFitter, _DeepGP):
    """A deep Gaussian process (GP) that predicts one of two or more classes, with calibrated probabilities.

    It takes a raw table, with numbers, categories, text, dates and empty cells, and needs no tuning. An argument that
    is left at None or "auto" is chosen from the table's size.

    The default model is the mean of a few deep GPs. Any of `n_inducing`, `kernel`, `covariance`, `inference`,
    `image_shape` and `recipe` asks for the sparse model instead, and so does any likelihood but "auto" and "softmax".
    `DeepGPRegressor` describes the arguments that the two share at more length.

    Args:
        effort: "quick", "normal" or "best", which trades time for accuracy.
        n_layers: the number of GP layers.
        hidden_width: the number of hidden units, or a list with one number for each hidden layer.
        n_inducing: the number of inducing points in each layer of the sparse model.
        kernel: a kernel's name, a `stratagp.kernels.Kernel`, or a list with one for each layer.
        ard: whether each input gets its own lengthscale.
        likelihood: "auto", "softmax", "robustmax", "bernoulli" (for two classes), or a `ClassLikelihood`.
        covariance: "full" or "shared", the form of the inducing values' posterior.
        inference: "dsvi" or "aep", the sparse model's method of training.
        latent_dim: must stay at its default, because only a regression can have latent inputs.
        image_shape: (height, width) or (height, width, channels), if each row is an image.
        monotonic_cst: for two classes, 1 for an input with which the probability of the second class may only rise,
            and -1 for one with which it may only fall. Give a dict by the inputs' names, or a list for all inputs.
        circular: a dict from each input that is an angle or a time of day to its period.
        text: the names or positions of inputs that hold free text. Columns of sentences are found without it.
        memory: the most training rows that are kept for `partial_fit`. 0 keeps none.
        keep_rows: whether to build the model on the training rows themselves, which its file then holds.
        recipe: "tuned" or "published", the sparse model's other settings.
        max_steps: the number of training steps.
        max_seconds: end the fit within about this time.
        early_stopping: whether the sparse model stops once it has converged.
        batch_size: the most rows in one training step.
        learning_rate: the step size of the Adam optimiser.
        dtype: "auto", "float32" or "float64", the precision of training.
        device: "auto", "cpu" or "gpu".
        random_state: the seed. None gives another fit each time.
        verbose: whether to show progress on standard error.

    Attributes:
        classes_: the labels, sorted, of shape (classes,).
        target_names_: a tuple with the target's name.
        n_features_in_: the number of columns of X.
        feature_names_in_: their names, of shape (columns,), if X had names.
        feature_importances_: each column's share of the variation in the probabilities, of shape (columns,).
        model_: the trained model, which works on encoded inputs.
        history_: the objective at each training step, and how training ended.
        converged_: whether training ran to its end.
        n_iter_: the number of training steps.
        n_inducing_: the number of points on which the last layer rests.

    Examples:
        A loan with a debt of 0.8 goes bad about one time in four. It is most probably good, but if a missed default
        costs ten times what a refused good loan does, it is cheaper to treat it as bad.

        >>> import numpy as np
        >>> from stratagp import DeepGPClassifier
        >>> generator = np.random.default_rng(0)
        >>> debt = generator.uniform(0, 1, (300, 1))
        >>> y = np.where(generator.random(300) < debt[:, 0] ** 3 / 2, "bad", "good")
        >>> model = DeepGPClassifier(effort="quick").fit(debt, y)
        >>> model.predict([[0.1], [0.8]]).tolist()
        ['good', 'good']
        >>> model.predict([[0.1], [0.8]], costs={"bad": 10}).tolist()
        ['good', 'bad']
    """

    @property
    def classes_(self) -> Shaped[np.ndarray, " classes"]:
        """The labels, sorted. The columns of `predict_proba` and `predict_set` are in this order."""
        return self._fitted.labels.classes

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None, checkpoint: Any = None
    ) -> Self:
        """Fit the classifier to a raw table. Rows with no label are left out.

        X may also be the path of a table or of a folder of them, or a `stratagp.TableFiles`. The other arguments then
        name its columns, and a large table is streamed. After Ctrl-C, the estimator holds the last good model.

        Args:
            X: an array or a pandas or Polars frame, of shape (rows, columns), with numbers, text, dates or empty cells.
            y: the labels, of shape (rows,): text, whole numbers or booleans.
            sample_weight: how much each row counts, relative to the others.
            groups: each row's batch, patient or site. Predictions are then for a new one.
            time: each row's date or number in time, or the name of that column of X. Predictions are then
                calibrated for later rows.
            checkpoint: a folder, or a `stratagp.Checkpoint`, in which to keep the run.

        Returns:
            The estimator itself.
        """
        context, data = self._context(checkpoint), self._read(X, y, PerRow(sample_weight, None, groups, time))
        if np.asarray(y).ndim == 2:
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=2
            )
        self._fit(context, data)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, groups: Any = None, time: Any = None
    ) -> Self:
        """Learn from more rows, and any new classes in them, without being given the earlier rows again.

        On a new estimator, this is a `fit`. If the update fails, the model stays as it was.

        Args:
            X: the new rows, with the columns that the first fit got.
            y: their labels, of shape (rows,).
            classes: labels that have not appeared yet. This is needed only if the first rows are all of one class.
            sample_weight: how much each row counts, on the scale of the first fit's weights.
            groups: each row's batch, patient or site, as in `fit`.
            time: each row's date or number in time, as in `fit`.

        Returns:
            The estimator itself.
        """
        self._partial_fit(X, y, PerRow(sample_weight, None, groups, time), classes)
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """Predict the probability of each class.

        Args:
            X: the rows to predict, with the columns that `fit` got.

        Returns:
            An array of shape (rows, classes), with its columns in the order of `classes_`. Each row sums to 1.
        """
        return self._in_slices(X, self._fitted.probabilities)

    def predict_set(self, X: Any, level: float = 0.9, per_class: bool = False) -> Bool[np.ndarray, "rows classes"]:
        """Predict, for each row, a set of classes that holds the true one at least as often as `level`.

        Args:
            X: the rows to predict, with the columns that `fit` got.
            level: the share of new rows whose set is to hold their true class.
            per_class: whether the level must hold among the rows of each class, however rare. Otherwise it holds over
                all rows together, and a rare class may be in hardly any set.

        Returns:
            A boolean array of shape (rows, classes), with its columns in the order of `classes_`. No set is empty.
            Without `per_class`, each set holds the most probable class.
        """
        check_level("A set's level", level)
        if per_class:
            return per_class_sets(self.predict_proba(X), level, self._fitted.class_thresholds)
        return class_sets(self.predict_proba(X), level, self._fitted.set_thresholds)

    def predict(self, X: Any, costs: Mapping[Any, float] | None = None) -> Shaped[np.ndarray, " rows"]:
        """Predict each row's most probable class, or with `costs` the class of least expected cost.

        Args:
            X: the rows to predict, with the columns that `fit` got.
            costs: for some classes, what it costs to predict another class for a row of that one. A class that is not
                named costs 1. With {"bad": 10} and two classes, a row is "bad" once that has a probability over 1/11.

        Returns:
            The labels, of shape (rows,).
        """
        ordered = read_costs(self._fitted.targets, costs)
        return self.classes_[cheapest_classes(self.predict_proba(X), ordered)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy: the share of rows whose most probable class is the true one.

        Args:
            X: the rows to predict, with the columns that `fit` got.
            y: their true labels, of shape (rows,). Rows with no label are left out.
            sample_weight: how much each row counts.

        Returns:
            The accuracy, from 0 to 1.
        """
        best = self.predict_proba(X).argmax(axis=1)
        codes = self._fitted.labels.align(y, len(best))[:, 0]
        if not (weight := read_weights(sample_weight, len(best)) * ~np.isnan(codes)).any():
            raise NothingToJudge
        return float(np.average(best == codes, weights=weight))
