import functools
import itertools
import operator

import numpy as np
import pytest
from scipy.ndimage import correlate1d, gaussian_filter
from skimage import data

import cnnsim
from cnnsim import edges
from cnnsim.edges import Pontecorvo

PHOTOGRAPH = data.camera()[60:260, 130:370]
STEP = np.repeat([7.5, 12.5], 100)
detect = functools.partial(edges.detect, method="pontecorvo")


def speckled(shape):
    blocks = np.indices(shape).sum(axis=0) // 17 % 3 + 1
    return blocks * np.random.default_rng(0).gamma(16, 1, shape)


def published(image, kernel, decay, activation=lambda x: x):
    """The strength by eq. 4.6 and section 8.3.1."""
    sums = (
        correlate1d(activation(image), w, axis, mode="nearest")
        for axis in range(image.ndim)
        for w in (kernel, kernel[::-1])
    )
    return np.max([(x - x.mean()) / x.std() for x in (image / (decay + s) for s in sums)], axis=0)


@pytest.mark.parametrize(
    ("iterations", "state"), [(1, 5 / 11), (2, 55 / 21), (20, 1.35392045), (None, 1.35078106)]
)
def test_a_constant_input_iterates_as_in_section_4_2_1_2(iterations, state):
    detector = Pontecorvo(weights=[1, 0, 1], decay=1, iterations=iterations)
    assert detector.respond(np.full(9, 5)) == pytest.approx(state, abs=1e-6)


def test_a_step_responds_as_in_section_4_2_1_3():
    response = Pontecorvo(weights=[1, 0, 0], decay=0.1).respond(np.repeat([5, 10], 25))
    assert response[24:27] == pytest.approx([0.980392157, 1.96078431, 0.99009901], abs=1e-6)


@pytest.mark.parametrize("shape", [(530, 290), (70_000,), (3, 2), (11, 11), (1, 40), (40, 1)])
def test_the_default_is_the_algorithm_of_section_8_3_1(shape):
    image, kernel = speckled(shape), edges.weights("optimal", 5, shape=1)
    decay = (1.0 if image.ndim == 2 else 2.9) * edges.estimate_noise(image)
    expected = published(image, kernel, decay)
    assert np.abs(Pontecorvo().strength(image) - expected).max() < 1e-9
    assert shape == (3, 2) or np.array_equal(detect(image), expected > 2)
    assert np.array_equal(detect(image, threshold=0.3), expected > 0.3)


@pytest.mark.parametrize(
    ("options", "activation"),
    [
        ({"radius": 1}, np.positive),
        ({"radius": 17, "weights": "gaussian", "symmetric": True, "total": 3}, np.positive),
        ({"weights": [1, 0, 2, 0, 0.5]}, np.positive),
        ({"activation": "tanh", "beta": 100}, lambda x: np.tanh(x / 100)),
        ({"activation": "tanh(x/beta)", "beta": 30}, lambda x: np.tanh(x / 30)),
    ],
)
def test_other_weights_and_activations_follow_equation_4_6(options, activation):
    image, detector = speckled((40, 300)), Pontecorvo(decay=0.7, **options)
    assert np.abs(detector.strength(image) - published(image, detector.kernel, 0.7, activation)).max() < 1e-9


def test_noise_is_estimated_after_smoothing():
    image = speckled((60, 70))
    smooth = gaussian_filter(image, 5 / 3.5, mode="nearest", radius=5)
    expected = published(smooth, edges.weights(shape=0.2), 1.5 * edges.estimate_noise(smooth))
    assert Pontecorvo(smoothing=True).strength(image) == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"decay": "pnr"}, {"smoothing": True}, {"iterations": 3}, {"decay": 0}]
)
def test_each_row_is_a_signal_with_its_own_noise(options):
    rows = STEP + np.random.default_rng(0).normal(size=(3, 200)) * [[0.1], [1], [2]]
    detector = Pontecorvo(**options)
    alone = np.array([detector.responses(row)[0] for row in rows])
    assert detector.respond(rows) == pytest.approx(alone, rel=0.01 if options == {"decay": "pnr"} else 1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"smoothing": True, "factor": 0}, {"symmetric": True, "decision": "zero-crossing", "decay": 0}],
)
def test_a_clear_step_is_located(options):
    rows = STEP + np.random.default_rng(0).normal(0, 0.01, (50, 200))
    assert np.abs(Pontecorvo(**options).locate(rows) - 100).max() <= ("smoothing" in options)


def test_the_tabulated_decay_leaves_no_bias_even_when_noise_swamps_the_step():
    rows = STEP + np.random.default_rng(0).normal(0, 8, (4000, 200))
    assert abs(Pontecorvo().locate(rows).mean() - 100) < 4
    assert Pontecorvo(factor=10).locate(rows).mean() > 110
    assert detect(STEP + np.random.default_rng(0).normal(0, 25, (50, 200))).any()


@pytest.mark.usefixtures("ngspice")
@pytest.mark.parametrize("iterations", [1, None])
def test_the_networks_settle_to_the_responses_here_and_in_ngspice(iterations):
    image, detector = speckled((5, 6)) / 16, Pontecorvo(radius=2, iterations=iterations)
    for (net, u), response in zip(detector.networks(image), detector.responses(image), strict=True):
        assert cnnsim.settle(net, u).state == pytest.approx(response)
        assert cnnsim.iterate(net, u) == pytest.approx(response)
        assert cnnsim.spice.simulate(net, u, t_end=60).state[-1] == pytest.approx(response, rel=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"smoothing": True}, {"iterations": 3}, {"decision": "zero-crossing"}]
)
def test_overlapping_blocks_give_the_strength_of_the_whole(options):
    image = speckled((60, 80))
    image[20:45, :30] = 0
    fixed = Pontecorvo(**options).calibrate(image)
    r, found = fixed.reach, np.empty(image.shape)
    cores = list(itertools.product([slice(0, 25), slice(25, 60)], [slice(0, 50), slice(50, 80)]))
    blocks = [image[tuple(slice(max(s.start - r, 0), s.stop + r) for s in core)] for core in cores]
    insides = [
        tuple(slice(min(s.start, r), min(s.start, r) + s.stop - s.start) for s in core) for core in cores
    ]
    moments = functools.reduce(operator.add, map(fixed.measure, blocks, insides))
    for core, block, inside in zip(cores, blocks, insides, strict=True):
        found[core] = fixed.apply(block, moments)[inside]
    assert found == pytest.approx(Pontecorvo(**options).strength(image))


def test_the_map_turns_with_the_image_and_ignores_its_scale_type_and_threads():
    image = PHOTOGRAPH.astype(float)
    expected = detect(image)
    assert 0.02 < expected.mean() < 0.2
    assert np.array_equal(detect(np.rot90(image)), np.rot90(expected))
    for other in (PHOTOGRAPH, PHOTOGRAPH.astype("f4") * 1e-20, image * 1e200, image * 1e-200, image.tolist()):
        assert (detect(other) != expected).sum() <= 2
    large = np.tile(image, (3, 3))
    with cnnsim.threads(1):
        alone = Pontecorvo().strength(large)
    with cnnsim.threads(3):
        assert np.array_equal(Pontecorvo().strength(large), alone)


@pytest.mark.parametrize("options", [{}, {"decay": 0}, {"decay": "pnr"}])
def test_a_black_frame_adds_its_outline_and_hides_nothing(options):
    framed, detector = np.pad(PHOTOGRAPH, 200), Pontecorvo(**options)
    found, plain = detector(framed), detector(PHOTOGRAPH)
    assert not found[framed == 0].any()
    assert (found[200:-200, 200:-200] != plain)[6:-6, 6:-6].mean() < 0.02
    part = framed[190:230, 190:230] * 1.0
    assert detector.strength(part) == pytest.approx(edges.Directional.strength(detector, part))


@pytest.mark.parametrize("radius", [1, 5])
def test_a_white_square_on_black_gives_its_outline(radius):
    image = np.pad(np.ones((40, 40)), 60)
    found = detect(image, radius=radius)
    assert found[60, 60:100].all()
    assert not found[65:95, 65:95].any()
    assert not found[image == 0].any()


@pytest.mark.parametrize(
    "options", [{}, {"smoothing": True}, {"decision": "zero-crossing"}, {"decay": "pnr"}]
)
@pytest.mark.parametrize("shape", [(1,), (1, 1), (2, 3), (30, 300)])
def test_a_constant_image_has_no_edges(shape, options):
    for level, kind in itertools.product((0, 0.1, 255), (np.float32, float)):
        assert not detect(np.full(shape, level, kind), threshold=0, **options).any()


@pytest.mark.parametrize("options", [{}, {"decay": 1}, {"smoothing": True}, {"iterations": 2}])
@pytest.mark.parametrize(("value", "message"), [(-np.inf, "inf at"), (np.inf, "inf at"), (-9000, "negative")])
def test_one_bad_pixel_is_refused(value, message, options):
    for place in ((0, 0), (501, 599), (150, 257)):
        image = speckled((502, 600))
        image[place] = value
        with pytest.raises(ValueError, match=message):
            detect(image, **options)


@pytest.mark.parametrize("options", [{}, {"decay": 0}, {"radius": 12}, {"total": 1e-60}])
@pytest.mark.parametrize(
    "change",
    [
        *(functools.partial(operator.mul, gain) for gain in (1, 1e-200, 1e-42, 1e-17, 1e15, 1e37, 1e200)),
        *(functools.partial(operator.add, offset) for offset in (-6, 1e3, 1e6, 1e9)),
        pytest.param(lambda image: image * np.repeat([1, 1e-60], 300), id="half nearly black"),
        pytest.param(lambda image: image * np.repeat([1, 0], 300), id="half black"),
    ],
)
def test_the_map_of_a_large_image_is_where_the_strength_passes_the_threshold(change, options):
    image, detector = change(speckled((520, 600))), Pontecorvo(**options)
    strength = detector.strength(image)
    assert np.abs(strength[detector(image) != (strength > 2)] - 2).max(initial=0) < 1e-4


@pytest.mark.parametrize("weights", ["optimal", "rectangular"])
@pytest.mark.parametrize("radius", [1, 2, 3, 4, 5, 9])
def test_a_clean_step_is_found_or_the_image_is_refused_as_too_small(radius, weights):
    for width, high in itertools.product(range(2, 24), (1.1, 10)):
        image = np.tile(np.where(np.arange(width) < width // 2, 1, high), (4, 1))
        if width < max(2 * radius + 1, radius + 6):
            with pytest.raises(ValueError, match="pad the image"):
                detect(image, radius=radius, weights=weights)
        else:
            assert detect(image, radius=radius, weights=weights)[:, width // 2].all()


def test_without_decay_the_settled_response_is_the_input_over_the_inhibition():
    image, detector = PHOTOGRAPH + 1.0, Pontecorvo(decay=0, iterations=None)
    x = detector.respond(image)
    assert x * correlate1d(x, detector.kernel, mode="nearest") == pytest.approx(image, rel=1e-8)


def test_a_faint_step_on_a_large_offset_is_found():
    assert detect(STEP + 1e8).argmax() == 100


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_levels_below_zero_are_refused(sigma):
    with pytest.raises(ValueError, match="black is 0"):
        detect(np.repeat([-1, 1], 30) + np.random.default_rng(0).normal(0, sigma, (40, 60)))


@pytest.mark.parametrize(
    "options",
    [
        {"weights": [1, 1]},
        {"weights": [-1, 0, 0]},
        {"weights": [1, 0, 0], "symmetric": True},
        {"decay": -1},
        {"decay": "auto"},
        {"factor": -1},
        {"beta": 100, "activation": "saturating"},
        {"noise": "pink"},
        {"smoothing": 2.5},
        {"iterations": 0},
        {"decision": "minimum"},
        {"threshold": np.nan},
        {"activation": "sqrt(x - 99)"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        detect(STEP, **options)
