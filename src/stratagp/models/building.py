"""Building an untrained deep GP from data, with every layer's shapes worked out."""

import warnings
from collections.abc import Sequence

import numpy as np
import sklearn  # Its parts load at first use, which spares a small fit their import.
from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from stratagp.common.errors import InputError
from stratagp.common.shapes import Rows
from stratagp.core.arrays import bucket_below
from stratagp.kernels import RBF, Convolutional, Kernel, Matern52, Patches
from stratagp.layers import (
    ConvolutionalLayer,
    FullPosterior,
    GPLayer,
    Heads,
    LatentLayer,
    Layer,
    SharedPosterior,
    WarpLayer,
)
from stratagp.layers.means import LinearMean, published_mean
from stratagp.likelihoods import Likelihood
from stratagp.models.deep import DeepGP
from stratagp.models.image_stacks import patches_by_layer

POSTERIORS: dict[str, type[FullPosterior | SharedPosterior]] = {"full": FullPosterior, "shared": SharedPosterior}
_MOST_SAMPLED_ROWS = 10_000
_MOST_SAMPLED_PATCHES = 300_000


def cluster_centres(x: Rows, count: int, seed: int) -> Float[np.ndarray, "m width"]:
    """Return `count` k-means centres of x, or fewer if x has fewer distinct rows."""
    # A change of units alters the last digits of standardised inputs. Rounding keeps that from changing the centres.
    x = x.round(6)
    distinct = len(np.unique(x, axis=0))
    count = count if count <= distinct else bucket_below(distinct)
    # One thread keeps the result repeatable. With more, the order of the sums in k-means varies from run to run.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        return sklearn.cluster.KMeans(count, n_init=1, max_iter=20, random_state=seed).fit(x).cluster_centers_


def noise_gp(x: Rows, n_outputs: int, seed: int, n_inducing: int = 32) -> GPLayer:
    """Make a small, smooth GP layer to model the logarithm of the noise variance."""
    inducing = cluster_centres(x, n_inducing, seed)
    kernel = Matern52(lengthscale=np.sqrt(x.shape[1]), variance=0.3).for_width(x.shape[1])
    return GPLayer(kernel, inducing, SharedPosterior.start(len(inducing), n_outputs, scale=0.5))


def _subsample(x: Rows, count: int, generator: np.random.Generator) -> Rows:
    return x[generator.choice(len(x), count, replace=False)] if len(x) > count else x


def _convolutional_layer(
    x: Rows,
    patches: Patches,
    channels: int,
    kernel: Kernel,
    family: type[FullPosterior | SharedPosterior],
    n_inducing: int,
    seed: int,
) -> tuple[ConvolutionalLayer, Rows]:
    """Make a hidden convolutional layer, and return it with the values of its mean function at x.

    The mean function gives the principal components of each patch, scaled to a mean variance of 1.
    """
    cut = patches.cut(x)
    sample = _subsample(cut, _MOST_SAMPLED_ROWS, np.random.default_rng(seed))
    filters = published_mean(sample, channels)(np.eye(patches.width))
    mean = LinearMean(filters / (np.sqrt(np.var(sample @ filters, axis=0).mean()) or 1))
    inducing = cluster_centres(sample, n_inducing, seed)
    gp = GPLayer(kernel, inducing, family.start(len(inducing), channels, scale=1e-5), mean)
    return ConvolutionalLayer(gp, patches), mean(cut).reshape(len(x), -1)


def _inducing_patches(x: Rows, patches: Patches, n_inducing: int, seed: int) -> Rows:
    """Choose the last layer's inducing inputs, by k-means on the patches with their positions appended."""
    located = np.hstack([patches.cut(x), np.tile(patches.positions, (len(x), 1))])
    return cluster_centres(_subsample(located, _MOST_SAMPLED_ROWS, np.random.default_rng(seed)), n_inducing, seed)


def build_deep_gp(
    x: Rows,
    likelihood: Likelihood,
    *,
    n_outputs: int = 1,
    hidden_widths: Sequence[int] = (),
    kernel: Kernel | Sequence[Kernel] | None = None,
    ard: bool = True,
    n_inducing: int = 100,
    covariance: str = "full",
    last_covariance: str | None = None,
    latent_dim: int = 0,
    warp: bool = False,
    image_shape: Sequence[int] | None = None,
    seed: int = 0,
) -> DeepGP:
    """Build an untrained deep GP, initialised as Salimbeni and Deisenroth (2017) do.

    Inducing inputs start at k-means centres. Each hidden layer has a fixed linear mean, and starts close to it.

    Args:
        x: the training inputs, which should be standardised.
        likelihood: how the targets scatter around the last layer's outputs.
        n_outputs: the number of target columns.
        hidden_widths: the number of outputs of each hidden layer. With none, the model is a sparse variational GP.
        kernel: one kernel for all layers, or a list with one for each. The default is `RBF()`.
        ard: whether each input gets its own lengthscale.
        n_inducing: the number of inducing inputs in each layer.
        covariance: the family of q(u): "full", as published, or "shared", which is faster.
        last_covariance: another family for the last layer.
        latent_dim: the number of latent inputs. Train such a model with `importance_weighted_bound`.
        warp: whether to put a learnt monotone map of each input in front.
        image_shape: (height, width) or (height, width, channels), if the rows are images. The hidden layers are then
            convolutional, `hidden_widths` counts channels, and the last kernel is the position-aware patch kernel.
        seed: the seed of k-means and of any random start.

    Returns:
        The model, with NumPy float64 arrays.

    Examples:
        Build a model with two layers, train it and predict.

        >>> import numpy as np
        >>> from stratagp.kernels import Matern52
        >>> from stratagp.likelihoods import Gaussian
        >>> from stratagp.models import Predictor, build_deep_gp
        >>> from stratagp.objectives import Batch
        >>> from stratagp.training import fit
        >>> x = np.linspace(-2, 2, 30)[:, None]
        >>> start = build_deep_gp(x, Gaussian(), hidden_widths=[1], kernel=Matern52(), n_inducing=8)
        >>> model, history = fit(start, Batch.of(x, np.sin(x)), learning_rate=0.05, max_steps=300)
        >>> Predictor(model).distribution(np.array([[-1.5], [1.5]])).mean.round()
        array([-1.,  1.])
    """
    depth = len(hidden_widths) + 1
    kernels = [kernel or RBF()] * depth if kernel is None or isinstance(kernel, Kernel) else list(kernel)
    if len(kernels) != depth:
        raise InputError(f"There are {len(kernels)} kernels for {depth} layers. Give one, or one for each layer.")
    if not {covariance, last_covariance or covariance} <= set(POSTERIORS):
        raise InputError('A covariance family must be "full" or "shared".')
    generator = np.random.default_rng(seed)
    x = _subsample(x, _MOST_SAMPLED_ROWS, generator)
    hidden: list[Layer] = [WarpLayer(x)] if warp else []
    if image_shape is not None:
        if warp or latent_dim:
            raise InputError("A model of images takes no warp and no latent variables.")
        *all_patches, last_patches = patches_by_layer(image_shape, hidden_widths, x.shape[1])
        x = _subsample(x, max(_MOST_SAMPLED_PATCHES // [*all_patches, last_patches][0].count, 2), generator)
        for patches, channels, layer_kernel in zip(all_patches, hidden_widths, kernels, strict=False):
            # The first layer gets half as many inducing patches. It has the most patches, each of which costs the
            # square of this count, and its patches are small.
            count = n_inducing if hidden else -(-n_inducing // 2)
            layer_kernel = layer_kernel.for_width(patches.width, ard)
            layer, x = _convolutional_layer(x, patches, channels, layer_kernel, POSTERIORS[covariance], count, seed)
            hidden.append(layer)
        kernels[-1] = Convolutional(kernels[-1], last_patches, position=RBF(max(last_patches.image_shape[:2]) / 3))
        inducing = _inducing_patches(x, last_patches, n_inducing, seed)
    else:
        if latent_dim:
            hidden.append(LatentLayer(x.shape[1], n_outputs, latent_dim, seed))
            x = np.hstack([x, generator.normal(size=(len(x), latent_dim))])
        inducing = cluster_centres(x, n_inducing, seed)
        for width, layer_kernel in zip(hidden_widths, kernels, strict=False):
            mean = published_mean(x, width)
            posterior = POSTERIORS[covariance].start(len(inducing), width, scale=1e-5)
            hidden.append(GPLayer(layer_kernel.for_width(x.shape[1], ard), inducing, posterior, mean))
            x, inducing = mean(x), mean(inducing)

    likelihood, width = likelihood.for_outputs(n_outputs), likelihood.n_functions(n_outputs)
    # With one output the two families are the same, and only `FullPosterior` can take natural-gradient steps.
    family = FullPosterior if width == 1 else POSTERIORS[last_covariance or covariance]
    last = GPLayer(kernels[-1].for_width(x.shape[1], ard), inducing, family.start(len(inducing), width))
    if likelihood.has_noise_gp:
        return DeepGP(
            likelihood, tuple(hidden), Heads((last, noise_gp(inducing if image_shape is None else x, n_outputs, seed)))
        )
    return DeepGP(likelihood, tuple(hidden), last)
