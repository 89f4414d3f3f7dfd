"""What a cell's circuit tells the code that wires an array of them. It is data, and holds every size."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cnnsim.model.values import Array
from cnnsim.spice.models import Device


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
    #: The part of one weight, with the pins ``from`` and ``to``; else a G source.
    synapse: str | None = None
    #: The one for a negative weight, if `synapse` cannot take it.
    inverse: str | None = None
    #: The part of a virtual cell, with the pin ``out``; else a voltage source.
    virtual: str | None = None


class Sizes(NamedTuple):
    """The measured current of a stack of ``series[k]`` transistors of ``widths[j]``, over the unit's."""

    series: Array
    widths: Array
    ratios: Array


class Transistor(NamedTuple):
    """A `device` on the drain, gate and source `nodes`, or as much of it as the parameter `times` says."""

    name: str
    nodes: str
    device: Device
    times: str = ""
    #: How to draw a ratio that must be exact. Without it, the width is simply scaled.
    sizes: Sizes | None = None


class Part(NamedTuple):
    """A subcircuit. Each of its `pins` is a supply, one of the cell's, or as a `Link` says.

    Its `elements` are transistors and lines of text; a user's subcircuit, which is in a file, has None.
    """

    pins: list[str]
    elements: list[Transistor | str] | None = None


class Start(NamedTuple):
    """A pin that holds the logarithm of the state: the control voltage of a transistor that carries it."""

    pin: str
    device: Device
    #: The volts on that transistor's output, its current for one unit of state, and its least current.
    output: float
    amperes: float
    floor: float
    #: A follower between the pin and that transistor: its device, the volts across it and its current.
    follower: tuple[Device, float, float] | None = None


@dataclass(kw_only=True)
class Block:
    """A cell's subcircuit, and all that is needed to wire an array of them."""

    #: The seconds for one unit of time, and the volts on a state's pin for one unit of state.
    seconds: float
    volts: float
    name: str = ""
    #: The behavioural cell, as a PySpice ``SubCircuit`` of that name. Any other is among the `parts`.
    subcircuit: Any = None
    parts: dict[str, Part] = field(default_factory=dict)
    #: The lines that load a user's subcircuits.
    definitions: str = ""
    #: What the header says about the circuit.
    notes: list[str] = field(default_factory=list)
    #: What each of the cell's own nodes is.
    pins: dict[str, str] = field(default_factory=dict)
    #: Each supply's volts, or its waveform.
    supplies: dict[str, Any] = field(default_factory=dict)
    states: list[str] = field(default_factory=list)
    input: Port | None = None
    links: list[Link] = field(default_factory=list)
    #: The parameters that each cell is given: one number, or one for each cell.
    varying: dict[str, Array] = field(default_factory=dict)
    #: What one unit of the equation's ``input``, ``decay`` and ``bias`` adds to the input's source, and to
    #: the parameters of the last two names. A chip's errors are added in these units.
    units: dict[str, float] = field(default_factory=dict)
    #: The least capacitance on each state's node.
    capacitances: list[float] = field(default_factory=list)
    #: The pin that holds the state, if it is not the pin that shows it.
    start: Start | None = None
    #: The ``.options`` that the circuit needs.
    options: dict[str, float | str] = field(default_factory=dict)

    @property
    def ideal(self) -> bool:
        """Whether this is the behavioural cell, which has no charge but on its states' capacitors."""
        return self.subcircuit is not None

    @property
    def devices(self) -> list[Device]:
        """The distinct unit transistors."""
        elements = (element for part in self.parts.values() for element in part.elements or ())
        return list(dict.fromkeys(e.device for e in elements if isinstance(e, Transistor)))
