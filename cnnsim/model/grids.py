"""Ready-made graphs. Their nodes are ``(row, column)``, so an image of that shape fits them."""

import math
from typing import Any

import networkx as nx

from cnnsim.model.values import Shape, count


def hexagonal(shape: Shape) -> Any:
    """Hexagonal cells, each with six neighbours; odd rows lie half a cell to the east."""
    graph = _cells(shape)
    for row, column in list(graph):
        graph.nodes[row, column]["pos"] = (column + row % 2 / 2, -row * math.sqrt(3) / 2)
        east = column + row % 2
        _link(graph, (row, column), [(row, column + 1), (row + 1, east - 1), (row + 1, east)])
    return graph


def triangular(shape: Shape) -> Any:
    """Triangular cells, each with three neighbours; a cell points north where row + column is even."""
    graph = _cells(shape)
    for row, column in list(graph):
        north = (row + column) % 2 == 0
        graph.nodes[row, column]["pos"] = (column * math.sqrt(3) / 2, -1.5 * row - north / 2)
        _link(graph, (row, column), [(row, column + 1), *[(row + 1, column)] * north])
    return graph


def _cells(shape: Shape) -> Any:
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise ValueError(f"shape: expected (rows, columns), got {shape!r}")
    rows, columns = (count(n, "shape", 1) for n in shape)
    graph = nx.Graph(shape=(rows, columns))
    graph.add_nodes_from((row, column) for row in range(rows) for column in range(columns))
    return graph


def _link(graph: Any, cell: Shape, others: list[tuple[int, int]]) -> None:
    graph.add_edges_from(((cell, other) for other in others if other in graph), weight=1.0)
