"""A collapsed candidate on one target: what it trains on, and what it makes of a trained hidden layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Cells, Column, Rows
from stratagp.core.arrays import row_blocks
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.encoding.folds import Fold
from stratagp.fitting import policy
from stratagp.fitting.policy import Candidate, Training
from stratagp.gp import Features, Hyperparameters, LocalExperts, Posterior, Sites
from stratagp.gp.ascent import Ascent
from stratagp.gp.bound import Bound
from stratagp.gp.cliff import Cliff
from stratagp.gp.evidence import KernelPrior
from stratagp.gp.experts import Conditioned, condition
from stratagp.gp.hidden import Basis
from stratagp.gp.rules import Limits, StudentNoise
from stratagp.gp.sites import Places, SiteRule
from stratagp.gp.trend import condition_around_trend
from stratagp.gp.views import View
from stratagp.models.collapsed import Component

Mask = Bool[np.ndarray, " rows"]
# By the kind of sites: the std of a column's log lengthscale, and the usual variance of f. A label says less than a
# number does, so its columns are kept more alike.
_PRIORS = {"normal": (0.7, 1.0), "student_t": (0.7, 1.0), "probit": (0.4, 7.0), "indicator": (0.25, 1.0)}
# A trend and a season may each be all of a series, or none of it.
_FORECAST_STD = 1.5
_RAMP_STD = 0.2
_ROWS_PER_FEATURE = 10
# Labels are never so sure that a GP should pass through them.
_LEAST_LABEL_NOISE = 0.1


def class_indicators(rows: Batch, n_classes: int) -> Cells:
    """Two classes need only one."""
    return np.eye(n_classes)[rows.y[:, 0].astype(int), int(n_classes == 2) :]


def standardised(cells: Cells) -> Cells:
    """With one scale for all columns."""
    centred = cells - cells.mean(axis=0)
    return centred / (np.sqrt(np.mean(centred**2)) or 1)


def _sites(
    kind: str, rows: Batch, groups: np.ndarray | None, n_classes: int, rule: SiteRule | None
) -> tuple[Sites, SiteRule | None]:
    if rule:
        return Sites(rows.y, rows.weight, rows.known_variance / rows.weight[:, None], groups), rule
    if not n_classes:
        sites = Sites(rows.y, rows.weight, rows.known_variance[:, 0], groups)
        return sites, StudentNoise(rows.weight) if kind == "student_t" else None
    indicators = class_indicators(rows, n_classes)
    if kind == "probit":
        return (rule := Limits(0 * indicators, 2 * indicators - 1)).first_sites(1.3, rows.weight, groups), rule
    return Sites.of(standardised(indicators), rows.weight, groups), None


@dataclass(frozen=True, eq=False)
class Problem:
    """With a cliff, the last column of x is each row's side of it."""

    candidate: Candidate
    view: View
    x: Rows
    is_observed: Mask
    sites: Sites
    rule: SiteRule | None
    prior: KernelPrior
    training: Training
    seed: int
    inducing: Rows  # for the hidden layer
    cliff: Cliff | None = None
    fine_columns: tuple[int, ...] = ()  # whose lengthscales start short

    @classmethod
    def of(
        cls,
        candidate: Candidate,
        view: View,
        rows: Batch,
        groups: np.ndarray | None,
        n_classes: int,
        least_noise: float,
        training: Training,
        seed: int,
        inducing: Rows,
        cliff: Cliff | None = None,
        rule: SiteRule | None = None,
    ) -> Self:
        """`rows` have one target. With a `rule`, they are its first sites."""
        (column_std, variance), is_probit = _PRIORS[candidate.sites], candidate.sites == "probit"
        column_std = _FORECAST_STD if view.kind == "forecast" else column_std
        prior = KernelPrior(
            view.smoothness,
            view.layout(rows.x),
            column_std=column_std * training.ard,
            feature_std=_RAMP_STD * (view.kind == "steps" and training.ard),
            least_noise=1.0 if is_probit else _LEAST_LABEL_NOISE if n_classes else least_noise,
            usual_noise=0.1 * (not is_probit),
            usual_variance=variance,
            has_groups=groups is not None,
            n_units=candidate.n_units,
        )
        sites, rule = _sites(candidate.sites, rows, groups, n_classes, rule)
        is_observed, inducing = rows.observed[:, 0] > 0, cliff.with_sides(inducing) if cliff else inducing
        return cls(candidate, view, rows.x, is_observed, sites, rule, prior, training, seed, inducing, cliff)

    @property
    def is_rigid(self) -> bool:
        """Whether its kernel has too few parameters to learn single rows, so that one run serves all folds."""
        return self.candidate.view == "linear" and _ROWS_PER_FEATURE * len(self.prior.layout.linear) <= len(self.x)

    @cached_property
    def _features(self) -> Features:
        # Few rows are quick either way, and in float64 a change of units leaves the fit as it was.
        is_fine = self.training.dtype == "float64" or (self.training.dtype == "auto" and len(self.x) <= 400)
        parts = (self.view(self.x[block]).astype(np.float64 if is_fine else np.float32) for block in self._blocks)
        return Features(*map(np.vstack, zip(*parts, strict=True)))

    @property
    def _blocks(self) -> list[slice]:
        return row_blocks(len(self.x), 4096)

    @cached_property
    def _basis(self) -> Basis | None:
        if not self.candidate.n_units:
            return None
        inducing = self.view(self.inducing).stationary
        return Basis.of(self._features, self.prior.layout.linear, self.view.n_shaped, self.seed, inducing)

    @cached_property
    def _basis_values(self) -> Float[np.ndarray, "rows basis"] | None:
        if (basis := self._basis) is None:
            return None
        seen = self._features
        return np.vstack([basis(seen.take(block)).astype(seen.linear.dtype) for block in self._blocks])

    def rows_among(self, is_seen: Mask) -> Places:
        """Those with a target. If there are none, the others must do."""
        return np.flatnonzero(self.is_observed & (is_seen | ~np.any(self.is_observed & is_seen)))

    def bound(self, is_seen: Mask, shift: Cells | float = 0.0) -> Bound:
        """The `shift` is a known part of f."""
        rule = self.rule and self.rule.less(np.asarray(shift))
        groups, steps = self._basis.groups if self._basis else None, (self.training.block_rows, self.training.dtype)
        start = self.prior.favouring(self.fine_columns) if self.fine_columns else None
        rows = self.rows_among(is_seen)
        return Bound(self.prior, self._features, rows, self._basis_values, groups, rule, *steps, start)

    def conditioned(self, bound: Bound, ascent: Ascent, rows: Places, n_draws: int) -> "Trained":
        """On some rows, under antithetic draws of the hidden layer. A single draw is its mean."""
        parameters, sites, draws = bound.unflattened(ascent.parameters), ascent.sites.take(rows), list[Conditioned]()
        kernel, rule = self.prior.hyperparameters(parameters.logs), bound.rule and bound.rule.take(rows)
        halves = np.random.default_rng(self.seed).normal(size=(n_draws // 2, *parameters.mean.shape))
        # Student's weights would favour the rows that agree with a tested one.
        would_leak = isinstance(rule, StudentNoise) and len(rows) > len(bound.rows)
        x = self.x if len(rows) == len(self.x) else self.x[rows]
        for base_samples in [*halves, *-halves] if halves.size else [0.0]:
            inputs = self._basis.layer(self.view, bound.weights(parameters, base_samples)) if self._basis else self.view
            # Later draws start from sites that have settled.
            n_sweeps = 0 if draws or would_leak else 2 if len(rows) <= policy.SMALL_TABLE_ROWS else 1
            given, seen = (inputs, kernel, x, sites, rule, n_sweeps), np.flatnonzero(np.isin(rows, bound.rows))
            has_trend = self.candidate.has_trend
            draws.append(
                condition_around_trend(*given, self.prior.layout.linear, seen) if has_trend else condition(*given)
            )
            sites = draws[-1].sites
        return Trained(self, kernel, rows, draws)


@dataclass(frozen=True, eq=False)
class Trained:
    problem: Problem
    kernel: Hyperparameters
    rows: Places
    draws: list[Conditioned]

    @property
    def experts(self) -> tuple[LocalExperts, ...]:
        return tuple(draw.experts for draw in self.draws)

    def held_out_means(self, fold: Fold, x: Rows) -> Float[np.ndarray, "tested outputs draws"]:
        """x has the fold's tested rows as new rows would be. Those on which it is conditioned are left out in turn."""
        tested = np.flatnonzero(fold.test)
        is_own = np.isin(tested, self.rows)
        means = np.zeros((len(x), self.draws[0].sites.targets.shape[1], len(self.draws)))
        for place, draw in enumerate(self.draws):
            means[is_own, :, place] = draw.left_out.mean[np.searchsorted(self.rows, tested[is_own])]
            if not is_own.all():
                means[~is_own, :, place] = draw.experts(self._with_sides(x, tested)[~is_own])
        return means

    def _with_sides(self, x: Rows, tested: Places) -> Rows:
        return np.hstack([x, self.problem.x[tested, x.shape[1] :]])

    def component(self, n_outputs: int) -> Component:
        """As the lead. The rows are in a random order, so the last ones are a fair sample, and seldom tested."""
        some, first = slice(-policy.MOST_VARIANCE_ROWS, None), self.draws[0]
        sites = first.sites.take(some)
        variance = sites.variance.reshape(len(sites), -1)
        variance = variance[:, 0] if variance.shape[1] == 1 else 1 / np.mean(1 / variance, axis=1)
        sites = replace(sites, targets=np.zeros((len(sites), n_outputs)), variance=variance)
        last = Posterior(first.experts.inputs, self.kernel, first.experts.x[some], sites)
        component = Component(last, self.problem.cliff, draws=self.experts)
        if not (count := min(len(self.rows) - len(sites), policy.MOST_VARIANCE_ROWS)):
            return component
        sparse, exact = last.marginals(first.experts.x[:count])[1], first.left_out.variance[:count].mean()
        return component.contracted(lambda own: np.mean(sparse * own.narrowing(sparse)) - exact)

    @cached_property
    def _as_lead(self) -> tuple[Component, Column]:
        """With the variance of f at the rows of its last layer, each left out in turn."""
        component = self.component(1)
        component = replace(component, last=component.last.prepare())
        return component, component.left_out_variances()

    def usual_variance(self) -> float:
        """Of f at its own rows, as the lead would give it."""
        component, left_out = self._as_lead
        return float(np.mean(left_out * component.narrowing(left_out)))

    def held_out_variances(self, fold: Fold, x: Rows) -> Cells:
        """As the lead would give them."""
        (component, left_out), tested = self._as_lead, np.flatnonzero(fold.test)
        sampled = self.rows[-policy.MOST_VARIANCE_ROWS :]
        variance, is_own = component.last.marginals(self._with_sides(x, tested))[1], np.isin(tested, sampled)
        variance[is_own] = left_out[np.searchsorted(sampled, tested[is_own])]
        return (variance * component.narrowing(variance))[:, None]
