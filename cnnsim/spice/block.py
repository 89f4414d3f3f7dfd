"""What a cell's circuit tells the code that wires an array of them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cnnsim.model.values import Array
from cnnsim.spice.scaling import Scaling


class Port(NamedTuple):
    """A pin, and the volts or amperes on it for one unit of a signal: one number, or one for each cell."""

    pin: str
    gain: Array | float
    current: bool = False
    #: What an input's source gives at zero input.
    offset: Array | float = 0.0


class Link(NamedTuple):
    """A coupling: its weights carry the signal at `send` to a current at `receive`.

    An array of gains in `send` ends with those of the virtual cells.
    """

    name: str
    send: Port
    receive: Port
    #: The subcircuit of one weight, with the pins of `send`, `receive` and the supplies; else a G source.
    synapse: str | None = None
    #: The one for a negative weight, if `synapse` cannot take it.
    inverse: str | None = None
    #: The subcircuit of a virtual cell, with the pins of `send` and the supplies; else a voltage source.
    virtual: str | None = None


@dataclass(kw_only=True)
class Block:
    """A cell's subcircuit, and all that is needed to wire an array of them."""

    scaling: Scaling
    name: str = ""
    #: The PySpice ``SubCircuit`` of that name, unless `definitions` has it.
    subcircuit: Any = None
    #: Models and subcircuits, as text.
    definitions: str = ""
    #: What the header says about the circuit.
    notes: list[str] = field(default_factory=list)
    #: What each pin is, in order. The supplies follow them.
    pins: dict[str, str] = field(default_factory=dict)
    supplies: dict[str, float] = field(default_factory=dict)
    states: list[str] = field(default_factory=list)
    input: Port | None = None
    links: list[Link] = field(default_factory=list)
    #: The parameters that each cell is given: one number, or one for each cell.
    varying: dict[str, Array] = field(default_factory=dict)
    #: The least capacitance on each state's node.
    capacitances: list[float] = field(default_factory=list)
    #: The pins that hold the state, with their volts at time 0, if they are not the pins that show it.
    starts: dict[str, Array] = field(default_factory=dict)
    #: The ``.options`` that the circuit needs.
    options: dict[str, float | str] = field(default_factory=dict)

    @property
    def ideal(self) -> bool:
        """Whether this is the behavioural cell, which has no charge but on its states' capacitors."""
        return self.subcircuit is not None
