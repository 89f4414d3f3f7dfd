"""Cuts boxes out of a lattice network."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from cnnsim.model.cell import Cell
from cnnsim.model.lattice import Clamp, Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape


@dataclasses.dataclass(frozen=True)
class Shared:
    """What all boxes of a network have in common. It is small, and so cheap to send to another process."""

    cell: Cell
    boundary: str | Clamp
    clamped: Array
    varying: list[str]
    #: Each coupling's offsets, and its weights if all cells share them.
    stencils: dict[str, tuple[Array, Array | None]]

    def network(self, shape: Shape, maps: Iterator[Array]) -> Network:
        """The network of a box of this `shape`, which takes its part of each of the `maps` of `split`."""
        lattice = Lattice(shape, self.boundary)
        cell = self.cell.with_parameters({name: next(maps) for name in self.varying})
        weights = {
            name: Stencil(
                lattice, offsets, np.stack([next(maps).ravel() for _ in offsets]) if w is None else w
            )
            for name, (offsets, w) in self.stencils.items()
        }
        part = Network(cell, lattice, **weights)
        # Virtual cells have the mean parameters of the whole network, and not of this part.
        vars(part)["clamped"] = self.clamped
        return part


def split(net: Network) -> tuple[Shared, list[Array]]:
    """What the cells of a lattice share, and a map of each parameter and weight that they do not."""
    assert isinstance(net.topology, Lattice)
    stencils = {name: w for name, w in net.weights.items() if isinstance(w, Stencil)}
    varying = {name: v for name, v in zip(net.cell.parameters, net.parameters, strict=True) if v.ndim}
    taps = [tap for w in stencils.values() if not w.uniform for tap in w.values]
    shared = Shared(
        net.cell.with_parameters({name: v[0] for name, v in varying.items()}),
        net.topology.boundary,
        net.clamped,
        list(varying),
        {name: (w.offsets, w.values if w.uniform else None) for name, w in stencils.items()},
    )
    return shared, [net.shaped(values) for values in (*varying.values(), *taps)]
