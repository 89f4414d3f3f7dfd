"""Write the example netlists: ``python netlists/generate.py``."""

from pathlib import Path

import networkx as nx
import numpy as np

import cnnsim
from cnnsim import spice


def examples() -> dict[str, spice.Deck]:
    """The decks, by file name."""
    line = cnnsim.Network(cnnsim.Shunting(decay=0.1), cnnsim.Lattice(8), inhibition=[0.5, 0, 0.5])

    membrane = cnnsim.Membrane(capacitance=1e-12, leak=1e-6, v_rest=0.9, v_scale=0.01, activation="tanh")
    cross = 0.5e-6 * np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    patch = cnnsim.Network(membrane, cnnsim.Lattice((3, 3)), inhibition=cross)
    light = 1e-9 * np.array([[5, 5, 5], [5, 20, 5], [5, 5, 5]])
    flash = cnnsim.Frames([0, 1e-6, 3e-6], [0 * light, light, 0 * light])

    detector = cnnsim.Network(cnnsim.ChuaYang(), cnnsim.Lattice(6, boundary=-1), feedback=[1, 2, -1])

    ring = cnnsim.Network(cnnsim.Shunting(activation="x**4"), nx.cycle_graph(3, nx.DiGraph), inhibition=1)

    short = cnnsim.Network(cnnsim.Shunting(decay=0.5), cnnsim.Lattice(4), inhibition=[0.5, 0, 0.5])
    step = [1, 1, 2, 2]
    return {
        "shunting-edge.cir": spice.netlist(
            line, [1] * 4 + [2] * 4, t_end=10, title="Shunting cells sharpen an edge"
        ),
        "membrane-flash.cir": spice.netlist(
            patch, flash, t_end=8e-6, title="A flash on membranes that rest at 0.9 V"
        ),
        "chua-yang-components.cir": spice.netlist(
            detector, 0, t_end=20, x0=[1, 1, -1, 1, -1, -1], title="Chua-Yang connected component detector"
        ),
        "shunting-ring.cir": spice.netlist(
            ring, 10, t_end=5, x0=[1, 2, 3], title="A one-way ring of shunting cells oscillates"
        ),
        "triode-edge.cir": spice.netlist(
            short, step, t_end=10, circuit="triode", title="MOSFETs in their triode region sharpen an edge"
        ),
        "log-domain-edge.cir": spice.netlist(
            short, step, t_end=10, circuit="log-domain", title="Translinear loops sharpen an edge"
        ),
        "ota-components.cir": spice.netlist(
            detector, 0, t_end=20, x0=[1, 1, -1, 1, -1, -1], circuit="ota", title="OTAs count components"
        ),
    }


if __name__ == "__main__":
    for name, deck in examples().items():
        deck.save(Path(__file__).parent / name)
