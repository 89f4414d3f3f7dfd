"""ngspice's analyses about an equilibrium: the operating point, the frequency response and the noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import Boltzmann, elementary_charge, zero_Celsius

from cnnsim.errors import SimulationError
from cnnsim.model import dynamics, structure, values
from cnnsim.model.currents import required_capacitance
from cnnsim.model.distributions import UniformDelay
from cnnsim.model.inputs import constant_input
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array
from cnnsim.solvers.results import Axes, Stats, SteadyState
from cnnsim.solvers.settle import settle
from cnnsim.spice import ngspice
from cnnsim.spice.deck import TIMEOUT
from cnnsim.spice.designs import Design, network_of
from cnnsim.spice.export import netlist
from cnnsim.spice.ngspice import check_size
from cnnsim.spice.printer import Element, Value, netlist_text, with_ac
from cnnsim.spice.raw_files import Plot

#: How far an operating point may lie from the circuit's known steady state, as a fraction of the peak.
_IDEAL_GAP, _DEVICE_GAP = 1e-5, 0.02
#: How the title of each analysis starts in the raw file.
_TITLES: dict[Value, str] = {"ac": "AC Analysis", "noise": "Noise Spectral Density"}


class _Testbench:
    """A deck that starts at the ideal network's equilibrium."""

    def __init__(
        self,
        subject: Network | Design,
        input: ArrayLike,
        *,
        x0: Any = None,
        allow_unstable: bool = False,
        timeout: float | None = TIMEOUT,
        **options: Any,
    ) -> None:
        check_size(net := network_of(subject))
        ngspice.executable()
        self.timeout = None if timeout is None else values.positive(timeout, "timeout")
        self.u = constant_input(net, input)
        for name, delay in net.delays.items():
            if isinstance(delay, Signal | UniformDelay):
                raise ValueError(
                    f"{name}: the circuit of the delay {delay!r:.80} has no operating point; use "
                    "spice.simulate, or a constant delay or a GammaDelay"
                )
        rest = settle(net, input, x0=x0, allow_unstable=allow_unstable).state
        rates = abs(dynamics.jacobian(net, net.pack(rest), self.u)).sum(axis=1)
        if not rates.all():
            raise SimulationError(
                "a cell with no conductance has no operating point; give it a leak or decay"
            )
        self.slowest, self.fastest = rates.min(), rates.max()
        self.deck = netlist(subject, input, **{"t_end": 100 / self.slowest, "x0": rest, **options})
        self.ideal = self.deck.description.cell is not None

    def sweep(self, band: tuple[float, float] | None, per_decade: int) -> list[Value]:
        """The arguments of a frequency sweep. The default band misses 0.1% of a cell's thermal noise."""
        corners = np.array([1e-4 * self.slowest, 1e3 * self.fastest]) / (2 * np.pi)
        ends = corners if band is None else values.finite(band, "band")
        step = 10 ** (1 / values.count(per_decade, "per_decade", 1))
        if ends.shape != (2,) or not 0 < ends[0] * step <= ends[1]:
            raise ValueError(f"band: expected (low, high) above 0 and {step:.3g} times apart, got {band!r}")
        return ["dec", per_decade, *(ends / self.deck.scaling.seconds)]

    def states(self, plot: Plot) -> Array:
        """The packed states in each row of `plot`."""
        return self.deck.to_state(plot.vectors(self.deck.probes))

    def run(
        self, *analyses: Sequence[Value], extra: Sequence[Element] = ()
    ) -> tuple[SteadyState, list[Plot]]:
        """The checked operating point, and the plot of each of the `analyses`, run with `extra` elements."""
        deck, net = self.deck, self.deck.net
        text = netlist_text(
            deck.description, [["op"], *analyses], deck.options, extra=extra, guesses=deck.starts
        )
        titles = ["Operating Point", *(_TITLES[analysis[0]] for analysis in analyses)]
        point, *plots = ngspice.plots(text, titles, self.timeout)
        x, known, allowed = self.states(point)[0], deck.x0, _IDEAL_GAP if self.ideal else _DEVICE_GAP
        peak = np.abs(known).max() or deck.scaling.signal.max()
        if not self.ideal and np.abs(x - known).max() > allowed * peak:
            # Transistors may be this far from the equation, so see where their own transient ends.
            known = net.pack(deck.run([deck.t_end], timeout=self.timeout).state[0])
        if (gap := np.abs(x - known).max() / peak) > allowed:
            raise SimulationError(
                f"ngspice's operating point is {gap:.2g} of the peak away from the steady state, so it "
                "found another root or the equilibrium is not isolated; use spice.simulate instead"
            )
        residual, axes = dynamics.residual(net, x, self.u), Axes.of(net)
        found: dict[str, Any] = {"state": net.unpack(x), "source": deck.output, "stats": Stats("ngspice")}
        return SteadyState(**found, residual=residual, error_bound=None, axes=axes), plots


@dataclass(frozen=True, eq=False, repr=False)
class Response:
    """The result of `ac`.

    `gain` is each state's complex response, with `frequency` (in cycles per unit of time) as its first axis.
    `rest` is the operating point.
    """

    frequency: Array
    gain: Array
    rest: SteadyState

    def plot(self) -> Any:
        """A Matplotlib Bode diagram of the states with the highest, the median and the lowest peak."""
        from cnnsim.plot.frequency import bode_figure

        return bode_figure(self.frequency, self.gain, self.rest.axes.physical)

    def __repr__(self) -> str:
        span = f"{len(self.frequency)} frequencies from {self.frequency[0]:.3g} to {self.frequency[-1]:.3g}"
        return f"Response(shape={self.rest.axes.shape}, {span}, peak gain {np.abs(self.gain).max():.4g})"


@dataclass(frozen=True, eq=False, repr=False)
class NoiseSpectrum:
    """The result of `noise`.

    `density` is the one-sided noise density of the `cell` at each `frequency`, in squared units of its state
    per unit of frequency. `rest` is the operating point.
    """

    frequency: Array
    density: Array
    cell: tuple[int, ...]
    rest: SteadyState

    @property
    def variance(self) -> float:
        """The density's integral over the band."""
        return float(np.trapezoid(self.density * self.frequency, np.log(self.frequency)))

    def plot(self) -> Any:
        """A Matplotlib figure of the density."""
        from cnnsim.plot.frequency import density_figure

        return density_figure(self.frequency, self.density, repr(self), self.rest.axes.physical)

    def __repr__(self) -> str:
        return (
            f"NoiseSpectrum(cell={self.cell}, rms={self.variance**0.5:.4g}{' V' * self.rest.axes.physical})"
        )


def operating_point(net: Network | Design, input: ArrayLike, **options: Any) -> SteadyState:
    """Find the steady state under a constant `input` with ngspice's ``.op`` analysis.

    ngspice starts from the result of `cnnsim.settle`, because it can otherwise find an equilibrium that no
    trajectory reaches. `options` are ``x0`` and ``allow_unstable`` as in `cnnsim.settle`, ``timeout`` in
    seconds, and those of `netlist`. Raises `NotSettled` if the network does not settle, and
    `SimulationError` if ngspice fails or ends at another equilibrium.
    """
    return _Testbench(net, input, **options).run()[0]


def ac(
    net: Network | Design,
    input: ArrayLike,
    signal: ArrayLike = 1.0,
    *,
    band: tuple[float, float] | None = None,
    per_decade: int = 10,
    **options: Any,
) -> Response:
    """The frequency response to a small sine on top of the constant `input`, from ngspice's ``.ac``.

    Parameters
    ----------
    signal
        The sine's amplitude: one number, or one for each cell.
    band
        The lowest and highest frequency, in cycles per unit of time. The default spans the cells' corner
        frequencies with three to four decades to spare.
    per_decade
        The number of frequencies in each decade.
    **options
        As for `operating_point`.
    """
    bench = _Testbench(net, input, **options)
    net = bench.deck.net
    deck, amplitudes = bench.deck, np.broadcast_to(net.per_cell(signal, "signal"), net.size)
    if not deck.inputs:
        raise ValueError(f"ac: {type(net.cell).__name__} has no input to which a signal could be applied")
    ac_values = {name: gain * a for (name, gain), a in zip(deck.inputs, amplitudes, strict=True)}
    deck.description.elements = [
        e._replace(value=with_ac(float(e.value), ac_values[e.name])) if e.name in ac_values else e
        for e in deck.description.elements
    ]
    rest, (plot,) = bench.run(["ac", *bench.sweep(band, per_decade)])
    gains = np.moveaxis(bench.states(plot), 1, -1).reshape(-1, *rest.state.shape)
    return Response(plot.sweep * deck.scaling.seconds, gains, rest)


def noise(
    net: Network | Design,
    input: ArrayLike,
    cell: int | tuple[int, ...] | None = None,
    *,
    temperature: float | None = None,
    shot: bool = True,
    band: tuple[float, float] | None = None,
    per_decade: int = 10,
    **options: Any,
) -> NoiseSpectrum:
    """The spectrum of the noise that the whole array causes at one cell, from ngspice's ``.noise``.

    Parameters
    ----------
    cell
        The index of the cell; by default the middle one.
    temperature
        In kelvin; by default 300. A `Design` has its own, so leave this out for one.
    shot
        Whether an input current has shot noise.
    band, per_decade, **options
        As for `ac`.
    """
    subject, net = net, network_of(net)
    if isinstance(subject, Design):
        if temperature is not None:
            raise ValueError("temperature: a Design has its own; use design.at(temperature=...), in °C")
        temperature = subject.temperature + zero_Celsius
    temperature = values.positive(300.0 if temperature is None else temperature, "temperature")
    behavioural = subject is net and options.get("circuit") is None
    if behavioural and not (net.cell.physical and len(net.cell.states) == 1):
        raise ValueError(
            f"noise: needs one state in volts, which {type(net.cell).__name__} does not have; "
            "choose a transistor circuit=, or convert a Shunting network with cnnsim.to_membrane"
        )
    place = tuple(n // 2 for n in net.shape) if cell is None else cell if isinstance(cell, tuple) else (cell,)
    try:
        place = tuple(range(n)[k] for k, n in zip(place, net.shape, strict=True))
        index = int(np.ravel_multi_index(place, net.shape))
    except (IndexError, TypeError, ValueError):
        raise ValueError(f"cell: expected the index of a cell in shape {net.shape}, got {cell!r}") from None
    bench = _Testbench(subject, input, **options)
    deck = bench.deck
    deck.options["temp"] = temperature - zero_Celsius
    if cell_circuit := deck.description.cell:
        # The summing resistors are not physical, and `_noise_sources` includes the noise of the leak.
        quiet = [
            e._replace(parameters={"noisy": 0}) if isinstance(e, Element) and e.name[0] == "R" else e
            for e in cell_circuit.elements
        ]
        deck.description.cell = cell_circuit._replace(elements=quiet)
    sources = _noise_sources(bench, shot * elementary_charge / (2 * Boltzmann * temperature))
    sources.append(Element("Vreference", "reference 0", with_ac(0, 1)))
    analysis = ["noise", deck.probes[index], "Vreference", *bench.sweep(band, per_decade)]
    rest, (plot,) = bench.run(analysis, extra=sources)
    density = (plot.vectors(["onoise_spectrum"])[:, 0] / deck.scaling.volts) ** 2
    return NoiseSpectrum(plot.sweep * deck.scaling.seconds, density / deck.scaling.seconds, place, rest)


def _noise_sources(bench: _Testbench, siemens_per_ampere: float) -> list[Element]:
    """The noise that ideal sources lack: the input's shot noise, and a behavioural cell's thermal noise.

    Each equals the thermal noise of a conductance g, and is made by a 1 Ω resistor and a G source of √g.
    """
    deck, net = bench.deck, bench.deck.net
    currents = {name for name, _ in deck.inputs if name[0] == "I"}
    sources = (element for element in deck.description.elements if element.name in currents)
    parts = [(source.nodes.split()[1], abs(float(source.value)) * siemens_per_ampere) for source in sources]
    if bench.ideal:
        x, u = deck.x0, bench.u
        conductance = structure.conductance(net.cell.equation, required_capacitance(net, "noise"))
        (thermal,) = dynamics.table(net, (conductance,), x, u, dynamics.sums(net, x, u))
        parts += zip((probe[2:-1] for probe in deck.probes), thermal, strict=True)
    elements = []
    for k, (node, siemens) in enumerate(parts):
        if siemens:
            elements.append(Element(f"Rnoise{k}", f"noise{k} 0", 1))
            elements.append(Element(f"Gnoise{k}", f"0 {node} noise{k} 0", siemens**0.5))
    return elements
