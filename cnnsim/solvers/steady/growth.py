"""Tells whether a circuit would stay at an equilibrium, and if not how fast a disturbance grows."""

from typing import Any

import numpy as np
from scipy import sparse

from cnnsim.errors import BlowUp
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.algebra import spectrum
from cnnsim.solvers.algebra.characteristic import Characteristic, comparison, delays_vary, jacobians
from cnnsim.solvers.algebra.roots import rightmost_roots
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.steady import nonsmooth

# With delays, as shares of the signal: the disturbance, and the sizes at which it has died away or grown.
_DISTURBANCE, _DECAYED, _GROWN = 1e-7, 3e-9, 1e-4
_MOST_STEPS = 5000


def growth_rate(net: Network, x: Array, u: Array, scale: Array) -> float:
    """How fast the worst small disturbance of the equilibrium `x` grows; zero if none does."""
    jacobian, *delayed = jacobians(net, x, u)
    if delayed:
        if not (bound := _growth_bound(jacobian, *delayed)):
            return 0.0
        if not delays_vary(net):
            roots = rightmost_roots(system := Characteristic.of(net, x, u), least=0.0)
            if roots.found or roots.bound <= 0:
                return roots.abscissa.value if roots.side(system) > 0 else 0.0
        return _simulated_with_delays(net, x, u, scale, bound)
    slack = jacobian - sparse.diags_array(1e-7 * np.abs(jacobian.diagonal()))
    if spectrum.gershgorin(slack) <= 0 or (len(x) > 1 and spectrum.cell_bound(slack, len(x), 0.0) <= 0):
        return 0.0
    value, exact = found = spectrum.abscissa(jacobian, -np.inf if len(x) > 1 else 0.0)
    if exact or value <= 0:
        return value if spectrum.side(jacobian, found) > 0 else 0.0
    return _simulated(net, x, u, 1e-8 * scale, value)


def corner_growth_rate(net: Network, x: Array, u: Array) -> float:
    """`growth_rate` on the other side of any corner of the equation on which the equilibrium `x` sits."""
    equation = net.cell.equation
    if equation.smooth or net.state_delays:
        return 0.0
    offset = nonsmooth.OFFSET * (np.abs(x) + 1e-8 * (np.abs(x).max() or 1e8))
    sides = (x + offset, x - offset)
    slopes = equation.own_slopes + equation.sum_slopes + equation.send_slopes
    above, below = (dynamics.table(net, slopes, side, u, dynamics.sums(net, side, u)) for side in sides)
    if np.allclose(above, below, rtol=1e-3, atol=0):
        return 0.0
    above, below = (dynamics.jacobian(net, side, u) for side in sides)
    steepest = nonsmooth.steepest([above, below])
    if not (bound := _growth_bound(steepest)):
        return 0.0
    # A cell with positive self-feedback on one side is unstable there, whatever its neighbours do.
    excites = (steepest.diagonal()[above.diagonal() != below.diagonal()] > 0).any()
    if excites and spectrum.side(steepest, found := spectrum.abscissa(steepest)) > 0:
        return found.value
    return max(_simulated(net, x, u, way * 10 * offset, bound) for way in (1, -1))


def _growth_bound(jacobian: Any, *delayed: Any) -> float:
    """A rate that no disturbance exceeds, for any signs of the couplings and any delays, or zero."""
    worst = comparison(jacobian, *delayed) - sparse.diags_array(1e-7 * np.abs(jacobian.diagonal()))
    return 0.0 if spectrum.gershgorin(worst) <= 0 else max(spectrum.abscissa(worst, np.inf).value, 0.0)


def _simulated(net: Network, x: Array, u: Array, disturbance: Array, bound: float) -> float:
    """The growth that a run shows after a random `disturbance`, given that it cannot exceed `bound`."""
    run = Integrator(net, u, x + disturbance * np.random.default_rng(0).uniform(-1, 1, x.shape), rtol=1e-10)
    try:
        run.advance(200 / bound)
    except BlowUp:
        return bound
    grown = float(np.abs((run.x - x) / disturbance).max())
    return float(np.log(grown) / run.t) if grown > 30 else 0.0


def _simulated_with_delays(net: Network, x: Array, u: Array, scale: Array, bound: float) -> float:
    """As `_simulated`, where the roots are out of reach. Ever longer windows are compared."""
    rng = np.random.default_rng(0)
    start = x + _DISTURBANCE * scale * rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
    run = Integrator(net, u, start, rtol=1e-10, scale=scale.ravel())
    t, run.control.h = run.span + 1 / bound, 0.01 / bound
    seen: list[tuple[float, float]] = []
    while len(seen) < 4 or (run.stats.steps < _MOST_STEPS and len(seen) < 60):
        size = 0.0
        for end in np.linspace(run.t, t, 8)[1:].tolist():
            try:
                run.advance(end)
            except BlowUp:
                return bound
            size = max(size, float((run.distance(x) / scale).max()))
            if size > _GROWN:
                return min(float(np.log(size / _DISTURBANCE) / end), bound)
        if size < _DECAYED:
            return 0.0
        seen.append((t, size))
        t *= 1.5
    (then, before), (now, size) = seen[-3], seen[-1]
    return float(np.log(size / before) / (now - then)) if size > 1.2 * before else 0.0
