"""Newton's method without a Jacobian, for large arrays of cells with several states.

The Jacobian of such an array takes as long to assemble as hundreds of compiled evaluations of its rate. So
differences of the rate stand in for it (Knoll and Keyes, J. Comput. Phys. 193 (2004) 357).
"""

import contextlib

import numpy as np

from cnnsim.backends import backend
from cnnsim.backends.interface import K
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.newton import nearby_equilibrium, newton

# With fewer cells than this, the Jacobian is quick to assemble.
_LEAST_CELLS = 1000
# The relative size of a finite difference, and the accuracy and the most iterations of a linear solve.
_DIFFERENCE, _RTOL, _ITERATIONS = 1e-7, 1e-3, 60


def equilibrium_near(
    net: Network, x: Array, u: Array, *, shift: float, reach: Array, tolerance: Array, fallback: bool = True
) -> Array | None:
    """`nearby_equilibrium`, by differences of the rate where that is quicker; else only as a `fallback`."""
    if len(x) > 1 and net.size >= _LEAST_CELLS and net.cell.equation.smooth:
        with contextlib.suppress(np.linalg.LinAlgError):
            return newton(_Corrections(net, x, u, shift, tolerance), x, lambda _: tolerance, 20, reach)
    return nearby_equilibrium(net, x, u, shift=shift, reach=reach, tolerance=tolerance) if fallback else None


class _Corrections:
    """Solves ``(shift - J) change = rate`` by BiCGSTAB, or raises ``LinAlgError``.

    The preconditioner is the inverse of each cell's own block of that matrix at the first state `x`.
    Each unknown is measured in units of its `tolerance`, so that dim cells stay accurate.
    """

    def __init__(self, net: Network, x: Array, u: Array, shift: float, tolerance: Array) -> None:
        equation, count = net.cell.equation, len(x)
        slopes = dynamics.table(net, equation.own_slopes, x, u, dynamics.sums(net, x, u))
        inverse = np.linalg.inv(shift * np.eye(count) - slopes.T.reshape(-1, count, count))
        self._inverse = np.ascontiguousarray(inverse.transpose(1, 2, 0) / tolerance[:, None])
        self._shift, self._units = shift, tolerance
        # The same number of units for all states, so a state at zero is moved in proportion to the others.
        self._step = _DIFFERENCE * (np.abs(x) / tolerance).max()
        self._sweeper = backend().sweeper(net, equation.rates)
        self._sweeper.set_input(u)

    def _rate(self, x: Array) -> Array:
        self._sweeper.evaluate(x)
        return self._sweeper.array(K)

    def _preconditioned(self, rate: Array) -> Array:
        scaled: Array = np.einsum("mni,ni->mi", self._inverse, rate).ravel()
        if not np.isfinite(scaled).all():
            raise np.linalg.LinAlgError
        return scaled

    def __call__(self, x: Array) -> Array:
        from scipy.sparse import linalg

        rate = self._rate(x).copy()

        def product(vector: Array) -> Array:
            change, step = vector.reshape(x.shape) * self._units, self._step / (np.abs(vector).max() or 1.0)
            return self._preconditioned(self._shift * change - (self._rate(x + step * change) - rate) / step)

        # SciPy's breakdown tests are absolute, so the right-hand side must be near 1.
        if not (size := np.abs(right := self._preconditioned(rate)).max()):
            return np.zeros_like(x)
        matrix = linalg.LinearOperator((x.size, x.size), product, dtype=float)
        change, failed = linalg.bicgstab(matrix, right / size, rtol=_RTOL, maxiter=_ITERATIONS)
        if failed:
            raise np.linalg.LinAlgError
        return np.asarray(change.reshape(x.shape) * size * self._units)
