"""The Chua-Yang cell in which each weight is a transconductance amplifier.

A resistor between the sources of its input pair keeps the amplifier linear until one side carries both tail
currents, which is the clip of the cell's output.
"""

import numpy as np

from cnnsim.spice.block import Block, Elements, Link, Part, Port, Transistor
from cnnsim.spice.circuits.sizing import Task
from cnnsim.spice.models import Device
from cnnsim.spice.printer import Element, number

_CAPACITANCE = 100e-12
_TAIL = 0.5e-6
_PAIR = Device("nmos", 100, 2)
_SOURCE = Device("pmos", 10, 10)
_SINK = Device("nmos", 5, 10)
#: The largest state as a fraction of the supply. It keeps the mirrors in saturation.
_SWING = 0.3
#: The fraction of an amplifier's linear range that the largest input takes.
_LINEAR = 0.7
#: The ideal state may be this many times what the supply allows, because its output saturates far earlier.
_MOST_CUT = 5


def _amplifier(plus: str, minus: str, ohms: float) -> Elements:
    return [
        "The input pair, whose resistor makes it saturate at one unit of state.",
        Transistor("plus", f"up {plus} left", _PAIR, "weight"),
        Transistor("minus", f"down {minus} right", _PAIR, "weight"),
        Element("Rlinear", "left right", f"{{{number(ohms)}/weight}}"),
        Element("Ileft", "left vss", f"{{{number(_TAIL)}*weight}}"),
        Element("Iright", "right vss", f"{{{number(_TAIL)}*weight}}"),
        "Three mirrors take the difference of its currents.",
        Transistor("updiode", "up up vdd", _SOURCE, "weight"),
        Transistor("up", "to up vdd", _SOURCE, "weight"),
        Transistor("downdiode", "down down vdd", _SOURCE, "weight"),
        Transistor("down", "sink down vdd", _SOURCE, "weight"),
        Transistor("sinkdiode", "sink sink vss", _SINK, "weight"),
        Transistor("sink", "to sink vss", _SINK, "weight"),
    ]


def size(task: Task) -> tuple[Block, None]:
    """Size the cell for `task`."""
    form, supply = task.form, task.models.supply or 5.0
    (pair,) = task.curves(supply, (_PAIR, supply / 2))
    # The volts across the pair's two transconductances, if they were linear up to the tail current.
    soft = 10 * float(pair.voltage(1.1 * _TAIL) - pair.voltage(0.9 * _TAIL))
    peak = max(task.peak, 3.0)
    volts = max(_SWING * supply / peak, 1.25 * soft)
    if (reach := _SWING * supply / volts) < max(2, peak / _MOST_CUT):
        task.refuse(
            f"a state of {peak:g} leaves {_SWING * supply / peak:.2g} V for each unit, and it needs "
            f"{volts:.2g} V",
            "use smaller weights, or raise the Models' supply",
        )
    input_volts = float(_LINEAR * volts / max(task.drive, np.abs(task.net.clamped[1]).max(initial=0), 1.0))
    # A saturated amplifier of weight 1 gives both tail currents.
    amperes, ohms, pins = 2 * _TAIL, (volts - soft) / _TAIL, ["from", "to", "vdd", "vss"]
    cell: Elements = [
        Element("Cstate", "x 0", _CAPACITANCE),
        Element("Rleak", "x 0", "{1/decay}"),
        Element("Ibias", "0 x", "{bias}"),
    ]
    signs, (feedback, control) = ("ota_positive", "ota_negative"), form.couplings
    notes = [
        f"OTA cell, sized for states from {-reach:.3g} to {reach:.3g}. A weight is an amplifier of its size."
    ]
    block = Block(
        seconds=_CAPACITANCE * volts / amperes,
        volts=volts,
        name="ota_cell",
        parts={
            "ota_cell": Part(["x", "u"], cell),
            "ota_positive": Part(pins, _amplifier("from", "0", ohms)),
            "ota_negative": Part(pins, _amplifier("0", "from", ohms)),
        },
        notes=notes
        + ["The rails cut off larger states, whose outputs are saturated."] * (reach < 0.999 * peak),
        pins={
            "x": f"the state, at {number(volts)} V per unit",
            "u": f"the input, at {number(input_volts)} V per unit",
        },
        supplies={"vdd": supply / 2, "vss": -supply / 2},
        states=["x"],
        input=Port("u", form.gain * input_volts, offset=form.offset * input_volts),
        links=[
            Link("feedback", Port("x", volts), Port("x", feedback.receive * volts), *signs),
            Link("control", Port("u", input_volts), Port("x", control.receive * volts), *signs),
        ],
        varying={"decay": form.decay * amperes / volts, "bias": form.bias * amperes},
        units={"input": input_volts, "decay": amperes / volts, "bias": amperes},
        # chgtol is a tenth of the charge for one unit of state. With less, ngspice stalls on the wide
        # transistors' gates after a jump of the input. A mirror that is switched off floats, and with a
        # smaller vntol its voltage does not converge.
        options={"chgtol": 1e-12, "vntol": 1e-4},
    )
    return block, None
