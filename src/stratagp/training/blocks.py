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
    """Return a checksum of each column, which changes if a cell changes or the rows are reordered.

    It is a weighted sum and not a hash, so that differences in rounding hardly change it.
    """
    signs = np.cos(np.arange(first_row, first_row + len(batch.x)) * 2.399963)
    return np.hstack([signs @ field for field in batch])


@dataclass(frozen=True)
class Blocks:
    """This process's training rows, in blocks that are loaded one at a time.

    Each block is a random sample of the rows, weighted to represent all of them.
    """

    load: Callable[[int], Batch]
    n_blocks: int
    most_rows: int  # The most rows in one block.
    total_weight: float
    digest: Callable[[], Float[np.ndarray, " columns"]]
    processes: ProcessGroup = ALONE

    @classmethod
    def of(cls, data: Batch, processes: ProcessGroup = ALONE) -> "Blocks":
        """Hold a table that is in memory as a single block."""
        return cls(lambda _: data, 1, len(data.x), float(data.weight.sum()), lambda: _digest(data, 0), processes)

    @classmethod
    def shuffled(cls, pieces: Iterable[Batch], most_rows: int, seed: int, processes: ProcessGroup = ALONE) -> "Blocks":
        """Shuffle a stream of at most `most_rows` rows into blocks in a temporary file.

        The rows of each piece are spread evenly over all blocks, so the order of the stream does not matter.
        """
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
    """A temporary file of `count` blocks, in which row j is stored at position j // count of block j % count.

    The file has no name, so the system removes it when the process ends.
    """

    def __init__(self, example: Batch, most_rows: int) -> None:
        *self.edges, self.width = np.cumsum([field.shape[1] for field in example[:-1]] + [1]).tolist()
        self.count = -(-most_rows * self.width // _BLOCK_CELLS)
        self.capacity, self.n_rows = -(-most_rows // self.count), 0
        self.file = tempfile.TemporaryFile(prefix="stratagp-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def _seek(self, block: int, place: int) -> None:
        self.file.seek(8 * self.width * (block * self.capacity + place))

    def deal(self, rows: Float[np.ndarray, "rows width"]) -> None:
        """Append the rows to the blocks in rotation."""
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
        """Read one block back as a `Batch`."""
        self._seek(block, 0)
        content = self.file.read(8 * self.width * len(range(block, self.n_rows, self.count)))
        *fields, weight = np.split(np.frombuffer(content).reshape(-1, self.width), self.edges, axis=1)
        return Batch(*fields, weight[:, 0])  # type: ignore[call-arg]
