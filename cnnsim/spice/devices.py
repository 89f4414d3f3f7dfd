"""Measures transistors in ngspice: their curves, from which circuits are sized, and their mismatch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import constants
from scipy.interpolate import CubicSpline

from cnnsim.model.values import Array
from cnnsim.spice import ngspice
from cnnsim.spice.models import GENERIC, Device, Models
from cnnsim.spice.printer import number

#: ngspice's default, in °C, at which every circuit is sized.
ROOM = 27.0
_POINTS = 2001
_HIGHEST_VBE = 0.85
_TIMEOUT = 300.0
_OPTIONS = ".options reltol=1e-6 abstol=1e-15 gmin=1e-15"
#: So many transistors give a standard deviation to 2.5%.
_SAMPLES = 800


class Test(NamedTuple):
    """A transistor, or several in `series` that share their gate, with `output` volts on its drain."""

    device: Device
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
    """The standard deviations of a transistor's threshold, in volts, and of its gain, as a share."""

    threshold: float
    gain: float


def stack(models: Models, name: str, nodes: str, device: Device, series: int = 1) -> list[str]:
    """The lines of `series` transistors between the drain and source of `nodes`, with one gate and bulk."""
    drain, gate, source = nodes.split()
    if series == 1:
        return [models.line(name, nodes, device)]
    joints = [drain, *(f"{name}_{k}" for k in range(1, series)), source]
    return [
        models.line(f"{name}_{k}", f"{joints[k]} {gate} {joints[k + 1]} {source}", device)
        for k in range(series)
    ]


def curves(models: Models, supply: float, tests: Sequence[Test], temperature: float = ROOM) -> list[Curve]:
    """The curve of each test, with its control voltage from 0 to the `supply`."""
    spans = [_span(test.device, supply) for test in tests]
    if models.path is None and temperature == ROOM and all(test.device.kind != "weak" for test in tests):
        return [
            _generic(test, span * np.linspace(0, 1, _POINTS)) for test, span in zip(tests, spans, strict=True)
        ]
    lines = [f".temp {number(temperature)}"]
    for k, (test, span) in enumerate(zip(tests, spans, strict=True)):
        sign = -1 if test.device.kind == "pmos" else 1
        lines += [f"E{k} g{k} 0 ramp 0 {number(sign * span)}", f"V{k} d{k} 0 {number(sign * test.output)}"]
        lines += stack(models, f"t{k}", f"d{k} g{k} 0", test.device, test.series)
    ramp, currents = _swept(models, [test.device for test in tests], lines, _POINTS)
    return [Curve(span * ramp, amperes) for span, amperes in zip(spans, currents, strict=True)]


def spread(models: Models, supply: float, device: Device) -> Spread:
    """The mismatch of `device`, from a Monte Carlo run of the library's own statistical models."""
    span, sign = _span(device, supply), -1 if device.kind == "pmos" else 1
    lines = [".options seed=1", f".temp {number(ROOM)}", f"Egate g 0 ramp 0 {number(sign * span)}"]
    for k in range(_SAMPLES):
        lines += [f"V{k} d{k} 0 {number(sign * supply / 2)}", models.line(str(k), f"d{k} g 0", device)]
    ramp, currents = _swept(models.typical().with_mismatch(), [device] * _SAMPLES, lines, 67)
    logs = np.log(currents.clip(1e-30))
    mean = logs.mean(axis=0)
    # A threshold shift moves the logarithm of the current in proportion to its slope, and a gain evenly.
    slope = np.gradient(mean, span * ramp)
    on = (mean > np.log(1e-9)) & (ramp < 1)
    factors = np.column_stack([slope, np.ones_like(slope)])[on, : 1 if device.kind == "npn" else 2]
    deviations = np.linalg.lstsq(factors, (logs - mean)[:, on].T)[0].std(axis=1, ddof=1)
    threshold, gain = np.append(deviations, 0)[:2].tolist()
    # What is left beside a threshold alone is the error of the fit, and would only slow ngspice down.
    gain = gain if gain > threshold * slope[on].min() / 2 else 0.0
    return Spread(float(f"{round(threshold, 7):.3g}"), float(f"{gain:.3g}"))


def _span(device: Device, supply: float) -> float:
    return _HIGHEST_VBE if device.kind == "npn" else supply


def _swept(models: Models, devices: list[Device], lines: list[str], points: int) -> tuple[Array, Array]:
    """The node ``ramp`` from 0 to 1 V, and the current of the source ``V<k>`` of each of the `devices`."""
    kinds = dict.fromkeys(device.kind for device in devices)
    sweep = [_OPTIONS, "Vramp ramp 0 0", f".dc Vramp 0 1.0000001 {1 / (points - 1)!r}", ".end\n"]
    text = "\n".join(["Device curves", models.statement(*kinds), *lines, *sweep])
    (plot,) = ngspice.plots(text, ["DC transfer"], _TIMEOUT)
    column = {name: k for k, name in enumerate(plot.names)}
    return plot.samples[:, 0], np.abs(plot.samples[:, [column[f"i(v{k})"] for k in range(len(devices))]].T)


def _generic(test: Test, control: Array) -> Curve:
    """The generic models' own equations, so that writing their netlist needs no ngspice."""
    (device, output, series), model = test, GENERIC[test.device.kind][1]
    if device.kind == "npn":
        thermal = constants.k * (constants.zero_Celsius + ROOM) / constants.e
        return Curve(
            control, model["is"] * np.exp(control / thermal) * (1 + (output - control) / model["vaf"])
        )
    overdrive = (control - abs(model["vto"])).clip(0)
    drop = np.minimum(output, overdrive)
    return Curve(control, model["kp"] * device.width / device.length / series * (overdrive - drop / 2) * drop)
