"""`characterise`: measures a design, checks the result against ngspice, and caches it."""

import functools
import hashlib
import re
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.jit.cache import cache_folder, read_entry, write_entry
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, positive
from cnnsim.solvers.simulate import simulate
from cnnsim.spice import ngspice
from cnnsim.spice.characterisation.bench import Bench, Family
from cnnsim.spice.characterisation.droop import run_with_droop
from cnnsim.spice.characterisation.equations import Model
from cnnsim.spice.characterisation.measuring import Measurer, Strictness
from cnnsim.spice.characterisation.network import Chips
from cnnsim.spice.characterisation.nodes import Survey
from cnnsim.spice.characterisation.window import (
    check_inputs,
    settling_duration,
    window_design,
    with_extreme_parameters,
)
from cnnsim.spice.designs import Design
from cnnsim.spice.export import netlist, wire_design
from cnnsim.spice.library import contents

#: The error allowed at the end of a test run, as a fraction of that allowed along it.
_AT_REST = 0.3
#: A droop's error is relative to its peak, but to no fewer volts than this.
_LEAST_DROOP = 1e-3
#: If the tables fail their check, they are made again with this factor on their tolerances.
_STRICTER = 0.1
#: If they failed along a run, ngspice's limit on the error of a step is then lowered to this.
_FINE_TRTOL = 3e-3


class Deviation(NamedTuple):
    """The worst cell's error on a `pattern`, over the run's peak: at any time, and at the end."""

    pattern: str
    trajectory: float
    end: float
    #: Why the run on the tables failed, if it did.
    problem: str = ""


class Origin(NamedTuple):
    """The arguments of `characterise`."""

    design: Design
    tolerance: float
    state_range: tuple[float, float] | None


#: This is kept outside the networks, so that no design is pickled with one.
_ORIGINS = weakref.WeakKeyDictionary[Network, Origin]()


def characterise(
    design: Design, *, tolerance: float = 0.01, state_range: tuple[float, float] | None = None
) -> Network:
    """Measure the parts of `design` in ngspice, and return the whole array as an ordinary network.

    Its first state is that of the design's network, in the same units. Any further states are voltages
    inside the cell, which start at their operating point. The tables are cached, and all chips of a design
    share them.

    The cell's parameters are not those of the ideal cell. Each table is a sum of a few fixed curves, and a
    parameter such as ``current_9``, ``capacitance_4`` or ``voltage_0`` is a cell's amount of one of them.
    Likewise a coupling such as ``inhibition_0`` is one term of the weights' current. So in
    `hardware.sensitivity` only ``"input"`` has a meaning of its own. For ``"decay"`` or a weight, pass the
    ideal network, and for the transistors' mismatch use `hardware.monte_carlo`. `learn.train` takes the ideal
    network's names, and gives a design with the trained weights.

    Parameters
    ----------
    design
        A circuit at its corner, temperature and supply. With a seed, the result is that chip.
    tolerance
        How far the result may be from ngspice on its test patterns, as a fraction of each run's peak. At the
        end of a run it may be 0.3 times as far.
    state_range
        States that the tables must cover, beyond those that inputs in the design's range lead to. It never
        narrows a table.

    Raises
    ------
    SimulationError
        If the result is further from ngspice than that, or if ngspice fails.
    """
    array = characterised_chips(design, tolerance, state_range)[0].network(design.seed)
    _ORIGINS[array] = Origin(design, tolerance, state_range)
    return array


def origin_of(array: Network) -> Origin | None:
    """What `characterise` made this very network from, if it did."""
    return _ORIGINS.get(array)


def characterised_chips(
    design: Design, tolerance: float = 0.01, state_range: tuple[float, float] | None = None
) -> tuple[Chips, list[Deviation]]:
    """What makes the network of any chip, and its check. Mismatch is measured only if `design` has a seed."""
    if not isinstance(design, Design):
        raise ValueError(f"characterise: expected what spice.design returns, got {design!r:.60}")
    tolerance = positive(tolerance, "tolerance")
    job = _Job(
        design, () if state_range is None else tuple(finite(state_range, "state_range").ravel().tolist())
    )
    strictness = Strictness()
    for _ in range(2):
        model, deviations = job.cached(strictness)
        job.check_boundary(model, _AT_REST * tolerance)
        worst = max(deviations, key=lambda d: max(d.trajectory, d.end / _AT_REST))
        if worst.trajectory <= tolerance and worst.end <= _AT_REST * tolerance:
            return Chips(model, job.wiring, job.families, design.chip, design.adc), deviations
        along_run = 0 if worst.problem else max(d.trajectory - d.end for d in deviations)
        strictness = Strictness(_STRICTER, _STRICTER if along_run > (1 - _AT_REST) * tolerance else 1.0)
    if worst.problem:
        raise SimulationError(
            f"characterise: on {worst.pattern} the tables fail their check: {worst.problem}; "
            "use spice.simulate"
        )
    raise SimulationError(
        f"characterise: on {worst.pattern} the tables are {worst.trajectory:.2%} from ngspice, and "
        f"{worst.end:.2%} at the end; the limits are {tolerance:.2%} and "
        f"{_AT_REST * tolerance:.2%}; raise tolerance, or use spice.simulate"
    )


class _Job:
    """One design's characterisation. Each ngspice run is made only if a result is not in the cache."""

    def __init__(self, design: Design, state_range: tuple[float, ...]) -> None:
        self.design, self.state_range, self.window = (
            design,
            state_range,
            with_extreme_parameters(window_design(design), design),
        )
        self.wiring, self.small = wire_design(design, False), wire_design(self.window, False)
        for name, supply in self.wiring.block.supplies.items():
            if not isinstance(supply, int | float | np.number):
                raise ValueError(
                    f"characterise: needs constant supplies, and {name} varies; use spice.simulate"
                )
        if not isinstance(design.circuit, str) and (line := design.circuit.varying_line()):
            raise ValueError(
                f"characterise: tables cannot vary in time, as {line!r:.60} does; use spice.simulate"
            )
        weights = (v for s in self.wiring.synapses if s.instances for v in s.instances.variants)
        if drawn := [pin for variant in weights for pin in variant.pins if pin in self.wiring.on_rails]:
            raise ValueError(
                f"characterise: the weights draw from {drawn[0]}, and the tables cover resistive rails only "
                "for what the cell itself draws; use spice.simulate, or leave out with_rails"
            )
        groups = zip(self.wiring.groups, self.small.groups, strict=True)
        self.families = [Family.of([g for g in pair if g]) if pair[0] else None for pair in groups]
        self.families[0] = self.families[0] and self.families[0].with_fan_outs([self.wiring, self.small])
        self.levels: list[list[float]] = [
            [] if s.virtual else s.levels.tolist() for s in self.wiring.synapses
        ]
        self.duration = settling_duration(self.window)
        self.deck = netlist(self.window, design.input_range[1], self.duration)
        self.inputs = check_inputs(self.window, self.duration)
        self._runs: dict[bool, list[Array]] = {}

    def cached(self, strictness: Strictness) -> tuple[Model, list[Deviation]]:
        """The model and its check, from the memory, from the disk, or measured now."""
        design, program, here = self.design, Path(ngspice.executable()), Path(__file__)
        circuit = [] if isinstance(design.circuit, str) else contents(design.circuit.path)
        parts = [family and ([case.key for case in family.cases], family.ranges) for family in self.families]
        code = [
            path.read_bytes()
            for path in [*sorted(here.parent.glob("*.py")), here.parents[2] / "model/lookup.py"]
        ]
        described: list[object] = [
            str(self.deck),
            circuit,
            design.models.contents(),
            parts,
            self.levels,
            design.input_range,
        ]
        described += [self.state_range, strictness, program, program.stat().st_mtime, code]
        key = hashlib.sha256(repr(described).encode()).hexdigest()[:24]
        if key not in design.measured:
            if (found := read_entry(path := cache_folder() / f"tables.{key}.pickle")) is None:
                model = self._measurer(strictness).model(key)
                write_entry(path, found := (model, self._compare(model, strictness.lag < 1)))
            design.measured[key] = found
        model, deviations = design.measured[key]
        return model, deviations

    def check_boundary(self, model: Model, limit: float) -> None:
        """Refuse virtual cells that the whole array loads too much, which the window cannot show."""
        for k, error in model.tables.virtual_errors.items():
            senders = self.wiring.synapses[k].senders
            count = np.bincount(senders)[self.wiring.net.size :].max(initial=0)
            if count * error > limit:
                raise ValueError(
                    f"characterise: the boundary's {count} weights would move the voltage of "
                    f"{self.wiring.block.links[k].virtual}, which the tables take as constant, and change "
                    f"their current by up to {count * error:.2%}; buffer its output, or use spice.simulate"
                )

    def _measurer(self, strictness: Strictness) -> Measurer:
        definitions = [text for text in self.deck.description.definitions if isinstance(text, str)]
        supplies = {
            name: volts * self.design.supply_ratio for name, volts in self.small.block.supplies.items()
        }
        bench = Bench(definitions, supplies, self.deck.options | {"reltol": 1e-6})
        ranges = self.state_range, self.levels
        return Measurer(self.window, self.small, self.families, bench, self._survey, *ranges, strictness)

    @functools.cached_property
    def _survey(self) -> Survey:
        return Survey.run(self.window, self.small, self.duration, self.state_range)

    @functools.cached_property
    def times(self) -> Array:
        """The times of the check. They are dense at the start and after the jump, and outlast slow nodes."""
        jump = 1 + np.geomspace(1e-3, 0.1, 50)
        times = self.duration * np.union1d(3 * np.linspace(0, 1, 201)[1:] ** 2, jump)
        if self._survey.duration > 2 * times[-1]:
            return np.union1d(times, np.geomspace(2 * times[-1], self._survey.duration, 50))
        return times

    def _references(self, fine: bool) -> list[Array]:
        """ngspice's run of each pattern. Near a threshold, it is accurate only with `fine` steps."""
        if fine not in self._runs:
            decks = [netlist(self.window, u, self.times[-1]) for u in self.inputs.values()]
            for deck in decks if fine else ():
                deck.options["trtol"] = _FINE_TRTOL
            self._runs[fine] = run_with_droop(decks, self.small.on_rails, self.times)
        return self._runs[fine]

    def _compare(self, model: Model, fine: bool) -> list[Deviation]:
        net, times, deviations = self.window.net, self.times, []
        array = Chips(model, self.small, self.families, net).network(self.window.seed)
        # Rails take many short steps at the default tolerance, which is far finer than this check needs.
        options: dict[str, Any] = {"rtol": 1e-4} if model.rails else {}
        for (pattern, u), theirs in zip(self.inputs.items(), self._references(fine), strict=True):
            try:
                ours = simulate(array, u, times[-1], t_eval=times, **options).state
                ours = ours.reshape(len(times), net.size, -1)
            except (SimulationError, ValueError) as error:
                # Stricter tables may find a slow node that these have missed. The window's cells are not
                # those of the user's array, so none is named.
                return [Deviation(pattern, np.inf, np.inf, re.sub(r" of cell \(.*?\)", "", str(error)))]
            rests = [rest.mean() for rest in net.rest] + [0] * len(model.rails)
            peak = np.abs(theirs - rests).max(axis=(0, 1), initial=1e-300)
            peak[len(net.rest) :] = peak[len(net.rest) :].clip(_LEAST_DROOP)
            errors = (np.abs(ours[..., : len(peak)] - theirs) / peak).max(axis=(1, 2))
            deviations.append(Deviation(pattern, float(errors.max()), float(errors[-1])))
        return deviations
