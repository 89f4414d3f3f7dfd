import networkx as nx
import numpy as np
import pytest
from examples import ONE_WAY_RING, RING4, Adapting, array

import cnnsim
from cnnsim.interactive.sliders import Controls

LINE = cnnsim.Lattice(3)


@pytest.mark.parametrize(
    ("net", "names"),
    [
        (array((3, 3)), "decay strength asymmetry"),
        (cnnsim.Network(cnnsim.Membrane(), LINE), "leak"),
        (cnnsim.Network(cnnsim.ChuaYang(), LINE, feedback=2, control=[1, 1, 1]), "bias strength"),
        (cnnsim.Network(Adapting(), nx.path_graph(3), inhibition=1), "slowness strength asymmetry"),
    ],
)
def test_only_the_sliders_that_apply_are_offered(net, names):
    controls = Controls(net, ["tanh"])
    assert list(controls.sliders) == names.split()
    assert controls.activations == (["linear", "tanh"] if "decay" in names or "leak" in names else [])


def test_asymmetry_moves_weight_from_the_right_to_the_left():
    net = Controls(array((4, 4), RING4), ()).network({"strength": 4, "asymmetry": 0.5})
    assert net.weights["inhibition"].kernel.tolist() == [[0, 1, 0], [1.5, 0, 0.5], [0, 1, 0]]


def test_full_asymmetry_makes_a_ring_one_way():
    ring = cnnsim.Network(cnnsim.Shunting(), nx.cycle_graph(3), inhibition=0.5)
    assert np.array_equal(
        Controls(ring, ()).network({"asymmetry": 1}).matrix("inhibition").toarray(), ONE_WAY_RING
    )


def test_a_template_keeps_its_control_weights_and_may_change_sign():
    net = cnnsim.Network(cnnsim.ChuaYang([0, 1, 2]), LINE, feedback=[1, 2, 1], control=3)
    moved = Controls(net, ()).network({"strength": 2, "asymmetry": 2, "bias": -1})
    assert moved.weights["feedback"].kernel.tolist() == [6, 4, -2]
    assert moved.weights["control"].kernel.tolist() == [3]
    assert moved.cell.bias.tolist() == [-2, -1, 0]


def test_a_leak_that_varies_is_scaled_in_engineering_units():
    controls = Controls(cnnsim.Network(cnnsim.Membrane(leak=[1e-9, 2e-9, 3e-9]), LINE), ())
    assert controls.sliders["leak"][:2] == ("mean leak (nS)", pytest.approx(2))
    assert controls.network({"leak": 1}).cell.leak * 1e9 == pytest.approx([0.5, 1, 1.5])
