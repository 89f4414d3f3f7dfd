"""The rightmost and the largest eigenvalue of a sparse matrix.

The Jacobians of lopsided kernels are far from normal, and Arnoldi's method and even a dense solve are
silently wrong on them. So the matrix is split into strongly connected blocks, and each is scaled to be
symmetric, or else as close to normal as it can be.

Diagonal scalings D M D⁻¹, with D = exp(potential), that bring a sparse matrix close to normal.

The largest eigenvalue of a sparse symmetric matrix.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigvalsh_tridiagonal
from scipy.sparse import csgraph, linalg

from cnnsim.model.values import Array

#: The size of a block whose dense eigenvalues take a few seconds.
MOST_DENSE = 1500


class Extreme(NamedTuple):
    """The largest real part, or modulus, of any eigenvalue; unless `exact`, an upper bound on it."""

    value: float
    exact: bool


class Dense(NamedTuple):
    """Eigenvalues of a stack of matrices, their vectors if asked for, and which matrices' can be trusted."""

    values: Array
    vectors: Any
    trusted: Array


class Blocks:
    """A `matrix` without the entries between its strongly connected blocks; that keeps its eigenvalues.

    For each row, `labels` names its block, `sizes` counts it, and `symmetric` tells if it is so in `scaled`.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix = sparse.csr_array(matrix, copy=True)
        matrix.eliminate_zeros()
        count, labels = csgraph.connected_components(matrix, connection="strong")
        matrix.data[labels[rows(matrix)] != labels[matrix.indices]] = 0
        matrix.eliminate_zeros()
        self._tree = tree_potential(matrix, labels)
        self._even = similar(matrix, self._tree)
        uneven = abs(self._even - self._even.T.tocsr()) - 1e-9 * abs(self._even)
        even = np.ones(count, bool)
        even[labels[rows(uneven)[~(uneven.data <= 0)]]] = False
        self.labels, self.sizes, self.symmetric = labels, np.bincount(labels)[labels], even[labels]

    @cached_property
    def potential(self) -> Array:
        """The logarithm of the scaling."""
        potential = self._tree.copy()
        if (rest := ~self.symmetric).any():
            potential[rest] = balance(part(self.matrix, rest), self.labels[rest], potential[rest])
        return potential

    @cached_property
    def scaled(self) -> Any:
        """The similar matrix that is closest to normal."""
        return self._even if self.symmetric.all() else similar(self.matrix, self.potential)

    def asymmetric(self) -> Iterator[tuple[int, Array, bool]]:
        """Each size of the blocks that are not symmetric, their rows, and whether to solve them densely."""
        for size in np.unique(self.sizes[~self.symmetric]).tolist():
            members = np.flatnonzero(~self.symmetric & (self.sizes == size))
            members = members[np.argsort(self.labels[members], kind="stable")]
            yield size, members, size < 10 or len(members) * size**2 <= MOST_DENSE**3


def dense(stack: Array, k: int, measure: Callable[[Array], Array] = np.real, vectors: bool = False) -> Dense:
    """Solve each matrix, and trust it if the `k` eigenvalues of largest `measure` survive a disturbance.

    The disturbance is some hundred times the rounding. Unlike a condition number, this test passes a double
    eigenvalue, and is not upset by sensitive ones deep inside the spectrum.
    """
    values, shapes = np.linalg.eig(stack) if vectors else (np.linalg.eigvals(stack), None)
    roots = np.sqrt(np.abs(stack).sum(axis=-1, keepdims=True))
    noise = 1e-13 * np.random.default_rng(0).uniform(-1, 1, stack.shape[-2:])
    disturbed = np.linalg.eigvals(stack + roots * noise * roots.swapaxes(-1, -2))
    ours, theirs = (np.sort(measure(found))[..., -k:] for found in (values, disturbed))
    allowed = 5e-5 * np.abs(ours) + 1e-9 * roots.min(axis=-2) ** 2
    return Dense(values, shapes, (np.abs(ours - theirs) <= allowed).all(axis=-1))


def abscissa(matrix: Any) -> Extreme:
    """The spectral abscissa, to about 1e-4 of itself where it is exact."""
    return _extreme(Blocks(matrix), modulus=False)


def radius(matrix: Any) -> Extreme:
    """The spectral radius, likewise."""
    return _extreme(Blocks(matrix), modulus=True)


def _extreme(blocks: Blocks, modulus: bool) -> Extreme:
    measure: Callable[[Array], Array] = np.abs if modulus else np.real
    found, bound = measure(blocks.matrix.diagonal()[blocks.sizes == 1]).max(initial=-np.inf), -np.inf
    if (chosen := blocks.symmetric & (blocks.sizes > 1)).any():
        block = part(blocks.scaled, chosen)
        for top in map(largest, (block, -block) if modulus else (block,)):
            found, bound = max(found, top.low), max(bound, -np.inf if top.exact else top.high)
    for size, members, affordable in blocks.asymmetric():
        if affordable:
            entries, stack = part(blocks.scaled, members).tocoo(), np.zeros((len(members), size))
            stack[entries.row, entries.col % size] = entries.data
            values, _, trusted = dense(stack.reshape(-1, size, size), 1, measure)
            found = max(found, measure(values[trusted]).max(initial=-np.inf))
            members = members[~trusted.repeat(size)]
        if len(members):
            # No eigenvalue is right of those of the symmetric part, or larger than those of |M|.
            block = part(abs(blocks.scaled) if modulus else blocks.scaled, members)
            bound = max(bound, min(gershgorin(block), largest((block + block.T) / 2).high))
    return Extreme(float(max(found, bound)), bool(found >= bound))


def side(matrix: Any, found: Extreme) -> int:
    """+1 or -1 if the abscissa `found` is certainly right or left of zero; otherwise 0.

    The matrix comes from an equilibrium that is known to about 1e-8, so each row is given that much slack
    of its own size; a fast cell then cannot hide a slow one.
    """
    direction = int(np.sign(found.value))
    slack = 1e-7 * abs(matrix).sum(axis=1)
    if abs(found.value) <= 10 * slack.max() and (found.exact or direction < 0):
        found = abscissa(matrix - sparse.diags_array(direction * slack))
    return direction if found.value * direction > 0 and (found.exact or direction < 0) else 0


def part(matrix: Any, members: Array) -> Any:
    """The rows and columns `members`."""
    return matrix if members.dtype == bool and members.all() else matrix[members][:, members]


# A larger block gets only a bound on its eigenvalues, for which a rough scaling will do.
_MOST_FACTORED = 2000


def rows(matrix: Any) -> Array:
    """The row of each entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))


def similar(matrix: Any, potential: Array) -> Any:
    """D M D⁻¹, although D itself may overflow."""
    factor = np.exp(np.clip(potential[rows(matrix)] - potential[matrix.indices], -300, 300))
    return sparse.csr_array((matrix.data * factor, matrix.indices, matrix.indptr), matrix.shape)


def tree_potential(matrix: Any, labels: Array) -> Array:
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


def balance(matrix: Any, labels: Array, guess: Array) -> Array:
    """The scaling that minimises the sum of absolute entries in each strongly connected block.

    The sum is convex in the potential, and its Hessian is a graph Laplacian, so Newton's method applies.
    Balancing row by row (Osborne) needs some n² sweeps to tilt a chain of n cells.
    """
    links = abs(matrix - sparse.diags_array(matrix.diagonal()))

    def costs(potential: Array) -> Array:
        return np.bincount(labels, similar(links, potential).sum(axis=1))[labels]

    potential = np.where(costs(guess) < costs(0 * guess), guess, 0.0)
    direct = np.bincount(labels).max() <= _MOST_FACTORED
    for _ in range(100 if direct else 3):
        scaled = similar(links, potential)
        into, out = scaled.sum(axis=1), scaled.sum(axis=0)
        if (np.abs(out - into) <= 1e-7 * (out + into)).all():
            break
        # A constant added to the potential changes nothing; the 1e-12 picks one.
        hessian = sparse.diags_array((1 + 1e-12) * (into + out)) - scaled - scaled.T
        if direct:
            step = linalg.spsolve(hessian.tocsc(), out - into, "MMD_AT_PLUS_A")
        else:
            step = linalg.cg(hessian, out - into, maxiter=10, M=sparse.diags_array(1 / (into + out)))[0]
        limit = (1 + 1e-12) * np.bincount(labels, into)[labels]
        for _ in range(30):
            if not (worse := ~(costs(potential + step) <= limit)).any():
                break
            step[worse] /= 2
        potential += np.where(worse, 0, step)
    return potential


_DENSE = 300
_RTOL = 2e-4
# Lanczos needs steps in proportion to the root of the spread: the matrix's norm over the eigenvalue.
_MOST_STEPS, _MOST_SPREAD = 4000, 1e4
# A factorisation costs about the cube of the number of cells in a cut across the array.
_WIDEST_CUT = 2500


class Top(NamedTuple):
    """The largest eigenvalue lies between `low` and `high`; if `exact`, they agree to 2e-4."""

    low: float
    high: float
    exact: bool


def gershgorin(matrix: Any) -> float:
    """An upper bound on the real parts, from the discs of the rows or of the columns of any matrix."""
    diagonal, size = matrix.diagonal(), abs(matrix)
    return min(float((diagonal - abs(diagonal) + size.sum(axis=axis)).max()) for axis in (0, 1))


def largest(matrix: Any) -> Top:
    """By a dense solve or Lanczos's recurrence; by factorisation if fast cells would hide a slow one."""
    size, norms = matrix.shape[0], abs(matrix).sum(axis=1)
    if not (norm := float(norms.max())):
        return Top(0.0, 0.0, True)
    # An eigenvalue of zero has no scale of its own.
    floor, low = 1e-6 * float(norms[norms > 0].min()), float(matrix.diagonal().max())
    if size <= _DENSE:
        value = float(np.linalg.eigvalsh(matrix.toarray())[-1])
        if norm <= 1e10 * max(abs(value), floor):
            return Top(value, value, True)
        return _bracketed(matrix, low, floor)
    banded = len(np.unique(matrix.indices - rows(matrix))) * size < 1.5 * matrix.nnz < 100 * size
    for steps, value, gain in _lanczos((matrix.todia() if banded else matrix).dot, size):
        spread = norm / max(abs(value), floor)
        if steps >= 90 and spread > _MOST_SPREAD:
            break
        if steps >= max(90, 15 * spread**0.5) and gain <= _RTOL * abs(value):
            return Top(value, value + 2 * gain, True)
    return _bracketed(matrix, max(low, value - 1e-12 * norm), floor)


def inverse(matrix: Any, shift: float) -> Callable[[Array], Array] | None:
    """Solves with ``shift - matrix``; None unless `shift` is above every eigenvalue, as the pivots show."""
    shifted = sparse.csc_array(shift * sparse.eye_array(matrix.shape[0]) - matrix)
    try:
        factors = linalg.splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    definite = (factors.perm_r == factors.perm_c).all() and factors.U.diagonal().min() > 0
    return factors.solve if definite else None


def _bracketed(matrix: Any, low: float, floor: float) -> Top:
    """Each shift that factorises lowers `high`, and Lanczos on its inverse raises `low`."""
    high = gershgorin(matrix)
    shift = high + _RTOL / 2 * max(abs(high), floor)
    for _ in range(60 if _widest_cut(matrix) <= _WIDEST_CUT else 0):
        if high - low <= _RTOL * max(abs(low), floor):
            break
        if solve := inverse(matrix, shift):
            high = min(high, shift)
            for steps, value, _ in _lanczos(solve, matrix.shape[0]):
                low = max(low, shift - (1 + 1e-12) / value)
                if steps >= 20 or high - low <= _RTOL * abs(low):
                    break
        else:
            low = shift
        shift = low + max((high - low) / (200 if solve else 2), _RTOL / 2 * max(abs(low), floor))
    return Top(min(low, high), high, high - low <= _RTOL * max(abs(low), floor))


def _widest_cut(matrix: Any) -> int:
    """The most cells at one distance from a cell of the largest block."""
    labels = csgraph.connected_components(matrix, directed=False)[1]
    start = (labels == np.bincount(labels).argmax()).argmax()
    hops = csgraph.dijkstra(abs(matrix), indices=start, unweighted=True)
    return int(np.bincount(hops[np.isfinite(hops)].astype(int)).max())


def _lanczos(apply: Callable[[Array], Array], size: int) -> Iterator[tuple[int, float, float]]:
    """Every ten steps: their number, the estimate, which is never too high, and its gain in the last third.

    The error falls as 1/steps² or faster, so that gain exceeds what is left. An array's eigenvalues crowd
    together, so their vectors converge far later; keeping none makes this several times quicker than ARPACK.
    """
    vector, previous = np.random.default_rng(0).standard_normal(size), np.zeros(size)
    vector /= np.linalg.norm(vector)
    diagonal, beside, estimates, norm = [], [0.0], [], 0.0
    for step in range(1, _MOST_STEPS + 1):
        previous *= -beside[-1]
        previous += apply(vector)
        diagonal.append(np.einsum("i,i", previous, vector))
        previous -= diagonal[-1] * vector
        beside.append(np.sqrt(np.einsum("i,i", previous, previous)))
        norm = max(norm, abs(diagonal[-1]), beside[-1])
        exhausted = beside[-1] <= 1e-12 * norm
        if exhausted or step % 10 == 0:
            (top,) = eigvalsh_tridiagonal(
                np.array(diagonal) / norm,
                np.array(beside[1:-1]) / norm,
                select="i",
                select_range=(step - 1, step - 1),
            )
            estimates.append(float(top * norm))
            if exhausted:
                yield _MOST_STEPS, estimates[-1], 0.0
                return
            yield step, estimates[-1], estimates[-1] - estimates[len(estimates) * 2 // 3 - 1]
        vector, previous = np.divide(previous, beside[-1], out=previous), vector
