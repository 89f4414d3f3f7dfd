"""What a built-in circuit is sized for, and what it can then resolve."""

from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice import devices
from cnnsim.spice.block import Block
from cnnsim.spice.circuits.forms import Form, refuse
from cnnsim.spice.models import Device, Models
from cnnsim.spice.syntax import number

#: An ideal current source would drive the node ``in`` to any voltage, where ngspice's steps then collapse.
COMPLIANCE = (
    "* The input's source cannot lift its node above the supply.",
    "Bcompliance in vdd i=1e-4*max(0,v(in)-v(vdd))",
)


@dataclass(frozen=True, eq=False)
class Task:
    """The network `net`, whose equation has the `form`, to be built as the circuit `name`."""

    name: str
    net: Network
    form: Form
    #: The least and the largest input, in two rows.
    inputs: Array
    #: The largest state, and the longest time that a run lasts.
    peak: float
    t_end: float
    #: At the typical corner, without mismatch.
    models: Models

    @property
    def drive(self) -> float:
        """The largest input, in magnitude, after the form's gain and offset."""
        return float(np.abs(self.form.gain * self.inputs + self.form.offset).max())

    @property
    def slowest(self) -> Array:
        """Each cell's decay or, if that is slower, the rate at which the run ends."""
        return np.asarray(np.maximum(self.form.decay, 1 / self.t_end))

    def curves(self, supply: float, *tests: tuple[Device, float]) -> list[devices.Curve]:
        """The curve of each pair of a device and the volts on its output."""
        return devices.curves(self.models, supply, [devices.Test(*test) for test in tests])

    def refuse(self, reason: str, remedy: str) -> NoReturn:
        """Raise the ``ValueError`` of a network or devices from which the circuit cannot be made."""
        refuse(self.name, reason, remedy)


class Resolution(NamedTuple):
    """A shunting circuit adds `stray` to each cell's rate, and cannot start below `floor`.

    That may move a run by `tolerance` of its signal. `stress` is the most by which a cell may multiply a
    stray current that is a share of ``total peak²``; a lone bright cell does so by ``total peak / decay``.
    """

    stray: Array
    floor: float
    tolerance: float
    stress: float


class Sized(NamedTuple):
    """What sizing a circuit gives."""

    block: Block
    resolution: Resolution | None = None


def meter(volts: float, full: float) -> list[str]:
    """The lines that hold the node ``out`` at `volts`, and show its current on ``x``, at 1 V for `full`."""
    return [
        "* The state is this output's current. An ideal meter draws it from the supply, and shows it on x.",
        "* Like a current mirror, it ignores the reverse current that a fast edge couples into the output.",
        f"Vmeter out 0 {number(volts)}",
        "Fmeter 0 vdd Vmeter 1",
        f"Bmeter x 0 v=max(0,-i(Vmeter)*{number(1 / full)})",
    ]
