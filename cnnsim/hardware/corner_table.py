"""One design at every combination of process corner, temperature and supply."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import spice
from cnnsim.analysis.convergence.settling import settling_time
from cnnsim.analysis.convergence.verdicts import stability
from cnnsim.analysis.verification import circuit_settling, whole_chip
from cnnsim.errors import NgspiceMissing, NotSettled, SimulationError
from cnnsim.hardware.sweeps import Table
from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import known
from cnnsim.model.inputs import constant_input
from cnnsim.model.values import Array, positive
from cnnsim.parallel.executors import Workers, check_executor, in_order
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate
from cnnsim.spice.deck import TIMEOUT

_TEMPERATURES, _SUPPLY_RATIOS = (0.0, 27.0, 85.0), (0.9, 1.0, 1.1)
#: A run is too short if it leaves the equation further from rest than this share of the peak.
_AT_REST = 0.01
#: The suffixes that give the units in the columns of `Corners.table`.
_UNITS = {"temperature": "_C", "supply": "_V", "settling_time": "_s", "power_per_cell": "_W"}


class Corner(NamedTuple):
    """One row of `Corners`. It has results only if its `status` is ``"ok"``; otherwise `detail` says why."""

    corner: str
    #: In °C.
    temperature: float
    #: In volts.
    supply: float
    #: ``"ok"``, ``"did not settle"``, ``"ngspice failed"`` or ``"tables failed"``.
    status: str
    #: The worst cell's error as a share of the ideal array's peak: at rest, and at the worst time.
    rest_error: float | None = None
    transient_error: float | None = None
    #: The seconds until every cell stays near its final value, to within 1% of the peak.
    settling_time: float | None = None
    #: The watts from the supplies at rest.
    power_per_cell: float | None = None
    detail: str = ""

    @property
    def conditions(self) -> str:
        """The corner, temperature and supply, in words."""
        return f"{self.corner}, {self.temperature:g} °C, {self.supply:g} V"


@dataclass(frozen=True, eq=False, repr=False)
class Corners:
    """The result of `corners`. `gate_area` is the whole array's in µm², or ``None`` for a `Subcircuit`.

    If the `simulator` is ``"cnnsim"``, the power is an estimate from a few cells; see `corners`.
    """

    design: spice.Design
    rows: tuple[Corner, ...]
    gate_area: float | None
    simulator: str = "ngspice"

    @property
    def worst(self) -> Corner:
        """The first row that has no results, or else the one with the largest error at rest."""
        return max(self.rows, key=lambda row: np.inf if row.rest_error is None else row.rest_error)

    @property
    def table(self) -> Table:
        """The rows and the gate area, with the units in the columns' names."""
        rows = ({name + _UNITS.get(name, ""): v for name, v in row._asdict().items()} for row in self.rows)
        return Table([row | {"gate_area_um2": self.gate_area} for row in rows])

    def save(self, path: PathLike) -> None:
        """Write the `table` as a CSV file, in which a missing value is an empty field."""
        self.table.save(path)

    def plot(self) -> Any:
        """A Matplotlib figure of both errors, the settling time and the power."""
        from cnnsim.plot.hardware import corners_figure

        return corners_figure(self.rows, self._headline())

    def _headline(self) -> str:
        name = getattr(self.design.circuit, "name", self.design.circuit)
        seed = "" if self.design.seed is None else f", seed {','.join(map(str, self.design.seed))}"
        area = "" if self.gate_area is None else f", {self.gate_area:,.0f} µm² of gates"
        return f"{name} circuit, {'×'.join(map(str, self.design.net.shape))} cells{area}{seed}"

    def __repr__(self) -> str:
        from matplotlib.ticker import EngFormatter

        seconds, watts = EngFormatter("s", places=1), EngFormatter("W", places=1)
        width = max(len(name) for name in ("corner", *(row.corner for row in self.rows)))
        columns = "{:>9} {:>10} {:>10} {:>11}".format
        headings = columns("at rest", "transient", "settling", "per cell")
        lines = [self._headline(), f"{'corner':{width}} {'°C':>5} {'V':>5} {headings}"]
        for row in self.rows:
            figures = f"  {row.status}"
            if row.settling_time is not None:
                power = "" if row.power_per_cell is None else watts(row.power_per_cell)
                errors = f"{row.rest_error:.2%}", f"{row.transient_error:.2%}"
                figures = columns(*errors, seconds(row.settling_time), power)
            lines.append(f"{row.corner:{width}} {row.temperature:5g} {row.supply:5g} {figures}")
        if self.simulator == "cnnsim":
            lines.append("The whole array ran on tables. The power is estimated from a few cells in ngspice.")
        row = self.worst
        finding = f"{row.rest_error:.2%} at rest" if row.status == "ok" else f"{row.status}; {row.detail}"
        return "\n".join([*lines, f"Worst: {row.conditions}: {finding}"])


def corners(
    design: spice.Design,
    input: ArrayLike,
    t_end: float | None = None,
    *,
    corners: Iterable[str] | str | None = None,
    temperatures: Iterable[float] | float | None = None,
    supplies: Iterable[float] | float | None = None,
    x0: ArrayLike | None = None,
    check_range: bool = True,
    timeout: float | None = TIMEOUT,
    simulator: str | None = None,
    executor: Workers = None,
    progress: Callable[[float], None] | None = None,
) -> Corners:
    """Run `design` under every combination of conditions, and compare it with the ideal array.

    Parameters
    ----------
    input
        A constant input.
    t_end
        How long each run lasts, in the network's time; by default long enough for a slow corner to settle.
    corners, temperatures, supplies
        Names, °C and volts. The defaults are those of tt, ss, ff, fs and sf that the models have; 0, 27 and
        85 °C; and 90%, 100% and 110% of the design's supply.
    x0, check_range, timeout
        As for `spice.simulate`. The time limit is for each run.
    simulator
        ``"ngspice"`` runs the transistors, and is the default if the array is small enough for it.
        ``"cnnsim"`` characterises each combination, and runs the whole array on those tables. The power is
        then an estimate: ngspice runs a few cells, whose inputs are evenly spaced quantiles of `input`.
    executor, progress
        As for `monte_carlo`.
    """
    if not isinstance(design, spice.Design):
        raise ValueError(f"corners: expected a Design from spice.design first, got {design!r:.60}")
    check_executor(executor)
    net = design.net
    if simulator is None:
        simulator = "ngspice" if whole_chip.fits_ngspice(net) else "cnnsim"
    if ngspice := known(simulator, ("cnnsim", "ngspice"), "simulator") == "ngspice":
        spice.check_size(net)
    elif not check_range:
        raise ValueError("check_range: the tables cover only the design's range; use simulator='ngspice'")
    u = net.shaped(constant_input(net, input))
    volts = [round(ratio * design.supply, 9) for ratio in _SUPPLY_RATIOS] if design.supply else [None]
    axes = (
        _values(corners, design.models.corners, "corners"),
        _values(temperatures, _TEMPERATURES, "temperatures"),
        _values(supplies, volts, "supplies"),
    )
    # Check every value before the first run.
    for name, values in zip(("corner", "temperature", "supply"), axes, strict=True):
        for value in values:
            design.at(**{name: value})
    rest = settle(net, u, x0=x0).state
    lengths = circuit_settling.run_lengths(net, u, x0) if t_end is None else (positive(t_end, "t_end"),)
    if design.seed:
        design.spreads()
    run: Callable[..., Corner] = _ngspice_row
    if not ngspice:
        run = functools.partial(_tables_row, settling=settling_time(net, u, x0=x0).time)
    work = functools.partial(run, design, u, rest, lengths, x0=x0, check_range=check_range, timeout=timeout)
    points = list(itertools.product(*axes))
    rows = []
    with contextlib.closing(in_order(work, points, executor)) as results:
        for row in results:
            rows.append(row)
            if progress:
                progress(len(rows) / len(points))
    return Corners(design, tuple(rows), design.gate_area if design.sizes else None, simulator)


def _values(given: Any, default: Iterable[Any], name: str) -> list[Any]:
    if given is None:
        return list(default)
    if not (values := [given] if isinstance(given, str) or not np.iterable(given) else list(given)):
        raise ValueError(f"{name}: expected at least one, or None for the default")
    return values


def _tables_row(
    design: spice.Design,
    u: Array,
    rest: Array,
    lengths: Any,
    point: Any,
    x0: Any,
    settling: float,
    **options: Any,
) -> Corner:
    """Like `_ngspice_row`, on the tables of that `point`. The ideal array takes `settling` to settle."""
    design, net = design.at(*point), design.net
    row = functools.partial(Corner, design.corner, design.temperature, round(design.supply, 9))
    try:
        chip = whole_chip.run_whole(
            design, whole_chip.tables_for(design, x0), stability(net, u, x0=x0), settling
        )
        if chip.settling.time > lengths[-1]:
            raise NotSettled(f"it was still moving at t_end = {lengths[-1]:g}")
        longest = (*lengths[:-1], max(lengths[-1], 5 * chip.settling.time))
        power = whole_chip.sampled_power(design, u.ravel(), net.pack(x0), longest, **options)
    except NgspiceMissing:
        raise
    except SimulationError as error:
        return row("did not settle" if isinstance(error, NotSettled) else "tables failed", detail=str(error))
    at_rest = circuit_settling.error(net, rest[None], chip.state[None])
    return row("ok", at_rest, chip.transient_error, chip.settling_seconds, power)


def _ngspice_row(
    design: spice.Design, u: Array, rest: Array, lengths: Any, point: Any, **options: Any
) -> Corner:
    """Run `design` at one `point`, which is a corner, a temperature and a supply."""
    design, net = design.at(*point), design.net
    row = functools.partial(Corner, design.corner, design.temperature, round(design.supply, 9))
    try:
        _, run, settled, watts = circuit_settling.run_to_rest(design, u, lengths, **options)
    except NgspiceMissing:
        raise
    except SimulationError as error:
        return row("ngspice failed", detail=str(error))
    if settled is None:
        return row("did not settle", detail=f"it was still moving at t_end = {run.t[-1]:g}")
    ideal = simulate(net, u, run.t[-1], x0=options["x0"], t_eval=run.t)
    # In a very short run the states barely move, which could be mistaken for rest.
    if (left := circuit_settling.error(net, rest[None], ideal.state[-1:])) > _AT_REST:
        detail = f"even the equation is {left:.0%} from rest at t_end = {run.t[-1]:g}, in the network's time"
        return row("did not settle", detail=detail)
    at_rest = circuit_settling.error(net, rest[None], run.state[-1:])
    transient = circuit_settling.error(net, ideal.state, run.state)
    power = None if watts is None else float(watts.mean())
    return row("ok", at_rest, transient, settled * design.seconds, power)
