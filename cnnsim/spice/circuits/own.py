"""The user's own subcircuit as the cell."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import sympy

from cnnsim.io.atomic import PathLike
from cnnsim.model.values import number, positive
from cnnsim.spice.block import Block, Link, Port
from cnnsim.spice.circuits.task import Task
from cnnsim.spice.library import Library
from cnnsim.spice.syntax import Names


@dataclass(frozen=True)
class Subcircuit:
    """A ``.subckt`` in a file, to be used as every cell.

    Its pins are, in order: each state, the input, an output and a sum for each coupling, and the supplies.
    A parameter that it declares under a name in the cell's equation, such as ``decay``, gets that value.

    Parameters
    ----------
    path, name
        The file, and the subcircuit in it.
    volts
        The volts on a state's pin for one unit of state, counted from rest; on an output and on a voltage
        input too.
    amperes
        The current into a sum, and into a current input, for one unit; by default 1 µA, or 1 A for a
        physical cell.
    seconds
        How long one unit of time takes; by default 1 µs, or 1 s for a physical cell.
    input
        Whether the input pin takes a ``"current"`` or a ``"voltage"``.
    supplies
        The volts of each supply pin, in order.
    synapse
        A subcircuit in the same file for each weight, in place of an ideal G source. Its pins are the
        sender's output, the receiver's sum and the supplies, and its parameter ``weight`` is the network's.
    """

    path: PathLike
    name: str
    _: KW_ONLY
    volts: float = 1.0
    amperes: float | None = None
    seconds: float | None = None
    input: str = "current"
    supplies: Mapping[str, float] = field(default_factory=dict)
    synapse: str | None = None

    def __post_init__(self) -> None:
        for name in ("volts", "amperes", "seconds"):
            if getattr(self, name) is not None:
                positive(getattr(self, name), f"Subcircuit.{name}")
        if self.input not in ("current", "voltage"):
            raise ValueError(f"Subcircuit.input: expected 'current' or 'voltage', got {self.input!r:.60}")
        for name, volts in self.supplies.items():
            number(volts, f"Subcircuit.supplies[{name!r:.60}]")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", str(name)) or name.lower() == "gnd":
                raise ValueError(
                    f"Subcircuit.supplies: expected a name of letters and digits such as 'vdd', got "
                    f"{name!r:.60}; ground is node 0 and needs no pin"
                )

    def design(self, task: Task) -> Block:
        """Wire the subcircuit for `task`."""
        net, library, names = task.net, Library.read(self.path), Names()
        unit = 1.0 if net.cell.physical else 1e-6
        amperes, current = self.amperes or unit, self.input == "current"
        pins: dict[str, str] = {}

        def pin(wish: str, meaning: str) -> str:
            pins[name := names.new(wish)] = meaning
            return name

        states = [pin(state, f"the state {state}") for state in net.cell.states]
        port = Port(pin("u", f"the input {self.input}"), amperes if current else self.volts, current)
        links = []
        for coupling in net.cell.couplings:
            total = names.new(coupling)
            send = Port(pin(f"{total}_out", f"the output for {coupling}"), self.volts)
            receive = Port(
                pin(f"{total}_sum", f"the sum of {coupling}"), self.volts if self.synapse else amperes
            )
            links.append(Link(total, send, receive, self.synapse))
        supplies = [f"the supply {name}" for name in self.supplies]
        wired = [*pins.values(), *supplies]
        found = library.subcircuit(self.name, wired)
        if self.synapse:
            library.subcircuit(
                self.synapse, ["the sender's output", "the receiver's sum", *supplies], "weight"
            )
        shared = task.models.library.fixed if task.models.library else []
        named = {*found.parameters, *library.fixed, *shared}
        rates, sends = net.cell.equation.written
        used = set(map(str, sympy.Tuple(*rates, *sends, *net.cell.equation.rest).free_symbols))
        varying = {}
        for name, values in zip(net.cell.parameters, net.parameters, strict=True):
            if name not in used:
                continue
            if name.lower() in named:
                # A .param of this name would silently stand in for the network's value.
                library.subcircuit(self.name, wired, name.lower())
                varying[name] = values
            elif np.ptp(values):
                task.refuse(
                    f"{name} differs from cell to cell", f"declare {name}=1 on the .subckt line and use it"
                )
        return Block(
            scaling=replace(task.scaling, seconds=self.seconds or unit, volts=self.volts),
            name=self.name,
            definitions=task.models.statement() + library.statement,
            notes=[
                f"The cell is the subcircuit {self.name}, at {self.volts:g} V and {amperes:g} A per unit."
            ],
            pins=pins,
            supplies=dict(self.supplies),
            states=states,
            input=port,
            links=links,
            varying=varying,
        )
