"""Turns a deep GP that was built from layers into a fitted estimator, which can be saved and reported on."""

from typing import Any

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.messages import counted
from stratagp.common.shapes import Rows
from stratagp.core.parameters import to_numpy
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.frames import view_inputs
from stratagp.encoding.number_column import NumberColumn
from stratagp.encoding.targets import Labels
from stratagp.encoding.values import number_values
from stratagp.estimators.deep import DeepGPClassifier, DeepGPRegressor
from stratagp.fitted import FittedModel
from stratagp.fitted.known_rows import KnownRows
from stratagp.fitted.row_marks import RowMarks
from stratagp.fitted.training_rows import TrainingRows
from stratagp.fitting.supported_targets import supported_targets
from stratagp.layers import GPLayer
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models import DeepGP
from stratagp.training import History


def _input_encoder(data: Dataset, standardised: bool) -> InputEncoder:
    """Make an encoder that gives each column one feature, as the model saw it."""
    inputs, columns = view_inputs(data.inputs), []
    for index, name in enumerate(inputs.names):
        values = number_values(inputs.column(index), name)
        if not np.isfinite(values).all():
            raise InputError(f"The column {name!r} has empty cells, which a model built from layers cannot take.")
        centre, scale = (values.mean(), values.std() or 1) if standardised else (0, 1)
        columns.append(NumberColumn(name, float(centre), float(scale)))
    return InputEncoder(InputEncoder.numbered(columns), inputs.labels is not None, keys=inputs.keys)


def _check_shapes(model: DeepGP, fitted: FittedModel, x: Rows) -> None:
    """Raise `InputError` unless the model's inputs and outputs match the columns of X and y."""
    first, targets = model.layers[0], fitted.targets
    if isinstance(first, GPLayer) and first.n_inputs not in (None, x.shape[1]):
        raise InputError(f"The model takes {first.n_inputs} inputs, but X has {counted(x.shape[1], 'column')}.")
    if isinstance(targets, Labels):
        if (n_classes := fitted.probabilities(x[:1]).shape[1]) != len(targets.classes):
            raise InputError(f"The model predicts {n_classes} classes, but y has {len(targets.classes)}.")
    elif (width := model.signal.noise_width) != model.likelihood.n_functions(len(targets.names)):
        raise InputError(f"The model's last layer has {width} outputs, but y has {len(targets.names)} columns.")


def as_estimator(
    model: DeepGP, X: Any, y: Any, *, standardised: bool = False, history: History | None = None
) -> DeepGPRegressor | DeepGPClassifier:
    """Wrap a trained deep GP in a fitted estimator, for `save`, the reports and the other tools. Nothing is trained.

    Args:
        model: the deep GP, with NumPy's or JAX's arrays.
        X: its training inputs, as an array or a frame of numbers. They give the columns' names and ranges.
        y: its training targets. A classifier's classes are numbered in sorted order.
        standardised: whether the model was trained on (X - mean) / std, and likewise for y, where X and y are as given
            here. The estimator then works in their units. Classes, counts and bounded targets are never scaled.
        history: the objective at each step, for the report's plot of training.

    Returns:
        A `DeepGPClassifier` if the likelihood is for classes, and otherwise a `DeepGPRegressor`. Its `model_` is the
        model. Its `fit` would replace that with a model of the estimator's own.
    """
    if not isinstance(model, DeepGP):
        raise InputError(f"as_estimator needs a DeepGP, not a {type(model).__name__}.")
    model, classifies = to_numpy(model), isinstance(model.likelihood, ClassLikelihood)
    data = Dataset.parse(X, y, classifies=classifies)
    inputs = _input_encoder(data, standardised)
    x, inducing = inputs.transform(data.inputs), model.gp_layers[0].inducing
    # If inducing inputs still equal training rows, a saved model would reveal those rows, so record that.
    holds_rows = not set(map(bytes, inducing.astype(np.float32))).isdisjoint(map(bytes, x.astype(np.float32)))
    fitted = FittedModel(
        inputs,
        Labels.fit(data) if classifies else supported_targets(model.likelihood, data, standardises=standardised),
        model,
        history or History(),
        reading_rules=None,
        known_rows=KnownRows.of(x, inputs.categories, seed=0),
        n_rows=len(x),
        holds_rows=holds_rows,
    )
    _check_shapes(model, fitted, x)
    kind = DeepGPClassifier if classifies else DeepGPRegressor
    estimator = kind(n_layers=len(model.layers), n_inducing=len(inducing), likelihood=model.likelihood)
    estimator.fitted_, estimator.rows_ = fitted, TrainingRows(marks=RowMarks.of(x))
    return estimator
