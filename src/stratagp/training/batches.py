"""Cutting the rows into minibatches of one shape, and each minibatch into tiles that a device works on in turn."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from jaxtyping import Int
from numpy.typing import DTypeLike

from stratagp.core.arrays import bucket_above
from stratagp.core.batch import Batch
from stratagp.core.runtime import n_local_devices
from stratagp.training.blocks import Blocks

_MOST_TILE_ROWS = 1024
_MOST_TILE_PATCHES = 4608
# With fewer rows than this on each device, synchronising the devices takes more time than they save.
_FEWEST_DEVICE_ROWS = 128


class Batches:
    """The minibatch of each training step, which depends only on the seed and the step's number.

    The blocks of rows are used one after another, and one pass over a block is called a turn. In each turn the block is
    shuffled and cut into equal minibatches, weighted so that each gives an unbiased estimate for all of this process's
    rows. Arrays have the leading axes (steps, devices, tiles, rows).
    """

    def __init__(
        self, blocks: Blocks, batch_size: int | None, seed: int, split: bool = True, patches_per_row: int = 1
    ) -> None:
        self.blocks, self.seed, n_rows = blocks, seed, blocks.most_rows
        local_size = n_rows if batch_size is None else -(-batch_size // blocks.processes.n_processes)
        self.per_turn = -(-n_rows // local_size)
        rows = bucket_above(-(-n_rows // self.per_turn))
        local = {
            "rows": min(rows, local_size) if self.per_turn > 1 else rows,
            "devices": n_local_devices() if split else 1,
            "is_whole": self.per_turn == blocks.n_blocks == 1,
            "weight": blocks.total_weight,
        }
        everyone = blocks.processes.gather_values(local)
        rows, devices = max(other["rows"] for other in everyone), min(other["devices"] for other in everyone)
        self.is_whole = all(other["is_whole"] for other in everyone)
        self.total_weight = sum(other["weight"] for other in everyone)
        self.n_devices = int(np.clip(rows * patches_per_row // _FEWEST_DEVICE_ROWS, 1, devices))
        tile_rows = int(np.clip(_MOST_TILE_PATCHES // patches_per_row, 1, _MOST_TILE_ROWS))
        n_tiles = -(-rows // (self.n_devices * tile_rows)) if split else 1
        self.layout = (self.n_devices, n_tiles, -(-rows // (self.n_devices * n_tiles)))
        self._reader = ThreadPoolExecutor(1)
        self._loaded: dict[tuple[int, np.dtype], Future[Batch]] = {}
        self._order: tuple[int, Int[np.ndarray, " rows"]] = (-1, np.arange(0))

    def _block(self, turn: int, dtype: np.dtype) -> Batch:
        """Return the block of this turn, and start reading the next one in the background."""

        def load(index: int) -> Batch:
            return Batch(*(np.ascontiguousarray(field, dtype) for field in self.blocks.load(index)))

        keys = [(index % self.blocks.n_blocks, dtype) for index in (turn, turn + 1)]
        self._loaded = {key: self._loaded.get(key) or self._reader.submit(load, key[0]) for key in dict.fromkeys(keys)}
        return self._loaded[keys[0]].result()

    def _for_step(self, step: int, dtype: np.dtype) -> Batch:
        """Return one step's minibatch, padded to the common size with rows of weight zero."""
        turn, position = divmod(step, self.per_turn)
        block = self._block(turn, dtype)
        if self._order[0] != turn:
            shuffle = np.random.default_rng([self.seed, turn]).permutation if self.per_turn > 1 else np.arange
            self._order = turn, shuffle(len(block.x))
        chosen = self._order[1][position :: self.per_turn]
        rows = np.zeros(int(np.prod(self.layout)), np.intp)
        rows[: len(chosen)] = chosen
        batch = Batch(*(field.take(rows, axis=0) for field in block))
        batch.weight[len(chosen) :] = 0
        return batch._replace(weight=batch.weight * self.per_turn)

    def for_steps(self, first: int, count: int, dtype: DTypeLike) -> Batch:
        """Return the minibatches of `count` steps from step `first`, with the axes (steps, devices, tiles, rows)."""
        fields = zip(*(self._for_step(first + offset, np.dtype(dtype)) for offset in range(count)), strict=True)
        return Batch(*(np.stack(by_step).reshape(count, *self.layout, *by_step[0].shape[1:]) for by_step in fields))
