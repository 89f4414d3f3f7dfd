"""Measures the white noise of a design's parts in ngspice, and adds it to the tables.

The noise is that of the currents into the states' nodes, while those are held. It is measured without
mismatch. Where the tables cannot give it, they record why, and only `hardware.simulate_noise` refuses.
"""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import sympy
from scipy.constants import elementary_charge
from scipy.interpolate import CubicSpline, PchipInterpolator

from cnnsim.errors import SimulationError
from cnnsim.model.activations import Expr
from cnnsim.model.lookup import Spline, shared
from cnnsim.model.values import Array
from cnnsim.spice.characterisation.bench import Case, Probe
from cnnsim.spice.characterisation.sweeps import CONSTANT, Measurement, Polynomial
from cnnsim.spice.characterisation.tables import (
    Coefficient,
    Column,
    Coupling,
    Quantity,
    Tables,
    axis_of,
    fewest_modes,
)
from cnnsim.spice.raw_files import Plot

if TYPE_CHECKING:
    from cnnsim.spice.characterisation.equations import Model

#: The points along each axis of a cell's grid with one to four axes, in each attempt to measure it.
_POINTS = {1: (33, 129), 2: (17, 49), 3: (8, 17), 4: (5, 8)}
#: The points along a weight's output and input: in its tables, and in each attempt to measure it.
_WEIGHT_POINTS, _MEASURED_POINTS = (65, 129), ((19, 15), (25, 49))
#: As fractions of a density: what may be dropped from a table, and the error above which it is refused.
#: A standard deviation is then off by half as much.
_TOLERANCE, _WORST = 0.02, 0.15
#: The error allowed in a weight's density, to save neighbour sums, inside and outside the usual voltages.
_WEIGHT_TOLERANCE, _IN_PASSING = 0.07, 0.5
#: A density below this fraction of a typical one counts as that much.
_FAINT = 1e-4
#: The resistor across which the noise currents are read.
_OHMS = 1e6


@dataclasses.dataclass
class NoiseMeasurer:
    """Adds the noise of the cell, and then that of each coupling's weights, to the `tables`."""

    tables: Tables
    #: Mean densities at realistic operating points: of the current into each state's node, and of the
    #: voltage of each output that is not a state.
    currents: dict[str, float] = dataclasses.field(default_factory=dict)
    voltages: dict[str, float] = dataclasses.field(default_factory=dict)

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except SimulationError as error:
            self.tables.noise_problem = self.tables.noise_problem or str(error)

    def add_cell(self, measurement: Measurement, nodes: list[str], outputs: list[str]) -> None:
        """Tabulate the logarithm of the density at each of the `nodes`, and the correlation of each pair."""
        with self._recording_failure():
            if any(source.supply for source in measurement.sources):
                raise SimulationError("the tables leave out the noise of resistive rails")
            if (rank := len(measurement.sources)) not in _POINTS:
                raise SimulationError(f"the cell has {rank} states and drives, and a table at most 4 axes")
            pairs = list(itertools.combinations(range(len(nodes)), 2))
            probes = [[Probe(node, True)] for node in nodes]
            probes += [probes[m] + probes[n] for m, n in pairs] + [[Probe(pin)] for pin in outputs]
            axes, columns = [axis_of(source) for source in measurement.sources], list[Column]()
            for count in _POINTS[rank]:
                lines = measurement.values(range(rank), [count] * rank)
                polynomial, grid, checks = _measure(measurement, lines, probes)
                means = checks.mean(axis=(0, 1, 2)).tolist()
                floors = _FAINT * np.array(means[: len(nodes)]) + 1e-60
                own, errors = grid[..., : len(nodes)] + floors, []
                for k, floor in enumerate(floors):
                    spline = Spline(axes, np.moveaxis(np.log(own[:, 0, ..., k]), 0, -1))
                    found = np.exp(spline([0] * rank, *measurement.points.T))
                    errors.append(_error(found, checks[:, 0, :, k] + floor))
                if max(errors) <= _WORST:
                    break
            self.currents = dict(zip(nodes, means, strict=False))
            self.voltages = dict(zip(outputs, means[len(nodes) + len(pairs) :], strict=True))
            for k, node in enumerate(nodes):
                _check(errors[k], f"at the cell's node {node.lstrip('.')}")
                modes = fewest_modes(0, polynomial, np.log(own[..., k]), _TOLERANCE)
                columns += [(("noise", node), *mode) for mode in modes]
            for k, (m, n) in enumerate(pairs, start=len(nodes)):
                # The density of a sum is both densities plus twice the cross density.
                cross = (grid[..., k] - grid[..., m] - grid[..., n]) / 2
                modes = fewest_modes(0, polynomial, cross / np.sqrt(own[..., m] * own[..., n]), _TOLERANCE)
                columns += [(("correlation", nodes[n], nodes[m]), *mode) for mode in modes]
            self.tables.add_spline(
                axes, tuple(Probe(s.node, s.current) for s in measurement.sources), columns
            )

    def add_weights(self, link: int, measurement: Measurement, fan_in: float, node: str | None) -> None:
        """Tabulate the density of a link's weights, of which each cell has `fan_in`, into a state's `node`.

        It is fitted with the neighbour sums that carry the weights' current where it can be, since more sums
        slow every run. An amplifier's noise peaks near where its current is zero, so it needs its own.
        """
        couplings = {n: c for n, c in self.tables.couplings.items() if c.link == link and not c.mutual}
        if not couplings or self.tables.noise_problem:
            return
        first, (to, sender) = next(iter(couplings.values())), measurement.sources
        # Later modes only correct for mismatch, or for small differences between sizes.
        leading = {n: c for n, c in couplings.items() if c.coefficient is first.coefficient}
        with self._recording_failure():
            if node is None:
                raise SimulationError(f"the weights flow into {first.receiver}, which has no capacitance")
            for counts in _MEASURED_POINTS:
                noise = _WeightNoise.of(measurement, counts, self.currents.get(node, 0) / fan_in)
                fit = noise.with_current_sums(link, leading) or noise.with_own_sums(first)
                error = _error(fit.checks + noise.floor, noise.checks + noise.floor)
                if error <= _WORST:
                    break
            _check(error, f"of the weights into {node}")
            polynomial, checks, points = noise.polynomial, noise.checks, measurement.points
            self.tables.couplings |= fit.couplings
            columns: list[Column] = [(("weight_noise", node), *curve) for curve in fit.curves]
            self.tables.add_spline([axis_of(to._replace(node=node))], (Probe(node),), columns)
            self.currents[node] = self.currents.get(node, 0) + fan_in * checks.mean()
            if first.sender in self.voltages:
                copies, step = _copies(measurement, polynomial), 1e-3 * (sender.high - sender.low)
                both = np.vstack([points, points + np.array([0, step])])
                amperes = measurement.bench.points(copies, measurement.sources, both, [Probe("to", True)])
                self.check_sender(
                    first.sender, node, fan_in * np.mean(np.subtract(*np.split(amperes, 2)) ** 2) / step**2
                )

    def check_sender(self, pin: str, node: str | None, squares: float) -> None:
        """Refuse a noisy output `pin`, given the summed `squares` of the transconductances into `node`.

        Its noise would reach several cells at once, and the sources of different cells are independent.
        """
        own = self.currents.get(node or "", min(self.currents.values(), default=0))
        if self.voltages.get(pin, 0) * squares > _WORST * own:
            self.tables.noise_problem = f"the noise of the output {pin} reaches the neighbours"


class _Fit(NamedTuple):
    """A weight's density as tables, and the values that they give at the `checks`."""

    checks: Array
    #: Functions of the output's voltage, each after the coupling or the coefficient that multiplies it.
    curves: list[tuple[str | Coefficient, Array]]
    #: Any new couplings among those.
    couplings: dict[str, Coupling]


@dataclasses.dataclass(frozen=True)
class _WeightNoise:
    """The density of a weight's noise current, by case and point of the `polynomial`.

    The `grid` is over the evenly spaced `volts` on its output and input, and the `checks` are at the points
    of the `measurement`. Errors well below the `floor` do not matter beside the cell's other noise.
    """

    measurement: Measurement
    polynomial: Polynomial
    volts: list[Array]
    grid: Array
    checks: Array
    floor: float

    @classmethod
    def of(cls, measurement: Measurement, counts: Sequence[int], other_noise: float) -> "_WeightNoise":
        """Interpolate it from `counts` voltages, which lie closest where the current changes most."""
        volts, probes, lines = measurement.values((0, 1), _WEIGHT_POINTS), [Probe("to", True)], []
        amperes = measurement.bench.grid(_copies(measurement, CONSTANT), measurement.sources, volts, probes)
        for axis, (line, count) in enumerate(zip(volts, counts, strict=True)):
            changes = np.abs(np.diff(amperes[..., 0], axis=1 + axis)).max(axis=(0, 2 - axis)) ** 0.5
            path = np.cumsum([0, *(changes + changes.mean() / 2 + 1e-30)])
            lines.append(np.interp(np.linspace(0, path[-1], count), path, line))
        polynomial, grid, checks = _measure(measurement, lines, [probes])
        floor = 0.03 * (checks.mean() + other_noise) + 1e-60
        logs = np.log(grid[..., 0] + _FAINT * floor)
        for axis, (line, places) in enumerate(zip(lines, volts, strict=True), start=2):
            logs = PchipInterpolator(line, logs, axis)(places)
        return cls(measurement, polynomial, volts, np.exp(logs), checks[..., 0], floor)

    @property
    def _usual(self) -> list[Array]:
        """For the output and the input, at which of the `volts` cells come to rest."""
        ranges = (source.usual for source in self.measurement.sources)
        return [(v >= low) & (v <= high) for v, (low, high) in zip(self.volts, ranges, strict=True)]

    def with_current_sums(self, link: int, couplings: Mapping[str, Coupling]) -> _Fit | None:
        """Multiples of the sums of `couplings` plus a function of the output, or None if too far off."""
        (receivers, senders), grid, points = self.volts, self.grid, self.measurement.points
        basis, fits = _basis(couplings, self.polynomial, len(grid), senders), []
        for values in np.moveaxis(grid, 2, 0):
            scale = np.where(self._usual[1], 1, 0.2) / (values + self.floor)
            matrix = (basis * scale[..., None]).reshape(-1, basis.shape[-1])
            sizes = np.linalg.norm(matrix, axis=0) + 1e-300
            fits.append(np.linalg.lstsq(matrix / sizes, (values * scale).ravel(), rcond=1e-3)[0] / sizes)
        fitted = np.transpose(fits)
        errors = np.abs((basis @ fitted).swapaxes(2, 3) - grid) / (grid + self.floor)
        if (errors * np.outer(*self._usual)).max() > _WEIGHT_TOLERANCE:
            return None
        at_points = _basis(couplings, self.polynomial, len(grid), points[:, 1])
        fit = _Fit((at_points * CubicSpline(receivers, fits)(points[:, 0])).sum(axis=-1), [], {})
        fit.curves.extend(zip(couplings, fitted, strict=False))
        constant = fitted[len(couplings) :].reshape(*grid.shape[:3])
        for coefficient, mode in fewest_modes(
            1 + 2 * link, self.polynomial, constant, _TOLERANCE * self.floor
        ):
            fit.curves.append((coefficient._replace(side="receiver"), mode))
        return fit

    def with_own_sums(self, like: Coupling) -> _Fit:
        """Products of a function of the output and one of the input, each a new coupling `like` this one."""
        polynomial, points, group = self.polynomial, self.measurement.points, 1 + 2 * like.link
        axis = axis_of(self.measurement.sources[1]._replace(node=like.sender))
        share = np.where(np.outer(*self._usual), _WEIGHT_TOLERANCE / 2, _IN_PASSING)
        allowed = share * (self.grid.mean(axis=(0, 1)) + self.floor)
        by_sender = np.median(allowed, axis=0)
        by_receiver = np.median(allowed / by_sender, axis=1)
        features = np.hstack([polynomial.features(point, 1) for point in polynomial.points])
        fit = _Fit(np.zeros_like(self.checks), [], {})
        for coefficient, mode in fewest_modes(group, polynomial, self.grid, allowed):
            # With each voltage of the output as a case, the modes are functions of the input alone.
            for row, sent in fewest_modes(group, CONSTANT, (mode.T / by_receiver).T[:, None], by_sender):
                name, received = f"noise_sum_{like.link}_{len(fit.curves)}", row.factors[:, 0] * by_receiver
                send = Spline([axis], sent[:, None])
                fit.couplings[name] = like._replace(coefficient=coefficient, send=(send, 0))
                fit.curves.append((name, received))
                product = CubicSpline(self.volts[0], received)(points[:, 0]) * send([0], points[:, 1])[0]
                fit.checks[:] += (coefficient.factors @ features)[..., None] * product
        return fit


def rate_noises(model: "Model", shot: Expr) -> list[tuple[Expr, list[Expr]]]:
    """The sources of the characterised cell, as `Cell.noise_sources` returns them."""
    equations, nodes = model.equations, [source.node for source in model.nodes]
    gains, lagged = sympy.Matrix(equations.gains), [0] * len(model.tables.lagged)
    sources = [
        (density, [*(gains * sympy.Matrix(shares)), *lagged])
        for density, shares in _currents(model.tables, nodes, equations.terms)
    ]
    if model.input.current:
        gain, u, offset = sympy.symbols("input_gain_ u input_offset_", real=True)
        if sympy.Tuple(*equations.sends).has(u):
            raise ValueError(
                "simulate_noise: the input's noise reaches the neighbours directly; use spice.noise"
            )
        density = 2 * elementary_charge * shot * sympy.Abs(gain * u + offset)
        sources.append((density, [rate.diff(offset) for rate in equations.rates]))
    return [(density / model.seconds, shares) for density, shares in sources]


def _currents(
    tables: Tables, nodes: list[str], terms: Callable[[Quantity], list[Expr]]
) -> list[tuple[Expr, list[Expr]]]:
    """Independent noise currents: the density per hertz of each, and how much of it enters each node."""
    if tables.noise_problem:
        raise ValueError(
            f"simulate_noise: the transistors' noise is not known, because {tables.noise_problem}; "
            "use spice.noise on the design"
        )
    sizes = [shared(sympy.exp(sympy.Add(*terms(("noise", node))) / 2)) for node in nodes]
    # Cholesky's factor of the matrix of correlations. Errors in the tables must not make a pivot negative.
    lower = sympy.zeros(len(nodes))
    for n, m in itertools.combinations_with_replacement(range(len(nodes)), 2):
        entry = sympy.Add(*terms(("correlation", nodes[m], nodes[n]))) if m > n else 1
        left = entry - lower[m, :].dot(lower[n, :])
        lower[m, n] = shared(left / lower[n, n] if m > n else sympy.sqrt(_at_least(left, _TOLERANCE / 10)))
    currents = []
    for n, node in enumerate(nodes):
        currents.append((sympy.S.One, [size * share for size, share in zip(sizes, lower[:, n], strict=True)]))
        if weights := terms(("weight_noise", node)):
            currents.append((_at_least(sympy.Add(*weights), 0), [int(other == node) for other in nodes]))
    return currents


def _at_least(expr: Expr, least: float) -> Expr:
    return sympy.Max(least, shared(expr), evaluate=bool(sympy.sympify(expr).is_number))


def _basis(couplings: Mapping[str, Coupling], polynomial: Polynomial, cases: int, volts: Array) -> Array:
    """What a weight adds to each of the sums, and then a constant for each case and point of `polynomial`.

    The result is by case, point, the sender's `volts`, and function.
    """
    shape, functions = (cases, len(polynomial.points), len(volts)), []
    for coupling in couplings.values():
        assert coupling.coefficient
        assert coupling.send
        features = np.hstack([coupling.coefficient.polynomial.features(p, 1) for p in polynomial.points])
        amounts, (spline, column) = coupling.coefficient.factors @ features, coupling.send
        ((_, low, high),) = spline.axes
        functions.append(amounts[..., None] * spline([0], volts.clip(low + 1e-9, high - 1e-9))[column])
    functions += [np.broadcast_to(row.reshape(cases, -1, 1), shape) for row in np.eye(cases * shape[1])]
    return np.stack(functions, axis=-1)


def _error(found: Array, measured: Array) -> float:
    return float(np.abs(found / measured - 1).max())


def _check(error: float, where: str) -> None:
    if not error <= _WORST:
        raise SimulationError(f"the table of the noise {where} is {error:.0%} from ngspice")


def _copies(measurement: Measurement, polynomial: Polynomial) -> list[Case]:
    family = measurement.family
    return [family.at(case, point) for case in family.cases for point in polynomial.points]


def _measure(
    measurement: Measurement, lines: Sequence[Array], sums: list[list[Probe]]
) -> tuple[Polynomial, Array, Array]:
    """The white density per hertz of each of the `sums` of probes: on a grid, and at realistic points.

    The grid has the values `lines` along its axes. Both results are by case, point of the polynomial, place
    and sum. Each sum has a copy of the part to itself. One analysis of all copies together then serves, since
    ngspice lists what each device contributes.
    """
    bench, sources, family = measurement.bench, measurement.sources, measurement.family
    polynomial = Polynomial.of(dict.fromkeys(family.ranges, 1.0))
    copies = [copy for copy in _copies(measurement, polynomial) for _ in sums]
    held = {source.node: k for k, source in enumerate(sources) if not source.current}
    elements = [f"Rnoise noise_sum 0 {_OHMS}", "Vnoise_reference noise_reference 0 0 AC 1"]
    for c, probes in zip(range(len(copies)), itertools.cycle(sums)):
        for k, (node, current, *_) in enumerate(probes):
            control = f"Vmeter{held[node]}_{c} 1" if current else f"{node}_{c} 0 {1 / _OHMS}"
            elements.append(f"{'F' if current else 'G'}noise{k}_{c} 0 noise_sum {control}")
    grid = np.array(list(itertools.product(*lines)))
    analysis = f"noise v(noise_sum) vnoise_reference lin 1 {measurement.hertz:.9g} {measurement.hertz:.9g} 1"
    runs = [(dict(enumerate(point)), analysis) for point in np.vstack([grid, measurement.points])]
    wired = dataclasses.replace(bench, definitions=[*bench.definitions, "\n".join([*elements, ""])])
    plots, _ = wired.plots(copies, sources, [], runs, [None] * len(copies))
    found = _white_densities(plots, len(copies))
    found = found.reshape(len(runs), len(family.cases), -1, len(sums)).transpose(1, 2, 0, 3)
    found = found / [_OHMS**2 if probes[0].current else 1 for probes in sums]
    on_grid, checks = np.split(found, [len(grid)], axis=2)
    return polynomial, on_grid.reshape(*found.shape[:2], *map(len, lines), -1), checks


def _white_densities(plots: list[Plot], copies: int) -> Array:
    """For each plot and copy, the sum of its devices' noise densities, apart from flicker noise."""
    names = plots[0].names
    # A device has a vector for its total, and one with a longer name for each of its sources.
    totals = {re.sub(r"[._][^._]*$", "", name) for name in names}
    if "onoise_spectrum" not in names:
        raise SimulationError(f"ngspice gives no noise spectrum, but {plots[0].title}")
    owners = np.zeros((len(names), copies))
    for k, name in enumerate(names):
        copy = re.match(r"onoise.*?xcopy(\d+)\.", name)
        if copy and name not in totals and not re.search("1overf|flicker", name):
            owners[k, int(copy[1])] = 1
    return np.asarray(np.vstack([plot.samples for plot in plots]).real ** 2 @ owners)
