"""The checks of `verify` on the equation: against its equilibrium, its iteration and its netlist."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cnnsim import spice
from cnnsim.analysis.convergence.settling import Settling
from cnnsim.analysis.convergence.verdicts import Stability
from cnnsim.analysis.edge_strength import strength
from cnnsim.analysis.verification import motion
from cnnsim.analysis.verification.circuit_settling import packed, peaks
from cnnsim.analysis.verification.outcome import (
    AT_REST,
    IN_TRANSIENT,
    Check,
    compare,
    judge,
    not_run,
)
from cnnsim.analysis.verification.problem import Problem
from cnnsim.analysis.verification.window import Window, busiest
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics, structure
from cnnsim.model.distributions import UniformDelay
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.iterate import converge
from cnnsim.solvers.results import Run
from cnnsim.solvers.steady.phases import Locked
from cnnsim.solvers.steady.waveforms import Orbit
from cnnsim.spice.export import LEAST_RELTOL

# A default window's longest side, and the most weights that ngspice can simulate in a few seconds.
_DEFAULT_WINDOW, _DEFAULT_TRANSISTOR_WINDOW = (24, 12_000), (6, 400)
# A run that keeps moving, or has delay lines, takes many more steps.
_DEFAULT_MOVING_WINDOW = (6, 600)


def compare_edges(
    name: str, net: Network, ours: Array, theirs: Array, scale: Array, limit: float = AT_REST
) -> Check:
    """Compare edge maps at one threshold, leaving out cells that lie within the allowed deviation of it."""
    first, second = strength(net, ours, scale[0, 0]), strength(net, theirs)
    decided = np.abs(first.values - first.threshold) >= 2 * limit * first.peak
    edges = first.values > first.threshold
    wrong = int((decided & (edges != (second.values > first.threshold))).sum())
    detail = f"{wrong:,} of {edges.sum():,} edge cells differ; {(~decided).sum():,} ties left out"
    return judge(name, wrong, 0, detail)


def integration(problem: Problem, report: Stability, oscillates: bool) -> tuple[list[Check], Settling | None]:
    """Check that the run ends as expected, and that integration ends where `settle` says it does."""
    net, names, end = report.net, ("stability", "ODE vs equilibrium"), report.end
    if problem.varies:
        return motion.varying(problem, report, oscillates), None
    if isinstance(end, NotSettled) and isinstance(end.motion, Locked) and end.reason == "oscillates":
        return motion.locking(problem, report, end.motion), None
    if oscillates and (report.oscillation or isinstance(end, NotSettled)):
        return [motion.oscillation(report)], None
    if isinstance(end, NotSettled):
        hint = '; if that is intended, expect "oscillation"' * (end.reason == "oscillates")
        failure = Check(names[0], "failed", f"{report.verdict}: {end.finding}{hint}")
        return [failure, *not_run("there is no steady state", names[1])], None
    rest = net.pack(report.equilibrium)
    settling = problem.approach(rest, AT_REST / 100)
    route = f"integrated to t = {settling.t[-1]:.4g}{' s' * net.cell.physical}, against a direct solve"
    first = motion.oscillation(report) if oscillates else _stability(problem, report, rest)
    return [first, judge(names[1], float(settling.distance[-1]), AT_REST, route)], settling


def _stability(problem: Problem, report: Stability, rest: Array) -> Check:
    """Check the packed equilibrium `rest`. If no theorem or eigenvalue decides, disturb it."""
    if report.verdict == "globally stable":
        return Check("stability", "passed", f"{report.verdict} ({report.theorems[-1].name})")
    verdict, detail = report.local[0], f"{report.verdict}: {report.local[1]}"
    if verdict != "undecided":
        return Check("stability", "passed" if verdict == "locally stable" else "failed", detail)
    scale = problem.scale(rest, problem.x0, *problem.past_samples())
    for sign in (1, -1):
        near = motion.disturbed(dataclasses.replace(problem, history=None), rest, scale, sign)
        try:
            moved = np.abs(dynamics.offset(problem.net, problem.net.pack(near.settle(True).state), rest))
        except NotSettled as error:
            status: Any = "info" if error.reason == "slow" else "failed"
            return Check("stability", status, f"{detail}; after a small disturbance {error.finding}")
        if (moved / scale).max() > motion.GROWTH * motion.DISTURBANCE:
            return Check("stability", "failed", f"{detail}; after a small disturbance it rests elsewhere")
    return Check("stability", "passed", f"{detail}; after small disturbances it rests nearby")


def _has_discrete_equivalent(net: Network) -> bool:
    """Whether the cell has the shunting form, for which the theses give the iteration."""
    form = structure.coupled_form(net.cell.nominal.equation)
    return form is not None and all(gain == 0 for gain in form.gains)


def iteration(problem: Problem, settling: Settling | None) -> tuple[list[Check], Array | None]:
    """Check that the discrete-time iteration ends where the circuit does, and return its packed limit.

    For a cell that has no discrete-time equivalent in the theses, a difference is only information.
    """
    net, u, x0, names = problem.net, problem.u, problem.x0, ("ODE vs iteration", "edges, ODE vs iteration")
    if settling is None:
        return not_run("the circuit has no steady state", *names), None
    if net.delays or net.limits or net.cell.equation.angles:
        return not_run("the iteration does not cover delays, limits or angles", *names), None
    found, limit = _iterated(net, u, x0, net.pack(settling.state), *names)
    if _has_discrete_equivalent(net) or all(check.status != "failed" for check in found):
        return found, limit
    remark = "; this says nothing about the circuit, as the iteration is equivalent only for shunting cells"
    return [Check(names[0], "info", found[0].detail + remark), *not_run("they differ", names[1])], None


def _iterated(
    net: Network, u: Array, x0: Array, ours: Array, name: str, edges: str
) -> tuple[list[Check], Array | None]:
    try:
        limit = converge(net, x0, u, AT_REST / 1000)
    except SimulationError as error:
        period, slow = getattr(error, "period", None), getattr(error, "reason", None) == "slow"
        detail = f"the iteration cycles with period {period}" if period else error.finding
        outcome = Check(name, "not run" if slow else "failed", f"{detail}, while the circuit settles")
        return [outcome, Check(edges, "not run", "the iteration has no limit")], None
    scale = peaks(ours, x0)
    agreement = compare(name, ours, limit.x, AT_REST, scale, f"{limit.steps:,} iterations")
    if agreement.status == "failed" and dynamics.residual(net, limit.x, u) < AT_REST:
        agreement = agreement._replace(detail="the iteration reaches another equilibrium, not the circuit's")
    return [agreement, compare_edges(edges, net, ours, limit.x, scale)], limit.x


def choose_window(
    net: Network, priority: Array, side: int | None, transistors: bool = False, moving: bool = False
) -> Window:
    """The window of that `side`; by default the largest that ngspice finishes quickly."""
    longest, most = _DEFAULT_MOVING_WINDOW if moving or net.delays else _DEFAULT_WINDOW
    longest, most = _DEFAULT_TRANSISTOR_WINDOW if transistors else (longest, most)
    for length in [side] if side else range(longest, 0, -2):
        window = busiest(net, priority, length)
        try:
            spice.check_size(window.net)
        except ValueError as error:
            if side:
                raise ValueError(f"window {side}: {error}") from None
            continue
        if side or sum(weights.matrix.nnz for weights in window.net.weights.values()) <= most:
            break
    return window


class Circuit(NamedTuple):
    """A window's netlist, and its transient by cnnsim and, if that ran, by ngspice."""

    window: Window
    deck: spice.Deck
    ours: Run
    theirs: Run | None
    design: spice.Design | None = None
    #: The same transient on the tables of the whole chip.
    tables: Run | None = None
    #: The time up to which the transients are compared.
    compared: float = np.inf


class _Plan(NamedTuple):
    """How a window's run is compared with ngspice's."""

    #: The transient is judged up to this time.
    t_end: float
    #: The checks of how the run ends, from the times and both simulators' packed frames.
    ending: Callable[[Array, Array, Array], list[Check]]
    #: The further times that those checks need.
    late: Array = np.empty(0)
    rests: bool = False


_AT_REST = "ODE vs ngspice, at rest", "edges, ODE vs ngspice"


def _plan(part: Problem, oscillates: bool) -> _Plan:
    """Follow the window by cnnsim, to see how it ends and how long that takes."""
    net = part.net

    def cycle(t_end: float, period: float | None) -> _Plan:
        found = motion.find_cycle(part, period)
        late = found.times if found else np.empty(0)
        return _Plan(t_end, lambda t, _, b: motion.compare_cycles(part, found, t, b), late)

    def locks(t: Array, a: Array, b: Array) -> list[Check]:
        return motion.compare_locks("ODE vs ngspice", part, locked, late, b[t.searchsorted(late)])

    def rests(t: Array, a: Array, b: Array) -> list[Check]:
        detail, scale = f"at t = {t[-1]:.4g}{' s' * net.cell.physical}", part.scale(a)
        # The circuit of a uniform delay is a running integral, which keeps the errors of the transient.
        limit = IN_TRANSIENT if any(isinstance(d, UniformDelay) for d in net.delays.values()) else AT_REST
        found = compare(_AT_REST[0], a[-1], b[-1], limit, scale, detail)
        return [found, compare_edges(_AT_REST[1], net, a[-1], b[-1], scale, limit)]

    if part.t_end:
        return cycle(part.t_end, None) if oscillates else _Plan(part.t_end, lambda *_: [])
    try:
        t_end = float(part.approach(net.pack(part.settle().state), 1e-8).t[-1])
        return _Plan(t_end or part.opening, rests, rests=True)
    except NotSettled as error:
        # An oscillation drifts in phase, so its transient is compared over a few time constants only.
        if isinstance(locked := error.motion, Locked) and error.reason == "oscillates":
            late = motion.run_to_lock(part, locked)[0]
            return _Plan(part.opening, locks, late)
        if oscillates and isinstance(error.motion, Orbit):
            return cycle(part.opening, error.motion.period)
        return _Plan(part.opening, lambda *_: not_run("the window has no stable steady state", *_AT_REST))


def circuit(
    problem: Problem, window: Window, oscillates: bool, edit: Callable[[spice.Deck], object] | None
) -> tuple[list[Check], Circuit | None]:
    """Check that ngspice gives the same transient on the window, and the same steady state or oscillation."""
    name, part, net = "ODE vs ngspice, transient", problem.part(window), window.net
    ending = () if problem.varies or oscillates else _AT_REST
    try:
        plan = _plan(part, oscillates)
        early = np.r_[np.linspace(0, 1, 101 if plan.rests else 401), np.geomspace(1e-4, 0.99, 200)]
        # The frames in between serve only the figure.
        between = np.linspace(0, plan.late[0], 1000, endpoint=False) if plan.late.size else plan.late
        times = np.unique(np.r_[plan.t_end * early, between, plan.late])
        ours = part.run(times, 1e-10)
        a, count = packed(net, ours.state), int(times.searchsorted(plan.t_end, "right"))
        count = count if plan.rests else motion.predictable(part, times[:count], a[:count])
        if count < len(times) and not plan.late.size:
            ours = part.run(times := times[:count], 1e-10)
    except SimulationError as error:
        return not_run(error.finding, name, *ending), None
    try:
        deck = part.netlist(times[-1])
    except ValueError as error:
        if not net.delays:
            raise
        return not_run(f"the delay lines cannot be built: {error}", name, *ending), None
    if edit:
        edit(deck)
    detail = f"{'×'.join(map(str, net.shape))} cells at {count} times"
    detail += "" if plan.rests else f", to t = {motion.seconds(net, times[count - 1])}"

    def judged(theirs: Run) -> list[Check]:
        b = packed(net, theirs.state)
        first = compare(name, a[:count], b[:count], IN_TRANSIENT, part.scale(a[:count]), detail)
        if first.status == "failed":
            first = first._replace(detail=f"ngspice ran at reltol {deck.options['reltol']:.0e}")
        return [first, *plan.ending(times, a, b)]

    try:
        checks, theirs = _run_ngspice(deck, times, judged)
    except (spice.NgspiceMissing, SimulationError) as error:
        missing = isinstance(error, spice.NgspiceMissing)
        first = Check(name, "not run" if missing else "failed", str(error))
        others = not_run("ngspice is not installed" if missing else "ngspice failed", *ending)
        return [first, *others], Circuit(window, deck, ours, None)
    if oscillates and plan.rests:
        checks += not_run(
            "the window alone does not oscillate; try a larger window", "ODE vs ngspice, period"
        )
    return checks, Circuit(window, deck, ours, theirs, compared=times[count - 1])


def _run_ngspice(
    deck: spice.Deck, times: Array, judged: Callable[[Run], list[Check]]
) -> tuple[list[Check], Run]:
    """Run `deck`, tightening ``reltol`` while that helps: errors grow near the border between two basins."""
    before = np.inf
    for remaining in (2, 1, 0):
        checks = judged(theirs := deck.run(times))
        share = max((check.deviation or 0) / check.tolerance for check in checks if check.tolerance)
        reltol = float(deck.options["reltol"])
        if share <= 0.5 or share > before / 2 or not remaining or reltol <= LEAST_RELTOL:
            break
        before, deck.options["reltol"] = share, max(reltol / 100, LEAST_RELTOL)
    return checks, theirs
