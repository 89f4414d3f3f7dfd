"""Recognises a periodic orbit of a network while it is being integrated.

Returns to a section that converge to a cycle come to differ by the integration's noise alone, while the swing
keeps its size. Those of a damped swing or a slow transient keep drifting one way. So once the returns agree
as well as the tolerance lets them, it is tightened, and they must agree again at the new one.

A large array is watched through a few sums of its states, with random weights. They repeat only if it does.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.scale import least_scale
from cnnsim.solvers.steady.waveforms import Extent, Orbit, Returns, find_returns, interpolated

#: The most states that are examined one by one. A larger network gets about so many sums in their place.
MOST_STATES, _SUMS = 128, 64
# The most bytes of frames that are held at once.
_FRAME_BYTES = 8e6
# On a cycle, each state of an array ends a period within this share of its swing from where it began.
_CLOSED = 1e-4
# The tight tolerance for a smooth equation, for one with corners, and for implicit steps or an array.
_SMOOTH_RTOL, _CORNER_RTOL, _COSTLY_RTOL = 1e-10, 1e-9, 1e-8
# In units of the tolerance: the steady drift in a period, and the scatter, that integration errors explain.
_DRIFT, _SCATTER = 10, 1000
# Returns within this share of the swing suggest a period. So many periods must repeat.
_NEAR, _PERIODS = 1e-2, 3
# The samples in a window, and the windows that are kept.
_FEWEST_SAMPLES, _MOST_SAMPLES, _WINDOWS = 200, 8192, 4
# A waveform's peaks are resolved if it moves by at most this share of its swing between two samples.
_RESOLVED = 0.01
# An oscillator needs implicit steps in every period, and each costs as much as a thousand explicit ones.
_EXPLICIT_STEPS = 1_000_000


def in_batches(times: Array, state: Array) -> Iterator[Array]:
    """Split `times` so that the frames of each part, each as large as `state`, take little memory."""
    count = max(4, int(_FRAME_BYTES // state.nbytes))
    return (times[k : k + count] for k in range(0, len(times), count))


class CycleSearch:
    """Chooses the times at which to sample a run, and examines the samples.

    `observe` turns packed frames into rows of values that repeat on a cycle. `memory` is how far back in
    time the delays read.
    """

    def __init__(
        self, net: Network, integrator: Integrator, observe: Callable[[Array], Array], memory: float
    ) -> None:
        self._net, self._integrator, self._observe, self._memory = net, integrator, observe, memory
        control = integrator.control
        self._loose, self._tight_since = (control.rtol, control.atol, control.least), math.inf
        self._windows: list[tuple[Array, Array]] = []
        self._found: Returns | None = None
        large = integrator.x.size > MOST_STATES
        self._weights = np.random.default_rng(0).uniform(-1, 1, net.size) if large else None
        #: Whether the latest returns are close together, but move steadily one way.
        self.drifting = False

    @property
    def repeating(self) -> bool:
        """Whether the latest returns are close together."""
        return self._found is not None and len(self._found.times) > 1

    def _periods(self, period: float) -> int:
        """How many periods must repeat. They must cover all of the past that is still to take effect."""
        return max(_PERIODS, math.ceil(self._memory / period) + 1)

    def times(self, start: float, end: float, steps: float) -> Array:
        """When to sample a window that will take about so many `steps`. A long one is sampled at its end."""
        span, count = end - start, 0.0
        if found := self._found:
            enough = (self._periods(found.period) + 2) * found.period if self.repeating else 40 * found.turn
            span = min(span, enough)
            # The amplitude is that of the highest and lowest samples.
            count = 1000 * span / found.turn if self._tight_since < math.inf else 0
        count = max(count, 4 * steps * span / (end - start))
        if span < end - start or (self._windows and self._windows[-1][0][-1] != start):
            self._windows.clear()
        return np.linspace(end - span, end, int(np.clip(count, _FEWEST_SAMPLES, _MOST_SAMPLES)) + 1)[1:]

    def probe(self, frames: Array) -> Array:
        """A row of the values that are examined, for each of the packed `frames`."""
        return self._summed(self._observe(frames), self._weights)

    def _summed(self, values: Array, weights: Array | None) -> Array:
        """Sums of rows of observed `values` over runs of cells. Different states are not mixed."""
        if weights is None:
            return values
        values = values.reshape(len(values), values.shape[1] // len(weights), len(weights))
        starts = np.arange(0, len(weights), math.ceil(values[0].size / _SUMS))
        return np.add.reduceat(values * weights, starts, axis=2).reshape(len(values), -1)

    def examine(self, times: Array, probes: Array, floors: Array) -> Orbit | None:
        """Add a window's `probes`, and return any cycle. `floors` has a size for each observed value."""
        self._windows = [*self._windows[1 - _WINDOWS :], (times, probes)]
        t, y = map(np.concatenate, zip(*self._windows, strict=True))
        # The steps follow a very dim value only as accurately as one of the size `coarse`.
        peaks = dynamics.magnitudes(self._net, self._integrator.peak).repeat(self._net.size)
        coarse = self._integrator.control.least * np.pad(peaks, (0, len(floors) - len(peaks)))
        sizes = np.array([floors, coarse])
        floor, coarse = self._summed(sizes, None if self._weights is None else np.abs(self._weights))
        units = _units(y, floor)
        found = None if units is None else find_returns(t, y / units, _NEAR, lagged=self._memory > 0)
        self._found, self.drifting = found, False
        if found:
            self._integrator.stay_explicit(_EXPLICIT_STEPS)
        if units is None or not found or len(found.times) < 2:
            self._loosen()
            return None
        count = min(wanted := self._periods(found.period), len(found.times) - 1)
        last = (t >= found.times[count]) & (t <= found.times[0])
        # The swing that counts is that of these periods, and not that of the transient before them.
        if (recent := _units(y[last], floor)) is None:
            self._loosen()
            return None
        returns = found.values[: count + 1].reshape(count + 1, -1, len(units)) * units
        moves = np.diff(returns, axis=0) / np.maximum(recent, coarse)
        gaps = np.abs(moves).max(axis=(1, 2))
        scattered = np.abs(moves.sum(axis=0)).max() < 0.6 * gaps.sum()
        rtol = self._integrator.control.rtol
        agree = gaps.max() <= (_SCATTER if scattered else _DRIFT) * rtol
        if agree and count == wanted and found.times[count] >= self._tight_since:
            return self._resolved(t, y, recent, float(found.times[0] - found.times[count]) / count, floors)
        self.drifting = not (agree or scattered)
        if gaps[0] <= (_SCATTER if scattered else 3 * _DRIFT) * self._loose[0]:
            self._tighten()
        else:
            self._loosen()
        return None

    def _resolved(self, t: Array, y: Array, units: Array, period: float, floors: Array) -> Orbit | None:
        """Run one more period, to measure each state. If a spike is narrower than the samples, add more."""
        integrator, start = self._integrator, t[-1] - period
        first = t.searchsorted(start, "right")
        t, y = np.r_[start, t[first:]], np.concatenate([interpolated(t, y, np.array([start])), y[first:]])
        for attempt in range(4):
            jumps = np.abs(np.diff(y, axis=0) / units).max(axis=1)
            if attempt and jumps.max() <= _RESOLVED:
                break
            nearby = np.max([np.roll(jumps, shift) for shift in (-1, 0, 1)], axis=0)
            parts = np.ceil(4 * nearby / _RESOLVED) if jumps.max() > _RESOLVED else np.ones(len(jumps))
            places = np.r_[0, np.clip(parts, 1, 100).cumsum()]
            t = np.interp(np.arange(places[-1] + 1), places, t - t[0] + integrator.t)
            begin = self._net.within_limits(integrator.x.copy())[None]
            extent, rows = Extent(), [self.probe(begin)]
            extent.add(t[:1], begin)
            for times in in_batches(t[1:], begin):
                frames = np.empty((len(times), *integrator.x.shape))
                integrator.advance(float(times[-1]), times, frames)
                extent.add(times, self._net.within_limits(frames))
                rows.append(self.probe(frames))
            y = np.concatenate(rows)
        orbit = extent.orbit(period)
        if self._weights is None:
            return orbit
        # A dim cell could hide in a sum with bright ones. An angle counts by its sine and its cosine.
        before, after = self._observe(np.concatenate([begin, frames[-1:]]))
        swing = np.append(orbit.amplitude, np.ones(len(before) - begin.size))
        return (
            orbit
            if (np.abs(after - before) <= _CLOSED * (swing + 1e-3 * abs(after) + floors)).all()
            else None
        )

    def forget(self) -> None:
        """Drop the samples, because the run has stopped swinging."""
        self._windows, self._found, self.drifting = [], None, False
        self._loosen()

    def _tighten(self) -> None:
        """Integrate on at the tight tolerance."""
        integrator, control = self._integrator, self._integrator.control
        smooth, (rtol, atol, _) = self._net.cell.equation.smooth, self._loose
        costly = integrator.before_switch or self._weights is not None
        tight = _COSTLY_RTOL if costly else _SMOOTH_RTOL if smooth else _CORNER_RTOL
        control.rtol = min(tight, rtol)
        control.atol, control.least = atol * control.rtol / rtol, least_scale(self._net, control.rtol)
        self._tight_since = min(self._tight_since, integrator.t)

    def _loosen(self) -> None:
        """Integrate on at the run's own tolerance."""
        control, self._tight_since = self._integrator.control, math.inf
        control.rtol, control.atol, control.least = self._loose


def _units(y: Array, floor: Array) -> Array | None:
    """A unit for each column, in which the widest swing is 1; None if nothing swings.

    A value that creeps has its own creep as its swing, so its returns never agree, however slow it is.
    """
    low, high = y.min(axis=0), y.max(axis=0)
    swing, size = high - low, np.maximum(high, -low) + floor
    if not (swing > 1e-4 * size).any():
        return None
    units = swing + 1e-3 * size + floor
    return np.asarray(units * (swing / units).max())
