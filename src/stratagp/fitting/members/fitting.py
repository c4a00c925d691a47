"""One member, from a view and rows to its held-out means."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from stratagp.core.batch import Batch
from stratagp.core.runtime import one_blas_thread
from stratagp.fitting.inducing import SMALL_TABLE_ROWS
from stratagp.fitting.members.evidence import KernelPrior, Observations, fit_kernel
from stratagp.fitting.members.experts import condition
from stratagp.layers.column_bases import Cycles
from stratagp.models.members import Member, MemberMean
from stratagp.models.views import Kind, Rows, View

_SMOOTHNESS: dict[Kind, float] = {"smooth": 2.5, "rough": 0.5, "steps": 1.5, "linear": 2.5}
_FEWEST_STEPS, _MOST_STEPS, _MOST_RAMPS = 4, 24, 512
# Of a log lengthscale. A label says less than a number does, so its columns are kept more alike.
_COLUMN_STD, _COLUMN_STD_FOR_LABELS, _STEP_STD = 0.7, 0.25, 0.2


def choose_views(x: Rows, categories: Sequence[range], cycles: Cycles | None) -> list[View]:
    n_numbers = x.shape[1] - sum(map(len, categories))
    n_steps = min(int(np.sqrt(len(x)) / 2.5), _MOST_STEPS, _MOST_RAMPS // max(n_numbers, 1))
    suits: dict[Kind, bool] = {
        "smooth": True,
        "rough": n_numbers > 0,
        "steps": n_numbers > 0 and n_steps >= _FEWEST_STEPS,
        # Many rows show the other members a linear function well enough.
        "linear": len(x) <= SMALL_TABLE_ROWS,
    }
    return [View.of(kind, x, categories, cycles, n_steps) for kind in suits if suits[kind]]


def _column_numbers(groups: list[Rows]) -> Int[np.ndarray, " features"]:
    return np.array([column for column, group in enumerate(groups) for _ in group.T], int)


def fit_member(
    view: View, held: Batch, judged: Rows, least_noise: float, are_labels: bool, seed: int
) -> tuple[Member, Float[np.ndarray, "judged outputs"]]:
    """A member that holds `held`, and its held-out means at `judged`. The two start with the same rows."""
    stationary, linear = view.by_column(held.x[:1])
    prior = KernelPrior(
        _SMOOTHNESS[view.kind],
        _column_numbers(stationary),
        _column_numbers(linear),
        column_std=_COLUMN_STD_FOR_LABELS if are_labels else _COLUMN_STD,
        feature_std=_STEP_STD if view.kind == "steps" else 0.0,
        least_noise=least_noise,
        output_weight=1 - are_labels / held.y.shape[1],
    )
    observations = Observations(view(held.x), held.y, held.weight)
    with one_blas_thread():
        kernel = fit_kernel(prior, observations, seed)
    member, held_out = condition(view, kernel, observations, seed)
    means = np.full((len(judged), held.y.shape[1]), np.nan)
    means[: len(held_out)] = held_out[: len(means)]
    if len(unseen := np.flatnonzero(np.isnan(means[:, 0]))):
        means[unseen] = MemberMean(member, held.x)(judged[unseen])
    return member, means
