"""Finds the states that diffuse over a mesh, and diagonalises their weights one axis at a time.

This is fast diagonalisation: Lynch, Rice and Thomas, Numer. Math. 6 (1964) 185.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array, Shape

# The work for each cell grows with the length of an axis.
_LONGEST_AXIS = 1100


class Mesh(NamedTuple):
    """A `state` that is sent through weights W, which are a sum of one symmetric matrix for each axis."""

    state: int
    #: The eigenvalues of W, in the shape of the array, and the eigenvectors along each axis.
    values: Array
    vectors: list[Array]
    #: A uniform field and a checkerboard, and for each the factor by which W multiplies it in each cell.
    patterns: Array
    factors: Array

    def filtered(self, field: Array, gains: Array) -> Array:
        """The flat `field` with each eigenvector's share multiplied by its entry in `gains`."""
        for vectors in self.vectors:
            field = field.reshape(len(vectors), -1).T @ vectors
        field = field.ravel() * gains.ravel()
        for vectors in self.vectors:
            field = field.reshape(len(vectors), -1).T @ vectors.T
        return field.ravel()


def meshes(net: Network) -> list[Mesh]:
    """The states that a coupling carries linearly to the same state of the nearest neighbours."""
    equation, shape, found = net.cell.equation, net.topology.layout, {}
    if max(shape) > _LONGEST_AXIS:
        return []
    for (name, weights), send, total in zip(net.weights.items(), equation.sends, equation.sums, strict=True):
        sent = [k for k, state in enumerate(equation.states) if send.has(state)]
        if len(sent) != 1 or weights.fan_in > 2 * len(shape) + 1 or not equation.rates[sent[0]].has(total):
            continue
        linear = not send.diff(equation.states[sent[0]]).has(*equation.variables)
        if linear and (mesh := _diagonalised(sent[0], net.fixed_matrix(name), shape)):
            found[mesh.state] = mesh
    return list(found.values())


def _diagonalised(state: int, matrix: Any, shape: Shape) -> Mesh | None:
    from scipy import sparse

    corner, cells = matrix[0, 0], np.arange(math.prod(shape)).reshape(shape)
    lines = (np.moveaxis(cells, axis, 0).reshape(length, -1)[:, 0] for axis, length in enumerate(shape))
    # The first cell lies on the first line of every axis, so each axis takes a share of its own weight.
    parts = [matrix[i][:, i].toarray() - corner * (1 - 1 / len(shape)) * np.eye(len(i)) for i in lines]
    total = functools.reduce(sparse.kronsum, (sparse.csr_array((p + p.T) / 2) for p in parts[::-1]))
    patterns = np.array([np.ones(cells.size), 1.0 - 2 * (np.indices(shape).sum(axis=0).ravel() % 2)])
    factors = (matrix @ patterns.T).T * patterns
    if abs(matrix - total).max() > 1e-12 * abs(matrix).max() or (factors[0] == factors[1]).any():
        return None
    values, vectors = zip(*map(np.linalg.eigh, parts), strict=True)
    return Mesh(state, functools.reduce(np.add.outer, values), list(vectors), patterns, factors)
