"""Runs a sweep on all threads.

On a lattice, stage ``s`` works ``s`` kernel radii behind the first, in small ring buffers of rows, so that a
whole sweep reads and writes the array once. Tiles overlap by the reach of all stages, so threads need not
communicate. On a graph, each stage is finished for all cells before the next begins.

Waking a sleeping thread takes as long as a small sweep, so worker threads spin-wait for the next round. The
calling thread does any share that no worker has claimed, so a late or missing worker only costs speed.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.stages import evaluate, finish, prepare
from cnnsim.backends.interface import K, Y
from cnnsim.jit.primitives import inline, jit, primitive, splice


@jit
def _sweep_tiles(plan: Any, worker: Any, first: int, last: int, real: Any) -> None:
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
def collect_norms(plan: Any) -> None:
    """Combine the workers' maxima into the norms, and clear them."""
    for m in range(plan.states):
        relative = absolute = peak = 0
        for w in range(plan.workers):
            maxima = p.maxima_at(p.worker_at(plan.worker_table, w).maxima, m)
            relative, absolute = max(relative, maxima.relative), max(absolute, maxima.absolute)
            peak = max(peak, maxima.peak)
            maxima.relative = maxima.absolute = maxima.peak = 0
        norms = p.norms_at(plan.norms, m)
        norms.relative = np.int64(relative).view(np.float64)
        norms.absolute = np.int64(absolute).view(np.float64)
        norms.peak = np.int64(peak).view(np.float64)


@inline
def accept(plan: Any) -> None:
    """Make the last sweep's results the start of the next."""
    for m in range(plan.states):
        for slot, target in ((Y, p.NEXT_Y), (K, p.NEXT_K)):
            old = p.buffer_at(plan.buffers, slot * plan.states + m)
            new = p.buffer_at(plan.buffers, target * plan.states + m)
            old.base, new.base = new.base, old.base


# Each counter has two cache lines to itself. The plan counts the rounds and the calls that have ended.
# A worker counts the rounds in which its share was claimed, and those in which it was finished.
COUNTER_BYTES = 128
_WORD = ir.IntType(64).as_pointer()


@primitive
def _read(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], _WORD), "acquire", 8, typ=ir.IntType(64))

    return numba.int64(numba.int64), generate


@primitive
def _raise_to(typing: Any, address: Any, value: Any) -> Any:
    """Raise a counter to `value`, and say whether this call did it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        before = builder.atomic_rmw("max", builder.inttoptr(args[0], _WORD), args[1], "acq_rel")
        return builder.icmp_signed("<", before, args[1])

    return numba.boolean(numba.int64, numba.int64), generate


@splice
def _claim(plan: Any, share: int, round: int, real: Any) -> bool:
    worker = p.worker_at(plan.worker_table, share)
    if _read(worker.counters) >= round or not _raise_to(worker.counters, round):
        return False
    _sweep_tiles(plan, worker, plan.first_phase, plan.last_phase, real)
    _raise_to(worker.counters + COUNTER_BYTES, round)
    return True


@splice
def run_sweep(plan: Any, real: Any) -> None:
    """Sweep the whole array: in one round on a lattice, and in one for each phase on a graph."""
    phases = 1 if plan.boundary == p.GRAPH else plan.stages + 1
    for first in range(0, plan.stages + 1, phases):
        plan.first_phase, plan.last_phase, round = first, first + phases - 1, _read(plan.counters) + 1
        _raise_to(plan.counters, round)
        for share in range(plan.workers):
            _claim(plan, share, round, real)
        for share in range(plan.workers):
            while _read(p.worker_at(plan.worker_table, share).counters + COUNTER_BYTES) < round:
                pass


@inline
def stop_workers(plan: Any, call: int) -> None:
    """Stop the worker threads of this `call` and of all earlier ones."""
    _raise_to(plan.counters + COUNTER_BYTES, call)


@splice
def worker_loop(plan: Any, share: int, call: int, spins: int, real: Any) -> None:
    """Do one share of each round until stopped, or until no round has come for `spins` iterations."""
    idle = 0
    while idle < spins and _read(plan.counters + COUNTER_BYTES) < call:
        idle = 0 if _claim(plan, share, _read(plan.counters), real) else idle + 1
