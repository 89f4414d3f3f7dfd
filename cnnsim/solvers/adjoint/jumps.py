"""Tells a jump in an equation from a corner, since a `Piecewise` may be either.

The adjoint is right across a corner. At a jump it would miss that the parameters also move the time at which
a cell switches.
"""

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.model.network import Network
from cnnsim.model.values import Array

_LINES, _PARTS, _HALVINGS = 64, 64, 30


@np.errstate(all="ignore")
def require_continuous(net: Network, u: Array, peaks: Array) -> None:
    """Raise ``SimulationError`` if the rates or the sends jump at states within the `peaks` of a run.

    Random lines through the states and sums are cut into parts, and each part is halved towards its steeper
    side. Only at a jump does the difference between its ends remain.
    """
    equation = net.cell.equation
    if not (free := equation.unlimited or equation).jumps:
        return
    rng = np.random.default_rng(0)
    cells = rng.integers(net.size, size=_LINES)
    u, *parameters = (value[cells] if value.ndim else value for value in (u, *net.parameters))
    x = peaks[:, None, None] * rng.uniform(-1, 1, (len(peaks), 2, _LINES))
    sent = free.formulas(free.sends)(parameters, *x, u, *[0.0] * len(free.sums))
    reach = [
        np.nan_to_num(np.abs(s)).max() * w.row_sum for s, w in zip(sent, net.weights.values(), strict=True)
    ]
    sums = np.reshape(reach, (-1, 1, 1)) * rng.uniform(-1, 1, (len(reach), 2, _LINES))
    # Only the states and the sums of states move during a run.
    sums[~np.array(free.recurrent, bool), 1] = sums[~np.array(free.recurrent, bool), 0]
    start, end = np.concatenate([x, sums]).swapaxes(0, 1)[:, :, None]
    formulas = free.formulas(free.rates + free.sends)

    def at(fractions: Array) -> Array:
        point = start + fractions * (end - start)
        values = formulas(parameters, *point[: len(x)], u, *point[len(x) :])
        return np.nan_to_num(
            [np.broadcast_to(value, fractions.shape) for value in values], posinf=0, neginf=0
        )

    low, width = np.repeat(np.arange(_PARTS)[:, None] / _PARTS, _LINES, axis=1), 1 / _PARTS
    first, last = at(low), at(low + width)
    scale = np.abs(first).max(axis=(1, 2), keepdims=True) + 1e-300
    for _ in range(_HALVINGS):
        middle = at(low + (width := width / 2))
        later = (np.abs(last - middle) / scale).max(axis=0) > (np.abs(middle - first) / scale).max(axis=0)
        low, first, last = low + width * later, np.where(later, middle, first), np.where(later, last, middle)
    if (np.abs(last - first) > 1e-4 * scale).any():
        raise SimulationError(
            f"{type(net.cell).__name__} has a jump in its equation, across which a transient's gradient "
            "is not computed; smooth it, as tanh(1000*x) smooths sign(x)"
        )
