"""A deck at its operating point, on which ngspice runs the small-signal analyses.

ngspice's analyses about an equilibrium: the operating point, the frequency response and the noise.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import Boltzmann, elementary_charge, zero_Celsius

from cnnsim.errors import SimulationError
from cnnsim.model import dynamics, structure, values
from cnnsim.model.currents import required_capacitance
from cnnsim.model.inputs import constant_input
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import Axes, Stats, SteadyState
from cnnsim.solvers.settle import settle
from cnnsim.spice import ngspice
from cnnsim.spice.deck import TIMEOUT
from cnnsim.spice.designs import Design
from cnnsim.spice.export import netlist, network_of
from cnnsim.spice.ngspice import Plot, check_size
from cnnsim.spice.printer import continued, number

#: How far, as a share of the peak, an operating point may lie from where the circuit is known to rest.
_IDEAL_GAP, _DEVICE_GAP = 1e-5, 0.02


class Bench:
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
        rest = settle(net, input, x0=x0, allow_unstable=allow_unstable).state
        rates = abs(dynamics.jacobian(net, net.pack(rest), self.u)).sum(axis=1)
        if not rates.all():
            raise SimulationError(
                "a cell with no conductance has no operating point; give it a leak or decay"
            )
        self.slowest, self.fastest = rates.min(), rates.max()
        self.ideal = subject is net and options.get("circuit") is None
        self.deck = netlist(subject, input, **{"t_end": 100 / self.slowest, "x0": rest, **options})

    def sweep(self, band: tuple[float, float] | None, per_decade: int) -> str:
        """The frequencies, as ngspice takes them. The default leaves out 0.1% of a cell's thermal noise."""
        corners = np.array([1e-4 * self.slowest, 1e3 * self.fastest]) / (2 * np.pi)
        ends = corners if band is None else values.finite(band, "band")
        step = 10 ** (1 / values.count(per_decade, "per_decade", 1))
        if ends.shape != (2,) or not 0 < ends[0] * step <= ends[1]:
            raise ValueError(f"band: expected (low, high) above 0 and {step:.3g} times apart, got {band!r}")
        return f"dec {per_decade} " + " ".join(map(number, ends / self.deck.scaling.seconds))

    def probed(self, plot: Plot) -> Array:
        """The packed states in each row of `plot`."""
        position = {name: k for k, name in enumerate(plot.names)}
        return self.deck.to_state(plot.samples[:, [position[probe] for probe in self.deck.probes]])

    def run(self, lines: list[str], *titles: str) -> tuple[SteadyState, list[Plot]]:
        """The checked operating point, and the plots that the extra `lines` give."""
        deck, net, text = self.deck, self.deck.net, str(self.deck.circuit)
        if self.ideal:
            # A summing resistor is no part of the physics, and `noise` has its own source for the leak.
            text = re.sub(r"(?m)^R(leak|sum|line)_.*", r"\g<0> noisy=0", text)
        options = " ".join(f"{key}={value}" for key, value in deck.options.items())
        seeds = continued(".nodeset ", [f"v({node})={number(v)}" for node, v in deck.starts.items()], 4)
        text = "\n".join([text, f".options {options}", seeds, ".op", *lines, ".end\n"])
        point, *plots = ngspice.plots(text, ["Operating Point", *titles], self.timeout)
        x, known, allowed = self.probed(point)[0], deck.x0, _IDEAL_GAP if self.ideal else _DEVICE_GAP
        peak = np.abs(known).max() or deck.scaling.signal.max()
        if not self.ideal and np.abs(x - known).max() > allowed * peak:
            # Transistors may be this far from the equation, so see where their own transient ends.
            known = net.pack(deck.run([deck.t_end], timeout=self.timeout).state[0])
        if (gap := np.abs(x - known).max() / peak) > allowed:
            raise SimulationError(
                f"ngspice's operating point is {gap:.2g} of the peak from where the circuit rests, so it "
                "found another root or the equilibrium is not isolated; use spice.simulate instead"
            )
        residual, axes = dynamics.residual(net, x, self.u), Axes.of(net)
        found: dict[str, Any] = {"state": net.unpack(x), "source": net.output, "stats": Stats("ngspice")}
        return SteadyState(**found, residual=residual, error_bound=None, axes=axes), plots


@dataclass(frozen=True, eq=False, repr=False)
class Response:
    """Each state's complex `gain`, frequency first. A `frequency` is in cycles per unit of time."""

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
    """The one-sided `density` of the noise of one `cell`, in squared units of its state per `frequency`."""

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
    """ngspice's operating point, seeded with `cnnsim.settle` and checked to be that equilibrium.

    `options` are ``x0`` and ``allow_unstable`` as in `cnnsim.settle`, ``timeout``, and those of `netlist`.
    """
    return Bench(net, input, **options).run([])[0]


def ac(
    net: Network | Design,
    input: ArrayLike,
    signal: ArrayLike = 1.0,
    *,
    band: tuple[float, float] | None = None,
    per_decade: int = 10,
    **options: Any,
) -> Response:
    """The response to a small sine on top of `input`; `options` are those of `operating_point`.

    Parameters
    ----------
    signal
        The sine's amplitude: one number, or one for each cell.
    band, per_decade
        The lowest and highest frequency, by default well beyond the cells' own, and the points in between.
    """
    bench = Bench(net, input, **options)
    net = bench.deck.net
    deck, amplitudes = bench.deck, np.broadcast_to(net.per_cell(signal, "signal"), net.size)
    if not deck.inputs:
        raise ValueError(f"ac: {type(net.cell).__name__} has no input to which a signal could be applied")
    for (name, gain), amplitude in zip(deck.inputs, amplitudes, strict=True):
        source = deck.circuit[name]
        source.dc_value = f"{number(source.dc_value)} AC {number(gain * amplitude)}"
    rest, (plot,) = bench.run([f".ac {bench.sweep(band, per_decade)}"], "AC Analysis")
    gains = np.moveaxis(bench.probed(plot), 1, -1).reshape(-1, *rest.state.shape)
    return Response(plot.samples[:, 0].real * deck.scaling.seconds, gains, rest)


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
    """The noise of the whole array at one `cell`, by default the middle one.

    `temperature` and `shot` are as in `cnnsim.hardware.simulate_noise`, except that a `Design` has
    its own temperature. See `ac` for the rest.
    """
    subject, net = net, network_of(net)
    if isinstance(subject, Design):
        if temperature is not None:
            raise ValueError("temperature: a Design has its own; use design.at(temperature=...), in °C")
        temperature = subject.temperature + zero_Celsius
    temperature = values.positive(300.0 if temperature is None else temperature, "temperature")
    if (
        subject is net
        and options.get("circuit") is None
        and not (net.cell.physical and len(net.cell.states) == 1)
    ):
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
    bench = Bench(subject, input, **options)
    deck = bench.deck
    deck.options["temp"] = temperature - zero_Celsius
    lines = _generators(bench, shot * elementary_charge / (2 * Boltzmann * temperature))
    lines += ["Vreference reference 0 0 AC 1"]
    lines += [f".noise {deck.probes[index]} Vreference {bench.sweep(band, per_decade)}"]
    rest, (plot,) = bench.run(lines, "Noise Spectral Density")
    density = (plot.samples[:, plot.names.index("onoise_spectrum")] / deck.scaling.volts) ** 2
    return NoiseSpectrum(
        plot.samples[:, 0] * deck.scaling.seconds, density / deck.scaling.seconds, place, rest
    )


def _generators(bench: Bench, siemens_per_ampere: float) -> list[str]:
    """The noise that ideal sources lack: the input's shot noise, and a behavioural cell's thermal noise.

    Each is the noise of some conductance g, which is that of 1 Ω through a transconductance of √g.
    """
    deck, net = bench.deck, bench.deck.net
    sources = (deck.circuit[name] for name, _ in deck.inputs if name[0] == "I")
    parts = [(source.node_names[1], abs(source.dc_value) * siemens_per_ampere) for source in sources]
    if bench.ideal:
        x, u = deck.x0, bench.u
        conductance = structure.conductance(net.cell.equation, required_capacitance(net, "noise"))
        (thermal,) = dynamics.table(net, (conductance,), x, u, dynamics.sums(net, x, u))
        parts += zip((probe[2:-1] for probe in deck.probes), thermal, strict=True)
    return [
        f"Rnoise{k} noise{k} 0 1\nGnoise{k} 0 {node} noise{k} 0 {number(siemens**0.5)}"
        for k, (node, siemens) in enumerate(parts)
        if siemens
    ]
