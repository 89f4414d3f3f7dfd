"""Resistive supply rails: a mesh with a node at each cell, which is fed from all edges of the array."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cnnsim.io.parsing import known
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.values import Array, Shape
from cnnsim.spice.printer import Element

#: The default decoupling capacitance of a cell, in farads. It takes about 15 by 15 µm of gate oxide.
DECOUPLING = 1e-12


class Rails(NamedTuple):
    """The `ohms` between neighbouring cells and the `farads` at each cell, on each of the `supplies`.

    Each cell has a resistor in every direction. One that leaves the array ends on the ideal supply.
    """

    ohms: float
    farads: float
    supplies: tuple[str, ...]

    def elements(self, shape: Shape, labels: Sequence[str], metered: bool) -> Iterator[Element]:
        """The resistors and capacitors. Any meter lies between the mesh and the cell with its capacitor."""
        cells = np.pad(np.arange(len(labels)).reshape(shape), 1, constant_values=-1)
        for supply in self.supplies:
            nodes = [*(mesh_node(supply, label, metered) for label in labels), supply]
            for axis in range(len(shape)):
                lines = np.moveaxis(cells, axis, 0)
                pairs = np.column_stack([lines[:-1].ravel(), lines[1:].ravel()])
                for k, (a, b) in enumerate(pairs[pairs.max(axis=1) >= 0].tolist()):
                    yield Element(f"R{supply}_{'ijk'[axis]}{k}", f"{nodes[a]} {nodes[b]}", self.ohms)
            for label in labels:
                yield Element(f"C{supply}_{label}", f"{supply}_{label} 0", self.farads)

    def for_window(self, shape: Shape, window: Shape) -> "Rails":
        """The rails on which a `window` droops as far as the whole array of this `shape` does on these."""
        whole, part = (droop_per_ohm(np.ones(cells)).max() for cells in (shape, window))
        return self._replace(ohms=float(f"{self.ohms * whole / part:.3g}"))


def laplacian(lattice: Lattice) -> Stencil:
    """The weights that give the amperes that a mesh of 1 Ω feeds into each node, from the nodes' droop."""
    shape, axes = lattice.shape, np.eye(len(lattice.shape), dtype=int)
    offsets, cells = np.vstack([0 * axes[0], axes, -axes]), np.indices(shape).reshape(len(shape), -1).T
    neighbours = offsets[:, None] + cells
    values = -1.0 * ((neighbours >= 0) & (neighbours < shape)).all(axis=-1)
    values[0] = 2 * len(shape)
    return Stencil(lattice, offsets, values)


def droop_per_ohm(amperes: Array) -> Array:
    """The volts by which each node of a mesh of 1 Ω lies below the supply, if it gives these `amperes`."""
    from scipy import fft

    # The sine transform diagonalises the `laplacian`.
    modes = (2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in amperes.shape)
    return np.asarray(fft.idstn(fft.dstn(amperes, 1) / functools.reduce(np.add.outer, modes), 1))


def mesh_node(supply: str, label: str, metered: bool) -> str:
    """The node of a supply's mesh at one cell. Without a meter it is the cell's own supply pin."""
    return f"{supply}_mesh_{label}" if metered else f"{supply}_{label}"


def chosen_supplies(
    volts: Mapping[str, Any], names: str | Iterable[str] | None, lines: Iterable[str]
) -> list[str]:
    """The constant supplies with these `names`, or all, of a circuit whose files have these `lines`."""
    constant = [name for name, value in volts.items() if isinstance(value, int | float | np.number)]
    names = constant if names is None else names
    listed = list(names) if np.iterable(names) and not isinstance(names, str) else [names]
    if not listed or not constant:
        raise ValueError("with_rails: needs a constant supply; name one in Subcircuit.supplies and supplies=")
    chosen = {known(str(name), constant, "constant supply") for name in listed}
    for first, *nodes in filter(None, (line.lower().split() for line in lines)):
        if first == ".global" and (found := [name for name in chosen if name.lower() in nodes]):
            raise ValueError(
                f"with_rails: {found[0]} is a .global node, so the cells would bypass its rails; make it a "
                "pin of the subcircuits, and remove it from that line"
            )
    return [name for name in volts if name in chosen]
