"""Runs a sweep.

On a lattice, stage ``s`` works ``s`` radii behind the first, in small rings of rows, so that a whole sweep
reads and writes the array once. Tiles overlap by the stages' reach and need no word with each other.
On a graph each stage is finished for all cells before the next begins.
"""

from typing import Any

import numpy as np

from cnnsim.solvers.compiled import plan as p
from cnnsim.solvers.compiled.lines import combine, copy, gather, measure
from cnnsim.solvers.compiled.memory_access import call, inline, jit, pointer

# The buffers follow each other as slots, then for each stage its fields and signals, then the sums.


@inline
def _field(plan: Any, stage: int, index: int) -> Any:
    return p.SLOTS * plan.states + stage * (plan.fields + plan.couplings) + index


@inline
def _signal(plan: Any, stage: int, coupling: int) -> Any:
    return _field(plan, stage, plan.fields + coupling)


@inline
def _sum(plan: Any, coupling: int) -> Any:
    return _field(plan, p.STAGES + 1, coupling)


@inline
def _locate(plan: Any, worker: Any, index: int, row: int, line: int, cell: int) -> Any:
    buffer = p.buffer_at(plan.buffers, index)
    if buffer.ring:
        return worker.rings + buffer.base + ((row & buffer.mask) * plan.lines + line) * plan.pitch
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
def _stencil(
    plan: Any, worker: Any, link: Any, signal: int, row: int, line: int, cell: int, real: Any
) -> None:
    """List the lines that a coupling sums. Rows that wrap are computed again rather than folded."""
    for k in range(link.count):
        tap, term = p.tap_at(link.taps, k), p.term_at(worker.terms, k)
        other_row, other_line = row + tap.row, _fold(line + tap.line, plan.lines, plan.boundary)
        folded = 0 if plan.boundary == p.WRAP else _fold(other_row, plan.rows, plan.boundary)
        if folded < 0 or other_line < 0:
            term.source = link.outside
        else:
            other_row = other_row if plan.boundary == p.WRAP else folded
            term.source = _locate(plan, worker, signal, other_row, other_line, 0) + tap.column * plan.item
        if link.varying:
            term.weights = link.weights + (k * plan.size + cell) * plan.item
        else:
            term.weight = pointer(link.weights, real)[k]


@inline
def _pad(plan: Any, link: Any, signal: int, n: int, real: Any) -> None:
    """Extend a line of signals past both ends."""
    values = pointer(signal, real)
    for k in range(plan.column_reach):
        for index in (-1 - k, n + k):
            source = _fold(index, n, plan.boundary)
            values[index] = values[source] if source >= 0 else pointer(link.outside, real)[0]


@inline
def _operands(plan: Any, worker: Any, stage: int, row: int, line: int, cell: int) -> Any:
    """Start a kernel's table of addresses with the states and the fields."""
    table = pointer(worker.table, np.int64)
    for m in range(plan.states):
        table[m] = _locate(plan, worker, (p.Y + stage) * plan.states + m, row, line, cell)
    for f in range(plan.fields):
        buffer = p.buffer_at(plan.buffers, _field(plan, stage, f))
        table[plan.states + f] = buffer.base + cell * buffer.stride
    return pointer(worker.table + 8 * (plan.states + plan.fields), np.int64)


@inline
def _list(plan: Any, worker: Any, mix: Any, m: int, row: int, line: int, cell: int, skip: int) -> None:
    for k in range(mix.count):
        term = p.term_at(worker.terms, k)
        term.source = _locate(plan, worker, mix.slot[k] * plan.states + m, row, line, cell) + skip
        term.weight = mix.weight[k]


@inline
def _prepare(plan: Any, worker: Any, stage: int, row: int, line: int, cell: int, n: int, real: Any) -> None:
    """Y[stage], and the signals that it sends."""
    mix, rest = p.mix_at(plan.mixes, stage), _operands(plan, worker, stage, row, line, cell)
    for m in range(plan.states):
        _list(plan, worker, mix, m, row, line, cell, 0)
        combine(pointer(worker.table, np.int64)[m], worker.terms, mix.count, False, n, plan.item, real)
    for c in range(plan.couplings):
        rest[c] = _locate(plan, worker, _signal(plan, stage, c), row, line, cell)
    call(plan.send, worker.table, n)
    for c in range(plan.couplings):
        _pad(plan, p.link_at(plan.links, c), rest[c], n, real)


@inline
def _evaluate(plan: Any, worker: Any, stage: int, row: int, line: int, cell: int, n: int, real: Any) -> None:
    """K[stage], from the neighbours' signals."""
    rest = _operands(plan, worker, stage, row, line, cell)
    for c in range(plan.couplings):
        link, signal = p.link_at(plan.links, c), _signal(plan, stage, c)
        rest[c] = _locate(plan, worker, _sum(plan, c), 0, 0, 0)
        if plan.boundary == p.GRAPH:
            gather(rest[c], link, p.buffer_at(plan.buffers, signal).base, cell, n, real)
        else:
            _stencil(plan, worker, link, signal, row, line, cell, real)
            combine(rest[c], worker.terms, link.count, link.varying != 0, n, plan.item, real)
    for m in range(plan.states):
        rest[plan.couplings + m] = _locate(plan, worker, (p.K + stage) * plan.states + m, row, line, cell)
    call(plan.rate, worker.table, n)


@inline
def _finish(plan: Any, worker: Any, row: int, line: int, cell: int, skip: int, n: int, real: Any) -> None:
    """Keep `n` cells from `skip` bytes on: the last Y and K, their error, and any frames."""
    spare = _locate(plan, worker, _sum(plan, plan.couplings), 0, 0, 0)
    for m in range(plan.states):
        for k in range(plan.frames + 1):
            mix = p.mix_at(plan.mixes, p.STAGES + k if k else 0)
            out = mix.target + (m * plan.size + cell) * plan.item + skip if k else spare
            _list(plan, worker, mix, m, row, line, cell, skip)
            combine(out, worker.terms, mix.count, False, n, plan.item, real)
        for slot, target in ((p.K, p.NEXT_K), (p.Y, p.NEXT_Y)):
            last = _locate(plan, worker, (slot + plan.stages) * plan.states + m, row, line, cell) + skip
            copy(_locate(plan, worker, target * plan.states + m, row, line, cell) + skip, last, n, real)
        measure(p.gauge_at(worker.gauges, m), spare, last, p.state_at(plan.readings, m).floor, n, real)


@jit
def sweep(plan: Any, worker: Any, first: int, last: int, real: Any) -> None:
    """Do a worker's share of the phases `first` to `last`; phase s evaluates stage s and prepares s + 1."""
    lag = plan.row_reach
    # A whole number of cache lines, and the same for any number of stages or threads.
    halo = -(-p.STAGES * plan.column_reach // 16) * 16
    for t in range(worker.first_tile, worker.last_tile):
        tile = p.tile_at(plan.tiles, t)
        left, right = max(tile.left - halo, 0), min(tile.right + halo, plan.width)
        for front in range(tile.top - plan.stages * lag, tile.bottom + plan.stages * lag):
            for phase in range(first, last + 1):
                row = front - phase * lag
                if row < tile.top - (plan.stages - phase) * lag:
                    break
                if (true_row := row) < 0 or row >= plan.rows:
                    if plan.boundary != p.WRAP:
                        continue
                    true_row = row % plan.rows
                for line in range(plan.lines):
                    cell = (true_row * plan.lines + line) * plan.width + left
                    n = min(right - left, plan.size - cell)
                    if phase:
                        _evaluate(plan, worker, phase, row, line, cell, n, real)
                    if phase < plan.stages:
                        _prepare(plan, worker, phase + 1, row, line, cell, n, real)
                    else:
                        skip, kept = (tile.left - left) * plan.item, min(tile.right - tile.left, n)
                        _finish(plan, worker, row, line, cell, skip, kept, real)


@inline
def collect(plan: Any) -> None:
    """Gather the workers' gauges into the plan's readings, and clear them."""
    for m in range(plan.states):
        relative = absolute = peak = 0
        for w in range(plan.workers):
            gauge = p.gauge_at(p.worker_at(plan.crew, w).gauges, m)
            relative, absolute = max(relative, gauge.relative), max(absolute, gauge.absolute)
            peak = max(peak, gauge.peak)
            gauge.relative = gauge.absolute = gauge.peak = 0
        reading = p.state_at(plan.readings, m)
        reading.relative = np.int64(relative).view(np.float64)
        reading.absolute = np.int64(absolute).view(np.float64)
        reading.peak = np.int64(peak).view(np.float64)


@inline
def accept(plan: Any) -> None:
    """Make the last sweep's results the start of the next."""
    for m in range(plan.states):
        for slot, target in ((p.Y, p.NEXT_Y), (p.K, p.NEXT_K)):
            old = p.buffer_at(plan.buffers, slot * plan.states + m)
            new = p.buffer_at(plan.buffers, target * plan.states + m)
            old.base, new.base = new.base, old.base
