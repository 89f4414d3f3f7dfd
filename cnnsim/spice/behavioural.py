"""The behavioural cell: a subcircuit derived from the cell's equation.

Each state is the voltage on a capacitor, and the terms of its rate are the currents into it.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import sympy

from cnnsim.model import structure
from cnnsim.model.activations import Expr, T
from cnnsim.model.distributions import Distribution, GammaDelay, UniformDelay
from cnnsim.model.equation import hoist
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array
from cnnsim.spice import delay_lines
from cnnsim.spice.block import Block, Link, Port
from cnnsim.spice.delay_lines import Transient
from cnnsim.spice.printer import Element, Names, Subckt, Value, expression, number
from cnnsim.spice.scaling import CAPACITANCE, decade, largest, near_a_volt
from cnnsim.spice.sources import RISE, corner_source, input_sources, network_time, sample_values
from cnnsim.spice.wiring import labels


class Behavioural(NamedTuple):
    """The cell, and what its delays and varying values need outside it."""

    block: Block
    sources: list[Element]
    #: The volts at time 0 on the pins of a distributed delay's filters.
    starts: dict[str, Array]
    #: The seconds of the shortest piece of delay line.
    shortest_line: float


def behavioural_cell(run: Transient) -> Behavioural:
    """The ideal circuit of the cell in this `run`."""
    return _Builder(run).build()


class _Builder:
    """Builds the behavioural cell.

    Its nodes start with ``n_``, and its parameters with a letter and ``_``, so that no name from a user's
    cell can clash with one of ngspice's own, such as ``gnd``, ``time`` or ``temper``.
    """

    def __init__(self, run: Transient) -> None:
        net, scaling = run.net, run.scaling
        self.run, self.net, self.scaling, self.equation = run, net, scaling, net.cell.equation
        self.block, self.names = Block(seconds=scaling.seconds, volts=scaling.volts), Names()
        self.variables = self.equation.variables + self.equation.varying
        self.label = {
            s: self.names.new(s.name) for s in (*self.equation.variables, *self.equation.parameters)
        }
        #: Where a B source reads each signal, and where each additive one is injected.
        self.voltages: dict[Expr, Port] = {}
        self.currents: dict[Expr, Port] = {}
        self.constants: dict[Expr, Expr] = {}
        self.elements: list[Element] = []
        self.defaults: dict[str, float] = {}
        self.notes: list[str] = []
        self.lines: dict[tuple[Expr, Any], Expr] = {}
        #: The fixed delays, and the lengths of all pieces of line, in the network's time.
        self.lags, self.lengths = list[float](), [np.inf]
        self.sources: list[Element] = []
        self.starts: dict[str, Array] = {}

    def build(self) -> Behavioural:
        equation, block, scaling = self.equation, self.block, self.scaling
        for state in equation.states:
            block.states.append(self.pin(state, f"the state {state}", scaling.volts))
        for symbol in equation.varying:
            if symbol != T:
                self.function(symbol)
        branches = [branch for m in range(len(equation.states)) for branch in self.state(m)]
        if equation.input not in self.currents and self.uses(equation.input):
            self.pin(equation.input, "the input u", scaling.input_volts)
        block.input = self.currents.get(equation.input) or self.voltages.get(equation.input)
        block.links = [self.link(c) for c in range(len(equation.sums))]
        for name, node, current in branches:
            self.add(f"B{name}", f"0 {node}", f"i={self.formula(current)}")
        block.name = Names().new(f"cell_{type(self.net.cell).__name__.lower()}")
        pins = [f"n_{pin}" for pin in block.pins]
        block.subcircuit = Subckt(block.name, pins, self.defaults, self.elements, self.notes)
        return Behavioural(
            block, self.sources + self.stops(), self.starts, min(self.lengths) * scaling.seconds
        )

    def function(self, symbol: Expr) -> None:
        """Add the pin and the sources of a parameter that is `Frames` or a function of time."""
        run, field = self.run, symbol.name.partition("_operand")[0]
        name, function = f"{type(self.net.cell).__name__}.{field}", self.net.cell.functions[symbol.name]
        waveform = sample_values(self.net, function, run.t_end, name, run.breakpoints)
        t, values = waveform.corners(RISE * self.scaling.fastest)
        pin = self.pin(symbol, f"a function of time in {field}", volts := near_a_volt(largest(values)))
        self.drive(pin, t, values * volts)

    def drive(self, pin: str, t: Array, volts: Array) -> None:
        """Add the sources that take each cell's `pin` through these `volts` at the network's times `t`."""
        cells, seconds = labels(self.net), t * self.scaling.seconds
        nodes, volts = [f"{pin}_{cell} 0" for cell in cells], np.broadcast_to(volts, (len(t), len(cells)))
        for part in input_sources(cells, nodes, seconds, volts, current=False, prefix=f"{pin}_"):
            self.sources += part

    def stops(self) -> list[Element]:
        """The source that makes ngspice stop at each pulse of a formula, and at each delayed corner."""
        run, waveform = self.run, self.run.waveform
        cuts = np.array([piece.start for piece in waveform.peaks[1:]])
        lags = np.unique(self.lags)
        # With a delay for each cell, the corners of a sampled function would be too many.
        sampled = callable(run.input) and not run.formula and len(lags) < 8
        corners = waveform.corners(RISE * self.scaling.fastest)[0] if sampled else cuts
        corners = np.append(corners, run.staircase(0)[0] if run.jumps else [])
        times = np.append(cuts if self.net.varying or run.formula else [], np.add.outer(corners, lags))
        return [corner_source("corners", times * self.scaling.seconds)] if times.size else []

    def state(self, m: int) -> list[tuple[str, str, Expr]]:
        """Add a state's capacitor, leak and bias; return the name, node and current of each other branch."""
        state, pin = self.equation.states[m], self.block.states[m]
        node, held = f"n_{pin}", self.net.at(0.0)
        farads = structure.capacitance_of(held, m) or _exact(CAPACITANCE)
        if farads.has(*self.equation.varying):
            # The capacitor is then fixed, and each current is divided by the capacitance that varies.
            farads = _exact(float(held.evaluate((farads,))[0].min()))
        self.block.capacitances.append(float(self.value(farads).min()))
        if farads.has(*self.equation.states):
            if self.run.jumps_in(m):
                raise ValueError(
                    f"impulses: the capacitance of {state} depends on the state, so a netlist cannot make it "
                    "jump; use cnnsim.simulate"
                )
            self.nonlinear_capacitor(pin, farads)
            total = sympy.Add(*structure.currents(self.equation, m, farads))
            terms = sympy.Add.make_args(sympy.expand_mul(total))
        else:
            plate = f"n_{self.impulses(m)}" if self.run.jumps_in(m) else "0"
            self.add(f"C_{pin}", f"{node} {plate}", self.parameter(f"c_{pin}", self.value(farads)))
            terms = [term * farads for term in self.equation.terms[m]]
        groups: dict[tuple[Expr, ...], Expr] = defaultdict(lambda: sympy.S.Zero)
        leak = bias = sympy.S.Zero
        volts = _exact(self.scaling.volts)
        for term in terms:
            current = term * volts / _exact(self.scaling.seconds)
            factor, signal = current.as_independent(*self.variables, as_Add=False)
            if signal == state:
                leak -= factor / volts
            elif signal.is_number:
                bias += current
            else:
                groups[tuple(s for s in (self.equation.input, *self.equation.sums) if term.has(s))] += current
        if ((conductance := self.value(leak)) > 0).all():
            self.add(f"Rleak_{pin}", f"{node} 0", self.parameter(f"r_{pin}", 1 / conductance))
        elif conductance.any():
            self.add(f"Gleak_{pin}", f"{node} 0 {node} 0", self.parameter(f"g_{pin}", conductance))
        if self.value(bias).any():
            self.add(f"Ibias_{pin}", f"0 {node}", self.parameter(f"i_{pin}", self.value(bias)))
        branches = []
        for drives, current in groups.items():
            factor, signal = sympy.factor_terms(current).as_independent(*self.variables, as_Add=False)
            if (signal,) == drives and self.uses(signal) == 1 and not self.delays_sum(signal):
                self.currents[signal] = Port(pin, self.value(factor), current=True)
            else:
                shunts = any(drive.name in self.net.cell.conductances for drive in drives)
                role = "shunt" if shunts else "_".join(self.label[drive] for drive in drives) or "own"
                branches.append((f"{role}_{pin}", node, sympy.collect(current, drives)))
        return branches

    def impulses(self, m: int) -> str:
        """Add the pin of a capacitor's lower plate, whose steps are the impulses of this state."""
        pin = self.names.new(f"{self.block.states[m]}_impulses")
        self.block.pins[pin] = f"the sum of the impulses on {self.equation.states[m]} so far"
        t, totals = self.run.staircase(m)
        self.drive(pin, t, totals * self.scaling.volts)
        return pin

    def nonlinear_capacitor(self, pin: str, farads: Expr) -> None:
        """Add the capacitor at rest, and a source that multiplies its current up to ``C(v) dv/dt``.

        The ammeter is on the grounded side, so the state's node is the only one with an initial condition.
        """
        meter = self.names.new(f"{pin}_meter")
        self.add(f"C_{pin}", f"n_{pin} n_{meter}", self.parameter(f"c_{pin}", self.value(farads)))
        self.add(f"V{meter}", f"n_{meter} 0", "0")
        excess = self.formula(farads / farads.xreplace(dict.fromkeys(self.equation.states, sympy.S.Zero)) - 1)
        self.add(f"Bcharge_{pin}", f"n_{pin} 0", f"i={{i(V{meter}) * ({excess[1:-1]})}}")

    def link(self, c: int) -> Link:
        """Add the source of what a coupling sends and, unless it is additive, its summing node."""
        send, total = self.equation.sends[c], self.equation.sums[c]
        name = self.label[total]
        delay = self.net.delays.get(total.name)
        if delay is not None and not self.delays_sum(total):
            # The activation comes after the line, whose interpolation would smear its corners and jumps.
            signals = [s for s in (*self.equation.states, self.equation.input) if send.has(s)]
            send = send.xreplace({s: self.delayed(s, delay, c) for s in signals})
        if send not in self.voltages or self.voltages[send].pin not in self.block.pins:
            volts, label = self.scaling.send_volts[c], self.names.new(f"{name}_out")
            self.add(f"B{label}", f"n_{label} 0", f"v={self.formula(send * _exact(volts))}")
            self.label[send] = label
            self.pin(send, f"what the cell sends for {total}", volts)
        if total in self.currents:
            return Link(name, self.voltages[send], self.currents[total])
        siemens = 1.0 if self.net.cell.physical else CAPACITANCE / self.scaling.seconds
        strongest = np.abs(self.net.weights[total.name].values).max(initial=0) * siemens
        ohms = 1 / decade(strongest) if strongest else 1e6
        amperes = siemens * self.voltages[send].gain
        pin = self.pin(total, f"the weighted sum {total}", float(amperes * ohms))
        self.add(f"Rsum_{pin}", f"n_{pin} 0", number(ohms))
        if self.delays_sum(total):
            self.voltages[total] = self.voltages[self.delayed(total, delay, c)]
        return Link(name, self.voltages[send], Port(pin, amperes, current=True))

    def delays_sum(self, total: Expr) -> bool:
        """Whether the receiver delays this sum. If it gives the same, the sender delays its state instead."""
        if total not in self.equation.sums or (delay := self.net.delays.get(total.name)) is None:
            return False
        shared = isinstance(delay, float) or (isinstance(delay, Signal) and not delay.shape)
        return not shared or bool(
            self.equation.sends[self.equation.sums.index(total)].has(*self.equation.varying)
        )

    def delayed(self, signal: Expr, delay: Any, c: int) -> Expr:
        """A symbol for a state, the input or a sum after a `delay`, which belongs to the coupling `c`."""
        if not isinstance(delay, Signal | Distribution) and not np.any(delay):
            return signal
        key = signal, c if isinstance(delay, Signal | Distribution) else np.asarray(delay).tobytes()
        if key not in self.lines:
            pin, volts, *_ = self.voltages[signal]
            label = self.names.new(f"{pin}_late")
            if isinstance(delay, GammaDelay | UniformDelay):
                self.filters(signal, delay, c, label)
            else:
                self.line(signal, delay, c, label)
            late = self.lines[key] = sympy.Dummy(real=True)
            self.variables += (late,)
            self.voltages[late] = Port(label, volts)
        return self.lines[key]

    def line(self, signal: Expr, delay: Any, c: int, label: str) -> None:
        """Send `signal` down a matched lossless line, and add its past, to give the node `label`."""
        (pin, volts, *_), run, seconds = self.voltages[signal], self.run, self.scaling.seconds
        near, far, past, tap = (self.names.new(f"{pin}_{end}") for end in ("near", "far", "past", "tap"))
        cells = labels(self.net)
        before = self.parameter(f"v_{label}", np.asarray(run.first(signal) * volts))[1:-1]
        self.add(f"B{near}", f"n_{near} 0", f"v={{v(n_{pin}) - ({before})}}")
        if signal not in self.equation.states:
            # ngspice controls the error of charges only, so this filter makes its steps follow the signal.
            siemens = CAPACITANCE / (self.scaling.time_constant * seconds)
            self.elements += delay_lines.low_pass(
                near, f"n_{near}", f"n_{self.names.new(f'{near}_slow')}", siemens
            )
        if has_past := run.has_past(signal):
            self.block.pins[past] = f"the past of {signal}, until its delay has passed"
        output = f"v(n_{far}) + ({f'v(n_{past})' if has_past else before})"
        if isinstance(delay, Signal):
            taps = run.taps(signal, delay)
            self.block.pins[tap] = (
                f"the delay, as a number of taps of {taps.spacing:.6g} after {taps.first:.6g}"
            )
            self.add(
                f"B{tap}",
                f"n_{tap} 0",
                f"v={self.formula((self.equation.delays[c] - taps.first) / taps.spacing)}",
            )
            self.elements += delay_lines.tapped_line(
                label, f"n_{near}", f"n_{far}", f"n_{tap}", taps, seconds
            )
            self.lengths.append(min(taps.spacing, taps.first or np.inf))
            if has_past:
                t, rows = run.past(signal, taps.longest)
                for cell, column in zip(cells, rows.T * volts, strict=True):
                    self.sources.append(
                        delay_lines.tapped_past(f"{past}_{cell}", f"{tap}_{cell}", t, column, taps, seconds)
                    )
        else:
            delays = np.broadcast_to(delay, len(cells))
            run.check_length(shortest := float(delays[delays > 0].min()))
            self.lengths.append(shortest)
            self.lags += delays[delays > 0].tolist()
            lengths = np.where(delays > 0, delays, shortest) * seconds
            length = self.parameter(f"t_{label}", lengths) if np.ptp(lengths) else float(lengths[0])
            self.elements += delay_lines.line(label, [f"n_{near}", f"n_{far}"], [length])
            if not delays.all():
                is_late = self.parameter(f"k_{label}", 1.0 * (delays > 0))[1:-1]
                output = f"({is_late}) > 0.5 ? ({output}) : v(n_{pin})"
            if has_past:
                t, rows = run.past(signal, float(delays.max()))
                for cell, column, lag in zip(cells, rows.T * volts, delays, strict=True):
                    self.sources.append(delay_lines.fixed_past(f"{past}_{cell}", (t + lag) * seconds, column))
        self.add(f"B{label}", f"n_{label} 0", f"v={{{output}}}")

    def filters(self, total: Expr, delay: GammaDelay | UniformDelay, c: int, label: str) -> None:
        """Add the filters that average the sum `total` over its past. The last has the pin `label`."""
        (pin, volts, *_), seconds = self.voltages[total], self.scaling.seconds
        starts = self.run.averages(total, delay) * volts
        stages = [*(self.names.new(f"{pin}_stage{k + 1}") for k in range(len(starts) - 1)), label]
        for stage, start in zip(stages, starts, strict=True):
            self.block.pins[stage], self.starts[stage] = f"an average of the past of {total}", start
        if isinstance(delay, GammaDelay):
            siemens = self.parameter(
                f"g_{label}", np.asarray(CAPACITANCE * delay.shape / (delay.mean * seconds))
            )
            for source, stage in zip([pin, *stages], stages, strict=False):
                self.elements += delay_lines.low_pass(stage, f"n_{source}", f"n_{stage}", siemens)
        else:
            # The average changes by what enters its interval, less what leaves it.
            ends = [np.asarray(end, float) for end in (delay.shortest, delay.longest)]
            enters, leaves = (self.voltages[self.delayed(total, end, c)].pin for end in ends)
            siemens = self.parameter(f"g_{label}", np.asarray(CAPACITANCE / ((ends[1] - ends[0]) * seconds)))
            self.add(f"Gfilter_{label}", f"0 n_{label} n_{enters} n_{leaves}", siemens)
            self.add(f"Cfilter_{label}", f"n_{label} 0", CAPACITANCE)

    def uses(self, signal: Expr) -> int:
        """In how many terms and sends `signal` appears; terms that differ by a constant count once."""
        rows = (*self.equation.terms, self.equation.sends)
        shapes = ({t.as_independent(*self.variables, as_Add=False)[1] for t in row} for row in rows)
        return sum(shape.has(signal) for row in shapes for shape in row)

    def pin(self, signal: Expr, meaning: str, volts: float) -> str:
        name = self.label[signal]
        self.voltages[signal] = Port(name, volts)
        self.block.pins[name] = f"{meaning}, at {number(volts)} V per unit"
        return name

    def add(self, name: str, nodes: str, value: Value = "", **parameters: Value) -> None:
        self.elements.append(Element(self.names.new(name), nodes, value, parameters))

    def value(self, expr: Expr) -> Array:
        (value,) = self.net.evaluate((expr,))
        if not np.isfinite(value).all():
            raise ValueError(f"{type(self.net.cell).__name__}: {expr} is not finite; check its parameters")
        return value

    def parameter(self, name: str, value: Array) -> str:
        """Declare a parameter of the subcircuit, and return a reference to it."""
        self.defaults[name] = value.flat[0]
        if np.ptp(value):
            self.block.varying[name] = value
        return f"{{{name}}}"

    def formula(self, expr: Expr) -> str:
        """`expr` over node voltages and parameters. A sum or function of parameters is evaluated here."""
        expr = hoist(expr, frozenset(self.equation.parameters) - {*self.variables}, self.constants)
        expr = expr.xreplace({symbol: c for c, symbol in self.constants.items() if _is_monomial(c)})
        names = {p: (f"p_{self.label[p]}", p) for p in self.equation.parameters if p not in self.variables}
        names |= {symbol: (f"k_{k}", c) for k, (c, symbol) in enumerate(self.constants.items())}
        written = {T: network_time(self.scaling.seconds)}
        for symbol, (name, meaning) in names.items():
            if expr.has(symbol):
                if meaning != symbol and name not in self.defaults:
                    self.notes.append(f"{name} = {meaning}")
                self.parameter(name, self.value(meaning))
                written[symbol] = sympy.Symbol(name, real=True)
        for symbol in expr.free_symbols & set(self.variables) - {T}:
            pin, volts, *_ = self.voltages[symbol]
            written[symbol] = sympy.Symbol(f"v(n_{pin})", real=True) / _exact(float(volts))
        return f"{{{expression(expr.xreplace(written))}}}"


def _exact(unit: float) -> Expr:
    """A power of ten as a fraction, so that scale factors cancel exactly."""
    return sympy.Rational(number(unit))


def _is_monomial(expr: Expr) -> bool:
    powers = (factor.as_base_exp() for factor in sympy.Mul.make_args(expr))
    return all(base.is_Atom and exponent.is_Integer for base, exponent in powers)
