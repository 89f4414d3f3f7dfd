"""The discrete-time equivalent of a network (Pontecorvo 1998, eq. 4.3)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import NotSettled
from cnnsim.model.cells import Shunting
from cnnsim.model.inputs import constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, tolerance
from cnnsim.solvers.discrete import ExplicitMap, ImplicitMap, discrete_map
from cnnsim.solvers.orientation import lying_down
from cnnsim.solvers.scale import least_scale

_BATCH = 6
_ROUNDING = 16 * float(np.finfo(float).eps)


class Limit(NamedTuple):
    """Where the iteration ends, packed."""

    x: Array
    steps: int


@lying_down
def iterate(
    net: Network,
    input: ArrayLike,
    steps: int | None = None,
    *,
    x0: ArrayLike | None = None,
    rtol: float = 1e-10,
) -> Array:
    """The state after `steps` of the discrete-time equivalent, or its limit if `steps` is ``None``.

    In one step every cell jumps to where its rate would vanish if its neighbours stood still. A `Shunting`
    network starts from its input, as in the thesis, and any other from rest.

    Raises
    ------
    NotSettled
        If an iterate is not finite or, without `steps`, if the iteration cycles or is too slow.

    Examples
    --------
    >>> from cnnsim import Lattice, Shunting
    >>> net = Network(Shunting(decay=1.0), Lattice(3), inhibition=[1, 0, 1])
    >>> iterate(net, 5.0, steps=2) * 21
    array([55., 55., 55.])
    """
    net.require_undelayed("iterate")
    u = constant_input(net, input)
    x = start(net, u, x0)
    if steps is None:
        return net.unpack(converge(net, x, u, tolerance(rtol)).x)
    if not count(steps, "steps"):
        return net.unpack(x.copy())
    iteration = discrete_map(net, x, u)
    if steps > 1:
        iteration.advance(steps - 1)
    return net.unpack(require_finite(iteration.x, steps))


def require_finite(x: Array, steps: int) -> Array:
    """`x`, the iterate after `steps`, unless it has diverged."""
    if not np.isfinite(x).all():
        raise _diverges(steps)
    return x


def start(net: Network, u: Array, x0: ArrayLike | None) -> Array:
    """The packed state from which the iteration starts."""
    return (
        np.broadcast_to(u, (1, net.size)) if x0 is None and isinstance(net.cell, Shunting) else net.pack(x0)
    )


def converge(net: Network, x0: Array, u: Array, rtol: float) -> Limit:
    """Iterate from the packed state `x0` until each cell is within an estimated `rtol` of its limit."""
    iteration = discrete_map(net, x0, u)
    most, least = int(np.clip(2e11 / iteration.work, 20_000, 600_000)), least_scale(net, rtol)
    peaks, faintest = np.abs(iteration.x).max(axis=1), min(least, 1e-6) * np.abs(x0).max(axis=1) + 1e-290
    # Brent's search for a cycle: compare with a mark that moves on at ever longer intervals.
    mark, mark_change, mark_step, travelled = x0, np.inf, 1, 0.0
    previous = np.inf
    for step in range(1 + _BATCH, most, _BATCH):
        floor = np.nan_to_num(least * peaks + faintest)
        change, peaks = iteration.advance(_BATCH, floor)
        if not np.isfinite(peaks).all() or np.isnan(change):
            raise _diverges(step)
        change = min(change, 1.0)
        rate, travelled = (change / previous) ** (1 / _BATCH), travelled + _BATCH * change
        if change <= _ROUNDING or (0 < rate < 1 and change <= rtol * (1 - rate)):
            return Limit(iteration.x, step)
        if abs(change - mark_change) <= 1e-3 * change + rtol:
            same = (1e-10 * change + _ROUNDING) * np.abs(mark) + rtol / 2 * floor[:, None]
            if (np.abs(iteration.x - mark) <= same).all():
                if change <= rtol:
                    return Limit(iteration.x, step)
                raise _cycles(iteration, 100 * same, step - mark_step)
        if step > 2 * mark_step and step < most * 0.7:
            mark, mark_change, mark_step, travelled = iteration.x.copy(), change, step, 0.0
        previous = change
    moved = np.abs(iteration.x - mark) / (np.minimum(np.abs(iteration.x), np.abs(mark)) + floor[:, None])
    if change > 0.99 * mark_change and moved.max() < travelled / 4:
        raise NotSettled(
            f"the iteration oscillates: its steps have not shrunk in {most:,} of them", "oscillates"
        )
    raise NotSettled(
        f"the iteration is slow: after {most:,} steps a cell still moves by {change:.2g} of its size; "
        "use settle",
        "slow",
    )


def _cycles(iteration: ExplicitMap | ImplicitMap, same: Array, longest: int) -> NotSettled:
    first, swing = iteration.x.copy(), 0.0
    for period in range(1, longest + 1):
        before = iteration.x.copy()
        iteration.advance(1)
        swing = max(swing, float(np.abs(iteration.x - before).max()))
        if period > 1 and (np.abs(iteration.x - first) <= same).all():
            break
    return NotSettled(
        f"the iteration oscillates in a cycle of {period} steps, with jumps of {swing:.4g}; "
        "the circuit itself may still settle: use settle",
        "oscillates",
        period,
    )


def _diverges(step: int) -> NotSettled:
    return NotSettled(
        f"the iteration diverges: it is not finite by step {step}; "
        "a cell with no decay and no inhibition divides by zero",
        "diverges",
    )
