"""The cells and the virtual cells around them as one flat array, in which every cell has all its neighbours.

A virtual cell is treated as any other: it has a state, an input and parameters, which it copies from its
source or takes from its `Clamp`. So the transpose of a coupling needs no rule for the boundary. What a
virtual cell receives is added to its source afterwards.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Weights
from cnnsim.model.values import Array, Shape


class Link(NamedTuple):
    """Weights on an `Extended` array: a sparse `matrix`, or else a row of `values` for each flat offset."""

    offsets: Array
    values: Array
    matrix: Any = None

    def transposed(self) -> "Link":
        """The same weights, from each receiver to its senders."""
        if self.matrix is not None:
            return self._replace(matrix=self.matrix.T.tocsr())
        if self.values.shape[1] == 1:
            return Link(-self.offsets, self.values)
        return Link(-self.offsets, np.array(list(map(np.roll, self.values, self.offsets))))

    def apply(self, signal: Array) -> Array:
        """The weighted sums of `signal`."""
        if self.matrix is not None:
            return np.asarray(self.matrix @ signal)
        terms = (values * np.roll(signal, -k) for values, k in zip(self.values, self.offsets, strict=True))
        return sum(terms, np.zeros(len(signal)))

    def slopes(self, by_sum: Array, signal: Array) -> Array:
        """The derivative of ``by_sum @ apply(signal)`` by each weight."""
        if self.matrix is not None:
            return np.asarray(np.repeat(by_sum, np.diff(self.matrix.indptr)) * signal[self.matrix.indices])
        product = np.dot if self.values.shape[1] == 1 else np.multiply
        return np.ravel([product(by_sum, np.roll(signal, -k)) for k in self.offsets])


class Extended:
    """The array for a `topology`, with virtual cells as far as `reach` around a lattice."""

    def __init__(self, topology: Lattice | Nodes, reach: Shape) -> None:
        self.cells = cells = math.prod(topology.shape)
        if isinstance(topology, Lattice):
            sources = topology.pad(np.arange(cells, dtype=np.int64).reshape(topology.shape), reach, cells)
        else:
            sources, reach = np.arange(cells + len(topology.clamps)), (0,)
        self._shape, self._outer = topology.shape, sources.shape
        self._inside: Any = (..., *(slice(r, r + n) for r, n in zip(reach, topology.shape, strict=True)))
        self._strides = np.array(sources.strides) // sources.itemsize
        #: The length of the array, and the distance from a cell to its farthest neighbour on a lattice.
        self.size, self.margin = sources.size, int(self._strides @ reach)
        real = np.zeros(self.size, bool)
        self.inner(real)[:] = True
        virtual, sources = np.flatnonzero(~real), sources.ravel()
        #: The virtual cells that copy a cell, and the place of that cell.
        self.copies = virtual[sources[virtual] < cells]
        self.originals = np.flatnonzero(real)[sources[self.copies]]
        #: The clamped virtual cells, and the index of each one's `Clamp`.
        self.clamped = virtual[sources[virtual] >= cells]
        self.clamps = sources[self.clamped] - cells

    @staticmethod
    @functools.lru_cache(maxsize=4)
    def of(topology: Lattice | Nodes, reach: Shape) -> "Extended":
        """As the constructor, but the last few are kept."""
        return Extended(topology, reach)

    def inner(self, values: Array) -> Array:
        """A view of the real cells, whose last axes have the network's shape."""
        return np.asarray(values.reshape(*values.shape[:-1], *self._outer)[self._inside])

    def extend(self, values: Array, clamps: Any, out: Array | None = None) -> Array:
        """`values` of the cells, with those of the virtual cells. `clamps` has one for all or for each."""
        out = np.empty((*values.shape[:-1], self.size)) if out is None else out
        self.inner(out)[...] = values.reshape(*values.shape[:-1], *self._shape) if values.ndim else values
        if len(self.clamped):
            out[..., self.clamped] = clamps[..., self.clamps] if np.ndim(clamps) else clamps
        else:
            out[..., self.copies] = out[..., self.originals]
        return out

    def place(self, values: Array) -> Array:
        """`values` of the cells, with zeros for the virtual cells."""
        out = np.zeros((*values.shape[:-1], self.size))
        self.inner(out)[...] = values.reshape(*values.shape[:-1], *self._shape)
        return out

    def take(self, values: Array) -> Array:
        """The values of the real cells."""
        return self.inner(values).reshape(*values.shape[:-1], self.cells)

    def fold(self, values: Array) -> None:
        """Add the value of each copy to its original, and zero all virtual cells."""
        np.add.at(values.T, self.originals, values.T[self.copies])
        values[..., self.copies] = values[..., self.clamped] = 0

    def link(self, weights: Weights) -> Link:
        """`weights` on this array."""
        if isinstance(weights, Stencil):
            values = weights.values if weights.uniform else self.place(weights.values)
            return Link(weights.offsets @ self._strides, values)
        matrix = weights.matrix.copy()
        matrix.resize(self.size, self.size)
        return Link(np.empty(0, np.int64), matrix.data, matrix)
