"""The Chua-Yang cell in which each weight is a transconductance amplifier.

A resistor between the sources of its input pair keeps the amplifier linear until one side carries both tail
currents, which is the clip of the cell's output.
"""

from dataclasses import replace

import numpy as np
import sympy

from cnnsim.model.activations import clip
from cnnsim.spice.block import Block, Link, Port
from cnnsim.spice.circuits.task import Task
from cnnsim.spice.models import Device
from cnnsim.spice.syntax import number

_CAPACITANCE = 100e-12
_TAIL = 0.5e-6
_PAIR = Device("nmos", 100, 2)
_SOURCE = Device("pmos", 10, 10)
_SINK = Device("nmos", 5, 10)
#: The largest state over the supply, which leaves the mirrors saturated.
_SWING = 0.3
#: The share of an amplifier's linear range that the largest input takes.
_LINEAR = 0.7


def design(task: Task) -> Block:
    """Size the cell for `task`."""
    net, models, supply = task.net, task.models, task.models.supply or 5.0
    equation = net.cell.equation
    x, u = equation.states[0], equation.input
    if len(equation.states) != 1 or len(equation.sends) != 2 or equation.sends[0] != clip(x):
        task.refuse(f"it needs a Chua-Yang cell, but {type(net.cell).__name__} sends {equation.sends}")
    terms = [x, sympy.S.One, *equation.sums]
    slope, bias, feedback, control = task.coefficients(equation.rates[0], terms, "a Chua-Yang cell")
    gain, offset = task.coefficients(equation.sends[1], [u, sympy.S.One], "weights on the plain input")
    if slope.max() >= 0:
        task.refuse(f"every cell needs a leak, but one has a decay of {-slope.max():g}")

    (pair,) = models.curves(supply, (_PAIR, supply / 2))
    # The volts across the pair's two transconductances, if they were linear up to the tail current.
    soft = 10 * float(pair.voltage(1.1 * _TAIL) - pair.voltage(0.9 * _TAIL))
    peak = max(task.peak, 3.0)
    volts = _SWING * supply / peak
    if volts < 1.25 * soft:
        task.refuse(
            f"a state of {peak:g} leaves {volts:.2g} V for each unit, and it needs {1.25 * soft:.2g} V",
            "use smaller weights, or raise the Models' supply",
        )
    largest = max(
        np.abs(gain * task.waveform.values + offset).max(), np.abs(net.clamped[1]).max(initial=0), 1.0
    )
    input_volts = float(_LINEAR * volts / largest)
    # A saturated amplifier of weight 1 gives both tail currents.
    amperes = 2 * _TAIL

    line = models.line
    definitions = f"""\
{models.statement("nmos", "pmos")}
.subckt ota plus minus out vdd vss size=1
* The input pair, whose resistor makes it saturate at one unit of state.
{line("plus", "up plus left", _PAIR, "size")}
{line("minus", "down minus right", _PAIR, "size")}
Rlinear left right {{{number((volts - soft) / _TAIL)}/size}}
Ileft left vss {{{number(_TAIL)}*size}}
Iright right vss {{{number(_TAIL)}*size}}
* Three mirrors take the difference of its currents.
{line("updiode", "up up vdd", _SOURCE, "size")}
{line("up", "out up vdd", _SOURCE, "size")}
{line("downdiode", "down down vdd", _SOURCE, "size")}
{line("down", "sink down vdd", _SOURCE, "size")}
{line("sinkdiode", "sink sink vss", _SINK, "size")}
{line("sink", "out sink vss", _SINK, "size")}
.ends

.subckt ota_positive from x vdd vss weight=1
Xota from 0 x vdd vss ota size={{weight}}
.ends

.subckt ota_negative from x vdd vss weight=1
Xota 0 from x vdd vss ota size={{weight}}
.ends

.subckt ota_cell x u vdd vss leak=1 bias=0
Cstate x 0 {number(_CAPACITANCE)}
Rleak x 0 {{leak}}
Ibias 0 x {{bias}}
.ends
"""
    signs = ("ota_positive", "ota_negative")
    return Block(
        scaling=replace(task.scaling, seconds=_CAPACITANCE * volts / amperes, volts=volts),
        name="ota_cell",
        definitions=definitions,
        notes=[
            f"OTA cell, sized for states from {-peak:g} to {peak:g}. A weight is one amplifier of that size."
        ],
        pins={
            "x": f"the state, at {number(volts)} V per unit",
            "u": f"the input, at {number(input_volts)} V per unit",
        },
        supplies={"vdd": supply / 2, "vss": -supply / 2},
        states=["x"],
        input=Port("u", gain * input_volts, offset=offset * input_volts),
        links=[
            Link("feedback", Port("x", volts), Port("x", feedback * volts), *signs),
            Link("control", Port("u", input_volts), Port("x", control * volts), *signs),
        ],
        varying={"leak": -volts / (amperes * slope), "bias": bias * amperes},
    )
