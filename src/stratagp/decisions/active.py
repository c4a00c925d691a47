"""Active learning: a batch of rows whose targets would say most about the predictions for a whole pool."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.checks import check_count
from stratagp.common.errors import InputError
from stratagp.core.runtime import check_not_forked
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.fitted import FittedModel
from stratagp.likelihoods.base import ClassLikelihood, NumberLikelihood
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.likelihoods.continuous import split_noise_draws
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.likelihoods.emulated import Emulated
from stratagp.likelihoods.linked import Linked, Totals
from stratagp.models.functions import draws_of

Signals = Float[np.ndarray, "rows outputs draws"]
_N_DRAWS = 256
_MOST_CANDIDATES = 2048
_MOST_CELLS = 2**24
_SCREENING_DRAWS = 16
_MOST_PRINCIPAL = 20


def _signals(fitted: FittedModel, x: np.ndarray, n_draws: int, seed: int) -> Signals:
    """How each draw departs from the mean, on a scale on which a measurement has noise of variance 1."""
    likelihood, predictor = fitted.model.likelihood, fitted.predictor
    values = draws_of(fitted.model, n_draws, seed).values(x).transpose(1, 2, 0)
    # Twice the root of a probability or of a mean count has a Fisher information of 1.
    if isinstance(likelihood, ClassLikelihood):
        values = 2 * np.sqrt(values)
    elif isinstance(likelihood, CountLikelihood):
        values = 2 * np.sqrt(likelihood.rate.value[..., None] * np.exp(np.minimum(values, 30)))
    elif isinstance(likelihood, Calibrated):
        # Where the model's left-out errors were large, it knows less than its posterior says.
        factor = split_noise_draws(*predictor.marginals(x))[2].mean(axis=2)
        values = values * np.sqrt(factor / likelihood.gaussian.noise(0.0))[..., None]
    elif isinstance(likelihood, Totals):
        # A total tells about its log mean by the ratio of its mean to its std.
        totals = fitted.mixture(x, np.zeros((1, 1)))
        values = values * likelihood.unit * (totals.mean() / np.sqrt(totals.variance() + 1e-300))[..., None]
    elif isinstance(likelihood, Linked):
        values = values / np.sqrt(values.var(axis=2).mean())
    elif isinstance(likelihood, Emulated):
        # A curve counts by its leading principal components. An exact run gets a little noise, to stay finite.
        basis = likelihood.in_targets(np.eye(len(likelihood.noise)))[:_MOST_PRINCIPAL]
        sizes = np.linalg.norm(basis, axis=1, keepdims=True)
        values = basis / sizes @ values
        values = values / np.sqrt(likelihood.noise[: len(sizes), None] * sizes**2 + 1e-3 * values.var(axis=2).mean())
    else:
        assert isinstance(likelihood, NumberLikelihood)
        mean = predictor.marginals(x)[0] if likelihood.has_noise_gp else np.zeros(values.shape)
        noise = likelihood.predict(mean, 0 * mean, fitted.numbers.scale.usual_known_variance[None]).draw_moments()[1]
        values = values / np.sqrt(noise.mean(axis=2, keepdims=True))
    return (values - values.mean(axis=2, keepdims=True)) / np.sqrt(n_draws - 1)


def greedy_batch(signals: Signals, count: int, n_judged: int) -> list[int]:
    """Each row in turn is the one whose measurement removes most of the variance at the first `n_judged` rows.

    The draws are taken as Gaussian, so a measurement's effect does not depend on its outcome. Rows like a chosen
    one have little variance left, which keeps the batch diverse.
    """
    n_rows, n_outputs, n_draws = signals.shape
    chosen: list[int] = []
    for _ in range(count):
        flat = signals.reshape(-1, n_draws)
        judged = flat[: n_judged * n_outputs]
        total = np.eye(n_outputs) + signals @ signals.mT
        shared = (flat @ (judged.T @ judged)).reshape(signals.shape) @ signals.mT
        gains = np.trace(np.linalg.solve(total, shared), axis1=1, axis2=2)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        _, sizes, directions = np.linalg.svd(signals[best], full_matrices=False)
        flat = flat - (flat @ directions.T * (1 - (1 + sizes**2) ** -0.5)) @ directions
        signals = flat.reshape(n_rows, n_outputs, n_draws)
    return chosen


def most_informative(model: GPEstimator, pool: Any, n: int = 1, random_state: Any = 0) -> Int[np.ndarray, " n"]:
    """The positions in `pool` of `n` rows to measure next, best first.

    Args:
        model: a fitted regressor or classifier.
        pool: the inputs of the rows that could be measured.
        n: the size of the batch. Each row is chosen given those before it, so the batch is diverse.
        random_state: seeds the function draws.
    """
    check_not_forked()
    fitted = fitted_model(model)
    check_count("n", n)
    x, seed = fitted.inputs.transform(pool), seed_from(random_state)
    if n > len(x):
        raise InputError(f"The pool has {len(x):,} rows, so {n:,} cannot be chosen from it.")
    rows, first = np.random.default_rng(seed).permutation(len(x)), _signals(fitted, x[:1], _SCREENING_DRAWS, seed)
    # A batch uses up about one draw for each row.
    n_draws = int(np.clip(4 * n, _N_DRAWS, 4 * _N_DRAWS))
    most = max(min(_MOST_CANDIDATES, _MOST_CELLS // (n_draws * first.shape[1])), 2 * n)
    n_judged = len(x) if len(x) <= most else most // 2
    if len(x) > most:
        # A random half stands for the pool. The most uncertain of all other rows join it.
        others = np.array_split(rows[n_judged:], -(-len(x) // 20_000))
        uncertainty = np.concatenate(
            [np.sum(_signals(fitted, x[block], _SCREENING_DRAWS, seed) ** 2, (1, 2)) for block in others]
        )
        rows = np.concatenate([rows[:n_judged], rows[n_judged:][np.argsort(-uncertainty)[: most - n_judged]]])
    return rows[greedy_batch(_signals(fitted, x[rows], n_draws, seed), n, n_judged)]
