"""The criteria for a working chip, and the solver that applies them to batches of chips."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from cnnsim.analysis import edge_strength
from cnnsim.analysis.edge_strength import with_output
from cnnsim.errors import NgspiceMissing, SimulationError
from cnnsim.hardware.chips import Process, share, side_by_side
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.transforms import tiled
from cnnsim.model.values import Array, not_negative
from cnnsim.parallel.executors import MAX_SPAN
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate

if TYPE_CHECKING:
    from cnnsim.hardware.design_chips import DesignChips
    from cnnsim.spice import Design

#: How many failed chips are listed by seed.
MAX_LISTED = 100
# If the ideal array has no edge to set the threshold, a step of this share of its peak counts as an edge.
_FALSE_EDGE = 0.1


@dataclass(frozen=True)
class SameEdges:
    """A chip works if its edge map, or for Chua-Yang cells the sign of its output, is the ideal array's.

    Parameters
    ----------
    margin
        Cells whose ideal edge strength is within this share of the threshold are ignored. A photograph
        has cells arbitrarily near the threshold, so with no margin no chip would pass.
    share
        The share of all cells that may be wrong outside that margin.
    """

    margin: float = 0.25
    share: float = 0.0

    def __post_init__(self) -> None:
        share(self.margin, "SameEdges.margin")
        share(self.share, "SameEdges.share")

    def judge(self, net: Network, ideal: Array, chips: Array) -> Array:
        """Whether each chip works. `ideal` is a packed state, and `chips` is a stack of them."""
        edges = edge_strength.strength(net, ideal)
        threshold = edges.threshold
        if not net.cell.binary and not (edges.values > threshold).any():
            threshold = _FALSE_EDGE * edges.peak
        slack = max(self.margin * threshold, 1e-6 * edges.peak)
        differs = (edge_strength.contrast(net, chips[:, 0]) > threshold) != (edges.values > threshold)
        wrong = (differs & (np.abs(edges.values - threshold) >= slack)).sum(axis=1)
        return np.asarray(wrong <= self.share * net.size)


@dataclass(frozen=True)
class Within:
    """A chip works if no state differs from the ideal array's by more than `tolerance` times its peak."""

    tolerance: float

    def __post_init__(self) -> None:
        not_negative(self.tolerance, "Within.tolerance")

    def judge(self, net: Network, ideal: Array, chips: Array) -> Array:
        """As `SameEdges.judge`."""
        return deviation(ideal, chips) <= self.tolerance


#: A function gets a chip's state and the ideal array's, and says whether the chip works.
Criterion: TypeAlias = SameEdges | Within | Callable[[Array, Array], bool]


def passes(criterion: Criterion, net: Network, ideal: Array, chips: Array) -> Array:
    """Whether each of the packed states in `chips` meets `criterion`."""
    if isinstance(criterion, SameEdges | Within):
        return criterion.judge(net, ideal, chips)
    reference = net.unpack(ideal.copy())
    passed = np.array([criterion(state, reference) for state in net.unpack(chips.copy())])
    if passed.shape != (len(chips),) or passed.dtype != bool:
        raise ValueError(f"criterion: must return one True or False for a chip, got {passed[0]!r:.60}")
    return passed


def deviation(ideal: Array, chips: Array) -> Array:
    """Each chip's largest difference from the ideal array, divided by the ideal's peak unless that is 0."""
    peak = np.abs(ideal).max(axis=1)
    return np.asarray((np.abs(chips - ideal).max(axis=2) / np.where(peak, peak, 1)).max(axis=1))


class Statistics(NamedTuple):
    """Running statistics of some chips. Checkpoints store the fields in this order.

    `mean` and `squares` (the sum of squared differences from it) are packed, and cover the `settled` chips.
    """

    settled: int
    mean: Array
    squares: Array
    passed: int
    unsettled: Counter[str]
    failed: list[int]
    #: The worst chip: whether it failed, its `deviation`, and minus its number, so that the first wins a tie.
    worst: tuple[bool, float, int]

    def merged(self, later: "Statistics") -> "Statistics":
        """The statistics of both sets of chips together (Chan, Golub and LeVeque 1979)."""
        settled, gap = self.settled + later.settled, later.mean - self.mean
        share = later.settled / max(settled, 1)
        return Statistics(
            settled,
            self.mean + gap * share,
            self.squares + later.squares + gap**2 * (self.settled * share),
            self.passed + later.passed,
            self.unsettled + later.unsettled,
            (self.failed + later.failed)[:MAX_LISTED],
            max(self.worst, later.worst),
        )


#: The statistics of consecutive groups of batches, each with the number of batches in its group.
Partials: TypeAlias = tuple[tuple[int, Statistics], ...]


def add_partial(partials: Partials, batches: int, statistics: Statistics) -> Partials:
    """Append the `statistics` of the next `batches` to `partials`, and merge groups of equal size.

    Rounding depends on the order of merging. Here the batches' numbers fix that order, so a worker can merge
    any range from `in_spans` by itself, and the result is the same to the last bit.
    """
    while partials and (partials[-1][0] == batches or batches >= MAX_SPAN):
        (before, earlier), partials = partials[-1], partials[:-1]
        batches, statistics = before + batches, earlier.merged(statistics)
    return (*partials, (batches, statistics))


@dataclass(frozen=True, eq=False)
class Experiment:
    """How every chip of a study is simulated. `x0` and the values of `history` are packed."""

    input: Input
    x0: Array | None
    t_end: float | None
    options: dict[str, Any]
    ngspice: bool = False
    history: Callable[[float], Array] | None = None
    #: Whether the chips have a converter, and so are judged by their outputs.
    converted: bool = False

    def solve(self, net: Network, chips: Network, circuit: "Design | Network | None" = None) -> Array:
        """The packed end state of each of `chips`, which are copies of `net` side by side.

        A `circuit` is the one chip's design or characterised network, and is run in its place.
        """
        count = chips.size // net.size
        given, tile = self.input, functools.partial(tiled, net, chips.shape, name="input")
        input: Input
        if isinstance(given, Frames):
            input = Frames(given.t, [tile(frame) for frame in given.values], given.interpolation)
        elif isinstance(given, Signal):
            input = given.mapped(tile)
        else:
            input = (lambda t: tile(given(t))) if callable(given) else tile(given)
        # States are measured from the ideal array's rest, so a shifted resting potential counts as an error.
        rest = _rest(net)

        def for_all(x: Array) -> Array:
            return chips.unpack(np.tile(x + rest, count) - _rest(chips))

        x0, history = None if self.x0 is None else for_all(self.x0), self.history
        options = dict(self.options)
        if history:
            options["history"] = lambda t: for_all(history(t))
        if self.t_end is None:
            state = settle(chips, input, x0=x0, **options).state
        else:
            run: Any = simulate
            if self.ngspice:
                from cnnsim.spice import simulate as run
            found = run(circuit or chips, input, self.t_end, x0=x0, t_eval=[self.t_end], **options)
            state = with_output(net, found.state[0], found.output[0]) if self.converted else found.state[0]
        # A characterised cell has internal states after those of `net`.
        return np.asarray(np.moveaxis(state.reshape(count, net.size, -1), 2, 1)[:, : len(rest)] - rest)


def _rest(net: Network) -> Array:
    return np.array([np.broadcast_to(level, net.size) for level in net.rest])


@dataclass(frozen=True, eq=False)
class Batches:
    """Simulates the chips in a range of chip numbers. Chip k has the seed ``(seed, k)``."""

    process: Process
    experiment: Experiment
    seed: int
    ideal: Array
    criterion: Criterion
    #: The number of chips in a batch.
    size: int
    lot: "DesignChips | None" = None

    def span(self, batches: range) -> Statistics:
        """The statistics of a range of batches from `in_spans`."""
        partials: Partials = ()
        for k in batches:
            partials = add_partial(partials, 1, self(range(k * self.size, (k + 1) * self.size)))
        return partials[0][1]

    def __call__(self, numbers: range) -> Statistics:
        net, seeds = self.process.net, [(self.seed, k) for k in numbers]
        try:
            joined = side_by_side(self.process, seeds)
            circuit = self.lot.circuit(joined, seeds[0]) if self.lot else None
            chips = self.experiment.solve(net, joined, circuit)
        except NgspiceMissing:
            raise
        except SimulationError as error:
            if len(numbers) > 1:
                return functools.reduce(Statistics.merged, (self(range(k, k + 1)) for k in numbers))
            reason = getattr(error, "reason", "left the tables" if self.lot else "diverges")
            reason = "ngspice failed" if self.experiment.ngspice else reason
            zero = np.zeros_like(self.ideal)
            return Statistics(0, zero, zero, 0, Counter([reason]), [*numbers], (True, np.inf, -numbers[0]))
        fails = ~passes(self.criterion, net, self.ideal, chips)
        ranks = zip(fails.tolist(), deviation(self.ideal, chips).tolist(), (-k for k in numbers), strict=True)
        mean, failed = chips.mean(axis=0), [numbers[k] for k in np.flatnonzero(fails)]
        squares, passed = np.square(chips - mean).sum(axis=0), len(numbers) - len(failed)
        return Statistics(len(numbers), mean, squares, passed, Counter(), failed[:MAX_LISTED], max(ranks))
