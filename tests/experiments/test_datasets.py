"""The loaders, and the real download code against a server on loopback."""

import hashlib
import importlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from stratagp import InputError, StrataGPError, datasets


@pytest.fixture
def server(data_folder, tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests.append(self.path)
            content = served.change((data_folder / self.path[1:]).read_bytes())
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: served.most_bytes])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.change, served.most_bytes, served.status = [], bytes, None, 200
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("STRATAGP_DATA_MIRROR", f"http://127.0.0.1:{served.server_port}")
        monkeypatch.setenv("STRATAGP_CACHE_DIR", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        checksums = importlib.import_module("stratagp.datasets.uci")._SHA256
        monkeypatch.setitem(checksums, "yacht", hashlib.sha256((data_folder / "yacht.txt").read_bytes()).hexdigest())
        yield served
        served.shutdown()


def test_a_file_is_downloaded_once_and_again_if_it_is_damaged(server, data_folder, tmp_path):
    for _ in range(2):
        np.testing.assert_equal(datasets.uci("yacht", 3), datasets.uci("yacht", 3, folder=data_folder))
    assert server.requests == ["/yacht.txt"]
    (tmp_path / "datasets" / "yacht.txt").write_text("1 2 3")
    assert datasets.uci("yacht").X_train.shape == (277, 6)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"change": lambda content: content.replace(b"7", b"8")}, "wrong checksum"),
        ({"most_bytes": 5000}, "Cannot download.*Connection broken"),
        ({"status": 404}, "Cannot download.*404"),
    ],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, fault, message):
    vars(server).update(fault)
    with pytest.raises(StrataGPError, match=message):
        datasets.uci("yacht")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_the_splits_are_the_published_ones(data_folder):
    # The smallest test rows of yacht's splits 0 and 19, as published by Yarin Gal.
    for split, rows in ((0, [1, 7, 22, 37, 50, 68]), (19, [5, 19, 21, 27, 44, 53])):
        data = datasets.uci("yacht", split, folder=data_folder)
        assert sorted(data.X_test[:, 0] / 7)[:6] == rows
        assert sorted(np.r_[data.y_train, data.y_test]) == list(range(6, 308 * 7, 7))


def test_a_wrong_name_split_or_file_is_named(data_folder, tmp_path):
    np.savetxt(tmp_path / "yacht.txt", np.ones((300, 7)))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes((data_folder / "train-labels-idx1-ubyte.gz").read_bytes())
    for call, message in [
        (lambda: datasets.uci("yatch", folder=tmp_path), "The sets are boston"),
        (lambda: datasets.uci("protein", 5, folder=tmp_path), "splits 0 to 4"),
        (lambda: datasets.uci("power", folder=tmp_path), "no file power-plant.txt or power.csv"),
        (lambda: datasets.uci("yacht", folder=tmp_path), "has 300 rows"),
        (lambda: datasets.mnist(folder=tmp_path), "is not that MNIST file"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_mnist_has_pixels_from_0_to_1(data_folder):
    data = datasets.mnist(folder=data_folder)
    assert (data.X_train.shape, data.X_test.shape, data.X_train.max()) == ((200, 784), (100, 784), 240 / 255)
    assert data.y_train[:10].tolist() == list(range(10))


@pytest.mark.parametrize("zipped", [False, True])
def test_rectangles_are_read_from_their_format(tmp_path, zipped):
    data = datasets.generated_rectangles(5, 3)
    for name, part in (("train", data[:2]), ("test", data[2:])):
        np.savetxt(path := tmp_path / f"rectangles_im_{name}.amat", np.column_stack(part), "%.7e")
        if zipped:
            with zipfile.ZipFile(tmp_path / "rectangles_images.zip", "a") as archive:
                archive.write(path, path.name)
            path.unlink()
    for read, written in zip(datasets.rectangles(folder=tmp_path), data, strict=True):
        np.testing.assert_allclose(read, written, rtol=1e-7)


def test_generated_rectangles_follow_the_recipe(monkeypatch):
    fills = iter([1.0, 0.0])
    module = importlib.import_module("stratagp.datasets.rectangles")
    monkeypatch.setattr(module, "_patches", lambda count, _: np.full((count, 28, 28), next(fills)))
    images, tall, _, _ = datasets.generated_rectangles(500, 0)
    height, width = (images.reshape(-1, 28, 28).any(axis=axis).sum(axis=1) for axis in (2, 1))
    assert np.all((images.sum(axis=1) == height * width) & (np.minimum(height, width) >= 10))
    assert np.all((abs(height - width) >= 5) & (abs(images.mean(axis=1) - 0.5) <= 0.25) & (tall == (height > width)))
    assert 0.4 < tall.mean() < 0.6
