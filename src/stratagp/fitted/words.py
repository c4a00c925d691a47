"""The words of a text column that move a prediction most, for plots."""

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.encoding.text_column import TextColumn
from stratagp.fitted.model import FittedModel

_MOST_TRIED, _N_AT_EACH_END = 500, 5


def telling_words(fitted: FittedModel, column: TextColumn, row: Float[np.ndarray, " width"]) -> list[str]:
    """Return the common words that give the lowest and the highest predictions when each is the whole text of `row`."""
    words = column.words[:_MOST_TRIED]
    rows = np.tile(row, (len(words), 1))
    rows[:, column.features] = column.encode(pl.Series(words)).features
    ranked = [words[place] for place in np.argsort(fitted.point_predictions(rows)[:, -1])]
    return list(dict.fromkeys(ranked[:_N_AT_EACH_END] + ranked[-_N_AT_EACH_END:]))
