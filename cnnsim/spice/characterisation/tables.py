"""Compresses measurements into the few splines and per-instance coefficients that the equation needs.

Every case of a part, with any mismatch, is a weighted sum of a few *modes*, found by a singular value
decomposition.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from cnnsim.model.lookup import Axis, Spline
from cnnsim.model.values import Array
from cnnsim.spice.characterisation.bench import Probe, Source
from cnnsim.spice.characterisation.sweeps import (
    Measurement,
    Polynomial,
    Sweep,
)

#: Capacitances need fewer digits, since they do not move an equilibrium.
_CAPACITANCE_TOLERANCE = 1e-3


class Coefficient(NamedTuple):
    """How much of one mode an instance has: a `polynomial` in its variables, with `factors` for each case."""

    #: The position of the instances in `Wiring.groups`.
    group: int
    polynomial: Polynomial
    factors: Array
    #: For a weight, whether it counts towards its ``"receiver"`` or its ``"sender"``.
    side: str = ""

    def of(self, cases: Array, variables: Mapping[str, Array]) -> Array:
        """Its value for each instance."""
        rows = zip(self.factors.T, self.polynomial.features(variables, len(cases)), strict=True)
        return np.asarray(sum(factors[cases] * feature for factors, feature in rows))


class Term(NamedTuple):
    """A column of a spline at some `signals`, times the cell's parameter or neighbour sum `factor`."""

    spline: Spline
    column: int
    signals: tuple[Probe, ...]
    factor: str


class Coupling(NamedTuple):
    """One product in the current that the weights of a `link` carry from the pin `sender` to `receiver`."""

    link: int
    sender: str
    receiver: str
    #: The weights' amount of it, and its function of the sender's voltage. Ideal sources have neither.
    coefficient: Coefficient | None = None
    send: tuple[Spline, int] | None = None
    #: For a mutual capacitance: ``"forward"``, or ``"reverse"`` from a weight's output to its input. Its
    #: current follows the sender's slope, less that of the receiving cell if it is `relative`.
    mutual: str = ""
    relative: bool = False
    #: Whether the sum is itself a current. Otherwise a term multiplies it by a function of the receiver.
    direct: bool = False


#: ``("current", node)``, ``("capacitance", node, other node)``, ``("voltage", node)``, or ``("drive", node)``
#: for the current of the weights into a node that has no capacitance. The module `white_noise` adds others.
Quantity = tuple[str, ...]
#: A quantity, the `Coefficient` or the name of the coupling that multiplies the column, and its values.
Column = tuple[Quantity, Any, Array]


@dataclass
class Tables:
    """All that was measured. Each quantity is the sum of its terms."""

    #: The longest time over which a slope is averaged, in seconds.
    longest_lag: float
    #: The pins whose slope drives a mutual capacitance, and the seconds over which each is averaged.
    lagged: dict[str, float] = field(default_factory=dict)
    terms: dict[Quantity, list[Term]] = field(default_factory=dict)
    #: The parameters of the cell, and the couplings, by name.
    parameters: dict[str, Coefficient] = field(default_factory=dict)
    couplings: dict[str, Coupling] = field(default_factory=dict)
    #: For each link with a part for its virtual cells, the terms of their voltage.
    virtual: dict[int, Coefficient] = field(default_factory=dict)
    #: The tables take that voltage as constant. This is the relative error for each weight that loads it.
    virtual_errors: dict[int, float] = field(default_factory=dict)

    #: For each state's node, the charge that moves the state by about its own size.
    charges: dict[str, float] = field(default_factory=dict)
    #: Why the tables lack the devices' noise, if they do.
    noise_problem: str = ""

    #: For each supply on rails, the nodes whose currents its table includes.
    fed: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def add_spline(self, axes: Sequence[Axis], signals: tuple[Probe, ...], columns: list[Column]) -> None:
        """Add a term for each column. Its factor is a new parameter's `Coefficient`, or a coupling's name."""
        if columns:
            spline = Spline(axes, np.stack([values for _, _, values in columns], axis=-1))
        for k, (quantity, factor, _) in enumerate(columns):
            if isinstance(factor, Coefficient):
                name = f"{quantity[0]}_{len(self.parameters)}"
                self.parameters[name], factor = factor, name
            self.terms.setdefault(quantity, []).append(Term(spline, k, signals, factor))

    def add_cell(
        self, measurement: Measurement, nodes: list[str], outputs: list[str], stored: tuple[str, float] | None
    ) -> None:
        """Measure the cell. A state `stored` as its logarithm shows on that pin, at those volts per unit."""
        shown = Probe(stored[0]) if stored else None
        probes = [*(Probe(node, True) for node in nodes), *map(Probe, outputs), *([shown] if shown else [])]
        supplies = [source.node for source in measurement.sources if source.supply]
        for supply in supplies:
            probe = measurement.simplest(supply, [node for node in nodes if node not in supplies])
            probes[nodes.index(supply)], self.fed[supply] = probe, probe.plus
        sweeps = measurement.sweeps(probes, shown)
        swings = [float(np.ptp(source.usual)) for source in measurement.sources]
        if stored:
            swings[0] = self._add_logarithm(measurement, sweeps.pop(), stored[1])
        charged = [sweep for sweep in sweeps if any(probe.current for probe in sweep.probes)]
        ranged = Polynomial.of(dict.fromkeys(measurement.family.ranges, 1.0))
        grids = measurement.capacitance_grids(nodes, charged, ranged)
        smallest = np.abs(np.diagonal(grids[0], axis1=-2, axis2=-1)).reshape(-1, len(nodes)).mean(axis=0)
        if not smallest.all():
            raise ValueError(
                f"characterise: the cell has no capacitance on {nodes[smallest.argmin()]}, which is a state; "
                "make the capacitor's node the state's pin, or add that pin's capacitance"
            )
        self.charges = dict(zip(nodes, smallest * swings[: len(nodes)], strict=True))
        for sweep in sweeps:
            columns: list[Column] = []
            for k, probe in enumerate(sweep.probes):
                quantity, values = (
                    ("current" if probe.current else "voltage", probe.node),
                    sweep.values[..., k],
                )
                columns += [
                    (quantity, *mode)
                    for mode in fewest_modes(0, sweep.polynomial, values, measurement.allowed(sweep)[..., k])
                ]
            farads = grids.pop(0) if any(probe.current for probe in sweep.probes) else np.empty((0, 0))
            for m, n in np.ndindex(farads.shape[-2:]):
                tolerance = _CAPACITANCE_TOLERANCE * smallest[m] * (1 if m == n else 0.1)
                by_point = farads[..., m, n].reshape(-1, len(ranged.points), *farads.shape[1:-2])
                modes = fewest_modes(0, ranged, by_point, tolerance)
                columns += [(("capacitance", nodes[m], nodes[n]), *mode) for mode in modes]
            sources = [measurement.sources[k] for k in sweep.axes]
            self.add_spline(
                [axis_of(s) for s in sources], tuple(Probe(s.node, s.current) for s in sources), columns
            )

    def _add_logarithm(self, measurement: Measurement, sweep: Sweep, volts: float) -> float:
        """Invert the curve from the stored voltage to the state, and return the volts for a factor of e."""
        source, typical = measurement.sources[0], measurement.points[0, 0]
        logs = np.log(np.maximum(sweep.values[..., 0] / volts, 1e-300))
        stored, steps = np.linspace(source.low, source.high, logs.shape[-1]), np.diff(logs)
        # At the lowest voltages leakage hides the transistor's own current. There the curve continues as an
        # exponential, so that each voltage keeps a state of its own.
        middle = int(np.searchsorted(stored, typical))
        hidden = (np.abs(steps[..., :middle] / steps[..., [middle]] - 1) > 0.6).any(axis=(0, 1))
        first = np.flatnonzero(hidden).max(initial=-1) + 1
        logs[..., :first] = logs[..., [first]] - steps[..., [first]] * np.arange(first, 0, -1)
        places = np.linspace(logs[..., 0].max(), logs[..., -1].min(), 129)
        inverse = np.apply_along_axis(lambda row: CubicSpline(row, stored)(places), -1, logs)
        modes = fewest_modes(
            0, sweep.polynomial, inverse, measurement.tolerance / 4 * np.gradient(inverse[0, 0], places)
        )
        axis = Axis("the logarithm of the state", places[0], places[-1])
        self.add_spline([axis], (Probe(""),), [(("voltage", source.node), *mode) for mode in modes])
        return float((stored[1] - stored[0]) / steps[0, 0, middle])

    def add_virtual(self, link: int, measurement: Measurement) -> None:
        """Measure the voltage of a link's virtual cells."""
        (sweep,) = measurement.sweeps([Probe("out")])
        self.virtual[link] = _coefficient(2 + 2 * link, sweep.polynomial, sweep.values[:, :, 0, 0])


def axis_of(source: Source) -> Axis:
    name = f"the {'current into' if source.current else 'voltage of'} the node {source.node.lstrip('.')}"
    return Axis(name, source.low, source.high)


def low_rank(matrix: Array, tolerance: Array | float) -> tuple[Array, Array]:
    """The factors of the lowest rank whose product is within `tolerance` of `matrix`."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    right, rest, rank = sizes[:, None] * right, matrix.copy(), 0
    while rank < len(sizes) and (np.abs(rest) > tolerance).any():
        rest -= np.outer(left[:, rank], right[rank])
        rank += 1
    return left[:, :rank], right[:rank]


def _coefficient(group: int, polynomial: Polynomial, values: Array) -> Coefficient:
    """The polynomial through `values`, which has a row for each case and a column for each point."""
    features = np.hstack([polynomial.features(point, 1) for point in polynomial.points])
    return Coefficient(group, polynomial, np.linalg.solve(features.T, values.T).T)


def fewest_modes(
    group: int, polynomial: Polynomial, values: Array, tolerance: Array | float
) -> list[tuple[Coefficient, Array]]:
    """The fewest modes that give `values`, by case, point and grid, within `tolerance`."""
    cases, points, *grid = values.shape
    left, right = low_rank((values / tolerance).reshape(cases * points, -1), 1.0)
    return [
        (_coefficient(group, polynomial, share.reshape(cases, points)), mode.reshape(grid) * tolerance)
        for share, mode in zip(left.T, right, strict=True)
    ]
