"""Fits the autoregressive GP, a chain with one GP (a link) for each output, which sees the outputs before it.

The steps are to order the outputs, fit each link alone, train all links together, and calibrate.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any

import jax
import numpy as np
import sklearn

from stratagp.common.errors import InputError
from stratagp.common.names import resolve_name
from stratagp.common.shapes import PerOutput
from stratagp.core.arrays import bucket_below
from stratagp.core.batch import Batch
from stratagp.core.quadrature import quasi_normals
from stratagp.encoding.folds import Fold
from stratagp.fitting.contracts import Context, HeldOutPredictions, Table, Trained
from stratagp.fitting.coverage import covering_factor
from stratagp.fitting.discover.design import N_FOLDS, Design
from stratagp.fitting.policy import SMALL_TABLE_ROWS
from stratagp.fitting.sparse.inducing import gram_of, greedy_pivots, with_best_posterior
from stratagp.fitting.sparse.training import Training
from stratagp.kernels import Kernel, Linear, Matern52, OnColumns, RationalQuadratic
from stratagp.layers import FullPosterior, GPLayer
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.models import AutoregressiveGP, DeepGP, ExactGP, Predictor
from stratagp.models.chains import Chain
from stratagp.objectives import Objective, autoregressive_bound, log_marginal_likelihood
from stratagp.objectives.priors import with_lengthscale_prior
from stratagp.training import fit

_MOST_EXACT_ROWS = 512
_MOST_CANDIDATES = 2048
_SMALLEST_NOISE = 1e-6
_LINK_STEPS, _IMPORTANCE_SAMPLES_FOR_GAPS = 300, 8


def _order_from(data: Batch) -> list[int]:
    """Order the outputs by their number of observed values, most first. Ties go to the smoothest in the inputs."""
    rows = data.subset(_MOST_CANDIDATES)

    def roughness(output: int) -> float:
        observed = rows.take(rows.observed[:, output] > 0)
        if len(observed.x) < 2:
            return np.inf
        nearest = (
            sklearn.neighbors.NearestNeighbors(n_neighbors=1).fit(observed.x).kneighbors(return_distance=False)[:, 0]
        )
        return round(float(np.mean((observed.y[:, output] - observed.y[nearest, output]) ** 2)), 6)

    return sorted(range(data.y.shape[1]), key=lambda output: (-data.observed[:, output].sum(), roughness(output)))


def _link_kernel(n_inputs: int, n_outputs: int) -> Kernel:
    """Return the sum of a kernel on the inputs, a linear one on the earlier outputs, and a smooth one on both."""
    width = n_inputs + n_outputs
    of_inputs = OnColumns(RationalQuadratic(0.5 * np.sqrt(n_inputs), 0.5), 0, n_inputs)
    linear = OnColumns(Linear(0.5 / n_outputs), n_inputs, width)
    return (of_inputs + linear + Matern52(np.sqrt(width), 0.05)).for_width(width)


def _prior_std(data: Batch) -> float:
    """Return the std of the prior on log lengthscales, which keeps them alike if there are few rows for each input.

    It is a power of two, so that few versions of the objective are compiled.
    """
    n_rows, n_inputs = data.x.shape
    return float(min(2.0 ** round(np.log2(n_rows / (4 * n_inputs))), 1.0))


def _fitted_link(
    rows: Batch, kernel: Kernel, prior_std: float, n_inducing: int, max_steps: int, label: str | None
) -> tuple[DeepGP, bool]:
    """Fit the sparse GP of one output, and return it with whether its kernel's fit converged.

    The kernel is fitted as an exact GP's, on the first rows. So the rows must be in a random order, with those that
    have the target first.
    """
    exact = rows.take(slice(_MOST_EXACT_ROWS))
    start = ExactGP(Gaussian(0.1, _SMALLEST_NOISE).for_outputs(1), kernel, exact.take(slice(1)))
    objective = with_lengthscale_prior(log_marginal_likelihood, prior_std)
    trained, history = fit(
        start, exact, objective, learning_rate=0.1, dtype="float64", max_steps=max_steps, label=label
    )

    # Rows with a value come first as inducing points. All links need the same number.
    count = int(np.clip(rows.observed.sum(), n_inducing, _MOST_CANDIDATES))
    x = rows.x[:_MOST_CANDIDATES]
    gram = gram_of(trained.kernel, x)
    inducing = x[greedy_pivots(gram[:count, :count], n_inducing, enough=-1)]
    link = GPLayer(trained.kernel, inducing, FullPosterior.start(n_inducing, 1), jitter=1e-8)
    return with_best_posterior(DeepGP(trained.likelihood, (), link), rows), history.converged


def _fit_links(
    data: Batch, context: Context, order: list[int], n_inducing: int, max_steps: int
) -> tuple[AutoregressiveGP, bool]:
    """Fit each output's GP in turn, with missing earlier outputs filled by their predicted means.

    Return the model, and whether all of the fits converged.
    """
    data = data.subset(20_000, context.seed)
    (n_rows, n_inputs), n_outputs = data.x.shape, len(order)
    n_inducing = min(n_inducing, _MOST_CANDIDATES, bucket_below(n_rows))
    kernel, earlier, noise = _link_kernel(n_inputs, n_outputs), np.zeros(data.y.shape), np.zeros(n_outputs)
    links: list[GPLayer] = []
    # Only on a small table have the links seen every row.
    all_converged = n_rows <= SMALL_TABLE_ROWS
    for output in order:
        link_rows = Batch.of(
            np.hstack([data.x, earlier]), np.where(data.observed, data.y, np.nan)[:, output], data.weight
        )
        label = context.label(f"Output {len(links) + 1} of {n_outputs}")
        observed_first = link_rows.take(np.argsort(-link_rows.observed[:, 0], kind="stable"))
        model, converged = _fitted_link(observed_first, kernel, _prior_std(data), n_inducing, max_steps, label)
        links.append(model.signal)
        all_converged &= converged
        assert isinstance(model.likelihood, Gaussian)
        noise[output] = model.likelihood.variance.value[0]
        earlier[:, [output]] = np.where(
            link_rows.observed > 0, link_rows.y, Predictor(model).marginals(link_rows.x)[0][..., 0]
        )
    return AutoregressiveGP.of(Gaussian(noise, _SMALLEST_NOISE), links, order), all_converged


def _held_out(models: Sequence[AutoregressiveGP], folds: list[Fold], design: Design) -> HeldOutPredictions:
    """Predict each fold by the model that has not seen it: each target given those before it that are not empty."""
    rows, parts = design.rows, []
    for model, fold in zip(models, folds, strict=True):
        given = np.where(rows.observed, rows.y, np.nan)[fold.test]
        base_samples = np.tile(quasi_normals(16, given.shape[1]), (len(given), 1, 1))
        found = Chain(Predictor(model)).walk(design.as_new(fold)[:, None], given, base_samples)
        parts.append((np.flatnonzero(fold.test), found.mean.mT, found.variance.mT))
    tested, mean, variance = map(np.concatenate, zip(*parts, strict=True))
    return HeldOutPredictions(tested, rows.take(tested), mean, variance, 0 * rows.y[tested])


def _widened(model: AutoregressiveGP, factors: PerOutput) -> AutoregressiveGP:
    """Multiply each target's variances by its factor, and leave the predicted means as they are."""
    by_link = factors[list(model.order)]

    def scaled(path: tuple[Any, ...], leaf: np.ndarray) -> np.ndarray:
        names = jax.tree_util.keystr(path)
        if ".variance" in names:
            return (leaf.T + np.log(by_link)).T
        # The posterior is whitened, so its mean grows with the kernel unless it is divided.
        return (leaf.T / np.sqrt(by_link)).T if names == ".posterior.mean" else leaf

    noise = Gaussian(factors * model.likelihood.variance.value, _SMALLEST_NOISE)
    return AutoregressiveGP(noise, jax.tree.map_with_path(scaled, model.signal), model.order)


def _checked_order(given: Sequence[str | int] | str, rows: Batch, names: tuple[str, ...]) -> list[int]:
    """Return the targets' positions in the order that the user asked for, or in the automatic one."""
    if isinstance(given, str) and given == "auto":
        return _order_from(rows)
    listed = given if isinstance(given, list | tuple | np.ndarray) else []
    order = [names.index(resolve_name(target, names)) if isinstance(target, str) else target for target in listed]
    if not all(isinstance(place, Integral) for place in order) or sorted(order) != list(range(len(names))):
        raise InputError(f'order must be "auto", or list each of {list(names)} once, not {given!r}.')
    return order


# Cached, so that fits share compiled code.
@cache
def _bound(n_importance_samples: int) -> Objective:
    return partial(autoregressive_bound, n_copies=n_importance_samples)


def fit_autoregressive(
    given_order: Sequence[str | int] | str,
    n_inducing: int,
    max_steps: int | None,
    learning_rate: float,
    table: Table,
    context: Context,
) -> Trained[AutoregressiveGP]:
    """Fit each link on its own, train all of them together, and scale their variances to suit held-out rows."""
    design, rows, seed = table.design, table.design.rows, context.seed
    order, is_small = _checked_order(given_order, rows, table.targets.names), len(rows.x) <= SMALL_TABLE_ROWS
    max_steps = max_steps or (60 if is_small else 1000)
    fit_links = partial(
        _fit_links, context=context, order=order, n_inducing=n_inducing, max_steps=min(_LINK_STEPS, 5 * max_steps)
    )
    model, has_converged = fit_links(rows)
    # A fold's rows stay in the batch with empty targets, so that all fits share compiled code.
    folds = [fold.with_tested(_MOST_CANDIDATES, seed) for fold in design.folds(N_FOLDS if is_small else 1, seed)]
    judges = [fit_links(rows._replace(observed=rows.observed * fold.train[:, None]))[0] for fold in folds]
    held_out = _held_out(judges, folds, design)
    factors = covering_factor(
        lambda by: NormalMixture(held_out.mean, by[:, None] * held_out.variance), held_out.data, reach=16
    )

    has_gaps = bool(np.any(np.diff(rows.observed[:, order], axis=1) > 0))
    batch_size, objective = 256 if has_gaps else 1024, _bound(_IMPORTANCE_SAMPLES_FOR_GAPS if has_gaps else 1)
    # Without the links' prior, the model would fit the noise, and be surer than the folds that calibrated it.
    objective = with_lengthscale_prior(objective, _prior_std(rows))
    natural_step = 0.3 * min(1, batch_size / len(rows.x)) ** 0.5
    training = Training(objective, learning_rate, max_steps, batch_size, natural_step, dtype="float64")
    trained = training.run(model, rows, context)
    # If the links had converged on every row, the joint training only adjusted them.
    if has_converged and not trained.is_interrupted:
        trained = replace(trained, history=replace(trained.history, outcome="converged"))
    return replace(trained, model=_widened(trained.model, factors), predictions=held_out)
