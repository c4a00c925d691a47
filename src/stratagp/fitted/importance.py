"""How much each input matters."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from stratagp.fitted.model import FittedModel
from stratagp.models import Predictor

_ROWS = 512
_MOST_PREDICTIONS = 2**16


def shuffled_column_effects(
    predict: Callable[[np.ndarray], np.ndarray], x: Float[np.ndarray, "rows width"], groups: Sequence[Sequence[int]]
) -> Float[np.ndarray, " groups"]:
    """Jansen's estimate of each group's total Sobol effect: half the mean squared change when it is redrawn."""
    generator = np.random.default_rng(0)
    count = int(np.clip(_MOST_PREDICTIONS // len(groups), 64, _ROWS))
    rows, donors = (x[np.resize(generator.permutation(len(x))[:count], count)] for _ in range(2))
    donors = generator.permutation(donors)
    before = predict(rows)
    effects = np.zeros(len(groups))
    for index, group in enumerate(map(list, groups)):
        if group:
            changed = rows.copy()
            changed[:, group] = donors[:, group]
            effects[index] = 0.5 * np.mean((predict(changed) - before) ** 2)
    return effects


def input_shares(fitted: FittedModel, x: Float[np.ndarray, "rows width"]) -> dict[str, float]:
    """Each source column's share of the total effect, largest first, from encoded rows."""
    quick, columns = Predictor(fitted.model, n_draws=8), fitted.inputs.columns
    groups = [column.features for column in columns]

    def predict(rows: np.ndarray) -> np.ndarray:
        values = fitted.point_predictions(rows, quick)
        return values if fitted.latent_scale.wraps_at is None else np.hstack([np.cos(values), np.sin(values)])

    effects = shuffled_column_effects(predict, x, groups)
    shares = effects / (effects.sum() or 1)
    return {columns[index].name: float(shares[index]) for index in np.argsort(-shares, kind="stable")}
