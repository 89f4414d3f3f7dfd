"""Linear solves for implicit steps, at a cost that stays linear in the number of cells."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from cnnsim import memory
from cnnsim.model.values import Array

_DIRECT_SIZE = 400
_ITERATIONS = 150
# Factors that leave a larger relative residual are computed again with row exchanges.
_BACKWARD_ERROR = 1e-12


def linear_solver(
    matrix: Any, rtol: float, sizes: Array | None = None, states: int = 1
) -> Callable[[Array], Array]:
    """Return a function that solves ``matrix @ x = b``, and raises ``RuntimeError`` if it is singular.

    These matrices are nearly diagonal, so BiCGSTAB with diagonal scaling is faster than an LU factorisation.
    LU is used for small matrices and when the iteration fails. `rtol` is relative to each unknown's entry in
    `sizes`, so small unknowns stay accurate beside large ones. If the cells have several `states`, an
    iteration that fails is first tried again with the factors of the states that diffuse.
    """
    size, diagonal = matrix.shape[0], matrix.diagonal()
    iterate = size > _DIRECT_SIZE and diagonal.all()
    units = np.ones(size) if sizes is None else np.maximum(sizes / sizes.max(), 1e-30)
    diagonal = diagonal * units
    if iterate:
        scaled = sparse.csr_array(sparse.diags_array(1 / diagonal) @ matrix @ sparse.diags_array(units))

    @functools.cache
    def factors() -> Any:
        return factorised(matrix)

    @functools.cache
    def preconditioner() -> Any:
        return _diffusion_preconditioner(scaled, states) if states > 1 else None

    def solve(b: Array) -> Array:
        if iterate and not factors.cache_info().currsize:
            # SciPy's breakdown tests are absolute, so the right-hand side must be near 1.
            unit = np.abs(b / diagonal).max()
            if not unit:
                return np.zeros(size)
            run = functools.partial(
                linalg.bicgstab, scaled, b / diagonal / unit, rtol=rtol, maxiter=_ITERATIONS
            )
            x, failed = (b, True) if preconditioner.cache_info().currsize else run()
            if failed and preconditioner():
                x, failed = run(M=preconditioner())
            if not failed:
                return np.asarray(x * unit * units)
        return np.asarray(factors().solve(b))

    return solve


def factorised(matrix: Any) -> Any:
    """The sparse LU factors of `matrix`. Raises ``RuntimeError`` if it is singular."""
    size = matrix.shape[0]
    memory.require(200 * size * np.log2(size + 1), "factorising the Jacobian", "use a smaller array")
    matrix = sparse.csc_array(matrix)
    if size <= _DIRECT_SIZE:
        return linalg.splu(matrix, "MMD_AT_PLUS_A")
    # Exchanging rows can fill a symmetric ordering a hundredfold, so it is used only with diagonal pivots.
    if matrix.diagonal().all():
        with contextlib.suppress(RuntimeError), np.errstate(all="ignore"):
            factors = diagonal_pivots(matrix)
            b = matrix @ np.random.default_rng(0).uniform(-1, 1, size)
            for solver in (factors, _Refined(matrix, factors)):
                x = solver.solve(b)
                if (abs(matrix @ x - b) < _BACKWARD_ERROR * (abs(matrix) @ np.maximum(abs(x), 1))).all():
                    return solver
    return linalg.splu(matrix, "COLAMD")


class _Refined:
    """Factors whose pivots were small, with one step of iterative refinement to make up for that."""

    def __init__(self, matrix: Any, factors: Any) -> None:
        self._matrix, self._factors, self.nnz = matrix, factors, factors.nnz

    def solve(self, b: Array, trans: Literal["N", "T"] = "N") -> Array:
        """The solution for the matrix, or for its transpose."""
        x, matrix = self._factors.solve(b, trans), self._matrix if trans == "N" else self._matrix.T
        return np.asarray(x + self._factors.solve(b - matrix @ x, trans))


def diagonal_pivots(matrix: Any) -> Any:
    """LU factors in a symmetric ordering, for which rows are exchanged only at a pivot of zero."""
    options = {"SymmetricMode": True}
    return linalg.splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)


def diffusing_blocks(matrix: Any, states: int, share: float = 0.5) -> dict[int, Any]:
    """The diagonal block of each state in which this `share` of cells weigh no more than their neighbours."""
    cells = matrix.shape[0] // states
    blocks = (matrix[k * cells : (k + 1) * cells, k * cells : (k + 1) * cells] for k in range(states))
    return {k: b for k, b in enumerate(blocks) if np.mean(abs(b).sum(1) > 1.9 * abs(b.diagonal())) > share}


def _diffusion_preconditioner(matrix: Any, states: int) -> Any:
    # If every state diffuses, the factors of the whole matrix cost little more than those of its blocks.
    # The activator of a two-state pattern counts as diffusing only inside its spots.
    if len(blocks := diffusing_blocks(matrix, states, 0.1 if states == 2 else 0.5)) in (0, states):
        return None
    factors = {k: factorised(block) for k, block in blocks.items()}

    def apply(vector: Array) -> Array:
        rows = enumerate(vector.reshape(states, -1))
        return np.concatenate([factors[k].solve(row) if k in factors else row for k, row in rows])

    return linalg.LinearOperator(matrix.shape, apply, dtype=float)


def with_diffusion_separated(matrix: Any, states: int) -> Any:
    """A similar matrix, in which Gershgorin's discs can show that a state that diffuses is stable.

    Other states may share that state's large currents through a capacitance, so each has a multiple of it
    subtracted. It is then measured against its response to a uniform load, which makes its rows dominant.
    """
    matrix, cells = sparse.csr_array(matrix), matrix.shape[0] // states
    for k, block in diffusing_blocks(matrix, states).items():
        rows, own = slice(k * cells, (k + 1) * cells), np.tile(np.arange(cells), states)
        links = block - sparse.diags_array(block.diagonal())
        if block.diagonal().max() >= 0 or links.min() < 0 or block.sum(axis=1).max() > 1e-3 * links.max():
            continue
        pattern = sparse.csr_array(links > 0)[own]
        ratios = matrix[:, rows].multiply(pattern).sum(axis=1) / (links.sum(axis=1)[own] + 1e-300)
        ratios[rows] = 0
        shear = sparse.csr_array((ratios, (np.arange(len(own)), k * cells + own)), matrix.shape)
        identity, scale = sparse.eye_array(len(own), format="csr"), np.ones(len(own))
        similar = (identity - shear) @ matrix @ (identity + shear)
        scale[rows] = 0
        load = 4 * (abs(similar[rows]) @ scale).max() or 1.0
        try:
            scale[rows] = factorised(-similar[rows, rows]).solve(np.full(cells, load))
        except RuntimeError:
            continue
        if scale.min() > 0:
            matrix = sparse.csr_array(sparse.diags_array(1 / scale) @ similar @ sparse.diags_array(scale))
    return matrix
