"""Monte Carlo studies of many chips."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from cnnsim.errors import NotSettled
from cnnsim.hardware.batches import Batches, Criterion, Experiment, SameEdges, Statistics, Within, add_partial
from cnnsim.hardware.checkpoints import Checkpoint
from cnnsim.hardware.chips import Pelgrom, Process, fabricate
from cnnsim.hardware.delayed_sums import packed_history
from cnnsim.io.atomic import PathLike
from cnnsim.io.parsing import known
from cnnsim.model.inputs import Input
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, positive
from cnnsim.parallel.executors import Workers, check_executor, in_order, in_spans, serial_blas

if TYPE_CHECKING:
    from cnnsim.hardware.design_chips import DesignChips
    from cnnsim.spice import Design

RUNS = 1000
# A batch has at most this many cells, so that it fits in the processor's cache, and this many chips.
_BATCH_CELLS, _BATCH_CHIPS = 32768, 512
# The tables of a characterised design are accurate to about 0.1%, so they need no tighter tolerance.
_RTOL, _TABLES_RTOL = 1e-6, 1e-4
_NGSPICE_OPTIONS = ("circuit", "models", "full_scale", "check_range", "timeout")


@dataclass(frozen=True, eq=False, repr=False)
class MonteCarlo:
    """The result of `monte_carlo`: of `runs` chips, `passed` met the criterion.

    Attributes
    ----------
    mean, std
        The mean and standard deviation of each cell's state over the chips that settled; ``None`` if too
        few settled.
    unsettled
        How many chips did not settle, by the reason. They count as failures.
    failed_seeds
        The seeds of the first hundred failures, for `fabricate`.
    worst_seed, worst_deviation
        The seed of the chip that is furthest from the `ideal` state, among the failures if there are any,
        and its distance divided by the ideal's peak. The distance is infinite if the chip did not settle.
    """

    net: Network
    flaws: dict[str, Any]
    runs: int
    passed: int
    ideal: Array
    mean: Array | None
    std: Array | None
    unsettled: dict[str, int]
    failed_seeds: list[tuple[int, int]]
    worst_seed: tuple[int, int]
    worst_deviation: float
    _lot: "DesignChips | None" = None

    @property
    def yield_(self) -> float:
        """The share of the chips that work."""
        return self.passed / self.runs

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The exact (Clopper-Pearson) confidence interval of the yield."""
        if positive(confidence, "confidence") >= 1:
            raise ValueError(f"confidence: must lie between 0 and 1, got {confidence:g}")
        tail, failed = (1 - confidence) / 2, self.runs - self.passed
        low = float(betaincinv(self.passed, failed + 1, tail)) if self.passed else 0.0
        return low, float(betaincinv(self.passed + 1, failed, 1 - tail)) if failed else 1.0

    def worst_chip(self) -> "Network | Design":
        """The chip of `worst_seed`: a `Design` for a design or with device mismatch, else a `Network`."""
        chip = fabricate(self.net, seed=self.worst_seed, **self.flaws)
        return self._lot.chip(chip, self.worst_seed) if self._lot else chip

    def plot(self) -> Any:
        """A Matplotlib figure of the first state's mean and spread."""
        from cnnsim.plot.hardware import spread_figure

        if self.mean is None or self.std is None:
            raise ValueError("plot: fewer than two chips settled, so there is no spread to show")
        mean, std = (part.reshape(*self.net.topology.layout, -1)[..., 0] for part in (self.mean, self.std))
        return spread_figure(mean, std, self._headline(), self.net.cell.physical)

    def _headline(self) -> str:
        low, high = self.interval()
        return f"yield {self.yield_:.1%} ({low:.1%} to {high:.1%}) of {self.runs:,} chips"

    def __repr__(self) -> str:
        unsettled = "".join(f", {reason}: {number:,}" for reason, number in self.unsettled.items())
        return f"MonteCarlo({self._headline()}{unsettled}, worst_seed={self.worst_seed})"


def monte_carlo(
    net: "Network | Design",
    input: Input,
    mismatch: Mapping[str, float | Pelgrom] | None = None,
    *,
    runs: int = RUNS,
    seed: int = 0,
    criterion: Criterion | None = None,
    x0: ArrayLike | None = None,
    history: Callable[[float], ArrayLike] | None = None,
    t_end: float | None = None,
    t_max: float | None = None,
    rtol: float | None = None,
    simulator: str | None = None,
    executor: Workers = None,
    checkpoint: PathLike | None = None,
    progress: Callable[[float], None] | None = None,
    **flaws: Any,
) -> MonteCarlo:
    """Fabricate `runs` chips, settle each (or run it to `t_end`), and compare it with the ideal array.

    Chip k is ``fabricate(net, mismatch, seed=(seed, k), **flaws)``. Memory does not grow with `runs`, and
    the result does not depend on the `executor`.

    Parameters
    ----------
    net
        A network, or a `spice.Design`. Chip k of a design is ``design.at(seed=(seed, k))``, with any flaws on
        top. Its ideal array is the design itself at typical conditions, without mismatch, rails, dark current
        or converter. With a converter, the output takes the place of the first state in all results.
    mismatch, **flaws
        As for `fabricate`.
    criterion
        `SameEdges` (the default), `Within`, or ``f(state, ideal)`` that returns whether a chip works.
    x0, t_max, rtol
        As for `cnnsim.settle`. `t_max` only limits the search; to require an answer by a time, use `t_end`.
        `rtol` is 1e-6 by default, and 1e-4 for a design.
    history
        The past of every chip of a network, as a function of t ≤ 0; see `cnnsim.simulate`. It needs `t_end`.
    t_end
        Compare the states at this time, and not at rest. For a design, the default is three times the ideal
        array's settling time.
    simulator
        ``"cnnsim"``, the default, runs the chips of a design on the tables of `spice.characterise`, which are
        measured once. A chip that leaves the tables counts as a failure, and is listed in `unsettled`.
        ``"ngspice"`` runs each chip's netlist to `t_end`, and takes ``circuit``, ``models``, ``full_scale``,
        ``check_range`` and ``timeout`` as `cnnsim.spice.simulate` does. All chips have the sizes of one
        circuit, and the device mismatch of its models if they have any. It is the default for a design
        with `mismatch` or other flaws on top, because those change the parts that the tables describe.
    executor
        A `concurrent.futures` executor or a ``dask.distributed.Client``; by default this machine's cores.
    checkpoint
        A file that stores the progress. The same call resumes from it, and so does one with more `runs`.
    progress
        Called with the share of the chips that is done.

    Raises
    ------
    NotSettled
        If the ideal array does not settle. A chip that does not settle counts as a failure instead.
    """
    check_executor(executor)
    design = None
    if not isinstance(net, Network):
        from cnnsim.spice.designs import network_of

        design, net = net, network_of(net)
    circuit = {name: value for name in _NGSPICE_OPTIONS if (value := flaws.pop(name, ...)) is not ...}
    if unknown := flaws.keys() - Process.__dataclass_fields__.keys() - {"net"}:
        raise ValueError(f"monte_carlo: {unknown.pop()!r} is no argument of monte_carlo or of fabricate")
    criterion = SameEdges() if criterion is None else criterion
    if isinstance(criterion, type) or not (isinstance(criterion, SameEdges | Within) or callable(criterion)):
        raise ValueError(f"criterion: expected SameEdges(), Within(0.05) or a function, got {criterion!r}")
    if (design or t_end is not None) and t_max is not None:
        raise ValueError("t_max: applies only to settling, so leave it out with t_end or a design")
    if net.varies and t_end is None:
        raise ValueError(
            "t_end: the network varies in time, so it has no steady state; give a time to compare"
        )
    if history is not None and (t_end is None or design or circuit.get("circuit") is not None):
        raise ValueError("history: needs t_end, and a network without a transistor circuit")
    flaws = {name: value for name, value in (flaws | {"mismatch": mismatch}).items() if value is not None}
    runs, seed, process = count(runs, "runs", 1), count(seed, "seed"), Process(net, **flaws)
    ngspice = _uses_ngspice(simulator, design, process)
    if circuit and not ngspice:
        raise ValueError(f"{next(iter(circuit))}: needs simulator='ngspice'")
    if ngspice and not design and t_end is None:
        raise ValueError("t_end: ngspice runs a transient of each chip; give its length")
    rtol = (_TABLES_RTOL if design else _RTOL) if rtol is None else rtol
    options = {"rtol": rtol} | ({} if t_max is None else {"t_max": t_max})
    start = None if x0 is None else net.pack(x0)
    # Making one chip checks the flaws early, and derives the flawed equation before the threads need it.
    fabricate(net, seed=0, **flaws)
    lot = None
    if design or circuit.get("circuit") is not None:
        from cnnsim.hardware.design_chips import prepare_design

        lot, t_end, circuit = prepare_design(design, process, input, t_end, x0, circuit)
    past, converted = packed_history(net, history), bool(design and design.adc)
    experiment = Experiment(input, start, t_end, circuit if ngspice else options, ngspice, past, converted)
    size = 1 if ngspice or design else min(max(1, _BATCH_CELLS // net.size), _BATCH_CHIPS)
    study = {"kind": "monte carlo", "network": net, "input": input, "flaws": flaws, "seed": seed, "x0": start}
    study |= {"criterion": criterion, "t_end": t_end, "options": (experiment.options, size)}
    study |= {"history": history} if history else {}
    # Stored checkpoints include this empty list in their fingerprint.
    saved = Checkpoint(
        checkpoint, study | {"simulator": (ngspice, [])} | ({"design": lot[:3]} if lot else {})
    )
    lot = lot and lot.measured(x0, ngspice)
    try:
        with serial_blas:
            (ideal,) = experiment.solve(net, net, lot.reference(x0) if lot else None)
    except NotSettled as error:
        raise NotSettled(f"before any mismatch, {error}", error.reason, error.period) from error
    batches = Batches(process, experiment, seed, ideal, criterion, size, lot)
    total = _run_batches(batches, runs, executor, saved, progress or (lambda _: None))
    spread = np.sqrt(total.squares / max(total.settled - 1, 1)).T.reshape(net.unpack(ideal.copy()).shape)
    return MonteCarlo(
        net=net,
        flaws=flaws,
        runs=runs,
        passed=total.passed,
        ideal=net.unpack(ideal.copy()),
        mean=net.unpack(total.mean) if total.settled else None,
        std=spread if total.settled > 1 else None,
        unsettled=dict(total.unsettled),
        failed_seeds=[(seed, k) for k in total.failed],
        worst_seed=(seed, -total.worst[2]),
        worst_deviation=total.worst[1],
        _lot=lot._replace(tables=None) if lot and (design or lot.mismatch) else None,
    )


def _uses_ngspice(simulator: str | None, design: "Design | None", process: Process) -> bool:
    """Whether the chips run in ngspice. Raises if the chosen simulator cannot run them."""
    needed = bool(design and process.draw([0]))
    if simulator is None:
        simulator = "ngspice" if needed else "cnnsim"
    ngspice = known(simulator, ("cnnsim", "ngspice"), "simulator") == "ngspice"
    if needed and not ngspice:
        raise ValueError(
            "simulator: only 'ngspice' adds flaws to a design, since the tables hold only the devices' own "
            "mismatch; leave out the simulator or the flaws"
        )
    if ngspice:
        from cnnsim.spice.ngspice import check_size

        check_size(process.net)
    return ngspice


def _run_batches(
    batches: Batches, runs: int, executor: Workers, saved: Checkpoint, progress: Callable[[float], None]
) -> Statistics:
    """Run all chips. Only whole batches are saved, so that a longer study can resume from a shorter one."""
    stored = ((n, Statistics(*fields)) for n, fields in saved.state or ())
    partials = tuple((n, s._replace(unsettled=Counter(s.unsettled))) for n, s in stored)
    size, done = batches.size, sum(n for n, _ in partials)
    if done * size > runs:
        raise ValueError(
            f"runs: the checkpoint already sums {done * size:,} chips, which is more than {runs:,}; "
            "ask for as many or more, or name another file"
        )
    large = 2 * batches.process.net.size > _BATCH_CELLS and not batches.experiment.ngspice
    with (
        contextlib.closing(in_spans(batches.span, range(done, runs // size), executor, large)) as spans,
        saved,
    ):
        for span, statistics in spans:
            saved.keep(partials := add_partial(partials, len(span), statistics))
            progress(span.stop * size / runs)
        if not partials:
            saved.keep(partials)
    parts = [statistics for _, statistics in partials]
    if rest := range(runs - runs % size, runs):
        parts += in_order(batches, [rest], executor)
    if rest or done * size == runs:
        progress(1.0)
    return functools.reduce(Statistics.merged, parts)
