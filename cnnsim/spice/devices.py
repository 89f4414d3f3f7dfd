"""Measure the curves and mismatch of transistors in ngspice, and turn a size ratio into drawn transistors."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy import constants
from scipy.interpolate import CubicSpline

from cnnsim.model.values import Array
from cnnsim.spice import ngspice
from cnnsim.spice.block import Sizes, Transistor
from cnnsim.spice.models import GENERIC, Device, LibraryDevice, Models
from cnnsim.spice.printer import Circuit, Element, Value, netlist_text

#: ngspice's default temperature in °C, at which every circuit is sized.
ROOM = 27.0
_POINTS = 2001
_HIGHEST_VBE = 0.85
_BIPOLAR = ("npn", "pnp")
_TIMEOUT = 300.0
_OPTIONS = {"reltol": 1e-6, "abstol": 1e-15, "gmin": 1e-15}
#: This many transistors give a standard deviation to within 2.5%.
_SAMPLES = 800
#: The range of widths of one finger, in µm, that all the open PDKs model.
_NARROWEST, _WIDEST = 0.5, 100.0
#: A narrow transistor's current is not in proportion to its width, so a small ratio is drawn as a stack of
#: transistors of nearly full width.
_SERIES, _SHARES = 2 ** np.arange(6), np.array([0.5, 0.75, 1.0])


class Test(NamedTuple):
    """A transistor, or several in `series` that share their gate, with `output` volts on its drain."""

    device: Device | LibraryDevice
    output: float
    series: int = 1


class Curve(NamedTuple):
    """A transistor's output current against its control voltage, both as magnitudes."""

    volts: Array
    amperes: Array

    def current(self, volts: float) -> float:
        """The current at a control voltage."""
        # The triode cell subtracts these currents, and a cubic is exact for the square law.
        k = int(np.searchsorted(self.volts, volts).clip(2, len(self.volts) - 2))
        spline = CubicSpline(self.volts[k - 2 : k + 2], self.amperes[k - 2 : k + 2])
        return float(spline(np.clip(volts, self.volts[0], self.volts[-1])))

    def voltage(self, amperes: Array | float) -> Array:
        """The control voltage that gives a current."""
        if np.max(amperes) > self.amperes[-1]:
            raise ValueError(
                f"models: a transistor that must carry {np.max(amperes):.2g} A gives only "
                f"{self.amperes[-1]:.2g} A; check the names, supply and scale of the Models"
            )
        rising = np.maximum.accumulate(self.amperes.clip(1e-30))
        return np.asarray(np.interp(np.log(amperes), np.log(rising), self.volts))


class Spread(NamedTuple):
    """The standard deviations of a transistor's threshold, in volts, and of its gain, as a fraction."""

    threshold: float
    gain: float

    def sigmas(self, name: str, scale: float = 1.0) -> dict[str, float]:
        """Those that are not zero, times `scale`, by the parameters that `mismatch_sources` uses."""
        return {f"{kind}_{name}": scale * s for kind, s in zip(("dvt", "dk"), self, strict=True) if s}


def mismatch_sources(name: str, nodes: str, parameters: Collection[str]) -> tuple[list[Element], str]:
    """The sources that shift the threshold and gain of the transistor `name`, and its new `nodes`."""
    (drain, gate, source), elements = nodes.split(), []
    if f"dvt_{name}" in parameters:
        elements.append(Element(f"Vdvt_{name}", f"{gate} {name}_gate", f"{{dvt_{name}}}"))
        gate = f"{name}_gate"
    if f"dk_{name}" in parameters:
        elements.append(Element(f"Fdk_{name}", f"{drain} {source} Vdk_{name}", f"{{dk_{name}}}"))
        elements.append(Element(f"Vdk_{name}", f"{drain} {name}_drain", "0"))
        drain = f"{name}_drain"
    return elements, f"{drain} {gate} {source}"


def stack(
    models: Models, name: str, nodes: str, device: Device | LibraryDevice, series: int = 1
) -> list[Element]:
    """`series` transistors in series between the drain and source of `nodes`, with one gate and bulk."""
    drain, gate, source = nodes.split()
    if series == 1:
        return [models.element(name, nodes, device)]
    joints = [drain, *(f"{name}_{k}" for k in range(1, series)), source]
    return [
        models.element(f"{name}_{k}", f"{joints[k]} {gate} {joints[k + 1]} {source}", device)
        for k in range(series)
    ]


def curves(models: Models, supply: float, tests: Sequence[Test], temperature: float = ROOM) -> list[Curve]:
    """The curve of each test, with its control voltage from 0 to the `supply`."""
    spans = [_span(test.device, supply) for test in tests]
    if models.path is None and temperature == ROOM and all(test.device.kind != "weak" for test in tests):
        ramp = np.linspace(0, 1, _POINTS)
        return [_generic(test, span * ramp) for test, span in zip(tests, spans, strict=True)]
    ramp, currents = _sweep(models, tests, supply, _POINTS, temp=temperature)
    return [Curve(span * ramp, amperes) for span, amperes in zip(spans, currents, strict=True)]


def spread(models: Models, supply: float, device: Device | LibraryDevice) -> Spread:
    """The mismatch of `device`, from a Monte Carlo run of the library's own statistical models."""
    span, tests = _span(device, supply), [Test(device, supply / 2)] * _SAMPLES
    ramp, currents = _sweep(models.typical().with_mismatch(), tests, supply, 67, seed=1, temp=ROOM)
    logs = np.log(currents.clip(1e-30))
    mean = logs.mean(axis=0)
    # A threshold shift moves the logarithm of the current in proportion to its slope, and a gain error
    # moves it equally at all voltages.
    slope = np.gradient(mean, span * ramp)
    on = (mean > np.log(1e-9)) & (ramp < 1)
    factors = np.column_stack([slope, np.ones_like(slope)])[on, : 1 if device.kind in _BIPOLAR else 2]
    deviations = np.linalg.lstsq(factors, (logs - mean)[:, on].T)[0].std(axis=1, ddof=1)
    threshold, gain = np.append(deviations, 0)[:2].tolist()
    # A gain spread this small is only the error of the fit, and its sources would slow ngspice down.
    gain = gain if gain > threshold * slope[on].min() / 2 else 0.0
    return Spread(float(f"{round(threshold, 7):.3g}"), float(f"{gain:.3g}"))


def _span(device: Device | LibraryDevice, supply: float) -> float:
    return _HIGHEST_VBE if device.kind in _BIPOLAR else supply


def _sweep(
    models: Models, tests: Sequence[Test], supply: float, points: int, **options: float
) -> tuple[Array, Array]:
    """A ramp from 0 to 1, and each test's output current while its control voltage follows that ramp."""
    elements = [Element("Vramp", "ramp 0", 0)]
    gates: dict[float, str] = {}
    for k, (device, output, series) in enumerate(tests):
        sign = -1 if device.kind in ("pmos", "pnp") else 1
        gate = gates.setdefault(sign * _span(device, supply), f"g{k}")
        elements.append(Element(f"V{k}", f"d{k} 0", sign * output))
        elements += stack(models, f"t{k}", f"d{k} {gate} 0", device, series)
    elements += [Element(f"E{gate}", f"{gate} 0 ramp 0", volts) for volts, gate in gates.items()]
    kinds = dict.fromkeys(test.device.kind for test in tests)
    circuit = Circuit("Device curves", elements, [models.statement(*kinds)])
    sweep: list[Value] = ["dc", "Vramp", 0, 1.0000001, repr(1 / (points - 1))]
    (plot,) = ngspice.plots(netlist_text(circuit, [sweep], _OPTIONS | options), ["DC transfer"], _TIMEOUT)
    return plot.sweep, np.abs(plot.vectors(f"i(v{k})" for k in range(len(tests))).T)


def _generic(test: Test, control: Array) -> Curve:
    """The curve from a generic model's equations, so that such a netlist can be written without ngspice."""
    (device, output, series), model = test, GENERIC[test.device.kind][1]
    assert isinstance(device, Device)
    if device.kind == "npn":
        thermal = constants.k * (constants.zero_Celsius + ROOM) / constants.e
        early = 1 + (output - control) / model["vaf"]
        return Curve(control, model["is"] * np.exp(control / thermal) * early)
    overdrive = (control - abs(model["vto"])).clip(0)
    drop = np.minimum(output, overdrive)
    return Curve(control, model["kp"] * device.width / device.length / series * (overdrive - drop / 2) * drop)


class Drawn(NamedTuple):
    """A transistor as it is drawn: `parallel` stacks, each of `series` copies of the `device`."""

    device: Device
    parallel: int = 1
    series: int = 1

    @property
    def area(self) -> float:
        """The area of the gates in µm², or of an NPN's emitter in units."""
        kind, width, length = self.device
        one = (width or 1.0) if kind == "npn" else width * length
        return one * self.parallel * self.series


def _scales_with_width(models: Models, device: Device | LibraryDevice) -> bool:
    """Whether the current is in proportion to the width, however small, as in a level 1 model."""
    return models.path is None and device.kind != "weak"


def measure_sizes(models: Models, supply: float, unit: Test, gate: float, ratios: Array) -> Sizes | None:
    """Measure the stacks needed for `ratios` of the `unit` transistor at `gate` volts; None if none are."""
    fractions = ratios[np.abs(ratios - np.round(ratios)) > 1e-6]
    if _scales_with_width(models, unit.device) or not fractions.size:
        return None
    assert isinstance(unit.device, Device)
    series, widths = _SERIES[max(2, 2 / fractions.min()) > _SERIES], unit.device.width * _SHARES
    tests = [
        Test(unit.device._replace(width=w), unit.output, k) for k in series.tolist() for w in widths.tolist()
    ]
    currents = np.array([curve.current(gate) for curve in curves(models, supply, tests)])
    return Sizes(series, widths, currents.reshape(len(series), -1) / currents[len(widths) - 1])


def draw(models: Models, transistor: Transistor, ratio: float) -> Drawn:
    """The transistors that make `ratio` times the unit device."""
    device, sizes = transistor.device, transistor.sizes
    if device.kind == "npn" and ratio > 1e-9:
        one_size = models.is_subcircuit("npn")
        return Drawn(device, round(ratio)) if one_size else Drawn(device._replace(width=ratio))
    if ratio <= 1e-9 or ratio == 1:
        return Drawn(device, round(ratio))
    if _scales_with_width(models, device):
        return Drawn(device._replace(width=device.width * ratio))
    series, parallel = 1, math.ceil(ratio - 1e-6)
    if abs(ratio - round(ratio)) <= 1e-6 and transistor.times:
        width = device.width
    elif sizes is None:
        parallel = math.ceil(device.width * ratio / _WIDEST)
        width = device.width * ratio / parallel
    elif ratio < sizes.ratios.min() / 2:
        return Drawn(device, 0)
    else:
        # The stack whose widths reach the ratio, or come nearest to it.
        misses = np.maximum(sizes.ratios[:, 0] * parallel / ratio, ratio / parallel / sizes.ratios[:, -1])
        k = int(misses.argmin())
        series, currents = int(sizes.series[k]), sizes.ratios[k]
        width = ratio / parallel * float(np.interp(ratio / parallel, currents, sizes.widths / currents))
    grid = models.grid or 1e-6
    width = round(max(width, _NARROWEST) / grid) * grid
    return Drawn(device._replace(width=round(width, 9)), parallel, series)


def as_drawn(models: Models, transistor: Transistor, ratios: Array) -> Array:
    """The ratios that result when the widths for `ratios` are rounded to the grid."""
    if (sizes := transistor.sizes) is None:
        return ratios
    distinct, index = np.unique(ratios, return_inverse=True)
    made = []
    for (_, width, _), parallel, series in (draw(models, transistor, ratio) for ratio in distinct.tolist()):
        per_width = sizes.ratios[sizes.series == series][0] / sizes.widths
        made.append(parallel * width * np.interp(width, sizes.widths, per_width))
    return np.array(made)[index]
