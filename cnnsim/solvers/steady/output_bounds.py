"""Compiled interval bounds on the outputs that Chua-Yang cells can still reach. `saturation` has the proof.

Each cell follows ``dx/dt ∝ -x + drive + Σ w y``. Weights come as the address of a `LINKS` record.
"""

from typing import Any

import numpy as np

from cnnsim.jit import simd
from cnnsim.jit.primitives import inline, jit, pointer, records
from cnnsim.model.values import Array

#: Cells lie in lines of `width`. Cell j of line i is of the kind ``lines[i] + columns[j]``, and those at
#: least `margin` from a line's ends have equal weights. Each kind has its `own` weight, a `fixed` sum
#: from virtual cells, and a row in two CSR tables (starts, offsets, weights): `incoming` and `outgoing`.
LINKS = np.dtype(
    [(name, np.int64) for name in ("size", "width", "margin", "lines", "columns", "own", "fixed")]
    + [("incoming", np.int64, 3), ("outgoing", np.int64, 3)]
)
_links_at = records(LINKS)
#: The numbers of scratch space that `decide` needs for each cell.
WORK = 10
# A drive this weak is a tie, which rounding could decide either way.
_TIE = 1e-10
# The bounds of unsaturated cells narrow for ever, so the search stops after this many moves of each cell.
_MOVES = 24
# About this many cells pass through the first-level cache together.
_BLOCK = 1024
index, real = np.int32, np.float64


@inline
def _table(addresses: Any) -> tuple[Any, Any, Any]:
    return pointer(addresses[0], index), pointer(addresses[1], index), pointer(addresses[2], real)


@inline
def _kind(links: Any, cell: int) -> Any:
    line, column = divmod(np.uint32(cell), np.uint32(links.width))
    return pointer(links.lines, index)[line] + pointer(links.columns, index)[column]


@inline
def _line_sums(address: int, line: int, signal: int, own: float, out: int) -> None:
    """Put at `out` the sums of one line's cells over the `signal`, with their own weights times `own`."""
    links = _links_at(address, 0)
    (starts, offsets, weights), width, margin = _table(links.incoming), links.width, links.margin
    owns, fixed, columns = pointer(links.own, real), pointer(links.fixed, real), pointer(links.columns, index)
    first, here = pointer(links.lines, index)[line], signal + 8 * line * width
    kind, end = first + columns[width // 2], max(width - margin, margin)
    for j in range(margin, end, simd.LANES):
        mine = simd.load(here + 8 * j, end - j, real)
        total = simd.multiply_add(simd.splat(own * owns[kind]), mine, simd.splat(fixed[kind]))
        for k in range(starts[kind], starts[kind + 1]):
            theirs = simd.load(here + 8 * (j + offsets[k]), end - j, real)
            total = simd.multiply_add(simd.splat(weights[k]), theirs, total)
        simd.store(out + 8 * j, end - j, total)
    values = pointer(here, real)
    for step in range(width - (end - margin)):
        j = step if step < margin else step - margin + end
        kind = first + columns[j]
        single = own * owns[kind] * values[j] + fixed[kind]
        for k in range(starts[kind], starts[kind + 1]):
            single += weights[k] * values[j + offsets[k]]
        pointer(out, real)[j] = single


@inline
def _clip(x: float) -> float:
    return max(-1.0, min(1.0, x))


@inline
def _end(y: float, own: float, drive: float) -> float:
    """Where the output y goes under its `own` feedback and a constant `drive`."""
    if own < 1:
        return _clip(drive / (1 - own))
    return 1.0 if (own - 1) * y + drive > 0 else -1.0


@inline
def _widens(bound: float, own: float, force: float) -> bool:
    """Whether an output may pass its `bound`. A saturated one stays on a tie: its state only nears 1."""
    return ((own - 1) * bound + force > (_TIE if bound == -1 else -_TIE)) & (bound < 1)


@jit
def _enclose(address: int, bounds: Any, forces: Any, moved: Any, steps: Any) -> tuple[int, bool]:
    """Widen the intervals and narrow them. Return how many `moved` at first, and whether all closed again.

    An interval runs from ``-bounds[i]`` to ``bounds[size + i]``, and `forces` are the outward drives.
    """
    links = _links_at(address, 0)
    (starts, offsets, weights), size, owns = _table(links.outgoing), links.size, pointer(links.own, real)
    top, columns = 0, pointer(links.columns, index)
    for line in range(2 * size // links.width):
        first = pointer(links.lines, index)[line % (size // links.width)]
        for j in range(links.width):
            end = line * links.width + j
            if _widens(bounds[end], owns[first + columns[j]], forces[end]):
                moved[top], steps[top], bounds[end], top = end, 1 - bounds[end], 1, top + 1
    done = 0
    while done < top:
        upper = moved[done] >= size
        cell, step, done = moved[done] - upper * size, steps[done], done + 1
        kind = _kind(links, cell)
        for k in range(starts[kind], starts[kind + 1]):
            end = cell + offsets[k] + (upper != (weights[k] < 0)) * size
            forces[end] += abs(weights[k]) * step
            if bounds[end] < 1 and _widens(bounds[end], owns[_kind(links, cell + offsets[k])], forces[end]):
                moved[top], steps[top], bounds[end], top = end, 1 - bounds[end], 1, top + 1
    widened, budget = top, _MOVES * size + 1000
    for seed in range(2 * widened):
        # Each widened cell's two ends are checked once, and again whenever their force falls.
        cell, upper = moved[seed // 2] - (moved[seed // 2] >= size) * size, seed % 2 == 1
        end = cell + upper * size
        bound = _end(bounds[end], owns[_kind(links, cell)], forces[end] + _TIE)
        if bound < bounds[end]:
            moved[top], steps[top], bounds[end], top = end, bound - bounds[end], bound, top + 1
        while top > widened:
            top, budget, upper = top - 1, budget - 1, moved[top - 1] >= size
            cell, step = moved[top] - upper * size, steps[top]
            kind = _kind(links, cell)
            if budget < 0 or top + starts[kind + 1] - starts[kind] >= 4 * size:
                return widened, False
            for k in range(starts[kind], starts[kind + 1]):
                other = cell + offsets[k]
                end = other + (upper != (weights[k] < 0)) * size
                forces[end] += abs(weights[k]) * step
                if bounds[other] + bounds[other + size] > 0:
                    bound = _end(bounds[end], owns[_kind(links, other)], forces[end] + _TIE)
                    if bound < bounds[end]:
                        moved[top], steps[top], bounds[end], top = end, bound - bounds[end], bound, top + 1
    for seed in range(widened):
        cell = moved[seed] - (moved[seed] >= size) * size
        if bounds[cell] + bounds[cell + size] > 0:
            return widened, False
    return widened, True


@inline
def _address(array: Array) -> Any:
    return np.int64(array.ctypes.data)


@inline
def _numbers(array: Array, first: int) -> Any:
    return pointer(_address(array) + 8 * first, real)


def decide(feedback: int, y: Array, frozen: Array, free: Array, work: Array) -> bool:
    """Say whether all cells are proven to saturate from the outputs `y`, and if so put their ends there.

    `work` has `WORK` numbers for each cell, and starts with the drives. Cells that are `frozen` keep their
    output. `free` marks those whose output may change. Both may be empty.
    """
    size, width, start = len(y), _links_at(feedback, 0).width, _address(work)
    bounds, forces, steps = _numbers(work, 2 * size), _numbers(work, 0), _numbers(work, 4 * size)
    moved = pointer(start + 64 * size, index)
    for line in range(size // width):
        _line_sums(feedback, line, _address(y), 0.0, start + 8 * (size + line * width))
    for i in range(size):
        forces[size + i] += forces[i]
        bounds[i], bounds[size + i], forces[i] = -y[i], y[i], -forces[size + i]
    for i in range(len(frozen)):
        if frozen[i]:
            forces[i] = forces[size + i] = -np.inf
    widened, closed = _enclose(feedback, bounds, forces, moved, steps)
    for k in range(widened):
        cell = moved[k] - (moved[k] >= size) * size
        y[cell] = bounds[size + cell] if closed else y[cell]
        if len(free):
            free[cell] = True
    return closed


@inline
def _uncoupled_end(y: float, own: float, drive: float) -> float:
    """`_end` for an uncoupled cell. On a tie it turns white, unless neutral or black."""
    tied = (own >= 1) & (abs((own - 1) * y + drive) <= _TIE)
    return (y if (own == 1) | (y == 1) else -1.0) if tied else _end(y, own, drive)


def start_template(
    control: int, own: float, u: Array, bias: Array, x0: Array, y: Array, drive: Array
) -> bool:
    """Put the drives of a template in `drive`, and its first outputs in `y`. `bias` and `x0` may be single.

    If `drive` is empty the cells have only their `own` feedback, and `y` gets their ends. The result is
    whether the input lies in -1..1 and the start is finite.
    """
    width, alone, invalid = _links_at(control, 0).width, not len(drive), 0
    each, every, start, level = len(bias) > 1, len(x0) > 1, x0[0], bias[0]
    out, block = _address(y) if alone else _address(drive), width * (_BLOCK // width + 1)
    for first in range(0, u.size, block):
        count = min(block, u.size - first)
        for line in range(first // width, (first + count) // width):
            _line_sums(control, line, _address(u), 1.0, out + 8 * line * width)
        drives, inputs, ends = pointer(out + 8 * first, real), _numbers(u, first), _numbers(y, first)
        starts, biases = _numbers(x0, first), _numbers(bias, first)
        for j in range(count):
            invalid += not abs(inputs[j]) <= 1
            drives[j] += biases[j] if each else level
        for j in range(count):
            x = starts[j] if every else start
            invalid += not abs(x) < np.inf
            ends[j] = _uncoupled_end(_clip(x), own, ends[j]) if alone else _clip(x)
    return not invalid and abs(start) < np.inf
