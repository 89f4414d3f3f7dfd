"""The rightmost eigenvalue of a sparse matrix.

Arnoldi's method is silently wrong on the Jacobians of one-sided kernels, which are far from normal. So the
matrix is split into strongly connected blocks, and each is made symmetric where a scaling can do it.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from cnnsim.model.values import Array

_DENSE = 300
# The cost of dense eigenvalues, in blocks times size cubed, that takes a few seconds.
_DENSE_BUDGET = 1500**3
_LANCZOS_STEPS = 4000


class Abscissa(NamedTuple):
    """The largest real part of any eigenvalue or, unless `exact`, an upper bound on it."""

    value: float
    exact: bool


class Blocks(NamedTuple):
    """A matrix without the entries between its strongly connected blocks; that keeps its eigenvalues."""

    matrix: Any
    labels: Array
    #: D M D⁻¹ for D = exp(potential), and for each row whether its block of that is symmetric.
    potential: Array
    scaled: Any
    symmetric: Array


def gershgorin(matrix: Any) -> float:
    """An upper bound on the real parts, from the discs of the rows or of the columns."""
    diagonal, size = matrix.diagonal(), abs(matrix)
    return min(float((diagonal - abs(diagonal) + size.sum(axis=axis)).max()) for axis in (0, 1))


def split(matrix: Any) -> Blocks:
    """Find the strongly connected blocks, and symmetrise them where possible."""
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.eliminate_zeros()
    count, labels = csgraph.connected_components(matrix, connection="strong")
    matrix.data[labels[_rows(matrix)] != labels[matrix.indices]] = 0
    matrix.eliminate_zeros()
    scaled = _similar(matrix, potential := _potential(matrix, labels))
    mirror = scaled.T.tocsr()
    uneven = abs(scaled - mirror) - 1e-9 * abs(scaled)
    symmetric = np.ones(count, bool)
    symmetric[labels[_rows(uneven)[~(uneven.data <= 0)]]] = False
    return Blocks(matrix, labels, potential, scaled, symmetric[labels])


def abscissa(matrix: Any) -> Abscissa:
    """The spectral abscissa, to about 1e-4 of itself where it is exact."""
    blocks = split(matrix)
    sizes = np.bincount(blocks.labels)[blocks.labels]
    found = blocks.matrix.diagonal()[sizes == 1].max(initial=-np.inf)
    if (chosen := blocks.symmetric & (sizes > 1)).any():
        found = max(found, largest_symmetric(part(blocks.scaled, chosen)))
    bound = -np.inf
    for size in np.unique(sizes[~blocks.symmetric]).tolist():
        members = np.flatnonzero(~blocks.symmetric & (sizes == size))
        members = members[np.argsort(blocks.labels[members], kind="stable")]
        block = _balanced(part(blocks.matrix, members))
        if size < 10 or len(members) * size**2 <= _DENSE_BUDGET:
            entries, stack = block.tocoo(), np.zeros((len(members), size))
            stack[entries.row, entries.col % size] = entries.data
            found = max(found, np.linalg.eigvals(stack.reshape(-1, size, size)).real.max())
        else:
            # No eigenvalue lies to the right of those of the symmetric part.
            bound = max(bound, min(gershgorin(block), largest_symmetric((block + block.T) / 2, above=True)))
    return Abscissa(float(max(found, bound)), bool(found >= bound))


def side(matrix: Any, found: Abscissa) -> int:
    """+1 or -1 if the abscissa `found` is certainly right or left of zero; otherwise 0.

    The matrix comes from an equilibrium that is known to about 1e-8, so each row is given that much slack
    of its own size; a fast cell then cannot hide a slow one.
    """
    direction = int(np.sign(found.value))
    if direction > 0 and not found.exact:
        return 0
    slack = 1e-7 * abs(matrix).sum(axis=1)
    if abs(found.value) > 10 * slack.max():
        return direction
    return direction if abscissa(matrix - sparse.diags_array(direction * slack)).value * direction > 0 else 0


def part(matrix: Any, members: Array) -> Any:
    """The rows and columns `members`."""
    return matrix if members.dtype == bool and members.all() else matrix[members][:, members]


def largest_symmetric(matrix: Any, above: bool = False) -> float:
    """The largest eigenvalue, by Lanczos's recurrence; with `above`, plus its estimated error.

    An array's eigenvalues crowd together, so their vectors converge far later than the largest value does.
    Keeping no vectors makes this several times quicker than ARPACK.
    """
    size = matrix.shape[0]
    if size <= _DENSE:
        return float(np.linalg.eigvalsh(matrix.toarray())[-1])
    norm = float(abs(matrix).sum(axis=1).max())
    if len(np.unique(matrix.indices - _rows(matrix))) * size < 1.5 * matrix.nnz < 100 * size:
        matrix = matrix.todia()
    vector, previous = np.random.default_rng(0).standard_normal(size), np.zeros(size)
    vector /= np.linalg.norm(vector)
    diagonal, beside, estimates = [], [0.0], []
    for step in range(1, _LANCZOS_STEPS + 1):
        previous *= -beside[-1]
        previous += matrix @ vector
        diagonal.append(np.einsum("i,i", previous, vector))
        previous -= diagonal[-1] * vector
        beside.append(np.sqrt(np.einsum("i,i", previous, previous)))
        exhausted = beside[-1] <= 1e-12 * norm
        if exhausted or step % 10 == 0:
            (top,) = linalg.eigvalsh_tridiagonal(
                np.array(diagonal) / norm,
                np.array(beside[1:-1]) / norm,
                select="i",
                select_range=(step - 1, step - 1),
            )
            estimates.append(top * norm)
            # The error falls as 1/steps² or faster, so the gain over the last third exceeds what is left.
            gain = 0 if exhausted else estimates[-1] - estimates[len(estimates) * 2 // 3 - 1]
            if exhausted or (step >= 90 and gain <= 2e-4 * abs(estimates[-1]) + 1e-8 * norm):
                break
        vector, previous = np.divide(previous, beside[-1], out=previous), vector
    return float(estimates[-1] + above * 2 * gain)


def _rows(matrix: Any) -> Array:
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))


def _similar(matrix: Any, potential: Array) -> Any:
    """D M D⁻¹ for D = exp(potential), which itself may overflow."""
    factor = np.exp(np.clip(potential[_rows(matrix)] - potential[matrix.indices], -300, 300))
    return sparse.csr_array((matrix.data * factor, matrix.indices, matrix.indptr), matrix.shape)


def _potential(matrix: Any, labels: Array) -> Array:
    """The scaling that gives both directions of each edge of a spanning forest the same size."""
    size, roots = len(labels), np.unique(labels, return_index=True)[1]
    links = (np.ones(matrix.nnz + len(roots)), np.r_[matrix.indices, roots], np.r_[matrix.indptr, 0])
    links[2][-1] = len(links[0])
    parent = csgraph.breadth_first_order(sparse.csr_array(links, (size + 1, size + 1)), size)[1][:size]
    parent[roots] = roots
    down, up = np.abs(matrix[parent, np.arange(size)]), np.abs(matrix[np.arange(size), parent])
    both = (down > 0) & (up > 0)
    potential = np.zeros(size)
    potential[both] = (np.log(down[both]) - np.log(up[both])) / 2
    while (parent != parent[parent]).any():
        potential, parent = potential + potential[parent], parent[parent]
    return potential


def _balanced(matrix: Any) -> Any:
    """A similar matrix that is closer to normal, by Osborne's balancing of rows against columns."""
    off = abs(matrix - sparse.diags_array(matrix.diagonal()))
    squares, scale = (off / off.max()).power(2), np.ones(matrix.shape[0])
    for _ in range(30):
        scale *= ((squares.T @ scale / scale + 1e-100) / (squares @ (1 / scale) * scale + 1e-100)) ** 0.25
    return _similar(matrix, np.log(scale) / 2)
