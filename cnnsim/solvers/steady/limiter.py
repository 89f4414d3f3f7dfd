"""Equilibria at which states press against their hard limits.

There the rate jumps to zero, and has no useful Jacobian. The limiter of a `FullRange` cell has the same
equilibria, and a held state is then a fast stable mode that the other states cannot move. So Newton's method
and the tests of stability work on a copy of the network with that limiter.
"""

import dataclasses
import functools

import numpy as np
import sympy

from cnnsim.model import dynamics
from cnnsim.model.equation import Equation
from cnnsim.model.fields import IN_USE, attributes, rebuilt
from cnnsim.model.network import Network
from cnnsim.model.values import Array

_SHARPNESS = sympy.Symbol("_sharpness", real=True)


@functools.cache
def _softened(equation: Equation) -> Equation:
    free = equation.unlimited
    assert free
    rates = list(free.rates)
    for limit in equation.limits:
        rates[limit.state] = limit.slowed(free.states[limit.state], rates[limit.state], _SHARPNESS)
    return dataclasses.replace(free, rates=tuple(rates), parameters=(*free.parameters, _SHARPNESS))


def _with_equation(net: Network, equation: Equation, added: dict[str, Array]) -> Network:
    own = {"equation": equation, "parameters": net.cell.parameters | added, IN_USE: True}
    return Network(rebuilt(type(net.cell), attributes(net.cell) | own), net.topology, **net.weights)


def with_soft_limits(net: Network, x: Array, u: Array) -> Network:
    """`net` with a limiter that is ten times as fast as its states are near `x`; itself without limits."""
    equation = net.cell.equation
    if not equation.unlimited:
        return net
    free = _with_equation(net, equation.unlimited, {})
    drift = np.abs(dynamics.rate(free, x, u)).max() / (np.abs(x).max() or 1.0)
    sharpness = 10 * (dynamics.fastest_rate(free, x, u) or drift or 1.0)
    return softened(net, np.array(sharpness))


def softened(net: Network, sharpness: Array) -> Network:
    """`net`, which has limits, with a limiter of this `sharpness` in their place."""
    return _with_equation(net, _softened(net.cell.equation), {_SHARPNESS.name: sharpness})


def sharpness_of(soft: Network) -> float:
    """The sharpness that `with_soft_limits` gave this network; NaN if it has no limiter."""
    return float(soft.cell.parameters.get(_SHARPNESS.name, np.nan))


def true_roots(soft: Network, roots: Array) -> Array:
    """The `roots` of `soft`, with -inf for those of held states, which a hard limit restores at once."""
    return np.where(np.isclose(roots, -sharpness_of(soft), rtol=1e-9, atol=0), -np.inf, roots)


def onto_limits(net: Network, x: Array, tolerance: Array) -> Array:
    """Put the states of `x` that are within `tolerance` of a limit exactly on it, in place."""
    for m, *ends in net.limits:
        for end in ends:
            np.copyto(x[m], end, where=np.abs(x[m] - end) <= tolerance[m])
    return x


def held(net: Network, x: Array, u: Array) -> Array:
    """For each packed state, whether its drive presses it against a limit."""
    found = np.zeros(x.shape, bool)
    if free := net.cell.equation.unlimited:
        drives = dynamics.table(net, free.rates, x, u, dynamics.sums(net, x, u))
        for m, low, high in net.limits:
            slack = 1e-15 * np.abs(net.rest[m])
            found[m] = np.where(drives[m] > 0, x[m] >= high - slack, (x[m] <= low + slack) & (drives[m] < 0))
    return found
