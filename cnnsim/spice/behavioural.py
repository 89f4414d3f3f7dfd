"""The behavioural cell: a subcircuit derived from the cell's equation, and its volts and seconds per unit.

Each state is the voltage on a capacitor, and the terms of its rate are the currents into it.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import sympy

from cnnsim.model import dynamics, structure
from cnnsim.model.activations import Expr
from cnnsim.model.equation import hoist
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.scale import signal_scale
from cnnsim.spice.block import Block, Link, Port
from cnnsim.spice.printer import Element, Names, Subckt, Value, expression, number
from cnnsim.spice.sources import Waveform

#: A normalised cell has 1 pF and 1 µs, so that a rate of 1 is a conductance of 1 µS.
CAPACITANCE = 1e-12
SECOND = 1e-6
#: The impedance of a delay line, and of the resistor that ends it.
_LINE_OHMS = 1e3


@dataclass(frozen=True, eq=False)
class Scaling:
    """The seconds and volts for one unit of the network's time, states, input and each coupling's signal."""

    seconds: float
    volts: float
    input_volts: float
    send_volts: tuple[float, ...]
    #: A low estimate of each state's peak, in the network's units.
    signal: Array
    #: An estimate of the shortest time constant or input interval, in the network's units.
    fastest: float
    #: The dimmest cell's input or start, as a fraction of the brightest cell's.
    dimmest: float

    @classmethod
    def of(cls, net: Network, x0: Array, waveform: Waveform) -> "Scaling":
        """The scaling for a run from the packed state `x0`."""
        t_end = float(waveform.t[-1])
        u = max((piece.u(piece.start) for piece in waveform.peaks), key=lambda u: float(np.abs(u).max()))
        signal = signal_scale(net, x0, waveform.peaks, t_end)
        speed = np.abs(dynamics.rate(net, x0, u)).max(axis=1)
        if not (x0.any() or u.any() or speed.any()):
            signal = np.ones_like(signal)
        jacobian = dynamics.jacobian(net, x0, u)
        slopes = abs(jacobian).sum(axis=1)
        rate = max(_largest(speed / signal), _largest(slopes))
        fastest = min(1 / max(rate, 1 / t_end), *(piece.end - piece.start for piece in waveform.peaks))
        input_volts = _near_a_volt(_largest(u))
        dimmest = min(_dimmest(waveform.values), _dimmest(x0))
        if net.cell.physical:
            return cls(1.0, 1.0, input_volts, (1.0,) * len(net.weights), signal, fastest, dimmest)
        # Unless Gershgorin's discs rule out growth, a small signal may grow to a size of about 1.
        peak = signal if (slopes + 2 * jacobian.diagonal() <= 0).all() else np.maximum(signal, 1)
        sends = dynamics.table(net, net.cell.equation.sends, np.broadcast_to(peak[:, None], x0.shape), u)
        send_volts = tuple(_near_a_volt(_largest(send)) for send in sends)
        return cls(SECOND, _near_a_volt(_largest(peak)), input_volts, send_volts, signal, fastest, dimmest)


def decade(value: float) -> float:
    """The power of ten nearest to `value`."""
    return float(f"1e{round(math.log10(value))}")


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _dimmest(values: Array) -> float:
    peaks = np.abs(values).max(axis=0)
    return float(peaks[peaks > 0].min() / peaks.max()) if peaks.any() else 1.0


def _near_a_volt(size: float) -> float:
    """Volts per unit: 1 if that gives tens of millivolts to volts, otherwise the nearest power of ten."""
    return 1.0 if size == 0 or 0.01 <= size < 10 else decade(1 / size)


def behavioural_cell(net: Network, scaling: Scaling, x0: Array, u0: Array) -> Block:
    """The ideal circuit of the cell of `net`, whose packed state and input until time 0 are `x0` and `u0`."""
    return _Builder(net, scaling, x0, u0).build()


class _Builder:
    """Builds the behavioural cell.

    Its nodes start with ``n_``, and its parameters with a letter and ``_``, so that no name from a user's
    cell can clash with one of ngspice's own, such as ``gnd``, ``time`` or ``temper``.
    """

    def __init__(self, net: Network, scaling: Scaling, x0: Array, u0: Array) -> None:
        self.net, self.scaling, self.equation = net, scaling, net.cell.equation
        self.block, self.names = Block(seconds=scaling.seconds, volts=scaling.volts), Names()
        self.variables = self.equation.variables
        self.label = {s: self.names.new(s.name) for s in (*self.variables, *self.equation.parameters)}
        #: Where a B source reads each signal, and where each additive one is injected.
        self.voltages: dict[Expr, Port] = {}
        self.currents: dict[Expr, Port] = {}
        self.constants: dict[Expr, Expr] = {}
        self.elements: list[Element] = []
        self.defaults: dict[str, float] = {}
        self.notes: list[str] = []
        self.past = list(zip((*self.equation.states, self.equation.input), (*x0, u0), strict=True))
        self.lines: dict[tuple[Expr, float], Expr] = {}

    def build(self) -> Block:
        equation, block, scaling = self.equation, self.block, self.scaling
        for state in equation.states:
            block.states.append(self.pin(state, f"the state {state}", scaling.volts))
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
        return block

    def state(self, m: int) -> list[tuple[str, str, Expr]]:
        """Add a state's capacitor, leak and bias; return the name, node and current of each other branch."""
        state, pin = self.equation.states[m], self.block.states[m]
        node, farads = f"n_{pin}", structure.capacitance_of(self.net, m) or _exact(CAPACITANCE)
        self.block.capacitances.append(float(self.value(farads).min()))
        if farads.has(*self.equation.states):
            self.nonlinear_capacitor(pin, farads)
            total = sympy.Add(*structure.currents(self.equation, m, farads))
            terms = sympy.Add.make_args(sympy.expand_mul(total))
        else:
            self.add(f"C_{pin}", f"{node} 0", self.parameter(f"c_{pin}", self.value(farads)))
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
            if (signal,) == drives and self.uses(signal) == 1:
                self.currents[signal] = Port(pin, self.value(factor), current=True)
            else:
                shunts = any(drive.name in self.net.cell.conductances for drive in drives)
                role = "shunt" if shunts else "_".join(self.label[drive] for drive in drives) or "own"
                branches.append((f"{role}_{pin}", node, sympy.collect(current, drives)))
        return branches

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
        if delay := self.net.delays.get(total.name):
            # The activation comes after the line, whose interpolation would smear its corners and jumps.
            send = send.xreplace({s: self.delay_line(s, v, delay) for s, v in self.past if send.has(s)})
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
        return Link(name, self.voltages[send], Port(pin, amperes, current=True))

    def delay_line(self, signal: Expr, first: Array, delay: float) -> Expr:
        """Send a state or the input down a matched lossless line, and return a symbol for what comes out.

        The line starts empty, so it carries the change since time 0 and the `first` value is added after it.
        """
        if (signal, delay) in self.lines:
            return self.lines[signal, delay]
        pin, volts, *_ = self.voltages[signal]
        label, near, far = (self.names.new(f"{pin}_{end}") for end in ("late", "near", "far"))
        before = self.parameter(f"v_{label}", np.asarray(first * volts))[1:-1]
        self.add(f"B{near}", f"n_{near} 0", f"v={{v(n_{pin}) - ({before})}}")
        # REL stops the line from setting a breakpoint at every corner of its signal.
        seconds = delay * self.scaling.seconds
        self.add(f"Tline_{label}", f"n_{near} 0 n_{far} 0", Z0=_LINE_OHMS, TD=seconds, REL="1e9")
        self.add(f"Rline_{label}", f"n_{far} 0", number(_LINE_OHMS))
        self.add(f"B{label}", f"n_{label} 0", f"v={{v(n_{far}) + ({before})}}")
        late = self.lines[signal, delay] = sympy.Dummy(real=True)
        self.variables += (late,)
        self.voltages[late] = Port(label, volts)
        return late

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
        expr = hoist(expr, frozenset(self.equation.parameters), self.constants)
        expr = expr.xreplace({symbol: c for c, symbol in self.constants.items() if _is_monomial(c)})
        names = {p: (f"p_{self.label[p]}", p) for p in self.equation.parameters}
        names |= {symbol: (f"k_{k}", c) for k, (c, symbol) in enumerate(self.constants.items())}
        written = {}
        for symbol, (name, meaning) in names.items():
            if expr.has(symbol):
                if meaning != symbol and name not in self.defaults:
                    self.notes.append(f"{name} = {meaning}")
                self.parameter(name, self.value(meaning))
                written[symbol] = sympy.Symbol(name, real=True)
        for symbol in expr.free_symbols & set(self.variables):
            pin, volts, *_ = self.voltages[symbol]
            written[symbol] = sympy.Symbol(f"v(n_{pin})", real=True) / _exact(float(volts))
        return f"{{{expression(expr.xreplace(written))}}}"


def _exact(unit: float) -> Expr:
    """A power of ten as a fraction, so that scale factors cancel exactly."""
    return sympy.Rational(number(unit))


def _is_monomial(expr: Expr) -> bool:
    powers = (factor.as_base_exp() for factor in sympy.Mul.make_args(expr))
    return all(base.is_Atom and exponent.is_Integer for base, exponent in powers)
