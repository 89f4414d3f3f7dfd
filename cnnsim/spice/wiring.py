"""Wire an array of cells with its supplies, input and weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.spice.behavioural import Scaling
from cnnsim.spice.block import Block, Link
from cnnsim.spice.deck import Weight, labels
from cnnsim.spice.drawing import Drawing
from cnnsim.spice.printer import number
from cnnsim.spice.sources import RISE, Waveform, add_sources


@dataclass(frozen=True, eq=False)
class Wiring:
    """Adds the array of `net` to a PySpice `circuit`."""

    circuit: Any
    net: Network
    block: Block
    drawing: Drawing
    #: What the virtual cells send, and for each coupling any factors by which a chip's weights are off.
    clamped: Array
    errors: Sequence[Any] = ()
    #: Whether each cell draws its supplies through meters of its own.
    metered: bool = False

    def add_cells_and_weights(self) -> list[Weight]:
        """Add the cells and their synapses, and return the weights that are ideal sources."""
        circuit, net, block, cells = self.circuit, self.net, self.block, labels(self.net)
        if block.subcircuit is not None:
            circuit.subcircuit(block.subcircuit)
        varying = {name: np.broadcast_to(values, net.size).tolist() for name, values in block.varying.items()}
        for i, cell in enumerate(cells):
            for supply in block.supplies if self.metered else ():
                circuit.V(f"{supply}_{cell}", supply, f"{supply}_{cell}", 0)
            nodes = {pin: f"{pin}_{cell}" for pin in block.pins}
            self._place(f"cell_{cell}", block.name, nodes, cell, {name: v[i] for name, v in varying.items()})
        ideal: list[Weight] = []
        for c, (link, weights) in enumerate(zip(block.links, net.weights.values(), strict=True)):
            ideal += self._add_weights(cells, link, weights.matrix, c)
        return ideal

    def _supply(self, name: str, cell: str | None) -> str:
        return f"{name}_{cell}" if self.metered and cell else name

    def _place(
        self, label: str, part: str, nodes: Mapping[str, str], cell: str | None, values: Mapping[str, float]
    ) -> None:
        """Add an instance of `part` that draws on the supplies of `cell`."""
        if self.block.ideal:
            self.circuit.X(label, part, *nodes.values(), **{name: number(v) for name, v in values.items()})
            return
        name, passed = self.drawing.instance(label, part, values)
        pins = (nodes.get(pin) or self._supply(pin, cell) for pin in self.block.parts[part].pins)
        self.circuit.X(label, name, *pins, **passed)

    def add_input(self, waveform: Waveform, scaling: Scaling) -> list[tuple[str, float]]:
        """Add the input's sources, and return the name and gain of each cell's."""
        circuit, net, port, cells = self.circuit, self.net, self.block.input, labels(self.net)
        if port is None:
            return []
        t, values = waveform.corners(RISE * scaling.fastest)
        values = np.broadcast_to(values * port.gain + port.offset, (len(t), net.size))
        nodes = [f"{port.pin}_{cell}" for cell in cells]
        # A built-in circuit's input current comes from its supply, as a photodiode's does.
        rails = [self._supply("vdd", cell) if self.block.devices else "0" for cell in cells]
        pins = list(zip(rails, nodes, strict=True)) if port.current else [(node, "0") for node in nodes]
        names = add_sources(circuit, cells, pins, t * scaling.seconds, values, current=port.current)
        if net.delays and len(t) > 1:
            # ngspice stops at a source's corners, and so cannot step over those that come down a line.
            due = np.unique(np.add.outer(t, list(net.delays.values()))) * scaling.seconds
            due = due[np.diff(due, prepend=0) > 1e-12 * due]
            levels = np.arange(len(due))[:, None] % 2
            add_sources(circuit, ["corners"], [("delayed_corners", "0")], due, levels, current=False)
        return list(zip(names, np.broadcast_to(port.gain, net.size).tolist(), strict=True))

    def _add_weights(self, cells: list[str], link: Link, matrix: Any, coupling: int) -> Iterator[Weight]:
        """Add each virtual cell that is heard, and each synapse; yield the weights that are ideal sources."""
        circuit, entries, size, clamped = self.circuit, matrix.tocoo(), len(cells), self.clamped[coupling]
        senders = cells + [f"clamp{k}" for k in range(len(clamped))]
        nodes = [f"{link.send.pin if j < size else link.name}_{sender}" for j, sender in enumerate(senders)]
        sent = np.broadcast_to(link.send.gain, len(senders))
        for j in np.unique(entries.col[entries.col >= size]):
            level = clamped[j - size] * sent[j]
            if link.virtual:
                self._place(nodes[j], link.virtual, {"out": nodes[j]}, None, {"level": level})
            else:
                circuit.V(nodes[j], nodes[j], 0, float(number(level)))
        values = entries.data * np.broadcast_to(link.receive.gain, size)[entries.row] / sent[entries.col]
        errors = self.errors[coupling] if self.errors else np.ones(len(values))
        for i, j, value, error in zip(
            *(a.tolist() for a in (entries.row, entries.col, values, errors)), strict=True
        ):
            name, node = f"{link.name}_{cells[i]}_from_{senders[j]}", f"{link.receive.pin}_{cells[i]}"
            if not link.synapse:
                yield name, node, nodes[j], float(number(value))
            elif value:
                if error != 1:
                    # The weight keeps the size that was designed, and its current is off by this factor.
                    circuit.V(name, node, name, 0)
                    circuit.F(name, node, 0, f"V{name}", float(number(error - 1)))
                inverse = link.inverse if value < 0 else None
                pins = {"from": nodes[j], "to": node if error == 1 else name}
                self._place(
                    name, inverse or link.synapse, pins, cells[i], {"weight": -value if inverse else value}
                )
