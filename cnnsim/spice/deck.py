"""A circuit with its transient analysis, and the way back from volts to the network's units.

Many decks at once.
"""

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.parallel.executors import Workers, in_order
from cnnsim.solvers.results import Axes, Run, Stats
from cnnsim.solvers.times import frame_times
from cnnsim.spice import ngspice
from cnnsim.spice.behavioural import Scaling
from cnnsim.spice.ngspice import check_size
from cnnsim.spice.printer import comments, continued, number, plain

TIMEOUT = 600.0
_PRINTED = 3

#: A controlled source: its name, the node it feeds, the node it hears, and its siemens.
Weight: TypeAlias = tuple[str, str, str, float]


def labels(net: Network) -> list[str]:
    """What ends the names of each cell's nodes and elements."""
    return ["_".join(map(str, index)) for index in np.ndindex(net.shape)]


class Metered(NamedTuple):
    """A `run`, each cell's `watts` from the supplies at its times, and each cell's `joules` up to the end."""

    run: Run
    watts: Array
    joules: Array


def _sampled(transient: tuple[Any, ...], times: Array, start: Array) -> tuple[Array, int]:
    result = ngspice.transient(*transient)
    return result.at(times, transient[1], start), len(result.t)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Deck:
    """A netlist; ``str(deck)`` is the text that ngspice runs.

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

    _circuit: Any
    #: Most elements are weights, and PySpice takes 20 times as long over one as its line of text does.
    #: So they join the circuit only when someone asks for it.
    _weights: list[Weight]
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
    #: Whether every other node starts at 0, rather than at the operating point that `starts` leave it.
    uic: bool

    @property
    def circuit(self) -> Any:
        """The PySpice ``Circuit``. Changes to it show in the text and in the run."""
        for name, into, sender, siemens in self._weights:
            self._circuit.VCCS(name, 0, into, sender, 0, siemens)
        self._weights.clear()
        return self._circuit

    def to_state(self, values: Array) -> Array:
        """Values of the `probes`, along the last axis, as packed states. The map is affine."""
        return values.reshape(*values.shape[:-1], *self.x0.shape) / self.scaling.volts

    def run(self, t_eval: ArrayLike | None = None, *, timeout: float | None = TIMEOUT) -> Run:
        """Run ngspice for at most `timeout` seconds, and return the states in the network's units."""
        job, read = self.job(t_eval, timeout)
        return read(job())

    def power(self, t_eval: ArrayLike | None = None, *, timeout: float | None = TIMEOUT) -> Metered:
        """`run`, with what the supplies deliver. The virtual cells' share is spread over all cells."""
        if not self.supplies:
            raise ValueError("power: needs a circuit with supplies, and its netlist made with metered=True")
        net, seconds = self.net, self.scaling.seconds
        job, read = self.job(t_eval, timeout)
        transient, times, start = job.args
        result = ngspice.transient(*transient)
        column = {name: result.samples[:, k] for k, name in enumerate(result.names)}
        watts = np.zeros((len(result.t), net.size))
        for name in self.supplies:
            amperes = np.column_stack([column[f"i(v{name}_{cell})"] for cell in labels(net)])
            shared = -column[f"i(v{name})"] - amperes.sum(axis=1)
            watts += column[f"v({name})"][:, None] * (amperes + shared[:, None] / net.size)
        run = read((result.at(times, self.probes, start), len(result.t)))
        sampled = np.column_stack([np.interp(run.t * seconds, result.t, cell) for cell in watts.T])
        return Metered(
            run, sampled.reshape(-1, *net.shape), np.reshape(np.trapezoid(watts, result.t, axis=0), net.shape)
        )

    def job(self, t_eval: ArrayLike | None, timeout: float | None) -> tuple[Any, Callable[[Any], Run]]:
        """A call of ngspice that any process can make, and what turns its result into a run."""
        net, seconds, volts = self.net, self.scaling.seconds, self.scaling.volts
        check_size(net)
        times = frame_times(net, self.t_end, t_eval)
        timeout = None if timeout is None else positive(timeout, "timeout")

        def read(result: tuple[Array, int]) -> Run:
            frames, stats = self.to_state(result[0]), Stats("ngspice", steps=result[1])
            frames[times == 0] = self.x0
            return Run(t=times, state=net.unpack(frames), source=net.output, stats=stats, axes=Axes.of(net))

        transient = (str(self), self.probes, self.t_end * seconds, timeout)
        return functools.partial(_sampled, transient, times * seconds, self.x0.ravel() * volts), read

    def save(self, path: PathLike) -> None:
        """Write the netlist to a file."""
        with replacing(path) as temporary:
            temporary.write_text(str(self), encoding="utf-8")

    def __str__(self) -> str:
        stop, fastest = self.t_end * self.scaling.seconds, self.scaling.fastest * self.scaling.seconds
        # ngspice's shortest step is 1e-11 of its longest, which must therefore not dwarf the fastest event.
        # A line extrapolates, unchecked, in a step that is longer than its delay.
        lines_allow = min(self.net.delays.values(), default=np.inf) * self.scaling.seconds / 2
        longest = f"{min(np.clip(100 * fastest, stop / 10_000, stop / 100), lines_allow):.3g}"
        vectors = list(self.probes)
        ends = ["", *(f"_{cell}" for cell in labels(self.net))] if self.supplies else []
        meters = [
            v for name in self.supplies or () for v in (f"v({name})", *(f"i(v{name}{e})" for e in ends))
        ]
        starts = [f"v({node})={number(v)}" for node, v in self.starts.items() if v or not self.uic]
        printed = dict.fromkeys(vectors[k] for k in np.linspace(0, self.net.size - 1, _PRINTED, dtype=int))
        # This is the default of a build with XSPICE. Others merge corners within 5e-5 of the longest step,
        # and so drop short pulses (ngspice's dctran.c).
        chosen = {"minbreak": 1e-10 * float(longest), **self.options}
        options = (f"{key}={v if isinstance(v, str) else number(v)}" for key, v in chosen.items())
        # PySpice would let a line break in the title start a new statement.
        self._circuit.title = plain(str(self._circuit.title))
        weights = (
            f"G{name} 0 {into} {sender} 0 {siemens}\n" for name, into, sender, siemens in self._weights
        )
        lines = [
            str(self._circuit) + "".join(weights),
            comments(["ngspice does not check the error of its first step, so this corner keeps it short."])
            + f"Vfirststep firststep 0 PWL(0 0 {max(1e-3 * fastest, 1e-10 * stop):.1g} 0)",
            f".options {' '.join(options)}",
            # A .temp line in a library overrides the option, and only a later .temp line overrides that.
            *([f".temp {chosen['temp']}"] if "temp" in chosen else []),
            *([continued(".ic ", starts, 4)] if starts else []),
            continued(".save ", vectors + meters, 8),
            f".tran {longest} {stop:.15g} 0 {longest}" + " uic" * self.uic,
            f".print tran {' '.join(printed)}",
            ".end",
        ]
        return "\n".join(lines) + "\n"

    def __repr__(self) -> str:
        return f"Deck({self.net!r}, t_end={self.t_end:g})"


def run_all(
    decks: Iterable[Deck],
    t_eval: ArrayLike | None = None,
    *,
    timeout: float | None = TIMEOUT,
    executor: Workers = None,
) -> list[Run]:
    """`Deck.run` of each deck, in order, with one ngspice on each core. The first failure raises.

    Parameters
    ----------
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
