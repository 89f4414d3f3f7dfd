"""Finds the period and the amplitude of sampled waveforms, from their returns to a section.

The section is the plane through a late sample, at right angles to the motion there (a Poincaré section).
"""

from typing import NamedTuple

import numpy as np

from cnnsim.model.values import Array

# The samples in one interpolating polynomial.
_POINTS = 6
#: The most crossings of the section in one period.
MOST_TURNS = 16
# Earlier values, at these shares of the time between crossings, stand in for states that were not sampled.
_LAGS = (0.13, 0.31)


class Orbit(NamedTuple):
    """A lasting oscillation. `amplitude` is half of each waveform's peak-to-peak swing.

    `period` is None if the motion does not repeat. `mean` is each waveform's mean value.
    """

    period: float | None
    amplitude: Array
    mean: Array


class Returns(NamedTuple):
    """The `times` at which waveforms return to one phase, latest first, and a row of `values` for each.

    The values are in the units that the caller gave. `turn` is the mean time between crossings of the
    section, of which one period may have several.
    """

    times: Array
    values: Array
    turn: float

    @property
    def period(self) -> float:
        """The mean time between the returns."""
        return float(self.times[0] - self.times[-1]) / (len(self.times) - 1)


def interpolated(t: Array, y: Array, at: Array) -> Array:
    """The rows of `y`, which are sampled at the times `t`, at other times; by Lagrange's polynomials."""
    near = np.clip(t.searchsorted(at) - _POINTS // 2, 0, len(t) - _POINTS)[:, None] + np.arange(_POINTS)
    nodes, same = t[near], np.eye(_POINTS, dtype=bool)
    factors = (at[:, None] - nodes)[:, None, :] / np.where(same, 1, nodes[:, :, None] - nodes[:, None, :])
    return np.asarray(np.einsum("ap,ap...->a...", np.where(same, 1, factors).prod(axis=2), y[near]))


def find_returns(t: Array, y: Array, tolerance: float, lagged: bool) -> Returns | None:
    """The returns of the columns of `y`, or None if they cross their section fewer than twice.

    If no return comes within `tolerance` of the latest point, the result has that one point alone. `lagged`
    says that the columns are not the whole state, as with a delay, so that earlier values count too.
    """
    if len(t) < 8 * _POINTS:
        return None
    # Interpolation is most accurate where the fourth differences are smallest beside the first.
    first = len(t) - len(t) // 8 - _POINTS
    bends = np.abs(np.diff(y[first:], 4, axis=0)).max(axis=1)
    speeds = np.abs(y[first + 3 : -1] - y[first + 1 : -3]).max(axis=1)
    k = first + 2 + int(((bends + 1e-9) / (speeds + 1e-300)).argmin())
    heights = (y[: k + 2] - y[k]) @ (y[k + 1] - y[k - 1])
    before = np.flatnonzero((heights[: k - 1] < 0) & (heights[1:k] >= 0))[::-1]
    if not len(before):
        return None
    low, high = t[before], t[before + 1]
    times, slopes = low, (heights[before + 1] - heights[before]) / (high - low)
    for step in range(6):
        height = interpolated(t[: k + 2], heights, times) if step else heights[before]
        times = np.clip(times - height / slopes, low, high)
    times = np.r_[t[k], times]
    turn = float(times[0] - times[-1]) / len(before)
    lags = turn * np.array([0, *_LAGS] if lagged else [0])
    times = times[times - lags[-1] >= t[0]]
    values = np.hstack([interpolated(t, y, times - lag) for lag in lags])
    gaps = np.abs(values[1 : MOST_TURNS + 1] - values[0]).max(axis=1)
    if not gaps.min(initial=np.inf) <= tolerance:
        return Returns(times[:1], values[:1], turn)
    # Returns that alternate about their limit agree best after two periods, so the earliest good one counts.
    turns = 1 + int((gaps <= min(max(30 * gaps.min(), 1e-3 * tolerance), tolerance)).argmax())
    return Returns(times[::turns], values[::turns], turn)


class Extent:
    """The extremes and the mean of waveforms whose samples arrive in batches, in order of time."""

    def __init__(self) -> None:
        self._last: tuple[float, Array] | None = None

    def add(self, t: Array, x: Array) -> "Extent":
        """Include the samples `x`, taken at the times `t`."""
        if self._last is None:
            self._start, self._last = float(t[0]), (float(t[0]), x[0])
            self._low, self._high, self._area = x[0], x[0], np.zeros(x.shape[1:])
        halves = np.diff(np.r_[self._last[0], t, t[-1]]) / 2
        self._area += halves[0] * self._last[1] + np.tensordot(halves[:-1] + halves[1:], x, 1)
        self._low, self._high = np.minimum(self._low, x.min(axis=0)), np.maximum(self._high, x.max(axis=0))
        self._last = float(t[-1]), x[-1].copy()
        return self

    def orbit(self, period: float | None = None) -> Orbit:
        """The `Orbit` of the samples, which cover whole periods if there is a `period`."""
        assert self._last
        return Orbit(period, (self._high - self._low) / 2, self._area / (self._last[0] - self._start))


def measure_orbit(t: Array, x: Array, tolerance: float = 0.01) -> Orbit | None:
    """The period and the amplitudes at the end of the waveforms `x`, which have the times `t` first.

    The samples need not be evenly spaced. The result is None unless the last two periods each end within
    `tolerance` of where they began, relative to each waveform's swing. So give it the last four periods or
    more, with at least 50 samples in each. Waveforms that stay within 1e-4 of their size count as constant.

    Examples
    --------
    >>> t = np.linspace(0, 30, 3000)
    >>> found = measure_orbit(t, 1 + 2 * np.sin(np.pi * t))
    >>> round(found.period, 6), round(float(found.amplitude), 3)
    (2.0, 2.0)
    """
    y = x.reshape(len(t), -1)
    late = y[t >= (t[0] + t[-1]) / 2]
    swing, size = np.ptp(late, axis=0), np.abs(late).max(axis=0)
    if not (moving := swing > 1e-4 * size + 1e-9 * size.max()).any():
        return None
    found = find_returns(t, y[:, moving] / swing[moving], tolerance, lagged=True)
    if not found or len(found.times) < 3 or np.abs(np.diff(found.values[:3], axis=0)).max() > tolerance:
        return None
    last = (t >= found.times[2]) & (t <= found.times[0])
    return Extent().add(t[last], x[last]).orbit(float(found.times[0] - found.times[2]) / 2)
