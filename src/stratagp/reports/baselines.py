"""scikit-learn's linear model and boosted trees on a raw table, which `stratagp compare` scores beside the GPs."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Shaped
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from threadpoolctl import threadpool_limits

from stratagp.encoding import InputEncoder
from stratagp.encoding.cells import as_labels

LINEAR, TREES = "linear model", "boosted trees"
BASELINES = (LINEAR, TREES)

# The most levels of a category, and the most words of a text, that the boosted trees are given.
_MOST_LEVELS, _MOST_WORDS = 254, 300
_VALIDATION_SHARE = 0.15


def _features(name: str, X: pl.DataFrame, new: pl.DataFrame) -> tuple[Any, Any, list[bool]]:
    """Encode X and `new` for the named baseline, by encoders fitted to X. Also mark the categorical features."""
    encoder, both = InputEncoder.fit(X), pl.concat([X, new])
    x = encoder.transform(both)
    parts, is_category = [np.zeros((len(x), 1))], [False]
    for column in (column for column in encoder.columns if column.features):
        if column.kind == "category":
            labels = as_labels(both[column.name]).fill_null("").to_numpy()[:, None]
            coder = OneHotEncoder(handle_unknown="ignore")
            if name == TREES:
                coder = OrdinalEncoder(
                    handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MOST_LEVELS
                )
            parts.append(coder.fit(labels[: len(X)]).transform(labels))
        elif column.kind == "text":
            texts, most = as_labels(both[column.name]).fill_null("").to_list(), _MOST_WORDS if name == TREES else None
            coder = TfidfVectorizer(token_pattern=r"\w+|\S", max_features=most, sublinear_tf=True)
            parts.append(coder.fit(texts[: len(X)]).transform(texts))
        else:
            parts.append(x[:, column.features])
        is_category += [column.kind == "category"] * parts[-1].shape[1]
    matrix = sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
    if name == TREES or 10 * matrix.nnz > np.prod(matrix.shape):
        matrix = matrix.toarray()
    return matrix[: len(X)], matrix[len(X) :], is_category


def _trees(y: Shaped[np.ndarray, " rows"], classifies: bool, is_category: list[bool], seed: int) -> Any:
    """Make boosted trees that stop early, or that take few steps if some class has too few rows to validate on.

    Otherwise boosting is far too confident on a small table.
    """
    counts = Counter(y.tolist()).values() if classifies else [len(y)]
    can_validate = min(counts) >= 2 and _VALIDATION_SHARE * len(y) >= len(counts)
    return (HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor)(
        max_iter=500 if can_validate else 30,
        min_samples_leaf=int(np.clip(len(y) // 20, 2, 20)),
        categorical_features=is_category,
        early_stopping=can_validate,
        validation_fraction=_VALIDATION_SHARE,
        random_state=seed,
    )


def baseline_predictions(
    name: str, X: pl.DataFrame, y: Shaped[np.ndarray, " rows"], new: pl.DataFrame, classifies: bool, seed: int
) -> np.ndarray:
    """Fit a baseline, and return its means for the new rows, or its probabilities of the sorted classes in y."""
    x, new_x, is_category = _features(name, X, new)
    if name == TREES:
        model = _trees(y, classifies, is_category, seed)
    else:
        model = LogisticRegression(max_iter=1000) if classifies else RidgeCV(np.logspace(-3, 4, 15))
    # OpenMP's threads spin while they wait for each other, which is many times slower if other work holds a core.
    with threadpool_limits(1, "openmp"):
        model.fit(x, y)
        return model.predict_proba(new_x) if classifies else model.predict(new_x)
