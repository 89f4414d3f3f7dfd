"""The equation ``C(v) dv/dt = Σ currents`` of a characterised cell, with each term in a table."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy

from cnnsim.model.activations import Expr, clip
from cnnsim.model.lookup import shared
from cnnsim.spice.block import Port
from cnnsim.spice.characterisation.bench import Probe, Source
from cnnsim.spice.characterisation.tables import Quantity, Tables


def symbol(name: str) -> Expr:
    """The symbol of a state, coupling or field."""
    return sympy.Symbol(name, real=True)


class Equations(NamedTuple):
    """A model's expressions. `newton` moves the internal nodes towards their operating point."""

    rates: list[Expr]
    sends: list[Expr]
    newton: tuple[Expr, ...]
    #: For each state, what is zero at the operating point.
    residuals: list[Expr]
    #: The rate of each state that is a node, for one ampere into each node.
    gains: list[list[Expr]]
    #: The terms of any quantity in the tables.
    terms: Callable[[Quantity], list[Expr]]


@dataclasses.dataclass(frozen=True)
class Model:
    """A characterised cell. It holds nothing that depends on the size of the array or on the chip."""

    tables: Tables = dataclasses.field(compare=False)
    #: The nodes that hold the states, with a typical voltage for each, and the names of the states.
    nodes: Sequence[Source] = dataclasses.field(compare=False)
    typical: Sequence[float] = dataclasses.field(compare=False)
    states: tuple[str, ...]
    #: The ideal cell's output, and the resting value of each of its states.
    output: Expr
    rest: tuple[Expr, ...]
    physical: bool
    #: The smallest start, if the first state is stored as its logarithm.
    floor: float | None
    seconds: float
    volts: float
    input_range: tuple[float, float]
    input: Port = dataclasses.field(compare=False)
    #: The node from which an input current comes.
    input_supply: str
    has_boundary: bool
    #: Each supply on rails, with its volts. Their droops are the first states after the ideal cell's.
    rails: tuple[tuple[str, float], ...]
    #: The digest of everything from which the tables were measured.
    key: str

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "equations"}

    @functools.cached_property
    def equations(self) -> Equations:
        """The expressions, in symbols that are named like the cell's states, couplings and fields."""
        tables, nodes = self.tables, [source.node for source in self.nodes]
        drive = symbol("input_gain_") * symbol("u") + symbol("input_offset_")
        states, count = [symbol(name) for name in self.states], len(self.rest)
        rails = dict(self.rails)

        def factor(name: str) -> Expr:
            edge = self.has_boundary and name in tables.couplings
            return symbol(name) + (symbol(f"{name}_boundary") if edge else 0)

        def driven(node: str) -> list[Expr]:
            ideal = (n for n, c in tables.couplings.items() if c.receiver == node and c.direct)
            if node in rails:
                lit = self.input.current and self.input_supply == node
                return [symbol(f"mesh_{node}") / symbol("rail_ohms"), *([-drive] if lit else [])]
            return [
                *map(factor, ideal),
                *terms(("drive", node)),
                *([drive] if self.input.current and self.input.pin == node else []),
            ]

        @functools.cache
        def signal(probe: Probe) -> Expr:
            if probe.current:
                return shared(sympy.Add(*driven(probe.node)))
            if not probe.node:
                return shared(sympy.log(states[0] - self.rest[0]))
            if probe.node == self.input.pin and not self.input.current:
                return shared(drive)
            if ("voltage", probe.node) in tables.terms or probe.node not in nodes:
                return shared(sympy.Add(*terms(("voltage", probe.node))))
            k = nodes.index(probe.node)
            if probe.node in rails:
                return shared(rails[probe.node] - states[k])
            return shared((states[k] - self.rest[k]) * self.volts) if k < count else states[k]

        def terms(quantity: Quantity) -> list[Expr]:
            found = tables.terms.get(quantity, [])
            return [factor(t.factor) * t.spline.column(t.column, *map(signal, t.signals)) for t in found]

        def current(node: str, of_weights: bool) -> Expr:
            listed = zip(tables.terms.get(("current", node), []), terms(("current", node)), strict=True)
            return sympy.Add(*(e for t, e in listed if (t.factor in tables.couplings) == of_weights))

        def parts(node: str) -> list[Expr]:
            """The cell's own current, that of its weights, and each drive."""
            sums = current(node, False), current(node, True)
            return [shared(part) for part in (*sums, *driven(node)) if part != 0]

        currents = [parts(node) for node in nodes]
        for supply, fed in tables.fed.items():
            currents[nodes.index(supply)] += [-shared(current(node, False)) for node in fed]
        inverse = _inverse([[sympy.Add(*terms(("capacitance", m, n))) for n in nodes] for m in nodes])
        rates, gains = [], []
        for k, (node, state) in enumerate(zip(nodes, states, strict=False)):
            speed = shared(self.seconds / signal(Probe(node)).diff(state))
            others = sympy.Add(
                *(inverse[k][n] * shared(sympy.Add(*currents[n])) for n in range(len(nodes)) if n != k)
            )
            gains.append([speed * entry for entry in inverse[k]])
            own = shared(speed * inverse[k][k])
            rates.append(sympy.Add(*(own * part for part in currents[k]), speed * shared(others)))
        lagged = dict(zip(tables.lagged, states[len(nodes) :], strict=True))
        sums = [symbol(name) for name in (*tables.couplings, *(f"mesh_{name}" for name in rails))]
        mutual = {symbol(name): sympy.S.Zero for name, c in tables.couplings.items() if c.mutual}
        slopes, settled = {}, []
        for pin, state in lagged.items():
            # A cell can send only what it knows without its neighbours. That part of a pin's slope is sent
            # at once if it can change abruptly, and the rest is averaged over the lag.
            prompt = rest = sympy.S.Zero
            if pin in nodes:
                k, farads = nodes.index(pin), sympy.Add(*terms(("capacitance", pin, pin)))
                own = sympy.Add(*(part for part in currents[k] if not part.has(*sums)))
                if own.has(symbol("u"), *states[:k], *states[k + 1 :]):
                    prompt = shared(own / farads)
                rest = shared(sympy.Add(*currents[k]) / farads).xreplace(mutual) - prompt
            slopes[pin] = shared(prompt + (signal(Probe(pin)) - state) / tables.lagged[pin])
            settled.append(signal(Probe(pin)) - tables.lagged[pin] * rest)
        rates += [self.seconds * slope for slope in slopes.values()]
        sends = []
        for c in tables.couplings.values():
            # An input may jump, and then only its delayed copy passes through the voltages in between.
            volts = lagged[c.sender] if c.mutual and c.sender == self.input.pin else signal(Probe(c.sender))
            sends.append(
                (c.send[0].column(c.send[1], volts) if c.send else volts)
                * (slopes[c.sender] if c.mutual else 1)
            )
        sends += states[count : count + len(rails)]

        # A run starts with no droop, as it does in the netlist.
        count += len(rails)
        totals, internal = (
            [shared(sympy.Add(*parts)) for parts in currents[count:]],
            states[count : len(nodes)],
        )
        solver = _inverse([[total.diff(state) for state in internal] for total in totals])
        steps = [shared(sympy.Add(*(a * b for a, b in zip(row, totals, strict=True)))) for row in solver]
        spans = [source.high - source.low for source in self.nodes[count:]]
        # An exponential current allows only short steps.
        length = shared(
            sympy.sqrt(1 + sum((16 * step / span) ** 2 for step, span in zip(steps, spans, strict=True)))
        )
        moved = (
            clip(state - step / length, source.low + 1e-3 * span, source.high - 1e-3 * span)
            for state, step, source, span in zip(internal, steps, self.nodes[count:], spans, strict=True)
        )
        shift = {state: state + rest for state, rest in zip(states, self.rest, strict=False)}
        return Equations(
            rates,
            sends,
            (
                *states[:count],
                *(expr.xreplace(shift) for expr in (*moved, *settled)),
            ),
            [
                *[sympy.S.Zero] * count,
                *totals,
                *(value - state for value, state in zip(settled, lagged.values(), strict=True)),
            ],
            gains,
            terms,
        )


def _inverse(matrix: list[list[Expr]]) -> list[list[Expr]]:
    """Gauss-Jordan elimination without pivoting, in which each intermediate value is computed once."""
    size = len(matrix)
    rows = [
        [*map(shared, row), *(sympy.Integer(k == m) for k in range(size))] for m, row in enumerate(matrix)
    ]
    for k in range(size):
        pivot = shared(1 / rows[k][k])
        rows[k] = [shared(entry * pivot) for entry in rows[k]]
        for m in set(range(size)) - {k}:
            rows[m] = [shared(a - rows[m][k] * b) for a, b in zip(rows[m], rows[k], strict=True)]
    return [row[size:] for row in rows]
