"""The individual checks of `verify`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from cnnsim import spice
from cnnsim.analysis.convergence.settling import Settling, approach
from cnnsim.analysis.convergence.verdicts import Stability
from cnnsim.analysis.edge_strength import strength
from cnnsim.analysis.verification import circuit_settling, whole_chip
from cnnsim.analysis.verification.circuit_settling import packed, peaks
from cnnsim.analysis.verification.window import Window, busiest
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.iterate import converge
from cnnsim.solvers.results import Run
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate
from cnnsim.spice.characterisation.network import Chips
from cnnsim.spice.designs import design_for_run

#: Allowed deviations, relative to the peak.
AT_REST, IN_TRANSIENT = 1e-6, 1e-4
TRANSISTORS_AT_REST = 0.05
TABLES_AT_REST, TABLES_IN_TRANSIENT = 0.003, 0.01
# A default window's longest side, and the most weights that ngspice can simulate in a few seconds.
_DEFAULT_WINDOW, _DEFAULT_TRANSISTOR_WINDOW = (24, 12_000), (6, 400)


class Check(NamedTuple):
    """One comparison. `deviation` and `tolerance` are relative to the peak, or are counts of cells."""

    name: str
    status: Literal["passed", "failed", "not run"]
    detail: str
    deviation: float | None = None
    tolerance: float | None = None


def _judge(name: str, deviation: float, tolerance: float, detail: str) -> Check:
    return Check(name, "passed" if deviation <= tolerance else "failed", detail, deviation, tolerance)


def compare(name: str, ours: Array, theirs: Array, tolerance: float, scale: Array, detail: str) -> Check:
    """Compare packed states, after any leading axes, relative to each state's `scale`."""
    return _judge(name, float((np.abs(ours - theirs) / scale).max()), tolerance, detail)


def _not_run(reason: str, *names: str) -> list[Check]:
    return [Check(name, "not run", reason) for name in names]


def compare_edges(name: str, net: Network, ours: Array, theirs: Array, scale: Array) -> Check:
    """Compare edge maps at one threshold, leaving out cells that lie within the allowed deviation of it."""
    first, second = strength(net, ours, scale[0, 0]), strength(net, theirs)
    decided = np.abs(first.values - first.threshold) >= 2 * AT_REST * first.peak
    edges = first.values > first.threshold
    wrong = int((decided & (edges != (second.values > first.threshold))).sum())
    detail = f"{wrong:,} of {edges.sum():,} edge cells differ; {(~decided).sum():,} ties left out"
    return _judge(name, wrong, 0, detail)


def integration(report: Stability, x0: Array) -> tuple[list[Check], Settling | None]:
    """Check that the equilibrium is stable, and that integration ends where `settle` says it does."""
    net, names = report.net, ("stability", "ODE vs equilibrium")
    if isinstance(report.end, NotSettled):
        failure = Check(names[0], "failed", f"{report.verdict}: {report.end.finding}")
        return [failure, *_not_run("there is no steady state", names[1])], None
    stable, detail = True, str(report.verdict)
    if report.verdict == "globally stable":
        detail += f" ({report.theorems[-1].name})"
    else:
        stable = report.local[0] == "locally stable"
        detail += f": {report.local[1]}"
    rest = net.pack(report.equilibrium)
    settling = approach(net, report.u, x0, rest, tolerance=0.01, depth=AT_REST / 100)
    route = f"integrated to t = {settling.t[-1]:.4g}{' s' * net.cell.physical}, against a direct solve"
    agreement = compare(names[1], net.pack(settling.state), rest, AT_REST, peaks(rest, x0), route)
    return [Check(names[0], "passed" if stable else "failed", detail), agreement], settling


def iteration(
    net: Network, u: Array, x0: Array, settling: Settling | None
) -> tuple[list[Check], Array | None]:
    """Check that the discrete-time iteration ends where the circuit does, and return its packed limit."""
    name, edges = "ODE vs iteration", "edges, ODE vs iteration"
    if settling is None:
        return _not_run("the circuit has no steady state", name, edges), None
    try:
        limit = converge(net, x0, u, AT_REST / 1000)
    except SimulationError as error:
        period, slow = getattr(error, "period", None), getattr(error, "reason", None) == "slow"
        detail = f"the iteration cycles with period {period}" if period else error.finding
        outcome = Check(name, "not run" if slow else "failed", f"{detail}, while the circuit settles")
        return [outcome, Check(edges, "not run", "the iteration has no limit")], None
    scale = peaks(ours := net.pack(settling.state), x0)
    agreement = compare(name, ours, limit.x, AT_REST, scale, f"{limit.steps:,} iterations")
    if agreement.status == "failed" and dynamics.residual(net, limit.x, u) < AT_REST:
        agreement = agreement._replace(detail="the iteration reaches another equilibrium, not the circuit's")
    return [agreement, compare_edges(edges, net, ours, limit.x, scale)], limit.x


def choose_window(net: Network, priority: Array, side: int | None, transistors: bool = False) -> Window:
    """The window of that `side`; by default the largest that ngspice finishes quickly."""
    longest, most = _DEFAULT_TRANSISTOR_WINDOW if transistors else _DEFAULT_WINDOW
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


def circuit(
    window: Window, u: Array, x0: Array, edit: Callable[[spice.Deck], object] | None
) -> tuple[list[Check], Circuit | None]:
    """Check that ngspice gives the same transient and the same steady state on the window."""
    names = ("ODE vs ngspice, transient", "ODE vs ngspice, at rest", "edges, ODE vs ngspice")
    net, input, x0 = window.net, window.take(u), x0[:, window.cells]
    u, start = net.per_cell(input, "input"), net.unpack(x0.copy())
    try:
        rest = net.pack(settle(net, input, x0=start).state)
        t_end, rests = float(approach(net, u, x0, rest, tolerance=0.01, depth=1e-8).t[-1]), True
    except NotSettled:
        t_end, rests = 0.0, False
    # An oscillation drifts in phase, so it is compared over a few time constants only.
    t_end = t_end or 10 / (dynamics.fastest_rate(net, x0, u) or 1)
    times = np.unique(np.r_[np.linspace(0, t_end, 101), t_end * np.geomspace(1e-4, 0.99, 200)])
    try:
        ours = simulate(net, input, t_end, x0=start, t_eval=times, rtol=1e-10)
    except SimulationError as error:
        return _not_run(error.finding, *names), None
    deck = spice.netlist(net, input, t_end, x0=start)
    if edit:
        edit(deck)
    try:
        theirs = _run_ngspice(deck, ours)
    except (spice.NgspiceMissing, SimulationError) as error:
        missing = isinstance(error, spice.NgspiceMissing)
        first = Check(names[0], "not run" if missing else "failed", str(error))
        others = _not_run("ngspice is not installed" if missing else "ngspice failed", *names[1:])
        return [first, *others], Circuit(window, deck, ours, None)

    a, b = packed(net, ours.state), packed(net, theirs.state)
    cells = "×".join(map(str, net.shape))
    checks = [compare(names[0], a, b, IN_TRANSIENT, peaks(a), f"{cells} cells at {len(times)} times")]
    if checks[0].status == "failed":
        checks[0] = checks[0]._replace(detail=f"ngspice ran at reltol {deck.options['reltol']:.0e}")
    if rests:
        detail = f"at t = {t_end:.4g}{' s' * net.cell.physical}"
        checks.append(compare(names[1], a[-1], b[-1], AT_REST, peaks(a), detail))
        checks.append(compare_edges(names[2], net, a[-1], b[-1], peaks(a)))
    else:
        checks += _not_run("the window has no stable steady state", *names[1:])
    return checks, Circuit(window, deck, ours, theirs)


def transistor_circuit(
    window: Window,
    u: Array,
    x0: Array,
    edit: Callable[[spice.Deck], object] | None,
    circuit: spice.Design | Mapping[str, Any],
    conditions: Mapping[str, Any],
) -> tuple[list[Check], Circuit | None]:
    """Check that the window's transistor circuit settles where the ODE does.

    `circuit` is a design, or the arguments with which to size one. The transient is not judged, because a
    real circuit's speed depends on its process corner, temperature and supply.
    """
    name, net, input = "ODE vs ngspice, at rest", window.net, window.take(u)
    start = net.unpack(x0[:, window.cells])
    try:
        lengths = circuit_settling.run_lengths(net, input, start)
    except NotSettled:
        return [Check(name, "not run", "the window has no stable steady state")], None
    if not isinstance(circuit, spice.Design):
        circuit = design_for_run(net, input, lengths[0], x0=start, **circuit)
    design = circuit.at(**conditions)
    try:
        deck, theirs, settled, _ = circuit_settling.run_to_rest(design, input, lengths, x0=start, edit=edit)
    except spice.NgspiceMissing:
        raise
    except SimulationError as error:
        return [Check(name, "failed", str(error))], None
    ours = simulate(net, input, theirs.t[-1], x0=start, t_eval=theirs.t)
    record = Circuit(window, deck, ours, theirs, design)
    if settled is None:
        return [Check(name, "failed", f"{design!r} is still moving at t = {theirs.t[-1]:g}")], record
    off, worst = (circuit_settling.error(net, ours.state[k:], theirs.state[k:]) for k in (-1, 0))
    return [_judge(name, off, TRANSISTORS_AT_REST, f"{design!r}, {worst:.1%} off in the transient")], record


def tables(chips: Chips, window: Circuit, u: Array, x0: Array) -> tuple[list[Check], Circuit]:
    """Check that the tables give the transient that ngspice gave for the transistors of the `window`."""
    names, net = ("tables vs ngspice, transient", "tables vs ngspice, at rest"), window.window.net
    assert window.design
    assert window.theirs
    array, t = chips.of_window(window.design).network(window.design.seed), window.theirs.t
    start = net.unpack(x0[:, window.window.cells])
    try:
        run = simulate(array, window.window.take(u), t[-1], x0=start, t_eval=t)
    except SimulationError as error:
        return [Check(names[0], "failed", str(error)), *_not_run("the run failed", names[1])], window
    run = dataclasses.replace(window.theirs, state=whole_chip.ideal_states(net, run.state))
    a, b = packed(net, run.state), packed(net, window.theirs.state)
    cells = "×".join(map(str, net.topology.layout))
    return [
        compare(names[0], a, b, TABLES_IN_TRANSIENT, peaks(b), f"{cells} cells at {len(t)} times"),
        compare(names[1], a[-1], b[-1], TABLES_AT_REST, peaks(b), f"at t = {t[-1]:.4g}"),
    ], window._replace(tables=run)


def chip(
    design: spice.Design, chips: Chips, ideal: Stability, settling: Settling | None, limit: Array | None
) -> tuple[list[Check], whole_chip.WholeChip | None]:
    """Check that the whole array is stable, and rests near the ODE and the iteration's `limit`."""
    net, names = ideal.net, ("chip stability", "chip vs ODE, at rest", "chip vs iteration")
    if ideal.equilibrium is None or settling is None:
        return _not_run("the ideal array has no steady state", *names), None
    try:
        found = whole_chip.run_whole(design, chips, ideal, settling.time)
    except SimulationError as error:
        return [Check(names[0], "failed", str(error)), *_not_run("it has no steady state", *names[1:])], None
    verdict, evidence = found.stability.local
    status: Any = {"locally stable": "passed", "undecided": "not run"}.get(verdict, "failed")
    results = [Check(names[0], status, f"{verdict}: {evidence}")]
    references = ideal.equilibrium, None if limit is None else net.unpack(limit.copy())
    details = f"{found.transient_error:.1%} off in the transient", "against its limit"
    for name, reference, detail in zip(names[1:], references, details, strict=True):
        if reference is None:
            results += _not_run("the iteration has no limit", name)
        else:
            off = circuit_settling.error(net, reference[None], found.state[None])
            results.append(
                _judge(name, off, TRANSISTORS_AT_REST, f"the worst of {net.size:,} cells, {detail}")
            )
    return results, found


def _run_ngspice(deck: spice.Deck, ours: Run) -> Run:
    """Run `deck`, tightening ``reltol`` while that helps: errors grow near the border between two basins."""
    swing, before = np.abs(ours.state - ours.state[0]).max(), np.inf
    for remaining in (2, 1, 0):
        theirs = deck.run(ours.t)
        gap = np.abs(theirs.state - ours.state).max()
        if gap <= IN_TRANSIENT / 2 * swing or gap > before / 2 or not remaining:
            break
        before, deck.options["reltol"] = gap, float(deck.options["reltol"]) / 100
    return theirs
