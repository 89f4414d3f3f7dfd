"""The shunting cell in which each weight is one MOSFET in its triode region.

With its gate at Vj + Vt + δ it draws β (Vj V + δ V - V²/2): the shunting product, a leak, and a square.
A transistor gated at V + Vt + ε draws β (ε V + V²/2), which cancels the square. A resistor adds the rest
of the decay. If the leak is too large already, a mirror returns β' (δ V + V²/2) from a saturated transistor.
Real transistors deviate from these laws, so the three are sized from the currents that their models give.
"""

from typing import NamedTuple

import numpy as np

from cnnsim.model.values import Array
from cnnsim.spice.block import Block, Elements, Port, Transistor
from cnnsim.spice.circuits.sizing import Resolution, Task, shunting_block
from cnnsim.spice.devices import Test, as_drawn, measure_sizes
from cnnsim.spice.models import Device
from cnnsim.spice.printer import Element, number

#: Much larger than the capacitance of the long gates on its node.
_CAPACITANCE = 100e-12
_UNIT = Device("nmos", 2, 20)
_FOLLOWER = Device("pmos", 20, 2)
_MIRROR = Device("pmos", 20, 10)
#: The largest state divided by δ. It keeps every weight in its triode region, even with a body effect.
_SWING = 0.6
#: A weaker follower would be too slow for its gates.
_LEAST_BIAS = 2e-6
#: The error after compensation, divided by the largest shunting current: 3.2e-8 with the generic devices.
_RESIDUAL = 4e-8
#: At this amplification, that error changes a lone bright cell by 0.2%.
_AMPLIFICATION = 0.002 / _RESIDUAL


class _Devices(NamedTuple):
    """The unit transistor and the followers, as the cell uses them."""

    beta: float
    #: The volts of the largest state, and how far a weight's gate and the cell's own lie above the state.
    swing: float
    shift: float
    own: float
    #: The followers' currents, for the weights' gates and for the cell's own.
    strong: float
    weak: float
    #: The mirror's output current at rest.
    standing: float
    #: Two state voltages, and at each the currents of a weight, the compensating transistor and the mirror.
    levels: Array
    weight: Array
    square: Array
    mirror: Array


def _measure(task: Task, supply: float) -> _Devices:
    small = supply / 50
    triode, saturated, follower = task.curves(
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
    low, high, diode, *outputs = task.curves(supply, *((_UNIT, level) for level in levels), *mirrors)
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
        own=own,
        strong=follower.current(shift),
        weak=follower.current(own),
        standing=returned[0],
        levels=levels,
        weight=np.array([low.current(shift + levels[0]), high.current(shift + levels[1])]),
        square=np.array([low.current(own + levels[0]), high.current(own + levels[1])]),
        mirror=returned[1:] - returned[0],
    )


def _follower(gate: str, bias: float) -> Elements:
    """A source follower, whose bias current sets how far the node `gate` lies above x."""
    return [Element(f"I{gate}", f"vdd {gate}", bias), Transistor(gate, f"0 x {gate}", _FOLLOWER)]


def size(task: Task) -> tuple[Block, Resolution]:
    """Size the cell for `task`, and give the limits of its range."""
    form, supply = task.form, task.models.supply or 5.0
    devices = _measure(task, supply)
    peak = task.peak
    volts = devices.swing / peak
    # The strongest weight is one unit transistor, unless that would make the leak far larger than it.
    unit = max(form.strongest, max(float(form.decay.max()), 1 / task.t_end) / (10 * peak))
    siemens = devices.beta * volts / unit
    levels, (receive, send, matrix) = devices.levels, form.couplings[0]

    def sized(name: str, nodes: str, ratios: Array, shift: float, drain: float = levels[1]) -> Transistor:
        sizes = measure_sizes(task.models, supply, Test(_UNIT, drain), shift + levels[1], ratios)
        return Transistor(name, nodes, _UNIT, name, sizes)

    # The compensation is a small difference of large currents, so it follows the sizes as they are drawn.
    weight, drawn = sized("weight", "to from 0", matrix.data / unit, devices.shift), matrix.copy()
    drawn.data = as_drawn(task.models, weight, matrix.data / unit)
    # What each cell must draw beside its weights, for a uniform array to be right at both levels.
    missing = np.outer(levels, form.decay * siemens) + np.outer(devices.beta * levels**2, form.total / unit)
    missing -= np.outer(devices.weight, drawn.sum(axis=1))
    square, leak = np.linalg.solve(np.column_stack([devices.square, levels]), missing)
    larger, boost = np.linalg.solve(np.column_stack([devices.square, -devices.mirror]), missing)
    square, boost = np.where(leak < 0, larger, square), np.where(leak < 0, boost, 0)
    if min(square.min(), boost.min()) < -1e-3:
        task.refuse("its NMOS is too far from the square law to be compensated", "use the log-domain circuit")
    varying = {"square": square.clip(0), "decay": leak.clip(0)}
    cell: Elements = [
        Element("Cstate", "x 0", _CAPACITANCE),
        Element("Rleak", "x 0", f"{{1/(decay+{1e-9 * siemens / task.t_end:.1g})}}"),
        "Source followers raise the gates above x.",
        *_follower("gate", devices.strong),
        *_follower("own", devices.weak),
        "This transistor cancels the square term of all the weights into the cell.",
        sized("square", "x own 0", varying["square"], devices.own),
    ]
    if (leak < 0).any():
        booster = sized("boost", "copy gate 0", boost.clip(0), devices.shift, 0.7 * supply)
        varying["boost"] = as_drawn(task.models, booster, boost.clip(0))
        cell += [
            "The mirror returns the leak that exceeds the decay; Istanding removes its current at rest.",
            booster,
            Transistor("diode", "copy copy vdd", _MIRROR, "boost"),
            Transistor("return", "x copy vdd", _MIRROR, "boost"),
            Element("Rcopy", "copy vdd", "1e15"),
            Element("Istanding", "x 0", f"{{boost*{number(devices.standing)}}}"),
        ]
    amperes = siemens * volts
    block = shunting_block(
        "triode",
        cell,
        weight,
        [Element("Vstate", "x 0", "{level}"), *_follower("sent", devices.strong)],
        (Port("gate", volts / send), Port("x", receive * volts / unit)),
        seconds=_CAPACITANCE / siemens,
        volts=volts,
        notes=[
            f"Triode cell, sized for states from 0 to {peak:g}. A weight is an NMOS of its own size.",
            f"The unit NMOS has beta = {devices.beta:.4g} A/V/V.",
        ],
        pins={"gate": f"the state plus {devices.shift:.4g} V, for the neighbours"},
        supplies={"vdd": supply},
        input=Port("x", form.gain * amperes, current=True, offset=form.offset * amperes),
        varying=varying,
        units={"input": amperes, "decay": siemens},
        # The decay may be a conductance of picosiemens, and a small difference of far larger currents.
        options={"gmin": 1e-18, "abstol": 1e-14, "reltol": 1e-6},
    )
    dark = _RESIDUAL * form.total * peak**2
    return block, Resolution(dark, floor=0.0, tolerance=0.008, amplification=_AMPLIFICATION)
