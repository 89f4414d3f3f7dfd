"""Finds every equilibrium in a box by interval branch and prune, with a proof where it finishes."""

from typing import NamedTuple

import numpy as np

from cnnsim.analysis.small_networks.interval_system import TINY, IntervalSystem, intersect
from cnnsim.model.values import Array

#: No state further than this from rest is searched.
FARTHEST = 1e100
_ROUNDS, _MOST_ENTRIES = 300, 500_000
# The limit on boxes examined in total, as a multiple of the limit on boxes open at once.
_VISITS = 10


class Points(NamedTuple):
    """Rows of states `y`, each accurate to `error`. Row ``k`` belongs to problem ``which[k]``."""

    y: Array
    error: Array
    which: Array

    def take(self, rows: Array) -> "Points":
        """Some of the rows."""
        return Points(self.y[rows], self.error[rows], self.which[rows])


@np.errstate(all="ignore")
def cover(system: IntervalSystem, boxes: Array, most: int) -> tuple[Points, Points, Points]:
    """Search one box for each problem. A problem's search stops when it has more than `most` open boxes.

    Every equilibrium lies in one of the three sets of boxes returned: those that hold exactly one (several
    may hold the same), small ones where none could be proven or ruled out, and those that were still open.
    """
    count = boxes.shape[1]
    which, visits = np.arange(count), np.zeros(count, int)
    small, left = [(boxes[:, :0], which[:0])], []
    for _ in range(_ROUNDS):
        visits += (load := np.bincount(which, minlength=count))
        exhausted = ((load > most) | (visits > _VISITS * most + _ROUNDS))[which]
        left.append((boxes[:, exhausted], which[exhausted]))
        boxes, which = boxes[:, ~exhausted], which[~exhausted]
        if not len(which):
            break
        parts = [_refine(system, boxes[:, rows], which[rows], small) for rows in _chunks(boxes)]
        boxes, which = _joined(parts)
    left.append((boxes, which))
    boxes, which = _joined(small)
    proven, roots = _certify(system, boxes, which)
    return roots, _points(boxes, which).take(~proven), _points(*_joined(left))


@np.errstate(all="ignore")
def confirm(system: IntervalSystem, y: Array, which: Array) -> tuple[Array, Points]:
    """Try to prove an equilibrium near each row of `y`. Return which succeeded, and their equilibria."""
    y = y.copy()
    for rows in _chunks(y[None]):
        for _ in range(3):
            step = system.newton(np.array([y[rows], y[rows]]), which[rows])
            y[rows] = np.where(step.regular[:, None], step.image.mean(axis=0), y[rows])
    return _certify(system, np.array([y, y]), which)


@np.errstate(all="ignore")
def screen(system: IntervalSystem, points: Points, radius: Array) -> Points:
    """Drop the points with no equilibrium within `radius`, and move the others to where one can lie."""
    boxes = np.array([points.y - radius, points.y + radius])
    for rows in _chunks(boxes):
        for _ in range(3):
            boxes[:, rows] = system.contract(boxes[:, rows], points.which[rows])
    return points._replace(y=np.clip(points.y, *boxes)).take((boxes[0] <= boxes[1]).all(axis=1))


def _certify(system: IntervalSystem, boxes: Array, which: Array) -> tuple[Array, Points]:
    """Which small boxes can be widened to hold exactly one equilibrium, and those equilibria."""
    proven, images = np.zeros(len(which), bool), boxes.copy()
    for rows in _chunks(boxes):
        trial = boxes[:, rows]
        for _ in range(4):
            margin = trial[1] - trial[0] + 1e-14 * np.abs(trial[0]) + 100 * TINY
            trial = np.array([trial[0] - margin, trial[1] + margin])
            step = system.newton(trial, which[rows])
            inside = step.regular & ((trial[0] <= step.image[0]) & (step.image[1] <= trial[1])).all(axis=1)
            proven[rows[inside]], images[:, rows[inside]] = True, step.image[:, inside]
            trial = np.array([np.fmin(trial[0], step.image[0]), np.fmax(trial[1], step.image[1])])
            rows, trial = rows[step.regular & ~inside], trial[:, step.regular & ~inside]
            if not len(rows):
                break
    return proven, _points(images, which).take(proven)


def _points(boxes: Array, which: Array) -> Points:
    y = np.where((boxes[0] <= 0) & (boxes[1] >= 0), 0.0, boxes.mean(axis=0))
    return Points(y, np.abs(boxes - y).max(axis=0), which)


def _refine(
    system: IntervalSystem, boxes: Array, which: Array, small: list[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Shrink the boxes and drop empty ones. Move finished ones to `small`, and halve those that stall."""
    before = _widths(boxes, system.unit[which])
    for _ in range(2):
        boxes = system.contract(boxes, which)
        kept = (boxes[0] <= boxes[1]).all(axis=1)
        boxes, which, before = boxes[:, kept], which[kept], before[kept]
        if not len(which):
            return boxes, which
    step, unit = system.newton(boxes, which), system.unit[which]
    boxes = intersect(boxes, step.image)
    kept, size, width = (boxes[0] <= boxes[1]).all(axis=1), np.abs(boxes).max(axis=0), boxes[1] - boxes[0]
    narrow = width <= 1e-6 * size + 1e-12 * unit
    converged = step.spread <= step.rounding + 1e-13 * size + 1e-24 * unit
    # A narrow box that is still not regular holds a multiple root, part of a continuum, or a jump.
    finished = np.where(step.regular[:, None], converged, narrow).all(axis=1)
    small.append((boxes[:, kept & finished], which[kept & finished]))

    after = _widths(boxes, unit)
    shrinks = after.sum(axis=1) < 0.6 * before.sum(axis=1)
    shrinks |= step.regular & (after < before / 4).any(axis=1)
    again, halved = kept & ~finished & shrinks, kept & ~finished & ~shrinks
    influence = np.where(narrow & ~step.regular[:, None], 0, step.influence + 1e-3 * np.minimum(after, 1))
    # Split first along a state that spans many decades, because the other bounds are useless until then.
    axis = np.where(after > 20, 1e3 * after, influence).argmax(axis=1)
    halves = _halves(system, boxes[:, halved], which[halved], axis[halved])
    return _joined([(boxes[:, again], which[again]), *((half, which[halved]) for half in halves)])


def _widths(boxes: Array, unit: Array) -> Array:
    """Widths on a scale that is linear up to `unit` and logarithmic beyond."""
    low, high = boxes / unit
    near = (high - low) / np.hypot(1, np.maximum(abs(low), abs(high)))
    return np.asarray(np.maximum(np.arcsinh(high) - np.arcsinh(low), near))


def _halves(system: IntervalSystem, boxes: Array, which: Array, axis: Array) -> tuple[Array, Array]:
    """Split each box along `axis`: at a corner of the equation if there is one, or else near the middle."""
    rows = np.arange(len(which))
    (low, high), unit = boxes[:, rows, axis], system.unit[which, axis]
    start, end = np.arcsinh(low / unit), np.arcsinh(high / unit)
    # The cut is off centre, so that it seldom passes through a symmetric equilibrium.
    cut = np.clip(0.53 * start + 0.47 * end, 2 * np.minimum(end, 0) - 3, 2 * np.maximum(start, 0) + 3)
    cut = np.where(end - start < 0.1, 0.53 * low + 0.47 * high, unit * np.sinh(cut))
    corners, margin = system.corners[which, axis], 1e-9 * np.minimum(high - low, unit)
    inside = ((low + margin)[:, None] < corners) & (corners < (high - margin)[:, None])
    nearest = np.where(inside, np.abs(corners - cut[:, None]), np.inf).argmin(axis=1)
    lower, upper = boxes.copy(), boxes.copy()
    lower[1, rows, axis] = upper[0, rows, axis] = np.where(
        inside.any(axis=1), corners[rows, nearest], np.clip(cut, low, high)
    )
    return lower, upper


def _chunks(boxes: Array) -> list[Array]:
    count, size = boxes.shape[1:]
    step = max(1, _MOST_ENTRIES // (size + 2) ** 2)
    return [np.arange(first, min(first + step, count)) for first in range(0, count, step)]


def _joined(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    boxes, which = zip(*parts, strict=True)
    return np.concatenate(boxes, axis=1), np.concatenate(which)
