"""Turn a network and its input into a netlist."""

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim.io.atomic import PathLike
from cnnsim.io.names import known
from cnnsim.model.inputs import Input, pieces
from cnnsim.model.network import Network
from cnnsim.model.values import positive
from cnnsim.solvers.results import Run
from cnnsim.solvers.times import frame_times
from cnnsim.spice.block import Block
from cnnsim.spice.circuits import log_domain, ota, triode
from cnnsim.spice.circuits.own import Subcircuit
from cnnsim.spice.circuits.task import Task
from cnnsim.spice.deck import TIMEOUT, Deck
from cnnsim.spice.expressions import expression
from cnnsim.spice.limits import check_memory, check_size
from cnnsim.spice.models import Models
from cnnsim.spice.ngspice import executable
from cnnsim.spice.pyspice import Circuit
from cnnsim.spice.scaling import Scaling, decade
from cnnsim.spice.subcircuit import behavioural_cell
from cnnsim.spice.syntax import comments, number, plain
from cnnsim.spice.waveform import sample
from cnnsim.spice.wiring import add_array, labels

#: Up to this many states a tenth of the tolerance is cheap, and it lets oscillators keep their phase longer.
_SMALL = 256
_MOST_DELAYS = 1e5
_DESIGNS = {"triode": triode.design, "log-domain": log_domain.design, "ota": ota.design}
#: Device models are too rough for the tolerances of the behavioural cell.
_DEVICE_OPTIONS = {"reltol": 1e-5, "trtol": 1, "abstol": 1e-12, "chgtol": 1e-15}


def netlist(
    net: Network,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    breakpoints: ArrayLike = (),
    title: str | None = None,
    circuit: str | Subcircuit | None = None,
    models: Models | PathLike | None = None,
    full_scale: float | None = None,
    check_range: bool = True,
) -> Deck:
    """The circuit of `net` with a transient analysis up to `t_end`; see `cnnsim.simulate` for the arguments.

    Parameters
    ----------
    circuit
        The cell: ``"triode"``, ``"log-domain"``, ``"ota"`` or a `Subcircuit`; by default the ideal equation.
    models
        The circuit's transistors, or the path of a file with one model of each type; by default generic.
    full_scale
        The largest state for which a built-in circuit is sized; by default the largest in this run.
    check_range
        Whether to refuse a signal that is too small for a built-in circuit to resolve.

    Examples
    --------
    >>> import cnnsim
    >>> net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice(3), inhibition=[0.5, 0, 0])
    >>> print(netlist(net, 1.0, t_end=5.0).circuit["Ginhibition_2_from_1"])
    Ginhibition_2_from_1 0 inhibition_2 x_1 0 5e-07
    """
    t_end, start, equation = positive(t_end, "t_end"), net.pack(x0), net.cell.equation
    check_memory(net)
    if circuit is not None:
        net.require_undelayed("a transistor circuit", "leave circuit out, for the behavioural cell")
    if t_end > _MOST_DELAYS * (shortest := min(net.delays.values(), default=t_end)):
        raise ValueError(
            f"t_end: ngspice cannot step further than the delay of {shortest:g}, so {t_end:g} would take "
            f"over {_MOST_DELAYS:.0e} steps; use a shorter t_end, or cnnsim.simulate"
        )
    if models is not None and circuit is None:
        raise ValueError("models: the behavioural cell has no transistors; choose a circuit as well")
    if full_scale is not None and not isinstance(circuit, str):
        raise ValueError(f"full_scale: only sizes the circuits {', '.join(_DESIGNS)}; leave it out")
    # Refuse what SPICE cannot express before anything tries to evaluate it.
    for expr in equation.formulas(equation.rates + equation.sends).exprs if circuit is None else ():
        expression(expr)
    waveform = sample(net, input, t_end, breakpoints)
    scaling = Scaling.of(net, start, waveform)
    if circuit is None:
        block = behavioural_cell(net, scaling, start, next(pieces(net, input, t_end, breakpoints)).u(0.0))
    else:
        name = circuit.name if isinstance(circuit, Subcircuit) else known(str(circuit), _DESIGNS, "circuit")
        devices = models if isinstance(models, Models) else Models(models)
        design = circuit.design if isinstance(circuit, Subcircuit) else _DESIGNS[name]
        block = design(Task(name, net, start, waveform, scaling, devices, full_scale, check_range))

    default = f"{type(net.cell).__name__} network of {' x '.join(map(str, net.shape))} cells"
    array = Circuit(plain(str(title or default)))
    array.raw_spice = comments(_header(net, block)) + block.definitions
    (inputs, weights), cells = add_array(array, net, block, waveform), labels(net)
    held = block.starts or dict(zip(block.states, start * block.scaling.volts, strict=True))
    return Deck(
        _circuit=array,
        _weights=weights,
        options=_options(block, t_end, start.size),
        probes=[f"v({state.lower()}_{cell})" for state in block.states for cell in cells],
        inputs=inputs,
        scaling=block.scaling,
        net=net,
        t_end=t_end,
        x0=start,
        starts={f"{pin}_{cell}": float(row[i]) for pin, row in held.items() for i, cell in enumerate(cells)},
        uic=block.ideal,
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
    circuit: str | Subcircuit | None = None,
    models: Models | PathLike | None = None,
    full_scale: float | None = None,
    check_range: bool = True,
) -> Run:
    """`cnnsim.simulate`, done by ngspice in at most `timeout` seconds; see `netlist` for the circuit.

    Raises
    ------
    ValueError
        If the network is too large for ngspice, or cannot be built as the circuit.
    SimulationError
        If ngspice is missing (`NgspiceMissing`), fails or runs out of time.
    """
    check_size(net)
    times = frame_times(net, positive(t_end, "t_end"), t_eval)
    executable()
    deck = netlist(
        net,
        input,
        t_end,
        x0=x0,
        breakpoints=breakpoints,
        circuit=circuit,
        models=models,
        full_scale=full_scale,
        check_range=check_range,
    )
    return deck.run(times, timeout=timeout)


def _options(block: Block, t_end: float, states: int) -> dict[str, float | str]:
    """Tolerances in proportion to the signal, so that accuracy does not depend on the units."""
    if not block.ideal:
        return {**_DEVICE_OPTIONS, **block.options}
    scaling, reltol = block.scaling, 1e-9 if states <= _SMALL else 1e-8
    # Three decades below the peak are within the margin of reltol; dimmer cells need lower floors.
    volts = scaling.signal * scaling.volts * np.clip(1e3 * scaling.dimmest, 1e-6, 1)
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


def _header(net: Network, block: Block) -> list[str]:
    equation = net.cell.equation
    rates, sends = equation.written
    lines = [
        "Written by cnnsim. Run it with: ngspice -b FILE, or ngspice -b -r results.raw FILE",
        "",
        "Equation",
    ]
    lines += [f"  d{x}/dt = {sympy.sstr(rate)}" for x, rate in zip(equation.states, rates, strict=True)]
    lines += [f"  {s} = weighted sum of the neighbour {e}" for s, e in zip(equation.sums, sends, strict=True)]
    lines += [f"  {name} arrives after a delay of {number(delay)}" for name, delay in net.delays.items()]
    lines += [
        "",
        *block.notes,
        f"One unit of time is {number(block.scaling.seconds)} s. Ground is the state of rest.",
    ]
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
    for name, send, receive, synapse, *_ in block.links:
        path = f"from {send.pin} of the neighbour N into {receive.pin}_{index}"
        lines += [f"  {'X' if synapse else 'G'}{name}_{index}_from_N: one weight, {path}"]
    if net.topology.clamps:
        lines += ["", "A clamp is a virtual cell, whose node is held at what it sends."]
    return [*lines, ""]
