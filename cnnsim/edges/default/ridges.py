"""Compiled: finds the ridges of the pooled contrast ``(gx, gy)`` at one scale, and scores them.

Compiled: links ridge pixels into chains, and chains to one another.

Cells are flat indices into maps whose last row and column are empty, so that neighbours never wrap round.
"""

import math
from typing import Any

import numpy as np

from cnnsim.jit.primitives import inline, jit, pointer
from cnnsim.model.values import Array

real = np.float32
#: How far from a ridge, in scales, the shading is read.
FLANK = 3.0
#: The most pixels from a blurred edge to its foot, and how far beyond, in scales, it masks a faint one.
FOOT, TAILS = 20, 2.0
# A unit step peaks at 1 / (√(2π) blur).
_STEP = math.sqrt(2 * math.pi)


@inline
def _tops(square: Any, before: Any, after: Any, slope: Any) -> Any:
    """Whether a pixel tops its neighbours on one axis. Of two that share a step, the brighter does."""
    lean = real(1.02 if slope > 0 else 1 / 1.02)
    return (square * lean > before) & (square >= after * lean)


@jit
def _crests(gx: Array, gy: Array, i: int, least: Any, squares: Array, marks: Array) -> None:
    """Mark where the square in row `i` tops `least`, and both neighbours on the axis nearer to the normal."""
    up, low = max(i - 1, 0), min(i + 1, len(gx) - 1)
    x, y, nx, ny, sx, sy = gx[i], gy[i], gx[up], gy[up], gx[low], gy[low]
    for j in range(len(x)):
        squares[j + 1] = x[j] ** 2 + y[j] ** 2
    for j in range(len(x)):
        north, south, square = nx[j] ** 2 + ny[j] ** 2, sx[j] ** 2 + sy[j] ** 2, squares[j + 1]
        north, south = (north if up < i else real(0)), (south if low > i else real(0))
        along = _tops(square, squares[j], squares[j + 2], x[j])
        across = _tops(square, north, south, y[j])
        marks[j] = (square > least) & (along if abs(x[j]) >= abs(y[j]) else across)


@inline
def _clutter(calm: float) -> float:
    """The local noise over the law's, if more. Noise ρ times the law's has 1 / calm - 1 near 0.626 ρ^0.8."""
    ratio = max(1 / calm - 1, 0) / 0.626
    return max(0.9 * ratio * math.sqrt(math.sqrt(ratio)), 1)


@inline
def _along(shape: tuple[int, ...], i: int, j: int, dy: float, dx: float) -> tuple[int, int]:
    return min(max(i + round(dy), 0), shape[0] - 1), min(max(j + round(dx), 0), shape[1] - 1)


@inline
def _slope(gx: Array, gy: Array, i: int, j: int, dy: float, dx: float, distance: float) -> float:
    """The slope along the normal, at `distance` along it."""
    there = _along(gx.shape, i, j, distance * dy, distance * dx)
    return float(gx[there] * dx + gy[there] * dy)


@inline
def _shading(gx: Array, gy: Array, i: int, j: int, dy: float, dx: float, distance: float) -> float:
    """The slope at `distance`, or at twice that if less: a next edge lies at only one."""
    return min(_slope(gx, gy, i, j, dy, dx, distance), _slope(gx, gy, i, j, dy, dx, 2 * distance))


@inline
def _explained(found: Array, shape: Any, i: int, j: int, dy: float, dx: float, reach: int) -> bool:
    """Whether an edge that a finer scale found lies on the normal, within `reach`."""
    # Half steps cannot slip between the pixels of a diagonal edge unless they are exactly diagonal.
    for k in range(-2 * reach, 2 * reach + 1):
        if found[_along(shape, i, j, k * dy / 2 + 0.2, k * dx / 2)] > 0:
            return True
    return False


def score(
    gx: Array,
    gy: Array,
    calm: Array,
    least: Array,
    rows: Array,
    columns: Array,
    blur: float,
    significance: float,
    sharp: bool,
    found: Array,
    scores: Array,
) -> None:
    """Put in `scores` how many standard deviations each new ridge stands above the shading at its sides.

    The noise is `rows` times `columns`, or more where the pixels are less `calm` than the law foretells.
    If `sharp`, faint broad ridges are left to a coarser scale, which places them better.
    """
    # The method `min` takes Numba half a second to compile.
    marks, quietest = np.zeros(gx.shape[1], np.bool_), min(columns)
    places = np.empty(gx.shape[1], np.int64)
    squares = np.zeros(gx.shape[1] + 2, real)
    for i in range(gx.shape[0]):
        _crests(gx, gy, i, np.float32((significance * rows[i] * quietest) ** 2), squares, marks)
        crests = 0
        for j in range(gx.shape[1]):
            # No branch, since half of them would be mispredicted.
            places[crests] = j
            crests += marks[j]
        for j in places[:crests]:
            noise = rows[i] * columns[j] * _clutter(calm[i, j])
            slope = math.sqrt(gx[i, j] ** 2 + gy[i, j] ** 2)
            bar = max(significance * noise, least[i, j] / (_STEP * blur))
            if slope <= bar:
                continue
            dx, dy = gx[i, j] / slope, gy[i, j] / slope
            shading = max(
                _shading(gx, gy, i, j, dy, dx, FLANK * blur), _shading(gx, gy, i, j, dy, dx, -FLANK * blur)
            )
            own = slope - max(2 * (shading - 0.6 * noise), 0)
            if own > bar and not _explained(found, gx.shape, i, j, dy, dx, round(blur)):
                sides = _slope(gx, gy, i, j, dy, dx, 2 * blur) + _slope(gx, gy, i, j, dy, dx, -2 * blur)
                if not sharp or sides < 0.8 * slope or own > 18 * rows[i] * columns[j]:
                    scores[i, j] = own / noise


@inline
def _foot(gx: Array, gy: Array, i: int, j: int, dy: float, dx: float, way: int, level: float) -> int:
    """How many steps along the normal, one `way`, lead from a ridge down to the share `level` of it."""
    lowest, foot, top = 1.0, 0, _slope(gx, gy, i, j, dy, dx, 0)
    for k in range(1, FOOT + 1):
        share = _slope(gx, gy, i, j, dy, dx, way * k) / top
        if share < level or share > lowest + 0.3:
            break
        if share < lowest:
            lowest, foot = share, k
    return foot


def take(cells: Array, blur: float, gx: Array, gy: Array, least: Array, found: Array) -> None:
    """Record the step at each of `cells`, and blank it, so that it does not drown fainter edges nearby.

    Its tails remain, so a step beside it must reach a share of its height.
    """
    (height, width), normals = gx.shape, np.empty((len(cells), 5), real)
    for k, cell in enumerate(cells):
        i, j = divmod(cell, width + 1)
        slope, major = math.sqrt(gx[i, j] ** 2 + gy[i, j] ** 2), max(abs(gx[i, j]), abs(gy[i, j]))
        found[i, j], dy, dx, pace = (
            _STEP * blur * slope,
            gy[i, j] / major,
            gx[i, j] / major,
            blur * major / slope,
        )
        # The foot is lost in the noise before it ends.
        level = 0.1 + 0.7 / (blur * found[i, j])
        before = max(_foot(gx, gy, i, j, dy, dx, -1, level), round(1.3 * pace))
        after = max(_foot(gx, gy, i, j, dy, dx, 1, level), round(1.3 * pace))
        normals[k, 0], normals[k, 1], normals[k, 2], normals[k, 3] = dy, dx, before, after
        normals[k, 4] = round(TAILS * pace)
    for k, cell in enumerate(cells):
        i, j = divmod(cell, width + 1)
        dy, dx, before, after, tails = (
            normals[k, 0],
            normals[k, 1],
            normals[k, 2],
            normals[k, 3],
            normals[k, 4],
        )
        upright, masked = abs(dx) >= abs(dy), real(0.2 * found[i, j])
        for across in range(-int(before + tails), int(after + tails) + 1):
            row, column = i + round(across * dy), j + round(across * dx)
            for along in range(-1, 2):
                y, x = (row + along, column) if upright else (row, column + along)
                if 0 <= y < height and 0 <= x < width:
                    least[y, x] = max(least[y, x], masked)
                    if -before <= across <= after:
                        gx[y, x] = gy[y, x] = 0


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
