"""Choosing the rows that a deep GP keeps for updates, and summarising the rest."""

import warnings
from typing import NamedTuple

import numpy as np
import sklearn
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from stratagp.core.arrays import bucket_below
from stratagp.core.batch import Batch
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import record
from stratagp.fitted.coreset import Coreset
from stratagp.fitting.candidates.sparse.inducing import greedy_pivots, last_inputs_and_gram
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.models import DeepGP, Model
from stratagp.models.collapsed import CollapsedGP
from stratagp.models.stack import lead_of
from stratagp.objectives import ContinuedGP, Summary, summarise

Indices = Int[np.ndarray, " kept"]
Weights = Float[np.ndarray, " rows"]
_MOST_CLUSTERED_ROWS = 10_000
# More rows than this cover the rare regions by chance, and k-means would take minutes.
_MOST_CLUSTERS = 5000
_MOST_SUMMARISED_ROWS = 100_000
_MOST_SUMMARISED_IMAGES = 4096
_MOST_ANCHORS = 512
_MOST_CANDIDATES, _MOST_CANDIDATE_PATCHES = 2048, 4096


class Inherited(NamedTuple):
    """What an update takes over from the earlier coreset."""

    summary: Summary | None = None
    stands_for: Weights | None = None  # for each row of the data. One that stands for nothing is not kept
    n_seen: int = 0


NOTHING = Inherited()


def _typical_rows(x: np.ndarray, weight: Weights, count: int, seed: int) -> tuple[Indices, Weights]:
    """The row nearest to each k-means centre, and its cluster's weight. Unlike a sample, they cover rare regions."""
    if len(x) <= count:
        return np.arange(len(x)), weight
    # Heavy rows, which earlier updates kept, are sure to be among the candidates.
    priority = weight / np.random.default_rng(seed).random(len(x))
    candidates = np.argsort(-priority)[: count if count > _MOST_CLUSTERS else max(_MOST_CLUSTERED_ROWS, 2 * count)]
    shares = np.maximum(weight[candidates], priority[candidates[-1]] if len(candidates) < len(x) else 0)
    if count > _MOST_CLUSTERS:
        return candidates, shares * weight.sum() / shares.sum()
    # A column may have outgrown its scaling.
    x = (x[candidates] / np.maximum(x[candidates].std(axis=0), 1)).round(6)
    with threadpool_limits(1), warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        start = sklearn.cluster.kmeans_plusplus(x, count, sample_weight=shares, random_state=seed, n_local_trials=1)[0]
        clusters = sklearn.cluster.KMeans(count, init=start, n_init=1, max_iter=5).fit(x, sample_weight=shares)
    labels = clusters.labels_
    # Rounded, since the two rows of a pair are equally near to its centre.
    by_distance = np.argsort(np.sum((x - clusters.cluster_centers_[labels]) ** 2, axis=1).round(6), kind="stable")
    filled, first = np.unique(labels[by_distance], return_index=True)
    return candidates[by_distance[first]], np.bincount(labels, shares)[filled] * weight.sum() / shares.sum()


def _choose_rows(data: Batch, weight: Weights, most: int, by_class: bool, seed: int) -> tuple[Indices, Weights]:
    """Up to `most` typical rows, with an equal share for each class, and the weight that each stands for."""
    codes = data.y[:, 0] if by_class else np.zeros(len(weight))
    groups = sorted((np.flatnonzero(codes == code) for code in np.unique(codes)), key=len)
    kept: list[Indices] = []
    stands_for = []
    for index, group in enumerate(groups):
        if count := (most - sum(len(rows) for rows in kept)) // (len(groups) - index):
            rows, weights = _typical_rows(data.x[group], weight[group], count, seed)
            kept.append(group[rows])
            stands_for.append(weights)
    return np.concatenate(kept), np.concatenate(stands_for)


def uncalibrated(model: Model) -> DeepGP:
    """The sparse layers and the likelihood that training works on."""
    model = lead_of(model)
    assert isinstance(model, DeepGP)
    if isinstance(model.likelihood, Calibrated):
        return DeepGP(model.likelihood.gaussian, model.hidden, model.signal)
    return DeepGP(model.likelihood, model.hidden, model.last)


def _anchors_first(model: DeepGP, x: np.ndarray) -> tuple[Indices, int]:
    """An order of the rows that starts with those from which the last layer can best interpolate, and their count."""
    # The summary has anchors² numbers for each output, and all pairs of the anchors' patches enter each step.
    patches = getattr(getattr(model.signal.kernel, "patches", None), "count", 1)
    most = _MOST_ANCHORS // patches
    while model.signal.noise_width * most**2 > 4 * _MOST_ANCHORS**2:
        most //= 2
    most = min(most, 128) if isinstance(model.likelihood, ClassLikelihood) else most
    count = min(_MOST_CANDIDATE_PATCHES // patches, _MOST_CANDIDATES)
    candidates = np.random.default_rng(0).permutation(len(x))[:count]
    gram = last_inputs_and_gram(model, x[candidates])[1]
    anchors = candidates[greedy_pivots(gram, max(min(most, bucket_below(len(candidates))), 1), enough=-1)]
    return np.concatenate([anchors, np.setdiff1d(np.arange(len(x)), anchors)]), len(anchors)


def _summary_of_the_rest(
    model: Model, data: Batch, kept: Indices, earlier: Summary | None
) -> tuple[Indices, Summary | None]:
    """An order for the kept rows, and for a sparse model the summary of the other rows and of `earlier`."""
    rest = np.setdiff1d(np.arange(len(data.x)), kept)
    # A reduced table's rows change with each fit, so that no summary of them would last.
    if (not len(rest) and earlier is None) or not isinstance(lead_of(model), DeepGP) or getattr(model, "offsets", None):
        return np.arange(len(kept)), None
    model = uncalibrated(model)
    order, n_anchors = _anchors_first(model, data.x[kept])
    if len(rest):
        most = _MOST_SUMMARISED_ROWS if model.patches_per_row == 1 else _MOST_SUMMARISED_IMAGES
        rows = data.take(np.random.default_rng(0).permutation(rest)[:most])
        rows = rows._replace(weight=rows.weight * min(len(rest), _MOST_SUMMARISED_ROWS) / len(rows.x))
    else:
        rows = data._replace(weight=0 * data.weight)
    return order, summarise(ContinuedGP.of(model, earlier) if earlier else model, rows, data.x[kept[order[:n_anchors]]])


def choose_coreset(
    model: Model, rows: Batch, data: Dataset, inputs: InputEncoder, most_rows: int, seed: int, inherited: Inherited
) -> Coreset | None:
    """`rows` are the used rows of `data`, encoded."""
    if not (most_rows and isinstance(lead_of(model), DeepGP | CollapsedGP)):
        return None
    earlier, stands_for, n_seen = inherited
    used = np.flatnonzero(data.used)
    weight = data.weight[used]
    stands_for = weight if stands_for is None else stands_for[used]
    if not len(eligible := np.flatnonzero(stands_for)):
        return None
    kept, stands_for = _choose_rows(rows.take(eligible), stands_for[eligible], most_rows, data.labels is not None, seed)
    kept = eligible[kept]
    order, summary = _summary_of_the_rest(model, rows._replace(weight=weight), kept, earlier)
    kept = used[kept[order]]
    return Coreset(
        record(inputs, data.inputs, kept),
        *(data.targets[kept], data.noise_std[kept], data.weight[kept], stands_for[order]),
        n_seen=n_seen or len(used),
        summary=summary,
        censoring=data.censoring[kept] if data.censoring.any() else None,
        groups=None if data.groups is None else data.groups[kept].tolist(),
        times=None if data.times is None else data.times[kept],
        fidelity=None if data.fidelity is None else data.fidelity[kept],
        has_fidelity_words=data.has_fidelity_words,
    )
