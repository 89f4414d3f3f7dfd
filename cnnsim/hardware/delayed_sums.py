"""What a noisy transient receives through a delayed coupling.

A noisy state has no slope to interpolate with, so the neighbour sum is taken to move in a straight line over
each step. That includes the step under way, which is why a delay may be shorter than a step.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammainc, gammainccinv

from cnnsim import memory
from cnnsim.jit.cache import compiled
from cnnsim.model.distributions import GammaDelay, UniformDelay
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array
from cnnsim.solvers.lags import MARGIN, Delay
from cnnsim.solvers.past import fitted, packed_at

# A history is cut into intervals on which a quartic fits it this well, and each of those into straight lines.
_HISTORY_RTOL, _LINES = 1e-7, 8
_NEARLY_HALF = 0.4999


def packed_history(net: Network, history: Any) -> Callable[[float], Array] | None:
    """The function of time that gives the packed states of a user's `history`, if there is one."""
    if history is not None and not callable(history):
        raise ValueError(
            f"history: expected a function of t ≤ 0, got {history!r:.60}; only simulate takes a Run"
        )
    return history and functools.partial(packed_at, net, history)


class DelayedSum(ABC):
    """The past of one coupling's sum. Before the first record it is constant."""

    #: The time and the sum of the last record.
    t: float
    latest: Array
    #: How far back the delay reads.
    longest: float
    #: The latest time before 0 that the run reads.
    _last_read = 0.0

    def record_history(self, total: Callable[[float], Array]) -> None:
        """Add the sums that `total` gives before time 0, as far back as the delay reads."""
        edges = np.union1d(
            fitted(total, -self.longest, self._last_read, _HISTORY_RTOL, "history")[0].times, 0
        )
        places = np.arange(_LINES * (len(edges) - 1) + 1) / _LINES
        for t in np.interp(places, np.arange(len(edges)), edges).tolist():
            self.record(t, total(t))

    @abstractmethod
    def record(self, t: float, total: Array) -> None:
        """Add the sum at `t`. A second record at the same time is a jump."""

    @abstractmethod
    def received(self, t: float, width: float) -> tuple[Array, Array]:
        """``past`` and ``share``, such that the cells receive ``past + share * (sum - latest)`` at `t`.

        Here ``sum`` is the undelayed sum at `t`. The result may be a mean over `width` of time around `t`.
        """


def delayed_sum(net: Network, coupling: str, t_end: float) -> DelayedSum:
    """The `DelayedSum` for any kind of delay, in a run up to `t_end`."""
    delay = net.delays[coupling]
    return _Filtered(delay) if isinstance(delay, GammaDelay) else _Recorded(net, coupling, t_end)


def _means(out: Array, times: Array, sums: Array, integrals: Array, starts: Array, ends: Array) -> None:
    """The mean of each cell's sum from its start to its end. Outside `times` the sum is held."""
    last, first_step, last_step = len(times) - 1, 0, 0

    def at(k: int, t: float, i: int) -> Any:
        if k < 0 or k == last:
            return sums[max(k, 0), i]
        return sums[k, i] + (sums[k + 1, i] - sums[k, i]) * ((t - times[k]) / (times[k + 1] - times[k]))

    for i in range(len(out)):
        if i < len(starts):
            start, end = starts[i], ends[i]
            first_step = int(np.searchsorted(times, start, side="right")) - 1
            last_step = max(int(np.searchsorted(times, end)) - 1, first_step)
        if first_step == last_step:
            out[i] = at(first_step, (start + end) / 2, i)
        else:
            left, right = times[first_step + 1], times[last_step]
            area = integrals[last_step, i] - integrals[first_step + 1, i]
            area += (left - start) * at(first_step, (start + left) / 2, i)
            out[i] = (area + (end - right) * at(last_step, (right + end) / 2, i)) / (end - start)


class _Recorded(DelayedSum):
    """A single or uniformly distributed delay, read from the recorded sums and their running integral."""

    def __init__(self, net: Network, coupling: str, t_end: float) -> None:
        self._net, self._name, self._delay = net, f"delays[{coupling!r}]", net.delays[coupling]
        self._spread, self._varying = np.zeros(()), None
        if isinstance(delay := self._delay, UniformDelay):
            self._delay, self._spread = delay.mean, np.subtract(delay.longest, delay.shortest)
        if isinstance(delay, Signal):
            self._varying = Delay(net, (list(net.weights).index(coupling),))
            times, values = self._varying.sampled([0.0, t_end])
            self.longest = max(float(values[times <= t_end].max()), 0.0)
        else:
            self.longest = float(np.max(self._delay + self._spread / 2))
            # A step reads up to its own length beyond the time that its end reads.
            self._last_read = min(2 * t_end - float(np.min(self._delay - self._spread / 2)), 0.0)
        self._span = self.longest * (MARGIN if self._varying else 1.001)
        self._count, self._times, self._values = 0, np.empty(0), np.empty((2, 0, net.size))
        self._forgotten, self._means = False, compiled(_means)

    def _delay_at(self, t: float) -> Array:
        return self._varying.at(t) if self._varying else np.asarray(self._delay)

    def record(self, t: float, total: Array) -> None:
        if self._count == len(self._times):
            self._make_room(t)
        k, (sums, integrals) = self._count, self._values
        self._times[k], sums[k] = t, total
        integrals[k] = integrals[k - 1] + (t - self.t) / 2 * (self.latest + total) if k else 0
        self._count, self.t, self.latest = k + 1, t, total

    def _make_room(self, t: float) -> None:
        """Forget the records that no delay reaches, and leave room for more."""
        old = max(int(np.searchsorted(self._times, t - self._span)) - 1, 0)
        kept = self._count - old
        shape = (2, kept + max(kept // 2, 8), self._net.size)
        memory.require(
            8.0 * np.prod(shape), "the past that the delay reads", "use a shorter delay or fewer cells"
        )
        times, values = np.empty(shape[1]), np.empty(shape)
        times[:kept], values[:, :kept] = self._times[old:], self._values[:, old:]
        values[1, :kept] -= values[1, : min(kept, 1)].copy()
        self._count, self._times, self._values = kept, times, values
        self._forgotten |= old > 0

    def received(self, t: float, width: float) -> tuple[Array, Array]:
        # A delay that varies stretches the window. It may jump at the step's ends, so it is read inside them.
        first = self._delay_at(t - _NEARLY_HALF * width)
        last = self._delay_at(t + _NEARLY_HALF * width) if width else first
        ahead, half = max(t - self.t, 0.0), np.maximum(self._spread, np.abs(width + first - last)) / 2
        centre = np.atleast_1d(ahead - (first + last) / 2)
        start, end, past = centre - half, centre + half, np.empty(self._net.size)
        if self._forgotten and self.t + start.min() < self._times[0]:
            raise ValueError(
                f"{self._name}: has a short peak at t = {t:g} that reaches further back than was kept; "
                "give the delay as Frames"
            )
        self._means(past, self._times[: self._count], *self._values, self.t + start, self.t + end)
        if end.max() <= 0 or not ahead:
            return past, np.zeros(())
        # The mean, over the window, of the time that has passed since the last record.
        inside = np.where(start >= 0, centre, np.maximum(end, 0) ** 2 / np.where(half, 4 * half, 1))
        return past, inside / ahead


class _Filtered(DelayedSum):
    """A gamma-distributed delay, as the exact response of its row of low-pass filters."""

    def __init__(self, delay: GammaDelay) -> None:
        self._rate, self._order = delay.shape / np.asarray(delay.mean), delay.shape
        self._outputs: list[Array] = []
        self.longest = float(gammainccinv(delay.shape, 1e-9) / self._rate.min())

    def _responses(self, t: float, filters: range) -> list[tuple[Array, Array]]:
        """`received` after so many `filters`."""
        z = self._rate * max(t - self.t, 0.0)
        weights, gaps = [np.exp(-z)], [output - self.latest for output in self._outputs]
        for k in range(1, self._order):
            weights.append(weights[-1] * z / k)
        return [
            (
                sum((weights[k] * gaps[n - 1 - k] for k in range(n)), self.latest),
                gammainc(n, z) - n * gammainc(n + 1, z) / np.maximum(z, 1e-300),
            )
            for n in filters
        ]

    def record(self, t: float, total: Array) -> None:
        if self._outputs:
            responses = self._responses(t, range(1, self._order + 1))
            self._outputs = [past + share * (total - self.latest) for past, share in responses]
        else:
            self._outputs = [total] * self._order
        self.t, self.latest = t, total

    def received(self, t: float, width: float) -> tuple[Array, Array]:
        return self._responses(t, range(self._order, self._order + 1))[0]
