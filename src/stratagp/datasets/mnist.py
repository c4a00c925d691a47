"""The MNIST digits (LeCun, Cortes and Burges 1998)."""

import gzip
import zlib

import numpy as np
from jaxtyping import UInt8

from stratagp.common.errors import InputError
from stratagp.datasets.files import Folder, Remote, Split, locate

_ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_SHA256 = {
    "train-images-idx3-ubyte": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}


def _read_idx(name: str, folder: Folder) -> UInt8[np.ndarray, "rows *pixels"]:
    """Read one of MNIST's files, which are in the IDX format and may be gzipped."""
    path = locate(Remote(f"{name}.gz", f"{_ADDRESS}{name}.gz", f"sha256:{_SHA256[name]}"), folder, [name])
    n_axes = 3 if "images" in name else 1
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(content, ">i4", 1 + n_axes)
        if magic != 2048 + n_axes:
            raise ValueError(f"it starts with {magic}")
        return np.frombuffer(content, np.uint8, offset=4 * (1 + n_axes)).reshape(shape)
    except (EOFError, gzip.BadGzipFile, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not that MNIST file: {error}") from None


def mnist(*, folder: Folder = None) -> Split:
    """Load the MNIST handwritten digits.

    Args:
        folder: a folder that holds the four IDX files, gzipped or not. With None, they are downloaded and cached.

    Returns:
        60,000 training rows and 10,000 test rows of 784 pixels from 0 to 1, with their digits as targets.
    """
    arrays = [_read_idx(name, folder) for name in _SHA256]
    parts = []
    for images, labels in (arrays[:2], arrays[2:]):
        if len(images) != len(labels):
            raise InputError(f"The MNIST files do not match: {len(images):,} images have {len(labels):,} labels.")
        parts += [images.reshape(len(images), -1) / 255, labels.astype(np.int64)]
    return Split(*parts)
