"""The compiled loops of the default detector, which find, score and link ridges of the contrast.

``(gx, gy)`` is the contrast, smoothed at one scale. Linked pixels are held as flat indices, called cells,
into maps with an extra empty row and column, so that neighbours never wrap around.
"""

import math
from typing import Any

import numpy as np

from cnnsim.jit.primitives import inline, jit, pointer
from cnnsim.model.values import Array

real = np.float32
#: The distance from a ridge, in units of the scale, at which the background slope (shading) is measured.
FLANK = 3.0
#: The largest half width of a blurred edge in pixels, and how many scales beyond that it masks faint edges.
HALF_WIDTH, TAILS = 20, 2.0
# A unit step peaks at 1 / (√(2π) blur).
_STEP = math.sqrt(2 * math.pi)


@inline
def _is_peak(square: Any, before: Any, after: Any, slope: Any) -> Any:
    """Whether a pixel exceeds both neighbours on one axis. A near tie goes to the bright side of the step."""
    bias = real(1.02 if slope > 0 else 1 / 1.02)
    return (square * bias > before) & (square >= after * bias)


@jit
def _mark_peaks(gx: Array, gy: Array, i: int, least: Any, squares: Array, marks: Array) -> None:
    """Mark the pixels of row `i` whose squared contrast exceeds `least` and peaks across the edge."""
    up, low = max(i - 1, 0), min(i + 1, len(gx) - 1)
    x, y, nx, ny, sx, sy = gx[i], gy[i], gx[up], gy[up], gx[low], gy[low]
    for j in range(len(x)):
        squares[j + 1] = x[j] ** 2 + y[j] ** 2
    for j in range(len(x)):
        north, south, square = nx[j] ** 2 + ny[j] ** 2, sx[j] ** 2 + sy[j] ** 2, squares[j + 1]
        north, south = (north if up < i else real(0)), (south if low > i else real(0))
        along = _is_peak(square, squares[j], squares[j + 2], x[j])
        across = _is_peak(square, north, south, y[j])
        marks[j] = (square > least) & (along if abs(x[j]) >= abs(y[j]) else across)


@inline
def _noise_ratio(smoothness: float) -> float:
    """The ratio of the local noise to that of the noise law, but at least 1.

    For a ratio ρ, ``1 / smoothness - 1`` is about 0.626 ρ^0.8.
    """
    ratio = max(1 / smoothness - 1, 0) / 0.626
    return max(0.9 * ratio * math.sqrt(math.sqrt(ratio)), 1)


@inline
def _pixel_at(shape: tuple[int, ...], i: int, j: int, dy: float, dx: float) -> tuple[int, int]:
    return min(max(i + round(dy), 0), shape[0] - 1), min(max(j + round(dx), 0), shape[1] - 1)


@inline
def _slope(gx: Array, gy: Array, i: int, j: int, dy: float, dx: float, distance: float) -> float:
    """The component of the contrast along the normal ``(dy, dx)``, at `distance` along that normal."""
    there = _pixel_at(gx.shape, i, j, distance * dy, distance * dx)
    return float(gx[there] * dx + gy[there] * dy)


@inline
def _shading(gx: Array, gy: Array, i: int, j: int, dy: float, dx: float, distance: float) -> float:
    """The smaller of the slopes at `distance` and at twice that, since another edge may lie at either."""
    return min(_slope(gx, gy, i, j, dy, dx, distance), _slope(gx, gy, i, j, dy, dx, 2 * distance))


@inline
def _already_found(found: Array, shape: Any, i: int, j: int, dy: float, dx: float, reach: int) -> bool:
    """Whether a finer scale found an edge within `reach` along the normal."""
    # Half steps cannot slip between the pixels of a diagonal edge unless they are exactly diagonal.
    for k in range(-2 * reach, 2 * reach + 1):
        if found[_pixel_at(shape, i, j, k * dy / 2 + 0.2, k * dx / 2)] > 0:
            return True
    return False


def score(
    gx: Array,
    gy: Array,
    smoothness: Array,
    least: Array,
    rows: Array,
    columns: Array,
    blur: float,
    significance: float,
    sharp: bool,
    found: Array,
    scores: Array,
) -> None:
    """Write to `scores` how many standard deviations each new ridge stands above the shading beside it.

    The noise is ``rows[i] * columns[j]``, or more where the image is rougher than the noise law predicts.
    If `sharp`, faint broad ridges are left to a coarser scale, which locates them better.
    """
    # The method `min` takes Numba half a second to compile.
    marks, quietest = np.zeros(gx.shape[1], np.bool_), min(columns)
    places = np.empty(gx.shape[1], np.int64)
    squares = np.zeros(gx.shape[1] + 2, real)
    for i in range(gx.shape[0]):
        _mark_peaks(gx, gy, i, np.float32((significance * rows[i] * quietest) ** 2), squares, marks)
        peaks = 0
        for j in range(gx.shape[1]):
            # No branch, since half of them would be mispredicted.
            places[peaks] = j
            peaks += marks[j]
        for j in places[:peaks]:
            noise = rows[i] * columns[j] * _noise_ratio(smoothness[i, j])
            slope = math.sqrt(gx[i, j] ** 2 + gy[i, j] ** 2)
            limit = max(significance * noise, least[i, j] / (_STEP * blur))
            if slope <= limit:
                continue
            dx, dy = gx[i, j] / slope, gy[i, j] / slope
            shading = max(
                _shading(gx, gy, i, j, dy, dx, FLANK * blur), _shading(gx, gy, i, j, dy, dx, -FLANK * blur)
            )
            own = slope - max(2 * (shading - 0.6 * noise), 0)
            if own > limit and not _already_found(found, gx.shape, i, j, dy, dx, round(blur)):
                sides = _slope(gx, gy, i, j, dy, dx, 2 * blur) + _slope(gx, gy, i, j, dy, dx, -2 * blur)
                if not sharp or sides < 0.8 * slope or own > 18 * rows[i] * columns[j]:
                    scores[i, j] = own / noise


@inline
def _half_width(gx: Array, gy: Array, i: int, j: int, dy: float, dx: float, way: int, level: float) -> int:
    """The number of steps along the normal, in one direction, until a ridge falls to the fraction `level`."""
    lowest, distance, top = 1.0, 0, _slope(gx, gy, i, j, dy, dx, 0)
    for k in range(1, HALF_WIDTH + 1):
        share = _slope(gx, gy, i, j, dy, dx, way * k) / top
        if share < level or share > lowest + 0.3:
            break
        if share < lowest:
            lowest, distance = share, k
    return distance


def record_and_erase(cells: Array, blur: float, gx: Array, gy: Array, least: Array, found: Array) -> None:
    """Record the step height at each of `cells`, and erase its contrast so that fainter edges can be found.

    The tails of the edge remain, so `least` is raised to a fraction of its height beside it.
    """
    (height, width), normals = gx.shape, np.empty((len(cells), 5), real)
    for k, cell in enumerate(cells):
        i, j = divmod(cell, width + 1)
        slope, major = math.sqrt(gx[i, j] ** 2 + gy[i, j] ** 2), max(abs(gx[i, j]), abs(gy[i, j]))
        found[i, j] = _STEP * blur * slope
        dy, dx, steps = gy[i, j] / major, gx[i, j] / major, blur * major / slope
        # The tail of the edge drops below the noise before it ends.
        level = 0.1 + 0.7 / (blur * found[i, j])
        before = max(_half_width(gx, gy, i, j, dy, dx, -1, level), round(1.3 * steps))
        after = max(_half_width(gx, gy, i, j, dy, dx, 1, level), round(1.3 * steps))
        normals[k] = dy, dx, real(before), real(after), real(round(TAILS * steps))
    for k, cell in enumerate(cells):
        i, j = divmod(cell, width + 1)
        dy, dx, before, after, tails = normals[k]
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
LONG_CHAIN = 32
#: The widest gap that is bridged, and the number of pixels at the end of a chain that give its direction.
MAX_GAP, END_LENGTH = 6, 5
# The eight neighbours, clockwise from the north.
_DOWN, _RIGHT = np.array([-1, -1, 0, 1, 1, 1, 0, -1]), np.array([0, 1, 1, 1, 0, -1, -1, -1])


@inline
def _neighbours(values: Any, cell: int, width: int) -> int:
    """A bit mask of the nonzero neighbours of `cell`."""
    bits = 0
    for k in range(8):
        other = cell + _DOWN[k] * width + _RIGHT[k]
        bits |= ((other >= 0) & (values[max(other, 0)] > 0)) << k
    return bits


def link(scores: Array, base: float, needed: float, shortest: int, cells: Array) -> int:
    """Collect in `cells` the chains of connected pixels that count as edges, and return the number of cells.

    A chain counts if it has `shortest` pixels and its `scores` exceed `base` by `needed` in total.
    """
    width, flat, kept = scores.shape[1], pointer(scores.ctypes.data, np.float32), 0
    for start in range(scores.size):
        if flat[start] == 0:
            continue
        evidence, flat[start], cells[kept] = flat[start] - base, 0, start
        done, end = kept, kept + 1
        while done < end:
            ring = _neighbours(flat, cells[done], width)
            for k in range(8):
                if ring >> k & 1:
                    other = cells[done] + _DOWN[k] * width + _RIGHT[k]
                    evidence += flat[other] - base
                    flat[other], cells[end] = 0, other
                    end += 1
            done += 1
        if end - kept >= (shortest if evidence > needed else LONG_CHAIN):
            kept = end
    return kept


@inline
def _is_redundant(ring: int) -> bool:
    """Whether a pixel only fills the corner between two neighbours that touch each other diagonally."""
    redundant = False
    for k in range(0, 8, 2):
        turned = (ring | ring << 8) >> k
        redundant |= (turned & 5 == 5) & (turned & 0b1010000 != 0b1010000) & (turned & 0b1110000 != 0b100000)
    return redundant


def thin(cells: Array, found: Array) -> None:
    """Remove from `found`, one after another, those `cells` that only fill a corner."""
    width, flat = found.shape[1], pointer(found.ctypes.data, np.float32)
    for cell in cells:
        if _is_redundant(_neighbours(flat, cell, width)):
            flat[cell] = 0


@jit
def _heading(found: Any, cell: int, width: int) -> tuple[float, float]:
    """The direction in which a chain that ends at `cell` continues; zeros if none ends or it is too short."""
    dy, dx, back = 0, 0, 0
    for walked in range(END_LENGTH):
        ring = _neighbours(found, cell - dy * width - dx, width) & ~back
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
    """Pixels that extend loose ends to an edge within `MAX_GAP`, as rows of (new cell, loose end)."""
    (height, width), flat, count = found.shape, pointer(found.ctypes.data, np.float32), 0
    added = np.empty((MAX_GAP * len(cells), 2), np.int64)
    for cell in cells:
        dy, dx = _heading(flat, cell, width) if flat[cell] > 0 else (0.0, 0.0)
        if dy == 0 and dx == 0:
            continue
        for gap in range(MAX_GAP):
            y, x = cell // width + round((gap + 1) * dy), cell % width + round((gap + 1) * dx)
            if not (0 <= y < height - 1 and 0 <= x < width - 1):
                break
            added[count + gap, 0], added[count + gap, 1] = y * width + x, cell
            ring, met = _neighbours(flat, y * width + x, width), -1
            for k in range(8):
                if ring >> k & 1 and _DOWN[k] * dy + _RIGHT[k] * dx > 0.4:
                    met = (y + _DOWN[k]) * width + x + _RIGHT[k]
            if met >= 0:
                # Two ends that face each other get one bridge, not two side by side.
                if met > cell or _heading(flat, met, width) == (0.0, 0.0):
                    count += gap + 1
                break
    return added[:count]
