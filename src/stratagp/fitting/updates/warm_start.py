"""Builds the starting model of an update: the trained one, with some inducing points moved to the new rows.

A deep GP's hidden layers have learnt from many rows, and could not learn as much again from the kept rows alone.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import sklearn
from jaxtyping import Float, Int
from scipy.linalg import solve_triangular

from stratagp.common.shapes import Rows
from stratagp.core.batch import Batch
from stratagp.core.parameters import Fixed, replace
from stratagp.fitting.sparse.inducing import gram_of, greedy_pivots
from stratagp.layers import FullPosterior, GPLayer, Heads, IdentityMean, Layer, SharedPosterior, WarpLayer
from stratagp.models import DeepGP, Predictor
from stratagp.models.building import cluster_centres
from stratagp.objectives import ContinuedGP, Summary

_MOST_ROWS = 2000
_SHARE_FOR_NEW_GROUND = 0.125
# A new inducing value starts with this share of its prior variance. All of it would swamp the signal at first.
_NEW_VARIANCE = 0.1
# A hidden layer's summary gets only this weight, since the last layer's summary holds part of the same information.
_HIDDEN_SHARE = 0.5


class Earlier(NamedTuple):
    """The earlier model, and what else an update needs to know to continue from it."""

    model: DeepGP
    summary: Summary | None
    old_codes: Int[np.ndarray, " classes"] | None  # each class's index in the earlier model, or -1 for a new class
    n_new: int  # the number of new rows, which come first among the training rows
    n_seen: int  # the number of rows seen so far, including the new ones


def _reaches_new_ground(old: Rows, new: Rows) -> bool:
    """Return whether a tenth of the new rows lie much further from the old rows than those do from each other."""
    if len(old) < 2:
        return True
    finder = sklearn.neighbors.NearestNeighbors(n_neighbors=1).fit(old)
    return bool(np.quantile(finder.kneighbors(new)[0], 0.9) > 2 * np.quantile(finder.kneighbors()[0], 0.99))


def _covariances(posterior: Any) -> Float[np.ndarray, "width m m"]:
    if isinstance(posterior, FullPosterior):
        return np.tril(posterior.factor) @ np.tril(posterior.factor).mT
    return (np.tril(posterior.basis) * np.exp(posterior.log_scales.T[:, None])) @ np.tril(posterior.basis).T


def _jittered_gram(layer: GPLayer, points: Rows) -> Float[np.ndarray, "rows rows"]:
    gram = gram_of(layer.kernel, points)
    return gram + layer.jitter.value * np.diag(gram).mean() * np.eye(len(gram))


def _relocated(layer: GPLayer, inputs: Rows, count: int, share: float, seed: int) -> GPLayer:
    """Return the layer with `count` inducing points, at least `share` of which are newly placed among the `inputs`.

    The new q(u) is the old posterior's prediction at those points.
    """
    n_old = len(layer.inducing)
    if not (n_added := max(round(share * count), count - n_old)):
        return layer
    added = cluster_centres(inputs, n_added, seed)
    points = np.vstack([layer.inducing, added])
    gram = _jittered_gram(layer, points)
    old = np.arange(n_old)
    new = np.r_[
        greedy_pivots(gram[:n_old, :n_old], min(count - len(added), n_old), enough=-1), n_old : len(gram)
    ].astype(int)
    old_factor, new_factor = (np.linalg.cholesky(gram[np.ix_(points, points)]) for points in (old, new))
    change = solve_triangular(
        new_factor, solve_triangular(old_factor, gram[np.ix_(old, new)], lower=True).T, lower=True
    )
    unexplained = _NEW_VARIANCE * (np.eye(len(new)) - change @ change.T) + 1e-8 * np.eye(len(new))
    mean, covariances = change @ layer.posterior.mean, change @ _covariances(layer.posterior) @ change.T + unexplained
    posterior = (
        FullPosterior(mean, np.linalg.cholesky(covariances))
        if isinstance(layer.posterior, FullPosterior)
        else SharedPosterior(mean, np.linalg.cholesky(covariances.mean(axis=0)), 0 * mean)
    )
    return replace(layer, inducing=points[new], posterior=posterior)


def _learnt_by(layer: Layer, share: float) -> Summary | None:
    """Summarise what a hidden GP has learnt, as q(u) / p(u) to the power `share`.

    None for other kinds of layer. The summary is not whitened, since the kernel will change in training.
    """
    gp = getattr(layer, "gp", layer)
    if not isinstance(gp, GPLayer):
        return None
    factor = np.linalg.cholesky(_jittered_gram(gp, gp.inducing))
    whitener = solve_triangular(factor, np.eye(len(factor)), lower=True)
    variances, directions = np.linalg.eigh(_covariances(gp.posterior).mean(axis=0))
    # Training leaves some variances a little above the prior's, which no data could do.
    root = whitener.T @ directions * np.sqrt(np.maximum(1 / np.maximum(variances, 1e-8) - 1, 0.1))
    mean = gp.posterior.mean.T
    return Summary(*map(Fixed, (gp.inducing, mean @ factor.T, share * mean @ whitener, share * (root @ root.T)[None])))


def _with_classes(layer: GPLayer, codes: np.ndarray) -> GPLayer:
    """Return the layer with one function for each class, taken from its old index in `codes`. At -1 it starts at 0."""
    posterior: Any = layer.posterior
    mean = posterior.mean[:, codes] * (codes >= 0)
    if isinstance(posterior, FullPosterior):
        return replace(layer, posterior=FullPosterior(mean, posterior.factor[codes]))
    return replace(layer, posterior=SharedPosterior(mean, posterior.basis, posterior.log_scales[:, codes]))


def _form(layer: Layer) -> object:
    """Return a value that is equal for layers of the same structure, whatever their numbers of inducing points."""
    widths = [leaf.shape for leaf in jax.tree.leaves(getattr(layer, "kernel", None))]
    return jax.tree.structure(layer), layer.noise_width, widths


def _starts_as_identity(layer: Layer) -> bool:
    return isinstance(layer, WarpLayer) or isinstance(getattr(layer, "mean_function", None), IdentityMean)


def warm_start(fresh: DeepGP, rows: Batch, earlier: Earlier, seed: int) -> DeepGP | None:
    """Return the earlier model, extended to the depth and size of `fresh`. None if their structures do not match."""
    old = earlier.model
    new, kept = rows.take(slice(earlier.n_new)).sample(_MOST_ROWS, seed).x, rows.x[earlier.n_new :]
    share = max(earlier.n_new / earlier.n_seen, _SHARE_FOR_NEW_GROUND * _reaches_new_ground(kept, new))
    inputs = None if old.patches_per_row > 1 else [new, *Predictor(old).layer_means(new)]

    def carried(layer: Any, like: Any, depth: int) -> Any:
        # Inducing patches are not relocated, since new images have similar patches. Training can still move them.
        if inputs is None or not isinstance(layer, GPLayer):
            return layer
        return _relocated(layer, inputs[depth], len(like.inducing), share, seed)

    hidden, factors, depth = [], [], 0
    forgotten = _HIDDEN_SHARE * (1 - len(kept) / (earlier.n_seen - earlier.n_new))
    for layer in fresh.hidden:
        if depth < len(old.hidden) and _form(old.hidden[depth]) == _form(layer):
            hidden.append(carried(old.hidden[depth], layer, depth))
            factors.append(_learnt_by(old.hidden[depth], forgotten) if earlier.summary else None)
            depth += 1
        elif _starts_as_identity(layer):
            hidden.append(layer)
            factors.append(None)
        else:
            return None
    signal, likelihood = old.signal, old.likelihood
    if earlier.old_codes is not None and signal.noise_width > 1:
        signal, likelihood = _with_classes(signal, earlier.old_codes), fresh.likelihood
    if (
        depth < len(old.hidden)
        or _form(signal) != _form(fresh.signal)
        or type(likelihood) is not type(fresh.likelihood)
    ):
        return None
    signal = carried(signal, fresh.signal, depth)
    if hasattr(likelihood, "floor"):
        likelihood = replace(likelihood, floor=fresh.likelihood.floor)  # type: ignore[attr-defined]
    last = signal
    if isinstance(old.last, Heads) and isinstance(fresh.last, Heads):
        last = Heads((signal, carried(old.last.heads[1], fresh.last.heads[1], depth)))
    model = DeepGP(likelihood, tuple(hidden), last)
    return ContinuedGP.of(model, earlier.summary, factors) if earlier.summary else model
