"""An emulator's likelihoods, which have a function for each target, or a few functions for a whole curve."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from stratagp.common.errors import InputError
from stratagp.common.shapes import PerOutput
from stratagp.core.arrays import Key
from stratagp.core.batch import Batch
from stratagp.core.parts import static_field
from stratagp.likelihoods.base import Cells, Draws, Marginal, NumberLikelihood
from stratagp.likelihoods.continuous import Known
from stratagp.likelihoods.mixtures import Components, NormalMixture, student_scales

# An emulator's errors have heavier tails than its kernel expects.
DEGREES_OF_FREEDOM = 6.0
_N_SAMPLES, _MOST_LOG = 2048, 8.0
# Otherwise an output that is the same in all curves would have no variance, and an infinite density.
_LEAST_VARIANCE = 1e-24


class Emulated(NumberLikelihood):
    """Each target is its own function plus any noise, with Student's tails."""

    noise: Float[np.ndarray, " latent"]  # zero for a simulator that is exact

    @property
    def df(self) -> Float[np.ndarray, " 1"]:
        return np.array([DEGREES_OF_FREEDOM])

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        raise InputError("An emulator is conditioned on its runs exactly, and cannot be trained further.")

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        heavy = (variance + self.noise[:, None]) * (1 - 2 / DEGREES_OF_FREEDOM)
        return NormalMixture(mean, known_variance[..., None], heavy, *student_scales(self.df))


@dataclass(frozen=True)
class CurveMixture(NormalMixture):
    """A curve's distribution. In each draw, part of its `variances` comes from a few normals that all outputs share."""

    latent_variances: Float[np.ndarray, "rows latent draws"] = field(kw_only=True)
    basis: Float[np.ndarray, "latent outputs"] = field(kw_only=True)

    def _own_variances(self) -> Components:
        """Return the part of each output's variance that it shares with no other."""
        return np.maximum(self.variances - self.basis.T**2 @ self.latent_variances, 1e-12 * self.variances + 1e-300)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        rows, draws = np.arange(len(self.means)), generator.integers(self.means.shape[2], size=(count, len(self.means)))
        shared = generator.normal(0, np.sqrt(self.latent_variances[rows, :, draws])) @ self.basis
        return generator.normal(self.means[rows, :, draws] + shared, np.sqrt(self._own_variances()[rows, :, draws]))

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        """Return each row's joint log density, by Woodbury's identity.

        Censored cells, such as "<0.5", are treated as independent of the row's other cells.
        """
        is_exact, own = ~np.isnan(y) & (censoring == 0), self._own_variances().transpose(0, 2, 1)
        errors = np.where(is_exact[..., None], y[..., None] - self.means, 0).transpose(0, 2, 1) / np.sqrt(own)
        logs = -0.5 * np.sum(is_exact[:, None] * np.log(2 * np.pi * own), axis=2)
        for row, draw in np.ndindex(logs.shape):
            loadings = np.outer(self.latent_variances[row, :, draw], is_exact[row] / own[row, draw]) ** 0.5 * self.basis
            precision = np.eye(len(loadings)) + loadings @ loadings.T
            latent = np.linalg.solve(precision, loadings @ errors[row, draw])
            misfit = np.sum((errors[row, draw] - latent @ loadings) ** 2) + latent @ latent
            logs[row, draw] -= 0.5 * (misfit + np.linalg.slogdet(precision)[1])
        limits = super().log_prob(np.where(is_exact, np.nan, y), censoring) if np.any(censoring) else 0
        return logsumexp(logs, axis=1) - np.log(logs.shape[1]) + limits

    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        """Estimate the chance that all outputs meet their limits, from samples that are the same for every row."""
        limited, generator = np.isfinite(low) | np.isfinite(high), np.random.default_rng(0)
        latent, own = (generator.normal(size=(_N_SAMPLES, width)) for width in (len(self.basis), limited.sum()))
        draws, chances = np.arange(_N_SAMPLES) % self.means.shape[2], []
        for means, shared, variances in zip(self.means, self.latent_variances, self._own_variances(), strict=True):
            y = means[limited].T[draws] + latent * np.sqrt(shared.T[draws]) @ self.basis[:, limited]
            y += own * np.sqrt(variances[limited].T[draws])
            chances.append(np.all((low[limited] <= y) & (y <= high[limited]), axis=1).mean())
        return np.array(chances)


class Curves(Emulated):
    """A curve is f × basis, plus independent noise at each output for what the basis leaves unexplained."""

    # Passing a draw for each value of a long curve would cost too much.
    takes_draws: ClassVar[bool] = False
    basis: Float[np.ndarray, "latent outputs"]
    remainder: Float[np.ndarray, " outputs"]

    def n_functions(self, n_outputs: int) -> int:
        return len(self.basis) if n_outputs == len(self.remainder) else 0

    def in_targets(self, f: Float[np.ndarray, "*rows latent"]) -> Float[np.ndarray, "*rows outputs"]:
        return f @ self.basis

    def _mixture(self, mean: Draws, variance: Draws, own: Draws | float) -> CurveMixture:
        own = own + _LEAST_VARIANCE
        means = (mean.transpose(0, 2, 1) @ self.basis).transpose(0, 2, 1)
        total = (variance.transpose(0, 2, 1) @ self.basis**2).transpose(0, 2, 1) + own
        return CurveMixture(means, total, latent_variances=variance, basis=self.basis)

    def latent(self, mean: Draws, variance: Draws, n_outputs: int) -> NormalMixture:
        return self._mixture(mean, variance, 0.0)

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        return self._mixture(mean, variance + self.noise[:, None], (self.remainder + known_variance)[..., None])


class ScaledCurves(Curves):
    """`Curves` whose variance depends on the inputs. One more latent function gives the log of a factor on it."""

    # The variance that the basis leaves unexplained in the training runs. For noise-free runs, the extra variance
    # `remainder` applies only away from the runs.
    floor: Float[np.ndarray, " outputs"]
    usual_variance: float  # the median predicted variance of a run, summed over its outputs
    gain: float
    is_exact: bool = static_field()

    def n_functions(self, n_outputs: int) -> int:
        return len(self.basis) + 1 if n_outputs == len(self.remainder) else 0

    def in_targets(self, f: Float[np.ndarray, "*rows latent"]) -> Float[np.ndarray, "*rows outputs"]:
        return f[..., : len(self.basis)] @ self.basis

    def _factors(self, mean: Draws, variance: Draws) -> tuple[Draws, Draws | float]:
        """Return the factor on the whole variance, and a further factor on the `remainder` variance alone."""
        sizes = np.sum(self.basis**2, axis=1)[:, None] / self.usual_variance
        whole = np.sum((variance[:, :-1] + self.noise[:, None]) * sizes, axis=1, keepdims=True)
        logs = np.clip(mean[:, -1:] + 0.5 * np.minimum(variance[:, -1:], 4), -_MOST_LOG, _MOST_LOG)
        return self.gain * np.exp(logs), 2 * whole / (whole + 1) if self.is_exact else 1.0

    def latent(self, mean: Draws, variance: Draws, n_outputs: int) -> NormalMixture:
        return self._mixture(mean[:, :-1], variance[:, :-1] * self._factors(mean, variance)[0], 0.0)

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> NormalMixture:
        factor, share = self._factors(mean, variance)
        own = factor * share * self.remainder[:, None] + (self.floor + known_variance)[..., None]
        return self._mixture(mean[:, :-1], factor * (variance[:, :-1] + self.noise[:, None]), own)
