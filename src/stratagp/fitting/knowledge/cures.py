"""Detects whether some units never fail, and prepares such lifetimes for the default model (a mixture cure model).

The method is expectation maximisation. The current model gives each running unit a probability of never failing. Those
probabilities decide how the unit counts in two small GPs, called pilots: one for the lifetime, and one for the
probability of never failing. Each row is finally replaced by Gaussian observations, called sites, of those two
functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from stratagp.common.shapes import Cells, Column
from stratagp.core.batch import Batch
from stratagp.fitting.knowledge import links
from stratagp.fitting.knowledge.links import SitePilot
from stratagp.likelihoods.base import Draws
from stratagp.likelihoods.cure import Cure, CureMixture
from stratagp.likelihoods.linked import Lifetime

_FEWEST_OF_EACH_KIND, _N_ROUNDS = 10, 2
_LEAST_GAIN = 3.0  # in the log-likelihood of all rows, each predicted from the others
_Expected = tuple[Bool[np.ndarray, " rows"], Batch, Cells]
_NO_VARIANCE = np.zeros((1, 1))


def _marginals(means: list[Column], pilots: list[SitePilot]) -> tuple[Draws, Draws]:
    mean = np.transpose(means)[..., None]
    return mean, 0 * mean + np.array([[pilot.variance] for pilot in pilots])


def _expected(predicted: CureMixture, rows: Batch, censoring: Cells) -> _Expected:
    """The expectation step: say how each unit counts in the GP of the lifetime, and in that of never failing.

    Returns:
        A random draw of which units will fail, the rows as binomial trials in which a success is to never fail, and the
        log of each row's number of trials. A running unit is a fraction of a trial, which grows with its time so far.
    """
    is_running, failed_by_now, never = censoring > 0, predicted.cdf(rows.y), 1 - predicted.shares[..., 0]
    never_by_now = is_running * never / (1 - failed_by_now)
    sizes = np.where(is_running, np.maximum(never_by_now * failed_by_now / (1 - never), 1e-3), 1)
    will_fail = np.random.default_rng(0).random(len(rows.y)) >= never_by_now[:, 0]
    return will_fail, rows._replace(y=is_running * sizes), np.log(sizes)


def _sites(
    lifetime: SitePilot, never: SitePilot, expected: _Expected, rows: Batch, censoring: Cells, are_own: bool
) -> Batch:
    """Return the rows with two targets, which are Gaussian observations of the two functions.

    The first is of the log lifetime, and is NaN for a unit that will not fail. The second is of the logit of never
    failing.
    """
    will_fail, trials, log_sizes = expected
    first = lifetime.observations(rows.take(will_fail), 0 * rows.y[will_fail], censoring[will_fail], are_own)
    second = never.observations(trials, log_sizes, 0 * censoring, are_own)
    y, variance = np.c_[np.full(len(rows.y), np.nan), second.y], np.c_[0 * rows.y, second.known_variance]
    y[will_fail, :1], variance[will_fail, :1] = first.y, first.known_variance
    return Batch.of(rows.x, y, rows.weight, variance)


@dataclass(frozen=True)
class CurePilot:
    """A quick first fit of a model in which some units never fail.

    It has one small GP for the log lifetime, and one for the logit of never failing. `sites` has the training rows as
    Gaussian observations of those two functions, to which the default model is then fitted.
    """

    likelihood: Cure
    lifetime: SitePilot
    never: SitePilot
    sites: Batch
    share_that_never_fails: float

    @classmethod
    def fit(
        cls,
        plain: SitePilot,
        suited: Lifetime,
        categories: Sequence[range],
        rows: Batch,
        censoring: Cells,
        groups: Int[np.ndarray, " rows"] | None,
        seed: int,
    ) -> Self | None:
        """Fit both GPs, or return None if they are not clearly better than `plain`, in which all units fail."""
        is_running = censoring[:, 0] > 0
        if min(is_running.sum(), np.sum(~is_running)) < _FEWEST_OF_EACH_KIND:
            return None

        def log_likelihood(likelihood: Lifetime, marginals: tuple[Draws, Draws]) -> float:
            return rows.weight @ likelihood.predict(*marginals, _NO_VARIANCE).log_prob(rows.y, censoring)

        # At first the plain model's one function serves as both functions, so their scales get wide priors.
        marginals = _marginals([plain.means(rows.x, np.arange(len(rows.x)))] * 2, [plain] * 2)
        needed, horizon = log_likelihood(suited, marginals) + _LEAST_GAIN, 10 ** np.ceil(np.log10(10 * rows.y.max()))
        failed = links.lifetime_likelihood(rows.y[~is_running, 0], censoring[~is_running, 0])
        cure = Cure(failed.centre, failed.unit / 2, np.r_[failed.logs, 0, 0], float(horizon))
        cure = links.fitted(cure, *marginals, _NO_VARIANCE, rows, censoring, prior_stds=(3, 1.5, 0.5, 1, 1.5, 3, 1.5))
        if log_likelihood(cure, marginals) < needed:
            return None

        for _ in range(_N_ROUNDS):
            expected = will_fail, trials, log_sizes = _expected(cure.predict(*marginals, _NO_VARIANCE), rows, censoring)
            some, sides, own = rows.take(will_fail), censoring[will_fail], None if groups is None else groups[will_fail]
            first = links.lifetime_likelihood(some.y[:, 0], sides[:, 0])
            second = links.logistic_likelihood(trials.y[:, 0], np.exp(log_sizes).sum())
            lifetime, shaped = SitePilot.fit(first, categories, some, 0 * some.y, sides, own, seed)
            never = SitePilot.fit(second, categories, trials, log_sizes, 0 * censoring, groups, seed)[0]
            means = [lifetime.means(rows.x, np.flatnonzero(will_fail)), never.means(rows.x, np.arange(len(rows.x)))]
            marginals, logs = (
                _marginals(means, [lifetime, never]),
                np.r_[shaped.logs, second.centre, np.log(second.unit)],
            )
            start = Cure(first.centre, first.unit, logs, cure.horizon)
            cure = links.fitted(start, *marginals, _NO_VARIANCE, rows, censoring)
        if log_likelihood(cure, marginals) < needed:
            return None
        sites = _sites(lifetime, never, expected, rows, censoring, are_own=True)
        return cls(start, lifetime, never, sites, 1 - float(cure.predict(*marginals, _NO_VARIANCE).shares.mean()))

    def observations(self, rows: Batch, censoring: Cells) -> Batch:
        """Convert further rows, as from a stream, to Gaussian observations of the two functions."""
        pilots = [self.lifetime, self.never]
        predicted = self.likelihood.predict(*_marginals([each.means(rows.x) for each in pilots], pilots), _NO_VARIANCE)
        return _sites(self.lifetime, self.never, _expected(predicted, rows, censoring), rows, censoring, are_own=False)
