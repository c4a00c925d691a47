"""Rows of training data, as likelihoods and objectives see them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, Key


class Batch(NamedTuple):
    """Some or all of a table's rows, as a pytree. Make one with `Batch.of`.

    Attributes:
        x: the inputs.
        y: the targets, with zero in place of a missing one.
        observed: 1 where `y` holds a value, and otherwise 0.
        known_variance: each target's measurement noise, on top of what the model learns.
        weight: how many of the table's rows each row stands for. Padding has weight zero.
    """

    x: Float[Array, "*rows width"]
    y: Float[Array, "*rows outputs"]
    observed: Float[Array, "*rows outputs"]
    known_variance: Float[Array, "*rows outputs"]
    weight: Float[Array, "*rows"]

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike, weight: ArrayLike = 1.0, known_variance: ArrayLike = 0.0) -> "Batch":
        """Make the batch that holds a whole table. Nothing is scaled.

        Args:
            x: the inputs, of shape (rows, width).
            y: the targets, of shape (rows,) or (rows, outputs). NaN marks a missing one. Classes are numbered from 0.
            weight: how much each row counts.
            known_variance: the variance of each target's known measurement error.

        Returns:
            A batch of NumPy float64 arrays.
        """
        inputs, targets = np.asarray(x, np.float64), np.asarray(y, np.float64)
        if inputs.ndim != 2 or targets.ndim not in (1, 2) or len(inputs) != len(targets) or not len(inputs):
            raise InputError(
                f"x must be (rows, width) and y (rows,) or (rows, outputs), not {inputs.shape} and {targets.shape}."
            )
        if not np.isfinite(inputs).all() or np.isinf(targets).any():
            raise InputError("x must be finite, and y finite or NaN. The estimators fill in empty cells.")
        targets = targets.reshape(len(inputs), -1)
        observed = ~np.isnan(targets)
        known = np.asarray(known_variance, np.float64)
        return cls(
            inputs,
            # A NaN would make the gradients NaN, even with a weight of zero.
            np.where(observed, targets, 0.0),
            observed.astype(np.float64),
            np.broadcast_to(known[:, None] if known.ndim == 1 else known, targets.shape),
            np.broadcast_to(np.asarray(weight, np.float64), len(inputs)),
        )

    def take(self, rows: np.ndarray | slice) -> "Batch":
        """Select rows by their indices, a mask or a slice. Each keeps its weight."""
        return Batch(*(field[rows] for field in self))

    def of_output(self, output: int) -> "Batch":
        """Keep only one of the target columns."""
        return self._replace(**{name: getattr(self, name)[:, [output]] for name in ("y", "observed", "known_variance")})

    def sampled(self, most_rows: int, seed: int = 0) -> Int[np.ndarray, " some"]:
        """Return the indices of the rows that `subset` picks."""
        return np.random.default_rng(seed).permutation(len(self.x))[:most_rows]

    def subset(self, most_rows: int, seed: int = 0) -> "Batch":
        """Pick up to `most_rows` of the rows at random. Each keeps its weight, so they make a smaller table."""
        return self.take(self.sampled(most_rows, seed))

    def sample(self, most_rows: int, seed: int = 0) -> "Batch":
        """Pick rows at random without replacement, in NumPy.

        Args:
            most_rows: the number of rows to pick. A smaller batch gives all of its rows.
            seed: the seed of the choice.

        Returns:
            The rows, weighted so that `Terms.total` on them estimates the objective of the whole table.
        """
        rows = self.subset(most_rows, seed)
        return rows._replace(weight=rows.weight * (len(self.x) / len(rows.x)))

    def minibatch(self, n_rows: int, key: Key) -> "Batch":
        """Draw rows with replacement, in a way that works inside `jax.jit`, `jax.vmap` and `jax.lax.scan`.

        Args:
            n_rows: the number of rows to draw. Under `jax.jit` it must be a constant.
            key: a JAX random key.

        Returns:
            The rows, weighted so that `Terms.total` on them is an unbiased estimate for the whole table.
        """
        import jax

        chosen = jax.random.randint(key, (n_rows,), 0, len(self.x))
        rows = Batch(*(jax.numpy.asarray(field)[chosen] for field in self))
        return rows._replace(weight=rows.weight * (len(self.x) / n_rows))

    def padded(self, n_rows: int) -> "Batch":
        """Extend the batch to `n_rows` with copies of its last row that have weight zero."""
        index = np.arange(n_rows)
        batch = self.take(np.minimum(index, len(self.x) - 1))
        return batch._replace(weight=batch.weight * (index < len(self.x)))
