"""The transistors that the built-in circuits are made of, and the curves from which they are sized."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import constants
from scipy.interpolate import CubicSpline

from cnnsim.io.atomic import PathLike
from cnnsim.model.values import Array, positive
from cnnsim.spice import ngspice
from cnnsim.spice.library import Library, listed
from cnnsim.spice.syntax import number

_VTO, _KP = 0.7, {"nmos": 100e-6, "pmos": 40e-6}
_IS, _VAF = 1e-16, 100.0
_GENERIC = {
    "nmos": f"nmos level=1 vto={_VTO} kp={_KP['nmos']}",
    "pmos": f"pmos level=1 vto={-_VTO} kp={_KP['pmos']}",
    "npn": f"npn is={_IS} bf=200 vaf={_VAF:g} cje=20f cjc=10f",
}
#: At ngspice's default temperature of 27 °C.
_THERMAL = constants.k * 300.15 / constants.e
_POINTS = 2001
_HIGHEST_VBE = 0.85
_TIMEOUT = 300.0


class Device(NamedTuple):
    """A kind of transistor, with a MOSFET's size in µm."""

    kind: str
    width: float = 0.0
    length: float = 0.0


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


@dataclass(frozen=True)
class Models:
    """A file of device models, such as a PDK's library.

    Parameters
    ----------
    path, section
        The file, and its ``.lib`` section if it has them. Without a path the devices are generic.
    nmos, pmos, npn
        The name of each device's ``.model`` or ``.subckt``; not needed for the only model of its type.
    supply
        The volts across the circuit; by default 5, or 3.3 for the log-domain cell.
    scale
        Metres for one unit of W and L: 1e-6 if the library sets ``.option scale=1u``.
    """

    path: PathLike | None = None
    section: str | None = None
    _: KW_ONLY
    nmos: str | None = None
    pmos: str | None = None
    npn: str | None = None
    supply: float | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        positive(self.scale, "Models.scale")
        if self.supply is not None:
            positive(self.supply, "Models.supply")
        if not self.library and (self.section or self.nmos or self.pmos or self.npn or self.scale != 1):
            raise ValueError("Models.path: a section, a scale or a device's name needs the file that has it")
        for kind in _GENERIC:
            if getattr(self, kind) is not None:
                self._name(kind)

    @cached_property
    def library(self) -> Library | None:
        """What the file defines."""
        return None if self.path is None else Library.read(self.path, self.section)

    def statement(self, *kinds: str) -> str:
        """The lines that define these kinds of device."""
        generic = (f".model generic_{kind} {_GENERIC[kind]}\n" for kind in kinds)
        return self.library.statement if self.library else "".join(generic)

    def line(self, name: str, nodes: str, device: Device, m: str = "") -> str:
        """`m` transistors on the drain, gate and source `nodes`. A MOSFET's bulk is its source."""
        if m and self.library and (model := self._name(device.kind)) in self.library.subcircuits:
            self._check_multiplier(model, device)
        return self._line(name, nodes, device, m)

    @cached_property
    def _multiplying(self) -> set[str]:
        return set()

    def _check_multiplier(self, wrapper: str, device: Device) -> None:
        """ngspice silently drops ``m`` at a nested subcircuit, or one that declares it and ignores it."""
        if wrapper in self._multiplying:
            return
        supply = self.supply or 3.3
        one, half = self._measure(supply, [(device, supply / 2)] * 2, ["", "0.5"])
        if not np.isclose(half.amperes[-1], one.amperes[-1] / 2, rtol=1e-3, atol=0):
            raise ValueError(
                f"models: the current of .subckt {wrapper} does not follow m=, which sets every weight; "
                "declare m=1 on each .subckt line down to the transistor, and pass it on as m={m}"
            )
        self._multiplying.add(wrapper)

    def _line(self, name: str, nodes: str, device: Device, m: str) -> str:
        model, pins, size = self._name(device.kind), nodes.split(), ""
        wrapped = self.library.subcircuits.get(model) if self.library else None
        if device.kind != "npn":
            pins.append(pins[-1])
            size = (
                f" w={number(device.width * 1e-6 / self.scale)} l={number(device.length * 1e-6 / self.scale)}"
            )
        elif wrapped and len(wrapped.pins) == 4:
            pins.append("0")
        letter = "X" if wrapped else "Q" if device.kind == "npn" else "M"
        return f"{letter}{name} {' '.join(pins)} {model}{size}" + f" m={{{m}}}" * bool(m)

    def curves(self, supply: float, *tests: tuple[Device, float]) -> list[Curve]:
        """The curve of each device at a drain or collector voltage. ngspice measures those of a file."""
        return self._measure(supply, list(tests), [""] * len(tests))

    def _measure(self, supply: float, tests: list[tuple[Device, float]], m: list[str]) -> list[Curve]:
        ramp = np.linspace(0, 1, _POINTS)
        spans = [_HIGHEST_VBE if device.kind == "npn" else supply for device, _ in tests]
        if not self.library:
            return [_generic(*test, span * ramp) for test, span in zip(tests, spans, strict=True)]
        # The ramp is so slow that no capacitance draws a current.
        lines = ["Device curves", self.statement(), "Vramp ramp 0 PWL(0 0 1000 1)"]
        for k, ((device, volts), span) in enumerate(zip(tests, spans, strict=True)):
            sign = -1 if device.kind == "pmos" else 1
            lines += [f"E{k} g{k} 0 ramp 0 {number(sign * span)}", f"V{k} d{k} 0 {number(sign * volts)}"]
            lines += [self._line(str(k), f"d{k} g{k} 0", device, m[k])]
        vectors = [f"i(v{k})" for k in range(len(tests))]
        step = 1000 / (_POINTS - 1)
        lines += [".options reltol=1e-6 abstol=1e-15 gmin=1e-15", f".tran {step} 1000 0 {step}", ".end\n"]
        result = ngspice.transient("\n".join(lines), vectors, 1000, _TIMEOUT)
        columns = (np.abs(result.samples[:, result.names.index(vector)]) for vector in vectors)
        return [Curve(span * result.t / 1000, i) for span, i in zip(spans, columns, strict=True)]

    def _name(self, kind: str) -> str:
        if not (library := self.library):
            return f"generic_{kind}"
        given = getattr(self, kind)
        fitting = [name for name, found in library.models.items() if found == kind]
        if given is None and len(fitting) == 1:
            return fitting[0]
        if (name := str(given).lower()) in fitting:
            return name
        if name in library.subcircuits:
            substrate = ["substrate"] * (len(library.subcircuits[name].pins) > 3)
            bipolar = ["collector", "base", "emitter", *substrate]
            if kind == "npn":
                library.subcircuit(name, bipolar)
            else:
                library.subcircuit(name, ["drain", "gate", "source", "bulk"], "w", "l")
            return name
        problem = f"has no {kind} model or .subckt {given!r:.60}" if given else f"has no single {kind} model"
        choices = listed(fitting + list(library.subcircuits))
        raise ValueError(f"{str(library.path)!r} {problem}; {choices}. Name one with Models({kind}=...)")


def _generic(device: Device, output: float, control: Array) -> Curve:
    """The generic models' own equations, so that writing their netlist needs no ngspice."""
    if device.kind == "npn":
        return Curve(control, _IS * np.exp(control / _THERMAL) * (1 + (output - control) / _VAF))
    overdrive = (control - _VTO).clip(0)
    drop = np.minimum(output, overdrive)
    return Curve(control, _KP[device.kind] * device.width / device.length * (overdrive - drop / 2) * drop)
