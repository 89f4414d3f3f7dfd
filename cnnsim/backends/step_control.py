"""Adaptive step size control, for every method and back end.

These functions run as they are in Python, and Numba compiles them into the CPU back end's own loop, where
`control` is a record with the same fields. So they use scalar arithmetic only.
"""

import math
from dataclasses import dataclass
from typing import Any

#: A step that would pass more frames than this is cut short.
MOST_FRAMES = 4096
#: An error that shortens a step about fourfold, for a step in which an inner iteration failed.
FAILED = 400.0


@dataclass(slots=True)
class StepControl:
    """The tolerances of a run, and how far it has come."""

    rtol: float
    #: Without it, a cell's error is relative to its value plus its recent size, which counts up to `share` of
    #: the array's peak, plus `least` times that peak.
    atol: float = 0.0
    least: float = 0.0
    share: float = 0.0
    max_step: float = math.inf
    #: One over the order of the error estimate.
    power: float = 0.2
    #: The time reached, the time at which to stop next, and the step to try.
    t: float = 0.0
    end: float = 0.0
    h: float = 0.0
    last_error: float = 1.0
    steps: int = 0
    rejected: int = 0
    #: The next frame to write, the number of frames, and the most that one step may pass.
    frame: int = 0
    frame_count: int = 0
    frames_per_step: int = MOST_FRAMES


def next_step(control: Any, longest: float, times: Any) -> tuple[float, int]:
    """When the next step ends, and how many of the frames at `times` it passes."""
    h, left = min(control.h, control.max_step, longest), control.end - control.t
    end, frames = control.end if left <= h * (1 + 1e-9) else control.t + min(h, left / 2), 0
    while control.frame + frames < control.frame_count and times[control.frame + frames] <= end:
        frames += 1
        if frames == control.frames_per_step:
            return times[control.frame + frames - 1], frames
    return end, frames


def floor_and_cap(control: Any, highest: Any, h: float) -> tuple[Any, Any]:
    """The terms of `error_scale` in a step of `h`, for a state whose peak so far is `highest`."""
    if control.atol:
        return control.atol / control.rtol + 0 * highest, 0 * highest
    # A cell that has been zero so far has no scale of its own, and every step across a jump would be
    # rejected. So the shortest steps are measured against the array's peak.
    return (control.share if h < 1e-12 * control.t else control.least) * highest, control.share * highest


def state_error(relative: float, absolute: float, peak: float, floor: float, unit: float) -> float:
    """The relative error of one state, from its norms after a sweep."""
    if not absolute + peak < math.inf:
        return math.inf
    if not absolute:
        return 0.0
    if unit:
        return absolute / unit
    # A state that has been zero everywhere takes its scale from this step.
    return relative if floor else absolute / peak if peak else math.inf


def judge_step(control: Any, end: float, frames: int, error: float) -> bool:
    """Accept the step to `end` if its scaled `error` is at most 1, and size the next by PI control."""
    step, power = end - control.t, control.power
    if not error <= 1:
        control.h = step * (max(0.9 * error**-power, 0.1) if error < 1e10 else 0.01)
        control.rejected += 1
        return False
    growth = 0.9 * max(error, 1e-10) ** (-0.85 * power) * control.last_error ** (0.2 * power)
    # A step that was cut short to meet a time says little about the next.
    control.h = max(step * min(growth, 10.0), min(control.h, step * growth))
    control.t, control.last_error = end, max(error, 0.1)
    control.frame += frames
    control.steps += 1
    return True


def must_stop(control: Any) -> bool:
    """Whether the run has reached its `end`, or its step has shrunk below the resolution of time."""
    stop: bool = control.t >= control.end or control.h < 1e-15 * control.t + 1e-300
    return stop
