"""How much each input matters."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

_ROWS = 512


def shuffled_column_effects(
    predict: Callable[[np.ndarray], np.ndarray],
    x: Float[np.ndarray, "rows width"],
    groups: Sequence[Sequence[int]],
) -> Float[np.ndarray, " groups"]:
    """Jansen's estimate of each group's total Sobol effect: half the mean squared change when it is redrawn."""
    generator = np.random.default_rng(0)
    rows, donors = (x[np.resize(generator.permutation(len(x))[:_ROWS], _ROWS)] for _ in range(2))
    donors = generator.permutation(donors)
    before = predict(rows)
    effects = np.zeros(len(groups))
    for index, group in enumerate(map(list, groups)):
        if group:
            changed = rows.copy()
            changed[:, group] = donors[:, group]
            effects[index] = 0.5 * np.mean((predict(changed) - before) ** 2)
    return effects
