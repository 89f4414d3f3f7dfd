import numpy as np
import pytest
from scipy import ndimage

from cnnsim import edges, metrics
from cnnsim.edges.detection import METHODS
from cnnsim.edges.filters import extremes


def test_each_detector_has_a_summary_of_its_own():
    assert len({edges.detector(name).__doc__.splitlines()[0] for name in METHODS}) == len(METHODS)


@pytest.mark.parametrize(
    ("build", "method", "option"),
    [
        (edges.detector, "pontecorvo", "symmetric"),
        (edges.detector, "pontecorvo", "smoothing"),
        (edges.detector, "deriche", "smoothing"),
        (edges.detector, "edge-fit", "planes"),
        (edges.detector, "hueckel", "lines"),
        (edges.enhancer, "shunting", "smoothing"),
        (edges.enhancer, "tanh", "clip"),
    ],
)
def test_a_switch_takes_only_true_or_false(build, method, option):
    with pytest.raises(ValueError, match=f"{option}: expected True or False, got 'no'"):
        build(method, **{option: "no"})


def test_the_shape_of_the_weights_is_not_taken_for_that_of_an_array():
    detector = edges.Pontecorvo(shape=0.5)
    assert metrics.merit_curve(detector, 100, trials=2).merit > 0.8
    assert metrics.edge_response(detector, displacement=-0.5).strength > 2


@pytest.mark.parametrize("shape", [(1,), (30,), (2, 9), (17, 12)])
@pytest.mark.parametrize("radius", [1, 3, 20])
def test_the_extremes_of_a_window_are_scipys(rng, shape, radius):
    u = rng.random(shape)
    expected = [
        f(u, 2 * radius + 1, mode="nearest") for f in (ndimage.minimum_filter, ndimage.maximum_filter)
    ]
    np.testing.assert_array_equal(extremes(u, radius), expected)
