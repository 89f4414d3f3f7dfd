"""The order in which a design is measured: its states, its cell, and then the weights of each coupling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy

from cnnsim.spice.characterisation import nodes
from cnnsim.spice.characterisation.bench import Bench, Family, Source
from cnnsim.spice.characterisation.equations import Model
from cnnsim.spice.characterisation.sweeps import Measurement
from cnnsim.spice.characterisation.tables import Coupling, Tables
from cnnsim.spice.characterisation.weights import Driven, add_weights, loading_error
from cnnsim.spice.characterisation.white_noise import NoiseMeasurer
from cnnsim.spice.designs import Design
from cnnsim.spice.export import initial_volts
from cnnsim.spice.printer import Names
from cnnsim.spice.wiring import Wiring

#: The error allowed in each approximation, as a fraction of the local signal. Errors in a circuit that stores
#: a logarithm are not magnified by currents that cancel, so it can bear more.
_TOLERANCE, _LOG_TOLERANCE = 2e-4, 8e-4
#: As fractions of the ideal network's shortest time constant: above what a node is a state, and the time over
#: which a neighbour's slope is averaged.
_SLOW, _LAG = 0.05, 0.15
#: A state stored as its logarithm is held to the full tolerance above this fraction of the full scale.
_DARK = 0.01
#: A black cell beside bright ones falls below the surveyed states, so its tables reach this many volts lower.
_DARK_MARGIN = 0.12


class Strictness(NamedTuple):
    """Factors on the tolerances above, and on the lag. A shorter lag makes every run take more steps."""

    tables: float = 1.0
    lag: float = 1.0


def _tied_state(survey: nodes.Survey, pin: str, states: list[str]) -> str | None:
    """The node among the `states` that is `pin`, or that always has its voltage."""
    tied = (node for node in states if np.abs(survey.volts[node] - survey.volts[pin]).max() < 1e-7)
    return pin if pin in states else next(tied, None)


@dataclass(frozen=True)
class Measurer:
    """Measures the `families` of a design's parts, over the ranges that a `survey` of its `window` shows."""

    window: Design
    wiring: Wiring
    families: Sequence[Family | None]
    bench: Bench
    survey: nodes.Survey
    #: Further states to cover, and for each link the voltages of any virtual cells that are sources.
    state_range: tuple[float, ...]
    levels: Sequence[Sequence[float]]
    strictness: Strictness

    def model(self, key: str) -> Model:
        """Measure everything."""
        block, survey, cells = self.wiring.block, self.survey, self.families[0]
        assert cells
        tables, states = Tables(self.strictness.lag * _LAG * survey.fastest), self._states(cells)
        names, sources = [state.node for state in states], nodes.cell_sources(survey, self.wiring, states)
        held = [source.node for source in sources if not source.current]
        outputs = list(dict.fromkeys(link.send.pin for link in block.links if link.send.pin not in held))
        points, stored = (
            survey.points(sources, names[0]),
            (block.states[0], block.volts) if block.start else None,
        )
        bench, noise = self._loaded(held), NoiseMeasurer(tables)
        cells = nodes.without_idle_fan_outs(bench, survey, cells)
        measurement = self._measurement(bench, cells, sources, points)
        tables.add_cell(measurement, names, outputs, stored)
        noise.add_cell(measurement, names, outputs)
        for k, link in enumerate(block.links):
            weights, virtual = self.families[1 + 2 * k : 3 + 2 * k]
            if virtual:
                tables.add_virtual(k, self._virtual(virtual))
            if weights:
                self._add_weights(noise, k, weights, {s.node: s for s in sources if not s.current}, names)
            elif not link.synapse:
                tables.couplings[link.name] = Coupling(k, link.send.pin, link.receive.pin, direct=True)
                synapses = self.wiring.synapses[k]
                squares = np.bincount(synapses.receivers, synapses.values**2).max(initial=0)
                noise.check_sender(link.send.pin, _tied_state(survey, link.receive.pin, names), squares)
        return self._model(tables, states, points[0, : len(states)].tolist(), key)

    def _measurement(
        self, bench: Bench, family: Family, sources: list[Source], points: np.ndarray
    ) -> Measurement:
        tolerance = self.strictness.tables * (_LOG_TOLERANCE if self.wiring.block.start else _TOLERANCE)
        return Measurement(bench, family, sources, points, 0.1 / self.survey.fastest, tolerance)

    def _virtual(self, family: Family) -> Measurement:
        return self._measurement(self.bench, family, [Source("unused", 0, 1)], np.zeros((1, 1)))

    def _loaded(self, held: list[str]) -> Bench:
        rails = self.wiring.rails
        bench = replace(self.bench, rails=[(name, rails.farads) for name in rails.supplies] if rails else ())
        return nodes.loaded(bench, self.survey, self.wiring, self.families[1::2], held)

    def _states(self, cells: Family) -> list[Source]:
        window, block, survey = self.window, self.wiring.block, self.survey
        ends = np.array([[0, *np.subtract(self.state_range, rest.mean())] for rest in window.net.rest])
        states = [survey.source(pin, also=tuple(v)) for pin, v in initial_volts(window, block, ends).items()]
        if block.start and window.full_scale:
            dark = initial_volts(window, block, np.full((1, 1), _DARK * window.full_scale))[block.start.pin]
            states[0] = states[0]._replace(
                low=states[0].low - _DARK_MARGIN, usual=(dark.item(), states[0].usual[1])
            )
        states += [survey.source(name, also=v)._replace(supply=True) for name, v in survey.drooped.items()]
        # A weight's current depends on the voltage that it flows into, so that node must be a state.
        pins = dict.fromkeys(link.receive.pin for link in block.links if link.synapse)
        receivers = [pin for pin in pins if pin not in [state.node for state in states]]
        if not window.sizes:
            sources = nodes.cell_sources(survey, self.wiring, states)
            receivers = nodes.capacitive(self.bench, cells, survey, sources, receivers)
        states += map(survey.source, receivers)
        held = [
            source.node for source in nodes.cell_sources(survey, self.wiring, states) if not source.current
        ]
        # A supply already takes one axis of the tables, and more states would make the others too coarse.
        slow = (1 if window.rails else self.strictness.tables) * _SLOW * survey.fastest
        return nodes.find_states(self._loaded(held), cells, survey, self.wiring, states, slow)

    def _add_weights(
        self, noise: NoiseMeasurer, k: int, family: Family, known: dict[str, Source], states: list[str]
    ) -> None:
        link, survey, tables = self.wiring.block.links[k], self.survey, noise.tables
        pins = link.receive.pin, link.send.pin
        to, sender = (known.get(pin) or survey.source(pin) for pin in pins)
        pairs = survey.points([to, sender], to.node)
        pairs = np.vstack([pairs, np.column_stack([pairs[:, 0], pairs[::-1, 1]])])
        levels = np.array(tables.virtual[k].factors[:, 0] if k in tables.virtual else self.levels[k])
        margin = 0.05 * (sender.high - sender.low)
        low, high = np.min(levels - margin, initial=sender.low), np.max(levels + margin, initial=sender.high)
        ports = [to._replace(node="to"), sender._replace(node="from", low=float(low), high=float(high))]
        sends_input = sender.node in known and sender.node not in states
        driven, tied = None, _tied_state(survey, pins[0], states)
        if pins[0] not in states:
            driven = Driven(known[tied or states[0]], bool(tied))
            ports[0] = driven.state._replace(node="to") if tied else ports[0]
        slope = (
            0.0
            if sends_input or driven
            else float(np.ptp(survey.volts[pins[1]]) / np.ptp(survey.volts[pins[0]]))
        )
        synapses = self.wiring.synapses[k]
        fan_in = len(synapses.senders) / self.wiring.net.size
        measurement = self._measurement(self.bench, family, ports, pairs)
        add_weights(tables, k, link.name, measurement, pins, slope, fan_in, driven)
        if virtual := self.families[2 + 2 * k]:
            tables.virtual_errors[k] = loading_error(self._virtual(virtual), measurement, levels)
        noise.add_weights(k, measurement, fan_in, tied)

    def _model(self, tables: Tables, states: list[Source], typical: list[float], key: str) -> Model:
        net, block, taken = self.window.net, self.wiring.block, Names()
        equation, own = net.cell.equation, net.cell.states
        assert block.input
        internal = [
            f"{'droop' if state.supply else 'v'}_{state.node.lstrip('.').replace('.', '_')}"
            for state in states[len(own) :]
        ]
        names = [taken.new(name) for name in (*own, *internal, *(f"lagged_{pin}" for pin in tables.lagged))]
        ideal = {
            s: sympy.Symbol(f"ideal_{n}", real=True)
            for n, s in zip(net.cell.parameters, equation.parameters, strict=True)
        }
        absolute = {x: x - rest for x, rest in zip(equation.states, equation.rest, strict=True)}
        return Model(
            tables=tables,
            nodes=states,
            typical=typical,
            states=(*own, *names[len(own) :]),
            output=equation.output.xreplace(absolute).xreplace(ideal),
            rest=tuple(rest.xreplace(ideal) for rest in equation.rest),
            physical=net.cell.physical,
            floor=float(np.median(self.survey.volts[block.states[0]][0])) / block.volts
            if block.start
            else None,
            seconds=block.seconds,
            volts=block.volts,
            input_range=self.window.input_range,
            input=block.input._replace(gain=1.0, offset=0.0),
            input_supply="vdd" if block.devices else "0",
            has_boundary=bool(net.topology.clamps),
            rails=tuple((name, self.bench.supplies[name]) for name in self.wiring.on_rails),
            key=key,
        )
