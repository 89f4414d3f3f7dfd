"""Integration with delayed couplings: the recent past that they read, their breakpoints, and the method."""

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cnnsim import memory
from cnnsim.backends import backend
from cnnsim.backends.interface import K, Y, error_scale
from cnnsim.backends.step_control import FAILED, StepControl
from cnnsim.jit.cache import compiled
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.methods import Explicit
from cnnsim.solvers.tableaus import Tableau

# Each pass through a delay smooths a breakpoint by one order; after this many it no longer affects a step.
_PASSES = 4
# A step longer than a delay reads its own result, and must be repeated. That pays only beyond a few delays.
_LEAST_OVERLAP, _REPEATS = 3.0, 8
# A step reads at most this many past ones, so that a cell at rest cannot step over a spike that is due.
_MOST_READ = 12


class Step(NamedTuple):
    """A step's length, and its flat states and slopes. Neighbours share the arrays where they meet."""

    h: float
    start: Array
    first: Array
    end: Array
    last: Array
    #: The state halfway, for a method whose dense output is more than the cubic through the ends.
    middle: Array | None


def _interpolate(
    out: Array, y0: Array, k0: Array, y1: Array, k1: Array, mid: Array, h: float, s: float, lift: float
) -> None:
    """Hermite's cubic at the share `s` of a step, plus `lift` times what it misses in the middle."""
    rise, early, late = s * s * (3 - 2 * s), h * s * (1 - s) ** 2, h * s * s * (s - 1)
    rise, early, late = rise - lift / 2, early - lift * h / 8, late + lift * h / 8
    for i in range(len(out)):
        out[i] = y0[i] + (rise * (y1[i] - y0[i]) + early * k0[i] + late * k1[i] + lift * (mid[i] - y0[i]))


class History:
    """The packed state over the last `span` of time, step by step. Before time 0 it is `x0`."""

    def __init__(self, x0: Array, span: float) -> None:
        self.x0, self.span = np.array(x0, float), span
        self._starts: list[float] = []
        self._steps: list[Step] = []
        self._checked, self._interpolate = 8, compiled(_interpolate)

    def write(self, t: float, step: Step) -> None:
        """Record the step from `t`, in place of an earlier attempt at it."""
        self.discard(t)
        if (old := bisect.bisect_right(self._starts, t - self.span) - 1) > 0:
            del self._starts[:old], self._steps[:old]
        if len(self._steps) > self._checked:
            more, remedy = self._checked // 4, "use a shorter delay, fewer cells or a looser rtol"
            memory.require(3 * more * self.x0.nbytes, "more of the past that the delay reads", remedy)
            self._checked += more
        self._starts.append(t)
        self._steps.append(step)

    def discard(self, t: float) -> None:
        """Forget an attempt at the step from `t`."""
        if self._starts and self._starts[-1] == t:
            del self._starts[-1], self._steps[-1]

    def read(self, t: float, out: Array) -> Array:
        """Put the state at `t` into `out`. The last step is extrapolated for up to its own length."""
        if t <= 0 or not self._steps:
            out[:] = self.x0
            return out
        k = max(bisect.bisect_right(self._starts, t) - 1, 0)
        h, *ends, middle = self._steps[k]
        s = min((t - self._starts[k]) / h, 2.0)
        middle, lift = (ends[0], 0.0) if middle is None else (middle, (4 * s * (1 - s)) ** 2)
        self._interpolate(out.reshape(-1), *ends, middle, h, s, lift)
        return out

    def ahead(self, t: float, steps: int) -> float:
        """The time that so many `steps` after `t` cover; infinite if there are fewer."""
        k = bisect.bisect_right(self._starts, t) + steps
        return self._starts[k] - t if k < len(self._starts) else np.inf

    def distance(self, x: Array) -> Array:
        """How far each state has been from `x`."""
        worst = np.zeros(x.size)
        for step in self._steps:
            np.maximum(worst, np.abs(step.start - x.ravel()), out=worst)
        return worst.reshape(x.shape)


def delayed_breakpoints(net: Network, cuts: Sequence[float], t_end: float) -> list[float]:
    """The times, up to and with `t_end`, at which the start and the input's `cuts` arrive through delays."""
    equation = net.cell.equation
    sends = dict(zip(net.weights, equation.sends, strict=True))
    of_input = [delay for name, delay in net.delays.items() if sends[name].has(equation.input)]
    found = front = _distinct(np.add.outer([0.0, *cuts], [0.0, *of_input]), t_end)
    most = 200 + 8 * len(found)
    for _ in range(_PASSES):
        front = _distinct(np.add.outer(front, list(net.state_delays.values())), t_end)
        found = _distinct(np.r_[found, front], t_end)
        # With many delays the later, smoother breakpoints are left to the error control.
        if len(found) + len(front) * len(net.state_delays) > most:
            break
    return [*found[1:].tolist(), t_end]


def _distinct(times: Array, t_end: float) -> Array:
    """Sorted, and without those that differ by rounding alone."""
    times = np.sort(times[times < t_end * (1 - 1e-14)])
    return np.asarray(times[np.diff(times, prepend=-1) > 1e-14 * times])


class Delayed(Explicit):
    """An explicit method in which each delayed sum is read from the `history`, for every stage."""

    def __init__(
        self,
        net: Network,
        x: Array,
        control: StepControl,
        tableau: Tableau,
        dtype: str,
        pieces: Sequence[Piece],
    ) -> None:
        if net.varying or not all(isinstance(delay, float) for delay in net.delays.values()):
            raise ValueError("simulate: needs constant parameters, and one constant delay for each coupling")
        self._delays = [net.delays.get(name, 0.0) for name in net.weights]
        late = tuple(c for c, delay in enumerate(self._delays) if delay)
        super().__init__(net, x, control, tableau, dtype, given=late)
        self._pieces, self._cuts = pieces, [piece.start for piece in pieces[1:]]
        self._lags = sorted(set(net.state_delays.values()))
        self.history, self.batch = History(x, max(self._lags, default=0.0)), 16
        self._summers = {
            c: backend().sweeper(net, (total,) * len(x))
            for c, (name, total) in enumerate(zip(net.weights, net.cell.equation.sums, strict=True))
            if name in net.state_delays
        }
        # Above order 3, the dense output is more than the cubic through the ends of a step.
        self._halfway = np.full(int(tableau.order > 3), 0.5)

    def restart(self, piece: Piece) -> None:
        t, self._varying = piece.start, []
        self.piece = piece._replace(constant=False)
        for symbol, c in self.sweeper.inputs.items():
            field, constant = self._field(c, t + (min(piece.end, 2 * t + 1) - t) / 2)
            self.sweeper.set_field(symbol, field(t))
            if not constant:
                self._varying.append((symbol, field))
        self.evaluate_start()
        self._start = self._copies(pending=False)

    def _copies(self, pending: bool) -> list[Array]:
        return [self.sweeper.array(column, pending).astype(float).ravel() for column in (Y, K)]

    def _field(self, c: int | None, within: float) -> tuple[Callable[[float], Array], bool]:
        """The input, or the sum of coupling `c`, near the time `within`; and whether it is constant."""
        delay = 0.0 if c is None else self._delays[c]
        piece, early = self._pieces[bisect.bisect_right(self._cuts, within - delay)], within < delay

        def u(t: float) -> Array:
            return piece.u(0.0 if early else t - delay)

        if c is None:
            return u, piece.constant
        if not self.net.cell.equation.recurrent[c]:
            return lambda t: backend().input_sum(self.net, c, u(t)), piece.constant or early
        if not (summer := self._summers.get(c)):
            return lambda _: np.zeros(()), True
        summer.set_input(u(within))

        def total(t: float) -> Array:
            if not piece.constant:
                summer.set_input(u(t))
            self.history.read(t - delay, summer.array(Y))
            summer.evaluate()
            return np.array(summer.array(K)[0])

        return total, early

    def set_stage(self, stage: int, t: float) -> None:
        for symbol, field in self._varying:
            self.sweeper.set_field(symbol, field(t), stage)

    def longest_step(self) -> float:
        t, h = self.control.t, min(self.control.h, self.control.max_step)
        for lag in self._lags:
            h = min(h, max(self.history.ahead(t - lag, _MOST_READ), 1e-9 * t))
        return min(h, self._lags[0]) if self._lags and h < _LEAST_OVERLAP * self._lags[0] else h

    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        t, error = self.control.t, self._record_step(h)
        if self._lags and h > self._lags[0] * (1 + 1e-8):
            error = self._iterate_step(h)
        if error > 1:
            self.history.discard(t)
            return error
        for frame, fraction in zip(frames, fractions, strict=True):
            frame[:] = self.history.read(t + float(fraction) * h, np.empty(self.x.shape))
        return error

    def accept(self) -> None:
        super().accept()
        self._start = self._end

    def _record_step(self, h: float) -> float:
        middle = np.empty((len(self._halfway), *self.x.shape), self.x.dtype)
        error, self._end = super().attempt(h, self._halfway, middle), self._copies(pending=True)
        (start, first), (end, last) = self._start, self._end
        halfway = middle.astype(float).ravel() if middle.size else None
        self.history.write(self.control.t, Step(h, start, first, end, last, halfway))
        return error

    @np.errstate(all="ignore")
    def _iterate_step(self, h: float) -> float:
        """Repeat a step that reads its own result, until that stops changing."""
        before, norms = np.inf, self.sweeper.norms
        for _ in range(_REPEATS):
            previous, error = self._end[0], self._record_step(h)
            scale = error_scale(self._end[0].reshape(self.x.shape), self.x, norms["floor"], norms["cap"])
            change = float((np.abs(self._end[0] - previous) / scale.ravel()).max())
            if change <= max(self.control.rtol / 30, 2 * np.finfo(self.x.dtype).eps):
                return error
            if not change < before:
                break
            before = change
        return FAILED
