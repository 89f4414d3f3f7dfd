"""The transistor models of a circuit: generic ones, or those in the files of a library."""

import difflib
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from cnnsim.io.atomic import PathLike
from cnnsim.model import values
from cnnsim.model.values import positive
from cnnsim.spice import corners, ngspice
from cnnsim.spice.corners import Files
from cnnsim.spice.library import Library, absolute_path, choices_text
from cnnsim.spice.printer import Element, command

#: The type and parameters of each generic model. Level 1 has no weak inversion, so the kind "weak" is an NMOS
#: with BSIM3's defaults. With a library, "weak" and "nmos" are the same device.
GENERIC: dict[str, tuple[str, dict[str, float]]] = {
    "nmos": ("nmos", {"level": 1, "vto": 0.7, "kp": 100e-6}),
    "pmos": ("pmos", {"level": 1, "vto": -0.7, "kp": 40e-6}),
    "npn": ("npn", {"is": 1e-16, "bf": 200, "vaf": 100, "cje": 20e-15, "cjc": 10e-15}),
    "weak": ("nmos", {"level": 8, "vth0": 0.7, "tox": 8e-9}),
}
_NAME_PATTERNS = {"nmos": "nmos|nfet|nch", "pmos": "pmos|pfet|pch", "npn": "npn"}
_GRID = 0.005

#: Values by name. `Models` keeps them as sorted pairs, which can be hashed.
Parameters: TypeAlias = Mapping[str, float] | tuple[tuple[str, float], ...]


class Device(NamedTuple):
    """A kind of transistor, with a MOSFET's size in µm. An NPN's `width` is its area, if that is not 1."""

    kind: str
    width: float = 0.0
    length: float = 0.0


class LibraryDevice(NamedTuple):
    """A transistor as a user's subcircuit places it: the `letter` of its line, its `model` and its `size`."""

    kind: str
    letter: str
    model: str
    pins: int
    size: tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Models:
    """The transistor models of a circuit, from files such as a PDK's library, or else generic.

    Parameters
    ----------
    path, section
        The file, and its ``.lib`` section if it has them; or a list of paths and ``(path, section)`` pairs.
        Without a path the devices are generic.
    nmos, pmos, npn
        The name of each device's ``.model`` or ``.subckt``; not needed for the only model of its type.
    supply
        The volts across the circuit; by default 5, or 3.3 for the log-domain and subthreshold cells.
    scale
        Metres for one unit of W and L: 1e-6 if the library takes them in µm.
    grid
        The layout grid in µm; by default 0.005, or 0 (any size) for generic devices.
    parameters
        Values for the library's ``.param`` names, which replace its own.
    mismatch
        The parameters that switch on the library's device mismatch, with their values when it is on.
    osdi
        Compiled Verilog-A modules that the models need.
    pdk
        The name of the PDK, if `pdk` found the files.

    Raises
    ------
    ValueError
        If a file cannot be read, or does not have the section, device or parameter that is named.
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
        stored = vars(self)
        stored["scale"] = positive(self.scale, "Models.scale")
        stored["supply"] = None if self.supply is None else positive(self.supply, "Models.supply")
        stored["grid"] = values.number(self.grid, "Models.grid")
        if self.grid < 0:
            raise ValueError(f"Models.grid: expected a step in µm, or 0 for any size, got {self.grid:g}")
        if self.path is None:
            named = self.section or self.nmos or self.pmos or self.npn
            if named or self.scale != 1 or self.parameters or self.mismatch or self.osdi:
                raise ValueError(
                    "Models.path: a section, scale, parameter or device's name needs the file that has it"
                )
            stored["grid"] = 0.0 if self.grid is _GRID else self.grid
        else:
            files = _files(self.path, self.section)
            stored["path"], stored["section"] = (files, None) if len(files) > 1 else files[0]
        modules = [self.osdi] if isinstance(self.osdi, str | os.PathLike) else self.osdi
        stored["osdi"] = tuple(map(absolute_path, modules))
        ngspice.load_modules(self.osdi)
        for name in ("parameters", "mismatch"):
            stored[name] = _parameters(stored[name], self.library, f"Models.{name}")
        for kind in _NAME_PATTERNS:
            if getattr(self, kind) is not None:
                self._model_name(kind)

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def files(self) -> Files:
        """Each file with its section, in the order in which they load."""
        return () if self.path is None else _files(self.path, self.section)

    @cached_property
    def library(self) -> Library | None:
        """The parsed contents of the files, or None for generic devices."""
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
        """The same devices at a `corner` such as ``"ss"``, or another section, with all statistics off."""
        return self._with_switches(corners.at(self.files, corner), mismatch=False)

    def typical(self) -> "Models":
        """The typical corner if there is one, with the library's statistics off."""
        return self.at("tt" if "tt" in self.corners else self.corner)

    def without_statistics(self) -> "Models":
        """The same sections, with the library's statistics off."""
        return self._with_switches(corners.without_statistics(self.files), mismatch=False)

    def with_mismatch(self) -> "Models":
        """The same corner, with the library's device mismatch on and its global statistics off."""
        on = self._with_switches(corners.with_mismatch(self.files), mismatch=True)
        if on == self.without_statistics():
            subject = f"{str(self.library.path)!r} has" if self.library else "the generic devices have"
            raise ValueError(
                f"models: {subject} no device mismatch that cnnsim knows how to switch on; use spice.pdk(), "
                "or name your library's switch as in Models(..., mismatch={'parameter': 1})"
            )
        return on

    def _with_switches(self, files: Files, *, mismatch: bool) -> "Models":
        if not self.library:
            return self
        switches = dict.fromkeys(corners.GLOBAL_SWITCHES, 0.0)
        switches |= dict.fromkeys(corners.MISMATCH_SWITCHES, float(mismatch))
        library = self.library if files == self.files else Library.read_all(files)
        chosen = {name: value for name, value in switches.items() if name in library.parameters}
        chosen |= {name: on if mismatch else float(not on) for name, on in dict(self.mismatch).items()}
        return replace(self, path=files, section=None, parameters=dict(self.parameters) | chosen)

    def record(self) -> dict[str, Any]:
        """These models as JSON values. A PDK is recorded by its name, so that it opens on another machine."""
        record = self.__getstate__()
        del record["path"], record["section"]
        record.update(parameters=dict(self.parameters), mismatch=dict(self.mismatch))
        record["osdi"] = list(map(str, self.osdi))
        if not self.pdk:
            return record | {"files": [[str(path), section] for path, section in self.files]}
        from cnnsim.spice.pdks import portable_record

        return portable_record(record, self.files)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Models":
        """The models that `record` describes."""
        from cnnsim.spice.pdks import restore_models

        try:
            options = dict(record)
            if options.get("pdk"):
                return restore_models(**options)
            return cls(options.pop("files") or None, **options)
        except (KeyError, TypeError) as error:
            raise ValueError(f"models: {record!r:.80} is not what Models.record() gives: {error}") from None

    def contents(self) -> list[str]:
        """Every statement and setting that affects the devices, read again from the files."""
        lines = Library.read_all(self.files).lines if self.files else []
        modules = [hashlib.sha256(Path(module).read_bytes()).hexdigest() for module in self.osdi]
        return [*lines, *map(str.strip, self._settings()), *modules]

    def statement(self, *kinds: str) -> str:
        """The netlist lines that load the library, or that define the generic models of these `kinds`."""
        if not self.library:
            return "".join(command("model", f"generic_{k}", GENERIC[k][0], **GENERIC[k][1]) for k in kinds)
        start = ngspice.HSPICE_MODE * self.library.has_inner_bins + ngspice.load_modules(self.osdi)
        return start + self.library.statement + "".join(self._settings())

    def _settings(self) -> list[str]:
        # Of two .param lines for one name, ngspice takes the later.
        lines = [command("param", **{name: value}) for name, value in dict(self.parameters).items()]
        return lines + [command("option", scale=self.scale)] * (self.scale != 1)

    def is_subcircuit(self, kind: str) -> bool:
        """Whether the ``"nmos"``, ``"pmos"`` or ``"npn"`` is a ``.subckt``, and not a plain ``.model``."""
        return self.library is not None and self._model_name(kind) in self.library.subcircuits

    def element(self, name: str, nodes: str, device: Device | LibraryDevice) -> Element:
        """A transistor on the drain, gate and source `nodes`. Without a fourth, the bulk is the source."""
        if isinstance(device, LibraryDevice):
            wired = [*nodes.split(), nodes.split()[-1]][: device.pins]
            return Element(device.letter + name, " ".join(wired), device.model, dict(device.size))
        model, pins = self._model_name(device.kind), nodes.split()
        wrapped = self.library.subcircuits.get(model) if self.library else None
        if device.kind != "npn":
            pins = [*pins, pins[-1]][:4]
            size = {"w": device.width * 1e-6 / self.scale, "l": device.length * 1e-6 / self.scale}
        else:
            pins += ["0"] * bool(wrapped and len(wrapped.pins) == 4)
            size = {} if device.width in (0, 1) else {"area": device.width}
        letter = "X" if wrapped else "Q" if device.kind == "npn" else "M"
        return Element(letter + name, " ".join(pins), model, size)

    def _model_name(self, kind: str) -> str:
        if not (library := self.library):
            return f"generic_{kind}"
        given = getattr(self, kind := GENERIC[kind][0])
        of_this_kind = [name for name, found in library.models.items() if found == kind]
        if given is None and len(of_this_kind) == 1:
            return of_this_kind[0]
        if (name := str(given).lower()) in library.subcircuits:
            substrate = ["substrate"] * (len(library.subcircuits[name].pins) > 3)
            bipolar = ["collector", "base", "emitter", *substrate]
            if kind == "npn":
                library.subcircuit(name, bipolar)
            else:
                library.subcircuit(name, ["drain", "gate", "source", "bulk"], "w", "l")
            return name
        if name in of_this_kind:
            return name
        problem = f"has no {kind} model or .subckt {given!r:.60}" if given else f"has no single {kind} model"
        names = list(dict.fromkeys([*of_this_kind, *library.subcircuits]))
        # A PDK has a hundred subcircuits, so those that are named like this kind of device come first.
        choices = choices_text(
            sorted(names, key=lambda n: n not in of_this_kind and not re.search(_NAME_PATTERNS[kind], n)), 20
        )
        raise ValueError(f"{str(library.path)!r} {problem}; {choices}. Name one with Models({kind}=...)")


def _files(path: Any, section: str | None) -> Files:
    """Absolute paths, each with its own section or else with `section`."""
    entries = path if isinstance(path, list | tuple) else [path]
    pairs = [entry if isinstance(entry, list | tuple) else (entry, section) for entry in entries]
    if not pairs or any(len(pair) != 2 or not isinstance(pair[0], str | os.PathLike) for pair in pairs):
        raise ValueError(
            f"Models.path: expected a path, or a list of paths and (path, section) pairs, got {path!r:.80}"
        )
    return tuple((absolute_path(file), None if name is None else str(name).lower()) for file, name in pairs)


def _parameters(given: Parameters, library: Library | None, what: str) -> Parameters:
    """The parameters as sorted pairs. Names are checked, because ngspice ignores a misspelt one."""
    try:
        named = {str(name).lower(): value for name, value in dict(given).items()}
    except (TypeError, ValueError):
        raise ValueError(f"{what}: expected values by name, as in {{'name': 1}}, got {given!r:.60}") from None
    for name in named:
        if library and not (re.fullmatch(r"[a-z_]\w*", name, re.ASCII) and library.mentions(name)):
            near = difflib.get_close_matches(name, set(library.parameters), 12, 0)
            raise ValueError(
                f"{what}: {str(library.path)!r} has no parameter {name!r:.60}; {choices_text(near)}"
            )
    return tuple((name, values.number(named[name], f"{what}[{name!r}]")) for name in sorted(named))
