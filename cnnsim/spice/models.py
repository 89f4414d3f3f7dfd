"""The transistors that the built-in circuits are made of, and the curves from which they are sized."""

import difflib
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import constants
from scipy.interpolate import CubicSpline

from cnnsim.io.atomic import PathLike
from cnnsim.model import values
from cnnsim.model.values import Array, positive
from cnnsim.spice import corners, ngspice
from cnnsim.spice.corners import Files
from cnnsim.spice.library import Library, listed, located
from cnnsim.spice.syntax import number

_VTO, _KP = 0.7, {"nmos": 100e-6, "pmos": 40e-6}
_IS, _VAF = 1e-16, 100.0
_GENERIC = {
    "nmos": f"nmos level=1 vto={_VTO} kp={_KP['nmos']}",
    "pmos": f"pmos level=1 vto={-_VTO} kp={_KP['pmos']}",
    "npn": f"npn is={_IS} bf=200 vaf={_VAF:g} cje=20f cjc=10f",
}
_NAMED = {"nmos": "nmos|nfet|nch", "pmos": "pmos|pfet|pch", "npn": "npn"}
#: At ngspice's default temperature of 27 °C.
_THERMAL = constants.k * 300.15 / constants.e
_POINTS = 2001
_HIGHEST_VBE = 0.85
_TIMEOUT = 300.0
_GRID = 0.005

#: Values by name. `Models` keeps them as sorted pairs, which can be hashed.
Parameters: TypeAlias = Mapping[str, float] | tuple[tuple[str, float], ...]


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
    """Files of device models, such as a PDK's library.

    Parameters
    ----------
    path, section
        The file, and its ``.lib`` section if it has them; or a list of paths and ``(path, section)`` pairs.
        Without a path the devices are generic.
    nmos, pmos, npn
        The name of each device's ``.model`` or ``.subckt``; not needed for the only model of its type.
    supply
        The volts across the circuit; by default 5, or 3.3 for the log-domain cell.
    scale
        Metres for one unit of W and L: 1e-6 if the library takes them in µm.
    grid
        The µm of which every drawn size is a multiple; by default 0.005, or 0 (any size) for generic devices.
    parameters
        Values for the library's ``.param`` names, which replace its own.
    mismatch
        The parameters that switch on the library's device mismatch, with their values when it is on.
    osdi
        Compiled Verilog-A modules that the models need.
    pdk
        The name of the PDK, if `pdk` found the files.
    """

    path: PathLike | Sequence[PathLike | tuple[PathLike, str | None]] | None = None
    section: str | None = None
    _: KW_ONLY
    nmos: str | None = None
    pmos: str | None = None
    npn: str | None = None
    supply: float | None = None
    scale: float = 1.0
    grid: float = _GRID
    parameters: Parameters = ()
    mismatch: Parameters = ()
    osdi: Sequence[PathLike] = ()
    pdk: str | None = None

    def __post_init__(self) -> None:
        def keep(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        keep("scale", positive(self.scale, "Models.scale"))
        if self.supply is not None:
            keep("supply", positive(self.supply, "Models.supply"))
        keep("grid", values.number(self.grid, "Models.grid"))
        if self.grid < 0:
            raise ValueError(f"Models.grid: expected a step in µm, or 0 for any size, got {self.grid:g}")
        if self.path is None:
            named = self.section or self.nmos or self.pmos or self.npn
            if named or self.scale != 1 or self.parameters or self.mismatch or self.osdi:
                raise ValueError(
                    "Models.path: a section, scale, parameter or device's name needs the file that has it"
                )
            keep("grid", 0.0 if self.grid is _GRID else self.grid)
        else:
            files = _files(self.path, self.section)
            keep("path", files if len(files) > 1 else files[0][0])
            keep("section", None if len(files) > 1 else files[0][1])
        modules = [self.osdi] if isinstance(self.osdi, str | os.PathLike) else self.osdi
        keep("osdi", tuple(map(located, modules)))
        ngspice.load_modules(self.osdi)
        for name in ("parameters", "mismatch"):
            keep(name, _parameters(getattr(self, name), self.library, f"Models.{name}"))
        for kind in _GENERIC:
            if getattr(self, kind) is not None:
                self._name(kind)

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def files(self) -> Files:
        """Each file with its section, in the order in which they load."""
        return () if self.path is None else _files(self.path, self.section)

    @cached_property
    def library(self) -> Library | None:
        """What the files define."""
        return Library.read_all(self.files) if self.files else None

    @property
    def corner(self) -> str:
        """The present corner: tt, ss, ff, fs, sf, or the name of another section."""
        return corners.present(self.files)

    @property
    def corners(self) -> tuple[str, ...]:
        """Those of tt, ss, ff, fs and sf that the files have; if none, the present section."""
        return corners.available(self.files) or (self.corner,)

    def at(self, corner: str) -> "Models":
        """The same devices at a corner, or at a section of the library's own, with its statistics off."""
        return self._switched(corners.at(self.files, corner), mismatch=False)

    def typical(self) -> "Models":
        """The typical corner if there is one, with the library's statistics off."""
        return self.at("tt" if "tt" in self.corners else self.corner)

    def with_mismatch(self) -> "Models":
        """The same corner, with the library's device mismatch on and its global statistics off."""
        on = self._switched(corners.with_mismatch(self.files), mismatch=True)
        if on == self._switched(corners.without_statistics(self.files), mismatch=False):
            subject = f"{str(self.library.path)!r} has" if self.library else "the generic devices have"
            raise ValueError(
                f"models: {subject} no device mismatch that cnnsim knows how to switch on; use spice.pdk(), "
                "or name your library's switch as in Models(..., mismatch={'parameter': 1})"
            )
        return on

    def _switched(self, files: Files, *, mismatch: bool) -> "Models":
        if not self.library:
            return self
        switches = dict.fromkeys(corners.GLOBAL_SWITCHES, 0.0)
        switches |= dict.fromkeys(corners.MISMATCH_SWITCHES, float(mismatch))
        library = self.library if files == self.files else Library.read_all(files)
        chosen = {name: value for name, value in switches.items() if name in library.fixed}
        chosen |= {name: on if mismatch else float(not on) for name, on in dict(self.mismatch).items()}
        return replace(self, path=files, section=None, parameters=dict(self.parameters) | chosen)

    def record(self) -> dict[str, Any]:
        """These models as JSON values. A PDK is recorded by its name, so that it opens on another machine."""
        record = self.__getstate__() | {
            name: dict(getattr(self, name)) for name in ("parameters", "mismatch")
        }
        del record["path"], record["section"]
        record["osdi"] = list(map(str, self.osdi))
        if not self.pdk:
            return record | {"files": [[str(path), section] for path, section in self.files]}
        from cnnsim.spice.pdk import portable

        return portable(record, self.files)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Models":
        """The models that `record` describes."""
        from cnnsim.spice.pdk import restored

        try:
            options = dict(record)
            return restored(**options) if options.get("pdk") else cls(options.pop("files") or None, **options)
        except (KeyError, TypeError) as error:
            raise ValueError(f"models: {record!r:.80} is not what Models.record() gives: {error}") from None

    def contents(self) -> list[str]:
        """All that decides how the devices behave, as it is in the files now."""
        lines = Library.read_all(self.files).lines if self.files else []
        modules = [hashlib.sha256(Path(module).read_bytes()).hexdigest() for module in self.osdi]
        return [*lines, *self._settings(), *modules]

    def statement(self, *kinds: str) -> str:
        """The lines that define these kinds of device, with all that ngspice needs to load them."""
        if not self.library:
            return "".join(f".model generic_{kind} {_GENERIC[kind]}\n" for kind in kinds)
        start = ngspice.HSPICE_MODE * self.library.has_inner_bins + ngspice.load_modules(self.osdi)
        return start + self.library.statement + "".join(line + "\n" for line in self._settings())

    def _settings(self) -> list[str]:
        # Of two .param lines for one name, ngspice takes the later.
        lines = [f".param {name}={number(value)}" for name, value in dict(self.parameters).items()]
        return lines + [f".option scale={number(self.scale)}"] * (self.scale != 1)

    def is_subcircuit(self, kind: str) -> bool:
        """Whether the ``"nmos"``, ``"pmos"`` or ``"npn"`` is a ``.subckt``, and not a plain ``.model``."""
        return self.library is not None and self._name(kind) in self.library.subcircuits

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
        if (name := str(given).lower()) in library.subcircuits:
            substrate = ["substrate"] * (len(library.subcircuits[name].pins) > 3)
            bipolar = ["collector", "base", "emitter", *substrate]
            if kind == "npn":
                library.subcircuit(name, bipolar)
            else:
                library.subcircuit(name, ["drain", "gate", "source", "bulk"], "w", "l")
            return name
        if name in fitting:
            return name
        problem = f"has no {kind} model or .subckt {given!r:.60}" if given else f"has no single {kind} model"
        names = list(dict.fromkeys([*fitting, *library.subcircuits]))
        # A PDK has a hundred subcircuits, so those that are named like this kind of device come first.
        choices = listed(sorted(names, key=lambda n: n not in fitting and not re.search(_NAMED[kind], n)), 20)
        raise ValueError(f"{str(library.path)!r} {problem}; {choices}. Name one with Models({kind}=...)")


def _files(path: Any, section: str | None) -> Files:
    """Absolute paths, each with its own section or else with `section`."""
    entries = path if isinstance(path, list | tuple) else [path]
    pairs = [entry if isinstance(entry, list | tuple) else (entry, section) for entry in entries]
    if not pairs or any(len(pair) != 2 or not isinstance(pair[0], str | os.PathLike) for pair in pairs):
        raise ValueError(
            f"Models.path: expected a path, or a list of paths and (path, section) pairs, got {path!r:.80}"
        )
    return tuple((located(file), None if name is None else str(name).lower()) for file, name in pairs)


def _parameters(given: Parameters, library: Library | None, what: str) -> Parameters:
    """Sorted pairs. ngspice would accept a misspelt name, and go on with the library's own value."""
    try:
        named = {str(name).lower(): value for name, value in dict(given).items()}
    except (TypeError, ValueError):
        raise ValueError(f"{what}: expected values by name, as in {{'name': 1}}, got {given!r:.60}") from None
    for name in named:
        if library and not (re.fullmatch(r"[a-z_]\w*", name, re.ASCII) and library.mentions(name)):
            near = difflib.get_close_matches(name, set(library.fixed), 12, 0)
            raise ValueError(f"{what}: {str(library.path)!r} has no parameter {name!r:.60}; {listed(near)}")
    return tuple((name, values.number(named[name], f"{what}[{name!r}]")) for name in sorted(named))


def _generic(device: Device, output: float, control: Array) -> Curve:
    """The generic models' own equations, so that writing their netlist needs no ngspice."""
    if device.kind == "npn":
        return Curve(control, _IS * np.exp(control / _THERMAL) * (1 + (output - control) / _VAF))
    overdrive = (control - _VTO).clip(0)
    drop = np.minimum(output, overdrive)
    return Curve(control, _KP[device.kind] * device.width / device.length * (overdrive - drop / 2) * drop)
