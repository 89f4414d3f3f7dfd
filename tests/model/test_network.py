import networkx as nx
import numpy as np
import pytest
from examples import RING8, array, gap
from scipy import sparse

import cnnsim
from cnnsim import ChuaYang, Clamp, Frames, Lattice, Membrane, Network, Shunting
from cnnsim.hardware import fabricate


def test_row_zero_of_a_kernel_is_north():
    matrix = array((3, 2), [[0, 1, 0], [0, 0, 0], [0, 0, 0]], boundary=0).matrix("inhibition")
    assert (matrix.toarray() == np.eye(6, k=-2)).all()


def test_an_edge_from_j_to_i_means_that_j_acts_on_i():
    graph = nx.DiGraph()
    graph.add_nodes_from("ba")
    graph.add_edge("a", "b", weight=3)
    assert cnnsim.settle(Network(Shunting(), graph, inhibition="weight"), 1).state == pytest.approx([0.25, 1])


def test_undirected_parallel_and_looped_edges_are_counted_as_networkx_does():
    graph = nx.MultiGraph([(0, 1, {"weight": 2}), (0, 1), (1, 1, {"weight": 5}), (1, 2)])
    assert (
        Network(Shunting(), graph, inhibition="weight").matrix("inhibition") == nx.to_numpy_array(graph)
    ).all()


@pytest.mark.parametrize(("grid", "degree"), [(cnnsim.hexagonal, 6), (cnnsim.triangular, 3)])
def test_grids_link_each_cell_to_those_at_unit_distance(grid, degree):
    graph = grid((5, 6))
    assert graph.degree[2, 2] == graph.degree[1, 2] == degree
    assert nx.utils.edges_equal(graph.edges, nx.geometric_edges(graph, 1.001))


def test_a_clamp_sets_state_and_input_apart():
    net = Network(ChuaYang(), Lattice(1, Clamp(state=3, input=0.5)), feedback=[2, 0, 0], control=[0, 0, 10])
    assert cnnsim.settle(net, 0).state == pytest.approx([7])


def test_a_network_does_not_change_with_the_arrays_it_was_made_from():
    decay, kernel, matrix = np.ones((2, 2)), RING8.copy(), sparse.eye_array(2, format="csr")
    lattice, graph = array((2, 2), kernel, decay), Network.from_matrices(Shunting(), inhibition=matrix)
    decay[:], kernel[:], matrix.data[:] = -1, -1, -1
    assert cnnsim.settle(lattice, 2).state == pytest.approx(1)
    assert cnnsim.settle(graph, 2).state == pytest.approx(1)


def test_replace_changes_parameters_and_weights():
    assert cnnsim.settle(array((2, 2)).replace(decay=1, inhibition=2 * RING8), 3).state == pytest.approx(1)


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_membrane_and_its_shunting_form_have_the_same_trajectory(as_graph, rng):
    cell = Membrane(rng.uniform(1e-12, 3e-12, (3, 4)), v_rest=0.2, v_scale=0.05, activation="tanh")
    net = Network(cell, Lattice((3, 4), 0.23), inhibition=1e-6 * rng.random((3, 3)))
    net = Network(cell, net.graph(), inhibition="inhibition") if as_graph else net
    current = Frames([0, 2e-6], 1e-7 * rng.random((2, 3, 4)))
    twin = cnnsim.simulate(*cnnsim.to_shunting(net, current, time_unit=1e-6), 5)
    assert gap(0.05 * twin.state, cnnsim.simulate(net, current, 5e-6).state - 0.2) < 2e-6


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: array((4, 4), np.ones((2, 3))), r"odd lengths.*\(2, 3\)"),
        (lambda: array((4, 4), [1, 0, 1]), "2-D kernel"),
        (lambda: array((4, 4), -RING8), "inhibition.*negative"),
        (lambda: array((4, 4), RING8 * np.nan), "inhibition.*NaN"),
        (lambda: array(4, np.ones(999)), "radius"),
        (lambda: array((4, 4), decay=np.ones((2, 2))), "Shunting.decay.*does not fit"),
        (lambda: Shunting(decay=-1), "Shunting.decay.*negative"),
        (lambda: Shunting(decay="fast"), "Shunting.decay.*real numbers"),
        (lambda: Membrane(capacitance=-1e-12), "Membrane.capacitance.*positive"),
        (lambda: Lattice((4, 0)), "Lattice.shape"),
        (lambda: Lattice((2, 2, 2, 2)), "1, 2 or 3"),
        (lambda: Lattice(4, "mirror"), "reflect, nearest, wrap"),
        (lambda: Network(Shunting(), Lattice(4), feedback=[1]), "no coupling 'feedback'"),
        (lambda: Network(Shunting, Lattice(4)), "expected a cell"),
        (lambda: Network(Shunting(), (4, 4)), "Lattice or a networkx graph"),
        (lambda: Network(Shunting(), nx.path_graph(3), inhibition="wieght"), "no edge has"),
        (lambda: Network.from_matrices(Shunting(), inhibition=np.ones((2, 3))), "2×2 matrix"),
        (lambda: Frames([0, 0], [1, 2]), "increase"),
        (lambda: Frames([0, 1], [1, 2, 3]), "2 frames"),
        (lambda: cnnsim.settle(Network(Membrane(v_excite=1), Lattice(1)), -1e-9), "conductance"),
        (lambda: cnnsim.to_shunting(Network(Membrane(v_shunt=-1), Lattice(1)), 0), "v_shunt"),
    ],
)
def test_bad_models_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_assembling_the_matrix_leaves_the_weights_alone(rng):
    kernels = np.asfortranarray(rng.random((5, 3)))
    weights = array(5, kernels).weights["inhibition"]
    weights = type(weights)(weights.lattice, weights.offsets, np.asfortranarray(weights.values))
    assert weights.matrix[0, 0] == kernels[0, :2].sum()
    assert np.array_equal(weights.kernel, kernels)


@pytest.mark.parametrize(
    "kernel",
    [[1, 0, 2] * cnnsim.Signal("1 + t"), cnnsim.Signal(["1 + t", 0, "2 + t**2"]), lambda t: [3, 0, 3 * t]],
)
def test_weights_that_vary_have_a_matrix_and_a_graph_only_at_a_given_time(kernel):
    net, fixed = (Network(Shunting(), Lattice(4, 1.0), inhibition=k) for k in (kernel, [3, 0, 6]))
    for read in (lambda: net.matrix("inhibition"), net.graph):
        with pytest.raises(ValueError, match=r"vary in time; use net\.at\(t\)"):
            read()
    assert np.array_equal(net.at(2).matrix("inhibition").toarray(), fixed.matrix("inhibition").toarray())
    assert nx.to_dict_of_dicts(net.at(2).graph()) == nx.to_dict_of_dicts(fixed.graph())


def test_a_chip_s_matrix_has_the_gain_of_its_weights_but_none_on_their_offsets():
    nets = (
        Network(ChuaYang(), Lattice(4), feedback=k) for k in ([1, 0, 2] * cnnsim.Signal("1 + t"), [3, 0, 6])
    )
    varying, fixed = (fabricate(net, {"feedback": 0.1}, offsets={"feedback": 0.1}, seed=1) for net in nets)
    assert varying.at(2).matrix("feedback").toarray() == pytest.approx(fixed.matrix("feedback").toarray())


def test_a_snapshot_is_not_taken_for_a_constant_network():
    net = Network(Shunting(decay=cnnsim.Signal("1 + t")), Lattice(2), inhibition=[1, 0, 1])
    assert net.matrix("inhibition").sum() == 4
    for use in (
        lambda held: cnnsim.simulate(held, 1, 1),
        lambda held: cnnsim.spice.netlist(held, 1, 1),
        lambda held: held.replace(inhibition=1),
        fabricate,
    ):
        with pytest.raises(ValueError, match=r"net\.at\(2\) is a snapshot"):
            use(net.at(2))
