"""The sizes against which errors are measured, so that tolerances suit any units and any range of light."""

from collections.abc import Sequence

import numpy as np
import sympy

from cnnsim.backends import backend
from cnnsim.model import dynamics, structure
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array

NOT_FINITE = "the cell's equation is not finite at the start; check x0, the input and the activation"
_SAMPLES = 100
#: The least share of the array's peak at which a cell is held to its own size: in general, and in a shunting
#: array. There must be a limit, because the front of a spreading signal is arbitrarily faint.
_DIMMEST, _DIMMEST_SHUNTED = 1e-10, 1e-20
#: Error estimates assume a smooth equation, and read some tens of times low in a step that passes a corner.
CORNER_MARGIN = 50.0


def signal_scale(net: Network, x0: Array, pieces: Sequence[Piece], t_end: float) -> Array:
    """A low estimate of each packed state's peak, above zero."""
    strongest, drive = -1.0, (np.zeros(()), t_end)
    for piece in pieces:
        span = piece.end - piece.start
        count = 1 if piece.constant else 2 if piece.straight else 2 + int(_SAMPLES * span / t_end)
        for t in np.linspace(piece.start, piece.end, count):
            u, duration = piece.u(t), span / count
            if (strength := float(np.abs(u).max()) * duration) > strongest:
                strongest, drive = strength, (u, duration)
    (u, duration), first = drive, pieces[0]
    if net.varies:
        # A formula is often zero at the very start, so the network is read a short step later.
        duration = min(duration, first.longest / 10, (first.end - first.start) / _SAMPLES)
        net = net.at(first.start + duration)
    scale = np.maximum(np.abs(x0).max(axis=1), _excursion(net.at(first.start), x0, u, duration))
    known = scale[scale > 0]
    # Nothing moves and nothing is known: any unit serves that is small beside a circuit's volts.
    return np.where(scale > 0, scale, 1e-3 * known.min() if known.size else 1e-9)


def _excursion(net: Network, x0: Array, u: Array, h: float) -> Array:
    """How far the states go in a straight line before their rates have changed by their own size."""
    rate = dynamics.rate(net, x0, u)
    speed = np.abs(rate).max(axis=1)
    if not np.isfinite(speed).all():
        raise ValueError(NOT_FINITE)
    while h > 0:
        with np.errstate(all="ignore"):
            change = np.abs(dynamics.rate(net, x0 + h * rate, u) - rate).max(axis=1)
        ratio = (change[speed > 0] / speed[speed > 0]).max(initial=0)
        if ratio <= 1 or h < 1e-200:
            return np.asarray(h * np.maximum(speed, change / 2))
        h /= max(2, min(np.sqrt(ratio), 1e3)) if np.isfinite(ratio) else 1e3
    return np.zeros(len(x0))


def corner_margin(net: Network) -> float:
    """The factor by which step tolerances are tightened for `net`."""
    return 1.0 if net.cell.equation.smooth else CORNER_MARGIN


def corner_step(net: Network) -> float:
    """The longest step that cannot overshoot, and so push over a corner a state that only comes near it."""
    equation = net.cell.equation
    if equation.smooth:
        return np.inf
    leaks = structure.saturated_slopes(equation)
    if not sympy.Tuple(*leaks).free_symbols <= {*equation.parameters}:
        return np.inf
    leak = max(float(-slope.min()) for slope in net.evaluate(leaks))
    return 1 / leak if leak > 0 else np.inf


def least_scale(net: Network, rtol: float, real: str = "float64") -> float:
    """The share of the array's peak below which a cell is no longer held to `rtol` of its own size."""
    if structure.is_shunting(net.cell.equation):
        return _DIMMEST_SHUNTED
    # Large terms that cancel leave their rounding, which no step size removes.
    return min(max(_DIMMEST, 30 * float(np.finfo(real).eps) / rtol), 0.1)


def fading(net: Network) -> float:
    """The factor by which each step reduces a cell's recent peak, against which its error is measured.

    A state that swings through zero keeps its scale that way, and one that has dimmed soon has a new one.
    A shunting cell seldom changes sign, and needs no memory. Steps between corners are some 50 times shorter,
    and a Chua-Yang cell's scale is that of its saturation for as long as it switches.
    """
    equation = net.cell.equation
    if structure.is_shunting(equation):
        return 0.0
    return 0.7 if equation.smooth else 0.999 if net.cell.binary else 0.993


def drive_sizes(net: Network, u: Array) -> Array:
    """For each packed state, the total size of the terms of its rate that do not depend on any state."""
    equation = net.cell.equation
    live = [total for total, recurrent in zip(equation.sums, equation.recurrent, strict=True) if recurrent]
    sums = [0.0 if total in live else backend().input_sum(net, c, u) for c, total in enumerate(equation.sums)]
    sizes = np.zeros((len(equation.states), net.size))
    for size, terms in zip(sizes, equation.terms, strict=True):
        for value in net.evaluate(
            tuple(t for t in terms if not t.has(*equation.states, *live)), u=u, sums=sums
        ):
            size += np.abs(value)
    return sizes
