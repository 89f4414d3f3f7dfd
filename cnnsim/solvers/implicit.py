"""Implicit Runge-Kutta integration, for stiff networks.

The method is the L-stable pair of orders 4 and 3 in ARK4(3)6L[2]SA (Kennedy and Carpenter, Appl. Numer.
Math. 44 (2003) 139). Each stage solves ``Y = known + GAMMA h rate(Y)``.
"""

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.scale import allowance, fading
from cnnsim.solvers.stage_solvers import Jacobi, Newton
from cnnsim.solvers.watch import Watch, blow_up

GAMMA = 1 / 4
_ROWS = [
    [1 / 4],
    [8611 / 62500, -1743 / 31250],
    [5012029 / 34652500, -654441 / 2922500, 174375 / 388108],
    [15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912],
    [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211],
]
_ERROR = np.array([*_ROWS[-1], GAMMA]) - np.array(
    [
        4586570599 / 29645900160,
        0,
        178811875 / 945068544,
        814220225 / 1159782912,
        -3700637 / 11593932,
        61727 / 225920,
    ]
)
# Jacobi sweeps converge quickly while a step is at most this many of the couplings' time constants.
_JACOBI_REACH = 8.0


class ImplicitStepper:
    """Carries the packed state `x` through pieces of input, starting with a step of `h`.

    Errors are measured as in `CompiledStepper`, whose `peak` so far and limits it takes over.
    """

    def __init__(
        self,
        net: Network,
        x: Array,
        peak: Array,
        *,
        h: float,
        rtol: float,
        atol: float,
        least: float,
        share: float,
        max_step: float,
    ) -> None:
        self.net, self.x, self.peak, self.h = net, x.astype(float), peak.copy(), h
        self.rtol, self.atol, self.least, self.share, self.max_step = rtol, atol, least, share, max_step
        self._sizes, self._fade = np.abs(self.x), fading(net)
        self.steps = self.rejected = self._held_back = 0
        self._jacobi, self._newton = Jacobi(net), Newton(net)
        self._scratch = np.empty((2, *x.shape))
        self._slopes = np.empty((len(_ROWS) + 1, *x.shape))

    @property
    def evaluations(self) -> int:
        """Passes of the cell's equation over the array."""
        return self._jacobi.evaluations + self._newton.evaluations

    def advance(self, piece: Piece, times: Array, frames: Array, watch: Watch) -> None:
        """Integrate over `piece`, writing the state at `times` into `frames`."""
        t, done, slopes = piece.start, 0, self._slopes
        slopes[0] = dynamics.rate(self.net, self.x, piece.u(t))
        reach, attempts = 0.0, 0
        while t < piece.end:
            if attempts % 8 == 0:
                reach = _JACOBI_REACH / (dynamics.coupling_rate(self.net, self.x, piece.u(t)) or 1e-300)
            attempts, h = attempts + 1, min(self.h, self.max_step)
            # Newton steps cost far more, so they wait until many short steps lie ahead or behind.
            many = self._held_back + (watch.t_end - t) / reach > 20 + min(1000, self.x.size / 20)
            solver = self._newton if h > reach and many else self._jacobi
            if h > reach and not many:
                h, self._held_back = reach, self._held_back + 1
            # The first slope magnifies any error in a stiff cell, so no frame is interpolated with it.
            stop = times[done] if t == piece.start and done < len(times) else piece.end
            end = stop if stop - t <= h * (1 + 1e-9) else t + min(h, (stop - t) / 2)

            with np.errstate(all="ignore"):
                y, error = self._attempt(solver, piece, t, end - t)
            factor = 0.9 * max(error, 1e-10) ** -0.25
            if error > 1:
                self.h, self.rejected = (end - t) * max(factor, 0.2), self.rejected + 1
                if self.h < 1e-15 * t + 1e-300:
                    raise blow_up(t, self.x, self.net.cell.equation.jumps)
                continue
            while done < len(times) and times[done] <= end:
                frames[done] = _hermite(
                    self.x, y, slopes[0], slopes[-1], end - t, (times[done] - t) / (end - t)
                )
                done += 1
            self.h = max((end - t) * min(factor, 10), min(self.h, (end - t) * factor))
            self.x, slopes[0], t, self.steps = y, slopes[-1], end, self.steps + 1
            np.maximum(self._fade * self._sizes, np.abs(y), out=self._sizes)
            np.maximum(self.peak, np.abs(y).max(axis=1), out=self.peak)
            watch(t, self.steps, 300, self.net.cell.equation.jumps)

    def _attempt(self, solver: Jacobi | Newton, piece: Piece, t: float, h: float) -> tuple[Array, float]:
        """The state after a step, and its worst error over what is allowed."""
        slopes, (known, guess) = self._slopes, self._scratch
        least = self.share if h < 1e-12 * t else self.least
        floor = np.full(len(self.x), self.atol / self.rtol) if self.atol else least * self.peak
        own = allowance(np.zeros(()), self._sizes, floor, self.share * self.peak * (not self.atol))
        solver.begin(self.x, piece.u(t), GAMMA * h, own, self.rtol / 20)
        for stage, row in enumerate(_ROWS, start=1):
            np.einsum("s,smn->mn", np.multiply(h, row), slopes[:stage], out=known)
            known += self.x
            np.add(known, np.multiply(GAMMA * h, slopes[stage - 1], out=guess), out=guess)
            y = solver.solve(known, guess, piece.u(t + h * (sum(row) + GAMMA)))
            if y is None:
                return self.x, np.inf
            np.multiply(np.subtract(y, known, out=guess), 1 / (GAMMA * h), out=slopes[stage])
        assert y is not None
        error = np.abs(np.einsum("s,smn->mn", h * _ERROR, slopes) / (own + np.abs(y))).max() / self.rtol
        return y.copy(), float(error) if error < np.inf else np.inf


def _hermite(start: Array, end: Array, first: Array, last: Array, h: float, share: float) -> Array:
    """The cubic through two states and their slopes."""
    rest = 1 - share
    blend = start + (end - start) * (share**2 * (3 - 2 * share))
    return np.asarray(blend + first * (h * share * rest**2) - last * (h * share**2 * rest))
