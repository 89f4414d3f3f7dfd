"""Makes the network of each chip from the tables: the cells' parameters and the weights."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from cnnsim.model.factory import cell_class
from cnnsim.model.graph import Nodes
from cnnsim.model.lattice import Lattice, Stencil
from cnnsim.model.network import Network
from cnnsim.model.values import Array, frozen
from cnnsim.solvers.dispatch import with_ideal
from cnnsim.spice.characterisation.bench import SIGMAS, Family, fan_outs
from cnnsim.spice.characterisation.equations import Model
from cnnsim.spice.characterisation.table_cell import Characterised, class_plan
from cnnsim.spice.characterisation.tables import Coefficient, Coupling
from cnnsim.spice.designs import Design
from cnnsim.spice.export import wire_design
from cnnsim.spice.periphery import Adc
from cnnsim.spice.rails import laplacian
from cnnsim.spice.wiring import Wiring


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
                values = group.values | (fan_outs(wiring) if group is wiring.cells else {})
                self._ranged[k] = {
                    n: (values.get(n, np.zeros(1)) - mid) / half for n, (mid, half) in family.ranges.items()
                }
        topology = chip.topology
        if isinstance(topology, Lattice):
            self.topology: Any = Lattice(chip.shape, "wrap" if topology.boundary == "wrap" else "nearest")
        else:
            self.topology = Nodes(topology.labels, topology.layout)
        self._places: dict[tuple[int, str, bool], tuple[Array, Array]] = {}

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
        if (key := (coupling.link, coupling.mutual, coupling.relative)) not in self._places:
            receivers, senders = (np.column_stack(np.unravel_index(c[real], shape)) for c in (rows, columns))
            steps = senders - receivers
            steps = (steps + shape // 2) % shape - shape // 2 if self.topology.boundary == "wrap" else steps
            codes, tap = np.unique(np.ravel_multi_index((steps + shape).T, 2 * shape), return_inverse=True)
            self._places[key] = (
                np.column_stack(np.unravel_index(codes, 2 * shape)) - shape,
                tap * size + rows[real],
            )
        offsets, places = self._places[key]
        taps = np.bincount(places, values[real], len(offsets) * size).reshape(-1, size)
        return Stencil(self.topology, offsets, frozen(taps, "weights"))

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
        made: dict[tuple[Any, ...], Any] = {}
        for name, coupling in model.tables.couplings.items():
            synapses, send = wiring.synapses[coupling.link], coupling.send
            values = (
                value(coupling.coefficient) * synapses.factors if coupling.coefficient else synapses.values
            )
            # Most couplings differ only in what they send. One array for them all stays in the cache.
            key = id(coupling.coefficient), coupling.link, coupling.mutual, coupling.relative
            weights[name] = made[key] = made[key] if key in made else self._weights(coupling, values)
            if model.has_boundary and not coupling.mutual and (edge := synapses.senders >= size).any():
                virtual = model.tables.virtual.get(coupling.link)
                volts = (value(virtual) if virtual else synapses.levels)[synapses.senders[edge] - size]
                sent = values[edge] * (send[0]([0], volts)[send[1]] if send else volts)
                fields[f"{name}_boundary"] = np.bincount(synapses.receivers[edge], sent, size)
        if wiring.rails:
            fields["rail_ohms"] = wiring.rails.ohms
            weights |= {f"mesh_{name}": self._mesh for name in wiring.on_rails}
        kind = cell_class(Characterised, class_plan, model, self.adc)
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
        net = Network(kind(**shaped), self.topology, **weights)
        # A rail joins every cell to the edges of the array, which the ideal network does not.
        return net if wiring.rails else with_ideal(net, chip)
