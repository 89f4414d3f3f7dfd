"""The checks of `verify` on transistor circuits: a window in ngspice, and the whole chip on tables."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cnnsim import spice
from cnnsim.analysis.convergence.settling import Settling
from cnnsim.analysis.convergence.verdicts import Stability
from cnnsim.analysis.verification import circuit_settling, motion, whole_chip
from cnnsim.analysis.verification.checks import Circuit
from cnnsim.analysis.verification.circuit_settling import packed, peaks
from cnnsim.analysis.verification.outcome import (
    TABLES_AT_REST,
    TABLES_IN_TRANSIENT,
    TRANSISTORS_AT_REST,
    Check,
    compare,
    judge,
    not_run,
)
from cnnsim.analysis.verification.problem import Problem
from cnnsim.analysis.verification.window import Window
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model.values import Array
from cnnsim.solvers.simulate import simulate
from cnnsim.solvers.steady.waveforms import measure_orbit
from cnnsim.spice.characterisation.network import Chips
from cnnsim.spice.designs import design_for_run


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
    return [judge(name, off, TRANSISTORS_AT_REST, f"{design!r}, {worst:.1%} off in the transient")], record


def transistor_oscillator(
    problem: Problem,
    window: Window,
    edit: Callable[[spice.Deck], object] | None,
    circuit: spice.Design | Mapping[str, Any],
    conditions: Mapping[str, Any],
) -> tuple[list[Check], Circuit | None]:
    """Check that the window's transistor circuit oscillates, with the amplitude of the ODE's outputs.

    The period is not judged, for the reason given at `transistor_circuit`.
    """
    names, part, net = (
        ("ODE vs ngspice, amplitude", "ODE vs ngspice, period"),
        problem.part(window),
        window.net,
    )
    found = part.stability(part.start).oscillation
    if not found or not (cycle := motion.find_cycle(part, found.period)):
        return not_run("the window alone has no cycle; try a larger window", *names), None
    # This leaves room for a circuit that is three times as slow.
    times = np.linspace(0, 3 * cycle.times[-1], 3 * len(cycle.times))
    if not isinstance(circuit, spice.Design):
        circuit = design_for_run(net, part.input, times[-1], x0=part.start, **circuit)
    deck = spice.netlist(design := circuit.at(**conditions), part.input, times[-1], x0=part.start)
    if edit:
        edit(deck)
    try:
        runs = part.run(times, 1e-7), deck.run(times)
    except SimulationError as error:
        return [Check(names[0], "failed", str(error)), *not_run("ngspice failed", names[1])], None
    record, late = Circuit(window, deck, *runs, design), times > times[-1] / 2
    ours, theirs = (measure_orbit(times[late], net.output(run.state[late])) for run in runs)
    if not ours or not ours.period:
        return not_run("the outputs of the ODE do not swing", *names), record
    if not theirs or not theirs.period:
        failure = Check(names[0], "failed", f"{design!r} has no cycle by t = {times[-1]:g}")
        return [failure, *not_run("ngspice has no cycle", names[1])], record
    off = float(np.abs(theirs.amplitude - ours.amplitude).max() / ours.amplitude.max())
    periods = f"{motion.seconds(net, theirs.period)}, and {motion.seconds(net, ours.period)} in the ODE"
    return [judge(names[0], off, TRANSISTORS_AT_REST, repr(design)), Check(names[1], "info", periods)], record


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
        return [Check(names[0], "failed", str(error)), *not_run("the run failed", names[1])], window
    run = dataclasses.replace(window.theirs, state=whole_chip.ideal_states(net, run.state))
    # The start is left out: a cell that stores a logarithm begins at its dark level, where ngspice shows 0.
    a, b = packed(net, run.state[1:]), packed(net, window.theirs.state[1:])
    cells = "×".join(map(str, net.topology.layout))
    return [
        compare(names[0], a, b, TABLES_IN_TRANSIENT, peaks(b), f"{cells} cells at {len(a)} times"),
        compare(names[1], a[-1], b[-1], TABLES_AT_REST, peaks(b), f"at t = {t[-1]:.4g}"),
    ], window._replace(tables=run)


def chip(
    design: spice.Design, chips: Chips, ideal: Stability, settling: Settling | None, limit: Array | None
) -> tuple[list[Check], whole_chip.WholeChip | None]:
    """Check that the whole array is stable, and rests near the ODE and the iteration's `limit`."""
    net, names = ideal.net, ("chip stability", "chip vs ODE, at rest", "chip vs iteration")
    if ideal.equilibrium is None or settling is None:
        return not_run("the ideal array has no steady state", *names), None
    try:
        found = whole_chip.run_whole(design, chips, ideal, settling.time)
    except SimulationError as error:
        return [Check(names[0], "failed", str(error)), *not_run("it has no steady state", *names[1:])], None
    verdict, evidence = found.stability.local
    status: Any = {"locally stable": "passed", "undecided": "not run"}.get(verdict, "failed")
    results = [Check(names[0], status, f"{verdict}: {evidence}")]
    references = ideal.equilibrium, None if limit is None else net.unpack(limit.copy())
    details = f"{found.transient_error:.1%} off in the transient", "against its limit"
    for name, reference, detail in zip(names[1:], references, details, strict=True):
        if reference is None:
            results += not_run("the iteration has no limit", name)
        else:
            off = circuit_settling.error(net, reference[None], found.state[None])
            results.append(
                judge(name, off, TRANSISTORS_AT_REST, f"the worst of {net.size:,} cells, {detail}")
            )
    if design.adc:
        exact = net.output(ideal.equilibrium)
        off = np.abs(found.output - exact).max() / (np.abs(exact).max() or 1)
        detail = (
            f"after the {design.adc.bits}-bit converter, the worst output is {off:.1%} of peak from the ODE's"
        )
        results.append(Check("chip output vs ODE", "info", detail))
    return results, found
