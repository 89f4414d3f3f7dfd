"""Finds which nodes of a cell are states, and the range of every voltage and current that drives it."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array
from cnnsim.spice import ngspice
from cnnsim.spice.characterisation.bench import FAN_OUT, Bench, Case, Family, Load, Probe, Source, fan_outs
from cnnsim.spice.characterisation.window import extreme_inputs
from cnnsim.spice.designs import Design
from cnnsim.spice.export import netlist
from cnnsim.spice.printer import Circuit, Element
from cnnsim.spice.wiring import Wiring

MOST_STATES = 6
#: Tables reach this fraction of the observed range beyond it, but at most so many volts beyond the supplies.
_MARGIN, _BEYOND_RAILS = 0.2, 0.15
#: The cells at the edge of a large array are surveyed on rails that have this many times less resistance.
_STIFFER = 100
#: The axis of a supply on rails spans at least this fraction of it, so that ngspice resolves the steps.
_LEAST_DROOP = 0.003
#: A weight does not load its sender if its input current is below this fraction of its output current.
_IDLE = 1e-4
#: A node still drifts if it makes this share of its swing in the second half of a pattern. The patterns are
#: then run again, this many times as long, and at most so often.
_DRIFT, _LONGER, _MOST_REPEATS = 0.15, 20, 7


@dataclass(frozen=True)
class Survey:
    """What a run of the window shows. Each signal has a row for each time and a column for each cell."""

    #: The voltage of each pin and internal node, and the current from the input and ideal weights.
    volts: dict[str, Array]
    amperes: dict[str, Array]
    #: The rows at which a pattern ends.
    ends: Array
    #: The seconds of the ideal network's shortest time constant.
    fastest: float
    rails: tuple[float, float]
    #: How long each pattern was held in the longest run, and whether that was too short for some node.
    duration: float
    drifts: bool
    #: For each supply on resistive rails, voltages that its axis must cover.
    drooped: dict[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)

    @classmethod
    def run(
        cls, window: Design, wiring: Wiring, duration: float, state_range: tuple[float, ...] = ()
    ) -> "Survey":
        """Run the `window` in ngspice through its `extreme_inputs`. Rails add a run with little droop."""
        main = cls._runs(window, wiring, duration, state_range)
        if not (rails := window.rails):
            return main
        stiff = dataclasses.replace(window, rails=rails._replace(ohms=rails.ohms / _STIFFER))
        edge, drooped = cls._runs(stiff, wiring, duration, state_range), dict[str, tuple[float, ...]]()
        for name in rails.supplies:
            supply = wiring.block.supplies[name] * window.supply_ratio
            # A large decoupling capacitor keeps the main run from reaching the droop at rest.
            resting = supply + _STIFFER * (edge.volts[name][edge.ends] - supply)
            drooped[name] = resting.min(), resting.max(), supply, supply - _LEAST_DROOP * (supply or 1)
        return dataclasses.replace(main._with(edge), drooped=drooped)

    def _with(self, other: "Survey") -> "Survey":
        """This survey, followed by the rows of another."""
        return dataclasses.replace(
            self,
            volts={node: np.vstack([self.volts[node], other.volts[node]]) for node in self.volts},
            amperes={node: np.vstack([self.amperes[node], other.amperes[node]]) for node in self.amperes},
            ends=np.r_[self.ends, other.ends + len(next(iter(self.volts.values())))],
            duration=max(self.duration, other.duration),
        )

    @classmethod
    def _runs(
        cls, window: Design, wiring: Wiring, duration: float, state_range: tuple[float, ...]
    ) -> "Survey":
        if window.sizes:
            return cls._run(window, wiring, duration)
        # A user's circuit may be slower than its equation. A node that never comes to rest adds nothing.
        runs = [cls._run(window, wiring, 3 * duration)]
        with contextlib.suppress(SimulationError):
            while runs[-1].drifts and len(runs) <= _MOST_REPEATS:
                runs.append(cls._run(window, wiring, _LONGER * runs[-1].duration))
        runs = runs[:1] if runs[-1].drifts else runs
        # Its sums and inner nodes must cover the extra states too.
        starts = sorted(set(state_range) - {window.net.rest[0].mean()})
        runs += [cls._run(window, wiring, 3 * duration, x0) for x0 in starts]
        return functools.reduce(cls._with, runs)

    @classmethod
    def _run(cls, window: Design, wiring: Wiring, duration: float, x0: float | None = None) -> "Survey":
        patterns, block, cells = extreme_inputs(window), wiring.block, wiring.labels
        frames = Frames(duration * np.arange(len(patterns)), patterns)
        deck = netlist(window, frames, duration * len(patterns), x0=x0)
        metered = [] if window.sizes else _meter_sums(deck.description, wiring)
        deck.description.definitions = [*deck.description.definitions, ".save all\n"]
        # Only the ranges are needed.
        deck.options.update(reltol=1e-4, trtol=7)
        plot = ngspice.transient(str(deck), [], deck.t_end * block.seconds, None)
        inner = (re.fullmatch(r"v\(xcell_0(\.[^#]+)\)", name) for name in plot.names)
        patterns_of = {pin: f"v({pin.lower()}_{{}})" for pin in (*block.pins, *wiring.on_rails)}
        patterns_of |= {
            m[1]: f"v(xcell_{{}}{m[1]})" for m in sorted(filter(None, inner), key=lambda m: len(m[1]))
        }
        names = set(plot.names)
        volts = {
            node: plot.vectors(name.format(cell) for cell in cells)
            for node, name in patterns_of.items()
            if all(name.format(cell) in names for cell in cells)
        }
        times, amperes = plot.sweep / block.seconds, dict[str, Array]()
        if block.input and block.input.current:
            u = np.array(patterns)[(times // duration).astype(int).clip(0, len(patterns) - 1)]
            amperes[block.input.pin] = u * block.input.gain + block.input.offset
        for link, synapses in zip(block.links, wiring.synapses, strict=True):
            if not link.synapse:
                sent = np.hstack([volts[link.send.pin], np.tile(synapses.levels, (len(times), 1))])
                total = amperes.setdefault(link.receive.pin, np.zeros((len(times), len(cells))))
                np.add.at(total.T, synapses.receivers, (sent[:, synapses.senders] * synapses.values).T)
        amperes |= {pin: plot.vectors(f"i(vinto_{pin.lower()}_{cell})" for cell in cells) for pin in metered}
        ends = np.searchsorted(times, frames.t + 0.98 * duration) - 1
        supplies = [0, *(volts * window.supply_ratio for volts in block.supplies.values())]
        rails = (min(supplies), max(supplies)) if supplies[1:] else (-np.inf, np.inf)
        drifts = _drifts(volts, block.states, times / duration)
        return cls(volts, amperes, ends, deck.scaling.fastest * block.seconds, rails, duration, drifts)

    def source(self, node: str, current: bool = False, also: tuple[float, ...] = ()) -> Source:
        """A source that covers what `node` saw in the run and the values `also`, with a margin."""
        values = (self.amperes if current else self.volts)[node]
        low, high = float(min(values.min(), *also, np.inf)), float(max(values.max(), *also, -np.inf))
        margin = _MARGIN * (high - low) or 1e-3 * (abs(high) or (1e-9 if current else 1))
        lowest, highest = (
            (-np.inf, np.inf) if current else (min(low, self.rails[0]), max(high, self.rails[1]))
        )
        ends = max(low - margin, lowest - _BEYOND_RAILS), min(high + margin, highest + _BEYOND_RAILS)
        settled = np.append(values[self.ends], also)
        return Source(node, *ends, current, (settled.min() - margin / 4, settled.max() + margin / 4))

    def points(self, sources: list[Source], by: str) -> Array:
        """Operating points from the ends of the patterns, spread over the range of the node `by`.

        The first is a typical one.
        """
        order = np.argsort(self.volts[by][self.ends].ravel())
        chosen = order[(np.array([0.6, 0, 0.1, 0.25, 0.4, 0.75, 0.9, 1]) * (len(order) - 1)).astype(int)]
        signals = ((self.amperes if s.current else self.volts)[s.node] for s in sources)
        return np.column_stack([signal[self.ends].ravel()[chosen] for signal in signals])


def _drifts(volts: dict[str, Array], states: list[str], patterns: Array) -> bool:
    """Whether a node is still on its way as one of the first two patterns ends, and no state oscillates.

    `patterns` is the time of each row, counted in patterns.
    """
    found = False
    for first, middle, last in np.searchsorted(patterns, [[0, 0.5, 0.98], [1, 1.5, 1.98]]):
        for node, values in volts.items():
            late = values[middle - 1 : last]
            change, path = np.abs(late[-1] - late[0]), np.abs(np.diff(late, axis=0)).sum(axis=0)
            if node in states and (path - change).max() > _DRIFT * np.ptp(values):
                return False
            found |= change.max() > _DRIFT * np.ptp(values[first:last], axis=0).max() + 1e-7
    return bool(found)


def _meter_sums(circuit: Circuit, wiring: Wiring) -> list[str]:
    """Put a meter before each cell's pins that receive a sum and are not states, and return those pins."""
    block, cells = wiring.block, {f"Xcell_{cell}": cell for cell in wiring.labels}
    pins = list(
        dict.fromkeys(link.receive.pin for link in block.links if link.receive.pin not in block.states)
    )
    for k, element in enumerate(list(circuit.elements)):
        if cell := cells.get(element.name):
            inside = {f"{pin}_{cell}": f"into_{pin}_{cell}" for pin in pins}
            circuit.elements[k] = element._replace(
                nodes=" ".join(inside.get(n, n) for n in element.nodes.split())
            )
            circuit.elements += [Element(f"V{new}", f"{old} {new}", 0) for old, new in inside.items()]
    return pins


def capacitive(
    bench: Bench, family: Family, survey: Survey, sources: list[Source], pins: list[str]
) -> list[str]:
    """Those `pins` of the cell that have a capacitance, and that no voltage source holds."""
    if not pins:
        return []
    case, points = family.at(family.cases[-1], {}), survey.points(sources, sources[0].node)[:1]
    response = bench.small_signal([case], sources, points, list(map(Probe, pins)), pins, [1 / survey.fastest])
    ohms = np.diagonal(response[0, 0, 0])
    return [pin for pin, z in zip(pins, ohms, strict=True) if abs(z.imag) > 1e-9 * abs(z) + 1e-6]


def cell_sources(survey: Survey, wiring: Wiring, states: list[Source]) -> list[Source]:
    """The `states`, and then a source for each drive that does not simply flow into a state's node."""
    port, held = wiring.block.input, {state.node for state in states}
    drives = [survey.source(node, current=True) for node in survey.amperes if node not in held]
    return states + drives + ([survey.source(port.pin)] if port and not port.current else [])


def find_states(
    bench: Bench, family: Family, survey: Survey, wiring: Wiring, states: list[Source], slow: float
) -> list[Source]:
    """`states`, followed by every other node whose time constant passes `slow` seconds."""
    port, case = wiring.block.input, family.at(family.cases[-1], {})
    candidates: list[str] = []
    known = [s.node for s in states] + ([port.pin] if port and not port.current else [])
    for node, volts in survey.volts.items():
        # A node that is constant, or a fixed voltage away from another, is tied to it by a source.
        if all(
            np.ptp(volts - other, axis=0).max() > 1e-7
            for other in [0, *(survey.volts[n] for n in known + candidates)]
        ):
            candidates.append(node)
    while candidates:
        slowest = _slowest(bench, case, survey, cell_sources(survey, wiring, states), candidates, slow)
        if slowest is None:
            break
        states = [*states, survey.source(candidates.pop(slowest))]
        if len(states) > MOST_STATES:
            raise ValueError(
                f"characterise: the cell has more than {MOST_STATES} slow nodes, among them "
                f"{', '.join(state.node.lstrip('.') for state in states)}; use spice.simulate"
            )
    return states


def _slowest(
    bench: Bench, case: Case, survey: Survey, sources: list[Source], nodes: list[str], slow: float
) -> int | None:
    """Which node's impedance changes most with the frequency, if any changes enough to be a state."""
    corner = 1 / (2 * np.pi * slow)
    points, probes = survey.points(sources, sources[0].node), [Probe(node) for node in nodes]
    response = bench.small_signal([case], sources, points, probes, nodes, (1e-6 * corner, corner))
    static, fast = np.diagonal(response[:, :, 0], axis1=-2, axis2=-1).swapaxes(0, 1)
    # For one pole this is its time constant over the limit.
    slowness = np.abs(static - fast) / (np.abs(fast) + 1e-3)
    # In a feedback loop all nodes seem slow. The one with the highest impedance sets the pace.
    rank = (slowness * np.abs(static) * (slowness > 1)).max(axis=0)
    return int(rank.argmax()) if rank.any() else None


def loaded(
    bench: Bench, survey: Survey, wiring: Wiring, families: Sequence[Family | None], held: list[str]
) -> Bench:
    """The bench with a typical cell's outgoing weights on each output that is not among the `held` nodes."""
    loads = []
    for link, synapses, family in zip(wiring.block.links, wiring.synapses, families, strict=True):
        if family and synapses.instances and link.send.pin not in held:
            cases, index = family.classify(synapses.instances)
            sender = np.bincount(synapses.senders)[: wiring.net.size].argmax()
            volts = float(np.median(survey.volts[link.receive.pin][survey.ends]))
            name = FAN_OUT + link.name
            loads += [
                Load(link.send.pin, family.at(cases[k], {}), volts, name, fan_outs(wiring)[name][sender])
                for k in index[synapses.senders == sender]
            ]
    return dataclasses.replace(bench, loads=loads)


def without_idle_fan_outs(bench: Bench, survey: Survey, cells: Family) -> Family:
    """The family of `cells`, with only the fan-outs of those loads of the `bench` that draw a current."""
    unloaded, drawing = dataclasses.replace(bench, loads=()), set()
    for name, load in {load.fan_out: load for load in bench.loads if load.fan_out in cells.ranges}.items():
        sent = survey.volts[load.pin][survey.ends]
        points = np.array([[load.volts, sent.min()], [load.volts, sent.max()]])
        ports, probes = [Source("to", 0, 1), Source("from", 0, 1)], [Probe("to", True), Probe("from", True)]
        given, taken = np.abs(unloaded.points([load.weight], ports, points, probes)).max(axis=0)
        if taken > _IDLE * given:
            drawing.add(name)
    ranges = {n: span for n, span in cells.ranges.items() if n in drawing or not n.startswith(FAN_OUT)}
    return Family(cells.cases, ranges)
