"""Transients within a time limit, their default length, and the same transient by other means."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from cnnsim.analysis.convergence.settling import approach
from cnnsim.analysis.verification.problem import Problem
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.interactive.setting import FEW_CELLS
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.parallel.interruption import checkpoint, watching
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.iterate import iterate
from cnnsim.solvers.results import Axes, Run, Stats
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate

# Checkpoints lie closer together than this, unless an equation is being compiled.
_LONGEST_GAP = 0.25
_PERIODS, _FEWEST_FRAMES = 10, 10
# In estimated microseconds of work per 64×64 cells. Above _LIVE_CELLS no run is quick, so none is shortened.
_QUICK_RUN, _SLOW_RUN, _LIVE_CELLS = 1.5e4, 5e5, 128**2


class OutOfTime(Exception):
    """A computation has used up its `time_limit`."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[list[float]]:
    """Raise `OutOfTime` in the block once this thread has computed for `seconds`, without compiling.

    It yields a list whose one entry is the simulated time last reached.
    """
    used, last, reached = 0.0, time.thread_time(), [0.0]

    def watch(t: float | None) -> None:
        nonlocal used, last
        now, reached[0] = time.thread_time(), t or reached[0]
        used, last = used + min(now - last, _LONGEST_GAP), now
        if used > seconds:
            raise OutOfTime("it takes too long to follow live")

    with watching(watch):
        yield reached


def limited_run(
    net: Network, input: Input, x0: Any, t_end: float, frames: int, seconds: float
) -> tuple[Run, Exception | None]:
    """The transient at up to `frames` even times, as far as it gets in `seconds`, and what stopped it."""
    times = np.linspace(0, t_end, frames)
    failure: Exception
    try:
        with time_limit(seconds) as reached:
            return simulate(net, input, t_end, x0=x0, t_eval=times), None
    except OutOfTime as error:
        failure = error
    except SimulationError as error:
        failure = SimulationError(error.finding)
    if len(times := times[times < reached[0]]) < _FEWEST_FRAMES:
        times = np.linspace(0, reached[0], frames, endpoint=False)
    if times[-1] > 0:
        with contextlib.suppress(SimulationError):
            return simulate(net, input, times[-1], x0=x0, t_eval=times), failure
    start = net.unpack(net.pack(x0))[None]
    source = net.at(0.0).output
    return Run(t=np.zeros(1), state=start, source=source, stats=Stats("none"), axes=Axes.of(net)), failure


def duration(net: Network, input: Input, x0: Any, seconds: float) -> float:
    """A round duration that shows `net` settle, blow up or oscillate a few times, found within `seconds`."""
    problem = Problem.of(net, input, x0, None, None)
    if problem.t_end:
        return problem.t_end
    length = 3 * problem.opening
    try:
        with time_limit(seconds) as reached:
            rest = net.pack(settle(net, input, x0=x0, allow_unstable=True).state)
            if not np.array_equal(rest, problem.x0):
                length = approach(net, problem.u, problem.x0, rest, 0.01, 0.003).time or length
    except NotSettled as error:
        if error.period:
            length = _PERIODS * error.period
        elif error.reason == "diverges":
            length = min(length, 1.25 * reached[0]) or length
    except (OutOfTime, SimulationError):
        pass
    return next(_round_lengths(length))


def _round_lengths(least: float) -> Iterator[float]:
    """Round numbers that rise from `least`."""
    for exponent in itertools.count(math.floor(math.log10(least))):
        yield from (t for k in (1, 1.5, 2, 3, 5, 7) if (t := float(f"{k}e{exponent}")) >= least)


def affordable(net: Network, input: Input, x0: Any, t_end: float) -> float:
    """`t_end`, or the length of a quick run if an array would take seconds to get there.

    The work is estimated from the number of steps, so that the answer is the same on every computer.
    """
    if not FEW_CELLS < net.size <= _LIVE_CELLS or (problem := Problem.of(net, input, x0, None, None)).varies:
        return t_end
    stepper, work, quick = Integrator(net, problem.u, problem.x0, rtol=1e-6), 0.0, t_end
    with contextlib.suppress(SimulationError):
        for end in itertools.takewhile(lambda t: t <= t_end, _round_lengths(t_end / 1000)):
            before = stepper.control.steps
            stepper.advance(end)
            work += (stepper.control.steps - before) * stepper.step_cost * min(1, 64**2 / net.size)
            if work > _SLOW_RUN:
                return quick
            quick = end if work <= _QUICK_RUN else quick
    return t_end


def iterates(net: Network, input: Any, x0: Any, steps: int) -> Array:
    """The start and the first `steps` of the discrete-time equivalent, or as many of them as are finite."""
    states = [net.unpack(net.pack(x0))]
    with contextlib.suppress(NotSettled):
        for _ in range(steps):
            checkpoint()
            states.append(iterate(net, input, 1, x0=states[-1]))
    return np.array(states)
