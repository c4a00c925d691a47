"""How much each input matters."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import row_blocks
from stratagp.fitted.model import FittedModel
from stratagp.models import Predictor

_ROWS = 512
_MOST_PREDICTIONS, _BLOCK_CELLS = 2**16, 2**22


def shuffled_column_effects(
    predict: Callable[[np.ndarray], np.ndarray], x: Float[np.ndarray, "rows width"], groups: Sequence[Sequence[int]]
) -> Float[np.ndarray, " groups"]:
    """Estimate the total Sobol effect of each group of features, by Jansen's formula.

    That is half the mean squared change in the prediction when the group is shuffled between the rows.
    """
    generator = np.random.default_rng(0)
    count = int(np.clip(_MOST_PREDICTIONS // len(groups), 64, _ROWS))
    rows, donors = (x[np.resize(generator.permutation(len(x))[:count], count)] for _ in range(2))
    donors = generator.permutation(donors)
    before, is_in_group = predict(rows), np.zeros((len(groups), x.shape[1]), bool)
    for marks, group in zip(is_in_group, groups, strict=True):
        marks[list(group)] = True
    # Only a row that gets a different value in the shuffle can change. Those rows are predicted in a few large calls.
    which, changed = np.nonzero(is_in_group.astype(float) @ (rows != donors).T)
    squares = np.zeros(len(which))
    for block in row_blocks(len(which), max(_BLOCK_CELLS // x.shape[1], 1)) if len(which) else ():
        mixed = np.where(is_in_group[which[block]], donors[changed[block]], rows[changed[block]])
        squares[block] = np.mean((predict(mixed) - before[changed[block]]) ** 2, axis=1)
    return np.bincount(which, squares, len(groups)) / (2 * count)


def input_shares(fitted: FittedModel, x: Float[np.ndarray, "rows width"]) -> dict[str, float]:
    """Return each input column's share of the total effect on the predictions for encoded rows, largest first."""
    quick = Predictor(fitted.model, n_draws=8) if fitted.model.noise_width else fitted.predictor
    columns = fitted.inputs.columns
    groups = [column.features for column in columns]

    def predict(rows: np.ndarray) -> np.ndarray:
        values = fitted.point_predictions(rows, quick)
        return values if fitted.latent_scale.wraps_at is None else np.hstack([np.cos(values), np.sin(values)])

    effects = shuffled_column_effects(predict, x, groups)
    shares = effects / (effects.sum() or 1)
    return {columns[index].name: float(shares[index]) for index in np.argsort(-shares, kind="stable")}
