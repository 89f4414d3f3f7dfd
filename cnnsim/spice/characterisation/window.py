"""A few cells of a design as a design of their own, and the patterns on which ngspice runs them."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy import sparse

from cnnsim.errors import SimulationError
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array
from cnnsim.solvers.integrator import Integrator
from cnnsim.spice.designs import Design

#: The window's side on a line, a plane and a box.
_SIDES = {1: 8, 2: 4, 3: 3}
#: The dim field, as a fraction of the input range.
_DIM = 0.05


def window_cells(net: Network, first: int = 0, sides: tuple[int, ...] = ()) -> Array:
    """The indices of a box of cells from the `first`, with these `sides` or as many as its weights need."""
    shape = net.shape if isinstance(net.topology, Lattice) else (net.size,)
    reach = np.max([(0,) * len(shape), *(w.reach for w in net.weights.values() if isinstance(w, Stencil))], 0)
    fan_in = (
        1 if isinstance(net.topology, Lattice) else max((w.fan_in for w in net.weights.values()), default=1)
    )
    box = np.minimum(shape, np.maximum(np.maximum(sides or _SIDES[len(shape)], fan_in), 2 * reach + 1))
    corner = np.minimum(np.unravel_index(first, shape), shape - box)
    return np.asarray(np.ravel_multi_index(np.indices(box), shape) + np.ravel_multi_index(corner, shape))


def window_design(design: Design, cells: Array | None = None) -> Design:
    """The `window_cells` of the nominal array, each with all its weights in the sizes that they have.

    A weight from a cell outside the window is connected to one inside it instead. Any rails have more
    resistance, so that the window droops as far as the whole array.
    """
    net = design.net if design.sizes else design.chip
    shape = net.shape if isinstance(net.topology, Lattice) else (net.size,)
    cells = window_cells(net) if cells is None else cells
    box, corner, cells = cells.shape, np.unravel_index(cells.flat[0], shape), cells.ravel()

    def rewired(matrix: Any) -> Any:
        rows, inside = matrix[cells].tocoo(), {cell: k for k, cell in enumerate(cells.tolist())}
        dense = np.zeros((len(cells), len(cells) + len(net.topology.clamps)))
        entries = zip(rows.row.tolist(), rows.col.tolist(), rows.data.tolist(), strict=True)
        for i, j, weight in sorted(entries, key=lambda entry: entry[1] not in inside):
            if j >= net.size:
                dense[i, j - net.size + len(cells)] = weight
                continue
            k = int(np.ravel_multi_index(np.subtract(np.unravel_index(j, shape), corner), box, mode="wrap"))
            while dense[i, k]:
                k = (k + 1) % len(cells)
            dense[i, k] = weight
        return sparse.csr_array(dense)

    def cropped(values: Any) -> Any:
        return np.r_[values[cells], values[net.size :]] if np.ndim(values) else values

    cell = net.cell.with_parameters(dict(zip(net.cell.parameters, map(cropped, net.parameters), strict=True)))
    nodes = Nodes(range(len(cells)), box, net.topology.clamps)
    small = Network(cell, nodes, **{name: rewired(w.matrix) for name, w in net.weights.items()})
    if block := design.sizes:
        assert block.input
        port = block.input._replace(gain=cropped(block.input.gain), offset=cropped(block.input.offset))
        links = [
            link._replace(
                send=link.send._replace(gain=cropped(link.send.gain)),
                receive=link.receive._replace(gain=cropped(link.receive.gain)),
            )
            for link in block.links
        ]
        varying = {name: cropped(values) for name, values in block.varying.items()}
        block = dataclasses.replace(block, input=port, links=links, varying=varying)
    if design.rails:
        design = dataclasses.replace(design, rails=design.rails.for_window(shape, box))
    return dataclasses.replace(
        design, net=small, chip=small, sizes=block, seed=design.seed and (0,), adc=None
    )


def with_extreme_parameters(window: Design, design: Design) -> Design:
    """For a user's subcircuit, the window with cells from the whole range of each per-cell parameter."""
    net, chip = window.net, design.chip
    ranks = [np.argsort(values[: chip.size]) for values in chip.parameters if np.ptp(values)]
    if design.sizes or not ranks or net.size == chip.size:
        return window
    picked = np.array(ranks)[:, (np.array([0, 1, 0.25, 0.75]) * (chip.size - 1)).astype(int)]
    cells = np.r_[np.resize(picked.T, net.size), chip.size + np.arange(len(chip.topology.clamps))]
    values = (v[cells[: len(v) - chip.size + net.size]] if np.ndim(v) else v for v in chip.parameters)
    cell = net.cell.with_parameters(dict(zip(net.cell.parameters, values, strict=True)))
    small = Network(cell, net.topology, **{name: w.matrix for name, w in net.weights.items()})
    return dataclasses.replace(window, net=small, chip=small)


def _spot(window: Design) -> Array:
    spot = np.zeros(window.net.topology.layout)
    spot[tuple(min(2, n - 1) for n in spot.shape)] = 1
    return spot


def _inputs(window: Design, pattern: Array) -> Array:
    return np.asarray(np.interp(pattern, [0, 1], window.input_range)).ravel()


def extreme_inputs(window: Design) -> list[Array]:
    """Inputs that, one after another, take every node to the ends of its range."""
    spot, rng = _spot(window), np.random.default_rng(0)
    patterns = [
        0 * spot + 1,
        spot,
        1 - spot,
        0 * spot,
        rng.random(spot.shape).round(),
        rng.random(spot.shape),
    ]
    if not window.sizes:
        # Nothing is known about a user's circuit, so every cell gets the largest and the smallest sum.
        stripes = np.indices(spot.shape) % 2
        for pattern in (stripes.sum(axis=0) % 2, *stripes[: spot.ndim * (spot.ndim > 1)]):
            patterns += [0 * spot, pattern, 1 - pattern]
    return [_inputs(window, pattern) for pattern in patterns]


def check_inputs(window: Design, duration: float) -> dict[str, Array | Frames]:
    """The patterns on which the tables are checked."""
    indices, (low, high) = np.indices(window.net.topology.layout), window.input_range
    dark, grey = np.clip(0, low, high), np.random.default_rng(1).uniform(0.5, 1, window.net.size)
    step = np.where(indices[-1] >= indices.shape[-1] // 2, 0.9, 0.2)
    spot = np.roll(_spot(window), -1, axis=-1)
    return {
        "a checkerboard": _inputs(window, 0.95 - 0.9 * (indices.sum(axis=0) % 2)),
        "a lone spot": _inputs(window, spot),
        "a dim field": dark + _DIM * grey * (high - dark if high > dark else low - dark),
        "a step": _inputs(window, step),
        "a spot that inverts": Frames([0, duration], [_inputs(window, spot), _inputs(window, 1 - spot)]),
    }


def settling_duration(window: Design) -> float:
    """A round time in which the ideal window nearly settles on a lone spot, or reaches its full scale."""
    net = window.net
    run = Integrator(net, _inputs(window, _spot(window)), net.pack(None), rtol=1e-5)
    run.find_time_scale(attempts=16)
    try:
        while (
            run.stats.steps < 300 and run.t < 1e12 and run.peak.max() < 0.95 * (window.full_scale or math.inf)
        ):
            before = run.x.copy()
            run.advance(1.2 * run.t)
            if np.abs(run.x - before).max() <= 0.02 * run.peak.max():
                break
    except SimulationError:
        pass
    return float(f"{run.t:.2g}") if run.peak.any() else 10 * (1e-6 if net.cell.physical else 1)
