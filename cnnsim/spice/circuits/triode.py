"""The shunting cell in which each weight is one MOSFET in its triode region.

With its gate at Vj + Vt + δ it draws β (Vj V + δ V - V²/2): the shunting product, a leak, and a square.
A transistor gated at V + Vt + ε draws β (ε V + V²/2), which cancels the square. A resistor makes the leak up
to the decay. If the leak is too large already, a mirror returns β' (δ V + V²/2) from a saturated transistor.
Real transistors stray from these laws, so the three are sized from the currents that their models give.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnsim.model.values import Array
from cnnsim.spice.block import Block, Link, Port
from cnnsim.spice.circuits.task import Task
from cnnsim.spice.models import Device
from cnnsim.spice.syntax import number

_CAPACITANCE = 10e-12
_UNIT = Device("nmos", 1, 20)
_FOLLOWER = Device("pmos", 20, 2)
_MIRROR = Device("pmos", 20, 10)
#: The largest state over δ. Every weight stays in its triode region at any contrast, even with a body effect.
_SWING = 0.6
#: A weaker follower would be too slow for its gates.
_LEAST_BIAS = 2e-6
#: Stands for no transistor, because ngspice refuses a multiplier of 0.
_NONE = 1e-9
#: What the compensation leaves, over the largest shunting current: 3.2e-8 with the generic devices.
_STRAY = 4e-8
#: Up to this stress, that moves a lone bright cell by 0.2%.
_STRESS = 0.002 / _STRAY


class _Devices(NamedTuple):
    """The unit transistor and the followers, as the cell uses them."""

    beta: float
    #: The volts of the largest state, and how far a weight's gate lies above the state.
    swing: float
    shift: float
    #: The followers' currents, for the weights' gates and for the cell's own.
    strong: float
    weak: float
    #: What the mirror returns at rest.
    standing: float
    #: Two voltages of a uniform array, and there the currents of a weight, the square and the mirror.
    levels: Array
    weight: Array
    square: Array
    mirror: Array


def _measure(task: Task, supply: float) -> _Devices:
    small = supply / 50
    triode, saturated, follower = task.models.curves(
        supply, (_UNIT, small), (_UNIT, 0.7 * supply), (_FOLLOWER, supply / 2)
    )
    # The threshold is where the steepest tangent of the curve reaches zero.
    gates = np.linspace(0, 0.7 * supply, 36)
    siemens = np.array([triode.current(gate) for gate in gates]) / small
    slopes = np.diff(siemens) / np.diff(gates)
    k = slopes.argmax()
    if slopes[k] <= 0 or slopes[-1] > 1.001 * slopes[:-1].max():
        task.refuse(f"its NMOS is not yet on at {gates[-1]:g} V", "raise the Models' supply")
    threshold = gates[k] - siemens[k] / slopes[k] - small / 2
    delta = (supply - threshold) / 4
    # The lower the cell's own gate, the less leak comes with the square.
    shift, own = threshold + delta, max(threshold, float(follower.voltage(_LEAST_BIAS)))
    if own > threshold + delta / 2:
        task.refuse(f"its PMOS follower cannot shift by less than {own:.2g} V", "raise the Models' supply")
    swing = _SWING * delta
    levels = swing * np.array([0.35, 0.8])
    states = np.append(0, levels)
    mirrors = ((_MIRROR, volts) for volts in (supply / 4, *(supply - states)))
    low, high, diode, *outputs = task.models.curves(supply, *((_UNIT, level) for level in levels), *mirrors)
    # The mirror's output has more volts across it than its diode, and so returns more than it is given.
    given = np.array([saturated.current(shift + state) for state in states])
    gains = [out.current(v) / diode.current(v) for out, v in zip(outputs, diode.voltage(given), strict=True)]
    returned = given * gains
    return _Devices(
        beta=(high.current(shift + swing) - high.current(shift + levels[0]))
        / (swing - levels[0])
        / levels[1],
        swing=swing,
        shift=shift,
        strong=follower.current(shift),
        weak=follower.current(own),
        standing=returned[0],
        levels=levels,
        weight=np.array([low.current(shift + levels[0]), high.current(shift + levels[1])]),
        square=np.array([low.current(own + levels[0]), high.current(own + levels[1])]),
        mirror=returned[1:] - returned[0],
    )


def design(task: Task) -> Block:
    """Size the cell for `task`."""
    form, models, supply = task.shunting(), task.models, task.models.supply or 5.0
    task.resolve(form, _STRAY * form.total * form.peak**2, floor=0.0, tolerance=0.008, stress=_STRESS)
    devices = _measure(task, supply)
    peak = form.peak
    volts = devices.swing / peak
    # The strongest weight is one unit transistor, unless that would make the leak far larger than it.
    unit = max(form.strongest, max(float(form.decay.max()), 1 / task.t_end) / (10 * peak))
    siemens = devices.beta * volts / unit
    # What each cell must draw beside its weights, for a uniform array to be right at both levels.
    levels = devices.levels
    missing = np.outer(levels, form.decay * siemens)
    missing += np.outer(devices.beta * levels**2 - devices.weight, form.total / unit)
    square, leak = np.linalg.solve(np.column_stack([devices.square, levels]), missing)
    larger, boost = np.linalg.solve(np.column_stack([devices.square, -devices.mirror]), missing)
    square, boost = np.where(leak < 0, larger, square), np.where(leak < 0, boost, 0)
    if min(square.min(), boost.min()) < -1e-3:
        task.refuse("its NMOS is too far from the square law to be compensated", "use the log-domain circuit")
    varying = {"square": square.clip(_NONE), "leak": 1 / leak.clip(_NONE * siemens / task.t_end)}

    line, mirror = models.line, ""
    if (leak < 0).any():
        varying["boost"] = boost.clip(_NONE)
        mirror = f"""\
* The mirror returns the leak that exceeds the decay; Istanding removes its current at rest.
{line("boost", "copy gate 0", _UNIT, "boost")}
{line("diode", "copy copy vdd", _MIRROR, "boost")}
{line("return", "x copy vdd", _MIRROR, "boost")}
Istanding x 0 {{boost*{number(devices.standing)}}}
"""
    definitions = f"""\
{models.statement("nmos", "pmos")}
.subckt triode_shift x gate vdd bias={number(devices.strong)}
* A source follower, whose bias current sets how far the gate lies above x.
Ibias vdd gate {{bias}}
{line("follower", "0 x gate", _FOLLOWER)}
.ends

.subckt triode_cell x gate vdd {" ".join(f"{name}=1" for name in varying)}
Cstate x 0 {number(_CAPACITANCE)}
Rleak x 0 {{leak}}
Xsend x gate vdd triode_shift
* This transistor cancels the square term of all the weights into the cell.
Xown x own vdd triode_shift bias={number(devices.weak)}
{line("square", "x own 0", _UNIT, "square")}
{mirror}.ends

.subckt triode_weight gate x vdd weight=1
{line("weight", "x gate 0", _UNIT, "weight")}
.ends

.subckt triode_clamp gate vdd level=0
Vstate x 0 {{level}}
Xsend x gate vdd triode_shift
.ends
"""
    send, receive = Port("gate", volts / form.slope), Port("x", form.shunt * volts / unit)
    return Block(
        scaling=replace(task.scaling, seconds=_CAPACITANCE / siemens, volts=volts),
        name="triode_cell",
        definitions=definitions,
        notes=[
            f"Triode cell, sized for states from 0 to {peak:g}. A weight is one NMOS, times its multiplier.",
            f"The unit NMOS has beta = {devices.beta:.4g} A/V/V.",
        ],
        pins={
            "x": f"the state, at {number(volts)} V per unit",
            "gate": f"the state plus {devices.shift:.4g} V, for the neighbours",
        },
        supplies={"vdd": supply},
        states=["x"],
        input=Port("x", form.gain * siemens * volts, current=True, offset=form.bias * siemens * volts),
        links=[Link("inhibition", send, receive, "triode_weight", virtual="triode_clamp")],
        varying=varying,
        # The decay may be a conductance of picosiemens, and a small difference of far larger currents.
        options={"gmin": 1e-18, "abstol": 1e-14, "reltol": 1e-6},
    )
