import numpy as np
import pytest
from scipy import ndimage

from cnnsim.edges import Combination, Complementary, NeighbourCounting, ScaleTracking, detect, detector, prune
from cnnsim.edges.pontecorvo.tracking import SCHEMES
from cnnsim.metrics import noisy, nsr, patchwork, step

METHODS = ["scale-tracking", "weight-tracking", "combination", "complementary", "neighbour-counting"]
SCENE = patchwork((96, 128))
IMAGE = noisy(SCENE.image, "speckle", looks=30, seed=0)
BASE = detector("pontecorvo", decay=0)


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def test_marks_the_bright_side_of_both_edges_of_a_signal(method):
    found = detect(np.repeat([1, 3, 1], 60), method)
    assert found[[60, 119]].all()
    assert not found[np.r_[:60, 65:115, 120:180]].any()


def test_treats_the_four_directions_alike(method):
    found = detect(IMAGE, method, base=BASE)
    assert found[SCENE.truth].mean() > 0.5
    assert np.array_equal(detect(np.rot90(IMAGE), method, base=BASE), np.rot90(found))


def test_ignores_the_scale(method):
    assert (detect(IMAGE * 1e-9, method) != detect(IMAGE, method)).mean() < 1e-3


@pytest.mark.parametrize("level", [0, 0.1, 7])
def test_finds_nothing_in_a_constant(method, level):
    assert not detect(np.full((40, 50), level), method).any()


def test_black_regions_hide_no_other_edge(method):
    image = np.tile(np.repeat([0, 1, 3], 50), (12, 1))
    assert detect(image, method)[:, [50, 100]].all()


def test_refuses_infinity(method):
    with pytest.raises(ValueError, match="inf at"):
        detect(np.where(SCENE.truth, np.inf, IMAGE), method)


def test_takes_the_threshold_of_its_base(method):
    found = detect(IMAGE, method, base=detector(BASE, threshold=1))
    assert np.array_equal(found, detect(IMAGE, method, base=BASE, threshold=1))
    assert np.array_equal(found, detector(method, base=BASE).strength(IMAGE) > 1)
    assert found.sum() > detect(IMAGE, method, base=BASE).sum()


@pytest.mark.parametrize(
    "guided",
    [
        ScaleTracking(base=BASE, radius=6),
        detector("weight-tracking", base=BASE),
        *(Combination(base=BASE, scheme=scheme, half_width=1) for scheme in SCHEMES),
    ],
)
def test_each_stage_keeps_to_the_valid_regions(guided):
    valid = None
    for stage, half_width in guided.stages():
        output = stage.responses(IMAGE)
        score = (output - output.mean((1, 2), keepdims=True)) / output.std((1, 2), keepdims=True)
        score = [score[0], score[1][:, ::-1], score[2].T, score[3].T[:, ::-1]]
        if stage.decision == "zero-crossing":
            rises = [np.diff(s) / 2 * (s[:, :-1] < 0) * (s[:, 1:] >= 0) for s in score]
            score = [np.pad(rise, ((0, 0), (1, 0))) for rise in rises]
        edges = [s > 1.5 for s in score]
        if valid:
            window = np.ones((1, 2 * half_width + 1))
            edges = [e & ndimage.binary_dilation(v, window) for e, v in zip(edges, valid, strict=True)]
        valid = edges
    expected = valid[0] | valid[1][:, ::-1] | valid[2].T | valid[3][:, ::-1].T
    assert np.array_equal(detect(IMAGE, guided, threshold=1.5), expected)


@pytest.mark.parametrize("method", ["scale-tracking", "weight-tracking"])
def test_tracking_beats_its_first_and_last_stage(method):
    guided = detector(method, base=BASE, threshold=1)
    ends = [detect(IMAGE, guided.stages()[k].detector, threshold=1) for k in (0, -1)]
    assert nsr(guided(IMAGE), SCENE.truth) < min(nsr(found, SCENE.truth) for found in ends)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_combination_with_every_candidate_is_the_deciding_output(scheme):
    rows = noisy(step().image, enr=5, trials=50, seed=0)
    (guide, _), (decider, _) = Combination(scheme=scheme).stages()
    assert (decider.symmetric, guide.symmetric) == (scheme[:3] != "MAW", scheme[:3] == "MAW")
    assert np.array_equal(Combination(scheme=scheme, candidates=999).locate(rows), decider.locate(rows))
    assert np.array_equal(Combination(scheme=scheme, candidates=1).locate(rows), guide.locate(rows))


def test_complementary_outputs_cancel_the_background():
    method, signal = Complementary(base=detector(BASE, radius=1)), np.repeat([5.0, 10], 8)
    peak = np.eye(16)[8] * (10 / 5 - 5 / 10)
    assert method.respond(signal) == pytest.approx(peak)
    assert method.responses(signal) == pytest.approx(np.array([peak, -np.roll(peak, -1)]))


@pytest.mark.parametrize(("size", "neighbours"), [(3, 0), (3, 2), (5, 4), (15, 70)])
def test_prune_counts_the_others_in_the_window(size, neighbours):
    edges = np.random.default_rng(0).random((30, 40)) < 0.3
    others = ndimage.correlate(edges.astype(int), np.ones((size, size)), mode="constant") - 1
    for given in edges, edges * np.uint8(255):
        assert np.array_equal(prune(given, size=size, neighbours=neighbours), edges & (others >= neighbours))


def test_neighbour_counting_takes_any_method():
    assert np.array_equal(NeighbourCounting(base="log")(IMAGE), prune(detect(IMAGE, "log")))


def test_prune_refuses_grey_levels():
    with pytest.raises(ValueError, match="Boolean"):
        prune(IMAGE)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("scale-tracking", "radius", 0),
        ("scale-tracking", "half_width", -1),
        ("scale-tracking", "base", "canny"),
        ("weight-tracking", "attenuations", []),
        ("combination", "scheme", "MAW"),
        ("combination", "candidates", 0),
        ("complementary", "base", detector("pontecorvo", symmetric=True)),
        ("neighbour-counting", "size", 4),
        ("neighbour-counting", "neighbours", 9),
    ],
)
def test_refuses_bad_options(method, option, value):
    with pytest.raises(ValueError, match=option):
        detector(method, **{option: value})
