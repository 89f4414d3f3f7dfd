"""Implicit-explicit Runge-Kutta steps, for a network that is stiff because some states diffuse over a mesh.

Those states take the stages of `ESDIRK4`, and all others the stages of its explicit partner. So a stage needs
only a few evaluations of the compiled rates, and no Jacobian of the whole network.
"""

import math

import numpy as np

from cnnsim.backends import backend
from cnnsim.backends.interface import K, Y, error_scale
from cnnsim.backends.step_control import FAILED, MOST_FRAMES, StepControl, floor_and_cap
from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.algebra.mesh import Mesh
from cnnsim.solvers.methods import Method, hermite
from cnnsim.solvers.scale import fading
from cnnsim.solvers.tableaus import ESDIRK4

# fmt: off
#: The explicit stages of ARK4(3)6L[2]SA, and then its result: Kennedy and Carpenter (2003), as `ESDIRK4`.
EXPLICIT_STAGES = [
    [1 / 2],
    [13861 / 62500, 6889 / 62500],
    [-116923316275 / 2393684061468, -2731218467317 / 15368042101831, 9408046702089 / 11113171139209],
    [-451086348788 / 2902428689909, -2682348792572 / 7519795681897, 12662868775082 / 11960479115383,
     3355817975965 / 11060851509271],
    [647845179188 / 3216320057751, 73281519250 / 8382639484533, 552539513391 / 3454668386233,
     3354512671639 / 8306763924573, 4040 / 17871],
    [*ESDIRK4.rows[-1], ESDIRK4.gamma],
]
# fmt: on
_TRIES = 12
# The steps between estimates of the slopes.
_REFRESH = 4
# The largest factor by which an iteration may be expected to shrink a stage's error.
_SLOWEST = 0.6
# A stiff mode's error is about this many times the estimate, once that is divided by ``1 - step * rate``.
_STIFF_MARGIN = 16.0


class _Linearised:
    """How all rates change with the state x of a mesh: by ``own * x + gain * W x``, in each cell."""

    def __init__(self, mesh: Mesh, uniform: Array, checkered: Array) -> None:
        """`uniform` and `checkered` are the slopes of the rates along the mesh's `patterns`."""
        self.mesh, self.gain = mesh, (checkered - uniform) / (mesh.factors[1] - mesh.factors[0])
        self.own = uniform - self.gain * mesh.factors[0]

    def prepare(self, step: float) -> float:
        """Get ready for stages with this `step`, and return a bound on the relative error of `correct`."""
        self._scale = 1 / (step * self.gain[self.mesh.state])
        shifts = (1 - step * self.own[self.mesh.state]) * self._scale
        self._shift = (shifts.min() + shifts.max()) / 2
        self._gains = 1 / (self._shift - self.mesh.values)
        damping = self._gains * self._scale.mean()
        #: For each mode, the share of an error in a stage or in the estimate that reaches the step's result.
        self.shares = np.minimum(1, _STIFF_MARGIN * damping)
        decays = damping.min() > 0 and self._scale.min() * self._scale.max() > 0
        return float(np.ptp(shifts) / 2 * _largest(self._gains)) if decays else math.inf

    def correct(self, residual: Array) -> tuple[Array, Array]:
        """The changes in the state and in all rates that remove a stage's `residual`, if cells leak alike."""
        scaled = residual * self._scale
        change = self.mesh.filtered(scaled, self._gains)
        return change, self.own * change + self.gain * (self._shift * change - scaled)


class Imex(Method):
    """Treats the states of the `meshes` implicitly, and the others explicitly."""

    name, overhead = "ARK4", 1500.0

    def __init__(self, net: Network, x: Array, control: StepControl, meshes: list[Mesh], peak: Array) -> None:
        super().__init__(net, control)
        self.meshes, self.peak, self._sizes = meshes, peak, np.abs(x, dtype=float)
        self.sweeper, self._input = backend().sweeper(net, net.cell.equation.rates), np.empty(0)
        # The state, and then the slope at each stage.
        self._stack = np.empty((1 + len(ESDIRK4.error), *x.shape))
        self._stack[0] = x
        self._attempts = self._failures = 0
        self._parts: list[_Linearised] = []
        #: The factor by which a stage's corrections last shrank.
        self._ratio = 1.0
        #: The step times the fastest rate of the explicit states, as the last step showed it.
        self.stiffness = 0.0

    @property
    def x(self) -> Array:
        return np.asarray(self._stack[0])

    @property
    def step_cost(self) -> float:
        """About how many microseconds a step takes."""
        return self.overhead + 1e-3 * self.sweeper.work

    @property
    def failing(self) -> bool:
        """Whether the stages often fail to converge, as they do if the cells differ too much."""
        return self._failures > 10 + self._attempts / 8

    @np.errstate(all="ignore")
    def keep_stiff_meshes(self, h: float, longest: float) -> bool:
        """Keep the meshes that can be solved in steps from `h` to `longest`. Say whether one limits `h`."""
        self._parts = [p for p in self._parts if max(p.prepare(h), p.prepare(longest)) < _SLOWEST]
        self.meshes = [part.mesh for part in self._parts]
        return any(h * _largest(p.gain[p.mesh.state]) * np.ptp(p.mesh.values) > 1.5 for p in self._parts)

    def restart(self, piece: Piece) -> None:
        self.piece = piece
        self._linearise()

    def longest_step(self) -> float:
        # After a jump the first slope is far too steep to interpolate with.
        self.control.frames_per_step = 1 if self.control.t == self.piece.start else MOST_FRAMES
        return math.inf

    def _evaluate(self, t: float) -> Array:
        """The rates at the sweeper's state, until the next call."""
        if (u := self.piece.u(t)) is not self._input:
            self.sweeper.set_input(u)
        self._input, self.evaluations = u, self.evaluations + 1
        self.sweeper.evaluate()
        return self.sweeper.array(K)

    @np.errstate(all="ignore")
    def _linearise(self) -> None:
        """Differences of the compiled rates give the slopes far sooner than their formulas do."""
        x, t = self.x, self.control.t
        self.sweeper.array(Y)[:] = x
        rates, self._parts = self._evaluate(t).copy(), []
        if t == self.piece.start:
            self._stack[1] = rates
        for mesh in self.meshes:
            k, slopes = mesh.state, []
            for change in mesh.patterns * (1e-6 * (self.peak[k] or self.peak.max() or 1e-3)):
                self.sweeper.array(Y)[k] = x[k] + change
                slopes.append((self._evaluate(t) - rates) / change)
            self.sweeper.array(Y)[k] = x[k]
            self._parts.append(_Linearised(mesh, *slopes))

    def _solve_stage(self, t: float, step: float, known: Array, share: float = 1.0) -> Array | None:
        """Move the meshes' states in the sweeper to ``known + step * rate``, and return all rates there.

        Only a `share` of the error that is left in those states counts.
        """
        before = None
        for _ in range(_TRIES):
            rates, y, sizes = self._evaluate(t), self.sweeper.array(Y), np.zeros(2)
            for part, k, start in zip(self._parts, self._rows, known, strict=True):
                change, effect = part.correct(start + step * rates[k] - y[k])
                y[k] += change
                rates += effect
                effect[self._rows] = 0
                effect *= self._weights
                sizes += _largest(change * self._weights[k]), step * _largest(effect)
            if not np.isfinite(sizes.sum()):
                return None
            # What is left to correct follows from this correction, and from how fast corrections shrink.
            if before is not None:
                self._ratio = sizes.max() / (before + 1e-300)
            before, ratio = sizes.max(), min(max(self._ratio, self._contraction), 0.9)
            if max(share * sizes[0], sizes[1]) * ratio / (1 - ratio) <= self.control.rtol / 10:
                rates[self._rows] = (y[self._rows] - known) / step
                return rates
        self._failures += 1
        return None

    def _solve_stages(self, h: float) -> Array | None:
        """Fill the stack, leave the step's result in the sweeper, and return the rates there."""
        stack, rows, t, step = self._stack, self._rows, self.control.t, ESDIRK4.gamma * h
        flat, share = stack.reshape(len(stack), -1), max(part.shares.max() for part in self._parts)
        stages = zip(EXPLICIT_STAGES, ESDIRK4.rows, ESDIRK4.nodes, strict=False)
        for stage, (explicit, implicit, node) in enumerate(stages, start=1):
            y = self.sweeper.array(Y)
            np.dot([1, *(h * a for a in explicit)], flat[: stage + 1], out=y.reshape(-1))
            known = np.array(
                [np.array([1, *(h * a for a in implicit)]) @ stack[: stage + 1, k] for k in rows]
            )
            y[rows] = known + step * stack[stage, rows]
            if (rates := self._solve_stage(t + node * h, step, known, share)) is None:
                return None
            stack[stage + 1] = rates
            if stage == 1 and len(rows) < len(y):
                # This explicit stage alone is of first order, which would spoil the slopes of a stiff mesh.
                # So the mesh is solved again, with the other states from the trapezoidal rule.
                self.sweeper.array(Y)[:] = stack[0] + step * (stack[1] + stack[2])
                if (rates := self._solve_stage(t + node * h, step, known, share)) is None:
                    return None
                stack[2, rows] = rates[rows]
        # The explicit result is not the last stage. A stiff mesh follows it at once, so it is solved again.
        self._last, self._ratio = (y := self.sweeper.array(Y)).copy(), 1.0
        np.dot([1, *(h * a for a in EXPLICIT_STAGES[-1])], flat, out=y.reshape(-1))
        return self._solve_stage(t + h, step, known)

    def _write_frame(self, frame: Array, h: float, s: float) -> bool:
        """Interpolate, and solve for the meshes, since a stiff one follows the other states and the input."""
        ends, step = (self.x, self._stack[1], *self._end), ESDIRK4.gamma * h
        self.sweeper.array(Y)[:] = frame[:] = hermite(*ends, h, s)
        if s == 1:
            return True
        start, first, end, last = (array[self._rows] for array in ends)
        slope = (
            (end - start) * (6 * s * (1 - s) / h) + first * ((1 - s) * (1 - 3 * s)) + last * (s * (3 * s - 2))
        )
        solved = self._solve_stage(self.control.t + s * h, step, frame[self._rows] - step * slope)
        frame[:] = self.sweeper.array(Y)
        return solved is not None

    @np.errstate(all="ignore")
    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        self._attempts, self._h = self._attempts + 1, h
        if self._attempts % _REFRESH == 0:
            self._linearise()
        self._contraction = max(part.prepare(ESDIRK4.gamma * h) for part in self._parts)
        if not self._contraction < _SLOWEST:
            self._failures += 1
            return FAILED
        floor = error_scale(np.zeros(()), self._sizes, *floor_and_cap(self.control, self.peak, h))
        self._weights, self._rows = 1 / (floor + np.abs(self.x)), [mesh.state for mesh in self.meshes]
        if (rates := self._solve_stages(h)) is None:
            return FAILED
        end, _ = self._end = self.sweeper.array(Y).copy(), rates.copy()
        errors = np.tensordot(np.multiply(h, ESDIRK4.error), self._stack[1:], 1)
        for part, k in zip(self._parts, self._rows, strict=True):
            errors[k] = part.mesh.filtered(errors[k] + end[k] - self._last[k], part.shares)
        error = _largest(errors / dynamics.magnitudes(self.net, floor + np.abs(end))) / self.control.rtol
        if error <= 1 and not all(self._write_frame(f, h, s) for f, s in zip(frames, fractions, strict=True)):
            return FAILED
        return error if error < np.inf else FAILED

    @np.errstate(all="ignore")
    def accept(self) -> None:
        end, slope = self._end
        if self._attempts % _REFRESH == 0:
            # The last stage and the result are at the same time: Hairer and Wanner, Solving ODEs II, IV.2.
            changes = np.array([slope - self._stack[-1], end - self._last]) * self._weights
            changes[:, self._rows] = 0
            # The stages are solved only to the tolerance, so a smaller difference shows nothing.
            self.stiffness = self._h * _largest(changes[0]) / max(_largest(changes[1]), self.control.rtol)
        self._stack[0], self._stack[1] = end, slope
        np.maximum(fading(self.net) * self._sizes, size := np.abs(end), out=self._sizes)
        np.maximum(self.peak, size.max(axis=1), out=self.peak)


def _largest(values: Array) -> float:
    return float(max(values.max(), -values.min()))
