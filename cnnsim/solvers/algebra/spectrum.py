"""The spectral abscissa and spectral radius of a sparse matrix.

The Jacobian of an asymmetric kernel is far from normal, and both Arnoldi's method and a dense solver give
wrong eigenvalues for it without warning. So the matrix is split into strongly connected blocks. Each block M
is replaced by D M D⁻¹, with a diagonal D that makes it symmetric, or as close to normal as possible.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigvalsh_tridiagonal
from scipy.sparse import csgraph, linalg

from cnnsim.model.values import Array
from cnnsim.solvers.algebra.linear import diagonal_pivots, with_diffusion_separated
from cnnsim.solvers.algebra.rightmost import Rightmost, rightmost

#: The largest asymmetric block to solve densely, which takes a few seconds.
MOST_DENSE = 1500
# The largest symmetric block to solve densely.
_DENSE = 300
# A larger block gets only a bound on its eigenvalues, for which a rough scaling is enough.
_MOST_FACTORED = 2000
_RTOL = 2e-4
# The number of Lanczos steps grows with the square root of the spread: the norm divided by the eigenvalue.
_MOST_STEPS, _MOST_SPREAD = 4000, 1e4
# A factorisation costs about the cube of the number of cells in a cut across the array.
_WIDEST_CUT = 2500
# The search for the rightmost eigenvalue of an asymmetric block needs several factorisations.
_MOST_SEARCHED, _WIDEST_SEARCHED = 300_000, 1100
# So many blocks of a Jacobian fit in the cache.
_BLOCKS_AT_ONCE = 2048
# The last search, by a digest of its arguments: `settle` and then `stability` ask about the same Jacobian.
_last_search: dict[bytes, Rightmost] = {}


class Extreme(NamedTuple):
    """The largest real part, or modulus, of any eigenvalue; unless `exact`, an upper bound on it."""

    value: float
    exact: bool


class Blocks:
    """A `matrix` with the entries between strongly connected blocks removed, which keeps its eigenvalues.

    For each row, `labels` gives its block, `sizes` the size of that block, and `symmetric` whether the block
    is symmetric in `scaled`.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix = sparse.csr_array(matrix, copy=True)
        # The scaled copies share these indices, so none of them may sort them later.
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        count, labels = csgraph.connected_components(matrix, connection="strong")
        matrix.data[labels[matrix.tocoo().row] != labels[matrix.indices]] = 0
        matrix.eliminate_zeros()
        self._tree = _tree_scaling(matrix, labels)
        self._tree_scaled = rescale(matrix, self._tree)
        asymmetry = abs(self._tree_scaled - self._tree_scaled.T.tocsr()) - 1e-9 * abs(self._tree_scaled)
        symmetric = np.ones(count, bool)
        symmetric[labels[asymmetry.tocoo().row[~(asymmetry.data <= 0)]]] = False
        self.labels, self.sizes, self.symmetric = labels, np.bincount(labels)[labels], symmetric[labels]

    @cached_property
    def log_scale(self) -> Array:
        """The logarithm of the diagonal of D."""
        log_scale = self._tree.copy()
        if (rest := ~self.symmetric).any():
            log_scale[rest] = _balance(self.matrix[rest][:, rest], self.labels[rest], log_scale[rest])
        return log_scale

    @cached_property
    def scaled(self) -> Any:
        """The similar matrix that is closest to normal."""
        return self._tree_scaled if self.symmetric.all() else rescale(self.matrix, self.log_scale)

    def asymmetric(self) -> Iterator[tuple[int, Array, bool]]:
        """Group the asymmetric blocks by size. Yield the size, the rows, and whether to solve densely."""
        for size in np.unique(self.sizes[~self.symmetric]).tolist():
            members = np.flatnonzero(~self.symmetric & (self.sizes == size))
            members = members[np.argsort(self.labels[members], kind="stable")]
            yield size, members, size < 10 or len(members) * size**2 <= MOST_DENSE**3


def stacked(matrix: Any, members: Array, size: int) -> Array:
    """The dense blocks of this `size` in a block-diagonal matrix, whose rows are `members` in order."""
    entries, stack = matrix[members][:, members].tocoo(), np.zeros((len(members), size), matrix.dtype)
    stack[entries.row, entries.col % size] = entries.data
    return stack.reshape(-1, size, size)


def dense(
    stack: Array, k: int, measure: Callable[[Array], Array] = np.real, vectors: bool = False
) -> tuple[Array, Any, Array]:
    """Solve a stack of matrices. Trust each if a perturbation leaves its `k` top eigenvalues unchanged.

    Eigenvalues are ranked by `measure`, and the perturbation is some hundred times the rounding error. Unlike
    a condition number, this test accepts a double eigenvalue and ignores sensitive ones of lower rank.
    Returns the eigenvalues, the eigenvectors or None, and whether each matrix is trusted.
    """
    values, shapes = np.linalg.eig(stack) if vectors else (np.linalg.eigvals(stack), None)
    roots = np.sqrt(np.abs(stack).sum(axis=-1, keepdims=True))
    noise = 1e-13 * np.random.default_rng(0).uniform(-1, 1, stack.shape[-2:])
    disturbed = np.linalg.eigvals(stack + roots * noise * roots.swapaxes(-1, -2))
    ours, theirs = (np.sort(measure(found))[..., -k:] for found in (values, disturbed))
    allowed = 5e-5 * np.abs(ours) + 1e-9 * roots.min(axis=-2) ** 2
    return values, shapes, (np.abs(ours - theirs) <= allowed).all(axis=-1)


def abscissa(matrix: Any, enough: float = -np.inf) -> Extreme:
    """The largest real part of any eigenvalue, with a relative error of about 1e-4 if it is `exact`.

    A large asymmetric block is searched only if its symmetric part does not show that it is stable. The
    search stops at a bound that is low `enough`.
    """
    return _extreme(Blocks(matrix), False, enough)


def search(
    block: Any,
    enough: float = -np.inf,
    *,
    right: float | None = None,
    height: float | None = None,
    links: Any = None,
) -> Rightmost:
    """`rightmost`, unless that costs too much. By default its limits come from Bendixson's theorem.

    The cost is judged by the `links` among the cells, if the block has further states inside each cell.
    """
    links = block if links is None else links
    right = _real_part_bound(block) if right is None else right
    if right < enough or block.shape[0] > _MOST_SEARCHED or _widest_cut(links) > _WIDEST_SEARCHED:
        return Rightmost(right)
    height = float(abs(block - block.T).sum(axis=1).max()) / 2 if height is None else height
    parts = (block.data, block.indices, block.indptr, np.array([right, height, enough]))
    key = hashlib.blake2b(b"".join(part.tobytes() for part in parts)).digest()
    if (found := _last_search.get(key)) is None:
        _last_search.clear()
        found = _last_search[key] = rightmost(block, right, height, enough)
    return found


def _real_part_bound(block: Any) -> float:
    return min(gershgorin(block), largest((block + block.T) / 2).high)


def cell_bound(matrix: Any, states: int, enough: float = -np.inf) -> float:
    """An upper bound on the abscissa of the Jacobian of cells with so many `states`, in linear time.

    Gershgorin's discs ignore signs, and so fail on a feedback loop inside a cell. Here each cell is first
    diagonalised, and the discs are then scaled by a few steps of the power method (Collatz and Wielandt).
    These stop early at a bound that is low `enough`.
    """
    count, matrix = matrix.shape[0] // states, with_diffusion_separated(matrix, states)
    by_cell = np.arange(count * states).reshape(states, count).T.ravel()
    blocks = sparse.bsr_array(matrix[by_cell][:, by_cell], blocksize=(states, states))
    rows, columns = np.repeat(np.arange(count), np.diff(blocks.indptr)), blocks.indices
    inside = np.zeros((count, states, states))
    inside[rows[rows == columns]] = blocks.data[rows == columns]
    vectors = np.linalg.eig(inside)[1]
    vectors[np.linalg.cond(vectors, 1) > 1e10] = np.eye(states)
    inverses, own = np.linalg.inv(vectors), np.zeros((count, states))
    for first in range(0, len(rows), _BLOCKS_AT_ONCE):
        part = slice(first, first + _BLOCKS_AT_ONCE)
        similar = inverses[rows[part]] @ blocks.data[part] @ vectors[columns[part]]
        same, diagonals = rows[part] == columns[part], np.einsum("kmm->km", similar)
        own[rows[part][same]], diagonals[same] = diagonals[same].real, 0
        blocks.data[part] = np.abs(similar)
    own, weights, bound = own.ravel(), np.ones(own.size), np.inf
    for _ in range(40):
        received = blocks @ weights
        if (bound := min(bound, float((own + received / weights).max()))) <= enough:
            break
        # This converges to the Perron vector, for which the bound is tightest.
        weights = (weights + received / (bound - own + 1e-9 * np.abs(own) + 1e-300)) / 2
        weights = weights / weights.max() + 1e-100
    return bound


def radius(matrix: Any) -> Extreme:
    """The largest modulus of any eigenvalue, with the same accuracy as `abscissa`."""
    return _extreme(Blocks(matrix), modulus=True)


def _extreme(blocks: Blocks, modulus: bool, enough: float = -np.inf) -> Extreme:
    measure: Callable[[Array], Array] = np.abs if modulus else np.real
    found, bound = measure(blocks.matrix.diagonal()[blocks.sizes == 1]).max(initial=-np.inf), -np.inf
    if (chosen := blocks.symmetric & (blocks.sizes > 1)).any():
        block = blocks.scaled[chosen][:, chosen]
        for top in map(largest, (block, -block) if modulus else (block,)):
            found, bound = max(found, top.low), max(bound, -np.inf if top.exact else top.high)
    for size, members, affordable in blocks.asymmetric():
        # The symmetric part of M bounds the real parts of its eigenvalues, and that of |M| their moduli.
        if not modulus and size > _DENSE:
            block = blocks.scaled[members][:, members]
            result = Rightmost(right := _real_part_bound(block))
            if block.nnz < 50 * len(members) if affordable else right >= 0:
                result = search(block, enough, right=right)
            if result.value is not None:
                found = max(found, result.value.real)
                continue
            if not affordable or result.bound < min(enough, 0):
                bound = max(bound, result.bound)
                continue
        if affordable:
            values, _, trusted = dense(stacked(blocks.scaled, members, size), 1, measure)
            found = max(found, measure(values[trusted]).max(initial=-np.inf))
            members = members[~trusted.repeat(size)]
        if len(members):
            block = (abs(blocks.scaled) if modulus else blocks.scaled)[members][:, members]
            bound = max(bound, _real_part_bound(block))
    return Extreme(float(max(found, bound)), bool(found >= bound))


def side(matrix: Any, found: Extreme, states: int = 1) -> int:
    """The sign of the abscissa `found`, or 0 if the sign is uncertain.

    The matrix comes from an equilibrium that is accurate to about 1e-8. Each row gets a margin relative to
    its own size, so that a fast cell does not hide the sign of a slow one. The cells have so many `states`.
    """
    direction = int(np.sign(found.value))
    slack = 1e-7 * abs(matrix).sum(axis=1)
    if abs(found.value) <= 10 * slack.max() and (found.exact or direction < 0):
        shifted = matrix - sparse.diags_array(direction * slack)
        if direction < 0 and states > 1 and cell_bound(shifted, states, 0.0) < 0:
            return -1
        found = abscissa(shifted, 0.0 if direction < 0 else -np.inf)
    return direction if found.value * direction > 0 and (found.exact or direction < 0) else 0


def rescale(matrix: Any, log_scale: Array) -> Any:
    """D M D⁻¹ for D = exp(`log_scale`), computed without D, which may overflow."""
    factor = np.exp(np.clip(log_scale[matrix.tocoo().row] - log_scale[matrix.indices], -300, 300))
    return sparse.csr_array((matrix.data * factor, matrix.indices, matrix.indptr), matrix.shape)


def _tree_scaling(matrix: Any, labels: Array) -> Array:
    """The scaling that gives both directions of each edge of a spanning forest the same size."""
    size, roots = len(labels), np.unique(labels, return_index=True)[1]
    links = (np.ones(matrix.nnz + len(roots)), np.r_[matrix.indices, roots], np.r_[matrix.indptr, 0])
    links[2][-1] = len(links[0])
    parent = csgraph.breadth_first_order(sparse.csr_array(links, (size + 1, size + 1)), size)[1][:size]
    parent[roots] = roots
    down, up = np.abs(matrix[parent, np.arange(size)]), np.abs(matrix[np.arange(size), parent])
    both = (down > 0) & (up > 0)
    log_scale = np.zeros(size)
    log_scale[both] = (np.log(down[both]) - np.log(up[both])) / 2
    while (parent != parent[parent]).any():
        log_scale, parent = log_scale + log_scale[parent], parent[parent]
    return log_scale


def _balance(matrix: Any, labels: Array, guess: Array) -> Array:
    """The scaling that minimises the sum of absolute entries in each strongly connected block.

    The sum is convex in the log_scale, and its Hessian is a graph Laplacian, so Newton's method applies.
    Osborne's row-by-row balancing would need about n² sweeps on a chain of n cells.
    """
    links = abs(matrix - sparse.diags_array(matrix.diagonal()))

    def costs(log_scale: Array) -> Array:
        return np.bincount(labels, rescale(links, log_scale).sum(axis=1))[labels]

    log_scale = np.where(costs(guess) < costs(0 * guess), guess, 0.0)
    direct = np.bincount(labels).max() <= _MOST_FACTORED
    for _ in range(100 if direct else 3):
        scaled = rescale(links, log_scale)
        into, out = scaled.sum(axis=1), scaled.sum(axis=0)
        if (np.abs(out - into) <= 1e-7 * (out + into)).all():
            break
        # Adding a constant to `log_scale` changes nothing, so the Hessian is singular without the 1e-12.
        hessian = sparse.diags_array((1 + 1e-12) * (into + out)) - scaled - scaled.T
        if direct:
            step = linalg.spsolve(hessian.tocsc(), out - into, "MMD_AT_PLUS_A")
        else:
            step = linalg.cg(hessian, out - into, maxiter=10, M=sparse.diags_array(1 / (into + out)))[0]
        limit = (1 + 1e-12) * np.bincount(labels, into)[labels]
        for _ in range(30):
            if not (worse := ~(costs(log_scale + step) <= limit)).any():
                break
            step[worse] /= 2
        log_scale += np.where(worse, 0, step)
    return log_scale


class Bracket(NamedTuple):
    """The largest eigenvalue lies between `low` and `high`; if `exact`, they agree to 2e-4."""

    low: float
    high: float
    exact: bool


def disc_ends(matrix: Any, axis: int = 1) -> Array:
    """The right end of the Gershgorin disc of each row, or of each column for axis 0."""
    diagonal = matrix.diagonal()
    return np.asarray(diagonal - abs(diagonal) + abs(matrix).sum(axis=axis))


def gershgorin(matrix: Any) -> float:
    """An upper bound on the real parts of the eigenvalues of any matrix."""
    return min(float(disc_ends(matrix, axis).max()) for axis in (0, 1))


def largest(matrix: Any) -> Bracket:
    """The largest eigenvalue of a symmetric matrix: dense if small, by Lanczos, or shift-invert if stiff."""
    size, norms = matrix.shape[0], abs(matrix).sum(axis=1)
    if not (norm := float(norms.max())):
        return Bracket(0.0, 0.0, True)
    # A relative tolerance is useless for an eigenvalue of zero, so `floor` gives an absolute one.
    floor, low = 1e-6 * float(norms[norms > 0].min()), float(matrix.diagonal().max())
    if size <= _DENSE:
        value = float(np.linalg.eigvalsh(matrix.toarray())[-1])
        if norm <= 1e10 * max(abs(value), floor):
            return Bracket(value, value, True)
        return _bracketed(matrix, low, floor)
    for steps, value, gain in _lanczos(matrix.dot, size):
        spread = norm / max(abs(value), floor)
        if steps >= 90 and spread > _MOST_SPREAD:
            break
        if steps >= max(90, 15 * spread**0.5) and gain <= _RTOL * abs(value):
            return Bracket(value, value + 2 * gain, True)
    return _bracketed(matrix, max(low, value - 1e-12 * norm), floor)


def inverse(matrix: Any, shift: float) -> Callable[[Array], Array] | None:
    """A solver for ``shift * I - matrix``, or None if the pivots show that it is not positive definite."""
    try:
        factors = diagonal_pivots(shift * sparse.eye_array(matrix.shape[0]) - matrix)
    except RuntimeError:
        return None
    definite = (factors.perm_r == factors.perm_c).all() and factors.U.diagonal().min() > 0
    return factors.solve if definite else None


def _bracketed(matrix: Any, low: float, floor: float) -> Bracket:
    """Narrow the bracket. A shift that factorises lowers `high`, and Lanczos on its inverse raises `low`."""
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
    return Bracket(min(low, high), high, high - low <= _RTOL * max(abs(low), floor))


def _widest_cut(matrix: Any) -> int:
    """Estimate the width of the largest block: the most cells at the same distance from one cell."""
    labels = csgraph.connected_components(matrix, directed=False)[1]
    start = (labels == np.bincount(labels).argmax()).argmax()
    hops = csgraph.dijkstra(abs(matrix), indices=start, unweighted=True)
    return int(np.bincount(hops[np.isfinite(hops)].astype(int)).max())


def _lanczos(apply: Callable[[Array], Array], size: int) -> Iterator[tuple[int, float, float]]:
    """Yield every ten steps: the step count, a lower bound on the largest eigenvalue, and its recent gain.

    The gain covers the last third of the steps. The error falls at least as fast as 1/steps², so the gain
    exceeds it. ARPACK is five times slower here, because it waits for the eigenvectors to converge too.
    """
    vector, previous = np.random.default_rng(0).standard_normal(size), np.zeros(size)
    vector /= np.linalg.norm(vector)
    diagonal, off_diagonal, estimates, norm = [], [0.0], [], 0.0
    for step in range(1, _MOST_STEPS + 1):
        previous *= -off_diagonal[-1]
        previous += apply(vector)
        diagonal.append(np.einsum("i,i", previous, vector))
        previous -= diagonal[-1] * vector
        off_diagonal.append(np.sqrt(np.einsum("i,i", previous, previous)))
        norm = max(norm, abs(diagonal[-1]), off_diagonal[-1])
        exhausted = off_diagonal[-1] <= 1e-12 * norm
        if exhausted or step % 10 == 0:
            bands = np.array(diagonal) / norm, np.array(off_diagonal[1:-1]) / norm
            (top,) = eigvalsh_tridiagonal(*bands, select="i", select_range=(step - 1, step - 1))
            estimates.append(float(top * norm))
            if exhausted:
                yield _MOST_STEPS, estimates[-1], 0.0
                return
            yield step, estimates[-1], estimates[-1] - estimates[len(estimates) * 2 // 3 - 1]
        vector, previous = np.divide(previous, off_diagonal[-1], out=previous), vector
