"""A column of free text, as a bag of the words and pairs of words that several of its texts share."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import polars as pl
from annotated_types import Interval
from jaxtyping import Bool, Float, Int

from stratagp.common.messages import counted
from stratagp.common.shapes import Rows
from stratagp.encoding.cells import as_labels
from stratagp.encoding.columns import ColumnEncoder, Encoded, LeftOut, RowCount

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Bags = Int[np.ndarray, "rows slots"]

NO_SHARED_WORDS = "free text with no words that several rows share"
# A word's ID is stored in a feature times this unit. That is exact in float32, and too small to affect any distance.
WORD_UNIT = 2.0**-50
_FEWEST_TEXTS, _MOST_WORDS, _MOST_SLOTS = 3, 30_000, 256
_N_TOPICS, _MOST_TOPIC_WORDS = 8, 2000
# These scripts put no space between words, or none before a suffix. Each character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# An emoji or a sign such as "!" counts as a word too, but ordinary punctuation does not.
_WORD = rf"[\w--[{_UNSPACED}]]+|[^\s.,'’。、-]\p{{M}}*"


def usual_length(texts: pl.Series) -> float:
    """Return the mean number of words in a text. Two characters of a script without spaces count as one word."""
    lengths = 1 + texts.str.count_matches(r"\s+") + texts.str.count_matches(f"[{_UNSPACED}]") / 2
    return float(lengths.to_numpy().mean())


def word_slots(x: Rows) -> Bool[np.ndarray, " width"]:
    """Return a mask of the encoded features that hold word IDs, which are recognised by their tiny values."""
    largest = x.max(axis=0)
    return (x.min(axis=0) >= 0) & (largest > 0) & (largest <= _MOST_WORDS * WORD_UNIT)


def _words(texts: pl.Series) -> pl.DataFrame:
    """Return a frame of (row, word), with each text's distinct words and pairs of adjacent words."""
    found = texts.str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)
    words = pl.DataFrame({"word": found}).with_row_index("row").explode("word").drop_nulls()
    row, word = pl.col("row"), pl.col("word")
    pairs = words.select(row, pl.when(row == row.shift(-1)).then(word + " " + word.shift(-1))).drop_nulls()
    return pl.concat([words, pairs]).unique()


@dataclass(frozen=True)
class TextColumn(ColumnEncoder):
    """Encodes a text as its scores on a few topics, followed by `n_slots` features that hold the IDs of its words.

    A word's ID is its place in `words`, from 1, and an unused slot holds 0. Every model sees the topics, which are the
    leading principal components of the bags of words. The default model also looks up an effect for each ID.
    """

    name: str
    words: tuple[str, ...]  # commonest first
    n_slots: Annotated[int, Interval(ge=1, le=_MOST_SLOTS)]
    # The first row is added to every text's topic scores. Each further row has the loadings of one common word.
    topics: tuple[tuple[float, ...], ...]
    n_empty: RowCount = 0
    features: tuple[int, ...] = ()
    kind: Literal["text"] = "text"

    def __post_init__(self) -> None:
        if not len(set(self.words)) == len(self.words) > 0 or len(set(map(len, self.topics))) != 1:
            raise ValueError("a text column needs different words, and the same topics for each")

    def __getstate__(self) -> dict[str, object]:
        # Without the caches, so that using an encoder does not change its pickle.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def fit(cls, series: pl.Series, name: str) -> "TextColumn | LeftOut":
        """Learn the vocabulary and the topics. Copies of a text count once, so repeating it cannot reveal its words."""
        cells = as_labels(series)
        texts = cells.drop_nulls().unique().sort()
        found = _words(texts).filter(pl.len().over("word") >= _FEWEST_TEXTS)
        if found.is_empty():
            return LeftOut(name, NO_SHARED_WORDS)
        tally = found["word"].value_counts().sort(["count", "word"], descending=[True, False]).head(_MOST_WORDS)
        n_slots = min(np.quantile(found["row"].unique_counts(), 0.99, method="higher"), _MOST_SLOTS)
        column = cls(name, tuple(tally["word"]), int(n_slots), ((),), cells.null_count())
        rarities = np.log(len(texts) / tally["count"].to_numpy()[:_MOST_TOPIC_WORDS]) + 1
        return replace(column, topics=_topics(column._bags(found, len(texts)), rarities))

    @property
    def width(self) -> int:
        return len(self.topics[0]) + self.n_slots

    @property
    def label_features(self) -> range:
        return range(self.features[-self.n_slots], self.features[-1] + 1)

    @property
    def lists_values(self) -> bool:
        return True

    @cached_property
    def _numbers(self) -> pl.DataFrame:
        return pl.DataFrame({"word": self.words}).with_row_index("number", offset=1)

    @cached_property
    def _topic_table(self) -> Float[np.ndarray, "lines topics"]:
        return np.array(self.topics)

    def _bags(self, found: pl.DataFrame, n_rows: int) -> Bags:
        """Return the IDs of each row's known words, padded with zeros. A very long text keeps its rarest words."""
        known = found.join(self._numbers, on="word").sort(["row", "number"], descending=[False, True])
        rows, numbers = known["row"].to_numpy(), known["number"].to_numpy()
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        bags, fits = np.zeros((n_rows, self.n_slots), np.int32), slots < self.n_slots
        bags[rows[fits], slots[fits]] = numbers[fits]
        return bags

    def encode(self, series: pl.Series) -> Encoded:
        """Return the topic scores and the word IDs. An empty cell is a text without words, and not a missing value."""
        bags, table = self._bags(_words(as_labels(series)), len(series)), self._topic_table
        scores = table[0] + _indicators(bags, len(table) - 1) @ table[1:]
        return Encoded(np.hstack([scores, WORD_UNIT * bags]), np.zeros(len(series), bool))

    def texts_of(self, features: Float[np.ndarray, "rows width"]) -> pl.Series:
        """Decode features into texts, each of which lists the words whose IDs the row holds."""
        bags = np.rint(features[:, -self.n_slots :] / WORD_UNIT).astype(int)
        return pl.Series(
            [" ".join(self.words[number - 1] for number in bag if number) for bag in bags], dtype=pl.String
        )

    def summary(self) -> str:
        return f"text: {counted(len(self.words), 'word')} or pairs that several rows share"


def _indicators(bags: Bags, n_words: int) -> "csr_array":
    """Return a sparse matrix that marks each row's words among the `n_words` commonest, with rows of length 1."""
    from scipy.sparse import csr_array  # Only a table with text should wait for this import.

    rows, slots = np.nonzero((bags > 0) & (bags <= n_words))
    return csr_array((np.bincount(rows)[rows] ** -0.5, (rows, bags[rows, slots] - 1)), (len(bags), n_words))


def _topics(bags: Bags, rarities: Float[np.ndarray, " words"]) -> tuple[tuple[float, ...], ...]:
    """Find the principal components of the bags by subspace iteration. Each word is weighted by its rarity."""
    matrix = _indicators(bags, len(rarities)) * rarities
    centre = matrix.mean(axis=0)
    axes = np.random.default_rng(0).normal(size=(len(rarities), _N_TOPICS))
    for _ in range(12):
        axes = np.linalg.qr(matrix.T @ (matrix @ axes - centre @ axes))[0]
    # Together the topics vary as much as one standardised number does.
    size = np.sqrt(np.sum((matrix @ axes).var(axis=0))) + 1e-3
    return tuple(map(tuple, (np.vstack([-centre @ axes, rarities[:, None] * axes]) / size).round(5).tolist()))
