"""Active learning: choosing the rows whose targets would most reduce the uncertainty about a whole pool of rows."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from stratagp.common.checks import check_count
from stratagp.common.errors import InputError
from stratagp.common.shapes import Column, Rows
from stratagp.core.arrays import row_blocks
from stratagp.core.runtime import check_not_forked
from stratagp.decisions.acquisition import CAUTION
from stratagp.decisions.space import is_number
from stratagp.encoding.targets import Numbers
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.base import GPEstimator, fitted_model
from stratagp.fitted import FittedModel
from stratagp.likelihoods.base import ClassLikelihood, NumberLikelihood
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.likelihoods.continuous import split_noise_draws
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.likelihoods.emulated import DEGREES_OF_FREEDOM, Emulated
from stratagp.likelihoods.linked import Linked, Totals
from stratagp.models.functions import draws_of

Signals = Float[np.ndarray, "rows outputs draws"]
_N_DRAWS = 256
_MOST_CANDIDATES = 2048
_MOST_CELLS = 2**24
_SCREENING_DRAWS = 16
_MOST_PRINCIPAL = 20


def _signals(fitted: FittedModel, x: np.ndarray, n_draws: int, seed: int) -> Signals:
    """Draw functions at x, and return their deviations from the mean, in units of the measurement noise.

    They are also divided by √(draws - 1), so that the inner product of two rows' deviations is their covariance.
    """
    likelihood, predictor = fitted.model.likelihood, fitted.predictor
    values = draws_of(fitted.model, n_draws, seed).values(x).transpose(1, 2, 0)
    # Twice the square root of a probability, or of a mean count, has noise of variance about 1.
    if isinstance(likelihood, ClassLikelihood):
        values = 2 * np.sqrt(values)
    elif isinstance(likelihood, CountLikelihood):
        values = 2 * np.sqrt(likelihood.rate.value[..., None] * np.exp(np.minimum(values, 30)))
    elif isinstance(likelihood, Calibrated):
        # Scale up the deviations where the held-out errors were large, since the posterior is too confident there.
        factor = split_noise_draws(*predictor.marginals(x))[2].mean(axis=2)
        values = values * np.sqrt(factor / likelihood.gaussian.noise(0.0))[..., None]
    elif isinstance(likelihood, Totals):
        # The noise in the logarithm of a total is about its std divided by its mean.
        totals = fitted.mixture(x, np.zeros((1, 1)))
        values = values * likelihood.unit * (totals.mean() / np.sqrt(totals.variance() + 1e-300))[..., None]
    elif isinstance(likelihood, Linked):
        values = values / np.sqrt(values.var(axis=2).mean())
    elif isinstance(likelihood, Emulated):
        # A curve is represented by its leading principal components. A little noise is added, because a noise-free
        # simulator would give infinite values.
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


def greedy_batch(signals: Signals, count: int, worth: Column, safety: Column | float = 1.0) -> list[int]:
    """Choose `count` rows in turn, each the one whose measurement would remove the most variance from all rows.

    The draws are treated as Gaussian, so the effect of a measurement does not depend on its result. Rows similar to a
    chosen one have little variance left, which keeps the batch diverse.

    Args:
        signals: the scaled deviations of function draws, from `_signals`.
        count: the number of rows to choose.
        worth: the weight of each row's variance in the total.
        safety: a factor on each row's gain, to penalise runs that may fail.

    Returns:
        The indices of the chosen rows, in the order of choice.
    """
    n_rows, n_outputs, n_draws = signals.shape
    chosen: list[int] = []
    for _ in range(count):
        flat = signals.reshape(-1, n_draws)
        judged = flat * np.sqrt(worth).repeat(n_outputs)[:, None]
        total = np.eye(n_outputs) + signals @ signals.mT
        shared = (flat @ (judged.T @ judged)).reshape(signals.shape) @ signals.mT
        gains = np.trace(np.linalg.solve(total, shared), axis1=1, axis2=2) * safety
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        _, sizes, directions = np.linalg.svd(signals[best], full_matrices=False)
        flat = flat - (flat @ directions.T * (1 - (1 + sizes**2) ** -0.5)) @ directions
        signals = flat.reshape(n_rows, n_outputs, n_draws)
    return chosen


def _shortlist(fitted: FittedModel, x: Rows, rows: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, Column]:
    """Shortlist at most `most` of the shuffled `rows`, and return them with the weight of each one's variance.

    Half are a random sample that represents the pool, with weight 1. The other half are the most uncertain of the
    remaining rows, which may be chosen but have weight 0.
    """
    if len(rows) <= most:
        return rows, np.ones(len(rows))
    others = rows[most // 2 :]
    signals = (_signals(fitted, x[others[block]], _SCREENING_DRAWS, seed) for block in row_blocks(len(others), 20_000))
    uncertainty = np.concatenate([np.sum(own**2, axis=(1, 2)) for own in signals])
    rows = np.r_[rows[: most // 2], others[np.argsort(-uncertainty)[: most - most // 2]]]
    return rows, 1.0 * (np.arange(most) < most // 2)


def _shortlist_for_threshold(
    fitted: FittedModel, x: Rows, threshold: float, most: int, seed: int
) -> tuple[np.ndarray, Column]:
    """Shortlist the rows that may be predicted on the wrong side of the threshold.

    Each is returned with a weight: the expected number of such mistakes in the pool that it represents.
    """
    if not is_number(threshold) or type(fitted.targets) is not Numbers or len(fitted.targets.names) > 1:
        raise InputError("A threshold must be a finite number, for a model of one numeric target.")
    mean, std = fitted.distribution(x, latent=True).mean_and_std()
    wrong = stats.t.sf(np.abs(mean - threshold) / (std + 1e-300), DEGREES_OF_FREEDOM) + 1e-300
    wrong *= 1 - fitted.chance_of_failure(x) + 1e-9
    # This is priority sampling (Duffield et al. 2007), whose weights give an unbiased estimate of the total.
    order = np.argsort(-(priority := wrong / np.random.default_rng(seed).random(len(x))))
    return order[:most], np.maximum(wrong[order[:most]], priority[order[most]] if len(x) > most else 0)


def most_informative(
    model: GPEstimator, pool: Any, n: int = 1, random_state: Any = 0, *, threshold: float | None = None
) -> Int[np.ndarray, " n"]:
    """Choose the rows of a pool whose targets are most worth measuring next (active learning).

    Each row is the one whose measurement would most reduce the model's variance over the whole pool, given the rows
    chosen before it. So the batch is diverse. Rows at which a run is likely to fail are avoided.

    Args:
        model: a fitted regressor or classifier.
        pool: the inputs of the rows that could be measured, with the columns that the model was fitted on.
        n: the number of rows to choose.
        random_state: the seed of the function draws that estimate the variance.
        threshold: if given, choose the rows that best show whether each row's target lies above or below this value. It
            needs a model of one numeric target.

    Returns:
        The positions of the chosen rows in `pool`, best first, of shape (n,).

    Examples:
        The model has seen only inputs up to 1, so it asks for the row that is far from them.

        >>> import numpy as np
        >>> import stratagp
        >>> X = np.linspace(0, 1, 20)[:, None]
        >>> model = stratagp.ExactGPRegressor().fit(X, np.sin(6 * X[:, 0]))
        >>> stratagp.most_informative(model, [[0.2], [0.5], [2.0]], n=1)
        array([2])
    """
    check_not_forked()
    fitted = fitted_model(model)
    check_count("n", n)
    x, seed = fitted.inputs.transform(pool), seed_from(random_state)
    if n > len(x):
        raise InputError(f"The pool has {len(x):,} rows, so {n:,} cannot be chosen from it.")
    rows, first = np.random.default_rng(seed).permutation(len(x)), _signals(fitted, x[:1], _SCREENING_DRAWS, seed)
    # Each chosen row removes about one dimension from the draws' covariance, so a larger batch needs more draws.
    n_draws = int(np.clip(4 * n, _N_DRAWS, 4 * _N_DRAWS))
    most = max(min(_MOST_CANDIDATES, _MOST_CELLS // (n_draws * first.shape[1])), 2 * n)
    rows, worth = (
        _shortlist(fitted, x, rows, most, seed)
        if threshold is None
        else _shortlist_for_threshold(fitted, x, threshold, most, seed)
    )
    signals, success = _signals(fitted, x[rows], n_draws, seed), 1 - fitted.chance_of_failure(x[rows])
    # For a threshold, the gain is the share of each row's variance that is removed, and not its amount.
    worth = worth * success if threshold is None else worth / worth.max() / (np.sum(signals**2, axis=(1, 2)) + 1e-12)
    return rows[greedy_batch(signals, n, worth, success**CAUTION)]
