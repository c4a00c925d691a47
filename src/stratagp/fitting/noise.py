"""The noise GP: a sparse GP for the logarithm of the factor by which errors exceed what a model claims."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int
from scipy.special import gammaln, logsumexp, softmax

from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.linalg import covariance_factor
from stratagp.core.parameters import replace
from stratagp.core.quadrature import quasi_normals
from stratagp.gp import Features, Hyperparameters, Sites
from stratagp.gp.ascent import climb
from stratagp.gp.bound import Bound
from stratagp.gp.evidence import KernelPrior, Layout
from stratagp.gp.sites import Places
from stratagp.gp.solution import Normals
from stratagp.kernels import Matern52
from stratagp.layers import FullPosterior, GPLayer
from stratagp.likelihoods.calibrated import FEWEST_DF, SMALLEST_FACTOR

_N_STEPS, _N_SWEEPS = 40, 6
N_INDUCING = 128
_DFS = FEWEST_DF + np.geomspace(0.2, 60, 16)
# Of log(df - FEWEST_DF): few rows cannot show that the tails are light.
_USUAL_LOG_DF, _LOG_DF_STD = np.log(5), 1.5
_LARGEST_MOVE = 1.5


class NoiseLevels(NamedTuple):
    """A rule for sites. An error is Student's t with the squared scale exp(g) + known, in units of the claimed one."""

    squares: Cells  # of the errors
    known: Cells
    weight: Cells
    df: PerOutput | float = 6.0

    def take(self, rows: Places | slice) -> Self:
        return self._replace(squares=self.squares[rows], known=self.known[rows], weight=self.weight[rows])

    def less(self, trend: Cells) -> Self:
        return self._replace(squares=self.squares / np.exp(trend), known=self.known / np.exp(trend))

    def slope_and_information(self, g: Cells) -> tuple[Cells, Cells]:
        """Of each weighted log density, by g."""
        scale2 = np.exp(g) + SMALLEST_FACTOR + self.known
        share, df = np.exp(g) / scale2, self.df
        slope = 0.5 * share * ((df + 1) * self.squares / (df * scale2 + self.squares) - 1)
        return self.weight * slope, self.weight * share**2 * df / (2 * df + 6) + 1e-3

    def sites_at(self, g: Cells) -> Sites:
        """By Fisher scoring."""
        slope, information = self.slope_and_information(g)
        return Sites(g + slope / information, np.ones(len(g)), 1 / information)

    def updated(self, sites: Sites, left_out: Normals, kernel: Hyperparameters) -> Sites:
        return self.sites_at(np.clip(left_out.mean, -12, 12))

    def likeliest_df(self, g: Normals) -> PerOutput:
        """Its posterior mean, in the logarithm."""
        nodes = g.mean[..., None] + np.sqrt(g.variance)[..., None] * quasi_normals(8, 1)[:, 0]
        scale2, logs = np.exp(nodes) + SMALLEST_FACTOR + self.known[..., None], np.log(_DFS - FEWEST_DF)
        scores = []
        for df in _DFS:
            density = -0.5 * np.log(df * scale2) - 0.5 * (df + 1) * np.log1p(self.squares[..., None] / (df * scale2))
            scores.append(
                np.sum(self.weight * (logsumexp(density, axis=2) + gammaln((df + 1) / 2) - gammaln(df / 2)), 0)
            )
        return FEWEST_DF + np.exp(
            softmax(np.transpose(scores) - 0.5 * ((logs - _USUAL_LOG_DF) / _LOG_DF_STD) ** 2, 1) @ logs
        )


class Noise(NamedTuple):
    layer: GPLayer
    factor: PerOutput  # exp(g) where the layer is zero
    df: PerOutput
    left_out: Normals  # of the layer at each row, had it not seen the errors of that row's set


def _kernel(x: Rows, levels: NoiseLevels, start: Cells, seed: int) -> Matern52:
    layout = Layout(np.arange(x.shape[1]), np.zeros(0, int))
    prior = KernelPrior(2.5, layout, usual_noise=0.0, usual_variance=0.3, shared_stds=(0.7, 1.2, 0, 0))
    bound = Bound(prior, Features(x, x[:, :0]), np.arange(len(x)), rule=levels)
    kernel = prior.hyperparameters(climb(bound, levels.sites_at(start), _N_STEPS, seed, 0 * prior.stds).logs)
    return Matern52(1 / kernel.inverse_lengthscales, kernel.variance).for_width(x.shape[1])


def fit_noise(x: Rows, inducing: Rows, levels: NoiseLevels, sets: Int[np.ndarray, " rows"], seed: int) -> Noise:
    """By Laplace's approximation. The rows of a set have related errors."""
    usual = np.sum(levels.weight * np.sqrt(levels.squares), axis=0) / np.maximum(levels.weight.sum(axis=0), 1e-300)
    g = np.zeros(levels.weight.shape) + np.log(np.clip(usual**2, 0.01, 100))
    kernel = _kernel(x, levels, g, seed)
    layer = GPLayer(kernel, inducing, FullPosterior.start(len(inducing), g.shape[1]))
    # The last feature is for the level.
    features = np.vstack([layer.features(x), np.ones(len(x))])
    unexplained = np.maximum(kernel.variance.value - np.sum(features[:-1] ** 2, axis=0), 0)[:, None]
    for _ in range(_N_SWEEPS):
        slope, information = levels.slope_and_information(g)
        precisions = [np.eye(len(features)) + features * own @ features.T for own in information.T]
        mean = np.linalg.solve(precisions, (features @ (information * g + slope)).T[..., None])[..., 0].T
        g = g + np.clip(features.T @ mean - g, -_LARGEST_MOVE, _LARGEST_MOVE)
        factors = np.array(list(map(covariance_factor, precisions)))
        variance = np.sum((factors.mT @ features) ** 2, axis=1).T
        # Each set's errors have drawn the GP towards themselves, by their slope × the GP's variance.
        totals = np.zeros((sets.max() + 1, 2, g.shape[1]))
        np.add.at(totals, sets, np.stack(levels.slope_and_information(g), axis=1))
        pulls, own = totals[sets].swapaxes(0, 1)
        left_out = Normals(g - variance * pulls / np.maximum(1 - variance * own, 0.5), variance + unexplained)
        levels = levels._replace(df=levels.likeliest_df(left_out))
    layer = replace(layer, posterior=FullPosterior(mean[:-1], factors[:, :-1, :-1]))
    return Noise(layer, np.exp(mean[-1]), np.asarray(levels.df), left_out._replace(mean=left_out.mean - mean[-1]))
