"""A netlist with its transient analysis: print it, run it, and convert the results to the network's units."""

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.parallel.executors import Workers, in_order
from cnnsim.solvers.results import Axes, Run, Stats
from cnnsim.solvers.simulate import frame_times
from cnnsim.spice import ngspice
from cnnsim.spice.ngspice import check_size
from cnnsim.spice.periphery import Adc
from cnnsim.spice.printer import Circuit, Element, Value, netlist_text, pwl
from cnnsim.spice.scaling import Scaling
from cnnsim.spice.wiring import labels

TIMEOUT = 600.0


class Metered(NamedTuple):
    """A `run`, the `watts` that each cell draws at each of its times, and each cell's total `joules`."""

    run: Run
    watts: Array
    joules: Array


class Readout(NamedTuple):
    """The vectors from which a transient's states are read, their volts at time 0, and the conversion."""

    vectors: Sequence[str]
    start: Array
    to_state: Callable[[Array], Array]


def _sampled(transient: tuple[Any, ...], times: Array, start: Array) -> tuple[Array, int]:
    """Run ngspice, and return only the probes at `times` and the number of steps, which is less to send."""
    result = ngspice.transient(*transient)
    return result.at(times, transient[1], start), len(result.sweep)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Deck:
    """A netlist, as `spice.netlist` returns it. ``str(deck)`` is the text that ngspice runs.

    Attributes
    ----------
    options
        The ``.options`` of the analysis. Changes to them show in the text and in the run.
    probes
        The ngspice vector of each state, in the order of a packed state; `to_state` converts their values.
    inputs
        For each cell, the name of its input source and that source's volts or amperes for one unit of input.
        Empty if the cell has no input.
    scaling
        Its ``seconds`` and ``volts`` are the circuit's for one unit of the network's time and state.
    """

    #: The circuit as plain data. It does not show changes that were made through `circuit`.
    description: Circuit
    options: dict[str, float | str]
    probes: Sequence[str]
    inputs: Sequence[tuple[str, float]]
    #: The supplies, if each cell has meters on them.
    supplies: Sequence[str] | None
    scaling: Scaling
    net: Network
    t_end: float
    #: The packed state at time 0.
    x0: Array
    #: The volts at time 0 of the nodes that hold the state.
    starts: dict[str, float]
    #: Whether the other nodes start at 0 V, rather than at their operating point for the `starts`.
    uic: bool
    #: How to read a transient, if not from the `probes`.
    readout: Readout | None = None
    #: The converter at each cell's output, if the design has one.
    adc: Adc | None = None
    #: The seconds of the shortest piece of delay line.
    shortest_line: float = np.inf

    @property
    def output(self) -> Callable[[Array], Array]:
        """The function from the network's states to the circuit's output, after any converter."""
        return functools.partial(self.adc.output, self.net) if self.adc else self.net.output

    @property
    def circuit(self) -> Any:
        """The PySpice ``Circuit``. Changes to it show in the text and in the run."""
        return self.description.pyspice

    def to_state(self, values: Array) -> Array:
        """Convert volts of the `probes`, along the last axis, to packed states in the network's units."""
        return values.reshape(*values.shape[:-1], *self.x0.shape) / self.scaling.volts

    def run(self, t_eval: ArrayLike | None = None, *, timeout: float | None = TIMEOUT) -> Run:
        """Run ngspice, and return the states at the times `t_eval` in the network's units.

        Raises `SimulationError` if ngspice fails or takes more than `timeout` seconds (None for no limit).
        """
        job, read = self.job(t_eval, timeout)
        return read(job())

    def power(self, t_eval: ArrayLike | None = None, *, timeout: float | None = TIMEOUT) -> Metered:
        """Like `run`, but also measure the power from the supplies. The netlist needs ``metered=True``.

        The power of the virtual cells is divided equally among the cells.
        """
        if not self.supplies:
            raise ValueError("power: needs a circuit with supplies, and its netlist made with metered=True")
        net, seconds = self.net, self.scaling.seconds
        job, read = self.job(t_eval, timeout)
        transient, times, start = job.args
        result = ngspice.transient(*transient)
        watts = np.zeros((len(result.sweep), net.size))
        for name in self.supplies:
            volts, total, amperes = np.split(result.vectors(self._meters(name)), [1, 2], axis=1)
            watts += volts * (amperes - (total + amperes.sum(axis=1, keepdims=True)) / net.size)
        run = read((result.at(times, transient[1], start), len(result.sweep)))
        sampled = np.column_stack([np.interp(run.t * seconds, result.sweep, cell) for cell in watts.T])
        joules = np.reshape(np.trapezoid(watts, result.sweep, axis=0), net.shape)
        return Metered(run, sampled.reshape(-1, *net.shape), joules)

    def job(self, t_eval: ArrayLike | None, timeout: float | None) -> tuple[Any, Callable[[Any], Run]]:
        """A picklable call that runs ngspice, and the function that turns its result into a `Run`."""
        net, seconds, volts = self.net, self.scaling.seconds, self.scaling.volts
        check_size(net)
        times = frame_times(net, self.t_end, t_eval)
        timeout = None if timeout is None else positive(timeout, "timeout")

        vectors, start, to_state = self.readout or (self.probes, self.x0.ravel() * volts, self.to_state)

        output = self.output

        def read(result: tuple[Array, int]) -> Run:
            frames, stats = to_state(result[0]), Stats("ngspice", steps=result[1])
            frames[times == 0] = self.x0
            return Run(t=times, state=net.unpack(frames), source=output, stats=stats, axes=Axes.of(net))

        transient = (str(self), vectors, self.t_end * seconds, timeout)
        return functools.partial(_sampled, transient, times * seconds, start), read

    def save(self, path: PathLike) -> None:
        """Write the netlist to the file `path`, which ``ngspice -b`` can run."""
        with replacing(path) as temporary:
            temporary.write_text(str(self), encoding="utf-8")

    def __str__(self) -> str:
        stop, fastest = self.t_end * self.scaling.seconds, self.scaling.fastest * self.scaling.seconds
        # ngspice's shortest step is 1e-11 of its longest, so that must not be far above the fastest time.
        # A delay line extrapolates, with no error control, in a step that is longer than its delay.
        longest = f"{min(np.clip(100 * fastest, stop / 10_000, stop / 100), self.shortest_line / 2):.3g}"
        first = float(f"{max(1e-3 * fastest, 1e-10 * stop):.1g}")
        transient: list[Value] = ["tran", longest, f"{stop:.15g}", 0, longest, *["uic"] * self.uic]
        printed = dict.fromkeys(self.probes[k] for k in np.linspace(0, self.net.size - 1, 3, dtype=int))
        return netlist_text(
            self.description,
            [transient, ["print", "tran", *printed]],
            # This is the default of a build with XSPICE. Others merge corners within 5e-5 of the longest
            # step, and so drop short pulses (ngspice's dctran.c).
            {"minbreak": 1e-10 * float(longest), **self.options},
            notes=["ngspice does not check the error of its first step, so this corner keeps it short."],
            extra=[Element("Vfirststep", "firststep 0", pwl([0, first], [0, 0]))],
            initial={node: volts for node, volts in self.starts.items() if volts or not self.uic},
            saved=[
                *self.probes,
                *(f"v(adc_{cell})" for cell in (labels(self.net) if self.adc else ())),
                *(self.readout.vectors if self.readout else ()),
                *(vector for name in self.supplies or () for vector in self._meters(name)),
            ],
        )

    def _meters(self, supply: str) -> list[str]:
        """The vectors of a supply's voltage, of its whole current, and of each cell's current."""
        return [f"v({supply})", f"i(v{supply})", *(f"i(v{supply}_{cell})" for cell in labels(self.net))]

    def __repr__(self) -> str:
        return f"Deck({self.net!r}, t_end={self.t_end:g})"


def run_all(
    decks: Iterable[Deck],
    t_eval: ArrayLike | None = None,
    *,
    timeout: float | None = TIMEOUT,
    executor: Workers = None,
) -> list[Run]:
    """Run many decks in parallel, and return their runs in order. The first failure raises.

    Parameters
    ----------
    t_eval, timeout
        As for `Deck.run`; the time limit applies to each deck.
    executor
        A `concurrent.futures` executor or a ``dask.distributed.Client``; by default this machine's cores.
    """
    readers: collections.deque[Callable[[Any], Run]] = collections.deque()

    def jobs() -> Iterator[Any]:
        for deck in decks:
            if not isinstance(deck, Deck):
                raise ValueError(f"decks: expected what spice.netlist returns, got {deck!r:.60}")
            job, read = deck.job(t_eval, timeout)
            readers.append(read)
            yield job

    return [readers.popleft()(result) for result in in_order(operator.call, jobs(), executor)]
