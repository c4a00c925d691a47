"""Holds measurements of the real system that a simulator models, and compares an emulator's predictions with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from stratagp.analysis.distributions import Scores, features_at, values_at
from stratagp.common.errors import InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.names import match_names, resolve_name
from stratagp.common.shapes import Cells, Rows
from stratagp.encoding import ColumnEncoder, as_frame
from stratagp.encoding.target_columns import read_in_order
from stratagp.fitted import FittedModel
from stratagp.gp.kernel import Matrix, matern, squared_distances
from stratagp.likelihoods.emulated import Curves
from stratagp.models.functions import draws_of

_MOST_CELLS, _N_DRAWS = 5000, 128
# The lengthscale of the discrepancy, in standard deviations of the known inputs and of the position along a curve.
_LENGTHSCALE = 1.5


def _frame(table: Any, names: list[str], what: str) -> pl.DataFrame:
    """Convert a dict, a frame or an array to a Polars frame. An array's columns are given these `names`."""
    if isinstance(table, Mapping):
        columns = np.broadcast_arrays(*(np.atleast_1d(np.asarray(cells, object)) for cells in table.values()))
        return pl.DataFrame(
            {str(name): cells.tolist() for name, cells in zip(table, columns, strict=True)}, strict=False
        )
    if hasattr(table, "columns"):
        return as_frame(table)
    array = np.asarray(table, object)
    array = array.reshape(-1, 1) if len(names) == 1 and array.ndim < 2 else np.atleast_2d(array)
    if array.shape[1:] != (len(names),):
        wanted = f"{counted(len(names), 'column')}, for {listed([*map(quoted, names)])}"
        raise InputError(f"{what} must have {wanted}, but has the shape {np.shape(table)}.")
    return as_frame(array).rename(dict(zip(as_frame(array).columns, names, strict=True)))


def _known_features(columns: Sequence[ColumnEncoder], frame: pl.DataFrame, n_rows: int, width: int) -> Rows:
    found, x = match_names([column.name for column in columns], frame.columns), np.zeros((n_rows, width))
    if lacking := [quoted(column.name) for column in columns if column.name not in found]:
        raise InputError(f"{listed(lacking)} needs a prior, if it is unknown, or else its value for each measurement.")
    if columns and len(frame) not in (1, n_rows):
        raise InputError(f"There are {counted(n_rows, 'row')} of measurements, but {len(frame)} of given inputs.")
    for column in columns:
        if (encoded := column.encode(frame[found[column.name]])).is_empty.any() or encoded.new_levels:
            raise InputError(f"Some values of {quoted(column.name)} are empty, or are levels that no run had.")
        x[:, column.features] = encoded.features
    return x


@dataclass(frozen=True)
class Measurements:
    fitted: FittedModel
    priors: dict[str, Any]
    values: Cells  # NaN where a target was not measured
    given: pl.DataFrame  # the known inputs, that is, those that are not being inferred
    x: Rows  # the encoded inputs, with zeros for the parameters

    @classmethod
    def read(cls, fitted: FittedModel, observed: Any, priors: Mapping[str, Any], given: Any) -> Self:
        if not isinstance(priors, Mapping) or not priors:
            raise InputError('The priors must be a dict from parameters\' names, as in {"rate": (0, 1)}.')
        forms = {resolve_name(str(name), fitted.inputs.names): form for name, form in priors.items()}
        for column in (column for column in fitted.inputs.columns if column.name in forms):
            if column.kind not in ("number", "angle"):
                raise InputError(
                    f"A parameter must be a number that varies, and {quoted(column.name)} is {column.describe()}."
                )
        names = [*fitted.targets.names]
        others = [c for c in fitted.inputs.columns if c.features and c.name not in forms]
        table = _frame(observed, names, "observed")
        if lacking := [quoted(name) for name in names if name not in match_names(names, table.columns)]:
            raise InputError(
                f"The measurements lack {listed(lacking)}. They have {listed([*map(quoted, table.columns)])}."
            )
        titles = match_names(names, table.columns)
        cells = read_in_order(fitted.targets.names, pl.DataFrame({n: table[titles[n]] for n in names}), len(table))
        if cells.censoring.any() or not 0 < np.sum(~np.isnan(cells.values)) <= _MOST_CELLS:
            raise InputError(
                f"The measurements must hold from 1 to {_MOST_CELLS:,} numbers, and no limits such as '<5'."
            )
        known = table if given is None else _frame(given, [column.name for column in others], "given")
        x = _known_features(others, known, len(table), fitted.inputs.width)
        titles = match_names([column.name for column in others], known.columns)
        return cls(fitted, forms, cells.values, pl.DataFrame({name: known[title] for name, title in titles.items()}), x)

    @property
    def is_measured(self) -> Bool[np.ndarray, "rows outputs"]:
        return ~np.isnan(self.values)

    @property
    def _columns(self) -> list[ColumnEncoder]:
        return [self.fitted.inputs.columns[self.fitted.inputs.names.index(name)] for name in self.priors]

    @property
    def are_curves(self) -> bool:
        return isinstance(self.fitted.model.likelihood, Curves)

    def parameters(self, scores: Scores) -> pl.DataFrame:
        pairs = zip(scores.T, self._columns, strict=False)
        return pl.DataFrame({c.name: values_at(own, c, self.priors[c.name]).cast(pl.Float64) for own, c in pairs})

    def rows(self, scores: Scores, x: Rows | None = None) -> Float[np.ndarray, "points rows width"]:
        rows = np.tile(self.x if x is None else x, (len(scores), 1, 1))
        for own, column in zip(scores.T, self._columns, strict=False):
            rows[..., column.features] = features_at(own, column, self.priors[column.name], self.fitted)[:, None]
        return rows

    def predicted(self, scores: Scores) -> Float[np.ndarray, "2 points rows outputs"]:
        """Return the emulator's means and standard deviations at each measurement, for each point of `scores`."""
        distinct, places = np.unique(self.x, axis=0, return_inverse=True)
        moments = self.fitted.distribution(self.rows(scores, distinct).reshape(-1, self.x.shape[1])).mean_and_std()
        return np.reshape(moments, (2, len(scores), len(distinct), -1))[:, :, places]

    def error_correlations(self, scores: Scores, seed: int) -> Matrix:
        """Return the correlation matrix of the emulator's errors at the measured values.

        It is estimated from function draws, and averaged over the parameter values that `scores` represent.
        """
        scale, rows = self.fitted.latent_scale, self.rows(scores)
        drawn = draws_of(self.fitted.model, _N_DRAWS, seed).values(rows.reshape(-1, rows.shape[2]))
        drawn = scale.to_units(drawn).reshape(_N_DRAWS, len(scores), *self.values.shape)[..., self.is_measured]
        drawn -= drawn.mean(axis=0)
        # Predicted variance that the function draws lack is noise, which is independent between cells.
        stds = (self.predicted(scores)[1] + 1e-9 * scale.scale)[:, self.is_measured]
        drawn /= np.maximum(stds, drawn.std(axis=0))
        return (flat := drawn.reshape(-1, drawn.shape[2])).T @ flat / len(flat)

    def discrepancy_correlations(self) -> Matrix:
        """Return the prior correlations of the simulator's discrepancy between the measured cells.

        It is smooth in the known inputs and along a curve. Targets that are not a curve have independent discrepancies.
        """
        rows, outputs = np.nonzero(self.is_measured)
        points = self.x[rows] / np.sqrt(max(self.given.width, 1))
        if self.are_curves:
            points = np.c_[points, np.sqrt(12) * outputs / self.values.shape[1]]
        smooth = matern(squared_distances(points, points) / _LENGTHSCALE**2, 2.5)
        return smooth * (self.are_curves | (outputs[:, None] == outputs))
