"""Finds which nodes of a cell are states, and the range of every voltage and current that drives it."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnnsim.model.signals import Frames
from cnnsim.model.values import Array
from cnnsim.spice import ngspice
from cnnsim.spice.characterisation.bench import Bench, Case, Family, Probe, Source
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
    #: For each supply on resistive rails, voltages that its axis must cover.
    drooped: dict[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)

    @classmethod
    def run(
        cls, window: Design, wiring: Wiring, duration: float, state_range: tuple[float, ...] = ()
    ) -> "Survey":
        """Run the `window` in ngspice through its `extreme_inputs`. Rails add a run with little droop."""
        main = cls._run(window, wiring, duration, state_range)
        if not (rails := window.rails):
            return main
        stiff = dataclasses.replace(window, rails=rails._replace(ohms=rails.ohms / _STIFFER))
        edge, drooped = cls._run(stiff, wiring, duration, state_range), dict[str, tuple[float, ...]]()
        for name in rails.supplies:
            supply = wiring.block.supplies[name] * window.supply_ratio
            # A large decoupling capacitor keeps the main run from reaching the droop at rest.
            resting = supply + _STIFFER * (edge.volts[name][edge.ends] - supply)
            drooped[name] = resting.min(), resting.max(), supply, supply - _LEAST_DROOP * (supply or 1)
        return dataclasses.replace(
            main,
            volts={node: np.vstack([main.volts[node], edge.volts[node]]) for node in main.volts},
            amperes={node: np.vstack([main.amperes[node], edge.amperes[node]]) for node in main.amperes},
            ends=np.r_[main.ends, edge.ends + len(main.volts[name])],
            drooped=drooped,
        )

    @classmethod
    def _run(
        cls, window: Design, wiring: Wiring, duration: float, state_range: tuple[float, ...]
    ) -> "Survey":
        patterns, block, cells = extreme_inputs(window), wiring.block, wiring.labels
        x0 = None
        if not window.sizes:
            # A user's circuit may be slower than its equation. Its sums must cover the extra states too.
            duration *= 3
            x0 = max(state_range, key=lambda x: abs(x - window.net.rest[0].mean()), default=None)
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
        return cls(volts, amperes, ends, deck.scaling.fastest * block.seconds, rails)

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
            loads += [
                (link.send.pin, family.at(cases[k], {}), volts) for k in index[synapses.senders == sender]
            ]
    return dataclasses.replace(bench, loads=loads)
