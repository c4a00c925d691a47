"""One member, from a view and rows to its held-out means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Cells, Rows
from stratagp.core.batch import Batch
from stratagp.core.runtime import one_blas_thread
from stratagp.fitting.inducing import SMALL_TABLE_ROWS
from stratagp.fitting.leave_one_out import LeaveOneOut
from stratagp.fitting.members.evidence import KernelPrior, fit_kernel
from stratagp.fitting.members.experts import condition
from stratagp.layers.column_bases import Cycles
from stratagp.models.kriging import Hyperparameters, Observations
from stratagp.models.members import Member, MemberMean
from stratagp.models.views import Kind, View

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


def column_numbers(groups: list[Rows]) -> Int[np.ndarray, " features"]:
    return np.array([column for column, group in enumerate(groups) for _ in group.T], int)


def fit_view_kernel(
    view: View, x: Rows, rows: Observations, least_noise: float, are_labels: bool, seed: int
) -> Hyperparameters:
    stationary, linear = view.by_column(x[:1])
    prior = KernelPrior(
        _SMOOTHNESS[view.kind],
        column_numbers(stationary),
        column_numbers(linear),
        column_std=_COLUMN_STD_FOR_LABELS if are_labels else _COLUMN_STD,
        feature_std=_STEP_STD if view.kind == "steps" else 0.0,
        least_noise=least_noise,
        output_weight=1 - are_labels / rows.y.shape[1],
        has_groups=rows.groups is not None,
    )
    with one_blas_thread():
        return fit_kernel(prior, rows, seed)


@dataclass(frozen=True)
class MemberRows:
    """The rows that members hold, and those that judge them."""

    rows: Batch
    held: Int[np.ndarray, " held"]  # these start with the judged rows, unless there are refits
    judged: LeaveOneOut
    groups: Int[np.ndarray, " rows"] | None = None
    encode: Callable[[Cells], Cells] | None = None  # from class numbers to what members regress on

    def _observations(self, view: View, rows: Batch, places: Int[np.ndarray, " some"]) -> Observations:
        y, groups = rows.y[places], None if self.groups is None else self.groups[places]
        return Observations(view(rows.x[places]), self.encode(y) if self.encode else y, rows.weight[places], groups)

    def fit(self, view: View, least_noise: float, seed: int) -> tuple[Member, Float[np.ndarray, "judged outputs"]]:
        """A member, and its held-out means."""
        x, observations = self.rows.x[self.held], self._observations(view, self.rows, self.held)
        kernel = fit_view_kernel(view, x, observations, least_noise, self.encode is not None, seed)
        member, held_out = condition(view, kernel, observations, seed)
        means = np.full((len(self.judged.rows), held_out.shape[1]), np.nan)
        for refit in self.judged.refits:
            # Every row of the refit, if the members hold none of them.
            seen = self.held[is_seen] if (is_seen := refit.rows.weight[self.held] > 0).any() else refit.rows.weight > 0
            refitted = condition(view, kernel, self._observations(view, refit.rows, seen), seed)[0]
            means[refit.tested] = MemberMean(refitted, refit.rows.x[seen])(refit.x)
        if not self.judged.refits:
            means[: len(held_out)] = held_out[: len(means)]
        if len(unseen := np.flatnonzero(np.isnan(means[:, 0]))):
            means[unseen] = MemberMean(member, x)(self.judged.data.x[unseen])
        return member, means
