import numpy as np
import pytest
from scipy import ndimage
from skimage import data, feature

import cnnsim
from cnnsim.edges import Adaline, Canny, Deriche, Differentiator, Hopfield, detect, detector
from cnnsim.edges.comparators.neural import TEMPLATES
from cnnsim.metrics.scenes import bright_side

METHODS = ["differentiator", "deriche", "log", "canny", "adaline", "hopfield"]
PHOTO = data.camera()[60:188, 160:288]
DISC = 1.0 + (np.hypot(*np.mgrid[-48:48, -48:48]) < 30)


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def test_outlines_a_noisy_disc(method):
    found, truth = (
        detect(DISC + np.random.default_rng(0).normal(0, 0.03, DISC.shape), method),
        bright_side(DISC),
    )
    assert (ndimage.distance_transform_edt(~found)[truth] < 2).mean() > 0.95
    assert (ndimage.distance_transform_edt(~truth)[found] < 4).mean() > 0.9


def test_finds_the_rise_and_fall_of_a_signal(method):
    found = np.flatnonzero(detect(np.repeat([1, 3, 1], 30), method))
    gaps = abs(found[:, None] - [29.5, 59.5])
    assert gaps.min(axis=0).max() < 1
    assert gaps.min(axis=1).max() < 3


@pytest.mark.parametrize("gain", [1e-200, 1 / 255, 1e200])
def test_ignores_the_scale_and_offset_of_a_photograph(method, gain):
    found = detect(PHOTO, method)
    assert 0.02 < found.mean() < 0.2
    assert (detect((PHOTO - 500.0) * gain, method) != found).mean() < 1e-3


@pytest.mark.parametrize("shape", [(40,), (20, 30)])
@pytest.mark.parametrize("level", [0, 0.1, -7])
def test_finds_nothing_in_a_constant(method, shape, level):
    assert np.array_equal(detect(np.full(shape, level), method), np.zeros(shape, bool))


@pytest.mark.parametrize("method", ["log", "canny", "adaline", "hopfield"])
def test_finds_next_to_nothing_in_noise(method):
    assert detect(np.random.default_rng(0).normal(size=(128, 128)), method).mean() < 0.003


def test_refuses_infinity(method):
    with pytest.raises(ValueError, match="inf at"):
        detect(np.where(DISC > 1, np.inf, DISC), method)


@pytest.mark.parametrize("method", ["log", "adaline", "hopfield"])
@pytest.mark.parametrize("shape", [(1,), (1, 1), (2, 2)])
def test_takes_tiny_images(method, shape):
    assert np.array_equal(detect(np.ones(shape), method), np.zeros(shape, bool))


@pytest.mark.parametrize("method", ["differentiator", "deriche", "canny"])
def test_refuses_what_is_too_small_for_the_operator(method):
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        detect(np.eye(2), method)


@pytest.mark.parametrize("threshold", [0.6, 2.5])
def test_strength_exceeds_the_threshold_on_the_map(threshold):
    assert np.array_equal(Canny().strength(PHOTO / 255) > threshold, Canny(threshold=threshold)(PHOTO / 255))


def test_canny_is_scikit_images():
    image = PHOTO / 255
    dy, dx = np.gradient(np.pad(ndimage.gaussian_filter(image, 2), 1, mode="edge"))
    high = 8 * 1.5 * np.sqrt(np.mean((dx**2 + dy**2)[1:-1, 1:-1]))
    assert np.array_equal(detect(image, "canny"), feature.canny(image, 2, high / 2, high, mode="reflect"))


@pytest.mark.parametrize("method", ["log", "hopfield"])
def test_marks_just_the_bright_side_of_a_step(method):
    steps = np.tile(np.repeat([1.0, 2, 3, 1], 16), (12, 1))
    assert np.array_equal(detect(steps, method), bright_side(steps))


@pytest.mark.parametrize("method", ["log", "canny", "adaline", "hopfield"])
def test_keeps_dense_stripes_and_passes_over_a_ramp(method):
    stripes = np.tile(np.arange(60) // 5 % 2, (12, 1))
    assert detect(stripes, method)[5].sum() >= 11
    assert not detect(np.tile(np.arange(60), (12, 1)), method).any()


def test_differentiator_approaches_the_derivative():
    x = 0.7 * np.arange(400)
    assert Differentiator(radius=100).respond(np.sin(x))[100:300] == pytest.approx(
        0.7 * np.cos(x[100:300]), abs=0.02
    )


@pytest.mark.parametrize(
    ("alpha", "smooth", "derivative", "peak"),
    [
        (0.5, 0.124989278, -0.25525193, 0.75642535),
        (1.0, 0.249669151, -1.08616127, 0.971966079),
        (1.5, 0.3726386, -2.70481923, 0.997298543),
    ],
)
def test_deriche_constants(alpha, smooth, derivative, peak):
    long, step = Deriche(alpha=alpha, radius=80), np.repeat([0, 1], 100)
    found = long.smoother[80], long.smoother.sum(), long.taps[81] * np.exp(alpha), long.respond(step).max()
    assert found == pytest.approx((smooth, 1, derivative, 1), abs=1e-6)
    assert Deriche(alpha=alpha).respond(step).max() == pytest.approx(peak, abs=1e-6)


def test_deriche_matches_the_gaussian_of_its_radius():
    assert Deriche().rate == pytest.approx(0.97827974, abs=1e-6)


def test_deriche_smooths_along_the_edge():
    method = Deriche(smoothing=True)
    kernel = np.outer(method.smoother, method.taps)
    across, down = (ndimage.convolve(PHOTO / 1, each, mode="nearest") for each in (kernel, kernel.T))
    assert method.responses(PHOTO) == pytest.approx(np.array([across, -across, down, -down]), abs=1e-9)


def test_least_squares_training_gives_the_adaline_templates():
    for template in TEMPLATES.reshape(4, 9):
        patterns = [np.where(template, template, centre) for centre in (-1, 0, 1)]
        assert np.linalg.lstsq(patterns, np.ones(3), rcond=None)[0] == pytest.approx(template / 6)


@pytest.mark.parametrize("matches", [4, 5, 6])
def test_adaline_counts_matching_elements(matches):
    image, band = np.random.default_rng(1).normal(size=(24, 20)), 0.2 * 0.5**2 / 0.4 + 0.4 / 2

    def matched(window):
        levels = np.sign(window - window.mean()) * (abs(window - window.mean()) > band)
        return max((sign * t.ravel() * levels == 1).sum() for t in TEMPLATES for sign in (1, -1))

    expected = ndimage.generic_filter(image, matched, 3, mode="nearest") >= matches
    assert expected.any()
    assert np.array_equal(
        Adaline(amplitude=0.8, noise=0.5, probability=0.2, matches=matches)(image), expected
    )


def test_hopfield_network_is_symmetric_and_descends_its_energy():
    network, drive, start, _ = Hopfield().neurons(PHOTO)
    weights = network.matrix("feedback")
    assert abs(weights - weights.T).max() == 0
    assert not weights.diagonal().any()
    v = np.clip(cnnsim.simulate(network, drive, t_end=20, x0=start).output, 1e-15, 1 - 1e-15)
    leak = network.cell.width / 2 * (v * np.log(v) + (1 - v) * np.log(1 - v))
    energy = (leak - v * drive - v * (weights @ v.T).T / 2).sum(axis=1)
    assert np.diff(energy).max() < 1e-4
    assert energy[-1] < energy[0] - 100


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("log", "sigma", 0),
        ("canny", "threshold", np.nan),
        ("canny", "sigma", 1e9),
        ("canny", "low", 2),
        ("deriche", "alpha", -1),
        ("adaline", "matches", 3),
        ("adaline", "probability", 2),
        ("adaline", "noise", -1),
        ("hopfield", "level", np.nan),
    ],
)
def test_refuses_bad_options(method, option, value):
    with pytest.raises(ValueError, match=option):
        detector(method, **{option: value})
