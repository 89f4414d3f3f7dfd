"""Measures a family of parts: its currents and voltages on grids, and its capacitances."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline, RegularGridInterpolator

from cnnsim.model.values import Array
from cnnsim.spice.characterisation.bench import FAN_OUT, MOST_LEVELS, Bench, Family, Probe, Source

#: A current this far below a typical one needs fewer digits, and so does one outside a source's usual range.
_FAINT, _IN_PASSING = 0.1, 30
#: The points along each axis of a grid with one to four of them: for currents, and for capacitances.
_POINTS, _AC_POINTS = {1: 257, 2: 129, 3: 33, 4: 13}, {1: 33, 2: 13, 3: 5, 4: 4}
#: The same along the axis of a supply on rails.
_SUPPLY_POINTS, _SUPPLY_AC_POINTS = {1: 65, 2: 33, 3: 7, 4: 5}, {1: 9, 2: 5, 3: 3, 4: 2}
#: A droop has short spikes, whose timing needs more accurate capacitances than a state does.
_AC_POINTS_ON_RAILS = _AC_POINTS | {2: 33}
#: A variable whose effect is below these fractions is left out, or is taken to act linearly.
_NEGLIGIBLE, _LINEAR = 3e-5, 1.5e-2
#: The error allowed between the measured values of a parameter, as a fraction of the local signal.
_BETWEEN = 3e-3


class Polynomial(NamedTuple):
    """Products of a family's variables, and as many points at which they are measured."""

    terms: list[tuple[str, ...]]
    points: list[dict[str, float]]

    @classmethod
    def of(cls, effects: Mapping[str, float]) -> "Polynomial":
        """Linear in each variable that has an effect, and quadratic in those whose effect is large."""
        linear = [name for name, effect in effects.items() if effect > _NEGLIGIBLE]
        strong = [name for name in linear if effects[name] > _LINEAR]
        terms = [(), *((name,) for name in linear), *itertools.combinations_with_replacement(strong, 2)]
        return cls(
            terms, [dict.fromkeys(term, -1.0 if len(set(term)) < len(term) else 1.0) for term in terms]
        )

    def features(self, variables: Mapping[str, Array | float], count: int) -> Array:
        """The value of each term, in a row, for `count` instances. A variable that is left out is zero."""
        rows = np.ones((len(self.terms), count))
        for row, term in zip(rows, self.terms, strict=True):
            for name in term:
                row *= variables.get(name, 0.0)
        return rows


CONSTANT = Polynomial.of({})


class Sweep(NamedTuple):
    """Probes on a grid of some sources. `values` are by case, point of the `polynomial`, grid and probe."""

    axes: tuple[int, ...]
    probes: list[Probe]
    polynomial: Polynomial
    values: Array


@dataclass(frozen=True)
class Measurement:
    """A `family` on a `bench`, driven by `sources`. `points` are realistic values, the first typical."""

    bench: Bench
    family: Family
    sources: list[Source]
    points: Array
    #: A frequency at which every node without a source follows at once.
    hertz: float
    #: The error allowed in each approximation, as a fraction of the local signal.
    tolerance: float

    def sweeps(self, probes: list[Probe], apart: Probe | None = None) -> list[Sweep]:
        """Each probe on a grid of the sources that it depends on. One may be kept `apart`, uncoarsened."""
        depends, effects = self._dependence(probes)
        shared = {axes for probe, axes in zip(probes, depends, strict=True) if probe != apart}
        largest = sorted(axes for axes in shared if not any(set(axes) < set(other) for other in shared))
        groups: dict[tuple[tuple[int, ...], bool], list[int]] = {}
        for k, axes in enumerate(depends):
            if len(axes) not in _POINTS:
                names = ", ".join(self.sources[a].node.lstrip(".") for a in axes)
                raise ValueError(
                    f"characterise: {probes[k].node} depends on {names}, and a table has at most 4 axes"
                )
            alone = probes[k] == apart or not probes[k].current
            axes = axes if alone else next(other for other in largest if set(axes) <= set(other))
            groups.setdefault((axes, probes[k] == apart), []).append(k)
        return [
            self._sweep(
                axes, [probes[k] for k in group], {n: e[group].max() for n, e in effects.items()}, fine
            )
            for (axes, fine), group in groups.items()
        ]

    def simplest(self, supply: str, others: list[str]) -> Probe:
        """The current into a `supply`, plus those into as many `others` as leave it with the fewest axes.

        A supply's current depends on nearly every node, but most of it flows on into the nodes that are held.
        """
        subsets = (plus for k in range(len(others) + 1) for plus in itertools.combinations(others, k))
        probes = [Probe(supply, True, plus) for plus in subsets]
        return probes[int(np.argmin([len(axes) for axes in self._dependence(probes)[0]]))]

    def _shape(self, axes: Sequence[int], points: Mapping[int, int], supply: Mapping[int, int]) -> list[int]:
        """The points along each of the `axes`. A supply's axis has few, and takes none from the others."""
        others = sum(not self.sources[k].supply for k in axes)
        count = points[max(others, 1)]
        return [supply[len(axes)] if self.sources[k].supply else count for k in axes]

    def _dependence(self, probes: list[Probe]) -> tuple[list[tuple[int, ...]], dict[str, Array]]:
        """The sources that each probe depends on, and the relative effect of each variable on each probe."""
        family, count, variables = self.family, len(self.sources), self.family.variables
        spans = np.array([source.high - source.low for source in self.sources])
        moved = self.points[:, None] + np.vstack([0 * spans, np.diag(spans / 20)])
        for k, source in enumerate(self.sources):
            if source.supply:
                moved[:, 1 + k, k] = np.where(2 * moved[:, 0, k] > source.low + source.high, *source[1:3])
        points = [{}, *({name: sign} for sign in (1, -1) for name in variables)]
        copies = [family.at(case, point) for case in family.cases for point in points]
        found = self.bench.points(copies, self.sources, moved.reshape(-1, count), probes)
        found = found.reshape(len(moved), count + 1, len(family.cases), -1, len(probes))
        base = found[:, :1, :, 0]
        changes = np.abs(found[:, 1:, :, 0] - base)
        size = changes.max(axis=1, keepdims=True) + 1e-9 * np.abs(base) + 1e-300
        matters = (changes / size).max(axis=(0, 2)) > self.tolerance / 2
        own = [[k for k, source in enumerate(self.sources) if source.node == p.node] for p in probes]
        depends = [
            tuple(sorted({*np.flatnonzero(m).tolist(), *o})) or (0,)
            for m, o in zip(matters.T, own, strict=True)
        ]
        size = np.maximum(size, np.abs(base) * [probe.current for probe in probes])[:, 0, :, None]
        up, down = np.split((found[:, 0, :, 1:] - base[:, 0, :, None]) / size, 2, axis=2)
        effects, curvatures = (np.abs(change).max(axis=(0, 1)) for change in (up, up + down))
        # A random error that acts linearly, such as an amplifier's offset, needs no quadratic terms.
        random = slice(len(family.ranges), None)
        effects[random] = np.minimum(effects, np.maximum(np.sqrt(curvatures), _LINEAR))[random]
        return depends, dict(zip(variables, effects, strict=True))

    def values(self, axes: Sequence[int], shape: Sequence[int]) -> list[Array]:
        """Each source's values on a grid. Those not among `axes` stay at the typical point."""
        counts = dict(zip(axes, shape, strict=True))
        return [
            np.linspace(source.low, source.high, counts[k]) if k in counts else self.points[0, k : k + 1]
            for k, source in enumerate(self.sources)
        ]

    def _sweep(
        self, axes: tuple[int, ...], probes: list[Probe], effects: dict[str, float], fine: bool
    ) -> Sweep:
        family, polynomial = self.family, Polynomial.of(effects)

        def measure(points: list[dict[str, float]], shape: Sequence[int]) -> Array:
            copies = [family.at(case, point) for case in family.cases for point in points]
            found = self.bench.grid(copies, self.sources, self.values(axes, shape), probes)
            return found.reshape(len(family.cases), len(points), *shape, len(probes))

        values = measure([{}], self._shape(axes, _POINTS, _SUPPLY_POINTS))
        for axis in range(2, 2 + len(axes) * (not fine)):
            # A finer grid costs no time in a simulation, so it gets only a small share of the error.
            values = _coarsened(values, axis, self.allowed(Sweep(axes, probes, CONSTANT, values)) / 8)
        if polynomial.points[1:]:
            values = np.concatenate([values, measure(polynomial.points[1:], values.shape[2:-1])], axis=1)
        sweep = Sweep(axes, probes, polynomial, values)
        parameters = [name for name in family.ranges if not name.startswith(FAN_OUT)]
        if between := [{name: place} for name in parameters for place in (-0.5, 0.5)]:
            # The self-check's few cells differ in their fan-out, but need not have every parameter's value.
            at, beside = (
                np.hstack([polynomial.features(p, 1) for p in ps]) for ps in (polynomial.points, between)
            )
            expected = np.einsum("cp...,pq->cq...", values, np.linalg.solve(at, beside))
            errors = np.abs(measure(between, values.shape[2:-1]) - expected) / self.allowed(sweep)
            if errors.max() * self.tolerance > _BETWEEN:
                (name,) = between[np.unravel_index(errors.argmax(), errors.shape)[1]]
                raise ValueError(
                    f"characterise: {name} has many values, and its effect on the circuit is too far from a "
                    f"parabola to interpolate; round it to at most {MOST_LEVELS} levels"
                )
        return sweep

    def allowed(self, sweep: Sweep) -> Array:
        """The error allowed in each probe at each point of the grid."""
        shape, lines = sweep.values.shape[2:-1], self.values(sweep.axes, sweep.values.shape[2:-1])
        ends = (self.sources[k].usual for k in sweep.axes)
        inside = [
            (lines[k] >= low) & (lines[k] <= high) for k, (low, high) in zip(sweep.axes, ends, strict=True)
        ]
        usual, sizes = np.all(np.meshgrid(*inside, indexing="ij"), axis=0), []
        for probe, values in zip(sweep.probes, np.moveaxis(sweep.values, -1, 0), strict=True):
            # Nearby values stand in where a current passes through zero.
            size = ndimage.maximum_filter(np.abs(values).max(axis=(0, 1)), [n // 10 | 3 for n in shape])
            typical = np.median(size[usual] if usual.any() else size)
            sizes.append(
                size + _FAINT * typical + 1e-30 if probe.current else 0 * size + np.ptp(values) / 10 + 1e-9
            )
        return np.asarray(
            self.tolerance * np.stack(sizes, axis=-1) * np.where(usual, 1, _IN_PASSING)[..., None]
        )

    def capacitances(self, nodes: list[str], points: Array, polynomial: Polynomial = CONSTANT) -> Array:
        """``C[copy, point, m, n]``, the charge that node m takes for one volt on node n.

        There is a copy of each case at each point of the `polynomial`.
        """
        copies = [self.family.at(case, point) for case in self.family.cases for point in polynomial.points]
        probes, hertz = [Probe(node, True) for node in nodes], [self.hertz]
        response = self.bench.small_signal(copies, self.sources, points, probes, nodes, hertz)[:, 0]
        return np.asarray(-response.imag.transpose(1, 0, 3, 2) / (2 * np.pi * self.hertz))

    def capacitance_grids(self, nodes: list[str], sweeps: list[Sweep], polynomial: Polynomial) -> list[Array]:
        """Parts of the capacitance matrix that add up to it, each on the grid of one of `sweeps`.

        Each device's capacitances depend on the nodes that its current does, so no larger grid is needed.
        """

        def grid(axes: tuple[int, ...], shape: Sequence[int]) -> Array:
            return np.stack(np.meshgrid(*self.values(axes, shape), indexing="ij"), -1).reshape(
                -1, len(self.sources)
            )

        counts = _AC_POINTS_ON_RAILS if any(source.supply for source in self.sources) else _AC_POINTS
        shapes = [self._shape(sweep.axes, counts, _SUPPLY_AC_POINTS) for sweep in sweeps]
        coarse = [grid(sweep.axes, shape) for sweep, shape in zip(sweeps, shapes, strict=True)]
        measured = np.moveaxis(self.capacitances(nodes, np.vstack(coarse), polynomial), 0, 1)
        for k in range(len(nodes)):
            # The delay of a feedback loop acts as a negative capacitance, which grows with the loop's gain.
            # Where it cancels the node's own, the node is too fast for either to matter.
            farads = measured[..., k, k]
            if farads.min() < 0 < farads.max():
                np.maximum(farads, np.quantile(farads[farads > 0], 0.25) / 2, out=farads)
        parts, tables = list[tuple[list[int], RegularGridInterpolator]](), []
        for sweep, shape, points in zip(sweeps, shapes, coarse, strict=True):
            own, measured = np.split(measured, [len(points)])
            own = own - sum(part(points[:, axes]) for axes, part in parts)
            axes, lines = list(sweep.axes), self.values(sweep.axes, shape)
            parts.append(
                (axes, RegularGridInterpolator([lines[k] for k in axes], own.reshape(*shape, *own.shape[1:])))
            )
            fine = sweep.values.shape[2:-1]
            tables.append(
                np.moveaxis(parts[-1][1](grid(sweep.axes, fine)[:, axes]), 1, 0).reshape(
                    -1, *fine, *own.shape[2:]
                )
            )
        return tables


def _coarsened(values: Array, axis: int, allowed: Array) -> Array:
    """`values` with as few points along `axis` as interpolate the others within the `allowed` errors."""
    places, step = np.arange(values.shape[axis]), 1
    while len(places) // (2 * step) >= 8:
        kept = places[:: 2 * step]
        if (np.abs(CubicSpline(kept, values.take(kept, axis), axis)(places) - values) > allowed).any():
            break
        step *= 2
    return values.take(places[::step], axis)
