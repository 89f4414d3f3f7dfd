"""Finds an equilibrium near a state, and tells whether a circuit would stay there."""

import numpy as np
from scipy import sparse

from cnnsim.errors import BlowUp
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.linear import linear_solver
from cnnsim.solvers.algebra.spectrum import gershgorin
from cnnsim.solvers.delays import growth as delayed_growth
from cnnsim.solvers.simulate import simulate

_ITERATIONS = 60
# How far to each side of a corner its slopes are read: ten times the error of a settled state.
_NUDGE = 1e-7


def polish(
    net: Network, x: Array, u: Array, *, shift: float, reach: Array | float, tolerance: Array
) -> Array | None:
    """The equilibrium within `reach` of the packed state `x`, to `tolerance`; None if none is found there.

    Each Newton step is an implicit Euler step of length ``1 / shift``. On a curve of equilibria, where the
    Jacobian is singular, that stays at the point to which the trajectory leads.
    """
    start = x
    for _ in range(_ITERATIONS):
        rate = dynamics.rate(net, x, u)
        if not rate.any():
            return x
        try:
            solve = linear_solver(
                shift * sparse.eye_array(x.size) - dynamics.jacobian(net, x, u), 1e-8, tolerance.ravel()
            )
            step = solve(rate.ravel()).reshape(x.shape)
        except RuntimeError:
            return None
        x = x + step
        if not (np.abs(x - start) <= reach).all():
            return None
        if (np.abs(step) <= tolerance).all():
            return x
    return None


def growth_rate(net: Network, x: Array, u: Array, scale: Array) -> float:
    """How fast the worst small disturbance of the equilibrium `x` grows; zero if none does."""
    if net.state_delays:
        return delayed_growth.growth_rate(net, x, u, scale)
    jacobian = dynamics.jacobian(net, x, u)
    if gershgorin(jacobian - sparse.diags_array(1e-7 * np.abs(jacobian.diagonal()))) <= 0:
        return 0.0
    value, exact = found = spectrum.abscissa(jacobian)
    if exact or value <= 0:
        return value if spectrum.side(jacobian, found) > 0 else 0.0
    return _observed(net, x, u, 1e-8 * scale, value)


def corner_growth_rate(net: Network, x: Array, u: Array) -> float:
    """`growth_rate` on the other side of any corner of the equation on which the equilibrium `x` sits."""
    equation = net.cell.equation
    if equation.smooth or net.state_delays:
        return 0.0
    size = np.abs(x) + 1e-8 * (np.abs(x).max() or 1e8)
    sides = (x + _NUDGE * size, x - _NUDGE * size)
    slopes = equation.own_slopes + equation.sum_slopes + equation.send_slopes
    above, below = (dynamics.table(net, slopes, side, u, dynamics.sums(net, side, u)) for side in sides)
    if np.allclose(above, below, rtol=1e-3, atol=0):
        return 0.0
    above, below = (dynamics.jacobian(net, side, u) for side in sides)
    steepest = above + (below - above).multiply(abs(below) > abs(above))
    own = np.maximum(above.diagonal(), below.diagonal())
    steepest = steepest + sparse.diags_array(own - steepest.diagonal())
    worst = abs(steepest) + sparse.diags_array(own - (1 + 1e-7) * np.abs(own))
    if gershgorin(worst) <= 0 or (bound := spectrum.abscissa(worst).value) <= 0:
        return 0.0
    # A cell that excites itself on one side needs no help from the others to leave by it.
    excites = (own[above.diagonal() != below.diagonal()] > 0).any()
    if excites and spectrum.side(steepest, found := spectrum.abscissa(steepest)) > 0:
        return found.value
    return max(_observed(net, x, u, way * 10 * _NUDGE * size, bound) for way in (1, -1))


def _observed(net: Network, x: Array, u: Array, kick: Array, bound: float) -> float:
    """Disturb the circuit by up to `kick` and watch. No disturbance grows faster than `bound`."""
    duration = 200 / bound
    start = net.unpack(x + kick * np.random.default_rng(0).uniform(-1, 1, x.shape))
    try:
        run = simulate(net, net.shaped(u), duration, x0=start, t_eval=[duration], rtol=1e-10)
    except BlowUp:
        return bound
    grown = float(np.abs((net.pack(run.state[-1]) - x) / kick).max())
    return float(np.log(grown) / duration) if grown > 30 else 0.0
