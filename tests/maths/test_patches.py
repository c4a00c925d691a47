"""The patch kernel and the convolutional layer, against plain loops."""

import equinox as eqx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import perturbed

from stratagp import InputError
from stratagp.core.parameters import replace
from stratagp.kernels import RBF, Convolutional, Patches
from stratagp.layers import ConvolutionalLayer, FullPosterior, GPLayer

pytestmark = pytest.mark.usefixtures("float64")


def by_loop(image, patches):
    """Each patch with its top left pixel."""
    image, (height, width), step = image.reshape(patches.image_shape), patches.size, patches.stride
    return [
        (image[row : row + height, column : column + width].ravel(), np.array([row, column]))
        for row in range(0, image.shape[0] - height + 1, step)
        for column in range(0, image.shape[1] - width + 1, step)
    ]


def rbf(a, b, lengthscale):
    return np.exp(-0.5 * np.sum((a - b) ** 2) / lengthscale**2)


@given(st.tuples(*[st.integers(3, 7)] * 2, st.integers(1, 3)), st.tuples(*[st.integers(1, 3)] * 2), st.integers(1, 3))
def test_patches_are_those_of_a_loop(shape, size, stride):
    patches, images = Patches(shape, size, stride), np.arange(2.0 * np.prod(shape)).reshape(2, -1)
    np.testing.assert_array_equal(patches.cut(images), [cut for image in images for cut, _ in by_loop(image, patches)])
    np.testing.assert_array_equal(patches.positions, [place for _, place in by_loop(images[0], patches)])


@pytest.mark.parametrize("reach", [np.inf, 1.5], ids=["plain", "TICK"])
def test_the_kernel_is_a_double_loop_over_patches(reach, monkeypatch):
    monkeypatch.setattr("stratagp.kernels.convolutional._MOST_PAIRS", 250)
    generator, patches = np.random.default_rng(0), Patches((5, 6, 2), (3, 2), stride=2)
    kernel = Convolutional(RBF(3.0), patches, RBF(reach) if reach < np.inf else None)
    kernel = replace(kernel, weights=generator.normal(size=patches.count))
    images, z = generator.normal(size=(3, 60)), generator.normal(size=(4, 14))

    def with_patch(image, patch, place):
        pairs = zip(kernel.weights, by_loop(image, patches), strict=True)
        return sum(weight * rbf(cut, patch, 3.0) * rbf(where, place, reach) for weight, (cut, where) in pairs)

    gram = [
        [kernel.weights @ [with_patch(a, *placed) for placed in by_loop(b, patches)] for b in images] for a in images
    ]
    cross = [[with_patch(image, point[:12], point[12:]) for image in images] for point in z]
    among = [[rbf(a[:12], b[:12], 3.0) * rbf(a[12:], b[12:], reach) for b in z] for a in z]
    got = eqx.filter_jit(
        lambda k, z: (k.gram(images), k.diagonal(images), k.from_inducing(z, images), k.among_inducing.gram(z))
    )(kernel, z if reach < np.inf else z[:, :12])
    for value, expected in zip(got, (gram, np.diag(gram), cross, among), strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-10)


def test_one_patch_of_the_whole_image_gives_the_ordinary_kernel_and_layer():
    base, (x, z) = RBF(2.0, 1.7), np.random.default_rng(0).normal(size=(2, 5, 12))
    patches = Patches((3, 4), (3, 4))
    plain = perturbed(GPLayer(base, z, FullPosterior.start(5, 2)))
    layers = (plain, replace(plain, kernel=Convolutional(base, patches)), ConvolutionalLayer(plain, patches))
    first, *others = eqx.filter_jit(lambda layers: [layer.marginals(x) for layer in layers])(layers)
    np.testing.assert_allclose(others, [first, first], rtol=1e-10)
    np.testing.assert_allclose(*eqx.filter_jit(lambda ks: [k(x, z) for k in ks])([base, layers[1].kernel]), rtol=1e-12)


def test_a_hidden_layer_moves_with_the_image():
    generator, patches = np.random.default_rng(0), Patches((8, 8), (3, 3), stride=2)
    gp = perturbed(GPLayer(RBF(3.0), generator.normal(size=(5, 9)), FullPosterior.start(5, 4)))
    image = generator.normal(size=(8, 8))
    both = np.array([image, np.roll(image, 2, axis=1)]).reshape(2, -1)
    mean = np.reshape(eqx.filter_jit(ConvolutionalLayer(gp, patches).marginals)(both)[0], (2, 3, 3, 4))
    np.testing.assert_allclose(mean[1, :, 1:], mean[0, :, :-1], atol=1e-12)


def test_patches_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="do not fit"):
        Patches((4, 4), (5, 5))
