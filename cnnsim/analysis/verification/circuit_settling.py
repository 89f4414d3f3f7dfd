"""Runs a design in ngspice until it is at rest, and compares it with the ideal array."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import spice
from cnnsim.analysis.convergence.settling import settling_time
from cnnsim.model import dynamics
from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import Run
from cnnsim.spice.deck import TIMEOUT

#: A circuit that is still moving after `rest_time` is run again, for this many times as long.
_LONGER = 5
#: A state below this fraction of full scale is dark current, which need not settle.
_DARK = 1e-2


def rest_time(net: Network, input: Input, x0: ArrayLike | None) -> float:
    """Three times as long as the ideal array needs to come within 0.1% of rest, in the network's time."""
    if callable(input):
        raise ValueError("t_end: an input that varies has no settling time; say how long to run")
    if time := settling_time(net, input, x0=x0, tolerance=1e-3).time:
        return float(f"{3 * time:.3g}")
    return 20 / (dynamics.fastest_rate(net, net.pack(x0), constant_input(net, input)) or 1)


def run_lengths(net: Network, input: Input, x0: ArrayLike | None) -> tuple[float, float]:
    """The lengths that `run_to_rest` should try for a circuit of `net`."""
    first = rest_time(net, input, x0)
    return first, _LONGER * first


class Approach(NamedTuple):
    """A circuit's `run`. If it has not settled, `settling_time` and `watts` are None."""

    deck: spice.Deck
    run: Run
    #: In the time units of the ideal network.
    settling_time: float | None
    #: What each cell draws from the supplies at rest, if the circuit has supplies.
    watts: Array | None


def run_to_rest(
    design: spice.Design,
    input: Input,
    lengths: Sequence[float],
    *,
    tolerance: float = 0.01,
    timeout: float | None = TIMEOUT,
    edit: Callable[[spice.Deck], object] | None = None,
    **options: Any,
) -> Approach:
    """Run for each of `lengths` in turn, until the last quarter stays within a tenth of `tolerance`.

    The settling time is when every cell stays within `tolerance` of its final value, relative to the peak.
    The `options` are those of `spice.netlist`.
    """
    net, metered = design.chip, bool(design.block().supplies)
    for t_end in lengths:
        deck = spice.netlist(design, input, t_end, metered=metered, **options)
        if edit:
            edit(deck)
        t = t_end * np.union1d(np.linspace(0, 1, 401), np.geomspace(1e-4, 0.3, 300))
        run, watts = deck.power(t, timeout=timeout)[:2] if metered else (deck.run(t, timeout=timeout), None)
        x = packed(net, run.state)
        peak = np.abs(x[[0, -1]]).max(axis=(0, 2))
        # A state that starts and ends at zero is scaled by its peak in between.
        peak = np.maximum(peak, _DARK * np.abs(x).max(axis=(0, 2)).clip(design.full_scale or 1e-290))
        distance = (np.abs(x - x[-1]).max(axis=2) / peak).max(axis=1)
        if distance[t >= 0.75 * t_end].max() <= tolerance / 10:
            # The mean removes the ringing that the trapezoidal rule leaves on currents.
            rest = None if watts is None else watts[t >= 0.9 * t_end].mean(axis=0)
            outside = np.flatnonzero(distance > tolerance)
            pair = [outside[-1] + 1, outside[-1]] if outside.size else [0]
            return Approach(deck, run, float(np.interp(tolerance, distance[pair], t[pair])), rest)
    return Approach(deck, run, None, None)


def error(net: Network, ideal: Array, found: Array) -> float:
    """The largest distance of any cell from the `ideal` run, relative to its peak. Time is the first axis.

    Chua-Yang cells are compared by their outputs, because a circuit's supply rails clip large states.
    """
    a, b = (
        net.output(x).reshape(len(x), 1, -1) if net.cell.binary else packed(net, x) for x in (ideal, found)
    )
    return float((np.abs(b - a) / peaks(a)).max())


def packed(net: Network, frames: Array) -> Array:
    """Pack each frame of a run, to give the shape ``(times, states, cells)``."""
    return np.array([net.pack(frame) for frame in frames])


def peaks(*states: Array) -> Array:
    """The peak of each state variable over these packed states or runs, as a column; 1 where it is zero."""
    peak = np.max([np.abs(x).max(axis=-1).reshape(-1, x.shape[-2]).max(axis=0) for x in states], axis=0)
    return np.where(peak > 0, peak, 1.0)[:, None]
