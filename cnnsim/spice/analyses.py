"""ngspice's analyses about an equilibrium: the operating point, the frequency response and the noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import Boltzmann, elementary_charge, zero_Celsius

from cnnsim.model import dynamics, values
from cnnsim.model.currents import noisy_conductance, required_capacitance
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import SteadyState
from cnnsim.spice.bench import Bench
from cnnsim.spice.designs import Design
from cnnsim.spice.export import network_of
from cnnsim.spice.syntax import number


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
        conductance = noisy_conductance(net.cell.equation, required_capacitance(net, "noise"))
        (thermal,) = dynamics.table(net, (conductance,), x, u, dynamics.sums(net, x, u))
        parts += zip((probe[2:-1] for probe in deck.probes), thermal, strict=True)
    return [
        f"Rnoise{k} noise{k} 0 1\nGnoise{k} 0 {node} noise{k} 0 {number(siemens**0.5)}"
        for k, (node, siemens) in enumerate(parts)
        if siemens
    ]
