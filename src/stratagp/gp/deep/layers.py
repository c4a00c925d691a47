"""The column layer and the hidden layers: from a row's basis to what the last layer sees, and the gradient back.

Each number passes through a GP of its own, with a Brownian kernel, which is a weighted sum of ramps in its rank. Each
level of a large category has an embedding. The hidden GPs have an RBF plus a linear kernel, as Fourier features whose
frequencies are weights too. The last hidden layer also gives the last layer's mean, amplitude and noise. In a
regression, a second GP of each numeric column adds to the logarithm of the noise variance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.core.arrays import Array
from stratagp.core.namespace import sine, xp
from stratagp.gp.deep.algebra import gathered, scattered_sums, total
from stratagp.gp.deep.columns import RANK_SCALE, Basis
from stratagp.gp.deep.weights import Weights

Matrix = Float[Array, "*batch rows _"]

# This bounds each input-dependent term in the logarithms of the noise variance and of the signal's variance.
_HEAD_LIMIT = 3.0
STEP_WEIGHT = 0.5  # the weight of the step features in `Features.places`


class Features(NamedTuple):
    """The last layer's inputs at each row, with the mean, noise and amplitude that the hidden layer gives it."""

    # inputs of the Matérn 5/2 term: warped columns, embeddings and hidden units
    smooth: Float[Array, "*batch rows smooth"]
    steps: Float[Array, "*batch rows steps"]  # inputs of the Matérn 1/2 term: ramps, indicators and hidden units
    linear: Float[Array, "*batch rows linear"]
    mean: Float[Array, "*batch rows outputs"]
    noise: Float[Array, "*batch rows 1"]  # the noise variance
    amplitude: Float[Array, "*batch rows 1"]

    def take(self, rows: Int[np.ndarray, "..."] | slice) -> "Features":
        return Features(*(part[rows] for part in self))

    @property
    def places(self) -> Matrix:
        """Coordinates in which rows with a high covariance lie close together."""
        return xp.concatenate([self.smooth, STEP_WEIGHT * self.steps], axis=-1)


def _joined(*parts: Matrix) -> Matrix:
    """Concatenate the parts along their last axis. A part without an axis for the members is broadcast to all."""
    lead = max((part.shape[:-1] for part in parts), key=len)
    full = [part if part.ndim > len(lead) else xp.broadcast_to(part, (*lead, part.shape[-1])) for part in parts]
    return xp.concatenate(full, axis=-1)


def _over_rows(values: Matrix) -> Float[Array, "*batch 1 _"]:
    return values.sum(axis=-2, keepdims=True)


def _ramps(ranks: Matrix, count: int) -> Float[Array, "*batch rows numbers*count"]:
    """Return `count` centred ramps for each number. Each rises by 1 across its own share of the ranks."""
    starts = np.tile(np.arange(count, dtype=ranks.dtype), ranks.shape[-1])
    return xp.clip(xp.repeat(count * ranks, count, axis=-1) - starts, 0.0, 1.0) - (1 - (starts + 0.5) / count)


def looked_up(table: Float[Array, "*batch levels width"], levels: Int[Array, "*batch rows lookups"]) -> Matrix:
    """Return the sum of each row's entries in the table."""
    if not levels.shape[-1]:
        return np.zeros((*levels.shape[:-1], table.shape[-1]), table.dtype)
    if table.ndim == 2:
        return gathered(table, levels).sum(axis=-2)
    starts = table.shape[1] * np.arange(len(table))[:, None, None]
    return gathered(table.reshape(-1, table.shape[-1]), starts + levels).sum(axis=-2)


def shared_steps(basis: Basis, n_ramps: int) -> Matrix:
    """Return the ramps and indicators that the Matérn 1/2 term takes, unscaled. They are the same for all members."""
    return _joined(_ramps(basis.ranks, n_ramps), basis.scores[..., basis.ranks.shape[-1] :])


def propagate(w: Weights, basis: Basis, with_shared: bool = True) -> tuple[Features, Callable[[Features], Weights]]:
    """Pass rows through the layers, for one draw `w` of the weights.

    Without `with_shared`, the step features lack the `shared_steps`, and there is no gradient.

    Returns:
        The rows' features, and a function from a gradient with respect to them to one with respect to the weights.
        That function needs one batch axis, for the members.
    """
    n_numbers, n_ramps = w["warps"].shape[-2:]
    n_features, n_outputs = basis.scores.shape[-1], w["bias"].shape[-1]
    depth = sum(name.startswith("frequencies") for name in w)

    ramps, numbers, others = _ramps(basis.ranks, n_ramps), basis.scores[..., :n_numbers], basis.scores[..., n_numbers:]
    by_number = ramps.reshape(*ramps.shape[:-1], n_numbers, n_ramps)
    to_rank = RANK_SCALE * (basis.ranks - 0.5) - numbers
    warped = numbers + (0.3 + w["to_ranks"]) * to_rank + xp.vecdot(by_number, w["warps"][..., None, :, :])
    embedded = looked_up(w["embeddings"], basis.levels)
    columns = _joined(warped, others, embedded[..., n_outputs:])

    # Each hidden layer sees the columns again, beside the units before it.
    units, passes = columns[..., :0], []
    outputs = 0 * columns[..., :1] + np.zeros(n_outputs + 2, columns.dtype)
    for layer in range(depth):
        inputs = _joined(columns, units)
        angles = inputs @ w[f"frequencies{layer}"] + w[f"phases{layer}"]
        waves = sine(angles)
        outputs = waves @ w[f"waves{layer}"] + inputs @ w[f"slopes{layer}"]
        units = outputs[..., n_outputs + 2 :]
        passes.append((inputs, angles, waves))
    heads = xp.tanh(outputs[..., n_outputs : n_outputs + 2] / _HEAD_LIMIT)
    of_numbers = xp.tanh(ramps @ w["noise_ramps"] / _HEAD_LIMIT) if "noise_ramps" in w else 0.0
    noise = w["noise"] * xp.exp(_HEAD_LIMIT * (heads[..., :1] + of_numbers))

    of_levels = embedded[..., :n_outputs] + basis.effects[..., :-1]
    smooth, steps = _joined(columns, units), _joined(ramps, others, units) if with_shared else units
    features = Features(
        smooth * w["smooth_scales"],
        steps * w["step_scales"][..., w["step_scales"].shape[-1] - steps.shape[-1] :],
        basis.linear * w["linear_scales"],
        w["bias"] + basis.linear @ w["trends"] + outputs[..., :n_outputs] + of_levels,
        noise,
        xp.exp(_HEAD_LIMIT / 2 * heads[..., 1:]),
    )

    def pull_back(by: Features) -> Weights:
        gradient = {
            "smooth_scales": _over_rows(by.smooth * smooth),
            "step_scales": _over_rows(by.steps * steps),
            "linear_scales": _over_rows(by.linear * basis.linear),
            "bias": _over_rows(by.mean),
            "trends": basis.linear.mT @ by.mean,
            "noise": total(by.noise * noise) / w["noise"],
        }
        if "noise_ramps" in w:
            gradient["noise_ramps"] = ramps.mT @ (by.noise * noise * (1 - of_numbers**2))
        width, first_unit = columns.shape[-1], steps.shape[-1] - units.shape[-1]
        by_smooth = by.smooth * w["smooth_scales"]
        by_columns = by_smooth[..., :width]
        by_units = by_smooth[..., width:] + by.steps[..., first_unit:] * w["step_scales"][..., first_unit:]
        by_heads = _joined(by.noise * noise, by.amplitude * features.amplitude / 2) * (1 - heads**2)
        by_outputs = _joined(by.mean, by_heads, by_units)
        for layer, (inputs, angles, waves) in reversed(list(enumerate(passes))):
            by_angles = by_outputs @ w[f"waves{layer}"].mT * xp.cos(angles)
            gradient[f"waves{layer}"], gradient[f"slopes{layer}"] = waves.mT @ by_outputs, inputs.mT @ by_outputs
            gradient[f"frequencies{layer}"], gradient[f"phases{layer}"] = inputs.mT @ by_angles, _over_rows(by_angles)
            by_inputs = by_angles @ w[f"frequencies{layer}"].mT + by_outputs @ w[f"slopes{layer}"].mT
            by_columns = by_columns + by_inputs[..., :width]
            by_outputs = _joined(0 * by_outputs[..., : n_outputs + 2], by_inputs[..., width:])
        by_warped = by_columns[..., :n_numbers]
        gradient["to_ranks"] = _over_rows(by_warped * to_rank)
        gradient["warps"] = xp.einsum("mrn,mrnb->mnb", by_warped, by_number)
        by_embedded = _joined(by.mean, by_columns[..., n_features:])[..., None, :]
        (count, n_levels, size), levels = w["embeddings"].shape, basis.levels[..., None]
        places = size * levels + np.arange(size)
        values = xp.broadcast_to(by_embedded, places.shape).reshape(count, -1)
        gradient["embeddings"] = scattered_sums(values, places.reshape(count, -1), n_levels * size)
        return gradient

    return features, pull_back
