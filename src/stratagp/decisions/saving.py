"""Converting an optimiser's models to one fitted model, which can be saved and used by every command."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.shapes import Rows
from stratagp.common.stored_values import Contents
from stratagp.core.parameters import replace as changed
from stratagp.decisions.belief import Belief
from stratagp.decisions.optimizer import Optimizer
from stratagp.decisions.space import Codes, Number, Space
from stratagp.encoding import InputEncoder
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.category_column import CategoryColumn
from stratagp.encoding.number_column import NumberColumn
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Numbers
from stratagp.estimators.study import StudyRegressor
from stratagp.fitted import FittedModel
from stratagp.fitted.known_rows import KnownRows
from stratagp.fitted.notes import Notes
from stratagp.fitted.study import Study
from stratagp.fitted.training_rows import TrainingRows
from stratagp.fitting.discover.target_scale import side_by_side
from stratagp.gp import Posterior
from stratagp.gp.kernel import squared_distances
from stratagp.gp.warps import InputWarp
from stratagp.models.averaged import AveragedGP, SampledNoise, SpaceFeatures
from stratagp.models.collapsed import Component, Ensemble
from stratagp.training.history import History

_N_DRAWS = 32
# A pass-or-fail result is stored as its latent function times this factor, clipped to 0 to 1, which makes a step.
_STEEPNESS = 1e4
_REASON = "This is the model of a study. It averages exact GPs over their hyperparameters, for each result."


def _encoder(space: Space) -> InputEncoder:
    """Make an encoder for tables whose columns are the space's inputs."""
    columns: list[Any] = []
    for name, axis in space.axes.items():
        if isinstance(axis, Number):
            centre = float(axis.from_unit(np.array([0.5]))[0])
            scale = centre if axis.is_log else float((axis.high - axis.low) / np.sqrt(12) or 1)
            columns.append(NumberColumn(name, centre, scale))
        else:
            columns.append(CategoryColumn(name, tuple(map(str, axis.levels)), (1,) * len(axis.levels)))
    return InputEncoder(InputEncoder.numbered(columns), named=True)


def _encoded(space: Space, inputs: InputEncoder, codes: Codes) -> Rows:
    """Convert points from the optimiser's codes to the encoder's rows."""
    columns = {
        name: cells if isinstance(axis, Number) else [str(axis.decode(code)) for code in cells]
        for (name, axis), cells in zip(space.axes.items(), codes.T, strict=True)
    }
    return inputs.transform(pl.DataFrame(columns))


def _space_features(space: Space, inputs: InputEncoder) -> SpaceFeatures:
    """Make the map from the encoder's rows to the features that the optimiser's GPs see, with no warp after it."""
    n_features, start = len(space.columns), 0
    is_log, matrix, offset = np.zeros(inputs.width, bool), np.zeros((inputs.width, n_features)), np.zeros(n_features)
    points, categories, tables = [np.zeros((0, inputs.width))], list[int](), [np.zeros((0, n_features))]
    for index, (axis, column) in enumerate(zip(space.axes.values(), inputs.columns, strict=True)):
        if isinstance(axis, Number):
            # The feature is linear in the encoded number or in its logarithm, so two values determine the line.
            values = column.centre + column.scale * np.array([0, np.e - 1 if axis.is_log else 1])
            (first, second), at = axis.features(values)[0][:, 0], column.features[0]
            is_log[at], matrix[at, start], offset[start] = axis.is_log, second - first, first
            start += 1
            continue
        assert isinstance(column, CategoryColumn)
        # The extra row of zeros is for an unseen level, which has no indicator and has average descriptors.
        table = np.pad(np.hstack(axis.features(np.arange(len(axis.levels)))), ((0, 1), (0, 0)))
        points.append(np.pad(column.points, ((0, 0), (column.features[0], inputs.width - column.features[-1] - 1))))
        tables.append(np.pad(table, ((0, 0), (start, n_features - start - table.shape[1]))))
        categories, start = categories + [index] * len(table), start + table.shape[1]
    identity = InputWarp.identity(n_features)
    return SpaceFeatures(
        identity, is_log, matrix, offset, np.vstack(points), np.array(categories, int), np.vstack(tables)
    )


def _scale(beliefs: list[Belief]) -> TargetScale:
    """Join the scales and bounds of all outcomes into one scale with a column for each."""
    passing = TargetScale(np.array([0.5]), np.array([_STEEPNESS]), np.zeros(1))
    scale = side_by_side([passing if belief.is_binary else belief.scale for belief in beliefs])
    ranges = [
        (0.0, 1.0)
        if belief.is_binary
        else np.ravel(belief.scale.bounds[:2] if belief.scale.bounds else [-np.inf, np.inf])
        for belief in beliefs
    ]
    low, high = np.array(ranges, float).T
    is_bounded = np.isfinite(low) | np.isfinite(high)
    return replace(scale, bounds=Bounds(low, high, is_bounded, np.zeros(len(low), bool)) if is_bounded.any() else None)


def _study(optimizer: Optimizer) -> Study:
    """Describe the optimiser's space, goals, limits and recommended recipe in plain values that a file can hold."""
    names, space, outcomes = optimizer.input_names, optimizer.space, optimizer.outcomes
    numbers = {names[index]: axis for index, axis in space.numbers.items()}

    def plain(name: str, value: Any) -> Any:
        return float(value) if name in numbers else str(value)

    recipe = optimizer.recommend()[0] if outcomes[0].is_optimised else None
    return Study(
        bounds={name: [float(axis.low), float(axis.high)] for name, axis in numbers.items()},
        levels={
            name: [plain(name, level) for level in axis.levels] for name, axis in space.axes.items() if axis.levels
        },
        steps={name: float(axis.step) for name, axis in numbers.items() if axis.step},
        log_scaled=[name for name, axis in numbers.items() if axis.is_log],
        fixed={name: plain(name, value) for name, value in optimizer.fixed.items()},
        tolerances={name: float(std) for name, std in zip(names, optimizer.tolerances, strict=True) if std},
        constraints=[*optimizer.region().constraints],
        goals={outcome.name: outcome.goal for outcome in outcomes if outcome.goal is not None},
        limits={
            o.name: [end if np.isfinite(end) else None for end in (o.low, o.high)] for o in outcomes if o.is_limited
        },
        pass_labels={outcome.name: outcome.label for outcome in outcomes if outcome.label},
        recipe=recipe and {name: plain(name, recipe[name]) for name in names},
    )


def study_regressor(optimizer: Optimizer, reading_rules: Contents | None = None) -> StudyRegressor:
    """Make an estimator that predicts as the optimiser does, and that records its space, goals and limits.

    Args:
        optimizer: an optimiser whose goals have names, and which has enough results to model every outcome.
        reading_rules: the rules by which the table of runs was read, so that later tables are read in the same way.

    Returns:
        The fitted estimator.
    """
    history, space = optimizer.history, optimizer.history.space
    if not all(history.can_predict):
        raise InputError("There is no model to save until every result has two different values.")
    inputs, codes = _encoder(space), history.codes[~history.is_misplaced]
    x, features, to_features = _encoded(space, inputs, codes), space.features(codes), _space_features(space, inputs)
    rows_by_features: dict[bytes, Rows] = {}

    def on_encoded_rows(gp: Posterior) -> Posterior:
        # GPs with the same runs share one array of rows, so that the file stores it only once.
        rows = rows_by_features.setdefault(gp.x.tobytes(), x[squared_distances(gp.x, features).argmin(axis=1)])
        return changed(gp, inputs=changed(to_features, inner=gp.inputs), x=rows, prepared=None)

    beliefs = [history.belief(index) for index in range(len(optimizer.outcomes))]
    components = [tuple(Component(on_encoded_rows(gp)) for gp in belief.posteriors) for belief in beliefs]
    noises = np.array([belief.noises[:, 0].repeat(_N_DRAWS // len(belief.posteriors)) for belief in beliefs])
    ensembles = tuple(Ensemble(own, np.full(len(own), 1 / len(own))) for own in components)
    estimator = StudyRegressor()
    estimator.rows_ = TrainingRows()
    estimator.fitted_ = FittedModel(
        inputs,
        Numbers(tuple(outcome.name for outcome in optimizer.outcomes), _scale(beliefs)),
        AveragedGP(SampledNoise(noises.mean(axis=1), noises), ensembles),
        History(outcome="converged", dtype="float64"),
        reading_rules=reading_rules,
        known_rows=KnownRows.of(x, None, history.seed),
        notes=Notes(reasons=(_REASON,)),
        n_rows=len(x),
        failures=history.failures and on_encoded_rows(history.failures),
        study=_study(optimizer),
    )
    return estimator
