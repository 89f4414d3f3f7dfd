"""When a chip counts as working.

Solves and judges a batch of chips, and sums it up.
"""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from cnnsim.analysis import edge_strength
from cnnsim.errors import NgspiceMissing, SimulationError
from cnnsim.hardware.chips import Process, share, side_by_side
from cnnsim.model.inputs import Frames, Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.parallel.executors import LONGEST
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate

# Where the ideal array has no edge to set a threshold, a step of this share of its peak counts as one.
_FALSE_EDGE = 0.1


@dataclass(frozen=True)
class SameEdges:
    """A chip works if its edge map, or for Chua-Yang cells the sign of its output, is the ideal array's.

    Parameters
    ----------
    margin
        Cells whose ideal edge strength is within this share of the threshold may go either way. A
        photograph has cells at any distance from it, so with no margin no chip would pass.
    share
        The share of all cells that may be wrong besides.
    """

    margin: float = 0.25
    share: float = 0.0

    def __post_init__(self) -> None:
        share(self.margin, "SameEdges.margin")
        share(self.share, "SameEdges.share")

    def judge(self, net: Network, ideal: Array, chips: Array) -> Array:
        """For packed states, one after another, whether each works."""
        wanted = edge_strength.strength(net, ideal)
        if not net.cell.binary and not (wanted.values > wanted.threshold).any():
            wanted = wanted._replace(threshold=_FALSE_EDGE * wanted.peak)
        slack = max(self.margin * wanted.threshold, 1e-6 * wanted.peak)
        differs = (edge_strength.contrast(net, chips[:, 0]) > wanted.threshold) != (
            wanted.values > wanted.threshold
        )
        wrong = (differs & (np.abs(wanted.values - wanted.threshold) >= slack)).sum(axis=1)
        return np.asarray(wrong <= self.share * net.size)


@dataclass(frozen=True)
class Within:
    """A chip works if no state is further from the ideal array's than `tolerance` times its peak."""

    tolerance: float

    def __post_init__(self) -> None:
        share(self.tolerance, "Within.tolerance", np.inf)

    def judge(self, net: Network, ideal: Array, chips: Array) -> Array:
        """As `SameEdges.judge`."""
        return deviation(ideal, chips) <= self.tolerance


#: A function gets a chip's state and the ideal array's, and says whether the chip works.
Criterion: TypeAlias = SameEdges | Within | Callable[[Array, Array], bool]


def judge(criterion: Criterion, net: Network, ideal: Array, chips: Array) -> Array:
    """For packed states, one after another, whether each meets `criterion`."""
    if isinstance(criterion, SameEdges | Within):
        return criterion.judge(net, ideal, chips)
    wanted = net.unpack(ideal.copy())
    verdicts = np.array([criterion(state, wanted) for state in net.unpack(chips.copy())])
    if verdicts.shape != (len(chips),) or verdicts.dtype != bool:
        raise ValueError(f"criterion: must return one True or False for a chip, got {verdicts[0]!r:.60}")
    return verdicts


def deviation(ideal: Array, chips: Array) -> Array:
    """Each chip's largest distance from the ideal array, over the ideal's peak if it has one."""
    peak = np.abs(ideal).max(axis=1)
    return np.asarray((np.abs(chips - ideal).max(axis=2) / np.where(peak, peak, 1)).max(axis=1))


if TYPE_CHECKING:
    from cnnsim.hardware.designs import Lot
    from cnnsim.spice import Design

#: How many failed chips are listed by seed.
LISTED = 100


class Tally(NamedTuple):
    """Sums over some chips. `mean` and `squares` (of distances from it) cover the `settled` ones, packed."""

    settled: int
    mean: Array
    squares: Array
    passed: int
    unsettled: Counter[str]
    failed: list[int]
    #: Whether it failed, how far it is from the ideal array, and its number, negated.
    worst: tuple[bool, float, int]

    def merged(self, later: "Tally") -> "Tally":
        """The sums over both (Chan, Golub and LeVeque 1979)."""
        settled, gap = self.settled + later.settled, later.mean - self.mean
        share = later.settled / max(settled, 1)
        return Tally(
            settled,
            self.mean + gap * share,
            self.squares + later.squares + gap**2 * (self.settled * share),
            self.passed + later.passed,
            self.unsettled + later.unsettled,
            (self.failed + later.failed)[:LISTED],
            max(self.worst, later.worst),
        )


#: Tallies of consecutive batches, each with its number of batches.
Sums: TypeAlias = tuple[tuple[int, Tally], ...]


def added(sums: Sums, batches: int, tally: Tally) -> Sums:
    """`sums` and the next `batches`, merged in pairs.

    Rounding depends on the order of merging. This order is fixed by the batches' numbers, so a worker can
    merge any of the spans of `in_spans` by itself and not change a bit of the result.
    """
    while sums and (sums[-1][0] == batches or batches >= LONGEST):
        (before, earlier), sums = sums[-1], sums[:-1]
        batches, tally = before + batches, earlier.merged(tally)
    return (*sums, (batches, tally))


@dataclass(frozen=True, eq=False)
class Experiment:
    """What every chip of a study goes through. `x0` is packed."""

    input: Input
    x0: Array | None
    t_end: float | None
    options: dict[str, Any]
    ngspice: bool = False

    def reason(self, error: SimulationError) -> str:
        """Why a chip gave no state. An error that is not the chip's is raised."""
        if not self.ngspice:
            return str(getattr(error, "reason", "diverges"))
        if isinstance(error, NgspiceMissing):
            raise error
        return "ngspice failed"

    def solve(self, net: Network, chips: Network, design: "Design | None" = None) -> Array:
        """The packed end state of each of `chips`, which are copies of `net` side by side.

        If there is a `design`, it is the circuit of the one chip, and is run in its place.
        """
        count = chips.size // net.size

        def each(value: Any) -> Array:
            flat = net.per_cell(value, "input")
            return chips.shaped(np.tile(flat, count)) if flat.ndim else flat

        given = self.input
        input: Input
        if isinstance(given, Frames):
            input = Frames(given.t, [each(frame) for frame in given.values], given.interpolation)
        else:
            input = (lambda t: each(given(t))) if callable(given) else each(given)
        # All are measured from the ideal rest, so that a shifted resting potential counts as an error.
        rest = _rest(net)
        x0 = None if self.x0 is None else chips.unpack(np.tile(self.x0 + rest, count) - _rest(chips))
        if self.t_end is None:
            state = settle(chips, input, x0=x0, **self.options).state
        else:
            run: Any = simulate
            if self.ngspice:
                from cnnsim.spice import simulate as run
            state = run(design or chips, input, self.t_end, x0=x0, t_eval=[self.t_end], **self.options).state[
                0
            ]
        return np.asarray(np.moveaxis(state.reshape(count, net.size, -1), 2, 1) - rest)


def _rest(net: Network) -> Array:
    return np.array([np.broadcast_to(level, net.size) for level in net.rest])


@dataclass(frozen=True, eq=False)
class Batches:
    """Call it with a range of chip numbers; chip k has the seed ``(seed, k)``."""

    process: Process
    experiment: Experiment
    seed: int
    ideal: Array
    criterion: Criterion
    #: The chips in a batch.
    size: int
    lot: "Lot | None" = None

    def span(self, batches: range) -> Tally:
        """The sums over one span of `in_spans`."""
        sums: Sums = ()
        for k in batches:
            sums = added(sums, 1, self(range(k * self.size, (k + 1) * self.size)))
        return sums[0][1]

    def __call__(self, numbers: range) -> Tally:
        net, seeds = self.process.net, [(self.seed, k) for k in numbers]
        try:
            made = side_by_side(self.process, seeds)
            chips = self.experiment.solve(net, made, self.lot.chip(made, seeds[0]) if self.lot else None)
        except SimulationError as error:
            if len(numbers) > 1:
                return functools.reduce(Tally.merged, (self(range(k, k + 1)) for k in numbers))
            nothing, reason = np.zeros_like(self.ideal), self.experiment.reason(error)
            return Tally(0, nothing, nothing, 0, Counter([reason]), [*numbers], (True, np.inf, -numbers[0]))
        fails = ~judge(self.criterion, net, self.ideal, chips)
        ranks = zip(fails.tolist(), deviation(self.ideal, chips).tolist(), (-k for k in numbers), strict=True)
        mean, failed = chips.mean(axis=0), [numbers[k] for k in np.flatnonzero(fails)]
        squares = np.square(chips - mean).sum(axis=0)
        return Tally(
            len(numbers), mean, squares, len(numbers) - len(failed), Counter(), failed[:LISTED], max(ranks)
        )
