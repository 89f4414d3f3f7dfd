"""What a stage does to a patch, which is one line of cells or several whole lines in a row.

A patch is the tuple (row, first line, number of lines, first cell in the array, cells in each line).
`real` is ``np.float32`` or ``np.float64``, of `item` bytes. `sources` is the address of a table with the
addresses of the lines to read.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.interface import STAGES, K, Y
from cnnsim.jit.primitives import call, inline, jit, magnitude, pointer, splice
from cnnsim.jit.simd import LANES, add_neighbours, load, multiply_add, splat, store


def _blockwise(block: Callable[..., Any]) -> Callable[..., None]:
    """Extend `block`, which gives the SIMD vector `offset` bytes into the sources, to a whole line."""
    block = inline(block)

    def line(out: int, sources: int, offset: int, weights: Any, n: int, item: int, real: Any) -> None:
        table, whole = pointer(sources, np.int64), n - n % LANES
        for i in range(0, whole * item, LANES * item):
            store(out + i, LANES, block(table, offset + i, weights, i, LANES, real))
        if whole < n:
            i = whole * item
            store(out + i, n - whole, block(table, offset + i, weights, i, n - whole, real))

    line.__qualname__ = block.__qualname__
    return inline(line)


@_blockwise
def combine(sources: Any, offset: int, mix: Any, done: int, n: int, real: Any) -> Any:
    """The sum of lines with the weights of `mix`."""
    total = splat(real(0))
    for k in range(mix.count):
        total = multiply_add(splat(real(mix.weight[k])), load(sources[k] + offset, n, real), total)
    return total


@_blockwise
def correlate(sources: Any, offset: int, link: Any, done: int, n: int, real: Any) -> Any:
    """A shared kernel's sum. Each load serves three adjacent weights, as unaligned loads are slow."""
    west = centre = east = splat(real(0))
    before = after = real(0)
    for k in range(link.count):
        tap, cells = p.tap_at(link.taps, k), pointer(sources[k] + offset, real)
        values = load(sources[k] + offset, n + 1, real)
        west = multiply_add(splat(real(tap.west)), values, west)
        centre = multiply_add(splat(real(tap.centre)), values, centre)
        east = multiply_add(splat(real(tap.east)), values, east)
        before += real(tap.west) * cells[-1]
        after += real(tap.east) * cells[LANES]
    return add_neighbours(centre, before, west, east, after)


@_blockwise
def correlate_varying(sources: Any, offset: int, weights: Any, done: int, n: int, real: Any) -> Any:
    """The sum with a line of weights for each source: their number, the first, and the bytes between them."""
    (count, first, stride), total = weights, splat(real(0))
    for k in range(count):
        total = multiply_add(
            load(first + k * stride + done, n, real), load(sources[k] + offset, n, real), total
        )
    return total


@inline
def copy(out: int, source: int, n: int, item: int, real: Any) -> None:
    """Copy a line."""
    whole = n - n % LANES
    for i in range(0, whole * item, LANES * item):
        store(out + i, LANES, load(source + i, LANES, real))
    if whole < n:
        store(out + whole * item, n - whole, load(source + whole * item, n - whole, real))


@jit
def gather(out: int, link: Any, signal: int, first: int, n: int, real: Any) -> None:
    """Multiply `n` rows of a sparse matrix, from row `first`, by `signal`."""
    starts, columns = pointer(link.starts, np.uint32), pointer(link.columns, np.uint32)
    target, weights, values = pointer(out, real), pointer(link.weights, real), pointer(signal, real)
    for i in range(n):
        total = real(0)
        for k in range(starts[first + i], starts[first + i + 1]):
            total += weights[k] * values[columns[k]]
        target[i] = total


@jit
def measure(
    maxima: Any, norms: Any, error: int, state: int, start: int, sizes: int, n: int, real: Any
) -> None:
    """Raise the `maxima` to those of this line, and update the cells' `sizes` if there are any.

    Sizes follow the step's `start`, which is valid even if the step is rejected. See `error_scale`.
    """
    errors, states, own = pointer(error, real), pointer(state, real), pointer(sizes or start, real)
    relative, absolute, peak = maxima.relative, maxima.absolute, maxima.peak
    floor, cap, fade = norms.floor, norms.cap, real(norms.fade)
    if sizes:
        starts = pointer(start, real)
        for i in range(n):
            # The small term keeps a size from fading into the subnormal numbers, which are slow.
            own[i] = max(fade * own[i] + real(4) * np.finfo(real).tiny, abs(starts[i]))
    for i in range(n):
        size = floor + abs(states[i]) + min(abs(own[i]), cap)
        relative = max(relative, magnitude(errors[i] / size))
        absolute = max(absolute, magnitude(errors[i]))
        peak = max(peak, magnitude(states[i]))
    maxima.relative, maxima.absolute, maxima.peak = relative, absolute, peak


Patch = tuple[int, int, int, int, int]

# The buffers are the slots; then for each stage its fields, its signals as the kernel writes them, and the
# same with virtual cells around; then one for each sum, and a spare.


@inline
def _field(plan: Any, stage: int, index: int) -> Any:
    return p.SLOTS * plan.states + stage * (plan.fields + 2 * plan.couplings) + index


@inline
def _padded(plan: Any, stage: int, coupling: int) -> Any:
    return _field(plan, stage, plan.fields + plan.couplings + coupling)


@inline
def _sum(plan: Any, worker: Any, coupling: int) -> Any:
    return worker.rings + p.buffer_at(plan.buffers, _field(plan, STAGES + 1, coupling)).base


@inline
def _locate(plan: Any, worker: Any, index: int, patch: Patch) -> Any:
    buffer, (row, line, _, cell, _) = p.buffer_at(plan.buffers, index), patch
    if buffer.row:
        return worker.rings + buffer.base + (row & buffer.mask) * buffer.row + line * buffer.stride
    return buffer.base + cell * buffer.stride


@inline
def _fold(index: int, length: int, boundary: int) -> int:
    """The cell that stands in for `index`, or -1 for a virtual one."""
    if 0 <= index < length:
        return index
    if boundary == p.CLAMP:
        return -1
    if boundary == p.WRAP:
        return index % length
    if boundary == p.NEAREST or index == -1 or index == length:
        return 0 if index < 0 else length - 1
    index %= 2 * length
    return min(index, 2 * length - 1 - index)


@inline
def _pad(plan: Any, link: Any, padded: int, sent: int, patch: Patch, real: Any) -> None:
    """Put the signals `sent` in their place, with those of the virtual cells around them."""
    _, line, lines, _, n = patch
    for k in range(lines):
        start = padded + k * plan.pitch
        if padded != sent:
            copy(start, sent + k * n * plan.item, n, plan.item, real)
        values = pointer(start, real)
        for distance in range(plan.column_reach):
            for index in (-1 - distance, n + distance):
                source = _fold(index, n, plan.boundary)
                values[index] = values[source] if source >= 0 else pointer(link.outside, real)[0]
    if line + lines == plan.lines:
        first = padded - line * plan.pitch - plan.column_reach * plan.item
        for distance in range(plan.line_reach):
            for index in (-1 - distance, plan.lines + distance):
                source = _fold(index, plan.lines, plan.boundary)
                origin = first + source * plan.pitch if source >= 0 else link.outside
                copy(first + index * plan.pitch, origin, n + 2 * plan.column_reach, plan.item, real)


@jit
def _neighbours(out: int, plan: Any, worker: Any, link: Any, signal: int, patch: Patch, real: Any) -> None:
    """A lattice coupling's sum. Rows that wrap are computed a second time rather than folded."""
    (row, line, lines, cell, n), item, sources = patch, plan.item, pointer(worker.sources, np.int64)
    for k in range(link.count):
        tap = p.tap_at(link.taps, k)
        other = row + tap.row if plan.boundary == p.WRAP else _fold(row + tap.row, plan.rows, plan.boundary)
        outside = other < 0 and plan.boundary == p.CLAMP
        sources[k] = (
            link.outside if outside else _locate(plan, worker, signal, (other, line, 0, 0, 0)) + tap.offset
        )
    for k in range(lines):
        target = out + k * n * item
        if link.weights:
            weights = (link.count, link.weights + (cell + k * n) * item, plan.size * item)
            correlate_varying(target, worker.sources, k * plan.pitch, weights, n, item, real)
        else:
            correlate(target, worker.sources, k * plan.pitch, link, n, item, real)


@jit
def _mix(
    out: int, plan: Any, worker: Any, mix: Any, state: int, patch: Patch, skip: int, n: int, real: Any
) -> None:
    sources = pointer(worker.sources, np.int64)
    for k in range(mix.count):
        sources[k] = _locate(plan, worker, mix.slot[k] * plan.states + state, patch)
    combine(out, worker.sources, skip, mix, n, plan.item, real)


@inline
def _operands(plan: Any, worker: Any, stage: int, patch: Patch) -> Any:
    """Start a kernel's table of addresses with the states and the fields, and return the rest of it."""
    table = pointer(worker.table, np.int64)
    for m in range(plan.states):
        table[m] = _locate(plan, worker, (Y + stage) * plan.states + m, patch)
    for f in range(plan.fields):
        table[plan.states + f] = _locate(plan, worker, _field(plan, stage, f), patch)
    return pointer(worker.table + 8 * (plan.states + plan.fields), np.int64)


@splice
def prepare(plan: Any, worker: Any, stage: int, patch: Patch, real: Any) -> None:
    """Y[stage], and the signals that it sends."""
    rest, n = _operands(plan, worker, stage, patch), patch[2] * patch[4]
    for m in range(plan.states):
        out = pointer(worker.table, np.int64)[m]
        _mix(out, plan, worker, p.mix_at(plan.mixes, stage), m, patch, 0, n, real)
    for c in range(plan.couplings):
        rest[c] = _locate(plan, worker, _field(plan, stage, plan.fields + c), patch)
    call(plan.send, (worker.table, n, plan.uniform))
    for c in range(plan.couplings):
        padded = _locate(plan, worker, _padded(plan, stage, c), patch)
        _pad(plan, p.link_at(plan.links, c), padded, rest[c], patch, real)


@splice
def evaluate(plan: Any, worker: Any, stage: int, patch: Patch, real: Any) -> None:
    """K[stage], from the neighbours' signals."""
    rest, n = _operands(plan, worker, stage, patch), patch[2] * patch[4]
    for c in range(plan.couplings):
        link, signal = p.link_at(plan.links, c), _padded(plan, stage, c)
        rest[c] = _sum(plan, worker, c)
        if plan.boundary == p.GRAPH:
            gather(rest[c], link, p.buffer_at(plan.buffers, signal).base, patch[3], n, real)
        else:
            _neighbours(rest[c], plan, worker, link, signal, patch, real)
    if plan.sum_only:
        return
    for m in range(plan.states):
        rest[plan.couplings + m] = _locate(plan, worker, (K + stage) * plan.states + m, patch)
    call(plan.rate, (worker.table, n, plan.uniform))


@splice
def finish(plan: Any, worker: Any, patch: Patch, skip: int, n: int, real: Any) -> None:
    """Keep `n` cells from `skip` bytes on: the last Y and K, their error, and any frames; or the sum."""
    if plan.sum_only:
        copy(plan.output + patch[3] * plan.item + skip, _sum(plan, worker, 0) + skip, n, plan.item, real)
        return
    spare = _sum(plan, worker, plan.couplings)
    for m in range(plan.states):
        offset = (m * plan.size + patch[3]) * plan.item + skip
        for k in range(plan.frames + 1):
            mix = p.mix_at(plan.mixes, plan.stages + k if k else 0)
            out = plan.output + (k - 1) * plan.states * plan.size * plan.item + offset if k else spare
            _mix(out, plan, worker, mix, m, patch, skip, n, real)
        for slot, target in ((K, p.NEXT_K), (Y, p.NEXT_Y)):
            last = _locate(plan, worker, (slot + plan.stages) * plan.states + m, patch) + skip
            copy(_locate(plan, worker, target * plan.states + m, patch) + skip, last, n, plan.item, real)
        norms = p.norms_at(plan.norms, m)
        start = _locate(plan, worker, Y * plan.states + m, patch) + skip
        sizes = plan.sizes + offset if plan.sizes else 0
        measure(p.maxima_at(worker.maxima, m), norms, spare, last, start, sizes, n, real)
