"""A network's weights and parameters as plain arrays, for PyTorch and JAX to take as arguments."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cnnsim.learn.responses import quantities_of
from cnnsim.model.fields import overwritten
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.adjoint.quantities import as_given, connections


class Arguments:
    """The `values` of the names in `free`: a kernel, a weight for each edge of a graph, or a parameter."""

    def __init__(self, net: Network, free: str | Iterable[str] | None) -> None:
        names = quantities_of(net, free)
        if free is not None and (wrong := {"input", "x0"} & {*names}):
            raise ValueError(f"free: {wrong.pop()} is an argument of each call already; leave it out")
        if free is not None and (changed := [name for name in names if overwritten(net.cell, name)]):
            raise ValueError(
                f"free: the cell's __post_init__ overwrites {changed[0]!r}; give the result another name"
            )
        self.net, given = net, dict(zip(net.cell.parameters, net.parameters, strict=True))
        #: On a graph, the edges of each coupling.
        self.edges = {
            name: connections(net, name, False, 0)
            for name, weights in net.weights.items()
            if not isinstance(weights, Stencil)
        }
        self.values = {
            name: self.weights(name) if name in net.weights else net.shaped(given[name])
            for name in names
            if name not in ("input", "x0") and not overwritten(net.cell, name)
        }

    def ends(self, name: str) -> tuple[Array, Array]:
        """The receiver and the sender of each edge of a coupling, sorted in that order."""
        entries = self.edges[name].matrix.tocoo()
        return entries.row, entries.col

    def weights(self, name: str) -> Array:
        """The fixed weights of any coupling."""
        weights = self.net.weights[name]
        return weights.kernel if isinstance(weights, Stencil) else self.picked(name, weights.matrix)

    def picked(self, name: str, slopes: Any) -> Array:
        """A slope as `gradient` gives it, in the shape of its entry in `values`."""
        if name not in self.edges:
            return np.asarray(slopes)
        rows, columns = self.ends(name)
        return np.asarray(slopes[rows, columns]) if len(rows) else np.zeros(0)

    def network(self, values: Mapping[str, Array]) -> Network:
        """The network with other `values`. Weights that vary in time keep their gains."""
        changes = dict[str, Any](values)
        for name in changes.keys() & self.net.weights.keys():
            weights = as_given(self.edges[name], values[name]) if name in self.edges else values[name]
            changes[name] = self.net.topology.connect(weights, name)
        return self.net.replace(**changes)
