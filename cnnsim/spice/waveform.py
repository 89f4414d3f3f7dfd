"""The input as straight lines between corners, which is what a PWL source takes."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.model.inputs import Frames, Input, Piece, pieces
from cnnsim.model.network import Network
from cnnsim.model.values import Array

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
