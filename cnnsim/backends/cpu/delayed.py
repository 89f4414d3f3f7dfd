"""The compiled Runge-Kutta loop of a network with delays. It does what `solvers.delays.Delayed` does.

It calls the engine through its address, so only a run with delays has to compile it.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from cnnsim.backends import history as past_rules
from cnnsim.backends import step_control
from cnnsim.backends.cpu import entry
from cnnsim.backends.cpu import plan as p
from cnnsim.backends.history import END_STATE, FIRST_STATE, LAG_SIZE, LAGS, LAST_READ, NODES, REPEAT, Tables
from cnnsim.backends.interface import STAGES, Y
from cnnsim.jit.primitives import OPTIONS, call, inline, pointer, splice

_next_step = inline(step_control.next_step)
# All stages read this many values before any reads more, so that the nodes that they share stay in the cache.
_BLOCK = 2048


@overload(past_rules.delay_at, jit_options=OPTIONS)  # type: ignore[untyped-decorator]
def _delay_at(past: Any, lag: Any, t: Any) -> Any:
    def delay_at(past: Any, lag: Any, t: Any) -> Any:
        run = past.delays
        inside = min(max(t, run.earliest), run.latest)
        if run.formulas and inside != run.time:
            run.time = inside
            call(run.formulas, (run.operands, 1, 1))
        return pointer(run.delays, np.float64)[lag]

    return delay_at


@inline
def _node(plan: Any, run: Any, node: int, part: int) -> Any:
    """The address of a node's state (0), slope (1) or middle (2)."""
    return run.values + (3 * pointer(run.slots, np.int64)[node] + part) * plan.states * plan.size * plan.item


@inline
def _read(plan: Any, past: Any, t: float, found: int, out: int, first: int, count: int, real: Any) -> None:
    """Put `count` values of the state at `t`, from the `first` on, into their places in `out`."""
    run, skip = past.delays, first * plan.item
    before, after, weights = past_rules.locate(past.times, past.counts[NODES], t, found)
    past_rules.interpolate(
        pointer(out + skip, real),
        pointer(_node(plan, run, before, 0) + skip, real),
        pointer(_node(plan, run, before, 1) + skip, real),
        pointer(_node(plan, run, after, 0) + skip, real),
        pointer(_node(plan, run, after, 1) + skip, real),
        pointer(_node(plan, run, after, 2) + skip, real),
        count,
        weights,
    )


@inline
def _state(plan: Any, slot: int, m: int) -> Any:
    return p.buffer_at(plan.buffers, slot * plan.states + m).base


@inline
def _copy(plan: Any, out: int, slot: int, real: Any) -> None:
    source, target = pointer(_state(plan, slot, 0), real), pointer(out, real)
    for i in range(plan.states * plan.size):
        target[i] = source[i]


@splice
def _attempt(plan: Any, control: Any, past: Any, end: float, real: Any) -> Any:
    """Sweep the step to `end` until it agrees with what it reads of itself, and return its scaled error."""
    run, node, t, h = past.delays, past.counts[NODES], control.t, end - control.t
    count, before = plan.states * plan.size, np.inf
    plan.frames, plan.output, past.times[node] = 1, _node(plan, run, node, 2), end
    entry.write_weights(plan, control, h)
    entry.write_frame(plan, 0, h, 0.5)
    if plan.stage_times and not h:
        pointer(plan.stage_times, np.float64)[1] = run.earliest
    repeats = 0
    while True:
        latest, lags = -np.inf, past.lags
        for block in range(0, count, _BLOCK):
            for lag in range(past.counts[LAGS]):
                at = LAG_SIZE * lag
                first = lags[at + FIRST_STATE] * plan.size + block
                some = min(_BLOCK, lags[at + END_STATE] * plan.size - first)
                for stage in range(1, plan.stages + 1):
                    time = past_rules.read_time(past, lag, entry.stage_time(plan, control, stage, h))
                    if some > 0:
                        latest = max(latest, time)
                        found = past_rules.follow(past.times, past.counts[NODES], time, lags, at + LAST_READ)
                        out = run.late + (lag * STAGES + stage - 1) * count * plan.item
                        _read(plan, past, time, found, out, first, some, real)
        if past.fault[0] < np.inf:
            return np.inf
        call(run.engine, (entry.SWEEP, run.plan, 0, 0, 1))
        change = 0.0
        for m in range(plan.states if repeats else 0):
            new, start = pointer(_state(plan, p.NEXT_Y, m), real), pointer(_state(plan, Y, m), real)
            old = pointer(_node(plan, run, node, 0) + m * plan.size * plan.item, real)
            norms = p.norms_at(plan.norms, m)
            change = max(
                change, past_rules.largest_change(new, old, start, plan.size, norms.floor, norms.cap)
            )
        _copy(plan, _node(plan, run, node, 0), p.NEXT_Y, real)
        _copy(plan, _node(plan, run, node, 1), p.NEXT_K, real)
        past.counts[NODES] = node + 1
        if repeats:
            verdict = past_rules.judge_repeat(control, repeats, change, before, np.finfo(real).eps)
            if verdict != REPEAT:
                return entry.step_error(plan, control) if verdict == past_rules.DONE else step_control.FAILED
            before = change
        elif not past_rules.overlaps(t, h, latest):
            return entry.step_error(plan, control)
        repeats += 1


@splice
def integrate(address: int, attempts: int, real: Any) -> None:
    """Attempt up to so many steps of the `plan.DELAYED` run at `address`."""
    run = p.delayed_at(address, 0)
    plan = p.plan_at(run.plan, 0)
    control, times, frames = p.control_at(plan.control, 0), pointer(plan.times, np.float64), plan.output
    counts, lags = pointer(run.counts, np.int64), pointer(run.lags, np.int64)
    nodes, breaks = pointer(run.times, np.float64), pointer(run.breaks, np.float64)
    past = Tables(counts, nodes, breaks, lags, pointer(run.fault, np.float64), run)
    stages = plan.stages
    for attempt in range(-run.restarted, attempts):
        # After a restart the first rate is found by one stage of a step of no length.
        end, passed, node, plan.stages = control.t, 0, counts[NODES], 1
        if attempt >= 0:
            longest = past_rules.longest_step(past, control, np.inf)
            if control.t >= control.end:
                break
            (end, passed), plan.stages = _next_step(control, longest, times), stages
        error = _attempt(plan, control, past, end, real)
        if past.fault[0] < np.inf:
            break
        if attempt < 0:
            counts[NODES] = node
            _copy(plan, _node(plan, run, node - 1, 1), p.NEXT_K, real)
            entry.move_on(plan)
            continue
        if entry.judge(plan, control, end, passed, error):
            for k in range(control.frame - passed, control.frame):
                _read(plan, past, times[k], node, frames, 0, plan.states * plan.size, real)
                frames += plan.states * plan.size * plan.item
        else:
            counts[NODES] = node
        if entry.must_stop(control) or past_rules.is_full(past):
            break
