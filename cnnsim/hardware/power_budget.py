"""The power that a circuit draws and dissipates, and the energy of a frame."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim.analysis.convergence.settling import settling_time
from cnnsim.errors import NotSettled
from cnnsim.model import currents, dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Input, checked_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.solvers.results import Axes
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import frame_times, simulate

if TYPE_CHECKING:
    from cnnsim.spice import Design

_ENERGY_STATES = sympy.symbols("_supplied _dissipated", real=True)
# The slope of an energy is taken over this share of the frame, from a run with this tolerance.
_GAP, _SLOPE_RTOL = 1e-8, 1e-8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Budget:
    """Each cell's power in watts: the `source` that its sources deliver, and its `dissipation` as heat.

    For a design, `source` is what the supplies deliver, and `dissipation` is known only at rest.
    """

    source: Array
    dissipation: Array | None = None
    axes: Axes

    @property
    def total_source(self) -> Any:
        """`source`, summed over the cells."""
        return self.source.sum(axis=tuple(range(-len(self.axes.shape), 0)))

    @property
    def total_dissipation(self) -> Any:
        """`dissipation`, summed over the cells."""
        if self.dissipation is None:
            return None
        return self.dissipation.sum(axis=tuple(range(-len(self.axes.shape), 0)))

    def __repr__(self) -> str:
        return f"Budget(source={self.total_source:.4g} W, dissipation={self.total_dissipation:.4g} W)"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Power(Budget):
    """A `Budget` for each of the times `t`, time first, and the joules of the whole frame.

    Attributes
    ----------
    energy, heat, stored
        What the sources delivered up to `t_end`, what the conductances dissipated, and what the capacitors
        gained. All are in joules and computed separately; the first equals the sum of the others.
        If the capacitance varies in time, `stored` is the difference of the first two.
        For a design the last two are ``None``, because the supply currents do not separate them.
    energy_map
        Each cell's part of `energy`.
    rest
        The budget at the equilibrium; ``None`` if `t_end` was given.
    """

    t: Array
    t_end: float
    energy_map: Array
    heat: float | None = None
    stored: float | None = None
    rest: Budget | None

    @property
    def settling_time(self) -> float | None:
        """The seconds that it takes to reach the equilibrium; ``None`` if `t_end` was given."""
        return self.t_end if self.rest else None

    @property
    def energy(self) -> float:
        """The joules that the sources deliver in the frame."""
        return float(self.energy_map.sum())

    def plot(self) -> Any:
        """A Matplotlib figure of the total power over time, and of each cell's energy."""
        from cnnsim.plot.hardware import power_figure

        energies = self.energy_map.reshape(self.axes.layout)
        return power_figure(self.t, self.total_source, self.total_dissipation, energies)

    def __repr__(self) -> str:
        rest = f" to settle, then {self.rest.total_source:.4g} W" if self.rest else ""
        return f"Power({self.energy:.4g} J in {self.t_end:.4g} s{rest})"


def power(
    net: "Network | Design",
    input: Input,
    t_end: float | None = None,
    *,
    x0: ArrayLike | None = None,
    tolerance: float = 0.01,
    t_eval: ArrayLike | None = None,
    breakpoints: ArrayLike = (),
) -> Power:
    """Compute the power and energy of a physical network over one frame.

    Parameters
    ----------
    net
        A physical network, or a `spice.Design`, whose supply currents are measured in ngspice. For a
        design, pass times in the network's unit; the times in the result are the circuit's seconds.
    t_end
        The length of the frame. By default it lasts until every cell stays within `tolerance` of its
        equilibrium, as a share of the peak; that needs a constant input.
    input, x0, t_eval, breakpoints
        As for `cnnsim.simulate`.

    Examples
    --------
    >>> from cnnsim import Lattice, Membrane
    >>> power(Network(Membrane(capacitance=1e-12, leak=1e-6), Lattice(1)), 1e-6)
    Power(3.615e-12 J in 4.605e-06 s to settle, then 1e-06 W)
    """
    if t_end is not None:
        t_end = positive(t_end, "t_end")
    elif callable(input):
        raise ValueError("power: an input that varies has no settling time; pass the frame's length as t_end")
    if not isinstance(net, Network):
        return _design_power(net, input, t_end, x0, tolerance, t_eval, breakpoints)
    if t_end is None and net.varies:
        raise ValueError(
            "power: a network that varies has no settling time; pass the frame's length as t_end"
        )
    circuit, axes, rest = currents.circuit_of(net.at(0.0), "power"), Axes.of(net), None
    watts = currents.watts(circuit)

    def budget(v: Array, t: float) -> Array:
        now, x, u = net.at(t), net.pack(v), checked_input(net, input(t) if callable(input) else input)
        return dynamics.table(now, watts, x, u, dynamics.sums(now, x, u)).reshape(2, *net.shape)

    if t_end is None:
        assert not callable(input)
        t_end = settling_time(net, input, x0=x0, tolerance=tolerance).time
        source, dissipation = budget(settle(net, input, x0=x0).state, t_end)
        rest = Budget(source=source, dissipation=dissipation, axes=axes)

    metered = _metered(net, watts)
    start = np.zeros((*net.shape, 3))
    start[..., 0] = net.unpack(net.pack(x0))
    times = frame_times(metered, t_end, t_eval) if t_end else np.zeros(1)
    # With delays a frame does not determine its own power, which is then the slope of the energy.
    gap = _GAP * t_end if net.delays else 0.0
    early = np.minimum(times, t_end - gap)
    late = np.minimum(early + gap, t_end)
    saved, frames = np.unique(np.r_[early, late, t_end]), start[None]
    if t_end:
        options: dict[str, Any] = {"breakpoints": breakpoints} | ({"rtol": _SLOPE_RTOL} if gap else {})
        frames = simulate(metered, input, t_end, x0=start, t_eval=saved, **options).state
    flows = np.empty((2, len(times), *net.shape))
    for k, (i, j) in enumerate(np.searchsorted(saved, [early, late]).T):
        if gap:
            flows[:, k] = np.moveaxis(frames[j, ..., 1:] - frames[i, ..., 1:], -1, 0) / (saved[j] - saved[i])
        else:
            flows[:, k] = budget(frames[i, ..., 0], saved[i])
    if circuit.capacitance.has(*net.varying):
        stored = frames[-1, ..., 1] - frames[-1, ..., 2]
    else:
        before, after = (net.pack(frame[..., 0])[0] for frame in (start, frames[-1]))
        stored = currents.stored_energy(net, circuit, before, after)
    return Power(
        source=flows[0],
        dissipation=flows[1],
        axes=axes,
        t=times,
        t_end=t_end,
        energy_map=frames[-1, ..., 1].copy(),
        heat=float(frames[-1, ..., 2].sum()),
        stored=float(stored.sum()),
        rest=rest,
    )


def _design_power(
    design: "Design",
    input: Input,
    t_end: float | None,
    x0: ArrayLike | None,
    tolerance: float,
    t_eval: ArrayLike | None,
    breakpoints: ArrayLike,
) -> Power:
    from cnnsim import spice
    from cnnsim.analysis.verification import circuit_settling
    from cnnsim.spice.designs import network_of

    spice.check_size(net := network_of(design))
    if not design.block().supplies:
        raise ValueError("power: the subcircuit has no supplies to meter; name them in Subcircuit.supplies")
    axes, rest = Axes.of(net), None
    if t_end is None:
        if not 1e-4 <= positive(tolerance, "tolerance") < 1:
            raise ValueError(f"tolerance: for a design, must be at least 1e-4 and below 1, got {tolerance:g}")
        lengths = circuit_settling.run_lengths(design.net, input, x0)
        _, _, t_end, watts = circuit_settling.run_to_rest(design, input, lengths, tolerance=tolerance, x0=x0)
        if t_end is None or watts is None:
            raise NotSettled(
                f"the circuit is still moving at t = {lengths[-1]:g}, long after the ideal array has come to "
                "rest; pass the frame's length as t_end"
            )
        rest = Budget(source=watts, dissipation=watts, axes=axes)
    if rest and not t_end:
        times, source, joules = np.zeros(1), rest.source[None], np.zeros(net.shape)
    else:
        deck = spice.netlist(design, input, t_end, x0=x0, breakpoints=breakpoints, metered=True)
        run, source, joules = deck.power(t_eval)
        times = run.t
    times, t_end = times * design.seconds, t_end * design.seconds
    return Power(source=source, axes=axes, t=times, t_end=t_end, energy_map=joules, rest=rest)


def _metered(net: Network, watts: tuple[Expr, ...]) -> Network:
    """`net` with two more states that integrate `watts`, so that the solver controls the energy's error."""
    # `with_parameters` returns a new cell that keeps its equation, and does not trace it again.
    cell, equation = net.cell.with_parameters({}), _with_energies(net.cell.equation, watts)
    vars(cell).update(equation=equation, states=tuple(state.name for state in equation.states))
    return Network(cell, net.topology, **net.weights)


@functools.cache
def _with_energies(equation: Equation, watts: tuple[Expr, ...]) -> Equation:
    states, rest = equation.states + _ENERGY_STATES, (*equation.rest, sympy.S.Zero, sympy.S.Zero)
    return dataclasses.replace(equation, states=states, rates=equation.rates + watts, rest=rest)
