"""The kernel's linear term alone, fitted to all rows at once.

On the steps view that is an additive model. It finds what a few rare values say, which no block has the rows to show.
"""

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.linalg import inverse_factor
from stratagp.core.parameters import replace
from stratagp.gp.experts import Conditioned, condition
from stratagp.gp.kernel import Hyperparameters, InputMap
from stratagp.gp.sites import Places, SiteRule, Sites
from stratagp.gp.solution import Normals

_N_SWEEPS = 8
# The share of the stationary term's variance that counts as more noise.
_WHITE = 0.1
# The share of the linear term's variance that is left for departures from the trend.
_LOCAL_SHARE = 0.1


def _slopes(
    kernel: Hyperparameters,
    linear: Float[np.ndarray, "rows linear"],
    columns: Int[np.ndarray, " linear"],
    sites: Sites,
    rule: SiteRule | None,
) -> Float[np.ndarray, "linear outputs"]:
    """Of the scaled features. Each column's prior variance starts at 1, and follows MacKay's updates."""
    kernel = replace(kernel, noise=kernel.noise + _WHITE * kernel.variance + kernel.group_variance)
    features = np.c_[linear - linear.mean(axis=0), np.ones(len(linear))].astype(np.float32)
    variances = np.ones(columns.max() + 1)
    for _ in range(_N_SWEEPS):
        prior, parts = np.r_[variances[columns], 100], []
        for noise, targets in zip(sites.noise(kernel), sites.by_factorisation(), strict=True):
            weighted = features / np.sqrt(noise, dtype=np.float32)[:, None]
            gram = (weighted.T @ weighted).astype(np.float64)
            whitener = inverse_factor(gram + np.diag(1 / prior + 1e-5 * gram.diagonal()))
            slopes = whitener.T @ (whitener @ (weighted.T @ (targets / np.sqrt(noise)[:, None]).astype(np.float32)))
            leverage = np.minimum(np.sum((weighted @ whitener.T.astype(np.float32)) ** 2, axis=1), 0.999)[:, None]
            left_out = targets - (targets - features @ slopes.astype(np.float32)) / (1 - leverage)
            learnt = 1 - np.sum(whitener**2, axis=0)[:, None] / prior[:, None]
            parts.append((slopes, 0 * slopes + learnt, left_out, 0 * left_out + noise[:, None] / (1 - leverage)))
        slopes, learnt, *moments = map(np.hstack, zip(*parts, strict=True))
        sizes, counts = (np.bincount(columns, part[:-1].sum(axis=1)) for part in (slopes**2, learnt))
        variances = (sizes + 1) / (counts + 1)
        sites = rule.updated(sites, Normals(*moments), kernel) if rule else sites
    return slopes[:-1]


def condition_around_trend(
    inputs: InputMap,
    kernel: Hyperparameters,
    x: Rows,
    sites: Sites,
    rule: SiteRule | None,
    n_sweeps: int,
    columns: Int[np.ndarray, " linear"],
    seen: Places,
) -> Conditioned:
    """Like `condition`, with a trend that is fitted to the `seen` rows as the prior mean."""
    linear = kernel.scaled(inputs(x)).linear
    slopes = _slopes(kernel, linear[seen], columns, sites.take(seen), rule and rule.take(seen))
    trend, local = linear @ slopes, replace(kernel, linear_variances=_LOCAL_SHARE * kernel.linear_variances)
    rest = condition(
        inputs, local, x, replace(sites, targets=sites.targets - trend), rule and rule.less(trend), n_sweeps
    )
    return Conditioned(
        replace(rest.experts, slopes=rest.experts.slopes + np.sqrt(kernel.linear_variances)[:, None] * slopes),
        replace(rest.sites, targets=rest.sites.targets + trend),
        rest.left_out._replace(mean=rest.left_out.mean + trend),
    )
