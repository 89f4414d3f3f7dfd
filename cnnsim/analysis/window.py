"""A part of a network that is small enough for ngspice."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from cnnsim.model.cropping import split
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array


class Window(NamedTuple):
    """A network of its own, made of the flat `cells` of a larger one; on a lattice they fill `box`."""

    net: Network
    cells: Array
    box: tuple[slice, ...] | None

    def take(self, values: Array) -> Array:
        """The window's part of one number, or of flat values with one for each cell."""
        return values[self.cells].reshape(self.net.shape) if values.ndim else values


def busiest(net: Network, interest: Array, side: int) -> Window:
    """About ``side * side`` connected cells, where the flat `interest` is greatest."""
    if isinstance(net.topology, Lattice):
        lengths, room = list(net.shape), side * side
        # Short axes first, so that what they cannot take goes to the long ones.
        for done, axis in enumerate(np.argsort(net.shape)):
            lengths[axis] = min(net.shape[axis], max(1, int(room ** (1 / (len(lengths) - done)) + 1e-9)))
            room //= lengths[axis]
        score = ndimage.uniform_filter(interest.reshape(net.shape), lengths, np.float32, mode="constant")
        centre = np.unravel_index(np.argmax(score), net.shape)
        corner = np.clip(
            np.array(centre) - np.array(lengths) // 2, 0, np.subtract(net.shape, lengths)
        ).tolist()
        box = tuple(slice(start, start + n) for start, n in zip(corner, lengths, strict=True))
        cells = np.ravel_multi_index(tuple(np.mgrid[box]), net.shape).ravel()
        shared, maps = split(net)
        return Window(shared.network(tuple(lengths), (values[box] for values in maps)), cells, box)

    cells = np.arange(net.size)
    if net.size > side * side:
        links = sum((abs(net.matrix(name)) for name in net.weights), sparse.csr_array((net.size, net.size)))
        reached = csgraph.breadth_first_order(links, np.argmax(interest), directed=False)[0]
        cells = np.sort(reached[: side * side])
    columns = np.r_[cells, net.size : net.size + len(net.topology.clamps)]
    layout = net.topology.layout if len(cells) == net.size else cells.shape
    nodes = Nodes([net.topology.labels[i] for i in cells], layout, net.topology.clamps)
    matrices = {name: weights.matrix[cells][:, columns] for name, weights in net.weights.items()}
    pairs = zip(net.cell.parameters, net.parameters, strict=True)
    cell = net.cell.with_parameters({name: value[cells] for name, value in pairs if value.ndim})
    return Window(Network(cell, nodes, **matrices), cells, None)
