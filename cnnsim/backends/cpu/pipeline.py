"""Runs a sweep.

On a lattice, stage ``s`` works ``s`` radii behind the first, in small rings of rows, so that a whole sweep
reads and writes the array once. Tiles overlap by the stages' reach and need no word with each other.
On a graph each stage is finished for all cells before the next begins.
"""

from typing import Any

import numpy as np

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.stages import evaluate, finish, prepare
from cnnsim.jit.primitives import inline, jit


@jit
def sweep(plan: Any, worker: Any, first: int, last: int, real: Any) -> None:
    """Do a worker's share of the phases `first` to `last`; phase s evaluates stage s and prepares s + 1."""
    lag = plan.row_reach
    for t in range(worker.first_tile, worker.last_tile):
        tile = p.tile_at(plan.tiles, t)
        left, right = max(tile.left - plan.halo, 0), min(tile.right + plan.halo, plan.width)
        for front in range(tile.top - plan.stages * lag, tile.bottom + plan.stages * lag):
            for phase in range(first, last + 1):
                row = front - phase * lag
                if row < tile.top - (plan.stages - phase) * lag:
                    break
                if (true_row := row) < 0 or row >= plan.rows:
                    if plan.boundary != p.WRAP:
                        continue
                    true_row = row % plan.rows
                line = 0
                while line < plan.lines:
                    cell = (true_row * plan.lines + line) * plan.width + left
                    lines, n = min(plan.chunk, plan.lines - line), min(right - left, plan.size - cell)
                    patch, line = (row, line, lines, cell, n), line + lines
                    if phase:
                        evaluate(plan, worker, phase, patch, real)
                    if phase < plan.stages:
                        prepare(plan, worker, phase + 1, patch, real)
                    else:
                        kept = lines * min(tile.right - tile.left, n)
                        finish(plan, worker, patch, (tile.left - left) * plan.item, kept, real)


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
