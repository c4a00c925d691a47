"""Assesses a classifier on rows whose labels are known."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import DataWarning, InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.encoding.target_columns import class_codes, label_texts, read_labels
from stratagp.fitted.class_sets import class_sets, per_class_sets
from stratagp.fitted.contributions import rarer_class
from stratagp.fitted.costs import RARE_SHARE, Costs, cheapest_classes
from stratagp.fitted.opening import SavedModel
from stratagp.reports.assessment.base import Assessment, warn_of_missing
from stratagp.reports.scores import Totals

_MOST_BINS, _MOST_CELLS = 2**16, 2**21
_ROWS_PER_BIN, _MOST_SHOWN_BINS = 50, 20


class ClassAssessment(Assessment):
    """A classifier's assessment. A class's code is its place among the model's classes."""

    def __init__(self, model: SavedModel, X: Any, y: Any, most_rows: int | None, costs: Costs | None) -> None:
        fitted, self.costs = model.fitted, costs
        x = fitted.encode(X)
        _, labels, has_target = read_labels(y, len(x))
        warn_of_missing(has_target)
        self.class_names: list[str] = label_texts(fitted.labels.classes)
        codes = np.full(len(x), -1)
        codes[has_target] = class_codes(fitted.labels.classes, labels[has_target])
        if len(unknown := np.flatnonzero(has_target & (codes < 0))):
            names = listed([quoted(name) for name in dict.fromkeys(label_texts(labels[unknown]))], 3)
            message = f"Left out {counted(len(unknown), 'row')} of a class that the model cannot predict: {names}."
            warnings.warn(message, DataWarning, stacklevel=3)
        super().__init__(model, X, x, codes >= 0, most_rows)
        self.codes: Int[np.ndarray, " rows"] = codes[self.rows]
        self.probabilities: Float[np.ndarray, "rows classes"] = fitted.probabilities(self.x_with_gaps)

    def _use_held_out(self, found: Bool[np.ndarray, " rows"], places: Int[np.ndarray, " found"]) -> None:
        assert self.training.held_out is not None
        self.codes, self.probabilities = self.codes[found], self.training.held_out.centre[places]

    @property
    def predicted(self) -> Int[np.ndarray, " rows"]:
        return cheapest_classes(self.probabilities, self.costs)

    @property
    def counts(self) -> Int[np.ndarray, " classes"]:
        return np.bincount(self.codes, minlength=len(self.class_names))

    @property
    def costs_or_ones(self) -> Costs:
        return np.ones(len(self.class_names)) if self.costs is None else self.costs

    @property
    def key_class(self) -> int:
        """The class of most interest: the rarer of two, or among more the costliest, with ties going to the rarest."""
        if len(counts := self.counts) == 2:
            return rarer_class(np.array(self.fitted.notes.class_shares or counts))
        return int(np.lexsort((counts, -self.costs_or_ones, counts == 0))[0])

    def is_rare(self, code: int) -> bool:
        return bool(self.counts[code] <= RARE_SHARE * self.counts.max())

    def code_of(self, label: Any) -> int:
        """Return the code of a class, or for None that of the `key_class`."""
        if label is None:
            return self.key_class
        if (code := class_codes(self.fitted.labels.classes, np.array([label], object))[0]) < 0:
            raise InputError(
                f"{quoted(label)} is no class. The classes are {listed([*map(quoted, self.class_names)])}."
            )
        return int(code)

    @property
    def log_probs(self) -> Float[np.ndarray, " rows"]:
        return np.log(np.maximum(self.probabilities[np.arange(len(self.codes)), self.codes], np.finfo(float).tiny))

    def _top_class(self) -> tuple[Float[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
        """Return the probability of each row's most probable class, and whether that is the true one."""
        return self.probabilities.max(axis=1), self.probabilities.argmax(axis=1) == self.codes

    def confidence_sums(self) -> list[Float[np.ndarray, " bins"]]:
        """Sort the rows into ten equal bins by the probability of their likeliest class.

        Return, for each bin, the number of rows, the sum of that probability, and the number of correct predictions.
        """
        confidence, is_right = self._top_class()
        bins = np.minimum((confidence * 10).astype(int), 9)
        return [np.bincount(bins, values, 10) for values in (None, confidence, is_right)]

    def reliability(self, code: int | None) -> tuple[Float[np.ndarray, " bins"], ...]:
        """Sort the rows by a class's probability into bins of equal counts.

        With `code=None`, each row's likeliest class is used.

        Returns:
            Each bin's number of rows, its mean probability, and the number of its rows that are of the class.
        """
        chances, is_hit = self._top_class() if code is None else (self.probabilities[:, code], self.codes == code)
        n_bins = int(np.clip(len(chances) // _ROWS_PER_BIN, 3, _MOST_SHOWN_BINS))
        # Assign bins by their edges, so that rows with the same probability share a bin, whatever their order.
        bins = np.searchsorted(np.quantile(chances, np.arange(1, n_bins) / n_bins), chances)
        counts, sums, hits = (np.bincount(bins, values)[np.unique(bins)] for values in (None, chances, is_hit))
        return counts, sums / counts, hits

    def sums_above(
        self, code: int, values: Float[np.ndarray, "kinds rows"]
    ) -> tuple[Float[np.ndarray, " steps"], Float[np.ndarray, "kinds steps"]]:
        """Return a class's distinct probabilities, highest first, and sum `values` over the rows at or above each."""
        negated, places = np.unique(-self.probabilities[:, code], return_inverse=True)
        return -negated, np.cumsum([np.bincount(places, each) for each in values], axis=1)

    def costs_by_threshold(self, code: int, thresholds: Float[np.ndarray, " some"]) -> Float[np.ndarray, "2 some"]:
        """Return the observed and the expected mean cost, if a class is predicted wherever it reaches a threshold.

        The other rows get the cheapest of the other classes.
        """
        classes, rows = np.arange(len(self.class_names)), np.arange(len(self.codes))
        at_stake = np.stack([self.codes[:, None] == classes, self.probabilities]) * self.costs_or_ones
        avoided_otherwise = at_stake[:, rows, np.where(classes == code, -1, at_stake[1]).argmax(axis=1)]
        steps, savings = self.sums_above(code, at_stake[..., code] - avoided_otherwise)
        savings = np.pad(savings, ((0, 0), (1, 0)))[:, np.searchsorted(-steps, -thresholds, side="right")]
        return (np.sum(at_stake.sum(axis=2) - avoided_otherwise, axis=1, keepdims=True) - savings) / len(rows)

    @property
    def is_covered(self) -> Float[np.ndarray, " rows"]:
        sets = class_sets(self.probabilities, 0.9, self.fitted.set_thresholds)
        return 1.0 * sets[np.arange(len(sets)), self.codes]

    @property
    def is_covered_per_class(self) -> Bool[np.ndarray, " rows"]:
        """Whether each row's class is in its 90% set with `per_class`."""
        sets = per_class_sets(self.probabilities, 0.9, self.fitted.class_thresholds)
        return sets[np.arange(len(sets)), self.codes]

    def _counts_by_probability(self) -> Float[np.ndarray, "2 classes bins"]:
        """Return two histograms of each class's predicted probability: for the rows of other classes, and for its own.

        The bins are narrow, and run from the highest probability to the lowest.
        """
        n_classes, chances = len(self.class_names), self.probabilities.clip(1e-12, 1 - 1e-12)
        n_bins = min(_MOST_BINS, _MOST_CELLS // n_classes)
        bins = ((0.5 - np.arcsinh(np.log(chances / (1 - chances))) / 8.1) * n_bins).astype(int)
        counts, classes = np.zeros((2, n_classes, n_bins)), np.arange(n_classes)
        np.add.at(counts, (1 * (self.codes[:, None] == classes), classes, bins), 1)
        return counts

    def totals(self) -> Totals:
        (_, confidence, right), (others, own) = self.confidence_sums(), self._counts_by_probability()
        at_stake = {} if self.costs is None else {"at_stake": self.costs * self.counts}
        return at_stake | {
            "rows": np.array(len(self.codes)),
            "log_probs": self.log_probs.sum(),
            "confidence": confidence,
            "right": right,
            "own": own,
            "others": others,
            "recalled": np.bincount(self.codes, self.predicted == self.codes, len(self.class_names)),
            "in_set": self.is_covered.sum(),
        }
