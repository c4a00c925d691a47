"""Running an exported graph under onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import polars as pl

from stratagp.models.collapsed import CollapsedGP
from stratagp.models.stack import Stack


def served(path, X, outputs=("mean", "std", "lower", "upper")):
    session, feed = onnxruntime.InferenceSession(path), {}
    for name in (given.name for given in session.get_inputs()):
        cells = X[name].dt.epoch("us") / 1e6 if X[name].dtype.is_temporal() else X[name]
        feed[name] = (cells.fill_null("") if cells.dtype == pl.String else cells.cast(float)).to_numpy()
    return session.run(list(outputs), feed)


def assert_same_numbers(model, path, X):
    model.export(path, level=0.9)
    onnx.checker.check_model(path, full_check=True)
    expected = model.predict_distribution(X).summary(0.9)
    # Few rows go through the graph one by one, and many in blocks.
    for rows in (np.arange(len(X)), np.arange(100) % len(X)):
        np.testing.assert_allclose((served(path, X[rows]) - expected[:, rows]) / expected[1, rows], 0, atol=0.003)
    assert_same_function(model, X[-2:])


def assert_same_function(model, X):
    """The recorded predictions for one row must be the ordinary ones, and their Jacobian must match differences."""
    mean, std = (part[0] for part in model.predict(pl.concat([X, X]), return_std=True))
    np.testing.assert_allclose(
        np.array(model.predict(X[:1], return_std=True))[:, 0], [mean, std], atol=1e-3 * std.min()
    )
    used = {column.name: column for column in model.fitted_.inputs.columns if column.features}
    row = X.fill_nan(None).row(0, named=True)
    fixed = {
        name: cell for name, cell in row.items() if name not in used or used[name].kind != "number" or cell is None
    }
    if (
        type(model.model_) not in (Stack, CollapsedGP)
        or np.isnan(model.fitted_.encode(X[:1])).any()
        or len(fixed) == len(row)
    ):
        return
    function = model.as_function(fixed)
    x, scales = np.array([(row[name], used[name].scale) for name in function.inputs]).T
    np.testing.assert_allclose([function(x), function.std(x)], [mean, std], atol=1e-3 * std.min())
    # A training value may lie on a corner between two ramps.
    x = x + 0.0123 * scales
    changes = np.transpose([function(x + step) - function(x - step) for step in np.diag(1e-6 * scales)])
    np.testing.assert_allclose(function.jacobian(x) * scales, changes / 2e-6, atol=1e-4 * np.abs(changes / 2e-6).max())
    assert all(tape is not None for tape in (*function._tapes.values(), *model.fitted_.predictor.tapes.values()))
