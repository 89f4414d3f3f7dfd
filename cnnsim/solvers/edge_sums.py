"""The neighbour sums of a delayed coupling, where each cell reads its neighbours at a time of its own."""

from collections.abc import Callable

import numpy as np

from cnnsim.backends import history as rules
from cnnsim.jit.cache import compiled
from cnnsim.model.activations import Expr, T
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.lags import outside_values
from cnnsim.solvers.past import Nodes

#: Gives the input, or a parameter that varies, at an earlier time.
ValueAt = Callable[[Expr, float], Array]


def _gather(out: Array, nodes: Nodes, times: Array, edges: tuple[Array, Array], last_read: Array) -> None:
    """For each edge, the state of its source at the time that its cell reads."""
    (known, slots, values), (starts, sources) = nodes, edges
    for i in range(len(times)):
        found = rules.follow(known, len(known), times[i], last_read, i)
        before, after, weights = rules.locate(known, len(known), times[i], found)
        a, b = slots[before], slots[after]
        for m in range(len(out)):
            for edge in range(starts[i], starts[i + 1]):
                j = sources[edge]
                start, first = values[a, 0, m, j], values[a, 1, m, j]
                end, last, middle = values[b, 0, m, j], values[b, 1, m, j], values[b, 2, m, j]
                out[m, edge] = rules.between(start, first, end, last, middle, weights)


class EdgeSum:
    """The sums of one `coupling`. Each edge carries its own signal, so the work grows with their number."""

    def __init__(self, net: Network, coupling: int) -> None:
        matrix, equation = list(net.weights.values())[coupling].matrix, net.cell.equation
        inner = matrix[:, : net.size]
        self.net, self._send, self._recurrent = net, equation.sends[coupling], equation.recurrent[coupling]
        self.carries = outside_values(equation, (coupling,))
        # The edges into cell i are ``starts[i]`` to ``starts[i + 1]``, and they come from the sources.
        self._edges = _, self._sources = inner.indptr.astype(np.uint64), inner.indices.astype(np.uint64)
        self._targets = np.repeat(np.arange(net.size), np.diff(inner.indptr))
        self._weights = type(inner)((inner.data, np.arange(inner.nnz), inner.indptr), (net.size, inner.nnz))
        self._outside = matrix[:, net.size :] @ net.clamped[coupling]
        self._parameters = [value[self._sources] if value.ndim else value for value in net.parameters]
        self._last_read = np.zeros(net.size, np.int64)

    def __call__(self, nodes: Nodes, times: Array, input_times: Array, value_at: ValueAt) -> Array:
        """A row of sums for each row of `times`. The input and the parameters are read at `input_times`."""
        x, sums = np.empty((len(self.net.rest), len(self._sources))), np.empty(times.shape)
        for k, row in enumerate(times):
            if self._recurrent:
                compiled(_gather)(x, nodes, row, self._edges, self._last_read)
            sums[k] = self._weights @ self._signals(x, input_times[k], value_at) + self._outside
        return sums

    @np.errstate(all="ignore")
    def _signals(self, x: Array, times: Array, value_at: ValueAt) -> Array:
        """What the edges send if they carry the states `x`, and the rest as at their cells' `times`."""
        equation = self.net.cell.equation
        values = dict(zip(equation.parameters, self._parameters, strict=True))
        for symbol in self.carries:
            at_edges = np.maximum(times, 0)[self._targets]
            if symbol == T:
                values[T] = at_edges
                continue
            order = np.argsort(at_edges, kind="stable")
            values[symbol] = np.empty(len(order))
            for edges in np.split(order, np.flatnonzero(np.diff(at_edges[order])) + 1) if len(order) else ():
                value = value_at(symbol, float(at_edges[edges[0]]))
                values[symbol][edges] = value[self._sources[edges]] if value.ndim else value
        u, sums = values.pop(equation.input, 0.0), [0.0] * len(equation.sums)
        (signal,) = equation.formulas((self._send,))([*values.values()], *x, u, *sums)
        return signal if np.ndim(signal) else np.full(len(self._sources), signal)
