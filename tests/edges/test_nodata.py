import dask
import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

from cnnsim import Lattice, Network, Shunting, edges, metrics
from cnnsim.edges import detection, enhancement

Y, X = np.mgrid[:200, :200] - 99.5
RADIUS = np.hypot(X, Y)
RIM = abs(RADIUS - 25) < 3
DISC = np.where(RADIUS < 25, 300, 100) * np.random.default_rng(0).gamma(4, 1 / 4, X.shape)
NOISE = np.random.default_rng(1).normal(size=X.shape)
GAPS = {
    "ragged": (ndimage.gaussian_filter(NOISE, 3) > 0) & (RADIUS > 45),
    "scattered": (NOISE > 1.6) & (RADIUS > 45),
    "round": RADIUS > 70,
}
# A step and its noise, of which the columns from 40 on are to be hidden.
STEP = np.where(np.arange(100) < 20, 100, 160) + 4 * NOISE[:48, :100]
HIDDEN = np.broadcast_to(np.arange(100) >= 40, STEP.shape)


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def bordered(gaps):
    return ndimage.maximum_filter(gaps, 3)


@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize("fill", [-9999, 65535, -3.4e38, np.nan, "mask"])
def test_gaps_leave_the_rim_of_a_disc_and_have_no_outline(gaps, fill):
    gaps = GAPS[gaps]
    image = np.ma.array(DISC + 1e6 * gaps, mask=gaps) if fill == "mask" else np.where(gaps, fill, DISC)
    found = edges.detect(image)
    assert type(found) is np.ndarray
    assert metrics.f_measure(found & RIM, edges.detect(DISC) & RIM) > 0.98
    assert not found[bordered(gaps)].any()
    assert found[~RIM & ~gaps].mean() < 0.002


@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize("fill", [0, 5000, -123456, 1e12])
def test_any_other_constant_leaves_the_rim_too(gaps, fill):
    found = edges.detect(np.where(GAPS[gaps], fill, DISC))
    assert metrics.f_measure(found & RIM, edges.detect(DISC) & RIM) > 0.95


@pytest.mark.parametrize("fill", [-9999, 65535, -3.4e38])
def test_a_clean_disc_keeps_its_rim(fill):
    disc = np.where(RADIUS < 25, 300.0, 100.0)
    found = edges.detect(np.where(GAPS["ragged"], fill, disc))
    assert metrics.f_measure(found & RIM, edges.detect(disc)) > 0.98


@pytest.mark.parametrize("method", ["shunting", "pontecorvo", "adaline", "log", "sobel", "hueckel"])
def test_valid_pixels_that_all_touch_a_gap_are_no_edges(method):
    image = np.full((14, 15), np.nan)
    image[2, 3], image[10, 11] = 1, 5
    assert not edges.detect(image, method).any()


@pytest.mark.parametrize("gaps", GAPS)
def test_even_shading_gets_no_edges_from_its_mirror_image(gaps):
    assert not edges.detect(np.where(GAPS[gaps], np.nan, 200 + X + 0.6 * Y)).any()


@pytest.mark.parametrize("method", detection.METHODS)
def test_every_method_finds_what_it_would_in_the_valid_part_alone(method):
    found, alone = edges.detect(np.where(HIDDEN, np.nan, STEP), method), edges.detect(STEP[:, :40], method)
    assert not found[:, 39:].any()
    assert alone.any()
    assert (found[:, :36] != alone[:, :36]).sum() <= 0.05 * alone.sum()


@pytest.mark.parametrize(
    "method",
    [
        "shunting",
        "pontecorvo",
        "complementary",
        "combination",
        "neighbour-counting",
        "log",
        "sobel",
        "hueckel",
    ],
)
def test_a_dask_array_gives_the_same_map(method):
    image = np.ma.array(STEP, mask=HIDDEN | (NOISE[:48, :100] > 2.3))
    found = edges.detect(da.from_array(image, (48, 50)), method).compute()
    assert type(found) is np.ndarray
    assert found.any()
    np.testing.assert_array_equal(found, edges.detect(image, method))


@pytest.mark.parametrize("method", ["shunting", "pontecorvo", "log", "sobel", "herskovits"])
def test_a_signal_keeps_the_step_outside_its_gap_and_gains_none_across_it(method):
    signal = np.repeat([10, 20, np.nan, 40], 100)
    assert abs(np.flatnonzero(edges.detect(signal, method)).max() - 100) <= 5


def test_a_users_own_methods_see_no_gap():
    class Slope(edges.Detector):
        def strength(self, image):
            return abs(np.gradient(image, axis=1))

        def choose_threshold(self, strength):
            return strength.max() / 2

    net = Network(Shunting(100.0), Lattice(STEP.shape), inhibition=[[1, 0, 1]])
    for method in (Slope(), Slope().strength, net):
        found = edges.detect(np.where(HIDDEN, -9999, np.where(X[:48, :100] < -80, 100, 160)), method)
        assert set(np.nonzero(found)[1]) <= {19, 20}
        assert found.any(axis=1).all()


@pytest.mark.parametrize("method", ["shunting", "sobel", "neighbour-counting"])
def test_the_strength_hides_the_gaps_and_matches_the_map(method):
    image = np.where(HIDDEN, np.nan, STEP)
    strength = edges.detector(method).strength(image)
    np.testing.assert_array_equal(strength.mask, bordered(HIDDEN))
    np.testing.assert_array_equal(strength.data > 1.5, edges.detect(image, method, threshold=1.5))


def test_the_noise_is_that_of_the_valid_pixels():
    assert edges.estimate_noise(np.where(GAPS["round"], np.nan, 2 * NOISE)) == pytest.approx(1.94, rel=0.03)


@pytest.mark.parametrize("method", enhancement.METHODS)
@pytest.mark.parametrize("fill", [np.nan, -9999, 65535])
def test_an_enhancer_treats_a_gap_as_the_outside_and_keeps_its_fill(method, fill):
    image = np.where(HIDDEN, fill, STEP)
    expected = np.hstack([edges.enhance(STEP[:, :40], method), image[:, 40:]])
    np.testing.assert_allclose(edges.enhance(image, method), expected, rtol=1e-9)
    assert edges.enhancer(method).fitted(image).white == STEP[:, :40].max()


def test_an_enhancer_keeps_a_mask_in_memory_and_in_chunks():
    image = np.ma.array(DISC, mask=GAPS["ragged"])
    whole, chunked = edges.enhance(image), edges.enhance(da.from_array(image, 70)).compute()
    for result in (whole, chunked):
        np.testing.assert_array_equal(result.mask, image.mask)
    np.testing.assert_allclose(chunked.compressed(), whole.compressed(), rtol=1e-9)


@pytest.mark.parametrize(
    "image",
    [
        np.where(HIDDEN, 32767, -32768),
        np.where(HIDDEN, 65535, 9000 * (STEP > 130)),
        np.where(HIDDEN, 65535, 200 * STEP),
        np.where(HIDDEN, 1e200, 1e197 * STEP),
        np.ma.asarray(np.where(HIDDEN, 65535, STEP)),
    ],
    ids=["two levels", "drawing", "saturated", "huge", "declared whole"],
)
def test_a_value_that_may_be_data_keeps_its_outline(image):
    assert edges.detect(image)[:, 39:42].any(axis=1).all()


def test_two_fills_are_both_found():
    image = np.where(HIDDEN, np.where(Y[:48, :100] < -80, -9999, 65535), STEP)
    np.testing.assert_array_equal(edges.detect(image), edges.detect(np.where(HIDDEN, np.nan, STEP)))


def test_a_list_of_masked_rows_keeps_its_masks():
    image = np.ma.array(STEP * (1 + HIDDEN), mask=HIDDEN)
    np.testing.assert_array_equal(edges.detect(list(image)), edges.detect(image))


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("image", "message"), [([np.nan] * 2, "none of its 2 pixels"), ([np.nan, 1, np.inf], r"inf at \(2,\)")]
)
def test_no_data_at_all_and_infinity_are_refused(convert, image, message):
    with pytest.raises(ValueError, match=message):
        edges.detect(convert(np.array(image)))


@pytest.mark.parametrize(
    "use",
    [
        edges.prune,
        edges.detector().networks,
        edges.detector("sobel").orientation,
        edges.enhancer().network,
        lambda marks: edges.optimal_alpha(marks, 0.25, radius=5, sigma=3),
        lambda marks: metrics.f_measure(marks, marks.data),
        lambda marks: metrics.roc(1.0 * marks, marks.data),
        lambda marks: metrics.noisy(marks, sigma=1),
    ],
)
def test_a_mask_is_refused_where_it_has_no_meaning(use):
    with pytest.raises(ValueError, match="masked"):
        use(np.ma.array(STEP > 130, mask=HIDDEN))
