"""The one function through which Python calls the engine, and the Runge-Kutta loop that runs inside it.

A step of a small network takes about a microsecond, and a return to Python would cost thirty times that.
"""

from typing import Any

import numpy as np

from cnnsim.backends import step_control
from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.pipeline import accept, collect_norms, run_sweep, stop_workers, worker_loop
from cnnsim.backends.interface import COLUMNS, K, Y
from cnnsim.jit.primitives import inline, jit, pointer, splice

#: What to do. `STEP` chooses each step before its sweep and judges it afterwards.
SWEEP, ACCEPT, STEP = 1, 2, 4

_next_step, _floor_and_cap = inline(step_control.next_step), inline(step_control.floor_and_cap)
_state_error, _judge_step = inline(step_control.state_error), inline(step_control.judge_step)
_must_stop = inline(step_control.must_stop)


@jit
def _propose(plan: Any, control: Any) -> float:
    """Write the stage weights of the next step and of the frames in it, and return when it ends."""
    times, weights = pointer(plan.times, np.float64), pointer(plan.weights, np.float64)
    increments, rows = pointer(plan.increments, np.float64), plan.stages + 1
    end, plan.frames = _next_step(control, np.inf, times)
    h = end - control.t
    for i in range(rows * COLUMNS):
        weights[i] = h * increments[i]
    for stage in range(1, rows if plan.stage_times else 0):
        node = 0.0
        for j in range(K, COLUMNS):
            node += increments[stage * COLUMNS + j]
        pointer(plan.stage_times, np.float64)[stage] = control.t + node * h
    for k in range(plan.frames):
        theta = (times[control.frame + k] - control.t) / h
        for j in range(COLUMNS):
            total = 0.0
            for power in range(3, -1, -1):
                total = theta * (total + h * increments[(rows + power) * COLUMNS + j])
            weights[(rows + k) * COLUMNS + j] = total
    for row in range(1, rows + plan.frames):
        weights[row * COLUMNS + Y] = 1.0
    for m in range(plan.states):
        norms = p.norms_at(plan.norms, m)
        norms.floor, norms.cap = _floor_and_cap(control, norms.highest, h)
    return end


@jit
def _judge(plan: Any, control: Any, end: float) -> None:
    error = 0.0
    for m in range(plan.states):
        norms = p.norms_at(plan.norms, m)
        error = max(error, _state_error(norms.relative, norms.absolute, norms.peak, norms.floor))
    if _judge_step(control, end, plan.frames, error / control.rtol):
        accept(plan)
        plan.output += plan.frames * plan.states * plan.size * plan.item
        for m in range(plan.states):
            norms = p.norms_at(plan.norms, m)
            norms.highest = max(norms.highest, norms.peak)


@jit
def _drop_zero_weights(plan: Any) -> None:
    weights = pointer(plan.weights, np.float64)
    for row in range(plan.stages + 1 + plan.frames):
        mix, count = p.mix_at(plan.mixes, row), 0
        for j in range(COLUMNS):
            # The K come first, so that the small increments are added up before the state.
            slot = j + K if j < K else j - K
            mix.slot[count] = slot
            mix.weight[count] = weights[row * COLUMNS + slot]
            count += mix.weight[count] != 0
        mix.count = count


@splice
def enter(tasks: int, address: int, thread: int, call: int, repeat: int, real: Any) -> None:
    """Thread 0 does `tasks` up to `repeat` times. For the other threads, `repeat` limits their spin-wait."""
    plan = p.plan_at(address, 0)
    if thread:
        worker_loop(plan, thread, call, repeat, real)
        return
    control = p.control_at(plan.control, 0)
    for _ in range(repeat):
        end = _propose(plan, control) if tasks & STEP else 0.0
        if tasks & SWEEP:
            _drop_zero_weights(plan)
            run_sweep(plan, real)
            collect_norms(plan)
        if tasks & STEP:
            _judge(plan, control, end)
            if _must_stop(control):
                break
        if tasks & ACCEPT:
            accept(plan)
    stop_workers(plan, call)
