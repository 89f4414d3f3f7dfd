"""Networks of every cell, topology and boundary, with random weights."""

import networkx as nx
import numpy as np
from examples import Adapting

import cnnsim
from cnnsim import ChuaYang, Lattice, Membrane, Network, Shunting, Table, Term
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


def build(kind, name, boundary, rng):
    """The network of one of the `CASES`, an input, and its time constant."""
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
