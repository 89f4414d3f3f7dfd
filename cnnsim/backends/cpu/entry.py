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
from cnnsim.model.step_limits import RESOLUTION

#: What to do. `STEP` chooses each step before its sweep and judges it afterwards.
SWEEP, ACCEPT, STEP = 1, 2, 4

_next_step, _floor_and_cap = inline(step_control.next_step), inline(step_control.floor_and_cap)
_state_error, _judge_step = inline(step_control.state_error), inline(step_control.judge_step)
must_stop = inline(step_control.must_stop)


@inline
def stage_time(plan: Any, control: Any, stage: int, h: float) -> float:
    """The time of a stage in a step of `h`."""
    increments, node = pointer(plan.increments, np.float64), 0.0
    for j in range(K, COLUMNS):
        node += increments[stage * COLUMNS + j]
    return float(control.t + min(node, 1.0) * h)


@jit
def write_weights(plan: Any, control: Any, h: float) -> None:
    """Write the stages' weights and times for a step of `h`, and the terms of its error scale."""
    weights, increments = pointer(plan.weights, np.float64), pointer(plan.increments, np.float64)
    for i in range((plan.stages + 1) * COLUMNS):
        weights[i] = h * increments[i]
    for stage in range(1, plan.stages + 1):
        weights[stage * COLUMNS + Y] = 1.0
        if plan.stage_times:
            # A formula may jump at the end, and is read before that, as by `Piece.inside`.
            latest = control.end * (1 - 2 * RESOLUTION)
            pointer(plan.stage_times, np.float64)[stage] = min(stage_time(plan, control, stage, h), latest)
    for m in range(plan.states):
        norms = p.norms_at(plan.norms, m)
        norms.floor, norms.cap = _floor_and_cap(control, norms.highest, h)


@jit
def write_frame(plan: Any, frame: int, h: float, theta: float) -> None:
    """Write the weights of a frame at the fraction `theta` of a step of `h`."""
    weights, increments = pointer(plan.weights, np.float64), pointer(plan.increments, np.float64)
    rows = plan.stages + 1
    for j in range(COLUMNS):
        total = 0.0
        for power in range(3, -1, -1):
            total = theta * (total + h * increments[(rows + power) * COLUMNS + j])
        weights[(rows + frame) * COLUMNS + j] = total
    weights[(rows + frame) * COLUMNS + Y] = 1.0


@splice
def _propose(plan: Any, control: Any) -> float:
    """Write the weights of the next step and of the frames in it, and return when it ends."""
    times = pointer(plan.times, np.float64)
    end, plan.frames = _next_step(control, np.inf, times)
    h = end - control.t
    write_weights(plan, control, h)
    for k in range(plan.frames):
        write_frame(plan, k, h, (times[control.frame + k] - control.t) / h)
    return end


@jit
def step_error(plan: Any, control: Any) -> float:
    """The scaled error of the last sweep."""
    error = 0.0
    for m in range(plan.states):
        norms = p.norms_at(plan.norms, m)
        error = max(error, _state_error(norms.relative, norms.absolute, norms.peak, norms.floor, norms.unit))
    return float(error / control.rtol)


@inline
def move_on(plan: Any) -> None:
    """Move to the end of the last sweep, and raise the highest values of the run to its peaks."""
    accept(plan)
    for m in range(plan.states):
        norms = p.norms_at(plan.norms, m)
        norms.highest = max(norms.highest, norms.peak)


@jit
def judge(plan: Any, control: Any, end: float, frames: int, error: float) -> bool:
    """`step_control.judge_step`, which also moves on to the end of a step that it accepts."""
    accepted = _judge_step(control, end, frames, error)
    if accepted:
        move_on(plan)
    return accepted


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
            if judge(plan, control, end, plan.frames, step_error(plan, control)):
                plan.output += plan.frames * plan.states * plan.size * plan.item
            if must_stop(control):
                break
        if tasks & ACCEPT:
            accept(plan)
    stop_workers(plan, call)
