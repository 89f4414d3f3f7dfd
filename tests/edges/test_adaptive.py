import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import circle_perimeter
from skimage.feature import canny
from skimage.morphology import thin

import cnnsim
from cnnsim import edges, metrics
from cnnsim.edges.default.adaptive import contrast_maps
from cnnsim.edges.default.noise_law import noise_law
from cnnsim.metrics.scenes import bright_side


def speckled(seed, looks=4, shape=(256, 256)):
    scene = metrics.polygons(shape, seed=seed)
    return metrics.noisy(scene.image, "speckle", looks=looks, seed=seed), scene.truth


def test_untuned_it_beats_canny_on_the_logarithm_with_the_best_of_many_settings():
    ours = theirs = 0
    for seed in range(3):
        image, truth = speckled(seed, looks=1)
        ours += metrics.f_measure(edges.detect(image), truth)
        settings = [(sigma, high) for sigma in (2.5, 3.5) for high in (0.88, 0.93, 0.96)]
        maps = (canny(np.log(image), s, high - 0.1, high, use_quantiles=True) for s, high in settings)
        theirs += max(metrics.f_measure(found, truth) for found in maps)
    assert ours > theirs


@pytest.mark.parametrize("seed", range(3))
def test_a_clean_scene_gives_its_boundaries(seed):
    scene = metrics.polygons(seed=seed)
    assert metrics.f_measure(edges.detect(scene.image), scene.truth) > 0.98


@pytest.mark.parametrize("factor", [1e-200, 1e-9, 3.7, 255, 1e200, -1])
@pytest.mark.parametrize("image", [speckled(0)[0], metrics.polygons().image, cnnsim.sample_image()])
def test_the_map_ignores_the_scale(image, factor):
    assert np.array_equal(edges.detect(image * factor), edges.detect(image))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(10, 1, n),
        lambda rng, n: rng.normal(0, 1, n),
        lambda rng, n: rng.random(n),
        lambda rng, n: rng.gamma(1, 1, n),
        lambda rng, n: rng.poisson(0.3, n),
        lambda rng, n: ndimage.gaussian_filter(rng.normal(10, 1, n), 1),
        lambda rng, n: rng.normal(np.linspace(0, 50, n[-1]), 1, n),
        lambda rng, n: rng.normal(100, np.linspace(1, 5, n[-1]), n),
    ],
    ids=["gaussian", "zero mean", "uniform", "speckle", "counts", "correlated", "ramp", "uneven"],
)
@pytest.mark.parametrize("shape", [(384, 384), (5000,)])
def test_noise_alone_gives_next_to_nothing(rng, draw, shape):
    assert edges.detect(draw(rng, shape)).mean() < (0.002 if len(shape) == 2 else 0.004)


@pytest.mark.parametrize("noise", ["speckle", "gaussian"])
def test_a_black_region_has_its_outline_and_nothing_else(noise):
    image = metrics.noisy(np.ones((128, 128)), noise, sigma=0.3, seed=0)
    image[:, :90] = 0
    found = edges.detect(image)
    assert (found[:, 88:92].sum(axis=1) == 1).all()
    assert found.sum() < 128 + 10


@pytest.mark.parametrize(
    "draw",
    [
        lambda n, g: (100 + 0.25 * n).round(),
        lambda n, g: (n - 1).clip(0),
        lambda n, g: (5 * n - 8).clip(0).round(),
        lambda n, g: ndimage.uniform_filter(g, 3),
        lambda n, g: ndimage.uniform_filter(g, 5),
        lambda n, g: np.kron(g, np.ones((2, 2))),
        lambda n, g: np.kron(g, np.ones((3, 3))),
    ],
    ids=["rounded", "clipped", "both", "boxcar 3", "boxcar 5", "doubled", "trebled"],
)
def test_processed_noise_gives_little(rng, draw):
    assert edges.detect(draw(rng.normal(size=(256, 256)), rng.gamma(1, 1, (256, 256)))).mean() < 0.005


@pytest.mark.parametrize("noise", [0, 0.005, 0.05])
@pytest.mark.parametrize("blur", [1, 2, 3, 5])
def test_a_blurred_edge_gives_one_line(rng, blur, noise):
    disc = 0.2 + 0.6 * (np.hypot(*np.mgrid[-128:128, -128:128]) < 70)
    image = rng.normal(ndimage.gaussian_filter(disc, blur), noise)
    assert metrics.f_measure(edges.detect(image), bright_side(disc)) > (0.9 if blur * noise > 0.2 else 0.95)
    assert edges.detect(ndimage.gaussian_filter1d(np.repeat([1.0, 3], 100), blur)).sum() == 1


@pytest.mark.parametrize("spoil", ["missing", "huge", "town", "points"])
def test_outliers_do_not_hide_distant_edges(rng, spoil):
    image, truth = speckled(5)
    before = metrics.f_measure(edges.detect(image)[100:], truth[100:])
    if spoil == "town":
        image[:70, :150] *= 1e4
    elif spoil == "points":
        image.flat[rng.choice(70 * 256, 60)] = 1e4
    else:
        image[:70] = -9999 if spoil == "missing" else -3e38
    assert metrics.f_measure(edges.detect(image)[100:], truth[100:]) > before - 0.02


@pytest.mark.parametrize("blur", [0, 0.5])
def test_a_line_drawing_is_not_taken_for_noise(blur):
    image = np.ones((200, 200))
    for radius in range(20, 100, 20):
        image[circle_perimeter(100, 100, radius)] = 0
    found = edges.detect(ndimage.gaussian_filter(image, blur))
    assert (ndimage.distance_transform_edt(~found)[image == 0] <= 3).mean() > 0.95


def test_a_disc_gives_one_closed_thin_line(rng):
    radius = np.hypot(*(np.indices((128, 128)) - 63.5))
    found = edges.detect(np.where(radius < 40, 3.0, 1.0) * rng.gamma(8, 1 / 8, radius.shape))
    assert ndimage.label(~found)[1] == 2
    assert thin(found).sum() > 0.98 * found.sum()
    assert np.mean(abs(radius[found] - 40) < 2) > 0.95


@pytest.mark.parametrize("shape", [(6,), (200,), (1, 50), (3, 8), (64, 64)])
def test_a_step_is_marked_on_its_bright_side_up_to_the_border(shape):
    image, truth = metrics.step(shape)
    assert np.array_equal(edges.detect(image), truth)
    assert np.array_equal(edges.detect(np.flip(image.T)), np.flip(truth.T))


@pytest.mark.parametrize("image", [np.zeros((9, 9)), np.full((40, 40), 0.1), [[3]], np.arange(300.0) / 7])
def test_flat_images_and_ramps_have_no_edges(image):
    assert not edges.detect(image).any()


def test_a_small_step_on_a_large_offset_is_found(rng):
    image, truth = metrics.step((64, 64), mean=1, contrast=0.5)
    assert metrics.f_measure(edges.detect(1e9 + image + rng.normal(0, 0.1, image.shape)), truth) > 0.95


def test_a_fine_chequerboard_is_not_taken_for_noise(rng):
    image = 1.0 + (np.indices((96, 96)) // 8).sum(axis=0) % 2
    found = edges.detect(image + rng.normal(0, 0.02, image.shape))
    assert (found[7:-1:8, 4::8] ^ found[8::8, 4::8]).all()


def test_strength_is_the_step_in_units_of_the_noise():
    image, truth = metrics.step((200, 200), mean=100, contrast=0.1)
    noisy = metrics.noisy(image, sigma=2, seed=0)
    assert np.median(edges.detector().strength(noisy)[truth]) == pytest.approx(10, rel=0.1)
    assert not edges.detect(noisy, threshold=15).any()


@pytest.mark.parametrize(("added", "factor"), [(0.02, 0), (0, 0.25), (0.02, 0.1)])
def test_the_noise_law_is_recovered(rng, added, factor):
    clean = metrics.polygons((512, 512), seed=1).image
    law = noise_law(rng.normal(clean, added + factor * clean))
    for level in (0.04, 0.2, 0.9):
        assert law.sigma(level) == pytest.approx(added + factor * level, rel=0.15)


def test_the_front_end_is_the_simulator_s_shunting_cell():
    image, _ = speckled(0, shape=(24, 31))
    law = noise_law(image)
    maps = contrast_maps(image, law, 0)
    north, south, west, east = (cnnsim.settle(*pair).state for pair in edges.detector().networks(image))
    along, across = west[:, 1:] - east[:, :-1], north[1:] - south[:-1]
    assert law.gain * maps[0][:, 1:-1] == pytest.approx((along[:, 1:] + along[:, :-1]) / 2, abs=1e-5)
    assert law.gain * maps[1][1:-1] == pytest.approx((across[1:] + across[:-1]) / 2, abs=1e-5)


def test_strips_leave_no_seam():
    image = np.tile(cnnsim.sample_image(), (4, 1))
    with cnnsim.threads(1):
        whole = edges.detect(image)
    with cnnsim.threads(3):
        assert np.array_equal(edges.detect(image), whole)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ([[1, np.inf]], {}, r"inf at \(0, 1\)"),
        (np.ones((8, 8, 3)), {}, "make it grey"),
        (np.ones(9), {"scales": 100}, "scales"),
        (np.ones(9), {"signifcance": 2}, "did you mean 'significance'"),
        (np.ones(9), {"threshold": np.nan}, "threshold"),
    ],
)
def test_bad_input_is_refused_by_name(image, options, message):
    with pytest.raises(ValueError, match=message):
        edges.detect(image, **options)


def test_two_scales_may_be_almost_equal():
    assert edges.detect(np.tile(np.repeat([1, 2], 20), (40, 1)), scales=(1.2, 1.205))[:, 20].all()
