"""The input as straight lines between corners, which is what a PWL source takes.

The sources that apply the input to the cells.

The sources of a circuit's supplies: constant voltages, clocks and other waveforms.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.model import values
from cnnsim.model.cells import Shunting
from cnnsim.model.inputs import Frames, Input, Piece, pieces
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.printer import continued, number

#: How far a line may stray from a function, over the input's peak.
TOLERANCE = 1e-5
#: How long a step takes, over the network's fastest time.
RISE = 1e-5
MAX_CORNERS = 50_000
_FIRST_INTERVALS = 256
_MOST_PARTS = 8
#: Where an interval is tested. Irrational shares cannot fall in step with a periodic input.
_PROBES = (1 - math.sqrt(0.5), (math.sqrt(5) - 1) / 2)
#: The narrowest interval, over t_end; ngspice merges corners that are much closer.
_FINEST = 1e-11


@dataclass(frozen=True, eq=False)
class Waveform:
    """The input at the times `t`, with one column for each cell or one for all.

    A step has two rows at one time. `peaks` are the input's pieces, each held at its strongest sample.
    """

    t: Array
    values: Array
    peaks: list[Piece]

    def corners(self, rise: float) -> tuple[Array, Array]:
        """Times that increase, and their values: each step becomes a ramp, centred to keep its area."""
        t, finest = self.t.copy(), _FINEST * self.t[-1]
        steps = np.flatnonzero(np.diff(t) == 0)
        t[steps] -= max(rise, finest) / 2
        t[steps + 1] += max(rise, finest) / 2
        t[0] = 0
        keep = np.diff(np.maximum.accumulate(t.clip(0)), prepend=-np.inf) > finest / 10
        return t[keep], self.values[keep]


def sample(net: Network, input: Input, t_end: float, breakpoints: ArrayLike) -> Waveform:
    """Follow `input` from time 0 to `t_end`."""
    parts = list(pieces(net, input, t_end, breakpoints))
    straight = isinstance(input, Frames) or not callable(input)
    grids = [_grid(piece, 0 if straight else _FIRST_INTERVALS / t_end) for piece in parts]
    peak = max(_size(u) for grid in grids for u in grid.values())
    if not straight:
        room = MAX_CORNERS
        for piece, grid in zip(parts, grids, strict=True):
            peak = _refine(piece, grid, peak, _FINEST * t_end, room)
            room -= len(grid)
    t: list[float] = []
    rows: list[Array] = []
    for grid in grids:
        times = sorted(grid)
        joined = bool(rows) and _size(grid[times[0]] - rows[-1]) <= 1e-12 * peak
        t += times[joined:]
        rows += [grid[time] for time in times[joined:]]
    width = max(row.size for row in rows)
    _require(len(rows), width)
    values = np.array([np.broadcast_to(row, width) for row in rows])
    return Waveform(np.array(t), values, [_peak(p, grid) for p, grid in zip(parts, grids, strict=True)])


def _size(u: Array) -> float:
    return float(np.abs(u).max())


def _require(corners: int, width: int) -> None:
    memory.require(32 * corners * width, "the input's waveforms", "use a shorter t_end or a smaller network")


def _peak(piece: Piece, grid: dict[float, Array]) -> Piece:
    strongest = max(grid.values(), key=_size)
    return piece._replace(u=lambda _: strongest)


def _grid(piece: Piece, density: float) -> dict[float, Array]:
    """Even samples, copied because a function may fill the same array each time."""
    intervals = max(1, math.ceil(density * (piece.end - piece.start)))
    return {t: piece.u(t).copy() for t in np.linspace(piece.start, piece.end, intervals + 1).tolist()}


def _refine(piece: Piece, grid: dict[float, Array], peak: float, finest: float, room: int) -> float:
    """Add samples to `grid` until lines follow the function, and return the peak seen so far."""
    pending = list(itertools.pairwise(grid))
    while pending:
        a, b = pending.pop()
        error = 0.0
        for share in _PROBES:
            u = piece.u(a + share * (b - a))
            peak = max(peak, _size(u))
            # Scaled to the top of a parabola through the ends.
            error = max(error, _size(u - grid[a] - share * (grid[b] - grid[a])) / (4 * share * (1 - share)))
        if error <= TOLERANCE * peak or b - a < 2 * finest:
            continue
        count = min(math.ceil(math.sqrt(error / (TOLERANCE * peak))), _MOST_PARTS, int((b - a) / finest))
        times = np.linspace(a, b, count + 1).tolist()
        grid.update((t, piece.u(t).copy()) for t in times[1:-1])
        pending += itertools.pairwise(times)
        _require(len(grid), u.size)
        if len(grid) > room:
            raise ValueError(
                f"input: following this function takes more than {MAX_CORNERS:,} straight lines; "
                "use a shorter t_end, or sample it yourself and pass cnnsim.Frames"
            )
    return peak


_FEW_CORNERS = 16
_MOST_SHARED = 6


def add_sources(
    circuit: Any,
    cells: Sequence[str],
    nodes: Sequence[tuple[str, str]],
    t: Array,
    values: Array,
    *,
    current: bool,
) -> list[str]:
    """Drive each cell's two `nodes` with its column of `values` at the seconds `t`. Return the names.

    ngspice searches a PWL list from its start at every step, so cells share long waveforms where they can.
    """
    shared = _factors(values) if len(t) > _FEW_CORNERS and len(cells) > 1 else []
    for k, (wave, _) in enumerate(shared):
        circuit.V(f"wave{k}", f"wave{k}", 0, source_value(t, wave))
    for i, (cell, pins) in enumerate(zip(cells, nodes, strict=True)):
        if shared:
            terms = (f"{number(gains[i])}*v(wave{k})" for k, (_, gains) in enumerate(shared))
            text = " + ".join(terms).replace("+ -", "- ")
            circuit.B(f"input_{cell}", *pins, **{"i" if current else "v": text})
        else:
            (circuit.I if current else circuit.V)(f"input_{cell}", *pins, source_value(t, values[:, i]))
    return [f"{'B' if shared else 'I' if current else 'V'}input_{cell}" for cell in cells]


def source_value(t: Array, values: Array) -> float | str:
    """A constant, or a PWL list without the corners that lie inside a flat stretch."""
    moves = np.diff(values) != 0
    if not moves.any():
        return float(number(values[0]))
    keep = np.append(True, moves) | np.append(moves, False)
    points = [f"{time:.15g} {number(value)}" for time, value in zip(t[keep], values[keep], strict=True)]
    return continued("PWL(", points, 3) + ")"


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
    """A supply that is at `high` volts for the share `duty` of each `period`, and otherwise at `low`.

    Times are in the network's unit. The first edge rises at `delay`, and each takes `edge` of the period.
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


def supply_source(supply: Supply, gain: float, t_end: float, scaling: Any) -> float | str:
    """What a voltage source says for `gain` times the `supply`."""
    if isinstance(supply, Clock):
        period = supply.period * scaling.seconds
        edge = supply.edge * period
        times = (supply.delay * scaling.seconds, edge, edge, supply.duty * period - edge, period)
        return f"PULSE({' '.join(map(number, (gain * supply.low, gain * supply.high, *times)))})"
    if not callable(supply):
        return float(number(gain * supply))
    t, volts = sample(Network(Shunting(), Lattice(1)), supply, t_end, ()).corners(RISE * scaling.fastest)
    return source_value(t * scaling.seconds, gain * np.ravel(volts))
