"""Copy a user's subcircuit, with sources around each transistor that apply its mismatch.

A subcircuit inside it is copied too, once for each instance. The copy keeps every name and expression, so
sizes are evaluated only to find how much mismatch the library gives them.
"""

import re
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn

from cnnsim.spice.devices import Spread, mismatch_sources
from cnnsim.spice.hierarchy import Body, Scope, Statement, bodies, declared
from cnnsim.spice.library import Library
from cnnsim.spice.models import LibraryDevice, Models
from cnnsim.spice.printer import Element, Subckt

#: The first letters of MOSFETs, bipolars, Verilog-A devices, JFETs and MESFETs.
_TRANSISTORS = "mqnjz"
_KINDS = {"nmos": "nmos|nfet|nch", "pmos": "pmos|pfet|pch", "npn": "npn", "pnp": "pnp"}
#: Parameters that describe the diffusions or the temperature, and so do not change the mismatch.
_IGNORED = {"ad", "as", "pd", "ps", "nrd", "nrs", "sa", "sb", "sd", "sca", "scb", "scc", "dtemp", "temp"}
_RANDOM = re.compile(r"\b(a?gauss|a?unif)\s*\(", re.IGNORECASE)
_MAX_DEPTH = 32


class Copy(NamedTuple):
    """A `subcircuit` whose parameters include its random errors, and the `nested` copies that it uses."""

    subcircuit: Subckt
    nested: tuple[Subckt, ...]
    #: The standard deviation of each random error.
    sigmas: dict[str, float]


class Copier:
    """Copies the subcircuits of a `library`. `spread` gives the mismatch of a device of the `models`."""

    def __init__(self, library: Library, models: Models, spread: Callable[[LibraryDevice], Spread]) -> None:
        assert models.library
        if line := next(filter(_RANDOM.search, library.lines), None):
            raise ValueError(
                f"seed: {str(library.path)!r} has {line!r:.60}, which ngspice would draw anew in each run; "
                "give it a fixed value, and vary it with hardware.fabricate"
            )
        self._spread, self._types = spread, models.library.models
        self._devices, own = bodies(models.library.lines), bodies(library.lines)
        self._bodies = self._devices | own
        settings = {name: repr(value) for name, value in dict(models.parameters).items()}
        self._globals = Scope(declared(self._devices[""]) | settings | declared(own[""]))

    def sizing(self, name: str, values: Mapping[str, float]) -> list[str]:
        """The parameters among `values` that set the size of a transistor in the subcircuit `name`."""
        scope = self._scope(name, values)
        self._copy(name.lower(), scope, (), lambda _: Spread(0, 0))
        return [parameter for parameter in values if parameter.lower() in scope.used]

    def copy(self, name: str, values: Mapping[str, float]) -> Copy:
        """The subcircuit `name`, for an instance with these parameter `values`."""
        return self._copy(name.lower(), self._scope(name, values), (), self._spread)

    def _scope(self, name: str, values: Mapping[str, float]) -> Scope:
        given = {parameter.lower(): repr(value) for parameter, value in values.items()}
        return Scope(declared(self._bodies[name.lower()]), given, self._globals)

    def _copy(
        self, name: str, scope: Scope, path: tuple[str, ...], spread: Callable[[LibraryDevice], Spread]
    ) -> Copy:
        body, elements, nested, sigmas = (
            self._bodies[name],
            list[Element](),
            list[Subckt](),
            dict[str, float](),
        )
        text = " ".join([*body.pins, *body.lines]).lower()
        for line in body.lines:
            (words, values), (label, *rest) = Statement.of(line), line.split(maxsplit=1)
            here, where = (*path, label.lower()), f"{label} in .subckt {name}"
            if re.match(r"\.(subckt|if)", here[-1]) or len(path) > _MAX_DEPTH:
                _refuse(where, "it is not a plain list of elements", "write the subcircuit without it")
            if not self._transistors(line):
                elements.append(Element(label, "".join(rest)))
            elif device := self._device(words, Scope({}, values, scope), where):
                unique = re.sub(r"\W", "_", "_".join(here))
                while re.search(rf"{unique}_(gate|drain)|d(vt|k)_{unique}\b", " ".join([text, *sigmas])):
                    unique += "x"
                own = spread(device).sigmas(unique)
                sources, nodes = mismatch_sources(unique, " ".join(words[1:4]), own)
                elements += [*sources, Element(label, " ".join([nodes, *words[4:]]), "", values)]
                sigmas |= own
            else:
                inner = Scope(declared(self._bodies[words[-1]]), values, scope)
                if "m" in values and _value(inner, "m", where) != 1:
                    _refuse(
                        where, "m makes several copies of it", "place each copy, or give m to its transistors"
                    )
                copy = self._copy(words[-1], inner, here, spread)
                # Copies that differ must have different names, whichever array or bench they are in.
                renamed = f"{words[-1]}_{zlib.crc32(str(copy.subcircuit).encode()):08x}"
                nested += [*copy.nested, copy.subcircuit._replace(name=renamed)]
                passed = {error: f"{{{error}}}" for error in copy.sigmas}
                if passed.keys() & sigmas.keys():
                    _refuse(where, "its name and those inside it join into another's name", "rename it")
                elements.append(Element(label, " ".join(words[1:-1]), renamed, values | passed))
                sigmas |= copy.sigmas
        defaults = {**body.defaults, **dict.fromkeys(sigmas, "0")}
        return Copy(Subckt(name, body.pins, defaults, elements), tuple(nested), sigmas)

    def _transistors(self, line: str, depth: int = 0) -> list[list[str]]:
        """The words of each transistor that `line` places, itself or inside a subcircuit."""
        if line[0].lower() not in f"x{_TRANSISTORS}" or depth > _MAX_DEPTH:
            return []
        words = Statement.of(line).words
        if words[0][0] != "x":
            return [words]
        body = self._bodies.get(words[-1], Body([], {}, []))
        return [found for inner in body.lines for found in self._transistors(inner, depth + 1)]

    def _device(self, words: list[str], scope: Scope, where: str) -> LibraryDevice | None:
        """The library's transistor that a line places, or None if it places a circuit that has some."""
        model, pins = words[-1], len(words) - 2
        if words[0][0] != "x":
            if (kind := self._types.get(model)) not in _KINDS:
                remedy = "use a transistor of the library that models= loads"
                _refuse(where, f"the models have no MOSFET or bipolar {model}", remedy)
        else:
            inner, *others = self._transistors(" ".join(words))
            named = (kind for kind, pattern in _KINDS.items() if re.search(pattern, model))
            # A device's subcircuit is named for its kind, and may have parasitic transistors too.
            kind = next(named, None if others else self._types.get(inner[-1]))
            body = self._devices.get(model)
            if not (body and kind in _KINDS and body.pins[1:2] == inner[2:3]):
                if body and any(_RANDOM.search(line) for line in body.lines):
                    _refuse(where, f"{model} has no drain, gate and source as its first pins", "use another")
                return None
        if pins != 4 and not (pins == 3 and kind in ("npn", "pnp")):
            _refuse(where, f"it has {pins} pins", "use a device with a drain, gate, source and bulk")
        size = {name: _value(scope, name, where) for name in sorted(scope.given.keys() - _IGNORED)}
        return LibraryDevice(str(kind), words[0][0], model, pins, tuple(size.items()))


def _value(scope: Scope, name: str, where: str) -> float:
    try:
        return float(f"{scope.value(name):.9g}")
    except ValueError as error:
        _refuse(where, f"{name}={scope.given[name]:.60} cannot be evaluated, since {error}", "give a number")


def _refuse(where: str, problem: str, remedy: str) -> NoReturn:
    raise ValueError(f"seed: cannot apply mismatch to {where}: {problem}; {remedy}") from None
