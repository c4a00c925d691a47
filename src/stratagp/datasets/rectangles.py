"""The Rectangles-Images data set (Larochelle et al. 2007), whose task is to tell tall rectangles from wide ones."""

import zipfile

import numpy as np
from jaxtyping import Float
from sklearn.datasets import load_sample_images

from stratagp.common.errors import InputError
from stratagp.datasets.files import Folder, Remote, Split, locate

_ARCHIVE = Remote(
    "rectangles_images.zip",
    "http://www.iro.umontreal.ca/~lisa/icml2007data/rectangles_images.zip",
    "sha1:2700ba92129ae195e93070d8b27f830323573a57",
)
_MEMBERS = ("rectangles_im_train.amat", "rectangles_im_test.amat")
_SIDE = 28
_LEAST_PATCH_STD = 0.05


def rectangles(*, folder: Folder = None) -> Split:
    """Load the published Rectangles-Images data set.

    Args:
        folder: a folder that holds rectangles_images.zip, or the two .amat files from it. With None, the archive is
            downloaded and cached.

    Returns:
        12,000 training rows and 50,000 test rows of 784 pixels, with labels 0 and 1.
    """
    path, parts = locate(_ARCHIVE, folder, _MEMBERS[:1]), []
    for name in _MEMBERS:
        try:
            with (zipfile.Path(path, name) if path.suffix == ".zip" else path.with_name(name)).open() as file:
                table = np.loadtxt(file, ndmin=2)
            if table.shape[1] != _SIDE**2 + 1 or not np.isin(table[:, -1], (0, 1)).all():
                raise ValueError("a line must hold 784 pixels and then 0 or 1")
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read {name} from {path}: {error}") from None
        parts += [table[:, :-1], table[:, -1].astype(np.int64)]
    return Split(*parts)


def _patches(count: int, generator: np.random.Generator) -> Float[np.ndarray, "count side side"]:
    """Cut random grey patches from scikit-learn's two sample photographs, rejecting nearly uniform ones."""
    photographs = np.stack(load_sample_images().images).mean(axis=3) / 255
    windows = np.lib.stride_tricks.sliding_window_view(photographs, (_SIDE, _SIDE), axis=(1, 2))
    patches, missing = np.empty((count, _SIDE, _SIDE)), np.arange(count)
    while len(missing):
        patches[missing] = windows[tuple(generator.integers(size, size=len(missing)) for size in windows.shape[:3])]
        missing = missing[patches[missing].std(axis=(1, 2)) < _LEAST_PATCH_STD]
    return patches


def generated_rectangles(n_train: int = 12_000, n_test: int = 50_000, *, seed: int = 0) -> Split:
    """Generate images in the manner of Rectangles-Images, with no download.

    Each rectangle is filled with one patch of a photograph, and its background with another. The photographs differ
    from the original ones, so results are not comparable with published figures.

    Args:
        n_train: the number of training images.
        n_test: the number of test images.
        seed: the seed of the random shapes and patches.

    Returns:
        Rows of 784 pixels from 0 to 1, with the label 1 for a tall rectangle and 0 for a wide one.
    """
    generator, count = np.random.default_rng(seed), n_train + n_test
    sides = range(10, _SIDE + 1)
    shapes = [(h, w) for h in sides for w in sides if abs(h - w) >= 5 and 0.25 <= h * w / _SIDE**2 <= 0.75]
    size = generator.choice(shapes, count)
    along = np.arange(_SIDE) - generator.integers(_SIDE - size + 1)[..., None]
    rows, columns = ((along >= 0) & (along < size[..., None])).transpose(1, 0, 2)
    images = np.where(rows[:, :, None] & columns[:, None], _patches(count, generator), _patches(count, generator))
    X, y = images.reshape(count, -1), (size[:, 0] > size[:, 1]).astype(np.int64)
    return Split(X[:n_train], y[:n_train], X[n_train:], y[n_train:])
