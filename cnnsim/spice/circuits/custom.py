"""The user's own subcircuit as the cell."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import sympy

from cnnsim.io.atomic import PathLike
from cnnsim.model.network import Network
from cnnsim.model.values import Array, number, positive
from cnnsim.spice.block import Block, Link, Part, Port
from cnnsim.spice.circuits.forms import refuse
from cnnsim.spice.corners import GLOBAL_SWITCHES, MISMATCH_SWITCHES
from cnnsim.spice.hierarchy import Statement, bodies, lines_inside
from cnnsim.spice.library import Library
from cnnsim.spice.models import Models
from cnnsim.spice.pdks import installed_name
from cnnsim.spice.printer import Names
from cnnsim.spice.sources import Clock, Supply

#: Names that ngspice reserves, and node names that the netlist already uses.
_RESERVED = ("gnd", "time", "temper", "from", "to", "out", "firststep")
#: A source with a waveform, or a formula that uses the time.
_VARYING = re.compile(
    r"^[vi]\S*(\s+\S+){2,}\s+(pulse|sine?|pwl|exp|sffm|am|trnoise|trrandom)[\s(]|[={'].*\btime\b",
    re.IGNORECASE,
)
#: A subcircuit or a model at any depth, without the number of its bin.
_DEFINITION = re.compile(r"\.(subckt|model)\S*\s+([^\s(]+?)(?:\.\d+)?(?![^\s(])")
#: A keyword or an area, which may follow the name of a device's model.
_AFTER_MODEL = re.compile(r"off|[.\d][-+.\de]*[a-z]*|.*[{}'].*")


@dataclass(frozen=True)
class Subcircuit:
    """A ``.subckt`` in a file, to be used as every cell. Pass it as ``circuit=``.

    Unless `pins` names them, its pins are, in order: each state, the input, an output and a sum for each
    coupling, and the supplies. A parameter that it declares under a name in the cell's equation, such as
    ``decay``, gets that value.

    Parameters
    ----------
    path, name
        The file, and the subcircuit in it. xschem's ``**.subckt`` for its top schematic counts as one.
    pins
        The subcircuit's pin for each state, for ``"input"``, and for ``"<coupling>_out"`` and
        ``"<coupling>_sum"``. One pin may serve several. Every other pin is the supply of its name.
    volts
        The volts on a state's pin for one unit of state, counted from rest; on an output and on a voltage
        input too.
    amperes
        The current into a sum, and into a current input, for one unit; by default 1 µA, or 1 A for a
        physical cell.
    seconds
        The seconds for one unit of time; by default 1 µs, or 1 s for a physical cell.
    input
        Whether the input pin takes a ``"current"`` or a ``"voltage"``.
    supplies
        For each supply: its volts, a `Clock`, `Frames`, or a function of the network's time.
    synapse
        A subcircuit in the same file for each weight, in place of an ideal G source. Its pins are the
        sender's output, the receiver's sum and any supplies, and its parameter ``weight`` is the network's.
    boundary
        A subcircuit for each virtual cell, in place of a voltage source. Its pins are the output and any
        supplies, and its parameter ``level`` is the voltage that the source would have.
    """

    path: PathLike
    name: str
    _: KW_ONLY
    pins: Mapping[str, str] | None = None
    volts: float = 1.0
    amperes: float | None = None
    seconds: float | None = None
    input: str = "current"
    supplies: Mapping[str, Supply] = field(default_factory=dict)
    synapse: str | None = None
    boundary: str | None = None

    def __post_init__(self) -> None:
        for name in ("volts", "amperes", "seconds"):
            if getattr(self, name) is not None:
                positive(getattr(self, name), f"Subcircuit.{name}")
        if self.input not in ("current", "voltage"):
            raise ValueError(f"Subcircuit.input: expected 'current' or 'voltage', got {self.input!r:.60}")
        for name, supply in self.supplies.items():
            if not (callable(supply) or isinstance(supply, Clock)):
                number(supply, f"Subcircuit.supplies[{name!r:.60}]")
            if str(name).split() != [name]:
                raise ValueError(
                    f"Subcircuit.supplies: expected a pin's name such as 'vdd', got {name!r:.60}"
                )
        vars(self).update(supplies=dict(self.supplies), pins=self.pins and dict(self.pins))

    def block(self, net: Network, models: Models) -> Block:
        """Check the subcircuit's pins and parameters, and describe it as the cell of `net`."""
        library, names = self.library(models), Names()
        _check_conditions(library, models)
        for name in _RESERVED:
            names.new(name)
        unit = 1.0 if net.cell.physical else 1e-6
        amperes, current = self.amperes or unit, self.input == "current"
        roles = {state: f"the state {state}" for state in net.cell.states} | {
            "input": f"the input {self.input}"
        }
        for coupling in net.cell.couplings:
            roles[f"{coupling}_out"], roles[f"{coupling}_sum"] = (
                f"the output for {coupling}",
                f"the sum of {coupling}",
            )
        # Without underscores, no supply can have the name of a cell's node.
        supplies = {
            name.lower(): names.new("v" * (not name[0].isalpha()) + re.sub(r"[\W_]", "", name))
            for name in self.supplies
        }
        given, order = self._cell_pins(library, roles)
        # Each of the subcircuit's own pins is one node of each cell, named for the first role that it has.
        nodes, pins = dict[str, str](), dict[str, str]()
        for role, pin in given.items():
            if pin not in nodes:
                nodes[pin] = names.new("u" if role == "input" else role)
            pins[nodes[pin]] = " and ".join(filter(None, (pins.get(nodes[pin]), roles[role])))
        parts = {self.name: Part([(supplies | nodes)[pin] for pin in order])}
        if self.synapse:
            ends = {"from": "the sender's output", "to": "the receiver's sum"}
            parts[self.synapse] = self._part(library, self.synapse, ends, supplies, "weight")
        if self.boundary:
            parts[self.boundary] = self._part(
                library, self.boundary, {"out": "the output"}, supplies, "level"
            )
        links = [
            Link(
                names.new(coupling),
                Port(nodes[given[f"{coupling}_out"]], self.volts),
                Port(nodes[given[f"{coupling}_sum"]], self.volts if self.synapse else amperes),
                self.synapse,
                virtual=self.boundary,
            )
            for coupling in net.cell.couplings
        ]
        return Block(
            seconds=self.seconds or unit,
            volts=self.volts,
            name=self.name,
            parts=parts,
            definitions=library.statement,
            notes=[
                f"The cell is the subcircuit {self.name}, at {self.volts:g} V and {amperes:g} A per unit."
            ],
            pins=pins,
            supplies={supplies[name.lower()]: supply for name, supply in self.supplies.items()},
            states=[nodes[given[state]] for state in net.cell.states],
            input=Port(nodes[given["input"]], amperes if current else self.volts, current),
            links=links,
            varying=self._parameters(net, library, models, order),
        )

    def library(self, models: Models) -> Library:
        """The file's contents, with each device in use under the name that the `models` give it."""
        library = Library.read(self.path)
        parts = list(filter(None, (self.name, self.synapse, self.boundary)))
        for name in parts:
            library.definition(name)
        used = lines_inside(bodies(library.lines), parts)
        if not (renamed := _renamed_devices(library, used, models)):
            return library
        lines = [renamed.get(line, line) for line in library.lines]
        note = "* Copied in, because the models have another name for a device."
        return replace(library, lines=lines, statement="\n".join([note, *lines, ""]))

    def varying_line(self) -> str | None:
        """The first line in use that varies in time by itself, such as a clock's source."""
        found = bodies(Library.read(self.path).lines)
        lines = lines_inside(found, filter(None, (self.name, self.synapse, self.boundary)))
        return next(filter(_VARYING.search, lines), None)

    def _cell_pins(self, library: Library, roles: dict[str, str]) -> tuple[dict[str, str], list[str]]:
        """The pin of each role, and all pins in the subcircuit's order, with the supplies by their names."""
        supplies, found = [name.lower() for name in self.supplies], library.definition(self.name).pins
        given = {str(role): str(pin).lower() for role, pin in (self.pins or {}).items()}
        if unknown := given.keys() - roles.keys():
            raise ValueError(f"Subcircuit.pins: {min(unknown)!r:.60} is none of {', '.join(roles)}")
        given = {role: given.get(role, role.lower()) for role in roles}
        if self.pins is None and set(given.values()) != set(found) - set(supplies):
            order = self._ordered(library, self.name, roles, supplies)
            return {role: f"pin {role}" for role in roles}, [
                p if p in supplies else f"pin {p}" for p in order
            ]
        has = f".subckt {self.name} has the pins {' '.join(found)}"
        for role, pin in given.items():
            if pin not in found or pin in supplies:
                raise ValueError(f"Subcircuit.pins: {roles[role]} needs a pin, as {{{role!r}: ...}}; {has}")
        if loose := [pin for pin in found if pin not in (*given.values(), *supplies)]:
            raise ValueError(f"Subcircuit: {has}, and {loose[0]} is not wired; add it to pins or supplies")
        return given, found

    def _ordered(self, library: Library, name: str, roles: dict[str, str], supplies: list[str]) -> list[str]:
        """The role or supply of each pin: `roles` in order, and supplies by name or else after them."""
        found = library.definition(name).pins
        others = [pin for pin in found if pin not in supplies]
        if len(others) == len(roles):
            waiting = iter(roles)
            return [pin if pin in supplies else next(waiting) for pin in found]
        library.subcircuit(name, [*roles.values(), *(f"the supply {supply}" for supply in supplies)])
        return [*roles, *supplies]

    def _part(
        self, library: Library, name: str, roles: dict[str, str], supplies: dict[str, str], parameter: str
    ) -> Part:
        order = self._ordered(
            library, name, {f" {role}": meaning for role, meaning in roles.items()}, list(supplies)
        )
        library.subcircuit(name, order, parameter)
        return Part([supplies.get(pin, pin.strip()) for pin in order])

    def _parameters(
        self, net: Network, library: Library, models: Models, pins: list[str]
    ) -> dict[str, Array]:
        """The values of the parameters of the cell's equation that the subcircuit declares."""
        found = library.definition(self.name)
        named = {
            *found.parameters,
            *library.parameters,
            *(models.library.parameters if models.library else []),
        }
        rates, sends = net.cell.equation.written
        used = set(map(str, sympy.Tuple(*rates, *sends, *net.cell.equation.rest).free_symbols))
        varying = {}
        for name, values in zip(net.cell.parameters, net.parameters, strict=True):
            if name in used and name.lower() in named:
                # A .param of this name outside it would silently replace the network's value.
                library.subcircuit(self.name, pins, name.lower())
                varying[name] = values
            elif name in used and np.ptp(values):
                remedy = f"declare {name}=1 on the .subckt line and use it"
                refuse(self.name, f"{name} differs from cell to cell", remedy)
            elif name in used and name not in net.cell.nominal.parameters:
                remedy = f"leave that flaw out, or declare {name}=1 on the .subckt line and use it"
                refuse(self.name, f"the fabricated cells have a {name}, which it would ignore", remedy)
        return varying


def _renamed_devices(library: Library, used: list[str], models: Models) -> dict[str, str]:
    """New text for each `used` line whose device has another name in `models`. An unknown one is refused."""
    own = [found.groups() for line in library.lines if (found := _DEFINITION.match(line.lower()))]
    subcircuits, types = ({name for key, name in own if key == kind} for kind in ("subckt", "model"))
    if models.library:
        subcircuits.update(models.library.subcircuits)
        types.update(models.library.models)
    renamed = {}
    for line in (line for line in used if line[0].lower() in "xmqdj"):
        (_, *words), defined = Statement.of(line).words or [""], subcircuits if line[0] in "xX" else types
        device = next((word for word in words[::-1] if not _AFTER_MODEL.fullmatch(word)), "")
        if defined.intersection(words):
            continue
        if name := installed_name(device, defined):
            renamed[line] = re.sub(rf"(?<=\s){re.escape(device)}(?!\S)", name, line, flags=re.IGNORECASE)
        # ngspice does not look for a device in a branch that is not taken.
        elif not any(other[:3].lower() == ".if" for other in used):
            problem = "does not define it; load the devices with models=, such as spice.pdk(...)"
            if models.library:
                nearest = difflib.get_close_matches(device, defined, 6, 0)
                problem = f"the models lack it; the nearest names are {', '.join(nearest) or 'none'}"
            raise ValueError(f"{str(library.path)!r} uses {device!r:.60} in {line.split()[0]}, and {problem}")
    return renamed


def _check_conditions(library: Library, models: Models) -> None:
    """Refuse a subcircuit's file that would override a design's corner, or switch random variation on."""
    where = repr(str(library.path))
    if models.library and len(models.corners) > 1:
        devices = models.library.models.keys() | models.library.subcircuits.keys()
        if twice := devices & (library.models.keys() | library.subcircuits.keys()):
            raise ValueError(
                f"{where} defines or includes {min(twice)}, which the models load too, at each corner; "
                "remove that definition, or the .lib or .include line that loads it"
            )
    statements = "\n".join(line.lower() for line in library.lines if line[:4].lower() in (".par", ".opt"))
    # Of two values for one name, ngspice takes the later.
    assigned = dict(re.findall(r"(\w+)\s*=\s*(\S+)", statements))
    for name in (*GLOBAL_SWITCHES, *MISMATCH_SWITCHES, *dict(models.mismatch)):
        if name in library.parameters and (name in dict(models.parameters) or assigned[name].strip("0.{}'")):
            raise ValueError(
                f"{where} sets {name}, which switches the devices' statistics, itself or in a file that it "
                "includes; remove that line, load the devices with models=, such as spice.pdk(...), and "
                "choose a chip with spice.design(...).at(seed=...)"
            )
