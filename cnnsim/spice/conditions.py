"""What the conditions of a design change in its netlist. None of them changes a size."""

import dataclasses
import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.block import Block
from cnnsim.spice.circuits.custom import Subcircuit
from cnnsim.spice.circuits.forms import Reader, refuse
from cnnsim.spice.designs import Design
from cnnsim.spice.devices import ROOM, Test
from cnnsim.spice.drawing import Drawing
from cnnsim.spice.library import contents

_SEED = re.compile(r"\.opt.*\sseed\s*=", re.IGNORECASE)


class Chip(NamedTuple):
    """A `block`, wired with the weights of `net` times their `errors`, and what its virtual cells send."""

    block: Block
    net: Network
    clamped: Array
    errors: list[Array]


def with_errors(design: Design) -> Chip:
    """The circuit of `design`, with the errors of its fabricated network added to the designed values."""
    block, net, chip = design.block(), design.net, design.chip
    if chip is net or not design.sizes:
        return Chip(block, chip, chip.clamped, [])
    meant, made, units, port = design.form(net), design.form(chip), block.units, block.input
    assert port
    varying = dict(block.varying)
    for name in units.keys() - {"input"}:
        varying[name] = varying[name] + units[name] * (getattr(made, name) - getattr(meant, name))
    if design.circuit == "triode" and (pinned := chip.cell.pinned()):
        # A stuck cell hears no weights, so what cancels their leak and square would drive it to a rail.
        stuck = np.ravel(pinned[0]) > 0
        held = {"decay": units["decay"] * made.decay}
        varying = {name: np.where(stuck, held.get(name, 0), value) for name, value in varying.items()}
    gain = port.gain + units["input"] * (made.gain - meant.gain)
    port = port._replace(gain=gain, offset=port.offset + units["input"] * (made.offset - meant.offset))
    errors, clamped = [], chip.clamped.copy()
    for c, (before, after) in enumerate(zip(meant.couplings, made.couplings, strict=True)):
        entries = list(net.weights.values())[c].matrix.tocoo()
        old, new = (
            np.ravel(m[entries.row, entries.col]) if entries.nnz else np.empty(0)
            for m in (before.matrix, after.matrix)
        )
        if np.count_nonzero(new[old != 0]) < after.matrix.count_nonzero():
            refuse(str(design.circuit), "the chip has a weight where the design has none", "design it anew")
        errors.append(np.divide(new, old, out=np.ones(len(old)), where=old != 0))
        clamped[c] *= before.send[-1] / after.send[-1]
    return Chip(dataclasses.replace(block, varying=varying, input=port), net, clamped, errors)


def check_run(design: Design, inputs: Array, x0: Array, check_range: bool) -> None:
    """Refuse `inputs` or a packed start `x0` that the circuit cannot carry, or was not sized for."""
    name, (low, high) = str(design.circuit), design.input_range
    if design.sizes and name != "ota":
        form, reader = design.form(design.chip), Reader(name, design.chip)
        reader.not_negative("input", form.gain * inputs + form.offset)
        reader.not_negative("start", x0)
    remedy = "design it for a wider range, or pass check_range=False, in Python, to see what the circuit does"
    slack = 1e-9 * (high - low)
    if check_range and not low - slack <= inputs.min() <= inputs.max() <= high + slack:
        given = f"{inputs.min():g} to {inputs.max():g}"
        raise ValueError(f"input: spans {given}, and the circuit is sized for {low:g} to {high:g}; {remedy}")
    if check_range and design.full_scale and (start := np.abs(x0).max()) > 1.01 * design.full_scale:
        raise ValueError(
            f"x0: reaches {start:g}, and the circuit is sized for {design.full_scale:g}; {remedy}"
        )


def drawing(design: Design, block: Block) -> Drawing:
    """What draws the transistors of `block`, with their mismatch if the design has a seed."""
    return Drawing(block.parts, design.models, design.spreads() if design.seed else None, design.seed or ())


def models_statement(design: Design, block: Block) -> str:
    """The lines that load the devices. Those in a user's subcircuit get the library's own mismatch."""
    models = design.models.with_mismatch() if design.seed and not design.sizes else design.models
    return models.statement(*dict.fromkeys(device.kind for device in block.devices))


def options(design: Design) -> dict[str, Any]:
    """The ``.options`` of the conditions."""
    # A file may set another temperature than ngspice's default.
    is_default = design.temperature == ROOM and design.sizes and not design.models.files
    chosen: dict[str, Any] = {} if is_default else {"temp": design.temperature}
    if design.seed and isinstance(design.circuit, Subcircuit):
        files = [(design.circuit.path, None), *design.models.files]
        if line := next(filter(_SEED.match, (line for file in files for line in contents(*file))), None):
            raise ValueError(
                f"seed: the subcircuit's file or the models have {line!r:.60}, so every seed would give "
                "the same chip; remove that option"
            )
        chosen["seed"] = str(1 + zlib.crc32(repr(design.seed).encode()) % (2**31 - 2))
    return chosen


def held(design: Design, block: Block, x0: Array) -> dict[str, Array]:
    """The volts on each pin that start the circuit in the packed state `x0`, at its present corner."""
    if (start := block.start) is None:
        return dict(zip(block.states, x0 * block.volts, strict=True))
    follower = [Test(*start.follower[:2])] if start.follower else []
    carrier, *above = design.curves(Test(start.device, start.output), *follower)
    shift = above[0].voltage(start.follower[2]) if start.follower else 0.0
    return {start.pin: carrier.voltage((x0[0] * start.amperes).clip(start.floor)) + shift}
