"""The streaming bound (Bui et al. 2017), in which a Gaussian factor replaces the likelihood of earlier rows.

The factor is a function of the whole deep GP's values at a few fixed inputs, called anchors. So it stays valid when the
kernels, the inducing points or the layers change.
"""

from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array, pad_rows, row_blocks
from stratagp.core.batch import Batch
from stratagp.core.compilation import compiled
from stratagp.core.linalg import inverse_cholesky, product
from stratagp.core.modules import Module
from stratagp.core.parameters import Fixed, map_parts
from stratagp.core.runtime import interruptibly, one_blas_thread
from stratagp.layers import GPLayer
from stratagp.models import DeepGP, Model
from stratagp.objectives.sampled import elbo
from stratagp.objectives.terms import Objective, Terms

_BLOCK_ROWS, _BLOCK_PATCHES = 1024, 9216


class Summary(Module):
    """The log-likelihood of earlier rows, approximated by a quadratic in a = f(anchors). `summarise` makes one.

    For each output it is slopeᵀ (a - centre) - ½ (a - centre)ᵀ precision (a - centre), up to a constant.

    Attributes:
        anchors: the inputs at which f is evaluated, of shape (anchors, inputs).
        centre: the values of f around which the quadratic is expanded, of shape (outputs, anchors).
        slope: the gradient there, of shape (outputs, anchors).
        precision: minus the Hessian, of shape (outputs, anchors, anchors), or with one matrix for all outputs.
    """

    needs_jax = True

    anchors: Fixed
    centre: Fixed
    slope: Fixed
    precision: Fixed


class ContinuedGP(DeepGP):
    """A deep GP with a summary of rows that are no longer available, to be trained on `streaming_bound`.

    Make one with `ContinuedGP.of`.

    Attributes:
        summary: the approximate log-likelihood of the earlier rows.
        hidden_summaries: for each hidden layer, None or a `Summary` of that layer's own GP values. Its `anchors`, the
            points at which those values are taken, are inputs of that layer and not of the model.
    """

    summary: Summary
    hidden_summaries: tuple[Summary | None, ...]

    @classmethod
    def of(cls, model: DeepGP, summary: Summary, hidden_summaries: Sequence[Summary | None] = ()) -> "ContinuedGP":
        """Attach a summary of earlier rows to a deep GP.

        Args:
            model: the deep GP from which training goes on.
            summary: the result of `summarise`.
            hidden_summaries: optional factors on the hidden layers' own values, one or None for each layer.

        Returns:
            A model with the same layers and likelihood.
        """
        return cls(model.likelihood, model.hidden, model.last, summary, tuple(hidden_summaries))


def projected(summary: Summary, layer: GPLayer, inputs: Float[Array, "anchors width"]) -> tuple[Array, Array, Array]:
    """Return the layer's whitened features A at the anchors, A P and A P Aᵀ, where P is the summary's precision."""
    features = layer.features(inputs)
    weighted = jnp.stack([product(features, matrix) for matrix in summary.precision.value])
    return features, weighted, weighted @ features.T


def _expected(summary: Summary, layer: GPLayer, inputs: Float[Array, "anchors width"]) -> Float[Array, ""]:
    """Return the summary's expectation under the layer's posterior, given the layer's inputs at the anchors.

    Up to a constant, it is KL[q(a) ‖ p_old(a)] - KL[q(a) ‖ q_old(a)].
    """
    precision, (features, _, quadratic) = summary.precision.value, projected(summary, layer, inputs)
    shift = layer.posterior.mean.T @ features - summary.centre.value
    changes = layer.posterior.changes(layer.shared_work().posterior)
    prior = len(shift) / len(precision) * jnp.sum(precision.sum(axis=0) * layer.kernel.gram(inputs))
    pulled = (precision @ shift[..., None])[..., 0]
    return jnp.sum((summary.slope.value - 0.5 * pulled) * shift) - 0.5 * (prior + jnp.sum(changes * quadratic))


def _expected_summary(model: ContinuedGP, key: PRNGKeyArray) -> Float[Array, ""]:
    """Estimate the expectation of all of the model's summaries, from one draw of the hidden layers."""
    anchors = model.summary.anchors.value
    base_samples = jax.random.normal(key, (len(anchors), model.noise_width), anchors.dtype)
    total = _expected(model.summary, model.signal, model.propagate(anchors, base_samples)[0])
    gps = (cast(GPLayer, getattr(layer, "gp", layer)) for layer in model.hidden)
    pairs = zip(model.hidden_summaries, gps, strict=False)
    return total + sum(_expected(summary, gp, summary.anchors.value) for summary, gp in pairs if summary)


def streaming_bound(model: ContinuedGP, batch: Batch, key: PRNGKeyArray, objective: Objective = elbo) -> Terms:
    """Estimate the streaming bound of Bui, Nguyen and Turner (2017), for learning new rows without the old ones.

    It is the objective of the new rows, plus the expectation under q of the model's `Summary` of the old ones.

    Args:
        model: the deep GP with its summary, from `ContinuedGP.of`.
        batch: the new rows, or a minibatch of them.
        key: a JAX random key for the draws.
        objective: the objective of the new rows.

    Returns:
        The terms of `objective`, with the summary's expectation added to `shared`.
    """
    model = model.prepare()
    per_row, shared = objective(model, batch, key)
    return Terms(per_row, shared + _expected_summary(model, jax.random.fold_in(key, 2)))


def _at_mean(model: DeepGP, x: Array) -> tuple[Array, Array, Array]:
    """Pass x through the hidden layers' means, and return the last layer's inputs, means and variances."""
    inputs = model.propagate(x, jnp.zeros((1, model.noise_width)))[0]
    return inputs, *model.last.marginals(inputs)


@compiled
def _anchored(model: DeepGP, anchors: Array) -> tuple[Array, Array, Array]:
    """Return the last layer's inputs at the anchors, the mean of f there, and the inverse Cholesky factor of K."""
    inputs, mean, _ = _at_mean(model, anchors)
    gram = model.signal.kernel.gram(inputs)
    whitener = inverse_cholesky(gram + model.signal.jitter.value * jnp.mean(jnp.diag(gram)) * jnp.eye(len(gram)))
    return inputs, mean[:, : model.signal.noise_width], whitener


@compiled
def _row_factors(model: DeepGP, anchored: tuple[Array, ...], batch: Batch) -> tuple[Array, ...]:
    """Return what the rows contribute to a summary.

    That is the weights that interpolate f from the anchors to each row, the mean of f at each row, and the slope and
    curvature of the row's expected log-likelihood in f.
    """
    (inputs, mean, variance), (anchor_inputs, _, whitener) = _at_mean(model, batch.x), anchored

    def fit(mean: Array, variance: Array, key: PRNGKeyArray) -> Array:
        return jnp.sum(
            batch.weight[:, None] * batch.observed * model.likelihood.expected_log_prob(mean, variance, batch, key)
        )

    # Average over 16 keys, because the softmax likelihood estimates its expectation by sampling.
    slopes = jax.vmap(jax.grad(fit, (0, 1)), (None, None, 0))(mean, variance, jax.random.split(jax.random.key(0), 16))
    mean, by_mean, by_variance = (
        cells[:, : model.signal.noise_width].T for cells in (mean, *(slope.mean(0) for slope in slopes))
    )
    weights = whitener.T @ (whitener @ model.signal.kernel(anchor_inputs, inputs))
    return weights, mean, by_mean, jnp.maximum(-2 * by_variance, 0)


def summarise(model: DeepGP, rows: Batch, anchors: Float[np.ndarray, "anchors width"]) -> Summary:
    """Approximate the log-likelihood of some rows by a Gaussian factor, so that the rows can be discarded.

    With one layer, Gaussian noise and the inducing inputs as anchors, the factor is exactly q(u) / p(u).

    Args:
        model: a deep GP that was trained on the rows. If it is a `ContinuedGP`, its own summary is included.
        rows: the rows to summarise.
        anchors: the inputs at whose function values the factor is placed, of shape (anchors, inputs). They should cover
            the rows, as inducing inputs do.

    Returns:
        The summary, for `ContinuedGP.of`.
    """
    plain = DeepGP(model.likelihood, model.hidden, model.last)
    block_rows = int(np.clip(_BLOCK_PATCHES // model.patches_per_row, 16, _BLOCK_ROWS))

    def factors(batch: Batch) -> list[np.ndarray]:
        padded = batch.padded(block_rows)
        results = interruptibly(lambda: _row_factors(plain, anchored, padded), np.float64)
        return [np.asarray(result)[:, : len(batch.x)] for result in results]

    with one_blas_thread():
        anchored = interruptibly(lambda: _anchored(plain, anchors), np.float64)
        centre = np.asarray(anchored[1]).T
        slope, precision = np.zeros(centre.shape), np.zeros((*centre.shape, len(anchors)))
        for block in row_blocks(len(rows.x), block_rows):
            weights, _, row_slopes, curvature = factors(rows.take(block))
            slope += row_slopes @ weights.T
            precision += [(weights * by_row) @ weights.T for by_row in curvature]
        if isinstance(model, ContinuedGP):
            old = model.summary
            unseen = Batch(old.anchors.value, *(pad_rows(field, len(old.anchors.value)) for field in rows[1:]))
            blocks = [factors(unseen.take(block)) for block in row_blocks(len(unseen.x), block_rows)]
            weights, mean = (np.hstack([block[index] for block in blocks]) for index in (0, 1))
            slope += (
                old.slope.value - np.einsum("oab,ob->oa", old.precision.value, mean - old.centre.value)
            ) @ weights.T
            precision += weights @ old.precision.value @ weights.T
    return Summary(*map(Fixed, (anchors, centre, slope, precision)))


def without_summary(model: Model) -> Model:
    """Replace each `ContinuedGP` inside the model by a plain `DeepGP`, for use once training is over."""
    return map_parts(ContinuedGP, lambda part: DeepGP(part.likelihood, part.hidden, part.last), model)
