"""Wire an array from a `Block`: its cells, weights and input sources, and each transistor's mismatch."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array
from cnnsim.spice.block import Block, Link, Transistor
from cnnsim.spice.devices import Drawn, Spread, draw, mismatch_sources, stack
from cnnsim.spice.models import Device, Models
from cnnsim.spice.own_mismatch import Copier
from cnnsim.spice.printer import Element, Subckt, number
from cnnsim.spice.rails import Rails, mesh_node
from cnnsim.spice.sources import RISE, Waveform, formulas, input_sources

#: Each size of a user's transistor takes a Monte Carlo run in ngspice.
_MOST_SIZES = 32


def labels(net: Network) -> list[str]:
    """The suffix of the names of each cell's nodes and elements, such as ``2_3``."""
    return ["_".join(map(str, index)) for index in np.ndindex(net.shape)]


class Variant(NamedTuple):
    """A part with its transistors drawn in one set of sizes."""

    name: str
    pins: Sequence[str]
    #: Its definition, unless that is in a user's file or is the behavioural cell.
    subcircuit: Subckt | None
    #: The parameters that an instance is given, and the standard deviation of those that are random errors.
    parameters: list[str]
    sigmas: dict[str, float]
    #: The area of its MOSFETs' gates, in µm².
    gate_area: float = 0.0
    #: Further definitions that its `subcircuit` uses.
    nested: tuple[Subckt, ...] = ()


class Instances(NamedTuple):
    """Placed parts: the index of each one's variant, and its value of each parameter."""

    variants: list[Variant]
    variant: Array
    values: dict[str, Array]

    def distinct(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The first instance with each combination of variant and these parameters, and which each has."""
        code = self.variant
        for name in names:
            rank = np.unique(self.values[name], return_inverse=True)[1]
            code = np.unique(code * len(rank) + rank, return_inverse=True)[1]
        return np.unique(code, return_index=True, return_inverse=True)[1:]

    def errors(self, seed: Sequence[int], stream: int) -> dict[str, Array]:
        """Each instance's random errors, in standard deviations. A chip has the same under any conditions."""
        names = list(dict.fromkeys(name for variant in self.variants for name in variant.sigmas))
        rng = np.random.Generator(np.random.SFC64([stream, len(seed), *seed]))
        return dict(zip(names, rng.standard_normal((len(names), len(self.variant))), strict=True))

    def parameters(self, errors: Mapping[str, Array]) -> list[tuple[Variant, dict[str, float]]]:
        """Each instance's variant and parameters."""
        columns = {name: column.tolist() for name, column in (self.values | dict(errors)).items()}
        # PySpice sorts an instance's parameters, and the text must be the same with or without it.
        factors = [sorted((dict.fromkeys(v.parameters, 1.0) | v.sigmas).items()) for v in self.variants]
        return [
            (self.variants[k], {name: factor * columns[name][i] for name, factor in factors[k]})
            for i, k in enumerate(self.variant.tolist())
        ]


class Synapses(NamedTuple):
    """The weights of one coupling. A sender beyond the last cell is a virtual cell."""

    receivers: Array
    senders: Array
    #: Each weight as the circuit takes it, and the factor by which a fabricated chip's current is off.
    values: Array
    factors: Array
    #: None for ideal G sources.
    instances: Instances | None
    #: The signal of each virtual cell, and its part, or None for voltage sources.
    levels: Array
    virtual: Instances | None


@dataclass(eq=False)
class Wiring:
    """The array of `net` in which each cell is the `block`, as arrays of instances and as elements."""

    net: Network
    block: Block
    #: For each coupling, the outputs of the virtual cells.
    clamped: Array
    _: KW_ONLY
    models: Models = field(default_factory=Models)
    #: For each coupling, the factor by which each weight of a fabricated chip is off. Empty for no errors.
    errors: Sequence[Array] = ()
    #: The mismatch of each unit transistor. Without it, all transistors match.
    spreads: Mapping[Device, Spread] = field(default_factory=dict)
    #: Adds mismatch to the parts that are a user's subcircuits.
    copier: Copier | None = None
    #: Whether each cell draws its supplies through its own current meters.
    metered: bool = False
    rails: Rails | None = None

    def __post_init__(self) -> None:
        block, size = self.block, self.net.size
        self._variants: dict[tuple[str, Hashable], Variant] = {}
        varying = {name: np.broadcast_to(values, size) for name, values in block.varying.items()}
        self.cells = self._place([block.name], np.zeros(size, int), varying)
        self.synapses = [self._connect(link, c) for c, link in enumerate(block.links)]

    @functools.cached_property
    def labels(self) -> list[str]:
        """See `labels`."""
        return labels(self.net)

    @property
    def on_rails(self) -> tuple[str, ...]:
        """The supplies that reach the cells through resistive rails."""
        return self.rails.supplies if self.rails else ()

    @property
    def groups(self) -> list[Instances | None]:
        """The cells, then each coupling's weights and virtual cells. The position is the random stream."""
        return [self.cells, *(group for s in self.synapses for group in (s.instances, s.virtual))]

    @property
    def subcircuits(self) -> list[Subckt]:
        """One for each part and each set of sizes in which it is used."""
        variants = self._variants.values()
        nested = {inner.name: inner for variant in variants for inner in variant.nested}
        return [*nested.values(), *(variant.subcircuit for variant in variants if variant.subcircuit)]

    @property
    def gate_area(self) -> float:
        """The area of all MOSFET gates, in µm²."""
        groups = filter(None, self.groups)
        return float(sum(np.array([v.gate_area for v in g.variants])[g.variant].sum() for g in groups))

    def elements(self, seed: Sequence[int] = ()) -> tuple[list[Element], list[Element]]:
        """The instances of the chip with this `seed`, and the weights that are G sources."""
        block, cells, elements, ideal = self.block, self.labels, list[Element](), list[Element]()
        placed = iter(g.parameters(g.errors(seed, k)) if g else [] for k, g in enumerate(self.groups))

        def add(label: str, one: tuple[Variant, dict[str, float]], nodes: dict[str, str], cell: str) -> None:
            wired = " ".join(nodes.get(pin) or self._supply(pin, cell) for pin in one[0].pins)
            elements.append(Element(f"X{label}", wired, one[0].name, one[1]))

        for cell, one in zip(cells, next(placed), strict=True):
            for supply in block.supplies if self.metered else ():
                feed = mesh_node(supply, cell, True) if supply in self.on_rails else supply
                elements.append(Element(f"V{supply}_{cell}", f"{feed} {supply}_{cell}", "0"))
            add(f"cell_{cell}", one, {pin: f"{pin}_{cell}" for pin in block.pins}, cell)
        for link, synapses in zip(block.links, self.synapses, strict=True):
            weights, virtual, size = next(placed), next(placed), len(cells)
            senders = cells + [f"clamp{k}" for k in range(len(synapses.levels))]
            nodes = [f"{link.send.pin if j < size else link.name}_{name}" for j, name in enumerate(senders)]
            for j in np.unique(synapses.senders[synapses.senders >= size]):
                if virtual:
                    add(nodes[j], virtual[j - size], {"out": nodes[j]}, "")
                else:
                    elements.append(Element(f"V{nodes[j]}", f"{nodes[j]} 0", synapses.levels[j - size]))
            for k, (i, j, value, factor) in enumerate(zip(*(a.tolist() for a in synapses[:4]), strict=True)):
                name, node = f"{link.name}_{cells[i]}_from_{senders[j]}", f"{link.receive.pin}_{cells[i]}"
                if not link.synapse:
                    ideal.append(Element(f"G{name}", f"0 {node} {nodes[j]} 0", value))
                    continue
                if factor != 1:
                    # The weight keeps the size that was designed, and its current is off by this factor.
                    elements.append(Element(f"V{name}", f"{node} {name}", "0"))
                    elements.append(Element(f"F{name}", f"{node} 0 V{name}", factor - 1))
                add(name, weights[k], {"from": nodes[j], "to": node if factor == 1 else name}, cells[i])
        if self.rails:
            elements += self.rails.elements(self.net.topology.layout, cells, self.metered)
        return elements, ideal

    def inputs(
        self, waveform: Waveform, fastest: float, formula: Signal | None = None
    ) -> tuple[list[Element], list[tuple[str, float]]]:
        """The sources that apply `waveform` or its `formula`, and the name and gain of each cell's source."""
        net, port, cells, seconds = self.net, self.block.input, self.labels, self.block.seconds
        if port is None:
            return [], []
        # A built-in circuit's input current comes from its supply, as a photodiode's does.
        rails = [self._supply("vdd", cell) for cell in cells] if self.block.devices else ["0"] * len(cells)
        nodes = [
            f"{rail} {port.pin}_{cell}" if port.current else f"{port.pin}_{cell} 0"
            for rail, cell in zip(rails, cells, strict=True)
        ]
        gains = np.broadcast_to(port.gain, net.size).tolist()
        if formula:
            texts, kind, waves = (
                formulas(net, formula, seconds),
                "i" if port.current else "v",
                list[Element](),
            )
            sources = [
                Element(f"Binput_{cell}", pins, f"{kind}={number(gain)}*({text})")
                for cell, pins, gain, text in zip(cells, nodes, gains, texts, strict=True)
            ]
        else:
            t, values = waveform.corners(RISE * fastest)
            values = np.broadcast_to(values * port.gain + port.offset, (len(t), net.size))
            waves, sources = input_sources(cells, nodes, t * seconds, values, current=port.current)
        return waves + sources, [(source.name, gain) for source, gain in zip(sources, gains, strict=True)]

    def _supply(self, name: str, cell: str | None) -> str:
        return f"{name}_{cell}" if cell and (self.metered or name in self.on_rails) else name

    def _connect(self, link: Link, coupling: int) -> Synapses:
        size, clamped = self.net.size, self.clamped[coupling]
        entries = list(self.net.weights.values())[coupling].matrix.tocoo()
        sent = np.broadcast_to(link.send.gain, size + len(clamped))
        values = entries.data * np.broadcast_to(link.receive.gain, size)[entries.row] / sent[entries.col]
        factors = self.errors[coupling] if self.errors else np.ones(len(values))
        kept = (values != 0) | (not link.synapse)
        rows, columns, values, factors = (a[kept] for a in (entries.row, entries.col, values, factors))
        levels, instances, virtual = clamped * sent[size:], None, None
        if link.synapse and len(values):
            parts, inverted = [link.synapse, link.inverse or ""], (values < 0) & bool(link.inverse)
            instances = self._place(
                parts, inverted.astype(int), {"weight": np.where(inverted, -values, values)}
            )
        if link.virtual and (columns >= size).any():
            virtual = self._place([link.virtual], np.zeros(len(levels), int), {"level": levels})
        return Synapses(rows, columns, values, factors, instances, levels, virtual)

    def _place(self, parts: Sequence[str], which: Array, values: dict[str, Array]) -> Instances:
        """Instances of ``parts[which]`` with these parameter `values`."""
        sizing = [n for n in values if any(t.times == n for part in parts for t in self._transistors(part))]
        if self.copier:
            sizing = self.copier.sizing(parts[0], {n: float(v[0]) for n, v in values.items()})
        first, index = Instances([], which, values).distinct(sizing)
        if self.copier and len(first) > _MOST_SIZES:
            raise ValueError(
                f"seed: {' and '.join(sizing)} draws the transistors of {parts[0]} in {len(first)} sizes, "
                f"and the mismatch of at most {_MOST_SIZES} is measured; round it to fewer levels"
            )
        # In the order of first use. Values that are drawn alike share a variant.
        found = {
            i: self._variant(parts[int(which[i])], {n: float(v[i]) for n, v in values.items()})
            for i in np.sort(first)
        }
        variants = {variant.name: variant for variant in found.values()}
        rank = {name: k for k, name in enumerate(variants)}
        return Instances(
            list(variants.values()), np.array([rank[found[i].name] for i in first])[index], values
        )

    def _transistors(self, part: str) -> list[Transistor]:
        elements = self.block.parts[part].elements if part in self.block.parts else None
        return [element for element in elements or () if isinstance(element, Transistor)]

    def _variant(self, part: str, values: Mapping[str, float]) -> Variant:
        pins, elements = self.block.parts.get(part) or (list(self.block.pins), None)
        if elements is None and self.copier:
            copy, nested, sigmas = self.copier.copy(part, values)
            if (key := (part, str(sigmas))) not in self._variants:
                note = "Standard deviations: " + ", ".join(f"{n} {sigma:g}" for n, sigma in sigmas.items())
                copy = copy._replace(name=f"{part}_mismatched_{len(self._variants)}", notes=[note])
                self._variants[key] = Variant(copy.name, pins, copy, list(values), sigmas, nested=nested)
            return self._variants[key]
        if elements is None:
            return Variant(part, pins, None, list(values), {})
        transistors = self._transistors(part)
        drawn = tuple(draw(self.models, t, values.get(t.times, 1.0)) for t in transistors)
        if (part, drawn) not in self._variants:
            # A value that only sets the size of transistors is built into the subcircuit, and not passed.
            formulas = " ".join(str(element.value) for element in elements if isinstance(element, Element))
            parameters, sigmas = [name for name in values if name in formulas], dict[str, float]()
            for t, one in zip(transistors, drawn, strict=True):
                if one.parallel and t.device in self.spreads:
                    # Pelgrom's law: the variance is inversely proportional to the area.
                    scale = math.sqrt(Drawn(t.device).area / one.area)
                    sigmas |= self.spreads[t.device].sigmas(t.name, scale)
            sizes, body = iter(drawn), list[Element | str]()
            for e in elements:
                body += self._transistor(e, next(sizes), list(sigmas)) if isinstance(e, Transistor) else [e]
            earlier = sum(name == part for name, _ in self._variants)
            name = f"{part}_{earlier + 1}" if earlier else part
            subcircuit = Subckt(name, pins, dict.fromkeys([*parameters, *sigmas], 0), body)
            area = sum(one.area for one in drawn if one.device.kind != "npn")
            self._variants[part, drawn] = Variant(name, pins, subcircuit, parameters, sigmas, area)
        return self._variants[part, drawn]

    def _transistor(self, transistor: Transistor, drawn: Drawn, parameters: list[str]) -> list[Element]:
        """The fingers of a transistor, and the sources that apply any mismatch of its threshold and gain."""
        name = transistor.name
        elements, nodes = mismatch_sources(name, transistor.nodes, parameters)
        for k in range(drawn.parallel):
            finger = name + f"_p{k}" * (drawn.parallel > 1)
            elements += stack(self.models, finger, nodes, drawn.device, drawn.series)
        return elements
