"""A fitted model beside rows whose targets are known."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int
from sklearn.base import is_classifier

from stratagp.common.errors import DataWarning, NothingToJudge
from stratagp.common.messages import counted, listed, quoted
from stratagp.core.runtime import check_not_forked
from stratagp.encoding import as_frame
from stratagp.encoding.target_columns import class_codes, label_texts, read_labels
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.fitted.importance import input_shares
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.reports.scores import Scores, Totals, scores_from

Cells = Float[np.ndarray, "rows outputs"]


class Assessment(ABC):
    """Predictions and scores, each computed once. `rows` are the positions in X that are being judged."""

    def __init__(
        self, model: GPEstimator, X: Any, x: np.ndarray, has_target: np.ndarray, most_rows: int | None
    ) -> None:
        if not has_target.any():
            raise NothingToJudge
        self.model, self.fitted, self.inputs = model, fitted_model(model), X
        self.rows: Int[np.ndarray, " rows"] = np.flatnonzero(has_target)
        self.n_available = len(self.rows)
        if most_rows is not None and len(self.rows) > most_rows:
            self.rows = np.sort(np.random.default_rng(0).choice(self.rows, most_rows, replace=False))
        self.x: Float[np.ndarray, "rows width"] = x[self.rows]

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The judged rows' inputs, as they were given."""
        return as_frame(self.inputs, self.fitted.inputs.image_shape)[self.rows]

    @cached_property
    def importance(self) -> dict[str, float]:
        return input_shares(self.fitted, self.x)

    @property
    def share_seen(self) -> float | None:
        """The share of the rows whose inputs were in the training table, if that can be told."""
        return self.fitted.row_marks.share_seen(self.x)

    @property
    @abstractmethod
    def log_probs(self) -> Float[np.ndarray, " rows"]: ...

    @abstractmethod
    def totals(self) -> Totals: ...

    @property
    def pooled_scores(self) -> Scores:
        return scores_from(self.totals(), self.fitted.targets.names)[0]

    def scores(self) -> Mapping[str, float | dict[str, Scores]]:
        """What `stratagp evaluate` prints."""
        scores, by_target = scores_from(self.totals(), self.fitted.targets.names)
        return scores | {"targets": by_target} if by_target else scores


def _warn_of_missing(has_target: np.ndarray) -> None:
    if has_target.any() and not has_target.all():
        warnings.warn(f"Left out {counted(int(np.sum(~has_target)), 'row')} with no target.", DataWarning, stacklevel=4)


class NumberAssessment(Assessment):
    """Arrays here are (rows, outputs), also for one target."""

    def __init__(self, model: GPEstimator, X: Any, y: Any, most_rows: int | None = None) -> None:
        fitted = fitted_model(model)
        x = fitted.inputs.transform(X)
        values = fitted.numbers.align(y, len(x))
        has_target = ~np.isnan(values).all(axis=1)
        _warn_of_missing(has_target)
        super().__init__(model, X, x, has_target, most_rows)
        self.y: Cells = values[self.rows]
        self.distribution = fitted.distribution(self.x)

    @cached_property
    def _summaries(self) -> tuple[Cells, Cells, Float[np.ndarray, " rows"]]:
        # Block by block, so that a large table passes through the model only once.
        parts = []
        for rows, block in self.distribution.blocks():
            y = self.y[rows]
            below = block.cdf(y).reshape(y.shape)
            if isinstance(self.fitted.model.likelihood, CountLikelihood):
                # A count takes up a stretch of the cdf. A random point in it is uniform if the model is right.
                share = np.random.default_rng(rows.start).random(y.shape)
                below = share * below + (1 - share) * block.cdf(y - 1).reshape(y.shape)
            parts.append((block.mean.reshape(y.shape), below, block.log_prob(y)))
        mean, below, log_probs = map(np.concatenate, zip(*parts, strict=True))
        return mean, below, log_probs

    @property
    def mean(self) -> Cells:
        return self._summaries[0]

    @property
    def levels(self) -> Cells:
        """Where each target fell in its predicted distribution, from 0 to 1."""
        return self._summaries[1]

    @property
    def log_probs(self) -> Float[np.ndarray, " rows"]:
        return self._summaries[2]

    def interval(self, rows: Int[np.ndarray, " some"]) -> tuple[Float[np.ndarray, "some outputs"], ...]:
        """The 90% interval at some of the rows."""
        return tuple(end.reshape(len(rows), -1) for end in self.fitted.distribution(self.x[rows]).interval(0.9))

    def coverage(self, level: float = 0.9, output: int | slice = slice(None)) -> float:
        levels = self.levels[:, output][~np.isnan(self.y[:, output])]
        return float(np.mean(np.abs(levels - 0.5) <= level / 2))

    def rmse(self, output: int | slice = slice(None), predicted: float | Cells | None = None) -> float:
        errors = (self.y - (self.mean if predicted is None else predicted))[:, output]
        return float(np.sqrt(np.nanmean(errors**2)))

    @property
    def outputs(self) -> list[int]:
        """The targets that have at least one value here."""
        return np.flatnonzero(~np.isnan(self.y).all(axis=0)).tolist()

    def totals(self) -> Totals:
        present = ~np.isnan(self.y)
        return {
            "rows": np.array(len(self.y)),
            "log_probs": self.log_probs.sum(),
            "cells": present.sum(axis=0),
            "squared_errors": np.nansum((self.y - self.mean) ** 2, axis=0),
            "covered": np.sum(present & (np.abs(self.levels - 0.5) <= 0.45), axis=0),
        }


class ClassAssessment(Assessment):
    def __init__(self, model: GPEstimator, X: Any, y: Any, most_rows: int | None = None) -> None:
        fitted = fitted_model(model)
        x = fitted.inputs.transform(X)
        _, labels, has_target = read_labels(y, len(x))
        _warn_of_missing(has_target)
        self.class_names: list[str] = label_texts(fitted.labels.classes)
        codes = np.full(len(x), -1)
        codes[has_target] = class_codes(fitted.labels.classes, labels[has_target])
        if len(unknown := np.flatnonzero(has_target & (codes < 0))):
            names = listed([quoted(name) for name in dict.fromkeys(label_texts(labels[unknown]))], 3)
            message = f"Left out {counted(len(unknown), 'row')} of a class that the model cannot predict: {names}."
            warnings.warn(message, DataWarning, stacklevel=3)
        super().__init__(model, X, x, codes >= 0, most_rows)
        self.codes: Int[np.ndarray, " rows"] = codes[self.rows]
        self.probabilities: Float[np.ndarray, "rows classes"] = fitted.predictor.probabilities(self.x)
        self.predicted: Int[np.ndarray, " rows"] = self.probabilities.argmax(axis=1)

    @property
    def log_probs(self) -> Float[np.ndarray, " rows"]:
        return np.log(np.maximum(self.probabilities[np.arange(len(self.codes)), self.codes], np.finfo(float).tiny))

    def _bin_sums(self, n_bins: int) -> list[Float[np.ndarray, " bins"]]:
        confidence = self.probabilities.max(axis=1)
        bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
        return [np.bincount(bins, values, n_bins) for values in (None, confidence, self.predicted == self.codes)]

    def reliability(self, n_bins: int = 10) -> tuple[Float[np.ndarray, " bins"], ...]:
        """For each filled bin of the top class's probability: its rows, mean probability and accuracy."""
        counts, *sums = self._bin_sums(n_bins)
        return counts[counts > 0], *(total[counts > 0] / counts[counts > 0] for total in sums)

    def totals(self) -> Totals:
        _, confidence, right = self._bin_sums(10)
        return {
            "rows": np.array(len(self.codes)),
            "log_probs": self.log_probs.sum(),
            "confidence": confidence,
            "right": right,
        }


def assess(model: GPEstimator, X: Any, y: Any, most_rows: int | None = None) -> NumberAssessment | ClassAssessment:
    """Judge a fitted estimator on the rows of X that have a target, or on a random `most_rows` of them."""
    check_not_forked()
    return (ClassAssessment if is_classifier(model) else NumberAssessment)(model, X, y, most_rows)
