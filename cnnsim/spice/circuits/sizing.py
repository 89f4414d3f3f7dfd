"""What the built-in circuits share: the sizing task, bounds on the state, and the check of their range."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array
from cnnsim.solvers.simulate import simulate
from cnnsim.spice import devices
from cnnsim.spice.block import Block, Elements, Link, Part, Port, Transistor
from cnnsim.spice.circuits.forms import Form, refuse
from cnnsim.spice.models import Device, Models
from cnnsim.spice.printer import Element, number
from cnnsim.spice.sources import RISE, Waveform

_MOST_CORNERS = 200
#: The largest allowed ratio of the full-scale state to the signal.
_HEADROOM = 1000
#: An ideal current source would drive the node ``in`` to any voltage, where ngspice's steps then collapse.
COMPLIANCE: Elements = [
    "The input's source cannot lift its node above the supply.",
    Element("Bcompliance", "in vdd", "i=1e-4*max(0,v(in)-v(vdd))"),
]


@dataclass(frozen=True, eq=False)
class Task:
    """The network `net`, whose equation has the `form`, to be built as the circuit `name`."""

    name: str
    net: Network
    form: Form
    #: The largest input, in magnitude, after the form's gain and offset.
    drive: float
    #: The largest state, and the longest time that a run lasts.
    peak: float
    t_end: float
    #: The models at the typical corner, without mismatch.
    models: Models

    @property
    def slowest(self) -> Array:
        """Each cell's decay, but at least ``1 / t_end``."""
        return np.asarray(np.maximum(self.form.decay, 1 / self.t_end))

    def curves(self, supply: float, *tests: tuple[Device, float]) -> list[devices.Curve]:
        """The curve of each pair of a device and the volts on its output."""
        return devices.curves(self.models, supply, [devices.Test(*test) for test in tests])

    def refuse(self, reason: str, remedy: str) -> NoReturn:
        """Raise a ``ValueError`` that says why the circuit cannot be built."""
        refuse(self.name, reason, remedy)


class Resolution(NamedTuple):
    """The limits on the smallest signals that a shunting circuit can carry."""

    #: What the circuit's dark current adds to each cell's rate, and the smallest state that it can start at.
    dark: Array
    floor: float
    #: The fraction of the signal by which those two may change a run.
    tolerance: float
    #: The largest allowed factor by which a cell amplifies an error in its inhibition. For a lone bright
    #: cell the factor is ``total weight × peak / decay``.
    amplification: float


def shunting_block(
    prefix: str, cell: Elements, weight: Transistor, clamp: Elements, ports: tuple[Port, Port], **fields: Any
) -> Block:
    """The `Block` of a shunting circuit, from the contents of a cell, a weight and a virtual cell.

    `ports` are where a cell sends and receives inhibition. The state's pin ``x`` is added to the pins in
    `fields`, which are otherwise those of `Block`. The virtual cell makes its voltage on the node ``sent``.
    """
    fields["pins"] = {"x": f"the state, at {number(fields['volts'])} V per unit", **fields["pins"]}
    buffer: Elements = [
        "The whole boundary shares this voltage. Without a buffer, its many weights would move it.",
        Element("Ebuffer", "out 0 sent 0", 1),
    ]
    parts = {
        f"{prefix}_cell": Part([*fields["pins"], "vdd"], cell),
        f"{prefix}_weight": Part(["from", "to"], [weight]),
        f"{prefix}_clamp": Part(["out", "vdd"], clamp + buffer),
    }
    link = Link("inhibition", *ports, f"{prefix}_weight", virtual=f"{prefix}_clamp")
    return Block(name=f"{prefix}_cell", parts=parts, states=["x"], links=[link], **fields)


def meter(volts: float, full: float) -> Elements:
    """Elements that hold the node ``out`` at `volts`, and show its current on ``x``, at 1 V for `full`."""
    return [
        "The state is this output's current. An ideal meter draws it from the supply, and shows it on x.",
        "Like a current mirror, it ignores the reverse current that a fast edge couples into the output.",
        Element("Vmeter", "out 0", number(volts)),
        Element("Fmeter", "0 vdd Vmeter", "1"),
        Element("Bmeter", "x 0", f"v=max(0,-i(Vmeter)*{number(1 / full)})"),
    ]


def shunting_bound(form: Form, drives: Array, t_end: float) -> float:
    """The state of a lone bright cell, which is limited only by its decay and its self-inhibition."""
    drive, own = drives.max(axis=0), form.couplings[0].matrix.diagonal()
    with np.errstate(divide="ignore", invalid="ignore"):
        at_rest = 2 * drive / (form.decay + np.sqrt(form.decay**2 + 4 * own * drive))
        return float(np.minimum(at_rest, drive * t_end)[drive > 0].max(initial=0))


def chua_yang_bound(form: Form, net: Network, drives: Array) -> float:
    """The state of a cell that all its neighbours drive the same way."""
    largest = max(np.abs(drives).max(), np.abs(net.clamped[1]).max(initial=0))
    control = abs(form.couplings[1].matrix).sum(axis=1)
    return float(((np.abs(form.bias) + form.total + control * largest) / form.decay).max())


@dataclass(frozen=True, eq=False)
class IdealRun:
    """The ideal equation's run from the packed state `x0`. `fastest` is its shortest time scale."""

    net: Network
    x0: Array
    waveform: Waveform
    fastest: float

    @cached_property
    def trajectory(self) -> tuple[Array, Array]:
        """The times and packed states."""
        return self._run(self.x0)

    def _run(self, x0: Array, extra: Array | float = 0.0) -> tuple[Array, Array]:
        net, t_end = self.net, float(self.waveform.t[-1])
        t, values = self.waveform.corners(RISE * self.fastest)
        frames = np.broadcast_to(values + extra, (len(t), net.size)).reshape(-1, *net.shape)
        early = np.geomspace(self.fastest / 10, t_end, 60)
        times = np.concatenate([t[:: 1 + len(t) // _MOST_CORNERS], early, np.linspace(0, t_end, 60)])
        times, start = np.unique(times.clip(0, t_end)), net.unpack(x0.copy())
        run = simulate(net, Frames(t, frames, "linear"), t_end, x0=start, t_eval=times, rtol=1e-5)
        return run.t, np.array([net.pack(state) for state in run.state])

    @cached_property
    def peak(self) -> float:
        """The largest state. Three digits keep the solver's rounding out of the netlist."""
        return float(f"{np.abs(self.trajectory[1]).max():.3g}")

    @cached_property
    def signal(self) -> float:
        """The largest state that the input causes or the run ends in. It leaves out a large initial state."""
        states = self.trajectory[1]
        driven = (self._run(0 * self.x0)[1] if self.x0.any() else states).max()
        return float(max(driven, states[-1].max()) if driven else states.max())

    def check_resolution(self, task: Task, resolution: Resolution) -> None:
        """Refuse this run if the shunting circuit of `task` cannot resolve its signal."""
        form, peak, (dark, floor, tolerance, limit) = task.form, task.peak, resolution
        remedy = (
            "raise the decay, lower the weights, input, boundary, x0 or full_scale, or pass "
            "check_range=False, in Python, to see what the circuit does"
        )
        signal, states = self.signal or peak, self.trajectory[1]
        if peak > _HEADROOM * signal:
            task.refuse(
                f"it is sized for {peak:g}, over {_HEADROOM} times the signal of {signal:.3g}", remedy
            )
        if (ratio := peak / signal * float((1 + form.total * peak * self._sensitivity(form)).max())) > limit:
            task.refuse(
                f"its inhibition at a state of {peak:g} would amplify the circuit's errors "
                f"{ratio:.0f} times, and the limit is {limit:.0f}",
                remedy,
            )
        # A dark cell that is not quite black inhibits its neighbours, so only a run shows the whole effect.
        extra = np.divide(dark, form.gain, out=np.zeros_like(dark), where=form.gain != 0)
        moved = np.abs(self._run(self.x0.clip(floor), extra)[1] - states).max(axis=(1, 2))
        if (error := (moved / states.max(axis=(1, 2)).clip(signal)).max()) > tolerance:
            task.refuse(f"sized for {peak:g}, its dark current would move the signal by {error:.1%}", remedy)

    def _sensitivity(self, form: Form) -> Array:
        """The largest change in each cell's state during this run that an added rate of 1 would cause."""
        (times, states), (_, send, matrix) = self.trajectory, form.couplings[0]
        moved = most = np.zeros(self.net.size)
        for step, (x,) in zip(np.diff(times), states[1:], strict=True):
            inhibition = matrix @ np.append(x, self.net.clamped[0] / send[-1]).clip(0)
            moved = (moved + step) / (1 + step * (form.decay + inhibition))
            most = np.maximum(most, moved)
        return most
