"""Turn a network and its input into a netlist."""

from dataclasses import replace

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim.io.atomic import PathLike
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import positive
from cnnsim.solvers.results import Run
from cnnsim.solvers.times import frame_times
from cnnsim.spice import conditions
from cnnsim.spice.behavioural import Scaling, behavioural_cell, decade
from cnnsim.spice.block import Block
from cnnsim.spice.circuits.custom import Subcircuit
from cnnsim.spice.circuits.sizing import IdealRun
from cnnsim.spice.deck import TIMEOUT, Deck, labels
from cnnsim.spice.designs import CIRCUITS, Design, sized
from cnnsim.spice.drawing import Drawing
from cnnsim.spice.models import Models
from cnnsim.spice.ngspice import check_memory, check_size, executable
from cnnsim.spice.printer import comments, expression, number, plain
from cnnsim.spice.pyspice import Circuit
from cnnsim.spice.sources import sample, supply_source
from cnnsim.spice.wiring import Wiring

#: Up to this many states a tenth of the tolerance is cheap, and it lets oscillators keep their phase longer.
_SMALL = 256
_MOST_DELAYS = 1e5
#: Device models are too rough for the tolerances of the behavioural cell.
_DEVICE_OPTIONS = {"reltol": 1e-5, "trtol": 1, "abstol": 1e-12, "chgtol": 1e-15}


def network_of(subject: Network | Design) -> Network:
    """The network itself, or the one whose states a design's runs give."""
    if not isinstance(subject, Network | Design):
        raise ValueError(f"expected a Network or a spice.Design first, got {subject!r:.60}")
    return subject.chip if isinstance(subject, Design) else subject


def design_for_run(
    net: Network,
    input: Input,
    t_end: float,
    *,
    circuit: str | Subcircuit,
    x0: ArrayLike | None = None,
    breakpoints: ArrayLike = (),
    models: Models | PathLike | None = None,
    full_scale: float | None = None,
    check_range: bool = True,
) -> Design:
    """The design that ``circuit=`` stands for: sized for this one run of the nominal network."""
    t_end, nominal = positive(t_end, "t_end"), net.nominal
    waveform, start = sample(nominal, input, t_end, breakpoints), nominal.pack(x0)
    run = IdealRun(nominal, start, waveform, Scaling.of(nominal, start, waveform).fastest)
    inputs = np.array([waveform.values.min(axis=0), waveform.values.max(axis=0)])
    return sized(net, inputs, circuit, models, full_scale, t_end, run, check_range)


def netlist(
    net: Network | Design,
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
    metered: bool = False,
) -> Deck:
    """The circuit of `net` with a transient analysis up to `t_end`; see `cnnsim.simulate` for the arguments.

    Parameters
    ----------
    net
        A network, or a `Design` in place of it and of `circuit`, `models` and `full_scale`.
    circuit, models
        As for `design`, which is then made for this one run; by default the cell is the ideal equation.
    full_scale
        The largest state for which a built-in circuit is sized; by default the largest in this run.
    check_range
        Whether to refuse a signal that a built-in circuit cannot resolve, or that a design is not sized for.
    metered
        Whether each cell draws its supplies through meters of its own, as `Deck.power` needs.

    Examples
    --------
    >>> import cnnsim
    >>> net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice(3), inhibition=[0.5, 0, 0])
    >>> print(netlist(net, 1.0, t_end=5.0).circuit["Ginhibition_2_from_1"])
    Ginhibition_2_from_1 0 inhibition_2 x_1 0 5e-07
    """
    design, net, t_end = net if isinstance(net, Design) else None, network_of(net), positive(t_end, "t_end")
    check_memory(net)
    if design and (circuit, models, full_scale) != (None, None, None):
        raise ValueError("circuit, models and full_scale: a Design has its own; leave them out")
    if circuit is not None:
        sizing = {"circuit": circuit, "models": models, "full_scale": full_scale, "check_range": check_range}
        design = design_for_run(net, input, t_end, x0=x0, breakpoints=breakpoints, **sizing)  # type: ignore[arg-type]
        check_range = False
    elif not design:
        _check_behavioural(net, t_end, models, full_scale)
    start, waveform = net.pack(x0), sample(net, input, t_end, breakpoints)
    scaling = Scaling.of(net, start, waveform)
    array = Circuit(
        plain(str(title or f"{type(net.cell).__name__} network of {' x '.join(map(str, net.shape))} cells"))
    )
    if design:
        conditions.check_run(design, waveform.values, start, check_range)
        block, wired, clamped, errors = conditions.with_errors(design)
        scaling = replace(scaling, seconds=block.seconds, volts=block.volts)
        for name, supply in block.supplies.items():
            array.V(name, name, 0, supply_source(supply, design.supply_ratio, t_end, scaling))
        wiring = Wiring(array, wired, block, conditions.drawing(design, block), clamped, errors, metered)
        loaded, held = conditions.models_statement(design, block), conditions.held(design, block, start)
    else:
        first = waveform.values[0]
        block = behavioural_cell(net, scaling, start, first if first.size > 1 else first.reshape(()))
        wiring = Wiring(array, net, block, Drawing({}, Models()), net.clamped)
        loaded, held = "", dict(zip(block.states, start * block.volts, strict=True))
    weights, inputs, cells = wiring.add_cells_and_weights(), wiring.add_input(waveform, scaling), labels(net)
    array.raw_spice = comments(_header(net, block, design)) + loaded + block.definitions + wiring.drawing.text
    return Deck(
        _circuit=array,
        _weights=weights,
        options=_options(block, scaling, t_end, start.size) | (conditions.options(design) if design else {}),
        probes=[f"v({state.lower()}_{cell})" for state in block.states for cell in cells],
        supplies=[name.lower() for name in block.supplies] if metered else None,
        inputs=inputs,
        scaling=scaling,
        net=net,
        t_end=t_end,
        x0=start,
        starts={f"{pin}_{cell}": float(row[i]) for pin, row in held.items() for i, cell in enumerate(cells)},
        uic=block.ideal,
    )


def _check_behavioural(net: Network, t_end: float, models: object, full_scale: float | None) -> None:
    if t_end > _MOST_DELAYS * (shortest := min(net.delays.values(), default=t_end)):
        raise ValueError(
            f"t_end: ngspice cannot step further than the delay of {shortest:g}, so {t_end:g} would take "
            f"over {_MOST_DELAYS:.0e} steps; use a shorter t_end, or cnnsim.simulate"
        )
    if models is not None:
        raise ValueError("models: the behavioural cell has no transistors; choose a circuit as well")
    if full_scale is not None:
        raise ValueError(f"full_scale: only sizes the circuits {', '.join(CIRCUITS)}; leave it out")
    # Refuse what SPICE cannot express before anything tries to evaluate it.
    equation = net.cell.equation
    for expr in equation.formulas(equation.rates + equation.sends).exprs:
        expression(expr)


def simulate(
    net: Network | Design,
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
    check_size(network_of(net))
    times = frame_times(network_of(net), positive(t_end, "t_end"), t_eval)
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


def _options(block: Block, scaling: Scaling, t_end: float, states: int) -> dict[str, float | str]:
    """Tolerances in proportion to the signal, so that accuracy does not depend on the units."""
    if not block.ideal:
        return {**_DEVICE_OPTIONS, **block.options}
    reltol = 1e-9 if states <= _SMALL else 1e-8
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


def _header(net: Network, block: Block, design: Design | None) -> list[str]:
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
        *([f"Conditions: {design.conditions}".replace("°", "")] if design else []),
        f"One unit of time is {number(block.seconds)} s. Ground is the state of rest.",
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
