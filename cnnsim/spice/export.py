"""Turn a network or a design, and its input, into a netlist."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline

from cnnsim.io.atomic import PathLike
from cnnsim.model.activations import T
from cnnsim.model.equation import Formulas
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.solvers.impulses import Impulses, impulses_between
from cnnsim.solvers.results import Run
from cnnsim.solvers.simulate import frame_times
from cnnsim.spice.behavioural import behavioural_cell
from cnnsim.spice.block import Block
from cnnsim.spice.circuits.custom import Subcircuit
from cnnsim.spice.circuits.forms import refuse, refuse_negative
from cnnsim.spice.deck import TIMEOUT, Deck, Readout
from cnnsim.spice.delay_lines import Transient
from cnnsim.spice.designs import CIRCUITS, Design, design_for_run, network_of
from cnnsim.spice.devices import ROOM, Test
from cnnsim.spice.models import Models
from cnnsim.spice.ngspice import check_memory, check_size, executable
from cnnsim.spice.printer import Circuit, Element, expression, number
from cnnsim.spice.scaling import Scaling, decade
from cnnsim.spice.shot_noise import ShotNoise
from cnnsim.spice.sources import TOLERANCE, as_formula, check_corners, sample, supply_value
from cnnsim.spice.wiring import Wiring

#: Up to this many states a tenth of the tolerance is cheap, and it lets oscillators keep their phase longer.
_FEW_STATES = 256
#: Device models are not smooth enough for the tolerances of the behavioural cell. Their conductances
#: span many decades, and at the default pivrel of 0.001 KLU's rounding can move a resting cell by 0.5%.
DEVICE_OPTIONS = {"reltol": 1e-5, "trtol": 1, "abstol": 1e-12, "chgtol": 1e-15, "pivrel": 0.1}
#: Below this, rounding stops ngspice's steps.
LEAST_RELTOL = 1e-13


def netlist(
    net: Network | Design,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    history: Callable[[float], ArrayLike] | None = None,
    impulses: Impulses | None = None,
    breakpoints: ArrayLike = (),
    title: str | None = None,
    circuit: str | Subcircuit | None = None,
    models: Models | PathLike | None = None,
    full_scale: float | None = None,
    check_range: bool = True,
    metered: bool = False,
    shot_seed: int | None = None,
    shot_step: float | None = None,
) -> Deck:
    """Write the circuit of `net` with a transient analysis, and return it as a `Deck` to edit, save or run.

    Parameters
    ----------
    net
        A network, or a `Design` in place of it and of `circuit`, `models` and `full_scale`.
    input, t_end, x0, history, impulses, breakpoints
        As for `cnnsim.simulate`, in the network's units. A `history` must be a function of time. Impulses
        must be fixed amounts, and need the behavioural cell.
    title
        The first line of the netlist. It is reduced to one line of plain characters.
    circuit, models
        As for `design`, which is then made for this one run. By default the cell is the ideal equation.
    full_scale
        The largest state for which a built-in circuit is sized; by default the largest in this run.
    check_range
        Whether to refuse a signal that a built-in circuit cannot resolve, or that a design is not sized for.
    metered
        Whether each cell draws its supplies through its own current meters, as `Deck.power` needs.
    shot_seed
        A whole number adds shot noise to each cell's input current i, with a one-sided density of 2qi. The
        same seed gives the same run in the same version of ngspice. The devices themselves have no noise.
    shot_step
        The longest time for which that noise keeps one value. By default it is 1/25 of the shortest time
        constant of the network or its input. Pass less for a subcircuit that is faster than its network.

    Raises
    ------
    ValueError
        If SPICE cannot express the cell's equation, or the circuit cannot compute the network.

    Examples
    --------
    >>> import cnnsim
    >>> net = cnnsim.Network(cnnsim.Shunting(), cnnsim.Lattice(3), inhibition=[0.5, 0, 0])
    >>> print(netlist(net, 1.0, t_end=5.0).circuit["Ginhibition_2_from_1"])
    Ginhibition_2_from_1 0 inhibition_2 x_1 0 5e-07
    """
    design, net, t_end = net if isinstance(net, Design) else None, network_of(net), positive(t_end, "t_end")
    check_memory(net)
    if history is not None and not callable(history):
        raise ValueError(
            f"history: a netlist starts at time 0 and takes a function of t ≤ 0, got {history!r:.60}; "
            "export the whole run instead"
        )
    x0 = history(0.0) if history and x0 is None else x0
    jumps = _jumps(net, impulses, t_end, transistors=bool(design or circuit))
    if design and (circuit, models, full_scale) != (None, None, None):
        raise ValueError("circuit, models and full_scale: a Design has its own; leave them out")
    if circuit is not None:
        sizing = {"circuit": circuit, "models": models, "full_scale": full_scale, "check_range": check_range}
        design = design_for_run(net, input, t_end, x0=x0, breakpoints=breakpoints, **sizing)  # type: ignore[arg-type]
        check_range = False
    elif not design:
        _check_behavioural(net, models, full_scale)
    formula = None if design else as_formula(input)
    # A formula goes into the netlist as it is, and its samples only give the size of the signals.
    waveform = sample(net, input, t_end, breakpoints, None if formula and shot_seed is None else TOLERANCE)
    start, timing, shortest_line = net.pack(x0), list[Element](), np.inf
    if 0.0 in jumps:
        before, start = net.unpack(start.copy()), start + jumps.pop(0.0)
        history = history or (lambda _: before)
    sizes = functools.reduce(lambda a, b: np.where(np.abs(b) > np.abs(a), b, a), jumps.values(), start)
    scaling = Scaling.of(net, sizes, waveform)
    if design:
        _check_run(design, waveform.values, start, check_range)
        wiring = wire_design(design, metered)
        block, held = wiring.block, initial_volts(design, wiring.block, start)
        readout = _readout(design, wiring, start, held)
        scaling = replace(scaling, seconds=block.seconds, volts=block.volts)
        statement = design.models.statement(*dict.fromkeys(device.kind for device in block.devices))
    else:
        run = Transient(net, input, breakpoints, start, history, waveform, scaling, jumps)
        block, timing, held, shortest_line = behavioural_cell(run)
        wiring, statement, readout = Wiring(net, block, net.clamped), "", None
        held |= zip(block.states, start * block.volts, strict=True)
    ratio, cells = design.supply_ratio if design else 1.0, wiring.labels
    for name in wiring.on_rails:
        held[name] = np.full(net.size, ratio * block.supplies[name])
    supplies = [
        Element(f"V{name}", f"{name} 0", supply_value(supply, ratio, t_end, block.seconds, scaling.fastest))
        for name, supply in block.supplies.items()
    ]
    instances, ideal_weights = wiring.elements((design and design.seed) or ())
    sources, inputs = wiring.inputs(waveform, scaling.fastest, formula)
    options = _options(block, scaling, t_end, start.size) | (design_options(design) if design else {})
    notes = _header(net, block, design)
    if shot_seed is not None:
        shot = ShotNoise.of(net, block, start, waveform, scaling, shot_seed, shot_step)
        nodes = {source.name: source.nodes for source in sources}
        sources += shot.elements(cells, [nodes[name] for name, _ in inputs])
        options["seed"] = shot.seed
        notes += [shot.note, ""]
    elif shot_step is not None:
        raise ValueError("shot_step: there is no shot noise unless you pass shot_seed as well")
    adc = design.adc if design else None
    converters = adc.elements(net, block, cells) if adc else []
    return Deck(
        description=Circuit(
            str(title or f"{type(net.cell).__name__} network of {' x '.join(map(str, net.shape))} cells"),
            supplies + instances + sources + timing + ideal_weights + converters,
            [statement, block.definitions, *wiring.subcircuits],
            notes,
            block.subcircuit,
        ),
        options=options,
        probes=[f"v({state.lower()}_{cell})" for state in block.states for cell in cells],
        supplies=[name.lower() for name in block.supplies] if metered else None,
        inputs=inputs,
        scaling=scaling,
        net=net,
        t_end=t_end,
        x0=start,
        starts={f"{pin}_{cell}": float(row[i]) for pin, row in held.items() for i, cell in enumerate(cells)},
        uic=block.ideal,
        readout=readout,
        adc=adc,
        shortest_line=shortest_line,
    )


def _jumps(net: Network, impulses: Impulses | None, t_end: float, transistors: bool) -> dict[float, Array]:
    """The packed change of the state at each impulse, in order."""
    found, jumps = impulses_between(net, impulses, 0.0, t_end), dict[float, Array]()
    if impulses and found:
        obstacles = {
            "in a transistor circuit": transistors,
            "that is a function of the state": any(map(callable, impulses.values())),
            "in a cell with hard limits": bool(net.limits),
        }
        for obstacle in (text for text, applies in obstacles.items() if applies):
            raise ValueError(f"impulses: a netlist cannot make a jump {obstacle}; use cnnsim.simulate")
    check_corners(2 * len(found), net.size * len(net.rest))
    for t, jump in found:
        jump(jumps.setdefault(t, np.zeros((len(net.rest), net.size))))
    return jumps


def _check_behavioural(net: Network, models: object, full_scale: float | None) -> None:
    if models is not None:
        raise ValueError("models: the behavioural cell has no transistors; choose a circuit as well")
    if full_scale is not None:
        raise ValueError(f"full_scale: only sizes the circuits {', '.join(CIRCUITS)}; leave it out")
    # Refuse what SPICE cannot express before anything tries to evaluate it.
    equation = net.cell.equation
    for expr in Formulas(
        equation.rates + equation.sends + equation.delays, equation.varying, equation.parameters
    ).exprs:
        expression(expr)


def simulate(
    net: Network | Design,
    input: Input,
    t_end: float,
    *,
    x0: ArrayLike | None = None,
    history: Callable[[float], ArrayLike] | None = None,
    impulses: Impulses | None = None,
    t_eval: ArrayLike | None = None,
    breakpoints: ArrayLike = (),
    timeout: float | None = TIMEOUT,
    circuit: str | Subcircuit | None = None,
    models: Models | PathLike | None = None,
    full_scale: float | None = None,
    check_range: bool = True,
    shot_seed: int | None = None,
    shot_step: float | None = None,
) -> Run:
    """Simulate `net` in ngspice, and return a `Run` in the network's units.

    `t_eval` are the times to return, as for `cnnsim.simulate`. `timeout` is in seconds, or None for no
    limit. The other arguments are those of `netlist`.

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
        history=history,
        impulses=impulses,
        breakpoints=breakpoints,
        circuit=circuit,
        models=models,
        full_scale=full_scale,
        check_range=check_range,
        shot_seed=shot_seed,
        shot_step=shot_step,
    )
    return deck.run(times, timeout=timeout)


def _options(block: Block, scaling: Scaling, t_end: float, states: int) -> dict[str, float | str]:
    """Tolerances in proportion to the signal, so that accuracy does not depend on the units."""
    if not block.ideal:
        return {**DEVICE_OPTIONS, **block.options}
    # ngspice's tolerance is relative to a voltage, and that of an angle must stay a share of one radian.
    reltol = max(decade((1e-9 if states <= _FEW_STATES else 1e-8) / scaling.angle), LEAST_RELTOL)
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
    for name, delay in net.delays.items():
        size = number(delay) if isinstance(delay, float) else type(delay).__name__
        size = "its own in each cell" if isinstance(delay, np.ndarray) else size
        size = equation.delays[net.cell.couplings.index(name)] if callable(delay) else size
        lines += [f"  {name} arrives after a delay of {size}"]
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
    for supply in design.rails.supplies if design and design.rails else ():
        lines += [f"  {supply}_{index}: its supply, on a mesh of resistors that {supply} feeds at the edges"]
    if design and (adc := design.adc):
        lines += [
            f"  adc_{index}: the code of the output in volts, {adc.bits} bits for {adc.low:g} to {adc.high:g}"
        ]
    lines += ["", "Its sources:"]
    if port := block.input:
        kind = "a current into" if port.current else "the voltage of"
        lines += [f"  input_{index}: the input, as {kind} {port.pin}_{index}"]
    for name, send, receive, synapse, *_ in block.links:
        path = f"from {send.pin} of the neighbour N into {receive.pin}_{index}"
        lines += [f"  {'X' if synapse else 'G'}{name}_{index}_from_N: one weight, {path}"]
    if net.topology.clamps:
        lines += ["", "A clamp is a virtual cell, whose node is held at what it sends."]
    return [line.replace(T.name, "t") if net.varying else line for line in [*lines, ""]]


def _check_run(design: Design, inputs: Array, x0: Array, check_range: bool) -> None:
    """Refuse `inputs` or a packed start `x0` that the circuit cannot carry, or was not sized for."""
    name, (low, high) = str(design.circuit), design.input_range
    if design.sizes and name != "ota":
        refuse_negative(name, input=design.form(design.chip).drive(inputs), start=x0)
    remedy = "design it for a wider range, or pass check_range=False, in Python, to see what the circuit does"
    slack = 1e-9 * (high - low)
    if check_range and not low - slack <= inputs.min() <= inputs.max() <= high + slack:
        given = f"{inputs.min():g} to {inputs.max():g}"
        raise ValueError(f"input: spans {given}, and the circuit is sized for {low:g} to {high:g}; {remedy}")
    if check_range and design.full_scale and (start := np.abs(x0).max()) > 1.01 * design.full_scale:
        raise ValueError(
            f"x0: reaches {start:g}, and the circuit is sized for {design.full_scale:g}; {remedy}"
        )


def wire_design(design: Design, metered: bool) -> Wiring:
    """The array of `design`, with its device mismatch and with the errors of its fabricated network."""
    block, net, chip = design.block(), design.net, design.chip
    shared: dict[str, Any] = {"models": design.models, "metered": metered, "rails": design.rails}
    if design.seed and design.sizes:
        shared["spreads"] = design.spreads()
    elif design.seed:
        shared["copier"] = design.copier()
    if chip is net or not design.sizes:
        return Wiring(chip, block, chip.clamped, **shared)
    nominal, actual, units, port = design.form(net), design.form(chip), block.units, block.input
    assert port
    varying = dict(block.varying)
    for name in units.keys() - {"input"}:
        varying[name] = varying[name] + units[name] * (getattr(actual, name) - getattr(nominal, name))
    if design.circuit == "triode" and (pinned := chip.cell.pinned()):
        # A stuck cell has no incoming weights, so their compensation would drive it to a supply rail.
        stuck = np.ravel(pinned[0]) > 0
        held = {"decay": units["decay"] * actual.decay}
        varying = {name: np.where(stuck, held.get(name, 0), value) for name, value in varying.items()}
    gain = port.gain + units["input"] * (actual.gain - nominal.gain)
    port = port._replace(gain=gain, offset=port.offset + units["input"] * (actual.offset - nominal.offset))
    errors, clamped = [], chip.clamped.copy()
    for c, (before, after) in enumerate(zip(nominal.couplings, actual.couplings, strict=True)):
        entries = list(net.weights.values())[c].matrix.tocoo()
        old, new = (
            np.ravel(m[entries.row, entries.col]) if entries.nnz else np.empty(0)
            for m in (before.matrix, after.matrix)
        )
        if np.count_nonzero(new[old != 0]) < after.matrix.count_nonzero():
            refuse(
                str(design.circuit),
                "the chip has a weight where the design has none",
                "make a new design for it",
            )
        errors.append(np.divide(new, old, out=np.ones(len(old)), where=old != 0))
        clamped[c] *= before.send[-1] / after.send[-1]
    return Wiring(net, replace(block, varying=varying, input=port), clamped, errors=errors, **shared)


def design_options(design: Design) -> dict[str, Any]:
    """The ``.options`` that set the temperature of `design`."""
    # A model file may set its own temperature, so the default is only safe without files.
    is_default = design.temperature == ROOM and design.sizes and not design.models.files
    return {} if is_default else {"temp": design.temperature}


def _readout(design: Design, wiring: Wiring, x0: Array, held: dict[str, Array]) -> Readout | None:
    """Read a state that is a transistor's current from its control voltage, which the neighbours get too.

    The meter on its output also shows the current through its capacitances, which is large while it turns on.
    The transistor's mismatch is added to the `held` start.
    """
    if (start := wiring.block.start) is None:
        return None
    (curve,), cells = design.curves(Test(start.device, start.output)), wiring.cells
    errors = cells.errors(design.seed or (), 0)
    shift, gain = (
        cells.variants[0].sigmas.get(name, 0) * errors.get(name, 0.0) for name in ("dvt_output", "dk_output")
    )
    held[start.pin] = held[start.pin] + shift
    logarithm = make_interp_spline(curve.volts, np.log(curve.amperes.clip(1e-30)), 1)

    def to_state(volts: Array) -> Array:
        return np.asarray(np.exp(logarithm(volts - shift)) * (1 + gain) / start.amperes)[:, None]

    pin = wiring.block.links[0].send.pin
    first = curve.voltage((x0[0] * start.amperes).clip(start.floor)) + shift
    return Readout([f"v({pin}_{cell})" for cell in wiring.labels], first, to_state)


def initial_volts(design: Design, block: Block, x0: Array) -> dict[str, Array]:
    """The volts on each pin that start the circuit in the packed state `x0`, at its present corner."""
    if (start := block.start) is None:
        return dict(zip(block.states, x0 * block.volts, strict=True))
    follower = [Test(*start.follower[:2])] if start.follower else []
    carrier, *above = design.curves(Test(start.device, start.output), *follower)
    shift = above[0].voltage(start.follower[2]) if start.follower else 0.0
    return {start.pin: carrier.voltage((x0[0] * start.amperes).clip(start.floor)) + shift}
