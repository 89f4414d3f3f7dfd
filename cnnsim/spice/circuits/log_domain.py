"""The shunting cell whose state is a current, stored as its logarithm on a capacitor.

A translinear loop of four NPNs charges the capacitor with I_bias I_in / x, and each weight is an NPN that
discharges it with w x_j. So C U_T dx/dt = I_bias I_in - (I_decay + Σ w x_j) x. MOS followers supply the base
currents, which would otherwise swamp a dark pixel's input and make a bright cell inhibit itself.
"""

from dataclasses import replace

import numpy as np

from cnnsim.spice.block import Block, Link, Port
from cnnsim.spice.circuits.task import Task
from cnnsim.spice.models import Device
from cnnsim.spice.syntax import number

#: So large that the charge of the junctions, which is no part of the equation, stays small beside it.
_CAPACITANCE = 1e-9
_NPN = Device("npn")
_FOLLOWER = Device("nmos", 100, 2)
_BIAS = 10e-6
#: The collector current at the largest state, the largest input, and the largest discharge of the capacitor.
_FULL = 1e-6
#: Zero has no logarithm, so black is this share of the largest state.
_FLOOR = 1e-4
#: The same for a virtual cell. ngspice stalls on less.
_VIRTUAL_FLOOR = 1e-6
#: A black boundary's floor moves an edge cell by up to that floor times the stress. The junctions' leakage
#: was measured to do about as much.
_STRESS = 0.02 / _VIRTUAL_FLOOR


def design(task: Task) -> Block:
    """Size the cell for `task`."""
    form, models, supply = task.shunting(), task.models, task.models.supply or 3.3
    # The output's collector is held near those of the weights, so that the Early effect scales them alike.
    sense = 0.4 * supply
    npn, follower, diode = models.curves(supply, (_NPN, sense), (_FOLLOWER, supply - 0.55), (_FOLLOWER, 0.8))
    thermal = float(npn.voltage(_FULL) - npn.voltage(_FULL / 10)) / np.log(10)
    shift = float(follower.voltage(_BIAS))
    if (needed := float(npn.voltage(_FULL) + npn.voltage(_BIAS)) + 2 * shift + 0.2) > supply:
        task.refuse(
            f"its stack of transistors needs {np.ceil(10 * needed) / 10:g} V, but has {supply:g} V",
            "raise the Models' supply",
        )

    peak = form.peak
    amperes = _FULL / peak
    slowest = np.maximum(form.decay, 1 / task.t_end)
    task.resolve(form, _FLOOR * peak * slowest, floor=_FLOOR * peak, tolerance=0.02, stress=_STRESS)
    # Only a flash is brighter than what the largest state balances, so other inputs leave the sizes alone.
    flash = float((form.gain * task.waveform.values + form.bias).max()) / peak
    discharge = _FULL / max(float((slowest + form.total * peak).max()), flash)
    drive, dark = discharge / peak, form.bias + _FLOOR * peak * slowest
    # A real MOSFET drops more as a diode than as a follower, which would multiply the input.
    area = _FULL / _BIAS * np.exp((shift - diode.voltage(_BIAS)) / thermal)

    line = models.line
    definitions = f"""\
{models.statement("npn", "nmos")}
.subckt log_cell x in log base vdd decay=0
* The input's logarithm. The follower closes the loop around the input transistor; Cloop keeps it stable.
{line("input", "in low 0", _NPN)}
{line("loop", "vdd in high", _FOLLOWER)}
Cloop in 0 1e-13
* Two diodes at the bias current raise it by what the charging transistor and the buffer drop.
{line("raise", "high high middle", _FOLLOWER)}
{line("raisebase", "middle middle low", _NPN)}
Iraise low 0 {number(_BIAS)}
{line("charge", "vdd high log", _NPN, number(area))}
Cstate log 0 {number(_CAPACITANCE)}
Idecay log 0 {{decay}}
{line("buffer", "vdd log base", _FOLLOWER)}
Ibuffer base 0 {number(_BIAS)}
* The state is this collector current. An ideal meter shows it as the voltage of x.
{line("output", "out base 0", _NPN)}
Vmeter out 0 {number(sense)}
Hmeter 0 x Vmeter {number(1 / _FULL)}
.ends

.subckt log_weight base log vdd weight=1
{line("weight", "log base 0", _NPN, "weight")}
.ends

.subckt log_clamp base vdd level=0
Istate vdd log {{max(level, {number(_VIRTUAL_FLOOR * _FULL)})}}
{line("output", "log base 0", _NPN)}
{line("buffer", "vdd log base", _FOLLOWER)}
Ibuffer base 0 {number(_BIAS)}
.ends
"""
    send, receive = Port("base", amperes / form.slope), Port("log", form.shunt * discharge)
    return Block(
        scaling=replace(task.scaling, seconds=_CAPACITANCE * thermal / discharge, volts=1 / peak),
        name="log_cell",
        definitions=definitions,
        notes=[
            f"Log-domain cell, sized for states from 0 to {peak:g}. A weight is one NPN of that area.",
            f"One unit of state is {amperes:.4g} A. A small added current keeps the input above 0.",
        ],
        pins={
            "x": f"the state, at {number(1 / peak)} V per unit",
            "in": "the input current",
            "log": "the capacitor, which holds the logarithm of the state",
            "base": "the same buffered, for the neighbours",
        },
        supplies={"vdd": supply},
        states=["x"],
        input=Port("in", form.gain * drive, current=True, offset=dark * drive),
        links=[Link("inhibition", send, receive, "log_weight", virtual="log_clamp")],
        varying={"decay": form.decay * discharge},
        starts={"log": npn.voltage((task.x0[0] * amperes).clip(_FLOOR * _FULL)) + shift},
        # A black pixel's input may be less than a picoampere, and the trapezoidal rule rings on its node.
        options={"gmin": 1e-16, "abstol": 1e-14, "method": "gear"},
    )
