"""Cutting a table into batches of one shape, and each batch into tiles for the devices."""

from functools import lru_cache

import jax
import numpy as np
from numpy.typing import DTypeLike

from stratagp.core.arrays import bucket_above
from stratagp.core.batch import Batch

_MOST_TILE_ROWS = 1024
# Below this, a second device costs more in waiting than it saves.
_FEWEST_DEVICE_ROWS = 128


class Batches:
    """The batch of each step: a function of the seed and the step's number alone.

    An epoch is a shuffled table cut into equal batches. Their weights make each an unbiased stand-in for
    the table. Arrays have the leading axes (steps, devices, tiles, rows).
    """

    def __init__(self, data: Batch, batch_size: int | None, seed: int, split: bool = True) -> None:
        self.data, self.seed = data, seed
        n_rows = len(data.x)
        self.per_epoch = -(-n_rows // (batch_size or n_rows))
        rows = bucket_above(-(-n_rows // self.per_epoch))
        if batch_size is not None and self.per_epoch > 1:
            rows = min(rows, batch_size)
        self.n_devices = int(np.clip(rows // _FEWEST_DEVICE_ROWS, 1, jax.local_device_count())) if split else 1
        n_tiles = -(-rows // (self.n_devices * _MOST_TILE_ROWS)) if split else 1
        self.layout = (self.n_devices, n_tiles, -(-rows // (self.n_devices * n_tiles)))
        self._epoch = lru_cache(maxsize=1)(self._shuffled)
        self._at_precision = lru_cache(maxsize=1)(lambda dtype: Batch(*(np.asarray(own, dtype) for own in data)))

    def _shuffled(self, epoch: int) -> np.ndarray:
        n_rows = len(self.data.x)
        return (
            np.random.default_rng([self.seed, epoch]).permutation(n_rows) if self.per_epoch > 1 else np.arange(n_rows)
        )

    def for_steps(self, first: int, count: int, dtype: DTypeLike) -> Batch:
        size = int(np.prod(self.layout))
        rows, real = np.zeros((count, size), np.intp), np.zeros((count, size), bool)
        for offset in range(count):
            epoch, position = divmod(first + offset, self.per_epoch)
            chosen = self._epoch(epoch)[position :: self.per_epoch]
            rows[offset, : len(chosen)], real[offset, : len(chosen)] = chosen, True
        batch = self._at_precision(np.dtype(dtype)).take(rows.ravel())
        batch = batch._replace(weight=batch.weight * real.ravel() * self.per_epoch)
        return Batch(*(field.reshape(count, *self.layout, *field.shape[1:]) for field in batch))
