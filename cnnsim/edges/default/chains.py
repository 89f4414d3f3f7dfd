"""Compiled: links ridge pixels into chains, and chains to one another.

Cells are flat indices into maps whose last row and column are empty, so that neighbours never wrap round.
"""

from typing import Any

import numpy as np

from cnnsim.jit.primitives import inline, jit, pointer
from cnnsim.model.values import Array

#: A chain of this many pixels is an edge whatever its scores, which keeps the decision local.
LONG = 32
#: The widest gap that is closed, and how many pixels of a chain's end give its direction.
GAP, TAIL = 6, 5
# The eight neighbours, clockwise from the north.
_DOWN, _RIGHT = np.array([-1, -1, 0, 1, 1, 1, 0, -1]), np.array([0, 1, 1, 1, 0, -1, -1, -1])


@inline
def _ring(values: Any, cell: int, width: int) -> int:
    """One bit for each neighbour that is not empty."""
    bits = 0
    for k in range(8):
        other = cell + _DOWN[k] * width + _RIGHT[k]
        bits |= ((other >= 0) & (values[max(other, 0)] > 0)) << k
    return bits


def link(scores: Array, base: float, needed: float, shortest: int, cells: Array) -> int:
    """List in `cells` the chains whose `scores` exceed `base` by `needed` in all; return how many cells."""
    width, flat, kept = scores.shape[1], pointer(scores.ctypes.data, np.float32), 0
    for start in range(scores.size):
        if flat[start] == 0:
            continue
        evidence, flat[start], cells[kept] = flat[start] - base, 0, start
        done, end = kept, kept + 1
        while done < end:
            ring = _ring(flat, cells[done], width)
            for k in range(8):
                if ring >> k & 1:
                    other = cells[done] + _DOWN[k] * width + _RIGHT[k]
                    evidence += flat[other] - base
                    flat[other], cells[end] = 0, other
                    end += 1
            done += 1
        if end - kept >= (shortest if evidence > needed else LONG):
            kept = end
    return kept


@inline
def _corner(ring: int) -> bool:
    """Whether two neighbours at right angles, which touch each other, would hold the edge together."""
    spare = False
    for k in range(0, 8, 2):
        turned = (ring | ring << 8) >> k
        spare |= (turned & 5 == 5) & (turned & 0b1010000 != 0b1010000) & (turned & 0b1110000 != 0b100000)
    return spare


def thin(cells: Array, found: Array) -> None:
    """Drop, in turn, those of `cells` that only fill the corner of a step."""
    width, flat = found.shape[1], pointer(found.ctypes.data, np.float32)
    for cell in cells:
        if _corner(_ring(flat, cell, width)):
            flat[cell] = 0


@jit
def _heading(found: Any, cell: int, width: int) -> tuple[float, float]:
    """The step that continues the chain which ends at `cell`; zeros if none ends, or it is too short."""
    dy, dx, back = 0, 0, 0
    for walked in range(TAIL):
        ring = _ring(found, cell - dy * width - dx, width) & ~back
        if ring == 0 or ring & (ring - 1):
            if walked < 3:
                return 0.0, 0.0
            break
        k = 0
        while ring >> k > 1:
            k += 1
        dy, dx, back = dy - _DOWN[k], dx - _RIGHT[k], 1 << (k + 4) % 8
    length = max(abs(dy), abs(dx), 1)
    return dy / length, dx / length


def bridges(cells: Array, found: Array) -> Array:
    """Rows of a cell to fill and the loose end that it lengthens to meet an edge within `GAP` pixels."""
    (height, width), flat, count = found.shape, pointer(found.ctypes.data, np.float32), 0
    added = np.empty((GAP * len(cells), 2), np.int64)
    for cell in cells:
        dy, dx = _heading(flat, cell, width) if flat[cell] > 0 else (0.0, 0.0)
        if dy == 0 and dx == 0:
            continue
        for gap in range(GAP):
            y, x = cell // width + round((gap + 1) * dy), cell % width + round((gap + 1) * dx)
            if not (0 <= y < height - 1 and 0 <= x < width - 1):
                break
            added[count + gap, 0], added[count + gap, 1] = y * width + x, cell
            ring, met = _ring(flat, y * width + x, width), -1
            for k in range(8):
                if ring >> k & 1 and _DOWN[k] * dy + _RIGHT[k] * dx > 0.4:
                    met = (y + _DOWN[k]) * width + x + _RIGHT[k]
            if met >= 0:
                # Two ends that face each other get one bridge, not two side by side.
                if met > cell or _heading(flat, met, width) == (0.0, 0.0):
                    count += gap + 1
                break
    return added[:count]
