"""Wire an array from a `Block`: its cells, weights and input sources, and each transistor's mismatch."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.block import Block, Link, Transistor
from cnnsim.spice.devices import Drawn, Spread, draw, stack
from cnnsim.spice.models import Device, Models
from cnnsim.spice.printer import Element, Subckt
from cnnsim.spice.sources import RISE, Waveform, input_sources, source_value


def labels(net: Network) -> list[str]:
    """The suffix of the names of each cell's nodes and elements, such as ``2_3``."""
    return ["_".join(map(str, index)) for index in np.ndindex(net.shape)]


def mismatch(
    label: str,
    transistors: Sequence[Transistor],
    drawn: Sequence[Drawn],
    spreads: Mapping[Device, Spread],
    seed: Sequence[int],
) -> dict[str, float]:
    """The errors of the transistors in one instance: ``dvt_<name>`` in volts, ``dk_<name>`` as a fraction.

    They depend only on the `seed` and the instance's `label`, so a chip is the same under any conditions.
    """
    rng, errors = np.random.default_rng([zlib.crc32(label.encode()), len(seed), *seed]), dict[str, float]()
    for transistor, one, normal in zip(transistors, drawn, rng.normal(size=(len(drawn), 2)), strict=True):
        if one.parallel:
            # Pelgrom's law: the variance is inversely proportional to the area.
            scale = math.sqrt(Drawn(transistor.device).area / one.area)
            sigmas = zip(("dvt", "dk"), spreads[transistor.device], normal.tolist(), strict=True)
            errors |= {f"{kind}_{transistor.name}": scale * sigma * z for kind, sigma, z in sigmas if sigma}
    return errors


@dataclass(eq=False)
class Wiring:
    """The elements of the array of `net`, in which each cell is the `block`."""

    net: Network
    block: Block
    #: For each coupling, the outputs of the virtual cells.
    clamped: Array
    _: KW_ONLY
    models: Models = field(default_factory=Models)
    #: For each coupling, the factor by which each weight of a fabricated chip is off. Empty for no errors.
    errors: Sequence[Array] = ()
    #: The mismatch of each unit transistor, and the seed of the chip. There is no mismatch without a seed.
    spreads: Mapping[Device, Spread] = field(default_factory=dict)
    seed: Sequence[int] = ()
    #: Whether each cell draws its supplies through its own current meters.
    metered: bool = False

    def __post_init__(self) -> None:
        block, self.cells = self.block, labels(self.net)
        #: The cells, the virtual cells and the weights that are subcircuits.
        self.elements: list[Element] = []
        #: The weights that are G sources.
        self.ideal_weights: list[Element] = []
        #: One subcircuit for each part and each set of sizes in which it is used.
        self.subcircuits: dict[tuple[str, tuple[Drawn, ...]], Subckt] = {}
        self._variants = dict.fromkeys(block.parts, 0)
        #: The area of all MOSFET gates, in µm².
        self.gate_area = 0.0
        varying = {
            name: np.broadcast_to(values, len(self.cells)).tolist() for name, values in block.varying.items()
        }
        for i, cell in enumerate(self.cells):
            for supply in block.supplies if self.metered else ():
                self.elements.append(Element(f"V{supply}_{cell}", f"{supply} {supply}_{cell}", "0"))
            nodes = {pin: f"{pin}_{cell}" for pin in block.pins}
            self._place(f"cell_{cell}", block.name, nodes, cell, {name: v[i] for name, v in varying.items()})
        for c, (link, weights) in enumerate(zip(block.links, self.net.weights.values(), strict=True)):
            self._add_weights(link, weights.matrix.tocoo(), c)

    def inputs(self, waveform: Waveform, fastest: float) -> tuple[list[Element], list[tuple[str, float]]]:
        """The sources that apply `waveform`, and the name and gain of each cell's own source."""
        net, port, cells, seconds = self.net, self.block.input, self.cells, self.block.seconds
        if port is None:
            return [], []
        t, values = waveform.corners(RISE * fastest)
        values = np.broadcast_to(values * port.gain + port.offset, (len(t), net.size))
        # A built-in circuit's input current comes from its supply, as a photodiode's does.
        rails = [self._supply("vdd", cell) for cell in cells] if self.block.devices else ["0"] * len(cells)
        nodes = [
            f"{rail} {port.pin}_{cell}" if port.current else f"{port.pin}_{cell} 0"
            for rail, cell in zip(rails, cells, strict=True)
        ]
        waves, sources = input_sources(cells, nodes, t * seconds, values, current=port.current)
        elements = waves + sources
        if net.delays and len(t) > 1:
            # ngspice stops at a source's corners. This source makes it stop where a delayed corner arrives.
            due = np.unique(np.add.outer(t, list(net.delays.values()))) * seconds
            due = due[np.diff(due, prepend=0) > 1e-12 * due]
            elements.append(
                Element("Vinput_corners", "delayed_corners 0", source_value(due, np.arange(len(due)) % 2.0))
            )
        gains = np.broadcast_to(port.gain, net.size).tolist()
        return elements, [(source.name, gain) for source, gain in zip(sources, gains, strict=True)]

    def _supply(self, name: str, cell: str | None) -> str:
        return f"{name}_{cell}" if self.metered and cell else name

    def _add_weights(self, link: Link, entries: Any, coupling: int) -> None:
        """Add the weights of one coupling, and the virtual cells that they connect to."""
        cells, size, clamped = self.cells, len(self.cells), self.clamped[coupling]
        senders = cells + [f"clamp{k}" for k in range(len(clamped))]
        nodes = [f"{link.send.pin if j < size else link.name}_{sender}" for j, sender in enumerate(senders)]
        sent = np.broadcast_to(link.send.gain, len(senders))
        for j in np.unique(entries.col[entries.col >= size]):
            level = clamped[j - size] * sent[j]
            if link.virtual:
                self._place(nodes[j], link.virtual, {"out": nodes[j]}, None, {"level": level})
            else:
                self.elements.append(Element(f"V{nodes[j]}", f"{nodes[j]} 0", level))
        values = entries.data * np.broadcast_to(link.receive.gain, size)[entries.row] / sent[entries.col]
        errors = self.errors[coupling] if self.errors else np.ones(len(values))
        columns = (column.tolist() for column in (entries.row, entries.col, values, errors))
        for i, j, value, error in zip(*columns, strict=True):
            name, node = f"{link.name}_{cells[i]}_from_{senders[j]}", f"{link.receive.pin}_{cells[i]}"
            if not link.synapse:
                self.ideal_weights.append(Element(f"G{name}", f"0 {node} {nodes[j]} 0", value))
            elif value:
                if error != 1:
                    # The weight keeps the size that was designed, and its current is off by this factor.
                    self.elements.append(Element(f"V{name}", f"{node} {name}", "0"))
                    self.elements.append(Element(f"F{name}", f"{node} 0 V{name}", error - 1))
                part, weight = (link.inverse, -value) if link.inverse and value < 0 else (link.synapse, value)
                pins = {"from": nodes[j], "to": node if error == 1 else name}
                self._place(name, part, pins, cells[i], {"weight": weight})

    def _place(
        self, label: str, part: str, nodes: Mapping[str, str], cell: str | None, values: Mapping[str, float]
    ) -> None:
        """Add an instance of `part` with these parameter `values`, on the supplies of `cell`."""
        pins, elements = self.block.parts.get(part) or (nodes, None)
        if elements is not None:
            # A value that only sets the size of transistors is built into the subcircuit, and not passed.
            transistors = [element for element in elements if isinstance(element, Transistor)]
            drawn = tuple(draw(self.models, t, values.get(t.times, 1.0)) for t in transistors)
            self.gate_area += sum(one.area for one in drawn if one.device.kind != "npn")
            formulas = " ".join(str(element.value) for element in elements if isinstance(element, Element))
            values = {name: value for name, value in values.items() if name in formulas}
            if self.seed:
                values |= mismatch(label, transistors, drawn, self.spreads, self.seed)
            if (part, drawn) not in self.subcircuits:
                self.subcircuits[part, drawn] = self._define(part, drawn, list(values))
            part = self.subcircuits[part, drawn].name
        wired = " ".join(nodes.get(pin) or self._supply(pin, cell) for pin in pins)
        # PySpice sorts an instance's parameters, and the text must be the same with or without it.
        self.elements.append(Element(f"X{label}", wired, part, dict(sorted(values.items()))))

    def _define(self, part: str, drawn: Sequence[Drawn], parameters: list[str]) -> Subckt:
        """The subcircuit of `part` with its transistors `drawn` in these sizes."""
        (pins, elements), sizes, body = self.block.parts[part], iter(drawn), list[Element | str]()
        for element in elements or ():
            body += (
                self._transistor(element, next(sizes), parameters)
                if isinstance(element, Transistor)
                else [element]
            )
        self._variants[part] += 1
        name = part if self._variants[part] == 1 else f"{part}_{self._variants[part]}"
        return Subckt(name, pins, dict.fromkeys(parameters, 0), body)

    def _transistor(self, transistor: Transistor, drawn: Drawn, parameters: list[str]) -> list[Element]:
        """The fingers of a transistor, and the sources that apply any mismatch of its threshold and gain."""
        name, (drain, gate, source), elements = transistor.name, transistor.nodes.split(), []
        if f"dvt_{name}" in parameters:
            elements.append(Element(f"Vdvt_{name}", f"{gate} {name}_gate", f"{{dvt_{name}}}"))
            gate = f"{name}_gate"
        if f"dk_{name}" in parameters:
            elements.append(Element(f"Fdk_{name}", f"{drain} {source} Vdk_{name}", f"{{dk_{name}}}"))
            elements.append(Element(f"Vdk_{name}", f"{drain} {name}_drain", "0"))
            drain = f"{name}_drain"
        for k in range(drawn.parallel):
            finger = name + f"_p{k}" * (drawn.parallel > 1)
            elements += stack(self.models, finger, f"{drain} {gate} {source}", drawn.device, drawn.series)
        return elements
