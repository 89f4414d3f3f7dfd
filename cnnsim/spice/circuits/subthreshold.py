"""The log-domain shunting cell, made of NMOS transistors in weak inversion. Its state is a current.

Four transistors form a translinear loop, which charges the capacitor with I_bias I_in / x. Each weight is a
transistor that discharges it with w x_j. So C n U_T dx/dt = I_bias I_in - (I_decay + Σ w x_j) x. All are
copies of one unit device, so the threshold voltage cancels, and with it the process corner.
"""

import numpy as np

from cnnsim.spice.block import Block, Elements, Port, Start, Transistor
from cnnsim.spice.circuits.sizing import COMPLIANCE, Resolution, Task, meter, shunting_block
from cnnsim.spice.devices import Test, draw, measure_sizes
from cnnsim.spice.models import Device
from cnnsim.spice.printer import Element, number

#: The minimum capacitance, and the farads for each µm² of gate on its node. Gate capacitance is not linear.
_CAPACITANCE, _PER_GATE_AREA = 10e-12, 30e-15
#: Long, so that the drain voltage matters little, and large, so that the threshold matches to under 1 mV.
_UNIT = Device("weak", 20, 2)
#: The loop's current in a bright uniform field, and the largest current of a lone bright cell.
_TYPICAL, _MOST = 4e-9, 30e-9
#: A larger input current charges the input node faster.
_INPUT_OVER_BIAS = 9.0
#: The largest desirable ratio of the capacitor's current to the state's.
_BALANCE = 16.0
#: Zero has no logarithm, so black is this fraction of the largest state.
_FLOOR = 2e-4
#: The largest n U_T (volts for a factor of e in the current) that still counts as weak inversion.
_MAX_THERMAL = 0.06


def size(task: Task) -> tuple[Block, Resolution]:
    """Size the cell for `task`, and give the limits of its range."""
    form, models, peak, supply = task.form, task.models, task.peak, task.models.supply or 3.3
    (first,) = task.curves(supply, (_UNIT, supply / 4))
    gate = float(first.voltage(_TYPICAL))
    thermal = float(first.voltage(2 * _TYPICAL) - first.voltage(_TYPICAL / 2)) / np.log(4)
    if not 0.024 < thermal < _MAX_THERMAL:
        task.refuse("its NMOS has no weak inversion at nanoamperes", "use a BSIM or PSP model, as PDKs have")
    if not 0.15 < gate < (supply - 0.3) / 2:
        remedy = "raise the Models' supply" if gate > 0.15 else "choose an NMOS with a higher threshold"
        task.refuse(
            f"its NMOS carries {_TYPICAL:g} A at a gate of {gate:.2g} V, with {supply:g} V in all", remedy
        )
    # The output has the input transistor's drain voltage. A weight has less, and so carries less.
    sense = 2 * gate
    output, weight = task.curves(supply, (_UNIT, sense), (_UNIT, gate))
    weaker = weight.current(gate) / output.current(gate)

    # The state of a bright uniform field, which sets the currents.
    decay, total, drive = float(task.slowest.max()), float(form.total.max()), task.drive or peak / task.t_end
    level = min(peak, 2 * drive / (decay + np.sqrt(decay**2 + 4 * total * drive)))
    # The weight of one unit device fixes the ratio of the capacitor's current to the state's.
    unit = (form.unit_weight(4, 1e-9) or form.typical) if total else decay / level
    charging = (decay + total * level) / (unit * level)
    # Weights that are small compared with the decay become stacks, so that these two currents stay close.
    stack = int(np.clip(2 ** np.floor(np.log2(charging / _BALANCE)), 1, 8))
    unit, charging = unit * stack, charging / stack
    amperes = min(_TYPICAL / np.sqrt(max(charging, 1)), _MOST / charging, _MOST * level / peak) / level
    discharge = weaker * amperes / unit
    bias = np.sqrt(amperes * discharge * drive / _INPUT_OVER_BIAS)
    photocurrent, dark = amperes * discharge / bias, _FLOOR * peak * task.slowest
    receive, send, matrix = form.couplings[0]
    sizes = measure_sizes(
        models, supply, Test(_UNIT, gate), float(weight.voltage(amperes * level)), matrix.data / unit
    )
    synapse = Transistor("weight", "to from 0", _UNIT, "weight", sizes)
    # The capacitor must be larger than the gates on its node, and slower than the input's loop.
    gates = sum(draw(models, synapse, ratio).area for ratio in matrix[[matrix.shape[0] // 2]].data / unit)
    farads = float(f"{max(_CAPACITANCE * np.sqrt(max(charging / _BALANCE, 1)), _PER_GATE_AREA * gates):.2g}")

    cell: Elements = [
        "The gates of these two add the logarithms of the input and of the bias current.",
        Transistor("input", "in low 0", _UNIT),
        Transistor("loop", "vdd in low", _UNIT),
        *COMPLIANCE,
        Element("Ibias", "low 0", bias),
        Transistor("charge", "vdd in log", _UNIT),
        Element("Cstate", "log 0", farads),
        Element("Idecay", "log 0", "{decay}"),
        Transistor("output", "out log 0", _UNIT),
        *meter(sense, amperes * peak),
    ]
    black = number(_FLOOR * amperes * peak / 100)
    clamp: Elements = [
        Element("Istate", "vdd sent", f"{{max(level, {black})*{number(weaker)}}}"),
        Transistor("output", "sent sent 0", _UNIT),
    ]
    block = shunting_block(
        "subthreshold",
        cell,
        synapse,
        clamp,
        (Port("log", amperes / send), Port("log", receive * amperes / unit)),
        seconds=farads * thermal / discharge,
        volts=1 / peak,
        notes=[
            f"Subthreshold cell, sized for states from 0 to {peak:g}.",
            f"One unit NMOS is a weight of {unit:.4g}.",
            f"One unit of state is {amperes:.4g} A. A small added current keeps the input above 0.",
        ],
        pins={
            "in": "the input current",
            "log": "the capacitor, which holds the logarithm of the state",
        },
        supplies={"vdd": supply},
        input=Port("in", form.gain * photocurrent, current=True, offset=(form.offset + dark) * photocurrent),
        varying={"decay": form.decay * discharge},
        units={"input": photocurrent, "decay": discharge},
        start=Start("log", _UNIT, sense, amperes, _FLOOR * amperes * peak),
        # A black pixel's input is less than a picoampere, and the trapezoidal rule rings on its node.
        options={"gmin": 1e-16, "abstol": 1e-15, "method": "gear"},
    )
    return block, Resolution(dark, _FLOOR * peak, tolerance=0.02, amplification=np.inf)
