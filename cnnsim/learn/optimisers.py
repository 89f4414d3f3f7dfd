"""Minimises a function of a vector within bounds, with SciPy. Nothing here knows about networks.

The variables should have sizes of about 1. The function may be infinite where a candidate is not allowed.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import optimize

from cnnsim.model.values import Array


class NoSlopes(Exception):
    """The objective has a value here, but no gradient."""


class Objective(Protocol):
    """A function to minimise."""

    def value(self, vector: Array) -> float:
        """The value, or infinity."""

    def slopes(self, vector: Array) -> Array:
        """The gradient at the vector whose finite `value` was asked for last. It may raise `NoSlopes`."""


class _Spent(Exception):
    """The allowed evaluations are used up."""


class Search:
    """Keeps the best vector that any of its methods has tried, and stops them at `most` evaluations.

    Attributes
    ----------
    best, least
        The best vector and its value.
    history
        The least value after each evaluation. `progress` is called with their count and that value.
    """

    def __init__(
        self,
        objective: Objective,
        low: Array,
        high: Array,
        most: int = 3000,
        progress: Callable[[int, float], None] | None = None,
    ) -> None:
        self.objective, self.low, self.high, self.most, self._progress = objective, low, high, most, progress
        self.best, self.least, self.history = np.clip(0.0, low, high), math.inf, list[float]()
        #: Whether the objective has refused a gradient.
        self.refused = False
        #: A value that is as good as zero.
        self.negligible = 0.0

    def value(self, vector: Array) -> float:
        """Evaluate one vector."""
        value = self.objective.value(vector := vector.clip(self.low, self.high))
        if value < self.least:
            self.best, self.least = vector, value
        self.record(self.least)
        return value

    def record(self, value: float) -> None:
        """Count a candidate with this value, which may have been evaluated elsewhere."""
        self.history.append(min([value, *self.history[-1:]]) if value != self.least else value)
        if self._progress:
            self._progress(len(self.history), self.history[-1])

    @property
    def spent(self) -> bool:
        """Whether the allowed evaluations are used up."""
        return len(self.history) >= self.most

    def restart(self, vector: Array) -> float:
        """Make `vector` the best, whatever its value."""
        self.best, self.least = vector, math.inf
        return self.value(vector)

    def _counted(self, vector: Array) -> float:
        if self.spent:
            raise _Spent
        return self.value(vector)

    def _slopes(self, vector: Array, value: float) -> Array:
        try:
            return self.objective.slopes(vector)
        except NoSlopes:
            self.refused = True
        slopes = np.zeros(len(vector))
        for k in np.flatnonzero(self.low < self.high):
            # The step lies well above the error of a run.
            step = 1e-4 * max(abs(vector[k]), 0.1) * (np.arange(len(vector)) == k)
            ends = [(vector + way * step).clip(self.low, self.high) for way in (1, -1)]
            found = [(end[k], self._counted(end)) for end in ends]
            (a, above), (b, below) = (pair if pair[1] < math.inf else (vector[k], value) for pair in found)
            slopes[k] = (above - below) / (a - b) if a != b else 0.0
        return slopes

    def descend(self, iterations: int = 300, tolerance: float = 1e-5) -> None:
        """Go downhill from the best vector by L-BFGS-B, with differences where there is no gradient.

        It stops when five iterations have lowered the value by less than the share `tolerance` of it.
        """
        with contextlib.suppress(_Spent):
            reach = 1.0
            for _ in range(6):
                before = self.least
                if not self.negligible < abs(before) < math.inf:
                    return
                blocked = self._descend_once(iterations, tolerance, reach)
                if before - self.least < 0.01 * abs(before) and not blocked:
                    return
                reach /= 4 if blocked else 1

    def _descend_once(self, iterations: int, tolerance: float, reach: float) -> bool:
        """The first step is about as long as `reach`. Returns whether a candidate was not allowed."""
        first, values, blocked = self.least, list[float](), list[bool]()

        def scaled(z: Array) -> tuple[float, Array]:
            vector = (z * reach).clip(self.low, self.high)
            if (value := self._counted(vector)) == math.inf:
                # The line search needs a finite value, and then takes a shorter step.
                blocked.append(True)
                return first / abs(first) + 1, np.zeros(len(z))
            return value / abs(first), self._slopes(vector, value) * (reach / abs(first))

        def stop_if_stalled(_: Array) -> None:
            values.append(self.least)
            stalled = len(values) > 5 and values[-6] - values[-1] <= tolerance * abs(values[-1])
            if stalled or abs(self.least) <= self.negligible:
                raise StopIteration

        optimize.minimize(
            scaled,
            self.best / reach,
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(self.low / reach, self.high / reach),
            callback=stop_if_stalled,
            options={"maxiter": iterations, "maxcor": 30, "ftol": 1e-18, "gtol": 1e-12, "maxls": 8},
        )
        return bool(blocked)

    def explore(self, rng: np.random.Generator, evaluations: int, goal: float = -math.inf) -> None:
        """Search around the best vector by differential evolution, until the value reaches the `goal`."""
        centre, end = self.best, len(self.history) + evaluations
        reach = 4 * np.maximum(np.abs(centre), 1)
        low, high = np.maximum(self.low, centre - reach), np.minimum(self.high, centre + reach)
        size = int(np.clip(3 * len(centre), 12, 40))
        spread = np.geomspace(0.05, 1, size)[:, None] * rng.uniform(-1, 1, (size, len(centre)))
        population = np.vstack([centre, (centre + reach * spread).clip(low, high)])

        def value(vector: Array) -> float:
            if len(self.history) >= end or self.least <= goal:
                raise _Spent
            return min(self._counted(vector), 1e100)

        with contextlib.suppress(_Spent):
            bounds = optimize.Bounds(low, high)
            optimize.differential_evolution(value, bounds, init=population, tol=1e-6, polish=False, rng=rng)

    def quantise(self, groups: list[tuple[Array, int]]) -> None:
        """Put each group of variables on the multiples of a step, with the given number of levels above 0.

        They are fixed a few at a time, and those that are left are adjusted. Single steps then follow.
        """
        low, high, vector = self.low, self.high, self.best.copy()
        steps, tops, signs_only = np.zeros(len(vector)), np.zeros(len(vector)), np.zeros(len(vector), bool)
        for index, levels in groups:
            tops[index], signs_only[index] = np.abs(vector[index]).max(), not levels
            steps[index] = tops[index] / max(levels, 1)
        waiting, unit = steps > 0, np.where(steps > 0, steps, 1)
        grouped = np.isin(np.arange(len(vector)), [k for index, _ in groups for k in index])
        self.low = np.where(grouped, np.ceil(np.maximum(low, -tops) / unit - 1e-9) * steps, low)
        self.high = np.where(grouped, np.floor(np.minimum(high, tops) / unit + 1e-9) * steps, high)
        if (self.low > self.high).any():
            raise ValueError("bits: no level lies within the bounds of a weight; widen them, or add bits")
        least, most, largest = self.low.copy(), self.high.copy(), waiting & (np.abs(vector) == tops)
        for share in (0.3, 0.5, 0.5, 1):
            rounded = np.where(signs_only & waiting, np.sign(vector), np.round(vector / unit)) * steps
            errors = np.where(waiting, np.abs(rounded - vector) / unit, np.inf)
            if waiting.any():
                fixed = errors <= np.quantile(errors[waiting], share)
                self.low[fixed] = self.high[fixed] = rounded.clip(least, most)[fixed]
                waiting &= ~fixed
                self.restart(vector.clip(self.low, self.high))
                if (self.low < self.high).any():
                    self.descend(20, 1e-3)
                vector = self.best
        self.low, self.high = least, most
        with contextlib.suppress(_Spent):
            before = math.nan
            while self.least != before:
                before = self.least
                for k in np.flatnonzero((steps > 0) & ~largest & (least < most)):
                    for way in (1, -1):
                        self._counted(self.best + way * steps * (np.arange(len(steps)) == k))
        self.low, self.high = low, high
