"""The network whose equation is ``C(v) dv/dt = Σ currents``, with each term looked up in the tables."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sympy
from scipy import sparse

from cnnsim.backends import backend
from cnnsim.backends.interface import STAGES, K, Y, stage_weights
from cnnsim.errors import SimulationError
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr, clip
from cnnsim.model.cell import Cell
from cnnsim.model.cells import Parameter
from cnnsim.model.factory import ClassPlan, cell_class
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.lookup import shared
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.block import Port
from cnnsim.spice.characterisation.bench import SIGMAS, Family, Probe, Source
from cnnsim.spice.characterisation.tables import Coefficient, Coupling, Quantity, Tables
from cnnsim.spice.characterisation.white_noise import rate_noises
from cnnsim.spice.designs import Design
from cnnsim.spice.export import wire_design
from cnnsim.spice.periphery import Adc
from cnnsim.spice.rails import laplacian
from cnnsim.spice.wiring import Wiring

_NEWTON_SWEEP = stage_weights([{K + s: 1} for s in range(STAGES)], {K + STAGES: 1, Y + STAGES: -1})


def _symbol(name: str) -> Expr:
    return sympy.Symbol(name, real=True)


class Equations(NamedTuple):
    """A model's expressions. `newton` moves the internal nodes towards their operating point."""

    rates: list[Expr]
    sends: list[Expr]
    newton: tuple[Expr, ...]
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
        drive = _symbol("input_gain_") * _symbol("u") + _symbol("input_offset_")
        states, count = [_symbol(name) for name in self.states], len(self.rest)
        rails = dict(self.rails)

        def factor(name: str) -> Expr:
            edge = self.has_boundary and name in tables.couplings
            return _symbol(name) + (_symbol(f"{name}_boundary") if edge else 0)

        def driven(node: str) -> list[Expr]:
            ideal = (
                n for n, c in tables.couplings.items() if c.receiver == node and (c.mutual or not c.send)
            )
            if node in rails:
                lit = self.input.current and self.input_supply == node
                return [_symbol(f"mesh_{node}") / _symbol("rail_ohms"), *([-drive] if lit else [])]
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
        slopes = {pin: shared((signal(Probe(pin)) - state) / tables.lag) for pin, state in lagged.items()}
        rates += [self.seconds * slope for slope in slopes.values()]
        sends = []
        for c in tables.couplings.values():
            volts = signal(Probe(c.sender))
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
                *(expr.xreplace(shift) for expr in (*moved, *(signal(Probe(pin)) for pin in lagged))),
            ),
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


@dataclasses.dataclass(frozen=True)
class Characterised(Cell):
    """A transistor cell as tables. Its fields hold each cell's amount of the tables' modes."""

    input_gain_: Parameter = dataclasses.field(default=1.0, repr=False)
    input_offset_: Parameter = dataclasses.field(default=0.0, repr=False)
    #: 1 for a stuck cell, and its state.
    pinned_mask: Parameter | None = dataclasses.field(default=None, repr=False)
    pinned_level: Parameter | None = dataclasses.field(default=None, repr=False)

    model: ClassVar[Model]
    adc: ClassVar[Adc | None]

    @property
    def binary(self) -> bool:
        return self.equation.is_clip(self.model.output) if self.adc else super().binary

    def _with(self, exprs: Sequence[Expr], symbols: Mapping[str, Any]) -> list[Expr]:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | dict(symbols)
        values = {_symbol(name): sympy.sympify(value) for name, value in given.items() if value is not None}
        return [sympy.sympify(expr).xreplace(values) for expr in exprs]

    def rate(self, **symbols: Expr) -> list[Expr]:
        return self._with(self.model.equations.rates, symbols)

    def send(self, **symbols: Expr) -> list[Expr]:
        return self._with(self.model.equations.sends, symbols)

    def output(self, **symbols: Expr) -> list[Expr]:
        return self._with([self.adc.level(self.model.output) if self.adc else self.model.output], symbols)

    def rest(self) -> list[Expr]:
        return self._with([*self.model.rest, *[0] * self.internal_states], {})

    def noise_sources(self, shot: Expr, **symbols: Expr) -> list[tuple[Expr, list[Expr]]]:
        sources = rate_noises(self.model, shot)
        return [(self._with([density], symbols)[0], self._with(gains, symbols)) for density, gains in sources]

    def pinned(self) -> tuple[Any, Any] | None:
        return None if self.pinned_mask is None else (self.pinned_mask, self.pinned_level)

    def check_input(self, u: Array) -> None:
        low, high = self.model.input_range
        if not low - (slack := 1e-9 * (high - low)) <= u.min() <= u.max() <= high + slack:
            raise ValueError(
                f"input: spans {u.min():g} to {u.max():g}, and the tables cover {low:g} to {high:g}; "
                "make the design for a wider range"
            )

    def operating_point(self, net: Network, x: Array, u: Array | None) -> Array:
        model, count = self.model, len(self.model.rest) + len(self.model.rails)
        if model.floor:
            np.maximum(x[0], model.floor * (x[0] >= 0), out=x[0])
        if count == len(x):
            return x
        x[count : len(model.nodes)] = np.array(model.typical)[count:, None]
        u = np.asarray(np.mean(model.input_range) if u is None else u)
        sweeper = backend().sweeper(net, model.equations.newton)
        sweeper.set_input(u)
        sweeper.evaluate(x)
        for _ in range(20):
            if not (change := sweeper.sweep(_NEWTON_SWEEP)["absolute"].max()) > 1e-9:
                break
        if not change <= 1e-9:
            problem = dynamics.outside_tables(net, x, u) or "its internal nodes have no operating point"
            raise SimulationError(f"the characterised cell cannot start: {problem}")
        return np.array(sweeper.array(K))


def _plan(model: Model, adc: Adc | None) -> ClassPlan:
    tables, ideal = model.tables, sympy.Tuple(model.output, *model.rest).free_symbols
    names = [*tables.parameters, *(f"{name}_boundary" for name in tables.couplings if model.has_boundary)]
    names += ["rail_ohms"] * bool(model.rails)
    couplings = (*tables.couplings, *(f"mesh_{name}" for name, _ in model.rails))
    names += sorted({symbol.name for symbol in ideal} - {*model.states})
    attributes: dict[str, Any] = {"model": model, "adc": adc, "states": model.states, "couplings": couplings}
    attributes |= {"physical": model.physical, "internal_states": len(model.states) - len(model.rest)}
    return ClassPlan(
        [(name, Parameter, dataclasses.field(default=0.0, repr=False)) for name in names], attributes
    )


class Chips:
    """Makes the networks of the chips of one array. `families` are those from which `model` was measured."""

    def __init__(
        self,
        model: Model,
        wiring: Wiring,
        families: Sequence[Family | None],
        chip: Network,
        adc: Adc | None = None,
    ) -> None:
        self.model, self.wiring, self.chip, self.adc = model, wiring, chip, adc
        self.families = families
        self._cases: dict[int, Array] = {}
        self._ranged: dict[int, dict[str, Array]] = {}
        for k, (group, family) in enumerate(zip(wiring.groups, families, strict=True)):
            if group and family:
                (cases, index), keys = family.classify(group), [case.key for case in family.cases]
                self._cases[k] = np.array([keys.index(case.key) for case in cases])[index]
                self._ranged[k] = {
                    n: (group.values[n] - mid) / half for n, (mid, half) in family.ranges.items()
                }
        topology = chip.topology
        if isinstance(topology, Lattice):
            self.topology: Any = Lattice(chip.shape, "wrap" if topology.boundary == "wrap" else "nearest")
        else:
            self.topology = Nodes(topology.labels, topology.layout)
        self._places: dict[tuple[int, str], tuple[Array, Array]] = {}

    def of_window(self, window: Design) -> "Chips":
        """The chips of a `window_design` of this array, on the same tables."""
        return Chips(self.model, wire_design(window, False), self.families, window.chip)

    @functools.cached_property
    def _mesh(self) -> Any:
        if isinstance(self.topology, Lattice):
            return laplacian(self.topology)
        return laplacian(Lattice(self.topology.layout)).matrix

    def _weights(self, coupling: Coupling, values: Array) -> Any:
        """The matrix or stencil of a coupling. Virtual cells are left out, since they send a constant."""
        synapses, size, shape = self.wiring.synapses[coupling.link], self.chip.size, np.array(self.chip.shape)
        rows, columns = synapses[1::-1] if coupling.mutual == "reverse" else synapses[:2]
        if coupling.relative:
            cells, totals = np.arange(size), np.bincount(rows, values, size)[:size]
            rows, columns, values = np.r_[rows, cells], np.r_[columns, cells], np.r_[values, -totals]
        real = np.maximum(rows, columns) < size
        if isinstance(self.topology, Nodes):
            return sparse.csr_array((values[real], (rows[real], columns[real])), (size, size))
        if (key := (coupling.link, coupling.mutual)) not in self._places:
            receivers, senders = (np.column_stack(np.unravel_index(c[real], shape)) for c in (rows, columns))
            steps = senders - receivers
            steps = (steps + shape // 2) % shape - shape // 2 if self.topology.boundary == "wrap" else steps
            codes, tap = np.unique(np.ravel_multi_index((steps + shape).T, 2 * shape), return_inverse=True)
            self._places[key] = (
                np.column_stack(np.unravel_index(codes, 2 * shape)) - shape,
                tap * size + rows[real],
            )
        offsets, places = self._places[key]
        return Stencil(
            self.topology, offsets, np.bincount(places, values[real], len(offsets) * size).reshape(-1, size)
        )

    def network(self, seed: Sequence[int] | None) -> Network:
        """The chip with this `seed`, or with matched transistors."""
        model, wiring, chip, size = self.model, self.wiring, self.chip, self.chip.size
        variables = {k: dict(ranged) for k, ranged in self._ranged.items()}
        for k, group in enumerate(wiring.groups):
            if group and seed and k in variables:
                variables[k] |= {name: z / SIGMAS for name, z in group.errors(seed, k).items()}
        found: dict[int, Array] = {}

        def value(coefficient: Coefficient) -> Array:
            if id(coefficient) not in found:
                found[id(coefficient)] = coefficient.of(
                    self._cases[coefficient.group], variables[coefficient.group]
                )
            return found[id(coefficient)]

        assert wiring.block.input
        fields: dict[str, Any] = {
            "input_gain_": wiring.block.input.gain,
            "input_offset_": wiring.block.input.offset,
        }
        for name, coefficient in model.tables.parameters.items():
            fields[name] = value(coefficient)
            if coefficient.side:
                synapses = wiring.synapses[coefficient.group // 2]
                cells = synapses.receivers if coefficient.side == "receiver" else synapses.senders
                fields[name] = np.bincount(cells, fields[name], size)[:size]
        weights: dict[str, Any] = {}
        for name, coupling in model.tables.couplings.items():
            synapses, send = wiring.synapses[coupling.link], coupling.send
            values = (
                value(coupling.coefficient) * synapses.factors if coupling.coefficient else synapses.values
            )
            weights[name] = self._weights(coupling, values)
            if model.has_boundary and not coupling.mutual and (edge := synapses.senders >= size).any():
                virtual = model.tables.virtual.get(coupling.link)
                volts = (value(virtual) if virtual else synapses.levels)[synapses.senders[edge] - size]
                sent = values[edge] * (send[0]([0], volts)[send[1]] if send else volts)
                fields[f"{name}_boundary"] = np.bincount(synapses.receivers[edge], sent, size)
        if wiring.rails:
            fields["rail_ohms"] = wiring.rails.ohms
            weights |= {f"mesh_{name}": self._mesh for name in wiring.on_rails}
        kind = cell_class(Characterised, _plan, model, self.adc)
        ideal = {
            f"ideal_{name}": values
            for name, values in zip(chip.cell.parameters, chip.parameters, strict=True)
        }
        fields |= {field.name: ideal[field.name] for field in dataclasses.fields(kind) if field.name in ideal}
        if pinned := chip.cell.pinned():
            fields["pinned_mask"], fields["pinned_level"] = (chip.per_cell(part, "pinned") for part in pinned)
        shaped = {
            n: chip.shaped(v) if np.ptp(v := np.asarray(x, float)) else v.flat[0] for n, x in fields.items()
        }
        return Network(kind(**shaped), self.topology, **weights)
