"""The convolutional and the autoregressive estimator."""

import numpy as np
import polars as pl
import pytest
from samples import rmse
from sklearn.base import clone

from stratagp import AutoregressiveGPRegressor, DeepGPClassifier, InputError, load, reports
from stratagp.objectives import Batch
from stratagp.training.batches import Batches
from stratagp.training.blocks import Blocks


def bars(count, seed):
    """A short bar, lying or standing, anywhere in a noisy image."""
    generator = np.random.default_rng(seed)
    images, labels = 0.1 * generator.normal(size=(count, 8, 8)), np.arange(count) % 2
    for image, stands, (row, column) in zip(images, labels, generator.integers(6, size=(count, 2)), strict=True):
        image[row : row + 1 + 2 * stands, column : column + 3 - 2 * stands] += 1
    return 255 * images, labels


@pytest.mark.slow
def test_a_shape_is_recognised_wherever_it_is(tmp_path):
    model = DeepGPClassifier(image_shape=(8, 8), hidden_width=4, n_inducing=32, max_steps=400, early_stopping=False)
    model.fit(*bars(120, 0)).save(tmp_path / "m.gp")
    images, labels = bars(200, 1)
    assert model.score(images, labels) > 0.93
    np.testing.assert_array_equal(
        load(tmp_path / "m.gp").predict_proba(images.reshape(200, 64)), model.predict_proba(images)
    )
    assert reports.assess(model, images, labels).frame.shape == (200, 64)
    with pytest.raises(InputError, match=r"shape \(4, 16\)"):
        model.predict(images.reshape(200, 4, 16))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image_shape": (8, 9)}, "72 values"),
        ({"image_shape": 8}, "height, width"),
        ({"image_shape": (8, 8), "inference": "aep"}, "combined"),
    ],
)
def test_image_arguments_are_checked(arguments, message):
    with pytest.raises(InputError, match=message):
        DeepGPClassifier(**arguments).fit(np.eye(64), np.arange(64) % 2)


@pytest.mark.parametrize("patches", [144, 10_000])
def test_a_tile_has_a_bounded_number_of_patches(patches):
    batches = Batches(Blocks.of(Batch.of(np.zeros((5000, 1)), np.zeros(5000))), 5000, 0, patches_per_row=patches)
    assert batches.layout[2] * patches <= 10_000
    assert np.prod(batches.layout) >= 5000


def correlated(count, seed):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-2, 2, (count, 1))
    noise = 0.2 * generator.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], count)
    return x, np.hstack([np.sin(2 * x) + noise[:, :1], 1000 * (np.cos(x) + noise[:, 1:])])


@pytest.fixture(scope="module")
def chained():
    x, y = correlated(250, 0)
    y[:50, 0] = y[50:70, 1] = np.nan
    return AutoregressiveGPRegressor(n_inducing=24).fit(x, pl.DataFrame(y, ["a", "b"]))


def test_joint_samples_recover_the_correlation_of_the_noise(chained):
    samples = chained.predict_distribution(correlated(10, 1)[0]).sample(500)
    assert np.mean([np.corrcoef(own.T)[0, 1] for own in samples.transpose(1, 0, 2)]) == pytest.approx(0.8, abs=0.1)
    assert chained.order_ == ("b", "a")


@pytest.mark.parametrize(("name", "other"), [("a", 1), ("b", 0)])
def test_a_known_output_sharpens_the_other(chained, tmp_path, name, other):
    x, y = correlated(200, 1)
    known = pl.DataFrame({name: y[:, 1 - other]})
    chained.save(tmp_path / "m.gp")
    mean, std = load(tmp_path / "m.gp").predict(x, return_std=True, known=known)
    np.testing.assert_allclose(mean[:, 1 - other], known[name])
    assert rmse(mean[:, other], y[:, other]) < 0.75 * rmse(chained.predict(x)[:, other], y[:, other])
    assert np.std((mean - y)[:, other] / std[:, other]) == pytest.approx(1, abs=0.2)


def test_an_empty_input_widens_the_targets_that_depend_on_it(chained):
    x, y = correlated(200, 1)
    predicted = chained.predict_distribution(np.array([[np.nan], [0]]))
    np.testing.assert_allclose(predicted.std[0], y.std(axis=0), rtol=0.3)
    np.testing.assert_allclose(predicted.sample(2000).std(axis=0), predicted.std, rtol=0.15)
    np.testing.assert_allclose(predicted.mean[1], chained.predict(0 * x[:1])[0])


def test_wrong_outputs_are_refused(chained):
    x, y = correlated(30, 1)
    for known in (y[:, :1], pl.DataFrame({"a": y[:, 0], "c": y[:, 1]}), y[:5]):
        with pytest.raises(InputError, match=r"known must|30 rows"):
            chained.predict(x, known=known)
    for order in ([0, 0], ["y0"], "best"):
        with pytest.raises(InputError, match="order must"):
            clone(chained).set_params(order=order).fit(x, y)
    with pytest.raises(InputError, match="cannot be drawn"):
        chained.sample_functions(1)(x)
