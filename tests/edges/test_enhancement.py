import numpy as np
import pytest
from scipy import ndimage

import cnnsim
from cnnsim.edges import enhance, enhancer, optimal_alpha, optimal_n
from cnnsim.edges.enhancement import METHODS
from cnnsim.io.images import sample_image
from cnnsim.metrics import edge_enhancement_product

STEP = np.repeat([7.5, 12.5], 100)
VARIANTS = [enhancer(name) for name in METHODS] + [enhancer(iterations=3, smoothing=True)]
every_method = pytest.mark.parametrize("method", VARIANTS, ids=[*METHODS, "recurrent"])


def test_the_decay_at_a_step_is_that_of_equation_9_7():
    decay = enhancer(radius=5).network(STEP).cell.decay
    np.testing.assert_allclose(decay[95:105], 9.68245837, atol=1e-6)
    np.testing.assert_allclose(decay[[0, -1]], [7.5, 12.5])


@pytest.mark.parametrize(
    ("iterations", "decay", "product"),
    [(1, 9.68245837, 1), (2, 0, 0.365062919), (2, 1, 0.320321892), (2, 9.68, 0.105390806)],
)
def test_the_array_has_the_product_of_section_9_4(iterations, decay, product):
    state = enhancer(radius=5, decay=decay, iterations=iterations).response(STEP)
    assert edge_enhancement_product(state, STEP, radius=20) == pytest.approx(product, abs=1e-6)


@pytest.mark.parametrize(
    ("mean", "c", "r", "sigma", "alpha"),
    [
        (10, 0.25, 5, 1, 0.0183335155),
        (10, 0.25, 5, 3, 0.0328271261),
        (10, 0.25, 5, 10, 0.288260633),
        (100, 0.5, 2, 60, 0.00713316937),
    ],
)
def test_the_optimal_alpha_doubles_a_step(mean, c, r, sigma, alpha):
    assert optimal_alpha(mean, c, radius=r, sigma=sigma) == pytest.approx(alpha, rel=1e-6)
    step = mean * np.repeat([1 - c, 1 + c], 20)
    sharp = enhance(step, "gradient-like", radius=r, sigma=sigma, alpha=alpha, clip=False)
    assert sharp[20] - sharp[19] == pytest.approx(4 * c * mean)


@pytest.mark.parametrize(
    ("c", "r", "optima"),
    [
        (0.25, 5, [2.11263236, 2.33058423, 0.670547697]),
        (0.1, 5, [2.10207294, 2.19827058, 0.761147737]),
        (0.5, 5, [2.14573277, 2.48350148, 0.568074068]),
        (0.25, 2, [2.2665482, 2.48913823, 0.657980358]),
    ],
)
def test_the_optimal_n_of_each_transform(c, r, optima):
    found = [optimal_n(name, c, radius=r) for name in ("tanh", "log", "power")]
    np.testing.assert_allclose(found, optima, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("c", "radius"), [(1e-4, 1), (0.25, 5), (-0.9, 2), (1, 1), (0.99, 30)])
def test_every_method_doubles_a_step_of_any_contrast(method, c, radius):
    sharp = enhance(np.repeat([1 - c, 1 + c], 100), method, radius=radius, clip=False)
    assert sharp[100] - sharp[99] == pytest.approx(4 * c, rel=1e-4)
    np.testing.assert_allclose(sharp[[0, -1]], [1 - c, 1 + c], atol=1e-12)


@pytest.mark.parametrize("iterations", [1, 4])
@pytest.mark.parametrize("shape", [(20, 31), (2, 3), (1, 9), (40,)])
def test_the_picture_follows_equation_9_6_up_to_the_border(rng, shape, iterations):
    u = rng.uniform(0.1, 1, shape)
    u /= u.max()
    a, size = np.sqrt(ndimage.minimum_filter(u, 7) * ndimage.maximum_filter(u, 7)), 7**u.ndim
    x = flat = u
    for _ in range(iterations):
        x, flat = u / (a + (size * ndimage.uniform_filter(x, 7) - x) / (size - 1)), u / (a + flat)
    method = enhancer(iterations=iterations, clip=False)
    np.testing.assert_allclose(method.response(u), x)
    np.testing.assert_allclose(method(u), u + 2 * u * (1 - flat / x), atol=1e-12)


def test_the_network_settles_at_the_response_and_can_be_fabricated(rng):
    u, method = rng.uniform(1, 9, (8, 8)), enhancer(radius=1)
    net = method.network(u)
    np.testing.assert_allclose(cnnsim.settle(net, u).state, method.response(u), rtol=1e-6)
    chip = cnnsim.hardware.fabricate(net, mismatch={"decay": 0.02}, seed=1)
    assert 0.003 < np.std(cnnsim.settle(chip, u).state / method.response(u)) < 0.02


def test_ngspice_settles_at_the_response(ngspice):
    signal, method = STEP[94:106], enhancer(radius=2)
    run = cnnsim.spice.simulate(method.network(signal), signal, t_end=2.0)
    np.testing.assert_allclose(run.state[-1], method.response(signal), rtol=1e-4)


def test_a_photograph_gets_sharper_and_keeps_its_tones():
    photo = sample_image()
    sharp = enhance(photo)
    assert np.abs(ndimage.laplace(sharp)).mean() > 1.6 * np.abs(ndimage.laplace(photo)).mean()
    assert np.abs(ndimage.gaussian_filter(sharp - photo, 8)).mean() < 0.005
    assert 0 <= sharp.min() < sharp.max() <= photo.max()
    np.testing.assert_allclose(enhance(np.rint(255 * photo).astype(np.uint8)), 255 * sharp, atol=1e-9)


@every_method
@pytest.mark.parametrize("scale", [1e-200, 255, 1e200])
def test_the_result_scales_with_the_input(rng, method, scale):
    image = rng.random((12, 15))
    np.testing.assert_allclose(method(scale * image) / scale, method(image), atol=1e-9)


@every_method
@pytest.mark.parametrize("shape", [(1,), (1, 1), (2, 3), (30, 30)])
@pytest.mark.parametrize("level", [0, 0.3])
def test_flat_input_is_unchanged(method, shape, level):
    np.testing.assert_allclose(method(np.full(shape, level)), level, rtol=1e-12)


@every_method
def test_black_stays_black_around_a_bright_patch(rng, method):
    image = np.pad(rng.random((5, 5)), 15)
    sharp = method(image)
    assert sharp.max() > 0.5
    sharp[12:-12, 12:-12] = 0
    assert not sharp.any()


@every_method
def test_a_pixel_depends_only_on_white_and_those_within_reach(rng, method, monkeypatch):
    image = rng.random((450, 40))
    whole, local, reach = method(image), method.fitted(image), method.reach
    piece = local(image[100 - reach : 110 + reach, 15 - reach : 20 + reach])
    np.testing.assert_allclose(piece[reach:-reach, reach:-reach], whole[100:110, 15:20], atol=1e-9)
    monkeypatch.setattr("cnnsim.edges.enhancement._TILE", 1)
    np.testing.assert_allclose(method(image), whole, atol=1e-9)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ([1, np.inf], {}, "inf"),
        ([1, -2], {}, "cannot be negative, got -2"),
        (np.ones((4, 4, 3)), {}, "grey"),
        (STEP, {"method": "tan"}, "did you mean 'tanh'"),
        (STEP, {"sigma": 1}, "unknown option"),
        (STEP, {"radius": 101}, "at most 100"),
        (STEP, {"iterations": 0}, "iterations"),
        (STEP, {"decay": -1}, "decay"),
        (STEP, {"clip": "no"}, "clip"),
        (STEP, {"method": "power", "n": 0}, "n: must be positive"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        enhance(image, **options)
