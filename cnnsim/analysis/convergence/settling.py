"""How long a network takes to come to rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.errors import NotSettled
from cnnsim.model import dynamics
from cnnsim.model.inputs import constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.solvers.history import Before
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.results import Axes
from cnnsim.solvers.settle import settle

_RTOL = 1e-9
_NO_FRAMES = np.empty(0)


@dataclass(frozen=True, eq=False, repr=False)
class Settling:
    """The result of `settling_time`. Times are in seconds for a `Membrane`.

    Attributes
    ----------
    map
        For each cell, the time after which it stays within `tolerance` of its final value.
    t, distance
        Times, and the largest distance of any cell from its final value at each. Like `tolerance`, the
        distance is relative to the largest initial or final value, measured from rest.
    state
        The state at which the integration stopped.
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

        return settling_figure(self)

    def __repr__(self) -> str:
        return f"Settling(time={self.time:.4g}{' s' * self.axes.physical}, tolerance={self.tolerance:g})"


def settling_time(
    net: Network, input: ArrayLike, *, x0: ArrayLike | None = None, tolerance: float = 0.01
) -> Settling:
    """Measure how long each cell takes to reach its steady state under a constant input.

    Parameters
    ----------
    x0
        The initial state; by default every cell at rest. Delays read it as the state at all earlier times.
    tolerance
        The half-width of the settling band, relative to the peak: at least 1e-6, and below 1.

    Raises
    ------
    NotSettled
        If the run reaches no stable steady state.

    Examples
    --------
    >>> from cnnsim import Lattice, Membrane
    >>> settling_time(Network(Membrane(capacitance=1e-12, leak=1e-6), Lattice(1)), 1e-9)
    Settling(time=4.605e-06 s, tolerance=0.01)
    """
    u = constant_input(net, input)
    if not 1e-6 <= positive(tolerance, "tolerance") < 1:
        raise ValueError(f"tolerance: must be at least 1e-6 and below 1, got {tolerance:g}")
    rest = net.pack(settle(net, input, x0=x0).state)
    found = approach(net, u, net.pack(x0, u=u), rest, tolerance, depth=min(tolerance / 30, 1e-4))
    if found.distance[-1] > tolerance:
        raise NotSettled(
            "the run lies on the border between two basins, so its end depends on the solver's tolerance; "
            "move x0 a little",
            "unstable",
        )
    return found


def approach(
    net: Network,
    u: Array,
    x0: Array,
    rest: Array,
    tolerance: float,
    depth: float,
    *,
    t_max: float = np.inf,
    t_eval: Array = _NO_FRAMES,
    frames: Array = _NO_FRAMES,
    past: Before = None,
) -> Settling:
    """Integrate from `x0` until within `depth` of the equilibrium `rest`, or until it stops elsewhere.

    It gives up after `t_max`. The packed state at each time of `t_eval` is written into `frames`. Delays
    read `past` before the start, and the run must stay within `depth` for as long as they reach back.
    """
    scale = np.maximum(np.abs(rest).max(axis=1), np.abs(x0).max(axis=1))[:, None]
    rtol = max(_RTOL, depth / 100)
    pace = Integrator(net, u, x0, rtol=1e-6, past=past)
    first = pace.find_time_scale(attempts=16) / 1000
    if past:
        pace.advance(pace.span)
    # A state that starts and ends at zero is scaled by its peak in between.
    scale = np.where(scale > 1e-6 * pace.peak[:, None], scale, np.maximum(pace.peak[:, None], 1e-290))
    scale = dynamics.magnitudes(net, scale)
    del pace
    stepper = Integrator(net, u, x0, rtol=rtol, scale=scale[:, 0], past=past)
    growth = 1.02 if net.size < 1e4 else 1.1

    # The nodes inside a black pixel drift long after its state has arrived. So internal states count only if
    # they alone disturb the cells.
    counted = slice(len(x0) - net.cell.internal_states)
    if (np.abs(dynamics.offset(net, x0, rest)) / scale)[counted].max() <= tolerance:
        counted = slice(None)

    def cell_distances() -> Array:
        return np.asarray((np.abs(dynamics.offset(net, stepper.x, rest)) / scale)[counted].max(axis=0))

    def advance(end: float) -> None:
        passed = slice(*np.searchsorted(t_eval, [stepper.t, end], "right"))
        stepper.advance(end, t_eval[passed], frames[passed])

    before, arrival = cell_distances(), np.zeros(net.size)
    times, distances, stalled = [0.0], [float(before.max())], 0
    last_outside = last_moved = 0.0
    while (distances[-1] > depth or times[-1] < last_outside + stepper.span) and stalled < 25:
        t = times[-1]
        # Sample sparsely while the distance hardly changes.
        idle = t > 0 and abs(distances[-1] - distances[-2]) < 1e-4 * distances[-1]
        # Under a delay it may stand still until the next change arrives, and then jump into the band.
        last_moved = last_moved if idle else t
        idle = idle and t >= last_moved + stepper.span
        widest = np.inf if 0 < stepper.span / 2 < t else 1.5 * tolerance
        # Sample densely near the band, which the last swing of a ringing cell may leave only briefly.
        near_band = net.size < 1e4 and tolerance / 2 < distances[-1] < widest
        end = t * (1.3 if idle and stalled < 3 else 3 if idle else 1.003 if near_band else growth) or first
        if net.limits and distances[-1] > tolerance:
            # A state reaches a limit at full speed, so it must be sampled just as it enters the band.
            speeds = (np.abs(dynamics.rate(net, stepper.x, u)) / scale).max(axis=0) + 1e-290
            soonest = ((before - 0.999 * tolerance) / speeds)[before > tolerance].min()
            end = min(end, t + max(soonest, 1e-7 * min(net.size, 1e4) * end))
        advance(end)
        now = cell_distances()
        if distances[-1] > tolerance:
            arrived = np.flatnonzero((before > tolerance) & (now <= tolerance))
            high, low = before[arrived], np.maximum(now[arrived], 1e-3 * tolerance)
            arrival[arrived] = t + (end - t) * np.log(high / tolerance) / np.log(high / low)
        stalled = stalled + 1 if t > 1e3 * first and idle and np.abs(now - before).max() < 30 * rtol else 0
        before = now
        times.append(end)
        distances.append(float(now.max()))
        last_outside = end if distances[-1] > depth else last_outside
        if end > min(1e25 * first, t_max):
            break
    turned = bool(net.cell.equation.angles)
    state = net.unpack(rest + dynamics.offset(net, stepper.x, rest) if turned else stepper.x.copy())
    advance(t_eval.max(initial=0))
    return Settling(
        arrival.reshape(net.shape), tolerance, np.array(times), np.array(distances), state, Axes.of(net)
    )
