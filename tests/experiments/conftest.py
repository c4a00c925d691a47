import gzip

import numpy as np
import pytest
from sklearn.datasets import load_digits


@pytest.fixture(scope="module")
def data_folder(tmp_path_factory):
    """Made-up files in the formats of MNIST and of two UCI sets."""
    folder, generator, digits = tmp_path_factory.mktemp("data"), np.random.default_rng(0), load_digits()
    images = np.pad(np.kron(digits.images, np.ones((3, 3))), ((0, 0), (2, 2), (2, 2))) * 15
    for part, rows in (("train", slice(200)), ("t10k", slice(200, 300))):
        for name, array in (("images-idx3", images[rows]), ("labels-idx1", digits.target[rows])):
            content = np.array([2048 + array.ndim, *array.shape], ">i4").tobytes() + array.astype("u1").tobytes()
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    x = generator.normal(size=(768, 8))
    np.savetxt(folder / "energy.csv", np.c_[x, x[:, 0] + 0.1 * x[:, 1]], delimiter=",", header="a header", comments="")
    np.savetxt(folder / "yacht.txt", np.arange(308 * 7).reshape(308, 7))
    return folder
