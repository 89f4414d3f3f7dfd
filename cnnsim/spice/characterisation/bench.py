"""A test bench in ngspice: many copies of one part, with its nodes held at swept voltages."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.model.values import Array
from cnnsim.parallel.threads import thread_map
from cnnsim.spice import ngspice
from cnnsim.spice.printer import Circuit, Element, Subckt, Value, netlist_text
from cnnsim.spice.raw_files import Plot
from cnnsim.spice.wiring import Instances, Variant, Wiring

#: The most distinct sizes, or sets of parameters, that are measured one by one.
MOST_CASES = 32
#: A parameter with more values than this is measured at a few, and interpolated.
MOST_LEVELS = 8
#: A random error is measured at this many standard deviations.
SIGMAS = 3.0
#: The start of the name of a cell's variable that is the sum of its outgoing weights on one link.
FAN_OUT = "the fan-out of "
_TIMEOUT = 600.0
#: Copies are measured in netlists of about this many elements, since ngspice's time grows with their square.
_BATCH_ELEMENTS = 1000


def fan_outs(wiring: Wiring) -> dict[str, Array]:
    """For each link whose weights are parts, the sum of the sizes of each cell's outgoing weights."""
    size = wiring.net.size
    return {
        FAN_OUT + link.name: np.bincount(synapses.senders, np.abs(synapses.values), size)[:size].round(9)
        for link, synapses in zip(wiring.block.links, wiring.synapses, strict=True)
        if synapses.instances
    }


class Case(NamedTuple):
    """A variant of a part, with values for its parameters."""

    variant: Variant
    values: dict[str, float]

    @property
    def key(self) -> str:
        """What tells it from other cases, whichever array it is in."""
        subcircuit = self.variant.subcircuit
        return f"{subcircuit._replace(name='') if subcircuit else self.variant.name}{self.values}"


@dataclass(frozen=True)
class Family:
    """All instances of a part: its distinct `cases`, and the parameters that vary about them."""

    cases: list[Case]
    #: The centre and half the range of each parameter that has too many values for a case each.
    ranges: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, groups: Sequence[Instances]) -> "Family":
        """The family that covers the instances of all `groups`."""
        ranges: dict[str, tuple[float, float]] = {}
        for name in dict.fromkeys(name for g in groups for v in g.variants for name in v.parameters):
            distinct = np.unique(np.concatenate([group.values[name] for group in groups]))
            if len(distinct) > MOST_LEVELS:
                ranges[name] = float(distinct[-1] + distinct[0]) / 2, float(np.ptp(distinct)) / 2
        cases = {case.key: case for group in groups for case in cls([], ranges).classify(group)[0]}
        if len(cases) > MOST_CASES:
            raise ValueError(
                f"characterise: the design draws {groups[0].variants[0].name} in {len(cases)} sizes, "
                f"and the limit is {MOST_CASES}; round the weights to fewer levels"
            )
        return cls(list(cases.values()), ranges)

    def with_fan_outs(self, wirings: Sequence[Wiring]) -> "Family":
        """The family of a cell, with a range for each fan-out that varies among the cells of `wirings`."""
        found, ranges = [fan_outs(wiring) for wiring in wirings], dict(self.ranges)
        for name in found[0]:
            sums = np.concatenate([one.get(name, [0]) for one in found])
            if np.ptp(sums):
                ranges[name] = float(sums.max() + sums.min()) / 2, float(np.ptp(sums)) / 2
        return Family(self.cases, ranges)

    def classify(self, group: Instances) -> tuple[list[Case], Array]:
        """The cases of `group`, and the index among them of each instance."""
        passed = {name for variant in group.variants for name in variant.parameters} - self.ranges.keys()
        first, index = group.distinct(sorted(passed))
        variants = [group.variants[k] for k in group.variant[first]]
        return [
            Case(v, {name: float(group.values[name][i]) for name in v.parameters if name in passed})
            for i, v in zip(first, variants, strict=True)
        ], index

    @property
    def variables(self) -> list[str]:
        """The `ranges` and the random errors. Each is scaled to lie in -1..1, or nearly always so."""
        return list(dict.fromkeys([*self.ranges, *(n for case in self.cases for n in case.variant.sigmas)]))

    def at(self, case: Case, point: Mapping[str, float]) -> Case:
        """`case` with these scaled values of some `variables`, and the others at zero."""
        variant, t = case.variant, point.get
        ranged = {
            n: mid + half * t(n, 0)
            for n, (mid, half) in self.ranges.items()
            if n in variant.parameters or n.startswith(FAN_OUT)
        }
        return Case(
            variant, case.values | ranged | {n: SIGMAS * s * t(n, 0) for n, s in variant.sigmas.items()}
        )


class Source(NamedTuple):
    """Holds a `node` at a voltage, or drives a `current` into it, over a range."""

    node: str
    low: float
    high: float
    current: bool = False
    #: The part of the range in which cells come to rest. They only pass through the rest of it.
    usual: tuple[float, float] = (-np.inf, np.inf)
    #: Whether the node is a supply on rails. Currents change only gently with its voltage.
    supply: bool = False


class Probe(NamedTuple):
    """The voltage of a `node` or, if a source holds it, the `current` that the part sends into it."""

    node: str
    current: bool = False
    #: Other held nodes, whose currents are added to it.
    plus: tuple[str, ...] = ()


class Load(NamedTuple):
    """A `weight` that loads a `pin` of each copy, with these `volts` at its other end."""

    pin: str
    weight: Case
    volts: float
    #: The name of the fan-out that it is part of, and the value at which the loads are drawn. For a copy
    #: with another value, their current is scaled.
    fan_out: str
    drawn: float


@dataclass(frozen=True)
class Bench:
    """What all benches of a design share. A node is a part's pin, or ``.name`` for an internal one."""

    definitions: Sequence[str]
    supplies: Mapping[str, float]
    options: Mapping[str, Value]
    loads: Sequence[Load] = ()
    #: The supplies that are a node of each copy, with the farads of decoupling on each.
    rails: Sequence[tuple[str, float]] = ()

    def grid(
        self,
        copies: Sequence[Case],
        sources: Sequence[Source],
        values: Sequence[Array],
        probes: Sequence[Probe],
    ) -> Array:
        """The probes of each copy at all combinations of the sources' evenly spaced `values`.

        The result has an axis for the copies, one for each source, and one for the probes.
        """
        *outer, fast = sorted(range(len(sources)), key=lambda k: len(values[k]))
        inner = [fast, *([outer.pop()] if outer and len(values[outer[-1]]) > 1 else [])]
        sweep = ["dc"]
        for k in inner:
            first, last = (float(_scaled(sources[k], values[k][end])) for end in (0, -1))
            step = (last - first) / (len(values[k]) - 1)
            sweep += [f"vsource{k}", repr(first), repr(last + step / 2), repr(step)]
        fixed = itertools.product(*(values[k] for k in outer))
        runs = [(dict(zip(outer, point, strict=True)), " ".join(sweep)) for point in fixed]
        order = [*outer, *inner[::-1]]
        found = self._run(
            copies, sources, probes, runs, [None] * len(copies), int(np.prod([len(values[k]) for k in inner]))
        )
        shaped = found.real.reshape(*(len(values[k]) for k in order), len(copies), len(probes))
        return shaped.transpose(len(order), *np.argsort(order), len(order) + 1)

    def points(
        self, copies: Sequence[Case], sources: Sequence[Source], points: Array, probes: Sequence[Probe]
    ) -> Array:
        """The probes at operating `points`, by point, copy and probe. A point has a value for each source."""
        runs = [(dict(enumerate(point)), "op") for point in points]
        return self._run(copies, sources, probes, runs, [None] * len(copies), 1)[:, 0].real

    def small_signal(
        self,
        copies: Sequence[Case],
        sources: Sequence[Source],
        points: Array,
        probes: Sequence[Probe],
        excited: Sequence[str],
        hertz: Sequence[float],
    ) -> Array:
        """The response to a unit signal, by point, frequency, copy, `excited` node and probe.

        The signal is a voltage if a source holds the node, and otherwise a current.
        """
        runs = [(dict(enumerate(point)), f"ac lin 1 {f:.9g} {f:.9g}") for point in points for f in hertz]
        every = [copy for copy in copies for _ in excited]
        found = self._run(every, sources, probes, runs, list(excited) * len(copies), 1)
        return found.reshape(len(points), len(hertz), len(copies), len(excited), len(probes))

    def _run(
        self,
        copies: Sequence[Case],
        sources: Sequence[Source],
        probes: Sequence[Probe],
        runs: Sequence[tuple[dict[int, float], str]],
        excited: Sequence[str | None],
        rows: int,
    ) -> Array:
        firsts = np.cumsum([0, *(1 + len(probe.plus) for _ in copies for probe in probes)])[:-1]
        probes = [Probe(name, probe.current) for probe in probes for name in (probe.node, *probe.plus)]

        def measured(batch: Array) -> Array:
            plots, vectors = self.plots(
                [copies[k] for k in batch], sources, probes, runs, [excited[k] for k in batch]
            )
            if any(len(plot.samples) != rows for plot in plots):
                raise SimulationError(
                    f"ngspice finds no operating point for {copies[0].variant.name} in a sweep"
                )
            return np.array([plot.vectors(vectors) for plot in plots])

        elements = sum(len(case.variant.subcircuit.elements) for case in copies if case.variant.subcircuit)
        batches = np.array_split(np.arange(len(copies)), min(1 + elements // _BATCH_ELEMENTS, len(copies)))
        return np.add.reduceat(np.concatenate(thread_map(measured, batches), axis=-1), firsts, axis=-1)

    def plots(
        self,
        copies: Sequence[Case],
        sources: Sequence[Source],
        probes: Sequence[Probe],
        runs: Iterable[tuple[dict[int, float], str]],
        excited: Sequence[str | None],
    ) -> tuple[list[Plot], list[str]]:
        """The plot of each run, which has the sources' values and an analysis, and the probes' vectors."""
        subcircuits: dict[str, Subckt] = {}
        every = [*copies, *(load.weight for load in self.loads)]
        nested = {inner.name: inner for case in every for inner in case.variant.nested}
        held = {source.node: k for k, source in enumerate(sources) if not source.current}

        def node(name: str, copy: int) -> str:
            return f"xcopy{copy}{name}" if name[0] == "." else f"{name}_{copy}"

        def instance(label: str, case: Case, nodes: Mapping[str, str]) -> Element:
            name, definition = case.variant.name, case.variant.subcircuit
            if definition:
                renamed = definition._replace(name=f"part{len(subcircuits)}")
                name = subcircuits.setdefault(str(definition), renamed).name
            values = {key: value for key, value in case.values.items() if not key.startswith(FAN_OUT)}
            return Element(label, " ".join(nodes.get(pin, pin) for pin in case.variant.pins), name, values)

        elements = [Element(f"V{name}", f"{name} 0", volts) for name, volts in self.supplies.items()]
        elements += [Element(f"Vsource{k}", f"source{k} 0", 0) for k in range(len(sources))]
        elements += [Element(f"Vload{k}", f"load{k} 0", load.volts) for k, load in enumerate(self.loads)]
        for c, (case, signal) in enumerate(zip(copies, excited, strict=True)):
            pins = {pin: node(pin, c) for pin in case.variant.pins if pin not in self.supplies}
            for supply, farads in self.rails:
                pins[supply] = node(supply, c)
                elements.append(Element(f"C{supply}_{c}", f"{pins[supply]} 0", farads))
            elements.append(instance(f"Xcopy{c}", case, pins))
            for k, load in enumerate(self.loads):
                label, sender = f"load{k}_{c}", pins[load.pin]
                if extra := case.values.get(load.fan_out, load.drawn) / load.drawn - 1:
                    elements.append(Element(f"V{label}", f"{sender} {label}", "0"))
                    elements.append(Element(f"F{label}", f"{sender} 0 V{label}", extra))
                    sender = label
                elements.append(instance(f"X{label}", load.weight, {"from": sender, "to": f"load{k}"}))
            for k, source in enumerate(sources):
                if source.current:
                    elements.append(
                        Element(f"G{k}_{c}", f"0 {node(source.node, c)} source{k} 0", _unit(source))
                    )
                else:
                    value = "0 AC 1" if signal == source.node else "0"
                    elements.append(Element(f"Vmeter{k}_{c}", f"{node(source.node, c)} source{k}", value))
            if signal and signal not in held:
                elements.append(Element(f"Isignal{c}", f"0 {node(signal, c)}", "0 AC 1"))
        vectors = [
            f"i(vmeter{held[probe.node]}_{c})" if probe.current else f"v({node(probe.node, c).lower()})"
            for c in range(len(copies))
            for probe in probes
        ]
        script = [
            [
                *(
                    f"alter vsource{k} dc={float(_scaled(sources[k], value))!r}"
                    for k, value in values.items()
                ),
                analysis,
            ]
            for values, analysis in runs
        ]
        circuit = Circuit(
            "Characterisation", elements, [*self.definitions, *nested.values(), *subcircuits.values()]
        )
        saved = list(dict.fromkeys(vectors))
        try:
            plots = ngspice.scripted(netlist_text(circuit, [], self.options, saved=saved), script, _TIMEOUT)
        except SimulationError as error:
            if "singular matrix" not in str(error):
                raise
            raise SimulationError(
                f"characterise: cannot set the voltages of {', '.join(held)} in {copies[0].variant.name}; a "
                f"state's pin must be its capacitor's node, with no voltage source across it ({error})"
            ) from None
        return plots, vectors


def _unit(source: Source) -> float:
    """A current source follows a swept voltage of about 1 V, which ngspice resolves far better."""
    return max(abs(source.low), abs(source.high)) or 1.0 if source.current else 1.0


def _scaled(source: Source, value: float) -> float:
    return value / _unit(source)
