"""Chooses the steps of a transient."""

from typing import Any

import numpy as np

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.pipeline import accept
from cnnsim.jit.primitives import inline, jit, pointer

RUNNING, DONE, STUCK = range(3)


@inline
def _begin(mix: Any, count: int) -> None:
    """Set a mix to Y[0] plus weights, still to be given, of the first `count` K."""
    for j in range(count):
        mix.slot[j] = p.K + j
    # Y[0] comes last, so that the small increments are added up first.
    mix.slot[count], mix.weight[count], mix.count = p.Y, 1.0, count + 1


@jit
def propose(plan: Any, clock: Any) -> None:
    """Set the plan up for the next step, with the frames that fall in it."""
    times, method = pointer(clock.times, np.float64), p.tableau_at(clock.tableau, 0)
    h, left = min(clock.h, clock.max_step), clock.end - clock.t
    clock.t_next = clock.end if left <= h * (1 + 1e-9) else clock.t + min(h, left / 2)
    frames = 0
    while clock.frame + frames < clock.frame_count and times[clock.frame + frames] <= clock.t_next:
        frames += 1
        if frames == clock.frame_room and clock.frame + frames < clock.frame_count:
            clock.t_next = times[clock.frame + frames - 1]
    h = clock.step = clock.t_next - clock.t
    plan.stages, plan.frames = method.stages, frames
    for s in range(method.stages + 1):
        mix = p.mix_at(plan.mixes, s)
        count = s if s else method.stages + 1
        _begin(mix, count)
        for j in range(count):
            mix.weight[j] = h * (method.a[s, j] if s else method.error[j])
    p.mix_at(plan.mixes, 0).count = method.stages + 1
    for k in range(frames):
        mix = p.mix_at(plan.mixes, p.STAGES + 1 + k)
        mix.target = clock.output + (clock.frame + k) * plan.states * plan.size * plan.item
        _begin(mix, method.stages + 1)
        x = (times[clock.frame + k] - clock.t) / h
        for j in range(method.stages + 1):
            mix.weight[j] = 0.0
            for power in range(3, -1, -1):
                mix.weight[j] = x * (mix.weight[j] + h * method.dense[j, power])
    # A cell that has been zero so far has no scale of its own, and every step across a jump would be
    # rejected. So the shortest steps are measured against the array's peak.
    least = clock.share if h < 1e-12 * clock.t else clock.least
    for m in range(plan.states):
        reading = p.state_at(plan.readings, m)
        reading.floor = clock.atol / clock.rtol if clock.atol else least * reading.highest
        reading.most = 0.0 if clock.atol else clock.share * reading.highest


@inline
def _error(plan: Any, clock: Any) -> float:
    """The worst cell's error over what it is allowed."""
    worst = 0.0
    for m in range(plan.states):
        reading = p.state_at(plan.readings, m)
        if not reading.absolute + reading.peak < np.inf:
            return np.inf
        if reading.absolute:
            # A state that has been zero everywhere takes its scale from this step.
            worst = max(worst, reading.relative if reading.floor else reading.absolute / reading.peak)
    return float(worst / clock.rtol)


@jit
def judge(plan: Any, clock: Any) -> None:
    """Accept or reject the step, and size the next by PI control."""
    error, power = _error(plan, clock), p.tableau_at(clock.tableau, 0).power
    if error <= 1:
        accept(plan)
        for m in range(plan.states):
            reading = p.state_at(plan.readings, m)
            reading.highest = max(reading.highest, reading.peak)
        growth = 0.9 * max(error, 1e-10) ** (-0.85 * power) * clock.last_error ** (0.2 * power)
        # A step that was cut short to meet a time says little about the next.
        clock.h = max(clock.step * min(growth, 10.0), min(clock.h, clock.step * growth))
        clock.t, clock.last_error = clock.t_next, max(error, 0.1)
        clock.frame += plan.frames
        clock.steps += 1
    else:
        clock.h = clock.step * max(0.9 * error**-power, 0.1 if error < 1e10 else 0.01)
        clock.rejected += 1
    if clock.t == clock.end:
        clock.status = DONE
    elif clock.h < 1e-15 * clock.t + 1e-300:
        clock.status = STUCK
