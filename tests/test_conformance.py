"""Every cell, topology and boundary gives the same trajectory on every path."""

import networkx as nx
import numpy as np
import pytest
from examples import RING8, Adapting, array, gap

import cnnsim
from cnnsim import ChuaYang, Frames, Lattice, Membrane, Network, Shunting, Table, Term, simulate, spice
from cnnsim.model import cells as built_in
from cnnsim.templates import Template

# Each is: the cell for a shape, the units of weight, input and time, and a boundary value.
CELLS = {
    "shunting": (lambda rng, shape: Shunting(0.3), 1, 1, 1, 0.4),
    "tanh, per-cell decay": (lambda rng, shape: Shunting(rng.uniform(0.3, 2, shape), "tanh"), 1, 3, 1, 0.4),
    "feedforward": (lambda rng, shape: Shunting(0.5, "saturating", feedforward=True), 1, 3, 1, 0.4),
    "membrane": (lambda rng, shape: Membrane(v_rest=0.9, v_scale=0.01), 1e-6, 1e-8, 1e-6, 0.904),
    "reversal potentials": (
        lambda rng, shape: Membrane(
            rng.uniform(1e-12, 2e-12, shape), 1e-8, -0.07, -0.08, 0.0, 0.02, "exponential"
        ),
        *(1e-8, 1e-8, 1e-4, -0.06),
    ),
    "chua-yang": (lambda rng, shape: ChuaYang(-0.3), 0.9, 4, 1, -1),
    "two states": (lambda rng, shape: Adapting(), 1, 2, 1, 0.4),
}
RAMPS = Table(((-0.5, -0.4), (0.1, 0), (0.6, 0.8)))
STEPS = Table(((-0.7, 0.5), (0.3, -1), (1, 0.25)), steps=True)


def termed(*terms, layers=()):
    """The cell of a template. Its couplings get random weights like any other's."""
    return lambda rng, shape: Template(bias=-0.2, terms=terms, layers=layers).network((1, 1)).cell


def mixed(first, second):
    return lambda rng, shape: cnnsim.mix_cells(first, second, rng.random(shape) < 0.5)


# Topologies are the engine's business and not the cell's, so the variants take one of each sort.
VARIANTS = {
    "polynomial": (lambda rng, shape: cnnsim.Polynomial(0.1, -0.5, 0.2, quintic=-0.1), 0.5, 4, 1, -1),
    "full range": (lambda rng, shape: cnnsim.FullRange(-0.3), 0.9, 4, 1, -1),
    "hopfield": (lambda rng, shape: cnnsim.HopfieldTank(0.5), 0.9, 1, 1, 0.4),
    "layers": (termed(Term(1, layer=1, source=0), Term(1, source=1), layers=[0.1]), 0.9, 4, 1, -1),
    "nonlinear": (termed(Term(1, function=RAMPS), Term(1, "input", function=STEPS)), 0.6, 4, 1, -1),
    "differences": (termed(Term([0.4, 0, -0.3], function="tanh", difference=True)), 0.6, 4, 1, -1),
    "two types": (mixed(Shunting(2, "tanh"), Adapting()), 1, 2, 1, 0.4),
}
LATTICES = {"1-D": ((7,), (5,)), "2-D": ((3, 5), (5, 3)), "3-D": ((2, 3, 4), (3, 3, 3))}
GRAPHS = {
    "directed": lambda: nx.gnp_random_graph(9, 0.35, seed=1, directed=True),
    "hexagonal": lambda: cnnsim.hexagonal((3, 4)),
    "triangular": lambda: cnnsim.triangular((3, 4)),
}
TOPOLOGIES = [(name, b) for name in LATTICES for b in ("reflect", "nearest", "wrap", "clamp")]
TOPOLOGIES += [("2-D", "per-cell weights"), *((name, "") for name in GRAPHS)]
CASES = [(c, *t) for c in CELLS for t in TOPOLOGIES]
CASES += [(c, *t) for c in VARIANTS for t in [("2-D", "clamp"), ("directed", "")]]


@pytest.fixture(params=CASES, ids=" ".join)
def problem(request, rng):
    kind, name, boundary = request.param
    make, weight, drive, tau, level = (CELLS | VARIANTS)[kind]
    if name in GRAPHS:
        topology = GRAPHS[name]()
        shape = (len(topology),)
    else:
        shape, box = LATTICES[name]
        topology = Lattice(shape, {"clamp": level, "per-cell weights": "reflect"}.get(boundary, boundary))
    cell = make(rng, shape)
    low, couplings = 0 if cell.conductances or kind == "two states" else -1, {}
    for coupling in cell.couplings:
        if name in GRAPHS:
            nx.set_edge_attributes(
                topology, {e: weight * rng.uniform(low, 1) / 4 for e in topology.edges}, coupling
            )
            couplings[coupling] = coupling
        else:
            cells = shape if boundary == "per-cell weights" else ()
            couplings[coupling] = weight * rng.uniform(low, 1, cells + box) * 2 / np.prod(box)
    return Network(cell, topology, **couplings), drive * rng.uniform(low, 1, shape), tau


def test_every_built_in_cell_has_a_case(rng):
    covered = {type(make(rng, (3,))) for make, *_ in (CELLS | VARIANTS).values()}
    assert set(built_in.CELLS.values()) <= covered, "add the new cell to VARIANTS"


def swing(run):
    return run.state - run.state[0]


def test_all_paths_agree(problem, ngspice):
    net, u, tau = problem
    times = tau * np.r_[np.linspace(0, 8, 33), 150]
    options = {"t_end": times[-1], "t_eval": times}
    early = swing(simulate(net, u, 8 * tau, t_eval=times[:-1], method="DOP853", rtol=1e-8))
    ours = simulate(net, u, **options)
    assert gap(swing(ours)[:-1], early) < 1e-5

    theirs = spice.simulate(net, u, **options)
    assert gap(swing(theirs)[:-1], early) < 1e-4
    rest = cnnsim.settle(net, u).state
    assert gap(theirs.state[-1] - ours.state[0], rest - ours.state[0]) < 1e-6

    graph = Network(net.cell, net.graph(), **{name: name for name in net.weights})
    assert gap(swing(simulate(graph, u, **options)).reshape(ours.state.shape), swing(ours)) < 1e-5


def test_iteration_ends_where_the_circuit_does(problem):
    net, u, _ = problem
    origin = net.unpack(net.pack(None))
    assert gap(cnnsim.iterate(net, u) - origin, cnnsim.settle(net, u).state - origin) < 1e-7


@pytest.mark.parametrize("method", ["auto", "RK45"])
def test_a_small_feature_on_a_large_black_array_keeps_its_accuracy(method, rng):
    patch, times = rng.uniform(1, 4, (3, 3)), [0.3, 1, 2]
    image = np.zeros((512, 512))
    image[200:203, 300:303] = patch
    run = simulate(array(image.shape), image, 2, t_eval=times, method=method)
    # Black cells stay at zero, so the patch is an array with a boundary of zero.
    alone = simulate(array((3, 3), boundary=0), patch, 2, t_eval=times, method="DOP853", rtol=1e-11)
    assert gap(run.state[:, 200:203, 300:303], alone.state) < 1e-5
    assert np.count_nonzero(run.state[-1]) == 9


def pulse_response(t, start, width):
    return np.exp(-np.maximum(t - start - width, 0)) * -np.expm1(-np.clip(t - start, 0, width))


@pytest.mark.parametrize("method", ["auto", "RK45", "BDF", "LSODA", "ngspice"])
@pytest.mark.parametrize("kind", ["frames", "declared", "undeclared"])
def test_a_short_pulse_is_not_stepped_over(method, kind, ngspice):
    net, start, width = Network(Shunting(), Lattice(2)), 6.0, 0.25 if kind == "undeclared" else 1e-3
    pulse = (
        Frames([0, start, start + width], [0, 1, 0])
        if kind == "frames"
        else lambda t: start <= t < start + width
    )
    options = {"breakpoints": [start, start + width]} if kind == "declared" else {}
    if method == "ngspice":
        run = spice.simulate(net, pulse, 10, **options)
    else:
        run = simulate(net, pulse, 10, method=method, **options)
    limit = 1e-4 if method == "ngspice" else 1e-5
    assert gap(run.state[:, 0], pulse_response(run.t, start, width)) < limit


@pytest.mark.parametrize("method", ["auto", "RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_picofarads_and_nanoamperes_are_as_accurate_as_normalised_units(method, rng):
    u = rng.uniform(0, 3, (4, 6))
    net = array(u.shape, RING8 * rng.uniform(0, 2, (3, 3)))
    exact = simulate(net, u, 5, method="DOP853", rtol=1e-12).state
    membrane, current = cnnsim.to_membrane(
        net, u, capacitance=1e-12, time_unit=1e-6, v_scale=1e-3, v_rest=0.9
    )
    assert current.max() < 3e-9
    physical = gap((simulate(membrane, current, 5e-6, method=method).state - 0.9) / 1e-3, exact)
    normalised = gap(simulate(net, u, 5, method=method).state, exact)
    assert max(physical, normalised) < 1e-5
    assert physical < 3 * normalised
