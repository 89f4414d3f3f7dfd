"""Runs the whole array of a design on its characterised devices, and compares it with the ideal array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.analysis.convergence.settling import Settling, approach
from cnnsim.analysis.convergence.verdicts import Stability, stability
from cnnsim.analysis.edge_strength import edge_map, with_output
from cnnsim.analysis.verification import circuit_settling
from cnnsim.analysis.verification.window import Window
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import Axes, Stats, SteadyState
from cnnsim.solvers.simulate import simulate
from cnnsim.solvers.steady.krylov import equilibrium_near
from cnnsim.solvers.steady.relaxation import newton_tolerance
from cnnsim.spice.characterisation.checked import characterised_chips
from cnnsim.spice.characterisation.network import Chips
from cnnsim.spice.characterisation.window import window_cells, window_design
from cnnsim.spice.designs import Design
from cnnsim.spice.ngspice import check_size

#: The tables are accurate to about 0.1%, so they need no tighter tolerance.
RTOL = 1e-4
#: The times at which transients are compared, as fractions of the ideal array's settling time.
_FRAMES = np.geomspace(0.004, 1.5, 24)
#: A run has reached an equilibrium within this share of the peak. It gets this many times the last frame's
#: time to reach the expected one.
_DEPTH, _PATIENCE = 1e-3, 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WholeChip:
    """The whole array of a `design` at rest, simulated on its characterised devices.

    Attributes
    ----------
    stability, settling
        The results of `analysis.stability` and `analysis.settling_time` for the characterised network.
    state
        The steady state in the units of the ideal array, without the voltages inside the cells.
    output
        The cells' outputs in that state, after the design's converter if it has one.
    transient_error
        The worst cell's largest distance from the ideal array at 24 times, as a share of the ideal's peak.
    """

    design: Design
    stability: Stability
    settling: Settling
    state: Array
    output: Array
    transient_error: float

    @property
    def edges(self) -> Array:
        """The edge map of the steady state, as `analysis.edge_map` gives it, or of the converted output."""
        net = self.design.chip
        return edge_map(net, with_output(net, self.state, self.output) if self.design.adc else self.state)

    @property
    def settling_seconds(self) -> float:
        """The seconds until every cell stays within 1% of the peak of its final value."""
        return self.settling.time * self.design.seconds

    def __repr__(self) -> str:
        return (
            f"WholeChip({self.design!r}, {self.stability.verdict}, {self.settling_seconds:.3g} s to settle)"
        )


def fits_ngspice(net: Network) -> bool:
    """Whether ngspice can finish the whole of `net`."""
    try:
        check_size(net)
    except ValueError:
        return False
    return True


def tables_for(design: Design, x0: ArrayLike | None) -> Chips:
    """Characterise `design`, with tables that cover the start `x0`."""
    if x0 is None or not (start := design.chip.pack(x0)).any():
        return characterised_chips(design)[0]
    first = start[0] + design.chip.rest[0]
    return characterised_chips(design, state_range=(float(np.min(first)), float(np.max(first))))[0]


def ideal_states(net: Network, frames: Array) -> Array:
    """The states that `net` has too, from `frames` of its characterised network. Time is the first axis."""
    kept = frames.reshape(len(frames), *net.shape, -1)[..., : len(net.rest)]
    return kept if len(net.rest) > 1 else kept[..., 0]


def run_whole(design: Design, tables: Chips, ideal: Stability, settling_time: float) -> WholeChip:
    """Run `design` to rest on its `tables`. Raises `NotSettled` if it has no steady state.

    `ideal` is the report on the ideal array, which has a steady state and this `settling_time`.
    """
    net, u, x0, array = ideal.net, ideal.u, ideal.x0, tables.network(design.seed)
    report = stability(array, input := net.shaped(u), x0=x0)
    t = _FRAMES * (settling_time or circuit_settling.rest_time(net, input, x0))
    start, frames = array.pack(x0, u=u), np.empty((len(t), len(array.rest), array.size))

    def run_to(end: Array, t_max: float = np.inf) -> Settling:
        return approach(array, u, start, array.pack(end), 0.01, _DEPTH, t_max=t_max, t_eval=t, frames=frames)

    # If the run ends on the equilibrium next to the ideal one, there is no need to run twice.
    settling = None
    if (expected := _expected(report, ideal, t[-1])) and expected.verdict == "locally stable":
        settling = run_to(np.asarray(expected.equilibrium), _PATIENCE * t[-1])
    if expected and settling and settling.distance[-1] <= _DEPTH:
        report = expected
    elif isinstance(report.end, NotSettled):
        raise report.end
    else:
        settling = run_to(report.end.state)
    if settling.distance[-1] > settling.tolerance:
        raise NotSettled("the run lies on the border between two basins; move x0 a little", "unstable")
    ours = simulate(net, input, t[-1], x0=x0, t_eval=t, rtol=RTOL).state
    return WholeChip(
        design=design,
        stability=report,
        settling=settling,
        state=ideal_states(net, np.asarray(report.equilibrium)[None])[0],
        output=array.output(np.asarray(report.equilibrium)),
        transient_error=circuit_settling.error(net, ours, ideal_states(net, array.unpack(frames))),
    )


def _expected(report: Stability, ideal: Stability, duration: float) -> Stability | None:
    """`report`, if its run ends on the equilibrium that Newton's method finds from that of `ideal`."""
    array, u = report.net, report.u
    try:
        x = array.pack(ideal.equilibrium, u=u)
    except SimulationError:
        return None
    peak = circuit_settling.peaks(x)
    tolerance = newton_tolerance(array, x, np.abs(x) + 1e-6 * peak, peak, 1e-8)
    rest = equilibrium_near(
        array, x, u, shift=1e-4 / duration, reach=peak, tolerance=tolerance, fallback=False
    )
    if rest is None:
        return None
    residual = dynamics.residual(array, rest, u)
    end = SteadyState(
        state=array.unpack(rest),
        source=array.output,
        residual=residual,
        error_bound=None,
        stats=Stats("Newton"),
        axes=Axes.of(array),
    )
    return report._ending_at(end)


def cut(design: Design, wanted: Window) -> tuple[Window, Design]:
    """The `wanted` part of a design as a design with the same sizes, enlarged if its weights reach further.

    Unless that is the whole array, its opposite sides are joined, and it has no errors of a fabricated chip.
    """
    cells = window_cells(design.net, int(wanted.cells[0]), wanted.net.shape)
    if cells.size == design.net.size:
        return Window(design.chip, cells.ravel(), None), design
    small, corner = window_design(design, cells), np.unravel_index(cells.flat[0], design.net.shape)
    box = wanted.box and tuple(slice(int(k), int(k) + n) for k, n in zip(corner, cells.shape, strict=True))
    return Window(small.chip, cells.ravel(), box), small


def sampled_power(
    design: Design, u: Array, x0: Array, lengths: Sequence[float], **options: Any
) -> float | None:
    """An estimate of the mean watts per cell at rest, or None without supplies or a steady state.

    The tables hold no supply currents. So ngspice runs a few cells, whose inputs are evenly spaced quantiles
    of the flat input `u`. `x0` is packed, and the `options` are those of `run_to_rest`.
    """
    net, u = design.net, np.broadcast_to(u, design.net.size)
    small, chosen = design, np.arange(net.size)
    if (count := window_cells(net).size) < net.size:
        small, chosen = (
            window_design(design),
            np.argsort(u)[(2 * np.arange(count) + 1) * net.size // (2 * count)],
        )
    if not small.block().supplies:
        return None
    input, start = small.net.shaped(u[chosen]), small.net.unpack(x0[:, chosen])
    watts = circuit_settling.run_to_rest(small, input, lengths, x0=start, **options).watts
    return None if watts is None else float(watts.mean())
