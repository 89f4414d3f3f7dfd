"""How large a signal will be, so that absolute tolerances suit any units."""

from collections.abc import Iterable

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.watch import NOT_FINITE

_SAMPLES = 100
#: Error estimates assume a smooth equation, and read some tens of times low in a step that passes a corner.
CORNER_MARGIN = 50.0


def signal_scale(net: Network, x0: Array, pieces: Iterable[Piece], t_end: float) -> Array:
    """A low estimate of each packed state's peak, above zero."""
    strongest, drive = -1.0, (np.zeros(()), t_end)
    for piece in pieces:
        span = piece.end - piece.start
        count = 1 if piece.constant else 2 if piece.straight else 2 + int(_SAMPLES * span / t_end)
        for t in np.linspace(piece.start, piece.end, count):
            u, duration = piece.u(t), span / count
            if (strength := float(np.abs(u).max()) * duration) > strongest:
                strongest, drive = strength, (u, duration)
    scale = np.maximum(np.abs(x0).max(axis=1), _excursion(net, x0, *drive))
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
