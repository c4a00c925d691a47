"""Chooses the rows that a deep GP keeps for updates. The choice depends on the rows alone, and on no model."""

import warnings
from dataclasses import replace

import numpy as np
import polars as pl
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

from stratagp.common.errors import DataWarning
from stratagp.encoding import InputEncoder
from stratagp.encoding.cells import as_labels
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import record
from stratagp.encoding.target_columns import class_codes
from stratagp.encoding.targets import Labels
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.training_rows import Fit, TrainingRows
from stratagp.fitting.policy import DeepRequest

Indices = Int[np.ndarray, " kept"]
Weights = Float[np.ndarray, " rows"]
# These bound the size of a rows file, unless `memory` is given.
_MOST_ROWS, _MOST_CELLS = 50_000, 16_000_000
_SPARSE_MODELS_ROWS = 2000
_MOST_CLUSTERED_ROWS = 10_000
# A larger coreset is sampled at random. It covers the rare regions anyway, and k-means would take minutes.
_MOST_CLUSTERS = 5000


def rows_to_keep(fit: Fit, data: Dataset, request: DeepRequest, seed: int) -> TrainingRows:
    """Return the rows that an estimator keeps after a first fit to `data`, for updates and reports."""
    data = data.with_weights_over(fit.model.weighting.unit / data.weighting.unit)
    return with_coreset(fit, Coreset.of(data, record(fit.model.inputs, data.inputs, data.counts)), data, request, seed)


def with_coreset(fit: Fit, rows: Coreset, data: Dataset, request: DeepRequest, seed: int) -> TrainingRows:
    """Return the fit's `TrainingRows`, with as many of `rows` as `memory` allows. `data` holds the same rows."""
    model, is_sparse = fit.model, request.asks_for_sparse_model(data)
    if request.settings.memory == 0:
        return TrainingRows()
    if request.why_not_updatable:
        return fit.rows
    if isinstance(model.targets, Labels):
        assert data.labels is not None
        codes = class_codes(model.labels.classes, data.labels).astype(float)
        rows = replace(rows, targets=codes[np.nan_to_num(rows.targets).astype(int)])
    of_default = int(np.clip(_MOST_CELLS // model.inputs.width, _SPARSE_MODELS_ROWS, _MOST_ROWS))
    most = request.settings.memory or (_SPARSE_MODELS_ROWS if is_sparse else of_default)
    coreset, places = choose_coreset(rows, model.inputs, most, request.classifies, seed)
    if is_sparse:
        from stratagp.fitting.updates.summarising import with_summary  # It imports JAX.

        assert fit.encoded is not None
        among_used = (np.cumsum(data.used) - 1)[places[coreset.has_target]]
        coreset = with_summary(coreset, model.model, fit.encoded._replace(weight=rows.weight[data.used]), among_used)
    else:
        coreset = replace(coreset, n_seen=coreset.n_seen + data.n_unsampled_rows)
    return replace(fit.rows, coreset=coreset)


def _typical_rows(rows: Coreset, inputs: InputEncoder, count: int, seed: int) -> tuple[Indices, Weights]:
    """Return the index of the row nearest to each k-means centre, and its cluster's total weight.

    Such rows cover rare regions better than a random sample does.
    """
    if len(weight := rows.stands_for) <= count:
        return np.arange(len(rows)), weight
    # Rows with a large weight, which earlier updates kept, are sure to be among the candidates. The generator is
    # spawned from the seed, since the user's data may have been drawn with that same seed.
    priority = weight / np.random.default_rng(seed).spawn(1)[0].random(len(rows))
    candidates = np.argsort(-priority)[: count if count > _MOST_CLUSTERS else max(_MOST_CLUSTERED_ROWS, 2 * count)]
    shares = np.maximum(weight[candidates], priority[candidates[-1]] if len(candidates) < len(rows) else 0)
    if count > _MOST_CLUSTERS:
        return candidates, shares * weight.sum() / shares.sum()
    # Importing scikit-learn takes longer than a small fit does.
    from sklearn.cluster import KMeans, kmeans_plusplus
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(category=DataWarning, action="ignore"):
        x = inputs.transform(rows.inputs[candidates])
    # Features are rescaled, since new rows may spread much wider than those from which the encoder was learnt.
    x = (x / np.maximum(x.std(axis=0), 1)).round(6)
    with threadpool_limits(1), warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        start = kmeans_plusplus(x, count, sample_weight=shares, random_state=seed, n_local_trials=1)[0]
        clusters = KMeans(count, init=start, n_init=1, max_iter=5).fit(x, sample_weight=shares)
    labels = clusters.labels_
    # The distances are rounded so that ties, as in a cluster of two rows, are always broken in the same way.
    by_distance = np.argsort(np.sum((x - clusters.cluster_centers_[labels]) ** 2, axis=1).round(6), kind="stable")
    filled, first = np.unique(labels[by_distance], return_index=True)
    return candidates[by_distance[first]], np.bincount(labels, shares)[filled] * weight.sum() / shares.sum()


def _rows_of_rare_levels(rows: Coreset, inputs: InputEncoder, most: int) -> Indices:
    """Return up to three rows of each level that a sample of `most` rows might miss, and at most `most` / 4 in all."""
    ranks, share = np.full(len(rows), np.inf), rows.stands_for / rows.stands_for.sum()
    for column in (column for column in inputs.columns if column.kind == "category" and len(rows) > most):
        levels = as_labels(rows.inputs[column.name]).fill_null("").rank("dense").to_numpy()
        is_rare = most * np.bincount(levels, share)[levels] < 5
        rank_in_level = pl.DataFrame({"level": levels}).select(pl.int_range(pl.len()).over("level")).to_numpy()[:, 0]
        ranks = np.minimum(ranks, np.where(is_rare, rank_in_level, np.inf))
    # Every level gets a first row before any gets a second.
    return np.argsort(ranks, kind="stable")[: min(int(np.sum(ranks < 3)), most // 4)]


def choose_coreset(
    rows: Coreset, inputs: InputEncoder, most: int, by_class: bool, seed: int
) -> tuple[Coreset, Indices]:
    """Choose up to `most` rows to keep, each weighted for the rows that it represents. If all fit, all are kept.

    A category's rare levels keep some rows, so that an update does not forget them. With `by_class`, each class gets an
    equal share of the other rows. Return the kept rows, in their order, and their positions in `rows`.
    """
    eligible, stands_for = np.flatnonzero(rows.stands_for), np.zeros(len(rows))
    rare = eligible[_rows_of_rare_levels(rows.take(eligible), inputs, most)]
    eligible, stands_for[rare] = np.setdiff1d(eligible, rare), rows.stands_for[rare]
    codes = rows.targets[eligible, 0] if by_class else np.zeros(len(eligible))
    classes = sorted((eligible[codes == code] for code in np.unique(codes)), key=len)
    for index, members in enumerate(classes):
        if count := (most - int(np.count_nonzero(stands_for))) // (len(classes) - index):
            chosen, weights = _typical_rows(rows.take(members), inputs, count, seed)
            stands_for[members[chosen]] = weights
    kept = np.flatnonzero(stands_for)
    return replace(rows, stands_for=stands_for).take(kept), kept


def with_true_class_shares(kept: Coreset) -> Coreset:
    """Reweight a sample that favours rare classes, so that a fit to it learns how common each class really is."""
    codes = np.unique(kept.targets[:, 0], return_inverse=True)[1]
    weight = kept.weight * (np.bincount(codes, kept.stands_for) / np.bincount(codes, kept.weight))[codes]
    return replace(kept, weight=weight * kept.weight.sum() / weight.sum())
