"""Wire a network's cells, weights and input into a netlist."""

from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike
from PySpice.Spice.Netlist import Circuit

from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.solvers.results import Run
from cnnsim.solvers.times import frame_times
from cnnsim.spice.deck import TIMEOUT, Deck
from cnnsim.spice.expressions import expression
from cnnsim.spice.limits import check_memory, check_size
from cnnsim.spice.ngspice import executable
from cnnsim.spice.scaling import Scaling, decade
from cnnsim.spice.sources import add_sources
from cnnsim.spice.subcircuit import Block, Link, behavioural_cell
from cnnsim.spice.syntax import comments, number, plain
from cnnsim.spice.waveform import sample

#: Up to this many states a tenth of the tolerance is cheap, and it lets oscillators keep their phase longer.
_SMALL = 256
#: How long a step of the input takes, over the network's fastest time.
_RISE = 1e-5


def netlist(
    net: Network,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    breakpoints: ArrayLike = (),
    title: str | None = None,
) -> Deck:
    """The circuit of `net` with a transient analysis up to `t_end`; see `cnnsim.simulate` for the arguments.

    Examples
    --------
    >>> import cnnsim
    >>> net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice(3), inhibition=[0.5, 0, 0])
    >>> print(netlist(net, 1.0, t_end=5.0).circuit["Ginhibition_2_from_1"])
    Ginhibition_2_from_1 0 inhibition_2 x_1 0 5e-07
    """
    t_end, start, equation = positive(t_end, "t_end"), net.pack(x0), net.cell.equation
    check_memory(net)
    # Refuse what SPICE cannot express before anything tries to evaluate it.
    for expr in equation.formulas(equation.rates + equation.sends).exprs:
        expression(expr)
    waveform = sample(net, input, t_end, breakpoints)
    scaling = Scaling.of(net, start, waveform)
    block = behavioural_cell(net, scaling)
    cells = ["_".join(map(str, index)) for index in np.ndindex(net.shape)]

    default = f"{type(net.cell).__name__} network of {' x '.join(map(str, net.shape))} cells"
    circuit = Circuit(plain(str(title or default)))
    circuit.raw_spice = comments(_header(net, scaling, block))
    circuit.subcircuit(block.subcircuit)
    for i, cell in enumerate(cells):
        own = {name: number(values[i]) for name, values in block.varying.items()}
        circuit.X(f"cell_{cell}", block.subcircuit.name, *(f"{pin}_{cell}" for pin in block.pins), **own)
    inputs: list[tuple[str, float]] = []
    if port := block.input:
        t, values = waveform.corners(_RISE * scaling.fastest)
        values = np.broadcast_to(values * port.gain, (len(t), net.size))
        names = add_sources(circuit, cells, port.pin, t * scaling.seconds, values, current=port.current)
        inputs = list(zip(names, np.broadcast_to(port.gain, net.size).tolist(), strict=True))
    for link, weights, clamped in zip(block.links, net.weights.values(), net.clamped, strict=True):
        _add_weights(circuit, cells, link, weights.matrix, clamped)
    probes = [f"v({state.lower()}_{cell})" for state in block.states for cell in cells]
    options = _options(scaling, block, t_end, reltol=1e-9 if len(probes) <= _SMALL else 1e-8)
    return Deck(
        circuit=circuit,
        options=options,
        probes=probes,
        inputs=inputs,
        scaling=scaling,
        net=net,
        t_end=t_end,
        x0=start,
    )


def simulate(
    net: Network,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    t_eval: ArrayLike | None = None,
    breakpoints: ArrayLike = (),
    timeout: float | None = TIMEOUT,
) -> Run:
    """`cnnsim.simulate`, done by ngspice in at most `timeout` seconds.

    Raises
    ------
    ValueError
        If the network is too large for ngspice, or its cell cannot be written in SPICE.
    SimulationError
        If ngspice is missing (`NgspiceMissing`), fails or runs out of time.
    """
    check_size(net)
    times = frame_times(net, positive(t_end, "t_end"), t_eval)
    executable()
    return netlist(net, input, t_end, x0=x0, breakpoints=breakpoints).run(times, timeout=timeout)


def _add_weights(circuit: Any, cells: list[str], link: Link, matrix: Any, clamped: Array) -> None:
    """One G source for each weight, and a voltage source for each virtual cell that is heard."""
    entries, size = matrix.tocoo(), len(cells)
    senders = cells + [f"clamp{k}" for k in range(len(clamped))]
    nodes = [f"{link.send.pin if j < size else link.name}_{sender}" for j, sender in enumerate(senders)]
    for j in np.unique(entries.col[entries.col >= size]):
        circuit.V(nodes[j], nodes[j], 0, float(number(clamped[j - size] * link.send.gain)))
    siemens = entries.data * np.broadcast_to(link.receive.gain / link.send.gain, size)[entries.row]
    for i, j, value in zip(entries.row.tolist(), entries.col.tolist(), siemens.tolist(), strict=True):
        name, node = f"{link.name}_{cells[i]}_from_{senders[j]}", f"{link.receive.pin}_{cells[i]}"
        circuit.VCCS(name, 0, node, nodes[j], 0, float(number(value)))


def _options(scaling: Scaling, block: Block, t_end: float, reltol: float) -> dict[str, float | str]:
    """Tolerances in proportion to the signal, so that accuracy does not depend on the units."""
    volts = scaling.signal * scaling.volts
    charge = float((volts * block.capacitances).min())
    seconds = t_end * scaling.seconds
    return {
        "reltol": reltol,
        "trtol": 1,
        "vntol": decade(reltol * volts.min()),
        "chgtol": decade(charge / 10),
        "abstol": decade(reltol * charge / seconds),
        "pivtol": decade(1e-13 * min(block.capacitances) / seconds),
    }


def _header(net: Network, scaling: Scaling, block: Block) -> list[str]:
    equation = net.cell.equation
    rates, sends = equation.written
    lines = [
        "Written by cnnsim. Run it with: ngspice -b FILE, or ngspice -b -r results.raw FILE",
        "",
        "Equation",
    ]
    lines += [f"  d{x}/dt = {sympy.sstr(rate)}" for x, rate in zip(equation.states, rates, strict=True)]
    lines += [f"  {s} = weighted sum of the neighbour {e}" for s, e in zip(equation.sums, sends, strict=True)]
    lines += ["", f"One unit of time is {number(scaling.seconds)} s. Ground is the state of rest."]
    for state, rest, value in zip(equation.states, equation.rest, net.rest, strict=True):
        if value.any():
            amount = "which differs from cell to cell" if np.ptp(value) else number(value.flat[0])
            lines += [f"  Add {rest} ({amount}) to the node of {state} to get its value."]
    index = "_".join("ijk"[: len(net.shape)])
    lines += ["", f"Cell {index}, counted from 0, is Xcell_{index}. Its nodes:"]
    lines += [f"  {pin}_{index}: {meaning}" for pin, meaning in block.pins.items()]
    lines += ["", "Its sources:"]
    if port := block.input:
        kind = "a current into" if port.current else "the voltage of"
        lines += [f"  input_{index}: the input, as {kind} {port.pin}_{index}"]
    for name, send, receive in block.links:
        path = f"from {send.pin} of the neighbour N into {receive.pin}_{index}"
        lines += [f"  G{name}_{index}_from_N: one weight, {path}"]
    if net.topology.clamps:
        lines += ["", "A clamp is a virtual cell, whose node is held at what it sends."]
    return [*lines, ""]
