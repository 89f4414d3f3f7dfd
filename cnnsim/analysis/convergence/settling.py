"""How long a network takes to come to rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import NotSettled
from cnnsim.model.inputs import Piece, constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.solvers.auto import AutoStepper
from cnnsim.solvers.results import Axes
from cnnsim.solvers.settle import settle
from cnnsim.solvers.watch import Watch

_RTOL = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Settling:
    """A network's approach to its equilibrium. Times are seconds for a `Membrane`.

    Attributes
    ----------
    map
        For each cell, the time after which it stays within `tolerance` of its end.
    t, distance
        The worst cell's distance from its end over time. Like `tolerance`, it is a share of the largest
        value that any cell starts or ends at, counted from rest.
    state
        Where the integration stopped.
    """

    map: Array
    tolerance: float
    t: Array
    distance: Array
    state: Array
    axes: Axes

    @property
    def time(self) -> float:
        """The time after which every cell stays within `tolerance`."""
        return float(self.map.max())

    def plot(self) -> Any:
        """A Matplotlib figure of the distance over time, and of the map."""
        from cnnsim.plot.runs import settling_figure

        return settling_figure(
            self.t, self.distance, self.map.reshape(self.axes.layout), self.tolerance, self.axes.physical
        )

    def __repr__(self) -> str:
        return f"Settling(time={self.time:.4g}{' s' * self.axes.physical}, tolerance={self.tolerance:g})"


def settling_time(
    net: Network, input: ArrayLike, *, x0: ArrayLike | None = None, tolerance: float = 0.01
) -> Settling:
    """Integrate from `x0` and time each cell's arrival. Raises `NotSettled` if there is none.

    Examples
    --------
    >>> from cnnsim import Lattice, Membrane
    >>> settling_time(Network(Membrane(capacitance=1e-12, leak=1e-6), Lattice(1)), 1e-9)
    Settling(time=4.605e-06 s, tolerance=0.01)
    """
    net.require_undelayed("settling_time")
    if not 1e-6 <= positive(tolerance, "tolerance") < 1:
        raise ValueError(f"tolerance: must be at least 1e-6 and below 1, got {tolerance:g}")
    rest = net.pack(settle(net, input, x0=x0).state)
    found = approach(
        net, constant_input(net, input), net.pack(x0), rest, tolerance, depth=min(tolerance / 30, 1e-4)
    )
    if found.distance[-1] > tolerance:
        raise NotSettled(
            "the run is on a tipping point: its end changes with the solver's tolerance", "unstable"
        )
    return found


def approach(net: Network, u: Array, x0: Array, rest: Array, tolerance: float, depth: float) -> Settling:
    """Integrate from `x0` until within `depth` of `rest`, or until it is plain that it stays elsewhere."""
    scale = np.maximum(np.abs(rest).max(axis=1), np.abs(x0).max(axis=1))[:, None]
    rtol, nothing = max(_RTOL, depth / 100), np.empty(0)
    pace = AutoStepper(net, x0, rtol=1e-6)
    first = pace.find_pace(Piece.holding(u), attempts=16) / 1000
    # A state that starts and ends at rest is measured by its swing in between.
    scale = np.where(scale > 1e-6 * pace.peak[:, None], scale, np.maximum(pace.peak[:, None], 1e-290))
    del pace
    stepper = AutoStepper(net, x0, rtol=rtol, scale=scale[:, 0])
    growth = 1.02 if net.size < 1e4 else 1.1

    def gaps() -> Array:
        gap = np.subtract(stepper.x, rest)
        gap = np.multiply(np.abs(gap, out=gap), 1 / scale, out=gap)
        return np.asarray(gap.max(axis=0) if len(gap) > 1 else gap[0])

    before, arrival = gaps(), np.zeros(net.size)
    times, distances, stuck = [0.0], [float(before.max())], 0
    while distances[-1] > depth and stuck < 25:
        t = times[-1]
        # Stride on while little happens, and look closely while cells arrive.
        idle = t > 0 and abs(distances[-1] - distances[-2]) < 1e-4 * distances[-1]
        # A ringing cell's last swing may leave the band only briefly.
        closing = net.size < 1e4 and tolerance / 2 < distances[-1] < 1.5 * tolerance
        end = t * (1.3 if idle and stuck < 3 else 3 if idle else 1.003 if closing else growth) or first
        stepper.advance(Piece.holding(u, t, end), nothing, nothing, Watch(end))
        now = gaps()
        if distances[-1] > tolerance:
            arrived = np.flatnonzero((before > tolerance) & (now <= tolerance))
            high, low = before[arrived], np.maximum(now[arrived], 1e-3 * tolerance)
            arrival[arrived] = t + (end - t) * np.log(high / tolerance) / np.log(high / low)
        stuck = stuck + 1 if t > 1e3 * first and idle and np.abs(now - before).max() < 30 * rtol else 0
        before = now
        times.append(end)
        distances.append(float(now.max()))
        if end > 1e25 * first:
            break
    state = net.unpack(stepper.x.copy())
    return Settling(
        arrival.reshape(net.shape), tolerance, np.array(times), np.array(distances), state, Axes.of(net)
    )
