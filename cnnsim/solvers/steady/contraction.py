"""The steady state of a shunting network with one equilibrium, and the proof of its accuracy.

T(x) = drive / (decay + shunt * s) contracts d(x, y) = max |ln(x_i / y_i)|.
The proof is in docs/theory/stability.md.
"""

import math
from typing import NamedTuple

import numpy as np
import sympy

from cnnsim.backends import backend
from cnnsim.backends.interface import STAGES, K, Y, stage_weights
from cnnsim.jit.cache import compiled
from cnnsim.jit.primitives import magnitude
from cnnsim.model.values import Array
from cnnsim.solvers.results import Stats
from cnnsim.solvers.steady import roundoff
from cnnsim.solvers.steady.bilinear import Bilinear, Condition, at_least_zero, delay_conditions

_MOST_SWEEPS = 2000


def positivity(form: Bilinear, x0: Array, any_sign: bool = False) -> list[Condition]:
    """The premises under which inhibition only divides and, unless `any_sign`, no state turns negative."""
    drives = bool(form.weights and form.gain.any())
    why = "it also moves a cell that is at rest, as in a membrane whose v_shunt is not its v_rest" * drives
    found = [
        Condition("inhibition only shunts", not form.weights or (not drives and form.shunt.min() >= 0), why),
        at_least_zero("weights", form.weights.values if form.weights else np.empty(0)),
    ]
    if not any_sign:
        found += [at_least_zero("input", form.drive), at_least_zero("start", x0)]
    return [*found, at_least_zero("boundary", form.clamped)] if form.clamped.size else found


def conditions(form: Bilinear, x0: Array) -> list[Condition]:
    """The premises of the contraction theorem."""
    return [
        at_least_zero("decay", form.decay, strictly=True),
        *positivity(form, x0),
        form.grows("f ≥ 0 is continuous and never falls, and f(x)/x never rises", 0, 1),
        *delay_conditions(form.net),
    ]


def inhibition_ratio(form: Bilinear, peak: float) -> float:
    """An upper bound on shunt * s / decay, where no state passes `peak`; q is this over itself plus one."""
    strongest = max(form.f(peak).max(), form.clamped.max(initial=0))
    return float((form.shunt / form.decay).max() * form.row_sum * strongest)


def rounding(form: Bilinear) -> float:
    """A bound on the relative rounding error of T. Only its coefficients can hold terms that cancel."""
    operations = 16 + 8 * sum(1 for _ in sympy.preorder_traversal(form.send))
    coefficients = sum(roundoff.roundings(form, expr) for expr in form.exprs[: 4 if form.weights else 2])
    return roundoff.UNIT * (operations + (form.weights.fan_in if form.weights else 0) + 2 * coefficients)


def error_bound(change: float, rounding: float, gain: float) -> float:
    """The proven relative error of a state x that T moves by `change`, where 1 / (1 - q) ≤ `gain`.

    The ball of radius r about x maps into itself if d(x, Tx) ≤ (1 - q) r, so it holds x*.
    """
    if not change < 0.01:
        return math.inf
    # Within r ≤ ln 1.01 of x, s grows by 1% at most; the second 1% covers the rounding of this line.
    radius = 1.01 * (rounding - math.log1p(-change)) * 1.01 * gain
    return math.expm1(radius) if radius <= math.log(1.01) else math.inf


def _imbalance(x: Array, image: Array, drive: Array) -> tuple[float, float, bool]:
    """The largest |dx/dt|, which is ``drive * (1 - x / image)``; the largest drive; whether any x < 0."""
    speed = largest = negative = 0
    for i in range(len(x)):
        speed = max(speed, magnitude(drive[i] * (1 - x[i] / image[i]) if image[i] else 0.0))
        largest = max(largest, magnitude(drive[i]))
        negative |= x[i] < 0
    return np.int64(speed).view(np.float64), np.int64(largest).view(np.float64), negative != 0


class Solution(NamedTuple):
    """A packed state; `bound` is its proven relative error, or infinity."""

    x: Array
    bound: float
    residual: float
    stats: Stats
    #: How far T moves `x`, relative to each cell.
    change: float = math.inf


class Contraction:
    """Iterates T, with extrapolation for as long as that helps."""

    def __init__(self, form: Bilinear) -> None:
        assert form.net.cell.equation.discrete_map
        self.form, self.sweeper = form, backend().sweeper(form.net, form.net.cell.equation.discrete_map)
        self.sweeper.set_input(form.u)
        self.sweeper.norms["floor"] = np.finfo(float).tiny
        self._rounding = rounding(form)
        self._sweeps = 0

    def _sweep(self, steps: Array, accept: bool = True) -> float:
        """Move by each of `steps` times T(x) - x in turn, and return max |T(x) - x| / x."""
        stages = [{Y + s: 1 - step, K + s: step} for s, step in enumerate(steps.tolist())]
        error = {K + len(steps): 1.0, Y + len(steps): -1.0}
        self._sweeps += len(steps)
        return float(self.sweeper.sweep(stage_weights(stages, error), accept)["relative"][0])

    def _bound(self, change: float) -> float:
        if not change < 0.01:
            return math.inf
        ratio = inhibition_ratio(self.form, float(self.sweeper.norms["peak"][0]))
        return error_bound(change, self._rounding, 1 + ratio)

    def _solution(self, change: float) -> Solution:
        x, image, drive = self.sweeper.array(Y), self.sweeper.array(K), self.form.drive
        drive = drive if drive.ndim else np.full(x.size, drive)
        speed, largest, negative = compiled(_imbalance)(x[0], image[0], np.require(drive, float, ("C", "W")))
        # At rest the drive is the largest term.
        bound, residual = math.inf if negative else self._bound(change), speed / largest if speed else 0.0
        return Solution(x, bound, residual, Stats("contraction", self._sweeps, 0, self._sweeps + 1), change)

    def certify(self, x: Array) -> Solution:
        """The packed state `x` after one step of T, with its error bound."""
        self.sweeper.evaluate(np.where(self.form.drive > 0, np.abs(x), 0))
        return self._solution(self._sweep(np.ones(1)))

    def solve(self, rtol: float, *, most_change: float = math.inf, start: Array | None = None) -> Solution:
        """Iterate until the bound meets `rtol` and a step `most_change`, or progress is too slow for that."""
        level = self._uniform_level()
        ratio = inhibition_ratio(self.form, level)
        q = ratio / (1 + ratio)
        # The eigenvalues of 1 - T' lie within q of 1. Only a chequerboard reaches the lower end.
        low, high, damping = 1 - 0.73 * q, 1 + q, 1 / (1 + q / 4)
        self.sweeper.evaluate(level if start is None else start)
        # A plain step puts every cell near its own level, and half a step stops neighbours from alternating.
        opening = [1.0, 1 / high, *_chebyshev((low + 1 - q / 2) / 2, high, STAGES - 2)] if q else [1.0]
        if (change := self._sweep(np.array(opening), accept=False)) < 0.3:
            self.sweeper.accept()
        else:
            change = self._sweep(np.array([1.0, *[damping] * (STAGES - 1)]))
        pause, paused, pace = 1, 0, 0.0
        while (
            (excess := max(self._bound(change) / rtol if rtol < math.inf else 0, change / most_change)) > 1
            and change > self._rounding / 4
            and self._sweeps < _MOST_SWEEPS
        ):
            if paused:
                change, paused = self._sweep(np.full(STAGES, damping)), paused - 1
                continue
            stages = math.ceil(min(STAGES, 1 + math.log(excess) / pace)) if pace else STAGES
            trial = self._sweep(_chebyshev(low, high, stages), accept=False)
            if trial < change:
                self.sweeper.accept()
                if stages == STAGES:
                    low = max(_slowest(low, high, trial / change), low / 3, (1 - q) / 2)
                change, pace = trial, math.log(change / max(trial, 1e-300)) / stages
            else:
                # Damped steps always contract; take ever more of them between tries.
                low, pause, paused = math.sqrt(low), 2 * pause, pause
                change, paused = self._sweep(np.full(STAGES, damping)), paused - 1
        return self._solution(change)

    def recovers(self, found: Solution, rtol: float) -> bool:
        """Whether `found` is at rest to rounding, and the iteration comes back to it when it is disturbed.

        A residual alone says little when q is near 1. A mode slow enough to hide an error behind it would
        also keep its share of the disturbance, about one part in the root of the number of cells.
        """
        if not found.change <= 4 * self._rounding or found.x.min() < 0:
            return False
        x = found.x.copy()
        again = self.solve(rtol, start=x * np.random.default_rng(0).uniform(0.99, 1.01, x.shape)).x
        return bool((np.abs(again - x) <= min(rtol, 1e-9) * x).all())

    def _uniform_level(self) -> float:
        """Roughly where an array of average cells would rest."""
        form = self.form
        drive, decay, shunt = (
            float(value.flat[:: 1 + value.size // 4999].mean())
            for value in (form.drive, form.decay, form.shunt)
        )
        level = (drive := drive or float(form.drive.mean())) / decay
        for _ in range(8):
            image = drive / (decay + shunt * form.row_sum * form.f(level).mean())
            level = math.sqrt(level) * math.sqrt(image)
        return level


def _chebyshev(low: float, high: float, count: int) -> Array:
    """The steps that best shrink all eigenvalues in [low, high]; short ones first, to avoid overshoot."""
    return np.asarray(1 / (low + (high - low) * np.cos(np.pi * (np.arange(count) + 0.5) / count / 2) ** 2))


def _slowest(low: float, high: float, shrink: float) -> float:
    """The eigenvalue below `low` that a Chebyshev sweep over [low, high] shrinks by just `shrink`."""
    if high - low < 1e-9:
        return low
    middle, half = (high + low) / 2, (high - low) / 2
    excess = shrink * math.cosh(STAGES * math.acosh(middle / half))
    return middle - half * math.cosh(math.acosh(excess) / STAGES) if excess > 2 else low
