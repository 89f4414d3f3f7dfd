import numpy as np
import pytest
from scipy import ndimage
from skimage import data, filters

import cnnsim
from cnnsim.edges import Operator, detect, detector
from cnnsim.edges.masks import FAMILIES
from cnnsim.metrics import ideal_edge
from cnnsim.parallel.threads import threads

every_method = pytest.mark.parametrize("method", FAMILIES)
JOIN = {
    "root": lambda g: np.sqrt((g**2).sum(0)),
    "magnitude": lambda g: abs(g).sum(0),
    "maximum": lambda g: abs(g).max(0),
}


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def by_scipy(image, masks):
    origin = [n % 2 - 1 for n in masks.shape[1:]]
    return np.array([ndimage.correlate(image, mask, origin=origin) for mask in masks])


@pytest.mark.parametrize(("method", "square"), [("sobel", 32), ("prewitt", 18), ("roberts", 2)])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (150, 1000)])
def test_agrees_with_scikit_image_up_to_scale_borders_included(method, square, shape):
    image = noise(*shape)
    expected = square**0.5 * getattr(filters, method)(image)
    np.testing.assert_allclose(detector(method).strength(image), expected, atol=1e-13)


@every_method
def test_named_masks_agree_with_scipy(method):
    operator, image = detector(method), noise(150, 1000)
    expected = JOIN[operator.rule](by_scipy(image, operator.masks))
    np.testing.assert_allclose(operator.strength(image), expected, atol=1e-12)


@pytest.mark.parametrize("rule", JOIN)
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 4), (3, 5, 2), (2, 9, 8), (2, 22, 21)])
def test_any_masks_agree_with_scipy(rule, shape):
    masks, image = noise(*shape), noise(20, 30)
    masks[0] = np.outer(masks[0, :, 0], masks[0, 0])
    found = Operator(masks=masks, rule=rule).strength(image)
    np.testing.assert_allclose(found, JOIN[rule](by_scipy(image, masks)), atol=1e-12)


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("compass", [[1, -1, -1], [1, -2, -1], [1, 1, 1]]),
        ("kirsch", [[3, -5, -5], [3, 0, -5], [3, 3, 3]]),
        ("3-level", [[0, -1, -1], [1, 0, -1], [1, 1, 0]]),
        ("5-level", [[0, -1, -2], [1, 0, -1], [2, 1, 0]]),
    ],
)
def test_templates_turn_as_in_figure_2_4(method, second):
    assert detector(method).masks[1].tolist() == second


def test_extended_masks_have_the_covariance_of_equation_6_1():
    masks = detector("3-level", size=7).masks.reshape(4, -1)
    assert (masks @ masks.T)[:2].tolist() == [[42, 24, 0, -24], [24, 42, 24, 0]]


@pytest.mark.parametrize(
    ("method", "size", "printed", "ratio"),
    [
        ("3-level", 7, 21.0, 3.24037035),
        ("argyle", None, 19.39, 3.11397882),
        ("polynomial", None, 18.74, 3.06134585),
        ("macleod", None, 18.07, 3.00542118),
        ("pyramid", None, 17.52, 2.95932015),
    ],
)
def test_table_6_1(method, size, printed, ratio):
    operator = detector(method, size=size)
    found = operator.strength(ideal_edge(7))[3, 3] / np.linalg.norm(operator.masks[0])
    assert found == pytest.approx(ratio, abs=1e-6)
    assert 2 * found**2 == pytest.approx(printed, abs=0.0051)


@every_method
@pytest.mark.parametrize("eighths", range(-3, 5))
def test_orientation_points_from_dark_to_bright(method, eighths):
    operator, angle = detector(method), eighths * np.pi / 4
    centre = (operator.size - 1) // 2
    found = operator.orientation(ideal_edge(operator.size, angle=angle))[centre, centre]
    assert np.exp(1j * found) == pytest.approx(np.exp(1j * angle), abs=1e-9)
    assert -np.pi < found <= np.pi


def test_orientation_of_a_ramp_is_exact_for_masks_that_are_not_orthogonal():
    masks = [[[0, 0, 0], [-1, 0, 1], [0, 0, 0]], [[0, 0, 3], [0, 0, 0], [-3, 0, 0]]]
    rows, columns = np.indices((3, 3))
    assert Operator(masks=masks).orientation(2 * columns - rows)[1, 1] == pytest.approx(np.arctan(0.5))


@pytest.mark.parametrize(("adaptive", "alphas"), [("mean", (1, 0)), ("rms", (0, 1)), ((0.2, 3), (0.2, 3))])
@pytest.mark.parametrize("size", [3, 7])
def test_adaptive_thresholds_follow_equations_6_8_to_6_10(adaptive, alphas, size):
    image, window = abs(noise(20, 30)), np.ones((size, size))
    level = alphas[0] * ndimage.correlate(image, window) ** 2 + alphas[1] * ndimage.correlate(
        image**2, window
    )
    expected = detector("prewitt", size=size).strength(image) / np.sqrt(level)
    np.testing.assert_allclose(detector("prewitt", size=size, adaptive=adaptive).strength(image), expected)


def test_adaptive_threshold_treats_dark_and_bright_steps_alike():
    signal = np.repeat([1, 2, 100, 200], 10)
    assert np.flatnonzero(detect(signal, "sobel", adaptive="mean", threshold=0.2)).tolist() == [
        *(9, 10, 19, 20, 29, 30)
    ]


@every_method
@pytest.mark.parametrize("adaptive", [None, "rms"])
def test_a_constant_image_has_no_strength_and_no_edges(method, adaptive):
    for image in (np.full((9, 12), 0.1), np.zeros((3, 3)), [[7.3]]):
        assert not detector(method, adaptive=adaptive).strength(image).any()
        assert not detect(image, method, adaptive=adaptive).any()


@pytest.mark.parametrize("method", ["prewitt", "argyle", "pyramid"])
@pytest.mark.parametrize("size", [5, 15, 25])
def test_flat_regions_beside_an_edge_have_no_strength_at_all(method, size):
    strength = detector(method, size=size).strength(np.tile(np.repeat([0.1, 0.7], 100), (90, 1)))
    assert np.flatnonzero(strength.any(axis=0)).tolist() == list(range(100 - size // 2, 100 + size // 2))


@every_method
def test_default_map_ignores_scale_and_type(method):
    photo = data.camera()[::4, ::4]
    found = detect(photo, method)
    assert 0.02 < found.mean() < 0.12
    for other in (photo.astype(np.float32), photo * 1e-200, photo * -1e200, photo + 1e6, photo.tolist()):
        assert np.array_equal(detect(other, method), found)


@every_method
def test_default_threshold_keeps_out_noise_and_finds_a_step_in_a_small_image(method):
    assert detect(noise(128, 128), method).mean() < 0.02
    found = detect(np.tile(np.repeat([0, 1], 4), (8, 1)), method)
    assert found[:, 3].all()
    assert not found[:, [0, 7]].any()


@every_method
def test_strength_looks_no_further_than_its_reach(method):
    operator, image = detector(method, adaptive="mean"), noise(30, 30)
    r = operator.reach
    part = operator.strength(image[10 - r : 20 + r, 10 - r : 20 + r])
    np.testing.assert_allclose(part[r:-r, r:-r], operator.strength(image)[10:20, 10:20], rtol=1e-12)


def test_threads_do_not_change_the_result():
    with threads(1):
        alone = detector("kirsch").strength(noise(600, 1000))
    with threads(3):
        assert np.array_equal(detector("kirsch").strength(noise(600, 1000)), alone)


def test_options_of_an_operator_can_be_replaced():
    assert detector(detector("prewitt"), size=5) == detector("prewitt", size=5) != detector("prewitt")
    assert cnnsim.edges.detector(Operator(masks=[[1, -1]]), rule="maximum").rule == "maximum"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: detector("sobel", size=5), "only size 3"),
        (lambda: detector("prewitt", size=4), "odd number"),
        (lambda: detector("pyramid", size=10001), "odd number from 3 to 63"),
        (lambda: detector("sobel", rule="sum"), "unknown rule"),
        (lambda: detector("pyramid", spread=2), "has none"),
        (lambda: detector("argyle", spread=0), "must lie between"),
        (lambda: detector("sobel", adaptive=(0, 0)), "not both zero"),
        (lambda: Operator(masks=[1, -1]), "rows × columns"),
        (lambda: Operator(masks=np.zeros((3, 3))), "largest weight"),
        (lambda: Operator(masks=[[1, -2, 1]]).orientation(noise(4, 4)), "no orientation"),
        (lambda: detect(np.array([[0, np.inf]]), "sobel"), r"inf at \(0, 1\)"),
        (lambda: detect(np.array([[0, 1e308]]), "sobel"), "overflow"),
        (lambda: detect(np.zeros((4, 4, 3), np.uint8), "sobel"), "make it grey"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
