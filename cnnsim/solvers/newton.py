"""Newton's method, and the linear solves that its users give it: on the whole network, or cell by cell."""

from collections.abc import Callable

import numpy as np

from cnnsim.backends import backend
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.parallel.interruption import checkpoint

# A Jacobian serves again while each correction is at most this share of the one before.
_KEPT = 0.05


@np.errstate(all="ignore")
def newton(
    correction: Callable[[Array], Array],
    x: Array,
    tolerance: Callable[[Array], Array],
    steps: int,
    reach: Array | float | None = None,
) -> Array | None:
    """Add ``correction(x)`` to `x` until it is within ``tolerance(x)``, or return None if that fails.

    It fails on a singular matrix, after so many `steps`, or if `x` moves further than `reach`. Without a
    `reach` it fails as soon as the corrections stop shrinking.
    """
    start, before = x, np.inf
    for _ in range(steps):
        checkpoint()
        try:
            change = correction(x)
        except RuntimeError:
            return None
        x = x + change
        size = np.abs(change / tolerance(x)).max(where=change != 0, initial=0)
        if not (size < before if reach is None else (np.abs(x - start) <= reach).all()):
            return None
        if size <= 1:
            return x
        before = size
    return None


def shifted_solver(
    net: Network, x: Array, u: Array, shift: float, rtol: float, sizes: Array
) -> Callable[[Array], Array]:
    """Solves ``(shift - J) change = residual`` for the Jacobian J at `x`, by `linear_solver`."""
    from scipy import sparse

    from cnnsim.solvers.algebra.linear import linear_solver

    solve = linear_solver(
        shift * sparse.eye_array(x.size) - backend().jacobian(net, x, u), rtol, sizes.ravel(), len(x)
    )
    return lambda r: solve(r.ravel()).reshape(x.shape) if r.any() and np.isfinite(r).all() else r


def nearby_equilibrium(
    net: Network, x: Array, u: Array, *, shift: float, reach: Array, tolerance: Array
) -> Array | None:
    """The equilibrium within `reach` of the packed state `x`, to `tolerance`; None if none is found there.

    Each correction is an implicit Euler step of length ``1 / shift``. On a curve of equilibria, where the
    Jacobian is singular, that stays at the point to which the trajectory leads.
    """
    solve: Callable[[Array], Array] | None = None
    before = 0.0

    def correction(x: Array) -> Array:
        nonlocal solve, before
        rate = backend().rate(net, x, u)
        change = solve(rate) if solve and len(x) > 1 and net.cell.equation.smooth else None
        if change is None or not np.abs(change / tolerance).max() < _KEPT * before:
            solve = shifted_solver(net, x, u, shift, 1e-8, tolerance)
            change = solve(rate)
        before = np.abs(change / tolerance).max()
        return change

    return newton(correction, x, lambda _: tolerance, 60, reach)


def cell_equilibria(net: Network, start: Array, u: Array) -> Array | None:
    """Where each cell's rate vanishes if its neighbours stay at the packed state `start`.

    A cell whose rate the linearisation predicts badly takes implicit Euler steps of ``1 / shift`` instead.
    """
    equation, sums, identity = net.cell.equation, dynamics.sums(net, start, u), np.eye(len(start))
    shift, undamped = np.zeros(net.size), np.zeros(net.size, bool)

    def tolerance(x: Array) -> Array:
        sizes = np.maximum(np.abs(x), np.abs(start)).max(axis=0)
        return np.asarray(1e-12 * (sizes + 1e-2 * sizes.max()) * undamped.all())

    def correction(x: Array) -> Array:
        rates = dynamics.table(net, equation.rates, x, u, sums)
        slopes = dynamics.table(net, equation.own_slopes, x, u, sums).T.reshape(-1, len(x), len(x))
        size = np.abs(slopes).max(axis=(1, 2))
        # Damp further until some cell can move, because no move at all would count as convergence.
        for _ in range(300):
            matrix = shift[:, None, None] * identity - slopes
            singular = ~(np.abs(np.linalg.slogdet(matrix)[1]) < np.inf)
            matrix[singular] = identity
            step = np.linalg.solve(matrix, rates.T[..., None])[..., 0].T
            undamped[:] = True
            small = (np.abs(step) <= tolerance(x)).all(axis=0)
            undamped[:] = ~rates.any(axis=0) | (small & ~singular & (shift == 0))
            missed = np.abs(dynamics.table(net, equation.rates, x + step, u, sums) - shift * step).max(axis=0)
            good = undamped | ((missed <= np.abs(rates).max(axis=0) / 2) & ~singular)
            eased = np.where(shift > 1e-2 * size, shift / 4, 0)
            shift[:] = np.where(good, eased, np.where(shift > 0, 10 * shift, np.where(size > 0, size, 1)))
            if undamped.all() or step[:, good & ~undamped].any():
                return np.where(good, step, 0)
        raise RuntimeError

    return newton(correction, start, tolerance, 300, reach=np.inf)
