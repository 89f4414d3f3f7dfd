"""The shunting cell whose state is a current, stored as its logarithm on a capacitor.

A translinear loop of four NPNs charges the capacitor with I_bias I_in / x, and each weight is an NPN that
discharges it with w x_j. So C U_T dx/dt = I_bias I_in - (I_decay + Σ w x_j) x. MOS followers supply the base
currents, which would otherwise swamp a dark pixel's input and make a bright cell inhibit itself.
"""

import numpy as np

from cnnsim.spice.block import Block, Elements, Port, Start, Transistor
from cnnsim.spice.circuits.sizing import COMPLIANCE, Resolution, Task, meter, shunting_block
from cnnsim.spice.models import Device
from cnnsim.spice.printer import Element, number

#: The capacitors on the state and on the input, large enough that the junctions' capacitances, which the
#: equation lacks, are negligible. A foundry's NPNs have far larger junctions, so they need the second pair.
_CAPACITANCES, _FOUNDRY_CAPACITANCES = (1e-9, 1e-13), (2e-8, 3e-12)
_NPN = Device("npn")
_FOLLOWER = Device("nmos", 100, 2)
_BIAS = 10e-6
#: The collector current at the largest state, the largest input, and the largest discharge of the capacitor.
_FULL = 1e-6
#: Zero has no logarithm, so black is this fraction of the largest state.
_FLOOR = 1e-4
#: The same for a virtual cell. ngspice stalls on a smaller value.
_VIRTUAL_FLOOR = 1e-6
#: A black boundary changes an edge cell by up to its floor times the cell's amplification of errors, and
#: 2% is allowed. The measured effect of the junctions' leakage is about the same.
_AMPLIFICATION = 0.02 / _VIRTUAL_FLOOR
#: This many unit NPNs make any weight to within 2% of the largest.
_MOST_UNITS = 25
#: The largest factor by which the capacitor's current is raised to suit unit NPNs. Beyond it, the state's
#: current is lowered instead.
_MOST_RAISE = 3
#: The unit NPNs of a foundry that one buffer drives. The base currents of more would lower its output.
_UNITS_PER_BUFFER = 3


def size(task: Task) -> tuple[Block, Resolution]:
    """Size the cell for `task`, and give the limits of its range."""
    form, models, supply = task.form, task.models, task.models.supply or 3.3
    # The output's collector is held near those of the weights, so that the Early effect scales them alike.
    sense = 0.4 * supply
    npn, follower, diode = task.curves(supply, (_NPN, sense), (_FOLLOWER, supply - 0.55), (_FOLLOWER, 0.8))
    thermal = float(npn.voltage(_FULL) - npn.voltage(_FULL / 10)) / np.log(10)
    shift = float(follower.voltage(_BIAS))
    if (needed := float(npn.voltage(_FULL) + npn.voltage(_BIAS)) + 2 * shift + 0.2) > supply:
        task.refuse(
            f"its stack of transistors needs {np.ceil(10 * needed) / 10:g} V, but has {supply:g} V",
            "raise the Models' supply",
        )

    peak, slowest, (receive, send, matrix) = task.peak, task.slowest, form.couplings[0]
    # The input sets this size only if it is a brief flash, brighter than the largest state can balance.
    discharge = _FULL / max(float((slowest + form.total * peak).max()), task.drive / peak)
    # A real MOSFET drops more as a diode than as a follower, which would multiply the input.
    amperes, gain = _FULL / peak, float(np.exp((shift - diode.voltage(_BIAS)) / thermal))
    buffers, (farads, loop) = 1, _FOUNDRY_CAPACITANCES if models.is_subcircuit("npn") else _CAPACITANCES
    if models.is_subcircuit("npn") and form.strongest:
        # A foundry's NPN has one size, so the two currents are scaled to make each weight a whole number.
        factor = amperes / discharge / (form.unit_weight(_MOST_UNITS, 0.02) or form.typical / _MOST_UNITS)
        amperes, discharge = amperes * min(factor, _MOST_RAISE) / factor, discharge * min(factor, _MOST_RAISE)
        units = abs(matrix).sum(axis=0)[: matrix.shape[0]].max() * discharge / amperes
        buffers = max(1, int(np.ceil(round(units) / _UNITS_PER_BUFFER)))
    drive, dark = gain * discharge * amperes / _FULL, _FLOOR * peak * slowest
    full = amperes * peak

    cell: Elements = [
        "The input's logarithm. The follower closes the loop around the input NPN; Cloop keeps it stable.",
        Transistor("input", "in low 0", _NPN),
        Transistor("loop", "vdd in high", _FOLLOWER),
        Element("Cloop", "in 0", loop),
        *COMPLIANCE,
        "Two diodes at the bias current raise it by what the charging transistor and the buffer drop.",
        Transistor("raise", "high high middle", _FOLLOWER),
        Transistor("raisebase", "middle middle low", _NPN, "copies"),
        Element("Iraise", "low 0", _BIAS),
        Transistor("charge", "vdd high log", _NPN),
        Element("Cstate", "log 0", farads),
        Element("Idecay", "log 0", "{decay}"),
        Transistor("buffer", "vdd log base", _FOLLOWER, "buffers"),
        Element("Ibuffer", "base 0", buffers * _BIAS),
        Transistor("output", "out base 0", _NPN),
        *meter(sense, full),
    ]
    clamp: Elements = [
        Element("Istate", "vdd log", f"{{max(level, {number(_VIRTUAL_FLOOR * full)})}}"),
        Transistor("output", "log sent 0", _NPN),
        Transistor("buffer", "vdd log sent", _FOLLOWER),
        Element("Ibuffer", "sent 0", _BIAS),
    ]
    weight = Transistor("weight", "to from 0", _NPN, "weight")
    block = shunting_block(
        "log",
        cell,
        weight,
        clamp,
        (Port("base", amperes / send), Port("log", receive * discharge)),
        seconds=farads * thermal / discharge,
        volts=1 / peak,
        notes=[
            f"Log-domain cell, sized for states from 0 to {peak:g}. A weight is an NPN of that area.",
            f"One unit of state is {amperes:.4g} A. A small added current keeps the input above 0.",
        ],
        pins={
            "in": "the input current",
            "log": "the capacitor, which holds the logarithm of the state",
            "base": "the same buffered, for the neighbours",
        },
        supplies={"vdd": supply},
        input=Port("in", form.gain * drive, current=True, offset=(form.offset + dark) * drive),
        varying={
            "decay": form.decay * discharge,
            "copies": np.array(round(_BIAS / _FULL)),
            "buffers": np.array(buffers),
        },
        units={"input": drive, "decay": discharge},
        start=Start("log", _NPN, sense, amperes, _FLOOR * full, (_FOLLOWER, supply - 0.55, _BIAS)),
        # A black pixel's input may be less than a picoampere, and the trapezoidal rule rings on its node.
        options={"gmin": 1e-16, "abstol": 1e-14, "method": "gear"},
    )
    return block, Resolution(dark, _FLOOR * peak, tolerance=0.02, amplification=_AMPLIFICATION)
