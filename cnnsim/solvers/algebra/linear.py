"""Linear solves for implicit steps, at a cost that stays linear in the number of cells."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from cnnsim import memory
from cnnsim.model.values import Array

_DIRECT_SIZE = 400
_ITERATIONS = 150


def linear_solver(matrix: Any, rtol: float, sizes: Array | None = None) -> Callable[[Array], Array]:
    """Return a function that solves ``matrix @ x = b``, and raises ``RuntimeError`` if it is singular.

    These matrices are nearly diagonal, so BiCGSTAB with diagonal scaling is faster than an LU factorisation.
    LU is used for small matrices and when the iteration fails. `rtol` is relative to each unknown's entry in
    `sizes`, so small unknowns stay accurate beside large ones.
    """
    size, diagonal = matrix.shape[0], matrix.diagonal()
    iterate = size > _DIRECT_SIZE and diagonal.all()
    units = np.ones(size) if sizes is None else np.maximum(sizes / sizes.max(), 1e-30)
    diagonal = diagonal * units
    if iterate:
        scaled = sparse.csr_array(sparse.diags_array(1 / diagonal) @ matrix @ sparse.diags_array(units))

    @functools.cache
    def factors() -> Any:
        memory.require(200 * size * np.log2(size + 1), "factorising the Jacobian", "use a smaller array")
        return linalg.splu(sparse.csc_array(matrix), permc_spec="MMD_AT_PLUS_A")

    def solve(b: Array) -> Array:
        if iterate and not factors.cache_info().currsize:
            # SciPy's breakdown tests are absolute, so the right-hand side must be near 1.
            unit = np.abs(b / diagonal).max()
            if not unit:
                return np.zeros(size)
            x, failed = linalg.bicgstab(scaled, b / diagonal / unit, rtol=rtol, maxiter=_ITERATIONS)
            if not failed:
                return np.asarray(x * unit * units)
        return np.asarray(factors().solve(b))

    return solve
