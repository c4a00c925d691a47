"""CatBoost as a careful user would run it: five models, each stopped early on its own held-out fifth of the rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import iqr
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import KFold, StratifiedKFold

Predict = Callable[[pd.DataFrame], np.ndarray]


def _with_plain_text(X: pd.DataFrame) -> pd.DataFrame:
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), ""))


def _boosted(X: pd.DataFrame, y: np.ndarray, train: np.ndarray, held: np.ndarray, is_robust: bool = False) -> Predict:
    import catboost

    X, classifies = _with_plain_text(X), y.dtype.kind == "U"
    model = (catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor)(
        # Huber's loss is quadratic within about one standard deviation of the usual targets.
        **({"loss_function": f"Huber:delta={iqr(y) / 1.35 or y.std()}"} if is_robust else {}),
        iterations=2000,
        learning_rate=0.06,
        early_stopping_rounds=60,
        cat_features=list(X.select_dtypes(exclude="number")),
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(X.iloc[train], y[train], eval_set=(X.iloc[held], y[held]))
    return lambda new: (model.predict_proba if classifies else model.predict)(_with_plain_text(new))


def catboost_probabilities(X: pd.DataFrame, y: np.ndarray) -> Predict:
    # Each model must see every class.
    rare = np.flatnonzero(pd.Series(y).map(pd.Series(y).value_counts()) < 5)
    models = [_boosted(X, y, np.union1d(train, rare), held) for train, held in StratifiedKFold(5).split(X, y)]
    return lambda new: np.mean([model(new) for model in models], axis=0)


def catboost_quantiles(X: pd.DataFrame, y: np.ndarray, levels: np.ndarray, is_robust: bool = False) -> Predict:
    """Conformal: the held-out errors' quantiles, scaled by a forest's estimate of each row's error."""
    models, held_out = [], np.zeros(len(y))
    for train, held in KFold(5).split(X):
        models.append(_boosted(X, y, train, held, is_robust))
        held_out[held] = models[-1](X.iloc[held])
    columns = pd.get_dummies(X).columns

    def features(rows: pd.DataFrame, mean: np.ndarray) -> np.ndarray:
        return np.c_[pd.get_dummies(rows).reindex(columns=columns, fill_value=0).to_numpy(float), mean]

    sizes = np.abs(y - held_out)
    sizes = np.minimum(sizes, np.quantile(sizes, 0.97)) if is_robust else sizes
    forest = ExtraTreesRegressor(
        60, min_samples_leaf=10, max_features=0.5, bootstrap=True, oob_score=True, random_state=0
    )
    floor, forest = 0.05 * sizes.mean(), forest.fit(features(X, held_out), sizes)
    scaled = np.quantile((y - held_out) / (forest.oob_prediction_ + floor), levels)

    def predict(new: pd.DataFrame) -> np.ndarray:
        mean = np.mean([model(new) for model in models], axis=0)
        return mean + np.outer(scaled, forest.predict(features(new, mean)) + floor)

    return predict
