import numpy as np
import pytest
from skimage.filters import sobel, threshold_otsu

import cnnsim
from cnnsim import ChuaYang, Lattice, Network, Shunting, metrics
from cnnsim.edges import detect, detector
from cnnsim.hardware import fabricate

SCENE = metrics.patchwork((32, 32), patch=16)
IMAGE = metrics.noisy(SCENE.image, "speckle", looks=100, seed=0)
NET = Network(Shunting(), Lattice((32, 32)), inhibition=np.ones((3, 3)) / 9)


def test_a_function_of_strength_is_cut_at_otsus_threshold_or_the_given_one():
    assert (detect(IMAGE, sobel) == (sobel(IMAGE) > threshold_otsu(sobel(IMAGE)))).all()
    assert (detect(IMAGE, sobel, threshold=3) == (sobel(IMAGE) > 3)).all()


@pytest.mark.parametrize("level", [-1, 50, 1e9])
def test_a_boolean_map_is_taken_as_it_is(level):
    assert (detect(IMAGE, lambda u: u > level) == (level < IMAGE)).all()


def test_a_function_cannot_change_the_image():
    image = IMAGE.copy()
    detect(image, lambda u: np.negative(u, out=u))
    assert (image == IMAGE).all()


@pytest.mark.parametrize("method", [sobel, NET, [NET, NET]])
def test_a_constant_image_has_no_edge(method):
    assert not detect(np.full((32, 32), 0.3), method).any()


@pytest.mark.parametrize("net", [NET, fabricate(NET, {"inhibition": 0.05}, seed=1)])
def test_a_network_gives_the_edges_of_its_steady_state(net):
    assert (detect(IMAGE, net) == cnnsim.analysis.edge_map(net, cnnsim.settle(net, IMAGE).state)).all()
    assert detector(net).shape == (32, 32)


def test_a_chua_yang_array_outlines_a_square():
    u = np.pad(np.ones((4, 4)), 2, constant_values=-1)
    control = [[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]]
    net = Network(ChuaYang(bias=-1), Lattice(u.shape), feedback=[[1]], control=control)
    assert (detect(u, net) == np.pad(np.pad(np.zeros((2, 2)), 1, constant_values=1), 2)).all()


def test_several_networks_give_their_greatest_strength():
    nets = [NET.replace(inhibition=kernel) for kernel in ([[1, 0, 0]], [[1], [0], [0]])]
    assert (detector(nets).strength(IMAGE) == np.maximum(*(detector(n).strength(IMAGE) for n in nets))).all()


@pytest.mark.parametrize("options", [{}, {"smoothing": True, "threshold": 1.5}])
def test_ideal_arrays_read_like_their_design_find_what_it_finds(options):
    design = detector("pontecorvo", decay=20.0, **options)
    arrays = [net for net, _ in design.networks(IMAGE)]
    assert design(IMAGE).any()
    assert (detect(IMAGE, arrays, like=design) == design(IMAGE)).all()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (3, {}, "expected a name, a Detector"),
        ([], {}, "one or more networks"),
        ([(NET, IMAGE)], {}, "without their inputs"),
        (lambda u: u[1:], {}, "map of shape"),
        (lambda u: u * np.nan, {}, "function's map"),
        (Network(Shunting(), Lattice((8, 8))), {}, r"network has shape \(8, 8\)"),
        (NET, {"like": detector("pontecorvo")}, "needs 4 networks"),
        (NET, {"like": "canny"}, "like: expected"),
    ],
)
def test_what_is_no_detector_for_the_image_is_refused(method, options, message):
    with pytest.raises(ValueError, match=message):
        detect(IMAGE, method, **options)
