"""What a stage does to a patch: one line of cells, or several whole ones that follow each other.

A patch is the tuple (row, first line, number of lines, first cell in the array, cells in each line).
"""

from typing import Any

import numpy as np

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.lines import combine, copy, correlate, correlate_varying, gather, measure
from cnnsim.jit.primitives import call, inline, jit, pointer, splice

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
    return worker.rings + p.buffer_at(plan.buffers, _field(plan, p.STAGES + 1, coupling)).base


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
        table[m] = _locate(plan, worker, (p.Y + stage) * plan.states + m, patch)
    for f in range(plan.fields):
        table[plan.states + f] = _locate(plan, worker, _field(plan, stage, f), patch)
    return pointer(worker.table + 8 * (plan.states + plan.fields), np.int64)


@splice
def prepare(plan: Any, worker: Any, stage: int, patch: Patch, real: Any) -> None:
    """Y[stage], and the signals that it sends."""
    rest, n = _operands(plan, worker, stage, patch), patch[2] * patch[4]
    for m in range(plan.states):
        _mix(
            pointer(worker.table, np.int64)[m],
            plan,
            worker,
            p.mix_at(plan.mixes, stage),
            m,
            patch,
            0,
            n,
            real,
        )
    for c in range(plan.couplings):
        rest[c] = _locate(plan, worker, _field(plan, stage, plan.fields + c), patch)
    call(plan.send, worker.table, n, plan.uniform)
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
    for m in range(plan.states):
        rest[plan.couplings + m] = _locate(plan, worker, (p.K + stage) * plan.states + m, patch)
    call(plan.rate, worker.table, n, plan.uniform)


@splice
def finish(plan: Any, worker: Any, patch: Patch, skip: int, n: int, real: Any) -> None:
    """Keep `n` cells from `skip` bytes on: the last Y and K, their error, and any frames."""
    spare = _sum(plan, worker, plan.couplings)
    for m in range(plan.states):
        for k in range(plan.frames + 1):
            mix = p.mix_at(plan.mixes, p.STAGES + k if k else 0)
            out = mix.target + (m * plan.size + patch[3]) * plan.item + skip if k else spare
            _mix(out, plan, worker, mix, m, patch, skip, n, real)
        for slot, target in ((p.K, p.NEXT_K), (p.Y, p.NEXT_Y)):
            last = _locate(plan, worker, (slot + plan.stages) * plan.states + m, patch) + skip
            copy(_locate(plan, worker, target * plan.states + m, patch) + skip, last, n, plan.item, real)
        reading = p.state_at(plan.readings, m)
        start = _locate(plan, worker, p.Y * plan.states + m, patch) + skip
        sizes = reading.sizes + patch[3] * plan.item + skip if reading.sizes else 0
        measure(p.gauge_at(worker.gauges, m), reading, spare, last, start, sizes, n, real)
