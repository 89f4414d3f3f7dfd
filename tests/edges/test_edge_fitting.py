import numpy as np
import pytest

from cnnsim.edges import EdgeFit, Fourier, Herskovits, Hueckel, Operator, detect, detector
from cnnsim.metrics import ideal_edge
from cnnsim.reproduce.abdou.chapter7 import ROTATED_LINE

FITS = ["edge-fit", "hueckel", "herskovits"]
every_method = pytest.mark.parametrize("method", [*FITS, "fourier"])
UP, RIGHT = np.mgrid[2:-3:-1, -2:3]
NOISE = np.random.default_rng(7).normal(size=(150, 60))


def turned_by(a, b):
    return abs(np.angle(np.exp(1j * (a - b))))


def test_ramps_have_the_norms_of_eqs_7_10c_7_18b_and_7_19b():
    assert (EdgeFit().ramps(1) ** 2).sum(axis=(2, 3)).tolist() == [[6, 18, 28]]
    assert (EdgeFit().ramps() ** 2).sum(axis=(2, 3)).tolist() == [[42, 126, 196], [33, 79, 98]] * 2


@pytest.mark.parametrize("size", [5, 7, 9])
@pytest.mark.parametrize("ndim", [1, 2])
def test_fit_is_the_least_squares_solution_over_all_ramps(size, ndim):
    method, half = EdgeFit(size=size, planes=True), size // 2
    image = 1000 + (NOISE if ndim == 2 else NOISE[:, 0])
    fit, strength = method.fit(image), method.strength(image)
    y, x = np.mgrid[half : -half - 1 : -1, -half : half + 1]
    distances = [x, (x + y) / 2, y, (y - x) / 2] if ndim == 2 else [x[0]]
    for row in range(58, 70):
        at = (row, 20)[:ndim]
        window, found = image[tuple(slice(k - half, k + half + 1) for k in at)].ravel(), []
        for turn, distance in enumerate(distances):
            for n in range(1, half + 1):
                (slope, _), (error,), *_ = np.polyfit(distance.clip(-n, n).ravel(), window, 1, full=True)
                found.append((error, abs(slope), n, turn * np.pi / 4 + np.pi * (slope < 0)))
        error, slope, n, angle = min(found)
        assert (fit.error[at], fit.slope[at], fit.half_width[at]) == pytest.approx((error, slope, n))
        assert strength[at] == pytest.approx(slope**2 / error)
        assert turned_by(fit.orientation[at], angle) < 1e-12


@pytest.mark.parametrize("method", FITS)
@pytest.mark.parametrize("dtype", [np.float32, float])
def test_rounding_error_is_no_edge(method, dtype):
    image = np.full((30, 30), 0.7, dtype)
    image[:, 15:] = np.nextafter(image[0, 0], 1)
    assert not detect(image, method).any()
    assert detector(method).strength(image).max() < 1e-3


@pytest.mark.parametrize("method", FITS)
def test_even_shading_and_its_bands_are_no_edge(method):
    y, x = np.indices((64, 128))
    assert not detect(x + 0.4 * y, method).any()
    banded = np.round(30 + x / 9).astype(np.uint8) + np.uint8(100) * (x > 99)
    assert set(np.nonzero(detect(banded, method))[1]) <= {99, 100}


def test_the_thesis_counts_a_plane_as_an_edge():
    assert detect(np.arange(20.0), "edge-fit", planes=True, threshold=1)[3:-3].all()


@every_method
@pytest.mark.parametrize("degrees", [0, 10, 24, 45, 90, 135, 180, -20, -45, -90, -135])
def test_an_ideal_edge_is_found_without_gaps_and_with_its_direction(method, degrees):
    angle, operator = np.radians(degrees), detector(method)
    image = ideal_edge(41, angle=angle)
    found = operator(image)[10:-10, 10:-10]
    rows, columns = np.array(np.nonzero(found)) - 10
    assert abs(columns * np.cos(angle) - rows * np.sin(angle)).max() < 2.2
    assert found.any(axis=int(abs(np.cos(angle)) > 0.7)).all()
    angles = operator.orientation(image)
    assert -np.pi < angles.min() <= angles.max() <= np.pi
    assert turned_by(angles[20, 20], angle) < np.radians({"hueckel": 4, "fourier": 10}.get(method, 25))


@every_method
@pytest.mark.parametrize(("scale", "offset"), [(2.0**-600, 0), (2.0**600, 0), (1, 2.0**20), (-1, 0)])
def test_the_map_ignores_the_units(method, scale, offset):
    image = ideal_edge((150, 60), angle=0.3) + NOISE / 20
    expected = detect(image, method)
    assert expected.sum() > 100
    # Reversing the contrast moves the pixels of Herskovits's that tie.
    assert (detect(image * scale + offset, method) != expected).sum() <= 60 * (scale < 0) + 2


@every_method
@pytest.mark.parametrize("shape", [(1,), (1, 1), (2, 3), (40,), (20, 20)])
@pytest.mark.parametrize("level", [0, 0.1])
def test_a_constant_has_no_edges(method, shape, level):
    assert detect(np.full(shape, level), method).tolist() == np.zeros(shape, bool).tolist()


@every_method
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_a_step_in_a_signal_is_found(method, dtype):
    found = set(np.flatnonzero(detect((np.arange(40) > 19).astype(dtype), method)))
    assert {20} <= found <= {18, 19, 20, 21}


@pytest.mark.parametrize("method", ["edge-fit", "herskovits"])
def test_white_noise_is_seldom_marked(method):
    assert detect(NOISE, method).mean() < 0.003
    assert detect(NOISE.ravel(), method).mean() < 0.005


@every_method
def test_strength_looks_no_further_than_the_reach(method):
    operator = detector(method)
    reach = operator.reach
    part = operator.strength(NOISE[50 - reach : 80 + reach, 20 - reach : 40 + reach])
    np.testing.assert_allclose(part[reach:-reach, reach:-reach], operator.strength(NOISE)[50:80, 20:40])


@every_method
def test_infinity_is_refused(method):
    with pytest.raises(ValueError, match="image"):
        detect(np.array([[1, np.inf, 2]]), method)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("edge-fit", "size", 6),
        ("edge-fit", "size", 1001),
        ("edge-fit", "noise", -1),
        ("hueckel", "size", 3),
        ("hueckel", "confidence", 0),
        ("fourier", "feature", "corners"),
        ("herskovits", "interval", 1),
        ("herskovits", "cutoff", -1),
    ],
)
def test_bad_options_are_refused(method, option, value):
    with pytest.raises(ValueError, match=option):
        detector(method, **{option: value})


def test_hueckel_has_nine_balanced_masks_on_69_pixels():
    masks = Hueckel().masks
    assert np.linalg.matrix_rank(masks.reshape(9, -1)) == 9
    assert np.count_nonzero(abs(masks).sum(axis=0)) == 69
    np.testing.assert_allclose(masks.sum(axis=(1, 2)), 0, atol=1e-14)


@pytest.mark.parametrize("height", [5, -5])
def test_hueckel_measures_the_height_of_steps_and_lines_and_tells_them_apart(height):
    step, line = height * ideal_edge(21), np.tile(height * (np.arange(21) == 10), (21, 1))
    expected = 5 * (np.arange(21) == 10)
    np.testing.assert_allclose(Hueckel().strength(step)[10], expected, atol=0.05)
    np.testing.assert_allclose(Hueckel(lines=True).strength(line)[10], expected, atol=0.05)
    assert not Hueckel(lines=True)(step).any()


def test_herskovits_counts_signs_as_in_eq_d_2():
    signal = NOISE[:, 1]
    signs = {x: np.sign(signal[x + 3] + signal[x - 3] - 2 * signal[x]) for x in range(3, 147)}
    counts = np.array([abs(sum(signs[x + i] - signs[x - i] for i in (1, 2, 3))) for x in range(6, 144)])
    found = Herskovits().strength(signal)[6:144] * 6
    np.testing.assert_allclose(found[found > 0], counts[found > 0])
    peaks = (counts[1:-1] > counts[2:]) & (counts[1:-1] > counts[:-2])
    assert peaks.any()
    assert found[1:-1][peaks].all()
    assert not Herskovits(cutoff=100).strength(signal).any()


def coefficients(window, places):
    return np.array([(Fourier().wave(u, v) * window).sum() for u, v in places])


def test_edges_have_the_coefficients_of_figure_b_2():
    vertical, diagonal = (np.sign(RIGHT) + 1) / 2, (np.sign(RIGHT + UP) + 1) / 2
    found = [
        *coefficients(vertical, [(1, 0), (2, 0)]),
        *coefficients(diagonal, [(1, 0), (2, 0), (1, 1), (2, 2)]),
    ]
    expected = [0.307768354, -0.0726542528, 0.170130162, -0.105146222, 0.137638192, 0.0324919696]
    np.testing.assert_allclose(np.imag(found), expected, atol=1e-6)
    np.testing.assert_allclose(np.abs(found), [0.308, 0.073, 0.17, 0.105, 0.138, 0.033], atol=6e-4)
    assert Fourier().strength(vertical)[2, 2] == pytest.approx(expected[0])
    assert Fourier().strength(diagonal)[2, 2] == pytest.approx(2**0.5 * expected[2])


def test_a_diagonal_line_has_the_coefficients_of_figure_b_4():
    line = 0.914 * (RIGHT + UP == 0) + 0.25 * (abs(RIGHT + UP) == 1)
    found = coefficients(line, [(0, 0), (1, 1), (2, 2), (1, 0), (2, 0), (1, -1), (2, -2)])
    expected = [0.2628, 0.20752136, 0.11807864, 0.0161803399, -0.00618033989, -0.02, -0.02]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert Fourier(feature="bright-lines").strength(line)[2, 2] == pytest.approx(expected[1])
    assert Fourier(feature="dark-lines").orientation(-line)[2, 2] == np.pi / 4


def test_a_rotated_line_gives_eqs_b_25_and_b_26():
    assert Fourier(feature="bright-lines").strength(ROTATED_LINE)[2, 2] == pytest.approx(0.130901699)
    assert Operator(masks=np.tile([-1, -1, 4, -1, -1], (5, 1))).strength(ROTATED_LINE)[2, 2] == pytest.approx(
        7.5
    )


def test_fourier_marks_a_line_but_not_its_side_lobes():
    line = np.tile(np.arange(21) == 10, (21, 1))
    np.testing.assert_array_equal(detect(line, "fourier", feature="bright-lines"), line)
    assert detector(Fourier(), size=7).masks.shape == (2, 7, 7)
