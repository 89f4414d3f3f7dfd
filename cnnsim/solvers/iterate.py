"""The discrete-time equivalent of a network (Pontecorvo 1998, eq. 4.3).

In one step every cell jumps to where its rate vanishes, with its neighbours held.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.backends import backend
from cnnsim.backends.interface import STAGES, K, Y, stage_weights
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model.cells import Shunting
from cnnsim.model.inputs import constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, tolerance
from cnnsim.solvers.newton import cell_equilibria
from cnnsim.solvers.scale import least_scale
from cnnsim.solvers.transposed import transposed_if_thin

_BATCH = STAGES
_ROUNDING = 16 * float(np.finfo(float).eps)


@functools.cache
def _plain_steps(steps: int) -> Array:
    return stage_weights([{K + s: 1} for s in range(steps)], {K + steps: 1, Y + steps: -1})


class ExplicitMap:
    """The map of a cell that is linear in its own states. `x` starts one step after `x0`."""

    def __init__(self, net: Network, x0: Array, u: Array) -> None:
        assert net.cell.equation.discrete_map
        self._sweeper = backend().sweeper(net, net.cell.equation.discrete_map)
        self._sweeper.set_input(u)
        self.work = self._sweeper.work
        self.restart(x0)

    @property
    def x(self) -> Array:
        """The present iterate, until the next step."""
        return self._sweeper.array(K)

    def restart(self, x0: Array) -> None:
        """Take one step from the packed state `x0`."""
        self._sweeper.evaluate(x0)

    def advance(self, steps: int, floor: Array | float = 0.0) -> tuple[float, Array]:
        """Take one step or more. Return the last one's largest change over ``floor + |x|``, and the peaks."""
        self._sweeper.norms["floor"] = floor
        for done in range(0, steps, STAGES):
            norms = self._sweeper.sweep(_plain_steps(min(STAGES, steps - done)))
        return float(norms["relative"].max()), norms["peak"].copy()


class ImplicitMap:
    """The map of any other cell, which takes the root that damped Newton steps reach from its state."""

    def __init__(self, net: Network, x0: Array, u: Array) -> None:
        self._net, self._u, self.x = net, u, x0
        self.work = 1e7 + 1e3 * x0.size
        self.advance(1)

    def advance(self, steps: int, floor: Array | float = 0.0) -> tuple[float, Array]:
        """As `ExplicitMap.advance`."""
        for _ in range(steps):
            if (root := cell_equilibria(self._net, self.x, self._u)) is None:
                raise SimulationError(
                    f"{type(self._net.cell).__name__}: with its neighbours held, no state nearby has a zero "
                    "rate, so the discrete-time map is not defined there; try another x0, or use settle"
                )
            before, self.x = self.x, root
        with np.errstate(all="ignore"):
            changes = np.abs(self.x - before) / (np.abs(before) + np.reshape(floor, (-1, 1)))
        return float(changes.max()), np.abs(before).max(axis=1)


class CycleDetector:
    """Brent's method: each iterate is compared with a saved one, which is renewed at doubling intervals."""

    def __init__(self, x: Array, step: int) -> None:
        self.saved, self.step = x, step

    def repeats(self, x: Array, tolerance: Array | float = 0.0) -> bool:
        """Whether `x` is the saved iterate again."""
        return bool((np.abs(x - self.saved) <= tolerance).all())

    def update(self, x: Array, step: int) -> bool:
        """Save the iterate `x` if that is due, and say whether it was."""
        if due := step > 2 * self.step:
            self.saved, self.step = x.copy(), step
        return due


def discrete_map(net: Network, x0: Array, u: Array) -> ExplicitMap | ImplicitMap:
    """The network's map, after its first step from the packed state `x0`."""
    return (ExplicitMap if net.cell.equation.discrete_map else ImplicitMap)(net, x0, u)


class Limit(NamedTuple):
    """Where the iteration ends, packed."""

    x: Array
    steps: int


@transposed_if_thin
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
        np.broadcast_to(u, (1, net.size))
        if x0 is None and isinstance(net.cell, Shunting)
        else net.pack(x0, u=u, moving=False)
    )


def converge(net: Network, x0: Array, u: Array, rtol: float) -> Limit:
    """Iterate from the packed state `x0` until each cell is within an estimated `rtol` of its limit."""
    iteration = discrete_map(net, x0, u)
    most, least = int(np.clip(2e11 / iteration.work, 20_000, 600_000)), least_scale(net, rtol)
    peaks, faintest = np.abs(iteration.x).max(axis=1), min(least, 1e-6) * np.abs(x0).max(axis=1) + 1e-290
    cycle, saved_change, travelled = CycleDetector(x0, 1), np.inf, 0.0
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
        if abs(change - saved_change) <= 1e-3 * change + rtol:
            same = (1e-10 * change + _ROUNDING) * np.abs(cycle.saved) + rtol / 2 * floor[:, None]
            if cycle.repeats(iteration.x, same):
                if change <= rtol:
                    return Limit(iteration.x, step)
                raise _cycles(iteration, 100 * same, step - cycle.step)
        if step < most * 0.7 and cycle.update(iteration.x, step):
            saved_change, travelled = change, 0.0
        previous = change
    moved = np.abs(iteration.x - cycle.saved) / (
        np.minimum(np.abs(iteration.x), np.abs(cycle.saved)) + floor[:, None]
    )
    if change > 0.99 * saved_change and moved.max() < travelled / 4:
        raise NotSettled(
            f"the iteration oscillates: its steps have not shrunk in {most:,} of them", "oscillates"
        )
    raise NotSettled(
        f"the iteration is slow: after {most:,} steps a cell still moves by {change:.2g} of its size; "
        "use settle",
        "slow",
    )


def _cycles(iteration: ExplicitMap | ImplicitMap, same: Array, longest: int) -> NotSettled:
    cycle, swing = CycleDetector(iteration.x.copy(), 0), 0.0
    for period in range(1, longest + 1):
        before = iteration.x.copy()
        iteration.advance(1)
        swing = max(swing, float(np.abs(iteration.x - before).max()))
        if period > 1 and cycle.repeats(iteration.x, same):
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
