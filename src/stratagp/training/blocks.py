"""Training rows in blocks that each fit in memory: one block for a table, and many on disk for a stream."""

import tempfile
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError, StrataGPError
from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.core.batch import Batch

_BLOCK_CELLS = 1 << 21


def _digest(batch: Batch, first_row: int) -> Float[np.ndarray, " columns"]:
    """A sum that changes with any cell or with their order, but hardly with rounding, as a hash would."""
    signs = np.cos(np.arange(first_row, first_row + len(batch.x)) * 2.399963)
    return np.hstack([signs @ field for field in batch])


@dataclass(frozen=True)
class Blocks:
    """This process's rows. Each block is a fair sample, weighted to stand for all of them."""

    load: Callable[[int], Batch]
    n_blocks: int
    most_rows: int  # in one block
    total_weight: float
    digest: Callable[[], Float[np.ndarray, " columns"]]
    processes: ProcessGroup = ALONE

    @classmethod
    def of(cls, data: Batch, processes: ProcessGroup = ALONE) -> "Blocks":
        return cls(lambda _: data, 1, len(data.x), float(data.weight.sum()), lambda: _digest(data, 0), processes)

    @classmethod
    def shuffled(cls, pieces: Iterable[Batch], most_rows: int, seed: int, processes: ProcessGroup = ALONE) -> "Blocks":
        """Deal up to `most_rows` rows out like cards to blocks in a temporary file, so their order does not matter."""
        generator, file, digest, total_weight = np.random.default_rng(seed), None, np.zeros(()), 0.0
        for piece in pieces:
            file = file or _BlockFile(piece, most_rows)
            digest, total_weight = digest + _digest(piece, file.n_rows), total_weight + piece.weight.sum()
            file.deal(generator.permutation(np.column_stack(piece)))
        if file is None or file.n_rows == 0:
            raise InputError(f"Process {processes.rank} has no row with a target. Use fewer processes.")
        n_blocks = min(file.count, file.n_rows)

        def load(index: int) -> Batch:
            block = file.read(index)
            return block._replace(weight=block.weight * n_blocks)

        return cls(load, n_blocks, -(-file.n_rows // file.count), float(total_weight), lambda: digest, processes)


class _BlockFile:
    """Row j goes to place j // count of block j % count. The file has no name, so it cannot outlive the process."""

    def __init__(self, example: Batch, most_rows: int) -> None:
        *self.edges, self.width = np.cumsum([field.shape[1] for field in example[:-1]] + [1]).tolist()
        self.count = -(-most_rows * self.width // _BLOCK_CELLS)
        self.capacity, self.n_rows = -(-most_rows // self.count), 0
        self.file = tempfile.TemporaryFile(prefix="stratagp-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def _seek(self, block: int, place: int) -> None:
        self.file.seek(8 * self.width * (block * self.capacity + place))

    def deal(self, rows: Float[np.ndarray, "rows width"]) -> None:
        try:
            for offset in range(min(self.count, len(rows))):
                place, block = divmod(self.n_rows + offset, self.count)
                self._seek(block, place)
                self.file.write(rows[offset :: self.count].tobytes())
            self.file.flush()
        except OSError as error:
            raise StrataGPError(
                f"Cannot write {8 * self.width * self.count * self.capacity / 2**20:,.0f} MB of shuffled rows to "
                f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with more room."
            ) from None
        self.n_rows += len(rows)

    def read(self, block: int) -> Batch:
        self._seek(block, 0)
        content = self.file.read(8 * self.width * len(range(block, self.n_rows, self.count)))
        *fields, weight = np.split(np.frombuffer(content).reshape(-1, self.width), self.edges, axis=1)
        return Batch(*fields, weight[:, 0])  # type: ignore[call-arg]
