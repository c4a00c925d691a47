"""Learns the effect of each category's levels and each text's words, by a sparse Bayesian linear model.

Stochastic training sees a rare level too seldom to learn it, and switches all words off. So these effects are solved
for first, and the deep GP learns the remainder. See docs/mathematics.md.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, cg

from stratagp.common.shapes import Cells, Rows
from stratagp.encoding.folds import Fold
from stratagp.gp.deep.columns import Basis, Columns
from stratagp.gp.deep.objective import Targets, log_softmax

Effects = Float[np.ndarray, "terms outputs"]

_N_KNOTS, _N_ROUNDS = 8, 8
_MOST_CELLS, _FEWEST_FEATURES = 3_000_000, 8
_FIRST_VARIANCE = 0.2
_ENOUGH_TESTED_ROWS = 8000  # this many held-out rows are enough to choose the prior variances


def _by_rows(places: Int[np.ndarray, "rows slots"], values: Float[np.ndarray, "rows slots"], width: int) -> csr_array:
    """Return the sparse matrix that has each row's values at its places."""
    rows, slots = np.nonzero(values)
    return csr_array((values[rows, slots], (rows, places[rows, slots])), (len(values), width), dtype=np.float64)


def _other_columns(basis: Basis, y: Cells) -> list[csr_array]:
    """Return linear and piecewise linear terms for the other columns, so that levels do not absorb their effects.

    If the table is both long and wide, only the features that correlate most with the target are used.
    """
    strengths = np.linalg.norm(basis.linear.T @ (y - y.mean(axis=0)), axis=1)
    kept = np.sort(np.argsort(-strengths)[: max(_MOST_CELLS // len(y), _FEWEST_FEATURES)])
    ranks = np.clip(basis.ranks[:, kept[kept < basis.ranks.shape[1]]], 0, 0.9999) * (_N_KNOTS - 1)
    knots = ranks.astype(int) + _N_KNOTS * np.arange(ranks.shape[1])
    hats = _by_rows(np.c_[knots, knots + 1], np.c_[1 - ranks % 1, ranks % 1], _N_KNOTS * ranks.shape[1])
    return [csr_array(np.c_[np.ones(len(y)), basis.linear[:, kept]]), hats]


@dataclass(frozen=True)
class _Regression:
    """A linear or a softmax regression, with a normal prior whose variance is shared within each block of terms."""

    matrix: csr_array
    blocks: Int[np.ndarray, " terms"]
    targets: Targets
    variances: Float[np.ndarray, " blocks"]
    noise: float = 0.5

    def take(self, rows: Bool[np.ndarray, " rows"]) -> Self:
        return replace(self, matrix=self.matrix[rows], targets=self.targets.take(rows))

    def expansion(self, f: Cells) -> tuple[Cells, Cells, Cells]:
        """Return the log-likelihood's gradient at f, and the d and p for which a row's curvature is diag(d) - d pᵀ."""
        y, weight, known_variance = self.targets[:3]
        if not self.targets.are_classes:
            precision = 1 / (self.noise / weight + known_variance)
            return precision * (y - f), precision, 0 * f
        chances = np.exp(log_softmax(f + np.log(weight.T @ y + 0.5)))
        return weight * (y - chances), weight * chances, chances

    def diagonal(self, f: Cells) -> Effects:
        """Return the posterior precision of each effect, given all others."""
        _, d, p = self.expansion(f)
        return self.matrix.power(2).T @ (d * (1 - p)) + 1 / self.variances[self.blocks, None]

    def solve(self, f: Cells, right: Effects) -> Effects:
        """Solve P e = `right` by conjugate gradients, where P is the effects' posterior precision at f."""
        (_, d, p), scales = self.expansion(f), self.diagonal(f) ** -0.5

        def times_precision(flat: Float[np.ndarray, " size"]) -> Float[np.ndarray, " size"]:
            change = self.matrix @ (effects := scales * flat.reshape(right.shape))
            of_rows = self.matrix.T @ (d * (change - np.vecdot(p, change)[:, None]))
            return (scales * (of_rows + effects / self.variances[self.blocks, None])).ravel()

        precision = LinearOperator((right.size, right.size), times_precision, dtype=np.float64)
        return scales * cg(precision, (scales * right).ravel(), rtol=0.01, maxiter=50)[0].reshape(right.shape)

    def improved(self, effects: Effects) -> Effects:
        """Take one Newton step. For classes the step is clipped, since it can overshoot where a class is rare."""
        f = self.matrix @ effects
        step = self.solve(f, self.matrix.T @ self.expansion(f)[0] - effects / self.variances[self.blocks, None])
        return effects + (np.clip(step, -1, 1) if self.targets.are_classes else step)

    def held_out_slopes(self, effects: Effects, tested: Self) -> Float[np.ndarray, " blocks"]:
        """Return the gradient of the tested rows' log-likelihood by the log variances, at the most probable effects."""
        by_effects = tested.matrix.T @ tested.expansion(tested.matrix @ effects)[0]
        by_terms = np.vecdot(self.solve(self.matrix @ effects, by_effects), effects)
        return np.bincount(self.blocks, by_terms, len(self.variances)) / self.variances

    def misfit(self, effects: Effects) -> float:
        """Return the factor on all variances that maximises a regression's evidence. It is 1 for classes."""
        if self.targets.are_classes or not len(y := self.targets.y):
            return 1.0
        return float(np.clip(np.mean(self.expansion(self.matrix @ effects)[0] * y), 0.1, 10))

    def table(self, start: Effects) -> Float[np.ndarray, "terms outputs+1"]:
        """Return the most probable effects, and then the variance of each."""
        for _ in range(4 if self.targets.are_classes else 2):
            start = self.improved(start)
        return np.c_[start, np.mean(1 / self.diagonal(self.matrix @ start), axis=1)]


def _cross_validated(regression: _Regression, folds: list[Fold]) -> tuple[_Regression, Effects]:
    """Choose the prior's variances by their held-out likelihood. Also return effects from which a fit can start.

    Each variance moves by a factor that follows its gradient's sign, and that shrinks whenever the sign turns.
    """
    effects = np.zeros((len(folds), len(regression.blocks), regression.targets.y.shape[1]))
    steps = np.zeros(len(regression.variances))
    for _ in range(_N_ROUNDS):
        slopes = 0 * steps
        for own, fold in zip(effects, folds, strict=True):
            trained = regression.take(fold.train)
            own[:] = trained.improved(own)
            slopes += trained.held_out_slopes(own, regression.take(fold.test))
        steps = np.sign(slopes) * np.where(steps, np.abs(steps) / (1 + (steps * slopes < 0)), 1.0)
        misfit = trained.misfit(own)
        variances, noise = misfit * regression.variances * np.exp(steps), misfit * regression.noise
        regression = replace(regression, variances=variances, noise=noise)
    return regression, own


def with_effects(columns: Columns, x: Rows, basis: Basis, targets: Targets, folds: list[Fold]) -> tuple[Columns, Basis]:
    """Learn the effects of the columns' levels and words. The folds test each row that has a target once.

    Returns:
        The columns with those effects, and the basis with each row's effect as learnt without the row's fold. The deep
        GP must train on those, since effects that have seen a row fit it far better than they will fit a new one.
    """
    bags = [_by_rows(*lookup(x), len(lookup.rarities)) for lookup in columns.lookups]
    parts = [*bags, *_other_columns(basis, targets.y)]
    owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    regression = _Regression(hstack(parts, format="csr"), owners, targets, np.full(len(parts), _FIRST_VARIANCE))
    n_searched = np.searchsorted(np.cumsum([fold.test.sum() for fold in folds]), _ENOUGH_TESTED_ROWS) + 1
    regression, start = _cross_validated(regression, folds[:n_searched])

    held_out, is_looked_up = np.zeros((len(x), start.shape[1] + 1)), owners < len(bags)
    for fold in folds:
        table, tested = regression.take(fold.train).table(start), regression.matrix[fold.test][:, is_looked_up]
        held_out[fold.test] = np.c_[tested @ table[is_looked_up, :-1], tested.power(2) @ table[is_looked_up, -1]]
    table = regression.take(np.any([fold.test for fold in folds], axis=0)).table(start)
    lookups = tuple(replace(lookup, effects=table[owners == place]) for place, lookup in enumerate(columns.lookups))
    # Rounded as the rest of the basis is, so that a change of the inputs' units changes nothing.
    effects = held_out.astype("float32").astype(basis.scores.dtype)
    return replace(columns, lookups=lookups), basis._replace(effects=effects)
