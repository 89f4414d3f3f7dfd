"""Cuts out a part of a network that is small enough for ngspice."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.transforms import split
from cnnsim.model.values import Array


class Window(NamedTuple):
    """The network made of the flat indices `cells` of a larger one. On a lattice they fill `box`."""

    net: Network
    cells: Array
    box: tuple[slice, ...] | None

    def take(self, values: Array) -> Array:
        """Select the window's cells from flat per-cell `values`. A scalar is returned unchanged."""
        return values[self.cells].reshape(self.net.shape) if values.ndim else values


def busiest(net: Network, priority: Array, side: int) -> Window:
    """Choose about ``side * side`` connected cells where `priority`, one value per cell, is greatest."""
    if isinstance(net.topology, Lattice):
        lengths, room = list(net.shape), side * side
        # Size the short axes first, so that the long ones can take the cells that are left.
        for done, axis in enumerate(np.argsort(net.shape)):
            lengths[axis] = min(net.shape[axis], max(1, int(room ** (1 / (len(lengths) - done)) + 1e-9)))
            room //= lengths[axis]
        score = ndimage.uniform_filter(priority.reshape(net.shape), lengths, np.float32, mode="constant")
        centre = np.array(np.unravel_index(np.argmax(score), net.shape))
        corner = np.clip(centre - np.array(lengths) // 2, 0, np.subtract(net.shape, lengths)).tolist()
        box = tuple(slice(start, start + n) for start, n in zip(corner, lengths, strict=True))
        cells = np.ravel_multi_index(tuple(np.mgrid[box]), net.shape).ravel()
        return Window(_part(net, cells, box), cells, box)

    cells = np.arange(net.size)
    if net.size > side * side:
        links = sum(
            (abs(net.fixed_matrix(name)) for name in net.weights), sparse.csr_array((net.size, net.size))
        )
        reached = csgraph.breadth_first_order(links, np.argmax(priority), directed=False)[0]
        cells = np.sort(reached[: side * side])
    return Window(_part(net, cells, None), cells, None)


def _part(net: Network, cells: Array, box: tuple[slice, ...] | None) -> Network:
    """The network of these cells. For a fabricated chip, its nominal network is cut in the same way."""
    if len(cells) == net.size:
        return net
    shape = tuple(axis.stop - axis.start for axis in box) if box else cells.shape

    def take(values: Array) -> Array:
        flat = net.per_cell(values, "a value for each cell")
        return flat[cells].reshape(shape) if flat.ndim else flat

    cell = net.cell.with_parameters({n: take(v) for n, v in net.cell.parameters.items() if v.ndim}, take)
    if box is not None:
        shared, maps = split(net)
        weights = (values[box] for values in maps[len(shared.varying) :])
        part = dataclasses.replace(shared, cell=cell, varying=[]).network(shape, weights)
    else:
        assert isinstance(net.topology, Nodes)
        columns = np.r_[cells, net.size : net.size + len(net.topology.clamps)]
        nodes = Nodes([net.topology.labels[i] for i in cells], shape, net.topology.clamps)
        matrices = {name: weights.matrix[cells][:, columns] for name, weights in net.weights.items()}
        part = Network(cell, nodes, **matrices)
    return part if net.nominal is net else part.made_from(_part(net.nominal, cells, box))
