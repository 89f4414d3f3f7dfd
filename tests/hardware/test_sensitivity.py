import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from examples import PAIR, RING8, Adapting, array, gap, shunting

import cnnsim
from cnnsim import Lattice, Network
from cnnsim.hardware import fabricate, monte_carlo, sensitivity
from cnnsim.model.mixtures import mix_kernels

SHAPE = (4, 5)
IMAGE = np.random.default_rng(0).uniform(0.5, 2, SHAPE)
SKEW = np.array([[0.1, 0.3, 0], [0.5, 0.1, 0.2], [0, 0.05, 0.15]])
MEMBRANE = cnnsim.Membrane(v_rest=-0.07, v_shunt=-0.08, v_excite=0.01, v_scale=0.03, activation="exponential")
CASES = {
    "recurrent": (array(SHAPE, SKEW), IMAGE),
    "feedforward": (
        Network(cnnsim.Shunting(0.5, "exponential", True), Lattice(SHAPE, 0.7), inhibition=SKEW),
        IMAGE,
    ),
    "membrane": (Network(MEMBRANE, Lattice(SHAPE, -0.05), inhibition=1e-6 * SKEW), 1e-6 * IMAGE),
    "chua-yang": (
        Network(cnnsim.ChuaYang(-0.9), Lattice(SHAPE, "wrap"), feedback=SKEW / 3, control=SKEW.T),
        IMAGE,
    ),
    "two states": (Network(Adapting(), Lattice(SHAPE, "nearest"), inhibition=SKEW), IMAGE),
    "graph": (
        Network(cnnsim.Shunting(), array(SHAPE, SKEW, boundary=1.0).graph(), inhibition="inhibition"),
        IMAGE,
    ),
}
MISMATCH = {"decay": 0.01, "inhibition": 0.01, "input": 0.01}


@pytest.mark.parametrize(("net", "input"), CASES.values(), ids=CASES)
def test_every_derivative_agrees_with_finite_differences(net, input, rng):
    weights = rng.normal(size=net.shape)
    found = sensitivity(net, input, weights)
    values = {"input": input.reshape(net.shape), **net.cell.parameters}
    values |= {
        name: w.kernel if hasattr(w, "kernel") else w.matrix.toarray() for name, w in net.weights.items()
    }

    def objective(name, value):
        changed = (net, value) if name == "input" else (net.replace(**{name: value}), input)
        state = cnnsim.settle(*changed, rtol=1e-13).state
        return (weights * state.reshape(*net.shape, -1)[..., 0]).sum()

    assert found.value == pytest.approx(objective("input", input))
    for name, value in values.items():
        slopes = found.derivative(name)
        change = 1e-5 * value * rng.normal(size=slopes.shape)
        difference = (objective(name, value + change) - objective(name, value - change)) / 2
        assert (slopes * change).sum() == pytest.approx(difference, rel=1e-5, abs=1e-12), name


LINE = np.array([1.0, 2, 3, 4])
PER_CELL = np.array([[0, 0.2, 0, 0.1, 0]]) * LINE[:, None]
SPARSE = np.array([[0, 0.5, 0, 0], [0, 0, 0, 0.2], [0.1, 0, 0, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("topology", "given", "shape"),
    [
        (Lattice(4), [0.5, 0, 0.5], (4, 3)),
        (Lattice(4, "wrap"), [0, 0, 0.5, 0, 0], (4, 5)),
        (Lattice(4, 0.7), [0, 0, 0], (4, 3)),
        (Lattice(4), None, (4, 1)),
        (Lattice(4, "nearest"), PER_CELL, (4, 5)),
        (Lattice((2, 2)), [[0, 0, 0], [0.5, 0, 0], [0, 0, 0]], (2, 2, 3, 3)),
        (shunting(SPARSE).topology, SPARSE, (4, 4)),
        (shunting(SPARSE).topology, None, (4, 4)),
        (nx.DiGraph([(0, 1, {"w": 0.5}), (1, 2, {"w": 0.0}), (2, 3, {"w": 0.2})]), "w", (4, 4)),
    ],
)
def test_a_zero_weight_has_a_slope(topology, given, shape):
    net = Network(cnnsim.Shunting(), topology, inhibition=given)
    input, weights = LINE.reshape(net.shape), net.weights["inhibition"]
    slopes = sensitivity(net, input).derivative("inhibition")
    assert slopes.shape == shape
    if isinstance(topology, Lattice):
        base = np.broadcast_to(0.0 if given is None else given, shape)
    else:
        base, slopes = weights.matrix.toarray(), slopes.toarray()

    def mean(change):
        return cnnsim.settle(net.replace(inhibition=base + change), input, rtol=1e-13).state.mean()

    # A conductance cannot be negative, so the difference is one-sided, and of second order.
    steps, here = 1e-5 * np.eye(slopes.size).reshape(-1, *shape), mean(0)
    differences = [(4 * mean(step) - mean(2 * step) - 3 * here) / 2e-5 for step in steps]
    assert slopes.ravel() == pytest.approx(differences, rel=1e-5)


def test_a_large_graph_has_slopes_wherever_any_coupling_connects():
    net = Network(cnnsim.ChuaYang(), nx.cycle_graph(3000), control=0.1)
    slopes = sensitivity(net, 1.0, 0).derivative("feedback")
    # Every output is 0.2, and cell 0 adds what it hears with a gain of 1.
    assert slopes.nnz == 6000
    assert slopes[[0], :].toarray()[0, [1, -1]] == pytest.approx(0.2)


def test_a_kernel_keeps_its_zeros_and_the_sums_skip_them():
    net = array(4, [0, 0, 0.5, 0.25, 0], boundary=1.0)
    assert net.weights["inhibition"].offsets.tolist() == [[0], [1]]
    membrane, _ = cnnsim.to_membrane(net, 1.0)
    for changed in net.replace(decay=2), membrane, fabricate(net, {"inhibition": 0.01}, seed=0):
        assert changed.weights["inhibition"].kernel.shape[-1] == 5
    assert mix_kernels([0, 1, 0], 2, [False, True]).tolist() == [[0, 1, 0], [0, 2, 0]]


def test_monte_carlo_spreads_as_predicted_at_one_per_cent():
    net = array(SHAPE, SKEW, decay=0.5)
    study = monte_carlo(net, IMAGE, mismatch=MISMATCH, runs=6000, seed=0)
    spread = sensitivity(net, IMAGE, (1, 2)).spread(MISMATCH)
    assert study.std == pytest.approx(spread.state, rel=0.05)
    assert spread.objective == pytest.approx(spread.state[1, 2])
    assert spread.objective == pytest.approx(np.linalg.norm(list(spread.parts.values())))


@pytest.mark.parametrize("case", ["two states", "graph"])
def test_the_spread_of_a_state_is_that_of_its_own_objective(case):
    net, input = CASES[case]
    found = sensitivity(net, input, (2, 3), state=net.cell.states[-1])
    spread = found.spread({"inhibition": 0.02})
    assert spread.state.shape == found.state.shape
    assert spread.state.reshape(*SHAPE, -1)[2, 3, -1] == pytest.approx(spread.objective)
    assert spread.objective == pytest.approx(0.02 * found.ranking["inhibition"].mismatch)


def test_the_ranking_of_cells_that_inhibit_themselves_has_the_closed_form():
    # 12 = (1 + x) x at x = 3, where the rate's slope is -7.
    found = sensitivity(Network(cnnsim.Shunting(), Lattice(100), inhibition=1.0), 12.0)
    assert list(found.ranking) == ["input", "inhibition", "decay"]
    assert np.allclose(list(found.ranking.values()), np.array([[1.2, 12], [0.9, -9], [0.3, -3]]) / 7)
    assert repr(found).startswith("Sensitivity(value=3; spread for 1% mismatch: input 0.00171")
    assert [label.get_text() for label in found.plot().axes[0].get_yticklabels()] == list(found.ranking)
    plt.close("all")


def test_the_ranking_leaves_out_what_cannot_move_a_steady_state():
    assert {"capacitance", "v_rest"} - set(sensitivity(*CASES["membrane"]).ranking) == {"capacitance"}


def test_a_large_array_agrees_with_the_impulse_response():
    net = array((150, 150), RING8, decay=1.0)
    found, impulse = sensitivity(net, 2.0, (75, 75)), cnnsim.analysis.small_signal(net, 2.0).impulse_response
    middle = len(impulse) // 2
    near = impulse[middle - 3 : middle + 4, middle - 3 : middle + 4]
    assert gap(found.derivative("input")[72:79, 72:79], near) < 1e-7
    with pytest.raises(ValueError, match="monte_carlo"):
        _ = found.spread(MISMATCH).state


@pytest.mark.parametrize(
    ("net", "input"),
    [
        (shunting(PAIR, decay=0.0), 5.0),
        (shunting(PAIR, decay=0.0), 0.0),
        (Network(cnnsim.Shunting(0.0), nx.cycle_graph(600), inhibition=1.0), 5.0),
    ],
)
def test_a_singular_jacobian_raises(net, input):
    with pytest.raises(cnnsim.SimulationError, match="singular"):
        sensitivity(net, input)


def test_bad_arguments_are_explained():
    net = array(SHAPE)
    for objective in ("median", (4, 0), 3, 0.5, np.ones(3)):
        with pytest.raises(ValueError, match="objective"):
            sensitivity(net, IMAGE, objective)
    with pytest.raises(ValueError, match="'w' is none of x"):
        sensitivity(net, IMAGE, state="w")
    for mismatch, message in ({"leak": 0.1}, "none of decay"), ({"decay": -1}, "negative"), (0.01, "dict"):
        with pytest.raises(ValueError, match=message):
            sensitivity(net, IMAGE).spread(mismatch)


def test_an_edge_of_weight_zero_in_a_large_graph_has_its_slope():
    graph = nx.empty_graph(3000, nx.DiGraph)
    graph.add_edge(0, 1, weight=0.0)
    net = cnnsim.Network(cnnsim.Shunting(decay=1), graph, inhibition="weight")
    # The second state is u / (1 + w u).
    assert sensitivity(net, 2.0, 1).derivative("inhibition")[1, 0] == pytest.approx(-4)
