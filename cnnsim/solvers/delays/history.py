"""The recent past of a run, which delayed couplings read, and the times at which it has corners."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnnsim import memory
from cnnsim.jit.cache import compiled
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# Each pass through a delay smooths a corner by one order; after this many no step notices it.
_PASSES = 4


class Step(NamedTuple):
    """A step's length, and its flat states and slopes. Neighbours share the arrays where they meet."""

    h: float
    start: Array
    first: Array
    end: Array
    last: Array
    #: The state halfway, for a method whose dense output is more than the cubic through the ends.
    middle: Array | None


def _between(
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
        self._checked, self._between = 8, compiled(_between)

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
        """Put the state at `t` into `out`. The last step's polynomial goes on for as long again."""
        if t <= 0 or not self._steps:
            out[:] = self.x0
            return out
        k = max(bisect.bisect_right(self._starts, t) - 1, 0)
        h, *ends, middle = self._steps[k]
        s = min((t - self._starts[k]) / h, 2.0)
        middle, lift = (ends[0], 0.0) if middle is None else (middle, (4 * s * (1 - s)) ** 2)
        self._between(out.reshape(-1), *ends, middle, h, s, lift)
        return out

    def ahead(self, t: float, steps: int) -> float:
        """How long after `t` the run had taken so many more `steps`; infinite if it has not yet."""
        k = bisect.bisect_right(self._starts, t) + steps
        return self._starts[k] - t if k < len(self._starts) else np.inf

    def distance(self, x: Array) -> Array:
        """How far each state has been from `x`."""
        worst = np.zeros(x.size)
        for step in self._steps:
            np.maximum(worst, np.abs(step.start - x.ravel()), out=worst)
        return worst.reshape(x.shape)


def corners(net: Network, cuts: Sequence[float], t_end: float) -> list[float]:
    """The times, up to and with `t_end`, at which the start and the input's `cuts` arrive through delays."""
    equation = net.cell.equation
    sends = dict(zip(net.weights, equation.sends, strict=True))
    of_input = [delay for name, delay in net.delays.items() if sends[name].has(equation.input)]
    found = front = _distinct(np.add.outer([0.0, *cuts], [0.0, *of_input]), t_end)
    most = 200 + 8 * len(found)
    for _ in range(_PASSES):
        front = _distinct(np.add.outer(front, list(net.state_delays.values())), t_end)
        found = _distinct(np.r_[found, front], t_end)
        # With many delays the later, gentler corners are left to the error control.
        if len(found) + len(front) * len(net.state_delays) > most:
            break
    return [*found[1:].tolist(), t_end]


def _distinct(times: Array, t_end: float) -> Array:
    """Sorted, and without those that differ by rounding alone."""
    times = np.sort(times[times < t_end * (1 - 1e-14)])
    return np.asarray(times[np.diff(times, prepend=-1) > 1e-14 * times])
