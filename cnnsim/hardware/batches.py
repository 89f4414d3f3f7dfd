"""Solves and judges a batch of chips, and sums it up."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from cnnsim.errors import NgspiceMissing, SimulationError
from cnnsim.hardware import criteria
from cnnsim.hardware.chips import side_by_side
from cnnsim.hardware.process import Process
from cnnsim.model.inputs import Frames, Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.parallel.executors import LONGEST
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate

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
    criterion: criteria.Criterion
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
        fails = ~criteria.judge(self.criterion, net, self.ideal, chips)
        ranks = zip(
            fails.tolist(), criteria.deviation(self.ideal, chips).tolist(), (-k for k in numbers), strict=True
        )
        mean, failed = chips.mean(axis=0), [numbers[k] for k in np.flatnonzero(fails)]
        squares = np.square(chips - mean).sum(axis=0)
        return Tally(
            len(numbers), mean, squares, len(numbers) - len(failed), Counter(), failed[:LISTED], max(ranks)
        )
