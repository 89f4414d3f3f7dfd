"""The description of a cell's circuit, with every size and all that is needed to wire an array of cells."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from cnnsim.model.values import Array
from cnnsim.spice.models import Device
from cnnsim.spice.printer import Element, Subckt


class Port(NamedTuple):
    """A pin, and the volts or amperes on it for one unit of a signal: one number, or one for each cell."""

    pin: str
    gain: Array | float
    current: bool = False
    #: The value of an input's source at zero input.
    offset: Array | float = 0.0


class Link(NamedTuple):
    """A coupling: its weights carry the signal at `send` to a current at `receive`.

    If the gain of `send` is an array, the gains of the virtual cells follow those of the cells.
    """

    name: str
    send: Port
    receive: Port
    #: The part that makes one weight, with the pins ``from`` and ``to``. None means an ideal G source.
    synapse: str | None = None
    #: The part for a negative weight, if `synapse` cannot make one.
    inverse: str | None = None
    #: The part that makes a virtual cell, with the pin ``out``. None means an ideal voltage source.
    virtual: str | None = None


class Sizes(NamedTuple):
    """``ratios[k, j]`` is the current of a stack of ``series[k]`` of ``widths[j]``, in unit devices."""

    series: Array
    widths: Array
    ratios: Array


class Transistor(NamedTuple):
    """A `device` on the drain, gate and source `nodes`, scaled by any parameter that `times` names."""

    name: str
    nodes: str
    device: Device
    times: str = ""
    #: The measurements from which an exact ratio is drawn. Without them, the width is simply scaled.
    sizes: Sizes | None = None


#: The contents of a part. A string is a comment.
Elements: TypeAlias = list[Transistor | Element | str]


class Part(NamedTuple):
    """A subcircuit whose transistors are not yet drawn. One from a user's file has no `elements`.

    Each of the `pins` is a supply, a pin of the cell, or one of those that `Link` lists.
    """

    pins: list[str]
    elements: Elements | None = None


class Start(NamedTuple):
    """A pin that holds the logarithm of the state: the control voltage of a transistor that carries it."""

    pin: str
    device: Device
    #: The volts on that transistor's output, its current for one unit of state, and its smallest current.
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
    #: The behavioural cell. A cell of transistors is instead the entry of `parts` that is called `name`.
    subcircuit: Subckt | None = None
    parts: dict[str, Part] = field(default_factory=dict)
    #: The lines that load a user's subcircuits.
    definitions: str = ""
    #: Comments on the circuit, for the top of the netlist.
    notes: list[str] = field(default_factory=list)
    #: A description of each pin of the cell, apart from the supplies.
    pins: dict[str, str] = field(default_factory=dict)
    #: Each supply's volts, or its waveform.
    supplies: dict[str, Any] = field(default_factory=dict)
    #: The pin that shows each state.
    states: list[str] = field(default_factory=list)
    input: Port | None = None
    links: list[Link] = field(default_factory=list)
    #: The parameters that each cell is given: one number, or one for each cell.
    varying: dict[str, Array] = field(default_factory=dict)
    #: What one unit of the equation's ``input``, ``decay`` and ``bias`` adds to the input's source, and to
    #: the parameters of the last two names. A chip's errors are added in these units.
    units: dict[str, float] = field(default_factory=dict)
    #: For the behavioural cell, the smallest capacitance on each state's node.
    capacitances: list[float] = field(default_factory=list)
    #: The pin that stores the state, if that is not the pin that shows it.
    start: Start | None = None
    #: The ``.options`` that the circuit needs.
    options: dict[str, float | str] = field(default_factory=dict)

    @property
    def ideal(self) -> bool:
        """Whether this is the behavioural cell, which stores charge only on the states' capacitors."""
        return self.subcircuit is not None

    @property
    def devices(self) -> list[Device]:
        """The distinct unit transistors."""
        elements = (element for part in self.parts.values() for element in part.elements or ())
        return list(dict.fromkeys(e.device for e in elements if isinstance(e, Transistor)))
