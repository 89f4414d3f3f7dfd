"""The sources of a netlist: the input as a piecewise linear waveform, and supplies and clocks."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.model import values
from cnnsim.model.activations import Expr, T
from cnnsim.model.cells import Shunting
from cnnsim.model.inputs import Input, Piece, pieces
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.values import Array
from cnnsim.spice.printer import Element, Value, expression, number, pulse, pwl

#: The largest error of the straight lines that follow a function, as a fraction of the input's peak.
TOLERANCE = 1e-5
#: The rise time of a step, as a fraction of the network's fastest time.
RISE = 1e-5
MAX_CORNERS = 50_000
_FIRST_INTERVALS = 256
_MOST_PARTS = 8
#: Where an interval is tested. Irrational fractions cannot coincide with a periodic input.
_PROBES = (1 - math.sqrt(0.5), (math.sqrt(5) - 1) / 2)
#: The narrowest interval, as a fraction of t_end; ngspice merges corners that are much closer.
_FINEST = 1e-11
#: Cells share a waveform with more corners than this, if it is a sum of at most this many waves.
_FEW_CORNERS, _MOST_SHARED = 16, 6


@dataclass(frozen=True, eq=False)
class Waveform:
    """The input at the times `t`, with one column for each cell or one for all.

    A step has two rows at one time. `peaks` are the input's pieces, each held at its largest sample.
    """

    t: Array
    values: Array
    peaks: list[Piece]

    def corners(self, rise: float) -> tuple[Array, Array]:
        """Strictly increasing times, and their values. Each step becomes a ramp, centred to keep its area."""
        t, finest = self.t.copy(), _FINEST * self.t[-1]
        steps = np.flatnonzero(np.diff(t) == 0)
        t[steps] -= max(rise, finest) / 2
        t[steps + 1] += max(rise, finest) / 2
        t[0] = 0
        keep = np.diff(np.maximum.accumulate(t.clip(0)), prepend=-np.inf) > finest / 10
        return t[keep], self.values[keep]


def sample(
    net: Network, input: Input, t_end: float, breakpoints: ArrayLike, tolerance: float | None = TOLERANCE
) -> Waveform:
    """Approximate `input` by straight lines from time 0 to `t_end`, within `tolerance` of its peak.

    Without a `tolerance`, there are only enough samples to show the size of the input.
    """
    straight = isinstance(input, Frames) or not callable(input)
    return follow(list(pieces(net, input, t_end, breakpoints)), straight, tolerance)


def follow(parts: list[Piece], straight: bool = False, tolerance: float | None = TOLERANCE) -> Waveform:
    """The straight lines that follow these pieces, which may be known to be `straight` already."""
    t_end = parts[-1].end
    grids = [_grid(piece, 0 if straight else _FIRST_INTERVALS / t_end) for piece in parts]
    if tolerance is None:
        for piece, grid in zip(parts, grids, strict=True):
            inner = [a + _PROBES[0] * (b - a) for a, b in itertools.pairwise(grid)]
            grid.update((time, piece.u(time).copy()) for time in inner)
    peak = max(_size(u) for grid in grids for u in grid.values())
    if tolerance and not straight:
        room = MAX_CORNERS
        for piece, grid in zip(parts, grids, strict=True):
            peak = _refine(piece, grid, peak, _FINEST * t_end, room, tolerance)
            room -= len(grid)
    t: list[float] = []
    rows: list[Array] = []
    for grid in grids:
        times = sorted(grid)
        joined = bool(rows) and _size(grid[times[0]] - rows[-1]) <= 1e-12 * peak
        t += times[joined:]
        rows += [grid[time] for time in times[joined:]]
    width = max(row.size for row in rows)
    check_corners(len(rows), width)
    values = np.array([np.broadcast_to(row, width) for row in rows])
    return Waveform(np.array(t), values, [_peak(p, grid) for p, grid in zip(parts, grids, strict=True)])


def sample_values(
    net: Network,
    function: Any,
    t_end: float,
    name: str,
    breakpoints: ArrayLike = (),
    tolerance: float = TOLERANCE,
) -> Waveform:
    """Like `sample`, for a `function` of time that is not the input. Errors call it `name`."""
    signal = Signal(function).mapped(lambda values: net.per_cell(values, name))
    flat = signal.operands.get(signal.expr)
    with called(name):
        return sample(
            plain_network(net.size), flat if callable(flat) else signal, t_end, breakpoints, tolerance
        )


def plain_network(size: int) -> Network:
    """A network that takes any flat values as its input, so that they can be sampled."""
    return Network(Shunting(), Lattice(size))


@contextlib.contextmanager
def called(name: str) -> Iterator[None]:
    """Make errors about a sampled input use this `name` for it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(re.sub("^input", name, str(error))) from None


def _size(u: Array) -> float:
    return float(np.abs(u).max())


def check_corners(corners: int, width: int) -> None:
    """Refuse waveforms of so many `corners` and columns that they do not fit in memory."""
    memory.require(32 * corners * width, "the input's waveforms", "use a shorter t_end or a smaller network")


def _peak(piece: Piece, grid: dict[float, Array]) -> Piece:
    largest = max(grid.values(), key=_size)
    return piece._replace(u=lambda _: largest)


def _grid(piece: Piece, density: float) -> dict[float, Array]:
    """Evenly spaced samples, copied because a function may fill the same array each time."""
    intervals = max(1, math.ceil(density * (piece.end - piece.start)))
    return {t: piece.u(t).copy() for t in np.linspace(piece.start, piece.end, intervals + 1).tolist()}


def _refine(
    piece: Piece, grid: dict[float, Array], peak: float, finest: float, room: int, tolerance: float
) -> float:
    """Add samples to `grid` until lines follow the function, and return the peak seen so far."""
    pending = list(itertools.pairwise(grid))
    while pending:
        a, b = pending.pop()
        error = 0.0
        for share in _PROBES:
            u = piece.u(a + share * (b - a))
            peak = max(peak, _size(u))
            # The divisor turns this error into the largest one of a parabola through the ends.
            error = max(error, _size(u - grid[a] - share * (grid[b] - grid[a])) / (4 * share * (1 - share)))
        if error <= tolerance * peak or b - a < 2 * finest:
            continue
        count = min(math.ceil(math.sqrt(error / (tolerance * peak))), _MOST_PARTS, int((b - a) / finest))
        times = np.linspace(a, b, count + 1).tolist()
        grid.update((t, piece.u(t).copy()) for t in times[1:-1])
        pending += itertools.pairwise(times)
        check_corners(len(grid), u.size)
        if len(grid) > room:
            raise ValueError(
                f"input: following this function takes more than {MAX_CORNERS:,} straight lines; "
                "use a shorter t_end, or sample it yourself and pass cnnsim.Frames"
            )
    return peak


def input_sources(
    cells: Sequence[str], nodes: Sequence[str], t: Array, values: Array, *, current: bool, prefix: str = ""
) -> tuple[list[Element], list[Element]]:
    """Any shared sources, and those that drive each cell's pair of `nodes` with its column of `values`.

    `t` is in seconds. ngspice searches a PWL list from its start at every step, so cells share long
    waveforms where they can. A `prefix` keeps the names of a second set of sources apart.
    """
    shared = _factors(values) if len(t) > _FEW_CORNERS and len(cells) > 1 else []
    waves = [
        Element(f"V{prefix}wave{k}", f"{prefix}wave{k} 0", source_value(t, wave))
        for k, (wave, _) in enumerate(shared)
    ]
    sources, kind = [], "I" if current else "V"
    for i, (cell, pins) in enumerate(zip(cells, nodes, strict=True)):
        if shared:
            total = " + ".join(
                f"{number(gains[i])}*v({prefix}wave{k})" for k, (_, gains) in enumerate(shared)
            )
            sources.append(
                Element(f"B{prefix}input_{cell}", pins, f"{kind.lower()}={total.replace('+ -', '- ')}")
            )
        else:
            sources.append(Element(f"{kind}{prefix}input_{cell}", pins, source_value(t, values[:, i])))
    return waves, sources


def as_formula(input: Input) -> Signal | None:
    """`input`, if it is a `Signal` that holds no `Frames` and no function."""
    return input if isinstance(input, Signal) and not input.functions else None


def network_time(seconds: float) -> Expr:
    """The network's time in a B source, if one unit of it takes so many `seconds`."""
    return sympy.Symbol("time", real=True) / sympy.Rational(number(seconds))


def formulas(net: Network, signal: Signal, seconds: float) -> list[str]:
    """The text of a `signal` that is a formula, for a B source in each cell."""
    names = {symbol: sympy.Symbol(f"({{{k}}})", real=True) for k, symbol in enumerate(signal.operands)}
    text = expression(signal.expr.xreplace({T: network_time(seconds), **names}))
    columns = [np.broadcast_to(net.per_cell(value, "input"), net.size) for value in signal.operands_at(0.0)]
    return [text.format(*(number(column[i]) for column in columns)) for i in range(net.size)]


def corner_source(name: str, seconds: Array) -> Element:
    """A source that drives nothing. ngspice stops at a source's corners, which are at these `seconds`."""
    due = np.unique(seconds)
    due = due[np.diff(due, prepend=0) > 1e-12 * due]
    return Element(f"V{name}", f"{name} 0", pwl(due, np.arange(len(due)) % 2.0))


def source_value(t: Array, values: Array) -> Value:
    """A constant, or a PWL list without the corners that lie inside a flat stretch."""
    if len(t) == 1 or not (moves := values[1:] != values[:-1]).any():
        return float(values[0])
    keep = np.append(True, moves) | np.append(moves, False)
    return pwl(t[keep], values[keep])


def _factors(values: Array) -> list[tuple[Array, Array]]:
    """A few waves, each with a gain for every cell, that add up to `values`; none if it takes too many.

    This is Gaussian elimination with complete pivoting, stopped when nothing is left.
    """
    left, peak = values.copy(), np.abs(values).max()
    factors: list[tuple[Array, Array]] = []
    while len(factors) <= _MOST_SHARED:
        k, i = np.unravel_index(np.abs(left).argmax(), left.shape)
        if abs(left[k, i]) <= 1e-12 * peak:
            return factors
        factors.append((left[:, i] / left[k, i], left[k].copy()))
        left -= np.outer(*factors[-1])
    return []


@dataclass(frozen=True)
class Clock:
    """A square wave for a supply pin of a `Subcircuit`. Times are in the network's unit.

    Parameters
    ----------
    period
        The time from one rising edge to the next.
    high, low
        The two levels, in volts.
    duty, edge
        The fractions of the period that it is high, and that each edge takes.
    delay
        The time of the first rising edge.
    """

    period: float
    high: float
    _: KW_ONLY
    low: float = 0.0
    duty: float = 0.5
    delay: float = 0.0
    edge: float = 0.01

    def __post_init__(self) -> None:
        checks: dict[str, Callable[[Any, str], float]] = {"period": values.positive, "edge": values.positive}
        for name, value in vars(self).items():
            check = checks.get(name, values.not_negative if name == "delay" else values.number)
            vars(self)[name] = check(value, f"Clock.{name}")
        if not self.edge < self.duty < 1 - self.edge:
            raise ValueError(
                f"Clock.duty: must lie between the edge of {self.edge:g} and {1 - self.edge:g}, "
                f"got {self.duty:g}"
            )


Supply: TypeAlias = float | Clock | Frames | Callable[[float], float]


def supply_value(supply: Supply, gain: float, t_end: float, seconds: float, fastest: float) -> Value:
    """The value of the voltage source for `gain` times the `supply`; see `Scaling` for the last two."""
    if isinstance(supply, Clock):
        period = supply.period * seconds
        edge, levels = supply.edge * period, (gain * supply.low, gain * supply.high)
        return pulse(*levels, supply.delay * seconds, edge, supply.duty * period - edge, period)
    if not callable(supply):
        return gain * supply
    t, volts = sample(plain_network(1), supply, t_end, ()).corners(RISE * fastest)
    return source_value(t * seconds, gain * np.ravel(volts))
