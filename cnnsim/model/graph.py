"""Cells connected in any pattern: by a networkx graph, a matrix, or a hexagonal or triangular grid."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnsim.model.lattice import Clamp
from cnnsim.model.values import Array, Shape, count, finite, number

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Wiring:
    """Weights as a sparse matrix. Row ``i`` has those into cell ``i``; virtual cells are the last columns."""

    matrix: "csr_array"

    @cached_property
    def given(self) -> "csr_array":
        """A matrix with an entry for each connection that was given, even with a weight of zero."""
        return self.matrix

    def _with_given(self, given: "csr_array") -> "Wiring":
        vars(self)["given"] = given
        return self

    @property
    def values(self) -> Array:
        """The weights, in the matrix's order."""
        return np.asarray(self.matrix.data)

    @property
    def fan_in(self) -> int:
        """The most weights into one cell."""
        return int(np.diff(self.matrix.indptr).max())

    @property
    def row_sum(self) -> float:
        """The largest total of absolute weights into one cell."""
        return float(abs(self.matrix).sum(axis=1).max())

    @property
    def diagonal(self) -> Array:
        """Each cell's weight on itself."""
        return np.asarray(self.matrix.diagonal())

    def with_values(self, values: Array) -> "Wiring":
        """The same connections with other weights."""
        matrix = self.matrix
        other = type(matrix)((finite(values, "weights"), matrix.indices, matrix.indptr), matrix.shape)
        return Wiring(other)._with_given(self.given)

    def scaled(self, factor: Array) -> "Wiring":
        """Multiply the weights into each cell by `factor`, one number or one for each cell."""
        per_row = np.broadcast_to(factor, self.matrix.shape[0])
        return self.with_values(self.values * np.repeat(per_row, np.diff(self.matrix.indptr)))

    def apply(self, signal: Array, clamped: Array) -> Array:
        """The weighted sum of the cells' `signal` and that of the virtual cells."""
        return np.asarray(self.matrix @ np.concatenate([signal, clamped]))


@dataclass(frozen=True, eq=False)
class Nodes:
    """The cells of a graph or matrix, in order, and its virtual cells."""

    labels: Sequence[Hashable] = field(repr=False)
    #: A second shape in which per-cell values may be given, if the graph represents an image.
    layout: Shape
    clamps: tuple[Clamp, ...] = ()

    @property
    def shape(self) -> Shape:
        """The shape of a state."""
        return (len(self.labels),)

    def connect(self, weights: Any, name: str) -> Wiring:
        """The weights of a dense or sparse matrix; ``weights[i, j]`` is the effect of ``j`` on ``i``."""
        from scipy import sparse

        size = len(self.labels)
        shape = (size, size + len(self.clamps))
        if isinstance(weights, Wiring) and weights.matrix.shape == shape:
            return weights
        if weights is None:
            return Wiring(sparse.csr_array(shape))
        if not sparse.issparse(weights):
            weights = finite(weights, name)
        if weights.shape not in (shape, (size, size)):
            raise ValueError(f"{name}: expected a {size}×{size} matrix, got shape {weights.shape}")
        matrix = sparse.csr_array(weights, copy=True)
        matrix.data = finite(matrix.data, name)
        matrix.resize(shape)
        matrix.sum_duplicates()
        given = matrix if matrix.data.all() else matrix.copy()
        matrix.eliminate_zeros()
        return Wiring(matrix)._with_given(given)


def read_graph(graph: Any, couplings: dict[str, Any]) -> tuple[Nodes, dict[str, Any]]:
    """The nodes of a networkx graph, and a matrix for each coupling.

    A coupling names an edge attribute, or is one weight for all edges. A node with a `Clamp` as its
    ``clamp`` attribute is a virtual cell. The graph's defaults replace missing attributes.
    """
    from scipy import sparse

    marks = graph.nodes(data="clamp", default=_defaults(graph, "node").get("clamp"))
    clamps = {node: clamp for node, clamp in marks if isinstance(clamp, Clamp)}
    labels = [node for node in graph if node not in clamps]
    if not labels:
        raise ValueError("graph: has no cells")
    index = {node: i for i, node in enumerate([*labels, *clamps])}
    # Adjacency lists an undirected edge from both ends, and a loop once.
    rows, columns, edges = [], [], []
    parallel = graph.is_multigraph()
    for source, targets in graph.adjacency():
        column = index[source]
        for target, entry in targets.items():
            if (row := index[target]) < len(labels):
                for data in entry.values() if parallel else (entry,):
                    rows.append(row)
                    columns.append(column)
                    edges.append(data)
    where = np.array(rows, int), np.array(columns, int)
    defaults = _defaults(graph, "edge")
    matrices = {
        name: sparse.coo_array((_weights(edges, defaults, source, name), where), (len(labels), len(index)))
        for name, source in couplings.items()
        if source is not None and (edges or not isinstance(source, str))
    }
    layout = graph.graph.get("shape")
    if not isinstance(layout, tuple) or np.prod(layout) != len(labels):
        layout = (len(labels),)
    return Nodes(labels, layout, tuple(clamps.values())), matrices


def _defaults(graph: Any, kind: str) -> dict[str, Any]:
    """The default attributes of a ``"node"`` or an ``"edge"``.

    networkx does not apply the defaults of a file. It keeps those of GraphML and GEXF as the graph's
    ``edge_default``, and those of DOT as its ``edge``.
    """
    found = (graph.graph.get(key) for key in (f"{kind}_default", kind))
    return next((defaults for defaults in found if isinstance(defaults, dict)), {})


def _weights(edges: list[dict[str, Any]], defaults: dict[str, Any], source: Any, name: str) -> Array:
    if not isinstance(source, str):
        return np.full(len(edges), number(source, f"{name} (on a graph, an edge attribute or one weight)"))
    if source != "weight" and not any(source in data for data in (defaults, *edges)):
        known = sorted({str(key) for data in (defaults, *edges) for key in data})
        raise ValueError(f"{name}: no edge has the attribute {source!r}; the edges have {known}")
    # networkx reads a missing "weight" as 1.
    default = defaults.get(source, float(source == "weight"))
    return finite([data.get(source, default) for data in edges], name)


def hexagonal(shape: Shape) -> Any:
    """A networkx graph of hexagonal cells, each with six neighbours. Odd rows lie half a cell to the east.

    `shape` is (rows, columns). The nodes are ``(row, column)``, so an image of that shape is a valid input.
    """
    graph = _empty_grid(shape)
    for row, column in list(graph):
        graph.nodes[row, column]["pos"] = (column + row % 2 / 2, -row * math.sqrt(3) / 2)
        east = column + row % 2
        _link(graph, (row, column), [(row, column + 1), (row + 1, east - 1), (row + 1, east)])
    return graph


def triangular(shape: Shape) -> Any:
    """A networkx graph of triangular cells, each with three neighbours. See `hexagonal` for `shape`.

    A cell points north where row + column is even.
    """
    graph = _empty_grid(shape)
    for row, column in list(graph):
        north = (row + column) % 2 == 0
        graph.nodes[row, column]["pos"] = (column * math.sqrt(3) / 2, -1.5 * row - north / 2)
        _link(graph, (row, column), [(row, column + 1), *[(row + 1, column)] * north])
    return graph


def _empty_grid(shape: Shape) -> Any:
    import networkx as nx

    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise ValueError(f"shape: expected (rows, columns), got {shape!r}")
    rows, columns = (count(n, "shape", 1) for n in shape)
    graph = nx.Graph(shape=(rows, columns))
    graph.add_nodes_from((row, column) for row in range(rows) for column in range(columns))
    return graph


def _link(graph: Any, cell: Shape, others: list[tuple[int, int]]) -> None:
    graph.add_edges_from(((cell, other) for other in others if other in graph), weight=1.0)
