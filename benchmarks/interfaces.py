"""Every other way in, on a small input and on one with about a hundred times as many cells."""

import tempfile
from pathlib import Path

import numpy as np

import cnnsim
from benchmarks.timing import RING8, header, row, seconds, show
from cnnsim import analysis, spice

rng = np.random.default_rng(0)


def array(shape, cell=None, boundary="reflect", **couplings):
    kernel = np.ones((3,) * len(shape)) / 3 ** len(shape)
    couplings = couplings or {"inhibition": RING8 if len(shape) == 2 else kernel}
    return cnnsim.Network(
        cell or cnnsim.Shunting(0.1), cnnsim.Lattice(shape, boundary), **couplings
    ), rng.random(shape)


def cases(side, folder):
    """Names and calls, for arrays of about `side`² cells."""
    net, u = array((side - 2, side + 2))
    cells, cube, end = net.size, round(side ** (2 / 3)), {"t_end": 5, "t_eval": [5]}
    run = cnnsim.simulate(net, u, 5)
    bistable, _ = array(net.shape, cnnsim.ChuaYang(-0.1), feedback=RING8 + np.pad([[1.5]], 1), control=1)
    square = net.replace(decay=1, activation="x**2")
    yield "`simulate`, last frame", lambda: cnnsim.simulate(net, u, **end)
    yield "101 frames", lambda: cnnsim.simulate(net, u, 5)
    for name, shape, boundary in (
        ("a line", (cells,), "reflect"),
        ("a ring", (cells,), "wrap"),
        ("a torus", net.shape, "wrap"),
        ("3 rows", (3, cells // 3), "reflect"),
        ("3 columns", (cells // 3, 3), "reflect"),
        ("a box", (cube, cube + 1, cube - 1), "reflect"),
    ):
        problem = array(shape, boundary=boundary)
        yield name, lambda problem=problem: cnnsim.simulate(*problem, **end)
    for kind in ("hold", "linear"):
        frames = cnnsim.Frames(np.arange(5), rng.random((5, *net.shape)), kind)
        yield f"five `Frames`, {kind}", lambda frames=frames: cnnsim.simulate(net, frames, **end)
    yield "a function input", lambda: cnnsim.simulate(net, lambda t: u * np.sin(t) ** 2, **end)
    yield "bistable Chua-Yang", lambda: cnnsim.simulate(bistable, u - 0.5, **end)
    yield '`method="RK45"`', lambda: cnnsim.simulate(net, u, method="RK45", **end)
    yield "`settle`", lambda: cnnsim.settle(net, u)
    yield "with f = x²", lambda: cnnsim.settle(square, u)
    yield "bistable Chua-Yang", lambda: cnnsim.settle(bistable, u - 0.5)
    yield "`iterate`, one step", lambda: cnnsim.iterate(net, u, 1)
    yield "to its limit", lambda: cnnsim.iterate(net, u)
    yield "`stability`, with abscissa", lambda: analysis.stability(net, u).abscissa
    yield "`energy`, 101 frames", lambda: analysis.energy(net, u, run.state)
    yield "with tanh", lambda: analysis.energy(net.replace(activation="tanh"), u, run.state)
    yield "`settling_time`", lambda: analysis.settling_time(net, u)
    yield "`slowest_modes`", lambda: analysis.slowest_modes(net, u)
    yield (
        "`save` and `load`, 101 frames",
        lambda: (run.save(folder / "run.npz"), cnnsim.load(folder / "run.npz")),
    )
    yield (
        "`write_image` and `read_image`",
        lambda: (cnnsim.write_image(folder / "u.png", u), cnnsim.read_image(folder / "u.png")),
    )
    yield (
        "`hexagonal`, to a `Network`",
        lambda: cnnsim.Network(net.cell, cnnsim.hexagonal(net.shape), inhibition=1),
    )
    part, v = array((side // 4, side // 4))
    deck = spice.netlist(*array((side // 32 + 2, side // 32 + 2)), 5)
    yield "`deck.run()`, 3² and 17² cells, with its raw file", deck.run
    yield "`net.graph()`, 1/16 of the cells", part.graph
    yield "`spice.netlist` as text, 1/16", lambda: str(spice.netlist(part, v, 5))


def warm(call):
    """The time of a call; a slow one is made once."""
    (first,) = seconds(call, budget=1e-3, rounds=1)
    return show(first if first > 2 else seconds(call, budget=0.3)[0])


def main():
    header("Call", "51² cells", "511² cells")
    with tempfile.TemporaryDirectory() as folder:
        for (name, small), (_, large) in zip(cases(51, Path(folder)), cases(511, Path(folder)), strict=True):
            row(name, warm(small), warm(large))
