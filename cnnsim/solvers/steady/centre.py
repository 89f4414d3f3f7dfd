"""Tells a lasting oscillation from a weakly damped swing, by the equilibrium at its centre.

A damped swing that has kept its size would do the same at any smaller size. So the centre of a lasting
oscillation is either unstable, or so well damped that a swing near it would have died by now.
"""

import math

import numpy as np

from cnnsim.errors import BlowUp
from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.steady.limiter import with_soft_limits
from cnnsim.solvers.steady.waveforms import Orbit

# The most states for which the eigenvalues are computed.
_MOST_LINEARISED = 1500
# A copy of the swing has this share of its size, and has grown or died when it has changed by these factors.
_SHARE, _GROWN, _DIED = 1e-3, 30, 0.01
# The growth that stands for a disturbance which neither grows nor dies. It may be damped very weakly.
_UNRESOLVED = -1e-300
# When to sample within a window. Golden-ratio spacing keeps any period from aliasing.
SAMPLE_TIMES = np.sort(np.r_[np.arange(1, 32) * (np.sqrt(5) - 1) / 2 % 1, 1])


def growth_inside(net: Network, orbit: Orbit, u: Array, run: Integrator) -> float | None:
    """The growth rate at the equilibrium that Newton's method finds from the mean of `orbit`, if it does.

    It is zero if it differs from that by rounding alone. `run` has reached the orbit.
    """
    from cnnsim.solvers.algebra.characteristic import Characteristic
    from cnnsim.solvers.algebra.roots import rightmost_roots
    from cnnsim.solvers.steady.guess import equilibrium_from

    soft = with_soft_limits(net, orbit.mean, u)
    if (rest := equilibrium_from(soft, orbit.mean, u)) is None:
        return None
    if rest.size > _MOST_LINEARISED or any(isinstance(d, Signal) for d in net.state_delays.values()):
        values = np.empty(0)
    elif net.state_delays:
        values = rightmost_roots(Characteristic.of(soft, rest, u)).values
    else:
        values = np.linalg.eigvals(dynamics.jacobian(soft, rest, u).toarray())
    if not len(values):
        return _growth_of_copy(net, net.within_limits(rest), orbit, u, run)
    return float(growth) if abs(growth := values.real.max()) > 1e-13 * np.abs(values).max() else 0.0


def _growth_of_copy(net: Network, rest: Array, orbit: Orbit, u: Array, run: Integrator) -> float:
    """The growth rate of a small copy of the swing about `rest`, followed for as long again as `run`."""
    swing = orbit.amplitude.max(axis=1, keepdims=True)
    unit = np.where(swing > 1e-6 * dynamics.magnitudes(net, run.peak[:, None]), _SHARE * swing, np.inf)
    offset = dynamics.offset(net, run.x, rest)
    if not (size := np.abs(offset / unit).max()):
        return _UNRESOLVED
    # The clock goes on, because a delay that varies may have been quite different at first.
    start = net.within_limits(rest + offset / size)
    copy = Integrator(net, [Piece.holding(u, run.t)], start, rtol=1e-9)
    copy.control.h, age = run.control.h, min(4 * run.span + 30 * run.control.h, run.t)
    while True:
        size, begin = 0.0, copy.t
        for end in (begin + (run.t + age - begin) * SAMPLE_TIMES).tolist():
            try:
                copy.advance(end)
                size = max(size, float(np.abs(dynamics.offset(net, copy.x, rest) / unit).max()))
            except BlowUp:
                size = math.inf
            if size > _GROWN:
                return math.log(_GROWN) / float(end - run.t)
        if size < _DIED:
            return math.log(_DIED) / age
        if age >= run.t:
            return _UNRESOLVED
        age = min(2 * age, run.t)
