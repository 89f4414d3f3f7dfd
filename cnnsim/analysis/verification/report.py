"""`verify`, and the report that it returns."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import spice
from cnnsim.analysis.convergence.settling import Settling
from cnnsim.analysis.convergence.verdicts import Stability, ode_stability
from cnnsim.analysis.edge_strength import edge_map
from cnnsim.analysis.verification import checks
from cnnsim.analysis.verification.checks import Check, Circuit
from cnnsim.analysis.verification.window import Window
from cnnsim.io.atomic import SUMMARY, PathLike, Writers, save_folder
from cnnsim.io.images import write_image
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count
from cnnsim.solvers.results import SteadyState
from cnnsim.spice.designs import network_of

FORMAT, SUMMARY_VERSION = "cnnsim verification", 1
#: What `Verification.save` may write.
FILES = (SUMMARY, "figure.png", "netlist.cir", "steady-state.npz", "edges.png")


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
    """

    checks: tuple[Check, ...]
    stability: Stability
    settling: Settling | None
    edges: Array | None
    circuit: Circuit | None

    @property
    def passed(self) -> bool:
        """Whether no check failed. One that was not run does not count."""
        return all(check.status != "failed" for check in self.checks)

    def summary(self) -> dict[str, Any]:
        """The results as a dictionary that can be written as JSON."""
        net, end, settling, circuit = self.stability.net, self.stability.end, self.settling, self.circuit
        seconds = 1.0 if net.cell.physical else circuit and circuit.deck.scaling.seconds
        design = circuit.design if circuit else None
        if design:
            seconds = design.seconds
        box = circuit and circuit.window.box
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
        }

    def plot(self) -> Any:
        """A Matplotlib figure: input, steady state, edges, both simulators' waveforms, and convergence."""
        from cnnsim.plot.runs import verification_figure

        limit = checks.TRANSISTORS_AT_REST if self.circuit and self.circuit.design else checks.IN_TRANSIENT
        title = f"{type(self.stability.net.cell).__name__} array: {self.stability.verdict}; {self._outcome()}"
        return verification_figure(self, title, limit)

    def save(self, folder: PathLike) -> list[Path]:
        """Write the summary, figure, netlist, steady state and edge map into `folder`; return their paths.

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
        return save_folder(Path(folder), self.summary(), writers, FILES)

    def _outcome(self) -> str:
        counts = Counter[str](check.status for check in self.checks)
        return ", ".join(f"{counts[s]} {s}" for s in ("failed", "passed", "not run") if counts[s])

    def __repr__(self) -> str:
        lines = [repr(self.stability.net)]
        for check in self.checks:
            figure = f"{check.deviation:.1e} of peak (limit {check.tolerance:g}); " if check.tolerance else ""
            status = check.status.upper() if check.status == "failed" else check.status
            lines.append(f"{status:8} {check.name:26} {figure}{check.detail}")
        summary = self.summary()
        if self.settling:
            seconds, physical = summary["settling_seconds"], self.stability.net.cell.physical
            unit = " s" * physical
            if seconds is not None and (summary["design"] or not physical):
                unit += f" ({seconds:.3g} s in the netlist)"
            lines.append(f"Settles to 1% at t = {self.settling.time:.4g}{unit}.")
        return "\n".join([*lines, f"{'PASSED' if self.passed else 'FAILED'}: {self._outcome()}."])


def verify(
    net: Network | spice.Design,
    input: Input,
    *,
    x0: ArrayLike | None = None,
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

    Parameters
    ----------
    net
        A network, or a `spice.Design`, whose whole transistor circuit then replaces the window.
    input, x0
        A constant input, and the initial state; by default every cell at rest.
    window
        The window's side in cells; 0 leaves ngspice out. By default 24, or 6 with a `circuit`, or less for a
        wide kernel.
    circuit, models
        As for `spice.design`. The window is built of transistors, and must settle within 5% of the ODE.
    conditions
        The arguments of `spice.Design.at` for the transistors, such as ``{"corner": "ss"}``.
    edit
        Called with the window's `Deck` before it runs, to try a change to the circuit.
    progress
        Called now and then with the fraction that is done.
    """
    design, net = net if isinstance(net, spice.Design) else None, network_of(net)
    report = ode_stability("verify", net, input, x0)
    side = None if window is None else count(window, "window")
    if design:
        if (circuit, models, side) != (None, None, None):
            raise ValueError("circuit, models and window: a design already fixes these; leave them out")
        spice.check_size(net)
    elif circuit is None and (models is not None or conditions):
        raise ValueError("models and conditions: the behavioural cell has no transistors; choose a circuit")
    elif circuit is not None and side == 0:
        raise ValueError("window: 0 leaves ngspice out, and with it the circuit; leave out one of the two")
    notify, conditions = progress or (lambda _: None), conditions or {}
    u, start = report.u, net.pack(x0)
    if side:
        # Refuse a window that is too large before the slow checks run.
        checks.choose_window(net, np.zeros(net.size, np.float32), side)
    results, settling = checks.integration(report, start)
    notify(0.4)
    results += checks.iteration(net, u, start, settling)
    notify(0.6)
    edges = None if report.equilibrium is None else edge_map(net, report.equilibrium)
    more, simulated = [Check("ODE vs ngspice", "not run", "the window is 0")], None
    if design:
        whole = Window(net, np.arange(net.size), None)
        more, simulated = checks.transistor_circuit(whole, u, start, edit, design, conditions)
    elif side != 0:
        priority = np.broadcast_to(np.abs(u), net.size) if edges is None else edges.ravel()
        part = checks.choose_window(net, priority, side, transistors=circuit is not None)
        if circuit is None:
            more, simulated = checks.circuit(part, u, start, edit)
        else:
            sizing = {"circuit": circuit, "models": models}
            more, simulated = checks.transistor_circuit(part, u, start, edit, sizing, conditions)
    notify(1.0)
    return Verification((*results, *more), report, settling, edges, simulated)
