"""The checks of a network that keeps moving: it oscillates, is phase-locked, or varies in time."""

import dataclasses
from typing import NamedTuple

import numpy as np

from cnnsim.analysis.convergence.verdicts import Stability
from cnnsim.analysis.verification.circuit_settling import packed
from cnnsim.analysis.verification.outcome import (
    AT_REST,
    IN_AMPLITUDE,
    IN_PERIOD,
    IN_TRANSIENT,
    Check,
    compare,
    judge,
    not_run,
)
from cnnsim.analysis.verification.problem import Problem
from cnnsim.errors import BlowUp, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.steady import phases
from cnnsim.solvers.steady.waveforms import Orbit, measure_orbit

#: The size of a test disturbance, relative to the peak, and the growth from which a run counts as unstable.
DISTURBANCE, GROWTH = 1e-4, 100
# A cycle is measured on so many samples, over so many periods if its period is known.
_SAMPLES, _PERIODS = 5000, 5
# How often a run is doubled in length to reach a cycle, and a locked state.
_CYCLE_DOUBLINGS, _LOCK_DOUBLINGS = 8, 24
# The frames at which two runs of a whole array are compared.
_FRAMES = 33


def seconds(net: Network, t: float) -> str:
    """A time with its unit, if it has one."""
    return f"{t:.6g}{' s' * net.cell.physical}"


def disturbed(problem: Problem, x: Array, scale: Array, sign: int = 1) -> Problem:
    """`problem`, but from a random point near the packed state `x`. States that are all positive stay so."""
    noise = np.random.default_rng(0).uniform(-1, 1, x.shape)
    moved = x + sign * DISTURBANCE * scale * noise / np.abs(noise).max()
    moved = np.where((x >= 0).all(axis=1, keepdims=True), np.abs(moved), moved)
    return dataclasses.replace(problem, x0=problem.net.pack(problem.net.unpack(moved)))


def predictable(problem: Problem, times: Array, exact: Array) -> int:
    """How many of the `exact` frames come before the run has amplified a solver's errors past the limit.

    Beyond that, as in chaos, two correct simulators differ.
    """
    errors = (np.abs(problem.frames(times, 1e-6) - exact) / problem.scale(exact)).max(axis=(1, 2))
    return max(2, int(np.append(errors > IN_TRANSIENT, True).argmax()))


def _repeating(problem: Problem, frames: Array) -> Array:
    """The values of the packed `frames` that repeat on a cycle, although angles grow."""
    net = problem.net
    turns = phases.turns_freely(net.at(0.0), problem.x0, problem.u)
    return phases.on_circle(net, phases.relative(net, frames) if turns else frames)


class Cycle(NamedTuple):
    """The `times` at which a run is on its cycle, and the `orbit` that is measured there."""

    times: Array
    orbit: Orbit


def find_cycle(problem: Problem, period: float | None) -> Cycle | None:
    """Run for ever longer, until the amplitudes stay the same. None if the motion does not repeat.

    A run that varies is measured over the second half of its own length.
    """
    t_end, before = problem.t_end or (_PERIODS * period if period else 4 * problem.opening), None
    for _ in range(1 if problem.t_end else _CYCLE_DOUBLINGS):
        times = np.linspace(t_end - _PERIODS * period if period else t_end / 2, t_end, _SAMPLES)
        orbit = measure_orbit(times, _repeating(problem, problem.frames(times, 1e-9)))
        if orbit and (problem.t_end or (before and _amplitude_gap(orbit, before) < 10 * IN_AMPLITUDE)):
            return Cycle(times, orbit)
        t_end, before = 2 * t_end, orbit
    return None


def _amplitude_gap(ours: Orbit, theirs: Orbit) -> float:
    """The largest difference, relative to each state's largest amplitude, unless that state stands still."""
    scale = np.maximum(ours.amplitude, 1e-3 * np.abs(ours.mean)).max(axis=1, keepdims=True)
    return float((np.abs(theirs.amplitude - ours.amplitude) / np.where(scale > 0, scale, 1)).max())


def compare_cycles(problem: Problem, cycle: Cycle | None, t: Array, theirs: Array) -> list[Check]:
    """Compare the period and the amplitudes of `cycle` with those of ngspice's packed frames."""
    names = "ODE vs ngspice, period", "ODE vs ngspice, amplitude"
    if cycle is None:
        return not_run("the window's motion does not repeat within the run", *names)
    ours = cycle.orbit
    other = measure_orbit(cycle.times, _repeating(problem, theirs[t.searchsorted(cycle.times)]))
    assert ours.period
    period = f"the period is {seconds(problem.net, ours.period)}"
    if not other or not other.period:
        failure = Check(names[0], "failed", f"{period}, and ngspice's waveforms do not repeat")
        return [failure, *not_run("ngspice has no cycle", names[1])]
    amplitude = f"the largest amplitude is {ours.amplitude.max():.4g}"
    return [
        judge(names[0], abs(other.period / ours.period - 1), IN_PERIOD, period),
        judge(names[1], _amplitude_gap(ours, other), IN_AMPLITUDE, amplitude),
    ]


def _lock_gap(problem: Problem, ours: Array, theirs: Array) -> float:
    """How far apart packed states are, apart from a common rotation."""
    net = problem.net
    ours, theirs = phases.relative(net, ours), phases.relative(net, theirs)
    return float((np.abs(dynamics.offset(net, theirs, ours)) / problem.scale(problem.x0, ours)).max())


def _frequency(net: Network, times: Array, frames: Array) -> float:
    """How fast the first angle turns between the first frame and the last."""
    return float((frames[-1] - frames[0])[net.cell.equation.angles[0], 0] / (times[-1] - times[0]))


def run_to_lock(problem: Problem, locked: phases.Locked) -> tuple[Array, Array]:
    """Two times by which the run has reached the `locked` state or stopped short, and its frames then."""
    t_end = problem.opening
    for _ in range(_LOCK_DOUBLINGS):
        frames = problem.frames(times := np.array([0.7, 1]) * t_end, 1e-11)
        if min(_lock_gap(problem, x, frames) for x in (locked.x, frames[0])) < AT_REST / 30:
            break
        t_end *= 2
    return times, frames


def compare_locks(route: str, problem: Problem, ours: phases.Locked, t: Array, theirs: Array) -> list[Check]:
    """Compare a locked state with the packed frames of another `route`, at the times of `run_to_lock`."""
    error = abs(_frequency(problem.net, t, theirs) - ours.frequency)
    # The phases are only known to within their limit, which bounds how well a slow rotation can be timed.
    error /= max(abs(ours.frequency), 2 / (t[-1] - t[0]))
    when = f"at t = {seconds(problem.net, t[-1])}"
    return [
        judge(f"{route}, phases", _lock_gap(problem, ours.x, theirs[-1]), AT_REST, when),
        judge(f"{route}, frequency", error, AT_REST, f"the frequency is {ours.frequency:.8g}"),
    ]


def locking(problem: Problem, report: Stability, locked: phases.Locked) -> list[Check]:
    """Check that a `locked` state is stable, and that plain integration reaches it."""
    verdict, evidence = report.local
    stable = Check("stability", "passed" if verdict == "phase-locked" else "info", f"{verdict}: {evidence}")
    return [stable, *compare_locks("ODE vs lock", problem, locked, *run_to_lock(problem, locked))]


def oscillation(report: Stability) -> Check:
    """Check that a network with constant values oscillates, as the user expects."""
    verdict, evidence = report.local
    if report.oscillation:
        return Check("oscillation", "passed", evidence)
    return Check("oscillation", "failed", f"one is expected, but the run is {verdict}: {evidence}")


def varying(problem: Problem, report: Stability, oscillates: bool) -> list[Check]:
    """Check that a run that varies is stable or else `oscillates`, and that SciPy's solver agrees with it."""
    assert problem.t_end
    net, names = problem.net, ("oscillation" if oscillates else "stability", "ODE vs SciPy")
    times = np.linspace(0, problem.t_end, _FRAMES)
    try:
        run = problem.run(times, 1e-9)
        ours = packed(net, run.state)
        first = _keeps_swinging(problem) if oscillates else _forgets(problem, report, times, ours)
    except SimulationError as error:
        verdict = "diverging: " if isinstance(error, BlowUp) else ""
        return [Check(names[0], "failed", verdict + error.finding), *not_run("the run failed", names[1])]
    count = predictable(problem, times, ours)
    method = "Radau" if "then" in run.stats.method else "RK45"
    try:
        theirs = problem.frames(times[:count], 1e-8, method)
    except SimulationError as error:
        return [first, *not_run(f"{method}: {error.finding}", names[1])]
    detail = f"by {method}, to t = {seconds(net, times[count - 1])}"
    return [first, compare(names[1], ours[:count], theirs, IN_TRANSIENT, problem.scale(ours), detail)]


def _forgets(problem: Problem, report: Stability, times: Array, ours: Array) -> Check:
    """Check by a theorem, or else by a second run, that a disturbance of the start does not grow."""
    if report.proven:
        return Check("stability", "passed", f"{report.verdict} ({report.theorems[-1].name})")
    scale = problem.scale(ours)
    other = disturbed(problem, problem.x0, scale).frames(times, 1e-9)[-1]
    growth = float((np.abs(other - ours[-1]) / scale).max()) / DISTURBANCE
    detail = f"no theorem applies; by t = {seconds(problem.net, times[-1])} a disturbance of the start"
    if growth > GROWTH:
        return Check("stability", "failed", f"{detail} grows {growth:.3g} times")
    return Check("stability", "passed" if growth < 0.5 else "info", f"{detail} is {growth:.2g} of its size")


def _keeps_swinging(problem: Problem) -> Check:
    """Check that some state still swings to and fro in the second half of the run, as much at its end."""
    assert problem.t_end
    # No period can alias times that are unevenly spaced.
    late = _repeating(problem, problem.frames(problem.t_end * np.geomspace(0.5, 1, 65), 1e-7))
    before, after = np.ptp(late[:33], axis=0), np.ptp(late[32:], axis=0)
    turns = np.abs(np.diff(late, axis=0)).sum(axis=0) > 1.5 * np.ptp(late, axis=0)
    lasting = turns & (after > 0.5 * before) & (after > 1e-4 * np.abs(late).max(axis=(0, 2))[:, None])
    when = f"at t = {seconds(problem.net, problem.t_end)}"
    if not lasting.any():
        return Check(
            "oscillation", "failed", f"one is expected, but no state swings {when}; try a later t_end"
        )
    return Check("oscillation", "passed", f"it still swings {when}, by up to {after[lasting].max():.4g}")
