"""`verify`, and the report that it returns."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import spice
from cnnsim.analysis.convergence.settling import Settling
from cnnsim.analysis.convergence.verdicts import Stability
from cnnsim.analysis.edge_strength import edge_map
from cnnsim.analysis.verification import checks, circuit_settling, transistor_checks, whole_chip
from cnnsim.analysis.verification.checks import Circuit
from cnnsim.analysis.verification.outcome import IN_TRANSIENT, TABLES_IN_TRANSIENT, TRANSISTORS_AT_REST, Check
from cnnsim.analysis.verification.problem import Problem
from cnnsim.analysis.verification.whole_chip import WholeChip
from cnnsim.analysis.verification.window import Window
from cnnsim.errors import SimulationError
from cnnsim.io.atomic import SUMMARY, PathLike, Writers, save_folder
from cnnsim.io.images import write_image
from cnnsim.io.parsing import known
from cnnsim.model.inputs import Input, constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count
from cnnsim.solvers.results import SteadyState
from cnnsim.spice.designs import design_for_run, network_of, require_fixed

FORMAT, SUMMARY_VERSION = "cnnsim verification", 1
#: What `Verification.save` may write.
FILES = (SUMMARY, "figure.png", "netlist.cir", "steady-state.npz", "edges.png")
#: What it may add for a transistor circuit.
CHIP_FILES = ("chip-state.npy", "chip-edges.png")
EXPECTED = ("rest", "oscillation")


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """The result of `verify`. An attribute that could not be computed is None.

    Attributes
    ----------
    checks
        Each comparison, with its `name`, `status`, `detail`, `deviation` and `tolerance`.
    stability, settling, edges
        The results of `analysis.stability`, `analysis.settling_time` and `analysis.edge_map`.
    circuit
        The window's netlist, and its transient in both simulators.
    chip
        The whole array on its characterised devices: its `state`, `edges`, `stability` and `settling`.
    power_per_cell
        An estimate of the mean watts that a cell of the `chip` draws at rest. It is measured in ngspice on a
        few cells, whose inputs are evenly spaced quantiles of the whole input.
    expect, t_end
        What the run was expected to do, and its length if the network or its input varies in time.
    """

    checks: tuple[Check, ...]
    stability: Stability
    settling: Settling | None
    edges: Array | None
    circuit: Circuit | None
    chip: WholeChip | None = None
    power_per_cell: float | None = None
    expect: str = "rest"
    t_end: float | None = None

    def _with(self, more: list[Check], **results: Any) -> "Verification":
        return replace(self, checks=(*self.checks, *more), **results)

    @property
    def passed(self) -> bool:
        """Whether no check failed. One that was not run, or is only information, does not count."""
        return all(check.status != "failed" for check in self.checks)

    def summary(self) -> dict[str, Any]:
        """The results as a dictionary that can be written as JSON."""
        net, end, settling, circuit = self.stability.net, self.stability.end, self.settling, self.circuit
        seconds = 1.0 if net.cell.physical else circuit and circuit.deck.scaling.seconds
        design = circuit.design if circuit else None
        if design:
            seconds = design.seconds
        box, swing = circuit and circuit.window.box, self.stability.oscillation
        return {
            "format": FORMAT,
            "version": SUMMARY_VERSION,
            "passed": self.passed,
            "network": repr(net),
            "checks": [check._asdict() for check in self.checks],
            "verdict": self.stability.verdict,
            "reason": self.stability.reason,
            "error_bound": end.error_bound if isinstance(end, SteadyState) else None,
            "settling_time": settling and settling.time,
            "settling_seconds": settling.time * seconds if settling and seconds else None,
            "edge_cells": None if self.edges is None else int(self.edges.sum()),
            "window": box and [[part.start, part.stop] for part in box],
            "design": design and repr(design),
            "chip": self._chip_summary(),
            "expect": self.expect,
            "t_end": self.t_end,
            "oscillation": swing and {"period": swing.period, "amplitude": float(swing.amplitude.max())},
            "frequency": self.stability.frequency,
        }

    def _chip_summary(self) -> dict[str, Any] | None:
        if not (chip := self.chip):
            return None
        deviations = {check.name: check.deviation for check in self.checks}
        edges, watts = chip.edges, self.power_per_cell
        return {
            "design": repr(chip.design),
            "rest_error": deviations["chip vs ODE, at rest"],
            "transient_error": chip.transient_error,
            "iteration_error": deviations["chip vs iteration"],
            "edge_cells": int(edges.sum()),
            "changed_edge_cells": int((edges != self.edges).sum()),
            "verdict": chip.stability.verdict,
            "settling_time": chip.settling.time,
            "settling_seconds": chip.settling_seconds,
            "estimated_power_per_cell_W": watts,
            "estimated_power_W": watts and watts * edges.size,
        }

    def plot(self) -> Any:
        """A Matplotlib figure: input, steady state, edges, both simulators' waveforms, and convergence.

        With a `chip`, it also shows that array's error, steady state and edges.
        """
        from cnnsim.plot.runs import verification_figure

        limit = TRANSISTORS_AT_REST if self.circuit and self.circuit.design else IN_TRANSIENT
        title = f"{type(self.stability.net.cell).__name__} array: {self.stability.verdict}"
        if self.chip:
            title = f"{self.chip.design!r}: {self.chip.stability.verdict}"
        return verification_figure(self, f"{title}; {self._outcome()}", limit, TABLES_IN_TRANSIENT)

    def save(self, folder: PathLike) -> list[Path]:
        """Write the summary, figure, netlist, steady state and edge map into `folder`; return their paths.

        With a `chip`, its steady state and edge map are written too.
        An earlier run's files are replaced. If one was edited or is not from `verify`, nothing is written.
        """
        _, figure, netlist, state, edges = FILES
        end, layout = self.stability.end, self.stability.net.topology.layout
        writers: Writers = {figure: lambda path: self.plot().savefig(path, dpi=120)}
        if self.circuit:
            writers[netlist] = self.circuit.deck.save
        if isinstance(end, SteadyState) and self.edges is not None:
            # The layers of a 3-D lattice are stacked vertically in the picture.
            picture = self.edges.reshape(-1, layout[-1])
            writers |= {state: end.save, edges: lambda path: write_image(path, picture)}
        if chip := self.chip:
            state, edges = CHIP_FILES
            writers[state] = lambda path: np.save(path, chip.state)
            writers[edges] = lambda path: write_image(path, chip.edges.reshape(-1, layout[-1]))
        return save_folder(Path(folder), self.summary(), writers, FILES + CHIP_FILES)

    def _outcome(self) -> str:
        counts = Counter[str](check.status for check in self.checks)
        return ", ".join(f"{counts[s]} {s}" for s in ("failed", "passed", "info", "not run") if counts[s])

    def __repr__(self) -> str:
        lines, width = [repr(self.stability.net)], max(26, *(len(check.name) for check in self.checks))
        for check in self.checks:
            whole = "it" if check.name.endswith(("period", "frequency")) else "peak"
            figure = (
                f"{check.deviation:.1e} of {whole} (limit {check.tolerance:g}); " if check.tolerance else ""
            )
            status = check.status.upper() if check.status == "failed" else check.status
            lines.append(f"{status:8} {check.name:{width}} {figure}{check.detail}")
        summary = self.summary()
        if self.settling:
            seconds, physical = summary["settling_seconds"], self.stability.net.cell.physical
            unit = " s" * physical
            if seconds is not None and (summary["design"] or not physical):
                unit += f" ({seconds:.3g} s in the netlist)"
            subject = "The ideal array settles" if self.chip else "Settles"
            lines.append(f"{subject} to 1% at t = {self.settling.time:.4g}{unit}.")
        if chip := summary["chip"]:
            lines += [
                f"The whole chip is {chip['design']}.",
                f"It settles to 1% in {chip['settling_seconds']:.3g} s (t = {chip['settling_time']:.4g}).",
                f"It marks {chip['edge_cells']:,} edge cells and the ideal array {summary['edge_cells']:,}; "
                f"the maps differ in {chip['changed_edge_cells']:,} cells.",
            ]
            if watts := chip["estimated_power_W"]:
                lines.append(
                    f"It draws about {watts:.2g} W at rest: {self.power_per_cell:.2g} W per cell, "
                    "estimated in ngspice from a few cells that sample the input."
                )
        verdict, circuit = "PASSED" if self.passed else "FAILED", self.circuit
        if circuit and circuit.design and circuit.window.net.size < self.stability.net.size:
            if circuit.design.seed:
                lines.append("The window is a small array of its own, with another draw of the mismatch.")
            if self.passed and not chip:
                verdict += f" on the transistors of {circuit.window.net.size:,} cells only"
        return "\n".join([*lines, f"{verdict}: {self._outcome()}."])


def verify(
    net: Network | spice.Design,
    input: Input,
    *,
    x0: ArrayLike | None = None,
    history: Callable[[float], ArrayLike] | None = None,
    expect: str = "rest",
    t_end: float | None = None,
    window: int | None = None,
    circuit: str | spice.Subcircuit | None = None,
    models: spice.Models | PathLike | None = None,
    conditions: Mapping[str, Any] | None = None,
    edit: Callable[[spice.Deck], object] | None = None,
    progress: Callable[[float], None] | None = None,
) -> Verification:
    """Find the steady state by three independent methods, and compare the results.

    The whole array is integrated, and iterated in discrete time. The window with the most edges is also
    simulated in ngspice. A failed check does not raise: read `passed` on the result.

    An oscillator is compared with ngspice by its period and amplitude, and phase-locked angles by their
    differences and frequency. If the network or its input varies in time, the transient up to `t_end` is
    compared with SciPy's and ngspice's.

    A transistor circuit is also characterised (see `spice.characterise`), and the whole array runs on those
    tables. In the window they must be within 1% of ngspice, and 0.3% at rest. If they cannot be made that
    accurate, the check ``"whole chip"`` fails, unless the window is the whole array. It is not run for a
    circuit that tables cannot describe, such as one with a clock.

    Parameters
    ----------
    net
        A network, or a `spice.Design` in place of it and of `circuit` and `models`.
    input, x0, history
        As for `cnnsim.simulate`. A `history` must be a function of time. Transistors need a constant input.
    expect
        ``"rest"``, with which a free oscillation fails, or ``"oscillation"``, with which a steady state does.
    t_end
        The length of a run that varies in time. By default it is 20 time constants of a typical cell and
        6 delays, after the last of any `Frames`.
    window
        The window's side in cells; 0 leaves ngspice out. By default it is 24, or less for a wide kernel.
        It is 6 with transistors, delays or a run that keeps moving. A window of a design is at least as wide
        as the kernel.
    circuit, models
        As for `spice.design`. The window and the whole array must settle within 5% of the ODE.
    conditions
        The arguments of `spice.Design.at` for the transistors, such as ``{"corner": "ss"}``.
    edit
        Called with the window's `Deck` before it runs, to try a change to the circuit.
    progress
        Called now and then with the fraction that is done.
    """
    design, net = net if isinstance(net, spice.Design) else None, network_of(net)
    if not isinstance(expect, str):
        raise ValueError(f"expect: expected one of {', '.join(EXPECTED)}, got {expect!r:.60}")
    oscillates = (expect := known(expect, EXPECTED, "expect")) == "oscillation"
    problem = Problem.of(net, input, x0, history, t_end)
    side = None if window is None else count(window, "window")
    transistors = design is not None or circuit is not None
    if design and (circuit, models) != (None, None):
        raise ValueError("circuit and models: a design already fixes these; leave them out")
    if not transistors and (models is not None or conditions):
        raise ValueError("models and conditions: the behavioural cell has no transistors; choose a circuit")
    if transistors and side == 0:
        raise ValueError("window: 0 leaves ngspice out, and with it the circuit; leave out one of the two")
    if transistors:
        require_fixed(net)
        constant_input(net, input)
    notify, share = progress or (lambda _: None), 0.3 if transistors else 1.0
    if side:
        # Refuse a window that is too large before the slow checks run.
        checks.choose_window(net, np.zeros(net.size, np.float32), side)
    report = problem.stability(x0)
    results, settling = checks.integration(problem, report, oscillates)
    notify(0.4 * share)
    more, limit = checks.iteration(problem, settling)
    results += more
    notify(0.6 * share)
    edges = None if report.equilibrium is None else edge_map(net, report.equilibrium)
    found = Verification(tuple(results), report, settling, edges, None, expect=expect, t_end=problem.t_end)
    if side == 0:
        found = found._with([Check("ODE vs ngspice", "not run", "the window is 0")])
    else:
        priority = np.broadcast_to(np.abs(problem.u), net.size) if edges is None else edges.ravel()
        if report.oscillation:
            priority = report.oscillation.amplitude.reshape(net.size, -1)[:, 0]
        moving = oscillates or problem.varies or bool(report.frequency)
        part = checks.choose_window(net, priority, side, transistors, moving)
        given = design or {"circuit": circuit, "models": models}
        if transistors and oscillates:
            part, given = whole_chip.cut(design, part) if design else (part, given)
            more, simulated = transistor_checks.transistor_oscillator(
                problem, part, edit, given, conditions or {}
            )
            more.append(Check("whole chip", "not run", "the tables are checked only at rest"))
            found = found._with(more, circuit=simulated)
        elif transistors:
            found = _transistors(found, given, conditions or {}, part, side, edit, limit, notify)
        else:
            more, simulated = checks.circuit(problem, part, oscillates, edit)
            found = found._with(more, circuit=simulated)
    notify(1.0)
    return found


def _transistors(
    found: Verification,
    circuit: spice.Design | Mapping[str, Any],
    conditions: Mapping[str, Any],
    part: Window,
    side: int | None,
    edit: Callable[[spice.Deck], object] | None,
    limit: Array | None,
    notify: Callable[[float], None],
) -> Verification:
    """Add the checks of a design, or of one that `circuit` sizes: of its `part`, and then of all of it."""
    report = found.stability
    net, u, x0, start = report.net, report.u, report.x0, report.net.pack(report.x0)
    try:
        lengths = circuit_settling.run_lengths(net.nominal, net.shaped(u), x0)
        if isinstance(design := circuit, Mapping):
            design = design_for_run(net, net.shaped(u), lengths[0], x0=x0, **design)
        tables = whole_chip.tables_for(design := design.at(**conditions), x0)
    except spice.NgspiceMissing:
        raise
    except (ValueError, SimulationError) as error:
        if isinstance(circuit, spice.Design):
            if side is None and whole_chip.fits_ngspice(net):
                part = Window(net, np.arange(net.size), None)
            part, circuit = whole_chip.cut(circuit, part)
        more, window = transistor_checks.transistor_circuit(part, u, start, edit, circuit, conditions)
        if part.net.size == net.size:
            whole = Check("whole chip", "not run", f"ngspice ran every cell, without tables: {error}")
        elif isinstance(error, ValueError):
            whole = Check("whole chip", "not run", str(error))
        else:
            whole = Check("whole chip", "failed", f"it could not be simulated: {error}")
        return found._with([*more, whole], circuit=window)
    notify(0.5)
    part, small = whole_chip.cut(design, part)
    more, window = transistor_checks.transistor_circuit(part, u, start, edit, small, {})
    found = found._with(more)
    if window:
        more, window = transistor_checks.tables(tables, window, u, start)
        found = found._with(more, circuit=window)
    notify(0.6)
    more, chip = transistor_checks.chip(design, tables, report, found.settling, limit)
    notify(0.9)
    watts = whole_chip.sampled_power(design, u, start, lengths) if chip else None
    return found._with(more, chip=chip, power_per_cell=watts)
