"""Shares sweeps between a leading thread and its helpers, without returning to Python in between.

Waking a sleeping thread takes as long as a small sweep, so helpers watch for the next round instead. The
leader takes over any share that no helper has claimed, so a helper that is late or gone only costs speed.
"""

from typing import Any

import numba
from llvmlite import ir

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.pipeline import sweep
from cnnsim.jit.primitives import inline, primitive, splice

# A counter has a pair of cache lines to itself. The plan's are the round and whether the leader is at work;
# a worker's are the last round that was claimed and that was done.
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
    worker = p.worker_at(plan.crew, share)
    if _read(worker.counters) >= round or not _raise_to(worker.counters, round):
        return False
    sweep(plan, worker, plan.first_phase, plan.last_phase, real)
    _raise_to(worker.counters + COUNTER_BYTES, round)
    return True


@splice
def lead(plan: Any, real: Any) -> None:
    """Sweep the whole array: in one round on a lattice, and in one for each phase on a graph."""
    phases = 1 if plan.boundary == p.GRAPH else plan.stages + 1
    for first in range(0, plan.stages + 1, phases):
        plan.first_phase, plan.last_phase, round = first, first + phases - 1, _read(plan.counters) + 1
        _raise_to(plan.counters, round)
        for share in range(plan.workers):
            _claim(plan, share, round, real)
        for share in range(plan.workers):
            while _read(p.worker_at(plan.crew, share).counters + COUNTER_BYTES) < round:
                pass


@inline
def dismiss(plan: Any, shift: int) -> None:
    """Send home the helpers of this `shift` and of all before it."""
    _raise_to(plan.counters + COUNTER_BYTES, shift)


@splice
def assist(plan: Any, share: int, shift: int, patience: int, real: Any) -> None:
    """Do one share of each round until dismissed, or until none has come for `patience` looks."""
    idle = 0
    while idle < patience and _read(plan.counters + COUNTER_BYTES) < shift:
        idle = 0 if _claim(plan, share, _read(plan.counters), real) else idle + 1
