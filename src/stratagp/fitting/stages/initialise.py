"""The untrained deep GP from which a fit starts."""

from collections.abc import Sequence
from dataclasses import dataclass

from stratagp.core.batch import Batch
from stratagp.fitting.plan import Context, Progress
from stratagp.kernels import Kernel
from stratagp.likelihoods import Likelihood
from stratagp.models import DeepGP, MomentMatchedGP, build_deep_gp


@dataclass(frozen=True)
class Architecture:
    """The fields are the arguments of `build_deep_gp`."""

    likelihood: Likelihood
    hidden_widths: Sequence[int]
    kernel: Sequence[Kernel]
    ard: bool
    n_inducing: int
    covariance: str
    last_covariance: str | None = None
    latent_dim: int = 0
    warp: bool = False
    image_shape: tuple[int, ...] | None = None

    def __call__(self, rows: Batch, context: Context) -> Progress[DeepGP]:
        return Progress(build_deep_gp(rows.x, n_outputs=rows.y.shape[1], seed=context.seed, **vars(self)))

    def with_matched_moments(self, rows: Batch, context: Context) -> Progress[DeepGP]:
        return Progress(MomentMatchedGP.of(self(rows, context).model))
